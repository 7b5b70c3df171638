"""The checked arrays of one model, with their labels."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.design.coding import Coding
from ebglm.design.columns import (
    Labels,
    as_frame,
    check_finite,
    grouping,
    name_rows,
    to_numbers,
    unmasked,
)
from ebglm.storage import stored


@stored("design")
@dataclass(frozen=True)
class Design:
    """A model's data: complete, finite rows, in arrays that share no memory with the caller's.

    Attributes
    ----------
    endog, exog : the response (n; zeros for a one-sided formula) and the design (n x p).
    index : the labels of the rows that stayed.
    terms : each term's columns.
    numbers, labels : the extra columns, by keyword. ``sources`` has their names, for messages.
    k_constant : 1 if the columns span a constant.
    dropped : the number of rows lost to missing values.
    labelled : whether the caller gave pandas objects, and so gets them back.
    coding : the formula's coding, if there was a formula.
    frame, rows : the caller's frame and the positions in it that stayed. Neither is saved.
    """

    endog: Floats
    exog: Floats
    index: pd.Index
    endog_name: str
    exog_names: list[str]
    terms: dict[str, list[int]]
    numbers: dict[str, Floats]
    labels: dict[str, Labels]
    sources: dict[str, str]
    k_constant: int
    dropped: int
    labelled: bool
    coding: Coding | None = None
    frame: pd.DataFrame | None = field(default=None, repr=False)
    rows: Ints | slice = field(default_factory=lambda: slice(None), repr=False)

    def _to_record(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("frame", "rows")}

    def without_rows(self) -> "Design":
        """What naming and prediction need, and none of the data."""
        return dataclasses.replace(
            self,
            endog=np.empty(0),
            exog=np.empty((0, len(self.exog_names))),
            index=pd.RangeIndex(0),
            numbers={keyword: np.empty(0) for keyword in self.numbers},
            labels={},
            frame=None,
            rows=slice(None),
        )

    def with_rows(self) -> "Design":
        """This design, for whatever needs its rows; refused if they were removed."""
        if not len(self.endog):
            raise ValueError("This needs the data, which remove_data() dropped. Fit again.")
        return self

    def grouping(self, spec: Any, keyword: str) -> Labels:
        """A grouping asked for after the design was made, for the rows that stayed."""
        if self.frame is None or (
            np.ndim(spec) == 1 and len(spec) == len(self.index) != len(self.frame)
        ):
            labels = grouping(pd.DataFrame(index=self.index), spec, keyword)
        else:
            labels = grouping(self.frame, spec, keyword).take(self.rows)
        if (labels.codes < 0).any():
            rows = name_rows(self.index, labels.codes < 0)
            raise ValueError(f"{keyword} is missing in {rows}. Label those rows or drop them.")
        return labels

    def new_exog(self, data: Any, transform: bool = True) -> tuple[Floats, pd.Index | None]:
        """The design of new rows, NaN where they have gaps, and their labels if they have any."""
        width = len(self.exog_names)
        if self.coding is not None and transform:
            if isinstance(data, pd.Series):
                is_row = data.name is None or not any(
                    str(data.name) in text for text, _ in self.coding.factors
                ) or any(text in data.index for text, _ in self.coding.factors)  # fmt: skip
                data = data.to_frame().T.infer_objects() if is_row else data.to_frame()
            elif isinstance(data, dict) and all(np.ndim(v) == 0 for v in data.values()):
                data = pd.DataFrame(data, index=[0])
            return self.coding.new_matrix(data)
        if isinstance(data, pd.Series):
            data = data.to_frame() if width == 1 else data.to_frame().T
        index = data.index if isinstance(data, pd.DataFrame) else None
        if self.labelled and hasattr(data, "columns"):
            data = as_frame(data).rename(columns=str)
            if set(self.exog_names) <= set(data.columns):
                data = data[self.exog_names]
            elif set(self.exog_names) & set(data.columns):
                absent = [name for name in self.exog_names if name not in data.columns]
                raise ValueError(f"The new data lack the columns {absent}.")
        if np.ndim(data) < 2:
            data = np.reshape(data, (-1, 1) if width == 1 else (1, -1))
        if np.shape(data)[1] != width:
            raise ValueError(
                f"The new exog has {np.shape(data)[1]} columns and the model has {width}: "
                f"{self.exog_names[:10]}."
            )
        rows = pd.RangeIndex(len(data)) if index is None else index
        matrix = to_matrix(data, self.exog_names, rows)
        check_finite(matrix, "exog", rows)
        return matrix, index


def to_matrix(table: Any, names: list[str], index: pd.Index) -> Floats:
    """A frame or two-dimensional array as a new float64 matrix in Fortran order."""
    if isinstance(table, np.ndarray) and table.dtype.kind in "fiub":
        return unmasked(table)
    frame = as_frame(table) if hasattr(table, "columns") else pd.DataFrame(table)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in frame.dtypes):
        return np.array(frame.to_numpy(dtype=float), order="F")
    columns = zip(names, frame.items(), strict=True)
    return np.array([to_numbers(values, name, index) for name, (_, values) in columns]).T
