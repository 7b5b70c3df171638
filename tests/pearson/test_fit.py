"""Fits and posteriors against independent calculations, and the properties they must have."""

import json
import pickle
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from ebglm import EBPearson, EBPearsonResults, datasets
from ebglm.pearson.likelihood import climb
from ebglm.pearson.prior import from_curve, rescaled
from ebglm.pearson.results import PearsonFit
from tests.pearson.simulate import FAMILIES, sampling, simulate
from tests.support import DATA

NUMBERS = ["estimate", "std_err", "lower", "upper"]


@cache
def fitted(family, size=120):
    x, known, truth = simulate(family, size, seed=2)
    return EBPearson(x, family, **known).fit(), x, known, truth


def assert_same(found, expected, within):
    """Tables agree to a share of the standard errors."""
    gap = np.abs(found[NUMBERS].to_numpy() - expected[NUMBERS].to_numpy())
    assert (gap.T / expected["std_err"].to_numpy()).max() < within


def likelihood(model, prior):
    return EBPearsonResults(model, PearsonFit("ml", prior, None)).llf


def by_quadrature(fit):
    return EBPearsonResults(fit.model, PearsonFit("ml", fit.prior, None)).shrunken(0.05, "plugin")


def covers(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).mean()


@pytest.mark.parametrize("family", FAMILIES)
def test_posterior_and_likelihood_match_brute_force(family):
    fit, x, known, _ = fitted(family)
    z = np.linspace(-7, 7, 24001)
    values = np.maximum(fit.prior.ppf(special.ndtr(z)), 1e-12 if family != "normal" else -np.inf)
    law = sampling(family, values[:, None], **known)
    joint = (law.pmf if family in ("poisson", "binomial") else law.pdf)(x)
    joint *= stats.norm.pdf(z)[:, None] * (z[1] - z[0])
    weights = joint / joint.sum(axis=0)
    mean, table = values @ weights, fit.shrunken(alpha=0.2, interval="plugin")
    assert_allclose(table["estimate"], mean, rtol=1e-3)
    assert_allclose(table["std_err"], np.sqrt(values**2 @ weights - mean**2), rtol=2e-3)
    past = values[:, None] / table["upper"].to_numpy() - 1  # a spike may sit on the limit
    assert (weights * (past > 1e-9)).sum(axis=0).max() < 0.103
    assert (weights * (past > -1e-9)).sum(axis=0).min() > 0.097
    middle = fit.prior.mean()
    found = fit.posterior_probability(upper=middle, interval="plugin")
    assert_allclose(found, (values <= middle) @ weights, atol=3e-3)
    assert fit.llf == pytest.approx(np.log(joint.sum(axis=0)).sum(), abs=0.02)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_random_start_finds_a_higher_likelihood(family):
    fit, rng = fitted(family)[0], np.random.default_rng(0)
    search = fit.model._search
    grid, space = search.grid, search.space
    for _ in range(4):
        start = np.r_[rng.normal(size=2) / 2, rng.random(2)]
        curve = space.from_box(climb(grid, space, start, np.full(4, 0.1))[1][None])
        prior = rescaled(from_curve(*np.ravel(curve), grid.limits), search.shift, search.unit)
        assert likelihood(fit.model, prior) < fit.llf + 0.02
    assert fit.model.fit("conjugate").llf < fit.llf + 0.02
    low, high = fit.model._family.kernel.limits
    assert low <= fit.prior.support()[0] < fit.prior.support()[1] <= high


@pytest.mark.parametrize("family", FAMILIES)
def test_conjugate_prior_is_the_most_likely_of_its_kind(family):
    model = fitted(family)[0].model
    fit = model.fit("conjugate")
    kernel, rows = model._sample.kernel, model._sample
    centres = np.average(rows.y, weights=rows.count) + np.std(rows.y) * np.array([-0.3, 0, 0.3])
    gaps = []
    for centre, strength in zip(centres, [2.5, 4, 7], strict=True):
        other = likelihood(model, kernel.conjugate(centre, strength))
        assert other < fit.llf
        gaps.append(other - kernel.log_marginal(rows.y, rows.w, centre, strength) @ rows.count)
    assert np.ptp(gaps) < 1e-3  # the closed form differs from quadrature by a constant


@pytest.mark.parametrize(("size", "within"), [(200, 1e-4), (30_000, 0.03)])
def test_conjugate_posteriors_in_closed_form(size, within):
    rng = np.random.default_rng(0)
    exposure = rng.lognormal(2, 3, size)  # from almost no information to very much
    x = rng.poisson(exposure * rng.gamma(2, 1, size))
    fit = EBPearson(x, exposure=exposure).fit("conjugate")
    (shape,), rate = fit.prior.shapes, 1 / fit.prior.scale
    assert_allclose([shape, rate], [2, 1], rtol=5 / np.sqrt(size))
    law, table = stats.gamma(shape + x, scale=1 / (rate + exposure)), fit.shrunken(0.05, "plugin")
    expected = table.assign(
        estimate=law.mean(), std_err=law.std(), lower=law.ppf(0.025), upper=law.ppf(0.975)
    )
    assert_same(table, expected, 1e-9)
    assert_same(by_quadrature(fit), expected, within)
    marginal = stats.nbinom(shape, rate / (rate + exposure))
    assert fit.llf == pytest.approx(marginal.logpmf(x).sum(), abs=10 * within)


