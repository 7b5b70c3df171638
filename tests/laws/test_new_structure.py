"""A new covariance structure is one short class, and gets every result."""

from dataclasses import replace
from functools import cache
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ebglm
from ebglm.core.theta.parameters import Real
from ebglm.design.known import KnownCorrelation
from tests.laws import dense


class Autoregressive(KnownCorrelation):
    """The correlation of two times is rho to the power of their gap."""

    shapes: ClassVar = {"rho": Real(shown=np.tanh)}

    def at(self, shapes):
        return replace(self, matrix=powers(np.tanh(shapes[0]), self.levels, self.levels))


def powers(rho, a, b):
    return rho ** np.abs(np.subtract.outer(np.asarray(a), np.asarray(b)))


YEARS = pd.RangeIndex(22, name="year")  # the last two have no rows
SEEN = YEARS[:20]


def series(seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"year": SEEN.repeat(3), "x": rng.normal(size=60), "se": 0.3})
    effects = np.linalg.cholesky(powers(0.7, SEEN, SEEN)) @ rng.normal(size=20)
    return data.assign(y=rng.normal(1 + data["x"] + effects[data["year"]], 0.5))


DATA = series()
Y, EXOG = DATA["y"].to_numpy(), np.c_[np.ones(60), DATA["x"]]
both_models = pytest.mark.parametrize("kind", ["normal", "variance"])


@cache
def fitted(kind, cov_type="corrected"):
    given = "y ~ x + (1 | year)", DATA
    options = {"correlation": {"year": Autoregressive(YEARS, np.eye(len(YEARS)))}}
    if kind == "normal":
        model = ebglm.EBNormalRegression.from_formula(*given, se="se", **options)
        return model.fit(cov_type=cov_type)
    model = ebglm.EBVarianceWLS.from_formula(*given, **options)
    return model.fit(cov_type=cov_type, prior_df=np.inf if cov_type == "plugin" else None)


def covariance(between, rho, within):
    return between * powers(rho, DATA["year"], DATA["year"]) + within * np.eye(60)


@cache
def maximum(between=None):
    """The log-likelihood, then the years' variance, rho and the rows' variance."""

    def theta(p):
        return between or np.exp(p[0]), np.tanh(p[1]), np.exp(p[2])

    best = optimize.minimize(lambda p: -dense.loglike(Y, EXOG, covariance(*theta(p))), [0, 0.5, -1])
    return -best.fun, *theta(best.x)


@both_models
def test_the_fit_is_the_maximum_of_the_dense_likelihood(kind):
    res, (llf, between, rho, within) = fitted(kind, "plugin"), maximum()
    assert res.llf == pytest.approx(llf, abs=1e-6)
    assert_allclose(res.structure_parameters()["estimate"], rho, rtol=1e-4)
    assert_allclose(res.random_covariance("year"), between, rtol=1e-4)
    assert_allclose(res.tau2 + 0.3**2 if kind == "normal" else res.prior_scale, within, rtol=1e-4)
    params, inverse = dense.regression(Y, EXOG, covariance(between, rho, within))
    limits = stats.norm.interval(0.95, params, np.sqrt(inverse.diagonal()))
    assert_allclose(res.conf_int().T, limits, atol=1e-4)
    assert res.aic == pytest.approx(2 * 5 - 2 * llf)


@both_models
def test_a_variances_limits_profile_out_the_structure(kind):
    limits = fitted(kind, "plugin").variance_components().loc[0, ["lower", "upper"]]
    drops = [2 * (maximum()[0] - maximum(limit)[0]) for limit in limits]
    assert_allclose(drops, stats.chi2.ppf(0.95, 1), atol=1e-3)


