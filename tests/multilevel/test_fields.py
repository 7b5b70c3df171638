"""``ar1`` and ``car`` against dense algebra, in each place that the solver can give them."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats
from statsmodels.tsa.arima.model import ARIMA

import ebglm
from tests.laws import dense
from tests.multilevel.fields import NEIGHBOURS, areas, leroux, panel, serial

CASES = {  # the terms, the rows, and the keyword for their errors
    "series": ("ar1(t | g)", panel(), None),
    "negative": ("(1 | g) + ar1(0 + t | g)", panel(-0.6, whole=True), None),
    "repeats": ("ar1(t | g) + (1 | school)", panel(repeats=2), None),
    "crossed": ("(1 | g) + ar1(t | g) + ar1(t)", panel(whole=True), "se"),
    "common": ("ar1(t)", panel(), "se"),
    "correlated errors": ("ar1(t | g)", panel().query("g < 6"), "covariance"),
    "map": ("car(area)", areas(), "se"),
    "map in the border": ("car(area) + (1 | state)", areas(repeats=2), "covariance"),
    "map of rows": ("car(area) + (1 | state)", areas(repeats=3), None),
}
every_case = pytest.mark.parametrize("case", CASES)


def sampling(case):
    _, rows, errors = CASES[case]
    alike = np.eye(len(rows)) + (errors == "covariance") * dense.same(
        rows["g" if "g" in rows else "area"]
    )
    return pd.DataFrame(
        alike * np.outer(rows["se"], rows["se"]) * bool(errors), rows.index, rows.index
    )


def model_of(case):
    terms, rows, errors = CASES[case]
    given = {"formula": f"y ~ x + {terms}", "data": rows}
    given |= {"neighbours": NEIGHBOURS} if "car" in terms else {}
    if not errors:
        return ebglm.EBVarianceWLS.from_formula(**given)
    given[errors] = "se" if errors == "se" else sampling(case)
    return ebglm.EBNormalRegression.from_formula(**given)


@cache
def fitted(case):
    options = {} if CASES[case][2] else {"prior_df": np.inf}
    return model_of(case).fit(cov_type="plugin", **options)


def parameters(case):
    res = fitted(case)
    groups = [term.name for term in res.model.design.random]
    found = {group: res.random_covariance(group).iloc[0, 0] for group in groups}
    found |= {
        f"{row.term} {row.group}": row.estimate for row in res.structure_parameters().itertuples()
    }
    return found | {"own": res.tau2 if CASES[case][2] else res.prior_scale}


def between(theta, a, b):
    """By term, the covariance of two sets of rows."""
    found = {}
    for name in theta.keys() & {"g", "school", "state"}:
        found[name] = dense.same(a[name], b[name])
    for name in theta.keys() & {"g:t", "t"}:
        found[name] = serial(theta[f"rho {name}"], a, b, name[:-2])
    if "area" in theta:
        found["area"] = leroux(theta["strength area"], a, b)
    return {name: theta[name] * each for name, each in found.items()}


def written_out(case, theta):
    rows = CASES[case][1]
    covariance = sum(between(theta, rows, rows).values()) + theta["own"] * np.eye(len(rows))
    exog = np.c_[np.ones(len(rows)), rows["x"]]
    return rows["y"].to_numpy(), exog, covariance + sampling(case).to_numpy()


@every_case
def test_the_fit_is_a_maximum_of_the_dense_likelihood(case):
    res, theta = fitted(case), parameters(case)
    assert res.llf == pytest.approx(dense.loglike(*written_out(case, theta)), abs=1e-6)
    params, covariance = dense.regression(*written_out(case, theta))
    assert_allclose([res.params, res.bse], [params, np.sqrt(covariance.diagonal())], rtol=1e-6)
    for name in theta.keys() - ({"own"} if case == "map" else set()):
        for moved in theta[name] * 0.99, theta[name] * 1.01 + 1e-4:
            assert dense.loglike(*written_out(case, theta | {name: moved})) < res.llf + 1e-6
    assert (theta.get("rho g:t", 0) < 0) == (case == "negative")
    assert res.aic == pytest.approx(2 * (2 + len(theta) - (case == "map")) - 2 * res.llf)


@every_case
def test_predictions_are_the_dense_ones(case):
    """At fitted times, and between, before and after them; and in areas with no rows."""
    res, theta, rows = fitted(case), parameters(case), CASES[case][1]
    if "area" in rows:
        new = pd.DataFrame({"area": range(28), "x": 0.5}).eval("state = area % 3")
    else:
        new = pd.concat([rows[:6].assign(t=rows["t"] + shift) for shift in (0, 1, -12, 9)])
    exog = np.c_[np.ones(len(new)), new["x"]]
    cross, own = (sum(between(theta, new, each).values()) for each in (rows, new))
    mean, sd = dense.blup(*written_out(case, theta), exog, cross, own.diagonal())
    table = res.get_prediction(new).summary_frame()
    assert_allclose([table["mean"], table["mean_se"]], [mean, sd], atol=1e-6)
    limits = stats.norm.interval(0.95, mean, np.sqrt(sd**2 + theta["own"]))
    assert_allclose(table[["obs_ci_lower", "obs_ci_upper"]].T, limits, atol=1e-5)


@every_case
def test_effects_are_the_dense_ones(case):
    res, theta, rows = fitted(case), parameters(case), CASES[case][1]
    for name, covariance in between(theta, rows, rows).items():
        table = res.deviations(name, interval="blup")
        table = rows.join(table, on=name.split(":"))[["estimate", "std_err"]]
        known = np.zeros((len(rows), 2)), covariance, covariance.diagonal()
        assert_allclose(table.T, dense.blup(*written_out(case, theta), *known), atol=1e-6)
    if CASES[case][2]:
        y, exog, total = written_out(case, theta)
        true = total - sampling(case).to_numpy()
        expected = dense.blup(y, exog, total, exog, true, true.diagonal())
        assert_allclose(
            res.shrunken(interval="blup")[["estimate", "std_err"]].T, expected, atol=1e-6
        )


@pytest.mark.parametrize("case", ["negative", "map"])
def test_draws_have_the_dense_correlations(case):
    """With the field's variance and shape at their estimates, as the only node."""
    res, theta, rows = fitted(case), parameters(case), CASES[case][1]
    group = "area" if case == "map" else "g:t"
    res = copy.copy(res._results)
    res._nodes = res._fit.top
    vars(res).pop("_whole", None)
    draws = rows.join(res.posterior(group, deviations=True).draws(20_000), on=group.split(":"))
    _, exog, total = written_out(case, theta)
    solved, prior = np.linalg.solve(total, exog), between(theta, rows, rows)[group]
    residual = np.linalg.inv(total) - solved @ np.linalg.solve(exog.T @ solved, solved.T)
    expected = prior - prior @ residual @ prior
    found = np.cov(draws.drop(columns=rows.columns))
    assert_allclose(found, expected, atol=0.05 * expected.max())


