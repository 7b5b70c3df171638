"""Columns as users hold them, turned into numbers, or refused by name."""

import difflib
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_hashable

from ebglm.arrays import Bools, Floats, Ints
from ebglm.design.frames import from_foreign, is_labelled

NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
NUMBER_AS_TEXT = re.compile(r"\s*[-+\u2212]?[$£€]? ?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%€]?\s*")


def name_rows(index: pd.Index, chosen: Bools | Ints, noun: str = "row") -> str:
    """Name some rows in a message: ``rows 'Austria', 'Spain' and 3 more``."""
    labels = index[chosen]
    listed = ", ".join(map(repr, labels[:5].tolist()))
    more = f" and {len(labels) - 5} more" if len(labels) > 5 else ""
    return f"{noun}{'s' * (len(labels) > 1)} {listed}{more}"


def unknown_column(name: Hashable, frame: pd.DataFrame) -> ValueError:
    """The error for a name that is not a column, with the one that may be meant."""
    names = [str(label) for label in frame.columns]
    by_case = {label.casefold().strip(): label for label in names}
    hint = f"Its columns are {', '.join(map(repr, names[:12]))}{', ...' * (len(names) > 12)}."
    if dotted := [label for label in names if label.startswith(f"{name}.")]:
        hint = f"Inside a call, put a name with a dot in backticks: `{dotted[0]}`."
    elif close := difflib.get_close_matches(str(name).casefold(), by_case, n=1):
        hint = f"Did you mean {by_case[close[0]]!r}?"
    return ValueError(f"The data have no column {name!r}. {hint}")


def align(values: object, index: pd.Index, name: str) -> Any:
    """One value for each row: pandas objects are matched by label, anything else by position."""
    labelled, values = is_labelled(values), from_foreign(values)
    if labelled:
        if values.index.equals(index):
            return values
        if values.index.is_unique and index.is_unique and index.isin(values.index).all():
            return values.reindex(index)
        by_position = ", or pass .to_numpy() to pair them by position"
        raise ValueError(
            f"The index of {name} does not match the data's, so its rows cannot be paired by "
            f"label. Give it the same index{by_position * (len(values) == len(index))}."
        )
    if not hasattr(values, "__len__") or len(values) != len(index):
        size = len(values) if hasattr(values, "__len__") else "no"
        raise ValueError(f"{name} has {size} values and the data have {len(index)} rows.")
    return values.set_axis(index) if isinstance(values, pd.DataFrame) else values


def named_column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """A column, or a level of the index."""
    if name in frame.columns:
        values = frame[name]
        if values.ndim > 1:
            raise ValueError(f"The data have several columns named {name!r}. Rename one.")
        return from_foreign(values)
    if name not in frame.index.names:
        raise unknown_column(name, frame)
    return from_foreign(pd.Series(frame.index.get_level_values(name), frame.index, name=name))


def column(frame: pd.DataFrame, spec: Any, keyword: str, unnamed: str = "") -> pd.Series:
    """The column that a keyword names or holds, on the frame's index and named for messages.

    A number that is no column's name stands for itself in every row. Values that have no name get
    that of the keyword, or ``unnamed``.
    """
    is_label = is_hashable(spec) and spec is not None and np.ndim(spec) == 0
    if isinstance(spec, str) or (is_label and (spec in frame.columns or spec in frame.index.names)):
        return named_column(frame, spec)
    if np.isscalar(spec) or getattr(spec, "ndim", 1) == 0:
        return pd.Series(spec, index=frame.index, name=keyword)
    values, name = align(spec, frame.index, keyword), getattr(spec, "name", None)
    if not hasattr(values, "ndim") and not (isinstance(values, list) and np.ndim(values[:1]) == 1):
        values = np.asarray(values)
    if getattr(values, "shape", ())[1:] == (1,):  # a table of a single column counts as that
        values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) else values[:, 0]
        name = getattr(values, "name", None)
    if getattr(values, "ndim", 1) != 1:
        raise ValueError(f"{keyword} must be one column of values; its shape is {values.shape}.")
    return pd.Series(values, frame.index).rename(unnamed or keyword if name in (None, "") else name)


def holds_numbers(values: pd.Series | np.ndarray) -> bool:
    """Whether a one-dimensional array holds numbers or booleans, as objects or not."""
    if values.dtype == object:
        return infer_dtype(values, skipna=True) in NUMBER_KINDS
    return values.dtype.kind in "fiub"


def unmasked(values: NDArray[np.number | np.bool_]) -> Floats:
    """A numeric array as a new float64 one in Fortran order, with NaN for masked values."""
    copy = np.array(values, dtype=float, order="F")
    if isinstance(values, np.ma.MaskedArray):
        copy[np.ma.getmaskarray(values)] = np.nan
    return copy


def to_numbers(values: object, name: Hashable, index: pd.Index) -> Floats:
    """A new float64 array, NaN where values are missing. Text and dates are refused."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiub":
        return unmasked(values)
    series = pd.Series(from_foreign(values), copy=False)
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    if holds_numbers(series):
        return series.to_numpy(dtype=float, na_value=np.nan, copy=True)
    kind = infer_dtype(series, skipna=True)
    if kind.startswith(("date", "time", "period")):
        raise ValueError(
            f"{name!r} holds dates or times, which have no natural unit. Convert it to numbers, "
            "such as days since a start."
        )
    present = series.notna().to_numpy()
    wrong = present & pd.to_numeric(series.astype(object), errors="coerce").isna().to_numpy()
    shown = wrong if wrong.any() else present
    example = series.iloc[shown.argmax()]
    remedy = "Convert it with pd.to_numeric."
    if wrong.any():
        remedy = "Correct those values or mark them as missing (na_values= when reading)."
        if NUMBER_AS_TEXT.fullmatch(str(example)):
            remedy = "Read the file with the right decimal= and thousands=, and drop any unit sign."
    raise ValueError(
        f"{name!r} must hold numbers but has text such as {example!r} in "
        f"{name_rows(index, shown)}. {remedy}"
    )


def to_matrix(table: object, names: list[str], index: pd.Index) -> Floats:
    """A frame or two-dimensional array as a new float64 matrix in Fortran order."""
    if isinstance(table, np.ndarray) and table.dtype.kind in "fiub":
        return unmasked(table)
    frame = pd.DataFrame(from_foreign(table))
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in frame.dtypes.unique()):
        return np.array(frame.to_numpy(dtype=float), order="F")
    columns = zip(names, frame.items(), strict=True)
    return np.array([to_numbers(values, name, index) for name, (_, values) in columns]).T


def check_finite(values: Floats, name: Hashable, index: pd.Index) -> None:
    """Refuse infinities, naming the rows."""
    infinite = np.isinf(values)
    if infinite.any():
        rows = name_rows(index, np.asarray(infinite.reshape(len(index), -1).any(axis=1)))
        raise ValueError(f"{name!r} is infinite in {rows}. Correct or drop those rows.")
