"""The curves, each weighted by how well the data support it.

The weights come from importance sampling on fixed Sobol points, so no random numbers are drawn.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.theta.search import even_points
from ebglm.pearson.grid import Grid
from ebglm.pearson.space import Space

_STAGE, _FINAL, _MOST_STAGES = 256, 1024, 40


class Draws(NamedTuple):
    """Points in the scores of a `Space`, with their log-likelihoods and posterior weights.

    ``masses`` is each point's curve on the nodes of the grid.
    """

    points: Floats
    masses: Floats
    log_likelihood: Floats
    weights: Floats


def _log_logistic(points: Floats) -> Floats:
    return -2 * np.logaddexp(points / 2, -points / 2).sum(axis=1)


def _log_hyperprior(points: Floats) -> Floats:
    """Logistic scores, tilted so that the density is flat in the variance near 0.

    One flat in the standard deviation gives a narrow prior intervals that are too short.
    """
    return _log_logistic(points) + special.log_expit(points[:, 1])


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
        standard = special.logit(even_points(4, _FINAL if last else _STAGE))
        points = centre + standard @ root.T
        masses = grid.masses(space.from_scores(points))
        log_likelihood = grid.of_masses(masses)
        log_ratio = _log_hyperprior(points) - _log_logistic(standard)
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
    return Draws(points, masses, log_likelihood, weights)
