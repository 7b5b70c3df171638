"""Numbers that look like a code for a missing value, such as -999 among ages."""

import re

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.design.columns import name_rows
from ebglm.exceptions import warn

# How many times the range of the other values must lie between them and the suspect: one that is
# written as codes are, or any other.
CODE_DISTANCE, ANY_DISTANCE = 10, 1000
FEWEST_OTHERS = 5
LARGEST_CODE = 1e39  # just past the largest 32-bit float
_CODE = re.compile(r"-?(9+[6-9]|(\d)\2{2,})(\.9+)?")


def warn_of_codes(values: Floats, name: str, index: pd.Index) -> None:
    """Warn of a covariate's value, far from all others, that would decide the fit by itself."""
    low, high = values.min(), values.max()
    sample = np.sort(values[:: 1 + len(values) // 200])
    if CODE_DISTANCE * (sample[-1 - len(sample) // 3] - sample[len(sample) // 3]) > high - low:
        return
    for extreme in (low, high):
        if abs(extreme) > LARGEST_CODE:
            continue
        far = np.abs(values - extreme) <= 0.02 * abs(extreme)
        others = values[~far & (values != -extreme)]
        if len(others) < max(FEWEST_OTHERS, 2 * far.sum()) or not np.ptp(others):
            continue
        distance = max(extreme - others.max(), others.min() - extreme) / np.ptp(others)
        is_code = _CODE.fullmatch(f"{extreme:.15g}")
        if distance > (CODE_DISTANCE if is_code else ANY_DISTANCE):
            warn(
                f"{name!r} is {extreme:.10g} in {name_rows(index, far)}, and between "
                f"{others.min():.4g} and {others.max():.4g} elsewhere, so that value will decide "
                "the fit. If it is a code for a missing value, make it NaN."
            )