def test_the_closed_form_for_proportions_matches_quadrature():
    rng = np.random.default_rng(0)
    trials = np.ceil(rng.lognormal(3, 3, 200)).astype(int)
    fit = EBPearson(rng.binomial(trials, rng.beta(2, 5, 200)), "binomial", trials=trials)
    fit = fit.fit("conjugate")
    assert_same(fit.shrunken(0.05, "plugin"), by_quadrature(fit), 1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1e12])
@pytest.mark.parametrize("family", ["poisson", "gamma", "uniform", "normal"])
def test_change_of_units(family, unit):
    fit, x, known, _ = fitted(family)
    if family == "poisson":
        known = {"exposure": known["exposure"] / unit}
    else:
        x = x * unit
    if family == "normal":
        known = {"se": np.sqrt(known["variance"]) * unit}
    assert_same(EBPearson(x, family, **known).fit().shrunken() / unit, fit.shrunken(), 0.01)


def test_shift_and_reflection():
    fit, x, known, _ = fitted("normal")
    moved = EBPearson(x + 1e7, "normal", **known).fit()
    assert_same(moved.shrunken(transform=lambda v: v - 1e7), fit.shrunken(), 0.01)
    mirrored = EBPearson(-x, "normal", **known).fit()
    assert_same(mirrored.shrunken(transform=np.negative), fit.shrunken(), 0.05)


def test_counting_failures_for_successes():
    fit, x, known, _ = fitted("binomial")
    failures = EBPearson(known["trials"] - x, "binomial", **known).fit()
    assert_same(failures.shrunken(transform=lambda p: 1 - p), fit.shrunken(), 0.05)


def test_three_families_share_the_gamma_likelihood():
    fit, x, known, _ = fitted("normal-variance")
    square = (x - known["mean"]) ** 2
    for model in EBPearson(square, "chi-square", df=1), EBPearson(square / 2, "gamma", shape=0.5):
        assert_same(model.fit().shrunken(), fit.shrunken(), 1e-9)


def test_row_order_weights_and_repeated_calls_change_nothing():
    x = np.random.default_rng(0).negative_binomial(2, 0.4, 150)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    table = EBPearson(x).fit().shrunken()
    values, places, count = np.unique(x, return_inverse=True, return_counts=True)
    weighted = EBPearson([99, *values[::-1]], freq_weights=[0, *count[::-1]]).fit().shrunken()
    assert_same(weighted.iloc[len(values) - places], table, 1e-9)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def test_large_sample_recovers_the_prior():
    fit, _, _, truth = fitted("normal", 40_000)
    assert_allclose(fit.params, [2.3, 1.6, 2 / np.sqrt(2.5), 3 + 6 / 2.5], rtol=0.08)
    assert covers(fit.shrunken(interval="plugin"), truth) == pytest.approx(0.95, abs=0.005)
    assert 0.945 < covers(fit.shrunken(), truth) < 0.97
    assert fit.prior_probability(1, 3) == pytest.approx(
        ((truth > 1) & (truth < 3)).mean(), abs=0.04
    )


def test_intervals_cover_two_clusters_where_the_curve_does_not():
    rng = np.random.default_rng(0)
    truth = rng.choice([-2, 2], 4000) + rng.normal(0, 0.7, 4000)
    fit = EBPearson(rng.normal(truth), "normal", se=1).fit()
    assert covers(fit.shrunken(interval="plugin"), truth) < 0.85
    assert covers(fit.shrunken(), truth) > 0.94


def test_intervals_cover_in_small_samples():
    rng, shares = np.random.default_rng(0), []
    for _ in range(12):
        x = rng.poisson(rng.gamma(20, 0.25, 100))
        table, truth = EBPearson(x).fit("conjugate").shrunken(), stats.gamma(20 + x, scale=0.2)
        shares.append(truth.cdf(table["upper"]) - truth.cdf(table["lower"]))
    assert np.mean(shares) > 0.935


def test_probabilities_agree_with_intervals():
    fit = fitted("gamma")[0]
    row = fit.shrunken(alpha=0.1).iloc[7]
    assert fit.posterior_probability(row["lower"], row["upper"])[7] == pytest.approx(0.9, abs=1e-4)
    assert_allclose(fit.posterior_probability(2) + fit.posterior_probability(upper=2), 1)
    assert fit.prior_probability(2) + fit.prior_probability(upper=2) == pytest.approx(1)


@pytest.mark.parametrize("family", FAMILIES)
def test_estimates_lie_in_the_middle_of_the_posterior_behind_the_limits(family):
    table = fitted(family)[0].shrunken(alpha=0.3)
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()


