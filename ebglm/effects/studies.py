"""The result of a first stage whose data have one row a study."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats
from ebglm.effects.units import unit_frame

Rows = Bools | slice


def study_frame(
    frame: pd.DataFrame,
    given: Floats,
    estimate: Floats,
    raw_se: Floats,
    faults: Mapping[str, Bools],
    errors: Callable[[Rows], Floats] | None = None,
) -> pd.DataFrame:
    """The studies' results, from the ``given`` columns (columns x k) of a frame.

    ``errors`` finds ``se`` for the rows that have an estimate, so that no other row bears on it.
    """
    faults = {"missing value": np.asarray(np.isnan(given).any(axis=0)), **faults}
    usable, se = ~np.any(list(faults.values()), axis=0), raw_se.copy()
    if errors and np.count_nonzero(usable) > 1:
        rows = slice(None) if usable.all() else usable
        se[rows] = errors(rows)
    return unit_frame({"estimate": estimate, "se": se, "raw_se": raw_se}, faults, frame)
