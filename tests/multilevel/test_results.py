"""What multilevel fits report, against identities, dense algebra and simulation."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ebglm
from ebglm import plots
from tests.multilevel.frames import SLOPES, cohort, frame, review, within
from tests.study import multilevel as study
from tests.study.real import covers
from tests.study.structures import STRUCTURES

LIMITS = ["estimate", "std_err", "lower", "upper"]
LMER = {"cov_type": "plugin", "prior_df": np.inf}


def same_group(labels):
    return np.equal.outer(*[labels.to_numpy()] * 2)


def test_a_diagonal_covariance_is_the_model_with_one_level():
    data = frame("three_levels")
    ours = review("yi ~ x", covariance=np.diag(data["vi"])).fit("reml", "plugin")
    plain = review("yi ~ x").fit("reml", "plugin")
    assert_allclose(ours.summary_frame(), plain.summary_frame(), rtol=1e-5)
    assert_allclose(ours.shrunken(interval="blup"), plain.shrunken(interval="blup"), atol=1e-5)
    assert ours.heterogeneity()["i2"] == pytest.approx(plain.heterogeneity()["i2"], rel=1e-5)
    assert_allclose(ours.row_weights, plain.row_weights, rtol=1e-5)


def test_rows_and_i2_against_dense_algebra():
    data = frame("correlated_errors")
    res = review(data=data, covariance=within(data)).fit("reml", "plugin")
    between, own = res.variance_components()["variance"]
    effects, errors = between * same_group(data["study"]) + own * np.eye(len(data)), within(data)
    pull = effects @ np.linalg.inv(effects + errors.to_frame().to_numpy())
    exog = res.model.exog
    table = res.shrunken(interval="plugin")
    assert_allclose(table["estimate"], exog @ res.params + pull @ (data["yi"] - exog @ res.params))
    assert_allclose(table["std_err"] ** 2, np.diag(effects - pull @ effects))
    weights = np.linalg.inv(errors.to_frame())
    spent = weights @ exog @ np.linalg.solve(exog.T @ weights @ exog, exog.T @ weights)
    total = between + own + res.df_resid / np.trace(weights - spent)
    found = res.heterogeneity()[["i2[study]", "i2[tau2]"]]
    assert_allclose(found, [100 * between / total, 100 * own / total])


def test_the_clustered_covariance_is_the_t_test_of_balanced_groups():
    data = frame("slopes").query("day < 3")
    own = data.groupby("subject")["y"].agg(lambda y: (y.iloc[2] - y.iloc[0]) / 2)
    res = cohort(data=data).fit(cov_type="cluster", prior_df=np.inf)
    assert_allclose(res.conf_int().loc["day"], stats.ttest_1samp(own, 0).confidence_interval())


def test_with_large_variances_the_default_is_that_t_test_too():
    rng, g = np.random.default_rng(0), np.arange(8).repeat(4)
    data = pd.DataFrame({"study": g, "vi": 1.0, "yi": rng.normal(rng.normal(0, 50, 8)[g])})
    expected = stats.ttest_1samp(data.groupby("study")["yi"].mean(), 0).confidence_interval()
    limits = review("yi ~ 1 + (1 | study)", data).fit().conf_int().iloc[0]
    assert_allclose(limits, expected, atol=0.02 * np.ptp(expected))


@pytest.mark.parametrize("seed", range(4))
def test_no_other_start_finds_a_higher_likelihood(seed):
    rng = np.random.default_rng(seed)
    sample = STRUCTURES["two outcomes"](rng, 5, (0.6, 0.3), study.REPORT[2])
    model, design, errors = sample.model, sample.terms[0].design, sample.errors @ sample.errors.T

    def loglike(entries):
        root = design @ np.kron([[entries[0], 0], entries[1:]], np.eye(5))
        weights = np.linalg.inv(errors + root @ root.T)
        weighted = model.exog.T @ weights
        resid = model.endog - model.exog @ np.linalg.solve(
            weighted @ model.exog, weighted @ model.endog
        )
        return (np.linalg.slogdet(weights / (2 * np.pi))[1] - resid @ weights @ resid) / 2

    climbs = [optimize.minimize(lambda x: -loglike(x), x) for x in rng.normal(size=(4, 3))]
    assert model.fit().llf == pytest.approx(-min(climb.fun for climb in climbs), abs=1e-6)


def test_a_fit_on_the_boundary_has_usable_intervals():
    res = cohort(data=frame("singular")).fit(prior_df=np.inf)
    assert np.linalg.matrix_rank(res.random_covariance()) == 1
    assert "valid estimate" in " ".join(str(res.summary()).split())
    data = frame("three_levels")
    data["yi"] -= data.groupby("study")["yi"].transform("mean")
    res = review("yi ~ 1 + (1 | study)", data).fit()
    study_level = res.variance_components().iloc[0]
    assert study_level["variance"] == study_level["lower"] == 0 < study_level["upper"]
    assert (res.deviations()["estimate"] == 0).all()
    assert (res.deviations()["upper"] > 0.1).all()


def unequal_spreads(seed, k=3000):
    """A model whose residual variances have 3 df, with its true slopes and variances."""
    rng = np.random.default_rng(seed)
    g, day = np.arange(k).repeat(8), np.tile(np.arange(8) / 4, k)
    slope, variance = rng.normal(size=k), 3 / rng.chisquare(3, k)
    y = rng.normal(rng.normal(size=k)[g] + slope[g] * day, np.sqrt(variance)[g])
    return cohort(data={"subject": g, "day": day, "y": y}), slope, variance


def test_noisy_groups_are_shrunk_more_and_estimated_better():
    model, slope, variance = unequal_spreads(0)
    res, noisy = model.fit(), variance > np.quantile(variance, 0.8)
    ours, pooled = res.deviations(term="day"), model.fit(**LMER).deviations(term="day")
    errors = [np.mean((table["estimate"] - slope) ** 2) for table in (ours, pooled)]
    assert errors[0] < 0.85 * errors[1]
    assert res.prior_df == pytest.approx(3, rel=0.1)
    assert covers(pooled, slope)[noisy].mean() < 86 < 91 < covers(ours, slope)[noisy].mean()


def test_weights_blended_with_the_pooled_variance_leave_the_groups_covered():
    model, slope, _ = unequal_spreads(1)
    res = model.fit()
    assert 0 < res.own_share < 1
    assert covers(res.deviations(term="day"), slope).mean() > 93


def test_a_slope_left_out_of_the_random_term_is_noticed_and_allowed_for():
    res = cohort("y ~ day + (1 | subject)").fit()
    assert "give it a random slope by subject" in " ".join(str(res.summary()).split())
    assert res.bse["day"] == pytest.approx(cohort().fit().bse["day"], rel=0.25)


def test_prediction_for_a_known_group_and_for_a_new_one():
    res = cohort().fit()
    found = res.get_prediction({"day": [0, 0, 0], "subject": [3, 99, np.nan]}).summary_frame()
    own = res.shrunken_coefficients().loc[3, "Intercept"]
    assert_allclose(found.iloc[0, :4], own[LIMITS], rtol=1e-6)
    assert_allclose(found.iloc[1, 2:4], res.conf_int().loc["Intercept"])
    assert_allclose(found.iloc[1], found.iloc[2])
    assert_allclose(found.iloc[1], res.get_prediction({"day": [0]}).summary_frame().iloc[0])
    width = found["obs_ci_upper"] - found["obs_ci_lower"]
    assert width[0] < width[1]


def test_a_new_value_is_no_surer_than_its_mean():
    data = frame("outcomes")
    res = review("yi ~ 0 + outcome + (0 + outcome | study)", data, covariance=within(data)).fit()
    found = res.get_prediction(data)
    assert (np.diff(found.conf_int(obs=True)) >= np.diff(found.conf_int())).all()


def test_an_unsampled_group_borrows_from_those_it_is_correlated_with():
    places = np.r_[1:10, 9.001]
    near = pd.DataFrame(np.exp(-np.abs(places - places[:, None]) / 3), range(1, 11), range(1, 11))
    model = review("yi ~ 1 + (1 | species)", frame("phylogeny"), correlation={"species": near})
    found = model.fit().get_prediction({"species": [9, 10]}).summary_frame()
    assert_allclose(found.iloc[1], found.iloc[0], atol=0.01)


def test_the_posterior_of_any_level_and_its_league_table():
    res = cohort("y ~ day + (1 | site) + (day | site:subject)", frame("nested")).fit()
    for group, term in (("site", "Intercept"), ("site:subject", "day")):
        table = res.shrunken_coefficients(group).xs(term, level="term")
        posterior = res.posterior(group, term)
        assert_allclose(posterior.probability_above(table["upper"]), 0.025, atol=0.002)
        assert_allclose(posterior.draws(4000).std(axis=1), posterior.moments()["sd"], rtol=0.06)
        league = res.league_table(group, term)
        assert league["estimate"].is_monotonic_decreasing
        assert league["rank_lower"].iloc[-1] > 1


def test_marginal_means_are_the_cells_of_a_model_without_a_constant():
    means = review("yi ~ outcome + (1 | study)").fit().marginal_means("outcome").summary_frame()
    cells = review("yi ~ 0 + outcome + (1 | study)").fit().summary_frame()
    assert_allclose(means[LIMITS], cells[LIMITS], rtol=1e-4)


def test_influence_is_a_refit_without_each_group():
    found = review().fit().get_influence()
    rest = review(data=frame("three_levels").query("study != 3")).fit()
    assert_allclose(found.params_not_obsi.loc[3], rest.params, rtol=1e-5)


def test_the_summary_shows_all_levels():
    text = str(review("yi ~ x + (1 | study/sample)", frame("four_levels")).fit().summary())
    for title in ("Deviations: study,", "Deviations: study:sample", "Shrunken", "I2 by level"):
        assert title in text


def test_each_groups_own_and_shrunken_line():
    data, res = frame("slopes"), cohort(SLOPES).fit()
    fig = plots.group_lines(res, units=[5])
    rows, coefficients = data[data["subject"] == 5], res.shrunken_coefficients().loc[5, "estimate"]
    lines = {"own": np.polyfit(rows["day"], rows["y"], 1), "shrunken": coefficients[::-1]}
    for name, line in lines.items():
        (drawn,) = fig.findobj(lambda artist, name=name: artist.get_gid() == name)
        x, y = drawn.get_segments()[0].T
        assert_allclose(y, np.polyval(line, x))
    pyplot.close(fig)


def test_memory_is_linear_in_nested_rows():
    def peak(k):
        rng, g = np.random.default_rng(0), np.arange(k).repeat(6)
        data = {"a": g // 5, "b": g, "y": rng.normal(rng.normal(size=k)[g] + np.sin(g // 5))}
        tracemalloc.start()
        ebglm.EBVarianceWLS.from_formula("y ~ 1 + (1 | a/b)", data).fit().deviations()
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(40_000) < min(4.5 * peak(10_000), 1000 * 240_000)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_default_intervals_cover_with_few_groups(structure):
    found = study.cell(structure, 7, (0.7, 0.5), study.REPORT[2], 20)["mean"]
    assert found[found.index.intersection(study.TARGETS)].between(92.5, 99.5).all()
