import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ebglm
from ebglm import plots
from tests.plots.drawn import artist, band, frame, normal, odds, points, same, texts


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x"])
def test_funnel(formula):
    res, data = normal(formula), frame()
    centre = res.params.iloc[0] if formula == "y ~ 1" else 0
    fig = plots.funnel(res, alpha=0.1)
    same(points(fig, "observed"), [data["y"] if centre else res.resid, data["se"]])
    upper, se = points(fig, "upper")
    same(upper, stats.norm.ppf(0.95, centre, np.sqrt(se**2 + res.tau2)))
    same(band(fig, "sampling", along=1)["min"], centre + stats.norm.ppf(0.05) * se)
    assert fig.axes[0].yaxis_inverted()


def shaded(fig):
    span = artist(fig, "interval")
    x = span.get_patch_transform().transform(span.get_path().vertices)[:, 0]
    return x.min(), x.max()


@pytest.mark.parametrize("fit", [normal, lambda: normal(method="reml"), odds])
def test_the_likelihood_peaks_at_the_estimate_and_falls_by_the_cutoff_at_the_limits(fit):
    res, fig = fit(), plots.likelihood(fit(), alpha=0.1)
    tau2, curve = points(fig, "likelihood")
    np.testing.assert_allclose(curve[::20], res.profile_loglike(tau2[::20]), atol=1e-6)
    np.testing.assert_allclose(points(fig, "estimate").ravel(), [res.tau2, res.llf], atol=1e-6)
    assert tau2[curve.argmax()] == res.tau2
    drop = 2 * (res.llf - res.profile_loglike(shaded(fig)))
    np.testing.assert_allclose(drop, stats.chi2.ppf(0.9, 1), rtol=1e-4)


def test_a_moment_fit_shows_the_q_profile_interval():
    res = normal(method="dl")
    same(shaded(plots.likelihood(res)), res.tau2_conf_int())


@pytest.mark.parametrize("method", ["ml", "dl"])
def test_the_likelihood_has_a_range_when_the_units_agree(method):
    res = ebglm.EBNormalRegression(1 + np.arange(5) / 1000, se=np.ones(5)).fit(method)
    tau2, curve = points(plots.likelihood(res), "likelihood")
    assert tau2[0] == 0
    assert curve[0] - curve[-1] > 1


def test_normal_scores():
    res, fig = normal(), plots.normal_scores(normal(), alpha=0.1, labels=1)
    residuals, rank = res.discordant_units()["residual"], np.arange(1, 13)
    expected, scores = points(fig, "scores")
    same(scores, residuals.sort_values())
    same(expected, stats.norm.ppf((rank - 3 / 8) / 12.25))
    same(band(fig, "band").T, stats.norm.ppf(stats.beta.interval(0.9, rank, 13 - rank)))
    assert texts(fig.axes[0].texts) == [residuals.abs().idxmax()]


def test_influence():
    table, fig = normal().get_influence().summary_frame(), plots.influence(normal())
    same(points(fig, "units").T, table[["hat_diag", "student_resid"]])
    areas, largest = pd.Series(artist(fig, "units").get_sizes(), table.index), table["cooks_d"]
    largest = largest.nlargest(3)
    same(areas[largest.index] / areas.max(), largest / largest.max())
    assert texts(fig.axes[0].texts) == largest.index.tolist()


def test_a_unit_that_cannot_be_left_out_is_still_shown():
    data = frame().assign(alone=np.arange(12) == 0)
    fig = plots.influence(ebglm.EBNormalRegression.from_formula("y ~ alone", data, se="se").fit())
    same(points(fig, "essential")[0], [1])
    assert points(fig, "units").shape == (2, 11)


def true_rates(family, sd, level, count=4000):
    rng = np.random.default_rng(3)
    eta, size = level + rng.normal(0, sd, count), np.full(count, 400)
    if family == "poisson":
        rates = np.exp(eta)
        return ebglm.EBGLM(rng.poisson(size * rates), family=family, exposure=size).fit(), rates
    rates = special.expit(eta)
    return ebglm.EBGLM(rng.binomial(size, rates), family=family, trials=size).fit(), rates


@pytest.mark.parametrize(
    "case", [("poisson", 0.6, -2), ("poisson", 0.1, -3), ("binomial", 0.7, 2), ("binomial", 0.5, 0)]
)
def test_rates_from_the_model_pass_its_checks(case):
    res, rates = true_rates(*case)
    own = res.unshrunken()
    assert own["prior_sd"].median() == pytest.approx(rates.std(), rel=0.05)
    _, scores = points(plots.normal_scores(res), "scores")
    assert abs(stats.skew(scores)) < 0.25
    assert scores.std() == pytest.approx(1, abs=0.04)
    fig = plots.funnel(res)
    for side, sign in (("lower", -1), ("upper", 1)):
        limits, errors = artist(fig, side).get_data()
        limit = np.interp(own["std_err"], errors, limits)
        assert np.mean(sign * (own["estimate"] - limit) > 0) == pytest.approx(0.025, abs=0.01)


def test_with_several_variances_the_curve_is_still_the_profile():
    visits = ebglm.datasets.load("recovery")
    res = ebglm.EBVarianceWLS.from_formula("angle ~ week + (week | patient)", visits).fit()
    tau2, curve = points(plots.likelihood(res), "likelihood")
    np.testing.assert_allclose(
        curve[::7], res.profile_loglike(tau2[::7]), atol=np.ptp(curve) / 1000
    )
