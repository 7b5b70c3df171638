"""Tables with a row for each unit or sample and a column for each of many outcomes."""

from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats
from ebglm.design.columns import align, name_rows, to_matrix
from ebglm.design.frames import is_labelled


def by_row(given: object, converted: object, units: pd.Index, name: str) -> Any:
    """A table's rows, paired with the units by label if it came with labels."""
    if np.isscalar(converted):
        return np.full(len(units), converted)
    if isinstance(converted, pd.DataFrame) and not is_labelled(given):
        align(converted.index.to_numpy(), units, name)  # which checks the length
        return converted.set_axis(units)
    return align(converted, units, name)


def by_cell(values: Any, keyword: str, units: pd.Index, outcomes: pd.Index) -> Floats:
    """A value for each cell (k x m), from a table or one column. Columns pair by name."""
    if np.ndim(values) == 1:
        column = to_matrix(pd.DataFrame(values), [keyword], units)
        return np.broadcast_to(column, (len(units), len(outcomes)))
    by_outcome = values.T if isinstance(values, pd.DataFrame) else np.transpose(values)
    return to_matrix(align(by_outcome, outcomes, f"{keyword}'s columns").T, outcomes, units)


def refuse_cells(
    wrong: Bools,
    fault: str,
    units: pd.Index,
    outcomes: pd.Index,
    remedy: str = "make them NaN",
    noun: str = "outcome",
) -> None:
    """Raise an error that names the outcomes with a wrong cell, and the first one's rows."""
    if wrong.any():
        columns = np.flatnonzero(wrong.any(axis=0))
        raise ValueError(
            f"{fault} in {name_rows(outcomes, columns, noun)}, first in "
            f"{name_rows(units, wrong[:, columns[0]])}. Correct those cells, or {remedy}."
        )
