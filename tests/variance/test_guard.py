"""Own variances set the weights only as far as the data allow, by every route."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.genmod.families import links

import ebglm
from tests.study import departures

pytestmark = pytest.mark.filterwarnings("ignore:.*tied replicates")
Normal = ebglm.EBNormalRegression


def fit(formula, data, **options):
    return ebglm.EBVarianceWLS.from_formula(formula, data, groups="g").fit(**options)


def draw(seed=0, **design):
    return departures.sample(np.random.default_rng(seed), **design)[0]


def summarise(rows):
    groups = rows.groupby("g")
    return groups["y"].agg(y="mean", se="sem", v="var", n="size").assign(x=groups["x"].first())


def two_stage(rows, **options):
    first = ebglm.group_coefficients("y ~ 1", rows, groups="g", term="Intercept", **options)
    return Normal.from_formula("estimate ~ x", first, se="se").fit()


def direct(rows, **options):
    return Normal.from_formula("y ~ x", summarise(rows), se="se", nobs="n").fit(**options)


ROUTES = {"rows": lambda rows, **o: fit("y ~ x", rows, **o), "two": two_stage, "nobs": direct}


@pytest.mark.parametrize("route", ROUTES)
def test_skewed_errors_do_not_bias_the_intercept(route):
    rows = draw(k=3000, n=4, skewness=2)
    default, thesis = ROUTES[route](rows), ROUTES[route](rows, own_spread=True)
    assert abs(default.tvalues["Intercept"]) < 2.5
    assert thesis.tvalues["Intercept"] < -10


@pytest.mark.parametrize(
    "case", ["skewness 2, 20 groups of 5", "detection limit, x within", "slopes vary, sd 0.3"]
)
def test_coverage_away_from_the_model(case):
    table = departures.simulate(departures.CASES[case], 150, seed=5)
    assert table.loc["default", ["intercept", "slope"]].min() > 89
    assert table.loc["thesis", ["intercept", "slope"]].min() < 89


def test_the_gain_is_kept_under_the_thesis_model():
    table = departures.simulate(departures.CASES["the thesis's model"], 400, seed=5)
    assert table.loc["default", "MSE"] < 0.85


def test_a_variance_that_follows_the_covariates_beats_both_other_weightings():
    table = departures.simulate(departures.CASES["variance times exp(1.5 x)"], 150, seed=5)
    assert table.loc["default", "MSE"] < min(table.loc["thesis", "MSE"], 0.5)


def test_a_new_row_has_the_variance_of_its_covariates():
    res = fit("y ~ x", draw(k=2000, n=3, prior_df=np.inf, trend=1.0), between=False)
    limits = res.get_prediction({"x": [-1.5, 1.5]}).conf_int(obs=True)
    assert_allclose(np.ptp(limits, axis=1) / 2 / 1.96, np.exp([-0.75, 0.75]), rtol=0.1)
    truth = np.exp(summarise(draw(k=2000, n=3, prior_df=np.inf, trend=1.0))["x"].clip(-3, 3))
    assert np.median(np.abs(np.log(res.group_variances()["estimate"] / truth))) < 0.1


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + C(g)"])
def test_slopes_that_vary_get_the_t_test_of_the_groups_own_slopes(formula):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"g": np.arange(12).repeat(6), "x": np.tile(np.arange(6) - 2.5, 12)})
    rows["y"] = rng.normal(size=72) + rng.normal(size=12)[rows.g] * 3
    rows["y"] += rng.normal(1, 2, 12)[rows.g] * rows.x
    slopes = [np.polyfit(one.x, one.y, 1)[0] for _, one in rows.groupby("g")]
    res = fit(formula, rows)
    assert res.tvalues["x"] == pytest.approx(stats.ttest_1samp(slopes, 0).statistic, rel=1e-3)
    assert 11 < res.df["x"] < 12  # since a fifth of the variance is the model's own
    assert "ffects vary from group to group" in " ".join(str(res.summary()).split())
    assert fit(formula, rows, own_spread=True).bse["x"] < res.bse["x"] / 2


@pytest.mark.parametrize("within", [False, True])
@pytest.mark.parametrize("kind", ["limit", "zeros", "rating"])
def test_tied_groups_never_take_all_the_weight(kind, within):
    for seed in range(8):
        rows = draw(seed, k=30, n=4, prior_df=np.inf, levels=1.5, within=within)
        latent = rows.y + rows.x / 2
        rows["y"] = {
            "limit": latent.clip(lower=0),
            "zeros": np.exp(latent / 2) * (latent > 1),
            "rating": (latent + 4).round().clip(1, 5),
        }[kind]
        res, plain = fit("y ~ x", rows), smf.ols("y ~ x", rows).fit()
        assert res.weights.max() < 2 * np.median(res.weights)
        assert (abs(res.params - plain.params) < 2 * res.bse).all()


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x"])
def test_one_wild_value_does_not_hide_the_other_variances(formula):
    rows = draw(k=20, n=4, within=True)
    rows.loc[0, "y"] = 1e15
    res = fit(formula, rows, own_spread=True)
    assert res.prior_df < 5
    assert (abs(res.params) < 1).all()


def test_pooled_weights_are_least_squares():
    rows = draw(k=20, n=4)
    res = fit("y ~ x", rows, own_spread=False, between=False, cov_type="plugin")
    plain = smf.ols("y ~ x", rows).fit()
    assert_allclose([res.params, res.bse], [plain.params, plain.bse])
    assert res.own_share == 0


@pytest.mark.parametrize("design", [{"skewness": 2}, {"trend": 1.5}, {"floor": 0, "levels": 1}])
def test_summaries_give_the_fit_of_the_rows(design):
    rows = draw(k=40, n=[1, 3, 4, 8], **design)
    res, table = fit("y ~ x", rows), summarise(rows)
    same = ebglm.EBVarianceWLS.from_summary("y ~ x", table, nobs="n", variance="v").fit()
    assert not np.allclose(res.params, fit("y ~ x", rows, own_spread=True).params)
    assert_allclose(same.conf_int(), res.conf_int(), rtol=1e-6)
    for part in ("shrunken", "group_means", "group_variances"):
        assert_allclose(getattr(same, part)(), getattr(res, part)(), rtol=1e-6, atol=1e-12)
    # The normal model of the means takes their common scale as known, and its limits as normal.
    means, rows = direct(rows).shrunken(), res.shrunken()
    assert_allclose(means.iloc[:, :4], rows.iloc[:, :4], rtol=1e-5, atol=1e-9)
    lengths = [table["upper"] - table["lower"] for table in (rows, means)]
    assert (lengths[0] / lengths[1]).between(0.98, 1.1).all()


@pytest.mark.parametrize("route", ROUTES)
def test_units_sign_and_order_do_not_matter(route):
    rows = draw(k=30, n=4, skewness=1.5, trend=1, levels=0.5)
    moved = rows.assign(y=7 - 1e6 * rows.y, x=3 * rows.x).sample(frac=1, random_state=0)
    first, second = ROUTES[route](rows), ROUTES[route](moved)
    assert_allclose(second.bse, first.bse * [1e6, 1e6 / 3], rtol=1e-6)
    assert_allclose(second.shrunken()["upper"], 7 - 1e6 * first.shrunken()["lower"], rtol=1e-6)


def test_a_link_is_guarded_too():
    rows = draw(k=1500, n=4, skewness=2, prior_df=np.inf)
    rows["y"] = np.exp(1 + rows.x / 2) * (1 + rows.y / 2)
    res = fit("y ~ x", rows, link=links.Log())
    assert (abs(res.params - [1, 0.5]) < 3 * res.bse).all()
    assert fit("y ~ x", rows, link=links.Log(), own_spread=True).params["Intercept"] < 0.97


def test_own_means_of_zero_inflated_groups_are_covered():
    rng = np.random.default_rng(2)
    chance = rng.uniform(0.1, 0.4, 400)
    g = np.arange(400).repeat(6)
    rows = pd.DataFrame({"g": g, "y": (rng.random(2400) < chance[g]) * rng.exponential(size=2400)})
    covered = [
        table["lower"].le(chance).mul(table["upper"].ge(chance)).mean()
        for table in (fit("y ~ 1", rows, own_spread=o).group_means() for o in ("auto", True))
    ]
    assert covered[0] > 0.93 > 0.85 > covered[1]


@pytest.mark.parametrize("route", ["rows", "nobs"])
def test_the_summary_says_what_was_found_and_done(route):
    res = ROUTES[route](draw(k=200, n=4, skewness=2))
    res.save(file := io.BytesIO())
    loaded = type(res).load(io.BytesIO(file.getvalue()))
    assert str(loaded.summary()) == str(res.summary())
    loaded.remove_data()
    text = " ".join(str(loaded.summary()).split())
    assert "Spread rises with level" in text
    assert "pooled" in text


def test_units_of_one_row_and_without_spread_are_kept():
    table = summarise(draw(k=20, n=[1, 4, 4, 5], levels=1))
    table.loc[1, "se"], table.loc[2, "se"] = 0, np.nan
    units = Normal.from_formula("y ~ x", table, se="se", nobs="n").fit().shrunken()
    assert len(units) == 20
    assert units["weight"].between(0.05, 0.95).all()
    assert units.loc[0, "weight"] < units.loc[1, "weight"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"n": 0}, "'n' must count"), ({"se": -1.0}, "'se' is negative"), ({"n": 1}, "No unit has")],
)
def test_impossible_replicates_are_refused(change, message):
    table = summarise(draw(k=10, n=3)).assign(**change)
    with pytest.raises(ValueError, match=message):
        Normal.from_formula("y ~ x", table, se="se", nobs="n")


def test_known_variances_draw_notes_when_they_look_otherwise():
    def notes(table):
        return " ".join(str(Normal.from_formula("y ~ x", table, se="se").fit().summary()).split())

    skewed, plain = summarise(draw(k=200, n=5, skewness=2)), summarise(draw(k=200, n=5))
    assert "give nobs=" in notes(skewed)
    assert "give nobs=" not in notes(plain)
    assert "labels repeat" not in notes(plain)
    assert "labels repeat, as in rows 0, 1" in notes(plain.set_axis(np.arange(200) // 2))
