"""Columns that are asked for after the fit, for its rows or for its units."""

import pandas as pd

from ebglm.design.columns import column, name_rows
from ebglm.design.inputs import Column
from ebglm.design.labels import Labels
from ebglm.design.record import Design


def row_column(design: Design, spec: Column, keyword: str) -> pd.Series:
    """A column of the data, or values for its rows or for those that stayed, on the latter."""
    frame, rows = design.source_of(spec, keyword)
    return column(frame, spec, keyword).iloc[rows]


def unit_column(design: Design, units: pd.Index, spec: Column, keyword: str) -> pd.Series:
    """The same for units, which may be groups of rows that all agree on the column."""
    if units is design.index:
        return row_column(design, spec, keyword)
    if not isinstance(spec, str):
        return column(pd.DataFrame(index=units), spec, keyword)
    groupings: list[Labels] = [*design.labels.values(), *(term.groups for term in design.random)]
    groups = next((groups for groups in groupings if groups.levels.equals(units)), None)
    if groups is None:
        return row_column(design, spec, keyword)
    grouped = row_column(design, spec, keyword).groupby(groups.codes)
    if (differs := grouped.nunique().to_numpy() > 1).any():
        raise ValueError(
            f"{spec!r} differs within {name_rows(units, differs, 'group')}. Give {keyword} a "
            "Series with one value for each group."
        )
    return grouped.first().set_axis(units)
