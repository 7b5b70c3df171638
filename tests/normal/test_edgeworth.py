import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ebglm.exceptions import EBWarning
from ebglm.normal.edgeworth import (
    Shape,
    corrections,
    limited_translation,
    posterior,
    prior_shape,
    switch_rule,
)
from tests.support import published


@pytest.mark.parametrize(("number", "part"), [(11, 0), (12, 1)])
def test_published_tables(number, part):
    table = published(f"mariotto_table{number}")
    prior = Shape(table.kappa3 / np.sqrt(table.n), table.kappa4 / table.n)
    error = Shape(table.rho3 / np.sqrt(table.n), table.rho4 / table.n)
    values = corrections(table.d, table.phi**2 / (1 + table.phi**2), prior, error)
    assert_allclose(values[part], table.recomputed, atol=1e-6)


def error_against_quadrature(n, ratio, d):
    """Gamma prior and gamma errors, of skewness 0.7 and 1 over root n."""
    prior, error = (Shape(skew / np.sqrt(n), 1.5 * skew**2 / n) for skew in (0.7, 1.0))
    tau2, residual = ratio**2, d * np.hypot(1, ratio)
    normal = tau2 / (1 + tau2)
    grid = normal * residual + np.sqrt(normal) * np.linspace(-12, 12, 2001)
    mass = stats.pearson3.pdf(grid / ratio, prior.skewness)
    mass *= stats.pearson3.pdf(residual - grid, error.skewness)
    mean = np.average(grid, weights=mass)
    variance = np.average((grid - mean) ** 2, weights=mass)
    ours = posterior(np.array([residual]), np.ones(1), tau2, prior, error)
    return max(abs(ours[0][0] - mean) / np.sqrt(normal), abs(ours[1][0] - variance) / normal)


def test_error_falls_as_n_to_the_minus_three_halves():
    cases = list(itertools.product([0.5, 1, 2], [-2, -1, 0, 1, 2]))
    worst = [max(error_against_quadrature(n, *case) for case in cases) for n in (10, 100, 1000)]
    assert np.all(np.array(worst) < [0.0135, 3.6e-4, 1.1e-5])
    assert_allclose(np.diff(np.log10(worst)), -1.5, atol=0.1)


def test_normal_shapes_change_nothing():
    residuals, variance = np.array([-2.0, 0.0, 1.0]), np.array([0.5, 1.0, 4.0])
    weight = 2 / (2 + variance)
    assert_allclose(
        posterior(residuals, variance, 2.0, Shape()), [weight * residuals, weight * variance]
    )


def test_a_point_prior_has_no_shape_and_no_correction():
    residuals, variance = np.array([-4.0, 0.0, 1.0]), np.ones(3)
    assert prior_shape(residuals, variance, 0.0) == ((0, 0), (np.inf, np.inf))
    assert_array_equal(posterior(residuals, variance, 0.0, Shape(1, 2)), 0)


def test_tails_warn_and_a_negative_variance_is_nan():
    residuals = np.sqrt(2) * np.array([-5.0, 0.0])
    with pytest.warns(EBWarning) as caught:
        mean, variance = posterior(residuals, np.ones(2), 1.0, Shape(1, 1), Shape(1, 1))
    assert "1 of 2 units lie over 3" in str(caught[0].message)
    assert "no positive variance for 1 of 2" in str(caught[1].message)
    assert np.isfinite(mean).all()
    assert_array_equal(np.isnan(variance), [True, False])


@pytest.mark.parametrize("shape", [Shape(2, 1), Shape(0, -3), Shape(np.nan, 0), Shape(0, np.inf)])
def test_impossible_shapes_are_refused(shape):
    with pytest.raises(ValueError, match="the prior"):
        posterior(np.zeros(2), np.ones(2), 1.0, shape)
    with pytest.raises(ValueError, match="the sampling error"):
        prior_shape(np.zeros(2), np.ones(2), 1.0, shape)


@pytest.mark.parametrize("skew", [0.0, -1.0])
def test_shape_is_recovered_through_unequal_noise(skew):
    rng = np.random.default_rng(0)
    variance = np.exp(rng.normal(0, 2, 500_000))
    truth, noise = (stats.pearson3.rvs(s, size=500_000, random_state=rng) for s in (0.8, skew))
    residuals = 2 * truth + np.sqrt(variance) * noise
    shape, _ = prior_shape(residuals, variance, 4.0, Shape(skew, 1.5 * skew**2))
    assert_allclose(shape, [0.8, 0.96], rtol=0.08)


def test_standard_errors_match_the_spread_under_normality():
    rng = np.random.default_rng(1)
    variance = rng.uniform(0.1, 2, 2000)
    fits = [prior_shape(rng.normal(0, np.sqrt(variance + 1)), variance, 1.0) for _ in range(600)]
    assert_allclose(np.std([shape for shape, _ in fits], axis=0), fits[0][1], rtol=0.1)


def test_estimated_shapes_are_possible_and_free_of_units():
    rng = np.random.default_rng(2)
    for _ in range(200):
        residuals, variance = rng.normal(size=6), rng.uniform(0.5, 2, 6)
        tau2 = 10 ** rng.uniform(-6, 1)
        (skewness, kurtosis), _ = prior_shape(residuals, variance, tau2)
        assert skewness**2 <= (kurtosis + 2) * (1 + 1e-12)
        mirrored, _ = prior_shape(-1e9 * residuals, 1e18 * variance, 1e18 * tau2)
        assert_allclose(mirrored, [-skewness, kurtosis], rtol=1e-8)


@pytest.mark.parametrize(
    ("rule", "shares"),
    [(limited_translation, [0.151, 0.046, 0.012]), (switch_rule, [0.801, 0.522, 0.261])],
)
def test_share_of_the_gain_given_up(rule, shares):
    """With variance 1 and tau2 = 3, full shrinkage gains 1/4 in mean squared error."""
    d = np.linspace(-9, 9, 100_000)
    for limit, share in zip([1, 1.5, 2], shares, strict=True):
        moved = (rule(2 * d, np.ones_like(d), 3.0, limit) - 0.75) * 2 * d
        assert_allclose(4 * np.average(moved**2, weights=stats.norm.pdf(d)), share, atol=6e-4)


def test_limited_translation_of_the_discordant_smoking_study():
    study = published("smoking").set_index("study").loc[[11]]
    residual = study.z.to_numpy() - 1.6933
    weight = limited_translation(residual, study.sd.to_numpy() ** 2, 0.40754, 2)
    assert_allclose(1.6933 + weight * residual, 3.145, atol=5e-4)


def test_switch_rule_trusts_the_side_that_is_not_far_noisier():
    weights = switch_rule(np.array([1.0, 9.0, -90.0]), np.array([1.0, 1.0, 50.0]), 1.0, 2)
    assert_array_equal(weights, [0.5, 1, 0])


@pytest.mark.parametrize("rule", [limited_translation, switch_rule])
def test_limits_at_the_extremes(rule):
    residuals, variance = np.array([0.0, -7.0]), np.ones(2)
    assert_array_equal(rule(residuals, variance, 1.0, np.inf), [0.5, 0.5])
    assert_array_equal(rule(residuals, variance, 1.0, 0) * residuals, residuals)
    for limit in (-1, np.nan):
        with pytest.raises(ValueError, match="limit must be"):
            rule(residuals, variance, 1.0, limit)
