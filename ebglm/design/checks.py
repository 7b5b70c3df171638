"""Checks of numeric columns that name the rows, or the groups, at fault."""

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats
from ebglm.design.columns import check_finite, column, name_rows, to_numbers
from ebglm.design.inputs import Column
from ebglm.design.labels import Labels


def numbers(frame: pd.DataFrame, spec: Column | None, keyword: str) -> tuple[Floats, str]:
    """The column that a keyword gives, with NaN in its gaps, and its name."""
    series = column(frame, spec, keyword)
    values = to_numbers(series, series.name, frame.index)
    check_finite(values, series.name, frame.index)
    return values, str(series.name)


def name_units(units: pd.Index | Labels, chosen: Bools) -> str:
    """Name the chosen rows, or the groups that they belong to."""
    if isinstance(units, Labels):
        return name_rows(units.levels, np.unique(units.codes[chosen]), "group")
    return name_rows(units, chosen)


def refuse(wrong: Bools, units: pd.Index | Labels, fault: str, remedy: str) -> None:
    """If any row is wrong, raise "<fault> in <the rows or their groups>. <remedy>"."""
    if wrong.any():
        raise ValueError(f"{fault} in {name_units(units, wrong)}. {remedy}")


def fractional(values: Floats) -> Bools:
    """Which values are not whole. Gaps pass, and so does the rounding of ``rate * exposure``."""
    return np.abs(values - np.round(values)) > 1e-12 * np.maximum(values, 1e3)


def check_counts(
    values: Floats,
    name: str,
    units: pd.Index | Labels,
    remedy: str = "Give whole counts.",
    least: int = 0,
) -> Floats:
    """The values as whole numbers of at least ``least``. Gaps pass."""
    whole, low = np.round(values), f"below {least}" if least else "negative"
    refuse(fractional(values) & (values > 0), units, f"{name!r} is fractional", remedy)
    refuse(
        values < least - 1e-9,
        units,
        f"{name!r} is {low}",
        "Correct those counts, or make them NaN.",
    )
    return whole
