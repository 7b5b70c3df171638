"""Frames, formulas and arrays to checked design arrays. All user input passes through here."""

from ebglm.design.build import from_arrays, from_formula
from ebglm.design.columns import check_finite, column, name_rows, to_numbers
from ebglm.design.frames import as_frame
from ebglm.design.inputs import Arm, Array, Column, Frame, Seed
from ebglm.design.labels import Labels, grouping, to_labels
from ebglm.design.random import RandomTerm
from ebglm.design.record import Design
from ebglm.design.size import MAX_CELLS

__all__ = [
    "MAX_CELLS",
    "Arm",
    "Array",
    "Column",
    "Design",
    "Frame",
    "Labels",
    "RandomTerm",
    "Seed",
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
