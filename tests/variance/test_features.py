"""Many features on one design: their fits, and the moderated tests."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import ebglm
from ebglm.core.variances.outliers import KERNEL_DF, VarianceMixture
from ebglm.core.variances.testing import f_tail

fit_many = ebglm.EBVarianceWLS.fit_many
SAMPLES = pd.DataFrame({"arm": list("aaabbb")}, list("uvwxyz"))


def simulate(m, trend=False, outliers=0.0, changed=0.0, seed=0):
    """Samples by genes, and each gene's true change and variance."""
    rng = np.random.default_rng(seed)
    level = rng.normal(7, 2, m)
    variance = 12 / rng.chisquare(12, m) * np.exp(trend * (7 - level) / 3)
    variance *= np.where(rng.random(m) < outliers, 15, 1)
    change = (rng.random(m) < changed) * rng.normal(0, 4, m)
    values = level + np.outer(SAMPLES["arm"] == "b", change) + rng.normal(0, variance**0.5, (6, m))
    return pd.DataFrame(values, SAMPLES.index).add_prefix("g"), change, variance


def fit(values, **options):
    return fit_many(values, "~ arm", data=SAMPLES, **options)


def as_long(values):
    return values.join(SAMPLES).melt("arm", var_name="gene", value_name="y")


@pytest.mark.parametrize("weighted", ["no", "by sample", "by cell"])
def test_each_feature_has_its_own_least_squares_fit(weighted):
    rng = np.random.default_rng(0)
    exog = np.column_stack([np.ones(10), 2000 + np.arange(10), rng.normal(size=10)])
    values = np.where(rng.random((10, 12)) < 0.1, np.nan, rng.normal(size=(10, 12)))
    cells = rng.uniform(0.2, 5, (10, 12)) * (rng.random((10, 12)) > 0.08)
    weights = {"no": None, "by sample": np.append(0, cells[1:, 0] + 1), "by cell": cells}[weighted]
    res = fit_many(values, exog, weights=weights)
    one, joint = res.t_test("x1 + 2 * x2 = 1"), res.f_test("x1 = 0, x2 = 1, x1 + x2 = 1")
    for j, own in enumerate(np.broadcast_to(1 if weights is None else weights.T, (12, 10))):
        used = ~np.isnan(values[:, j]) & (own > 0)
        plain = sm.WLS(values[used, j], exog[used], own[used]).fit()
        ratio = plain.scale / res.moderation.variances[j]
        assert_allclose(res.params[j], plain.params, rtol=1e-7)
        assert (res.df_resid[j], res.nobs[j]) == (plain.df_resid, plain.nobs)
        test = plain.t_test("x1 + 2 * x2 = 1")
        assert_allclose(
            one.loc[j, ["raw_se", "statistic"]],
            [test.sd.item(), test.tvalue.item() * ratio**0.5],
            1e-7,
        )
        assert_allclose(joint["statistic"][j], plain.f_test("x1 = 0, x2 = 1").fvalue * ratio, 1e-7)


def test_what_gaps_leave_unknown_is_nan_and_the_rest_is_tested():
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 30)))
    values.iloc[6:, 0], values[1], values[2] = np.nan, np.nan, 5.0
    values.iloc[[1, 2, 4, 5, 7, 8], 3] = np.nan
    res = fit_many(values, "~ arm", data={"arm": list("aaabbbccc")})
    assert res.pvalues[:4].isna().to_numpy().sum(axis=1).tolist() == [1, 3, 0, 0]
    assert res.params.loc[0, "arm[T.b]"] == pytest.approx(
        values[0][3:6].mean() - values[0][:3].mean()
    )
    assert res.df_resid[:4].tolist() == [4, 0, 6, 0]
    assert res.f_test("arm")["pvalue"][:4].isna().tolist() == [True, True, False, False]
    assert res.pvalues.loc[2, "arm[T.b]"] == pytest.approx(1)
    assert len(res.top_table(number=None)) == 28
    assert "no residual spread: 1" in str(res.summary())


@pytest.mark.parametrize("options", [{}, {"trend": True}, {"outliers": 0.03}])
def test_null_pvalues_are_uniform_far_into_the_tail(options):
    values = simulate(200_000, **options)[0]
    res = fit(values)
    pvalues = res.pvalues["arm[T.b]"]
    assert 0.048 < np.mean(pvalues < 0.05) < 0.052
    assert 8 < np.sum(pvalues < 1e-4) < 33
    assert 0.04 < np.mean(pvalues[res.means < 4] < 0.05) < 0.06
    assert res.prior_df == pytest.approx(12, rel=0.15)
    lower, upper = (limit["arm[T.b]"] for limit in res.conf_int())
    assert 0.948 < np.mean((lower < 0) & (upper > 0)) < 0.98
    if "outliers" in options:
        assert np.sum(fit(values, method="limma", robust=True).pvalues["arm[T.b]"] < 1e-4) > 40


