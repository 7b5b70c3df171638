import io
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.discrete.conditional_models import ConditionalLogit

import ebglm
from tests.effects import truth
from tests.study.odds_ratios import draw_tables
from tests.support import peer

ARMS = {"treated": ("a", "b"), "control": ("c", "d")}
SMOKING = ebglm.datasets.load("smoking").iloc[:, :4].set_axis(list("abcd"), axis=1)


def model(data, formula="~ 1", **options):
    return ebglm.EBOddsRatioRegression.from_formula(formula, data, **ARMS | options)


def simulate(seed, k=12, size=80, risk=0.04, tau2=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=k)
    effect = 0.5 * x + rng.normal(-0.3, np.sqrt(tau2), k)
    a = rng.binomial(size, special.expit(special.logit(risk) + effect))
    c = rng.binomial(size, risk, k)
    return pd.DataFrame(
        {
            "a": a,
            "b": size - a,
            "c": c,
            "d": size - c,
            "x": x,
            "kind": np.resize(["u", "v", "w"], k),
        }
    )


def tables(*rows, **more):
    return pd.DataFrame(rows, columns=list("abcd")).assign(**more)


def test_smoking():
    results = model(SMOKING).fit()
    assert (round(results.params.iloc[0], 5), round(results.tau2, 5)) == (1.68596, 0.42083)
    eleven = results.shrunken(interval="plugin").loc[11]
    assert_allclose(eleven[["estimate", "std_err"]], [3.048, 0.347], atol=5e-4)


@pytest.mark.parametrize("block", ["ML", "EE"])
@pytest.mark.parametrize("name", ["trials", "sparse"])
def test_against_metafor(name, block):
    values, data = peer(f"glmm_{name}")
    expected = values[block]
    results = model(data, treated=("tpos", "tneg"), control=("cpos", "cneg")).fit(
        cov_type="plugin", tau2=0 if block == "EE" else None
    )
    measures = results.heterogeneity()
    assert (measures.informative, len(results.shrunken())) == (expected["k"], len(data))
    for field in ("tau2", "params", "llf"):
        assert_allclose(getattr(results, field), expected[field], atol=1e-5, rtol=0)
    assert_allclose(results.bse, expected["bse"], rtol=0.005)
    assert_allclose(np.log(results.pvalues), np.log(expected["pvalues"]), rtol=0.005)
    assert_allclose(measures.tau2_se, expected.get("tau2_se", np.nan), rtol=0.005)
    assert results.aic == pytest.approx(2 * (1 + (block == "ML")) - 2 * results.llf)
    if block == "ML":
        assert measures.lr == pytest.approx(2 * (expected["llf"] - values["EE"]["llf"]), abs=1e-4)


def test_no_heterogeneity_is_conditional_logistic_regression():
    data = simulate(0, k=8, size=10, risk=0.4)
    subjects = pd.DataFrame(
        [
            (i, y, arm, arm * row.x)
            for i, row in data.iterrows()
            for cell, y, arm in zip("abcd", [1, 0, 1, 0], [1, 1, 0, 0], strict=True)
            for _ in range(row[cell])
        ]
    ).to_numpy()
    expected = ConditionalLogit(subjects[:, 1], subjects[:, 2:], groups=subjects[:, 0]).fit(
        method="newton"
    )
    results = model(data, "~ x").fit(tau2=0)
    assert_allclose(results.params, expected.params, atol=1e-5)
    assert_allclose(results.bse, expected.bse, rtol=1e-4)
    units, mean = results.shrunken(), results.get_prediction().summary_frame()
    assert_allclose(units.std_err, mean.mean_se, rtol=0.03)


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("size", [10**5, 10**9])
def test_large_tables_agree_with_the_normal_model(size, method):
    data = simulate(1, size=size, risk=0.3, tau2=0.01)
    exact = model(data, "~ x").fit(method)
    odds = ebglm.log_odds_ratios(data, **ARMS)
    normal = ebglm.EBNormalRegression.from_formula("estimate ~ x", odds, se="se").fit(method)
    assert exact.tau2 == pytest.approx(normal.tau2, rel=1e-3)
    assert_allclose(exact.conf_int(), normal.conf_int(), atol=1e-3)
    assert_allclose(exact.shrunken(), normal.shrunken(), atol=2e-4)
    assert_allclose(exact.tau2_conf_int(), normal.tau2_conf_int(method="profile"), rtol=2e-3)
    assert_allclose(
        exact.get_prediction().summary_frame(), normal.get_prediction().summary_frame(), atol=2e-3
    )


