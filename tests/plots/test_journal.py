"""The forest that journals print, against metafor and lme4."""

import itertools
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats

import ebglm
from ebglm import plots
from ebglm.inference.studies import ESTIMATE, OBSERVED
from tests.plots.drawn import artist, points, printed, same, texts
from tests.plots.test_common import written
from tests.support import PEERS, peer

THEIRS, TABLES = peer("journal")
PEOPLE = pd.read_csv(PEERS / "journal_people.csv")
ARMS = {"treated": {"events": "a", "total": "n1"}, "control": {"events": "c", "total": "n0"}}
COLUMNS = {"$Drug$": {"Events": "a", "Total": "n1"}, "A long name of an arm": {"Events": "c"}}


def of_kind(table, kind):
    return table[table["kind"] == kind]


def notes(fig):
    return texts(fig.findobj(lambda item: item.get_gid() == "note"))


@cache
def exact():
    return ebglm.EBOddsRatioRegression.from_formula("~ 1", TABLES, **ARMS).fit(cov_type="plugin")


@pytest.mark.parametrize("measure", THEIRS["common"])
def test_a_common_effect_has_metafors_rows(measure):
    theirs, res = THEIRS["common"][measure], ebglm.mantel_haenszel(TABLES, **ARMS, measure=measure)
    table = res.forest_table(subgroups="late")
    units, own = of_kind(table, "unit").sort_index(), np.array(theirs["own"], float)
    if measure == "risk-difference":  # to which metafor adds 1/2 where a cell is empty
        same(units["observed"], TABLES.eval("a / n1 - c / n0"))
        own += (units["observed"].to_numpy() - own[:, 0])[:, None] * (TABLES[["a"]].to_numpy() == 0)
    same(units[OBSERVED], own)
    same(units["share"], theirs["weights"])
    same(of_kind(table, "subgroup")[ESTIMATE], theirs["subgroups"])
    same(of_kind(table, "mean")[ESTIMATE], [theirs["whole"]])


def test_a_common_effect_prints_its_tests_and_stays_a_series():
    theirs, res = THEIRS["common"]["peto"], ebglm.mantel_haenszel(TABLES, **ARMS, measure="peto")
    fig = plots.forest(res, subgroups="late", transform=np.exp)
    assert f"z = {theirs['z']:.2f}" in notes(fig)[-2]
    assert f"Q = {stats.chi2.isf(theirs['between'], 1):.2f} on 1 df" in notes(fig)[-1]
    assert printed(fig, "Estimate [95% CI]").count("Not estimable") == 1
    assert b"ebglm" not in pickle.dumps(res)
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(res)), res.copy())


def test_the_whole_figure():
    options = {"columns": COLUMNS, "totals": ["Events"], "subgroups": "late", "transform": np.exp}
    common = ebglm.mantel_haenszel(TABLES[::-1], **ARMS)
    fig = plots.forest(exact(), common=common, favours=("$a$", "Control"), **options)
    theirs, table = THEIRS["common"]["odds-ratio"], exact().forest_table(common=common, **options)
    same(artist(fig, "common").get_xy()[[1, 0, 2], 0], np.exp(theirs["whole"]))
    same(artist(fig, "mean").get_xy()[[0, 2], 0], np.exp(exact().conf_int().iloc[0]))
    same(of_kind(table, "common subgroup")[ESTIMATE], np.exp(theirs["subgroups"]))
    same(of_kind(table, "unit").sort_index()["common_share"], theirs["weights"])
    totals = table.loc[table["kind"] != "unit", "$Drug$ Events"].dropna()
    assert totals.tolist() == [*TABLES.groupby("late")["a"].sum(), TABLES["a"].sum()]
    assert (
        printed(fig, "Total") == TABLES.sort_values("late", kind="stable")["n1"].map(str).tolist()
    )
    assert f"I² = {THEIRS['exact']['odds']:.0f}%" in notes(fig)[-3]
    assert written(fig) >= {"$Drug$", "$a$"}

    ax = fig.axes[0]
    fig.draw_without_rendering()
    shown = [*ax.texts, *ax.get_yticklabels(), ax.xaxis.label, *ax.get_legend().get_texts()]
    boxes = [Text.get_window_extent(text).padded(-1) for text in shown if text.get_text()]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    left, right = (a.get_window_extent() for a in fig.findobj(lambda a: a.get_gid() == "favours"))
    assert left.x1 < ax.transData.transform((1, 0))[0] < right.x0