def test_the_unit_of_time_and_the_order_of_rows_do_not_matter():
    rows = CASES["series"][1]
    days = rows.eval("t = 365 * t + 7e5").astype({"g": str}).sort_values("x")
    first, second = (
        ebglm.EBVarianceWLS.from_formula("y ~ x + ar1(t | g)", each).fit() for each in (rows, days)
    )
    assert_allclose(first.summary_frame(), second.summary_frame(), rtol=1e-4)
    rho = [res.structure_parameters().iloc[0, 2:].astype(float) for res in (first, second)]
    assert_allclose(rho[0], rho[1] ** 365, rtol=1e-4)


def test_a_few_repeated_times_do_not_set_the_groups_variances():
    rows = CASES["series"][1]
    repeated = pd.concat([rows, rows[:3].assign(y=[0.5, -0.1, 2])])
    model = ebglm.EBVarianceWLS.from_formula("y ~ x + ar1(t | g)", repeated)
    assert_allclose(model.fit().params, model.fit(prior_df=np.inf).params)


def test_series_are_raised_to_the_sandwich():
    """Slopes that vary by series, which the formula leaves out."""
    rows = CASES["series"][1]
    rows = rows.assign(y=rows["y"] + 3 * rows["x"] * np.sin(rows["g"]))
    model = ebglm.EBVarianceWLS.from_formula("y ~ x + ar1(t | g)", rows)
    default, plugin, cluster = (
        model.fit(cov_type=each).bse["x"] for each in ("corrected", "plugin", "cluster")
    )
    assert default > 1.5 * plugin
    assert default == pytest.approx(cluster, rel=0.1)


