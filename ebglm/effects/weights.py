"""Sampling variances that the second stage can use as weights.

A textbook variance is made from the same data as its estimate. Units that err in one direction then
get more weight, and the regression has a bias that adding units does not reduce.
"""

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.variances.guard import level_score

# Study "effects", for the standard errors of effect sizes. A departure from the median of so many
# standard errors may be all chance. Past it a unit returns toward its own variance, at a rate that
# biases the mean by at most ALLOWED_BIAS of its standard errors.
CHANCE_DEPARTURE, ALLOWED_BIAS = 2.0, 0.5
# Pooling of spreads starts, and is at its full, at these normal scores of spread against level and
# these moves of the mean, in its standard errors. It is then worth POOLED_ROWS for each unit.
POOLING_SCORES, POOLING_SHIFTS, POOLED_ROWS = (1.5, 2.5), (0.25, 0.5), 8
# Past this share of studies with an empty cell, coverage begins to fall.
SPARSE_SHARE = 0.2


def typical(values: Floats) -> float:
    """The median of the finite values, or NaN without any."""
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else np.nan


def departures(estimate: Floats, variance: Floats) -> Floats:
    """How many standard errors each estimate lies above the median one."""
    return (estimate - typical(estimate)) / np.sqrt(variance)


def toward_own(common: Floats, own: Floats, departure: Floats) -> Floats:
    """Move each variance from its value at the common effect toward that at the unit's own.

    A unit far from the rest needs its own. But a log variance that changes by c / sqrt(k) for each
    standard error of departure moves the mean of k units by up to c of its standard errors, so the
    move is held to that rate.
    """
    excess = np.maximum(np.abs(departure) - CHANCE_DEPARTURE, 0)
    reach = ALLOWED_BIAS * excess / np.sqrt(np.isfinite(departure).sum())
    return common * np.exp(np.clip(np.log(own / common), -reach, reach))


def toward_pooled(
    estimate: Floats, own: Floats, pooled: Floats, rows: Floats, *spreads: Floats
) -> Floats:
    """Draw variances toward ones made from a pooled spread, if they bias the mean of the estimates.

    That takes a mean that moves, and one of the ``spreads`` going with the estimates. ``rows`` is
    what each unit's own spread is worth. The bias grows as sqrt(k / rows) standard errors, so the
    pooled spread counts for more as units are added, and a large unit keeps its own.
    """
    moves = np.interp(_shift(estimate, own, pooled), POOLING_SHIFTS, (0, 1))
    if not moves:
        return own
    damped, intercept = np.arcsinh(departures(estimate, own)), np.ones((len(own), 1))
    score = max(abs(level_score(damped, spread, intercept)) for spread in spreads)
    evidence = np.interp(score, POOLING_SCORES, (0, 1))
    pooled_rows = POOLED_ROWS * len(own) * (moves * evidence) ** 2
    return own * (pooled / own) ** (pooled_rows / (rows + pooled_rows))


def _shift(estimate: Floats, own: Floats, pooled: Floats) -> float:
    """How far the random-effects means under two sets of variances differ, in standard errors."""
    squares = (estimate - np.average(estimate, weights=1 / pooled)) ** 2
    tau2 = max(np.average(squares - pooled, weights=1 / pooled), 0)  # a rough value is enough
    first, second = (np.average(estimate, weights=1 / (tau2 + v)) for v in (own, pooled))
    return float(abs(first - second) * np.sqrt(np.sum(1 / (tau2 + pooled))))
