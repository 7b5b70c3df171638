"""A mixed model's arrays, and the coordinates in which they are well conditioned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.errors import find_blocks
from ebglm.core.multilevel.markov import Field
from ebglm.core.theta.parameters import Real
from ebglm.storage import stored


class Structure(NamedTuple):
    """The correlation between a term's groups, as a function of its ``shapes`` in theta.

    That of a Markov ``field`` is no array, but can multiply one.
    """

    shapes: list[Real]
    correlation: Callable[[Floats], Any]
    field: Field | None = None


@dataclass(frozen=True)
class Effects:
    """One random term: each row's group, of ``count``, and its columns (n x q).

    ``correlation`` (count x count) is that between the groups, if they are not independent.
    With a ``structure``, it is that at one value of the shapes. The columns' ``names`` put them in
    one order, however they were written.
    """

    codes: Ints
    count: int
    exog: Floats
    correlation: Any = None
    structure: Structure | None = None
    names: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return self.exog.shape[1]

    def basis(self) -> Floats:
        """That in which the columns have unit information in the average group."""
        order = by_name(self.names or ("",) * self.size)
        return _orthonormalising(self.exog[:, order])[np.argsort(order)] * np.sqrt(self.count)

    @property
    def field(self) -> Field | None:
        return self.structure.field if self.structure else None

    @cached_property
    def blocks(self) -> Ints:
        """Codes for the rows, which differ only between those that the term leaves independent."""
        if self.field:
            return self.field.blocks[self.field.sites[self.codes]]
        if self.correlation is None:
            return self.codes
        return 0 * self.codes if self.structure else find_blocks(self.correlation != 0)[self.codes]

    @cached_property
    def has_single_rows(self) -> bool:
        return bool(np.bincount(self.codes).max() == 1)

    @property
    def rivals_errors(self) -> bool:
        """Whether it is a field whose groups have under two rows, and so look much like errors."""
        return self.field is not None and 2 * self.count > len(self.codes)

    def local_variance(self, columns: Floats) -> float:
        """Of y about X, given [X y], within groups and between a field's neighbouring groups."""
        within = np.column_stack([self.exog, columns])
        for _ in range(self.size):  # each group's own effects are taken out in turn
            sums = totals(self.codes, self.count, within[:, :1] * within)
            effects = sums[:, 1:] / (sums[:, :1] + 1e-200)
            within = within[:, 1:] - within[:, :1] * effects[self.codes]
        gram = within.T @ within / len(within)
        if self.field:
            differences = self.field.at(np.full(1, np.inf))[0]
            placed = np.zeros((len(gram), 1, len(self.field.blocks)))
            placed[:, 0, self.field.sites] = effects.T * self.exog[0, 0]
            gram += placed[:, 0] @ differences.times(placed)[:, 0].T / differences.diagonal.sum()
        slopes = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1], rcond=1e-6)[0]
        return float(gram[-1, -1] - gram[-1, :-1] @ slopes)

    def lies_in(self, other: "Effects") -> bool:
        """Whether each of its groups lies within one of another term's."""
        return parents(self.codes, self.codes.max() + 1, other.codes) is not None

    def lies_within(self, clusters: Ints) -> bool:
        """Whether the term leaves the rows of different clusters independent."""
        return parents(self.blocks, self.blocks.max() + 1, clusters) is not None

    @cached_property
    def matrix(self) -> Any:
        """Sparse, with q columns for each group in turn. A row of code -1 is empty."""
        columns = np.maximum(self.codes, 0)[:, None] * self.size + np.arange(self.size)
        entries = self.exog * (self.codes >= 0)[:, None]
        starts = np.arange(0, entries.size + 1, self.size)
        shape = len(self.codes), self.count * self.size
        return sparse.csr_array((entries.ravel(), columns.ravel(), starts), shape=shape)

    def covariance_times(self, root: Floats, values: Floats) -> Floats:
        """The covariance that the term gives the rows, times some values (n x c)."""
        product = np.zeros_like(values)
        for column in (self.exog @ root).T[:, :, None]:
            sums = totals(self.codes, self.count, column * values)
            sums = sums if self.correlation is None else self.correlation @ sums
            product += column * sums[self.codes]
        return product

    def take(self, rows: Ints | slice) -> "Effects":
        return replace(self, codes=self.codes[rows], exog=self.exog[rows])


def by_name(names: Sequence[str]) -> Ints:
    """The places of some columns in the order of their names, after any intercept."""
    return np.argsort(["" if name == "Intercept" else name for name in names], kind="stable")


def parents(fine: Ints, count: int, coarse: Ints) -> Ints | None:
    """For each of ``count`` fine groups the coarse one that holds it, if they are nested."""
    found = np.zeros(count, dtype=np.intp)
    found[fine] = coarse
    return found if np.array_equal(found[fine], coarse) else None


