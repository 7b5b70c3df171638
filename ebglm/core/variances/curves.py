"""Variances that follow one covariate, such as a gene's mean, along a natural cubic spline."""

import numpy as np

from ebglm.arrays import Floats
from ebglm.core import constants
from ebglm.core.variances.prior import Spread
from ebglm.core.variances.trend import SCATTER, log_variances

BINS = 200
COLUMNS = (2, 3, 4, 6, 9)  # of the splines that are tried, with the constant
GROUPS_PER_COLUMN = 10
CLIPPED = np.array([0.05, 0.95])  # the quantiles at which residuals are cut for the second pass


def natural_spline(x: Floats, among: Floats, columns: int) -> Floats:
    """A basis at x, constant included, with knots at evenly spaced quantiles of ``among``."""
    ranks = np.linspace(0, len(among) - 1, columns)
    knots = np.unique(np.interp(ranks, np.arange(len(among)), np.sort(among)))
    x, knots = ((values - knots[0]) / ((knots[-1] - knots[0]) or 1) for values in (x, knots))
    beyond = np.maximum(x[:, None] - knots, 0)
    cubes = beyond * beyond * beyond
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([np.ones(len(x)), x, slopes[:, :-1] - slopes[:, -1:]])


def follow(spread: Spread, covariate: Floats, share: float | None = None) -> Floats | float:
    """Each group's variance relative to a typical one's; 1 unless the data show a trend.

    The logs are averaged in bins, and the splines that are best or nearly so, after a penalty on
    their columns, are fitted to those and averaged. A second pass, with the residuals Winsorized,
    resists outliers. A ``share`` of the curve is kept; without one, the constant is ruled out.
    """
    if share == 0:
        return 1.0
    order, surely = np.argsort(covariate), share is None
    used = order[((spread.df > 0) & ~spread.tied)[order]]
    if (
        len(used) < (4 if surely else 2 * GROUPS_PER_COLUMN)
        or covariate[used[0]] == covariate[used[-1]]
    ):
        return 1.0
    x, df = covariate[used], spread.df[used]
    logs, noise = log_variances(spread.squares[used] / df, df)
    weights = 1 / (noise + SCATTER)
    starts = np.unique(np.searchsorted(x, x[:: -(-len(x) // BINS)]))  # equal values share a bin
    total, counts = np.add.reduceat(weights, starts), np.diff(starts, append=len(x))
    centres = np.add.reduceat(weights * x, starts) / total
    sizes = [
        size for size in COLUMNS if size <= min(max(len(x) / GROUPS_PER_COLUMN, 2), len(starts))
    ]
    bases = [np.ones((len(starts), 1))] * (not (surely and sizes))
    bases += [natural_spline(centres, centres, size) for size in sizes]

    def best_curve(values: Floats) -> Floats:
        means = np.add.reduceat(weights * values, starts) / total
        within = weights @ (values - means.repeat(counts)) ** 2
        roots, fits, losses = np.sqrt(total), [], []
        for basis in bases:
            fits.append(basis @ np.linalg.lstsq(basis * roots[:, None], means * roots, 1e-10)[0])
            squares = within + total @ (means - fits[-1]) ** 2 + 1e-12
            losses.append(len(x) * np.log(squares) + constants.CURVE_PENALTY * basis.shape[1])
        return np.average(fits, 0, np.maximum(1 - (losses - np.min(losses)) / 2, 0))

    first = best_curve(logs).repeat(counts)
    resid = logs - first
    curve = best_curve(first + np.clip(resid, *np.sort(resid)[(CLIPPED * len(x)).astype(int)]))
    if np.ptp(curve) < 1e-9:
        return 1.0
    trend = np.empty(len(order))
    trend[order] = np.interp(covariate[order], centres, curve - total @ curve / total.sum())
    return np.exp(trend * (share or 1))
