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
        with np.errstate(over="ignore"):
            half = values.sum(where=np.isfinite(values)) / 2
        low, high = sorted([half * (1 - 1e-12), half * (1 + 1e-12)])
        if half and (sums := (low <= values) & (values <= high)).any():
            others = np.count_nonzero(np.nan_to_num(values)) - 1
            signs[sums] += int(others >= FEW) + int(others >= MANY)
    return signs >= 2
