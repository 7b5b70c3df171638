import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import WLS

import ebglm

links = families.links


def panel(seed=0, k=12, sizes=(12, 25)):
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(k), rng.integers(*sizes, k)))
    x, z = rng.normal(size=(2, len(g)))
    eta, size = 0.3 * x - 0.2 * z + rng.normal(0, 0.2, k)[g], rng.integers(3, 9, len(g))
    return pd.DataFrame(
        {
            "g": g,
            "x": x,
            "z": z,
            "size": size,
            "shift": rng.normal(0, 0.1, len(g)),
            "y": eta + rng.normal(size=len(g)) * rng.lognormal(0, 0.5, k)[g],
            "count": rng.poisson(size * np.exp(eta)),
            "wins": rng.binomial(size, special.expit(eta)),
            "won": rng.random(len(g)) < special.expit(eta),
            "cost": rng.gamma(9, np.exp(eta / 3)),
        }
    )


def fit(formula, data, **options):
    return ebglm.group_coefficients(formula, data, **{"groups": "g", "term": "x"} | options)


def exog(rows):
    return np.column_stack([np.ones(len(rows)), rows.x, rows.z])


@pytest.mark.parametrize("position", range(3))
def test_linear_fits_equal_statsmodels(position):
    data, term = panel(), ["Intercept", "x", "z"][position]
    ours = fit("y ~ x + z", data, term=term, weights="size", offset="shift")
    for g, rows in data.groupby("g"):
        theirs = WLS((rows.y - rows["shift"]).to_numpy(), exog(rows), rows["size"]).fit()
        assert_allclose(
            ours.loc[g, ["estimate", "raw_se", "nobs", "df_resid"]].astype(float),
            [theirs.params[position], theirs.bse[position], theirs.nobs, theirs.df_resid],
            rtol=1e-10,
        )


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("count", families.Poisson(), {"exposure": "size", "offset": "shift"}),
        ("cost", families.Gaussian(links.InversePower()), {}),
        ("count", families.NegativeBinomial(alpha=0.4), {"exposure": "size"}),
        ("count", families.Tweedie(var_power=1.5), {}),
        ("won", families.Binomial(), {}),
        ("wins", families.Binomial(), {"trials": "size", "offset": "shift"}),
        ("wins", families.Binomial(links.Probit()), {"trials": "size"}),
        ("wins", families.Binomial(links.CLogLog()), {"trials": "size"}),
        ("cost", families.Gamma(links.Log()), {"weights": "size"}),
        ("cost", families.InverseGaussian(links.Log()), {}),
        ("cost", families.Gaussian(links.Log()), {}),
        ("y", families.Gaussian(), {}),
    ],
)
def test_generalized_fits_equal_statsmodels(response, family, options):
    data = panel(1, k=6, sizes=(20, 30))
    ours = fit(f"{response} ~ x + z", data, family=family, **options)
    for g, rows in data.groupby("g"):
        extras = {key: rows[name].to_numpy(float) for key, name in options.items()}
        endog = rows[response].to_numpy(float) / extras.get("trials", 1)
        weights = extras.pop("trials", extras.pop("weights", None))
        theirs = GLM(endog, exog(rows), family, var_weights=weights, **extras).fit(
            tol=1e-12, tol_criterion="params"
        )
        got = ours.loc[g, ["estimate", "raw_se"]].astype(float)
        assert_allclose(got, [theirs.params[1], theirs.bse[1]], rtol=1e-7, atol=1e-9)


def test_a_mean_is_never_out_of_range():
    data = panel(2, k=200, sizes=(4, 7)).eval("cost = cost ** 4")
    ours = fit("cost ~ 0 + size + x", data, family=families.Gamma())
    for g, rows in data[data.g < 25].groupby("g"):
        design = rows[["size", "x"]].to_numpy() / rows.cost.mean()

        def loss(params, design, cost):
            eta = design @ params
            return np.sum(cost * eta - np.log(eta)) if eta.min() > 0 else np.inf

        best = optimize.fmin(loss, [0.2, 0], (design, rows.cost.to_numpy()), xtol=1e-7, disp=False)
        assert ours.estimate[g] == pytest.approx(best[1] / rows.cost.mean(), rel=1e-4)


def test_a_log_link_works_in_any_units():
    options = {"term": "Intercept", "family": families.Gamma(links.Log())}
    plain, tiny = (fit(f"I({unit} * cost) ~ x", panel(), **options) for unit in (1, 1e-20))
    assert_allclose(tiny.estimate, plain.estimate + np.log(1e-20))
    assert_allclose(tiny.se, plain.se, rtol=1e-6)


