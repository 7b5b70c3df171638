"""Markov fields: effects whose inverse correlation Q is sparse, and depends on one shape.

A series has a tridiagonal Q, so T of them are solved in one call to LAPACK. A map's is factorised
by QDLDL, in an order that keeps the factor sparse.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import qdldl
from scipy import sparse
from scipy.linalg import lapack

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.multilevel.errors import find_blocks

NEARLY_ONE = 1 - 1e-7  # the most that a correlation or a strength can be, so that Q stays definite


def signed(shape: Floats) -> Floats:
    """A number between -1 and 1. A standard normal shape makes it nearly uniform."""
    return NEARLY_ONE * np.tanh(shape)


def positive(shape: Floats) -> Floats:
    """The same between 0 and 1."""
    return (1 + signed(shape)) / 2


@dataclass(frozen=True)
class Precision(ABC):
    """T sparse matrices of one pattern, over m sites. Values for them are c x T x m."""

    diagonal: Floats

    def plus(self, added: Floats) -> Self:
        """With more on the diagonals (T x m)."""
        return replace(self, diagonal=self.diagonal + added)

    @abstractmethod
    def times(self, values: Floats) -> Floats: ...

    @abstractmethod
    def solve(self, values: Floats) -> tuple[Floats, Floats]:
        """The solutions, which may overwrite the values, and the log determinants (T)."""

    @abstractmethod
    def variances(self) -> Floats:
        """The diagonals of the inverses (T x m)."""

    @abstractmethod
    def draws(self, node: int, normals: Floats) -> Floats:
        """Standard normals (size x m), given the inverse of one of the matrices as covariance."""


class Field(ABC):
    """``sites`` has each group's place among those of the field, which may have more."""

    sites: Ints
    blocks: Ints  # for each site, the part of the field that it is in; parts are independent
    work: int  # about how many numbers its factor holds

    @abstractmethod
    def at(self, shape: Floats) -> tuple[Precision, Floats]:
        """Q at some shapes (T), and its log determinant."""


