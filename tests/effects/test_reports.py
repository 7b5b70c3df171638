"""Studies that report quantiles, limits or tests in place of a mean and its error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ebglm
from tests.effects import designs


@pytest.mark.parametrize("report", ["quartiles", "range", "five numbers"])
def test_the_error_of_a_mean_from_quantiles_is_its_true_scatter(report):
    rows = np.random.default_rng(0).normal(size=(10_000, 41))
    rows = np.vstack([rows, -rows])
    found = ebglm.single_means({"study": rows[:, 0]}, **designs.summary(rows, report))
    assert found["std_dev"].mean() == pytest.approx(1, abs=0.02)
    assert found["se"].mean() == pytest.approx(found["estimate"].std(), rel=0.04)
    assert found["raw_se"].mean() < 0.97 * found["estimate"].std()


@pytest.mark.parametrize("report", ["quartiles", "range", "five numbers"])
def test_skewed_samples_get_their_mean_where_the_textbook_misses_it(report):
    rows = 5 - np.random.default_rng(1).lognormal(0, 0.7, (2_000, 301))
    arguments = {"data": {"study": rows[:, 0]}, **designs.summary(rows, report)}
    with pytest.warns(ebglm.EBWarning, match="quantiles are skewed"):
        found = ebglm.single_means(**arguments)
    textbook = ebglm.single_means(**arguments, symmetric=True)
    assert found["estimate"].mean() == pytest.approx(rows.mean(), abs=0.02)
    assert found["std_dev"].mean() == pytest.approx(rows.std(), rel=0.05)
    assert abs(textbook["estimate"].mean() - rows.mean()) > 0.05


def test_what_is_reported_comes_before_what_can_be_worked_out():
    gap = np.nan
    data = pd.DataFrame({"mean": [7, 7, gap, gap, gap], "sd": [3, gap, 3, gap, gap]})
    data = data.assign(
        median=[6, gap, 6, 6, 6], q1=4, q3=[8, 8, 8, 8, gap], size=[50, 50, 50, 4, 50]
    )
    columns = {name: name for name in data}
    with pytest.warns(ebglm.EBWarning, match="No estimate for rows 3, 4"):
        found = ebglm.single_means(data, **columns)
    assert_allclose(found["estimate"][:3], [7, 7, 6])
    assert_allclose(found["std_dev"][:3], [3, 4 / 1.349, 3], rtol=0.04)
    with pytest.raises(ValueError, match="'mean' is missing in rows 3, 4"):
        ebglm.single_means(data, **columns, missing="raise")


def test_each_way_to_report_a_t_test_gives_its_standard_error():
    rows = np.random.default_rng(2).normal(0.5, 1, (3, 7))
    test = stats.ttest_1samp(rows, 0, axis=1)
    lower, upper = test.confidence_interval(0.9)
    data = pd.DataFrame({"se": stats.sem(rows, axis=1), "lower": lower, "upper": upper})
    data.loc[1:, "se"] = data.loc[2, ["lower", "upper"]] = np.nan
    sources = {name: name for name in data} | {"pvalue": test.pvalue, "df": 6, "alpha": 0.1}
    found = ebglm.reported_estimates(
        data, estimate=rows.mean(axis=1), **sources, measure="difference", missing="raise"
    )
    assert_allclose(found["raw_se"], stats.sem(rows, axis=1))


def test_a_ratio_taken_for_a_difference_gives_a_warning():
    data = {"hr": [2.0], "low": [0.8], "high": [5.0]}
    columns = {"estimate": "hr", "lower": "low", "upper": "high"}
    assert ebglm.reported_estimates(data, **columns, measure="ratio")["reason"][0] == ""
    with pytest.warns(ebglm.EBWarning, match="far from the middle of its limits in row 0"):
        ebglm.reported_estimates(data, **columns, measure="difference")


def test_a_p_value_that_says_nothing_of_the_error_leaves_no_estimate():
    data = {"b": [0.0, 1, 1, 1, 1], "p": [0.5, 1, 0, None, 0.05]}
    with pytest.warns(ebglm.EBWarning):
        found = ebglm.reported_estimates(data, estimate="b", pvalue="p", measure="difference")
    assert found["reason"].str[:4].tolist() == ["what", "what", "what", "miss", ""]


def test_a_t_statistic_stands_in_for_a_missing_correlation():
    x, y = np.random.default_rng(3).normal(size=(2, 30))
    fit = stats.linregress(x, x + y)
    data = {"r": [0.2, None], "t": [9, fit.slope / fit.stderr]}
    found = ebglm.correlations(data, correlation="r", tvalue="t", nobs=30)
    assert_allclose(np.tanh(found["estimate"]), [0.2, fit.rvalue])


def test_paired_changes_are_the_single_means_of_the_differences():
    first, noise = np.random.default_rng(4).normal(size=(2, 6, 9))
    last = 1 + first + noise
    r = [np.corrcoef(x, y)[0, 1] for x, y in zip(first, last, strict=True)]
    before, after = ((x.mean(axis=1), x.std(axis=1, ddof=1)) for x in (first, last))
    paired = ebglm.paired_changes({"r": r}, before=before, after=after, correlation="r", size=9)
    single = ebglm.single_means({"r": r}, **designs.summary(last - first))
    assert_allclose(paired[["estimate", "se", "raw_se"]], single[["estimate", "se", "raw_se"]])
