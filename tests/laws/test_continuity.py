"""Limits make no step as the data move."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.genmod import families

import ebglm
from tests.laws.models import frame, model

SMALL = 0.005


def largest_step(fit, start, end, points=7, halvings=7):
    """The change in the limits, over their width, across a very short part of a path.

    That part is found by halving where the path bends most. A step keeps its size under halving,
    and a slope does not. ``fit`` gives results, for their coefficients, or a table with limits.
    """

    def limits(at):
        found = fit(at)
        return np.asarray(found[["lower", "upper"]] if hasattr(found, "loc") else found.conf_int())

    grid = np.linspace(start, end, points)
    values = np.array([limits(at) for at in grid])
    width = np.ptp(values, axis=2).mean(axis=0)[:, None]
    changes = np.diff(values, axis=0) / width
    assert np.abs(changes.sum(axis=0)).max() > 0.2, "The path should move the limits."
    slope = np.median(changes, axis=0)
    i = np.abs(changes - slope).max(axis=(1, 2)).argmax()
    ends = [(grid[i], values[i]), (grid[i + 1], values[i + 1])]
    for _ in range(halvings):
        if np.abs((ends[1][1] - ends[0][1]) / width).max() < SMALL:
            break
        middle, slope = (ends[0][0] + ends[1][0]) / 2, slope / 2
        inside = middle, limits(middle)
        halves = [ends[0], inside], [inside, ends[1]]
        ends = max(halves, key=lambda h: np.abs((h[1][1] - h[0][1]) / width - slope).max())
    return np.abs((ends[1][1] - ends[0][1]) / width).max()


def test_the_search_finds_the_step_of_a_test_and_switch():
    def fit(at):
        data = frame(0)
        kind = "normal intercepts" if at < 0.37 else "normal"
        return model(kind, data.assign(y=data["y"] + at * data["x"])).fit()

    assert largest_step(fit, 0, 1) > 0.1


GROUPED = ["normal intercepts", "normal nobs intercepts", "normal crossed", "normal slopes"]
GROUPED += [f"variance {end}" for end in ("groups", "intercepts", "nested", "crossed", "slopes")]


@pytest.mark.parametrize("kind", GROUPED)
def test_from_groups_that_are_alike_to_groups_that_differ(kind):
    data, rng = frame(3), np.random.default_rng(3)
    noise, (levels, slopes) = rng.normal(0, data["se"]), rng.normal(size=(2, 12))[:, data["g"]]
    effects = levels + slopes * data["x"]

    def fit(sd):
        return model(kind, data.assign(y=noise + sd * effects), "x").fit()

    assert largest_step(fit, 0, 0.8) < SMALL


@pytest.mark.parametrize("kind", ["variance groups", "variance intercepts"])
def test_as_one_response_becomes_an_outlier(kind):
    data = frame(1)

    def fit(value):
        return model(kind, data.assign(y=data["y"].mask(data.index == 3, value))).fit()

    assert largest_step(fit, 0, 12) < SMALL


@pytest.mark.parametrize("varying", ["levels", "slopes", "rows"])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_as_counts_come_to_vary_more_than_their_family_allows(family, varying):
    """Counts are whole, so it is their offset that moves."""
    data, rng = frame(3), np.random.default_rng(3)
    effects = rng.normal(size=len(data))[data.index if varying == "rows" else data["g"]]
    effects = effects * (data["x"] if varying == "slopes" else 1)
    law = stats.poisson(6) if family == "poisson" else stats.binom(20, special.expit(-0.5))
    data["y"] = law.rvs(len(data), random_state=rng)
    options = {"family": family} | ({"trials": 20} if family == "binomial" else {})

    def fit(sd):
        return ebglm.EBGLM.from_formula(
            "y ~ x + (1 | g)", data, offset=sd * effects, **options
        ).fit()

    assert largest_step(fit, 0, 0.6) < SMALL


@pytest.mark.parametrize("change", ["scaling", "tails", "outlier"])
def test_as_effects_leave_the_normal_prior(change):
    rng, k = np.random.default_rng(1), 150
    se = rng.lognormal(0, 0.6, k)
    noise, effects, is_large = rng.normal(0, se), rng.normal(size=k), rng.random(k) < 0.2

    def fit(at):
        means = {
            "scaling": 3 * is_large * effects * se**at,
            "tails": effects * np.where(is_large, 1 + 4 * at, 1),
            "outlier": 3 * is_large * effects + 30 * at * (np.arange(k) == 0),
        }
        return ebglm.EBNormalRegression(means[change] + noise, se=se).fit().shrunken()

    assert largest_step(fit, 0, 1, points=21, halvings=12) < SMALL


def features(change, at):
    rng, m = np.random.default_rng(1), 200
    noise, levels = rng.normal(size=(6, m)), rng.normal(size=m)
    noise, is_wild = noise * np.sqrt(8 / rng.chisquare(8, m)), rng.random(m) < 0.04
    values = {
        "trend": 10 * levels + noise * np.exp(0.3 * at * levels),
        "levels": 4 * at * levels + noise * np.exp(0.4 * levels),
        "outliers": 10 * levels + noise * (1 + 9 * at * is_wild),
    }
    return ebglm.EBVarianceWLS.fit_many(values[change], np.c_[np.ones(6), np.arange(6) > 2])


@pytest.mark.parametrize("change", ["trend", "levels", "outliers"])
def test_as_features_variances_leave_their_prior(change):
    def fit(at):
        return features(change, at).t_test([0, 1])

    assert largest_step(fit, 0, 1, points=21, halvings=12) < SMALL


def test_limits_and_pvalues_agree_on_the_way_to_a_mixture_of_variances():
    fits = [features("outliers", at) for at in np.linspace(0, 1, 41)]
    between = [res for res in fits if 0.1 < res.moderated.share < 0.9]
    assert between
    for res in between:
        for feature, upper in res.t_test([0, 1])["upper"][:20].items():
            assert res.t_test(([0, 1], upper))["pvalue"][feature] < 0.0501


def test_as_a_first_stages_counts_come_to_vary_more_than_their_family_allows():
    rng, g = np.random.default_rng(2), np.repeat(np.arange(12), 8)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=96), "y": rng.poisson(30, 96)})
    scatter = rng.normal(size=96)

    def fit(sd):
        options = {"groups": "g", "term": "x", "family": families.Poisson()}
        table = ebglm.group_coefficients("y ~ x", data, offset=sd * scatter, **options)
        return table.eval("lower = -se \n upper = se")

    assert largest_step(fit, 0, 0.3, points=21) < SMALL


def test_own_means_as_spread_comes_to_go_with_level():
    rng, g = np.random.default_rng(1), np.repeat(np.arange(20), 5)
    levels, noise = rng.normal(size=20)[g], rng.normal(size=100)

    def fit(at):
        data = pd.DataFrame({"g": g, "y": levels + noise * np.exp(at * levels)})
        return ebglm.EBVarianceWLS.from_formula("y ~ 1", data, groups="g").fit().group_means()

    assert largest_step(fit, 0, 1, points=21, halvings=12) < SMALL


def test_deviations_as_rates_come_to_go_with_size():
    data = frame(1)
    levels = np.random.default_rng(4).normal(size=12)[data["g"]]

    def fit(at):
        longer = data.assign(time=data["time"] * np.exp(at * levels))
        return model("poisson intercepts", longer, "x").fit().deviations()

    assert largest_step(fit, 0, 1, points=15, halvings=12) < SMALL
