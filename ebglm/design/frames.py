"""Polars and Arrow data as pandas holds them. Each goes through Arrow, and nothing else does."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, TypeGuard

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import get_pyarrow, is_polars_series


def as_frame(data: object) -> pd.DataFrame:
    """A pandas frame from a pandas, Polars or Arrow frame or a mapping of columns."""
    if isinstance(data, Mapping):
        return pd.DataFrame({name: from_foreign(values) for name, values in data.items()})
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pd.DataFrame(data)
    frame = from_foreign(data)
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(
            f"data must be a pandas, Polars or Arrow frame or a dict of columns; got "
            f"{type(data).__name__}. Collect a lazy frame first."
        )
    return frame


def is_labelled(values: object) -> TypeGuard[pd.Series | pd.DataFrame]:
    """Whether the values come with labels for their rows, which only pandas' do."""
    return isinstance(values, pd.Series | pd.DataFrame)


def from_foreign(values: object) -> Any:
    """A Polars or Arrow frame as a pandas one, and such a column as an array without labels.

    Arrow-backed columns of pandas get pandas' usual types. Anything else is left as it is.
    """
    if isinstance(values, pd.Series):
        if not isinstance(values.dtype, pd.ArrowDtype):
            return values
        converted = _from_arrow(values.array.__arrow_array__())
        return pd.Series(converted, values.index, name=values.name, copy=False)
    if isinstance(values, pd.DataFrame):
        return _without_arrow_types(values)
    if isinstance(values, np.ndarray | list | str | int | float | None):
        return values
    if is_polars_series(values):
        return from_foreign(values.to_frame()).iloc[:, 0].array
    if (arrow := get_pyarrow()) and isinstance(values, arrow.Array | arrow.ChunkedArray):
        return _from_arrow(values)
    frame = nw.from_native(values, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return values
    if frame.implementation.is_polars():  # its categoricals, unlike its enums, have no order
        unordered = [name for name, kind in frame.schema.items() if kind == nw.Categorical]
        frame = frame.with_columns(frame[name].cast(nw.String) for name in unordered)
    require_arrow()
    table = frame.to_arrow()
    return pd.DataFrame({name: _from_arrow(table[name]) for name in frame.columns}, copy=False)


def require_arrow() -> None:
    """pyarrow is large, so it is installed only on request."""
    if not find_spec("pyarrow"):
        raise ImportError("These data are read through pyarrow: pip install 'ebglm[arrow]'.")


def _without_arrow_types(frame: pd.DataFrame) -> pd.DataFrame:
    if not any(isinstance(dtype, pd.ArrowDtype) for dtype in frame.dtypes.unique()):
        return frame
    places = [i for i, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.ArrowDtype)]
    frame = frame.copy(deep=False)
    for place in places:
        frame.isetitem(place, from_foreign(frame.iloc[:, place]).array)
    return frame


def _from_arrow(values: Any) -> pd.api.extensions.ExtensionArray:
    """Arrow's own conversion, told to keep whole numbers and booleans with gaps as they are."""
    pa = get_pyarrow()
    nullable = None
    if pa.types.is_dictionary(values.type):  # pandas' codes are signed, and Polars' are not
        kind = values.type
        values = values.cast(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
    elif values.null_count and pa.types.is_boolean(values.type):
        nullable = pd.BooleanDtype()
    elif values.null_count and pa.types.is_integer(values.type):
        nullable = pd.UInt64Dtype() if values.type == pa.uint64() else pd.Int64Dtype()
    return values.to_pandas(types_mapper=lambda _: nullable).array
