"""What EBGLM takes, what it refuses, and the identities between its forms."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.genmod import families

import ebglm
from tests.glm.brute import frame, model

HERDS, RARE, AREAS = frame("herds"), frame("rare"), frame("areas")


def assert_same(first, second, rtol=1e-6):
    assert_allclose(first.params, second.params, rtol=min(rtol, 1e-4))
    assert_allclose(first.conf_int(), second.conf_int(), atol=rtol)
    assert_allclose(first.shrunken(), second.shrunken(), rtol=rtol)
    assert_allclose(first.deviations(), second.deviations(), rtol=rtol, atol=rtol)


def trials(data):
    """A row for each trial."""
    rows = data.loc[data.index.repeat(data["n"])]
    return rows.assign(y=rows.groupby(level=0).cumcount() < rows["y"], n=1).reset_index(drop=True)


@pytest.mark.parametrize("terms", ["z", "x + z"])
def test_trials_one_by_one_in_any_order_give_the_fit_of_their_counts(terms):
    formula, rows = f"y ~ {terms} + (1 | g)", trials(HERDS).sample(frac=1, random_state=0)
    single = ebglm.EBGLM.from_formula(formula, rows, family="binomial").fit(dispersion=False)
    assert_same(single, model(formula, HERDS).fit(dispersion=False), 2e-3)


def test_a_covariate_that_barely_varies_within_units_changes_nothing():
    """One is fitted row by row, and the other from the units' totals."""
    nudged = HERDS.assign(z=HERDS["z"] + 1e-9 * HERDS["x"])
    fits = (model("y ~ z + (1 | g)", data).fit(dispersion=False) for data in (nudged, HERDS))
    assert_same(*fits, 1e-3)


def test_arrays_offsets_and_statsmodels_classes():
    expected = model("y ~ x + (1 | g)", HERDS, "Log").fit()
    y, x, n, g = HERDS[["y", "x", "n", "g"]].to_numpy().T
    for family, size in [(families.Poisson, {"exposure": n}), ("Poisson", {"offset": np.log(n)})]:
        res = ebglm.EBGLM(y, np.c_[np.ones(len(y)), x], family=family, groups=g, **size).fit()
        assert isinstance(res.params, np.ndarray)
        assert_same(res, expected)
        assert_allclose(res.shrunken_coefficients(), expected.shrunken_coefficients())
        assert res.llf == pytest.approx(expected.llf)


def test_the_units_of_exposure_and_of_covariates_do_not_matter():
    moved = HERDS.assign(n=1e-7 * HERDS["n"], x=1e5 * (HERDS["x"] + 2000))
    first, second = (model("y ~ x + (1 | g)", data, "Log").fit() for data in (HERDS, moved))
    assert_allclose(1e-7 * second.shrunken()["upper"], first.shrunken()["upper"], rtol=1e-4)
    assert second.pvalues["x"] == pytest.approx(first.pvalues["x"], rel=1e-3)


@pytest.mark.parametrize(("link", "mirror"), [("Logit", "Logit"), ("CLogLog", "LogLog")])
def test_counting_the_failures_mirrors_the_fit(link, mirror):
    first = model("y ~ x", RARE, link).fit()
    second = model("y ~ x", RARE.assign(y=RARE["n"] - RARE["y"]), mirror).fit()
    assert_allclose(-second.params, first.params, atol=1e-5)
    assert_allclose(second.shrunken(transform=lambda p: 1 - p), first.shrunken(), atol=1e-5)


@pytest.mark.parametrize("link", ["Logit", "Log"])
@pytest.mark.parametrize("terms", ["x", "x + (1 | g)", "x + (x | g)"])
def test_a_unit_with_no_trials_changes_nothing_and_gets_the_regression(terms, link):
    more = pd.concat([HERDS, HERDS[:1].assign(g=99, y=0, n=0)], ignore_index=True)
    first, second = (model(f"y ~ {terms}", data, link).fit() for data in (HERDS, more))
    assert_allclose(second.conf_int(), first.conf_int(), rtol=0.02 if "x |" in terms else 1e-4)
    last = second.shrunken().iloc[-1]
    assert np.isnan(last["observed"]) and last["weight"] == 0
    assert last["lower"] < last["estimate"] == last["fitted"] < last["upper"]
    assert last["fitted"] == pytest.approx(second.predict(more, which="average").iloc[-1])
    assert "Units with no" in str(second.summary())


