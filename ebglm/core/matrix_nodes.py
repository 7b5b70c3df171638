"""Nodes that follow the posterior of several covariance matrices.

It is importance sampling on fixed, evenly spread points, so the same data give the same nodes.
The variables are the entries of each matrix's logarithm, taken about the posterior's mode.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy import special

from ebglm.arrays import Bools, Floats
from ebglm.core import constants, rules
from ebglm.core.matrix_search import (
    Loglike,
    Roots,
    climb,
    dimension,
    even_points,
    of_eigenvalues,
    symmetric,
)

NARROW = 0.1  # a posterior sd of log variances, below which two nodes on each axis will do
FARTHEST = 16.0  # from the mode, in a log variance
TAIL_DF = 8  # of the t distribution that the points follow


class LogChart:
    """Each matrix is P exp(A) P', for a symmetric A and the present point's symmetric root P."""

    def __init__(self, roots: Roots) -> None:
        self.sizes = [len(root) for root in roots]
        self._frames = [of_eigenvalues(np.sqrt, root @ root.T) for root in roots]

    def roots(self, steps: Floats) -> Roots:
        parts = zip(self._frames, symmetric(steps / 2, self.sizes), strict=True)
        return [frame @ of_eigenvalues(np.exp, step) for frame, step in parts]

    def moved(self, step: Floats) -> Self:
        return type(self)([root[0] for root in self.roots(step[None])])

    def log_volume(self, steps: Floats) -> Floats:
        """The log Jacobian, against the measure that no change of basis alters."""
        total = np.zeros(len(steps))
        for step in symmetric(steps, self.sizes):
            if step.shape[1] > 1:
                values, (low, high) = np.linalg.eigvalsh(step), np.triu_indices(step.shape[1], 1)
                half = np.maximum((values[:, high] - values[:, low]) / 2, 1e-9)
                total += np.log(np.sinh(half) / half).sum(axis=1)
        return total


@dataclass(frozen=True)
class Hyperprior:
    """For each matrix S, the density |S|^-a |S + U|^-b, under which a target's intervals cover.

    U is the ``noise``, the covariance of the error in a typical group's own effects, and ``df``
    is how many groups inform S. With a + b = (q + 1) / 2 the tail is Jeffreys', which gives the
    coefficients Student's t where S is large. The units' tail is as flat as ``df`` allows.
    """

    noise: list[Floats]
    df: list[float]

    def _tails(self, target: str) -> list[float]:
        """For each matrix, by how much a + b falls short of Jeffreys'."""
        flatness, found = constants.MATRIX_HYPERPRIORS[target][1], []
        for noise, df in zip(self.noise, self.df, strict=True):
            # Under Jeffreys' tail a variance has this many df. It keeps 2, and is never left none.
            left, jeffreys = df - (len(noise) - 1), (len(noise) + 1) / 2
            found.append(min(max(left - 2, 0) / 2, flatness * jeffreys) - max(1 - left, 0) / 2)
        return found

    def degree(self, target: str) -> float:
        """The power of a common standard deviation by which `log_density` grows, far from zero."""
        return sum(
            2 * len(u) * tail for u, tail in zip(self.noise, self._tails(target), strict=True)
        )

    def log_density(self, target: str, roots: Roots) -> Floats:
        """Against the measure that no change of basis alters."""
        total, at_zero = np.zeros(len(roots[0])), constants.MATRIX_HYPERPRIORS[target][0]
        parts = zip(roots, self.noise, self.df, self._tails(target), strict=True)
        for root, noise, df, tail in parts:
            # At most a = 1 - 1 / 2q, which for one variance is flat in the standard deviation.
            share = at_zero * max(1 - constants.JEFFREYS_DF / max(df, 1), 0)
            power = (len(noise) + 1) / 2 - share * (1 - 0.5 / len(noise))
            total += power * 2 * np.linalg.slogdet(root)[1]
            total -= (power - tail) * np.linalg.slogdet(root @ root.swapaxes(1, 2) + noise)[1]
        return total


