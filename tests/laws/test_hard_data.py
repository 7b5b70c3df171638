"""Data on which a search fails easily, or which the model as written does not describe."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ebglm
from tests.laws.models import binomial, frame, normal, poisson, variance


def test_a_group_with_a_level_is_predicted_at_that_level():
    rng = np.random.default_rng(0)
    levels, g = rng.normal(3, 1, 50), np.arange(50).repeat(6)
    res = variance("1", pd.DataFrame({"g": g, "y": rng.normal(levels[g], 0.5)}), groups="g").fit()
    errors = res.predict(pd.DataFrame({"g": range(50)})) - levels
    assert np.sqrt(np.mean(errors**2)) < 1.2 * 0.5 / np.sqrt(6)


def test_discoveries_among_mostly_null_effects_keep_their_rate_with_a_random_term():
    wrong = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        truth = (rng.random(300) < 0.1) * rng.normal(0, 4, 300)
        data = pd.DataFrame({"se": rng.uniform(0.5, 1.5, 300), "g": np.arange(300) // 3})
        res = normal("1 + (1 | g)", data.assign(y=rng.normal(truth, data["se"]))).fit()
        found = res.posterior().discoveries(0.05)
        wrong.extend(np.sign(truth[found.index]) != found["sign"])
    assert len(wrong) > 50
    assert sum(wrong) <= stats.binom.ppf(0.99, len(wrong), 0.05)


def far_apart(sd):
    """The fit, its data, and the slope within the groups with its error."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(15).repeat(5), "x": rng.normal(size=75), "se": 1.0})
    data["y"] = rng.normal(0, sd, 15)[data["g"]] + data["x"] + rng.normal(size=75)
    res = normal("x + (1 | g)", data).fit(cov_type="plugin")
    x, y = (data[["x", "y"]] - data.groupby("g")[["x", "y"]].transform("mean")).to_numpy().T
    return res, data, [x @ y / (x @ x), np.sqrt((1 + res.tau2) / (x @ x))]


def test_groups_that_are_far_apart_act_as_fixed_effects():
    res, data, within = far_apart(1e3)
    assert_allclose([res.params["x"], res.bse["x"]], within, rtol=1e-3)
    means = (data["y"] - res.params["x"] * data["x"]).groupby(data["g"]).mean()
    assert_allclose(res.random_covariance("g"), means.var(ddof=0), rtol=1e-3)


@pytest.mark.filterwarnings("ignore::ebglm.exceptions.ConvergenceWarning")
def test_groups_a_million_errors_apart_do_not_pass_their_variance_to_the_rows():
    res, _, within = far_apart(1e6)
    assert res.tau2 < 1
    assert_allclose([res.params["x"], res.bse["x"]], within, rtol=1e-3)


def test_random_slopes_converge_where_most_groups_have_no_events():
    data = frame(2)
    data["events"] *= data["g"] > 8
    res = binomial("x + (x | g)", data).fit(cov_type="plugin")
    assert res.converged
    assert res.llf >= binomial("x + (1 | g)", data).fit(cov_type="plugin").llf - 1e-6


def test_a_mistyped_count_is_named():
    data = frame(2).rename("row{}".format)
    data.loc["row3", "count"] = 99_999
    with pytest.warns(ebglm.EBWarning, match=r"'count' is over 100 times.*row3\b"):
        poisson("x + f + (1 | g)", data).fit()


def assert_near_the_t_test(res, slopes):
    """In a balanced design, the exact test is the t test of the groups' own slopes."""
    exact = stats.ttest_1samp(slopes, 0).confidence_interval()
    assert_allclose(res.conf_int().loc["x"], exact, atol=0.1 * (exact.high - exact.low))


def own_slopes(data, group):
    return data.groupby(group)[["x", "y"]].apply(
        lambda rows: np.polyfit(rows["x"], rows["y"], 1)[0]
    )


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("random", ["(1 | subject) + (1 | item)", "(1 | item) + (1 | subject)"])
def test_a_slope_that_varies_by_either_crossed_grouping_is_allowed_for(random, seed):
    rng = np.random.default_rng(seed)
    subject, item = np.divmod(np.arange(30 * 16), 16)
    data = pd.DataFrame({"subject": subject, "item": item, "x": (subject + item) % 2 - 0.5})
    effects = rng.normal(0, 0.5, 16)[item] + rng.normal(0, 1, 16)[item] * data["x"]
    data["y"] = rng.normal(rng.normal(size=30)[subject] + effects)
    res = variance(f"x + {random}", data).fit()
    within = data.assign(y=data["y"] - data.groupby("subject")["y"].transform("mean"))
    assert_near_the_t_test(res, own_slopes(within, "item"))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("random", ["(1 | child)", "(x | child)"])
def test_a_slope_that_varies_by_the_outer_grouping_is_allowed_for(random, seed):
    rng = np.random.default_rng(seed)
    child, x = np.divmod(np.arange(400), 4)
    data = pd.DataFrame({"school": child // 10, "child": child, "x": 1.0 * x})
    effects = rng.normal(size=10)[child // 10] + rng.normal(0, 0.4, 10)[child // 10] * x
    data["y"] = rng.normal(rng.normal(size=100)[child] + effects)
    res = variance(f"x + {random} + (1 | school)", data).fit()
    assert_near_the_t_test(res, own_slopes(data, "school"))


def test_one_precise_group_does_not_leave_a_slope_without_degrees_of_freedom():
    """Were the slopes all alike, that group would fix theirs; but they may not be."""
    rng, g = np.random.default_rng(0), np.arange(10).repeat(4)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=40) * np.where(g == 0, 300, 1), "se": 1.0})
    res = normal("x + (0 + x | g)", data.assign(y=rng.normal(size=40))).fit()
    others = 2 * stats.t.isf(0.025, 8) / np.sqrt(np.sum(data["x"][4:] ** 2))
    assert np.ptp(res.conf_int().loc["x"]) < 1.5 * others


def test_a_search_is_not_failed_by_its_grids_far_end():
    rng, g = np.random.default_rng(35), np.arange(12).repeat(3)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=36), "z": rng.normal(size=36)})
    data["y"] = 1 * (rng.logistic(size=36) < data["x"] + rng.normal(0, 2, 12)[g])
    assert ebglm.EBGLM.from_formula("y ~ x + z + (1 | g)", data, family="binomial").fit().converged
