import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.stats import meta_analysis

import ebglm
from tests.support import peer, published

SMOKING = ebglm.datasets.load("smoking")
CASES, CONTROLS = ("case_smokers", "case_nonsmokers"), ("control_smokers", "control_nonsmokers")
COUNTS = {"treated": ("a", "b"), "control": ("c", "d")}
MEANS = {"treated": ("m1i", "sd1i", "n1i"), "control": ("m2i", "sd2i", "n2i")}
STUDIES = pd.DataFrame(
    {
        "m1i": [55.0, 27],
        "sd1i": [47.0, 7],
        "n1i": [155, 4],
        "m2i": [75.0, 29],
        "sd2i": [64.0, 4],
        "n2i": [156, 3],
    }
)
FROM_TABLES = [ebglm.log_odds_ratios, ebglm.log_risk_ratios, ebglm.risk_differences]


def tables(*rows):
    return pd.DataFrame(rows, columns=list("abcd"))


def test_table_7():
    odds = ebglm.log_odds_ratios(SMOKING, treated=CASES, control=CONTROLS, method="cox")
    table = published("mariotto_table7").query("quantity in ('z', 'sd')")
    assert len(table) == 28
    for row in table.itertuples():
        value = odds.loc[int(row.study), {"z": "estimate", "sd": "raw_se"}[row.quantity]]
        assert value == pytest.approx(row.recomputed, abs=1e-6)
        assert (abs(value - row.printed) <= row.tolerance) == (row.status == "agrees")


@pytest.mark.parametrize(
    ("method", "mean", "tau2", "digits"),
    [("cox", 1.6933, 0.40754, 5), ("add-half", 1.578, 0.364, 3)],
)
def test_smoking_analysis(method, mean, tau2, digits):
    odds = ebglm.log_odds_ratios(SMOKING, treated=CASES, control=CONTROLS, method=method)
    results = ebglm.EBNormalRegression.from_formula("estimate ~ 1", odds, se="raw_se").fit()
    assert round(results.tau2, digits) == tau2
    assert results.params.iloc[0] == pytest.approx(mean, abs=5e-4)


@pytest.mark.parametrize(
    ("name", "compute"),
    [
        (
            "trials_mean",
            lambda d: ebglm.log_risk_ratios(d, treated=("tpos", "tneg"), control=("cpos", "cneg")),
        ),
        (
            "even_mean",
            lambda d: ebglm.risk_differences(d, treated=("tpos", "tneg"), control=("cpos", "cneg")),
        ),
        ("stays_mean", lambda d: ebglm.mean_differences(d, **MEANS)),
        ("correlations_controls", lambda d: ebglm.fisher_z(d, correlation="ri", nobs="ni")),
    ],
)
def test_against_metafor(name, compute):
    data = peer(f"meta_{name}")[1]
    sizes = compute(data)
    assert_allclose(sizes.estimate, data.yi, rtol=1e-12, atol=1e-15)
    assert_allclose(sizes.raw_se**2, data.vi, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "statistic"),
    list(zip(FROM_TABLES, ["odds-ratio", "risk-ratio", "diff"], strict=True)),
)
def test_against_statsmodels(function, statistic):
    data = tables((3, 40, 9, 31), (0, 20, 4, 18), (12, 0, 5, 5))
    options = {} if statistic == "diff" else {"method": "if-empty"}
    with pytest.warns(ebglm.EBWarning, match="sparse"):
        sizes = function(data, **COUNTS, **options)
    a, b, c, d = data.to_numpy().T + np.array([0, 0.5, 0.5])
    estimate, variance = meta_analysis.effectsize_2proportions(a, a + b, c, c + d, statistic)
    if statistic == "diff":
        estimate = data.a / (data.a + data.b) - data.c / (data.c + data.d)
    assert_allclose(sizes.estimate, estimate)
    assert_allclose(sizes.raw_se**2, variance)


def test_hedges_g_is_unbiased_in_tiny_studies():
    rng = np.random.default_rng(0)
    one, two = rng.normal(1.5, 1, (200_000, 4)), rng.normal(0, 1, (200_000, 3))
    arms = [
        (x.mean(axis=1), x.std(axis=1, ddof=1), np.full(len(x), x.shape[1])) for x in (one, two)
    ]
    g = ebglm.hedges_g(pd.DataFrame(index=range(len(one))), treated=arms[0], control=arms[1])
    assert g.estimate.mean() == pytest.approx(1.5, abs=0.008)
    assert_allclose(g.raw_se**2, 1 / 4 + 1 / 3 + g.estimate**2 / 14)


