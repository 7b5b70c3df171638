"""The conjugate priors: their fit, and the posteriors of counts under them."""

import numpy as np
from scipy import optimize, special

from ebglm.arrays import Floats
from ebglm.pearson.grid import Grid
from ebglm.pearson.prior import PearsonPrior, point_mass
from ebglm.pearson.space import Space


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
        loss,
        start,
        method="Nelder-Mead",
        bounds=[space.bounds[0], (least, 30)],
        options={"initial_simplex": start + 0.3 * np.eye(3, 2), "xatol": 1e-8, "fatol": np.inf},
    )
    if found.x[1] < least + 0.5 or sample.pooled in kernel.limits:
        return point_mass(sample.pooled)
    return kernel.conjugate(*parameters(found.x))


def gamma_posteriors(prior: PearsonPrior, y: Floats, w: Floats, levels: Floats) -> Floats:
    """The mean, the variance and the quantiles of each Poisson rate, in lines.

    Rows with one count share a shape, so each quantile is found once for them all.
    """
    counts, places = np.unique(np.rint(y * w), return_inverse=True)
    shape, scale = prior.shapes[0] + counts, 1 / (1 / prior.scale + w)
    table = np.vstack([shape, shape, special.gammaincinv(shape, levels[:, None])])
    table = table.take(places, axis=1) * scale
    table[1] *= scale
    return table


def beta_posteriors(prior: PearsonPrior, y: Floats, w: Floats, levels: Floats) -> Floats:
    """The same for binomial probabilities."""
    successes = np.rint(y * w)
    a, b = prior.shapes[0] + successes, prior.shapes[1] + (w - successes)
    variance = a * b / ((a + b) ** 2 * (a + b + 1))
    return np.vstack([a / (a + b), variance, special.betaincinv(a, b, levels[:, None])])


CLOSED_FORMS = {"III": gamma_posteriors, "I": beta_posteriors}  # by the type of a conjugate prior
