"""The global maximum of a likelihood over theta, singular covariance matrices included."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.stats import qmc

from ebglm.arrays import Floats, Ints
from ebglm.core.theta.parameters import (
    Chart,
    Loglike,
    Matrix,
    Parameter,
    Theta,
    dimension,
    principal_axes,
    split,
)
from ebglm.progress import rounds

DIFFERENCE = 1e-3  # central differences then leave an error of about 1e-6 in a log variance
LONGEST_STEP = 1.5
MAX_STEPS = 200
PATIENCE, FLAT = 40, 1e-6  # after so many steps along a ridge, such a gain in height is not sought
MOST_CLIMBS, RIVAL_DEPTH = 6, 3.0  # for each scan; in log-likelihood for each parameter
SAME_PEAK = 0.5  # how far below a maximum its height can be foreseen
SCANNED_SD = 15.0  # about the largest in a scan of size 1


@cache
def stencil(d: int) -> Floats:
    """The centre, a step either way on each axis, and one on each pair of axes."""
    axes, (first, second) = np.eye(d), np.triu_indices(d, 1)
    return np.vstack([np.zeros((1, d)), axes, -axes, axes[first] + axes[second]])


def derivatives(values: Floats, d: int, step: float) -> tuple[Floats, Floats]:
    """The slope, and minus the matrix of second derivatives, from values on the stencil."""
    rises = values - values[0]
    up, down, pairs = rises[1 : d + 1], rises[d + 1 : 2 * d + 1], rises[2 * d + 1 :]
    bend = np.diag(-up - down)
    first, second = np.nonzero(np.arange(d)[:, None] < np.arange(d))
    bend[first, second] = bend[second, first] = up[first] + up[second] - pairs
    return (up - down) / (2 * step), bend / step**2


def climb(
    height: Loglike,
    chart: Chart,
    tolerance: float,
    difference: float = DIFFERENCE,
    known: float = np.inf,
) -> tuple[Chart, float, Floats, bool]:
    """Newton's method in a trust region, until a step is below ``tolerance``.

    Returns the chart at the local maximum, the height and the information there, and whether it
    converged. Where the surface curves upward it takes a full step, and so leaves any saddle.
    It gives up once it foresees a maximum of just the height that is ``known`` from another climb.
    """
    d, radius = dimension(chart.parameters), LONGEST_STEP
    values = height(chart.at(difference * stencil(d)))
    for count, _ in enumerate(rounds(MAX_STEPS, "Searching over the variances")):
        slope, information = derivatives(values, d, difference)
        bends, axes = np.linalg.eigh(information)
        along, rounding = slope @ axes, 1e-15 * abs(values[0]) + 1e-13
        moves = np.clip(along / np.maximum(np.abs(bends), 1e-12), -radius, radius)
        is_saddle = bends < -10 * rounding / difference**2
        moves = np.where(
            is_saddle, np.copysign(np.maximum(np.abs(moves), radius / 2), along), moves
        )
        gain, size = along @ moves - bends @ moves**2 / 2, np.abs(moves).max()
        if size < tolerance or gain < max(10 * rounding, FLAT * (count > PATIENCE)):
            # A region that has shrunk to nothing shows noise, which matters if the slope is large.
            settled = radius > tolerance or np.sum(along**2 / (np.abs(bends) + 1)) < 1e-3
            return chart.moved(axes @ moves), float(values[0] + gain), information, bool(settled)
        if bends[0] > 0 and size < radius and 20 * abs(values[0] + gain - known) < gain < SAME_PEAK:
            return chart, -np.inf, information, False
        trial = chart.moved(axes @ moves)
        found = height(trial.at(difference * stencil(d)))
        if found[0] > values[0] and np.isfinite(found).all():
            chart, values, radius = trial, found, min(2 * radius, LONGEST_STEP)
        else:
            radius = size / 4
    return chart, float(values[0]), information, False


@dataclass(frozen=True)
class Peak:
    """One point of theta at a maximum, and the log-likelihood there."""

    theta: Theta
    value: float
    converged: bool


def climb_from(
    loglike: Loglike,
    parameters: Sequence[Parameter],
    start: Theta,
    last_step: float = 2e-4,
    known: float = np.inf,
) -> Peak:
    """The local maximum above one point. A step as short as the last is taken without a check."""
    if not parameters:
        return Peak([], float(loglike([])[0]), True)
    chart, value, _, converged = climb(loglike, Chart(parameters, start), last_step, known=known)
    return Peak(_onto_boundary(loglike, parameters, chart.centre), value, converged)


def _onto_boundary(loglike: Loglike, parameters: Sequence[Parameter], theta: Theta) -> Theta:
    """Make minute standard deviations exactly zero, if that loses nothing."""
    parts = {i: principal_axes(theta[i]) for i, p in enumerate(parameters) if isinstance(p, Matrix)}
    minute = 1e-4 * max([1, *(sd.max() for _, sd in parts.values())])
    for i, (axes, sd) in parts.items():
        if sd.min() < minute:
            singular = [*theta[:i], axes * np.where(sd < minute, 0, sd), *theta[i + 1 :]]
            before, after = loglike([np.array(both) for both in zip(theta, singular, strict=True)])
            theta = singular if after > before - 1e-9 - 1e-14 * abs(before) else theta
    return theta


@cache
def even_points(d: int, count: int) -> Floats:
    """At least ``count`` points spread evenly inside the unit cube, the same on every call."""
    power = int(np.ceil(np.log2(count)))
    return qmc.Sobol(d, scramble=False).random_base2(power) + 0.5 ** (power + 1)


def _scan(parameters: Sequence[Parameter], count: int, sizes: Floats) -> tuple[Theta, Floats]:
    cubes = split(parameters, even_points(dimension(parameters), count))
    found = [p.scan(cube, size) for p, cube, size in zip(parameters, cubes, sizes, strict=True)]
    return [values for values, _ in found], np.hstack([place for _, place in found])


@cache
def _neighbours(parameters: tuple[Parameter, ...], count: int) -> Ints:
    """For each point of a scan, the others that are nearest to it."""
    place = _scan(parameters, count, np.ones(len(parameters)))[1]
    if place.shape[1] == 1:  # one on each side, though the nearest may all lie on one
        _, points, ranks = np.unique(place[:, 0], return_index=True, return_inverse=True)
        return points[np.clip(ranks[:, None] + [-1, 1], 0, len(points) - 1)]
    distance = np.sum(place**2, axis=1) - 2 * place @ place.T
    return np.argsort(distance, axis=1)[:, 1 : min(dimension(parameters), 3) + 2]


def _peaks_of_scan(
    loglike: Loglike, parameters: Sequence[Parameter], count: int, sizes: Floats
) -> list[Peak]:
    """The points of a scan that beat their neighbours, best first. ``sizes`` scale the matrices."""
    points = _scan(parameters, count, sizes)[0]
    values = np.nan_to_num(loglike(points), nan=-np.inf)
    peaks = np.flatnonzero(values >= values[_neighbours(tuple(parameters), count)].max(axis=1))
    # Highest first, and one of each height: a variance of 0 is scanned several times.
    peaks = peaks[np.unique(-values[peaks], return_index=True)[1]][:MOST_CLIMBS]
    return [Peak([each[peak] for each in points], values[peak], False) for peak in peaks]


def highest_theta(loglike: Loglike, parameters: Sequence[Parameter], thorough: bool = True) -> Peak:
    """Scan the likelihood, and climb from the peaks of the scan.

    Rival peaks come with few groups. With thousands, a search that is not ``thorough`` will do.
    """
    if not parameters:
        return climb_from(loglike, [], [])
    d, best = dimension(parameters), Peak([], -np.inf, False)

    def climb_scan(count: int, sizes: Floats, most: int) -> Peak:
        starts = _peaks_of_scan(loglike, parameters, count, sizes)[:most]
        floor = max(starts[0].value, best.value) - RIVAL_DEPTH * d
        top = best
        for start in (start.theta for start in starts if start.value >= floor):
            found = climb_from(loglike, parameters, start, known=top.value)
            top = max(found, top, key=lambda peak: peak.value)
        return top

    count, most = (min(32 * d, 256), MOST_CLIMBS) if thorough else (8, 1)
    best = climb_scan(count, np.ones(len(parameters)), most)
    sizes = np.array([max(np.linalg.norm(value) / 2, 0.2) for value in best.theta])
    if len(parameters) > 1 and sizes.max() > SCANNED_SD:
        # The first variance to grow may have taken the spread that belongs to another.
        best = climb_scan(count, np.full(len(sizes), sizes.max()), most)
    if thorough and d > len(parameters):
        # A rival is often a singular matrix, of a like size in another direction.
        best = climb_scan(min(64 * d, 256), sizes, most)
    return best
