"""A table's row of totals, which would pass for one more unit."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats

_LABELS = ["Total", "Totals", "Grand total", "Grand Total", "TOTAL", "TOTALS", "total"]
# A value can be the sum of a few others by chance, so that must happen in two columns.
FEW, MANY = 3, 10


def rows_of_totals(columns: Iterable[Floats], index: pd.Index) -> Bools:
    """The rows that are labelled as totals, or hold the sum of all the others."""
    signs = np.zeros(len(index), dtype=np.int8)
    if index.dtype.kind == "O":
        signs[index.get_level_values(0).isin(_LABELS)] = 2
    for values in columns:
        values = np.where(np.isfinite(values), values, 0)
        half, others = np.sum(values / 2), np.count_nonzero(values) - 1
        if half and others >= FEW:
            signs[np.abs(values - half) <= 1e-12 * abs(half)] += 1 + (others >= MANY)
    return signs >= 2
