"""The paragraph for a paper says what the fit did, and nothing that it did not."""

import re

import pytest

import ebglm
from tests.test_contract import MODELS, every_regression, fitted, reloaded, simulate


@every_regression
def test_every_work_that_is_cited_is_listed_and_a_file_without_data_says_the_same(kind):
    res = MODELS[kind]("x", simulate(kind)[0]).fit()
    paragraph, _, *listed = res.methods().split("\n")
    cited = set(re.findall(r"\(([A-Z][^()]*, \d{4})\)", paragraph))
    assert cited == {line.split(". ")[0] for line in listed} != set()
    assert res.model.formula in paragraph and "by maximum likelihood" in paragraph
    assert res.methods() == reloaded(res, remove_data=True).methods()


@pytest.mark.parametrize(
    ("kind", "options", "said", "unsaid"),
    [
        ("normal", {"method": "dl", "cov_type": "knapp-hartung"}, "Knapp", "likelihood"),
        ("normal", {"tau2": 0}, "fixed at 0", "likelihood"),
        ("mixture", {}, "100% of the prior was a mixture", "raised"),
        ("three levels", {"method": "reml"}, "cluster-robust one by study", "mixture"),
        ("three levels", {"cov_type": "plugin"}, "large-sample", "raised"),
        ("variance", {"between": False, "method": "limma"}, "'limma'", "random effects"),
        ("variance", {"method": "moments"}, "restricted maximum", "link"),
        ("rows", {"dispersion": 2}, "overdispersion", "Poisson"),
        ("odds", {}, "widened", "allowed to depend"),
        ("odds", {"baseline": False}, "hypergeometric", "overall risk"),
    ],
)
def test_it_follows_the_options(kind, options, said, unsaid):
    text = fitted(kind).model.fit(**options).methods()
    assert said in text and unsaid not in text


def test_it_says_whether_a_reviews_errors_were_borrowed():
    arms = ("case_smokers", "case_nonsmokers"), ("control_smokers", "control_nonsmokers")
    odds = ebglm.log_odds_ratios(ebglm.datasets.load("smoking"), treated=arms[0], control=arms[1])
    for se, said in (("se", "typical effect"), ("raw_se", "taken as given")):
        model = ebglm.EBNormalRegression.from_formula("estimate ~ 1", odds, se=se)
        assert said in model.fit().methods()


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({"between": False}, "moderated", "shrunk"),
        ({"estimator": "sample-variance"}, "own sample variance", "moderated"),
        ({"prior_df": float("inf")}, "pooled, as asked", "moderated"),
    ],
)
def test_the_variance_model_says_only_what_it_did(options, said, unsaid):
    model = ebglm.EBVarianceWLS.from_formula(
        "diameter ~ 1", ebglm.datasets.load("gear"), groups="batch"
    )
    text = model.fit(**options).methods()
    assert said in text and unsaid not in text


@pytest.mark.parametrize("se", ["se", "raw_se"])
def test_a_file_keeps_the_sizes_for_eggers_test(se):
    arms = {"treated": ("case_smokers", "case_nonsmokers")}
    arms["control"] = "control_smokers", "control_nonsmokers"
    table = ebglm.log_odds_ratios(ebglm.datasets.load("smoking"), **arms)
    res = ebglm.EBNormalRegression.from_formula("estimate ~ 1", table, se=se).fit()
    assert repr(reloaded(res).small_study_test()) == repr(res.small_study_test())
