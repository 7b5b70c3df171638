"""The mixture prior, and the choice between it and the normal."""

import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import integrate, optimize, stats

from ebglm import EBNormalRegression, hedges_g
from ebglm.core.flexible.base import ErrorLaw, FlexiblePrior, FlexibleUnits
from ebglm.core.flexible.components import SpikedMixture, Spreads, update
from ebglm.core.flexible.weights import fit_weights
from ebglm.core.posterior import Marginals
from ebglm.normal import priors

EFFECTS = {
    "normal": lambda rng, x: 1 + x + rng.normal(size=len(x)),
    "t": lambda rng, x: 1 + x + rng.standard_t(3, len(x)),
    "sparse": lambda rng, x: (rng.random(len(x)) < 0.1) * rng.normal(0, 3, len(x)),
    "skewed": lambda rng, x: x + rng.exponential(2, len(x)),
    "two peaks": lambda rng, x: rng.choice([-2, 2], len(x)) + rng.normal(0, 0.5, len(x)),
    "zero or on a line": lambda rng, x: (rng.random(len(x)) < 0.6) * (1 + x),
}


def simulate(effects, k, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=k), "se": rng.uniform(0.6, 1.4, k)})
    data["truth"] = EFFECTS[effects](rng, data["x"].to_numpy())
    return data.assign(y=rng.normal(data["truth"], data["se"]))


def fit(data, formula="y ~ x", **options):
    return EBNormalRegression.from_formula(formula, data, se="se").fit(**options)


def covered(table, data):
    return data["truth"].between(table["lower"], table["upper"])


def error(table, data):
    return np.mean((table["estimate"] - data["truth"]) ** 2)


@pytest.mark.parametrize("effects", list(EFFECTS)[1:])
def test_winners_are_covered_and_lists_keep_their_rate(effects):
    data = simulate(effects, 20_000)
    res = fit(data)
    table, winners = res.shrunken(), (data["y"] / data["se"]).nlargest(400).index
    assert res.prior_shape()["share"] == 1
    assert covered(table, data).mean() > 0.94
    assert covered(table, data)[winners].mean() > 0.92
    assert abs((table["estimate"] - data["truth"])[winners].mean()) < 0.15
    assert error(table, data) < 0.92 * error(fit(data, prior="normal").shrunken(), data)
    found = res.posterior().discoveries(0.05)
    assert len(found) > 500
    assert np.mean(found["sign"] * data["truth"][found.index] <= 0) < 0.06
    found = res.posterior().discoveries(0.05, "null")
    assert np.mean(data["truth"][found.index] == 0) < 0.06


def test_estimates_are_close_to_those_under_the_true_prior():
    data = simulate("sparse", 3000)
    y, v = data["y"], data["se"] ** 2
    real, null = 0.1 * stats.norm.pdf(y, 0, np.sqrt(9 + v)), 0.9 * stats.norm.pdf(y, 0, data["se"])
    best = real / (real + null) * y * 9 / (9 + v)
    res = fit(data, "y ~ 1")
    assert error(res.shrunken(), data) < 1.03 * np.mean((best - data["truth"]) ** 2)
    assert 0.89 < res.posterior().false_discovery_rate().mean() < 0.94


def test_normal_effects_keep_the_normal_priors_numbers():
    data = simulate("normal", 2000)
    auto, normal = fit(data), fit(data, prior="normal")
    assert_frame_equal(auto.shrunken(), normal.shrunken(), check_exact=True)
    assert auto.posterior().false_sign_rate().equals(normal.posterior().false_sign_rate())
    assert "do not reject a normal prior" in " ".join(str(auto.summary()).split())
    assert error(fit(data, prior="mixture").shrunken(), data) < 1.02 * error(auto.shrunken(), data)


def test_the_test_of_normality_holds_its_level():
    found = [fit(simulate("normal", 100, seed)).prior_shape()["pvalue"] for seed in range(200)]
    assert 0.04 < np.mean(np.array(found) < 0.2) < 0.22


def test_only_the_default_intervals_leave_the_normal_prior():
    data = simulate("t", 500)
    res, normal = fit(data), fit(data, prior="normal")
    assert "from a mixture prior" in " ".join(str(res.summary()).split())
    assert (res.tau2, res.llf) == (normal.tau2, normal.llf)
    assert_frame_equal(res.summary_frame(), normal.summary_frame())
    for options in [{"interval": name} for name in ("plugin", "blup", "robust")] + [
        {"limit": "switch"}
    ]:
        assert_frame_equal(res.shrunken(**options), normal.shrunken(**options))
    assert_frame_equal(
        fit(data, tau2=res.tau2).shrunken()[["estimate"]], normal.shrunken()[["estimate"]]
    )


