"""The estimate is the global maximum, in any units, order and parametrisation."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ebglm import EBNormalRegression
from tests.normal.truth import simulate, weighted_fit
from tests.support import hard_cases

METHODS = ["ml", "reml", "dl", "pm"]


@pytest.mark.parametrize("case", hard_cases("normal"))
def test_hard_case(case):
    def fit():
        data = pd.DataFrame(case["data"])
        return EBNormalRegression.from_formula(case["formula"], data, variance="v").fit(
            case["method"]
        )

    if "error" in case["expect"]:
        with pytest.raises(ValueError, match=f"(?i){case['expect']['error']}"):
            fit()
        return
    res = fit()
    assert_allclose(res.tau2, case["expect"]["tau2"], rtol=1e-5)
    assert_allclose(res.params, case["expect"]["params"], rtol=1e-5)
    assert np.isfinite(res.conf_int()).all(axis=None)
    assert np.isfinite(res.shrunken()).all(axis=None)
    assert "nan" not in str(res.summary())


def test_no_value_of_tau2_has_a_higher_likelihood():
    grid = np.r_[0, np.logspace(-6, 5, 1500)]
    for seed in range(300):
        endog, _, variance = simulate(seed, k=3 + seed % 8, p=1, tau2=0.1, spread=3)
        endog += np.sqrt(variance) * np.random.default_rng(seed).standard_t(2, len(endog))
        weights = 1 / (variance + grid[:, None])
        resid = endog - (weights @ endog / weights.sum(axis=1))[:, None]
        full = np.sum(np.log(weights / (2 * np.pi)) - weights * resid**2, axis=1) / 2
        restricted = full + np.log(2 * np.pi * len(endog) / weights.sum(axis=1)) / 2
        model = EBNormalRegression(endog, variance=variance)
        assert model.fit("ml", "plugin").llf >= full.max() - 1e-9
        assert model.fit("reml", "plugin").llf >= restricted.max() - 1e-9


@pytest.mark.parametrize(
    ("k", "p", "spread"),
    [(3000, 3, 0), (3000, 3, 0.02), (3000, 3, 0.3), (3000, 2, 5), (400, 40, 1)],
)
def test_condensed_sums_give_the_likelihood_of_the_rows(k, p, spread):
    data = simulate(1, k, p, spread=spread)
    res = EBNormalRegression(data[0], data[1], variance=data[2]).fit(cov_type="plugin")
    params, cov, llf, _ = weighted_fit(*data, res.tau2)
    assert_allclose(res.params, params, rtol=1e-10)
    assert_allclose(res.cov_params(), cov, rtol=1e-8, atol=1e-14)
    assert_allclose(res.llf, llf, rtol=1e-12)
    weights = 1 / (data[2] + res.tau2)
    assert_allclose(np.sum((weights * res.resid) ** 2), weights.sum(), rtol=1e-10)
    assert_allclose(res.profile_loglike(0), weighted_fit(*data, 0)[2], rtol=1e-11)


def answers(res):
    new = res.get_prediction().summary_frame().to_numpy()
    return np.column_stack([res.shrunken().drop(columns="weight"), new])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("k", "tau2"), [(6, 0.0), (15, 0.5), (700, 0.01)])
def test_units_shifts_order_and_basis_do_not_matter(method, k, tau2):
    endog, exog, variance = simulate(k, k, 3, tau2)
    expected = answers(EBNormalRegression(endog, exog, variance=variance).fit(method))
    for unit in (1e-40, 1e40):
        res = EBNormalRegression(unit * endog, exog / unit, variance=unit**2 * variance).fit(method)
        assert_allclose(answers(res) / unit, expected, rtol=1e-6, atol=1e-7)
    order, mix = np.random.default_rng(0).permutation(k), [[1, 2000, 0], [0, 1, 3], [0, 0, -1e-4]]
    res = EBNormalRegression(1e6 + endog[order], exog[order] @ mix, variance=variance[order])
    shift = 1e6 * np.array([1, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1, 1])
    assert_allclose(answers(res.fit(method)) - shift, expected[order], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("method", ["reml", "dl", "pm"])
@pytest.mark.parametrize("tau2", [0, 2])
def test_a_minute_variance_acts_as_a_small_one(method, tau2):
    endog, exog, variance = simulate(5, 12, 2, tau2)
    fits = []
    for smallest in (1e-9, 1e-30, 1e-300):
        variance[3] = smallest
        res = EBNormalRegression(endog, exog, variance=variance).fit(method)
        fits.append(np.r_[res.tau2, res.conf_int().ravel(), answers(res).ravel()])
    assert_allclose(fits[1], fits[0], atol=2e-3)
    assert_allclose(fits[2], fits[1], atol=2e-3)


def test_wild_finite_input_gives_finite_answers():
    rng = np.random.default_rng(3)
    for i in range(150):
        k = rng.integers(3, 9)
        exog = np.column_stack([np.ones(k), rng.normal(size=k) * 10.0 ** rng.integers(-9, 9)])
        endog = rng.standard_cauchy(k) * 10.0 ** rng.integers(-12, 12) * (i % 7 > 0)
        variance = 10.0 ** (rng.uniform(-1, 1, k) * rng.choice([0, 2, 12]))
        res = EBNormalRegression(endog, exog, variance=variance).fit(METHODS[i % 4])
        assert res.tau2 >= 0
        assert np.isfinite(answers(res)).all()
        assert np.isfinite([*res.tau2_conf_int(), *res.pvalues]).all()


def test_memory_is_linear():
    endog, exog, variance = simulate(0, 200_000, 3)
    tracemalloc.start()
    res = EBNormalRegression(endog, exog, variance=variance).fit()
    res.summary(), res.posterior().false_sign_rate(), res.shrunken(interval="prasad-rao")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * len(endog)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"se": 1.0, "variance": 1.0}, "exactly one"),
        ({"se": [1, -1, 1]}, "positive.*row 1"),
        ({"variance": [1, 1, np.inf]}, "infinite in row 2"),
        ({"variance": [1, 1]}, "2 values"),
        ({"variance": "v"}, "from_formula"),
    ],
)
def test_bad_variances_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        EBNormalRegression([1.0, 2.0, 4.0], **options)


def test_bad_options_are_refused(aids_model):
    with pytest.raises(ValueError, match="method must be one of"):
        aids_model.fit("eb")
    with pytest.raises(ValueError, match="groups= is for"):
        aids_model.fit(groups="ivdu")
    with pytest.raises(ValueError, match="alpha"):
        aids_model.fit().shrunken(95)