def test_a_family_that_statsmodels_has_used():
    data = panel()
    used = GLM(np.c_[data.wins, data["size"]], data.x, families.Binomial()).family
    got, expected = (fit("won ~ x", data[9:], family=f) for f in (used, families.Binomial()))
    pd.testing.assert_frame_equal(got, expected)
    assert len(used.n) == len(data)


def test_a_term_may_be_spelled_as_in_the_formula():
    formula, data = "y ~ z * x + I(x**2)", panel()
    for written, named in [("I(x**2)", "I(x ** 2)"), ("x : z", "z:x")]:
        assert fit(formula, data, term=written).equals(fit(formula, data, term=named))


def test_overdispersion():
    data = panel().eval("count = 2 * count")
    ours = fit("count ~ x + z", data, family=families.Poisson, exposure="size", overdispersion=True)
    for g, rows in data.groupby("g"):
        theirs = GLM(rows["count"], exog(rows), families.Poisson(), exposure=rows["size"]).fit()
        scale = max(1, theirs.pearson_chi2 / theirs.df_resid)
        assert (ours.se[g] / ours.raw_se[g]) ** 2 == pytest.approx(scale)


@pytest.mark.parametrize("scatter", [0, 0.3])
def test_counts_that_come_in_bursts_keep_their_coverage_by_default(scatter):
    rng, k = np.random.default_rng(2), 600
    g, x, slopes = (
        np.repeat(np.arange(k), 8),
        np.tile(np.linspace(-1, 1, 8), k),
        rng.normal(0, 0.2, k),
    )
    data = {
        "g": g,
        "x": x,
        "y": rng.poisson(40 * np.exp(slopes[g] * x + rng.normal(0, scatter, 8 * k))),
    }
    first = fit("y ~ x", data, family=families.Poisson)
    assert ("variances" in first.attrs) == (scatter > 0)
    units = ebglm.EBNormalRegression.from_formula("estimate ~ 1", first, se="se").fit().shrunken()
    assert 0.93 < np.mean((units["lower"] < slopes) & (slopes < units["upper"])) < 0.975


def test_standard_errors_come_from_the_moderated_variances():
    data = panel(3, k=40, sizes=(3, 8))
    ours = fit("y ~ x", data, own_spread=True)
    assert (fit("y ~ x", data).se / ours.se).between(1, 1.05).all()
    spread = data.groupby("g").x.var() * (ours.nobs - 1)
    prior = ebglm.moderate_variances(ours.raw_se**2 * spread, ours.df_resid)
    df = ours.df_resid + 1 / (1 / prior.prior_df + 3 / (ours.df_resid.sum() - ours.df_resid))
    assert_allclose(ours.se**2, prior.variances / spread * df / (df - 1.75), rtol=1e-6)


def test_groups_of_two_and_three_points_cover():
    rng = np.random.default_rng(4)
    g = np.repeat(np.arange(6000), np.resize([2, 3], 6000))
    y = rng.normal(size=len(g)) * np.sqrt(4 / rng.chisquare(4, 6000))[g]
    ours = fit("y ~ x", {"g": g, "x": rng.normal(size=len(g)), "y": y})
    hits = (ours.estimate.abs() < 1.96 * ours.se).groupby(ours.nobs).mean()
    assert hits.between(0.93, 0.96).all()
    assert ours.raw_se.isna().equals(ours.nobs == 2)


@pytest.mark.parametrize("points", [3, 4, 5, 6, 8, 12, 40])
def test_a_lone_group_covers_between_94_and_95_percent(points):
    ours = fit("y ~ x", panel(k=1, sizes=(points, points + 1))).iloc[0]
    miss = 2 * stats.t.sf(stats.norm.isf(0.025) * ours.se / ours.raw_se, points - 2)
    assert 0.05 - 1e-9 < miss < 0.06


@pytest.mark.parametrize(
    ("response", "family"), [("won", families.Binomial()), ("rare", families.Poisson())]
)
def test_separation_agrees_with_linear_programming(response, family):
    data = panel(5, k=60, sizes=(4, 9)).eval("rare = count // 7").eval("z = 1 * (z > 0)")
    with pytest.warns(ebglm.EBWarning, match="separation"):
        ours = fit(f"{response} ~ x + z", data, family=family)
    for g, rows in data.groupby("g"):
        y, design = rows[response].to_numpy(float), exog(rows)
        side = np.where(y == 0, -1, response == "won")
        limits = np.vstack([-side[:, None] * design, design[side == 0], -design[side == 0]])
        runs_off = any(
            optimize.linprog([0, sign, 0], limits, 0 * limits[:, 0], bounds=(-1, 1)).fun < -1e-7
            for sign in (1, -1)
        )
        assert ours.reason[g].startswith("separation") == runs_off == np.isnan(ours.estimate[g])


