"""The known sampling variances, given as variances or as standard errors."""

from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.design import name_rows


def one_of(variance: Any, se: Any) -> dict[str, Any]:
    """The keyword that was given, with its value."""
    if (variance is None) == (se is None):
        raise ValueError("Give exactly one of variance= and se=, for the estimates' known error.")
    return {"variance": variance} if se is None else {"se": se}


def to_variance(keyword: str, values: Floats, name: str, index: pd.Index) -> Floats:
    """Variances from the values (k, or k x m) of either keyword. Gaps pass through."""
    least = 1e-154 if keyword == "se" else 1e-308  # where floating point ends
    wrong = (values < least) | (values > 1 / least)
    if wrong.any():
        rows = name_rows(index, np.flatnonzero(wrong.reshape(len(index), -1).any(axis=1)))
        kind = "Standard errors" if keyword == "se" else "Variances"
        raise ValueError(
            f"{kind} must be positive and finite, and {name!r} is not in {rows}. Correct or drop "
            "those rows; with a variance of zero the likelihood has no maximum."
        )
    return values * values if keyword == "se" else values
