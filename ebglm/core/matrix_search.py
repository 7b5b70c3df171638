"""The global maximum of a likelihood over several covariance matrices, singular ones included.

A likelihood takes T points at once, as a root of each matrix (T x q x q), and needs no
derivatives. Its units must be those in which a group's own effects have an error of about 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol, Self, TypeVar

import numpy as np
from scipy.stats import qmc

from ebglm.arrays import Floats, Ints
from ebglm.progress import rounds

Roots = list[Floats]
Loglike = Callable[[Roots], Floats]

DIFFERENCE = 1e-3  # central differences then leave an error of about 1e-6 in a log variance
LONGEST_STEP = 1.5
MAX_STEPS = 200
MOST_CLIMBS, RIVAL_DEPTH = 6, 3.0  # for each scan; in log-likelihood for each parameter
LOGARITHMIC = 3.0  # a standard deviation past this is stepped in its log


def dimension(sizes: Sequence[int]) -> int:
    """The number of free entries of symmetric matrices of these sizes."""
    return sum(q * (q + 1) // 2 for q in sizes)


@cache
def _unit_matrices(q: int) -> Floats:
    """An orthonormal basis of the symmetric matrices, a row for each."""
    rows, columns = np.tril_indices(q)
    basis = np.zeros((len(rows), q, q))
    entries = np.where(rows == columns, 1, np.sqrt(0.5))
    basis[np.arange(len(rows)), rows, columns] = entries
    basis[np.arange(len(rows)), columns, rows] = entries
    return basis.reshape(len(rows), -1)


def symmetric(points: Floats, sizes: Sequence[int]) -> list[Floats]:
    """Points (T x d) as symmetric matrices (T x q x q) of the given sizes."""
    matrices, start = [], 0
    for q in sizes:
        basis = _unit_matrices(q)
        matrices.append((points[:, start : start + len(basis)] @ basis).reshape(-1, q, q))
        start += len(basis)
    return matrices


def of_eigenvalues(function: Callable[[Floats], Floats], matrices: Floats) -> Floats:
    """A function of symmetric matrices, which acts on their eigenvalues."""
    if matrices.shape[-1] == 1:
        return function(matrices)
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.swapaxes(-1, -2)


def principal_axes(root: Floats) -> tuple[Floats, Floats]:
    """The directions (q x q) and the standard deviations (q) of a covariance, from any root."""
    if len(root) == 1:
        return np.ones((1, 1)), np.abs(root[0])
    return np.linalg.svd(root)[:2]


class Chart(Protocol):
    """Coordinates for the matrices, in which 0 is the present point."""

    sizes: list[int]

    def roots(self, steps: Floats) -> Roots: ...
    def moved(self, step: Floats) -> Self: ...


class RootChart:
    """Each root is sinh of a symmetric matrix, once its long axes are scaled down.

    A singular covariance is then an ordinary point, and the likelihood bends alike everywhere.
    """

    def __init__(self, roots: Roots) -> None:
        self.sizes, self._frames, self._centres = [len(root) for root in roots], [], []
        for axes, sd in map(principal_axes, roots):
            self._frames.append(axes * np.maximum(sd / LOGARITHMIC, 1))
            self._centres.append(np.diag(np.arcsinh(np.minimum(sd, LOGARITHMIC))))

    def roots(self, steps: Floats) -> Roots:
        parts = zip(self._frames, self._centres, symmetric(steps, self.sizes), strict=True)
        return [frame @ of_eigenvalues(np.sinh, centre + step) for frame, centre, step in parts]

    def moved(self, step: Floats) -> Self:
        return type(self)([root[0] for root in self.roots(step[None])])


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


_Chart = TypeVar("_Chart", bound=Chart)


def climb(
    height: Loglike, chart: _Chart, tolerance: float, difference: float = DIFFERENCE
) -> tuple[_Chart, float, Floats, bool]:
    """Newton's method in a trust region, until a step is below ``tolerance``.

    Returns the chart at the local maximum, the height and the information there, and whether it
    converged. Where the surface curves upward it takes a full step, and so leaves any saddle.
    """
    d, radius = dimension(chart.sizes), LONGEST_STEP
    values = height(chart.roots(difference * stencil(d)))
    for _ in rounds(MAX_STEPS, "Searching over the variances"):
        slope, information = derivatives(values, d, difference)
        bends, axes = np.linalg.eigh(information)
        along, rounding = slope @ axes, 1e-15 * abs(values[0]) + 1e-13
        moves = np.clip(along / np.maximum(np.abs(bends), 1e-12), -radius, radius)
        is_saddle = bends < -10 * rounding / difference**2
        moves = np.where(
            is_saddle, np.copysign(np.maximum(np.abs(moves), radius / 2), along), moves
        )
        gain, size = along @ moves - bends @ moves**2 / 2, np.abs(moves).max()
        if size < tolerance or gain < 10 * rounding:
            # A region that has shrunk to nothing shows noise, which matters if the slope is large.
            settled = radius > tolerance or np.sum(along**2 / (np.abs(bends) + 1)) < 1e-3
            return chart.moved(axes @ moves), float(values[0] + gain), information, bool(settled)
        trial = chart.moved(axes @ moves)
        found = height(trial.roots(difference * stencil(d)))
        if found[0] > values[0] and np.isfinite(found).all():
            chart, values, radius = trial, found, min(2 * radius, LONGEST_STEP)
        else:
            radius = size / 4
    return chart, float(values[0]), information, False


@dataclass(frozen=True)
class MatrixPeak:
    """A root of each matrix (q x q) at a maximum, and the log-likelihood there."""

    roots: Roots
    value: float
    converged: bool


def climb_from(loglike: Loglike, roots: Roots) -> MatrixPeak:
    """The local maximum above some roots (q x q each)."""
    if not roots:
        return MatrixPeak([], float(loglike([])[0]), True)
    chart, value, _, converged = climb(loglike, RootChart(roots), 2e-4)
    top = [root[0] for root in chart.roots(np.zeros((1, dimension(chart.sizes))))]
    return MatrixPeak(_onto_boundary(loglike, top), value, converged)


def _onto_boundary(loglike: Loglike, roots: Roots) -> Roots:
    """Make minute standard deviations exactly zero, if that loses nothing."""
    parts = [principal_axes(root) for root in roots]
    minute = 1e-4 * max(1, *(sd.max() for _, sd in parts))
    for term, (axes, sd) in enumerate(parts):
        if sd.min() < minute:
            singular = [*roots[:term], axes * np.where(sd < minute, 0, sd), *roots[term + 1 :]]
            before, after = loglike([np.array(both) for both in zip(roots, singular, strict=True)])
            roots = singular if after > before - 1e-9 - 1e-14 * abs(before) else roots
    return roots


@cache
def even_points(d: int, count: int) -> Floats:
    """At least ``count`` points spread evenly inside the unit cube, the same on every call."""
    power = int(np.ceil(np.log2(count)))
    return qmc.Sobol(d, scramble=False).random_base2(power) + 0.5 ** (power + 1)


@cache
def _scan(sizes: tuple[int, ...], count: int) -> tuple[Roots, Ints]:
    """Roots of all sizes, ranks and directions, and for each the others nearest to it."""
    cube, d = even_points(dimension(sizes), count), dimension(sizes)
    roots, places, start = [], [], 0
    for q in sizes:
        own, start = cube[:, start : start + dimension([q])], start + dimension([q])
        sd = np.sinh(4 * np.maximum(own[:, :q] - 0.1, 0) ** 1.5)
        tilts = np.tile(np.eye(q), (len(cube), 1, 1))
        tilts[(slice(None), *np.tril_indices(q, -1))] = np.tan(np.pi * (own[:, q:] - 0.5))
        root = tilts / np.linalg.norm(tilts, axis=1, keepdims=True) * sd[:, None]
        roots.append(root)
        logs = of_eigenvalues(np.log1p, root @ root.swapaxes(1, 2))
        places.append(logs.reshape(len(cube), -1))
    place = np.hstack(places)
    distance = np.sum(place**2, axis=1) - 2 * place @ place.T
    return roots, np.argsort(distance, axis=1)[:, 1 : min(d, 3) + 2]


def _peaks_of_scan(loglike: Loglike, sizes: Sequence[int], count: int, size: Floats) -> list[Roots]:
    """The points of a scan that beat their neighbours, best first. ``size`` scales each term."""
    unit, neighbours = _scan(tuple(sizes), count)
    roots = [own * root for own, root in zip(size, unit, strict=True)]
    values = np.nan_to_num(loglike(roots), nan=-np.inf)
    peaks = np.flatnonzero(values >= values[neighbours].max(axis=1))
    peaks = peaks[values[peaks] > values.max() - RIVAL_DEPTH * dimension(sizes)]
    return [[root[peak] for root in roots] for peak in peaks[np.argsort(-values[peaks])]]


def highest_matrices(loglike: Loglike, sizes: Sequence[int], thorough: bool = True) -> MatrixPeak:
    """Scan the likelihood of matrices of these sizes, and climb from the peaks of the scan.

    Rival peaks come with few groups. With thousands, a search that is not ``thorough`` will do.
    """
    if not sizes:
        return climb_from(loglike, [])
    d, ones = dimension(sizes), np.ones(len(sizes))
    if not thorough:
        return climb_from(loglike, _peaks_of_scan(loglike, sizes, 8, ones)[0])
    starts = _peaks_of_scan(loglike, sizes, min(32 * d, 256), ones)[:MOST_CLIMBS]
    best = max((climb_from(loglike, start) for start in starts), key=lambda peak: peak.value)
    if max(sizes) > 1:  # a rival is then often singular, and of a like size in another direction
        size = np.array([max(np.linalg.norm(root) / 2, 0.2) for root in best.roots])
        for start in _peaks_of_scan(loglike, sizes, min(64 * d, 256), size)[:MOST_CLIMBS]:
            if loglike([root[None] for root in start])[0] < best.value - RIVAL_DEPTH * d:
                break
            best = max(best, climb_from(loglike, start), key=lambda peak: peak.value)
    return best
