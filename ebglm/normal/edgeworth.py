"""How far a skewed or heavy-tailed prior moves the normal posterior, and rules that limit harm.

After Mariotto (1988), chapter 4, with its equations (4.7) and (4.8) corrected. Throughout,
``residuals`` are the estimates less their fitted values, ``variance`` is the sampling variance,
``d`` is a residual over ``sqrt(variance + tau2)``, and kurtosis means excess kurtosis.
"""

from typing import NamedTuple

import numpy as np

from ebglm.arrays import Floats
from ebglm.exceptions import warn

# Beyond this |d| the series' neglected terms are no longer small.
_TAIL = 3.0
# The switch rule blames the sampling model once its variance is this many times the prior's.
_FAR_LARGER = 10.0


class Shape(NamedTuple):
    """Skewness and excess kurtosis, for all units or one value each. The default is normal."""

    skewness: Floats | float = 0.0
    kurtosis: Floats | float = 0.0


_NORMAL = Shape()


def corrections(
    d: Floats, weight: Floats, prior: Shape, error: Shape = _NORMAL
) -> tuple[Floats, Floats]:
    """The series (4.7) and (4.8), unguarded.

    They are written in ``weight = tau2 / (variance + tau2)``, which stays finite where the
    source's ratio of standard deviations does not.

    Returns
    -------
    shift : ndarray
        The change in the posterior mean, in normal posterior standard deviations.
    ratio : ndarray
        The posterior variance over the normal one. In the tails it can be negative.
    """
    (k3, k4), (r3, r4) = prior, error
    w, b = weight, 1 - weight
    s, c = np.sqrt(w), np.sqrt(b)
    he2 = d**2 - 1
    mixed = (w * k3) ** 2 - (b * r3) ** 2 - s * c * (w - b) * r3 * k3
    shift = (s * k3 - c * r3) * he2 / 2 + (w * k4 - b * r4) * d * (he2 - 2) / 6
    shift = shift - mixed * d * (he2 - 1) / 2
    change = (s * r3 + c * k3) * d + r3 * k3 * (w * b * (2 * he2 + 1) - (w**2 + b**2) * he2 / 2)
    change = change + s * c * ((r4 + k4) * he2 - (b * r3**2 + w * k3**2) * (3 * he2 + 1)) / 2
    return s * c * shift, 1 + s * c * change


def posterior(
    residuals: Floats, variance: Floats, tau2: float, prior: Shape, error: Shape = _NORMAL
) -> tuple[Floats, Floats]:
    """Corrected posterior means, less the fitted values, and posterior variances.

    Warns of units too far out for the series. A variance that the series makes negative is NaN.
    At ``tau2 = 0`` the prior is a point, and both results are zero.
    """
    _check_shape("prior", prior)
    _check_shape("sampling error", error)
    d, weight = _standardize(residuals, variance, tau2)
    shift, ratio = corrections(d, weight, prior, error)
    if tau2 > 0 and (far := np.count_nonzero(np.abs(d) > _TAIL)):
        warn(
            f"{far:,} of {d.size:,} units lie over {_TAIL:g} standard deviations from the fit, "
            "where the Edgeworth series is unreliable. Read their corrections as a sign of "
            "sensitivity only."
        )
    if failed := np.count_nonzero(ratio <= 0):
        warn(
            f"The Edgeworth series gives no positive variance for {failed:,} of {d.size:,} "
            "units, so theirs is NaN. The shape is too far from normal for the series."
        )
    normal = weight * variance
    return weight * residuals + shift * np.sqrt(normal), np.where(ratio > 0, ratio * normal, np.nan)


def prior_shape(
    residuals: Floats, variance: Floats, tau2: float, error: Shape = _NORMAL
) -> tuple[Shape, Shape]:
    """Estimate the prior's skewness and kurtosis, with standard errors under normality.

    The Hermite polynomial of order j in ``d`` has mean ``weight**(j/2)`` times the prior's j-th
    standardised cumulant, plus the like term for the error. Each estimate is that regression's
    slope, so a noisy unit counts for little. Estimates that no distribution could have are
    moved to the boundary. At ``tau2 = 0`` the shape is normal, with infinite errors.
    """
    _check_shape("sampling error", error)
    d, weight = _standardize(residuals, variance, tau2)
    if not tau2 > 0:
        return _NORMAL, Shape(np.inf, np.inf)
    squares, noise = d**2, 1 - weight
    third = d * (squares - 3) - noise**1.5 * error.skewness
    fourth = squares * (squares - 6) + 3 - noise**2 * error.kurtosis
    signal3, signal4 = weight**1.5, weight**2
    size3, size4 = signal3 @ signal3, signal4 @ signal4
    kurtosis = max(float(signal4 @ fourth / size4), -2.0)
    bound = np.sqrt(kurtosis + 2)
    skewness = float(np.clip(signal3 @ third / size3, -bound, bound))
    return Shape(skewness, kurtosis), Shape(float(np.sqrt(6 / size3)), float(np.sqrt(24 / size4)))


def limited_translation(residuals: Floats, variance: Floats, tau2: float, limit: float) -> Floats:
    """Weights on the residuals that move no unit further than one with ``|d| = limit`` moves.

    This is Efron and Morris's rule. Under the normal model, the posterior mean squared error of
    any such estimate is the usual one plus its squared distance from the usual estimate.
    """
    _check_limit(limit)
    d, weight = _standardize(residuals, variance, tau2)
    kept = np.divide(limit, np.abs(d), out=np.ones_like(d), where=np.abs(d) > limit)
    return weight + (1 - weight) * (1 - kept)


def switch_rule(residuals: Floats, variance: Floats, tau2: float, limit: float) -> Floats:
    """Weights on the residuals that give up the compromise where ``|d|`` exceeds ``limit``.

    Such a unit keeps its own estimate, unless its sampling variance is over ten times ``tau2``:
    then it takes the fitted value.
    """
    _check_limit(limit)
    d, weight = _standardize(residuals, variance, tau2)
    return np.where(np.abs(d) > limit, variance <= _FAR_LARGER * tau2, weight)


def _standardize(residuals: Floats, variance: Floats, tau2: float) -> tuple[Floats, Floats]:
    total = variance + tau2
    return residuals / np.sqrt(total), tau2 / total


def _check_limit(limit: float) -> None:
    if not limit >= 0:
        raise ValueError(
            f"limit must be a number of standard deviations, 0 or more; got {limit!r}."
        )


def _check_shape(whose: str, shape: Shape) -> None:
    skewness, kurtosis = shape
    if not (np.isfinite(skewness).all() and np.isfinite(kurtosis).all()):
        raise ValueError(f"The skewness and kurtosis of the {whose} must be finite numbers.")
    if np.any(kurtosis + 2 < np.square(skewness) * (1 - 1e-12)):
        raise ValueError(
            f"No distribution has the shape given for the {whose}: its excess kurtosis (0 for "
            "a normal) must be at least its squared skewness less 2."
        )
