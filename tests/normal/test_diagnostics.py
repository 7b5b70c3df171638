"""Tests of the model, deletions and the checks of the normal prior."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.multitest import multipletests

import ebglm
from ebglm import EBNormalRegression
from tests.normal.truth import simulate


def fit(formula, data, *options, **keywords):
    return EBNormalRegression.from_formula(formula, data, se="se", **keywords).fit(*options)


@pytest.mark.parametrize("smaller", ["rate ~ 1", "rate ~ ivdu"])
@pytest.mark.parametrize("cov_type", ["corrected", "knapp-hartung"])
def test_the_likelihood_ratio_of_exact_estimates_has_the_p_of_least_squares(
    aids, smaller, cov_type
):
    exact, full = aids.assign(se=1e-5), "rate ~ ivdu + heterosexual"
    expected = ols(full, aids).fit().compare_f_test(ols(smaller, aids).fit())[1]
    found = fit(full, exact, "ml", cov_type).compare_lr_test(fit(smaller, exact))[1]
    assert found == pytest.approx(expected, rel=1e-3)


def test_likelihood_ratio(aids):
    full = fit("rate ~ ivdu + heterosexual", aids, "ml", "plugin")
    smaller = fit("rate ~ I(2 * ivdu)", aids)
    statistic = 2 * (full.llf - smaller.llf)
    assert_allclose(full.compare_lr_test(smaller), (statistic, stats.chi2.sf(statistic, 1), 1))
    for other, message in [
        (fit("rate ~ homosexual", aids), "nested"),
        (fit("rate ~ ivdu", aids, "reml"), '"ml"'),
        (fit("rate ~ ivdu", aids.iloc[1:]), "same rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            full.compare_lr_test(other)


def test_moderator_test_does_not_depend_on_the_coding(aids):
    aids["band"] = pd.cut(aids["ivdu"], [-1, 3, 15, 100])
    tests = [fit(f"rate ~ {c} + band + homosexual", aids).test_moderators() for c in "01"]
    direct = fit("rate ~ band + homosexual", aids).f_test(np.eye(4)[1:])
    for test in tests:
        assert_allclose([test.df_num, test.pvalue], [3, direct.pvalue], rtol=1e-6)


@pytest.mark.parametrize("k", [12, 600])
def test_deletions_are_refits(k):
    endog, exog, variance = simulate(0, k)
    influence = EBNormalRegression(endog, exog, variance=variance).fit("reml").get_influence()
    for i in (0, k - 1):
        rest = np.arange(k) != i
        res = EBNormalRegression(endog[rest], exog[rest], variance=variance[rest]).fit("reml")
        assert_allclose(influence.tau2_not_obsi[i], res.tau2, rtol=1e-9)
        assert_allclose(influence.params_not_obsi.loc[i], res.params, rtol=1e-9)


def test_a_unit_with_its_own_level_has_no_deletion(aids):
    aids["alone"] = aids.index == "Spain"
    res = fit("rate ~ alone", aids)
    table = res.get_influence().summary_frame()
    assert table.index[table["cooks_d"].isna()].tolist() == ["Spain"]
    assert res.discordant_units()["adjusted_pvalue"].isna().sum() == 1


def test_smoking_study_11_is_discordant(smoking_model, aids_model):
    res = smoking_model.fit()
    table = res.discordant_units()
    assert_allclose(table.loc[11, ["residual", "deleted_residual"]], [2.562, 3.306], atol=5e-4)
    assert_allclose(
        table["adjusted_pvalue"], multipletests(table["deleted_pvalue"], method="holm")[1]
    )
    assert f"14 tests: unit 11 (p = {table.loc[11, 'adjusted_pvalue']:.2g})" in " ".join(
        res.summary().notes
    )
    assert "Discordant" not in str(aids_model.fit().summary())


def test_deleted_pvalues_are_students_when_sampling_errors_are_negligible():
    endog, exog, variance = simulate(1, 10, tau2=1e12)
    table = EBNormalRegression(endog, exog, variance=variance).fit("reml").discordant_units()
    expected = 2 * stats.t.sf(table["deleted_residual"].abs(), 7)
    assert_allclose(table["deleted_pvalue"], expected, rtol=1e-5)


def test_limits_on_shrinkage(smoking_model):
    res = smoking_model.fit()
    usual, limited, switched = (
        res.shrunken(limit=x) for x in (None, "limited-translation", "switch")
    )
    assert limited.loc[11, "estimate"] == pytest.approx(3.145, abs=5e-4)
    assert switched.loc[11, "estimate"] == pytest.approx(switched.loc[11, "observed"])
    assert_allclose(limited.drop(11), usual.drop(11))
    assert_allclose(switched.drop(11), usual.drop(11))


def test_edgeworth_table(smoking_model):
    res = smoking_model.fit()
    normal, heavy = res.edgeworth(0, 0), res.edgeworth(kurtosis=1)
    assert_allclose(
        normal[["mean", "sd"]], res.shrunken(interval="plugin")[["estimate", "std_err"]]
    )
    assert (heavy.loc[11, ["mean", "sd"]] > normal.loc[11, ["mean", "sd"]]).all()
    estimated = res.edgeworth()
    assert estimated.attrs["skewness"] > 0
    assert_allclose(
        estimated, res.edgeworth(estimated.attrs["skewness"], estimated.attrs["kurtosis"])
    )


def test_cooks_distance_is_that_of_least_squares_in_statsmodels():
    rng = np.random.default_rng(8)
    y, exog = rng.normal(size=25), np.c_[np.ones(25), rng.normal(size=(25, 3))]
    theirs = OLS(y, exog).fit()
    ours = ebglm.EBNormalRegression(y, exog, variance=theirs.scale).fit(tau2=0)
    assert_allclose(ours.get_influence().cooks_distance, theirs.get_influence().cooks_distance[0])