def test_hedges_g_by_hand():
    correction = special.gamma(2.5) / special.gamma(2) / np.sqrt(2.5)
    expected = correction * -2 / np.sqrt((3 * 49 + 2 * 16) / 5)
    assert ebglm.hedges_g(STUDIES, **MEANS).estimate[1] == pytest.approx(expected)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_means_follow_their_units(unit):
    moved = STUDIES.copy()
    moved[["m1i", "m2i"]] += 1000
    moved[["m1i", "m2i", "sd1i", "sd2i"]] *= unit
    for function, factor in [(ebglm.mean_differences, unit), (ebglm.hedges_g, 1)]:
        got, expected = (
            function(d, **MEANS)[["estimate", "se", "raw_se"]] for d in (moved, STUDIES)
        )
        assert_allclose(got, factor * expected)


@pytest.mark.filterwarnings("ignore:No estimate|The counts are sparse")
@pytest.mark.parametrize("function", FROM_TABLES)
def test_swapping_the_arms_changes_only_the_sign(function):
    data = tables(*np.random.default_rng(1).integers([0, 1, 0, 1], 4, (50, 4))).astype("int8") * 40
    forward = function(data, **COUNTS)
    backward = function(data, treated=("c", "d"), control=("a", "b"))
    assert_allclose(backward.estimate, -forward.estimate, atol=1e-14)
    assert_allclose(backward.se, forward.se)
    assert (forward.se.dropna() > 0).all()


@pytest.mark.parametrize("function", FROM_TABLES)
def test_rows_without_an_estimate_stay(function):
    data = tables((1, 2, 3, 4), (0, 0, 3, 4), (1, None, 3, 4)).astype("Int64").set_axis(list("xxy"))
    before = data.copy()
    with pytest.warns(ebglm.EBWarning, match="No estimate for rows 'x', 'y'") as caught:
        sizes = function(data, **COUNTS)
    assert caught[0].filename == __file__
    assert sizes.reason.tolist() == ["", "an arm has no subjects", "missing value"]
    assert sizes.estimate.isna().tolist() == sizes.se.isna().tolist() == [False, True, True]
    pd.testing.assert_frame_equal(sizes[list("abcd")], before)
    sizes.iloc[0, -1] = 99
    pd.testing.assert_frame_equal(data, before)


def test_other_reasons():
    with pytest.warns(ebglm.EBWarning):
        z = ebglm.fisher_z({"r": [1, 0.2, 0.3], "n": [9, 3, 4]}, correlation="r", nobs="n")
    assert z.reason.tolist() == ["perfect correlation", "too few subjects", ""]
    for function in (ebglm.mean_differences, ebglm.hedges_g):
        with pytest.warns(ebglm.EBWarning):
            sizes = function(STUDIES.assign(sd1i=[0, 1], sd2i=[0, 1], n2i=[5, 0]), **MEANS)
        assert sizes.estimate.isna().all()
        assert sizes.reason[0] == "no spread"


def test_a_carried_column_never_hides_a_result():
    once = ebglm.log_odds_ratios(tables((1, 2, 3, 4)), **COUNTS)
    thrice = ebglm.log_risk_ratios(ebglm.risk_differences(once, **COUNTS), **COUNTS)
    assert thrice.columns.is_unique
    assert thrice.estimate[0] == pytest.approx(np.log(7 / 9))
    assert thrice.estimate_data[0] == once.estimate[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ebglm.log_odds_ratios(
                tables((1, 2, 3, 4), (0, 2, 3, 4)), **COUNTS, method="cox"
            ),
            "empty cell in row 1.*add-half.*EBOddsRatioRegression",
        ),
        (lambda: ebglm.log_odds_ratios(tables((1, -2, 3, 4)), **COUNTS), "'b' is negative"),
        (lambda: ebglm.log_risk_ratios(tables((0.2, 9, 0.3, 9)), **COUNTS), "is a proportion"),
        (lambda: ebglm.risk_differences(tables((1, 2, 3, np.inf)), **COUNTS), "'d' is infinite"),
        (lambda: ebglm.log_odds_ratios(tables(("1", 2, 3, 4)), **COUNTS), "'a' must hold numbers"),
        (lambda: ebglm.log_odds_ratios(SMOKING, treated="ab", control=CONTROLS), "tuple of 2"),
        (lambda: ebglm.log_odds_ratios(tables(), **COUNTS, method="exact"), "method must be"),
        (lambda: ebglm.hedges_g(STUDIES.assign(sd2i=-1), **MEANS), "'sd2i' is negative"),
        (lambda: ebglm.hedges_g(STUDIES.assign(n1i=2.37), **MEANS), "mean, sd and size"),
        (lambda: ebglm.fisher_z({"r": [35], "n": [9]}, correlation="r", nobs="n"), "outside -1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
