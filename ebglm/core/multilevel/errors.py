"""The rows' errors: independent, or correlated in blocks that a rotation makes independent."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ebglm.arrays import Floats, Ints


@dataclass(frozen=True)
class Errors:
    """The covariance Q diag(``variance``) Q', where Q is the sparse ``rotation``, if there is one.

    Q mixes only the rows of one of the ``blocks``. Adding tau2 to the diagonal leaves it as it is.
    With no rotation, what is added may differ by row, as `relative_variances` makes from ``logs``.
    """

    variance: Floats
    rotation: Any = None
    blocks: Ints | None = None
    logs: Floats | None = None

    @classmethod
    def of(cls, covariance: Any) -> "Errors":
        """From a sparse symmetric matrix. A block that is not definite gets variances of 0."""
        blocks = find_blocks(covariance)
        if len(blocks) == blocks.max() + 1:
            return cls(covariance.diagonal())
        variance, pieces = np.empty(len(blocks)), []
        for members in by_size(blocks):
            rows, columns = np.broadcast_arrays(members[:, :, None], members[:, None, :])
            dense = np.asarray(covariance[rows.ravel(), columns.ravel()]).reshape(rows.shape)
            values, vectors = np.linalg.eigh(dense)
            variance[members] = np.where(values > 1e-12 * values[:, -1:], values, 0)
            pieces.append((vectors.ravel(), rows.ravel(), columns.ravel()))
        entries, rows, columns = map(np.concatenate, zip(*pieces, strict=True))
        return cls(variance, sparse.csr_array((entries, (rows, columns))), blocks)

    def added(self, tau2: Floats, shapes: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Some rows' own variances at T nodes (T x n, or T x 1)."""
        return tau2[:, None] * relative_variances(self.logs, shapes, rows)

    def rotated(self, values: Any) -> Any:
        """Values (n x c) for the rows whose errors are independent."""
        return values if self.rotation is None else self.rotation.T @ values

    @property
    def diagonal(self) -> Floats:
        """The variance of each of the original rows."""
        return self.variance if self.rotation is None else self.rotation**2 @ self.variance

    def variance_of_sums(self, codes: Ints, weights: Floats, tau2: Floats) -> Floats:
        """The variance of each group's weighted sum of errors, once tau2 is added."""
        sums = self.rotated(sparse.csr_array((weights, (np.arange(len(codes)), codes))))
        return sums.multiply(sums).T @ (self.variance + tau2)

    def scaled(self, factor: float) -> "Errors":
        return replace(self, variance=factor * self.variance)


def relative_variances(logs: Floats | None, shapes: Any, rows: Ints | slice = slice(None)) -> Any:
    """Factors (T x n) on tau2, or else 1, from each row's known log and covariates (n x 1 + r).

    The covariates' coefficients are the last r of the shapes (T x s).
    """
    if logs is None:
        return 1.0
    slopes = shapes[:, shapes.shape[1] - logs.shape[1] + 1 :]
    return np.exp(np.clip(logs[rows, 0] + slopes @ logs[rows, 1:].T, -100, 100))


def find_blocks(covariance: Any) -> Ints:
    """For each row of a sparse matrix, the block that it is in."""
    return csgraph.connected_components(covariance, directed=False)[1].astype(np.intp)


def by_size(codes: Ints) -> Iterator[Ints]:
    """The rows (groups x size) of all the groups of one size at a time."""
    sizes = np.bincount(codes)
    order, start = np.argsort(sizes[codes] * len(sizes) + codes, kind="stable"), 0
    for size, count in zip(*np.unique(sizes[sizes > 0], return_counts=True), strict=True):
        yield order[start : start + size * count].reshape(count, size)
        start += size * count
