"""Known covariances between the rows' errors, and known correlations between groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from ebglm.arrays import Floats, Ints
from ebglm.core.theta.parameters import Real
from ebglm.design.blocks import blocks_in, joined_labels
from ebglm.design.columns import align, name_rows, to_numbers
from ebglm.design.labels import Labels
from ebglm.storage import stored


@stored("sampling-covariance")
@dataclass(frozen=True, repr=False)
class SamplingCovariance:
    """The covariances of some estimates' errors, on the labels of their rows.

    `sampling_covariance` makes it, and it holds only the entries that are not zero.
    """

    index: pd.Index
    rows: Ints
    columns: Ints
    values: Floats

    @classmethod
    def of(cls, matrix: object, index: pd.Index) -> "SamplingCovariance":
        """From a matrix of your own.

        Parameters
        ----------
        matrix : array_like or sparse array
            The covariances.
        index : Index
            The labels of its rows.
        """
        entries = sparse.coo_array(matrix)
        kept = entries.data != 0
        places = (each[kept].astype(np.intp) for each in (entries.row, entries.col))
        return cls(index, next(places), next(places), entries.data[kept].astype(float))

    def __repr__(self) -> str:
        return f"<SamplingCovariance of {len(self.index):,} rows; see to_frame()>"

    @property
    def is_diagonal(self) -> bool:
        """Whether the errors are independent."""
        return bool(np.array_equal(self.rows, self.columns))

    def to_sparse(self) -> sparse.csr_array:
        """The matrix as SciPy's ``csr_array``."""
        return sparse.csr_array((self.values, (self.rows, self.columns)), (len(self.index),) * 2)

    def to_frame(self) -> pd.DataFrame:
        """The whole matrix, with labels."""
        return pd.DataFrame(self.to_sparse().toarray(), self.index.copy(), self.index.copy())

    def take(self, rows: Ints | slice) -> "SamplingCovariance":
        """The covariances of some of the rows.

        Parameters
        ----------
        rows : ndarray or slice
            Their positions.
        """
        places = np.full(len(self.index), -1)
        places[rows] = np.arange(len(index := self.index[rows]))
        first, second = places[self.rows], places[self.columns]
        kept = (first >= 0) & (second >= 0)
        index = index if len(index) else pd.RangeIndex(0)  # which holds on to no labels
        return SamplingCovariance(index, first[kept], second[kept], self.values[kept])


def read_covariance(given: Any, index: pd.Index) -> SamplingCovariance:
    """A matrix for the rows of ``index``: dense, sparse, labelled, or a list of its blocks."""
    labels = None
    if isinstance(given, str):
        raise ValueError(
            f"covariance takes a matrix, such as sampling_covariance() makes; got {given!r}. For "
            "a column of variances use variance=."
        )
    if isinstance(given, SamplingCovariance):
        labels, matrix = given.index, given.to_sparse()
    elif sparse.issparse(given):
        matrix = sparse.csr_array(given)
    elif blocks := blocks_in(given):
        labels = joined_labels([_labels_of(block, "a block of covariance") for block in blocks])
        matrix = sparse.block_diag([_square(block, "a block of covariance") for block in blocks])
    else:
        labels, matrix = _labels_of(given, "covariance"), _square(given, "covariance")
    if matrix.shape[0] != matrix.shape[1] or (labels is None and matrix.shape[0] != len(index)):
        raise ValueError(
            f"covariance is {matrix.shape[0]:,} x {matrix.shape[1]:,} and the data have "
            f"{len(index):,} rows. It needs a row and a column for each of them, used or not."
        )
    if labels is None or labels.equals(index):
        return SamplingCovariance.of(matrix, index)
    places = align(pd.Series(np.arange(len(labels)), labels), index, "covariance")
    return SamplingCovariance.of(matrix, labels).take(places.to_numpy())


def _labels_of(given: object, name: str) -> pd.Index | None:
    """A frame's labels. Read from a file, those of its columns may have become text."""
    if not isinstance(given, pd.DataFrame):
        return None
    if given.shape[0] == given.shape[1] and not given.index.equals(given.columns):
        rows, columns = (axis.map(str) for axis in given.axes)
        if not rows.equals(columns):
            raise ValueError(f"{name} must have the same labels, in one order, on both axes.")
    return given.index


