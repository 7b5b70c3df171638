"""Nodes that follow the posterior of theta.

One parameter gets a Gauss rule. Several get importance sampling on fixed, evenly spread points, so
the same data give the same nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core import rules
from ebglm.core.theta.hyperprior import Target, log_hyperprior, tail
from ebglm.core.theta.parameters import (
    Chart,
    Loglike,
    Matrix,
    Parameter,
    Real,
    Theta,
    dimension,
    of_eigenvalues,
)
from ebglm.core.theta.search import climb, even_points

NARROW = 0.1  # a posterior sd of log variances, below which two nodes on each axis will do
FARTHEST = 16.0  # from the mode, in a log variance
TAIL_DF = 8  # of the t distribution that the points follow
GAUSS_NODES = 24


@dataclass(frozen=True)
class Hyperprior:
    """That of all of theta, whose matrices come first.

    For each matrix, ``noise`` is the covariance of the error in a typical group's own effects, and
    ``df`` is how many groups inform it.
    """

    parameters: Sequence[Parameter]
    noise: list[Floats]
    df: list[float]
    crossed: bool = False

    def degree(self, target: Target) -> float:
        """The power of a common standard deviation by which `log_density` grows, far from zero."""
        pairs = zip(self.noise, self.df, strict=True)
        return float(
            sum(2 * len(noise) * tail(target, df, len(noise), self.crossed) for noise, df in pairs)
        )

    def log_density(self, target: Target, theta: Theta) -> Floats:
        """For the matrices, against the measure that no change of basis alters."""
        total = np.zeros(len(theta[0]))
        for root, noise, df in zip(theta, self.noise, self.df, strict=False):
            log_det, q = 2 * np.linalg.slogdet(root)[1], len(noise)
            log_total = np.linalg.slogdet(root @ root.swapaxes(1, 2) + noise)[1]
            total += log_hyperprior(target, log_det, log_total, df, q, self.crossed)
            total += (q + 1) / 2 * log_det
        for parameter, value in zip(self.parameters, theta, strict=True):
            if isinstance(parameter, Real):
                total -= (value / parameter.sd) ** 2 / 2
        return total


@dataclass(frozen=True)
class ThetaNodes:
    """Theta at T nodes, and the log of their masses before any hyperprior."""

    theta: Theta
    log_mass: Floats
    hyperprior: Hyperprior

    def weights(self, target: Target) -> Floats:
        """The posterior's weights (T) under the hyperprior for a target."""
        log_density = self.log_mass + self.hyperprior.log_density(target, self.theta)
        return rules.masses(log_density, np.ones(1))