def test_observed_and_expected_counts():
    res = model("y ~ x + z + (1 | g)", HERDS).fit()
    table, groups = res.standardized_ratios(), HERDS.groupby("g")
    expected = (HERDS["n"] * res.predict(which="average")).groupby(HERDS["g"]).sum()
    assert_allclose(table["observed"], groups["y"].sum())
    assert_allclose(table["expected"], expected)
    assert_allclose(table["ratio"], table["observed"] / expected)
    assert table["estimate"].std() < table["ratio"].std()
    # The score equation of the intercept: the shrunken counts add up to the observed ones.
    plain = res.model.fit(dispersion=False).standardized_ratios()
    assert plain["estimate"] @ plain["expected"] == pytest.approx(HERDS["y"].sum(), rel=1e-3)


def test_the_kinds_of_prediction():
    res = model("y ~ x + (1 | g)", HERDS, offset="o").fit()
    new = pd.DataFrame({"x": [0.5, 0.5, np.nan], "o": 0.2, "g": [3, 99, 3]}, list("abc"))
    linear = res.params @ [1, 0.5] + 0.2
    assert_allclose(res.predict(new, which="linear"), [linear, linear, np.nan])
    assert res.predict(new, which="typical")["a"] == pytest.approx(special.expit(linear))
    own, average = res.predict(new), res.predict(new, which="average")
    assert own["b"] == average["b"] > special.expit(linear)
    assert own["a"] == pytest.approx(
        special.expit(linear + res.deviations()["estimate"][3]), rel=0.05
    )
    assert res.predict(new.drop(columns="g")).name == "average"
    assert_allclose(res.fittedvalues, res.predict(HERDS))
    for which in ("own", "average", "typical", "linear"):
        table = res.get_prediction(new, which=which).summary_frame()
        assert_allclose(table["mean"], res.predict(new, which=which))
        assert table.loc["c"].isna().all()
        assert table.loc["b"].iloc[[4, 2, 0, 3, 5]].is_monotonic_increasing
    res.save(file := io.BytesIO(), remove_data=True)
    bare = ebglm.EBGLMResults.load(io.BytesIO(file.getvalue()))
    assert_allclose(bare.predict(new, which="average"), average)
    with pytest.raises(ValueError, match="dropped the effects"):
        bare.predict(new)


def test_own_coefficients_are_the_regression_plus_the_deviations():
    res = model("y ~ x + z + (x | g)", frame("growth"), "Log").fit()
    table = res.shrunken_coefficients()
    assert table.index.names == ["g", "term"]
    for term in ("Intercept", "x"):
        own = table.xs(term, level="term")["estimate"]
        assert_allclose(own, res.params[term] + res.deviations("g", term)["estimate"])
    components = res.variance_components()
    assert_allclose(components["variance"], np.diag(res.random_covariance()))
    assert components["variance"].between(components["lower"], components["upper"]).all()
    assert res.aic == pytest.approx(2 * (6 + res._fit.dispersion.parameters) - 2 * res.llf)
    assert "Correlations: g" in str(res.summary())


def test_a_bivariate_model_does_not_depend_on_its_coding():
    data = frame("centres").groupby("g").head(2).assign(arm=np.tile(["a", "b"], 25))
    cells, effect = (
        model(f, data).fit(cov_type="plugin")
        for f in ("y ~ 0 + arm + (0 + arm | g)", "y ~ arm + (arm | g)")
    )
    change = np.array([[1, 0], [-1, 1]])
    assert cells.llf == pytest.approx(effect.llf, abs=1e-4)
    assert_allclose(
        change @ cells.random_covariance().to_numpy() @ change.T,
        effect.random_covariance(),
        atol=1e-3,
    )
    assert_allclose(cells.t_test(change).sd, effect.bse, rtol=1e-3)


