"""A design that is mostly one factor, fitted in time that is linear in the factor's levels.

Its d columns share no row, so their block of every cross-product is diagonal. They are taken out of
the other r columns of [X y] level by level, and only r x r matrices are factorised.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ebglm.arrays import Floats, Ints
from ebglm.core.gaussian.regression import WeightedFit
from ebglm.core.gaussian.sums import Sums, unit_fields
from ebglm.core.gaussian.whitening import eliminate

FEWEST_LEVELS = 64
LEAST_SHARE = 0.75  # of the design's columns


class Factor(NamedTuple):
    """The places of columns that share no row, their sparse ``entries`` (d x k), and the others."""

    columns: Ints
    entries: Any
    others: Ints

    @classmethod
    def of(cls, exog: Floats) -> "Factor | None":
        """As many such columns as can be had, the sparsest first; None if they are few."""
        k, p = exog.shape
        fewest = max(FEWEST_LEVELS, LEAST_SHARE * p)
        if p < fewest or np.count_nonzero(nonzero := exog.T != 0) > k * (1 + p - fewest):
            return None
        level, columns = np.full(k, -1), []
        for column in np.argsort(nonzero.sum(axis=1), kind="stable"):
            rows = np.flatnonzero(nonzero[column])
            if (level[rows] < 0).all():
                level[rows] = column
                columns.append(column)
        if len(columns) < fewest:
            return None
        rows = np.flatnonzero(level >= 0)
        entries = sparse.csr_array((exog[rows, level[rows]], (level[rows], rows)), (p, k))
        return cls(np.array(columns), entries[columns], np.setdiff1d(np.arange(p), columns))


def orthonormal(exog: Floats) -> Floats:
    """Orthonormal columns (k x p) that span a design."""
    if (factor := Factor.of(exog)) is None:
        return np.linalg.qr(exog)[0]
    entries, others = factor.entries, exog[:, factor.others]
    entries = entries / abs(entries).max(axis=1).toarray().reshape(-1, 1)
    entries = sparse.csr_array(entries / np.sqrt((entries**2).sum(axis=1))[:, None])
    for _ in range(2):  # the second pass removes the first's rounding error
        others = np.linalg.qr(others - entries.T @ (entries @ others))[0]
    return np.hstack([entries.T.toarray(), others])


@dataclass(frozen=True)
class FactorSums(Sums):
    """One outcome's units: the whitened ``entries`` of the factor, and the other ``rows`` (r x k).

    The working basis has the factor's columns first.
    """

    entries: Any
    rows: Floats

    def at(self, tau2: Floats) -> "FactorFit":
        return FactorFit(self, tau2)

    @property
    def work(self) -> int:
        return self.rows.size

    @cached_property
    def _squared(self) -> Any:
        return self.entries**2

    def parts(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Under weights (1 x T x k), the diagonal (d x 1), the border (d x r) and the corner."""
        found = []
        for each in weights[0]:
            weighted = (self.rows * each).T
            diagonal = self._squared @ each
            found.append((diagonal[:, None], self.entries @ weighted, self.rows @ weighted))
        diagonal, border, corner = (np.array(part)[None] for part in zip(*found, strict=True))
        return diagonal, border, corner

    def gram(self, weights: Floats) -> Floats:
        return _assembled(*self.parts(weights))


def _assembled(diagonal: Floats, border: Floats, corner: Floats) -> Floats:
    d, r = border.shape[-2:]
    matrix = np.zeros((*border.shape[:-2], d + r, d + r))
    matrix[..., np.arange(d), np.arange(d)] = diagonal[..., 0]
    matrix[..., :d, d:], matrix[..., d:, :d] = border, border.swapaxes(-1, -2)
    matrix[..., d:, d:] = corner
    return matrix


class FactorFit(WeightedFit):
    """Its Cholesky factor is that of the other columns, about their ``_means`` in each level."""

    def _gram(self) -> Floats:
        self._diagonal, border, corner = self.sums.parts(self._shrink)
        self._means = border / self._diagonal
        return corner - border.swapaxes(-1, -2) @ self._means

    @cached_property
    def log_det(self) -> Floats:
        return super().log_det + np.log(self._diagonal[..., 0]).sum(axis=-1)

    @cached_property
    def params(self) -> Floats:
        others = -self._inverse[..., -1, :]
        working = np.concatenate([-(self._means @ others[..., None])[..., 0], others[..., :-1]], -1)
        return self.sums.origin[:, None] + working @ self.sums.basis.swapaxes(1, 2)

    def _times_root(self, working: Floats) -> Floats:
        levels, others = np.split(working[0], [self._diagonal.shape[-2]], axis=1)
        product = np.empty((*self.tau2.shape, *working.shape[1:]))
        first, last = np.split(product, [levels.shape[1]], axis=-1)
        np.divide(levels, np.sqrt(self._diagonal).swapaxes(-1, -2), out=first)
        last[:] = (others - levels @ self._means[..., :-1]) @ self._transposed[..., :-1, :-1]
        return product

    def _whitened(self, weights: Floats) -> Floats:
        diagonal, border, corner = self.sums.parts(weights)
        centred = border - diagonal * self._means
        corner = corner - border.swapaxes(-1, -2) @ self._means
        corner -= self._means.swapaxes(-1, -2) @ centred
        return _assembled(
            diagonal / self._diagonal,
            centred / np.sqrt(self._diagonal) @ self._transposed,
            self._inverse @ corner @ self._transposed,
        )


def factor_sums(endog: Floats, exog: Floats, variance: Floats) -> FactorSums | None:
    """As `make_sums`, for one outcome on a design that is mostly one factor."""
    if len(endog) > 1 or (factor := Factor.of(exog)) is None:
        return None
    sd, p, d = np.sqrt(variance[0]), exog.shape[1], len(factor.columns)
    rows = np.vstack([exog.T[factor.others], endog]) / sd

    # The elimination of `whiten`, for all the levels at once: each pivots on its heaviest unit.
    entries = sparse.csr_array(factor.entries / sd)
    pivots = np.ravel(abs(entries).argmax(axis=1))
    heaviest, tops = entries[np.arange(d), pivots], rows[:, pivots].T
    entries.data /= heaviest.repeat(np.diff(entries.indptr))
    rows -= (entries.T @ tops).T
    inner_origin, inner_basis, log_det = eliminate(rows[None])

    origin, basis = np.zeros((1, p)), np.zeros((1, p, p))
    slopes = tops / heaviest[:, None]
    origin[0, factor.others], basis[0, factor.others, d:] = inner_origin[0], inner_basis[0]
    origin[0, factor.columns] = slopes[:, -1] - slopes[:, :-1] @ inner_origin[0]
    basis[0, factor.columns, d:] = -slopes[:, :-1] @ inner_basis[0]
    basis[0, factor.columns, np.arange(d)] = 1 / heaviest
    return FactorSums(
        **unit_fields(variance, rows[-1:]),
        cross=rows[-1:, :, None] ** 2,
        origin=origin,
        basis=basis,
        log_det=log_det + 2 * np.log(np.abs(heaviest)).sum(),
        fixed=None,
        entries=entries,
        rows=rows,
    )