def test_a_series_with_no_noise_is_the_exact_autoregression():
    rng, times = np.random.default_rng(1), pd.DataFrame({"t": range(300)})
    smooth = np.convolve(signal.lfilter([1], [1, -0.7], rng.normal(size=301)), [1, 1], "valid")
    res = ebglm.EBVarianceWLS.from_formula("y ~ ar1(t)", times.assign(y=smooth)).fit()
    theirs = ARIMA(smooth, order=(1, 0, 0)).fit()
    assert res.prior_scale < 1e-7
    assert res.llf == pytest.approx(theirs.llf, abs=1e-4)
    assert_allclose(res.predict({"t": [300, 301]}), theirs.forecast(2), rtol=1e-3)


def test_neighbours_may_be_a_dict_or_pairs_given_twice():
    twice = pd.concat([NEIGHBOURS, NEIGHBOURS.set_axis(["neighbour", "area"], axis=1)])
    lists = twice.groupby("area")["neighbour"].agg(list).to_dict() | {27: []}
    for given in twice, lists, NEIGHBOURS.to_dict("list"):
        model = ebglm.EBNormalRegression.from_formula(
            "y ~ x + car(area)", CASES["map"][1], se="se", neighbours=given
        )
        assert model.fit(cov_type="plugin").llf == pytest.approx(fitted("map").llf)
    assert pickle.loads(pickle.dumps(model)).fit().llf == pytest.approx(fitted("map").llf)


def test_morans_i_has_the_moments_of_independent_residuals():
    rows, rng = CASES["map"][1], np.random.default_rng(0)
    res = ebglm.EBNormalRegression.from_formula("y ~ x", rows, se="se").fit()
    found = res.moran_test(NEIGHBOURS, "area")
    touch = np.linalg.inv(leroux(0.5, *[{"area": range(28)}] * 2)) < -0.1
    touch = touch[np.ix_(rows["area"], rows["area"])]
    sd = np.sqrt(rows["se"] ** 2 + res.tau2).to_numpy()[:, None]
    exog = res.model.exog / sd
    values = np.c_[rows[["y"]] / sd, rng.normal(size=(len(rows), 40_000))]
    resid = values - exog @ np.linalg.lstsq(exog, values, rcond=None)[0]
    own, *null = len(rows) / touch.sum() * np.sum(resid * (touch @ resid), 0) / np.sum(resid**2, 0)
    assert found["i"] == pytest.approx(own)
    assert found["expected"] == pytest.approx(np.mean(null), abs=0.003)
    assert (found["i"] - found["expected"]) / found["z"] == pytest.approx(np.std(null), rel=0.01)


@pytest.mark.parametrize(
    ("terms", "keywords", "message"),
    [
        ("ar1(t + x | g)", {}, "must have the form"),
        ("ar1(t | t)", {}, "must have the form"),
        ("x:ar1(t)", {}, "by itself"),
        ("ar1(school | g)", {}, "no group has two values of 'school'"),
        ("ar1(text | g)", {}, "'text' must hold numbers"),
        ("car(g)", {}, "go together"),
        ("(1 | g)", {"neighbours": NEIGHBOURS}, "go together"),
        ("car(g)", {"neighbours": np.eye(12)}, "a frame of two columns"),
        ("car(g)", {"neighbours": NEIGHBOURS[:8]}, "lacks .*10.* of 'g'"),
    ],
)
def test_refusals(terms, keywords, message):
    rows = CASES["series"][1].assign(text=lambda rows: "week " + rows["t"].astype(str))
    with pytest.raises(ValueError, match=message):
        ebglm.EBVarianceWLS.from_formula(f"y ~ {terms}", rows, **keywords)


def smooth_map(side=12):
    places = np.indices((side, side)).reshape(2, -1).T
    near = {i: np.flatnonzero(np.abs(places - p).sum(axis=1) == 1) for i, p in enumerate(places)}
    level = (places.sum(axis=1) - side + 1) / 6
    counts = np.random.default_rng(0).poisson(30 * np.exp(level))
    return pd.DataFrame({"g": range(side**2), "y": counts}), near, level


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_averages_over_a_map_use_its_whole_spread(method):
    data, near, level = smooth_map()
    model = ebglm.EBGLM.from_formula("y ~ car(g)", data, family="poisson", neighbours=near)
    res = model.fit(method)
    assert res.standardized_ratios()["expected"].sum() == pytest.approx(data["y"].sum(), rel=0.05)
    assert res.icc().item() == pytest.approx(level.var() / (level.var() + 1 / 42), abs=0.02)
    assert_allclose(np.log(res.simulate(20, seed=0)).mean(), np.log(30), atol=0.1)
    average = res.predict(data[:1], which="average")
    res.remove_data()
    assert_allclose(res.predict(data[:1], which="average"), average)


