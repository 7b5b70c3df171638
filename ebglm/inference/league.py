"""The league table: the units' deviations in order, with limits for their ranks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, blocks
from ebglm.core.posterior import UnitPosterior
from ebglm.core.ranks import Draw
from ebglm.inference.covariance import critical_value
from ebglm.inference.own_coefficients import LIMITS
from ebglm.inference.posterior import rank_limits
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform, require_meaning_for_differences


class LeagueResults:
    """A part of the results that have ``deviations``."""

    deviations: Any

    def _joint(self, group: str | None, term: str) -> UnitPosterior | None:
        """The posterior whose deviations those are, if there is one."""
        raise NotImplementedError

    def league_table(
        self,
        group: str | None = None,
        term: str = "Intercept",
        *,
        alpha: float = 0.05,
        transform: Transform = None,
        ascending: bool = False,
        seed: Any = 0,
    ) -> pd.DataFrame:
        """The units in order of their `deviations`, with limits for their true ranks.

        Parameters
        ----------
        group, term, alpha, transform
            As for `deviations`.
        ascending : bool
            Whether rank 1 is the lowest deviation, and not the highest.
        seed : optional
            For the draws from the joint posterior.

        Returns
        -------
        DataFrame
            The columns of `deviations`, then ``rank``, ``rank_lower`` and ``rank_upper``.
        """
        table = self.deviations(group, term, alpha=alpha)
        ranks, order = _ranks(table, self._joint(group, term), alpha, ascending, seed)
        require_meaning_for_differences(transform)
        table = make_table((LIMITS, table.to_numpy().T.copy()), table.index, transform, ["std_err"])
        return pd.concat([table, ranks], axis=1).iloc[order]


def _ranks(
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
