"""The global maximum of a curve in one parameter, and the range in which it stays high."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from ebglm.arrays import Floats, Ints

# Given some outcomes and a start, a low and a high end for each of their curves (n x L), a climb
# returns the place and the height of the local maximum in each bracket.
Climb = Callable[[Ints, Floats, Floats, Floats], tuple[Floats, Floats]]


def highest_peak(
    grid: Floats, values: Floats, climb: Climb, margin: Floats | float = 0.0
) -> Floats:
    """Where each of L curves of m outcomes is highest (m x L), from their values (m x L x T).

    Every peak of the grid that could turn out the highest is climbed. The grid's first point is
    the boundary, which stands unless a peak beats it by ``margin``.
    """
    promise, lean = _peaks(values)
    best, height = np.full(values.shape[:2], grid[0]), values[..., 0] + margin
    outcomes, curves = np.arange(len(values)), np.arange(values.shape[1])
    while outcomes.size:
        index = promise[outcomes].argmax(axis=-1)
        chosen = outcomes[:, None], curves, index
        reach = promise[chosen] > -np.inf  # false where only another curve has a peak left
        promise[chosen] = -np.inf
        low, high = (
            grid[np.maximum(index - reach, 0)],
            grid[np.minimum(index + reach, len(grid) - 1)],
        )
        step = np.where(lean[chosen] > 0, high - grid[index], grid[index] - low)
        place, reached = climb(outcomes, grid[index] + lean[chosen] * step, low, high)
        better = reached > height[outcomes]
        best[outcomes] = np.where(better, place, best[outcomes])
        height[outcomes] = np.where(better, reached, height[outcomes])
        outcomes = np.flatnonzero((promise > (height + margin)[..., None]).any(axis=(1, 2)))
    return best


def _peaks(values: Floats) -> tuple[Floats, Floats]:
    """For each grid point, a bound on the peak beside it, and the parabola's vertex in steps.

    The bound is minus infinity where there is no peak. Near one, a curve gains less between grid
    points than it drops to the next of them.
    """
    rises = values[..., 1:] - values[..., :-1]
    above_last = np.concatenate([-rises[..., :1], rises], axis=-1)
    above_next = np.concatenate([-rises, rises[..., -1:]], axis=-1)
    promise = values + np.maximum(above_last, above_next)
    promise[..., 0] += np.abs(rises[..., 1])
    promise[..., -1] += np.abs(rises[..., -2])
    promise[np.minimum(above_last, above_next) < 0] = -np.inf
    total = np.abs(above_last) + np.abs(above_next) + 1e-300
    return promise, (above_last - above_next) / (2 * total)


def accepted_range(
    height: Callable[[Floats], Floats], grid: Floats, top: float, drop: float, rtol: float = 1e-10
) -> Floats:
    """The least and the greatest place where a curve is within ``drop`` of its value at ``top``.

    Where it is still that high at an end of the grid, that end is returned.
    """
    grid = np.unique(np.append(grid, top))
    values = height(grid)
    excesses = values - (values[np.searchsorted(grid, top)] - drop)
    cutoff, known = values[0] - excesses[0], dict(zip(grid, excesses, strict=True))

    def excess(place: float) -> float:
        return known[place] if place in known else height(np.array([place]))[0] - cutoff

    def crossing(inside: int, outside: int) -> float:
        if not 0 <= outside < len(grid):
            return grid[inside]
        return optimize.brentq(excess, grid[inside], grid[outside], xtol=1e-14, rtol=rtol)

    first, last = np.flatnonzero(excesses >= 0)[[0, -1]]
    return np.array([crossing(first, first - 1), crossing(last, last + 1)])
