"""The names that both regressions share with statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col

import ebglm
from tests.frames import REGRESSIONS, fit, trial


@pytest.fixture(params=REGRESSIONS)
def res(request):
    return fit(request.param, "y ~ arm + x + x:v", trial())


def test_t_test_of_the_identity_is_the_table(res):
    order = [3, 0, 4, 1, 2]
    test, table = res.t_test(np.eye(5)[order]), res.summary_frame(0.1).iloc[order]
    ours = np.c_[test.effect, test.sd, test.df_denom, test.tvalue, test.pvalue, test.conf_int(0.1)]
    assert_allclose(ours, table)
    direct = np.c_[res.params, res.bse, res.df, res.tvalues, res.pvalues, res.conf_int(0.1)]
    assert_allclose(direct[order], table)
    assert_allclose(np.sqrt(np.diag(res.cov_params())), res.bse)
    assert "c4" in str(test)


def test_hypotheses_in_every_form(res):
    text = res.t_test("x:v = 2 * x + 1")
    for other in (([0, 0, 0, -2, 1], 1), "x:v - 2 * x - 1"):
        assert_allclose(res.t_test(other).pvalue, text.pvalue)
        assert_allclose(res.f_test(other).pvalue, text.pvalue)
    assert_allclose(res.t_test(pd.Series({"x": 1})).pvalue, res.pvalues["x"])
    with pytest.raises(ValueError, match="The coefficients are"):
        res.t_test("z = 0")


def test_joint_tests_do_not_depend_on_how_they_are_written(res):
    plain = res.f_test("arm[T.low] = 0, arm[T.mid] = 0")
    repeated = res.f_test("arm[T.low] = arm[T.mid], 1e6 * arm[T.mid] = 0, arm[T.low] = 0")
    terms = res.wald_test_terms().table
    assert_allclose([repeated.pvalue, terms.loc["arm", "pvalue"]], plain.pvalue)
    assert terms.index.tolist() == ["Intercept", "arm", "x", "x:v"]
    assert res.wald_test_terms(skip_single=True).table.index.tolist() == ["arm"]
    with pytest.raises(ValueError, match="contradict"):
        res.f_test("x = 0, x = 1")


def test_pairwise(res):
    table = res.t_test_pairwise("arm", alpha=0.2).result_frame
    test = res.t_test("arm[T.low], arm[T.mid], arm[T.mid] - arm[T.low]")
    assert table.index.tolist() == ["low-high", "mid-high", "mid-low"]
    assert_allclose(
        table.iloc[:, [0, 3, 4, 5]], np.c_[test.effect, test.pvalue, test.conf_int(0.2)]
    )
    with pytest.raises(ValueError, match="not a categorical term"):
        res.t_test_pairwise("x")


def test_prediction_keeps_rows_and_labels(res):
    new = trial().iloc[[5, 2, 2]].assign(x=[1, np.nan, 2]).drop(columns="lab")
    table = res.get_prediction(new).summary_frame()
    assert table.index.equals(new.index)
    assert table.isna().sum(axis=1).tolist() == [0, 6, 0]
    assert_allclose(res.predict(new), table["mean"])
    test = res.t_test([1, 0, 0, 1, new["v"].iloc[0]])
    assert_allclose(table.iloc[0, :4], np.r_[test.effect, test.sd, test.conf_int()[0]])
    pd.testing.assert_series_equal(res.predict(), res.fittedvalues)
    assert res.get_prediction(new[:0]).summary_frame().shape == (0, 6)


def test_changing_an_answer_leaves_the_fit_alone(res):
    before, params = res.predict(trial()), res.params
    params[:] = 0
    assert_allclose(res.predict(trial()), before)


def test_a_part_of_the_covariance_has_its_own_labels(res):
    whole = res.cov_params()
    for chosen in ([4, 3, 2, 1, 0], [3, 1], ["x", "Intercept"]):
        names = chosen if isinstance(chosen[0], str) else whole.index[chosen]
        pd.testing.assert_frame_equal(res.cov_params(column=chosen), whole.loc[names, names])
    assert res.cov_params(column="x") == whole.loc["x", "x"]
    assert isinstance(res.cov_params(r_matrix=np.eye(5)[::-1]), np.ndarray)


@pytest.mark.parametrize("kind", REGRESSIONS)
@pytest.mark.parametrize("terms", ["x + arm", "0 + x + arm", "0 + cr(x, df=3)"])
def test_moderators_are_tested_without_the_data(kind, terms):
    res = fit(kind, f"y ~ {terms}", trial())
    same = fit(kind, f"y ~ {terms.removeprefix('0 + ')}", trial())
    expected = same.f_test(np.eye(len(same.params))[1:]).pvalue
    res.remove_data()
    assert_allclose(res.test_moderators().pvalue, expected, rtol=1e-6)


def test_dollars_in_a_note_are_not_mathematics(res):
    summary = res.summary()
    summary.add_note("From $1 to $2.")
    assert "From <span>$</span>1 to <span>$</span>2." in summary.as_html()


def test_methods_may_be_in_capitals(res):
    loud, plain = res.model.fit("REML"), res.model.fit("reml")
    assert (loud.method, loud.llf) == ("reml", plain.llf)


def test_statsmodels_and_notebook_habits(res):
    assert f"({res.bse['x']:.4f})" in str(summary_col([res, res]))
    assert_allclose(res.summary2().tables[1]["Coef."], res.params)
    assert "Std.Err." in str(res.summary2())
    assert "Mine" in str(res.summary(title="Mine", xname=list("abcde")))
    assert res.t_test("x", use_t=False).pvalue < res.pvalues["x"]
    assert "y ~ arm + x + x:v" in repr(res)
    assert "<table" in res._repr_html_()


def test_plugin_inference_is_weighted_least_squares():
    data = trial()
    exog = np.c_[np.ones(60), data[["x", "year"]]]
    res = ebglm.EBNormalRegression(data["y"].to_numpy(), exog, variance=data["v"].to_numpy())
    res = res.fit(cov_type="plugin")
    wls = sm.WLS(data["y"], exog, weights=1 / (data["v"] + res.tau2)).fit(cov_type="fixed scale")
    assert isinstance(res.params, np.ndarray)
    assert_allclose(res.conf_int(), wls.conf_int())
    assert_allclose(res.predict(exog[:2]), wls.predict(exog[:2]))
    for test in (res.wald_test(np.eye(3)[1:]), res.f_test(np.eye(3)[1:])):
        assert_allclose(test.pvalue, wls.wald_test(np.eye(3)[1:], scalar=True).pvalue)


def test_a_terms_wald_test_is_the_same_without_an_intercept():
    usual, without = (
        fit("normal", f"y ~ {intercept} + arm + x", trial()).wald_test_terms().table
        for intercept in (1, 0)
    )
    assert_allclose(without.astype(float), usual.loc[without.index].astype(float), rtol=1e-6)
