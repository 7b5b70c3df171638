"""The prior's estimators, their precision, and `moderate_variances`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import ebglm
from ebglm.core.variances import likelihood
from ebglm.variance.diagnostics import dispersion_moments
from ebglm.variance.moments import METHODS
from tests.support import hard_cases, peer, published
from tests.variance import truth


def draw(seed, df, prior_df=6.0):
    rng = np.random.default_rng(seed)
    return 2 * prior_df / rng.chisquare(prior_df, len(df)) * rng.chisquare(df) / df


@pytest.mark.parametrize("case", hard_cases("variance"))
def test_hard_cases(case):
    def fit():
        data = pd.DataFrame(case["data"])
        return ebglm.EBVarianceWLS.from_formula(case["formula"], data, groups="g").fit(
            case["method"]
        )

    expect = case["expect"]
    if "error" in expect:
        with pytest.raises(ValueError, match=f"(?i){expect['error']}"):
            fit()
        return
    if case["name"].startswith("rule"):
        with pytest.warns(ebglm.EBWarning, match="3 groups have tied"):
            res = fit()
    else:
        res = fit()
    assert_allclose(res.prior_df, expect["prior_df"] or np.inf, rtol=1e-5)
    assert_allclose(res.prior_scale, expect["prior_scale"], rtol=1e-5)
    assert np.isfinite(res.conf_int()).all(axis=None)
    assert np.isfinite(res.group_variances()[["estimate", "lower", "upper"]]).all(axis=None)
    assert "nan" not in res.summary().tables[1].as_text()


@pytest.mark.parametrize("name", ["alike", "unbalanced", "balanced"])
def test_limma(name):
    values, data = peer(f"variance_{name}")
    alone = ebglm.moderate_variances(values["var"], values["df"], "limma")
    fit = ebglm.EBVarianceWLS.from_formula("y ~ 0 + C(g)", data, groups="g").fit("limma")
    for res in (alone, fit):
        assert_allclose(res.prior_df, float(values["df_prior"]), rtol=1e-7)
        assert_allclose(res.prior_scale, values["var_prior"], rtol=1e-7)
        assert_allclose(res.group_variances()["estimate"], values["var_post"], rtol=1e-7)
    assert_allclose(alone.variances, values["var_post"], rtol=1e-7)


@pytest.mark.parametrize(
    ("table", "method"), [(1, "moments"), (2, "log-moments"), (3, "cube-root")]
)
def test_efficiency_tables(table, method):
    names = {"joint": "joint", "nu": "prior_df", "tau": "prior_scale"}
    cells = published(f"mariotto_table{table}")
    ours = [
        ebglm.variance_prior_efficiency(method, cell.nu, cell.f)[names[cell.quantity]]
        for cell in cells.itertuples()
    ]
    assert_allclose(ours, cells["recomputed"], atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_estimates_centre_on_the_truth_with_the_stated_errors(method):
    df = np.resize([3.0, 6.0, 12.0], 1500)
    fits = [ebglm.moderate_variances(draw(seed, df, 30), df, method) for seed in range(100)]
    estimates = np.array([[1 / fit.prior_df, fit.prior_scale] for fit in fits])
    errors = np.mean(
        [fit.prior_bse / [fit.prior_df**2, 1] for fit in fits if fit.prior_df < 1e9], 0
    )
    assert (np.abs(estimates.mean(axis=0) - [1 / 30, 2]) < 0.4 * errors).all()
    assert_allclose(estimates.std(axis=0), errors, rtol=0.25)


def test_plain_moments_have_the_printed_closed_form():
    variances = draw(1, np.full(30, 4.0), 2)
    prior_df = 4 + 2 * 6 / (4 * variances.var() / variances.mean() ** 2 - 2)
    res = ebglm.moderate_variances(variances, 4, "moments")
    assert_allclose(
        [res.prior_df, res.prior_scale], [prior_df, variances.mean() * (1 - 2 / prior_df)]
    )


def test_hui_berger_is_the_best_prior_with_the_pooled_mean():
    df = np.resize([2.0, 7.0], 40)
    squares = draw(2, df) * df
    pooled = squares.sum() / df.sum()
    res = ebglm.moderate_variances(squares / df, df, "hui-berger")
    best = optimize.minimize_scalar(
        lambda nu: -truth.loglike(nu, pooled * (1 - 2 / nu), squares, df), bounds=(2.01, 100)
    )
    assert_allclose([res.prior_df, res.prior_scale], [best.x, pooled * (1 - 2 / best.x)], rtol=1e-4)


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_no_random_start_finds_a_higher_likelihood(method):
    rng = np.random.default_rng(3)
    for _ in range(25):
        df = rng.choice([1.0, 2, 5, 40, 300], rng.integers(2, 9))
        squares = df * np.exp(rng.choice([0.1, 1, 4]) * rng.normal(size=len(df)))
        res = ebglm.moderate_variances(squares / df, df, method)
        ours = truth.loglike(res.prior_df, res.prior_scale, squares, df, method == "reml")
        for start in np.exp(rng.uniform([-1, -4], [5, 4], (3, 2))):
            other = truth.polish(squares, df, start, method == "reml")
            assert truth.loglike(*other, squares, df, method == "reml") <= ours + 1e-8


@pytest.mark.parametrize("df", [np.full(5000, 4.0), np.linspace(0.3, 30, 5000)])
def test_condensing_many_groups_keeps_the_answer(df, monkeypatch):
    variances = draw(4, df, 3)
    condensed = ebglm.moderate_variances(variances, df)
    monkeypatch.setattr(likelihood, "CONDENSE_FROM", 10**9)
    assert_allclose(condensed.variances, ebglm.moderate_variances(variances, df).variances, 1e-8)


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_profile_limits_lie_on_the_cutoff(method):
    df = np.resize([2.0, 9.0], 30)
    squares, adjusted = draw(5, df, 3) * df, method == "reml"
    res = ebglm.moderate_variances(squares / df, df, method)
    top = truth.quick_loglike(np.log([res.prior_df, res.prior_scale]), squares, df, adjusted)
    for which, limits in enumerate(np.log(res.prior_conf_int(0.1).to_numpy())):
        for limit in limits:

            def loss(other, logs=(limit, which)):
                return -truth.quick_loglike(
                    np.roll([logs[0], other], logs[1]), squares, df, adjusted
                )

            drop = top + optimize.minimize_scalar(loss, bounds=(-4, 6)).fun
            assert_allclose(2 * drop, stats.chi2.isf(0.1, 1), rtol=1e-6)


def test_equal_variances_give_an_open_interval_and_pooled_estimates():
    res = ebglm.moderate_variances([2.0] * 5, 4)
    assert (res.prior_df, res.prior_scale) == (np.inf, 2)
    assert res.prior_conf_int().loc["prior_df", "upper"] == res.prior_bse["prior_df"] == np.inf
    assert_allclose(res.hierarchical_variances(), 40 / 18)
    table = res.group_variances()
    assert (table["lower"] < 2 * 20 / stats.chi2.isf(0.025, 20)).all()
    assert (table["upper"] > 2 * 20 / stats.chi2.ppf(0.025, 20)).all()


def test_hierarchical_variances_match_quadrature():
    df = np.array([1.0, 3, 4, 6])
    squares = draw(6, df) * df
    first, total = (
        integrate.quad(
            lambda t, n=n: np.exp(n * t + truth.quick_loglike([0, t], squares, df)),
            -60,
            40,
            points=[0],
            epsabs=0,
        )[0]
        for n in (1, 0)
    )
    ours = ebglm.moderate_variances(squares / df, df).hierarchical_variances(prior_df=1)
    assert_allclose(ours, [np.inf, *(squares[1:] + first / total) / (df[1:] - 1)], rtol=1e-6)


def test_plugin_limits_are_posterior_quantiles():
    res = ebglm.moderate_variances(draw(7, np.full(20, 4.0), 3), 4)
    table, df = res.group_variances(0.2, "plugin"), res.prior_df + 4
    law = stats.invgamma(df / 2, scale=res.variances * df / 2)
    assert_allclose([table["lower"], table["upper"]], law.interval(0.8))


def test_dispersion_test():
    df = np.resize([1.0, 4.0, 9.0], 12)
    shares = np.random.default_rng(8).dirichlet(df / 2, 100_000)
    index = df.sum() / 2 * np.sum((shares - df / df.sum()) ** 2, axis=1)
    assert_allclose(dispersion_moments(df), [index.mean(), index.var()], rtol=0.03)
    k, f, total = 10**6, 4, 4 * 10**6
    variance = 2 * f * total**2 * (f + 2) * (k - 1) / ((total + 2) ** 2 * (total + 4) * (total + 6))
    assert_allclose(dispersion_moments(np.full(k, 4.0)), [f * (k - 1) / (total + 2), variance])
    res = ebglm.moderate_variances(shares[np.argsort(index)[95_000]] / df, df)
    assert res.dispersion_test().statistic == pytest.approx(np.sort(index)[95_000])
    for law in ("gamma", "lognormal", "simulated", "normal"):
        assert res.dispersion_test(law).pvalue == pytest.approx(
            0.05, abs=0.025 if law == "normal" else 0.01
        )


def test_probability_scores_follow_the_identity_under_the_model():
    df = np.resize([0.0, 1, 3, 20], 4000)
    variances = pd.Series(draw(9, np.maximum(df, 1), 3), np.arange(4000) + 10)
    scores = ebglm.moderate_variances(variances, df).probability_scores()
    assert scores["score"].is_monotonic_increasing
    assert sorted(scores.index) == variances.index[df > 0].tolist()
    assert (scores["score"] - scores["expected"]).abs().mean() < 0.03


@pytest.mark.parametrize("method", METHODS)
def test_units_order_labels_and_gaps(method):
    df = pd.Series(np.resize([2.0, 5.0], 16), list("abcdefghijklmnop"))
    variances = pd.Series(draw(10, df.to_numpy(), 2), df.index)
    res = ebglm.moderate_variances(variances, df, method)
    given = pd.concat([1e-30 * variances[::-1], pd.Series({"one": np.nan, "gap": np.nan})])
    before = given.copy()
    other = ebglm.moderate_variances(
        given, pd.concat([df, pd.Series({"one": 0, "gap": 3})]), method
    )
    pd.testing.assert_series_equal(given, before)
    assert other.variances.index.equals(given.index)
    assert_allclose(other.variances[df.index], 1e-30 * res.variances, rtol=1e-6)
    assert other.variances["one"] == other.prior_scale
    assert np.isnan(other.variances["gap"])
    restored = pickle.loads(pickle.dumps(other))
    pd.testing.assert_frame_equal(restored.group_variances(), other.group_variances())
    assert repr(restored) == repr(other)


@pytest.mark.parametrize("zero", [0.0, 1e-31])
def test_tied_groups_borrow_the_smallest_variance(zero):
    with pytest.warns(ebglm.EBWarning, match="1 group has tied"):
        res = ebglm.moderate_variances([zero, 0.1, 2, 9, 30], 3)
    filled = ebglm.moderate_variances([0.1, 0.1, 2, 9, 30], 3)
    assert_allclose(res.variances[1:], filled.variances[1:])
    assert_allclose(res.variances[0], res.prior_df * res.prior_scale / (res.prior_df + 3))


@pytest.mark.parametrize(
    ("variances", "df", "method", "message"),
    [
        (pd.Series([1, -2.0], ["a", "b"]), 3, "ml", "'variances' is negative in row 'b'"),
        ([1, np.inf], 3, "ml", "infinite in row 1"),
        ([1, 2], [3, -1], "ml", "'df' is negative"),
        ([1, 2], [3, 3, 3], "ml", "3 values"),
        (["1", "x"], 3, "ml", "must hold numbers"),
        ([0, 0], 3, "ml", "zero in every group"),
        ([1, 2], 0, "ml", "replicates"),
        ([], 3, "ml", "one column"),
        ([1], 3, "limma", "two groups"),
        ([1e200, 1e201], 3, "ml", "Rescale"),
        ([1, 2], 3, "mle", "method must be"),
    ],
)
def test_bad_input(variances, df, method, message):
    with pytest.raises(ValueError, match=message):
        ebglm.moderate_variances(variances, df, method)