def _square(given: Any, name: str) -> Floats:
    values = np.atleast_2d(given) if np.size(given) == 1 else np.asarray(given)
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        raise ValueError(f"{name} must be a square matrix; its shape is {values.shape}.")
    return to_numbers(values.ravel(), name, pd.RangeIndex(values.size)).reshape(values.shape)


def checked(covariance: SamplingCovariance) -> SamplingCovariance:
    """The matrix of the rows that stay, once it is known to be complete and symmetric."""
    index, matrix = covariance.index, covariance.to_sparse()
    if (wrong := ~np.isfinite(covariance.values)).any():
        rows = name_rows(index, np.unique(covariance.rows[wrong]))
        raise ValueError(f"covariance has entries that are missing or infinite in {rows}.")
    gaps, size = sparse.coo_array(matrix - matrix.T), np.sqrt(np.abs(matrix.diagonal()))
    if (wrong := np.abs(gaps.data) > 1e-6 * size[gaps.row] * size[gaps.col]).any():
        rows = name_rows(index, np.unique(gaps.row[wrong]))
        raise ValueError(f"covariance is not symmetric in {rows}. Give both of its triangles.")
    return SamplingCovariance.of((matrix + matrix.T) / 2, index)


@stored("known-correlation")
@dataclass(frozen=True)
class KnownCorrelation:
    """The correlations (``matrix``) between the effects of the groups in ``levels``.

    A subclass may let them depend on ``shapes``, which are then estimated with the variances.
    """

    levels: pd.Index
    matrix: Floats
    shapes: ClassVar[Mapping[str, Real]] = {}

    def at(self, shapes: Floats) -> "KnownCorrelation":
        """The correlations at some values of the shapes."""
        return self

    @classmethod
    def read(cls, given: Any, name: str) -> "KnownCorrelation":
        if isinstance(given, cls):
            return given
        what = f"The correlation of {name!r}"
        levels, matrix = _labels_of(given, what), _square(given, what)
        if levels is None or not levels.is_unique:
            raise ValueError(f"{what} must be a DataFrame with each group's label on both axes.")
        if not np.allclose(matrix, matrix.T, rtol=0, atol=1e-6):
            raise ValueError(f"{what} must be symmetric, with no gaps.")
        if not np.allclose(matrix.diagonal(), 1, rtol=0, atol=1e-6):
            raise ValueError(
                f"{what} must have 1 on its diagonal. Divide a covariance by np.outer(sd, sd), "
                "where sd is the square root of its diagonal."
            )
        return cls(levels.rename(name) if levels.nlevels == 1 else levels, matrix)

    @cached_property
    def _name(self) -> str:
        return ":".join(map(str, self.levels.names))

    def places(self, groups: pd.Index) -> Ints:
        """The rows of the matrix for some groups, which must all have one."""
        found = Labels(np.arange(len(groups)), groups).among(self.levels)
        if (found < 0).any():
            raise ValueError(
                f"The correlation of {self._name!r} lacks {name_rows(groups, found < 0, 'group')}."
            )
        return found

    def between(self, groups: pd.Index) -> Floats:
        """The correlations of some groups, which must be positive definite."""
        places = self.places(groups)
        matrix = self.matrix[np.ix_(places, places)]
        try:
            np.linalg.cholesky(matrix - 1e-9 * np.eye(len(matrix)))
        except np.linalg.LinAlgError:
            raise ValueError(
                f"The correlation of {self._name!r} is not positive definite. Merge groups that "
                "are perfectly correlated, or shrink the correlations slightly toward 0."
            ) from None
        return (matrix + matrix.T) / 2


def read_correlations(given: object, names: list[str]) -> dict[str, KnownCorrelation]:
    """The keyword that maps groupings, of those named, to their correlations."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not set(given) <= set(names):
        raise ValueError(
            "correlation= maps a random term's grouping to a DataFrame, as in {'species': matrix}. "
            f"The formula's groupings are {sorted(set(names))}."
        )
    return {name: KnownCorrelation.read(matrix, name) for name, matrix in given.items()}
