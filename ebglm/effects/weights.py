"""Sampling variances that the second stage can use as weights.

A textbook variance is made from the same data as its estimate. Units that err in one direction then
get more weight, and the regression has a bias that adding units does not reduce. The constants here
were set by simulation: see the methods page.
"""

import numpy as np

from ebglm.arrays import Floats

NOISE = 2.0  # a departure of so many standard errors may be all sampling error
ALLOWED_BIAS = 0.5  # in standard errors of the mean, at worst
EVIDENCE_RANGE = 1.5, 2.5  # the normal scores at which pooling starts, and is at its full
SHIFT_RANGE = 0.25, 0.5  # likewise for the move of the mean, in its standard errors
POOLED_ROWS = 8  # the most that the pooled spread is worth, in rows for each unit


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
    count = int(np.isfinite(departure).sum())
    reach = ALLOWED_BIAS * np.maximum(np.abs(departure) - NOISE, 0) / np.sqrt(count)
    return common * np.exp(np.clip(np.log(own / common), -reach, reach))


def association(departure: Floats, values: Floats) -> float:
    """The size of the normal score for a correlation, with far departures damped."""
    x, y = np.arcsinh(departure), values - values.mean()
    x -= x.mean()
    scale = np.sqrt((x @ x) * (y @ y))
    return float(abs(x @ y) / scale * np.sqrt(len(x) - 1)) if scale else 0.0


def toward_pooled(
    estimate: Floats, own: Floats, pooled: Floats, rows: Floats, evidence: float
) -> Floats:
    """Draw variances toward ones made from a pooled spread, if they bias the mean of the estimates.

    That takes both ``evidence``, a score from `association`, and a mean that moves. ``rows`` is
    what each unit's own spread is worth. The bias grows as sqrt(k / rows) standard errors, so the
    pooled spread counts for more as units are added, and a large unit keeps its own.
    """
    strength = np.interp(evidence, EVIDENCE_RANGE, (0, 1)) ** 2
    if strength:
        strength *= np.interp(_shift(estimate, own, pooled), SHIFT_RANGE, (0, 1)) ** 2
    pooled_rows = POOLED_ROWS * len(own) * strength
    return own * (pooled / own) ** (pooled_rows / (rows + pooled_rows))


def _shift(estimate: Floats, own: Floats, pooled: Floats) -> float:
    """How far the random-effects means under two sets of variances differ, in standard errors."""
    squares = (estimate - np.average(estimate, weights=1 / pooled)) ** 2
    tau2 = max(np.average(squares - pooled, weights=1 / pooled), 0)  # a rough value is enough
    first, second = (np.average(estimate, weights=1 / (tau2 + v)) for v in (own, pooled))
    return float(abs(first - second) * np.sqrt(np.sum(1 / (tau2 + pooled))))
