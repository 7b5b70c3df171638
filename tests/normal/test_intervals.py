"""The corrected intervals equal their definitions, and cover."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ebglm import EBNormalRegression
from tests.normal.truth import posterior_mean, simulate, unit_moments, weighted_fit
from tests.study import normal as study

CASES = [
    (5, 2, 0, 2),
    (5, 1, 30, 1),
    (18, 3, 0.3, 2),
    (60, 2, 0, 3),
    (600, 2, 0, 1),
    (600, 2, 0.2, 4),
    (600, 2, 3, 1),
    (20_000, 1, 0.003, 1),
]


@pytest.mark.parametrize(("k", "p", "tau2", "spread"), CASES)
def test_unit_intervals_are_the_posteriors(k, p, tau2, spread):
    endog, exog, variance = simulate(k, k, p, tau2, spread)
    res = EBNormalRegression(endog, exog, variance=variance).fit()
    table, (mean, var) = res.shrunken(0.1), unit_moments(endog, exog, variance)
    sd, estimate = np.sqrt(var), table["estimate"]
    lower, upper = stats.norm.interval(0.9, mean, sd)
    assert_allclose((table["lower"] - np.minimum(lower, estimate)) / sd, 0, atol=1e-5)
    assert_allclose((table["upper"] - np.maximum(upper, estimate)) / sd, 0, atol=1e-5)
    assert_allclose(table["std_err"], np.hypot(sd, mean - estimate), rtol=1e-5)


@pytest.mark.parametrize(("k", "p", "tau2", "spread"), CASES[:-1])
def test_new_unit_limits_are_the_predictive_quantiles(k, p, tau2, spread):
    endog, exog, variance = simulate(k, k, p, tau2, spread)
    res = EBNormalRegression(endog, exog, variance=variance).fit()
    limits, x = res.get_prediction(exog[:1]).conf_int(obs=True)[0], exog[0]

    def below(tau2, params, cov):
        return stats.norm.cdf(limits, x @ params, np.sqrt(tau2 + x @ cov @ x))

    reml = res.model.fit("reml", "plugin")
    weights = 1 / (variance + reml.tau2)
    trace = np.sum(weights - weights**2 * reml.get_prediction().var_pred_mean)
    typical = (k - p) / trace - reml.tau2
    chances = posterior_mean(endog, exog, variance, below, lambda tau2: 1 / (tau2 + typical))
    assert_allclose(chances, [0.025, 0.975], atol=1e-5)


def test_negligible_sampling_errors_give_least_squares_t_and_f():
    endog, exog, variance = simulate(2, 9, 3, tau2=1e12)
    res = EBNormalRegression(endog, exog, variance=variance).fit()
    params, cov, *_ = weighted_fit(endog, exog, 0 * variance, 1)
    cov *= np.sum((endog - exog @ params) ** 2) / 6
    assert_allclose(res.cov_params(), cov, rtol=1e-5)
    assert_allclose([*res.df, res.f_test(np.eye(3)).df_denom], 6, rtol=1e-5)


@pytest.mark.parametrize("k", [3, 4])
def test_too_few_units_keep_their_own_intervals(k):
    endog, exog, variance = simulate(0, k, 2, tau2=5)
    res = EBNormalRegression(endog, exog, variance=variance).fit()
    table = res.shrunken()
    lower, upper = stats.norm.interval(0.95, endog, np.sqrt(variance))
    assert_allclose(table["lower"], np.minimum(lower, table["estimate"]), rtol=1e-7)
    assert_allclose(table["upper"], np.maximum(upper, table["estimate"]), rtol=1e-7)
    assert np.isfinite(res.get_prediction().summary_frame()).all(axis=None)


def test_defaults_cover_where_the_plugin_does_not():
    rows = study.simulate((0, (10, 2, 1, 1, "normal", 0), 500, 100))
    hit = {(row[6], row[7]): row[9] for row in rows if row[8] == 0.05}
    for target in ("units", "slope", "new unit", "joint 2"):
        assert 0.935 < hit[target, "default"] < 0.975
        assert hit[target, "plugin"] < 0.925


def test_boundary_fit_has_usable_intervals():
    res = EBNormalRegression([0.3, 0.31, 0.29, 0.3, 0.32], se=0.1).fit()
    assert res.tau2 == 0
    for interval in ("corrected", "blup", "prasad-rao", "robust"):
        table = res.shrunken(interval=interval)
        assert (table["upper"] - table["lower"] > 0.1).all()
    with pytest.raises(ValueError, match=r'undefined at tau2 = 0.*"corrected"'):
        res.shrunken(interval="cox")


def test_cox_needs_a_likelihood_fit(aids_model):
    with pytest.raises(ValueError, match='"ml" and "reml" only'):
        aids_model.fit("dl").shrunken(interval="cox")


def test_transform_applies_to_estimates_and_limits(aids_model):
    res = aids_model.fit()
    plain, falling = res.shrunken(), res.shrunken(transform=lambda x: np.exp(-x))
    assert_allclose(falling[["lower", "upper"]], np.exp(-plain[["upper", "lower"]]))
    pd.testing.assert_frame_equal(falling[["weight", "std_err"]], plain[["weight", "std_err"]])
    assert_allclose(res.summary_frame(transform=np.exp)[["lower", "upper"]], np.exp(res.conf_int()))
    prediction = res.get_prediction()
    assert_allclose(
        prediction.summary_frame(transform=np.exp).iloc[:, 2:],
        np.exp(prediction.summary_frame().iloc[:, 2:]),
    )