@dataclass(frozen=True)
class Correlation:
    """The inverse of a field's Q at one shape, between its groups. It is never formed unasked."""

    field: Field
    shape: Floats

    def __matmul__(self, values: Floats) -> Floats:
        placed = np.zeros((values.shape[1], 1, len(self.field.blocks)))
        placed[:, 0, self.field.sites] = values.T
        return self.field.at(self.shape)[0].solve(placed)[0][:, 0, self.field.sites].T

    def inverse(self) -> tuple[Floats, float]:
        """Q as a dense matrix, and its log determinant, if every site is a group."""
        (precision, log_det), sites = self.field.at(self.shape), self.field.sites
        return precision.times(np.eye(len(sites))[sites, None])[:, 0, sites], log_det[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return self @ np.eye(len(self.field.sites))


@dataclass(frozen=True)
class _Tridiagonal(Precision):
    """``beside`` (T x m) links each site to the next, and ends in 0."""

    beside: Floats

    def times(self, values: Floats) -> Floats:
        product = self.diagonal * values
        product[..., :-1] += self.beside[:, :-1] * values[..., 1:]
        product[..., 1:] += self.beside[:, :-1] * values[..., :-1]
        return product

    def _factors(self, way: int = 1) -> tuple[Floats, Floats]:
        """The pivots and multipliers of all the matrices in a row, from either end."""
        return lapack.dpttrf(self.diagonal.ravel()[::way], self.beside.ravel()[:-1][::way])[:2]

    def solve(self, values: Floats) -> tuple[Floats, Floats]:
        pivots, multipliers = self._factors()
        flat = values.reshape(len(values), -1).T
        solved = lapack.dpttrs(pivots, multipliers, flat, overwrite_b=True)[0]
        log_det = np.log(pivots).reshape(self.diagonal.shape).sum(axis=1)
        return solved.T.reshape(values.shape), log_det

    def variances(self) -> Floats:
        both_ways = self._factors()[0] + self._factors(-1)[0][::-1]
        return 1 / (both_ways.reshape(self.diagonal.shape) - self.diagonal)

    def draws(self, node: int, normals: Floats) -> Floats:
        pivots, multipliers = lapack.dpttrf(self.diagonal[node], self.beside[node, :-1])[:2]
        loaded = normals * np.sqrt(pivots)
        loaded[:, 1:] += multipliers * loaded[:, :-1]
        return lapack.dpttrs(pivots, multipliers, loaded.T)[0].T


class Timeline(Field):
    """Independent stationary series, each with the correlation rho^|gap| between its times.

    ``rho`` is a function of the shape. If it is negative, the times that are odd have the opposite
    sign to the others.
    """

    def __init__(
        self, series: Ints, times: Floats, is_odd: Bools, rho: Callable[[Floats], Floats]
    ) -> None:
        order = np.lexsort((times, series))
        self.sites, self.blocks, self.work = np.argsort(order), series[order], len(order)
        gaps = np.where(np.diff(self.blocks), np.inf, np.maximum(np.diff(times[order]), 1e-6))
        self._gaps, self._kinds = np.unique(np.append(gaps, np.inf), return_inverse=True)
        self._turns = np.append(np.diff(is_odd[order]), False)
        self._rho = rho

    def at(self, shape: Floats) -> tuple[Precision, Floats]:
        rho = self._rho(shape)[:, None]
        link = np.abs(rho) ** self._gaps
        gain = 1 / (1 - link**2)  # in precision, from knowing the time before
        diagonal, beside = gain.take(self._kinds, axis=1), -(link * gain).take(self._kinds, axis=1)
        diagonal[:, 1:] += diagonal[:, :-1] - 1
        np.negative(beside, out=beside, where=(rho < 0) & self._turns)
        return _Tridiagonal(diagonal, beside), np.log(gain) @ np.bincount(self._kinds)


class Map(Field):
    """Leroux's field, Q = (1 - strength) I + strength (D - W), for pairs (e x 2) of neighbours.

    W marks the pairs, each of which is given once, and D counts each site's.
    """

    def __init__(self, pairs: Ints, count: int, sites: Ints) -> None:
        upper = sparse.csc_array((np.ones(len(pairs)), tuple(np.sort(pairs).T)), (count, count))
        self.sites, self.adjacent = sites, sparse.csr_array(upper + upper.T)
        self.blocks, self._degrees = find_blocks(upper), np.diff(self.adjacent.indptr)
        self._upper = sparse.csc_matrix(sparse.diags(self._degrees + 1.0) - upper)
        self._upper.sort_indices()
        self._solver, self._lock = qdldl.Solver(self._upper, upper=True), threading.Lock()
        self.work = count + self._solver.factors()[0].nnz
        self._log_det = lru_cache(maxsize=64)(self._find_log_det)

    def __reduce__(self) -> tuple[Any, ...]:  # since the solver cannot be pickled
        pairs = np.transpose(sparse.triu(self.adjacent).nonzero())
        return Map, (pairs, len(self.blocks), self.sites)

    def factorised(self, diagonal: Floats, strength: float, values: Any = ()) -> tuple[Any, ...]:
        """For one matrix: the solutions for some values (c x m), then L - I, D and their order."""
        with self._lock:  # the solver keeps the order, and its latest factor
            self._upper.data[:] = -strength
            self._upper.data[self._upper.indptr[1:] - 1] = diagonal
            self._solver.update(self._upper, upper=True)
            return np.array([self._solver.solve(each) for each in values]), *self._solver.factors()

    def _find_log_det(self, strength: float) -> float:
        return np.log(self.factorised(1 + strength * (self._degrees - 1), strength)[2]).sum()

    def at(self, shape: Floats) -> tuple[Precision, Floats]:
        strength = positive(shape)
        precision = _Sparse(1 + strength[:, None] * (self._degrees - 1), strength, self)
        return precision, np.array([self._log_det(each) for each in strength])


@dataclass(frozen=True)
class _Sparse(Precision):
    strength: Floats
    graph: Map

    def times(self, values: Floats) -> Floats:
        around = (self.graph.adjacent @ values.reshape(-1, values.shape[2]).T).T
        around = around.reshape(*values.shape)
        return self.diagonal * values - self.strength[:, None] * around

    def _factorised(self, node: int, values: Any = ()) -> tuple[Any, ...]:
        return self.graph.factorised(self.diagonal[node], self.strength[node], values)

    def solve(self, values: Floats) -> tuple[Floats, Floats]:
        log_det = np.empty(len(self.diagonal))
        for node in range(len(log_det)):
            values[:, node], _, pivots, _ = self._factorised(node, values[:, node])
            log_det[node] = np.log(pivots).sum()
        return values, log_det

    def variances(self) -> Floats:
        found = map(self._factorised, range(len(self.diagonal)))
        _, lowers, pivots, orders = zip(*found, strict=True)
        return _inverse_diagonals(lowers, np.array(pivots))[:, np.argsort(orders[0])]

    def draws(self, node: int, normals: Floats) -> Floats:
        _, lower, pivots, order = self._factorised(node)
        loaded = normals * np.sqrt(pivots)
        loaded += (lower @ loaded.T).T
        return self._factorised(node, loaded[:, np.argsort(order)])[0]


def _inverse_diagonals(lowers: tuple[Any, ...], pivots: Floats) -> Floats:
    """Those of (L D L')^-1 (T x m) by Takahashi's recursion, for T factors of one pattern.

    A site is regressed on the later ones in its column of L. The first of those is its parent, and
    the others are in the parent's column too. So their covariance is part of one found already.
    """
    starts, rows = lowers[0].indptr, lowers[0].indices
    slopes = -np.array([lower.data for lower in lowers])[..., None]
    waiting = np.bincount(rows[starts[:-1][np.diff(starts) > 0]], minlength=pivots.shape[1])
    found, fronts = 1 / pivots, dict[int, tuple[Ints, Floats]]()
    for site in reversed(range(pivots.shape[1])):
        column = slice(starts[site], starts[site + 1])
        later = rows[column]
        front = np.empty((len(found), len(later) + 1, len(later) + 1))
        if len(later):
            waiting[parent := later[0]] -= 1
            members, known = fronts[parent] if waiting[parent] else fronts.pop(parent)
            if len(later) < known.shape[1]:
                places = members.searchsorted(later, "right")
                known = known.take(places, axis=1).take(places, axis=2)
            cross = known @ slopes[:, column]
            found[:, site] += (slopes[:, column] * cross).sum(axis=(1, 2))
            front[:, 1:, 1:], front[:, 1:, :1], front[:, 0, 1:] = known, cross, cross[..., 0]
        front[:, 0, 0] = found[:, site]
        if waiting[site]:
            fronts[site] = later, front
    return found
