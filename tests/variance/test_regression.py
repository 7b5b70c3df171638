"""The estimators and covariances, against dense formulas and classical limits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.genmod.families import links

import ebglm
from ebglm.inference import cluster_covariance
from ebglm.variance import link, regression
from tests.variance import truth

FORMULAS = ["y ~ x", "y ~ z + x", "y ~ 0 + C(g)", "y ~ C(g) + z"]


def fit(formula, data, **options):
    return ebglm.EBVarianceWLS.from_formula(formula, data, groups="g").fit(**options)


def arrays(res, data):
    return data["y"].to_numpy(), res.model.exog, data["g"].to_numpy()


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_default_fit_is_the_fixed_point_with_the_corrected_covariance(formula, method):
    data = truth.simulate(2)
    res = fit(formula, data, method=method, between=False)
    y, exog, g = arrays(res, data)
    variances = res.group_variances()["estimate"].to_numpy()
    params, _, _, squares, df = truth.least_squares(y, exog, g, 1 / variances)
    used = df > 1e-9
    nu, tau = truth.polish(squares[used], df[used], (3, 1), method == "reml")
    assert_allclose([res.prior_df, res.prior_scale], [nu, tau], rtol=1e-5)
    assert_allclose(variances, (squares + nu * tau) / (nu + df), rtol=1e-5)
    assert_allclose(res.params, params, rtol=1e-8)
    assert_allclose(res.weights, 1 / variances[g])
    adjusted = truth.polish(squares[used], df[used], (3, 1), adjusted=True)
    covariance, dfs = truth.corrected(y, exog, g, squares, df, *adjusted)
    trusting = res.model.fit(method, between=False, own_spread=True)
    assert_allclose(trusting.cov_params(), covariance, rtol=1e-5, atol=1e-9)
    assert_allclose(trusting.df, dfs, rtol=1e-5)
    assert np.linalg.eigvalsh(res.cov_params() - covariance).min() > -1e-6
    identity = res.t_test(np.eye(len(params))).summary_frame().to_numpy()
    assert_allclose(identity, res.summary_frame().drop(columns="df"))
    laws = [stats.multivariate_t(shape=tau * np.eye(n), df=nu) for n in np.bincount(g)]
    assert_allclose(res.llf, sum(law.logpdf(res.resid[g == i]) for i, law in enumerate(laws)), 1e-6)


def equal_spread():
    rng = np.random.default_rng(2)
    g = np.arange(6).repeat(3)
    return pd.DataFrame({"y": 0.7 * rng.normal(size=6)[g] + np.tile([-1, 0, 1], 6), "g": g, "x": g})


def test_equal_variances_give_the_pooled_t_and_the_anova_f():
    data = equal_spread()
    res, ols = fit("y ~ C(g)", data), smf.ols("y ~ C(g)", data).fit()
    assert res.prior_df == np.inf
    assert_allclose(res.conf_int(), ols.conf_int())
    test = res.f_test(np.eye(6)[1:])
    assert_allclose([test.fvalue, test.df_denom, test.pvalue], [ols.fvalue, 12, ols.f_pvalue])
    pairs = [r.t_test_pairwise("C(g)").result_frame["P>|t|"] for r in (res, ols)]
    assert_allclose(*pairs)
    new = pd.DataFrame({"g": [2]})
    assert_allclose(
        res.get_prediction(new).summary_frame(), ols.get_prediction(new).summary_frame()
    )
    lack = fit("y ~ x", data).lack_of_fit()
    classical = ols.compare_f_test(smf.ols("y ~ x", data).fit())
    assert_allclose([lack.statistic, lack.pvalue, *lack.df], [*classical, 12])


def test_very_unequal_variances_give_nearly_welch():
    g = np.arange(4).repeat(5)
    data = pd.DataFrame({"y": 10.0**g * np.tile(np.arange(5) / 2.5**0.5, 4), "g": g})
    res = fit("y ~ C(g)", data, method="reml", own_spread=True)
    welch = stats.ttest_ind(data.y[g == 1], data.y[g == 0], equal_var=False).confidence_interval()
    assert res.prior_df == 0.25
    assert np.ptp(res.conf_int().iloc[1]) / np.ptp(welch) == pytest.approx(0.96, abs=0.01)


@pytest.mark.parametrize("formula", FORMULAS[:2])
@pytest.mark.parametrize("estimator", ["two-step", "sample-variance"])
def test_fixed_weight_estimators_are_wls_on_each_groups_own_residuals(formula, estimator):
    data = truth.simulate(3, sizes=(4, 6, 9) * 4)
    own = [smf.ols("y ~ z" if "z" in formula else "y ~ 1", d).fit() for _, d in data.groupby("g")]
    sample, df = np.array([[one.scale, one.df_resid] for one in own]).T
    prior = ebglm.moderate_variances(sample, df)
    weights = 1 / (prior.variances if estimator == "two-step" else sample)[data["g"]]
    wls = smf.wls(formula, data, weights=weights).fit()
    res = fit(formula, data, estimator=estimator, cov_type="plugin")
    assert_allclose([res.params, res.bse**2], [wls.params, np.diag(wls.normalized_cov_params)])
    assert_allclose(res.weights, weights)
    assert res.dispersion_test().pvalue == pytest.approx(prior.dispersion_test().pvalue)
    means = (prior.variances * (prior.prior_df + df) / (prior.prior_df + df - 2))[data["g"]]
    solver = wls.normalized_cov_params.to_numpy() @ res.model.exog.T * weights
    sandwich = fit(formula, data, estimator=estimator, cov_type="sandwich")
    assert_allclose(sandwich.cov_params(), solver * means @ solver.T)
    adjusted = ebglm.moderate_variances(sample, df, "reml").variances[data["g"]]
    assert_allclose(
        fit(formula, data, estimator=estimator).cov_params(), solver * adjusted @ solver.T
    )


def test_student_t_maximises_the_likelihood():
    data = truth.simulate(4)
    res = fit("y ~ x + z", data, estimator="student-t", cov_type="plugin")
    y, exog, g = arrays(res, data)
    n = np.bincount(g)
    best = optimize.minimize(
        lambda v: -truth.quick_loglike(v[:2], np.bincount(g, (y - exog @ v[2:]) ** 2), n),
        np.ones(5),
    )
    assert_allclose([*np.log([res.prior_df, res.prior_scale]), *res.params], best.x, atol=1e-4)
    factor = ((res.prior_df + n) / (res.prior_df + n + 2))[g] / res.prior_scale
    assert_allclose(res.cov_params(), np.linalg.inv(exog.T * factor @ exog))


@pytest.mark.parametrize("formula", FORMULAS[:2])
def test_cluster_covariance_is_cr2_of_the_whitened_rows(formula):
    data = truth.simulate(5)
    res = fit(formula, data, cov_type="cluster", between=False)
    root = np.sqrt(res.weights.to_numpy())
    cr2 = cluster_covariance(
        res.model.exog * root[:, None], root * res.resid.to_numpy(), data.g.to_numpy()
    )
    assert_allclose(res.cov_params(), cr2.root @ cr2.root.T)
    assert_allclose(res.df, cr2.df(np.eye(len(res.params))))


@pytest.mark.parametrize("method", ["moments", "log-moments", "cube-root", "hui-berger", "limma"])
def test_moment_priors_come_from_the_spread_within_groups(method):
    data = truth.simulate(6)
    groups = data.groupby("g")["y"]
    alone = ebglm.moderate_variances(groups.var(), groups.count() - 1, method)
    res = fit("y ~ x", data, method=method, between=False, own_spread=True)
    assert_allclose([res.prior_df, res.prior_scale], [alone.prior_df, alone.prior_scale])
    assert_allclose(res.prior_bse, alone.prior_bse)
    assert_allclose(res.params, smf.wls("y ~ x", data, weights=res.weights).fit().params)


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_random_levels_are_the_normal_model_of_the_means(method):
    data = truth.simulate(7, offsets=2)
    res, groups = fit("y ~ x", data, method=method, cov_type="plugin"), data.groupby("g")
    variance = (1 / res.weights).groupby(data["g"]).first() / groups.size()
    normal = ebglm.EBNormalRegression.from_formula("y ~ x", groups.mean(), variance=variance)
    normal = normal.fit(method, cov_type="plugin")
    assert res.between and res.lack_of_fit().pvalue < 0.01
    ours, theirs = ([each.tau2, *each.params, *each.bse] for each in (res, normal))
    assert_allclose(ours, theirs, rtol=1e-6)
    for interval in ("blup", "prasad-rao", "robust"):
        pd.testing.assert_frame_equal(*(each.shrunken(interval=interval) for each in (res, normal)))
    ours, known = res.shrunken(), normal.shrunken()
    pd.testing.assert_frame_equal(ours.iloc[:, :4], known.iloc[:, :4])
    widening = (ours["upper"] - ours["lower"]) / (known["upper"] - known["lower"])
    assert widening.min() > 0.99 and 1.02 < widening.max() < 2
    assert "Each group has a random level" in res.summary().as_text().replace("\n", " ")


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ I(x + z) + z"])
def test_random_levels_with_covariates_that_vary_are_the_mixed_model(formula):
    data = truth.simulate(8, offsets=1.5)
    res = fit(formula, data, method="reml", cov_type="plugin", between=True, own_spread=True)
    y, exog, g = arrays(res, data)
    table = res.group_variances()
    fixed = fit("y ~ C(g) + z", data, method="reml", own_spread=True).group_variances()
    assert_allclose(table["estimate"], fixed["estimate"], rtol=1e-6)
    df = np.maximum(res.prior_df + table["df"], 4)  # an error given its group's spread is t
    factor = 1 / (res.weights * (table["estimate"] * df / (df - 2)).to_numpy()[g])
    assert_allclose(factor, factor.iloc[0])
    assert factor.iloc[0] == pytest.approx(1, abs=0.05)

    def gls(tau2):
        total = np.diag(1 / res.weights) + (g[:, None] == g) * tau2
        precision = np.linalg.inv(total)
        phi = np.linalg.inv(exog.T @ precision @ exog)
        params = phi @ exog.T @ precision @ y
        resid = y - exog @ params
        loss = resid @ precision @ resid + np.linalg.slogdet(total)[1] - np.linalg.slogdet(phi)[1]
        return loss, params, phi, tau2 * np.bincount(g, precision @ resid)

    best = optimize.minimize_scalar(lambda t: gls(t)[0], bounds=(0, 20), options={"xatol": 1e-8})
    _, params, phi, levels = gls(best.x)
    assert_allclose([res.tau2, *res.params], [best.x, *params], rtol=1e-5)
    assert_allclose(res.cov_params(), phi, rtol=1e-5)
    shrunken = res.shrunken()
    assert_allclose(shrunken["estimate"] - shrunken["fitted"], levels, rtol=1e-4)
    assert_allclose(shrunken["estimate"], res.fittedvalues.groupby(g).mean())


def test_auto_fits_levels_and_shortens_the_coefficients_limits_as_far_as_none_are_likely():
    ratios = {}
    for offsets in (0, 5):
        data = truth.simulate(1, offsets=offsets)
        auto, levels = fit("y ~ x", data), fit("y ~ x", data, between=True)
        assert_allclose(auto.params, levels.params)
        assert_allclose(auto.shrunken(), levels.shrunken(), rtol=1e-6)
        ratios[offsets] = np.diff(auto.conf_int()) / np.diff(levels.conf_int())
    assert ratios[0].mean() < 0.97
    assert_allclose(ratios[5], 1, rtol=1e-3)


@pytest.mark.parametrize("between", [False, True])
@pytest.mark.parametrize("formula", FORMULAS[:2])
def test_a_link_gives_the_linear_fit_of_its_own_tangent(formula, between):
    data = truth.simulate(9, offsets=0.5).assign(y=lambda d: d.y + np.exp(2 + 0.4 * d.x))
    res = fit(formula, data, link=links.Log(), between=between)
    mean = res.predict(data.drop(columns="g"))
    tangent = res.model.exog * mean.to_numpy()[:, None]
    linear = ebglm.EBVarianceWLS(data["y"] - mean, tangent, groups=data["g"]).fit(between=between)
    assert_allclose(linear.params, 0, atol=1e-7)
    assert_allclose([*res.bse, res.llf], [*linear.bse, linear.llf], rtol=1e-6)
    origin = res.get_prediction({"x": 0, "z": 0}).summary_frame().iloc[0]
    assert_allclose(origin.iloc[[0, 2, 3]], np.exp([res.params.iloc[0], *res.conf_int().iloc[0]]))
    assert origin["obs_ci_lower"] < origin["mean_ci_lower"]
    if between:
        assert_allclose(
            res.shrunken()["estimate"], res.fittedvalues.groupby(data["g"]).mean(), 1e-6
        )
    identity = fit(formula, data, link=links.Identity, between=between)
    assert_allclose(identity.conf_int(), fit(formula, data, between=between).conf_int(), 1e-6)


@pytest.mark.parametrize(
    ("module", "limit", "options"),
    [(regression, "MAX_CYCLES", {}), (link, "MAX_STEPS", {"link": links.Log()})],
)
def test_a_fit_that_did_not_converge_says_so_everywhere(module, limit, options, monkeypatch):
    monkeypatch.setattr(module, limit, 1)
    data = truth.simulate(3).assign(y=lambda d: d.y + 10)
    with pytest.warns(ebglm.ConvergenceWarning) as caught:
        res = fit("y ~ x", data, between=False, **options)
    assert caught[0].filename == __file__
    res.remove_data()
    assert not res.converged
    assert "NOT CONVERGED" in repr(res)
    assert "did not converge" in res.summary().as_text()


def test_a_prior_that_overreacts_to_the_weights_is_damped():
    y = [7.629, -4.416, 4.065, -2.56, 0.332, -0.49, 0.675, 0.371]
    exog = np.vander(np.repeat([1.154, 0.23, 0.79, -0.382], 2), 2)
    assert ebglm.EBVarianceWLS(y, exog).fit(between=False).converged


def test_estimator_efficiencies_match_the_closed_forms():
    for n, nu in [(10, 3), (6, 8)]:
        ours = ebglm.estimator_efficiency(n, nu)
        d = n + nu
        assert_allclose(ours["two-step"], (d - 3) * (d + 2) / ((d - 1) * d))
        assert_allclose(
            ours["sample-variance"] / ours["two-step"], (d - 1) * (n - 5) / ((d - 3) * (n - 3))
        )
        assert_allclose(ours["ols"], (d + 2) / d * (nu - 2) / nu)
        assert_allclose(ebglm.estimator_efficiency(n, nu, np.vander([1, 2, 4, 7], 2)), ours)
    assert ebglm.estimator_efficiency([1, 5], 2).tolist() == [1, 1, 0, 0, 0]


def test_default_slopes_cover_where_the_uncorrected_do_not():
    hits = []
    for seed in range(150):
        data = truth.simulate(seed, sizes=(4,) * 10, offsets=1.0)
        model = ebglm.EBVarianceWLS(
            data.y.to_numpy(), np.vander(data.x, 2), groups=data.g.to_numpy()
        )
        fits = model.fit(), model.fit(between=False, cov_type="plugin")
        hits.append([low < 0.5 < high for low, high in (res.conf_int()[0] for res in fits)])
    default, plugin = np.mean(hits, axis=0)
    assert default > 0.91
    assert plugin < 0.8
