"""A fit's answers agree with each other, under the defaults."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebglm
from tests.laws.models import MODELS, assert_same, fitted, fitted_answers, frame, odds

every_model = pytest.mark.parametrize("kind", MODELS)


@every_model
def test_estimates_lie_inside_their_limits_and_their_range(kind):
    res = fitted(kind, 0)
    tables = fitted_answers(kind)
    for name, table in tables.items():
        assert table.iloc[:, 0].between(table["lower"], table["upper"]).all(), name
        assert (table["lower"] < table["upper"]).all(), name
    assert (tables["variances"] >= 0).all(axis=None)
    prediction = res.get_prediction(frame(9, k=14)[-15:]).summary_frame()
    assert (
        prediction["mean"].between(*prediction[["mean_ci_lower", "mean_ci_upper"]].T.values).all()
    )
    if kind.startswith(("poisson", "binomial")):
        most = 1 if kind.startswith("binomial") else np.inf
        for table in (tables["shrunken"], prediction):
            assert ((table >= 0) & (table <= most)).all(axis=None)


@every_model
def test_a_limit_reaches_zero_when_alpha_is_the_pvalue(kind):
    res = fitted(kind, 0)
    for name, pvalue in res.pvalues.clip(1e-8, 0.98).items():
        for alpha in (0.99 * pvalue, 1.01 * pvalue):
            lower, upper = res.conf_int(alpha).loc[name]
            assert (lower * upper > 0) == (res.pvalues[name] < alpha), name
    assert_allclose(res.t_test("x = 0").pvalue, res.pvalues["x"], rtol=1e-6)
    assert_allclose(res.term_tests().loc["x", "pvalue"], res.pvalues["x"], rtol=1e-6)


@every_model
def test_the_fitted_rows_given_again_get_the_fitted_values(kind):
    res = fitted(kind, 0)
    data = frame(0).loc[res.fittedvalues.index].sample(frac=1, random_state=1)
    again = res.deviations(data=data).sort_index()
    assert_same({"deviations": again[["estimate"]]}, {"deviations": res.deviations()[["estimate"]]})
    assert_allclose(res.predict(data).sort_index(), res.fittedvalues, rtol=1e-6)


@every_model
def test_the_posterior_of_deviations_has_their_limits(kind):
    res = fitted(kind, 0)
    for effect in res.variance_components()[["group", "term"]].to_numpy():
        table, posterior = res.deviations(*effect), res.posterior(*effect, deviations=True)
        assert_allclose(posterior.probability_above(table["lower"]), 0.975, atol=0.005)
        assert_allclose(posterior.probability_above(table["upper"]), 0.025, atol=0.005)


@pytest.mark.parametrize("kind", [kind for kind in MODELS if " " in kind or kind == "normal"])
def test_the_posterior_of_deviations_agrees_with_its_own_draws(kind):
    res = fitted(kind, 0)
    for effect in res.variance_components()[["group", "term"]].to_numpy():
        posterior = res.posterior(*effect, deviations=True)
        draws, moments = posterior.draws(4000), posterior.moments()
        assert_allclose(posterior.probability_above(0), (draws > 0).mean(axis=1), atol=0.035)
        assert_allclose((draws.mean(axis=1) - moments["mean"]) / moments["sd"], 0, atol=0.07)
        assert_allclose(draws.std(axis=1), moments["sd"], rtol=0.1)


@pytest.mark.parametrize(
    "kind", ["normal", "normal intercepts", "variance intercepts", "poisson intercepts", "odds"]
)
def test_a_posterior_and_a_prediction_survive_pickling(kind):
    res = fitted(kind, 0)
    for posterior in (res.posterior(), res.posterior(deviations=True)):
        assert_allclose(pickle.loads(pickle.dumps(posterior)).moments(), posterior.moments(), 1e-10)
    prediction = res.get_prediction(frame(9, k=14).iloc[[0, -1]])
    loaded = pickle.loads(pickle.dumps(prediction))
    assert_allclose(loaded.summary_frame(), prediction.summary_frame(), rtol=1e-10)


@pytest.mark.parametrize("kind", ["poisson", "binomial"])
def test_the_posterior_of_counts_deviations_agrees_with_its_own_draws(kind):
    res = fitted(kind, 0)
    for effect in res.variance_components()[["group", "term"]].to_numpy():
        posterior = res.posterior(*effect, deviations=True)
        draws, moments = posterior.draws(4000), posterior.moments()
        assert_allclose(posterior.probability_above(0), (draws > 0).mean(axis=1), atol=0.035)
        assert_allclose((draws.mean(axis=1) - moments["mean"]) / moments["sd"], 0, atol=0.07)
        assert_allclose(draws.std(axis=1), moments["sd"], rtol=0.1)


def test_errors_stay_near_their_limits_with_three_groups():
    data = frame(0, k=3)
    table = ebglm.EBVarianceWLS.from_formula("y ~ z", data, groups="g").fit().deviations()
    assert (table["std_err"] < table["upper"] - table["lower"]).all()


def test_an_area_with_no_exposure_is_much_like_one_that_is_missing():
    counties = ebglm.datasets.load("sids")[:20].astype({"deaths": float})
    others = np.arange(20) > 0
    empty, missing = (
        ebglm.EBGLM.from_formula("deaths ~ 1", each, family="poisson", exposure="births").fit()
        for each in (
            counties[["deaths", "births"]].mul(others, axis=0),
            counties.assign(deaths=counties["deaths"].where(others)),
        )
    )
    errors = [res.area_estimates()["std_err"].iloc[0] for res in (empty, missing)]
    assert errors[0] == pytest.approx(errors[1], rel=0.2)
    assert empty.shrunken()["std_err"].iloc[0] < 3 * errors[1]


def test_the_average_rate_has_limits_within_a_new_units():
    counties = ebglm.datasets.load("sids")[1:8]
    res = ebglm.EBGLM.from_formula("deaths ~ 1", counties, family="poisson", exposure="births")
    row = res.fit().get_prediction(counties[:1]).summary_frame().iloc[0]
    assert row["mean"] < row["mean_ci_upper"] <= row["obs_ci_upper"] < 1


def test_the_last_step_of_a_cumulative_odds_ratio_is_the_fit():
    res = odds("1", frame(0)[:6]).fit()
    assert_allclose(res.cumulative()[["lower", "upper"]].iloc[-1], res.conf_int().iloc[0])


def test_an_error_does_not_depend_on_the_level_of_the_limits():
    data = {"y": [0, 1, 0, 4], "e": [1, 2, 0.1, 3]}
    res = ebglm.EBGLM.from_formula("y ~ 1", data, family="poisson", exposure="e").fit()
    assert_allclose(res.shrunken(0.5)["std_err"], res.shrunken()["std_err"])


@pytest.mark.parametrize("kinds", [3, 4, 6])
def test_a_groups_mean_is_no_less_sure_than_its_parts_beside_a_small_crossed_term(kinds):
    rng, (g, kind) = np.random.default_rng(0), np.divmod(np.arange(9 * kinds), kinds)
    y = rng.normal(2 * rng.normal(size=9)[g] + 2 * rng.normal(size=kinds)[kind])
    rows = {"y": y, "g": g, "kind": kind}
    res = ebglm.EBVarianceWLS.from_formula("y ~ (1 | g) + (1 | kind)", rows).fit(prior_df=np.inf)
    table, parts = res.shrunken(), (res.conf_int(), res.deviations("g")[["lower", "upper"]])
    assert (np.diff(table[["lower", "upper"]]) < sum(map(np.diff, parts))).all()
    share = table.eval("(estimate - fitted) / (observed - fitted)")
    assert_allclose(table["weight"], share, atol=0.15)