@pytest.mark.parametrize(("data", "share"), [(SMOKING[:8], 0.01), (simulate(2), 0.03)])
def test_corrected_intervals_are_those_of_the_full_posterior(data, share):
    grid, means, sds = np.arange(-25, 25, 0.025), np.arange(-6, 8, 0.05), np.arange(0.05, 7, 0.1)
    likes = np.exp([truth.loglike(table, grid) for table in data[list("abcd")].to_numpy()])
    chances = np.zeros_like(likes)
    for sd in sds:
        prior = np.exp(-(((grid - means[:, None]) / sd) ** 2) / 2) / sd
        each = likes @ prior.T + 1e-300
        weights = each.prod(axis=0) * sd / (1 + sd**2 / 9) ** 3
        chances += likes * ((weights / each) @ prior)
    expected = np.array([truth.quantiles(grid, row / row.sum()) for row in chances])
    limits = model(data).fit(baseline=False).shrunken()[["lower", "upper"]].to_numpy()
    assert (np.abs(limits - expected) < share * np.diff(expected)).all()


@pytest.mark.parametrize("seed", range(4))
def test_no_random_start_finds_a_higher_likelihood(seed):
    data = simulate(seed, k=8)
    results, grid = model(data, "~ x").fit(baseline=False), np.arange(-25, 25, 0.05)
    likes = np.exp([truth.loglike(table, grid) for table in data[list("abcd")].to_numpy()])

    def loss(point):
        mean = point[0] + point[1] * data.x.to_numpy()[:, None]
        prior = special.softmax(-(((grid - mean) / point[2]) ** 2) / 2, axis=1)
        return -np.log((likes * prior).sum(axis=1) + 1e-300).sum()

    for start in np.random.default_rng(seed).uniform([-2, -2, 0.1], 2.5, (3, 3)):
        found = optimize.minimize(loss, start, bounds=[(-5, 5), (-5, 5), (0.06, 4)])
        assert -found.fun < results.llf + 1e-6
    if results.tau2 > 0.01:
        assert -loss([*results.params, results.tau2**0.5]) == pytest.approx(results.llf, abs=1e-6)


@pytest.mark.parametrize(("gap", "interior"), [(1.0, False), (1.6, True)])
def test_the_higher_of_two_peaks_wins(gap, interior):
    high = round(100 * special.expit(gap))
    results = model(tables(*[(5000,) * 4] * 2, (high, 100 - high, 50, 50))).fit()
    curve = results.profile_loglike(np.r_[0, np.geomspace(1e-5, 10, 60)])
    assert (np.diff(np.sign(np.diff(curve))) != 0).sum() == 2
    assert results.llf >= curve.max() - 1e-8
    assert (results.tau2 > 0) == interior


@pytest.mark.parametrize("baseline", [False, True])
def test_reml_is_the_peak_of_its_curve_and_the_interval_its_level_set(baseline):
    results = model(simulate(3, k=20), "~ x").fit("reml", baseline=baseline)
    near = results.profile_loglike(results.tau2 * np.array([0.99, 1, 1.01]))
    assert near[1] == pytest.approx(results.llf)
    assert near[0] - near[1] == pytest.approx(near[2] - near[1], rel=0.05)
    assert near[0] < near[1]
    ends = results.profile_loglike(results.tau2_conf_int(0.2))
    assert_allclose(2 * (results.llf - ends), stats.chi2.isf(0.2, 1), rtol=1e-4)