def test_null_effects_give_no_discoveries_even_where_the_normal_stands():
    data = simulate("normal", 2000).eval("y = y - truth")
    res = fit(data, "y ~ 1")
    assert res.prior_shape()["share"] == 0
    assert res.posterior().false_discovery_rate().min() > 0.5
    res.remove_data()
    assert res.posterior(data=data).discoveries(0.1, "null").empty
    with pytest.raises(ValueError, match="no mass at exactly zero"):
        fit(data, prior="normal").posterior().false_discovery_rate()


def test_a_lists_rate_is_the_mean_of_its_units():
    data = simulate("sparse", 400).round(1)  # which makes ties
    posterior = fit(data, "y ~ 1").posterior()
    for rates in (posterior.false_sign_rate, posterior.false_discovery_rate):
        local = rates()
        assert_allclose(rates(cumulative=True), [local[local <= own].mean() for own in local])
    assert (posterior.false_discovery_rate() <= posterior.false_sign_rate() + 1e-12).all()
    found = posterior.discoveries(0.1)
    assert set(found.index) == set(data.index[posterior.false_sign_rate(cumulative=True) <= 0.1])
    assert (found["sign"] == np.sign(data["y"][found.index])).all()


def test_exact_zeros_are_not_ranked_by_their_place():
    data = simulate("sparse", 300)
    data.loc[[0, 299], ["y", "se"]] = 0.0, 0.01
    ranks = fit(data, "y ~ 1").posterior().rank_intervals(size=1000)
    assert_allclose(ranks.loc[0], ranks.loc[299], atol=15)


@pytest.mark.parametrize("given", ["nobs", "df"])
def test_estimated_errors_do_not_pass_for_heavy_tails(given):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4, 5000)) * np.sqrt(3 / rng.chisquare(3, 5000))
    y, variance = rows.mean(axis=0), rows.var(axis=0, ddof=1)
    moderated = np.sqrt((3 + 3 * variance) / 6 / 4)
    errors = (
        {"variance": variance / 4, "nobs": 4} if given == "nobs" else {"se": moderated, "df": 6}
    )
    for prior in ("auto", "mixture"):
        assert EBNormalRegression(y, **errors).fit(prior=prior).posterior().discoveries().empty
    assert len(EBNormalRegression(y, se=moderated).fit().posterior().discoveries()) > 10


def test_skewed_errors_do_not_pass_for_a_skewed_prior():
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 0.5, 3000) + rng.lognormal(size=(5, 3000))
    model = EBNormalRegression(rows.mean(axis=0), se=stats.sem(rows), nobs=5)
    assert_frame_equal(model.fit().shrunken(), model.fit(prior="normal").shrunken())


def test_a_first_stages_small_samples_do_not_pass_for_heavy_tails():
    one, other = np.random.default_rng(0).normal(size=(2, 5, 3000))
    arms = {
        "a": one.mean(0),
        "s": one.std(0, ddof=1),
        "b": other.mean(0),
        "t": other.std(0, ddof=1),
    }
    first = hedges_g(arms | {"n": 5}, treated=("a", "s", "n"), control=("b", "t", "n"))
    assert fit(first, "estimate ~ 1").prior_shape()["share"] == 0
    for df, share in ((None, 0), (np.inf, 1)):
        res = EBNormalRegression.from_formula("estimate ~ 1", first, se="se", df=df).fit()
        assert res.prior_shape()["share"] == share


