"""The league table: the units' deviations in order, with limits for their ranks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, blocks
from ebglm.core.posterior import UnitPosterior
from ebglm.core.ranks import Draw
from ebglm.inference.covariance import critical_value
from ebglm.inference.posterior import rank_limits


def league_table(
    deviations: pd.DataFrame, units: UnitPosterior | None, alpha: float, ascending: bool, seed: Any
) -> tuple[pd.DataFrame, Any]:
    """Each unit's ``rank`` with its limits, and the order of the units.

    Without their joint posterior the ``deviations`` are drawn independently, which widens the
    limits, since an error that all share cannot change a rank.
    """
    estimate, lower, upper = deviations[["estimate", "lower", "upper"]].to_numpy().T
    k, centre, rng = len(estimate), (lower + upper) / 2, np.random.default_rng(seed)

    def independent(size: int) -> Iterator[tuple[Any, Floats]]:
        sd = (upper - lower) / (2 * critical_value(alpha))
        for part in blocks(size, k):
            yield part, centre + sd * rng.standard_normal((part.stop - part.start, k))

    draw: Draw = independent if units is None else lambda size: units.deviation_draws(size, rng)
    limits = rank_limits(draw, lambda: np.array([centre, lower, upper]), k, alpha, ascending, None)
    order = np.lexsort((centre, estimate))  # at tau2 = 0 the estimates tie, and the limits do not
    order = order if ascending else order[::-1]
    rank = np.argsort(order) + 1
    columns = {
        "rank": rank,
        "rank_lower": np.minimum(limits[1], rank),
        "rank_upper": np.maximum(limits[2], rank),
    }
    return pd.DataFrame(columns, deviations.index), order
