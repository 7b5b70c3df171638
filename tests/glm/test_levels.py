"""Counts with several groupings or a shape: against glmmTMB, plain sums on grids, and the laws."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import ebglm
from ebglm.core.propagation import rows
from tests.laws.models import answers, assert_same
from tests.support import peer

PEER, DATA = peer("count_levels")
TRIALS = {"family": "binomial", "trials": "n"}
POISSON = {"family": "poisson", "exposure": "n"}
NEGATIVE = {"family": "negative-binomial", "exposure": "n"}
MODELS = {
    "nested": ("events ~ x + z + (1 | site/g)", TRIALS),
    "probit": (
        "events ~ x + z + (1 | g) + (1 | rater)",
        TRIALS | {"family": sm.families.Binomial(sm.families.links.Probit())},
    ),
    "slopes": ("events ~ x + z + (x | g) + (1 | site) + (1 | rater)", TRIALS),
    "rows": ("count ~ x + z + (1 | g) + (1 | rater) + (1 | row)", POISSON),
    "series": ("count ~ x + z + (1 | g) + ar1(t | g)", POISSON),
    "negative": ("count ~ x + z + (1 | site/g)", NEGATIVE),
    "gamma": ("amount ~ x + z + (1 | g) + (1 | rater)", {"family": "gamma"}),
}


def model(name, data=DATA):
    formula, options = MODELS[name]
    return ebglm.EBGLM.from_formula(formula, data, **options)


@cache
def fitted(name, cov_type="corrected"):
    return model(name).fit(cov_type=cov_type)


def variances(res):
    return res.heterogeneity().filter(like="Var(").to_numpy()


@pytest.mark.parametrize("name", MODELS)
def test_where_laplace_is_accurate_the_fit_is_glmmtmbs(name):
    res, theirs = fitted(name, "plugin"), PEER[name]
    assert res.converged
    assert_allclose((res.params - theirs["params"]) / theirs["bse"], 0, atol=0.05)
    assert_allclose(res.bse, theirs["bse"], rtol=0.01)
    assert_allclose(np.sort(variances(res)), theirs["variances"], rtol=0.02)
    assert res.llf == pytest.approx(theirs["llf"], abs=0.5)  # Laplace's error, with 256 effects
    assert res.aic + 2 * res.llf == pytest.approx(theirs["aic"] + 2 * theirs["llf"])
    if name in ("negative", "gamma"):
        shape = theirs["sigma"] if name == "negative" else theirs["sigma"] ** -2
        assert res.heterogeneity()["shape"] == pytest.approx(shape, rel=0.002)


def test_reml_has_glmmtmbs_variances():
    """Its coefficients there are the joint mode, and ours the posterior mean."""
    res = model("nested").fit("reml", "plugin")
    assert_allclose(np.sort(variances(res)), PEER["reml"]["variances"], rtol=0.01)


def test_a_series_in_very_skewed_noise_keeps_sane_limits():
    """Far from the estimate, such rows' sites would promise a much higher likelihood."""
    data = DATA[:128].assign(y=np.random.default_rng(0).gamma(0.3, size=128))
    res = ebglm.EBGLM.from_formula("y ~ x + ar1(t | g)", data, family="gamma").fit()
    plain = ebglm.EBGLM.from_formula("y ~ x + (1 | g)", data, family="gamma").fit()
    assert res.variance_components().loc[0, "lower"] < 0.05
    assert_allclose(res.bse, plain.bse, rtol=0.5)


def test_a_series_of_single_trials_brings_a_warning():
    counts = ebglm.EBGLM.from_formula("I(events > 9) ~ ar1(t | g)", DATA[:64], family="binomial")
    with pytest.warns(ebglm.EBWarning, match=r"ar1\(t \| g\).*single trial"):
        counts.fit(cov_type="plugin")


def test_influence_is_a_refit():
    data = DATA[DATA["site"] < 4]
    found = model("nested", data).fit(cov_type="plugin").get_influence()
    rest = model("nested", data[data["site"] != 1]).fit(cov_type="plugin")
    assert_allclose(found.params_not_obsi.loc[1], rest.params, rtol=1e-3)


