"""Doses against metafor, Greenland and Longnecker's example, and the covariance of crude ratios."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import ebglm
from tests.network.to_save import doses
from tests.support import PEERS

COFFEE = ebglm.datasets.load("coffee")
NO_RATIOS = {"estimate": None, "se": None}


@pytest.mark.parametrize("fit", ["common", "random"])
def test_the_curve_matches_metafor(fit):
    theirs = pd.read_csv(PEERS / "doses_metafor.csv").set_index("fit").loc[fit]
    res = doses().fit("reml", "plugin", common=fit == "common")
    ours = res.curve(theirs["dose"], reference=2)
    assert_allclose(ours[["estimate", "std_err"]], theirs[["estimate", "std_err"]], atol=1e-5)


def test_crude_rate_ratios_ignore_the_unit_of_time():
    data = COFFEE.assign(cases=COFFEE["cases"].mask(COFFEE.index == 1, 0))
    thousands = data.assign(years=data["years"] / 1000)
    assert_frame_equal(doses(thousands, **NO_RATIOS).contrasts, doses(data, **NO_RATIOS).contrasts)


def test_greenland_and_longneckers_example():
    """Rohan and McMichael's (1988) study of alcohol and breast cancer.

    It is ``cc_ex`` in Crippa's R package dosresmeta, whose manual prints the results below.
    """
    cases, controls = np.array([[165, 74, 90, 122], [172, 93, 96, 90]])
    ratio, low, high = np.log([[1, 0.8, 1.16, 1.57], [1, 0.51, 0.73, 0.99], [1, 1.27, 1.85, 2.51]])
    study = {"study": 1, "cups": [0, 2, 6, 11], "cases": cases, "years": cases + controls}
    study |= {"log_ratio": ratio, "se": (high - low) / 2 / stats.norm.isf(0.025)}
    res = doses(study, measure="odds-ratio", knots=0).fit(common=True)
    assert_allclose(res.curve([1])[["estimate", "std_err"]], [[0.0454, 0.0207]], atol=5e-5)
    ratios = res.curve([1], transform=np.exp)[["estimate", "lower", "upper"]]
    assert_allclose(ratios, [[1.046477, 1.004941, 1.089729]], rtol=0, atol=1e-6)


def test_gaps_and_lone_categories_are_left_out():
    more = COFFEE[:2].assign(study=["Lone", "Cohort 01"], cups=50, log_ratio=[0, np.nan], se=np.nan)
    with pytest.warns(ebglm.EBWarning, match="Left out 1 of the 59 categories"):
        model = doses(pd.concat([more, COFFEE]))
    assert_frame_equal(model.contrasts, doses().contrasts)
    assert_allclose(model.knots, COFFEE["cups"].quantile([0.1, 0.5, 0.9]))


def test_a_blank_category_does_not_stand_in_for_a_lost_reference():
    data = COFFEE.astype({"cases": float})
    data.loc[0, "cases"] = data.loc[2, ["log_ratio", "se"]] = np.nan
    with pytest.warns(ebglm.EBWarning), pytest.raises(ValueError, match=r"reference.*'Cohort 01'"):
        doses(data)


def test_crude_ratios_share_their_references_variance_whatever_the_measure():
    cases, total = np.array([30, 12, 50]), np.array([100, 80, 90])
    odds, risk = cases / (total - cases), cases / total
    parts = {
        "odds-ratio": (odds, 1 / cases + 1 / (total - cases)),
        "risk-ratio": (risk, 1 / cases - 1 / total),
        "rate-ratio": (risk, 1 / cases),
    }
    table = {"cups": [2, 0, 5], "cases": cases, "years": total}
    studies = [
        table | {"study": name, "log_ratio": np.log(x / x[1]), "se": np.sqrt(v + v[1]) * [1, 0, 1]}
        for name, (x, v) in parts.items()
    ]
    data = pd.concat(map(pd.DataFrame, studies), ignore_index=True)
    given, crude = (doses(data, measure="study", **own) for own in ({}, NO_RATIOS))
    assert_frame_equal(given.contrasts, crude.contrasts)
    for model in (given, crude):
        shared = np.diagonal(model.covariance.to_frame(), 1)
        assert_allclose(shared, np.insert([v[1] for _, v in parts.values()], [1, 2], 0))


def test_the_plugin_curve_does_not_depend_on_the_reference_category_the_units_or_the_order():
    crude = doses(**NO_RATIOS).fit("reml", "plugin")
    turned = COFFEE[::-1].assign(cups=100 - 8 * COFFEE["cups"])  # the highest is now the reference
    other = doses(turned, **NO_RATIOS).fit("reml", "plugin")
    places = np.array([0, 1, 3, 7])
    found = other.curve(100 - 8 * places, reference=100 - 8 * 3)
    assert_allclose(found, crude.curve(places, reference=3), atol=1e-5)
    assert (found.iloc[2] == 0).all()


def test_nonlinearity_is_the_gain_in_fit_over_a_line():
    line, spline = (doses(knots=k).fit("ml", "plugin", common=True) for k in (0, [0.5, 2, 4, 6]))
    gain = 2 * (spline.regression.llf - line.regression.llf)
    assert_allclose(spline.test_nonlinearity().statistic, gain)
    assert_allclose(np.diff(spline.curve([6, 8, 10])["estimate"], 2), 0, atol=1e-12)
    with pytest.raises(ValueError, match="no bend"):
        line.test_nonlinearity()


def test_a_saved_fit_gives_its_curve():
    res = doses().fit()
    assert_frame_equal(pickle.loads(pickle.dumps(res)).curve([0, 4]), res.curve([0, 4]))


@pytest.mark.parametrize(
    ("row", "column", "value", "message"),
    [
        (0, "se", 0.1, "one reference category in .* 'Cohort 01'"),
        (0, "log_ratio", 1, "one reference category in .* 'Cohort 01'"),
        (1, "se", 0, "one reference category in .* 'Cohort 01'"),
        (1, "cases", -3, "'cases' is negative in .* 'Cohort 01'"),
        (1, "years", 63, "'cases' exceeds 'years' in .* 'Cohort 01'"),
        (1, "kind", "rate-ratio", "measure varies in .* 'Cohort 01'"),
        (1, "se", -1, "'se' is negative in .* 'Cohort 01'"),
    ],
)
def test_bad_input_is_refused_by_study(row, column, value, message):
    data = COFFEE.assign(kind="odds-ratio")
    data[column] = data[column].mask(data.index == row, value)
    with pytest.raises(ValueError, match=message):
        doses(data, measure="kind")


def test_two_cohorts_under_one_name_do_not_share_a_crude_reference():
    with pytest.raises(ValueError, match=r"dose is given twice in .* 'Cohort 01'"):
        doses(COFFEE.replace({"Cohort 02": "Cohort 01"}), **NO_RATIOS)


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match=r"fit\(common=True\)"):
        doses(COFFEE[COFFEE["study"] < "Cohort 03"]).fit()
    with pytest.raises(ValueError, match="measure must be one of"):
        doses(measure="cc")
    for knots in ([1, 1, 3], -3):
        with pytest.raises(ValueError, match="knots must be 0"):
            doses(knots=knots)


def test_one_study_of_three_categories_has_a_curve_through_its_own_ratios():
    study = COFFEE[:3]
    options = {"dose": "cups", "events": "cases", "total": "years", "measure": "rate-ratio"}
    res = ebglm.EBDoseResponse(study, study="study", **options).fit(common=True)
    logs = np.log(study["cases"] / study["years"])
    assert_allclose(res.curve(study["cups"])["estimate"], logs - logs.iloc[0], atol=1e-9)
