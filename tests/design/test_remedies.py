"""A user who does what a refusal says gets a fit, and not a second refusal."""

import ast
import io
import re

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

from ebglm import EBGLM, EBNormalRegression, EBOddsRatioRegression, EBPearson, EBVarianceWLS
from tests.frames import trial

D = trial().assign(n=12, k=np.arange(60) % 7 + 1, dose=np.resize([2, 4, 8], 60))
LABS = np.arange(15)
SPREAD = pd.DataFrame(4 * 0.5 ** np.abs(LABS - LABS[:, None]), LABS, LABS)
BLOCKS = [np.eye(4)] * 15
MIXED = D.sort_values("x")
WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 22))).add_prefix("q")
WIDE_NAMES = WIDE.columns.tolist()
WIDE = WIDE.assign(y=np.sin(np.arange(300)), v=1.0)
TEXT = D.assign(**{"lab no": D["lab"].astype(str)})
COMMAS = D.to_csv(sep=";", decimal=",")
DATES = D.assign(day=pd.date_range("2020", periods=60))
GAP = D.assign(x=D["x"].mask(D.index == "r1"))


def normal(right="x", data=D, **options):
    errors = {} if options.keys() & {"se", "variance", "covariance"} else {"variance": "v"}
    return EBNormalRegression.from_formula(f"y ~ {right}", data, **errors, **options)


def counts(formula, family="binomial", **options):
    return EBGLM.from_formula(formula, D, family=family, **options)


def odds_ratios(treated, formula="~ 1"):
    data = D[:9].assign(total=12)
    return EBOddsRatioRegression.from_formula(formula, data, treated=treated, control=(3, 9))


def labelled(rows):
    return pd.DataFrame(np.eye(len(rows)), rows.index, rows.index)


def quoted(pattern, message):
    return re.search(pattern, message)[1]


def twins(labels):
    def mend(message):
        changes = ast.literal_eval(quoted(r"\.replace\((\{.*\})\)", message))
        return normal("C(arm)", data.assign(arm=data["arm"].replace(changes)))

    data = D.assign(arm=pd.Series(labels * 15, D.index, dtype=object))
    return lambda: normal("C(arm)", data), mend