def test_the_limit_of_a_count_of_zero_reaches_zero_where_it_is_near():
    table = model("y ~ 1", pd.DataFrame({"y": [0, 1, 9, 30, 50], "n": 50})).fit().shrunken()
    assert (table["lower"] == 0).tolist() == [True, False, False, False, False]
    assert table["upper"].iloc[-1] == 1
    alike = model("y ~ 1", pd.DataFrame({"y": [0, *[30] * 20], "n": [1, *[100] * 20]})).fit()
    assert alike.shrunken()["lower"].min() > 0.2


def test_a_new_unit_may_have_no_events_if_some_fitted_units_had_none():
    events = np.array([0, 0, 0, 1, 2, 5, 9, 20, 33, 45])

    def limits(events):
        res = ebglm.EBGLM(events, family="binomial", trials=50).fit()
        return res.get_prediction(np.ones((1, 1))).conf_int(obs=True)[0]

    assert limits(events)[0] == 0
    assert_allclose(limits(50 - events), 1 - limits(events)[::-1], atol=1e-6)
    assert limits(events + 1)[0] > 0


def test_a_slope_that_one_large_unit_dominates_is_not_taken_for_all_units():
    unit, x = np.arange(5).repeat(4), np.tile([-1.5, -0.5, 0.5, 1.5], 5)
    slopes, n = np.array([0.7, 0.1, 0.3, 0.0, 0.4]), np.array([4000, 200, 200, 200, 200])[unit]
    data = pd.DataFrame({"g": unit, "x": x, "n": n, "y": np.round(n * np.exp(slopes[unit] * x))})
    lower, upper = model("y ~ x + (1 | g)", data, "Log").fit().conf_int().loc["x"]
    assert lower < slopes.mean() < upper


def test_own_limits_are_exact():
    lower, upper = model("y ~ 1", RARE).fit()._own_limits(0.05)
    expected = [stats.binomtest(y, n).proportion_ci() for y, n in RARE[["y", "n"]].to_numpy()]
    assert_allclose(np.c_[lower, upper], expected, atol=1e-9)


def test_finite_input_gives_a_finite_answer_or_a_value_error():
    fitted = 0
    for seed in range(48):
        rng = np.random.default_rng(seed)
        rows, link = rng.integers(4, 20), ["Logit", "Log", "Probit", "CLogLog"][seed % 4]
        n = np.floor(10 ** rng.uniform(-0.2, rng.choice([1, 3, 10]), rows))
        rates = special.expit(rng.normal(-2, rng.choice([0.1, 1, 5]), rows))
        data = pd.DataFrame(
            {"n": n, "y": rng.binomial(n.astype(int), rates), "x": rng.normal(size=rows) ** 3}
        )
        formula = ["y ~ x", "y ~ 1 + (1 | g)", "y ~ x + (1 | g)"][seed % 3]
        try:
            res = model(formula, data.assign(g=np.arange(rows) % 4), link).fit(
                "reml" if seed % 5 else "ml"
            )
        except ValueError as error:
            assert "finite estimate" in str(error) or "too few" in str(error)
            continue
        fitted += 1
        tables = res.shrunken().drop(columns="observed"), res.deviations(), res.conf_int()
        for table in (*tables, res.get_prediction().summary_frame(), res.shrunken_coefficients()):
            assert np.isfinite(table).all(axis=None)
    assert fitted > 30