@pytest.mark.parametrize("unit", [1e-100, -3, 1e100])
def test_units_and_order_do_not_matter(unit):
    data = simulate("skewed", 300)
    other = data.assign(y=data["y"] * unit, se=data["se"] * abs(unit))[::-1]
    ours, theirs = fit(data).shrunken(), (fit(other).shrunken() / unit)[::-1]
    assert_allclose(theirs["estimate"], ours["estimate"], atol=1e-5)
    assert_allclose(theirs["lower" if unit > 0 else "upper"], ours["lower"], atol=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        {"y": 0.0},
        {"y": 5.0},
        {"y": lambda d: d["y"].mask(d.index == 0, 1e12)},
        {"y": lambda d: d["y"] + 1e9},
        {"se": lambda d: np.exp(12 * d["x"])},
        {"se": 1e-9},
        {"y": lambda d: d["y"].round(), "se": 0.01},
    ],
)
def test_awkward_data_give_finite_answers(change):
    data = simulate("t", 200).assign(**change)
    res = fit(data, prior="mixture")
    table = res.shrunken()
    assert np.isfinite(table).all(axis=None)
    assert res.posterior().false_sign_rate().between(0, 1).all()
    precise = data["se"].idxmin()
    assert abs(table["estimate"] - data["y"])[precise] < 4 * data["se"][precise]


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_effects_that_grow_with_their_standard_errors_are_not_shrunk_too_far(power):
    rng = np.random.default_rng(4)
    se = rng.lognormal(0, 0.8, 4000)
    sd = 1.5 * se**power
    data = pd.DataFrame({"se": se, "truth": rng.normal(0, sd)})
    data["y"] = rng.normal(data["truth"], se)
    res, noisy = fit(data, "y ~ 1"), se > np.quantile(se, 0.8)
    assert res.prior_shape()["power"] == pytest.approx(power, abs=0.11)
    assert ("to the power" in " ".join(str(res.summary()).split())) == (power > 0)
    table = res.shrunken()
    assert np.mean(covered(table, data)[noisy]) > 0.93
    knowing_the_prior = np.mean((data["y"] * sd**2 / (sd**2 + se**2) - data["truth"]) ** 2)
    assert error(table, data) < 1.03 * knowing_the_prior
    assert_allclose(res.shrunken(data=data[:5])["estimate"], table["estimate"][:5], atol=1e-3)
    grid = np.linspace(-100, 100, 2001)
    area = integrate.trapezoid(res.prior_density(grid)["prior"], grid)
    assert area + res.prior_shape()["zero"] == pytest.approx(1, abs=0.02)


def test_the_density_and_the_mass_at_zero_add_to_one():
    res, grid = fit(simulate("zero or on a line", 2000)), np.linspace(-15, 15, 1500)
    areas = integrate.trapezoid(res.prior_density(grid), grid, axis=0)
    assert_allclose(areas, [1 - res.prior_shape()["zero"], 1], atol=0.003)


