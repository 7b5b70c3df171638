"""Frames, formulas and arrays to checked design arrays. All user input passes through here."""

from ebglm.design.build import MAX_CELLS, from_arrays, from_formula
from ebglm.design.columns import (
    Labels,
    as_frame,
    check_finite,
    column,
    grouping,
    name_rows,
    to_labels,
    to_numbers,
)
from ebglm.design.record import Design

__all__ = [
    "MAX_CELLS",
    "Design",
    "Labels",
    "as_frame",
    "check_finite",
    "column",
    "from_arrays",
    "from_formula",
    "grouping",
    "name_rows",
    "to_labels",
    "to_numbers",
]
