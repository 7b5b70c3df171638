"""Weighted least squares on grouped data, for weights that change from cycle to cycle.

A group's mean has one weight and its deviations another, which also covers a random level for
each group. Each solve leaves the rows in the basis that makes the weighted design orthonormal.
The next solve so starts well conditioned, whatever the offsets, units and weights.
"""

import copy
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from ebglm.arrays import Floats, Ints, blocks
from ebglm.variance.groups import Groups


def _parts(rows: Floats) -> Iterator[slice]:
    return blocks(rows.shape[1], len(rows), cells=max(2**15, 1024 * len(rows)))


def _gram(rows: Floats, weights: Floats) -> Floats:
    if rows.size <= 2**15:
        return (rows * weights) @ rows.T
    return np.sum([(rows[:, j] * weights[j]) @ rows[:, j].T for j in _parts(rows)], axis=0)


def _rotate(matrix: Floats, rows: Floats, out: Floats) -> Floats:
    """Put ``matrix @ rows`` in ``out``; return the squared length of each row's covariates."""
    lengths = np.empty(rows.shape[1])
    for j in _parts(rows):
        out[:, j] = block = matrix @ rows[:, j]
        np.einsum("ar,ar->r", block[:-1], block[:-1], out=lengths[j])
    return lengths


def _inverse_factor(gram: Floats) -> tuple[Floats, bool]:
    """The matrix that whitens the covariates and takes them out of the response, the last row.

    Also whether it can be trusted. If not it is still a good basis in which to try again.
    """
    length = np.sqrt(gram.diagonal())
    length[-1] = length[-1] or 1.0
    unit = gram / length / length[:, None]
    unit[-1, -1] = 2  # an exact fit must not fail the factorisation
    factor, failed = lapack.dpotrf(unit, lower=1)
    shift = 1e-15
    while failed:
        shift *= 10
        factor, failed = lapack.dpotrf(unit + shift * np.eye(len(unit)), lower=1)
        if shift > 1:
            raise ValueError("The weights overflow. Rescale the response or the covariates.")
    trusted = min(factor.diagonal().min(), factor[-1, -1] ** 2 - 1) > 1e-2
    factor[-1, -1] = 1 / length[-1]
    return lapack.dtrtri(factor, lower=1)[0] / length, bool(trusted)


