"""One contract over every model: the same names, with the same meaning."""

import dataclasses
import inspect
import io
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import ebglm
from ebglm import plots

ARMS = {"treated": {"events": "a", "total": "n"}, "control": {"events": "c", "total": "n"}}

COUNTS = {"glm": "", "rows": " + w + (1 | unit)", "slopes": " + w + (w | unit)"}

# Models with random terms. The first has two rows to a study, and its rows are the units.
MULTILEVEL = ("three levels", "random slopes")


def simulate(kind, k=30, seed=0):
    """A frame for one kind of model, indexed by unit, and each unit's true value and deviation."""
    rng = np.random.default_rng(seed)
    x, own = rng.normal(size=k), rng.normal(0, 0.6, k)
    truth = 0.3 + 0.5 * x + own
    data = pd.DataFrame(
        {"x": x, "z": rng.normal(size=k)}, pd.Index(np.arange(k) + 100, name="unit")
    )
    if kind == "three levels":
        data["study"] = np.arange(k) // 2
        truth += rng.normal(0, 0.3, k)[data["study"]]
    if kind in ("normal", "mixture", "three levels"):
        data["se"] = rng.uniform(0.3, 1, k)
        data["y"] = rng.normal(truth, data["se"])
    elif kind in ("replicated", "variance", "random slopes"):
        data = data.loc[data.index.repeat(rng.integers(2, 8, k))]
        sd = np.sqrt(6 / rng.chisquare(6, k))
        data["y"] = rng.normal(truth[data.index - 100], sd[data.index - 100])
        if kind == "random slopes":
            rows = data.groupby("unit")["y"]
            data["w"] = rows.cumcount() - (rows.transform("size") - 1) / 2
            data["y"] += data["w"] * rng.normal(0, 0.3, k)[data.index - 100]
        if kind == "replicated":
            means = data.groupby("unit")["y"].agg(y="mean", se="sem", n="size")
            data = means.join(data.groupby("unit")[["x", "z"]].first())
    elif kind == "odds":
        data["n"] = rng.integers(30, 120, k)
        data["a"], data["c"] = rng.binomial(
            data["n"], special.expit([-1.5 + truth / 2, -1.5 - truth / 2])
        )
    elif kind in COUNTS:
        data["n"] = rng.integers(24, 72, k)
        if kind != "glm":
            data = data.loc[data.index.repeat(4)].assign(n=lambda d: d["n"] // 4)
            data["w"] = np.tile([-1.5, -0.5, 0.5, 1.5], k)
        slopes = 0.3 + rng.normal(0, 0.3 * (kind == "slopes"), k)
        rates = special.expit(
            truth[data.index - 100] - 1.3 + slopes[data.index - 100] * data.get("w", 0)
        )
        data["y"] = rng.binomial(data["n"], rates)
        truth = pd.Series(rates, data.index).groupby("unit").mean().to_numpy()
    else:
        truth, data["days"] = np.exp(own), rng.uniform(2, 10, k)
        data["y"] = rng.poisson(truth * data["days"])
    return data, truth, own


def unseen(kind, k, seed):
    """The same, with labels that no fit knows."""
    data, truth, own = simulate(kind, k, seed)
    data = data.rename(lambda unit: unit + 10_000)
    return data.assign(study=data["study"] + 10_000) if "study" in data else data, truth, own


class MixtureRegression(ebglm.EBNormalRegression):
    """The mixture prior, wherever it may be asked for."""

    def fit(self, **options):
        allowed = "tau2" not in options and len(self.endog) > 25
        return super().fit(prior="mixture" if allowed else "normal", **options)


def counts(terms, formula, data, **options):
    options |= {"family": "binomial", "trials": "n", "offset": -1.3}
    return ebglm.EBGLM.from_formula(f"y ~ {formula}{terms}", data, **options)


MODELS = {
    "normal": lambda f, d, **o: ebglm.EBNormalRegression.from_formula(f"y ~ {f}", d, se="se", **o),
    "mixture": lambda f, d, **o: MixtureRegression.from_formula(f"y ~ {f}", d, se="se", **o),
    "replicated": lambda f, d, **o: ebglm.EBNormalRegression.from_formula(
        f"y ~ {f}", d, se="se", nobs="n", **o
    ),
    "variance": lambda f, d, **o: ebglm.EBVarianceWLS.from_formula(
        f"y ~ {f}", d, groups="unit", **o
    ),
    "three levels": lambda f, d, **o: MODELS["normal"](f"{f} + (1 | study)", d, **o),
    "random slopes": lambda f, d, **o: MODELS["variance"](f"{f} + (w | unit)", d, **o),
    "odds": lambda f, d, **o: ebglm.EBOddsRatioRegression.from_formula(f"~ {f}", d, **ARMS, **o),
    **{kind: partial(counts, terms) for kind, terms in COUNTS.items()},
    "pearson": lambda f, d, **o: ebglm.EBPearson.from_formula("y ~ 1", d, exposure="days", **o),
}
every_model = pytest.mark.parametrize("kind", MODELS)
every_regression = pytest.mark.parametrize(
    "kind", [kind for kind in MODELS if kind not in ("pearson", "slopes", *MULTILEVEL)]
)


@cache
def fitted(kind, formula="x", k=30):
    return MODELS[kind](formula, simulate(kind, k)[0]).fit()


def reloaded(res, **options):
    type(res).load(io.BytesIO(_saved(res))).save(file := io.BytesIO(), **options)
    return type(res).load(io.BytesIO(file.getvalue()))


def _saved(res):
    res.save(file := io.BytesIO())
    return file.getvalue()


def coverage(table, truth):
    return np.mean((table["lower"] <= truth) & (truth <= table["upper"]))


def off_the_spike(kind, table):
    """A limit that lies on the mixture's mass at zero leaves less than its share outside."""
    return (table[["lower", "upper"]] != 0).all(axis=1) | (kind != "mixture")


@every_model
def test_the_table_of_units(kind):
    res = fitted(kind)
    table = res.shrunken()
    assert list(table.columns[-4:]) == ["estimate", "std_err", "lower", "upper"]
    assert table.index.tolist() == list(range(100, 130))
    assert table["estimate"].between(table["lower"], table["upper"]).all()
    assert (res.shrunken(0.5)["upper"] < table["upper"]).all()
    assert_allclose(res.shrunken(transform=np.exp)["upper"], np.exp(table["upper"]))
    assert list(inspect.signature(res.shrunken).parameters)[:4] == [
        "alpha",
        "interval",
        "transform",
        "data",
    ]
    assert res.converged is True
    assert "transformed" in str(res.summary(transform=np.exp))


@every_model
def test_the_posterior_agrees_with_the_table_and_with_its_own_draws(kind):
    res = fitted(kind)
    table, posterior = res.shrunken(), res.posterior()
    draws, moments = posterior.draws(20_000), posterior.moments()
    assert_allclose(draws.mean(axis=1), moments["mean"], atol=0.03)
    assert_allclose(draws.std(axis=1), moments["sd"], rtol=0.04)
    inside = posterior.probability_above(table["lower"]) - posterior.probability_above(
        table["upper"]
    )
    assert_allclose(inside[off_the_spike(kind, table)], 0.95, atol=0.015)
    above = posterior.probability_above(0.8)
    assert_allclose(above, (draws > 0.8).mean(axis=1), atol=0.015)
    assert_allclose(posterior.false_sign_rate(0.8), np.minimum(above, 1 - above), atol=1e-4)
    gap, gaps = posterior.difference(100, 101), draws.loc[100] - draws.loc[101]
    expected = [gaps.mean(), gaps.std(), *gaps.quantile([0.025, 0.975]), (gaps > 0).mean()]
    assert_allclose(gap, expected, atol=0.06)
    ranks = posterior.rank_intervals()
    assert stats.spearmanr(ranks["rank"], moments["mean"])[0] < -0.98


@every_model
def test_new_units_are_scored_without_a_refit_and_are_covered(kind):
    res = fitted(kind, k=200)
    new, truth, _ = unseen(kind, 2000, seed=1)
    table = res.shrunken(data=new)
    assert 0.93 < coverage(table, truth) < 0.975
    error = np.mean((table[["estimate", "observed"]].T - truth) ** 2, axis=1)
    assert error["estimate"] < 0.8 * error["observed"]
    alone = (
        [10_104, 10_105] if kind == "three levels" else [10_105]
    )  # a study's rows inform each other
    assert_allclose(res.shrunken(data=new.loc[alone]), table.loc[alone], atol=0.01)
    beyond = res.posterior(data=new).probability_above(table["upper"])
    assert_allclose(beyond[off_the_spike(kind, table)], 0.025, atol=0.005)


@every_model
def test_scoring_the_fitted_units_gives_their_estimates(kind):
    res = fitted(kind)
    again = res.shrunken(data=simulate(kind)[0])
    assert_allclose(again["estimate"], res.shrunken()["estimate"], atol=2e-3)
    # Scored as new, a table counts twice toward its regression.
    assert_allclose(again, res.shrunken(), atol=0.1 if kind == "odds" else 0.01)


@every_model
def test_scoring_survives_saving_with_or_without_data(kind):
    res, new = fitted(kind), unseen(kind, 5, seed=2)[0]
    whole, bare = reloaded(res), reloaded(res, remove_data=True)
    assert_frame_equal(whole.shrunken(), res.shrunken())
    for loaded in (whole, bare):
        assert_frame_equal(loaded.shrunken(data=new), res.shrunken(data=new))
        assert_frame_equal(loaded.posterior(data=new).moments(), res.posterior(data=new).moments())
    assert bare.llf == res.llf
    assert "Notes" in str(bare.summary())
    for needs_rows in (bare.shrunken, bare.posterior):
        with pytest.raises(ValueError, match="remove_data"):
            needs_rows()


@every_model
def test_a_new_unit_far_from_the_rest_is_not_capped(kind):
    new = unseen(kind, 1, seed=0)[0]
    new = pd.concat([new] * 30) if kind in ("variance", "random slopes") else new
    far = {
        "odds": {"n": 10**6, "a": 900_000, "c": 1000},
        **{kind: {"n": 10**6, "y": 999_000} for kind in COUNTS},
        "pearson": {"y": 50_000, "days": 1000},
        **{kind: {"y": 30 + 0.01 * np.arange(len(new))} for kind in ("variance", "random slopes")},
    }.get(kind, {"y": 30, "se": 0.01, "n": 100})
    row = fitted(kind, k=200).shrunken(data=new.assign(**far)).iloc[0]
    assert row["estimate"] > 0.5 * row["observed"]


@pytest.mark.parametrize("kind", ["normal", "three levels", "odds", "glm", "pearson"])
def test_a_new_row_with_a_gap_keeps_its_place(kind):
    new = simulate(kind, 4, seed=2)[0].astype(float).set_axis(list("aabc"))
    new.iloc[1, -1] = np.nan
    table = fitted(kind).shrunken(data=new)
    assert table["estimate"].isna().tolist() == [False, True, False, False]
    assert table.index.tolist() == list("aabc")
    with pytest.raises(ValueError, match=f"no column '{new.columns[-1]}'"):
        fitted(kind).shrunken(data=new.iloc[:, :-1])


def test_scoring_repeats_the_response_and_the_one_standard_error():
    data = simulate("normal")[0].assign(y=lambda d: np.exp(d["y"]))
    res = ebglm.EBNormalRegression.from_formula("center(np.log(y)) ~ x", data, se=0.5).fit()
    bare = reloaded(res, remove_data=True)
    assert_allclose(bare.shrunken(data=data[["y", "x"]][:3]), res.shrunken()[:3], rtol=1e-6)
    arrays = ebglm.EBNormalRegression(data["y"], data[["x"]].assign(const=1), se=data["se"]).fit()
    assert_allclose(arrays.shrunken(data=data[:3]), arrays.shrunken()[:3], rtol=1e-6)


@every_model
def test_subset_and_missing(kind):
    data = simulate(kind)[0].astype(float)
    kept = (data.index < 120).astype(bool)
    some = MODELS[kind]("x", data, subset=kept).fit()
    assert_frame_equal(some.shrunken(), MODELS[kind]("x", data[kept]).fit().shrunken())
    data.iloc[0, data.columns.get_loc("a" if kind == "odds" else "y")] = np.nan
    with pytest.raises(ValueError, match="is missing in row 100"):
        MODELS[kind]("x", data, missing="raise")


ARRAYS = {
    "normal": lambda y, **o: ebglm.EBNormalRegression(y, se=1, **o).fit().params,
    "many": lambda y, **o: ebglm.EBNormalRegression.fit_many(y[:, None], se=1, **o).params,
    "variance": lambda y, **o: (
        ebglm.EBVarianceWLS(y, groups=np.arange(len(y)) // 3, **o).fit().params
    ),
    "odds": lambda y, **o: (
        ebglm.EBOddsRatioRegression(treated=(y, 20), control=(5, 21), **o).fit().params
    ),
    "glm": lambda y, **o: ebglm.EBGLM(y, family="poisson", **o).fit().params,
    "pearson": lambda y, **o: ebglm.EBPearson(y, **o).fit("conjugate").params,
    "features": lambda y, **o: ebglm.EBVarianceWLS.fit_many(np.outer(y, [1, 2, 5]), **o).bse,
    "moderated": lambda y, **o: ebglm.moderate_variances(y, 9, **o).variances,
}


@pytest.mark.parametrize("call", ARRAYS.values(), ids=ARRAYS)
def test_subset_and_missing_with_arrays(call):
    y = np.array([3, 9, 4, 12, 1, 7, 15, 2, 8, 5, 30, 6], dtype=float)
    assert_allclose(call(y, subset=np.arange(12) < 9), call(y[:9]))
    with pytest.raises(ValueError, match="missing"):
        call(np.append(y, np.nan), missing="raise")


@every_model
def test_forest_and_funnel(kind):
    res = fitted(kind)
    table = res.shrunken()
    for plot, column in ((plots.forest, "estimate"), (plots.funnel, "observed")):
        (dots,) = plot(res).findobj(lambda artist, name=column: artist.get_gid() == name)
        centred = table[column] - (plot is plots.funnel and kind != "pearson") * table["fitted"]
        assert_allclose(dots.get_offsets()[:, 0], centred)
    pyplot.close("all")


@every_regression
def test_deviations_are_covered(kind):
    data, _, own = simulate(kind, 600, seed=3)
    res = MODELS[kind]("x", data).fit()
    table, units = res.deviations(), res.shrunken()
    if kind in COUNTS:  # whose units are on the response's scale
        change = special.logit(units["estimate"]) - special.logit(units["fitted"])
        assert stats.pearsonr(table["estimate"], change)[0] > 0.99
    else:
        assert_allclose(table["estimate"], units["estimate"] - units["fitted"], atol=1e-12)
    assert 0.925 < coverage(table, own) < 0.975
    assert_allclose(res.deviations(transform=np.exp)["lower"], np.exp(table["lower"]))
    assert (res.deviations(interval="plugin")["std_err"].mean()) < table["std_err"].mean()
    lower, upper = res.tau2_conf_int(0.01)
    assert lower < 0.36 < upper
    assert res.variance_components(0.01).iloc[0, 2:].tolist() == pytest.approx(
        [res.tau2, lower, upper]
    )


@every_regression
def test_a_known_tau2(kind):
    res = fitted(kind)
    same, none = res.model.fit(tau2=res.tau2), res.model.fit(tau2=0)
    assert_allclose(same.params, res.params, rtol=1e-6)
    assert same.aic == pytest.approx(res.aic - 2)
    assert_allclose(none.shrunken()["estimate"], none.shrunken()["fitted"])
    assert_allclose(none.deviations(), 0, atol=1e-6)
    assert_frame_equal(reloaded(none).shrunken(), none.shrunken())
    with pytest.raises(ValueError, match="tau2 must lie"):
        res.model.fit(tau2=-1)


@every_regression
def test_the_likelihood_ratio_is_close_to_the_wald_test(kind):
    full, smaller = fitted(kind, "x + z", k=200), fitted(kind, "x", k=200)
    statistic, pvalue, df = full.compare_lr_test(smaller)
    assert df == 1
    options = {"dispersion": "quasi" in str(full.summary())} if kind in COUNTS else {}
    plugin = full.model.fit(cov_type="plugin", **options)
    assert statistic == pytest.approx(plugin.tvalues["z"] ** 2, rel=0.05)
    assert pvalue == pytest.approx(full.pvalues["z"], rel=0.05)
    if not options.get("dispersion"):  # which raises a plug-in covariance too
        statistic, pvalue, _ = plugin.compare_lr_test(smaller)
        assert pvalue == pytest.approx(stats.chi2.sf(statistic, 1))
    with pytest.raises(ValueError, match="nested"):
        smaller.compare_lr_test(full)


@every_regression
def test_influence_is_a_refit(kind):
    data = simulate(kind, 12)[0]
    options = {"variance": {"between": True, "own_spread": True}, "rows": {"dispersion": False}}
    options = options.get(kind, {})
    found = MODELS[kind]("x", data).fit(**options).get_influence()
    rest = MODELS[kind]("x", data.drop(103)).fit(**options)
    # With estimated variances the deleted fit keeps the whole one's.
    tolerance = 0.1 if kind == "replicated" else 1e-5
    assert_allclose(found.params_not_obsi.loc[103], rest.params, rtol=tolerance)
    assert found.hat_matrix_diag.sum() == pytest.approx(2, rel=0.1)
    assert np.isfinite(found.summary_frame().drop(columns="q_without")).all(axis=None)
    assert all(len(getattr(found, field.name)) == 12 for field in dataclasses.fields(found))


@every_regression
def test_own_coefficients_add_the_deviation_to_the_intercept_and_are_covered(kind):
    data, _, own = simulate(kind, 600, seed=3)
    res = MODELS[kind]("x", data).fit()
    table = res.shrunken_coefficients()
    assert table.index[:2].tolist() == [(100, "Intercept"), (100, "x")]
    assert table.index[len(res.params)] == (101, "Intercept")
    levels, slopes = (table.xs(term, level="term") for term in ("Intercept", "x"))
    assert_allclose(levels["estimate"], res.params["Intercept"] + res.deviations()["estimate"])
    assert 0.925 < coverage(levels, 0.3 + own) < 0.975
    assert_allclose(slopes.iloc[7], res.summary_frame().loc["x", slopes.columns])
    alone = fitted(kind, "1")
    levels, units = alone.shrunken_coefficients(), alone.shrunken().iloc[:, -4:]
    if kind in COUNTS:
        assert_allclose(
            special.expit(levels["upper"][:, "Intercept"] - 1.3), units["upper"], atol=0.02
        )
    else:
        assert_allclose(levels, units)
