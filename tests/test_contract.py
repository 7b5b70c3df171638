"""One contract over every model: the same names, with the same meaning."""

import dataclasses
import inspect
import io
import re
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
COUNTS["nested"] = " + w + (1 | unit) + (1 | unit:late)"

# Two rows to a study, and the rows are the units.
STUDIES = ("three levels", "mixture in studies", "replicated in studies")
# Units with a slope of their own on w.
SLOPES = ("slopes", "random slopes")


def simulate(kind, k=30, seed=0):
    """A frame for one kind of model, indexed by unit, and each unit's true value and deviation."""
    rng = np.random.default_rng(seed)
    x, own = rng.normal(size=k), rng.normal(0, 0.6, k)
    truth = 0.3 + 0.5 * x + own
    data = pd.DataFrame(
        {"x": x, "z": rng.normal(size=k)}, pd.Index(np.arange(k) + 100, name="unit")
    )
    if kind in STUDIES:
        data["study"] = np.arange(k) // 2
        truth += rng.normal(0, 0.3, k)[data["study"]]
    kind = kind.removesuffix(" in studies")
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
            data = means.join(data.groupby("unit").first().drop(columns="y"))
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
        if kind == "nested":
            data["late"] = data["w"] > 0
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

    def fit(self, *choices, **options):
        allowed = "tau2" not in options and len(self.endog) > 25
        return super().fit(*choices, **{"prior": "mixture" if allowed else "normal"} | options)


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
    "mixture in studies": lambda f, d, **o: MODELS["mixture"](f"{f} + (1 | study)", d, **o),
    "replicated in studies": lambda f, d, **o: MODELS["replicated"](f"{f} + (1 | study)", d, **o),
    "random slopes": lambda f, d, **o: MODELS["variance"](f"{f} + (w | unit)", d, **o),
    "odds": lambda f, d, **o: ebglm.EBOddsRatioRegression.from_formula(f"~ {f}", d, **ARMS, **o),
    **{kind: partial(counts, terms) for kind, terms in COUNTS.items()},
    "pearson": lambda f, d, **o: ebglm.EBPearson.from_formula("y ~ 1", d, exposure="days", **o),
}
every_model = pytest.mark.parametrize("kind", MODELS)
REGRESSIONS = [kind for kind in MODELS if kind != "pearson"]
every_regression = pytest.mark.parametrize("kind", REGRESSIONS)


@cache
def fitted(kind, formula="x", k=30):
    return MODELS[kind](formula, simulate(kind, k)[0]).fit()


@cache
def large(kind):
    """A fit to 600 units, their true deviations, and the grouping that has those."""
    data, _, own = simulate(kind, 600, seed=3)
    return MODELS[kind]("x", data).fit(), own, "tau2" if kind in STUDIES else None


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
    return (table[["lower", "upper"]] != 0).all(axis=1) | ("mixture" not in kind)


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
    alone = [10_104, 10_105] if kind in STUDIES else [10_105]  # a study's rows inform each other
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
    res, own, group = large(kind)
    table, units = res.deviations(group), res.shrunken()
    if kind == "mixture in studies":  # whose deviations are the normal prior's
        units = res.model.fit(prior="normal").shrunken()
    change = units["estimate"] - units["fitted"]
    if kind in STUDIES:
        change -= res.deviations("study")["estimate"].to_numpy().repeat(2)
    if kind in COUNTS:  # whose units are on the response's scale
        change = special.logit(units["estimate"]) - special.logit(units["fitted"])
        assert stats.pearsonr(table["estimate"], change)[0] > 0.99
    else:
        assert_allclose(table["estimate"], change, atol=1e-12)
    assert 0.925 < coverage(table, own) < 0.975
    assert_allclose(res.deviations(group, transform=np.exp)["lower"], np.exp(table["lower"]))
    assert (res.deviations(group, interval="plugin")["std_err"].mean()) < table["std_err"].mean()
    lower, upper = res.tau2_conf_int(0.01)
    assert lower < 0.36 < upper
    components = res.variance_components(0.01).iloc[-1 if group else 0, 2:]
    assert components.tolist() == pytest.approx([res.tau2, lower, upper])


