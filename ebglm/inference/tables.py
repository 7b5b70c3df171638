"""Labelled tables of estimates and limits, on the scale the user asks for."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import TypeVar

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.inference.transforms import Transform, transform_limits

_Value = TypeVar("_Value", float, Floats)


def make_table(
    columns: Mapping[str, Floats] | tuple[tuple[str, ...], Floats],
    index: pd.Index | None,
    transform: Transform = None,
    untransformed: Collection[str] = (),
) -> pd.DataFrame:
    """A frame of the columns, with ``transform`` applied to all but the ``untransformed``.

    The limits are the columns that end in "lower" and "upper". They become the least and the
    greatest value that the transform takes between them.
    Columns given as their names and one array, with a row for each, are taken over with no copy.
    """
    if isinstance(columns, Mapping):
        columns = tuple(columns), np.array(list(columns.values()), dtype=float)
    names, values = columns
    if transform is not None:
        rows = dict(zip(names, values, strict=True))
        limits = [name for name in names if name.endswith(("lower", "upper"))]
        points = [rows[name] for name in names if name not in (*untransformed, *limits)]
        for name in [name for name in limits if name.endswith("lower")]:
            lower, upper = rows[name], rows[name.removesuffix("lower") + "upper"]
            lower[:], upper[:] = transform_limits(transform, lower, upper, points)
        for point in points:
            point[:] = transform(point)
    index = None if index is None else index.copy()  # so that renaming it renames no other
    return pd.DataFrame(values.T, index=index, columns=_header(names).copy(), copy=False)


def with_limits(estimate: _Value, half: _Value, **between: _Value) -> dict[str, _Value]:
    """The columns of an estimate, of anything else, and of limits that lie ``half`` either side."""
    return {"estimate": estimate, **between, "lower": estimate - half, "upper": estimate + half}


@lru_cache
def _header(names: tuple[str, ...]) -> pd.Index:
    """Making an index of text takes longer than the rest of a small table."""
    return pd.Index(names)
