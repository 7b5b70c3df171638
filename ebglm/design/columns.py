"""Columns as users hold them, turned into numbers or labels, or refused by name."""

import difflib
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_hashable

from ebglm.arrays import Bools, Floats, Ints
from ebglm.storage import stored

NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
NUMBER_AS_TEXT = re.compile(r"\s*[-+\u2212]?[$£€]? ?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%€]?\s*")


@stored("labels")
@dataclass(frozen=True)
class Labels:
    """A grouping: row i belongs to ``levels[codes[i]]``, and code -1 is a missing label."""

    codes: Ints
    levels: pd.Index

    def take(self, rows: Ints | slice) -> "Labels":
        """The grouping of some rows, without the levels that none of them has."""
        codes = self.codes[rows]
        used = np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if used.all():
            return Labels(codes, self.levels)
        return Labels(np.append(np.cumsum(used) - 1, -1)[codes], self.levels[used])


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame from a pandas, Polars or Arrow frame or a mapping of columns."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names):
        return pd.DataFrame(data)
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise ValueError(
            f"data must be a pandas, Polars or Arrow frame or a dict of columns; got "
            f"{type(data).__name__}. Collect a lazy frame first."
        )
    return pd.DataFrame({name: _from_narwhals(frame[name]) for name in frame.columns}, copy=False)


def _from_narwhals(series: nw.Series[Any]) -> Any:
    if isinstance(series.dtype, nw.Enum):
        return pd.Categorical(series.to_list(), list(series.dtype.categories))
    if series.dtype == nw.Categorical:
        return series.cast(nw.String).to_numpy()
    return series.to_numpy()


def name_rows(index: pd.Index, chosen: Bools | Ints, noun: str = "row") -> str:
    """Name some rows in a message: ``rows 'Austria', 'Spain' and 3 more``."""
    labels = index[chosen]
    listed = ", ".join(map(repr, labels[:5].tolist()))
    more = f" and {len(labels) - 5} more" if len(labels) > 5 else ""
    return f"{noun}{'s' * (len(labels) > 1)} {listed}{more}"


def unknown_column(name: Hashable, frame: pd.DataFrame) -> ValueError:
    """The error for a name that is not a column, with the likely cause."""
    names = [str(label) for label in frame.columns]
    near = [label for label in names if label.strip(" \t\xa0\ufeff") == name]
    joined = [label for label in names if str(name) in re.split(r"\s*[;\t|,]\s*", label)]
    if near:
        hint = f"{near[0]!r} has padding: try data.columns = data.columns.str.strip()."
    elif joined:
        hint = f"{joined[0]!r} looks like several columns: read the file with the right sep=."
    elif close := [label for label in names if label.casefold() == str(name).casefold()] or (
        difflib.get_close_matches(str(name), names, n=1)
    ):
        hint = f"Did you mean {close[0]!r}?"
    else:
        hint = f"Its columns are {', '.join(map(repr, names[:12]))}{', ...' * (len(names) > 12)}."
    return ValueError(f"The data have no column {name!r}. {hint}")


def align(values: Any, index: pd.Index, name: str) -> Any:
    """One value for each row: pandas objects are matched by label, anything else by position."""
    if isinstance(values, pd.Series | pd.DataFrame):
        if values.index.equals(index):
            return values
        if values.index.is_unique and index.is_unique and index.isin(values.index).all():
            return values.reindex(index)
        raise ValueError(
            f"The index of {name} does not match the data's, so its rows cannot be paired by "
            "label. Give it the same index, or pass .to_numpy() to pair them by position."
        )
    if not hasattr(values, "__len__") or len(values) != len(index):
        size = len(values) if hasattr(values, "__len__") else "no"
        raise ValueError(f"{name} has {size} values and the data have {len(index)} rows.")
    return values


def column(frame: pd.DataFrame, spec: Any, keyword: str) -> pd.Series:
    """The column that a keyword names or holds, on the frame's index and named for messages.

    A number that is no column's name stands for itself in every row.
    """
    if isinstance(spec, str) or (is_hashable(spec) and np.ndim(spec) == 0):
        if spec in frame.columns:
            values = frame[spec]
            if values.ndim > 1:
                raise ValueError(f"The data have several columns named {spec!r}. Rename one.")
            return values
        if spec in frame.index.names and spec is not None:
            return pd.Series(frame.index.get_level_values(spec), index=frame.index, name=spec)
        if isinstance(spec, str):
            raise unknown_column(spec, frame)
        if isinstance(spec, int | float | np.number):
            return pd.Series(spec, index=frame.index, name=keyword)
    values = align(spec, frame.index, keyword)
    if isinstance(values, pd.Series):
        return values.rename(keyword) if values.name is None else values
    if np.ndim(values) != 1:
        raise ValueError(f"{keyword} must have one dimension; its shape is {np.shape(values)}.")
    if not isinstance(values, list | pd.Categorical | pd.Index | np.ndarray):
        values = np.asarray(values)
    return pd.Series(values, index=frame.index, name=keyword)


