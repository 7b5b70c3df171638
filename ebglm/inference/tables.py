"""Labelled tables of estimates and limits, on the scale the user asks for."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats

Transform = Callable[[Floats], Any] | None


def make_table(
    columns: Mapping[str, Floats],
    index: pd.Index | None,
    transform: Transform = None,
    untransformed: Collection[str] = (),
) -> pd.DataFrame:
    """A frame of the columns, with ``transform`` applied to all but the ``untransformed``.

    The limits are the columns that end in "lower" and "upper". A falling transform swaps them.
    """
    columns = dict(columns)
    if transform is not None:
        for name in columns.keys() - untransformed:
            columns[name] = np.asarray(transform(columns[name]), dtype=float)
        for lower in [name for name in columns if name.endswith("lower")]:
            upper = lower.removesuffix("lower") + "upper"
            limits = columns[lower], columns[upper]
            columns[lower], columns[upper] = np.minimum(*limits), np.maximum(*limits)
    values = np.array(list(columns.values()), dtype=float)
    return pd.DataFrame(values.T, index=index, columns=list(columns), copy=False)