def assert_maximum(loglike, theta, res, errors=0.03):
    """Newton's method on the true likelihood would move theta by few of its standard errors."""
    inverse = np.linalg.inv(-approx_hess(theta, loglike, 1e-3))
    step, bse = inverse @ approx_fprime(theta, loglike, centered=True), inverse.diagonal() ** 0.5
    assert_allclose(step / bse, 0, atol=errors)
    assert_allclose(res.bse, bse[: len(res.params)], rtol=0.04)
    assert res.llf == pytest.approx(loglike(theta), abs=errors)


def test_two_yes_no_rows_a_family_in_places_match_a_double_sum():
    rng, family = np.random.default_rng(2), np.arange(240).repeat(2)
    x, place = rng.normal(size=480), family // 12
    y = rng.random(480) < special.expit(
        x + rng.normal(0, 2, 240)[family] + rng.normal(size=20)[place]
    )
    data = pd.DataFrame({"y": y, "x": x, "family": family, "place": place})
    formula = "y ~ x + (1 | place) + (1 | family)"
    res = ebglm.EBGLM.from_formula(formula, data, family="binomial").fit(cov_type="plugin")
    outer, inner = np.linspace(-5, 5, 31), np.linspace(-20, 20, 61)

    def joint(theta):
        """Of each place's rows and of its effect, with each family's level summed out."""
        chances = special.expit((2 * y - 1)[:, None] * ((theta[0] + theta[1] * x)[:, None] + inner))
        levels = stats.norm.pdf(inner[:, None], theta[2] * outer, theta[3]) * np.diff(inner)[0]
        families = chances.reshape(240, 2, -1).prod(axis=1) @ levels
        return families.reshape(20, 12, -1).prod(axis=1) * stats.norm.pdf(outer) * np.diff(outer)[0]

    theta = np.r_[res.params, np.sqrt(variances(res))]
    assert theta[3] > 1.5
    assert_maximum(lambda at: np.log(joint(at).sum(axis=1)).sum(), theta, res)
    chances = joint(theta) / joint(theta).sum(axis=1, keepdims=True)
    table, effects = res.deviations(interval="plugin"), theta[2] * outer
    assert_allclose(table["estimate"], chances @ effects, atol=0.005)
    assert_allclose(table["std_err"] ** 2, chances @ effects**2 - (chances @ effects) ** 2, 0.02)


def test_sparse_crossed_rows_match_a_sum_over_every_effect():
    """Given the three items' effects, the subjects are independent."""
    rng, (subject, item) = np.random.default_rng(5), np.divmod(np.arange(180), 3)
    y = rng.random(180) < special.expit(rng.normal(0, 2, 60)[subject] + (item - 1) * 1.2)
    data = pd.DataFrame({"y": y, "subject": subject, "item": item})
    formula = "y ~ (1 | subject) + (1 | item)"
    res = ebglm.EBGLM.from_formula(formula, data, family="binomial").fit(cov_type="plugin")
    levels, z = np.linspace(-4.5, 4.5, 28), np.linspace(-6, 6, 37)
    patterns, counts = np.unique(2 * y.reshape(60, 3) - 1, axis=0, return_counts=True)

    def loglike(theta):
        chances = special.expit(patterns[..., None, None] * (levels[:, None] + theta[1] * z))
        weights = stats.norm.pdf(z) * np.diff(z)[0]
        subjects = np.einsum("saz,sbz,scz,z->abcs", *chances.swapaxes(0, 1), weights, optimize=True)
        prior = stats.norm.pdf(levels, theta[0], theta[2]) * np.diff(levels)[0]
        return np.log(np.exp(np.log(subjects) @ counts) @ prior @ prior @ prior)

    assert_maximum(loglike, np.r_[res.params, np.sqrt(variances(res))], res, 0.05)


