"""A first stage's ``se`` must leave the second stage unbiased, and spare what was right."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from tests.effects import designs

COUNTS = {"treated": ("a", "b"), "control": ("c", "d")}
RATIOS = [ebglm.log_odds_ratios, ebglm.log_risk_ratios]


def tables(function, sizes, risk, **options):
    return partial(designs.tables, function=function, sizes=sizes, risk=risk, **options)


def frame(*rows):
    return pd.DataFrame(rows, columns=list("abcd"))


@pytest.mark.filterwarnings("ignore:No estimate|The counts are sparse")
@pytest.mark.parametrize(
    ("draw", "mean", "tau"),
    [
        (partial(designs.standardised, size=8), 1.5, 0.3),
        (partial(designs.growth, cases=20), 1, 0.25),
        (partial(designs.growth, cases=20, points=8, span=3), 1, 0),
        (partial(designs.differences, sizes=(8, 24), law="lognormal", scales=0.5), 1, 0.3),
        (partial(designs.differences, sizes=(8, 8), law="exponential", stretch=True), 1, 0.3),
        (tables(ebglm.log_odds_ratios, (60, 180), 0.08), 0.6, 0.4),
        (tables(ebglm.log_risk_ratios, (30, 30), 0.3), -0.4, 0.3),
        (tables(ebglm.risk_differences, (60, 180), 0.08), 0.1, 0.04),
        (tables(ebglm.log_risk_ratios, (60, 180), 0.08), -0.4, 0.3),
        (partial(designs.correlations, size=8), 1.2, 0.2),
        (partial(designs.correlations, size=30, measure="correlation"), 0.5, 0.1),
        (partial(designs.reliabilities, size=12, items=8, measure="bonett"), 1.7, 0.3),
        (partial(designs.proportions, size=30, measure="logit"), -1.4, 0.4),
        (partial(designs.rates, exposure=8, measure="log"), 0, 0.3),
        (partial(designs.rate_contrasts, exposures=(8, 24), measure="log-ratio"), -0.3, 0.3),
        (partial(designs.means, size=8, law="exponential"), 1, 0.3),
        (partial(designs.changes, size=10, correlation=0.5, measure="standardized"), 0.8, 0.3),
    ],
)
def test_the_mean_and_the_units_are_covered_where_textbook_errors_fail(draw, mean, tau):
    rng = np.random.default_rng(0)
    truth = mean + tau * rng.normal(size=(150, 100)).clip(-3.5, 3.5)
    firsts = [draw(rng, effects) for effects in truth]
    estimate, raw_se = np.transpose([first[["estimate", "raw_se"]] for first in firsts])
    se = np.transpose([designs.errors_in_a_fit(first) for first in firsts])
    ours, textbook = (ebglm.EBNormalRegression.fit_many(estimate, se=s) for s in (se, raw_se))
    covered = [
        np.mean((lower <= mean) & (mean <= upper))
        for lower, upper in (ours.conf_int(), textbook.conf_int())
    ]
    assert covered[0] > 0.89 and covered[1] < 0.85  # the simulation error is 0.02
    units = ours.shrunken()
    inside = (units["lower"] <= truth.T) & (units["upper"] >= truth.T)
    assert inside.to_numpy()[~np.isnan(estimate)].mean() > 0.92


LARGE = [
    (partial(designs.standardised, size=2000), 1, 0.5),
    (partial(designs.growth, cases=10**5), 1, 0.25),
    (partial(designs.differences, sizes=(10**4, 10**4), law="normal", scales=1), 1, 0.3),
    (tables(ebglm.log_odds_ratios, (10**5, 10**5), 0.1), 0.6, 0.6),
    (tables(ebglm.log_risk_ratios, (10**5, 10**5), 0.1), -0.4, 0.6),
    (tables(ebglm.risk_differences, (10**5, 10**5), 0.1), 0.1, 0),
]


@pytest.mark.parametrize(("draw", "mean", "tau"), LARGE)
def test_large_studies_keep_their_own_errors(draw, mean, tau):
    rng = np.random.default_rng(1)
    first = draw(rng, rng.normal(mean, tau, 12))
    assert_allclose(first.se, first.raw_se, rtol=0.02)
    assert_allclose(designs.errors_in_a_fit(first), first.raw_se, rtol=0.02)


@pytest.mark.parametrize(
    "draw",
    [
        partial(designs.standardised, size=5),
        partial(designs.growth, cases=30),
        partial(designs.differences, sizes=(4, 9), law="exponential"),
        partial(designs.correlations, size=9),
        tables(ebglm.log_odds_ratios, (30, 30), 0.3),
    ],
)
def test_a_lone_study_keeps_its_own_error(draw):
    first = draw(np.random.default_rng(2), np.array([0.9]))
    assert_allclose(designs.errors_in_a_fit(first), first.raw_se, rtol=1e-14)


def test_errors_that_go_with_the_estimates_stay_if_they_bias_nothing():
    data = pd.DataFrame({"sd": np.linspace(1, 4, 30)})
    found = ebglm.mean_differences(data, treated=(10 * data.sd, "sd", 80), control=(0, "sd", 80))
    assert_allclose(designs.errors_in_a_fit(found), found.raw_se, rtol=0.05)


def test_the_error_of_g_ignores_a_studys_own_luck():
    data = pd.DataFrame({"mean": np.linspace(0.4, 1.6, 50)})
    g = ebglm.hedges_g(data, treated=("mean", 1, 8), control=(0, 1, 8))
    assert np.ptp(designs.errors_in_a_fit(g)) < 1e-12
    assert np.ptp(g.se) < 0.005 < 0.05 < np.ptp(g.raw_se)


def test_a_trial_with_four_events_is_no_more_precise_than_four_events_allow():
    large = [(90 + 7 * k, 900, 110 + 5 * k, 880) for k in range(12)]
    found = ebglm.log_risk_ratios(frame(*large, (4, 224, 0, 244)), **COUNTS)
    best_split = np.sqrt(2 / 2.5 - 2 / 237)  # of 4 events and the two halves that are added
    assert found.se[12] > best_split
    fit = partial(ebglm.EBNormalRegression.from_formula, "estimate ~ 1", se="se")
    whole, rest = fit(found).fit(), fit(found[:12]).fit()
    assert abs(whole.params - rest.params).item() < 0.25 * rest.bse.item()


SKEWED = partial(designs.means, size=8, law="exponential", measure="log")


def test_a_fit_reads_plain_columns_of_its_own_rows(tmp_path):
    table = SKEWED(np.random.default_rng(3), np.linspace(0, 1, 60))
    table.to_csv(tmp_path / "table.csv")
    fit = partial(ebglm.EBNormalRegression.from_formula, "estimate ~ 1", se="se")
    whole = fit(table).fit()
    assert "draw on each other" in str(whole.summary())
    assert_allclose(fit(pd.read_csv(tmp_path / "table.csv")).fit().shrunken(), whole.shrunken())
    assert_allclose(fit(table, subset=table.study < 20).variance, fit(table[:20]).variance)
    assert_allclose(fit(table[["estimate", "se"]]).variance, table.se**2)
    assert_allclose(fit(table, df=np.inf).variance, whole.model.variance)
    assert not np.allclose(whole.model.variance, table.se**2, rtol=0.1)


def test_a_users_own_column_called_spread_is_left_alone():
    data = frame(*[(k, 60 - k, 14 - k, 40) for k in range(2, 12)])
    plain, named = (ebglm.log_odds_ratios(d, **COUNTS) for d in (data, data.assign(spread="wide")))
    assert_allclose(designs.errors_in_a_fit(named), designs.errors_in_a_fit(plain))


def test_scored_rows_borrow_from_the_fitted_ones():
    table = SKEWED(np.random.default_rng(3), np.linspace(0, 1, 30))
    results = ebglm.EBNormalRegression.from_formula("estimate ~ 1", table, se="se").fit()
    shrunken = partial(results.shrunken, interval="plugin")
    assert_allclose(shrunken(data=table[:3]), shrunken()[:3])
    own = table[["estimate", "se"]][:3]
    assert_allclose(shrunken(data=own).weight, results.tau2 / (results.tau2 + own.se**2))


@pytest.mark.parametrize("function", RATIOS)
def test_tables_without_events_get_no_ratio_and_change_no_other(function):
    rows = [(k, 60 - k, 14 - k, 40) for k in range(2, 12)]
    with pytest.warns(ebglm.EBWarning, match="No estimate for row 10: no events in either arm"):
        found = function(frame(*rows, (0, 300, 0, 100)), **COUNTS)
    assert found.loc[10, ["estimate", "se", "raw_se"]].isna().all()
    assert_allclose(found.se[:10], function(frame(*rows), **COUNTS).se)


def test_which_measures_exist_at_the_extremes():
    everyone, no_one = frame((9, 0, 4, 0)), frame((0, 9, 0, 4))
    for method in ("add-half", "cox"):
        with pytest.warns(ebglm.EBWarning, match="only events in both arms"):
            assert ebglm.log_odds_ratios(everyone, **COUNTS, method=method).estimate.isna().all()
    assert abs(ebglm.log_risk_ratios(everyone, **COUNTS).estimate[0]) < 0.1
    assert ebglm.risk_differences(no_one, **COUNTS).estimate[0] == 0


@pytest.mark.parametrize("function", [*RATIOS, ebglm.risk_differences])
def test_sparse_tables_name_the_exact_model(function):
    data = frame((0, 50, 2, 48), (1, 49, 0, 50), *[(3, 47, 5, 45)] * 8)
    assert function(data, **COUNTS).se.notna().all()
    with pytest.warns(ebglm.EBWarning, match=r"sparse.*rows 0, 1.*EBOddsRatioRegression"):
        function(data[:5], **COUNTS)


@pytest.mark.filterwarnings("ignore:No estimate|The counts are sparse")
@pytest.mark.parametrize("function", [*RATIOS, ebglm.risk_differences])
@pytest.mark.parametrize("seed", range(10))
def test_extreme_tables_get_positive_errors(function, seed):
    rng = np.random.default_rng(seed)
    cells = np.floor(10 ** rng.uniform(-1, rng.uniform(0.5, 12, 4), (40, 4)))
    found = function(frame(*cells), **COUNTS).query("reason == ''")
    assert len(found) > 2 and (np.isfinite(found.se) & (found.se > 0)).all()


def test_subgroups_that_the_formula_names_keep_their_own_spread():
    rng, sd, found = np.random.default_rng(0), np.repeat([1.0, 4.0], [30, 10]), []
    for _ in range(20):
        rows = (rng.normal(size=(40, 50)) + 0.5) * sd[:, None]
        data = pd.DataFrame({"m": rows.mean(axis=1), "s": rows.std(axis=1, ddof=1), "n": 50})
        table = ebglm.single_means(data, mean="m", sd="s", size="n").assign(wide=sd > 1)
        model = ebglm.EBNormalRegression.from_formula("estimate ~ wide", table, se="se")
        found.append(model.variance / (sd**2 / 50))
    assert_allclose(np.mean(found, axis=0).reshape(4, 10).mean(axis=1), 1, atol=0.1)


def test_subgroups_that_the_formula_names_keep_their_own_risks():
    rng, risk = np.random.default_rng(0), np.repeat([0.05, 0.3], [30, 10])
    data = pd.DataFrame({"x": rng.binomial(200, risk), "n": 200})
    table = ebglm.single_proportions(data, events="x", total="n", measure="proportion")
    model = ebglm.EBNormalRegression.from_formula(
        "estimate ~ high", table.assign(high=risk > 0.1), se="se"
    )
    assert_allclose(model.variance, risk * (1 - risk) / 200, rtol=0.25)
