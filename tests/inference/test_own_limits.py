"""A group's own limits allow for all that the fit knows to vary within it."""

import numpy as np
import pandas as pd
import pytest

import ebglm

K = 200
G, WARD = np.arange(K).repeat(8), np.arange(4 * K).repeat(2)
ROWS = pd.DataFrame({"g": G, "ward": WARD, "treated": WARD % 2})


def covers(limits, truth):
    lower, upper = limits.to_numpy()[: len(truth)].T
    return 0.91 < np.mean((lower < truth) & (truth < upper)) < 0.995


@pytest.mark.parametrize("family", ["poisson", "negative-binomial", "binomial"])
def test_rates_over_a_few_wards(family):
    rng = np.random.default_rng(0)
    levels = rng.normal(-4, 0.3, K)
    rates = np.exp(levels[G] + rng.normal(0, 0.5, 4 * K)[WARD])
    size = {"trials" if family == "binomial" else "exposure": 1000}
    data = ROWS.assign(y=rng.binomial(1000, rates))
    res = ebglm.EBGLM.from_formula("y ~ (1 | g/ward)", data, family=family, **size).fit()
    assert covers(res.unshrunken()[["lower", "upper"]], np.exp(levels + 0.5**2 / 2))


def test_means_and_effects_in_cluster_trials():
    rng = np.random.default_rng(0)
    levels, effects = rng.normal(0, 0.4, (2, K))
    data = ROWS.assign(y=rng.normal(levels[G] + rng.normal(0, 0.8, 4 * K)[WARD], 0.3))
    data.loc[0, "ward"] = 5  # so the wards are not quite nested
    res = ebglm.EBVarianceWLS.from_formula("y ~ (1 | g) + (1 | ward)", data).fit()
    assert covers(res.group_means()[["lower", "upper"]], levels)
    pairs = np.eye(K) - np.roll(np.eye(K), 1, axis=1)
    assert covers(res.mean_contrast(pairs)[["lower", "upper"]], pairs @ levels)

    data["y"] += effects[G] * data["treated"]
    res = ebglm.EBVarianceWLS.from_formula("y ~ treated + (treated | g) + (1 | ward)", data).fit()
    table = res.forest_table(term="treated")[["observed_lower", "observed_upper"]][:K]
    assert np.ptp(table.to_numpy(), axis=1).mean() > 2 * 1.96 * 0.8


def test_a_common_effect_and_each_trials_own_keep_a_given_dispersion():
    rng = np.random.default_rng(0)
    data = ROWS[:80].assign(y=rng.poisson(500, 80))

    def lengths(dispersion):
        pooled, by_trial = (
            ebglm.EBGLM.from_formula(formula, data, family="poisson").fit(dispersion=dispersion)
            for formula in ("y ~ 1", "y ~ treated + (1 | g)")
        )
        common = pooled.forest_table(common=True).query("kind == 'common'").eval("upper - lower")
        own = by_trial.forest_table(term="treated").eval("observed_upper - observed_lower")
        return np.r_[common, own.dropna()]

    assert lengths(4) == pytest.approx(2 * lengths(False), rel=0.01)


def test_errors_with_few_df_do_not_make_units_discordant():
    rng = np.random.default_rng(0)
    se = rng.uniform(0.2, 0.6, 40)
    fits = (
        ebglm.EBNormalRegression(se * rng.standard_t(4, 40), se=se, df=4).fit() for _ in range(100)
    )
    assert sum(res.discordant_units()["adjusted_pvalue"].min() < 0.05 for res in fits) <= 10


def test_a_remote_chance_of_a_vast_variance_does_not_set_a_rates_mean():
    g = np.arange(6).repeat(4)
    data = {"g": g, "top": g // 2, "y": np.random.default_rng(1).poisson(3.5, 24)}
    res = ebglm.EBGLM.from_formula("y ~ (1 | top/g)", data, family="poisson").fit()
    posterior = res.posterior()
    assert posterior.moments()["mean"].between(2, 6).all()
    gap = posterior.difference(0, 1)
    assert gap["lower"] < gap["estimate"] < gap["upper"] < 4 * gap["std_err"]
    assert gap["std_err"] < gap["upper"] - gap["lower"]
