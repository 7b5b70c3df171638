import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import ndtr

from ebglm.core.gaussian.worst_case import cva, prior_moments, robust_interval


def worst_miss_rate(critical, m2, kappa):
    """The paper's linear programme: any distribution on a grid, with no two-point shortcut."""
    bias = np.r_[np.linspace(0, critical + 8, 2000), np.sqrt(m2) * np.linspace(0, 2, 201)]
    square = bias**2 / m2
    scale = 1 / (1 + square + square**2 / kappa)
    solution = optimize.linprog(
        -1e3 * scale * (ndtr(bias - critical) + ndtr(-bias - critical)),
        A_ub=[scale * square**2 / kappa],
        b_ub=[1],
        A_eq=[scale, scale * square],
        b_eq=[1, 1],
        options={"presolve": False},
    )
    return -solution.fun / 1e3


@pytest.mark.parametrize("kappa", [1.05, 3, 25, np.inf])
@pytest.mark.parametrize(
    ("m2", "alpha"), [(0.05, 0.05), (1, 0.05), (4, 0.01), (30, 0.05), (300, 0.1), (2, 0.4)]
)
def test_critical_value_is_within_1e_5_of_the_linear_programme(m2, kappa, alpha):
    critical = cva(m2, kappa, alpha)
    assert worst_miss_rate(critical * (1 + 1e-5), m2, kappa) < alpha
    assert worst_miss_rate(critical * (1 - 1e-5), m2, kappa) > alpha


def test_limits_with_closed_forms():
    m2 = np.array([0.01, 1, 50])
    assert_allclose(cva(m2, 1, 0.05) ** 2, stats.ncx2.isf(0.05, 1, m2), rtol=1e-7)
    assert_allclose(cva(0, 3, 0.05), stats.norm.isf(0.025), rtol=1e-9)
    # Once bias swamps noise, Markov's and Cantelli's bounds are attained.
    huge = np.array([1e15, 1e40])
    assert_allclose(cva(huge, np.inf, 0.05) ** 2, huge / 0.05, rtol=1e-6)
    assert_allclose(cva(huge, 3, 0.05) ** 2, huge * (1 + np.sqrt(2 * 19)), rtol=1e-6)


@pytest.mark.parametrize("kappa", [1, 1.5, 3, 21, np.inf])
@pytest.mark.parametrize("alpha", [1e-6, 0.05, 0.3])
def test_many_units_get_the_values_of_few(kappa, alpha):
    m2 = np.sort(np.exp(np.random.default_rng(0).uniform(-8, 12, 4000)))
    many = cva(m2, kappa, alpha)
    assert_allclose(many[::20], cva(m2[::20], kappa, alpha), rtol=1e-5)
    assert np.all(np.diff(many[::20]) > 0)


@pytest.mark.parametrize(
    ("m2", "kappa", "alpha", "word"),
    [(-1, 3, 0.05, "m2"), (np.nan, 3, 0.05, "m2"), (1, 0.5, 0.05, "kappa"), (1, 3, 95, "alpha")],
)
def test_impossible_arguments_are_refused(m2, kappa, alpha, word):
    with pytest.raises(ValueError, match=word):
        cva(m2, kappa, alpha)


def test_moments_are_recovered_through_unequal_noise():
    rng = np.random.default_rng(1)
    variance = rng.uniform(0.1, 3, 400_000)
    residuals = rng.laplace(size=len(variance)) + rng.normal(0, np.sqrt(variance))
    assert_allclose(prior_moments(residuals, variance, 1 / (1 + variance)), [2, 6], rtol=0.04)


def test_floors_give_an_interval_when_no_spread_is_seen():
    zeros, ones = np.zeros(8), np.ones(8)
    assert_allclose(prior_moments(zeros, ones, ones), [2 / 8, 1 + 32 / 8 / (2 / 8) ** 2])
    weight, half_width = robust_interval(zeros, ones, 0.05)
    assert_allclose(weight, 0.2)
    assert_allclose(half_width, 0.2 * cva(4, 65, 0.05))


@pytest.mark.parametrize("factor", [1e-100, 3.0, 1e100])
def test_units_and_row_order_do_not_matter(factor):
    rng = np.random.default_rng(2)
    variance, residuals = np.exp(rng.normal(0, 6, 30)), rng.normal(size=30)
    weight, half_width = robust_interval(residuals, variance, 0.1)
    other = robust_interval(-factor * residuals[::-1], factor**2 * variance[::-1], 0.1)
    assert_allclose(other, [weight[::-1], factor * half_width[::-1]], rtol=1e-6)


def test_covers_under_a_prior_that_defeats_the_normal_interval():
    rng = np.random.default_rng(3)
    variance = rng.uniform(5, 15, 100_000)
    truth = rng.choice([-1, 0, 1], len(variance), p=[0.05, 0.9, 0.05]) * np.sqrt(10)
    observed = rng.normal(truth, np.sqrt(variance))
    weight, half_width = robust_interval(observed, variance, 0.05)
    error = np.abs(weight * observed - truth)
    assert np.mean(error < half_width) > 0.947
    assert np.mean(error < 1.96 * np.sqrt(weight * variance)) < 0.92


def test_leverage_restores_coverage_with_few_units():
    rng = np.random.default_rng(4)
    basis = np.linalg.qr(np.c_[np.ones(18), rng.normal(size=(18, 2))])[0]
    hat, covered = basis @ basis.T, []
    for _ in range(300):
        truth = rng.normal(0, np.sqrt(0.7), 18)
        observed = rng.normal(truth)
        fitted = hat @ observed
        for leverage in (0.0, np.diag(hat)):
            weight, half_width = robust_interval(observed - fitted, np.ones(18), 0.05, leverage)
            covered.append(np.abs(fitted + weight * (observed - fitted) - truth) < half_width)
    assert np.mean(covered[::2]) < 0.94 < np.mean(covered[1::2])