def test_few_units_lose_nothing_to_the_conjugate_prior_when_it_is_right():
    rng, errors = np.random.default_rng(0), []
    for _ in range(15):
        trials = rng.integers(5, 61, 15)
        x = rng.binomial(trials, rng.beta(8, 12, 15))
        model, best = EBPearson(x, "binomial", trials=trials), (8 + x) / (20 + trials)
        fits = model.fit(), model.fit(estimates="curve"), model.fit("conjugate")
        errors.append([np.mean((fit.shrunken()["estimate"] - best) ** 2) for fit in fits])
    default, curve, conjugate = np.mean(errors, axis=0)
    assert default < conjugate < curve


@cache
def batters():
    """Weak batters give the curve a long left tail and an upper end; the best lies past it."""
    rng = np.random.default_rng(0)
    trials = rng.integers(30, 600, 500)
    hits = rng.binomial(trials, 0.3 - 0.25 * rng.beta(1.2, 5, 500))
    return EBPearson([*hits, 175, 1, 1, 0], "binomial", trials=[*trials, 449, 1, 2, 1])


def test_the_end_of_the_fitted_curve_caps_no_estimate():
    fit = batters().fit()
    best = fit.shrunken().iloc[500]
    assert fit.prior.support()[1] + 0.01 < best["estimate"] < best["observed"]
    assert best["lower"] + 0.01 < best["estimate"]


@pytest.mark.parametrize("method", ["ml", "conjugate"])
def test_one_trial_hardly_moves_the_limits_whatever_its_outcome(method):
    limits = batters().fit(method).shrunken().iloc[501:][["lower", "upper"]]
    assert np.ptp(limits, axis=0).max() < 0.05


def test_units_that_may_have_no_events_at_all_are_covered():
    rng = np.random.default_rng(0)
    truth = rng.gamma(6, 0.5, 300) * (rng.random(300) > 0.3)
    table = EBPearson(rng.poisson(truth)).fit().shrunken()
    assert (table["lower"][truth == 0] == 0).all()


def test_the_curves_own_estimates_are_a_keyword_away():
    may = datasets.load("may")
    model = EBPearson.from_formula("occurrences ~ 1", may, freq_weights="blocks")
    released = json.loads((DATA / "saved" / "format-1" / "pearson.json").read_text())
    assert_allclose(model.fit(estimates="curve").shrunken(), released["shrunken"]["values"], 1e-3)
    for estimates in ("auto", "curve"):
        fit = batters().fit(estimates=estimates)
        assert_allclose(pickle.loads(pickle.dumps(fit)).shrunken(), fit.shrunken())


@pytest.mark.parametrize("distance", [12, 1e4])
def test_clear_outlier_keeps_its_value(distance):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(rng.uniform(-10, 10, 5000)), 10 + distance)
    row = EBPearson(x, "normal", se=1).fit().shrunken().iloc[-1]
    assert row["lower"] < x[-1] < row["upper"] < row["lower"] + 6
    assert abs(row["estimate"] - x[-1]) < 3


@pytest.mark.parametrize(
    ("x", "family", "known"),
    [
        ([0] * 50, "poisson", {}),
        ([0] * 999 + [1], "poisson", {}),
        ([3] * 20, "poisson", {}),
        ([0, 1, 2, 5, 10**12], "poisson", {}),
        ([6] * 20, "binomial", {"trials": 6}),
        ([0, 6] * 10, "binomial", {"trials": 6}),
        ([1.5] * 9, "normal", {"se": 1}),
        ([1, 2, 3, 4, 50], "normal", {"se": [1e-12, 1, 1, 1e9, 1]}),
        ([2.0] * 9, "uniform", {}),
        (10.0 ** np.arange(-12, 13), "gamma", {"shape": 0.05}),
    ],
)
def test_awkward_data_get_finite_intervals_with_width(x, family, known):
    fit = EBPearson(x, family, **known).fit()
    table = fit.shrunken()
    assert np.isfinite(table).all(axis=None) and np.isfinite(fit.llf)
    assert (table["lower"] < table["upper"]).all() and (table["std_err"] > 0).all()
    assert table["estimate"].between(table["lower"], table["upper"]).all()
    assert fit.fitted_frequencies()["observed"].sum() == len(x)


def test_all_zeros_give_about_the_rule_of_three():
    fit = EBPearson([0], freq_weights=[100]).fit()
    assert fit.prior.support() == (0, 0)
    assert 0.02 < fit.shrunken()["upper"].item() < 0.1


@pytest.mark.parametrize("family", FAMILIES)
def test_fitted_frequencies_match_simulation(family):
    fit, _, known, _ = fitted(family)
    rng, table = np.random.default_rng(0), fit.fitted_frequencies(6)
    truth = rng.choice(fit.prior.ppf((np.arange(2000) + 0.5) / 2000), (2000, fit.nobs))
    x = sampling(family, truth, **known).rvs(random_state=rng)
    x = (x - known["mean"]) ** 2 if family == "normal-variance" else x
    places = np.searchsorted([table.index[0].left, *table.index.right], x.ravel())
    counts = np.bincount(places, minlength=len(table) + 2)[1:-1] / 2000
    assert_allclose(table["pearson"], counts, atol=0.5)
