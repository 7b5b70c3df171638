"""Each row's posterior under a tabulated prior, by quadrature in linear time.

Rows of like position and precision share a window. Its cells are cut at the prior's quantiles and
again at steps of the rows' standard error, so they resolve whichever of the two is sharper. The
midpoint rule then errs by about 1e-5 posterior standard deviations with 4096 cells, which small
samples get. With the 144 of large ones it typically errs by under 0.005.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.pearson.curves import Range, scores
from ebglm.pearson.kernels import Kernel
from ebglm.pearson.prior import REAL_LINE, Quantiles, cell_masses

_MOST_SHARING, _WORK = 512, 2**20


class RowPosteriors(NamedTuple):
    """By row. ``log_marginal`` omits the kernel's ``peak``; ``quantiles`` is levels by rows."""

    log_marginal: Floats
    mean: Floats
    variance: Floats
    probability: Floats
    quantiles: Floats


def _windows(position: Floats, error: Floats) -> tuple[Ints, Ints, Ints]:
    """An order of the rows, and where each window starts in it and how many rows it has."""
    level = np.round(np.log2(error / error.max()))
    slot = np.round((position - position.min()) / (2 * error.max() * 2**level))
    order = np.lexsort((slot, level))
    starts = np.flatnonzero(np.r_[True, (np.diff(level[order]) != 0) | (np.diff(slot[order]) != 0)])
    return order, starts, np.diff(starts, append=len(order))


def _batches(order: Ints, starts: Ints, sizes: Ints, cells: int) -> Iterator[Ints]:
    """Matrices of row numbers. Each line is from one window, padded by repeating its last row."""
    widths = np.minimum(2 ** np.ceil(np.log2(sizes)), _MOST_SHARING).astype(np.intp)
    for width in np.unique(widths):
        first, size = starts[widths == width], sizes[widths == width]
        lines = -(-size // width)
        within = np.arange(lines.sum()) - np.repeat(np.cumsum(lines) - lines, lines)
        begin, last = np.repeat(first, lines) + width * within, np.repeat(first + size - 1, lines)
        for part in blocks(len(begin), cells * (width + 8), 2**19):
            yield order[np.minimum(begin[part, None] + np.arange(width), last[part, None])]


def _cut(prior: Quantiles, shared: Quantiles, own: Floats) -> tuple[Floats, Floats]:
    """The edges and log prior masses of each window's cells. Cells of no width hold atoms."""
    own = np.clip(own, prior.values[0], prior.values[-1])
    pairs = (shared.values, own), (shared.scores, np.interp(own, prior.values, prior.scores))
    edges, z = (np.sort(np.hstack([np.tile(a, (len(own), 1)), b]), axis=1) for a, b in pairs)
    return edges, np.log(np.maximum(cell_masses(z), 1e-300))


def _share(level: float, left: Floats, mass: Floats) -> Floats:
    """How far into a cell a quantile lies, when ``left`` of the cell's ``mass`` is below it.

    Normal scores are nearly linear across a cell, unless it holds most of a tail.
    """
    before, after = level - left, level - left + mass
    with np.errstate(all="ignore"):
        low, high = special.ndtri(before), special.ndtri(after)
        curved = (special.ndtri(level) - low) / (high - low)
    usual = (np.minimum(before, 1 - after) > mass / 2) & (high > low)
    return np.clip(np.where(usual, curved, left / mass), 0, 1)


def _quantiles(weights: Floats, edges: Floats, least: Floats, levels: Sequence[float]) -> Floats:
    """Quantiles of the weights on the cells, as levels by windows by rows.

    The search is over groups of 16 cells and then within one, which is cheaper than a full sum.
    """
    windows, cells, width = weights.shape
    grouped = weights.reshape(windows, cells // 16, 16, width)
    line, row = np.arange(windows)[:, None], np.arange(width)

    def locate(masses: Floats, target: Floats) -> tuple[Ints, Floats, Floats]:
        running = np.tri(masses.shape[1]) @ masses  # faster than cumsum along this axis
        place = (running[:, :-1] < target[:, None]).sum(axis=1)
        mass = masses[line, place, row]
        return place, target - running[line, place, row] + mass, mass

    totals, found = grouped.sum(axis=2), np.empty((len(levels), windows, width))
    total = totals.sum(axis=1)
    for i, level in enumerate(levels):
        group, left, _ = locate(totals, level * total)
        cell, left, mass = locate(grouped[line, group, :, row].transpose(0, 2, 1), left)
        start, stop = (np.maximum(edges[line, 16 * group + cell + k], least) for k in (0, 1))
        found[i] = start + (stop - start) * _share(level, left / total, mass / total)
    return found


def posterior(
    kernel: Kernel,
    y: Floats,
    w: Floats,
    prior: Quantiles,
    levels: Sequence[float] = (),
    between: Range = REAL_LINE,
    fineness: int = 1,
) -> RowPosteriors:
    """Each row's posterior, with quantiles at ``levels`` and the probability of ``between``."""
    position, error, least = kernel.stable(y), kernel.error(w), kernel.least(y)
    order, starts, sizes = _windows(position, error)
    # Rows with a window to themselves cost ten times as much. They are so precise that the prior
    # is nearly flat for them, and few cells do.
    fewest = 144 if len(starts) < 10**5 else 64
    cells = int(np.clip(_WORK // (len(y) + 8 * len(starts)), fewest, 4096)) // 16 * 16 * fineness
    z = np.clip(scores(cells // 2), prior.scores[0], prior.scores[-1])
    shared = Quantiles(z, np.interp(z, *prior))
    steps = 1.25 * scores(cells // 2 - 3)
    ends = kernel.stable(np.array(kernel.limits))
    out = np.empty((4 + len(levels), len(y)))
    for rows in _batches(order, starts, sizes, cells):
        unit = error[rows].mean(axis=1, keepdims=True)
        middle = position[rows].mean(axis=1, keepdims=True)
        own = np.hstack([kernel.unstable(middle + unit * steps), np.tile(between, (len(rows), 1))])
        edges, log_mass = _cut(prior, shared, own)
        nodes = (edges[:, :-1] + edges[:, 1:]) / 2
        centre = kernel.unstable(np.clip(middle, ends[0] + unit / 2, ends[1] - unit / 2))
        safe = np.clip(nodes, *kernel.interior)
        weights, left_out = kernel.on_cells(y[rows], w[rows], centre, edges, safe, log_mass)
        origin = np.take_along_axis(nodes, weights[:, :, :1].argmax(axis=1), axis=1)
        top = weights.max(axis=1)
        weights -= top[:, None]
        np.exp(np.maximum(weights, -600, out=weights), out=weights)  # underflow is slow
        gap, inside = nodes - origin, (nodes >= between[0]) & (nodes <= between[1])
        sums = np.stack([np.ones_like(gap), gap, gap * gap, inside], axis=1) @ weights
        total, first, second, within = sums.transpose(1, 0, 2)
        out[0, rows] = np.log(total) + top + left_out
        out[1, rows] = np.maximum(origin + first / total, least[rows])
        out[2, rows] = np.maximum(second / total - (first / total) ** 2, 0)
        out[3, rows] = np.where(within > 1e-200, np.minimum(within / total, 1), 0)
        if len(levels):
            out[4:, rows] = _quantiles(weights, edges, least[rows], levels)
    return RowPosteriors(out[0], out[1], out[2], out[3], out[4:])
