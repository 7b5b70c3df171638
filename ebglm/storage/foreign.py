"""pandas' labels and dates and statsmodels' links as plain values, and back."""

import datetime
import importlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.genmod.families.links import Link

_LINKS = "statsmodels.genmod.families.links"
_PLAIN_CELLS = ("string", "integer", "floating", "boolean", "date", "empty")


def to_record(value: object) -> dict[str, object] | None:
    """A tagged dict, whose fields may need flattening in turn; None for any other object."""
    if isinstance(value, pd.Index):
        return _index_record(value)
    if isinstance(value, pd.Series):
        values = pd.Index(value.array, tupleize_cols=False)
        return {"@": "series", "values": values, "index": value.index}
    if isinstance(value, pd.Timestamp | pd.Timedelta | pd.Period | pd.Interval) or value is pd.NaT:
        return {"@": "label", "index": pd.Index([value])}
    if type(value).__module__ == _LINKS:
        return _link_record(value)
    return None


def _index_record(index: pd.Index) -> dict[str, object]:
    if isinstance(index, pd.MultiIndex):
        levels = [index.get_level_values(i) for i in range(index.nlevels)]
        return {"@": "multi-index", "levels": levels}
    fields: dict[str, object]
    if isinstance(index, pd.CategoricalIndex):
        index = index.remove_unused_categories()  # they label rows that the model does not hold
        fields = {"codes": index.codes, "categories": index.categories, "ordered": index.ordered}
        tag = "categorical-index"
    elif isinstance(index.dtype, pd.ArrowDtype):
        tag, fields = "arrow-index", {"cells": _cells(index), "schema": _arrow_schema(index.dtype)}
    elif isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        fields = {"utc": index.tz_convert(None).to_numpy(), "zone": _zone(index)}
        tag = "zoned-index"
    elif isinstance(index, pd.PeriodIndex):
        tag, fields = "period-index", {"ordinals": index.asi8, "frequency": index.freqstr}
    elif isinstance(index, pd.IntervalIndex):
        fields = {"left": index.left, "right": index.right, "closed": index.closed}
        tag = "interval-index"
    elif isinstance(index, pd.RangeIndex):
        tag, fields = "index", {"data": range(index.start, index.stop, index.step)}
    else:
        tag, fields = "index", {"data": _cells(index), "dtype": _type_name(index.dtype)}
    return {"@": tag, **fields, "name": index.name}


def _type_name(dtype: np.dtype | pd.api.extensions.ExtensionDtype) -> str | None:
    """How text is stored is left to the reader's pandas, unless the user chose it."""
    if not isinstance(dtype, pd.StringDtype) or dtype == pd.StringDtype():
        return str(dtype)
    return f"string[{dtype.storage}]" if dtype.na_value is pd.NA else None


def _cells(index: pd.Index) -> np.ndarray | list[object]:
    """An array of the labels or, if some may be pandas' own objects, a list."""
    if isinstance(index.dtype, np.dtype) and index.dtype != object:
        return index.to_numpy()
    if index.inferred_type in _PLAIN_CELLS and not index.hasnans:
        return index.to_numpy()
    return [None if cell is pd.NA else cell for cell in index.tolist()]


def _zone(index: pd.DatetimeIndex) -> str | float | datetime.tzinfo:
    """A time zone's name, or else its fixed offset in seconds, or else the object itself."""
    zone = index.tz
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    offset = zone.utcoffset(None)
    return zone if offset is None else offset.total_seconds()


def _arrow_schema(dtype: pd.ArrowDtype) -> bytes:
    """The type in Arrow's own format, since pandas cannot read most types' names back."""
    pyarrow = importlib.import_module("pyarrow")
    return pyarrow.schema({"label": dtype.pyarrow_dtype}).serialize().to_pybytes()


def _arrow_index(cells: np.ndarray | list[object], schema: bytes, name: Hashable) -> pd.Index:
    pyarrow = importlib.import_module("pyarrow")
    (kind,) = pyarrow.ipc.read_schema(pyarrow.py_buffer(schema)).types
    return pd.Index(pd.array(cells, pd.ArrowDtype(kind)), name=name)


def _link_record(link: Link) -> dict[str, object] | None:
    # The names in small letters are deprecated subclasses of those in capitals.
    name = next(kind.__name__ for kind in type(link).__mro__ if kind.__name__[0].isupper())
    options = {}
    if name == "Power":
        options = {"power": link.power}
    elif name == "NegativeBinomial":
        options = {"alpha": link.alpha}
    elif name == "CDFLink":
        if not hasattr(stats, getattr(link.dbn, "name", "")):  # it has parameters of its own
            return None
        options = {"distribution": link.dbn.name}
    return {"@": "link", "name": name, **options}


def _link(name: str, distribution: str | None = None, **options: float) -> Link:
    kind = getattr(importlib.import_module(_LINKS), name)
    return kind(getattr(stats, distribution)) if distribution else kind(**options)


def _zoned_index(utc: np.ndarray, zone: str | float | datetime.tzinfo, name: Hashable) -> pd.Index:
    if isinstance(zone, float):
        zone = datetime.timezone(datetime.timedelta(seconds=zone))
    return pd.DatetimeIndex(utc, name=name).tz_localize("UTC").tz_convert(zone)


def _categorical_index(codes: Any, categories: pd.Index, ordered: bool, name: Any) -> pd.Index:
    return pd.CategoricalIndex(pd.Categorical.from_codes(codes, categories, ordered), name=name)


def _period_index(ordinals: np.ndarray, frequency: str, name: Hashable) -> pd.Index:
    return pd.PeriodIndex.from_ordinals(ordinals, freq=frequency, name=name)


BUILDERS: dict[str, Callable[..., object]] = {
    "index": lambda **fields: pd.Index(**fields, tupleize_cols=False),
    "multi-index": lambda levels: pd.MultiIndex.from_arrays(levels),
    "categorical-index": _categorical_index,
    "arrow-index": _arrow_index,
    "zoned-index": _zoned_index,
    "period-index": _period_index,
    "interval-index": pd.IntervalIndex.from_arrays,
    "label": lambda index: index[0],
    "series": lambda values, index: pd.Series(values.array, index),
    "link": _link,
}
