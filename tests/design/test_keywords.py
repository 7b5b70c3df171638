"""Only text names a column, labels are never dropped, and a row of totals is noticed."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from ebglm import EBGLM, EBNormalRegression, EBOddsRatioRegression, EBPearson, EBVarianceWLS
from ebglm.design import from_formula

ROWS = 24


def table(seed=0):
    rng = np.random.default_rng(seed)
    g, x, n = np.arange(ROWS) // 2, rng.normal(size=ROWS), rng.integers(10, 30, ROWS)
    level = rng.normal(0, 0.7, ROWS)[g]
    return pd.DataFrame(
        {
            "g": g,
            "x": x,
            "y": 2 + level + rng.normal(size=ROWS),
            "k": rng.binomial(n, 1 / (1 + np.exp(-level))),
            "n": n,
            "t": rng.uniform(0.5, 1.5, ROWS),
        },
        index=[f"r{i}" for i in rng.permutation(ROWS)],
    )


def formula(model, text, **options):
    return lambda data, **keyword: model.from_formula(text, data, **options, **keyword)


def odds_ratios(data, total):
    treated, control = {"events": "k", "total": total}, {"events": 5, "total": 40}
    return EBOddsRatioRegression.from_formula("~ 1", data, treated=treated, control=control)


def summaries(**options):
    return lambda data, **keyword: EBVarianceWLS.from_summary("y ~ x", data, **options, **keyword)


# A way to make a model, one of its keywords, and the column from which that is computed.
ENTRY_POINTS = [
    (formula(EBNormalRegression, "y ~ x"), "se", "t"),
    (formula(EBNormalRegression, "y ~ x"), "variance", "t"),
    (formula(EBNormalRegression, "y ~ x", variance="t"), "nobs", "n"),
    (formula(EBNormalRegression, "y ~ x", se="t"), "df", "n"),
    (formula(EBNormalRegression, "y ~ x + (1 | g)"), "se", "t"),
    (formula(EBGLM, "k ~ x", family="poisson"), "exposure", "t"),
    (formula(EBGLM, "k ~ x", family="binomial"), "trials", "n"),
    (formula(EBGLM, "k ~ x", family="binomial", trials="n"), "offset", "t"),
    (formula(EBVarianceWLS, "y ~ x"), "groups", "g"),
    (summaries(variance="t"), "nobs", "n"),
    (summaries(nobs="n"), "variance", "t"),
    (formula(EBPearson, "k ~ 1"), "exposure", "t"),
    (odds_ratios, "total", "n"),
]


def fitted(model):
    res = model.fit("conjugate") if isinstance(model, EBPearson) else model.fit(cov_type="plugin")
    return pickle.loads(pickle.dumps(res))


def scores(res, data):
    return res.shrunken(data=data)["estimate"]


@pytest.mark.parametrize("shares_name", [False, True])
@pytest.mark.parametrize("case", range(len(ENTRY_POINTS)))
def test_values_must_be_given_again_and_then_act_as_a_column_does(case, shares_name):
    (make, keyword, raw), rng, data = ENTRY_POINTS[case], np.random.default_rng(case), table(case)
    if shares_name:
        data, raw = data.assign(**{keyword: data[raw]}), keyword
    values = data[raw] // 2 if keyword == "groups" else data[raw] * rng.integers(2, 4)
    given = [values, values[::-1], values.to_numpy(), values.tolist()][rng.integers(4)]
    res = fitted(make(data, **{keyword: given}))
    with pytest.raises(ValueError, match="as values and not as a column's name") as refusal:
        scores(res, data)
    (asked,) = re.findall("a column named '(.*)'", str(refusal.value))
    named = data.assign(derived=values)
    expected = scores(fitted(make(named, **{keyword: "derived"})), named)
    assert_allclose(scores(res, data.assign(**{asked: values})), expected)


@pytest.mark.parametrize(
    ("make", "keyword"),
    [
        (lambda d, v: EBNormalRegression(d["y"], variance=v), "variance"),
        (lambda d, v: EBGLM(d["k"], family="poisson", exposure=v), "exposure"),
        (lambda d, v: EBVarianceWLS(d["y"], groups=v), "groups"),
        (lambda d, v: EBPearson(d["k"], exposure=v), "exposure"),
    ],
)
def test_a_model_of_arrays_does_not_go_by_the_name_of_a_series(make, keyword):
    data = table()
    res = fitted(make(data, values := data["g"] // 2 + 1))
    with pytest.raises(ValueError, match=f"a column named '{keyword}'"):
        scores(res, data)
    assert_allclose(scores(res, data.assign(**{keyword: values})), res.shrunken()["estimate"], 0.05)


def test_an_offset_given_as_values_is_not_predicted_from_the_raw_column():
    data = table()
    offset = np.log(data["t"])
    res = fitted(EBGLM.from_formula("k ~ x", data, family="binomial", trials="n", offset=offset))
    with pytest.raises(ValueError, match="as values"):
        res.predict(data)
    assert_allclose(res.predict(data.assign(offset=offset)), res.predict(data, offset=offset))
    assert_allclose(res.predict(data, offset=offset), res.predict())


def test_one_number_carries_over_unless_new_rows_bring_their_own():
    plain, shadowed = table(), table().assign(se=9.0)
    for data, name in [(plain, "se"), (shadowed, "new_se")]:
        res = fitted(EBNormalRegression.from_formula("y ~ x", data, se=0.5))
        assert_allclose(scores(res, data), res.shrunken()["estimate"])
        assert_allclose(scores(res, data.assign(**{name: 1e6})), res.predict(), atol=1e-9)


def test_a_named_column_has_no_stand_in_that_meant_something_else():
    data = table().assign(se=9.0)
    res = fitted(EBNormalRegression.from_formula("y ~ x", data, se="t"))
    with pytest.raises(ValueError, match="no column 't'"):
        scores(res, data.drop(columns="t"))


def test_groups_of_two_columns_are_found_in_two_new_rows():
    data = table().assign(half=lambda d: d["g"] // 6)
    res = fitted(EBVarianceWLS.from_formula("y ~ x", data, groups=["half", "g"]))
    assert scores(res, data[:2]).index.tolist() == [(0, 0)]


def blocks_of(data):
    return [
        pd.DataFrame(np.outer(rows["t"], rows["t"]) * (1 + np.eye(2)) / 2, rows.index, rows.index)
        for _, rows in data.groupby("g")
    ]


def covariance_of(data, blocks):
    design = from_formula("y ~ (1 | g)", data, covariance=blocks, random=True)
    return design.covariance.to_frame()


@pytest.mark.parametrize("seed", range(3))
def test_labelled_blocks_are_placed_by_label(seed):
    data = table().sample(frac=1, random_state=seed)
    expected = pd.concat(blocks_of(data)).fillna(0).loc[data.index, data.index]
    assert_allclose(covariance_of(data, blocks_of(data)[::-1]), expected)


def test_blocks_without_labels_need_rows_in_their_order():
    data = table()
    bare = [block.to_numpy() for block in blocks_of(data)]
    assert_allclose(covariance_of(data, bare), covariance_of(data, blocks_of(data)))
    with pytest.raises(ValueError, match="not sorted by 'g', so a block would join"):
        covariance_of(data.sort_values("x"), bare)
    with pytest.warns(
        ebglm.EBWarning, match="not sorted by 'g'. They are taken in the rows' order"
    ):
        covariance_of(data.assign(g="Study" + data["g"].astype(str)), bare)
    with pytest.raises(ValueError, match="Only some blocks"):
        covariance_of(data, bare[:1] + blocks_of(data)[1:])


READERS = [
    lambda d, **o: EBNormalRegression.from_formula("y ~ x", d, se="t", **o),
    lambda d, **o: EBNormalRegression(d["y"].to_numpy(), se=d["t"].to_numpy(), **o),
    lambda d, **o: EBVarianceWLS.from_formula("y ~ x", d, groups="g", **o),
    lambda d, **o: EBVarianceWLS.from_summary("y ~ x", d, nobs="n", variance="t", **o),
    lambda d, **o: EBGLM.from_formula("k ~ 1", d, family="poisson", exposure="t", **o),
    lambda d, **o: EBPearson(d["k"], **o),
    lambda d, **o: EBOddsRatioRegression(
        treated={"events": d["k"], "total": d["n"]}, control=(d["n"], d["k"]), **o
    ),
    lambda d, **o: ebglm.single_proportions(d, events="k", total="n", **o),
    lambda d, **o: ebglm.survey_means(d, outcome="y", weights="t", groups=d["g"] % 2, **o),
]


@pytest.mark.parametrize("read", READERS)
def test_a_row_of_totals_is_named_wherever_it_stands(read):
    data = table().reset_index(drop=True)
    data = pd.concat([data[:7], data.sum().to_frame().T, data[7:]], ignore_index=True)
    with pytest.warns(ebglm.EBWarning, match="own totals, in row 7,"):
        read(data)
    read(data, subset=data.index != 7)  # a warning would be an error


def test_a_row_that_is_called_a_total_need_not_be_a_sum():
    with pytest.warns(ebglm.EBWarning, match="own totals, in row 'Total'"):
        EBNormalRegression.from_formula("y ~ 1", table().rename(index={"r3": "Total"}), se="t")


def test_small_counts_are_not_taken_for_totals():
    rng = np.random.default_rng(0)
    for rows in rng.integers(4, 30, 300):
        counts = {"k": rng.poisson(rng.gamma(0.5, 2, rows)), "n": rng.integers(5, 50, rows)}
        assert from_formula("k ~ 1", counts, numbers={"exposure": "n"}).dropped == 0
        assert from_formula("y ~ 1", {"y": rng.integers(-3, 4, 2 * rows)}).dropped == 0