FEW = pd.DataFrame(
    {"y": [0, 0, 3, 5, 1, 2], "n": 9, "f": list("aabbcc"), "x": [1, 2, 3, 5, 4, 6]}, list("uvwxyz")
)
BINARY = FEW.assign(n=1, y=[0, 0, 0, 1, 1, 1])
LOG = families.Binomial(families.links.Log())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: model("y ~ 1", FEW.assign(n=4)), "'y' is above 'n' in row 'x'"),
        (lambda: model("y ~ 1", FEW.assign(y=FEW["y"] - 1)), "'y' is negative in rows 'u', 'v'"),
        (
            lambda: model("y ~ 1", FEW.assign(y=FEW["y"] / 5)),
            "'y' is fractional in rows 'w'.*trials=",
        ),
        (lambda: model("y ~ 1", FEW.assign(n=9.5)), "'n' is fractional"),
        (lambda: model("y ~ 1", FEW.assign(n=-1), "Log"), "'n' is negative"),
        (
            lambda: model("y ~ 1", FEW.assign(n=0), "Log"),
            "'y' is positive but 'n' is 0 in rows 'w'",
        ),
        (lambda: model("y ~ 1", FEW.assign(n=1e12)), "'n' is past the limit"),
        (lambda: model("y ~ 1", FEW, "Log", offset=500), "offset.*exposure="),
        (lambda: ebglm.EBGLM(FEW["y"], family="binomial"), "above 1.*trials="),
        (lambda: ebglm.EBGLM(FEW["y"], family="poisson", trials=9), "takes exposure="),
        (lambda: ebglm.EBGLM(FEW["y"], family="tweedie"), "family must be"),
        (lambda: ebglm.EBGLM(FEW["y"], family=LOG, trials=9), "takes the links.*out of range"),
        (lambda: model("y ~ 0 + f", FEW).fit(), r"\['f\[a\]'\] have no finite estimate.*'u', 'v'"),
        (lambda: model("y ~ x + (1 | f)", BINARY).fit(), "'x'.*no finite estimate.*separation"),
        (lambda: model("y ~ 1", FEW.assign(y=0), "Log").fit(), "'y' is 0 in every row"),
        (lambda: model("y ~ 1", FEW.assign(y=[0, 9] * 3)).fit(), "tau2 has no finite estimate"),
        (lambda: model("y ~ 1", BINARY).fit(), "single trial"),
        (
            lambda: model("y ~ f + (1 | f)", FEW.assign(y=2)).fit(),
            "3 informative units are too few",
        ),
        (lambda: model("y ~ x + (x | g)", HERDS).fit(tau2=1), "tau2= is one variance"),
        (lambda: model("y ~ x + (I(z > 0) | g)", HERDS).fit(), "must vary within"),
        (lambda: model("y ~ 1", FEW).fit(dispersion="yes"), "dispersion must be"),
        (lambda: model("y ~ 1", FEW).fit(dispersion=0.5), "ratio of at least 1"),
        (lambda: model("cbind(y, n - y) ~ 1", FEW), "without trials=, takes cbind"),
        (lambda: model("y ~ offset(log(n))", FEW, "Log"), "offset=.*exposure="),
        (lambda: model("y ~ 1", FEW).fit().predict(which="mean"), "which must be"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_separation_is_found_among_many_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=20_000), "g": np.arange(20_000) % 50, "n": 1})
    data["y"], data["rare"] = rng.random(20_000) < 0.3, data.index == 7777
    with pytest.raises(ValueError, match=r"\['rare'\] have no finite estimate.*row 7777"):
        model("y ~ x + rare + (1 | g)", data).fit()


@pytest.mark.parametrize("terms", ["x", "x + (1 | g)"])
def test_the_fitted_rows_scored_again_have_the_fitted_limits(terms):
    res = model(f"y ~ {terms}", HERDS[:40]).fit()
    assert_allclose(res.deviations(data=HERDS[:40]), res.deviations(), rtol=1e-6)
    assert_allclose(res.shrunken(data=HERDS[:40]), res.shrunken(), rtol=1e-6)


def test_slopes_from_trials_and_from_their_sums_agree():
    sums = HERDS[HERDS["g"].isin(HERDS["g"].unique()[:8])].assign(n=lambda rows: rows["n"] % 7 + 3)
    sums = sums.assign(y=np.minimum(sums["y"] % 4, sums["n"]))
    rows = sums.loc[sums.index.repeat(sums["n"])]
    rows = rows.assign(y=rows.groupby(level=0).cumcount().to_numpy() < rows["y"], n=1)
    ours, theirs = (model("y ~ x + (x | g)", data).fit(dispersion=False) for data in (sums, rows))
    assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-5)