def test_row_order_labels_and_parametrisation():
    data = simulate(4, k=15)
    moved = data.sample(frac=1, random_state=0).assign(
        x=lambda d: 1e6 * (d.x + 2000), kind=lambda d: d.kind.map({"u": "z", "v": "y", "w": "x"})
    )
    first, second = model(data, "~ x + kind").fit(), model(moved, "~ 0 + kind + x").fit()
    assert second.llf == pytest.approx(first.llf, abs=1e-8)
    assert_allclose(second.shrunken().sort_index(), first.shrunken(), atol=1e-5)
    assert_allclose(
        second.get_prediction(moved.sort_index()).summary_frame(),
        first.get_prediction().summary_frame(),
        atol=1e-5,
    )
    assert second.pvalues["x"] == pytest.approx(first.pvalues["x"], rel=1e-5)


@pytest.mark.parametrize(
    ("order", "sign", "baseline"),
    [*product(["cdab", "badc"], [-1], [False, True]), ("acbd", 1, False)],
)
def test_symmetries_of_a_table(order, sign, baseline):
    data = simulate(5)
    first = model(data, "~ x").fit(baseline=baseline)
    arms = {"treated": tuple(order[:2]), "control": tuple(order[2:])}
    second = model(data, "~ x", **arms).fit(baseline=baseline)
    assert_allclose(sign * second.params, first.params, atol=1e-6)
    turned = second.shrunken(transform=lambda values: sign * values)
    assert_allclose(turned, first.shrunken(), atol=1e-5)


def test_a_table_without_events_changes_nothing_and_gets_the_prior():
    data = simulate(6)
    more = pd.concat([data, tables((0, 50, 0, 70), (0, 0, 3, 4), x=0.3)], ignore_index=True)
    first, second = (model(rows, "~ x").fit(baseline=False) for rows in (data, more))
    assert_allclose(second.summary_frame(), first.summary_frame(), rtol=1e-5)
    last = second.shrunken(interval="plugin").iloc[-2:]
    assert_allclose(last.estimate, last.fitted, atol=1e-7)
    assert_allclose(last.std_err**2, second.tau2, rtol=1e-6)
    assert (last.weight == 0).all()


