"""Maximum likelihood, over all the curves that fit the parameter."""

from collections.abc import Iterator

import numpy as np
from scipy import optimize

from ebglm.arrays import Floats
from ebglm.pearson.averaging import Draws
from ebglm.pearson.curves import Curves
from ebglm.pearson.grid import Grid
from ebglm.pearson.prior import PearsonPrior, from_curve, point_mass
from ebglm.pearson.sample import Sample
from ebglm.pearson.space import Space


def climb(grid: Grid, space: Space, start: Floats, units: Floats) -> tuple[float, Floats, bool]:
    """The local maximum above a point of the box, its place, and whether the search ended there.

    ``units`` scales the steps.
    """
    low, high = (space.bounds.T - start) / units
    base = grid.of_curves(space.from_box(start[None]))[0]

    def loss(point: Floats) -> tuple[float, Floats]:
        steps = np.where(point + 1e-5 > high, -1e-5, 1e-5)
        points = start + units * np.vstack([point, point + np.diag(steps)])
        values = base - grid.of_curves(space.from_box(points))
        return values[0], (values[1:] - values[0]) / steps

    found = optimize.minimize(
        loss,
        np.zeros(4),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(low, high),
        options={"ftol": 1e-6, "gtol": 1e-3, "maxfun": 80, "maxls": 8},
    )
    return base - found.fun, np.clip(start + units * found.x, *space.bounds.T), found.status != 1


def _evolve(grid: Grid, space: Space, population: Floats) -> Floats:
    """A seeded global search, for a likelihood that peaks wherever a spike meets an observation."""
    return optimize.differential_evolution(
        lambda points: -grid.of_curves(space.from_box(points.T)),
        space.bounds,
        strategy="randtobest1bin",
        maxiter=60,
        tol=0,
        atol=0.003,
        recombination=0.9,
        init=population,
        polish=False,
        updating="deferred",
        vectorized=True,
        seed=0,
    ).x


def _curve(mean: float, sd: float, end: float, tail: float) -> Curves:
    """The curve whose support starts at ``end``."""
    near = (mean - end) / sd
    tilt = 0.0 if np.isinf(end) else 1 / near + tail * near
    return Curves(*np.array([[mean], [sd], [tilt], [tail]]))


def _landmarks(sample: Sample, conjugate: PearsonPrior) -> Iterator[Curves]:
    """Curves that the draws can miss: the conjugate prior, and a U that spans the data."""
    mean, sd, (low, high) = conjugate.mean(), conjugate.std(), conjugate.support()
    if 0 < sd < np.inf:
        heavy = conjugate.type in ("V", "VI")
        tail = 1 / (conjugate.shapes[-1] - 2) if heavy else -(sd**2) / (mean - low) / (high - mean)
        yield _curve(mean, sd, low, tail)
    mean, low, high = np.average(sample.y, weights=sample.count), sample.y[0], sample.y[-1]
    if low < mean < high:
        yield _curve(mean, np.sqrt(0.8 * (mean - low) * (high - mean)), low, -0.8)


def fit_curve(
    grid: Grid, space: Space, draws: Draws, conjugate: PearsonPrior
) -> tuple[PearsonPrior, bool]:
    """The most likely curve, from the best draws of each of four shapes, and if it converged."""
    curves = space.from_scores(draws.points)
    points = space.to_box(curves)
    deviations = points - draws.weights @ points
    units = np.sqrt(draws.weights @ deviations**2) + np.array([1e-9, 1e-9, 0.01, 0.01])
    kinds = 2 * (curves.tail > -0.3) + (curves.tilt > draws.weights @ curves.tilt)
    order = np.argsort(-draws.log_likelihood, kind="stable")
    starts = list(points[order[np.unique(kinds[order], return_index=True)[1]]])
    if not grid.sample.kernel.smooth:
        starts.append(_evolve(grid, space, points[order[:96]]))
    peaks = [climb(grid, space, start, units) for start in starts]
    for start in map(space.to_box, _landmarks(grid.sample, conjugate)):
        if grid.of_curves(space.from_box(start))[0] > max(peak[0] for peak in peaks) - 3:
            peaks.append(climb(grid, space, start[0], units))
    height, point, converged = max(peaks, key=lambda peak: peak[0])
    if grid.of_point(grid.sample.pooled) >= height - 1e-3:
        return point_mass(grid.sample.pooled), True
    # A climb that ran out of steps has still converged if a fresh one gains next to nothing.
    converged = converged or climb(grid, space, point, units)[0] < height + 0.1
    mean, sd, tilt, tail = np.ravel(space.from_box(point[None]))
    return from_curve(mean, sd, tilt, tail, grid.limits), bool(converged)
