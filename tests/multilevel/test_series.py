"""Series beside the groups' levels, at the ranges and spacings that real panels have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from tests.laws import dense
from tests.multilevel.fields import serial


def visits(groups, times, seed=0):
    """With a fifth of the rows missing. Returns the generator too."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"g": np.arange(groups).repeat(len(times)), "t": np.tile(times, groups)})
    rows = rows[rng.random(len(rows)) > 0.2].reset_index(drop=True)
    return rows.assign(x=rng.normal(size=len(rows))), rng


def drawn(covariance, rng):
    return rng.multivariate_normal(np.zeros(len(covariance)), covariance)


@pytest.mark.parametrize(
    ("by", "groups", "times"), [("g", 8, 12), (None, 20, 6), (None, 3, 60), ("pair", 4, 30)]
)
def test_a_groups_mean_holds_its_series_as_dense_algebra_has_it(by, groups, times):
    rows, rng = visits(groups, np.arange(times))
    rows["pair"], own = rows["g"] // 2, np.eye(len(rows))
    rows["y"] = drawn(2 * dense.same(rows["g"]) + serial(0.6, rows, rows, by) + 0.3 * own, rng)
    term, name = (f"ar1(t | {by})", f"{by}:t") if by else ("ar1(t)", "t")
    model = ebglm.EBVarianceWLS.from_formula(f"y ~ x + (1 | g) + {term}", rows)
    res = model.fit(prior_df=np.inf)
    level, series = (res.random_covariance(each).iloc[0, 0] for each in ("g", name))
    rho = res.structure_parameters()["estimate"].item()
    true = level * dense.same(rows["g"]) + series * serial(rho, rows, rows, by)
    mean = pd.get_dummies(rows["g"]).T.to_numpy(float) / np.bincount(rows["g"])[:, None]
    exog = np.c_[np.ones(len(rows)), rows["x"]]
    fitted = rows["y"].to_numpy(), exog, true + res.prior_scale * own
    expected = dense.blup(*fitted, mean @ exog, mean @ true, np.diag(mean @ true @ mean.T))
    found = res.shrunken(interval="blup")[["estimate", "std_err"]]
    assert_allclose(found.T, expected, atol=1e-5)
    table, draws = res.shrunken(), res.posterior().draws(8000)
    assert_allclose(draws.std(axis=1), table["std_err"], rtol=0.1)


def test_levels_are_kept_where_a_slow_series_could_stand_for_them():
    for seed in range(8):
        rows, rng = visits(12, np.arange(8), seed)
        rows["y"] = rng.normal(3 * rng.normal(size=12)[rows["g"]])
        found, plain = (
            ebglm.EBVarianceWLS.from_formula(f"y ~ x + (1 | g) {term}", rows).fit().shrunken()
            for term in ("+ ar1(t | g)", "")
        )
        assert_allclose(found["estimate"], plain["estimate"], atol=0.25)


@pytest.mark.parametrize("seed", range(6))
def test_readings_a_minute_apart_are_as_good_as_simultaneous(seed):
    rows, rng = visits(15, np.add.outer(np.arange(4), np.arange(3) / 525_600).ravel(), seed)
    rows["y"] = rng.normal(drawn(9 * serial(0.6, rows, rows), rng), 0.5)
    exact, rounded = (
        ebglm.EBVarianceWLS.from_formula("y ~ x + ar1(t | g)", each).fit(prior_df=np.inf).llf
        for each in (rows, rows.round({"t": 0}))
    )
    assert exact > rounded - 0.01


@pytest.mark.parametrize("terms", ["(t | g)", "(1 | g/half)", "(1 | g) + (1 | t)"])
def test_moderated_errors_may_be_minute_beside_the_effects(terms):
    rows, rng = visits(12, np.arange(10), 2)
    rows["half"] = rows["t"] // 5
    large = 2000 * rng.normal(size=12)[rows["g"]] * (rows["t"] if "t |" in terms else 1)
    rows["y"] = rng.normal(large + rng.normal(size=12)[rows["g"]])
    model = ebglm.EBVarianceWLS.from_formula(f"y ~ x + t + {terms}", rows)
    moderated, pooled = (model.fit(**given) for given in ({}, {"prior_df": np.inf}))
    largest = [res.variance_components()["variance"].max() for res in (moderated, pooled)]
    assert largest[0] == pytest.approx(largest[1], rel=0.01)


def counts(terms, rows):
    return ebglm.EBGLM.from_formula(f"y ~ x + {terms}", rows, family="poisson").fit()


@pytest.mark.parametrize("seed", [2, 7])
def test_rates_are_kept_where_a_slow_series_could_stand_for_their_levels(seed):
    rows, rng = visits(12, np.arange(8), seed)
    rows["y"] = rng.poisson(np.exp(2 + rng.normal(size=12)[rows["g"]]))
    found, plain = (counts(f"(1 | g) {term}", rows).shrunken() for term in ("+ ar1(t | g)", ""))
    assert_allclose(found["estimate"], plain["estimate"], rtol=0.05)


@pytest.mark.parametrize("seed", [0, 3])
def test_counts_a_minute_apart_have_the_same_rho(seed):
    rows, rng = visits(15, np.add.outer(np.arange(4), np.arange(3) / 525_600).ravel(), seed)
    rows["y"] = rng.poisson(np.exp(2 + drawn(serial(0.6, rows, rows), rng)))
    exact, rounded = (
        counts("ar1(t | g)", each).structure_parameters()["estimate"]
        for each in (rows, rows.round({"t": 0}))
    )
    assert_allclose(exact, rounded, atol=0.01)


def test_rho_does_not_depend_on_how_far_apart_the_slopes_are():
    rows, rng = visits(12, np.arange(12))
    y, lines = drawn(serial(0.6, rows, rows), rng), rng.normal(size=12)[rows["g"]] * rows["t"]
    near, far = (
        ebglm.EBVarianceWLS.from_formula(
            "y ~ t + (t | g) + ar1(t | g)", rows.assign(y=y + size * lines)
        )
        .fit()
        .structure_parameters()["estimate"]
        for size in (30, 1000)
    )
    assert_allclose(near, far, atol=0.01)


def test_precise_amounts_leave_room_for_noise_beside_their_series():
    """The normal model of the logs is all but the same model."""
    firms, terms = ebglm.datasets.load("grunfeld"), "year + (1 | firm) + ar1(year | firm)"
    gamma = ebglm.EBGLM.from_formula(f"invest ~ {terms}", firms, family="gamma").fit()
    normal = ebglm.EBVarianceWLS.from_formula(f"np.log(invest) ~ {terms}", firms).fit()
    lengths = (
        np.diff(np.log(gamma.shrunken()[["lower", "upper"]])),
        np.diff(normal.shrunken()[["lower", "upper"]]),
    )
    assert_allclose(*lengths, rtol=0.4)
    assert gamma.llf == pytest.approx(normal.llf - np.log(firms["invest"]).sum(), abs=0.1)
    assert 50 < gamma.heterogeneity()["shape_lower"] < 500
