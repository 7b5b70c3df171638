"""The average of the curves, each weighted by how well the data support it.

Used as the prior, it gives intervals and probabilities that allow for having estimated the curve.
The weights come from importance sampling on fixed Sobol points, so no random numbers are drawn.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from ebglm.arrays import Floats
from ebglm.pearson.grid import Grid
from ebglm.pearson.prior import Quantiles
from ebglm.pearson.space import Space

_STAGE, _FINAL, _MOST_STAGES, _KEPT = 256, 1024, 40, 256


class Draws(NamedTuple):
    """Points in the scores of a `Space`, with their log-likelihoods and posterior weights."""

    points: Floats
    log_likelihood: Floats
    weights: Floats


def _log_logistic(points: Floats) -> Floats:
    return -2 * np.logaddexp(points / 2, -points / 2).sum(axis=1)


@cache
def _logistic_points(count: int) -> Floats:
    return special.logit(qmc.Sobol(4, scramble=False).random(count) + 0.5 / count)


def _tempered(log_ratio: Floats, log_likelihood: Floats) -> tuple[Floats, bool]:
    """Weights under the highest power of the likelihood, up to 1, that leaves 24 useful draws."""
    powers = 2.0 ** -np.arange(0, 50, 0.25)
    weights = special.softmax(log_ratio + powers[:, None] * log_likelihood, axis=1)
    useful = 1 / (weights**2).sum(axis=1)
    chosen = np.argmax(useful >= min(24, 0.6 * useful.max()))
    return weights[chosen], chosen == 0


def draw_curves(grid: Grid, space: Space) -> Draws:
    """Sample the curves' posterior, moving a logistic proposal to it from the hyperprior."""
    centre, root, arrived = np.zeros(4), np.diag([0.3, 0.7, 1, 1]), 0
    for stage in range(_MOST_STAGES + 1):
        last = arrived == 2 or stage == _MOST_STAGES
        standard = _logistic_points(_FINAL if last else _STAGE)
        points = centre + standard @ root.T
        log_likelihood = grid.of_curves(space.from_scores(points))
        log_ratio = _log_logistic(points) - _log_logistic(standard)
        weights, whole = _tempered(log_ratio, log_likelihood - log_likelihood.max())
        if last:
            break
        arrived += whole
        mean = weights @ standard
        covariance = (standard - mean).T * weights @ (standard - mean)
        # A logistic's variance is 3.3, so the proposal is a little wider than its target.
        centre, root = (
            centre + root @ mean,
            root @ np.linalg.cholesky(covariance / 2.5 + 0.02 * np.eye(4)),
        )
    return Draws(points, log_likelihood, weights)


def _thinned(draws: Draws) -> tuple[Floats, Floats]:
    """The heaviest draws, and a systematic sample that stands for the rest."""
    heavy = draws.weights >= 1 / _KEPT
    light = np.cumsum(np.where(heavy, 0, draws.weights)[order := np.argsort(draws.points[:, 1])])
    weights = np.where(heavy, draws.weights, 0)
    weights[order] += np.diff(np.floor(light * _KEPT + 0.5), prepend=0) / _KEPT
    return draws.points[weights > 0], weights[weights > 0] / weights.sum()


def average_prior(grid: Grid, space: Space, draws: Draws) -> Quantiles:
    """The posterior mean of the curve, with one more unit's worth of a broad Cauchy prior.

    That share stands for a unit unlike those seen. It keeps an interval from being cut off where
    every likely curve ends, and from having no width.
    """
    sample, kernel = grid.sample, grid.sample.kernel
    points, weights = _thinned(draws)
    curves = space.from_scores(points)

    def tabulate(values: Floats) -> Floats:
        beyond = curves.tails(values, grid.limits)[0]
        above = values >= curves.mean[:, None]
        return np.array([weights @ np.where(side, 1 - beyond, beyond) for side in (above, ~above)])

    def normal_scores(values: Floats, tails: Floats) -> Floats:
        gap = (kernel.stable(values) - sample.middle) / sample.spread
        broad = np.arctan2(1, [-gap, gap])
        tails = tails + broad / (abs(broad[0, -1] - broad[0, 0]) * sample.size)
        below, over = tails[0] - tails[0, 0], tails[1] - tails[1, -1]
        z = special.ndtri(np.maximum(np.minimum(below, over) / below[-1], 1e-50))
        return np.maximum.accumulate(np.where(below < over, z, -z))

    # The first and last cells may hold a spike, and the curves may be narrower than any cell.
    values, shares = grid.nodes, 0.1 ** np.arange(1, 12)
    toward_ends = [values[i] + (values[j] - values[i]) * shares for i, j in ((0, 1), (-1, -2))]
    values = np.unique(np.concatenate([values, *toward_ends]))
    tails = tabulate(values)
    for count in (48, 128):
        added = np.interp(np.linspace(-4, 4, count), normal_scores(values, tails), values)
        values, first = np.unique(np.append(values, added), return_index=True)
        tails = np.hstack([tails, tabulate(added)])[:, first]
    return Quantiles(normal_scores(values, tails), values)
