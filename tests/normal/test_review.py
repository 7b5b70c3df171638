"""Subgroups, cumulative analysis and small-study effects."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.oneway import anova_oneway

import ebglm
from tests.support import PEERS, peer

CASES = peer("review")[0]["cases"]
MEAN = ["estimate", "std_err", "pvalue", "lower", "upper"]
every_case = pytest.mark.parametrize("name", CASES)


def data_of(name):
    return pd.read_csv(PEERS / f"{name}.csv")


def model(data, formula="yi ~ 1"):
    return ebglm.EBNormalRegression.from_formula(formula, data, variance="vi")


@cache
def as_metafor(name, formula="yi ~ 1"):
    return model(data_of(name), formula).fit("reml", "plugin")


def close(ours, theirs, tolerance=1e-6):
    assert_allclose(ours, np.array(theirs, dtype=float), rtol=tolerance, atol=tolerance)


@every_case
def test_shares_and_limits_of_i2(name):
    close(as_metafor(name).shares(), CASES[name]["shares"])
    close(as_metafor(name).heterogeneity()[["i2", "i2_lower", "i2_upper"]], CASES[name]["i2"])


@every_case
def test_the_common_effect_from_one_study_up(name):
    data = data_of(name)
    for k, theirs in zip((1, 2, len(data)), CASES[name]["common"], strict=True):
        res = model(data[:k]).fit(tau2=0)
        ours = [*res.params, *res.bse, *res.heterogeneity()[["q", "i2", "h2"]]]
        close(ours[: 3 if k == 1 else 5], theirs[: 3 if k == 1 else 5])


def test_one_study_has_a_summary_and_a_file_but_no_tau2():
    one = ebglm.EBNormalRegression([0.3], se=[0.1])
    res = one.fit("reml", tau2=0)
    assert_allclose(res.shrunken()[["lower", "upper"]], [stats.norm.interval(0.95, 0.3, 0.1)])
    assert np.isnan(res.tau2_conf_int()).all()
    res.save(file := io.BytesIO(), remove_data=True)
    assert "0.3000" in str(type(res).load(io.BytesIO(file.getvalue())).summary())
    for options in ({}, {"tau2": 0, "cov_type": "knapp-hartung"}):
        with pytest.raises(ValueError, match=r"too few.*fit\(tau2=0\)"):
            one.fit(**options)


@every_case
@pytest.mark.parametrize("tau2", ["separate", "shared"])
def test_subgroups(name, tau2):
    theirs = CASES[name]["subgroups"]
    found = as_metafor(name).subgroups(theirs["by"], tau2)
    columns = [*MEAN, "tau2", "i2", "q"][: len(theirs[tau2][0])]
    close(found.summary_frame()[columns], theirs[tau2])
    close([found.statistic * found.df_num, found.pvalue], theirs[f"{tau2}_test"])


def test_small_subgroups_borrow_tau2_and_larger_ones_are_their_own_fit():
    data, by = data_of("trials"), np.array(CASES["trials"]["subgroups"]["by"])
    table = model(data).fit().subgroups(by).summary_frame()
    assert table["nobs"].tolist() == [1, 2, 5, 5]
    cells = model(data.assign(by=by), "yi ~ 0 + C(by)").fit()
    close(table[MEAN][:2], cells.summary_frame()[MEAN][:2])
    close(table[MEAN][-1:], model(data[by == 3]).fit().summary_frame()[MEAN])


def test_with_negligible_errors_the_subgroup_test_is_welchs():
    rng = np.random.default_rng(0)
    by = np.repeat([0, 1, 2], [4, 9, 6])
    y = rng.normal(by, 1 + by)
    found = ebglm.EBNormalRegression(y, se=1e-4).fit("reml", "knapp-hartung").subgroups(by)
    close(found.pvalue, anova_oneway(y, by, use_var="unequal").pvalue)


@every_case
def test_cumulative(name):
    table = as_metafor(name).cumulative(CASES[name]["order"])
    close(table[[*MEAN, "tau2", "i2", "q"]], CASES[name]["cumulative"])
    assert data_of(name)[CASES[name]["order"]][table.index].is_monotonic_increasing


def test_cumulative_ends_at_the_fit_and_begins_wider_than_the_first_study():
    data = data_of("trials").assign(day=lambda d: pd.to_datetime(d["year"].astype(str)))
    data.loc[3, "yi"] = np.nan
    res = model(data).fit()
    table = res.cumulative("day", transform=np.exp)
    close(table[MEAN][-1:], res.summary_frame(transform=np.exp)[MEAN])
    assert table["std_err"].iloc[0] ** 2 > data["vi"][table.index[0]] + res.tau2 / 2
    pd.testing.assert_frame_equal(res.cumulative(data["year"][::-1], transform=np.exp), table)


@every_case
def test_eggers_test(name):
    case, res = CASES[name], as_metafor(name)
    tests = (
        res.small_study_test(),
        as_metafor(name, f"yi ~ {case['moderator']}").small_study_test(),
        res.model.fit("reml", "knapp-hartung").small_study_test(),
        res.small_study_test(size=case["size"]),
    )
    close([[test.slope, test.statistic, test.pvalue] for test in tests], case["egger"])


@every_case
def test_trim_and_fill(name):
    res = as_metafor(name)
    ours = {
        "L0": res.trim_and_fill(),
        "R0": res.trim_and_fill(estimator="R0"),
        "left": res.trim_and_fill("left"),
        "right": res.trim_and_fill("right"),
        "common": res.model.fit(cov_type="plugin", tau2=0).trim_and_fill(),
    }
    for kind, theirs in CASES[name]["filled"].items():
        assert ours[kind].side == theirs["side"]
        close(ours[kind].filled["estimate"], theirs["filled"], 1e-4)
        close(ours[kind].summary_frame().iloc[0], theirs["mean"], 1e-4)
        close(ours[kind].tau2, theirs["tau2"], 1e-4)


def test_filled_studies_add_no_precision():
    res = model(data_of("clustered")).fit()
    found = max(
        (res.trim_and_fill(side) for side in ("left", "right")), key=lambda f: len(f.filled)
    )
    assert len(found.filled) > 0
    assert (found.bse > res.bse).all()


@every_case
def test_selection_models(name):
    for theirs in CASES[name]["selected"]:
        res = model(data_of(name), theirs["formula"])
        res = res.fit(cov_type="plugin", tau2=0 if theirs["common"] else None)
        found = res.selection_model(theirs["steps"], theirs["alternative"])
        close(found.llf, theirs["llf"])
        close([found.tau2, found.statistic, found.pvalue], [theirs["tau2"], *theirs["test"]], 1e-4)
        close(found.summary_frame(), theirs["mean"], 1e-4)
        close(found.weights().iloc[1:, 1:], theirs["weights"], 1e-4)


def test_selection_limits_agree_with_their_tests_in_any_units():
    data = data_of("weeks")
    found = model(data, "yi ~ weeks").fit().selection_model()
    for term, pvalue in found.pvalues.items():
        assert np.abs(found.conf_int(pvalue).loc[term]).min() < 1e-4 * found.bse[term]
    assert np.abs(found.weights(found.pvalue).iloc[1, -2:] - 1).min() < 1e-4
    scaled = data.assign(yi=-1e6 * data["yi"], vi=1e12 * data["vi"])
    other = model(scaled, "yi ~ weeks").fit().selection_model()
    assert (found.alternative, other.alternative) == ("greater", "less")
    close(-1e-6 * other.conf_int().iloc[:, ::-1], found.conf_int(), 1e-5)
    assert "Test of no selection" in repr(found)


def test_a_selection_model_recovers_what_was_hidden():
    rng, found = np.random.default_rng(1), []
    for _ in range(30):
        se = rng.uniform(0.1, 0.4, 2000)
        y = rng.normal(0.1, np.hypot(0.2, se))
        shown = (y > 1.96 * se) | (rng.random(2000) < 0.25)
        res = ebglm.EBNormalRegression(y[shown], se=se[shown]).fit(cov_type="plugin")
        adjusted = res.selection_model()
        found.append([*adjusted.params, adjusted.weights()["estimate"].iloc[1], *res.params])
    assert_allclose(np.mean(found, axis=0)[:2], [0.1, 0.25], rtol=0.08)
    assert np.min(found, axis=0)[2] > 0.15


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit().subgroups(np.ones(13)), "two or more"),
        (lambda m: m.fit().subgroups(np.arange(13)), "more than one study"),
        (lambda m: m.fit().cumulative(list("abcdefghijklm")), "must hold numbers"),
        (lambda m: m.fit().cumulative([np.nan, *range(12)]), "missing in row 0"),
        (lambda m: m.fit().small_study_test(size=np.ones(13)), "must differ"),
        (lambda m: m.fit().small_study_test(size=np.arange(13)), "not positive in row 0"),
        (lambda m: m.fit().selection_model([0.5, 0.1]), "rising p-values"),
        (lambda m: m.fit().selection_model(0.001, "greater"), "No study has"),
        (lambda m: ebglm.EBNormalRegression(m.endog, se=1).fit().trim_and_fill(), "Give side="),
        (lambda m: m.fit(cov_type="cluster").small_study_test(), "has clusters"),
        (lambda m: as_metafor("trials", "yi ~ year").trim_and_fill(), "constant alone"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(model(data_of("trials")))


def test_a_first_stage_is_tested_on_its_sizes_which_owe_nothing_to_the_estimates():
    rng = np.random.default_rng(0)
    sizes = rng.integers(40, 61, 100)
    means = rng.normal(0.8, np.sqrt(0.12 + 2 / sizes))
    arms = {"treated": (means, 1, sizes), "control": (0, 1, sizes)}
    first = ebglm.hedges_g({"study": np.arange(100)}, **arms)
    assert_allclose(first["effective_size"], sizes / 2)
    res = ebglm.EBNormalRegression.from_formula("estimate ~ 1", first, se="raw_se").fit()
    assert res.small_study_test(size=None).pvalue < 0.001
    assert res.small_study_test().pvalue > 0.05
    tables = ebglm.log_odds_ratios(
        data_of("trials"), treated=("tpos", "tneg"), control=("cpos", "cneg")
    )
    assert_allclose(1 / tables["effective_size"], 1 / tables["n1i"] + 1 / tables["n2i"])


@pytest.mark.parametrize("estimator", ["L0", "R0"])
def test_trim_and_fill_does_not_depend_on_the_order_of_tied_studies(estimator):
    rng = np.random.default_rng(12)
    data = pd.DataFrame({"se": rng.uniform(0.1, 0.6, 15).round(2)})
    data["y"] = (0.1 + 1.5 * data["se"] + rng.normal(0, data["se"])).round(1)
    first, *others = (
        ebglm.EBNormalRegression.from_formula("y ~ 1", rows, se="se")
        .fit()
        .trim_and_fill(estimator=estimator)
        for rows in (data, data[::-1], data.sample(frac=1, random_state=0))
    )
    for other in others:
        pd.testing.assert_frame_equal(other.summary_frame(), first.summary_frame())
        assert_allclose(other.filled, first.filled)


def test_the_summary_gives_remls_tau2_where_many_coefficients_take_most_of_mls():
    rng = np.random.default_rng(0)
    arms = {"study": np.arange(40) // 2, "y": rng.normal(size=40), "se": 0.4}
    for terms, noted in (("C(study)", True), ("1", False)):
        model = ebglm.EBNormalRegression.from_formula(f"y ~ {terms}", arms, se="se")
        note = f"tau2 is {model.fit('reml').tau2:.3g} by"
        assert (note in str(model.fit().summary())) == noted


@pytest.mark.parametrize(
    "y, se",
    [
        ([0.35, 0.25, 0.65, 0.46, 0.49], [0.03, 0.31, 0.44, 0.43, 0.31]),
        ([0.42, -0.02, -0.13, 0.71, 0.06, -0.2], [0.03, 0.38, 0.45, 0.5, 0.2, 0.51]),
    ],
)
def test_selection_cannot_bias_a_trial_that_was_sure_to_be_significant(y, se):
    model = ebglm.EBNormalRegression(y, se=se).fit().selection_model()
    (estimate,), (std_err,), ((lower, upper),) = model.params, model.bse, model.conf_int().values
    assert_allclose([estimate, std_err], [y[0], se[0]], rtol=0.03)
    assert -1 < lower < estimate - 2 * std_err < estimate + 2 * std_err < upper < 2
    assert 0 < model.weights()["lower"].iloc[1] < 10


@pytest.mark.parametrize("errors", ["covariance", "nobs", "df"])
def test_a_saved_fit_has_the_same_test_of_small_studies(errors):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.arange(24) // 3, "n": rng.integers(20, 200, 24)})
    data["a"], data["c"] = rng.binomial(data["n"], [[0.3], [0.2]])
    arms = {"treated": {"events": "a", "total": "n"}, "control": {"events": "c", "total": "n"}}
    table = ebglm.log_risk_ratios(data, **arms)
    given = {"se": "se", errors: "n"}
    if errors == "covariance":
        given = {errors: ebglm.sampling_covariance(table, groups="g", se="se", correlation=0.5)}
    res = ebglm.EBNormalRegression.from_formula("estimate ~ 1", table, **given).fit()
    res.save(file := io.BytesIO())
    loaded = res.load(io.BytesIO(file.getvalue()))
    assert loaded.small_study_test().pvalue == pytest.approx(res.small_study_test().pvalue)


def test_trials_keep_their_own_estimates_under_a_covariance():
    trials = ebglm.datasets.load("pressure")
    errors = ebglm.sampling_covariance(trials, groups="trial", se="se", correlation=0.6)
    formula = "change ~ 0 + outcome + (0 + outcome | trial)"
    res = ebglm.EBNormalRegression.from_formula(formula, trials, covariance=errors).fit()
    table = res.forest_table(term="outcome[systolic]")[:-1]
    own = trials.query("outcome == 'systolic'")
    assert_allclose(table["observed"], own["change"])
    assert_allclose(table["observed_upper"], own["change"] + stats.norm.isf(0.025) * own["se"])
