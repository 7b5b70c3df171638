"""Properties that hold over a seeded, generated range of terms."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats  # noqa: F401 (the formulas use them)

import ebglm
from ebglm.design import from_formula

ROWS = 40
SEEDS = range(12)
TERMS_A_SEED = 20

# Templates of a number (N) or a truth value (B) in terms of others.
ROW_BY_ROW = {
    "N": [
        "(N + N)",
        "(N * N)",
        "(N - 2.5)",
        "(N^2)",
        "(B + B + N)",
        "np.abs(N)",
        "np.tanh(N)",
        "np.maximum(N, N)",
        "np.where(B, N, N)",
        "np.clip(N, -1, 2)",
        "np.digitize(N, [0, 1])",
        "np.interp(N, [0, 1], [1, 3])",
        "center(N)",
        "scale(N)",
        "(N - np.nanmean(N))",
        "(N / (1 + np.nanstd(N)))",
        "(N - np.nanmax(N))",
        "special.expit(N)",
        "stats.norm.cdf(N)",
        "softened(N)",
        "listed(N)",
        "{g}.map(SCORES)",
        "{g}.str.len()",
        "{x}.round(1)",
    ],
    "B": [
        "(N > N)",
        "(N >= np.nanmedian(N))",
        "(B & B)",
        "(B | B)",
        "(~B)",
        "positive(N)",
        "{x}.between(0, 1)",
        "{k}.isin([1, 2])",
        "({g} == 'mid')",
        "{z}.gt({x})",
    ],
}
JOINING = [
    "{x}.rank()",
    "{z}.cumsum()",
    "lag(N)",
    "standardised(N)",
    "trimmed(N)",
    "pd.factorize({k})[0]",
    "pd.qcut({x}, 3, labels=False)",
    "pd.cut({z}, 4, labels=False)",
    "{k}.duplicated()",
    "{x}.groupby({g}).transform('max')",
    "{z}.rolling(2, min_periods=1).mean()",
]
LEAVES = {"N": ["{x}", "{z}", "{k}"], "B": ["{b}", "({x} > 0)"]}
OUTER = ["I(N)", "I(N)", "I(B)", "C(B)", "poly(N, 2)", "bs(N, df=4)", "I(N):{g}"]
NAMES = {name: name for name in "xzkbg"}
SCORES = {"low": 1.0, "mid": 2.0, "highest": 5.0}


def softened(x):
    return np.log1p(np.exp(np.minimum(x, 5)))


def positive(x):
    return x > 0


def listed(x):
    return np.array([value / 2 for value in x])


def standardised(x):
    return (x - np.nanmean(x)) / (1 + np.nanstd(x))


def trimmed(x):
    return np.minimum(x, np.nanquantile(x, 0.98))


def grow(rng, template, depth, extra):
    """Fill in each N and B of a template at random."""
    text = ""
    for before, symbol, after in zip(f" {template}", template, f"{template[1:]} ", strict=False):
        if symbol in "NB" and not (before.isalnum() or after.isalnum()):
            choices = ROW_BY_ROW[symbol] + extra * (symbol == "N") if depth else LEAVES[symbol]
            symbol = grow(rng, rng.choice(choices), rng.integers(depth or 1), extra)
        text += symbol
    return text


def table(rng, gaps=0.0):
    data = pd.DataFrame(
        {
            "y": rng.normal(size=ROWS),
            "x": rng.normal(size=ROWS),
            "z": rng.uniform(-1, 2, ROWS),
            "k": pd.array(rng.integers(5, size=ROWS)),
            "b": pd.array(rng.random(ROWS) < 0.5),
            "g": rng.choice(list(SCORES), ROWS).astype(object),
        }
    )
    return data.mask((rng.random(data.shape) < gaps) & (data.columns != "y"))


def fits(seed, extra=(), gaps=0.0):
    """Templates of terms that can be fitted, each with its data and its design."""
    rng, found = np.random.default_rng(seed), 0
    for _ in range(3 * TERMS_A_SEED):
        template, data = grow(rng, rng.choice(OUTER), 3, list(extra)), table(rng, gaps)
        try:
            design = build(template, data)
        except ValueError as error:
            if "cannot be evaluated" in str(error) or "cannot be read" in str(error):
                raise
            continue  # a constant term, say
        yield template, data, design
        if (found := found + 1) == TERMS_A_SEED:
            return
    pytest.fail("Too few of the generated terms could be fitted.")


def build(template, data, names=NAMES):
    return from_formula("y ~ " + template.format(**names), data)


def subsets(rng, count):
    return [rng.permutation(count)[:size] for size in (1, 2, 3, 11, count)]


# A chance term can leave one value far from the rest, which draws a warning.
pytestmark = pytest.mark.filterwarnings("ignore:.*will decide the fit:ebglm.EBWarning")


@pytest.mark.parametrize("seed", SEEDS)
def test_row_by_row_terms_predict_their_fitted_rows(seed):
    rng = np.random.default_rng(seed)
    for template, data, design in fits(seed, gaps=0.03 * (seed % 2)):
        loaded = pickle.loads(pickle.dumps(design.without_rows()))
        for rows in subsets(rng, len(design.index)):
            new = loaded.new_exog(data.loc[design.index[rows]])[0]
            assert_allclose(new, design.exog[rows], atol=1e-9, err_msg=template)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_term_predicts_its_fitted_rows_or_is_refused(seed):
    rng, refused = np.random.default_rng(seed), 0
    for template, data, design in fits(seed, JOINING):
        for rows in subsets(rng, len(design.index)):
            try:
                new = design.new_exog(data.loc[design.index[rows]])[0]
            except ValueError as error:
                refused += 1
                assert "depends on the other rows" in str(error), template
            else:
                assert_allclose(new, design.exog[rows], atol=1e-9, err_msg=template)
    assert refused


@pytest.mark.parametrize("seed", SEEDS)
def test_a_gap_never_becomes_a_number(seed):
    """If a row's term depends on a cell, as other values there show, a gap there is a gap."""
    rng, shown = np.random.default_rng(seed), 0
    for template, data, design in fits(seed):
        for name in [name for name in NAMES if f"{{{name}}}" in template]:
            tries = data.iloc[[rng.integers(ROWS)] * ROWS].assign(**{name: data[name].array})
            gap = tries[:1].assign(**{name: data[name][:1].mask([True]).array})
            try:
                matters = np.ptp(design.new_exog(tries)[0], axis=0).any()
            except ValueError:  # beyond a spline's knots
                continue
            if matters:
                shown += 1
                assert np.isnan(design.new_exog(gap)[0]).all(), (template, name)
    assert shown > TERMS_A_SEED / 2


