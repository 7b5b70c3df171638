"""Sampling variances that the second stage can use as weights.

A textbook variance is made from the same data as its estimate. Units that err in one direction then
get more weight, and the regression has a bias that adding units does not reduce.
"""

import numpy as np

from ebglm.arrays import Floats
from ebglm.core import constants
from ebglm.core.variances.guard import level_score
from ebglm.core.variances.likelihood import Likelihood
from ebglm.core.variances.prior import Spread


def typical(values: Floats) -> float:
    """The median of the finite values, or NaN without any."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return np.nan
    middle = len(finite) // 2
    finite.partition(middle)  # several times as fast as np.median
    return float(finite[middle] + finite[: (len(finite) + 1) // 2].max()) / 2


def departures(estimate: Floats, variance: Floats) -> Floats:
    """How many standard errors each estimate lies above the median one."""
    return (estimate - typical(estimate)) / np.sqrt(variance)


def toward_own(common: Floats, own: Floats, departure: Floats) -> Floats:
    """Move each variance from its value at the common effect toward that at the unit's own.

    A unit far from the rest needs its own. But a log variance that changes by c / sqrt(k) for each
    standard error of departure moves the mean of k units by up to c of its standard errors, so the
    move is held to that rate.
    """
    excess = np.maximum(np.abs(departure) - constants.CHANCE_DEPARTURE, 0)
    rate = constants.ALLOWED_BIAS / np.sqrt(np.isfinite(departure).sum())
    reach = np.exp(np.minimum(rate * excess, 100))
    return np.minimum(np.maximum(own, common / reach), common * reach)


def at_common_effect(estimate: Floats, own: Floats, common: Floats, share: float = 0) -> Floats:
    """Variances from their values at the median effect, and at each unit's own.

    An estimate with a bias of its own keeps a ``share`` of its own variance, on the log scale: its
    bias over the slope of that variance. The two biases then cancel in the mean.
    """
    start = common * (own / common) ** share if share else common
    return toward_own(start, own, departures(estimate, common))


def cancel_bias(distance: Floats, variance: Floats, bias: Floats | float) -> Floats:
    """Tilt variances so that the weighted mean loses a bias of ``bias`` times each variance.

    ``distance`` is how far each estimate lies above the median one.
    """
    return toward_own(variance * np.exp(bias * distance), variance, distance / np.sqrt(variance))


def spread_trend(estimate: Floats, variance: Floats, log_spread: Floats) -> Floats:
    """The part of each log spread that follows the estimate, cut by the noise in its slope."""
    weights = 1 / (_rough_tau2(estimate, variance) + variance)
    distance = estimate - _mean(estimate, weights)
    effects = weights**2 * variance  # of a unit's log variance on its weight
    terms = effects * distance * (log_spread - _mean(log_spread, effects))
    total, noise = terms.sum(), terms @ terms
    if not noise:
        return np.zeros_like(estimate)
    return distance * total / (effects @ distance**2) * total**2 / (total**2 + noise)


def moderated_errors(
    estimate: Floats, own: Floats, size_factor: Floats, df: Floats, *signs: Floats
) -> Floats:
    """Standard errors from ones that are a spread, estimated on ``df``, times a ``size_factor``.

    The spreads are moderated. They are also drawn toward the pooled one if they bias the mean of
    the estimates. That takes a mean that moves, and the spreads or one of the other ``signs`` of
    skewness going with the estimates. The bias grows as sqrt(k / df) standard errors, so the pooled
    spread counts for more as units are added, and a large unit keeps its own.
    """
    unit = own.max()
    estimate, observed = estimate / unit, Spread.of_variances((own / unit) ** 2 / size_factor, df)
    spread = observed.moderated(Likelihood(*observed.informative()).maximise().prior)
    variance, pooled = spread * size_factor, spread.mean() * size_factor
    if moves := np.interp(_shift(estimate, variance, pooled), constants.POOLING_SHIFTS, (0, 1)):
        damped, intercept = np.arcsinh(departures(estimate, variance)), np.ones((len(own), 1))
        score = max(abs(level_score(damped, sign, intercept)) for sign in (spread, *signs))
        evidence = np.interp(score, constants.POOLING_SCORES, (0, 1))
        pooled_df = constants.POOLED_ROWS * len(own) * (moves * evidence) ** 2
        variance = variance * (pooled / variance) ** (pooled_df / (df + pooled_df))
    return unit * np.sqrt(variance)


def _mean(values: Floats, weights: Floats) -> float:
    return float(values @ weights / weights.sum())


def _rough_tau2(estimate: Floats, variance: Floats) -> float:
    weights = 1 / variance
    return max(_mean((estimate - _mean(estimate, weights)) ** 2 - variance, weights), 0)


def _shift(estimate: Floats, own: Floats, pooled: Floats) -> float:
    """How far the random-effects means under two sets of variances differ, in standard errors."""
    tau2 = _rough_tau2(estimate, pooled)
    first, second = 1 / (tau2 + own), 1 / (tau2 + pooled)
    return abs(_mean(estimate, first) - _mean(estimate, second)) * float(np.sqrt(second.sum()))