def totals(codes: Ints, count: int, values: Floats) -> Floats:
    """The sums by group (count x c) of values (n x c)."""
    places = np.arange(len(codes) + 1)
    return sparse.csc_array((np.ones(len(codes)), codes, places), (count, len(codes))) @ values


def _orthonormalising(exog: Floats) -> Floats:
    """The upper triangular basis in which columns of full rank are orthonormal."""
    basis = np.diag(1 / np.maximum(exog.max(axis=0), -exog.min(axis=0)))
    for _ in range(5):  # squares lose digits, which another round wins back
        columns = exog @ basis
        gram = columns.T @ columns
        factor = linalg.cholesky(gram + 1e-14 * np.diag(gram.diagonal()), check_finite=False)
        basis = basis @ np.linalg.inv(factor)
        if (factor.diagonal() ** 2 > 1e-4 * gram.diagonal()).all():
            break
    return basis


def in_columns(exog: Floats, others: Floats, basis: Floats | None = None) -> Floats:
    """The coefficients (p x q) that give each of some other columns, or NaN if none do.

    ``basis`` makes ``exog`` orthonormal.
    """
    basis = _orthonormalising(exog) if basis is None else basis
    mixed = basis @ ((exog @ basis).T @ others)
    misfit, size = (np.linalg.norm(each, axis=0) for each in (others - exog @ mixed, others))
    mixed[np.abs(mixed) * np.linalg.norm(exog, axis=0)[:, None] < 1e-8 * size] = 0
    mixed[:, misfit > 1e-8 * size] = np.nan
    return mixed


@stored("mixed-coordinates")
@dataclass(frozen=True)
class Coordinates:
    """The working response is the least-squares residual over ``unit``.

    Working coefficients g are ``origin + unit * basis @ g`` to the caller, and a term's working
    effects b are ``unit * bases[term] @ b``.
    """

    origin: Floats
    basis: Floats
    unit: float
    bases: list[Floats]

    @classmethod
    def of(
        cls, endog: Floats, exog: Floats, terms: list[Effects], unit: float | None = None
    ) -> "Coordinates":
        """Orthonormal columns, and for each term unit information in the average group.

        The default ``unit`` is the size of the residuals.
        """
        basis = _orthonormalising(exog)
        columns = exog @ basis
        origin = basis @ (endog @ columns)
        origin += basis @ ((endog - exog @ origin) @ columns)
        if unit is None:
            unit = float(np.sqrt(np.mean((endog - exog @ origin) ** 2)))
        return cls(origin, basis, unit, [term.basis() for term in terms])

    def columns(self, endog: Floats, exog: Floats) -> Floats:
        """The working [X y] (n x p + 1)."""
        columns = np.empty((exog.shape[1] + 1, len(exog)))
        np.matmul(self.basis.T, exog.T, out=columns[:-1])
        columns[-1] = (endog - exog @ self.origin) / self.unit
        return columns.T

    def effects(self, terms: list[Effects]) -> list[Effects]:
        pairs = zip(terms, self.bases, strict=True)
        return [replace(term, exog=(basis.T @ term.exog.T).T) for term, basis in pairs]

    def params(self, working: Floats) -> Floats:
        return self.origin + self.unit * working @ self.basis.T


def first_redundant(exog: Floats, terms: list[Effects], rows: bool) -> int | None:
    """The first term with a parameter that the restricted likelihood cannot identify.

    ``exog`` is orthonormal, and ``rows`` says whether the rows have a variance to estimate too.
    The covariance of the residuals is linear in the parameters. They are identified if the matrices
    that they multiply are independent, which those matrices' action on random vectors shows.
    """
    few = any(term.count < 10 * term.size**2 for term in terms)
    count = max(term.size for term in terms) + 2 if few else 1
    probes = np.random.default_rng(0).random((len(exog), count)) - 0.5
    probes -= exog @ (exog.T @ probes)
    images, owners = [probes.T] * rows, [0] * rows
    for owner, term in enumerate(terms):
        scores = [totals(term.codes, term.count, z[:, None] * probes) for z in term.exog.T]
        if term.correlation is not None:
            scores = [term.correlation @ score for score in scores]
        by_row = [score.T.take(term.codes, axis=1) for score in scores]
        for i, j in zip(*np.tril_indices(term.size), strict=True):
            images.append(term.exog[:, i] * by_row[j] + term.exog[:, j] * by_row[i])
            owners.append(owner)
    stack = np.array(images)
    stack -= (stack @ exog) @ exog.T
    flat = stack.reshape(len(stack), -1)
    gram = flat @ flat.T
    # What each image would measure, did nothing cancel. A working column's squares add to count.
    sizes = [1.0] * rows + [t.count / len(exog) for t in terms for _ in np.tril_indices(t.size)[0]]
    least = 1e-12 * np.maximum(gram.diagonal(), 1e-8 * np.sum(probes**2) * np.array(sizes))
    for k, owner in enumerate(owners):
        if gram[k, k] <= least[k]:
            return owner
        gram -= np.outer(gram[k], gram[k] / gram[k, k])
    return None
