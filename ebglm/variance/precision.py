"""Large-sample covariances of the prior's estimators, for omega = 1 / df and the log scale."""

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.variances.likelihood import information
from ebglm.variance.moments import LIKELIHOODS, POWERS


def prior_covariance(method: str, omega: float, df: Floats, count: Floats) -> Floats:
    """The covariance (2 x 2) from ``count`` groups of each df; infinite if it does not exist."""
    if method in LIKELIHOODS or (method == "hui-berger" and not omega):
        return np.linalg.inv(information(omega, df, count)).astype(float)
    if method == "hui-berger":
        moments = _hui_berger(omega, df, count)
    elif method in POWERS:
        moments = _power(omega, df, count, POWERS[method])
    else:
        moments = _log(omega, df, count)
    if moments is None:
        return np.diag([np.inf, np.inf])
    covariance, slopes = moments
    inverse = np.linalg.inv(slopes)
    return inverse @ covariance @ inverse.T


# Each function below gives the covariance of two summed statistics, at a scale of 1, and the
# slopes of their expectations: statistics by row, and omega and the log scale by column.


def _power(omega: float, df: Floats, count: Floats, r: float) -> tuple[Floats, Floats] | None:
    if 8 * r * omega >= 1:
        return None
    s = r * np.arange(1, 5)
    if omega > 1e-7:
        half = 0.5 / omega
        prior = half**s / special.poch(half - s, s)
        slope = -(s * omega + (special.psi(half - s) - special.psi(half)) / 2) / omega**2
    else:
        prior, slope = np.ones(4), s * (s + 1)
    unit = df.max() / 2
    raw = special.poch(df / 2, s[:, None]) * (prior / unit**s)[:, None]
    totals = raw @ count
    covariance = np.array([totals[1:3], totals[2:4]]) - (raw[:2] * count) @ raw[:2].T
    return covariance, totals[:2, None] * np.column_stack([slope, s])[:2]


def _log(omega: float, df: Floats, count: Floats) -> tuple[Floats, Floats]:
    second, third, fourth = (special.polygamma(n, df / 2) for n in (1, 2, 3))
    slopes = np.array([[1.0, 1.0], [2.0, 0.0]])
    if omega > 1e-7:
        own = special.polygamma([1, 2, 3], 0.5 / omega)
        second, third, fourth = second + own[0], third - own[1], fourth + own[2]
        slopes[:, 0] = (own[0] / 2 - omega) / omega**2, -own[1] / 2 / omega**2
    return np.array(
        [[second, third], [third, fourth + 2 * second**2]]
    ) @ count, count.sum() * slopes


def _hui_berger(omega: float, df: Floats, count: Floats) -> tuple[Floats, Floats] | None:
    """The statistics are the total sum of squares, and the score along its constraint."""
    if 4 * omega >= 1:
        return None
    mean, total = 1 / (1 - 2 * omega), df @ count
    variance = 2 * mean**2 / (1 - 4 * omega) * (df * (1 + omega * (df - 2))) @ count / total**2
    slope, along = mean * np.array([2 * mean, 1]), np.array([1, -2 * mean])
    change = information(omega, df, count) @ along
    return np.diag([variance, along @ change]), np.array([slope, change])
