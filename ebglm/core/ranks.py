"""Intervals for the units' ranks, from their joint posterior."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.posterior import UnitPosterior

Draw = Callable[[int], Iterator[tuple[Any, Floats]]]  # blocks of so many joint draws
MANY_UNITS = 5000  # past this, a unit's rank follows closely from its own value
RIVAL_DRAWS = 40


def drawn_ranks(draw: Draw, k: int, size: int, alpha: float) -> Ints:
    """The median and the limits (3 x k) of each unit's rank from the smallest, in joint draws."""
    ranks, lots = np.empty((size, k), dtype=np.min_scalar_type(k)), np.random.default_rng(0)
    for part, values in draw(size):
        nulls = values == 0  # they tie, and would be ranked by their place in the table
        values[nulls] = 1e-300 * lots.standard_normal(np.count_nonzero(nulls))
        order = np.argsort(values, axis=1)
        ranks[np.arange(size)[part, None], order] = np.arange(1, k + 1, dtype=ranks.dtype)
    tail = int(alpha / 2 * (size - 1))
    places = [size // 2, tail, size - 1 - tail]
    picked = [np.sort(ranks[:, part].T, axis=1)[:, places] for part in blocks(k, size)]
    return np.vstack(picked).T.astype(np.intp)


def placed_ranks(draw: Draw, quantiles: Floats, alpha: float) -> Ints:
    """The same for many units, from where their own median and limits (3 x k) fall among the rest.

    The count of rivals below a value varies from draw to draw, and that is added to the reach of
    each limit as an independent error.
    """
    order = np.argsort(quantiles, axis=None)  # searches in order are several times quicker
    rising, sums = quantiles.ravel()[order], np.zeros((2, quantiles.size))
    for _, values in draw(RIVAL_DRAWS):
        for rivals in np.sort(values, axis=1):
            below = np.searchsorted(rivals, rising)
            sums += below, below**2.0
    tied = (np.searchsorted(rivals, rising, side="right") - below) / 2
    mean, square, ties = np.empty((3, *quantiles.shape))
    mean.flat[order], square.flat[order], ties.flat[order] = *sums / RIVAL_DRAWS, tied
    noise = -special.ndtri(alpha / 2) * np.sqrt(np.maximum(square[0] - mean[0] ** 2, 0))
    middle = mean[0] + ties[0] + 0.5
    lower = middle - np.hypot(middle - mean[1], noise)
    upper = middle + np.hypot(mean[2] + 2 * ties[2] + 1 - middle, noise)
    return np.clip(np.round([middle, lower, upper]), 1, quantiles.shape[1]).astype(np.intp)


def effect_quantiles(units: UnitPosterior, alpha: float) -> Floats:
    """Each unit's posterior median and limits (3 x k)."""
    median = [np.ravel(block.lower + block.upper) / 2 for block in units.marginals(0.999)]
    return np.vstack([np.concatenate(median), units.table(alpha, "corrected")[-2:].reshape(2, -1)])