@pytest.mark.parametrize("family", [sm.families.NegativeBinomial, "gamma"])
def test_a_shape_and_one_grouping_match_scipys_own_law(family):
    rng, g = np.random.default_rng(1), np.arange(40).repeat(3)
    x, grid = rng.normal(size=120), np.linspace(-7, 7, 141)
    y = rng.gamma(2, np.exp(0.5 * x + rng.normal(0, 1.2, 40)[g]) / 2)
    y = y if family == "gamma" else rng.poisson(y)
    res = ebglm.EBGLM(y, sm.add_constant(x), family=family, groups=g).fit(cov_type="plugin")

    def joint(theta):
        mean, shape = np.exp((theta[0] + theta[1] * x)[:, None] + grid), theta[3]
        if family == "gamma":
            logs = stats.gamma.logpdf(y[:, None], shape, scale=mean / shape)
        else:
            logs = stats.nbinom.logpmf(y[:, None], shape, shape / (shape + mean))
        return np.exp(logs.reshape(40, 3, -1).sum(axis=1)) * stats.norm.pdf(grid, 0, theta[2]) / 10

    theta = np.r_[res.params, np.sqrt(res.tau2), res.heterogeneity()["shape"]]
    assert_maximum(lambda at: np.log(joint(at).sum(axis=1)).sum(), theta, res, 0.01)
    rates = np.exp(theta[0] + theta[1] * x).reshape(40, 3).mean(axis=1)
    rates *= joint(theta) @ np.exp(grid) / joint(theta).sum(axis=1)
    table = res.shrunken(interval="plugin")  # whose posteriors are normal on the link's scale
    assert_allclose((table["estimate"] - rates) / table["std_err"], 0, atol=0.1)


def test_groups_that_are_known_to_be_uncorrelated_give_the_exact_fit():
    formula, alone = "count ~ x + (1 | g)", pd.DataFrame(np.eye(32), *[range(1, 33)] * 2)
    exact = ebglm.EBGLM.from_formula(formula, DATA, **POISSON).fit()
    res = ebglm.EBGLM.from_formula(formula, DATA, correlation={"g": alone}, **POISSON).fit()
    assert_allclose([*res.params, res.tau2], [*exact.params, exact.tau2], rtol=2e-3)
    assert res.llf == pytest.approx(exact.llf, abs=0.05)
    for table in "shrunken", "standardized_ratios", "deviations":
        assert_same({table: getattr(res, table)()}, {table: getattr(exact, table)()}, 0.04)


@pytest.mark.parametrize("name", ["nested", "rows"])
def test_a_wide_border_is_taken_by_parts_with_the_same_answer(name, monkeypatch):
    data = DATA.assign(x=DATA["x"].round())  # with zeros among the slopes' columns
    formula = MODELS[name][0].replace(" + (1 | rater)", "") + " + (0 + x | rater)"
    counts = ebglm.EBGLM.from_formula(formula, data, **MODELS[name][1])
    whole = counts.fit(cov_type="plugin")
    monkeypatch.setattr(rows, "CELLS", 2000)
    parts = counts.fit(cov_type="plugin")
    assert_allclose([*parts.params, parts.llf], [*whole.params, whole.llf], rtol=1e-6)


@pytest.mark.parametrize("name", ["nested", "gamma"])
def test_the_order_of_rows_and_the_origin_of_a_covariate_do_not_matter(name):
    found = answers(model(name, DATA.sample(frac=1, random_state=0).eval("z = z + 1000")).fit())
    expected = answers(fitted(name))
    for tables in found, expected:
        tables["coefficients"] = tables["coefficients"].drop("Intercept")
    assert_same(found, expected)


@pytest.mark.parametrize("name", ["nested", "negative", "gamma"])
def test_each_level_has_its_tables_and_scores_its_own_rows_again(name):
    res, response = fitted(name), MODELS[name][0].split()[0]
    for group in res.variance_components()["group"]:
        ratios, league = res.standardized_ratios(group=group), res.league_table(group)
        assert_allclose(ratios["observed"], DATA.groupby(group.split(":"))[response].sum())
        assert ratios["estimate"].between(ratios["lower"], ratios["upper"]).all()
        assert league["rank"].between(league["rank_lower"], league["rank_upper"]).all()
        assert_allclose(res.standardized_ratios(group=group, data=DATA), ratios, rtol=1e-5)
    table, posterior = res.shrunken(), res.posterior()
    assert_allclose(posterior.probability_above(table["upper"]), 0.025, atol=0.002)
    below = posterior.draws(4000).to_numpy() < table[["lower"]].to_numpy()
    assert below.mean() == pytest.approx(0.025, abs=0.006)
    assert_allclose(res.predict(DATA), res.fittedvalues)
    assert "expectation propagation" in res.methods()
    assert res.model.family.name in str(res.summary())


