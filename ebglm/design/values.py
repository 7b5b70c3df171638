"""The values inside a term: columns with their gaps, and what counts as a column."""

import contextlib
from dataclasses import dataclass
from typing import TypeAlias, TypeGuard

import numpy as np
import pandas as pd

from ebglm.arrays import Bools
from ebglm.design.columns import holds_numbers
from ebglm.design.frames import is_labelled
from ebglm.design.labels import code_labels

ByRow: TypeAlias = pd.Series | pd.DataFrame | np.ndarray


@dataclass(frozen=True, eq=False)
class Vector:
    """A value for each row. Where ``gaps`` is true, the value means nothing.

    ``tests_gaps`` marks the likes of ``x.isna()``, and ``source`` is the code that gave it.
    """

    values: ByRow
    gaps: Bools
    tests_gaps: bool = False
    source: str = ""

    @classmethod
    def of(cls, values: ByRow, inherited: Bools | bool = False) -> "Vector":
        """Hold values in NumPy's 64-bit types, so that they act alike however they were stored."""
        gaps = visible_gaps(values)
        if isinstance(values, pd.Series):
            values = _standard(values, gaps)
        return cls(values, gaps | inherited)

    @property
    def is_categorical(self) -> bool:
        return isinstance(getattr(self.values, "dtype", None), pd.CategoricalDtype)

    def is_of_kind(self, kinds: str) -> bool:
        return np.ndim(self.values) == 1 and self.values.dtype.kind in kinds

    def with_gaps_shown(self) -> ByRow:
        """A copy of the values, missing at each gap, for code that looks at gaps or other rows."""
        if not self.gaps.any() or np.ndim(self.values) > 1:
            return self.values.copy()
        series = pd.Series(self.values)
        if self.is_of_kind("b") or (self.is_of_kind("i") and series.abs().max() > 2**53):
            series = series.convert_dtypes()
        series = series.mask(self.gaps)
        if isinstance(self.values, pd.Series):
            return series
        return series.astype(float).to_numpy() if holds_numbers(series) else series.to_numpy()


def visible_gaps(values: ByRow) -> Bools:
    """The rows that are missing, or blank."""
    if np.ndim(values) > 1:
        return np.asarray(pd.DataFrame(pd.isna(values)).any(axis=1))
    if values.dtype.kind in "OU":
        with contextlib.suppress(TypeError):  # cells that are lists are no labels
            return code_labels(values, None).codes < 0
    return np.asarray(pd.isna(values))


def _standard(series: pd.Series, gaps: Bools) -> pd.Series:
    """Whole numbers and booleans have no NaN, so a value from another row stands at a gap."""
    if isinstance(series.dtype, pd.StringDtype) and series.dtype.na_value is pd.NA:
        return series.astype(object).mask(gaps)
    if series.dtype in (np.float64, np.int64, np.bool_) or not holds_numbers(series):
        return series
    kind = (series.convert_dtypes() if series.dtype == object else series).dtype.kind
    if kind in "iub" and not gaps.all() and (kind != "u" or int(series.max()) < 2**63):
        dtype, stand_in = bool if kind == "b" else np.int64, series.iloc[gaps.argmin()]
        values = series.to_numpy(dtype, na_value=stand_in)
    else:
        values = series.to_numpy(float, na_value=np.nan)
    return pd.Series(values, series.index, name=series.name, copy=False)


def has_rows(value: object, rows: int) -> TypeGuard[ByRow]:
    """Whether a value is an array or a table with that many rows."""
    return isinstance(value, ByRow) and value.shape[:1] == (rows,)


def is_column(value: object, index: pd.Index) -> TypeGuard[ByRow]:
    """Whether a value has one entry for each row, and in their order, as a sorted one has not."""
    if not has_rows(value, len(index)):
        return False
    if not is_labelled(value) or value.index.equals(index):
        return True
    return not (value.index.isin(index).all() and index.isin(value.index).all())


def by_row(value: object, index: pd.Index) -> object:
    """A function's result as a Series, frame or array, on the rows' labels if it has none."""
    if isinstance(value, dict) and value and all(has_rows(v, len(index)) for v in value.values()):
        value = pd.DataFrame({name: np.asarray(part) for name, part in value.items()})
    if isinstance(value, list | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(value, index) if len(value) == len(index) else value
    if is_labelled(value) and len(value) == len(index) and value.index is not index:
        is_fresh = isinstance(value.index, pd.RangeIndex) and value.index.step == 1
        return value.set_axis(index) if is_fresh else value
    return value


def same(first: object, second: object, size: float = 0.0) -> bool:
    """Whether two results agree, but for rounding in numbers of a typical ``size``."""
    ours, theirs = np.asarray(first), np.asarray(second)
    if ours.shape != theirs.shape:
        return False
    if ours.dtype.kind in "fi" and theirs.dtype.kind in "fi":
        return np.allclose(ours, theirs, rtol=1e-12, atol=1e-12 * size, equal_nan=True)
    known = ~pd.isna(ours)
    return np.array_equal(known, ~pd.isna(theirs)) and np.array_equal(ours[known], theirs[known])
