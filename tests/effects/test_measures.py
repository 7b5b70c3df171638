"""Every measure against metafor's stored output, and what all of them promise."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from tests.effects.designs import errors_in_a_fit
from tests.support import peer

pytestmark = pytest.mark.filterwarnings("ignore:No estimate|The counts are sparse|The quantiles")

TABLES = {"treated": {"events": "a", "total": "n1"}, "control": {"events": "c", "total": "n2"}}
RATES = {"treated": ("a", "t1"), "control": ("c", "t2")}
SAMPLE = {"mean": "m1", "sd": "sd1", "size": "n1"}
MEANS = {"treated": SAMPLE, "control": ("m2", "sd2", "n2")}
FIVE = {
    "minimum": "min",
    "q1": "q1",
    "median": "median",
    "q3": "q3",
    "maximum": "max",
    "size": "n1",
}
PAIRS = {"before": ("m0", "sd0"), "after": ("m1", "sd1"), "correlation": "r", "size": "n1"}


def measures(function, names, **columns):
    return {key: partial(function, **columns, measure=name) for key, name in names.items()}


def partial_correlations(data, **options):
    return ebglm.correlations(data, tvalue="t", nobs="n1", controls=data["preds"] - 1, **options)


def from_limits(data):
    limits = {"lower": "lower", "upper": "upper", "alpha": 1 - data["level"] / 100}
    return ebglm.reported_estimates(data, estimate="ratio", **limits, measure="ratio")


# Under metafor's names.
MEASURES = {
    "OR": partial(ebglm.log_odds_ratios, **TABLES, method="if-empty"),
    "PETO": partial(ebglm.log_odds_ratios, **TABLES, method="peto"),
    "RR": partial(ebglm.log_risk_ratios, **TABLES),
    **measures(ebglm.risk_differences, {"RD": "risk", "PBIT": "probit"}, **TABLES),
    **measures(ebglm.rate_contrasts, {"IRR": "log-ratio", "IRD": "difference"}, **RATES),
    **measures(
        ebglm.single_proportions,
        {"PLO": "logit", "PLN": "log", "PR": "proportion"},
        **TABLES["treated"],
    ),
    **measures(ebglm.single_rates, {"IRLN": "log", "IR": "rate"}, events="a", exposure="t1"),
    "MD": partial(ebglm.mean_differences, **MEANS),
    "SMD": partial(ebglm.hedges_g, **MEANS),
    "ROM": partial(ebglm.log_response_ratios, **MEANS),
    **measures(ebglm.single_means, {"MN": "mean", "MNLN": "log", "SMN": "standardized"}, **SAMPLE),
    **measures(ebglm.paired_changes, {"MC": "difference", "ROMC": "log-ratio"}, **PAIRS),
    **measures(
        ebglm.paired_changes, {"SMCR": "standardized", "SMCC": "change-standardized"}, **PAIRS
    ),
    "ZCOR": partial(ebglm.fisher_z, correlation="r", nobs="n1"),
    "COR": partial(ebglm.correlations, correlation="r", nobs="n1", measure="correlation"),
    **measures(partial_correlations, {"ZPCOR": "z", "PCOR": "correlation"}),
    "SPCOR": partial(partial_correlations, r2="r2", measure="semipartial"),
    **measures(
        ebglm.reliabilities,
        {"ABT": "bonett", "AHW": "hakstian-whalen", "ARAW": "alpha"},
        cronbach="cronbach",
        items="items",
        nobs="n1",
    ),
    "limits": from_limits,
    "pvalue": partial(ebglm.reported_estimates, estimate="ratio", pvalue="p", measure="ratio"),
    "MN from quantiles": partial(ebglm.single_means, **FIVE, symmetric=True),
    "SMD from quantiles": partial(ebglm.hedges_g, **MEANS | {"treated": FIVE}, symmetric=True),
}
# Here metafor adds 1/2 to a study with an empty cell, and ebglm leaves the estimate unbiased.
UNCORRECTED = {
    "RD": "a / n1 - c / n2",
    "IRD": "a / t1 - c / t2",
    "PR": "a / n1",
    "IR": "a / t1",
}
REVIEWS = ["small", "middling", "large"]


@pytest.mark.parametrize("review", REVIEWS)
@pytest.mark.parametrize("name", MEASURES)
def test_estimates_and_textbook_errors_are_metafors(name, review):
    values, data = peer(f"review_{review}")
    expected, found = pd.DataFrame(values["sizes"][name]), MEASURES[name](data)
    if name in UNCORRECTED:
        expected["yi"] = expected["yi"].where(data.eval("a * c > 0"), data.eval(UNCORRECTED[name]))
    assert_allclose(found["estimate"], expected["yi"], rtol=1e-9, atol=1e-12)
    assert_allclose(found["raw_se"] ** 2, expected["vi"], rtol=1e-9)
    assert (found["se"].isna() == (found["reason"] != "")).all()


@pytest.mark.parametrize("name", MEASURES)
def test_a_row_of_gaps_and_the_order_of_rows_change_no_other(name):
    data = peer("review_middling")[1]
    found = MEASURES[name](data.reindex([8, 3, 99, 5, 0, 7, 1, 6, 2, 4]))
    assert found.loc[99, "reason"] == "missing value"
    assert_allclose(found["se"].drop(99).sort_index(), MEASURES[name](data)["se"], rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in MEASURES if "quantiles" not in name])
def test_a_row_depends_on_its_study_alone(name):
    data = peer("review_middling")[1]
    pd.testing.assert_frame_equal(MEASURES[name](data[2:4]), MEASURES[name](data)[2:4], rtol=1e-12)


@pytest.mark.parametrize("name", [name for name in MEASURES if "quantiles" not in name])
def test_lone_and_huge_studies_keep_their_own_errors(name):
    data = peer("review_large")[1]
    lone = MEASURES[name](data[:1])
    assert_allclose(errors_in_a_fit(lone), lone["raw_se"], rtol=1e-12)
    data[["n1", "n2", "a", "c", "t1", "t2"]] *= 10**4
    huge = MEASURES[name](data.assign(t=100 * data["t"]))
    assert_allclose(huge["se"], huge["raw_se"], rtol=0.02)


@pytest.mark.parametrize("name", MEASURES)
def test_wild_studies_get_a_positive_error_or_a_reason(name):
    rng = np.random.default_rng(0)
    for k in (2, 3, 5, 40, 40, 40):
        sizes = np.floor(10 ** rng.uniform(0, rng.uniform(1, 9), (2, k))) - 1
        data = peer("review_small")[1].sample(k, replace=True, random_state=rng)
        data = data.assign(n1=sizes[0], n2=sizes[1], t1=sizes[0] * 0.7, t2=sizes[1] * 1e-3)
        data["a"], data["c"] = np.round(sizes * rng.beta(0.2, 0.2, (2, k)))
        for column in ("m1", "m2", "m0", "sd1", "sd2", "sd0"):
            data[column] = rng.lognormal(0, 6, k) * (rng.random(k) < 0.9)
        data["r"], data["cronbach"] = np.tanh(rng.normal(0, 9, k)), 1 - rng.lognormal(-2, 4, k)
        data["t"] = np.sqrt(np.maximum(sizes[0] - 4, 0) * data["r2"] / (1 - data["r2"])) / 2
        found = MEASURES[name](data)
        usable = found[found["reason"] == ""]
        assert np.isfinite(usable[["estimate", "se", "raw_se"]].to_numpy()).all()
        assert (usable[["se", "raw_se"]].to_numpy() > 0).all()
        assert usable.empty or (errors_in_a_fit(usable) > 0).all()


@pytest.mark.parametrize("review", REVIEWS)
@pytest.mark.parametrize("measure", ["odds-ratio", "risk-ratio", "risk-difference", "peto"])
def test_pooled_tables_are_metafors(measure, review):
    values, data = peer(f"review_{review}")
    expected = pd.Series(values["pooled"][measure])
    found = ebglm.mantel_haenszel(data, **TABLES, measure=measure)
    assert_allclose(found[expected.index], expected, rtol=1e-9, atol=1e-12)


def test_one_pooled_table_is_the_table_itself():
    data = peer("review_middling")[1]
    pooled, own = ebglm.mantel_haenszel(data, **TABLES, subset=[2]), MEASURES["OR"](data).loc[2]
    assert_allclose([pooled.estimate, pooled.std_err], [own["estimate"], own["raw_se"]])
    assert np.isnan(pooled.q_pvalue)


def test_pooling_says_what_it_leaves_out_and_refuses_an_infinite_ratio():
    data = peer("review_middling")[1]
    damaged = data.assign(a=data["a"].mask(data.index == 1))
    damaged.loc[4, ["c", "n2"]] = 0
    with pytest.warns(ebglm.EBWarning, match="Left out rows 1, 4"):
        found = ebglm.mantel_haenszel(damaged, **TABLES)
    assert_allclose(found, ebglm.mantel_haenszel(data.drop([1, 4]), **TABLES))
    with pytest.raises(ValueError, match="'a' is missing in row 1"):
        ebglm.mantel_haenszel(damaged, **TABLES, missing="raise")
    with pytest.raises(ValueError, match="no finite risk-ratio"):
        ebglm.mantel_haenszel(data.assign(a=0), **TABLES, measure="risk-ratio")


@pytest.mark.parametrize("name", ["PLO", "IRLN", "IRR"])
def test_few_events_name_the_exact_model(name):
    with pytest.warns(ebglm.EBWarning) as caught:
        MEASURES[name](peer("review_small")[1])
    assert "with EBGLM, which is exact" in str(caught[0].message)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("PLO", {"a": 500}, "'a' exceeds 'n1'"),
        ("PLO", {"a": 0.31}, "'a' is a proportion"),
        ("IRLN", {"t1": 0}, "'a' is not 0, though 't1' is"),
        ("IRR", {"t2": -1}, "'t2' is negative"),
        ("MC", {"r": 60}, "'r' is outside -1 to 1"),
        ("ABT", {"cronbach": 85}, "'cronbach' exceeds 1"),
        ("ABT", {"items": 2.5}, "'items' is fractional"),
        ("SPCOR", {"r2": 45}, "'r2' is 1 or more"),
        ("limits", {"ratio": 50}, "'ratio' is not between 'lower' and 'upper'"),
        ("limits", {"level": 5}, "is outside 0 to 0.5"),
        ("limits", {"lower": -0.2}, "'lower' is negative.*measure=\"difference\""),
        ("pvalue", {"p": 3}, "'p' exceeds 1"),
        ("pvalue", {"p": "<0.001"}, "'p' must hold numbers"),
        ("MN from quantiles", {"q3": 0}, "'q3' is below a lower quantile"),
    ],
)
def test_impossible_data_are_refused(name, change, message):
    with pytest.raises(ValueError, match=message):
        MEASURES[name](peer("review_middling")[1].assign(**change))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(ebglm.correlations, nobs="n1"), "Give correlation="),
        (partial(ebglm.correlations, nobs="n1", tvalue="t", r2="r2"), "go together"),
        (partial(MEASURES["pvalue"], pvalue=None), "Give se="),
        (partial(MEASURES["pvalue"], lower="lower"), "both lower= and upper="),
        (partial(ebglm.single_means, size="n1", median="median"), "needs a size, with"),
        (partial(ebglm.single_means, size="n1", median="median", q1="q1"), "needs a size, with"),
        (partial(MEASURES["MD"], treated=FIVE | {"n": "n1"}), "Each treated sample needs"),
        (partial(MEASURES["MC"], before="m0"), "before must be"),
    ],
)
def test_incomplete_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(peer("review_middling")[1])
