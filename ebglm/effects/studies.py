"""The one path from data with a row a study to a first stage's result."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats
from ebglm.design import as_frame, column
from ebglm.design.checks import refuse
from ebglm.design.mask import RowMask, subset_mask
from ebglm.effects.units import unit_frame

Usable = Bools | slice
_SIGNED = ("mean", "correlation")  # the ends of the keywords whose columns may be negative


class Studies:
    """The rows of the subset: their ``values``, with NaN in gaps, and ``names``, by keyword."""

    def __init__(self, data: Any, columns: Mapping[str, Any], subset: Any, missing: str) -> None:
        frame = as_frame(data)
        rows, optional = RowMask(frame.index), columns if missing == "drop" else ()
        for keyword, spec in columns.items():
            rows.add_numbers(keyword, column(frame, spec, keyword), optional)
        self.frame = frame.iloc[rows.settle(missing, subset_mask(frame, subset))]
        self.values, self.names, self.index = rows.numbers, rows.sources, rows.index
        for keyword, values in self.values.items():
            if not keyword.endswith(_SIGNED):
                self.refuse(keyword, values < 0, "is negative", "Correct it, or make it NaN.")

    def refuse(self, keyword: str, wrong: Bools, fault: str, remedy: str) -> None:
        """If any row is wrong, raise an error that names the keyword's column and the rows."""
        refuse(wrong, self.index, f"{self.names[keyword]!r} {fault}", remedy)

    def result(
        self,
        estimate: Floats,
        raw_se: Floats,
        faults: Mapping[str, Bools],
        errors: Callable[[Usable], Floats] | None = None,
    ) -> pd.DataFrame:
        """``errors`` finds ``se`` for the rows that have an estimate, so no other bears on it."""
        gaps = np.logical_or.reduce([np.isnan(values) for values in self.values.values()])
        faults = {"missing value": gaps, **faults}
        usable, se = ~np.any(list(faults.values()), axis=0), raw_se.copy()
        if errors and np.count_nonzero(usable) > 1:
            rows = slice(None) if usable.all() else usable
            se[rows] = errors(rows)
        return unit_frame({"estimate": estimate, "se": se, "raw_se": raw_se}, faults, self.frame)
