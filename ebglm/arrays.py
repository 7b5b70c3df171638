"""Array types, the slicing that keeps temporaries small, and the sparse form of wide arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from typing_extensions import TypeAliasType

# Unlike plain aliases, these keep their names in the signatures that help() prints.
Floats = TypeAliasType("Floats", NDArray[np.float64])
Ints = TypeAliasType("Ints", NDArray[np.intp])
Bools = TypeAliasType("Bools", NDArray[np.bool_])

WIDE = 128  # columns, from which sparse products can pay


def blocks(length: int, width: int = 1, cells: int = 2**16) -> Iterator[slice]:
    """Cut ``range(length)`` into slices of about ``cells / width`` items.

    By default a temporary of ``width`` numbers an item stays in the processor's cache.
    """
    step = max(1, cells // max(1, width))
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))


def for_products(matrix: Floats) -> Any:
    """A matrix in sparse form if it is wide and nearly all zeros, as a factor's columns are."""
    if min(matrix.shape) < WIDE or np.count_nonzero(kept := matrix != 0) > matrix.size / 50:
        return matrix
    order: Any = "F" if kept.flags.f_contiguous else "C"
    places = np.unravel_index(np.flatnonzero(kept.ravel(order)), matrix.shape, order)
    return sparse.csr_array((matrix[places], places), matrix.shape)


def square_root(root: Floats) -> Floats:
    """A triangular root (... x p x p) with the same covariance as a root of any width."""
    return np.asarray(np.linalg.qr(root.swapaxes(-1, -2), mode="r")).swapaxes(-1, -2)


def stable_order(codes: Ints) -> Ints:
    """The order that sorts some codes from 0, ten times as fast if they fit in 16 bits."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")
