"""Marginal means with empty cells and nested factors, against emmeans."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from ebglm import plots
from tests.support import PEERS, peer

CASES, DATA = peer("journal")[0]["cells"], pd.read_csv(PEERS / "journal_cells.csv")


def as_lm(formula, data=DATA):
    model = ebglm.EBNormalRegression.from_formula(formula, data, se=1)
    return model.fit(cov_type="knapp-hartung", tau2=0)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_means_differences_and_tests_are_emmeanss(case):
    res = pickle.loads(pickle.dumps(as_lm(case["formula"])))
    means = res.marginal_means(case["factor"], by=case["by"])
    ours = means.summary_frame()[["estimate", "std_err"]]
    assert_allclose(ours, np.array(case["means"], float)[:, :2], rtol=1e-8)
    ours = means.pairwise()[["estimate", "std_err", "pvalue"]]
    assert_allclose(ours, np.array(case["pairs"], float), rtol=1e-6)
    theirs = {term: test for term, test in case["tests"].items() if term != "(confounded)"}
    tests = res.term_tests()
    assert set(tests.index) == set(theirs)
    assert_allclose(tests.loc[list(theirs), ["df_num", "pvalue"]], list(theirs.values()), rtol=1e-6)


@pytest.mark.parametrize("formula", ["yi ~ x + site * feed", "yi ~ C(feed, contr.sum) * site + x"])
def test_no_answer_depends_on_coding_or_units(formula):
    data = DATA[::-1].assign(x=1e6 * DATA["x"] + 1e9)
    ours, theirs = as_lm(formula, data), as_lm("yi ~ feed * site + x")
    tables = [res.marginal_means("feed", by="site").against("b") for res in (ours, theirs)]
    assert_allclose(*tables, rtol=1e-6)
    assert tables[0]["estimate"].isna().sum() == 2
    assert_allclose(*(np.sort(res.term_tests()["pvalue"]) for res in (ours, theirs)), rtol=1e-6)


def test_nested_cells_need_no_more_rows_than_they_have_coefficients():
    data = DATA.groupby("pen").head(2)
    res = ebglm.EBVarianceWLS.from_formula("yi ~ feed / pen", data).fit()
    expected = data.groupby(["feed", "pen"])["yi"].mean().groupby("feed").mean()
    assert_allclose(res.marginal_means("feed").summary_frame()["estimate"], expected)


def test_what_cannot_be_estimated_is_refused():
    res = as_lm("yi ~ feed * site")
    assert_allclose(res.predict(DATA), DATA.groupby("pen")["yi"].transform("mean"))
    with pytest.raises(ValueError, match="The cell is empty in row"):
        res.predict({"feed": "a", "site": "n"})
    with pytest.raises(ValueError, match="use marginal_means"):
        res.t_test_pairwise("feed")
    with pytest.raises(ValueError, match="needs an empty cell"):
        plots.comparisons(res.marginal_means("site"))
    with pytest.raises(ValueError, match="needs an empty cell"):
        as_lm("yi ~ feed / pen").marginal_means("feed", at={"pen": DATA["pen"].unique()}).pairwise()
    with pytest.raises(ValueError, match="write a / b"):
        as_lm("yi ~ feed + pen")