def test_a_separated_nuisance_level_leaves_the_estimate():
    data = panel(6).eval("quiet = z > 0.5")
    data["count"] *= ~data.quiet
    ours = fit("count ~ quiet + x", data, family=families.Poisson())
    expected = fit("count ~ x", data[~data.quiet], family=families.Poisson())
    assert_allclose(ours[["estimate", "se"]], expected[["estimate", "se"]], rtol=1e-7)


@pytest.mark.parametrize("family", [None, families.Poisson()])
def test_groups_without_an_estimate_keep_their_rows(family):
    data = panel()
    data = data[(data.g != 0) | ~data.g.duplicated()].copy()
    data.loc[data.g == 1, "x"] = 0.1
    data.loc[data.g == 2, "count"] = np.nan
    data.loc[data.g == 3, "z"] = 7.0
    with pytest.warns(ebglm.EBWarning, match="No estimate for groups 0, 1, 2:"):
        ours = fit("count ~ x + z", data, family=family)
    assert ours.reason[:4].tolist() == [
        "too few rows",
        "the term is constant or determined by the others",
        "too few rows",
        "",
    ]
    assert ours[["estimate", "se"]][:3].isna().all(axis=None)
    assert ours.nobs[:3].tolist() == [1, (data.g == 1).sum(), 0]
    alone = fit("count ~ x", data[data.g == 3], family=family)
    columns = ["estimate", "raw_se", "df_resid"]
    assert_allclose(ours.loc[[3], columns], alone[columns], rtol=1e-7)


def test_without_residuals_there_is_no_standard_error():
    with pytest.warns(ebglm.EBWarning, match="no group has residuals"):
        assert fit("y ~ x", panel().eval("y = 3 * x - 1")).se.isna().all()


def test_a_level_is_compared_only_where_its_reference_occurs():
    data = panel().assign(arm=lambda d: np.resize(["a", "b", "c"], len(d)))
    data = data[~((data.g == 0) & (data.arm == "a")) & ~((data.g == 1) & (data.arm == "c"))]
    with pytest.warns(ebglm.EBWarning, match="group 0:"):
        ours = fit("y ~ arm", data, term="arm[T.b]")
    means = data.pivot_table("y", "g", "arm")
    assert_allclose(ours.estimate, means.b - means.a)
    two = data[(data.arm != "c") & (data.g > 0)]
    assert_allclose(fit("y ~ arm", two, term="arm").estimate, ours.estimate[1:])


@pytest.mark.parametrize("unit", [1e-30, 1e30])
@pytest.mark.parametrize(
    ("response", "family"), [("y", None), ("count", families.Poisson()), ("cost", families.Gamma())]
)
def test_units_shifts_order_labels_and_parametrisation(response, family, unit):
    data = panel(7)
    moved = data.sample(frac=1, random_state=0).set_axis([0] * len(data))
    moved = moved.assign(x=(moved.x + 1e5) * unit, z=moved.z - 3 * moved.x, g=-moved.g)
    scale = 1 if response == "count" else 1e8
    moved[response] *= scale
    got = fit(f"{response} ~ z + x", moved, family=family, term="z")[::-1]
    expected = fit(f"{response} ~ x + z", data, family=family, term="z")
    columns, factor = ["estimate", "se", "raw_se"], 1 / scale if response == "cost" else scale
    assert_allclose(got[columns] / factor, expected[columns], rtol=1e-6)
    slopes = fit(f"{response} ~ x", moved, family=family)[::-1]
    expected = fit(f"{response} ~ x", data, family=family)
    assert_allclose(slopes[columns] * unit / factor, expected[columns], rtol=1e-6)


@pytest.mark.parametrize("family", [None, families.Poisson(), families.Binomial()])
def test_wild_data_give_a_finite_answer_or_a_reason(family):
    rng = np.random.default_rng(8)
    g = rng.integers(0, 400, 2400)
    y = np.floor(10 ** rng.uniform(-2, 6, len(g)))
    data = {
        "g": g,
        "x": rng.standard_cauchy(len(g)),
        "z": rng.integers(0, 2, len(g)),
        "y": y % 2 if isinstance(family, families.Binomial) else y,
    }
    with pytest.warns(ebglm.EBWarning):
        ours = fit("y ~ x + z", data, family=family)
    assert (np.isfinite(ours.estimate) & np.isfinite(ours.se) & (ours.se > 0)).equals(
        ours.reason == ""
    )
    assert ours.reason.str.contains("converge").mean() < 0.02