# The remedy's words, the mistake, and what a user does next, given the message.
CASES = [
    ("formula comes first", lambda: EBVarianceWLS.from_formula(D, "y ~ x"), lambda _: normal()),
    ("write '~ 1'", lambda: EBVarianceWLS.from_formula("y ~ 0", D), lambda _: normal("1")),
    ("inside I(", lambda: normal("x * x"), lambda _: normal("I(x * x)")),
    ("inside I(", lambda: normal("x - v"), lambda _: normal("I(x - v)")),
    ("inside I(", lambda: normal("(x - 1)^2"), lambda _: normal("I((x - 1)^2)")),
    ("inside I(", lambda: normal("x / 10"), lambda _: normal("I(x / 10)")),
    ("arithmetic in I(", lambda: normal("x ^ v"), lambda _: normal("I(x ^ v)")),
    (
        "inside I(",
        lambda: counts("k + n ~ 1", "poisson"),
        lambda _: counts("I(k + n) ~ 1", "poisson"),
    ),
    ("in backticks", lambda: normal("C(lab no)", TEXT), lambda _: normal("C(`lab no`)", TEXT)),
    (
        "in backticks",
        lambda: normal("log(x.a)", D.rename(columns={"x": "x.a"})),
        lambda said: normal(f"log({quoted('(`.*`)', said)})", D.rename(columns={"x": "x.a"})),
    ),
    ("Did you mean", lambda: normal("Year"), lambda said: normal(quoted("mean '(.*)'", said))),
    ("write '!='", lambda: normal("I(flag ^ (x > 3))"), lambda _: normal("I(flag != (x > 3))")),
    ("outermost", lambda: normal("I(C(lab))"), lambda _: normal("C(lab)")),
    ("in parentheses", lambda: normal("x + 1 | lab"), lambda _: normal("x + (1 | lab)")),
    ("by itself", lambda: normal("x * (1 | lab)"), lambda _: normal("x + (x | lab)")),
    (
        "slope alone",
        lambda: normal("(1 | lab) + (x | lab)"),
        lambda said: normal("(1 | lab) + " + quoted(r"write (\(.*\))", said)),
    ),
    (
        "write C(",
        lambda: EBVarianceWLS.from_summary("y ~ (1 | lab)", D, nobs="n", variance="v"),
        lambda _: EBVarianceWLS.from_summary("y ~ C(lab)", D, nobs="n", variance="v"),
    ),
    (
        "Drop it",
        lambda: odds_ratios(("k", "dose"), "~ 1 + (1 | lab)"),
        lambda _: odds_ratios(("k", "dose")),
    ),
    (
        "write 'k ~ 1'",
        lambda: EBPearson.from_formula("k ~ x", D),
        lambda said: EBPearson.from_formula(quoted("write '(.*?)'", said), D, subset="flag"),
    ),
    (
        "only in pairs",
        lambda: normal("*".join(WIDE_NAMES), WIDE),
        lambda _: normal(f"({'+'.join(WIDE_NAMES)})^2", WIDE),
    ),
    (
        "as a column",
        lambda: normal(f"I({'+'.join(['x'] * 2000)})"),
        lambda _: normal("z", D.assign(z=2000 * D["x"])),
    ),
    ("Drop the term", lambda: normal("x + y"), lambda _: normal("x")),
    ("Drop the redundant", lambda: normal("x + I(2 * x)"), lambda _: normal("x")),
    ("centre a covariate", lambda: normal("I(x + 1e13)"), lambda _: normal("center(x + 1e13)")),
    ("raise max_cells", lambda: normal(max_cells=10), lambda _: normal(max_cells=1e10)),
    (
        "Write Treatment(2) or",
        lambda: normal("C(dose, contr.treatment(base=2))"),
        lambda said: normal(f"C(dose, {quoted(r'or (Treatment.*)[.]', said)})"),
    ),
    (
        "if the values are categories",
        lambda: normal("`lab no`", TEXT),
        lambda said: normal(quoted(r"write (C\(.*\))", said), TEXT),
    ),
    (
        "pd.to_numeric",
        lambda: normal("`lab no`", TEXT),
        lambda _: normal("z", TEXT.assign(z=pd.to_numeric(TEXT["lab no"]))),
    ),
    (
        "decimal=",
        lambda: normal(data=pd.read_csv(io.StringIO(COMMAS), sep=";")),
        lambda _: normal(data=pd.read_csv(io.StringIO(COMMAS), sep=";", decimal=",")),
    ),
    (
        "days since a start",
        lambda: normal("day", DATES),
        lambda _: normal("I((day - day.min()).dt.days)", DATES),
    ),
    ("Make them alike", *twins(["a", "a ", "b", " b"])),
    ("Make them alike", *twins(["a b", "a\u00a0b", "a  b", "c"])),
    ("Make them alike", *twins(["a", "\ufeffa", 1, "1"])),
    ("Make them alike", *twins(["\u00e9", "e\u0301", "a", "b"])),
    (
        'missing="drop"',
        lambda: normal(data=GAP, missing="raise"),
        lambda _: normal(data=GAP, missing="drop"),
    ),
    (
        "drop those rows",
        lambda: normal("log(lab)"),
        lambda _: normal("log(lab)", subset=D["lab"] > 0),
    ),
    (
        ".astype(bool)",
        lambda: normal(subset=D["lab"] % 2),
        lambda _: normal(subset=(D["lab"] % 2).astype(bool)),
    ),
    (
        ".to_numpy()",
        lambda: normal(se=D["v"].reset_index(drop=True)),
        lambda _: normal(se=D["v"].to_numpy()),
    ),
    (
        "Give it the same index.",
        lambda: normal(se=D["v"][1:]),
        lambda _: normal(se=D["v"][1:].reindex(D.index)),
    ),
    (
        "rename(columns=str)",
        lambda: normal(data=D.rename(columns={"v": 1}), se=1),
        lambda _: normal(data=D.rename(columns={"v": 1}).rename(columns=str), se="1"),
    ),
    ("Rename one", lambda: normal(data=D.rename(columns={"year": "x"})), lambda _: normal()),
    (
        "needs from_formula",
        lambda: EBVarianceWLS(D["y"], groups="lab"),
        lambda _: EBVarianceWLS.from_formula("y ~ 1", D, groups="lab"),
    ),
    ("exactly one of", lambda: normal(se="v", variance="v"), lambda _: normal(se="v")),
    ("use variance=", lambda: normal(covariance="v"), lambda _: normal(variance="v")),
    (
        "Give it alone",
        lambda: normal(covariance=BLOCKS, se="v"),
        lambda _: normal(covariance=BLOCKS),
    ),
    (
        "both of its triangles",
        lambda: normal(covariance=np.eye(60) + np.eye(60, k=1) / 4),
        lambda _: normal(covariance=np.eye(60) + (np.eye(60, k=1) + np.eye(60, k=-1)) / 4),
    ),
    (
        "Make each block a DataFrame",
        lambda: normal("(1 | lab)", MIXED, covariance=BLOCKS),
        lambda _: normal(
            "(1 | lab)", MIXED, covariance=[labelled(g) for _, g in MIXED.groupby("lab")]
        ),
    ),
    (
        "block_diag",
        lambda: normal(covariance=[labelled(D[:4]), *BLOCKS[1:]]),
        lambda _: normal(covariance=linalg.block_diag(labelled(D[:4]), *BLOCKS[1:])),
    ),
    (
        "must be a DataFrame",
        lambda: normal("(1 | lab)", correlation={"lab": np.eye(15)}),
        lambda _: normal("(1 | lab)", correlation={"lab": pd.DataFrame(np.eye(15), LABS, LABS)}),
    ),
    (
        "np.outer(sd, sd)",
        lambda: normal("(1 | lab)", correlation={"lab": SPREAD}),
        lambda _: normal(
            "(1 | lab)", correlation={"lab": SPREAD / np.outer(*[np.diag(SPREAD) ** 0.5] * 2)}
        ),
    ),
    ("denominator as trials=", lambda: counts("k/n ~ x"), lambda _: counts("k ~ x", trials="n")),
    (
        "denominator as exposure=",
        lambda: counts("k / v ~ x", "poisson"),
        lambda _: counts("k ~ x", "poisson", exposure="v"),
    ),
    ("trials as trials=", lambda: counts("I(k / n) ~ x"), lambda _: counts("k ~ x", trials="n")),
    ("trials as trials=", lambda: counts("k ~ x"), lambda _: counts("k ~ x", trials="n")),
    (
        "without trials=",
        lambda: counts("cbind(k, n - k) ~ x", trials="n"),
        lambda _: counts("cbind(k, n - k) ~ x"),
    ),
    (
        "events alone",
        lambda: counts("cbind(k, n) ~ x", "poisson"),
        lambda _: counts("k ~ x", "poisson"),
    ),
    (
        "as offset=",
        lambda: counts("k ~ offset(v)", "poisson"),
        lambda _: counts("k ~ 1", "poisson", offset="v"),
    ),
    (
        "takes exposure=",
        lambda: counts("k ~ x", "poisson", trials="n"),
        lambda _: counts("k ~ x", "poisson", exposure="n"),
    ),
    (
        "a size itself as exposure=",
        lambda: counts("k ~ x", "poisson", offset="year"),
        lambda _: counts("k ~ x", "poisson", exposure="year"),
    ),
    (
        "Give the arm as",
        lambda: odds_ratios(("k", "total")),
        lambda _: odds_ratios({"events": "k", "total": "total"}),
    ),
]


@pytest.mark.parametrize(("words", "mistake", "remedy"), CASES, ids=[case[0] for case in CASES])
def test_the_remedy_gives_a_fit(words, mistake, remedy):
    with pytest.raises(ValueError, match=re.escape(words)) as refusal:
        mistake()
    model = remedy(str(refusal.value))
    res = model.fit("conjugate") if isinstance(model, EBPearson) else model.fit(cov_type="plugin")
    assert np.isfinite(res.llf)
