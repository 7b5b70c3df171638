"""The law of the largest of several absolute t statistics, for simultaneous limits and tests."""

from typing import Self

import numpy as np
from scipy import interpolate, special, stats

from ebglm.arrays import Floats, blocks
from ebglm.core.roots import solve

HEIGHTS = np.linspace(0, 12, 601)  # at which the normal statistics' tail is tabulated
MOST_LOADING = 0.999  # nearer to 1, the integrand is too steep for the nodes
SOLVED_DF = 24  # with more distinct df than this, critical values are interpolated


class Largest:
    """The largest of some absolute normal scores, each over one estimate of their scale.

    ``tail`` is the chance that it exceeds each of `HEIGHTS` when the scale is known. What is
    interpolated is its ratio to one score's tail, which rises gently from 1 to their number.
    """

    def __init__(self, tail: Floats) -> None:
        self._log_ratio = interpolate.CubicSpline(HEIGHTS, np.log(tail / _one_tail(HEIGHTS)))

    @classmethod
    def of_pairs(cls, means: int) -> Self:
        """Tukey's law, of all the differences between independent means of equal variance."""
        top, step = np.linspace(-8, 16, 301, retstep=True)
        below = special.ndtr(top)
        density = means * below ** (means - 1) * stats.norm.pdf(top)  # of the highest mean
        far = np.minimum(special.ndtr(top - np.sqrt(2) * HEIGHTS[:, None]) / below, 1 - 1e-16)
        return cls(-np.expm1((means - 1) * np.log1p(-far)) @ density * step)

    @classmethod
    def against_control(cls, correlation: Floats) -> Self:
        """Dunnett's law, of scores that are independent but for one part that they all share."""
        loadings, counts = np.unique(_loadings(correlation).round(9), return_counts=True)
        spreads = np.sqrt(1 - loadings**2)
        step = min(0.25, spreads.min() / 2)
        shared = np.arange(step / 2, 15, step)  # the integrand is even
        log_inside = np.zeros((len(HEIGHTS), len(shared)))
        for loading, spread, count in zip(loadings, spreads, counts, strict=True):
            heights, centre = HEIGHTS[:, None] / spread, loading * shared / spread
            outside = special.ndtr(centre - heights) + special.ndtr(-centre - heights)
            log_inside += count * np.log1p(-np.minimum(outside, 1 - 1e-16))
        return cls(-np.expm1(log_inside) @ stats.norm.pdf(shared) * 2 * step)

    def pvalue(self, statistic: Floats, df: Floats) -> Floats:
        """The chance of exceeding each absolute statistic, with a scale on its own df."""
        df = np.minimum(df, 1e12)
        count = 48 if df.min() >= 30 else 128 if df.min() >= 4 else 512
        pvalues = np.empty(len(df))
        for part in blocks(len(df), count):
            scales, weights = _scales(df[part, None], count)
            heights = np.abs(statistic[part, None]) * scales
            tail = _one_tail(heights) * np.exp(self._log_ratio(np.minimum(heights, HEIGHTS[-1])))
            pvalues[part] = np.sum(weights * tail, axis=1)
        # The nodes miss chances under about 1e-10, which are at least that of one statistic.
        return np.clip(pvalues, 2 * special.stdtr(df, -np.abs(statistic)), 1)

    def critical_value(self, alpha: float, df: Floats) -> Floats:
        """The value that is exceeded with chance ``alpha``, on each of some df."""
        ease = np.log(1 / df + 0.02)  # a scale on which the log of the value is nearly straight
        distinct, places = np.unique(ease.round(11), return_inverse=True)
        if len(distinct) <= SOLVED_DF:
            return np.exp(self._log_critical(alpha, distinct))[places]
        curve = np.polynomial.Chebyshev.interpolate(
            lambda nodes: self._log_critical(alpha, nodes), SOLVED_DF, distinct[[0, -1]]
        )
        return np.exp(curve(ease))

    def _log_critical(self, alpha: float, ease: Floats) -> Floats:
        df = 1 / np.maximum(np.exp(ease) - 0.02, 1e-12)

        def excess(x: Floats) -> tuple[Floats, Floats]:
            here, ahead = (np.log(self.pvalue(np.exp(x + h), df)) for h in (0, 1e-6))
            return here - np.log(alpha), (ahead - here) / 1e-6

        most = np.exp(self._log_ratio(HEIGHTS[-1]))  # Bonferroni's bound, near enough
        low, high = (np.log(-special.stdtrit(df, alpha / share)) for share in (2, 4 * most))
        return solve(excess, (low + high) / 2, low, high)


def _one_tail(z: Floats) -> Floats:
    return 2 * special.ndtr(-z)


def _scales(df: Floats, count: int) -> tuple[Floats, Floats]:
    """Nodes, even in the log, and weights for the root of a chi-square over its df (n x 1)."""
    reach = 7.5 / np.sqrt(2 * df)
    low = -reach - 22 / df
    logs = low + (np.log1p(reach) - low) * np.linspace(0, 1, count)
    weights = np.exp(df * (logs - np.expm1(2 * logs) / 2))
    return np.exp(logs), weights / weights.sum(axis=1, keepdims=True)


def _loadings(correlation: Floats) -> Floats:
    """Loadings whose products are the correlations, as they are if the means are independent.

    Otherwise they are fitted, and then scaled down until no product overstates its correlation,
    which errs toward wider limits.
    """
    count = len(correlation)
    logs = np.log(np.clip(np.abs(correlation), 1e-12, 1))
    if count < 3:
        return np.full(count, min(np.exp(logs[0, -1] / 2), MOST_LOADING) * (count > 1))
    sums = logs.sum(axis=1)
    fitted = np.minimum((sums - sums.sum() / (2 * count - 2)) / (count - 2), np.log(MOST_LOADING))
    overstated = np.add.outer(fitted, fitted) - logs
    np.fill_diagonal(overstated, 0)
    return np.exp(fitted - overstated.max() / 2)