def test_a_prediction_averages_over_the_levels_that_are_new():
    res = fitted("negative")
    new = pd.DataFrame({"x": 1.0, "z": 0.0, "site": [0, 0, 99], "g": [1, 99, 99]})
    (sites, groups), eta = variances(res), res.params[["Intercept", "x"]].sum()
    site = res.deviations("site", interval="plugin").loc[0]
    expected = [site["estimate"] + (site["std_err"] ** 2 + groups) / 2, (sites + groups) / 2]
    table = res.get_prediction(new).summary_frame()
    assert_allclose(np.log(table["mean"][1:]), eta + np.array(expected), atol=1e-9)
    assert np.log(table["obs_ci_upper"] / table["obs_ci_lower"]).is_monotonic_increasing
    assert_allclose(res.predict(new, which="typical"), np.exp(eta))

    res.save(file := io.BytesIO())
    loaded = ebglm.EBGLMResults.load(io.BytesIO(file.getvalue()))
    assert_frame_equal(loaded.get_prediction(new).summary_frame(), table)
    loaded.remove_data()
    assert_frame_equal(loaded.get_prediction(new[2:][["x", "z"]]).summary_frame(), table[2:])
    assert_allclose(loaded.heterogeneity(), res.heterogeneity())


def test_a_level_is_tested_against_the_exact_fit_without_it():
    smaller = ebglm.EBGLM.from_formula("events ~ x + z + (1 | g)", DATA, **TRIALS)
    smaller, res = smaller.fit(cov_type="plugin"), fitted("nested", "plugin")
    statistic, _, df = res.compare_lr_test(smaller)
    assert (statistic, df) == (pytest.approx(2 * (res.llf - smaller.llf)), 1)


def test_counts_with_no_excess_give_the_poisson_fit():
    data = DATA.assign(count=np.round(DATA["n"] * np.exp(DATA["g"] % 5 / 4)))
    negative, poisson = (
        ebglm.EBGLM.from_formula("count ~ x + (1 | g)", data, **options).fit(cov_type="plugin")
        for options in (NEGATIVE, POISSON)
    )
    assert negative.heterogeneity()["shape"] > 1e6
    assert_allclose([negative.llf, negative.tau2], [poisson.llf, poisson.tau2], rtol=1e-4)
    assert negative.aic == pytest.approx(poisson.aic + 2, abs=0.01)


@pytest.mark.parametrize("name", ["nested", "negative"])
def test_groups_with_no_events_or_no_size_get_finite_limits(name):
    data = DATA.copy()
    data.loc[(data["site"] == 0) | (data["g"] == 9), ["events", "count"]] = 0
    data.loc[data["g"] == 9, "n"] = 0
    res = model(name, data).fit()
    assert res.converged
    assert res.deviations("site").loc[0, "upper"] < 0
    assert res.deviations("site:g").loc[(2, 9), "estimate"] == pytest.approx(0, abs=1e-6)
    assert np.isfinite(res.standardized_ratios(group="site:g").drop(columns="ratio")).all(axis=None)
    without = model(name, data[data["g"] != 9]).fit()
    assert_allclose([*res.params, res.llf], [*without.params, without.llf], rtol=1e-3)


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("I(x > 0) ~ x + (1 | site/g)", "binomial", {}, "'x'.*no finite estimate.*separation"),
        ("I(g % 2) ~ (1 | site) + (1 | g)", "binomial", {}, "variance of 'g' has no finite"),
        ("I(x > 0) ~ (1 | g) + (1 | row)", "binomial", {}, r"'\(1 \| row\)'.*one trial hides"),
        ("amount ~ (1 | g) + (1 | row)", "gamma", {}, "'row'.*shape already allows"),
        ("count ~ C(site) + (1 | site/g)", "poisson", {}, "cannot be estimated for 'site'"),
        ("I(g + 1) ~ (1 | g)", "gamma", {}, "shape has no finite estimate"),
        ("count ~ x", "negative-binomial", {}, "needs groups"),
        ("I(amount - 1) ~ (1 | g)", "gamma", {}, "0 or negative in rows"),
        ("amount ~ (1 | g)", "gamma", {"dispersion": 2}, "its own shape"),
        ("count ~ (1 | site/g)", "poisson", {"tau2": 1}, "tau2= is one variance"),
    ],
)
def test_refusals(formula, family, options, message):
    with pytest.raises(ValueError, match=message):
        ebglm.EBGLM.from_formula(formula, DATA, family=family).fit(**options)