def test_constant_columns_are_carried():
    data = panel(k=80)
    data = data.assign(
        arm=pd.Categorical(np.where(data.g % 2, "new", "old"), ["old", "new"]),
        age=(30 + data.g).where(~data.g.duplicated()).astype("Int64"),
        se=data.g / 2,
        late=np.arange(len(data)) == len(data) - 1,
        arrays=list(data[["x", "z"]].to_numpy()),
        site=data.g // 3,
    ).set_index(["site", "g"])
    before = data.drop(columns="arrays").copy()
    ours = fit("y ~ x", data)
    assert ours.columns[8:].tolist() == ["reason", "arm", "age", "se_data", "site"]
    assert ours.arm.dtype == data.arm.dtype
    assert (ours.age == 30 + ours.index).all()
    pd.testing.assert_frame_equal(data.drop(columns="arrays"), before)
    second = ebglm.EBNormalRegression.from_formula("estimate ~ arm + age", ours, se="se").fit()
    assert second.params.index.tolist() == ["Intercept", "arm[T.new]", "age"]


def test_other_ways_to_give_groups_and_data():
    data = panel().eval("block = g // 4").eval("plot = g % 4")
    expected = fit("y ~ x", data).se

    def double(values):
        return 2 * values

    assert_allclose(fit("y ~ x", data, groups=["block", "plot"]).se, expected)
    assert_allclose(fit("y ~ x", data, groups=data.g[::-1]).se, expected)
    assert_allclose(fit("y ~ x", data, groups=pd.Categorical(data.g, range(20))).se, expected)
    assert_allclose(fit("y ~ x", pl.from_pandas(data)).se, expected)
    assert_allclose(
        ebglm.group_coefficients("double(y) ~ x", data, groups="g", term="x").se, 2 * expected
    )
    assert_allclose(fit("y ~ .", data[["y", "x", "g"]]).se, expected)
    three = data[["y", "x", "block", "plot"]]
    assert_allclose(fit("y ~ .", three, groups=["block", "plot"]).se, expected)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {"weights": "size"}),
        ("count", {"exposure": "size", "family": families.Poisson()}),
        ("wins", {"trials": "size", "family": families.Binomial()}),
    ],
)
def test_empty_and_unlabelled_rows_count_for_nothing(response, options):
    data = panel().astype({"g": float})
    data.loc[:9, ["size", "count", "wins"]] = 0
    data.loc[10:12, "g"] = np.nan
    got, expected = (fit(f"{response} ~ x", rows, **options) for rows in (data, data[13:]))
    pd.testing.assert_frame_equal(got, expected)


POISSON, BINOMIAL = {"family": families.Poisson()}, {"family": families.Binomial()}


@pytest.mark.parametrize(
    ("response", "change", "options", "message"),
    [
        ("count", ("count", -1), POISSON, "'count' is negative in group 4"),
        ("count", ("count", 0.5), POISSON, "'count' is fractional in group 4"),
        ("count", ("size", 0), POISSON | {"exposure": "size"}, "though 'size' is, in group 4"),
        ("y", ("size", -1), {"weights": "size"}, "'size' is negative in group 4"),
        ("wins", ("wins", 99), BINOMIAL | {"trials": "size"}, "than trials in group 4"),
        ("wins", ("size", 9.5), BINOMIAL | {"trials": "size"}, "'size' is fractional in group 4"),
        ("wins", None, BINOMIAL, "trials="),
        ("cost", ("cost", 0), {"family": families.Gamma()}, "not positive in group 4"),
        ("y", ("g", np.nan), {"missing": "raise"}, "'g' is missing"),
        ("y", ("x", 1e200), {}, "'x' reaches 1e.200"),
        ("y", None, {"term": "t"}, r"one coefficient of \['Intercept', 'x'\]"),
        ("y", None, {"family": "poisson"}, "statsmodels family"),
        ("y", None, {"trials": "size"}, "trials needs"),
        ("y", None, {"exposure": "size"}, "log link"),
        ("y", None, {"groups": "gg"}, "no column 'gg'"),
    ],
)
def test_refusals(response, change, options, message):
    data = panel().astype(float).astype({"g": "Int64"})
    if change:
        data.loc[data.g == 4, change[0]] = change[1]
    with pytest.raises(ValueError, match=message):
        fit(f"{response} ~ x", data, **options)
