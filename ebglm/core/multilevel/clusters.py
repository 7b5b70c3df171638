"""What each independent cluster of rows says about the coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.matrix_search import Roots
from ebglm.core.multilevel.elimination import Combinations, Elimination
from ebglm.core.multilevel.system import System
from ebglm.core.multilevel.terms import totals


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


def weights_in_mean(system: System, roots: Roots, tau2: Floats) -> Floats:
    """At one node, the row sums of V^-1."""
    errors, ones = system.errors, System(np.ones((system.nobs, 1)), system.terms, system.errors)
    solved = unexplained(Elimination(ones, roots, tau2))[0][:, 0] / (errors.variance + tau2)
    return solved if errors.rotation is None else errors.rotation @ solved


@dataclass(frozen=True)
class ClusterSums:
    """The rows of [X r] and of V^-1 [X r] (n x p + 1 each), and their clusters.

    The basis makes X'V^-1 X the identity, and r is the standardised residual. So a cluster's sum
    of their products has its block H of the hat matrix, bordered by its score.
    """

    plain: Floats
    solved: Floats
    codes: Ints
    count: int

    @classmethod
    def of(
        cls, eliminated: Elimination, params: Floats, root: Floats, scale: float, codes: Ints
    ) -> "ClusterSums":
        system, turn = eliminated.system, np.eye(len(params) + 1) / np.sqrt(scale)
        turn[:-1, :-1], turn[:-1, -1] = root, -params / np.sqrt(scale)
        solved = unexplained(eliminated)[0] @ turn
        solved /= (system.errors.variance + eliminated.tau2[0])[:, None]
        return cls(system.rows[system.depth :].T @ turn, solved, codes, int(codes.max()) + 1)

    def _columns(self, plain: Floats, solved: Floats) -> Iterator[Floats]:
        """Each cluster's products, a column at a time."""
        return (totals(self.codes, self.count, values[:, None] * solved) for values in plain.T)

    def pseudo_rows(self) -> tuple[Floats, Ints]:
        """Independent rows of [X r] that have each cluster's products, and their clusters."""
        gram = np.stack(list(self._columns(self.plain, self.solved)), axis=1)
        values, vectors = np.linalg.eigh(gram + gram.swapaxes(1, 2))
        rows = vectors.swapaxes(1, 2) * np.sqrt(np.maximum(values, 0) / 2)[..., None]
        kept = np.arange(gram.shape[1])[::-1] < np.bincount(self.codes)[:, None]
        return rows[kept], np.nonzero(kept)[0]

    def adjusted_scores(self) -> Floats:
        """Each cluster's score s (K x p), raised for its leverage along s.

        That is (I - H)^(-1/2) s, as in CR2, if s is an axis of H, as it is in a balanced design.
        """
        exog, solved = self.plain[:, :-1], self.solved[:, :-1]
        scores = totals(self.codes, self.count, exog * self.solved[:, -1:])
        along = np.einsum("np,np->n", solved, scores[self.codes])
        turned = totals(self.codes, self.count, exog * along[:, None])
        leverage = np.sum(scores * turned, axis=1) / (np.sum(scores**2, axis=1) + 1e-300)
        room = np.sqrt(np.clip(1 - leverage, 1e-6, 1))
        return scores + turned / (room * (1 + room))[:, None]

    def noise(self, directions: Floats) -> Floats:
        """A with c'Ac = 1 / df of the sandwich, for c among orthonormal directions (p x m)."""
        plain, solved = self.plain[:, :-1] @ directions, self.solved[:, :-1] @ directions
        squares, trace = np.zeros((2, self.count))
        for j, column in enumerate(self._columns(plain, solved)):
            squares += np.sum(column**2, axis=1)
            trace += column[:, j]
        room = np.maximum(1 - squares / np.maximum(trace, 1e-300), 0.5)
        total = sum((column.T / room) @ column for column in self._columns(plain, solved))
        return directions @ total @ directions.T
