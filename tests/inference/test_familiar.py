"""statsmodels' names have statsmodels' values, and simulated responses have the fit's moments."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import ebglm
from tests.laws.dense import same


@cache
def rows(k=12, size=6):
    rng, n = np.random.default_rng(0), k * size
    g, t = np.arange(k).repeat(size), np.tile(np.arange(size), k)
    data = pd.DataFrame({"g": g, "t": t, "x": rng.normal(size=n), "z": rng.integers(0, 2, n)})
    eta = 0.5 * data["x"] - 0.4 * data["z"] + rng.normal(0, 0.8, k)[g]
    data["n"], data["se"] = rng.integers(3, 12, n), rng.uniform(0.3, 0.6, n)
    data["y"] = eta + data["x"] * rng.normal(0, 0.5, k)[g] + rng.normal(0, 0.7, n)
    data["count"] = rng.poisson(data["n"] * np.exp(eta) * rng.gamma(3, 1 / 3, n))
    data["hits"] = rng.binomial(data["n"], special.expit(eta + rng.normal(0, 0.8, n)))
    return data.assign(cost=rng.gamma(4, np.exp(eta) / 4))


def pooled(terms):
    model = ebglm.EBVarianceWLS.from_formula(f"y ~ x + {terms}", rows())
    return model.fit("reml", cov_type="plugin", prior_df=np.inf)


def test_the_names_of_mixedlm():
    ours = pooled("(x | g)")
    theirs = sm.MixedLM.from_formula("y ~ x", rows(), groups="g", re_formula="x").fit(gtol=1e-9)
    assert_allclose(ours.fe_params, theirs.fe_params, rtol=1e-3)
    assert_allclose(ours.cov_re, theirs.cov_re, atol=1e-3)
    assert ours.scale == pytest.approx(theirs.scale, rel=1e-3)
    assert ours.random_effects.keys() == theirs.random_effects.keys()
    assert_allclose(ours.random_effects[3], theirs.random_effects[3], atol=1e-3)
    assert_allclose(np.diag(ours.cov_params()), ours.bse**2)


def plain(family):
    data, glm = rows(), ebglm.EBGLM.from_formula
    exog = sm.add_constant(data[["x", "z"]])
    if family == "poisson":
        theirs = sm.GLM(data["count"], exog, sm.families.Poisson(), exposure=data["n"])
        ours = glm("count ~ x + z", data, family=family, exposure="n")
    elif family == "binomial":
        theirs = sm.GLM(np.c_[data["hits"], data["n"] - data["hits"]], exog, sm.families.Binomial())
        ours = glm("hits ~ x + z", data, family=family, trials="n")
    else:
        theirs = sm.GLM(data["y"], exog, var_weights=data["se"] ** -2)
        ours = ebglm.EBNormalRegression.from_formula("y ~ x + z", data, se="se")
    return ours.fit(cov_type="plugin", tau2=0), theirs.fit(scale=1.0)


@pytest.mark.parametrize("family", ["poisson", "binomial", "normal"])
def test_the_names_of_glm(family):
    ours, theirs = plain(family)
    assert (ours.scale, ours.deviance) == pytest.approx((1, theirs.deviance))
    assert_allclose(ours.resid_pearson, theirs.resid_pearson, atol=1e-5)
    assert ours.resid_pearson.index.equals(rows().index)


@pytest.mark.parametrize("dummy", [False, True])
def test_marginal_effects_are_those_of_a_logit(dummy):
    data = rows().eval("won = 1 * (y > 0)")
    model = ebglm.EBGLM.from_formula("won ~ x + z", data, family="binomial")
    ours = model.fit("ml", "plugin", tau2=0)
    theirs = sm.Logit(data["won"], sm.add_constant(data[["x", "z"]])).fit(disp=False)
    tables = (res.get_margeff(dummy=dummy).summary_frame() for res in (ours, theirs))
    pd.testing.assert_frame_equal(*tables, atol=1e-5, check_names=False)


def test_marginal_effects_average_over_the_units():
    data = rows()
    res = ebglm.EBGLM.from_formula("hits ~ x + (1 | g)", data, family="binomial", trials="n").fit()
    up, down = (res.predict(data.assign(x=data["x"] + h), which="average") for h in (0.01, -0.01))
    by_trial = np.repeat(up - down, data["n"]) / 0.02
    assert_allclose(res.get_margeff().margeff, by_trial.mean(), rtol=1e-4)


def test_an_exposure_gives_expected_events():
    (ours, theirs), new = plain("poisson"), rows()[:5]
    exog = sm.add_constant(new[["x", "z"]], has_constant="add")
    expected = theirs.predict(exog, exposure=new["n"], offset=np.full(5, 0.3))
    assert_allclose(ours.predict(new, exposure=new["n"], offset=0.3), expected, rtol=1e-6)
    doubled = ours.get_prediction(new, exposure=2).conf_int()
    assert_allclose(doubled, 2 * ours.get_prediction(new).conf_int(), rtol=1e-6)
    with pytest.raises(ValueError, match="log link"):
        plain("binomial")[0].predict(new, exposure=2)


def test_shares_of_the_variance_are_those_of_simulated_rows():
    res = pooled("(x | g)")
    draws, fixed = res.simulate(4000, seed=0).to_numpy(), res.predict(rows()[["x"]]).to_numpy()
    total, about = draws.var(), np.var(draws - fixed[:, None])
    assert_allclose(res.r2(), [fixed.var() / total, 1 - res.scale / total], atol=0.01)
    assert res.icc()["g"] == pytest.approx(1 - res.scale / about, abs=0.01)


def test_the_logits_intraclass_correlation_is_that_of_its_latent_scale():
    model = ebglm.EBGLM.from_formula("hits ~ x + (1 | g)", rows(), family="binomial", trials="n")
    res = model.fit()
    noise = np.random.default_rng(0).logistic(size=10**6).var()
    assert res.icc()["g"] == pytest.approx(res.tau2 / (res.tau2 + noise), abs=0.002)


def test_simulated_estimates_have_the_models_covariance():
    data = rows()
    errors = ebglm.sampling_covariance(data, groups="g", se="se", correlation=0.5)
    formula = "y ~ x + (1 | t) + ar1(t | g)"
    model = ebglm.EBNormalRegression.from_formula(formula, data, covariance=errors)
    res = model.fit("ml", "plugin")
    times, series, own = res.variance_components()["variance"]
    rho, t = res.structure_parameters()["estimate"].item(), data["t"].to_numpy()
    expected = errors.to_sparse().toarray() + own * np.eye(len(data)) + times * same(t)
    expected += series * same(data["g"]) * rho ** np.abs(t - t[:, None])
    assert_allclose(np.cov(res.simulate(20_000, seed=0)), expected, atol=0.07)


@pytest.mark.parametrize(
    ("response", "family", "size"),
    [
        ("hits", "binomial", {"trials": "n"}),
        ("count", "poisson", {"exposure": "n"}),
        ("count", "negative-binomial", {"exposure": "n"}),
        ("cost", "gamma", {}),
    ],
)
def test_simulated_counts_vary_as_the_data_do(response, family, size):
    data = rows(40)
    res = ebglm.EBGLM.from_formula(f"{response} ~ x + (1 | g)", data, family=family, **size).fit()
    draws, sizes = res.simulate(1000, seed=0), data["n"] ** bool(size)
    assert draws.mean(axis=None) == pytest.approx(
        np.mean(sizes * res.predict(which="average")), 0.02
    )

    def within(values):
        return np.log((values + 0.5) / np.array(sizes)[..., None]).groupby(data["g"]).var().mean()

    assert within(draws).mean() == pytest.approx(within(data[[response]]).item(), rel=0.2)
    assert 0.6 < np.mean(res.resid_pearson**2) / res.scale < 1.1


@pytest.mark.parametrize("terms", ["(x | g)", "(0 + C(z) | g)", "(x | g) + (1 | t)"])
def test_marginal_effects_move_the_random_slopes_too(terms):
    data = rows().eval("x = x + 1")
    res = ebglm.EBGLM.from_formula(f"count ~ x + z + {terms}", data, family="poisson").fit()

    def mean(**columns):
        return res.predict(data.assign(**columns), which="average").mean()

    slope = (mean(x=data["x"] + 1e-4) - mean(x=data["x"] - 1e-4)) / 2e-4
    assert_allclose(res.get_margeff(dummy=True).margeff, [slope, mean(z=1) - mean(z=0)], rtol=1e-4)


def test_pearson_residuals_have_the_scale_whether_or_not_they_hold_the_levels():
    rng, g = np.random.default_rng(0), np.arange(200).repeat(8)
    data = pd.DataFrame({"g": g, "x": g / 200, "y": rng.normal(rng.normal(0, 2, 200)[g])})
    means = data.groupby("x")["y"].agg(y="mean", n="size", v="var").reset_index()
    for model in (
        ebglm.EBVarianceWLS.from_formula("y ~ x", data, groups="g"),
        ebglm.EBVarianceWLS.from_formula("y ~ x", data),
        ebglm.EBVarianceWLS.from_summary("y ~ x", means, nobs="n", variance="v"),
    ):
        res = model.fit()
        assert np.mean(res.resid_pearson**2) == pytest.approx(res.scale, rel=0.15)


def test_groups_given_as_the_frames_own_column_are_known_in_new_rows():
    data = rows()
    res = ebglm.EBVarianceWLS.from_formula("y ~ x", data, groups=data["g"]).fit()
    assert_allclose(res.predict(data), res.fittedvalues)
    res = ebglm.EBVarianceWLS.from_formula("y ~ x", data, groups=data["g"] // 2).fit()
    assert_allclose(res.predict(data.assign(groups=data["g"] // 2)), res.fittedvalues)
    with pytest.warns(ebglm.EBWarning, match="column 'groups'"):
        res.predict(data)


def test_the_fitted_rows_find_their_exposure_by_name():
    data = rows().assign(x=lambda d: d["x"].mask(d.index == 3))
    res = ebglm.EBGLM.from_formula("count ~ x", data, family="poisson", exposure="n").fit()
    assert_allclose(res.predict(exposure="n"), res.fittedvalues * data["n"].drop(3))


def test_sums_of_rows_have_the_rows_averages():
    rng, g = np.random.default_rng(0), np.arange(20).repeat([30, 3] * 10)
    data = pd.DataFrame({"g": g, "x": g % 2 + g / 20})
    data["y"], data["won"] = rng.normal(5 * np.exp(data["x"])), rng.binomial(1, 0.2 + data["x"] / 3)
    named = {"y": ("y", "mean"), "v": ("y", "var"), "n": ("y", "size"), "won": ("won", "sum")}
    sums = data.groupby(["g", "x"]).agg(**named).reset_index()
    measured = (
        ebglm.EBVarianceWLS.from_formula("y ~ x", data, groups="g"),
        ebglm.EBVarianceWLS.from_summary("y ~ x", sums, nobs="n", variance="v"),
    )
    counted = (
        ebglm.EBGLM.from_formula("won ~ x + (1 | g)", data, family="binomial"),
        ebglm.EBGLM.from_formula("won ~ x + (1 | g)", sums, family="binomial", trials="n"),
    )
    for models, options in (measured, {"link": sm.families.links.Log()}), (counted, {}):
        fits = (model.fit(**options) for model in models)
        tables = (np.r_[res.get_margeff().conf_int()[0], res.r2()] for res in fits)
        assert_allclose(*tables, rtol=1e-4)