def test_rounded_times_keep_a_negative_correlation():
    rng, t = np.random.default_rng(0), np.arange(8)
    y = rng.multivariate_normal(0 * t, (-0.8) ** np.abs(t - t[:, None]) + 0.04 * np.eye(8), 20)
    data = pd.DataFrame(
        {"g": np.arange(20).repeat(8), "t": np.tile(2000 + t / 12, 20), "y": y.ravel()}
    )
    models = (
        ebglm.EBVarianceWLS.from_formula("y ~ ar1(t | g)", d) for d in (data, data.round({"t": 3}))
    )
    exact, rounded = (model.fit() for model in models)
    assert_allclose([rounded.llf, *rounded.bse], [exact.llf, *exact.bse], rtol=0.02)


@pytest.mark.parametrize("gap", [1 / 365, 1 / 8760])
@pytest.mark.parametrize("kind", ["y", "count"])
def test_readings_moments_apart_are_nearly_repeats(kind, gap):
    rows = panel(whole=True, repeats=2).sort_values(["g", "t"])
    level = (rows["y"] - rows["x"]).groupby([rows["g"], rows["t"]]).transform("mean")
    rows["count"] = np.random.default_rng(0).poisson(np.exp(level))
    model, options = (ebglm.EBGLM, {"family": "poisson"})
    if kind == "y":
        model, options = ebglm.EBNormalRegression, {"se": "se"}
    tied, apart = (
        model.from_formula(f"{kind} ~ x + ar1(t | g)", rows.assign(t=times), **options).fit(
            "ml", "plugin"
        )
        for times in (rows["t"], rows["t"] + gap * (np.arange(len(rows)) % 2))
    )
    assert_allclose(*(res.structure_parameters()["estimate"] for res in (tied, apart)), atol=0.05)


def test_each_series_may_start_on_its_own_day():
    rows = panel(-0.6, whole=True).eval("t = 7 * t")
    together, staggered = (
        ebglm.EBNormalRegression.from_formula("y ~ x + (1 | g) + ar1(t | g)", each, se="se").fit()
        for each in (rows, rows.eval("t = t + g"))
    )
    assert staggered.structure_parameters()["estimate"].item() < 0
    assert_allclose(staggered.conf_int(), together.conf_int(), rtol=1e-6)


def test_a_series_is_one_study_as_they_accumulate():
    res = ebglm.EBNormalRegression.from_formula("y ~ ar1(t | g)", panel().query("g < 5"), se="se")
    assert res.fit().cumulative("g").index.tolist() == [0, 1, 2, 3, 4]


def test_groups_on_a_map_are_raised_for_a_slope_that_varies():
    rows = areas(repeats=8)
    rows["y"] += np.random.default_rng(2).normal(size=28)[rows["area"]] * rows["x"]
    on_map, independent = (
        ebglm.EBVarianceWLS.from_formula(f"y ~ x + {term}", rows, **keywords).fit().bse["x"]
        for term, keywords in [("car(area)", {"neighbours": NEIGHBOURS}), ("(1 | area)", {})]
    )
    assert on_map == pytest.approx(independent, rel=0.03)
    assert on_map > 26**-0.5  # the error in the mean of the areas' slopes


def test_fits_on_different_maps_are_not_nested():
    def fit(terms, pairs):
        given = {"se": "se", "neighbours": pairs}
        return ebglm.EBNormalRegression.from_formula(f"y ~ {terms}", areas(), **given).fit()

    full, other = fit("x + car(area)", NEIGHBOURS), NEIGHBOURS.replace({3: 20, 20: 3})
    assert full.compare_lr_test(fit("car(area)", NEIGHBOURS[::-1]))[2] == 1
    assert "Leroux" in full.methods()
    with pytest.raises(ValueError, match="must be nested"):
        full.compare_lr_test(fit("car(area)", other))


def test_a_negative_correlation_needs_only_whole_times():
    rows = panel(-0.8, whole=True, seed=1).query("t in (0, 1, 3, 5, 8)")
    model = ebglm.EBNormalRegression.from_formula("y ~ x + (1 | g) + ar1(t | g)", rows, se="se")
    assert model.fit().structure_parameters()["estimate"].item() < -0.4


