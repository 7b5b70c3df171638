"""Factorisations of stacks of matrices.

LAPACK takes one matrix a call, which costs ten times the arithmetic of a 4 x 4 one. A tall stack of
small matrices is therefore worked through an entry at a time, for all of them at once.
"""

from typing import cast

import numpy as np
from scipy.linalg import lapack

from ebglm.arrays import Floats


def _is_tall(stack: Floats) -> bool:
    size = stack.shape[-1]
    return 0 < size <= 8 and stack.shape[0] * stack.shape[1] > 70 * size


def cholesky(stack: Floats) -> Floats:
    """The lower factors of positive definite matrices (m x T x q x q)."""
    if not _is_tall(stack):
        return cast(Floats, np.linalg.cholesky(stack))
    entries = stack.transpose(2, 3, 0, 1)
    factor = np.zeros(entries.shape)
    for j, row in enumerate(factor):
        column = factor[j:, j]
        column[:] = entries[j:, j]
        for i in range(j):
            column -= factor[j:, i] * row[i]
        column /= np.sqrt(column[0])
    return factor.transpose(2, 3, 0, 1)


def lower_inverse(stack: Floats) -> Floats:
    """The inverses of lower triangular matrices (m x T x q x q)."""
    size = stack.shape[-1]
    if size >= 20:
        inverses = [lapack.dtrtri(matrix.T)[0].T for matrix in stack.reshape(-1, size, size)]
        return np.reshape(inverses, stack.shape)
    if not _is_tall(stack):
        return cast(Floats, np.linalg.inv(stack))
    entries = stack.transpose(2, 3, 0, 1)
    inverse = np.zeros(entries.shape)
    for j, row in enumerate(inverse):
        row[j] = 1
        for i in range(j):
            row[: i + 1] -= entries[j, i] * inverse[i, : i + 1]
        row[: j + 1] /= entries[j, j]
    return np.ascontiguousarray(inverse.transpose(2, 3, 0, 1))