def test_the_default_estimate_is_the_conditional_one_with_limits_that_cover():
    """Events are rare and the control risk is steady, so the informative tables are not typical."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(30):
        data = draw_tables(rng, 150, 0.01, rng.normal(-0.5, 1, 150), "control")
        default, conditional = (model(data).fit(baseline=each) for each in ("auto", False))
        assert_allclose(default.params, conditional.params)
        limits = [each.conf_int().to_numpy()[0] for each in (default, conditional)]
        covered.append([lower < -0.5 < upper for lower, upper in limits])
    ours, theirs = np.mean(covered, axis=0)
    assert ours > 0.85 and theirs < 0.7


def test_matched_pairs_give_the_ratio_of_discordant_ones():
    results = model(tables(*[(1, 0, 0, 1)] * 20, *[(0, 1, 1, 0)] * 10, (1, 0, 1, 0))).fit()
    assert (results.tau2, results.tau2_conf_int()) == (0, (0, np.inf))
    assert np.exp(results.params.iloc[0]) == pytest.approx(2)


def test_a_table_alone_in_its_level_is_not_shrunk():
    data = SMOKING.assign(own=SMOKING.index == 7)
    seven = model(data, "~ own").fit().shrunken().loc[7]
    grid = np.linspace(-5, 5, 2001)
    chances = special.softmax(truth.loglike(SMOKING.loc[7], grid))
    assert_allclose(seven[["lower", "upper"]], truth.quantiles(grid, chances), atol=1e-3)


def test_finite_input_gives_a_finite_answer_or_a_value_error():
    fitted = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        k = rng.integers(2, 9)
        cells = np.floor(10 ** rng.uniform(-0.4, rng.choice([0.7, 2, 9]), (k, 4)))
        data = tables(*cells, x=rng.normal(size=k) ** 3)
        try:
            results = model(data, "~ x" if seed % 2 else "~ 1").fit("ml" if seed % 3 else "reml")
        except ValueError as error:
            assert "finite estimate" in str(error) or "table" in str(error)
            continue
        fitted += 1
        for table in (
            results.shrunken(),
            results.conf_int(),
            results.get_prediction().conf_int(True),
        ):
            assert np.isfinite(table).all(axis=None)
    assert fitted > 30


def test_arrays_gaps_and_subsets():
    data = simulate(7, k=14)
    expected = model(data[2:], "~ x").fit()
    gappy = data.assign(a=data.a.where(data.index != 0).astype("Int64"))
    results = model(gappy, "~ x", subset=data.index != 1).fit()
    pd.testing.assert_frame_equal(results.shrunken(), expected.shrunken(), check_index_type=False)
    a, b, c, d, x = data[2:][[*"abcdx"]].to_numpy().T
    plain = ebglm.EBOddsRatioRegression(np.c_[np.ones(12), x], treated=(a, b), control=(c, d)).fit()
    assert isinstance(plain.params, np.ndarray)
    assert_allclose(plain.conf_int(), expected.conf_int())


@pytest.mark.parametrize("options", [{}, {"cov_type": "plugin"}, {"tau2": 0.0}, {"method": "reml"}])
def test_saving_and_removing_data(options):
    data = simulate(8, k=15)
    results = model(data, "~ kind + center(x)").fit(**options)
    text, new = results.summary().as_text(), results.get_prediction(data[:2]).summary_frame()
    for remove in (False, True):
        results.save(file := io.BytesIO(), remove_data=remove)
        loaded = ebglm.EBOddsRatioResults.load(io.BytesIO(file.getvalue()))
        pd.testing.assert_frame_equal(loaded.get_prediction(data[:2]).summary_frame(), new)
        assert (loaded.summary().as_text() == text) != remove
    with pytest.raises(ValueError, match="remove_data"):
        loaded.shrunken()


def test_the_shared_layer():
    results = model(simulate(9, k=18).rename(lambda i: f"<b>{i}"), "~ kind + x").fit()
    assert_allclose(results.t_test(np.eye(4)).conf_int(), results.conf_int())
    assert results.wald_test_terms().table.index.tolist() == ["Intercept", "kind", "x"]
    assert len(results.t_test_pairwise("kind").result_frame) == 3
    assert "<b>" not in results.summary(transform=np.exp).as_html()
    assert "tau2" in repr(results)
    logs, odds = results.shrunken(), results.shrunken(transform=np.exp)
    assert_allclose(
        odds[["estimate", "lower", "upper"]], np.exp(logs[["estimate", "lower", "upper"]])
    )
    assert_allclose(odds[["weight", "std_err"]], logs[["weight", "std_err"]])


MIXED = tables(
    (3, 9, 4, 8), (5, 7, 2, 9), (1, 9, 4, 6), (0, 9, 4, 5), (0, 9, 1, 7), g=list("uuuvv")
)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: model(MIXED, "~ g").fit(), r"\['g\[T.v\]'\] have no finite estimate.*rows 3, 4"),
        (lambda: model(MIXED.assign(c=[4, 2, 4, 0, 0]), "~ g").fit(), "no finite estimate"),
        (lambda: model(MIXED.assign(a=0)).fit(), "'Intercept'.*no finite estimate"),
        (lambda: model(MIXED.assign(a=0, c=0)).fit(), "No table has both events"),
        (lambda: model(tables((0, 9, 4, 5), (4, 5, 0, 9))).fit(), "tau2 has no finite estimate"),
        (lambda: model(MIXED[:1]).fit(), "too few"),
        (lambda: model(MIXED.assign(b=-1)), "'b' is negative in rows 0, 1"),
        (lambda: model(MIXED.assign(c=0.5)), "'c' is fractional"),
        (lambda: model(MIXED.assign(d=1e12)), "'d' is past the limit"),
        (lambda: model(MIXED.loc[[0] * 250_001]), "past the limit of 250,000"),
        (lambda: model(MIXED, "a ~ 1"), "without a response"),
        (lambda: model(MIXED).fit(tau2=-1), "tau2 must lie"),
        (lambda: model(MIXED).fit("dl"), "method must be"),
        (lambda: model(MIXED).fit().shrunken(interval="cox"), "interval must be"),
        (lambda: ebglm.EBOddsRatioRegression(**ARMS), "needs from_formula"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