@every_regression
def test_a_known_tau2(kind):
    res = fitted(kind)
    if kind in (*SLOPES, "nested"):
        with pytest.raises(ValueError, match="tau2= is one variance"):
            res.model.fit(tau2=1)
        return
    same, none = res.model.fit(tau2=res.tau2), res.model.fit(tau2=0)
    assert_allclose(same.params, res.params, rtol=1e-6)
    assert same.aic == pytest.approx(res.aic - 2)
    above = none.predict() if kind in STUDIES else none.shrunken()["fitted"]
    assert_allclose(none.shrunken()["estimate"], above)
    assert_allclose(none.deviations("tau2" if kind in STUDIES else None), 0, atol=1e-6)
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
    options |= {"random slopes": {"own_spread": True}, "slopes": {"dispersion": False}}
    options["nested"] = options["rows"]
    options = options.get(kind, {})
    res = MODELS[kind]("x", data).fit(**options)
    found, (label, rows) = res.get_influence(), (1, [102, 103]) if kind in STUDIES else (103, 103)
    rest = MODELS[kind]("x", data.drop(rows)).fit(**options)
    # With estimated variances the deleted fit keeps the whole one's.
    if kind == "replicated in studies":
        rest = MODELS["three levels"]("x", data.assign(se=res.model.variance**0.5).drop(rows)).fit()
    tolerance = 0.1 if kind == "replicated" else 1e-5
    assert_allclose(found.params_not_obsi.loc[label], rest.params, rtol=tolerance)
    if kind in (*STUDIES, "slopes"):  # differences within the groups hold the rest of the leverage
        assert 1 < found.hat_matrix_diag.sum() < 2
    else:
        assert found.hat_matrix_diag.sum() == pytest.approx(2, rel=0.1)
    assert np.isfinite(found.summary_frame().drop(columns="q_without")).all(axis=None)
    count = 6 if kind in STUDIES else 12
    assert all(len(getattr(found, field.name)) == count for field in dataclasses.fields(found))


@every_regression
def test_own_coefficients_add_the_deviation_to_the_intercept_and_are_covered(kind):
    res, own, _ = large(kind)
    table, first = res.shrunken_coefficients(), 0 if kind in STUDIES else 100
    assert table.index[:2].tolist() == [(first, "Intercept"), (first, "x")]
    assert table.index[len(res.params) + (kind == "random slopes")] == (first + 1, "Intercept")
    levels, slopes = (table.xs(term, level="term") for term in ("Intercept", "x"))
    assert_allclose(levels["estimate"], res.params["Intercept"] + res.deviations()["estimate"])
    if kind in STUDIES:
        own = simulate(kind, 600, seed=3)[1] - 0.3 - 0.5 * res.model.exog[:, 1] - own
        own = own[::2]
    assert 0.925 < coverage(levels, 0.3 + own) < 0.975
    assert_allclose(slopes.iloc[7], res.summary_frame().loc["x", slopes.columns])
    alone = fitted(kind, "1")
    levels, units = alone.shrunken_coefficients(), alone.shrunken().iloc[:, -4:]
    if kind in COUNTS:
        assert_allclose(
            special.expit(levels["upper"][:, "Intercept"] - 1.3), units["upper"], atol=0.02
        )
    elif kind not in STUDIES:  # whose units lie within the groups
        assert_allclose(levels.xs("Intercept", level="term"), units)


@every_regression
def test_posteriors_of_deviations_and_of_own_coefficients_agree_with_their_tables(kind):
    res = fitted(kind)
    group = res.variance_components()["group"][0]
    levels = res.shrunken_coefficients(group).xs("Intercept", level="term")
    pairs = (res.posterior(deviations=True), res.deviations()), (res.posterior(group), levels)
    for posterior, table in pairs:
        lower, upper = (posterior.probability_above(table[end]) for end in ("lower", "upper"))
        assert lower.index.equals(table.index)
        assert_allclose(lower - upper, 0.95, atol=0.015)
        draws = posterior.draws(20_000)
        inside = draws.ge(table["lower"], axis=0) & draws.le(table["upper"], axis=0)
        plain = off_the_spike(kind, res.shrunken()) if kind == "mixture" else table.index
        assert_allclose(inside.mean(axis=1)[plain], 0.95, atol=0.015)


@pytest.mark.parametrize("kind", COUNTS)
def test_clusters_of_copied_units_add_no_precision(kind):
    data = simulate(kind, 100)[0].assign(source=lambda d: d.index)
    twice = pd.concat([data, data.rename(lambda unit: unit + 1000)])
    options = {"cov_type": "cluster", "dispersion": False}
    once = MODELS[kind]("x", data).fit(**options)
    copied = MODELS[kind]("x", twice).fit(groups="source", **options)
    assert_allclose(copied.bse, once.bse, rtol=1e-3)
    assert_allclose(once.bse, once.model.fit(cov_type="plugin").bse, rtol=0.25)


def textbook(kind, formula, data):
    return MODELS[kind](formula, data).fit(cov_type="plugin")


