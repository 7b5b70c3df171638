"""What the rows say about the coefficients once the effects are allowed for, by cluster."""

from typing import Any

import numpy as np

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.multilevel.elimination import Combinations, Elimination
from ebglm.core.multilevel.likelihood import MixedPoints
from ebglm.core.multilevel.system import System
from ebglm.core.multilevel.terms import totals
from ebglm.core.sandwich import ClusterSums


def unexplained(eliminated: Elimination, leverage: bool = False) -> tuple[Floats, Floats]:
    """At one node, the rows' [X y] less what the effects predict of them (n x p + 1).

    With ``leverage``, also the posterior variance of each row's effects; otherwise zeros.
    """
    system = eliminated.system
    rows = Combinations.of_rows(system)
    left = np.empty((len(system.rows) - system.depth, system.nobs))
    variance = np.zeros(system.nobs)
    for part in blocks(system.nobs, len(system.rows) + system.width, 2**16 + 1024 * system.width):
        (left[:, part],), loadings = eliminated.project(rows.take(part), leverage)
        for values, _ in loadings if leverage else ():
            variance[part] += np.einsum("wn,wn->n", values[0], values[0])
    return left.T, variance


def left_out(system: System, top: MixedPoints) -> tuple[Floats, Floats, Floats]:
    """At one node, what the other rows say of each row, whose errors must be independent.

    Returns its distance from their prediction of its true effect, that effect's variance given the
    coefficients, and the variance that the coefficients add.
    """
    left, effects = unexplained(top.eliminate(system), leverage=True)
    kept = np.maximum(1 - effects / (system.errors.variance + (own := top.added(system))), 1e-12)
    left /= kept[:, None]
    error = np.sum((left[:, :-1] @ top.root[0]) ** 2, axis=1)
    return left[:, -1] - left[:, :-1] @ top.params[0], own + effects / kept, error


def whitened(system: System, top: MixedPoints) -> Floats:
    """At one node, V^-1 [X y] (n x p + 1) for the rows as they were given."""
    if system.means:
        return system.rows[1:].T / system.means.total(top.roots[0]).T
    errors, left = system.errors, unexplained(top.eliminate(system))[0]
    left /= (errors.variance + top.added(system))[:, None]
    return left if errors.rotation is None else errors.rotation @ left


def weights_in_mean(system: System, top: MixedPoints) -> Floats:
    """At one node, the row sums of V^-1."""
    ones = System(np.ones((system.nobs, 1)), system.terms, system.errors, system.means)
    return whitened(ones, top)[:, 0]


class RowScores:
    """The rows of [X r] and of V^-1 [X r] at a fit, in the basis of unit plug-in covariance.

    ``columns`` are the system's [X y] before any rotation, and r is the standardised residual. If
    they are means, their deviations follow them. ``variance`` is that of each row's error.
    """

    def __init__(self, system: System, columns: Floats, top: MixedPoints) -> None:
        self._terms, self._top = system.terms_at(top.shapes[0]), top
        turn = np.eye(columns.shape[1]) / np.sqrt(top.scale[0])
        turn[:-1, :-1], turn[:-1, -1] = top.root[0], -top.params[0] / np.sqrt(top.scale[0])
        self.plain, self.solved = columns @ turn, whitened(system, top) @ turn
        self._of_means = system.means is not None
        self.variance, self._owners = system.errors.variance, np.empty(0, np.intp)
        if (means := system.means) and means.within[:, :-1].any():
            self._owners = means.owners
            deviations, variance = means.within @ turn, means.variance[means.owners]
            self.plain = np.vstack([self.plain, deviations])
            self.solved = np.vstack([self.solved, deviations / variance[:, None]])
            self.variance = np.append(self.variance, variance)

    def by_row(self, values: Any) -> Any:
        """Values for the system's rows, and then for any deviations from them."""
        return np.append(values, values[self._owners])

    def by_cluster(self, codes: Ints) -> ClusterSums:
        """The effects of terms that run across the clusters are first taken out of the rows."""
        plain = self.plain
        for term, (root,) in zip(self._terms, self._top.roots, strict=True):
            if not term.lies_within(codes):
                plain = plain - term.covariance_times(root, self.solved)
        deviations = self.plain[len(codes) :, :-1]
        if not self._of_means:
            means = totals(codes, codes.max() + 1, self.plain[:, :-1]) / np.bincount(codes)[:, None]
            deviations = self.plain[:, :-1] - means[codes]
        rows = plain[:, :-1], self.solved[:, :-1], plain[:, -1]
        return ClusterSums.of(*rows, deviations, self.by_row(codes))


def variance_scatter(
    system: System, top: MixedPoints, matrix: int, noise: Floats, directions: Floats
) -> Floats:
    """How many times more the groups' squared effects scatter than normal ones would, at least 1.

    It is the sandwich for the variances along some directions (r x q) of a term's matrix, or after
    those of the rows' own.
    """
    solved = whitened(system, top) @ np.append(-top.params[0], 1)
    if matrix == len(system.terms):
        scores, spread = solved[:, None], np.full((1, 1), top.tau2[0])
        information = 1 / system.errors.diagonal[:, None, None]
    else:
        term, (root,) = system.terms[matrix], top.roots[matrix]
        scores, spread = totals(term.codes, term.count, term.exog * solved[:, None]), root @ root.T
        information = top.eliminate(system).information[matrix][0].transpose(2, 0, 1)
    along = directions @ (spread + noise)
    precision = np.linalg.solve(np.eye(len(spread)) + information @ spread, information)
    squares, expected = (scores @ along.T) ** 2, np.einsum("ra,kab,rb->kr", along, precision, along)
    expected *= squares.sum(axis=0) / expected.sum(axis=0)
    ratio = np.sum((squares - expected) ** 2, axis=0) / (2 * np.sum(expected**2, axis=0) + 1e-300)
    return np.maximum(ratio, 1)
