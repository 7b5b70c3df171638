"""Own slopes and forecasts when the errors are correlated along the slope's covariate."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from ebglm.core.serial import STRENGTHS, Process, Runs

FORMULA = "y ~ t + (t | g)"


def panel(rho, k=300, times=10, seed=0):
    """Rows with autoregressive errors, each group's row two periods on, and the true slopes."""
    rng, t = np.random.default_rng(seed), np.arange(times + 2.0)
    root = np.linalg.cholesky(rho ** np.abs(t - t[:, None]))
    slopes = rng.normal(0, 0.2, k)
    y = rng.normal(0, 2, (k, 1)) + slopes[:, None] * t + rng.normal(size=(k, len(t))) @ root.T
    data = pd.DataFrame({"g": np.arange(k).repeat(len(t)), "t": np.tile(t, k), "y": y.ravel()})
    return data[data["t"] < times], data[data["t"] == times + 1], slopes


def fit(data, **options):
    return ebglm.EBVarianceWLS.from_formula(FORMULA, data).fit(**options)


def own_slopes(res, **options):
    return res.shrunken_coefficients(**options).xs("t", level="term")


def two_stage(data, **options):
    first = ebglm.group_coefficients("y ~ t", data, groups="g", term="t", **options)
    return ebglm.EBNormalRegression.from_formula("estimate ~ 1", first, se="se").fit().shrunken()


def covered(table, truth, ends=("lower", "upper")):
    return np.mean((table[ends[0]] <= truth) & (truth <= table[ends[1]]))


def length(table, ends=("lower", "upper")):
    return np.mean(table[ends[1]] - table[ends[0]])


OBS = "obs_ci_lower", "obs_ci_upper"


def test_slopes_and_forecasts_are_covered_where_independence_fails():
    data, later, slopes = panel(0.8)
    res, trusting = fit(data), fit(data, own_spread=True)
    assert covered(own_slopes(trusting), slopes) < 0.75 < 0.92 < covered(own_slopes(res), slopes)
    assert covered(two_stage(data, own_spread=True), slopes) < 0.75
    assert covered(two_stage(data), slopes) > 0.92
    hits = [covered(r.get_prediction(later).summary_frame(), later.y, OBS) for r in (trusting, res)]
    assert hits[0] < 0.85 < 0.92 < hits[1]
    assert "ar1(t | g)" in " ".join(res.summary().notes)
    deviations, posterior = res.deviations(term="t"), res.posterior(term="t", deviations=True)
    assert covered(deviations, slopes) > 0.92
    assert_allclose(posterior.probability_above(deviations["upper"]), 0.025, atol=0.003)


def test_independent_errors_cost_little():
    data, later, _ = panel(0.0, k=25)
    res, trusting = fit(data), fit(data, own_spread=True)
    assert length(own_slopes(res)) < 1.05 * length(own_slopes(trusting))
    assert length(two_stage(data)) < 1.05 * length(two_stage(data, own_spread=True))
    ours, theirs = (r.get_prediction(later).summary_frame() for r in (res, trusting))
    assert length(ours, OBS) < 1.05 * length(theirs, OBS)
    assert "ar1" not in str(res.summary())


@pytest.mark.parametrize("times", [[0, 1, 2.5, 3, 7], [0, 0, 1, 2, 2, 2, 4, 5]])
def test_the_ratios_are_those_of_simulated_series(times):
    rng, t = np.random.default_rng(1), np.append(times, 9.0)
    scaled = np.sqrt(3) * np.abs(t - t[:, None]) / 4
    covariance = np.eye(len(t)) + STRENGTHS[6, 0] * (1 + scaled) * np.exp(-scaled)
    errors = rng.multivariate_normal(0 * t, covariance, 100_000).T
    (slope, level), squares = np.polyfit(times, errors[:-1], 1, full=True)[:2]
    variance, spread = squares.mean() / (len(times) - 2), np.var(times) * len(times)
    leverage = 1 / len(times) + (9 - np.mean(times)) ** 2 / spread

    process = Process(np.array([[4.0, 1]]), np.eye(len(STRENGTHS))[[6]], np.inf, np.ones(1))
    series = Runs.of(np.zeros(len(times), int), 1, t[:-1], errors[:-1, 0])
    assert_allclose(process.slope_ratios(series), np.var(slope) * spread / variance, rtol=0.02)
    expected = np.var(errors[-1] - level - 9 * slope) / (1 + leverage) / variance
    assert_allclose(process.forecast_ratios(series, np.array([0]), t[-1:]), expected, rtol=0.02)