def test_the_default_finds_as_much_as_limmas_best_setting():
    values, change, _ = simulate(20_000, trend=True, changed=0.1)
    best = fit(values, method="limma", trend=True, robust=True).t_test()["adjusted_pvalue"] < 0.05
    ours = fit(values).t_test()["adjusted_pvalue"] < 0.05
    assert ours[change != 0].sum() > 0.98 * best[change != 0].sum()
    assert np.mean(change[ours] == 0) < 0.06


def test_means_that_are_mere_noise_set_no_trend():
    rng = np.random.default_rng(0)
    res = fit_many(rng.normal(size=(3, 5000)) * np.sqrt(4 / rng.chisquare(4, 5000)))
    assert np.ptp(res.moderation.prior_scales) == 0


@pytest.mark.parametrize("options", [{}, {"trend": True, "outliers": 0.03}])
def test_group_coefficients_has_the_same_tests_and_its_second_stage_finds_no_null(options):
    values = simulate(3000, **options)[0]
    wide = fit(values).t_test()
    first = ebglm.group_coefficients("y ~ arm", as_long(values), groups="gene", term="arm")
    columns = ["estimate", "raw_se", "df", "pvalue"]
    assert_allclose(first.loc[wide.index, columns], wide[columns], rtol=1e-5)
    for table, se in ((first, "se"), (wide, "std_err")):
        res = ebglm.EBNormalRegression.from_formula("estimate ~ 0", table, se=se).fit()
        assert res.posterior().discoveries().empty
        assert res.posterior(data=table[:50]).discoveries(error="null").empty


def test_null_genes_far_in_the_tail_of_t_are_no_discoveries_where_the_normal_prior_stands():
    rows = as_long(simulate(2000, trend=True, outliers=0.05, seed=5)[0])
    first = ebglm.group_coefficients("y ~ arm", rows, groups="gene", term="arm")
    model = ebglm.EBNormalRegression.from_formula("estimate ~ 0", first, se="se")
    assert model.fit().prior_shape()["share"] == 0
    assert model.fit().posterior().discoveries().empty
    assert len(model.fit(prior="normal").posterior().discoveries())


def test_a_second_stage_without_the_df_takes_the_errors_as_given():
    values = simulate(1000, changed=0.1)[0]
    first = ebglm.group_coefficients("y ~ arm", as_long(values), groups="gene", term="arm")
    bare = ebglm.EBNormalRegression(first["estimate"], se=first["se"]).fit()
    plain = ebglm.EBNormalRegression(first["estimate"].to_numpy(), se=first["se"].to_numpy()).fit()
    assert_allclose(bare.shrunken(), plain.shrunken())
    whole = ebglm.EBNormalRegression.from_formula("estimate ~ 1", first, se="se").fit()
    assert whole.prior_shape()["share"] == 1
    assert whole.tau2 == pytest.approx(bare.tau2)


def test_counts_get_the_wald_test():
    data = as_long(simulate(5)[0].abs().round())
    first = ebglm.group_coefficients(
        "y ~ arm", data, groups="gene", term="arm", family=sm.families.Poisson()
    )
    alone = sm.GLM.from_formula(
        "y ~ arm", data.query("gene == 'g0'"), family=sm.families.Poisson()
    ).fit()
    assert first.loc["g0", ["df", "pvalue"]].tolist() == pytest.approx(
        [np.inf, alone.pvalues.iloc[1]], 1e-5
    )


@pytest.mark.parametrize(("count", "df"), [(1, 1), (1, 4), (3, 4), (2, 80)])
def test_a_mixture_of_one_kernel_gives_the_f_test(count, df):
    mixture = VarianceMixture(np.array([0.0, 1.0]), np.array([1.0, 0.0]), 1e-9)
    variances = stats.f.ppf(np.linspace(0.01, 0.99, 50), df, KERNEL_DF)
    moderated, pvalues = (KERNEL_DF + df * variances) / (KERNEL_DF + df), np.geomspace(1e-7, 1, 50)
    squares = count * moderated * stats.f.isf(pvalues, count, KERNEL_DF + df)
    assert_allclose(mixture.pvalues(squares, count, variances, np.full(50, df)), pvalues, 0.03)
    found = mixture.moderated(variances, np.full(50, df))
    assert_allclose(found[0], moderated, rtol=0.003)
    assert_allclose(found[1], KERNEL_DF + df, rtol=0.06)


@pytest.mark.parametrize(("count", "df"), [(1, 2.5), (4, 9.0), (1, 1e6)])
def test_the_spline_of_the_f_tail(count, df):
    statistics, dfs = np.append(0, np.geomspace(1e-8, 1200, 5000)), np.append(np.full(5000, df), 1)
    exact = stats.beta.sf(statistics / (statistics + dfs / count), count / 2, dfs / 2)
    assert_allclose(np.log(f_tail(statistics, count, dfs)), np.log(exact), 1e-8, 1e-8)