def test_a_common_effect_is_sorted_by_its_tables_and_has_a_line_of_no_effect():
    res = ebglm.mantel_haenszel(TABLES, **ARMS)
    own = np.array(THEIRS["common"]["odds-ratio"]["own"], float)[:, 0]
    same(of_kind(res.forest_table(sort=True), "unit")["observed"], -np.sort(-own))
    same(artist(plots.forest(res, transform=np.exp), "reference").get_xdata(), [1, 1])
    heights = ebglm.EBNormalRegression.from_formula("y ~ 1", {"y": [170, 175, 181]}, se=2).fit()
    assert plots.forest(heights).axes[0].get_xlim()[0] > 100


def test_what_has_no_events_is_not_estimable():
    empty = TABLES.eval("a + c == 0")
    assert of_kind(exact().forest_table(), "unit")["observed"].isna().tolist() == empty.tolist()
    res, by = ebglm.mantel_haenszel(TABLES, **ARMS), TABLES["late"].astype(str).mask(empty, "none")
    theirs = [*THEIRS["common"]["odds-ratio"]["subgroups"], [np.nan] * 3]
    same(of_kind(res.forest_table(subgroups=by), "subgroup")[ESTIMATE], theirs)
    fig = plots.forest(res, subgroups=by, transform=np.exp)
    assert printed(fig, "Estimate [95% CI]").count("Not estimable") == 2
    assert notes(fig)[-1] == notes(plots.forest(res, subgroups="late"))[-1]
    assert "nan" not in " ".join(notes(fig))


@pytest.mark.filterwarnings("ignore:No estimate", "ignore:The counts are sparse")
def test_a_common_effect_must_be_of_the_same_studies_and_measure():
    def two_stages(data):
        odds = ebglm.log_odds_ratios(data, **ARMS)
        return ebglm.EBNormalRegression.from_formula("estimate ~ 1", odds, se="se").fit()

    data = TABLES.set_axis(["Smith"] * len(TABLES))
    table = two_stages(data).forest_table(common=ebglm.mantel_haenszel(data, **ARMS))
    weights = np.array(THEIRS["common"]["odds-ratio"]["weights"])
    same(of_kind(table, "unit")["common_share"], weights[TABLES.eval("a + c > 0")])
    common = ebglm.mantel_haenszel(TABLES, **ARMS)
    for res in (two_stages(TABLES[:6]), common):
        with pytest.raises(ValueError, match="a fit of the same studies"):
            res.forest_table(common=common)
    swapped = dict(zip(ARMS, reversed(ARMS.values()), strict=True))
    for wrong in (swapped, ARMS | {"measure": "risk-ratio"}, ARMS | {"measure": "risk-difference"}):
        with pytest.warns(ebglm.EBWarning, match="Check its measure= and its arms"):
            exact().forest_table(common=ebglm.mantel_haenszel(TABLES, **wrong))


def test_an_effect_that_interacts_says_where_it_holds():
    model = ebglm.EBVarianceWLS.from_formula("score ~ treated * age + (treated | trial)", PEOPLE)
    fig = plots.forest(model.fit(cov_type="plugin"))
    assert fig.axes[0].get_xlabel() == "Coefficient of treated at age = 0"


