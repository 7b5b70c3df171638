"""The ranks of a league table, with their limits."""

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.posterior import UnitPosterior
from ebglm.inference.posterior import rank_limits


def league_ranks(
    limits: Floats, units: UnitPosterior, alpha: float, ascending: bool, rng: np.random.Generator
) -> tuple[pd.DataFrame, Ints]:
    """Each unit's ``rank`` with its limits, and the order of the units, given their `LIMITS`."""
    estimate, _, lower, upper = limits
    centre, k = (lower + upper) / 2, len(estimate)
    quantiles = np.array([centre, lower, upper])
    found = rank_limits(
        lambda size: units.draws(size, rng), lambda: quantiles, k, alpha, ascending, None
    )
    order = np.lexsort((centre, estimate))  # at tau2 = 0 the estimates tie, and the limits do not
    order = order if ascending else order[::-1]
    rank = np.argsort(order) + 1
    lowest, highest = np.minimum(found[1], rank), np.maximum(found[2], rank)
    return pd.DataFrame({"rank": rank, "rank_lower": lowest, "rank_upper": highest}), order