@both_models
def test_effects_and_forecasts_are_the_dense_ones(kind):
    res, (_, between, rho, within) = fitted(kind, "plugin"), maximum()
    cov, cross = covariance(between, rho, within), between * powers(rho, YEARS, DATA["year"])
    table = res.deviations(interval="blup")[["estimate", "std_err"]]
    expected = dense.blup(Y, EXOG, cov, np.zeros((20, 2)), cross[:20], between)
    assert_allclose(table.T, expected, atol=1e-4)

    table = res.get_prediction(pd.DataFrame({"year": YEARS, "x": 2.0})).summary_frame()
    expected = dense.blup(Y, EXOG, cov, np.tile([1, 2.0], (22, 1)), cross, between)
    assert_allclose(table["mean"], expected[0], atol=1e-4)
    assert_allclose(table["mean_se"][SEEN], expected[1][SEEN], atol=1e-4)
    own = within - 0.3**2 * (kind == "normal")
    limits = stats.norm.interval(0.95, expected[0], np.sqrt(expected[1] ** 2 + own))
    assert_allclose(table[["obs_ci_lower", "obs_ci_upper"]].T, limits, atol=1e-4)

    if kind == "normal":
        true = cov - 0.3**2 * np.eye(60)
        expected = dense.blup(Y, EXOG, cov, EXOG, true, true.diagonal())
    else:
        means = EXOG.reshape(20, 3, 2).mean(axis=1)
        expected = dense.blup(Y, EXOG, cov, means, cross[:20], between)
    assert_allclose(res.shrunken(interval="blup")[["estimate", "std_err"]].T, expected, atol=1e-4)


@both_models
def test_the_default_fit_gives_every_result(kind):
    res, plugin = fitted(kind), fitted(kind, "plugin")
    rho = res.structure_parameters().set_index("term").loc["rho"]
    assert (
        -1
        < rho["lower"]
        < min(rho["estimate"], 0.7)
        <= max(rho["estimate"], 0.7)
        < rho["upper"]
        < 1
    )
    assert "rho" in str(res.summary())
    assert res.bse["Intercept"] > plugin.bse["Intercept"]
    assert (np.diff(res.conf_int()) > np.diff(plugin.conf_int())).all()
    years = res.variance_components().iloc[0]
    assert years["lower"] < min(years["variance"], 1) <= max(years["variance"], 1) < years["upper"]
    for table, posterior in [
        (res.shrunken(), res.posterior()),
        (res.deviations(), res.posterior(deviations=True)),
    ]:
        assert table["estimate"].between(table["lower"], table["upper"]).all()
        assert_allclose(posterior.probability_above(table["upper"]), 0.025, atol=0.005)
        beyond = posterior.draws(4000).gt(table["upper"], axis=0).mean(axis=1)
        assert_allclose(beyond, 0.025, atol=0.01)
    forecast = res.get_prediction(pd.DataFrame({"year": [19, 20, 21], "x": 0.0})).summary_frame()
    assert (np.diff(forecast["obs_ci_upper"] - forecast["obs_ci_lower"]) > 0).all()
    assert (forecast["obs_ci_upper"] > forecast["mean_ci_upper"]).all()


@both_models
def test_a_new_years_row_is_scored_with_the_years_before_it(kind):
    res, (_, between, rho, within) = fitted(kind, "plugin"), maximum()
    new = pd.DataFrame({"year": [20], "x": 0.0, "se": 0.3, "y": 2.0})
    rows = pd.concat([DATA, new])
    cov = between * powers(rho, rows["year"], rows["year"]) + within * np.eye(61)
    resid = rows["y"] - res.params["Intercept"] - res.params["x"] * rows["x"]
    expected = dense.conditional(resid, cov, between * powers(rho, [20], rows["year"]), between)
    table = res.deviations(data=new, interval="plugin")
    assert_allclose(table[["estimate", "std_err"]].T, expected, atol=1e-4)


@both_models
def test_the_likelihood_ratio_counts_the_structures_parameter(kind):
    res = fitted(kind, "plugin")
    if kind == "normal":
        model = ebglm.EBNormalRegression.from_formula("y ~ x + (1 | year)", DATA, se="se")
        plain = model.fit(cov_type="plugin")
    else:
        model = ebglm.EBVarianceWLS.from_formula("y ~ x + (1 | year)", DATA)
        plain = model.fit(cov_type="plugin", prior_df=np.inf)
    statistic = 2 * (maximum()[0] - plain.llf)
    assert_allclose(res.compare_lr_test(plain), [statistic, stats.chi2.sf(statistic, 1), 1], 1e-4)