@every_regression
def test_subgroups_and_steps_are_fits_of_their_own_rows(kind):
    data = simulate(kind, 12)[0]
    early, columns = data.index < 106, ["estimate", "std_err", "lower", "upper"]
    res = textbook(kind, "1", data)
    part = textbook(kind, "1", data[early]).summary_frame().loc["Intercept", columns]
    found = res.subgroups(np.where(early, "early", "late"), term="Intercept").summary_frame()
    assert_allclose(found.loc["early", columns], part, rtol=0.1 if "replicated" in kind else 1e-5)
    table = res.cumulative(term="Intercept")
    assert len(table) == (6 if kind in STUDIES else 12)
    assert_allclose(table[columns].iloc[len(table) // 2 - 1], found.loc["early", columns])
    assert_allclose(table[columns].iloc[-1], res.summary_frame().loc["Intercept", columns], 1e-5)
    assert np.isfinite(table[columns]).all(axis=None)


@every_regression
def test_by_default_a_lone_study_borrows_its_variances(kind):
    data = simulate(kind, 12)[0].assign(later=lambda d: 1 * (d.index > 100 + (kind in STUDIES)))
    found = fitted(kind, "1", 12).subgroups(data["later"].to_numpy(), term="Intercept")
    formula = "later + later:w" if kind in ("rows", "slopes", "nested") else "later"
    joint = MODELS[kind](formula, data).fit().summary_frame()
    columns = ["estimate", "std_err"]
    assert_allclose(found.summary_frame().loc[0, columns], joint.loc["Intercept", columns], 0.005)


@every_regression
def test_the_small_study_test_adds_a_column(kind):
    data = simulate(kind)[0]
    sizes = data.get("n", pd.Series(1, data.index)).groupby("unit").transform("sum")
    data["small"] = data["se"] if "se" in data else (sizes * (1 + (kind == "odds"))) ** -0.5
    test = textbook(kind, "x", data).small_study_test()
    if "replicated" in kind:  # whose standard errors are moderated
        data["small"] = np.sqrt(textbook(kind, "x", data).model.variance)
    expected = textbook(kind, "x + small", data).summary_frame().loc["small"]
    assert_allclose([test.slope, test.pvalue], expected[["estimate", "pvalue"]], rtol=1e-3)


@every_regression
def test_unsampled_areas_are_covered_and_a_benchmark_adds_up(kind):
    res, (old, fitted_truth, old_own) = large(kind)[0], simulate(kind, 600, seed=3)
    new, truth, own = unseen(kind, 2000, seed=1)
    areas = pd.concat([old, new]).groupby("unit").mean()
    areas = areas.astype({"study": int} if kind in STUDIES else {})
    truth, columns = np.append(fitted_truth, truth), ["estimate", "lower", "upper"]
    table = res.area_estimates(areas)
    assert table["sampled"].tolist() == [True] * 600 + [False] * 2000
    assert_frame_equal(res.area_estimates()[columns], res.shrunken()[columns])
    if kind in (
        "rows",
        "slopes",
        "nested",
    ):  # the rate at the mean of w is not the mean of the rates
        truth = special.expit(0.5 * areas["x"].to_numpy() + np.append(old_own, own) - 1)
    else:
        assert_allclose(table[columns][:600], res.shrunken()[columns], atol=1e-6)
    for part in (slice(600), slice(600, None)):
        assert 0.925 < coverage(table[part], truth[part]) < 0.975
    weights = np.linspace(1, 2, 610)
    total = 1.1 * weights @ table["estimate"][:610]
    moved = res.benchmark(weights, total, areas=areas[:610])
    assert weights @ moved["estimate"] == pytest.approx(total)


ONE_LEVEL = ("normal", "mixture", "replicated")
RAW_ROWS = ("variance", "random slopes")
OFFERED = {
    **dict.fromkeys(
        ["trim_and_fill", "selection_model", "discordant_units", "edgeworth"], ONE_LEVEL
    ),
    **dict.fromkeys(["prior_shape", "prior_density"], ONE_LEVEL + STUDIES),
    **dict.fromkeys(["group_variances", "group_means", "lack_of_fit"], RAW_ROWS),
    "heterogeneity": (*ONE_LEVEL, *STUDIES, *COUNTS, "odds"),
    "standardized_ratios": COUNTS,
}


@every_regression
def test_a_method_of_another_regression_is_refused_with_a_remedy_that_it_has(kind):
    res = fitted(kind)
    assert all(hasattr(res, name) == (kind in kinds) for name, kinds in OFFERED.items())
    names = {name for other in REGRESSIONS for name in dir(fitted(other)) if name[0] != "_"}
    methods = {
        name
        for other in REGRESSIONS
        for name in names
        if inspect.isfunction(getattr(type(fitted(other)._results), name, None))
    }
    for name in methods - set(dir(res)):
        with pytest.raises(ValueError, match=rf"{name}\(\) is not for this model") as refusal:
            getattr(res, name)()
        remedies = re.findall(r"(plots\.)?(\w+)\(\)", str(refusal.value).split(". Use ")[1])
        assert remedies
        assert all(hasattr(plots if is_plot else res, remedy) for is_plot, remedy in remedies)
    with pytest.raises(AttributeError, match="no attribute 'shrunk'"):
        res.shrunk()


@every_regression
def test_statsmodels_names_and_simulation(kind):
    res = fitted(kind)
    assert res.fe_params.equals(res.params)
    assert np.sign(res.get_margeff().margeff[0]) == np.sign(res.params["x"])
    first = res.deviations()["estimate"]
    assert res.random_effects[first.index[0]].iloc[0] == first.iloc[0]
    if kind == "odds":
        with pytest.raises(ValueError, match="Fit its arms by EBGLM"):
            res.simulate()
        return
    draws = res.simulate(3, seed=1)
    assert draws.index.equals(res.resid.index)
    assert draws.equals(res.simulate(3, seed=1))
    assert (draws.nunique() > 1).all()
    assert 0 < res.r2()["marginal"] <= res.r2()["conditional"] < 1
    assert 0 <= res.icc().sum() < 1
    assert (np.sign(res.resid_pearson) == np.sign(res.resid)).all()
    assert res.deviance > 0