def test_a_row_that_says_nothing_changes_no_error():
    rows = areas()
    more = pd.concat([rows, rows[:1].assign(se=1e3)], ignore_index=True)
    given = {"formula": "y ~ x + car(area)", "se": "se", "neighbours": NEIGHBOURS}
    found = [
        ebglm.EBNormalRegression.from_formula(data=each, **given).fit(tau2=0)
        for each in (rows, more)
    ]
    assert_allclose(found[1].bse, found[0].bse, rtol=0.01)


def test_a_weak_series_of_counts_is_no_less_likely_than_a_level_for_each():
    rows = pd.DataFrame({"g": np.arange(20).repeat(4), "t": np.tile(np.arange(4), 20)})
    for seed in range(25):
        rng = np.random.default_rng(seed)
        rows["y"] = rng.poisson(3 * np.exp(rng.normal(0, 0.2, 20)[rows["g"]]))
        series, level = (
            ebglm.EBGLM.from_formula(f"y ~ {term}", rows, family="poisson").fit("ml", "plugin").llf
            for term in ("ar1(t | g)", "(1 | g)")
        )
        assert series > level - 0.05, seed


@pytest.mark.parametrize("errors", [None, "se"])
@pytest.mark.parametrize("terms", ["ar1(t | g)", "ar1(t | g) + ar1(t)"])
def test_levels_far_apart_leave_the_series_as_fixed_levels_do(terms, errors):
    rows = panel(whole=True).eval("y = y + 3000 * sin(g)")
    model = ebglm.EBNormalRegression if errors else ebglm.EBVarianceWLS
    random, fixed = (
        model.from_formula(f"y ~ x + {levels} + {terms}", rows, **({"se": "se"} if errors else {}))
        .fit("reml", cov_type="plugin")
        .structure_parameters()["estimate"]
        for levels in ("(1 | g)", "C(g)")
    )
    assert_allclose(random, fixed, atol=0.01)


def test_levels_far_apart_leave_a_map_as_fixed_levels_do():
    rows = areas(repeats=3).eval("g = state + 3 * (area % 2)").eval("y = y + 1000 * sin(g)")
    random, fixed = (
        ebglm.EBVarianceWLS.from_formula(
            f"y ~ x + {levels} + car(area)", rows, neighbours=NEIGHBOURS
        ).fit("reml", cov_type="plugin", prior_df=np.inf)
        for levels in ("(1 | g)", "C(g)")
    )
    assert_allclose(random.conf_int().loc["x"], fixed.conf_int().loc["x"], atol=5e-3)


@pytest.mark.parametrize("model", ["se", "rows", "counts"])
def test_an_unnamed_area_varies_as_the_whole_map_does(model):
    """Along a river, areas differ far more from each other than from their neighbours."""
    rng, count = np.random.default_rng(5), 200
    truth = np.cumsum(rng.normal(0, 0.1, count))
    river = {"neighbours": {area: [area + 1] for area in range(count - 1)}}
    rows = pd.DataFrame({"area": np.repeat(range(count), 3 if model == "rows" else 1), "se": 0.05})
    rows["y"] = truth[rows["area"]] + rng.normal(0, 0.05, len(rows))
    rows["events"] = rng.poisson(400 * np.exp(truth[rows["area"]]))
    if model == "counts":
        res = ebglm.EBGLM.from_formula("events ~ car(area)", rows, family="poisson", **river).fit()
    elif model == "rows":
        res = ebglm.EBVarianceWLS.from_formula("y ~ car(area)", rows, **river).fit()
    else:
        res = ebglm.EBNormalRegression.from_formula("y ~ car(area)", rows, se="se", **river).fit()
    unnamed = res.get_prediction(rows[["se"]][:1]).conf_int(obs=True)
    lower, upper = np.ravel(np.log(unnamed / 400) if model == "counts" else unnamed)
    assert np.mean((lower < truth) & (truth < upper)) >= 0.95
    if model != "counts":
        assert_allclose(res.unshrunken()["prior_sd"], truth.std(), rtol=0.05)


@pytest.mark.parametrize("case", ["series", "map"])
def test_a_difference_is_that_of_the_whole_fields_draws(case):
    posterior = fitted(case).posterior()
    draws = posterior.draws(20_000, seed=0)
    gap = posterior.difference(*draws.index[:2])
    assert_allclose(gap["std_err"], np.std(draws.iloc[0] - draws.iloc[1]), rtol=0.03)