def holds_numbers(values: Any) -> bool:
    """Whether a one-dimensional array holds numbers or booleans, as objects or not."""
    if values.dtype == object:
        return infer_dtype(values, skipna=True) in NUMBER_KINDS
    return values.dtype.kind in "fiub"


def unmasked(values: NDArray[Any]) -> Floats:
    """A numeric array as a new float64 one in Fortran order, with NaN for masked values."""
    copy = np.array(values, dtype=float, order="F")
    if isinstance(values, np.ma.MaskedArray):
        copy[np.ma.getmaskarray(values)] = np.nan
    return copy


def to_numbers(values: Any, name: Hashable, index: pd.Index) -> Floats:
    """A new float64 array, NaN where values are missing. Text and dates are refused."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiub":
        return unmasked(values)
    series = values if isinstance(values, pd.Series) else pd.Series(values)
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


def check_finite(values: Floats, name: Hashable, index: pd.Index) -> None:
    """Refuse infinities, naming the rows."""
    infinite = np.isinf(values)
    if infinite.any():
        rows = name_rows(index, np.asarray(infinite.reshape(len(index), -1).any(axis=1)))
        raise ValueError(f"{name!r} is infinite in {rows}. Correct or drop those rows.")


def _bare(levels: pd.Index) -> pd.Index:
    """Labels as text without padding."""
    return (levels if levels.inferred_type == "string" else levels.map(str)).str.strip()


def code_labels(values: Any, name: Hashable) -> Labels:
    """Code labels quickly, in a categorical's order or as they come. A blank one is missing."""
    series = values if isinstance(values, pd.Series) else pd.Series(values)
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, levels = series.cat.codes.to_numpy(), series.cat.categories
    else:
        codes, levels = pd.factorize(series)
    codes = codes.astype(np.intp)
    if levels.dtype.kind in "OU" and len(levels):
        blank = np.asarray(_bare(levels) == "", dtype=bool)
        if blank.any():
            codes[np.append(blank, True)[codes]] = -1
    return Labels(codes, levels.rename(name))


def tidy_labels(labels: Labels, sort: bool) -> Labels:
    """Sort the levels if asked to, and refuse those that only look different."""
    levels = labels.levels
    if levels.dtype.kind in "OU" and len(levels):
        bare = _bare(levels)
        if twins := levels[bare.duplicated(keep=False) & (bare != "")].tolist():
            raise ValueError(
                f"{levels.name!r} has labels that differ only in padding or type, such as "
                f"{twins[:4]}. Make them alike, for example with .astype(str).str.strip()."
            )
    if not sort:
        return labels
    places, ordered = pd.factorize(levels, sort=True)
    return Labels(np.append(places, -1)[labels.codes], ordered.rename(levels.name))


def to_labels(values: pd.Series, name: Hashable) -> Labels:
    """Code labels in sorted order, or in a categorical's own. A blank label is a missing one."""
    return tidy_labels(code_labels(values, name), not isinstance(values.dtype, pd.CategoricalDtype))


def grouping(frame: pd.DataFrame, spec: Any, keyword: str) -> Labels:
    """The groups that a keyword defines: a column, or the combinations of a list of columns."""
    names = [*frame.columns, *frame.index.names]
    if np.isscalar(spec) and spec not in names:
        raise unknown_column(spec, frame)
    if not (isinstance(spec, list) and 0 < len(spec) <= len(names) and len(spec) != len(frame)):
        values = column(frame, spec, keyword)
        return to_labels(values, values.name)
    parts = [to_labels(column(frame, name, keyword), name) for name in spec]
    if len(parts) == 1:
        return parts[0]
    rows = np.flatnonzero(np.all([part.codes >= 0 for part in parts], axis=0))
    shape = [len(part.levels) for part in parts]
    flat = np.ravel_multi_index([part.codes[rows] for part in parts], shape)
    codes = np.full(len(frame), -1)
    codes[rows], cells = pd.factorize(flat, sort=True)
    picks = np.unravel_index(cells, shape)
    levels = [part.levels[pick] for part, pick in zip(parts, picks, strict=True)]
    return Labels(codes, pd.MultiIndex.from_arrays(levels))