AWKWARD = [
    "misnamed",
    "fillna",
    "lag",
    "mean",
    "C",
    "I",
    "square",
    "_remember_",
    "f0",
    "max",
    "dose mg",
    "dose mgs",
    "it's",
    "a^2",
    "x & y",
    "class",
    "2020",
    "(a|b)",
    "\u00e9t\u00e9",
    "x.y",
    "y ~ 1",
]


@pytest.mark.parametrize("seed", SEEDS)
def test_renaming_a_column_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    for template, data, design in fits(seed, JOINING, gaps=0.03):
        new_names = dict(zip(NAMES, rng.choice(AWKWARD, 5, replace=False).tolist(), strict=True))
        quoted = {
            old: new if new.isidentifier() and new != "class" else f"`{new}`"
            for old, new in new_names.items()
        }
        renamed = build(template, data.rename(columns=new_names), quoted)
        assert renamed.index.equals(design.index), template
        assert_allclose(renamed.exog, design.exog, err_msg=template)
        scopes = [one.without_rows().coding.scope for one in (design, renamed)]
        assert len(scopes[0].collective) == len(scopes[1].collective), template


@pytest.mark.parametrize("seed", SEEDS)
def test_every_kind_of_frame_gives_the_same_design(seed):
    for template, data, design in fits(seed, JOINING, gaps=0.03):
        arrow = pa.Table.from_pandas(data)
        for frame in (arrow, pl.from_arrow(arrow), arrow.to_pandas(types_mapper=pd.ArrowDtype)):
            other = build(template, frame)
            assert other.exog_names == design.exog_names, template
            assert other.index.equals(design.index), template
            assert_allclose(other.exog, design.exog, err_msg=template)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_a_file_holds_nothing_from_an_unused_column_or_row(seed):
    for template, data, design in fits(seed, JOINING):
        labels = pd.CategoricalIndex([f"person{i:02}" for i in range(ROWS)])
        full = data.assign(secret=np.pi + np.arange(ROWS), note="private").set_axis(labels)
        formula = f"y ~ {template.format(**NAMES)} + I(np.sin(9 * z) - full.z.mean())"
        try:
            model = ebglm.EBNormalRegression.from_formula(formula, full[:-3], se=1)
        except ValueError:  # the three rows were needed
            assert len(design.exog_names) > 1
            continue
        res = model.fit(cov_type="plugin")
        with_rows = [pickle.dumps(model), pickle.dumps(res)]
        res.save(file := io.BytesIO(), remove_data=True)
        unused = [*full["secret"], *full[["y", "x", "z"]][-3:].to_numpy().ravel()]
        for content in (*with_rows, file.getvalue()):
            assert not any(holds(content, value) for value in unused), template
            assert not any(word in content for word in (b"private", b"person37")), template
        assert holds(with_rows[1], model.endog[0])
        assert not any(holds(file.getvalue(), value) for value in full["y"]), template
        assert b"person" not in file.getvalue(), template


def holds(content, number):
    return any(np.array(number, dtype).tobytes() in content for dtype in ("<f8", ">f8"))
