"""Maximum likelihood, over all the curves that fit the parameter or over the conjugate ones."""

import numpy as np
from scipy import optimize

from ebglm.arrays import Floats
from ebglm.pearson.averaging import Draws
from ebglm.pearson.curves import Curves
from ebglm.pearson.grid import Grid
from ebglm.pearson.prior import PearsonPrior, from_curve, point_mass
from ebglm.pearson.space import Space


def climb(grid: Grid, space: Space, start: Floats, units: Floats) -> tuple[float, Floats]:
    """The local maximum above a point of the box, and its place. ``units`` scales the steps."""
    low, high = (space.bounds.T - start) / units
    base = grid.of_curves(space.from_box(start[None]))[0]

    def loss(point: Floats) -> tuple[float, Floats]:
        steps = np.where(point + 1e-5 > high, -1e-5, 1e-5)
        points = start + units * np.vstack([point, point + np.diag(steps)])
        values = base - grid.of_curves(space.from_box(points))
        return values[0], (values[1:] - values[0]) / steps

    found = optimize.minimize(
        loss, np.zeros(4), jac=True, method="L-BFGS-B", bounds=optimize.Bounds(low, high),
        options={"ftol": 1e-6, "gtol": 1e-3, "maxfun": 80, "maxls": 8},
    )  # fmt: skip
    return base - found.fun, np.clip(start + units * found.x, *space.bounds.T)


def _as_curve(prior: PearsonPrior) -> Curves | None:
    """A conjugate prior as a curve, unless it has no variance or an infinite one."""
    mean, sd, (end, top) = prior.mean(), prior.std(), prior.support()
    if not 0 < sd < np.inf:
        return None
    near = (mean - end) / sd
    tail = 1 / (prior.shapes[-1] - 2) if prior.type in ("V", "VI") else -sd / (near * (top - mean))
    tilt = 0.0 if prior.type == "normal" else 1 / near + tail * near
    return Curves(*np.array([[mean], [sd], [tilt], [tail]]))


def fit_curve(grid: Grid, space: Space, draws: Draws, conjugate: PearsonPrior) -> PearsonPrior:
    """The most likely curve, climbing from the best draws of four shapes and from the conjugate."""
    curves = space.from_scores(draws.points)
    points = space.to_box(curves)
    deviations = points - draws.weights @ points
    units = np.sqrt(draws.weights @ deviations**2) + np.array([1e-9, 1e-9, 0.01, 0.01])
    kinds = 2 * (curves.tail > -0.3) + (curves.tilt > draws.weights @ curves.tilt)
    starts = [
        points[np.argmax(np.where(kinds == kind, draws.log_likelihood, -np.inf))]
        for kind in np.unique(kinds)
    ]
    if (usual := _as_curve(conjugate)) is not None:
        starts.append(space.to_box(usual)[0])
    height, point = max((climb(grid, space, start, units) for start in starts), key=lambda c: c[0])
    if grid.of_point(grid.sample.pooled) >= height - 1e-3:
        return point_mass(grid.sample.pooled)
    mean, sd, tilt, tail = np.ravel(space.from_box(point[None]))
    return from_curve(mean, sd, tilt, tail, grid.limits)


def fit_conjugate(grid: Grid, space: Space) -> PearsonPrior:
    """The most likely conjugate prior, from the closed form of its likelihood."""
    sample, rows, kernel = grid.sample, grid.rows, grid.sample.kernel

    def parameters(point: Floats) -> tuple[float, float]:
        return space.place(point[None])[0][0], (sample.spread * np.exp(point[1])) ** -2

    def loss(point: Floats) -> float:
        return -float(kernel.log_marginal(rows.y, rows.w, *parameters(point)) @ rows.count)

    least = -3 - np.log(sample.size * (sample.spread / sample.error.min()) ** 4) / 4
    centres = [0.0, space.locate(sample.pooled)]
    start = min((np.array([c, s]) for c in centres for s in np.arange(least + 1, 12)), key=loss)
    found = optimize.minimize(
        loss, start, method="Nelder-Mead", bounds=[space.bounds[0], (least, 30)],
        options={"initial_simplex": start + 0.3 * np.eye(3, 2), "xatol": 1e-8, "fatol": np.inf},
    )  # fmt: skip
    if found.x[1] < least + 0.5 or sample.pooled in kernel.limits:
        return point_mass(sample.pooled)
    return kernel.conjugate(*parameters(found.x))
