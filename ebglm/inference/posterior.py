"""Decisions from the joint posterior of the true effects."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, blocks
from ebglm.core.posterior import UnitPosterior
from ebglm.design import column, to_numbers
from ebglm.exceptions import check_alpha
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform, require_meaning_for_differences
from ebglm.memory import check_memory

MAX_DRAWN = 10**9


class Posterior:
    """The posterior behind the default intervals, with the prior's parameters integrated out.

    ``results.posterior()`` makes it. Every answer is on the units' labels.
    """

    def __init__(self, units: UnitPosterior, index: pd.Index) -> None:
        self._units, self._index = units, index

    def __repr__(self) -> str:
        return f"<Posterior of {len(self._index):,} true effects>"

    def _tails(self, threshold: Any) -> Floats:
        if np.ndim(threshold):
            values = column(pd.DataFrame(index=self._index), threshold, "threshold")
            threshold = to_numbers(values, "threshold", self._index)
        return np.minimum(self._units.tails(threshold), 1)

    def moments(self) -> pd.DataFrame:
        """The posterior ``mean`` and ``sd`` of each true effect."""
        mean, variance = self._units.moments()
        return make_table({"mean": mean, "sd": np.sqrt(variance)}, self._index)

    def probability_above(self, threshold: Any = 0.0) -> pd.Series:
        """The chance that each true effect exceeds a threshold: one number, or one a unit."""
        return pd.Series(self._tails(threshold)[1], index=self._index, name="probability")

    def false_sign_rate(self, threshold: Any = 0.0) -> pd.Series:
        """The local false sign rate: the chance of lying on the less likely side of a threshold."""
        rate = self._tails(threshold).min(axis=0)
        return pd.Series(rate, index=self._index, name="false_sign_rate")

    def _draw(self, size: int, seed: Any) -> Iterator[tuple[Any, Floats]]:
        k = len(self._index)
        if not 1 <= size <= MAX_DRAWN / k:
            raise ValueError(f"For {k:,} units, size must be from 1 to {MAX_DRAWN // k:,}.")
        return self._units.draws(size, np.random.default_rng(seed))

    def draws(self, size: int = 1000, seed: Any = 0) -> pd.DataFrame:
        """Joint draws of the true effects: a row for each unit, a column for each draw."""
        parts = self._draw(size, seed)
        check_memory(size * len(self._index), "That many draws", "Ask for fewer.")
        draws = np.empty((size, len(self._index)))
        for part, values in parts:
            draws[part] = values
        return pd.DataFrame(draws.T, index=self._index, copy=False)

    def rank_intervals(
        self, alpha: float = 0.05, *, ascending: bool = False, size: int = 2000, seed: Any = 0
    ) -> pd.DataFrame:
        """Each unit's median ``rank`` and its interval, from ``size`` joint draws.

        Rank 1 is the largest true effect, or the smallest if ``ascending``.
        """
        check_alpha(alpha)
        k, parts = len(self._index), self._draw(size, seed)
        check_memory(size * k / 2, "That many draws", "Ask for fewer.")
        ranks = np.empty((size, k), dtype=np.min_scalar_type(k))
        for part, values in parts:
            order = np.argsort(values if ascending else -values, axis=1)
            ranks[np.arange(size)[part, None], order] = np.arange(1, k + 1, dtype=ranks.dtype)
        tail = int(alpha / 2 * (size - 1))
        places = [size // 2, tail, size - 1 - tail]
        picked = [np.sort(ranks[:, part].T, axis=1)[:, places] for part in blocks(k, size)]
        return pd.DataFrame(np.vstack(picked), self._index, ["rank", "lower", "upper"], dtype=int)

    def difference(
        self, first: Hashable, second: Hashable, alpha: float = 0.05, transform: Transform = None
    ) -> pd.Series:
        """One unit's true effect less another's, allowing for the regression that they share.

        Gives the posterior mean as ``estimate``, its sd as ``std_err``, the limits, and the
        ``probability`` that the first is the larger.
        """
        check_alpha(alpha)
        require_meaning_for_differences(transform)
        pair = [self._position(first), self._position(second)]
        if pair[0] == pair[1]:
            raise ValueError(f"Both labels are {first!r}; name two different units.")
        found = np.array(self._units.difference(np.array(pair), alpha))[:, None]
        names = "estimate", "std_err", "lower", "upper", "probability"
        table = make_table((names, found), None, transform, ["std_err", "probability"])
        return table.iloc[0].rename(f"{first} - {second}")

    def _position(self, label: Hashable) -> int:
        found = np.flatnonzero(self._index.isin([label]))
        if len(found) != 1:
            raise ValueError(f"{label!r} must label exactly one unit; it labels {len(found)}.")
        return int(found[0])