def test_bad_choices_are_refused():
    data = simulate("t", 100)
    for options, message in [
        ({"prior": "cauchy"}, "prior must be one of"),
        ({"prior": "mixture", "tau2": 1}, "fixes a normal prior"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(data, **options)
    with pytest.raises(ValueError, match="at least 20 more units"):
        fit(data[:15], prior="mixture")
    with pytest.raises(ValueError, match="not both"):
        EBNormalRegression(data["y"], se=1, nobs=4, df=3)
    with pytest.raises(ValueError, match="'df' is not positive"):
        EBNormalRegression(data["y"], se=1, df=0)


def test_the_choice_survives_saving():
    data = simulate("t", 100, seed=4)
    res = fit(data)
    assert 0 < res.prior_shape()["share"] < 1
    expected = res.shrunken()
    res.save(file := io.BytesIO(), remove_data=True)
    assert_allclose(
        type(res).load(io.BytesIO(file.getvalue())).shrunken(data=data), expected, atol=1e-4
    )


def test_weights_are_those_of_a_general_optimiser():
    rng = np.random.default_rng(0)
    likelihoods, counts, pseudo = rng.random((6, 50)) ** 4, rng.uniform(1, 3, 50), np.full(6, 0.01)

    def loss(logits):
        weights = np.exp(logits) / np.exp(logits).sum()
        return -counts @ np.log(weights @ likelihoods) - pseudo @ np.log(weights)

    best = np.exp(optimize.minimize(loss, np.zeros(6), tol=1e-10).x)
    assert_allclose(fit_weights(likelihoods, counts, pseudo), best / best.sum(), atol=1e-5)


@pytest.mark.parametrize("df", [4, 9, 60])
def test_t_errors_against_numerical_integration(df):
    y, effects = np.array([0, 1.5, stats.t.isf(1e-4, df)]), np.linspace(-12, 12, 4001)[:, None]
    errors = ErrorLaw(np.ones(3), np.full(3, df))
    found = update(y, np.zeros((2, 3)), Spreads(np.array([[0.0], [2.0]]), 0, 0), errors)
    joint = stats.norm.pdf(effects, 0, np.sqrt(2)) * stats.t.pdf(y - effects, df)
    total = joint.sum(axis=0)
    mean = np.sum(effects * joint, axis=0) / total
    assert_allclose(
        found.likelihood[1] / found.likelihood[0], total * 0.006 / stats.t.pdf(y, df), 0.02
    )
    assert_allclose(found.mean[1], mean, atol=0.01)
    assert_allclose(found.variance[1], np.sum((effects - mean) ** 2 * joint, axis=0) / total, 0.02)


def test_effects_that_scale_with_the_true_error_have_the_conjugate_posterior():
    y, df, ratio = np.array([0, 1.5, 6]), 8, 3.0
    errors = ErrorLaw(np.ones(3), np.full(3, df))
    found = update(y, np.zeros((1, 3)), Spreads(np.array([[ratio]]), 0, 1), errors)
    weight, scale = ratio / (1 + ratio), (df + y**2 / (1 + ratio)) / (df + 1)
    posterior = stats.t(df + 1, weight * y, np.sqrt(weight * scale))
    assert_allclose(found.mean[0], posterior.mean(), atol=1e-9)
    assert_allclose(found.variance[0], posterior.var(), 0.02)


@pytest.mark.parametrize("alpha", [0.5, 0.05, 1e-6])
def test_limits_are_the_quantiles_of_awkward_mixtures(alpha):
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.full(5, 0.4), 500).T + 1e-300
    means, sd = 3 * rng.normal(size=(4, 500)), np.exp(1.5 * rng.normal(size=(4, 500)))
    lower, upper = SpikedMixture(weights[0], weights[1:], means, sd).limits(alpha)
    for limit, side in ((lower, 1), (-upper, -1)):
        tail = np.sum(weights[1:] * stats.norm.cdf(limit, side * means, sd), axis=0)
        assert (tail + weights[0] * (limit > 0) < alpha / 2 * 1.003).all()
        assert (tail + weights[0] * (limit >= 0) > alpha / 2 * 0.997).all()


class FlatUnits(FlexibleUnits):
    def estimates(self, interval):
        return np.ones(len(self.observed)), self.observed

    def marginals(self, alpha, interval="corrected"):
        yield Marginals(slice(None), self.observed, self.variance, *self.own_limits(alpha))

    def tails(self, threshold):
        below = stats.norm.cdf(threshold, self.observed, np.sqrt(self.variance))
        return below, 1 - below

    def draws(self, size, rng, units=slice(None)):
        mean, sd = self.observed[units], np.sqrt(self.variance[units])
        yield slice(None), rng.normal(mean, sd, (size, len(sd)))


@dataclass
class FlatPrior(FlexiblePrior):
    fit = classmethod(lambda cls, stage: cls())
    units = staticmethod(FlatUnits)
    density = staticmethod(lambda values, fitted, variance: 0 * np.outer(fitted, values))


def test_a_new_prior_needs_only_its_registration(monkeypatch):
    monkeypatch.setitem(priors.PRIORS, "flat", FlatPrior)
    data = simulate("t", 40)
    res = fit(data, prior="flat")
    assert_allclose(res.shrunken(data=data[:3])["upper"], data.eval("y + 1.959964 * se")[:3], 1e-6)
    assert "flat prior" in " ".join(str(res.summary()).split())
    assert (res.deviations()["std_err"] > data["se"]).all()
    assert res.posterior().rank_intervals()["rank"].idxmin() == data["y"].idxmax()


@pytest.mark.parametrize("method", ["ml", "reml", "dl", "pm"])
def test_shrinking_toward_zero(method):
    data = simulate("t", 30).assign(se=2.0)
    res = fit(data, "y ~ 0", method=method)
    assert res.tau2 == pytest.approx(np.mean(data["y"] ** 2) - 4)
    assert_allclose(res.shrunken()["estimate"], data["y"] * res.tau2 / (res.tau2 + 4))
    assert res.llf == pytest.approx(stats.norm.logpdf(data["y"], 0, np.sqrt(res.tau2 + 4)).sum())
    assert "Coefficients" not in str(res.summary())
    assert_allclose(res.shrunken_coefficients(), res.deviations(), atol=1e-12)
    assert_allclose(res.get_influence().tau2_not_obsi[0], np.mean(data["y"][1:] ** 2) - 4)
    arrays = EBNormalRegression(data["y"], np.empty((30, 0)), se=2).fit(method)
    assert_allclose(arrays.shrunken(data=data[:3]), res.shrunken()[:3], rtol=1e-6)


def test_the_share_rises_from_zero_without_a_step():
    rng = np.random.default_rng(0)
    se = rng.uniform(0.5, 1.5, 120)
    y = rng.normal(0, np.hypot(0.7, se))
    y[1], se[1] = -6.0, 1.5
    fits = (EBNormalRegression(np.r_[v, y[1:]], se=se).fit() for v in np.linspace(5.8, 6.2, 11))
    shares = [res.prior_shape()["share"] for res in fits]
    assert shares[0] == 0 < shares[-1] and np.diff(shares).max() < 0.02
