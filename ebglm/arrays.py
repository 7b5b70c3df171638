"""Array types, and the slicing that keeps temporaries small."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]


def blocks(length: int, width: int = 1, cells: int = 2**16) -> Iterator[slice]:
    """Cut ``range(length)`` into slices of about ``cells / width`` items.

    By default a temporary of ``width`` numbers an item stays in the processor's cache.
    """
    step = max(1, cells // max(1, width))
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))
