"""Reviews and small areas on multilevel models, counts and raw rows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special

import ebglm
from ebglm import plots
from tests.support import PEERS

THEIRS = pd.read_csv(PEERS / "review_refits.csv", comment="#").groupby("name")["value"].agg(list)
MEAN = ["estimate", "std_err"]
EFFECTS = pd.read_csv(PEERS / "mixed_three_levels.csv").eval("third = study % 3")
HERDS = pd.read_csv(PEERS / "counts_herds.csv").eval("odd = g % 2").eval("p = y / n")


def review(data=EFFECTS, formula="yi ~ 1 + (1 | study)"):
    return ebglm.EBNormalRegression.from_formula(formula, data, variance="vi")


def binomial(data=HERDS, formula="y ~ x + (1 | g)"):
    return ebglm.EBGLM.from_formula(formula, data, family="binomial", trials="n")


@cache
def as_metafor():
    return review().fit("reml", "plugin")


def test_three_levels_by_subgroup_are_metafors():
    res, separate = as_metafor(), np.reshape(THEIRS["review.separate"], (3, 4))
    found = res.subgroups("third")
    assert_allclose(found.summary_frame()[[*MEAN, "tau2", "q"]], separate, atol=1e-5)
    assert_allclose(found.pvalue, THEIRS["review.pvalue"], rtol=1e-4)
    assert_allclose(
        res.forest_table(subgroups=found).loc["Subtotal", "estimate"], separate[:, 0], atol=1e-5
    )
    # Outcomes lie within studies, so separate fits would not be independent.
    together = {"shared": res.subgroups("third", "shared"), "within": res.subgroups("outcome")}
    for name, found in together.items():
        ours = np.append(found.summary_frame()[MEAN], found.pvalue)
        assert_allclose(ours, THEIRS[f"review.{name}"], rtol=1e-4)


def test_three_levels_accumulate_by_study_and_have_metafors_egger_test():
    table, test = as_metafor().cumulative(), as_metafor().small_study_test()
    assert table["nobs"].to_dict() == EFFECTS.groupby("study").size().cumsum().to_dict()
    assert_allclose(table.loc[10, [*MEAN, "tau2", "q"]], THEIRS["review.first_ten"], atol=1e-5)
    assert_allclose([test.slope, test.statistic, test.pvalue], THEIRS["review.egger"], 1e-4)


def test_one_study_takes_its_variances_from_all():
    data = EFFECTS.query("study <= 12")
    table = review(data).fit("reml", "plugin").cumulative(-data["study"])
    assert table.index.tolist() == list(range(12, 0, -1))
    joint = review(data, "yi ~ I(study < 12) + (1 | study)").fit("reml", "plugin")
    last = data.query("study == 12")
    weights = np.linalg.inv(
        np.diag(last["vi"] + joint.tau2) + joint.random_covariance("study").iloc[0, 0]
    ).sum(axis=0)
    expected = np.average(last["yi"], weights=weights), weights.sum() ** -0.5
    assert_allclose(table.loc[12, MEAN], expected, rtol=1e-4)


def test_studies_that_lack_an_outcome_still_get_a_row():
    data = EFFECTS.query("study <= 8 and (study > 3 or outcome == 'a')")
    table = review(data, "yi ~ 1 + (0 + outcome | study)").fit(cov_type="plugin").cumulative()
    joint = review(data, "yi ~ I(study > 3) + (0 + outcome | study)").fit(cov_type="plugin")
    assert_allclose(table.loc[3, MEAN], joint.summary_frame().loc["Intercept", MEAN], rtol=1e-4)


def test_correlated_errors_are_added_together():
    data = EFFECTS.query("study <= 6")
    blocks = [
        np.sqrt(np.outer(own, own)) / 2 + np.diag(own) / 2 for _, own in data.groupby("study")["vi"]
    ]
    matrix = linalg.block_diag(*blocks)
    model = ebglm.EBNormalRegression.from_formula("yi ~ 1", data, covariance=matrix)
    table = model.fit(cov_type="plugin", tau2=0).cumulative()
    assert table["nobs"].tolist() == np.cumsum(list(map(len, blocks))).tolist()
    for count, estimate in zip(table["nobs"], table["estimate"], strict=True):
        weights = np.linalg.inv(matrix[:count, :count]).sum(axis=0)
        assert estimate == pytest.approx(np.average(data["yi"][:count], weights=weights))


def test_counts_are_glmers():
    res, separate = binomial().fit(cov_type="plugin"), np.reshape(THEIRS["counts.separate"], (2, 2))
    assert_allclose(res.subgroups("odd", term="x").summary_frame()[MEAN], separate, 1e-3)
    assert_allclose(res.cumulative(term="x").loc[10, MEAN], THEIRS["counts.first_ten"], 1e-3)
    test = res.small_study_test()
    assert_allclose([test.slope, test.statistic, test.pvalue], THEIRS["counts.egger"], 1e-3)


def test_refits_keep_a_given_dispersion():
    res = binomial(formula="y ~ 1 + (1 | g)").fit(cov_type="plugin", tau2=0, dispersion=3)
    events, trials = HERDS.groupby("odd")[["y", "n"]].sum().to_numpy().T
    expected = special.logit(events / trials), np.sqrt(3 / events + 3 / (trials - events))
    assert_allclose(res.subgroups("odd").summary_frame()[MEAN].T, expected, rtol=1e-6)


@pytest.mark.parametrize("dispersion", ["auto", True, False, 1, 2.5])
def test_the_last_step_is_the_fit_under_any_dispersion(dispersion):
    noisy = HERDS.query("g <= 6")
    noisy = noisy.assign(y=np.where(noisy["w"] > 0, noisy["y"], noisy["y"] // 2))
    res = binomial(noisy).fit("reml", dispersion=dispersion)
    assert_allclose(res.cumulative(term="x")[MEAN].iloc[-1], res.summary_frame().loc["x", MEAN])


def test_studies_with_no_events_so_far_have_no_estimate():
    data = pd.DataFrame({"y": [0, 0, 3, 5, 2, 9], "n": 40})
    res = binomial(data, "y ~ 1").fit()
    assert res.cumulative()["estimate"].isna().tolist() == [True] * 2 + [False] * 4
    with pytest.raises(ValueError, match=r"no finite estimate.*Merge levels"):
        res.subgroups(list("aabbcc"))


def test_areas_from_raw_rows_are_lmers_at_the_populations_covariates():
    labels, x, theirs = np.reshape(THEIRS["areas"], (-1, 3)).T
    areas = pd.DataFrame({"x": x}, labels.astype(int))
    model = ebglm.EBVarianceWLS.from_formula("p ~ x + (1 | g)", HERDS)
    table = model.fit("reml", prior_df=np.inf).area_estimates(areas)
    assert_allclose(table["estimate"], theirs, atol=1e-5)
    assert table.index[~table["sampled"]].tolist() == [999]


def test_an_unsampled_area_has_its_regions_effect():
    rng, area = np.random.default_rng(0), np.arange(600) // 5
    data = pd.DataFrame({"area": area, "region": area // 20})
    data["y"] = 10 * data["region"] + rng.normal(size=120)[area] + rng.normal(0, 3, 600)
    model = ebglm.EBVarianceWLS.from_formula("y ~ 1 + (1 | area) + (1 | region)", data[:-5])
    row = model.fit().area_estimates(data.groupby("area")[["region"]].first()).loc[119]
    assert row["lower"] < 50 < row["upper"] < row["lower"] + 7  # a row's limits are 12 apart


def test_an_area_with_no_trials_is_unsampled():
    res = binomial(pd.DataFrame({"y": [1, 0, 7, 4, 9], "n": [20, 0, 20, 20, 20]}), "y ~ 1").fit()
    assert res.area_estimates()["sampled"].tolist() == [True, False, True, True, True]


@pytest.mark.parametrize("total", [0.02, 0.98])
def test_benchmarked_proportions_are_the_nearest_that_stay_in_range(total):
    data = pd.DataFrame({"y": [0, 1, 5, 10, 15, 19, 20], "n": 20})
    res, weights = binomial(data, "y ~ 1").fit(), np.arange(1, 8) / 28
    for method in ("difference", "ratio", "variance"):
        table = res.benchmark(weights, total, method=method)
        assert table[["estimate", "lower", "upper"]].stack().between(0, 1).all()
        assert weights @ table["estimate"] == pytest.approx(total)
    before = res.area_estimates()
    nearest = optimize.minimize(
        lambda rates: np.mean(((rates - before["estimate"]) / before["std_err"]) ** 2) / 100,
        np.full(7, total),
        bounds=[(0, 1)] * 7,
        constraints=optimize.LinearConstraint(weights, total, total),
        tol=1e-13,
    )
    assert_allclose(table["estimate"], nearest.x, atol=1e-5)
    percent = res.benchmark(weights, 100 * total, transform=lambda rates: 100 * rates)
    assert_allclose(percent["estimate"], 100 * table["estimate"], atol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.cumulative(), "term="),
        (lambda res: res.small_study_test(size=None), "regress on the units' sizes"),
        (lambda res: res.benchmark("odd", 1e3), "No values that the areas can take"),
        (lambda res: res.forest_table(subgroups="odd"), r"print res.subgroups\(\)"),
        (lambda res: plots.funnel(res, transform=np.exp), r"plots.league\(res, transform=np.exp\)"),
        (lambda res: plots.funnel(res, transform=special.expit), "rates or their differences"),
    ],
)
def test_refusals_for_counts(call, message):
    with pytest.raises(ValueError, match=message):
        call(binomial().fit(cov_type="plugin"))


def test_a_funnel_of_rates_may_change_its_units_and_the_league_has_the_ratios():
    res = binomial().fit()
    own, figure = res.unshrunken(), plots.funnel(res, transform=lambda rates: 100 * rates)
    (dots,) = figure.findobj(lambda artist: artist.get_gid() == "observed")
    assert_allclose(dots.get_offsets()[:, 0], 100 * (own["estimate"] - own["fitted"]))
    right = plots.league(res, transform=np.exp).axes[0].get_xlim()[1]
    assert right > np.exp(res.deviations()["estimate"].max())
    pyplot.close("all")
