"""The conjugate priors: their fit, and the posteriors of counts under them."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from ebglm.arrays import Floats
from ebglm.core.theta.search import derivatives, stencil
from ebglm.pearson.grid import Grid
from ebglm.pearson.prior import PearsonPrior, point_mass
from ebglm.pearson.space import Space

DIFFERENCE = 3e-4


def _newton(heights: Callable[[Floats], Floats], point: Floats) -> Floats | None:
    """The maximum near a point of the plane; None unless the surface plainly curves to one."""
    for _ in range(10):
        slope, information = derivatives(heights(point + DIFFERENCE * stencil(2)), 2, DIFFERENCE)
        if not (information[0, 0] > 0 and np.linalg.det(information) > 0):
            break
        step = np.linalg.solve(information, slope)
        size = np.abs(step).max()
        point = point + step / max(1, 2 * size)
        if size < 1e-4:
            return point
    return None


def fit_conjugate(grid: Grid, space: Space) -> PearsonPrior:
    """The most likely conjugate prior, from the closed form of its likelihood."""
    sample, rows, kernel = grid.sample, grid.rows, grid.sample.kernel

    def parameters(points: Floats) -> tuple[Floats, Floats]:
        return space.place(points)[0][:, None], (sample.spread * np.exp(points[:, 1:])) ** -2

    def loglikes(points: Floats) -> Floats:
        return kernel.log_marginal(rows.y, rows.w, *parameters(points)) @ rows.count

    least = -3 - np.log(sample.size * (sample.spread / sample.error.min()) ** 4) / 4
    centres = [0.0, space.locate(sample.pooled)]
    starts = np.array([[c, s] for c in centres for s in np.arange(least + 1, 12)])
    start = starts[loglikes(starts).argmax()]
    best = _newton(loglikes, start) if kernel.smooth else None
    if best is None:  # at a boundary or a kink
        best = optimize.minimize(
            lambda point: -loglikes(point[None])[0],
            start,
            method="Nelder-Mead",
            bounds=[space.bounds[0], (least, 30)],
            options={"initial_simplex": start + 0.3 * np.eye(3, 2), "xatol": 1e-8, "fatol": np.inf},
        ).x
    if best[1] < least + 0.5 or sample.pooled in kernel.limits:
        return point_mass(sample.pooled)
    return kernel.conjugate(*np.ravel(parameters(best[None])))


def gamma_posteriors(prior: PearsonPrior, y: Floats, w: Floats, levels: Floats) -> Floats:
    """The mean, the variance and the quantiles of each Poisson rate, in lines.

    Rows with one count share a shape, so each quantile is found once for them all.
    """
    counts, places = np.unique(np.round(y * w, 9), return_inverse=True)
    shape, scale = prior.shapes[0] + counts, 1 / (1 / prior.scale + w)
    table = np.vstack([shape, shape, special.gammaincinv(shape, levels[:, None])])
    table = table.take(places, axis=1) * scale
    table[1] *= scale
    return table


def beta_posteriors(prior: PearsonPrior, y: Floats, w: Floats, levels: Floats) -> Floats:
    """The same for binomial probabilities."""
    a, b = prior.shapes[0] + y * w, prior.shapes[1] + (1 - y) * w
    variance = a * b / ((a + b) ** 2 * (a + b + 1))
    return np.vstack([a / (a + b), variance, special.betaincinv(a, b, levels[:, None])])


CLOSED_FORMS = {"III": gamma_posteriors, "I": beta_posteriors}  # by the type of a conjugate prior