def place_theta_nodes(
    restricted: Loglike,
    parameters: Sequence[Parameter],
    top: Theta,
    noise: list[Floats] | None = None,
    most: int = 1024,
    with_zero: bool = False,
    ranks: Sequence[int] | None = None,
    crossed: bool = False,
) -> ThetaNodes:
    """Nodes for a likelihood with the coefficients integrated out, given a point near its maximum.

    ``noise`` is the `Hyperprior`'s, by default identities. With several parameters there are about
    128 nodes for each, or ``most``; or two for each, if the posterior is narrow. They give a
    variance's posterior mean to about 1%, or to 3% with six parameters and a dozen groups.
    A lone variance may have a last node of no mass ``with_zero``. The parameters take the points'
    axes in the order of their ``ranks``, so that the order in which they are given need not matter.
    """
    noise = noise or [np.eye(each.size) for each in parameters if isinstance(each, Matrix)]
    others = top[len(noise) :]
    totals = [root @ root.T + own for root, own in zip(top, noise, strict=False)]
    df = _tail_df(restricted, [of_eigenvalues(np.sqrt, total) for total in totals], others)
    prior = Hyperprior(parameters, noise, df, crossed)

    def log_prior(theta: Theta) -> Floats:  # between the targets', so that the nodes serve all
        return (prior.log_density("units", theta) + prior.log_density("coefficients", theta)) / 2

    inside = [
        of_eigenvalues(np.sqrt, total - (1 - 1 / np.sqrt(2 + own_df)) * own)
        for total, own, own_df in zip(totals, noise, df, strict=True)
    ]
    start = Chart(parameters, inside + others, search=False)
    chart, _, information, _ = climb(lambda at: restricted(at) + log_prior(at), start, 0.03, 0.01)
    spread = of_eigenvalues(lambda bends: np.maximum(bends, 0.1) ** -0.5, information)

    def nodes_at(steps: Floats, log_density: Floats) -> ThetaNodes:
        if with_zero:
            steps, log_density = (
                np.append(steps, [[-4 * FARTHEST]], axis=0),
                np.append(log_density, np.inf),
            )
        theta = chart.at(steps)
        log_mass = restricted(theta) + chart.log_volume(steps) - log_density
        return ThetaNodes(theta, np.nan_to_num(log_mass, nan=-np.inf), prior)

    d = dimension(parameters)
    if np.linalg.norm(spread, 2) < NARROW:
        return nodes_at(np.sqrt(d) * np.vstack([spread, -spread]), np.zeros(2 * d))
    if d == 1:
        reach = min(FARTHEST, 6 * spread.item() * (1 + 4 * spread.item()))
        steps, weights = rules.stretched(-reach, 0, reach, spread.item(), GAUSS_NODES)
        return nodes_at(steps[:, None], -np.log(weights))
    # The mode's curvature misjudges a skewed posterior, so a first round finds its moments.
    points, log_density = _heavy_tailed(d, min(128 * d, most))
    if ranks is not None:
        by_axis = np.repeat(ranks, [each.dimension for each in parameters])
        points = points[:, by_axis.argsort(kind="stable").argsort()]
    steps, kept = _within_reach(1.15 * points @ spread, log_density)
    first = nodes_at(steps, kept)
    mass = rules.masses(first.log_mass + log_prior(first.theta), np.ones(1))
    trust = 1 / (1 + d * mass @ mass)  # moments need more effective nodes than dimensions
    centre = trust * mass @ steps
    scatter = ((steps - centre).T * mass) @ (steps - centre)
    spread = of_eigenvalues(np.sqrt, trust * scatter + (1 - trust) * 1.3 * spread @ spread)
    return nodes_at(*_within_reach(centre + points @ spread, log_density))


def _within_reach(steps: Floats, log_density: Floats) -> tuple[Floats, Floats]:
    kept = np.abs(steps).max(axis=1) < FARTHEST
    return steps[kept], log_density[kept]


def _tail_df(restricted: Loglike, roots: Theta, others: Theta) -> list[float]:
    """How many groups inform each matrix: the rate at which the likelihood falls as it grows."""
    if not roots:
        return []
    scales = np.ones((len(roots), len(roots), 2))
    scales[np.arange(len(roots)), np.arange(len(roots))] = 10, 30
    grown = [own.reshape(-1, 1, 1) * root for own, root in zip(scales, roots, strict=True)]
    values = restricted(grown + [np.full(2 * len(roots), value) for value in others])
    falls = (values[::2] - values[1::2]) / np.log(3)
    return [max(fall / len(root), 0.0) for fall, root in zip(falls, roots, strict=True)]


@cache
def _heavy_tailed(d: int, count: int) -> tuple[Floats, Floats]:
    """Points of a multivariate t distribution, in opposite pairs, and its log density at them."""
    cube = even_points(d + 1, max(count // 2, 2 * d))
    ways = special.ndtri(np.column_stack([(1 + cube[:, 0]) / 2, cube[:, 1:-1]]))
    for _ in range(4):  # directions that favour no axis
        ways = ways @ of_eigenvalues(lambda values: values**-0.5, ways.T @ ways)
        ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    half = ways * np.sqrt(d * special.fdtri(d, TAIL_DF, cube[:, -1:]))
    points = np.vstack([half, -half])
    return points, -(TAIL_DF + d) / 2 * np.log1p(np.sum(points**2, axis=1) / TAIL_DF)
