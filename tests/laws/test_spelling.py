"""Two ways to write one model give one answer, under the defaults."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.genmod.families import links

import ebglm
from tests.laws.models import (
    answers,
    assert_same,
    binomial,
    fitted,
    frame,
    normal,
    odds,
    poisson,
    variance,
)

seeds = pytest.mark.parametrize("seed", [0, 1])


def with_constant(data, *columns):
    return data[list(columns)].assign(Intercept=1.0)[["Intercept", *columns]]


@pytest.mark.parametrize(("terms", "seed"), [("x + f", 0), ("x + (1 | g)", 1), ("x + (x | g)", 2)])
def test_errors_as_se_variance_or_a_diagonal_covariance(terms, seed):
    data = frame(seed)
    expected, squares = answers(normal(terms, data).fit()), data["se"] ** 2
    for errors in ({"variance": squares}, {"covariance": np.diag(squares)}):
        assert_same(answers(normal(terms, data, **errors).fit()), expected)


def test_errors_from_countless_rows_are_known_in_a_multilevel_model():
    data, terms = frame(0).assign(n=10**9), "x + f + (1 | g)"
    estimated = normal(terms, data, se="se", nobs="n").fit()
    assert_same(answers(estimated), answers(fitted("normal intercepts", 0)))


@seeds
@pytest.mark.parametrize("terms", ["z", "x + z"])
def test_groups_with_levels_are_a_random_intercept(terms, seed):
    data, new = frame(seed), frame(9, k=14)
    levels = variance(terms, data, groups="g").fit(between=True)
    term = variance(f"{terms} + (1 | g)", data).fit()
    assert_same(answers(levels), answers(term))
    assert_allclose(*(res.get_prediction(new).summary_frame() for res in (levels, term)), 1e-4)


@seeds
@pytest.mark.parametrize("between", ["auto", True])
def test_rows_and_their_means_and_variances(between, seed):
    data = frame(seed)
    table = data.groupby("g").agg(y=("y", "mean"), v=("y", "var"), n=("y", "size"), z=("z", "max"))
    summary = ebglm.EBVarianceWLS.from_summary("y ~ z", table, nobs="n", variance="v")
    rows = variance("z", data, groups="g")
    assert_same(answers(summary.fit(between=between)), answers(rows.fit(between=between)))


@seeds
@pytest.mark.parametrize("make", [poisson, binomial])
def test_counts_and_their_sums(make, seed):
    """Sums hide any dispersion between rows, so the rows are not searched for it."""
    data = frame(seed)
    sums = data.groupby(["g", "z"])[["events", "n", "count", "time"]].sum().reset_index("z")
    expected = answers(make("z", sums).fit())
    assert_same(answers(make("z + (1 | g)", data).fit(dispersion=False)), expected)


@seeds
@pytest.mark.parametrize("make", [poisson, binomial])
def test_a_group_for_each_row_is_no_group(make, seed):
    data = frame(seed).rename_axis("row").reset_index()
    assert_same(answers(make("x + (1 | row)", data).fit()), answers(make("x", data).fit()))


ARRAYS = {
    "normal": lambda d, x: (ebglm.EBNormalRegression(d["y"], x, se=d["se"]), normal("x + z", d)),
    "nobs": lambda d, x: (
        ebglm.EBNormalRegression(d["y"], x, se=d["se"], nobs=d["n"]),
        normal("x + z", d, se="se", nobs="n"),
    ),
    "variance": lambda d, x: (
        ebglm.EBVarianceWLS(d["y"], x, groups=d["g"]),
        variance("x + z", d, groups="g"),
    ),
    "poisson": lambda d, x: (
        ebglm.EBGLM(d["count"], x, family="poisson", offset=np.log(d["time"]), groups=d["g"]),
        poisson("x + z + (1 | g)", d),
    ),
    "binomial": lambda d, x: (
        ebglm.EBGLM(d["events"], x, family="binomial", trials=d["n"], groups=d["g"]),
        binomial("x + z + (1 | g)", d),
    ),
    "odds": lambda d, x: (
        ebglm.EBOddsRatioRegression(
            x, treated=(d["events"], d["n"] - d["events"]), control=(d["base"], d["n"] - d["base"])
        ),
        odds("x + z", d),
    ),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays_and_a_formula(kind):
    data = frame(2, k=6)
    arrays, formula = ARRAYS[kind](data, with_constant(data, "x", "z"))
    assert_same(answers(arrays.fit()), answers(formula.fit()))


@pytest.mark.parametrize("terms", ["x + (1 | g)", "x + (x | g)"])
def test_groups_with_no_correlation_are_independent_ones(terms):
    identity = {"g": pd.DataFrame(np.eye(12))}
    ours, plain = (
        variance(terms, frame(0), **given).fit() for given in ({"correlation": identity}, {})
    )
    assert_same(answers(ours), answers(plain), 1e-3)


@pytest.mark.parametrize("terms", ["z + (1 | g)", "z + (1 | g) + (1 | rater)"])
def test_an_offset_is_the_log_of_an_exposure(terms):
    data = frame(0).eval("logs = log(time)")
    areas = data.groupby("g")[["z"]].first()
    exposed, offset = (
        ebglm.EBGLM.from_formula(
            f"count ~ {terms}", data[data["g"] > 1], family="poisson", **size
        ).fit()
        for size in ({"exposure": "time"}, {"offset": "logs"})
    )
    assert_allclose(offset.r2(), exposed.r2(), rtol=1e-6)
    assert_allclose(*(res.area_estimates(areas).astype(float) for res in (offset, exposed)), 1e-5)
    assert_allclose(exposed.predict(data, exposure="time"), offset.predict(data), rtol=1e-5)


def test_a_sampled_areas_rate_is_its_own_whatever_lies_within_it():
    data = frame(0).assign(z=lambda rows: rows.groupby("site")["z"].transform("mean"))
    res = poisson("z + (1 | site) + (1 | g)", data).fit()
    limits = res._results._predict_areas(data.groupby("site")[["z"]].first(), 0.05)[2:]
    assert_allclose(limits.T, res.shrunken()[["lower", "upper"]], rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*tied replicates")
@pytest.mark.parametrize("outcome", ["signed", "positive means", "yes or no"])
def test_summaries_have_the_shares_and_the_range_of_their_rows(outcome):
    data = frame(0)
    lifted = data["y"] + 0.01 - data.groupby("g")["y"].mean().min()
    data["y"] = {"signed": data["y"], "positive means": lifted, "yes or no": 1 * (data["y"] > 0)}[
        outcome
    ]
    table = ebglm.summarize_groups(data, response="y", groups="g", covariates=["z"])
    rows = variance("z", data, groups="g").fit()
    means = ebglm.EBVarianceWLS.from_summary("y ~ z", table, nobs="nobs", variance="variance").fit()
    assert_allclose(means.r2(), rows.r2(), rtol=1e-5)
    assert_allclose(*(res.area_estimates()[["lower", "upper"]] for res in (means, rows)), atol=1e-5)


def test_a_likelihood_ratio_under_a_link_is_near_the_wald_test():
    data = frame(0).eval("y = exp(y / 4 + 2)")
    full, restricted = (
        variance(terms, data, groups="g").fit(link=links.Log(), own_spread=True)
        for terms in ("x + f", "f")
    )
    assert full.compare_lr_test(restricted)[0] == pytest.approx(full.tvalues["x"] ** 2, rel=0.4)
    with pytest.raises(ValueError, match="same link"):
        full.compare_lr_test(variance("f", data, groups="g").fit())
