"""Marginal means, simultaneous limits and term tests."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ebglm
from ebglm.core.simultaneous import Largest
from tests.frames import REGRESSIONS, fit, trial
from tests.support import PEERS, peer

CASES = peer("emmeans")[0]["cases"]
COLUMNS = ["estimate", "std_err", "df", "pvalue", "lower", "upper"]
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def as_lm(case):
    """With no prior variance, Knapp and Hartung's scale is that of weighted least squares."""
    data = pd.read_csv(PEERS / case["data"])
    model = ebglm.EBNormalRegression.from_formula(case["formula"], data, variance="vi")
    return model.fit(cov_type="knapp-hartung", tau2=0)


def means_of(case):
    return as_lm(case).marginal_means(case["factor"], by=case["by"], at=case["at"])


@every_case
def test_means_and_pairs_are_emmeans(case):
    means = means_of(case)
    assert_allclose(means.summary_frame(), np.delete(case["means"], 3, axis=1), atol=1e-9)
    assert_allclose(means.pairwise(simultaneous=False)[COLUMNS], case["unadjusted"], atol=1e-9)
    assert_allclose(means.pairwise()[COLUMNS], case["pairs"], atol=1e-6)


@every_case
def test_differences_from_a_control_are_emmeans(case):
    means = means_of(case)
    table = means.against(means.summary_frame().index.get_level_values(-1)[0])
    assert_allclose(table[COLUMNS[:3]], np.array(case["control"])[:, :3], atol=1e-9)
    assert_allclose(table[COLUMNS], case["control"], atol=4e-3)  # emmeans's are simulated
    if case["control_pvalue"]:
        assert_allclose(table["pvalue"], case["control_pvalue"], atol=1e-6)


@pytest.mark.parametrize("name", [name for name in CASES if name != "slopes_at"])
def test_term_tests_are_emmeans(name):
    table, theirs = as_lm(CASES[name]).term_tests(), CASES[name]["tests"]
    assert set(table.index) == set(theirs)
    assert_allclose(table.loc[list(theirs)].iloc[:, 1:], list(theirs.values()), rtol=1e-6)


@pytest.mark.parametrize("means", [2, 5, 200])
def test_tukeys_law(means):
    law, df = Largest.of_pairs(means), np.array([1, 3.5, 12, 400])
    critical = law.critical_value(0.05, df)
    assert_allclose(stats.studentized_range.sf(critical * 2**0.5, means, df), 0.05, atol=1e-8)
    many = np.r_[df, np.geomspace(1, 1e4, 50), np.inf]
    assert_allclose(law.pvalue(law.critical_value(0.01, many), many), 0.01, rtol=1e-6)


def test_limits_against_a_control_hold_for_any_correlation():
    rng = np.random.default_rng(0)
    for columns in (2, 8, 40):
        root = rng.normal(0.5, 1, (6, columns))
        root /= np.linalg.norm(root, axis=1, keepdims=True)
        critical = Largest.against_control(root @ root.T).critical_value(0.05, np.array([np.inf]))
        largest = np.abs(root @ rng.normal(size=(columns, 40_000))).max(axis=0)
        assert 0.947 < np.mean(largest < critical) < 0.98


@pytest.mark.parametrize("kind", REGRESSIONS)
def test_nothing_depends_on_the_order_or_the_coding_of_levels(kind):
    data = trial()
    turned = data.assign(arm=pd.Categorical(data["arm"], ["mid", "low", "high"]), x=data["x"] + 50)
    first = fit(kind, "y ~ arm * flag + arm * x", data)
    for other in (
        fit(kind, "y ~ arm * flag + arm * x", turned),
        fit(kind, "y ~ C(arm, Sum) * C(flag) + C(arm, Sum) * x", data),
        fit(kind, "y ~ 0 + arm * flag + arm * x", data),
    ):
        assert_allclose(other.term_tests(), first.term_tests(), rtol=1e-5)
        ours, theirs = (res.marginal_means("arm").against("low") for res in (first, other))
        assert_allclose(theirs.loc[ours.index], ours, rtol=1e-5)


@pytest.mark.parametrize("kind", REGRESSIONS)
def test_a_mean_is_the_average_prediction_and_needs_no_data(kind):
    res = fit(kind, "y ~ arm * bs(x, df=4) + C(year % 2)", trial())
    grid = pd.MultiIndex.from_product([[2, 3], ["high", "low", "mid"], [0, 1]])
    grid = grid.to_frame(index=False, name=["x", "arm", "year"])
    expected, tests = res.predict(grid).groupby(grid["x"]).mean(), res.term_tests()
    res.save(file := io.BytesIO(), remove_data=True)
    bare = type(res).load(io.BytesIO(file.getvalue()))
    assert_allclose(
        bare.marginal_means("x", at={"x": [2, 3]}).summary_frame()["estimate"], expected
    )
    pd.testing.assert_frame_equal(bare.term_tests(), tests)
    assert len(bare.marginal_means("C(year % 2)").pairwise()) == 1


def test_a_nested_term_is_tested_whole():
    res = fit("normal", "y ~ arm / C(flag)", trial())
    whole = res.wald_test_terms().table.loc["arm:C(flag)", "pvalue"]
    assert res.term_tests().loc["arm:C(flag)", "pvalue"] == pytest.approx(float(whole))


def test_statsmodels_rows_say_where_they_hold():
    res = fit("normal", "y ~ arm * C(flag, Sum) + arm:x + x + v", trial())
    tests = res.wald_test_terms()
    assert tests.table.loc["arm", "at"] == "C(flag, Sum) averaged, x = 0"
    assert tests.table.loc[["x", "v"], "at"].tolist() == ["arm = high", ""]
    assert "arm = high" in str(tests)
    assert "x at arm = high" in " ".join(str(res.summary()).split())
    pairs = res.t_test_pairwise("arm").result_frame
    assert set(pairs["at"]) == {"C(flag, Sum) averaged, x = 0"}
    there = res.marginal_means("arm", at={"x": 0}).pairwise()
    assert_allclose(pairs["coef"], -there["estimate"])
    assert "at" not in fit("normal", "y ~ arm + x", trial()).wald_test_terms().table


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.marginal_means("dose"), "has no 'dose'"),
        (lambda res: res.marginal_means("x"), "'x' has no levels"),
        (lambda res: res.marginal_means("arm", by="arm"), "none twice"),
        (lambda res: res.marginal_means("arm", at={"x": -1}), "undefined"),
        (lambda res: res.marginal_means("arm", at={"v": 1}), "no column 'year'"),
        (lambda res: res.marginal_means("arm", at={"arm": "top"}), "unseen level"),
        (lambda res: res.marginal_means("arm").against("top"), "control must be"),
        (lambda res: res.marginal_means("arm", at={"arm": "low"}).pairwise(), "only one mean"),
        (lambda res: res.marginal_means("arm").pairwise(transform=np.tanh), "has a meaning"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(fit("normal", "y ~ arm + np.log(x) + I(v * year)", trial()))