class Rows:
    """The regression at the weights last solved for. The last row of each array is the residual.

    ``nobs`` counts each group's rows. ``means`` and ``deviations`` are as in `Groups`, and
    ``transform`` takes a row of the caller's [X y] to this basis. ``mean_reach`` and ``reach`` are
    the leverages of the means and of the deviations, for a unit weight.
    """

    mean_reach: Floats
    reach: Floats

    def __init__(self, groups: Groups) -> None:
        self.nobs, self.lengths = groups.replicates.nobs, groups.lengths
        self._starts = np.cumsum(self.lengths) - self.lengths
        size = np.abs(groups.means).max(axis=1)
        within = groups.deviations
        size[-len(within) :] += np.maximum(within.max(axis=1), -within.min(axis=1))
        size[-1] = 1
        self.means, self.deviations = (
            groups.means / size[:, None],
            within / size[-len(within) :, None],
        )
        self.transform = np.zeros((len(size), len(size)))
        self.transform[np.arange(len(size)), [*groups.columns, -1]] = 1 / size

    @property
    def params(self) -> Floats:
        return -self.transform[-1, :-1]

    @property
    def basis(self) -> Floats:
        """A root of the inverse of X'WX."""
        return self.transform[:-1, :-1].T

    def _total(self, values: Floats) -> Floats:
        return values if len(values) == len(self.nobs) else np.add.reduceat(values, self._starts)

    def _each(self, values: Floats) -> Floats:
        return values if len(values) == self.deviations.shape[1] else values.repeat(self.lengths)

    def _full_gram(self, mean_weights: Floats, weights: Floats) -> Floats:
        gram, m = _gram(self.means, mean_weights), len(self.deviations)
        gram[-m:, -m:] += _gram(self.deviations, self._each(weights))
        return gram

    def solve(self, mean_weights: Floats, weights: Floats) -> None:
        """Solve for a weight on each group's mean and one on each of its deviations."""
        m = len(self.deviations)
        for _ in range(6):
            matrix, trusted = _inverse_factor(self._full_gram(mean_weights, weights))
            self.transform = matrix @ self.transform
            self.mean_reach = _rotate(matrix, self.means, self.means)
            self.reach = self._total(_rotate(matrix[-m:, -m:], self.deviations, self.deviations))
            if trusted:
                break

    @property
    def within_squares(self) -> Floats:
        """Each group's sum of squared residuals about their own mean."""
        return self._total(self.deviations[-1] ** 2)

    def within_scores(self) -> Floats:
        """Each group's products of its covariates' deviations with its residuals' (m x k)."""
        products = (self._total(values * self.deviations[-1]) for values in self.deviations[:-1])
        return np.array(list(products)).reshape(-1, len(self.nobs))

    def squared_leverages(self) -> Floats:
        """The sum of squares of each group's block of the hat matrix, over its deviations."""
        m, traces = len(self.deviations) - 1, np.empty(len(self.nobs))
        if m <= 1:
            return self.reach**2
        for chosen, block in self.by_size(np.zeros(len(traces)), np.ones(len(traces))):
            x = block[:, 1:, -m - 1 : -1]
            smaller = x.swapaxes(1, 2) @ x if x.shape[1] >= m else x @ x.swapaxes(1, 2)
            traces[chosen] = np.sum(smaller**2, axis=(1, 2))
        return traces

    def residuals(self, weights: Floats) -> tuple[Floats, Floats]:
        """Solve for a weight on each group's rows; return the groups' squares and leverages."""
        self.solve(self.nobs * weights, weights)
        squares = self.within_squares + self.nobs * self.means[-1] ** 2
        return squares, weights * (self.reach + self.nobs * self.mean_reach)

    def gram(self, mean_weights: Floats, weights: Floats) -> Floats:
        """X'WX in this basis, for any weights."""
        return self._full_gram(mean_weights, weights)[:-1, :-1]

    def mean_gram(self, mean_weights: Floats) -> Floats:
        """`gram` over the means alone."""
        return _gram(self.means[:-1], mean_weights)

    def squared_gram(self, mean_weights: Floats, weights: Floats) -> Floats:
        """The sum over groups of the square of each one's own X'WX, in this basis."""
        if len(self.deviations) == 1:
            return self.mean_gram(mean_weights**2 * self.mean_reach)
        p = len(self.means) - 1
        total = np.zeros((p, p))
        for _, block in self.by_size(mean_weights, weights):
            x = block[:, :, :-1]
            if x.shape[1] >= p:
                own = (x.swapaxes(1, 2) @ block)[:, :, :-1].reshape(-1, p)
                total += own.T @ own
            else:
                total += x.reshape(-1, p).T @ (x @ x.swapaxes(1, 2) @ x).reshape(-1, p)
        return total

    def by_size(self, mean_weights: Floats, weights: Floats) -> Iterator[tuple[Ints, Floats]]:
        """Groups of one size at a time, with their weighted rows (c x R x p + 1), mean first."""
        order = np.argsort(self.lengths, kind="stable")
        q, m = len(self.means), len(self.deviations)
        for alike in np.split(order, np.flatnonzero(np.diff(self.lengths[order])) + 1):
            length = self.lengths[alike[0]]
            for part in blocks(len(alike), q * (length + 1)):
                chosen = alike[part]
                block = np.zeros((len(chosen), length + 1, q))
                block[:, 0] = (self.means[:, chosen] * np.sqrt(mean_weights[chosen])).T
                rows = self.deviations.take(self._starts[chosen, None] + np.arange(length), axis=1)
                rows *= np.sqrt(weights[chosen, None])
                block[:, 1:, -m:] = rows.transpose(1, 2, 0)
                yield chosen, block

    def within(self) -> "Rows":
        """The regression that gives each group its own level, and so uses the deviations alone.

        It keeps the combinations of covariates that vary within groups. Call it after an
        unweighted solve, when their shares of within-group variation are the eigenvalues below.
        """
        m = len(self.deviations)
        shares, directions = np.linalg.eigh(self.deviations[:-1] @ self.deviations[:-1].T)
        kept = directions[:, shares > 1e-13 * shares.max(initial=0) + 1e-26].T
        matrix = np.zeros((len(kept) + 1, m))
        matrix[:-1, :-1], matrix[-1, -1] = kept, 1
        other = copy.copy(self)
        other.deviations, other.transform = matrix @ self.deviations, np.eye(len(matrix))
        other.nobs, other.means = self.nobs - 1, np.zeros((len(matrix), len(self.nobs)))
        return other


class OwnMeans:
    """`Rows` for a regression that only gives each group its own mean.

    The weights then leave the fit alone, and in the basis of the group means every matrix is
    diagonal, so it is held as a vector.
    """

    def __init__(self, groups: Groups) -> None:
        self.nobs, self.within_squares = groups.replicates.nobs, groups.replicates.squares
        exog = sparse.csc_array(groups.means[:-1].T)  # a factor's coding is mostly zeros
        self._inverse = splu(exog).solve(np.eye(len(self.nobs)))
        self.params = self._inverse @ groups.means[-1]

    @property
    def basis(self) -> Floats:
        return self._inverse * np.sqrt(self._variance)

    def solve(self, mean_weights: Floats, weights: Floats) -> None:
        self._variance = 1 / mean_weights

    def residuals(self, weights: Floats) -> tuple[Floats, Floats]:
        self.solve(self.nobs * weights, weights)
        return self.within_squares, np.ones(len(weights))

    def gram(self, mean_weights: Floats, weights: Floats) -> Floats:
        return mean_weights * self._variance

    def squared_gram(self, mean_weights: Floats, weights: Floats) -> Floats:
        return self.gram(mean_weights, weights) ** 2
