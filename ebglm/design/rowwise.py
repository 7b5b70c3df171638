"""Whether a step gives each row a value that no other row affects, as new rows need."""

import numpy as np
import pandas as pd

from ebglm.arrays import Ints
from ebglm.design.steps import ORDERINGS, Step
from ebglm.design.values import Vector, same

TRIED_ALONE = 12  # rows spread through the data, beside the extreme ones


def is_known_rowwise(step: Step) -> bool:
    """Whether that goes without trying. A categorical's order belongs to the whole column."""
    if step.name in ORDERINGS and any(column.is_categorical for column in step.columns):
        return False
    plain = all(isinstance(x, Vector) or np.isscalar(x) for x in step.args) and not step.kwargs
    return plain and step.is_elementwise and step.name not in ("apply", "astype")


def acts_rowwise(step: Step, result: Vector) -> bool:
    """Whether half of the rows, and some rows alone, get the values that they got among all."""
    rows, together = np.flatnonzero(~result.gaps), np.asarray(result.values)
    if len(result.gaps) == 1 or not len(rows):
        return True
    arguments = {column: step.argument(column) for column in step.columns}
    size = np.median(np.abs(together[rows])) if together.dtype.kind == "f" else 0.0

    def repeats(some: Ints) -> bool:
        try:
            again = step.call(lambda column: arguments[column].take(some, axis=0))
        except Exception:  # it needs the other rows
            return False
        return same(together[some], pd.DataFrame(again) if isinstance(again, dict) else again, size)

    alone = _telling_rows([*step.columns, result], rows)
    return repeats(rows[::-2]) and all(map(repeats, alone[:, None]))


def _telling_rows(columns: list[Vector], rows: Ints) -> Ints:
    """Some of the rows: an even spread, and each column's least, greatest and first gap."""
    places = list(np.linspace(0, len(rows) - 1, TRIED_ALONE).astype(int))
    for column in columns:
        places.append(column.gaps[rows].argmax())
        if column.is_of_kind("fiub"):
            values = np.nan_to_num(np.asarray(column.values)[rows])
            places += [values.argmin(), values.argmax()]
    return rows[np.unique(places)]
