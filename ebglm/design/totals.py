"""A table's row of totals, which would pass for one more unit."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats

_LABELS = ["Total", "Totals", "Grand total", "Grand Total", "TOTAL", "TOTALS", "total"]
# By chance a value can be the sum of a few others, or of many that cancel. That must then happen
# in two columns.
FEW, MANY = 3, 10


def rows_of_totals(columns: Iterable[Floats], index: pd.Index) -> Bools:
    """The rows that are labelled as totals, or hold the sum of all the others."""
    signs = np.zeros(len(index), dtype=np.int8)
    labels = index.get_level_values(0)
    if labels.dtype in (object, "category") or labels.inferred_type == "string":
        signs[labels.isin(_LABELS)] = 2
    for values in columns:
        with np.errstate(over="ignore"):
            half = values.sum(where=np.isfinite(values)) / 2
        low, high = sorted([half * (1 - 1e-12), half * (1 + 1e-12)])
        if half and np.count_nonzero(sums := (low <= values) & (values <= high)) == 1:
            others = np.abs(np.nan_to_num(values[~sums]))
            count, stands_out = np.count_nonzero(others), abs(half) > 2 * others.max(initial=0)
            signs[sums] += int(count >= FEW) + int(count >= MANY and stands_out)
    return signs >= 2
