"""What the first-stage functions share: checks that name the units, and the frame they return."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from ebglm.arrays import Bools, Floats, Ints
from ebglm.design import Column, Labels, column, grouping, name_rows
from ebglm.exceptions import warn


def find_groups(frame: pd.DataFrame, groups: Column | None, wanted: Bools | None) -> Labels:
    """The groups of the wanted rows; other rows have none. Without ``groups`` there is one."""
    if groups is None:
        labels = Labels(np.zeros(len(frame), dtype=np.intp), pd.RangeIndex(1))
    else:
        labels = grouping(frame, groups, "groups")
    codes = labels.codes if wanted is None else np.where(wanted, labels.codes, -1)
    labels = Labels(codes, labels.levels).take(slice(None))
    if not len(labels.levels):
        raise ValueError("There are no groups: no row of the data, or the subset, has a label.")
    return labels


def group_values(series: pd.Series, groups: Labels) -> tuple[ExtensionArray, Bools]:
    """Each group's first value that is not missing, and the rows that contradict theirs."""
    present = np.flatnonzero(series.notna().to_numpy() & (groups.codes >= 0))
    codes, values = groups.codes[present], series.array
    first: Ints = np.full(len(groups.levels), len(series))
    np.minimum.at(first, codes, present)
    chosen = values.take(np.where(first < len(series), first, -1), allow_fill=True)
    differs = np.zeros(len(series), dtype=bool)
    differs[present] = values.take(present) != chosen.take(codes)
    return chosen, differs


def constant_columns(frame: pd.DataFrame, groups: Labels) -> pd.DataFrame:
    """By group, the columns and index levels that never differ within one, gaps apart."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    candidates = [*frame.items(), *((name, column(frame, name, "data")) for name in levels)]
    # A few pairs of rows from the same group rule most columns out.
    order = np.argsort(groups.codes[:2000])
    codes = groups.codes[order]
    pairs = np.flatnonzero((codes[1:] == codes[:-1]) & (codes[1:] >= 0))[:100]
    kept = {}
    for name, series in candidates:
        if name in groups.levels.names:
            continue
        one, other = series.array.take(order[pairs]), series.array.take(order[pairs + 1])
        present = ~(one.isna() | other.isna())
        try:
            if np.asarray(one[present] != other[present]).any():
                continue
            values, differs = group_values(series, groups)
        except (TypeError, ValueError, NotImplementedError):  # cells that are arrays, say
            continue
        if not differs.any():
            kept[name] = values
    return pd.DataFrame(kept, index=groups.levels)


def unit_frame(
    columns: Mapping[str, Floats | Ints],
    faults: Mapping[str, Bools],
    carried: pd.DataFrame,
    noun: str = "row",
    note: str = "",
) -> pd.DataFrame:
    """A first stage's result: its own columns, ``reason``, then those carried from the data.

    A unit with a fault gets the first such as its reason and NaN in each column of floats.
    ``note`` says what was found and done about variances that are estimates.
    """
    failed, which = np.any(list(faults.values()), axis=0), np.zeros(len(carried), dtype=np.intp)
    which[failed] = 1 + np.argmax([fault[failed] for fault in faults.values()], axis=0)
    own = {**columns, "reason": pd.Index(["", *faults]).array.take(which)}
    if failed.any():
        for name, values in columns.items():
            own[name] = np.where(failed, np.nan, values) if values.dtype.kind == "f" else values
        units = name_rows(carried.index, failed, noun)
        reasons = "; ".join(dict.fromkeys(own["reason"][failed]))
        warn(f"No estimate for {units}: {reasons}. The result has NaN there, with the reason.")
    for name in own.keys() & set(carried.columns):
        free = f"{name}_data"
        while free in carried.columns:
            free += "_data"
        carried = carried.rename(columns={name: free})
    result = pd.DataFrame(own, index=carried.index, copy=False)
    result = pd.concat([result, carried], axis=1) if carried.shape[1] else result
    result.index = result.index.copy()  # so that renaming it leaves the data's alone
    if note:
        result.attrs["variances"] = note
    return result
