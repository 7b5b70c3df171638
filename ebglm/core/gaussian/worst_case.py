"""Intervals that cover on average whatever the shape of the prior.

The method is that of Armstrong, Kolesar and Plagborg-Moller (2022), "Robust empirical Bayes
confidence intervals", Econometrica 90, 2567-2602. A shrunken estimate's error, in units of its
sampling deviation, is ``Z + b`` with ``Z`` standard normal and ``b`` the bias from shrinking.
Only two moments of ``b`` are taken as known, and the critical value is that of the worst
distribution that has them.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline
from scipy.special import ndtr, ndtri

from ebglm.arrays import Floats
from ebglm.core.roots import solve
from ebglm.exceptions import check_alpha

# Outside this range of m2 the critical value is constant, or proportional to sqrt(m2), to 1e-7.
_SMALLEST, _LARGEST = 1e-12, 1e16
# Spacing in log(m2) of the exact values between which many units are interpolated.
_SPACING = 0.05
_GRID = np.linspace(0.0, 1.0, 17)


def robust_interval(
    residuals: Floats, variance: Floats, alpha: float, leverage: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """Weights and half-widths of the intervals ``fitted + weight * residual +- half_width``.

    Parameters
    ----------
    residuals, variance : ndarray, shape (k,)
        Each unit's distance from the fitted regression, and its sampling variance.
    alpha : float
        The share of units that may be missed.
    leverage : ndarray, shape (k,), optional
        The diagonal of the regression's hat matrix, ``Var(fitted) / (variance + tau2)``. With
        it, the error in the fitted values counts as part of the bias. The published method
        leaves it out, and then covers as little as 91.5% with 18 units and 3 coefficients.
    """
    unit = np.median(variance)
    relative = variance / unit
    restored = residuals / np.sqrt(unit * np.maximum(1 - leverage, 1e-9))
    # Plain precision weights let a few precise units decide the moments, and undercover; equal
    # weights let the noisiest decide, and lengthen the intervals. These lie between.
    second, kappa = prior_moments(restored, relative, 1 / (1 + relative))
    weight = second / (second + relative)
    m2 = relative / second * (1 + leverage / weight)
    return weight, cva(m2, kappa, alpha) * weight * np.sqrt(variance)


def prior_moments(residuals: Floats, variance: Floats, weights: Floats) -> tuple[float, float]:
    """The prior's second moment and kurtosis, by weighted averages of unbiased terms.

    Each has the paper's floor, an approximation to its posterior mean under a flat prior when
    the plain estimate is impossible. So the second moment exceeds 0 and the kurtosis 1.
    """
    share, squares = weights / weights.sum(), residuals**2
    noise2, noise4 = share * variance, share * variance**2
    second = max(share @ (squares - variance), 2 * (noise2 @ noise2) / noise2.sum())
    fourth = share @ (squares**2 - 6 * variance * squares + 3 * variance**2)
    floor = second**2 + 32 * (noise4 @ noise4) / noise4.sum()
    return float(second), float(max(fourth, floor) / second**2)


def cva(m2: ArrayLike, kappa: float, alpha: float) -> Floats:
    """The least ``c`` with ``P(|Z + b| > c) <= alpha`` for every admissible ``b``.

    Parameters
    ----------
    m2 : array_like
        Values of ``E b**2``.
    kappa : float
        Bound on the kurtosis ``E b**4 / m2**2``, from 1 to infinity.
    alpha : float
        The error rate.

    Returns
    -------
    ndarray
        Critical values in the shape of ``m2``, with a relative error of about 1e-5 at most.
    """
    check_alpha(alpha)
    m2 = np.asarray(m2, dtype=float)
    if not (kappa >= 1 and np.all(m2 >= 0)):
        raise ValueError("m2 must not be negative or missing, and kappa must be at least 1.")
    logs = np.log(np.clip(m2, _SMALLEST, _LARGEST)).ravel()
    nodes = np.arange(logs.min() - 2 * _SPACING, logs.max() + 3 * _SPACING, _SPACING)
    if len(logs) <= len(nodes):
        critical = _solve(np.exp(logs), kappa, alpha)
    else:
        critical = np.exp(CubicSpline(nodes, np.log(_solve(np.exp(nodes), kappa, alpha)))(logs))
    return critical.reshape(m2.shape) * np.sqrt(np.maximum(m2 / _LARGEST, 1.0))


def _solve(m2: Floats, kappa: float, alpha: float) -> Floats:
    """The critical values at which the worst miss rate is alpha."""
    z = -ndtri(alpha / 2)
    spread = (min(kappa, 1e100) - 1) * m2**2
    # A constant bias gives the lower end; Markov's and Cantelli's inequalities the upper.
    low = np.maximum(z, np.sqrt(m2) - ndtri(alpha))
    cantelli = 1 + m2 + np.sqrt((2 + 4 * m2 + spread) * (1 - alpha) / alpha)
    high = np.sqrt(np.minimum((1 + m2) / alpha, cantelli))

    def excess(log_critical: Floats) -> tuple[Floats, Floats]:
        critical = np.exp(log_critical)
        miss, density = _worst_case(critical, m2, spread, z)
        miss = np.maximum(miss, 1e-300)
        return np.log(miss / alpha), -critical * density / miss

    start = np.clip(z * np.sqrt(1 + m2), low, high)
    return np.exp(solve(excess, np.log(start), np.log(low), np.log(high)))


def _worst_case(critical: Floats, m2: Floats, spread: Floats, z: float) -> tuple[Floats, Floats]:
    """The highest miss rate when ``b**2`` has mean ``m2`` and variance at most ``spread``.

    The worst ``|b|`` takes two values. Given the larger, the smaller is as low as the variance
    allows, which is zero up to a corner. So the search has one dimension, and refines a grid on
    each side of that corner. Also returns the rate at which misses fall with ``critical``.
    """
    c, m2, spread = critical[:, None, None], m2[:, None, None], spread[:, None, None]
    # Below `first` even the larger bias misses less than alpha; beyond `last` it gains nothing.
    first = np.maximum(np.sqrt(m2), c - z)
    last = np.maximum(first, c + 2 + np.sqrt(2 * np.log1p(c)))
    corner = np.clip(np.sqrt(m2 + spread / m2), first, last)
    left, right = np.hstack([first, corner]), np.hstack([corner, last])
    for _ in range(4):
        far = left + (right - left) * _GRID
        above = np.maximum(far**2 - m2, 1e-16 * m2)
        below = np.minimum(m2, spread / above)
        bias = np.stack([np.sqrt(m2 - below), far])
        mass = np.stack([above, below]) / (above + below)
        miss = (mass * (ndtr(bias - c) + ndtr(-bias - c))).sum(axis=0)
        step = (right - left) * _GRID[1]
        best = left + step * miss.argmax(axis=2, keepdims=True)
        left, right = np.maximum(left, best - step), np.minimum(right, best + step)
    units = np.arange(len(critical))
    side, point = np.divmod(miss.reshape(len(units), -1).argmax(axis=1), len(_GRID))
    bias, mass = bias[:, units, side, point], mass[:, units, side, point]
    density = np.exp(-0.5 * (bias - critical) ** 2) + np.exp(-0.5 * (bias + critical) ** 2)
    return miss[units, side, point], (mass * density).sum(axis=0) / np.sqrt(2 * np.pi)
