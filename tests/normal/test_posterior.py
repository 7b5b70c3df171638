"""Probabilities, draws, ranks and differences agree with one another and with quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ebglm import EBNormalRegression
from tests.normal.truth import posterior_mean, simulate


@pytest.mark.parametrize(("k", "tau2"), [(8, 0.5), (700, 0), (700, 1)])
def test_probabilities_match_quadrature(k, tau2):
    endog, exog, variance = simulate(4, k, 2, tau2)

    def above(tau2, params, cov):
        b = variance / (variance + tau2)
        sd = np.sqrt(tau2 * b + b**2 * np.sum((exog @ cov) * exog, axis=1))
        return stats.norm.sf(0.7, endog - b * (endog - exog @ params), sd)

    expected = posterior_mean(endog, exog, variance, above)
    posterior = EBNormalRegression(endog, exog, variance=variance).fit().posterior()
    assert_allclose(posterior.probability_above(0.7), expected, atol=1e-5)
    assert_allclose(posterior.false_sign_rate(0.7), np.minimum(expected, 1 - expected), atol=1e-5)


def test_draws_have_the_posteriors_moments_and_differences(aids_model):
    posterior = aids_model.fit().posterior()
    draws, moments = posterior.draws(100_000), posterior.moments()
    assert_allclose((draws.mean(axis=1) - moments["mean"]) / moments["sd"], 0, atol=0.012)
    assert_allclose(draws.std(axis=1), moments["sd"], rtol=0.01)
    gap, drawn = posterior.difference("Yugoslavia", "Ireland"), draws.T.eval("Yugoslavia - Ireland")
    assert_allclose(
        gap[["estimate", "std_err", "probability"]],
        [drawn.mean(), drawn.std(), np.mean(drawn > 0)],
        atol=0.002,
    )
    ranks = draws.rank(ascending=False).quantile([0.5, 0.025, 0.975], axis=1).T
    assert_allclose(posterior.rank_intervals(size=100_000), ranks)
    assert posterior.rank_intervals(ascending=True).loc["Belgium", "rank"] == 1


def test_draws_are_seeded(aids_model):
    posterior = aids_model.fit().posterior()
    assert posterior.draws(5).equals(posterior.draws(5))
    assert not posterior.draws(5).equals(posterior.draws(5, seed=1))


def test_a_threshold_for_each_unit_is_matched_by_label(aids_model):
    posterior = aids_model.fit().posterior()
    thresholds = posterior.moments()["mean"] + 0.02
    each = [posterior.probability_above(value)[unit] for unit, value in thresholds.items()]
    assert_allclose(posterior.probability_above(thresholds[::-1]), each)


def test_bad_requests_are_refused(aids_model):
    posterior = aids_model.fit().posterior()
    with pytest.raises(ValueError, match="'Atlantis' must label exactly one"):
        posterior.difference("Atlantis", "Spain")
    with pytest.raises(ValueError, match="size must be"):
        posterior.draws(10**9)
