"""The types of what users pass."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from narwhals.typing import IntoDataFrame
from numpy.typing import ArrayLike
from typing_extensions import TypeAliasType

Array = TypeAliasType("Array", ArrayLike | Sequence[object])  # of any shape, or one number
Column = TypeAliasType("Column", str | Array)  # a column's name, or its values
# Quoted, because `|` fails on an alias that is itself text, as many of narwhals' are.
Frame = TypeAliasType("Frame", "IntoDataFrame | Mapping[Any, object]")
Arm = TypeAliasType("Arm", Mapping[str, Column] | Sequence[Column])
Seed = TypeAliasType("Seed", int | np.random.SeedSequence | np.random.Generator | None)
