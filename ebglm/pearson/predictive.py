"""The prior behind default estimates and intervals: what the data say of a new unit's parameter.

It starts as the average of the curves that the data support, which allows for the error of the
fit. But the truth need not be a Pearson curve. Two clusters are fitted by a U shape that ends in
the middle of each, and its 95% intervals can cover under 80%. So the average is blurred, and
then adjusted wherever the rows' posteriors put more or fewer units than it expects.

The blur also widens the prior. Intervals need that margin, but estimates that had it would shrink
too little, so theirs is the same prior without it.
"""

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.constants import (
    PEARSON_BLUR,
    PEARSON_BLUR_EXTRA,
    PEARSON_BROAD_UNITS,
    PEARSON_PSEUDO_UNITS,
)
from ebglm.pearson.curves import scores
from ebglm.pearson.grid import Grid
from ebglm.pearson.prior import Quantiles, cell_masses
from ebglm.pearson.sample import Sample

_ROUNDS = 20


def _broad(grid: Grid, position: Floats, sizes: Floats) -> Floats:
    """Cauchy masses, for a unit unlike those seen."""
    sample = grid.sample
    masses = sizes / (1 + ((position - sample.middle) / sample.spread) ** 2)
    if sample.kernel.logarithmic:  # past the data, a tail like L^-3 keeps variances finite
        masses *= special.expit(3 * (sample.position[-1] + sample.error[-1] - position))
    return masses / masses.sum()


def predictive_prior(grid: Grid, average: Floats, margin: bool) -> Quantiles:
    """From the average curve's masses on the grid's nodes, with a margin of width or without."""
    sample, kernel = grid.sample, grid.sample.kernel
    position = kernel.stable(grid.nodes)
    edges = np.concatenate([position[:1], (position[1:] + position[:-1]) / 2, position[-1:]])
    sizes, average = np.diff(edges), average / average.sum()
    mean = average @ position
    variance = average @ (position - mean) ** 2
    posterior_sd = sample.typical_error * np.sqrt(variance / (variance + sample.typical_error**2))
    blur = (PEARSON_BLUR + PEARSON_BLUR_EXTRA / np.sqrt(sample.size)) * posterior_sd
    widths = np.maximum(blur, 0.7 * sizes + 1e-9 * sample.spread)[:, None]

    cuts = np.r_[-np.inf, edges[1:-1], np.inf]
    if not margin and variance:  # draw the blurred curve in, to the variance that it had
        cuts = mean + (cuts - mean) * np.sqrt(1 + blur**2 / variance)
    start = average @ cell_masses((cuts - position[:, None]) / widths)
    start += _broad(grid, position, sizes) * (1 if margin else PEARSON_BROAD_UNITS) / sample.size
    masses = _adjust(grid, start / start.sum(), position, widths)

    below, above = np.r_[0, np.cumsum(masses)], np.r_[np.cumsum(masses[::-1])[::-1], 0]
    z = special.ndtri(np.maximum(np.minimum(below, above) / below[-1], 1e-200))
    return Quantiles(np.maximum.accumulate(np.where(below < above, z, -z)), kernel.unstable(edges))


def _adjust(grid: Grid, start: Floats, position: Floats, widths: Floats) -> Floats:
    """Scale the masses by the units found near each node over the units expected there."""
    near = np.exp(-np.minimum(((position - position[:, None]) / widths) ** 2 / 2, 200))
    expected, masses = near @ start * grid.sample.size, start
    for _ in range(_ROUNDS):
        found = near @ grid.posterior_counts(masses)
        masses = start * (found + PEARSON_PSEUDO_UNITS) / (expected + PEARSON_PSEUDO_UNITS)
    return masses


def for_new_rows(prior: Quantiles, sample: Sample) -> Quantiles:
    """The prior on a fixed set of scores, with tails for a new unit far beyond those seen.

    Past the last hundredth of a unit on either side, it falls exponentially on the stable scale.
    """
    kernel, z = sample.kernel, scores(1024)
    position = kernel.stable(np.interp(z, *prior))
    last = -special.ndtri(0.01 / sample.size)
    ends = np.interp([-last, last], z, position)
    depth = np.maximum(special.log_ndtr(-last) - special.log_ndtr(-np.abs(z)), 0)
    reach = depth * (1 / 3 if kernel.logarithmic else 3 * sample.spread)
    position = np.where(z < -last, np.minimum(position, ends[0] - reach), position)
    position = np.where(z > last, np.maximum(position, ends[1] + reach), position)
    return Quantiles(z, kernel.unstable(position))