def test_order_units_scoring_and_saving_change_nothing():
    data = panel(0.7, k=12, times=20)[0].sample(frac=0.8, random_state=0)
    res = fit(data)
    table = own_slopes(res)
    other = own_slopes(fit(data.sort_index().eval("t = 2000 - 4 * t")))
    assert_allclose(4 * other["std_err"], table["std_err"], rtol=1e-3)
    res.remove_data()
    scored = own_slopes(pickle.loads(pickle.dumps(res)), data=data[data["g"] < 3])
    assert_allclose(scored["std_err"], table["std_err"][:3], rtol=0.05)


def test_groups_of_one_or_two_rows_have_finite_limits():
    data, later, _ = panel(0.8, k=20)
    res = fit(data[(data["g"] > 1) | (data["t"] <= data["g"])])
    assert np.isfinite(own_slopes(res)).all(axis=None)
    assert np.isfinite(res.get_prediction(later).conf_int(obs=True)).all()


def test_many_irregular_groups_are_served_by_typical_ones():
    data, _, slopes = panel(0.8, k=1500, times=14)
    table = two_stage(data.sample(frac=0.7, random_state=0))
    assert 0.91 < covered(table, slopes) < 0.98


def with_ar1(rows, later):
    """The forecasts' limits by default, and from the model as it is written."""
    model = ebglm.EBVarianceWLS.from_formula(f"{FORMULA} + ar1(t | g)", rows)
    fits = model.fit(), model.fit(own_spread=True)
    return [res.get_prediction(later).summary_frame() for res in fits]


def test_forecasts_under_ar1_are_covered_in_smooth_series():
    rng, t = np.random.default_rng(1), np.arange(24.0)
    gaps = np.abs(t - t[:, None]) / 4
    smooth = rng.multivariate_normal(0 * t, (1 + gaps) * np.exp(-gaps), 200, method="cholesky")
    data = pd.DataFrame({"g": np.arange(200).repeat(24), "t": np.tile(t, 200)})
    data["y"] = rng.normal(smooth.ravel(), 0.03)
    later = data[data["t"] == 18]
    default, as_written = with_ar1(data[data["t"] < 14], later)
    assert covered(as_written, later["y"], OBS) < 0.88
    assert covered(default, later["y"], OBS) > 0.92


@pytest.mark.parametrize("rho", [-0.5, 0.7])
def test_a_true_autoregression_costs_its_forecasts_little(rho):
    rows, later, _ = panel(rho, k=100)
    default, as_written = with_ar1(rows, later)
    assert length(default, OBS) < 1.1 * length(as_written, OBS)


def test_limits_under_ar1_are_the_models_own_at_fitted_times_and_near_them():
    firms = ebglm.datasets.load("grunfeld")
    res = ebglm.EBVarianceWLS.from_formula("np.log(invest) ~ year + ar1(year | firm)", firms).fit()
    last = firms[firms["year"] == firms["year"].max()]
    for rows in firms, last.eval("year = year + 0.01"):
        assert (
            res.get_prediction(rows).se_mean.max()
            < np.log(firms["invest"]).diff().abs().median() * 2
        )


def test_a_long_true_autoregression_costs_its_forecasts_little():
    rows, later, _ = panel(0.9, k=3, times=400)
    default, as_written = with_ar1(rows, later)
    assert length(default, OBS) < 1.1 * length(as_written, OBS)


def with_known_errors(data, **options):
    rng = np.random.default_rng(1)
    se = rng.uniform(0.1, 0.4, len(data))
    rows = data.assign(y=rng.normal(data["y"], se), se=se)
    return ebglm.EBNormalRegression.from_formula(FORMULA, rows, se="se").fit(**options)


def test_estimates_with_known_errors_get_the_allowance_too():
    data, later, slopes = panel(0.8)
    res, trusting = with_known_errors(data), with_known_errors(data, cov_type="plugin")
    blup = own_slopes(trusting, interval="blup")
    assert covered(blup, slopes) < 0.8 < 0.92 < covered(own_slopes(res), slopes)
    hits = [covered(r.get_prediction(later).summary_frame(), later.y, OBS) for r in (trusting, res)]
    assert hits[0] < 0.85 < 0.92 < hits[1]
    new = data[data["g"] < 5].assign(se=0.2, g=lambda rows: -1 - rows["g"])
    before = own_slopes(res, data=new)
    res.remove_data()
    assert_allclose(own_slopes(pickle.loads(pickle.dumps(res)), data=new), before)


def test_independent_true_values_pay_little_for_it():
    data, later, _ = panel(0.0)
    fits = with_known_errors(data), with_known_errors(data, cov_type="plugin")
    default, plugin = (length(res.get_prediction(later).summary_frame(), OBS) for res in fits)
    assert default < 1.05 * plugin
