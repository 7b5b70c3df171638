"""EBGLM against brute force, in the corners where quadrature and searches go wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ebglm
from ebglm.core.exact.family import CountUnits
from ebglm.core.exact.profile import ExactProfile
from ebglm.core.exact.slopes import SlopeLikelihood
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.glm.families import read_family
from tests.glm import brute
from tests.glm.brute import frame, model

CORNERS = {
    "zeros": {"y": [0, 0, 0, 0, 1, 40], "n": [5, 300, 20_000, 1, 50, 60]},
    "all or none": {"y": [0, 9, 0, 30, 2, 1], "n": [12, 9, 400, 30, 5, 1]},
    "billions": {"y": [2e9, 3.1e9, 4e8, 7, 0, 5e9], "n": [8e9, 9e9, 7e9, 5e9, 3e9, 6e9]},
    "rows": {
        "y": [0, 0, 0, 1, 3, 9, 2, 5, 0, 1],
        "n": [40, 7, 900, 1, 8, 9, 30, 11, 1, 3],
        "g": [0, 0, 0, 1, 2, 2, 3, 3, 4, 4],
        "x": [-1, 0.3, 2, 0.5, -2, 1, 0, 1.5, -1, 1],
    },
    "rows of billions": {
        "y": [2e9, 3e9, 4e8, 6.8e8, 0, 2, 5e7],
        "n": [8e9, 8e9, 7e9, 7e9, 3e9, 1e9, 6e9],
        "g": [0, 0, 1, 1, 2, 2, 3],
        "x": [0, 1, 0, 1, 0, 1, 0],
    },
}


def corner(name):
    data = pd.DataFrame(CORNERS[name])
    if "g" in data:
        return data, "y ~ x + (1 | g)"
    return data.assign(g=data.index), "y ~ 1"


def brute_force(data, exog, link, params, tau2):
    regression = pd.Series(exog @ np.asarray(params))
    return [
        brute.posterior(rows, link, regression[rows.index], tau2) for _, rows in data.groupby("g")
    ]


@pytest.mark.parametrize(
    ("link", "tau2"), [*((link, 9) for link in brute.INVERSES), ("Log", 100), ("Logit", 100)]
)
@pytest.mark.parametrize("name", CORNERS)
def test_the_likelihood_and_the_posteriors(name, link, tau2):
    data, formula = corner(name)
    res = model(formula, data, link).fit(cov_type="plugin", tau2=tau2)
    units, deviations = res.shrunken(interval="plugin"), res.deviations(interval="plugin")
    totals, effects, rates, chances = zip(
        *brute_force(data, res.model.exog, link, res.params, tau2), strict=True
    )
    assert res.llf == pytest.approx(sum(totals), abs=1e-4 + 1e-9 * abs(res.llf))
    for row, own, effect, rate, chance in zip(
        units.itertuples(), deviations.itertuples(), effects, rates, chances, strict=True
    ):
        assert own.estimate == pytest.approx(chance @ effect, abs=max(1e-3 * own.std_err, 1e-6))
        assert row.estimate == pytest.approx(chance @ rate, rel=1e-5, abs=1e-3 * row.std_err)
        below = np.interp([row.lower, row.upper], rate, chance.cumsum() - chance / 2)
        if 1e-200 < row.lower < row.estimate < row.upper < 1 - 1e-12:
            assert_allclose(below, [0.025, 0.975], atol=2e-3)


@pytest.mark.parametrize("link", ["Logit", "Log"])
@pytest.mark.parametrize("name", ["zeros", "all or none", "billions", "rows"])
def test_the_estimate_is_the_peak_of_the_brute_force_likelihood(name, link):
    data, formula = corner(name)
    res = model(formula, data, link).fit(cov_type="plugin")

    def height(point):
        return sum(
            unit[0] for unit in brute_force(data, res.model.exog, link, point[1:], np.exp(point[0]))
        )

    top = np.r_[np.log(res.tau2), res.params]
    for step in 0.02 * np.diag([1, *res.bse]):
        up, down = height(top + step), height(top - step)
        assert abs(up - down) < 0.05 * (2 * height(top) - up - down)


@pytest.mark.parametrize("link", ["Logit", "Log"])
def test_random_slopes_with_many_zeros(link):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"g": np.arange(12).repeat(4), "x": np.tile([-1, 0, 0.5, 1], 12), "n": 6})
    own = rng.normal([-2, 0.5], [1.5, 1], (12, 2))[data["g"]]
    data["y"] = rng.binomial(6, special.expit(own[:, 0] + own[:, 1] * data["x"]))
    res = model("y ~ x + (x | g)", data, link).fit(cov_type="plugin")
    u = np.stack(np.meshgrid(*[np.linspace(-6, 6, 81)] * 2), axis=-1).reshape(-1, 2)
    values, axes = np.linalg.eigh(res.random_covariance())
    own = u * np.sqrt(np.abs(values)) @ axes.T + res.params.to_numpy()
    prior, total = special.log_softmax(-np.sum(u**2, axis=1) / 2), 0
    table, units = res.shrunken_coefficients(interval="plugin"), res.shrunken()
    for unit, rows in data.groupby("g"):
        logs, rates = brute.loglike(rows, link, own[:, :1] + own[:, 1:] * rows["x"].to_numpy())
        total, chances = total + special.logsumexp(logs + prior), special.softmax(logs + prior)
        assert_allclose(table.loc[unit, "estimate"], chances @ own, atol=5e-4)
        assert_allclose(
            table.loc[unit, "std_err"] ** 2, chances @ (own - chances @ own) ** 2, atol=1e-3
        )
        assert units.loc[unit, "estimate"] == pytest.approx(chances @ rates, rel=1e-3)
    assert (data.groupby("g")["y"].sum() == 0).any()
    assert res.llf == pytest.approx(total, abs=1e-4)


def test_large_counts_agree_with_the_normal_model():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=12), "n": rng.uniform(1e9, 9e9, 12).round()})
    data["y"] = rng.poisson(data["n"] * np.exp(0.3 * data["x"] + rng.normal(0, 3e-5, 12)))
    exact = model("y ~ x", data, "Log").fit("reml")
    normal = ebglm.EBNormalRegression.from_formula(
        "np.log(y / n) ~ x", data, variance=1 / data["y"]
    ).fit("reml")
    assert exact.tau2 == pytest.approx(normal.tau2, rel=1e-3)
    assert_allclose(exact.conf_int(), normal.conf_int(), atol=4e-7)
    rates, logs = exact.shrunken(), normal.shrunken()
    assert_allclose(np.log(rates["estimate"]), logs["estimate"], atol=1e-8)
    assert_allclose(rates["std_err"] / rates["estimate"], logs["std_err"], rtol=1e-3)


@pytest.mark.parametrize("copies", [1, 150])
@pytest.mark.parametrize(("high", "interior"), [(64, False), (76, True)])
def test_the_higher_of_two_peaks_wins(high, interior, copies):
    data = pd.DataFrame({"y": [5e4, 5e4, high] * copies, "n": [1e5, 1e5, 100] * copies})
    res = model("y ~ 1", data).fit()
    curve = res.profile_loglike(np.r_[0, np.geomspace(1e-6, 3, 25)])
    assert res.llf >= curve.max() - 1e-6
    assert (res.tau2 > 0.01) == interior


@pytest.mark.parametrize(("k", "sd"), [(8, 0.5), (400, 0.0), (400, 0.5)])
def test_the_survey_gives_what_solving_at_every_point_does(k, sd):
    rng = np.random.default_rng(k)
    exog, size = np.c_[np.ones(k), rng.normal(size=k)], rng.lognormal(1, 1.5, k)
    events = 1.0 * rng.poisson(size * np.exp(0.3 * exog[:, 1] + rng.normal(0, sd, k)))
    units, found = CountUnits.of(read_family("poisson"), events, size), []
    for most_scanned in (0, k):
        profile = ExactProfile(units, exog)
        profile.most_scanned = most_scanned
        profile.typical_at = lambda at: np.full((1, 1), 0.2)  # the two take it at other points
        analysis = ExactAnalysis(profile)
        ml, reml = analysis.fit("ml"), analysis.fit("reml")
        errors = np.linalg.norm(analysis.corrected(ml.params[:, 0])[0][0], axis=1)
        limits = analysis.mixture("new units").new_unit_limits(exog[:1], 0.05)
        interval = analysis.interval("profile", "ml", 0.05)
        found.append(np.r_[ml.tau2[0], reml.tau2[0], interval, errors, np.diff(np.ravel(limits))])
    assert_allclose(*found, rtol=3e-3, atol=1e-6)


@pytest.mark.parametrize("link", brute.INVERSES)
def test_the_average_over_units(link):
    res = model("y ~ x", frame("rare"), link).fit(tau2=6)
    eta = res.predict({"x": [-8, 0, 9]}, which="linear")
    grid = np.linspace(-12, 12, 4001)
    rates = brute.INVERSES[link](np.add.outer(eta.to_numpy(), np.sqrt(6) * grid))
    expected = rates @ special.softmax(-(grid**2) / 2)
    assert_allclose(res.predict({"x": [-8, 0, 9]}, which="average"), expected, rtol=2e-4)


def test_an_excess_is_the_negative_binomial():
    family, eta = read_family("poisson"), np.array([-1.0, 0.3, 2.0])
    wider = type(family)("log", 0.4).loglike(np.array(7.0), np.array(2.5), eta, 0)[0]
    expected = stats.nbinom.logpmf(7, 1 / 0.4, 1 / (1 + 0.4 * 2.5 * np.exp(eta)))
    assert_allclose(np.diff(wider), np.diff(expected))
    binomial = type(read_family("binomial"))("logit", 0.4)
    peak = optimize.brentq(lambda x: binomial.loglike(7.0, 20.0, np.array([x]), 1)[1][0], -3, 3)
    assert special.expit(peak) == pytest.approx(7 / 20)


def test_a_weak_slope_among_many_units_gets_enough_nodes(monkeypatch):
    rng, unit = np.random.default_rng(70), np.arange(70).repeat(4)
    data = pd.DataFrame({"g": unit, "x": rng.normal(size=280), "n": 3})
    eta = rng.normal(-1, 0.7, 70)[unit] + rng.normal(0.5, 0.2, 70)[unit] * data["x"]
    counts = model("y ~ x + (x | g)", data.assign(y=rng.binomial(3, special.expit(eta))))

    def lengths():
        res = counts.fit()
        tables = res.deviations(term="x"), res.variance_components()
        return np.concatenate([table["upper"] - table["lower"] for table in tables])

    usual = lengths()
    monkeypatch.setattr(SlopeLikelihood, "_node_count", lambda *_: 384)
    assert_allclose(usual, lengths(), rtol=0.1)