def test_trend_and_robust_bring_variances_nearer_the_truth():
    values, _, truth = simulate(5000, trend=True, outliers=0.03)
    own, means = values[:3].var(), values.mean()
    plain, trended, both = (
        ebglm.moderate_variances(own, 2, **options)
        for options in ({}, {"trend": means[::-1]}, {"trend": means, "robust": True})
    )
    errors = [np.mean(np.log(res.variances / truth) ** 2) for res in (plain, trended, both)]
    assert errors[0] > 1.3 * errors[1] > 1.35 * errors[2]
    assert both.df[own.idxmax()] < both.df.median()
    assert np.polyfit(means, np.log(both.prior_scales), 1)[0] == pytest.approx(-1 / 3, abs=0.04)
    table = both.group_variances()
    assert np.mean((table["lower"] < truth) & (truth < table["upper"])) > 0.94
    gappy = ebglm.moderate_variances(own, 2, trend=means.mask(means.index == "g1"), robust=True)
    assert gappy.variances.isna().tolist() == (own.index == "g1").tolist()
    with pytest.raises(ValueError, match="trend must be a covariate"):
        ebglm.moderate_variances(own, 2, trend=True)
    with pytest.raises(ValueError, match="robust=True needs"):
        ebglm.moderate_variances(own, 2, "moments", robust=True)


def test_constant_features_do_not_disturb_the_rest():
    values = simulate(1000)[0]
    padded = fit(values.join(values.add_prefix("zero") * 0), trend=False)
    assert_allclose(padded.pvalues[:1000], fit(values, trend=False).pvalues, rtol=1e-3)


def test_labels_order_units_and_saving():
    values = simulate(500, trend=True, outliers=0.05, changed=0.1)[0]
    values.iloc[0, :40] = np.nan
    before, res = values.copy(), fit(values)
    assert_frame_equal(values, before)
    other = fit(values.iloc[::-1, ::-1] * 1e-9)
    assert_allclose(other.pvalues[::-1], res.pvalues, rtol=1e-3)
    top = res.top_table("arm", None, rate=0.05)
    assert top["pvalue"].is_monotonic_increasing
    assert len(top) == (res.adjusted_pvalues()["arm[T.b]"] <= 0.05).sum() > 0
    assert_allclose(res.f_test("arm")["pvalue"], res.pvalues["arm[T.b]"])
    assert_allclose(
        res.t_test(adjust="bonferroni")["adjusted_pvalue"],
        np.minimum(500 * res.pvalues["arm[T.b]"], 1),
    )
    res.save(file := io.BytesIO())
    assert_frame_equal(type(res).load(io.BytesIO(file.getvalue())).t_test(), res.t_test())


def test_a_sample_with_no_covariate_is_left_out():
    values, samples = simulate(50)[0], SAMPLES.assign(arm=[None, *"aabbb"], w=range(1, 7))
    res = fit_many(values, "~ arm", data=samples, weights="w")
    assert_frame_equal(res.bse, fit(values[1:], weights=samples["w"]).bse)


def test_bad_input_is_refused():
    values = simulate(20)[0]
    for call, message in [
        (lambda: fit(values.T), "Transpose"),
        (lambda: fit(values["g0"]), "samples by features"),
        (lambda: fit(values.assign(g3=np.inf)), "infinite.* feature 'g3'"),
        (lambda: fit(values.assign(g3="n/a")), "'g3' must hold numbers"),
        (lambda: fit(values.assign(g3=np.nan), missing="raise"), "missing in feature 'g3'"),
        (lambda: fit(values, weights=-values), "weights is negative"),
        (lambda: fit(values, trend="yes"), "trend must be one of"),
        (lambda: fit(values.reset_index(drop=True)), "cannot be paired"),
        (lambda: fit(values[2:4]), "too few"),
        (lambda: fit(values * 0), "zero in every"),
        (lambda: fit_many(values, "~ arm"), "go together"),
        (lambda: fit(values).t_test(np.eye(2)), "use f_test"),
        (lambda: fit(values).f_test("Intercept = 0, Intercept = 1"), "contradict"),
        (lambda: fit(values).t_test(adjust="BH"), "adjust must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("alpha", [0.05, 0.2])
def test_no_limits_exclude_what_the_exact_test_accepts(alpha):
    rng = np.random.default_rng(1)
    sd = np.sqrt(8 / rng.chisquare(8, 5000)) * np.where(np.arange(5000) < 50, 15, 1)
    design = np.c_[np.ones(4), [0, 0, 1, 1]]
    results = ebglm.EBVarianceWLS.fit_many(rng.normal(size=(4, 5000)) * sd, design)
    table = results.t_test([0, 1], alpha)
    assert table["pvalue"][table["lower"] * table["upper"] > 0].max() < 1.02 * alpha
    assert_allclose(results.conf_int(alpha)[0][:, 1], table["lower"])