def test_the_exact_models_have_metafors_i2_and_subgroups_of_rates():
    model = ebglm.EBGLM.from_formula("a ~ 1", TABLES, family="binomial", trials="n1")
    rates, theirs = model.fit(cov_type="plugin"), THEIRS["exact"]
    assert_allclose(exact().heterogeneity()["i2"], theirs["odds"], rtol=1e-4)
    assert_allclose(rates.heterogeneity()["i2"], theirs["rates"], rtol=1e-4)
    table = rates.forest_table(subgroups="late", common=True)
    assert_allclose(of_kind(table, "subgroup")[ESTIMATE].iloc[1], theirs["late"], rtol=2e-3)
    assert_allclose(of_kind(table, "common")["estimate"], TABLES["a"].sum() / TABLES["n1"].sum())


def test_participants_give_each_trials_effect():
    theirs, terms = THEIRS["participants"], "treated + age + (treated | trial)"
    model = ebglm.EBVarianceWLS.from_formula(
        f"score ~ {terms}", PEOPLE.sample(frac=1, random_state=0)
    )
    table = model.fit("reml", cov_type="plugin", prior_df=np.inf).forest_table()
    same(table[OBSERVED][:6], theirs["score"])
    assert_allclose(table["estimate"][:6], theirs["shrunken"], atol=1e-4)
    assert_allclose(table[ESTIMATE].iloc[6], theirs["whole"], atol=1e-4)

    data = PEOPLE.assign(cured=PEOPLE["cured"].mask(PEOPLE.eval("trial == 6 and treated == 0"), 0))
    formula = "cured ~ 0 + C(trial) + treated + age + (0 + treated | trial)"
    res = ebglm.EBGLM.from_formula(formula, data, family="binomial").fit(cov_type="plugin")
    assert_allclose(res.forest_table()[OBSERVED][:6], [*theirs["cured"][:5], [np.nan] * 3], 1e-4)


def test_a_review_of_100_rows_keeps_its_names_and_its_diamond():
    rng, study = np.random.default_rng(0), np.repeat(np.arange(20), 5)
    data = pd.DataFrame({"study": study + 1990, "y": rng.normal(rng.normal(size=20)[study], 0.4)})
    res = ebglm.EBNormalRegression.from_formula("y ~ 1 + (1 | study)", data, se=0.3).fit()
    fig = plots.forest(res, show="observed", common=True)
    assert printed(fig, "study") == data["study"].map(str).tolist()
    same(artist(fig, "mean").get_xy()[[0, 2], 0], res.conf_int().iloc[0])
    same(
        artist(fig, "common").get_xy()[[0, 2], 0], stats.norm.interval(0.95, data["y"].mean(), 0.03)
    )
    assert "(study) + " in notes(fig)[0]
    same(res.forest_table(term="Intercept")["observed"][:20], data.groupby("study")["y"].mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"totals": ["Events"]}, "totals must list headings"),
        ({"columns": {"Name": list("abcdefghij")}, "totals": "Name"}, "'Name'"),
        ({"favours": "Drug"}, "two texts"),
        ({"term": "Intercept"}, "needs a model with a random term"),
        ({"common": ebglm.mantel_haenszel(TABLES[2:], **ARMS)}, "index of common does not match"),
        ({"common": "yes"}, "common= takes True"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        plots.forest(exact(), **options)


def test_the_funnel_of_observed_over_expected():
    data = ebglm.datasets.load("sids")
    model = ebglm.EBGLM.from_formula("deaths ~ nonwhite", data, family="poisson", exposure="births")
    res = model.fit(cov_type="plugin")
    fig, expected = plots.funnel(res, ratios=True), res.predict() * data["births"]
    same(points(fig, "observed"), [expected, data["deaths"] / expected])
    edge = pd.DataFrame(artist(fig, "sampling").get_paths()[0].vertices).groupby(0)[1].max()
    assert (
        np.abs(edge * edge.index - stats.poisson.isf(0.025, edge.index)).max() < 0.6
    )  # of a death
    outside = stats.poisson.sf(data["deaths"] - 1, expected) < 0.001
    outside |= stats.poisson.cdf(data["deaths"], expected) < 0.001
    assert set(texts(fig.axes[0].texts)) == set(data.index[outside])
