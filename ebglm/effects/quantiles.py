"""Means and standard deviations from a median with quartiles, a range, or both.

For normal data the mean is that of Luo, Wan, Liu and Tong (2018), and the standard deviation that
of Wan, Wang, Liu and Tong (2014) or, with all five numbers, of Shi and others (2020). Each is a
weighted sum of the five. For skewed data the same sums are read against a shifted lognormal curve,
``(exp(shape * z) - 1) / shape`` for normal z, whose one shape is fitted to all the samples.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core import constants

FIVE_NUMBERS = ("minimum", "q1", "median", "q3", "maximum")
_MOST_SHAPE = 1.5  # a skewness of 33


@dataclass(frozen=True)
class QuantileEstimates:
    """Each sample's ``mean`` and ``sd``, and their precision.

    The mean's variance is ``inflation`` times that of a sample mean, and the sd is worth ``df``.
    ``shape`` is 0 if the samples were taken as normal.
    """

    mean: Floats
    sd: Floats
    inflation: Floats
    df: Floats
    shape: float


def from_quantiles(five: Floats, size: Floats, symmetric: bool) -> QuantileEstimates:
    """From the five numbers (5 x k) of samples, each with its quartiles, its range or both."""
    low, quarter = special.ndtri(
        np.array([np.full_like(size, 0.625), size / 4 + 0.375]) / (size + 0.25)
    )
    scores = np.array([low, quarter, np.zeros_like(size), -quarter, -low])
    of_mean, of_sd = _normal_weights(five, size, scores)
    shape = 0.0 if symmetric else _common_shape(five, size, scores)

    # What the five numbers are expected to be, on the curve of this shape with unit slope at 0.
    below, above = _order_factors(scores)
    logs = scores + shape * below * above / (size + 2) / 2
    expected = logs * special.exprel(shape * logs)
    curve_mean = shape / 2 * special.exprel(shape**2 / 2)
    curve_sd = np.sqrt(np.exp(shape**2) * special.exprel(shape**2))

    of_scale = of_sd / (of_sd * expected).sum(axis=0)
    of_mean = of_mean + of_scale * (curve_mean - (of_mean * expected).sum(axis=0))
    known, slopes = np.nan_to_num(five), np.exp(shape * logs)
    return QuantileEstimates(
        mean=np.where(np.isnan(five[2]), np.nan, (of_mean * known).sum(axis=0)),
        sd=curve_sd * (of_scale * known).sum(axis=0),
        inflation=size * _variance_of_sum(of_mean * slopes, scores, size) / curve_sd**2,
        df=np.minimum(0.5 / _variance_of_sum(of_scale * slopes, scores, size), size - 1),
        shape=shape,
    )


def _normal_weights(five: Floats, size: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """The weights (5 x k) of the mean and of the standard deviation."""
    no_range, no_quartiles = np.isnan(five[0] + five[4]), np.isnan(five[1] + five[3])

    def choose(quartiles_only: Floats | int, range_only: Floats | int, both: Floats) -> Floats:
        return np.select([no_range, no_quartiles], [quartiles_only, range_only], both)

    outer = choose(0, 4 / (4 + size**0.75), 2.2 / (2.2 + size**0.75))
    inner = choose(0.7 + 0.39 / size, 0, 0.7 - 0.72 / size**0.55)
    of_mean = np.array([outer, inner, 2 * (1 - outer - inner), inner, outer]) / 2
    share = choose(0, 1, 1 / (1 + 0.07 * size**0.6))  # of the range
    outer, inner = share / (2 * scores[4]), (1 - share) / (2 * scores[3])
    return of_mean, np.array([-outer, -inner, np.zeros_like(size), inner, outer])


def _order_factors(scores: Floats) -> tuple[Floats, Floats]:
    """Normal order statistics i <= j have the covariance ``below[i] * above[j] / (n + 2)``."""
    density = np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)
    below = special.ndtr(scores) / density
    return below, below[::-1]


def _variance_of_sum(coefficients: Floats, scores: Floats, size: Floats) -> Floats:
    """The variance of a weighted sum of five normal order statistics."""
    below, above = coefficients * np.array(_order_factors(scores))
    return ((2 * below.cumsum(axis=0) - below) * above).sum(axis=0) / (size + 2)


def _common_shape(five: Floats, size: Floats, scores: Floats) -> float:
    """The shape that the samples share, drawn toward 0 unless they clearly have one.

    The log of the upper gap from the median over the lower one is ``shape * z``, where the two
    numbers lie at the normal scores -z and z.
    """
    terms, information = [], []
    for low, high in ((0, 4), (1, 3)):
        gaps = np.array([five[high] - five[2], five[2] - five[low]])
        contrast = np.zeros_like(scores)
        contrast[[low, 2, high]] = [[1], [-2], [1]]
        weight = scores[high] ** 4 / _variance_of_sum(contrast, scores, size)
        usable = (gaps > 0).all(axis=0)
        terms.append((weight * np.log(gaps[0] / gaps[1]) / scores[high])[usable])
        information.append(weight[usable])
    total = np.concatenate(information).sum()
    if not total:
        return 0.0
    shape = np.concatenate(terms).sum() / total
    kept = 1 - constants.SKEW_PENALTY / max(shape**2 * total, constants.SKEW_PENALTY)
    return float(np.clip(kept * shape, -_MOST_SHAPE, _MOST_SHAPE))