@dataclass(frozen=True)
class MatrixNodes:
    """Each matrix's root at the nodes (T x q x q), and the log of their masses before any prior."""

    roots: Roots
    log_mass: Floats
    hyperprior: Hyperprior

    def weights(self, target: str) -> Floats:
        """The posterior's weights (T) under the hyperprior for a target."""
        log_density = self.log_mass + self.hyperprior.log_density(target, self.roots)
        return rules.masses(log_density, np.ones(1))


def place_matrix_nodes(
    restricted: Loglike, top: Roots, noise: list[Floats] | None = None, most: int = 1024
) -> MatrixNodes:
    """Nodes for a likelihood with the coefficients integrated out, given roots near its maximum.

    ``noise`` is the `Hyperprior`'s, by default identities. There are about 128 nodes for each
    parameter, or ``most``; or two for each, if the posterior is narrow. They give a variance's
    posterior mean to about 1%, or to 3% with six parameters and a dozen groups.
    """
    noise = noise or [np.eye(len(root)) for root in top]
    totals = [root @ root.T + own for root, own in zip(top, noise, strict=True)]
    prior = Hyperprior(noise, _tail_df(restricted, [of_eigenvalues(np.sqrt, t) for t in totals]))

    def log_prior(roots: Roots) -> Floats:  # between the targets', so that the nodes serve all
        return (prior.log_density("units", roots) + prior.log_density("coefficients", roots)) / 2

    inside = [
        of_eigenvalues(np.sqrt, total - (1 - 1 / np.sqrt(2 + df)) * own)
        for total, own, df in zip(totals, noise, prior.df, strict=True)
    ]
    chart, _, information, _ = climb(
        lambda roots: restricted(roots) + log_prior(roots), LogChart(inside), 0.03, 0.01
    )
    spread = of_eigenvalues(lambda bends: np.maximum(bends, 0.1) ** -0.5, information)

    def nodes_at(steps: Floats, log_density: Floats) -> MatrixNodes:
        roots = chart.roots(steps)
        log_mass = restricted(roots) + chart.log_volume(steps) - log_density
        return MatrixNodes(roots, np.nan_to_num(log_mass, nan=-np.inf), prior)

    d = dimension(chart.sizes)
    if np.linalg.norm(spread, 2) < NARROW:
        return nodes_at(np.sqrt(d) * np.vstack([spread, -spread]), np.zeros(1))

    # The mode's curvature misjudges a skewed posterior, so a first round finds its moments.
    points, log_density = _heavy_tailed(d, min(128 * d, most))
    steps, kept = _within_reach(1.15 * points @ spread)
    first = nodes_at(steps, log_density[kept])
    mass = rules.masses(first.log_mass + log_prior(first.roots), np.ones(1))
    trust = 1 / (1 + d * mass @ mass)  # moments need more effective nodes than dimensions
    centre = trust * mass @ steps
    scatter = ((steps - centre).T * mass) @ (steps - centre)
    spread = of_eigenvalues(np.sqrt, trust * scatter + (1 - trust) * 1.3 * spread @ spread)
    steps, kept = _within_reach(centre + points @ spread)
    return nodes_at(steps, log_density[kept])


def _within_reach(steps: Floats) -> tuple[Floats, Bools]:
    kept = np.abs(steps).max(axis=1) < FARTHEST
    return steps[kept], kept


def _tail_df(restricted: Loglike, roots: Roots) -> list[float]:
    """How many groups inform each matrix: the rate at which the likelihood falls as it grows."""
    scales = np.ones((len(roots), len(roots), 2))
    scales[np.arange(len(roots)), np.arange(len(roots))] = 10, 30
    values = restricted([own.reshape(-1, 1, 1) * r for own, r in zip(scales, roots, strict=True)])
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
