"""Decisions from the joint posterior of the true effects."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats, blocks
from ebglm.core.gaussian.analysis import Analysis
from ebglm.core.mixture import collect
from ebglm.design import column, to_numbers
from ebglm.exceptions import check_alpha
from ebglm.inference import Transform, critical_value, make_table
from ebglm.inference.transforms import applies_to_differences
from ebglm.memory import check_memory

MAX_DRAWN = 10**9


class Posterior:
    """The posterior behind the default intervals, with tau2 and the coefficients integrated out.

    ``results.posterior()`` makes it. Every answer is on the data's index.
    """

    def __init__(self, analysis: Analysis, index: pd.Index) -> None:
        self._index, self._exog = index, analysis.exog
        self._endog, self._variance = analysis.endog, analysis.variance
        self._mixture = analysis.mixture("units", work=analysis.exog.size)

    def __repr__(self) -> str:
        return f"<Posterior of {len(self._index):,} true effects>"

    def _tail(self, threshold: Any, sign: int) -> Floats:
        if np.ndim(threshold):
            values = column(pd.DataFrame(index=self._index), threshold, "threshold")
            threshold = to_numbers(values, "threshold", self._index)
        excess = self._endog - threshold
        parts = self._mixture.units(self._endog, self._exog, self._variance)
        scores = ((m + excess[:, None, part]) / np.sqrt(v) for part, m, v in parts)
        chances = [self._mixture.mean(special.ndtr(sign * score))[0] for score in scores]
        return np.minimum(np.concatenate(chances), 1)

    def moments(self) -> pd.DataFrame:
        """The posterior ``mean`` and ``sd`` of each true effect."""
        parts = self._mixture.units(self._endog, self._exog, self._variance)
        shift, variance = collect(parts, self._mixture.moments)
        return make_table(
            {"mean": (self._endog + shift)[0], "sd": np.sqrt(variance[0])}, self._index
        )

    def probability_above(self, threshold: Any = 0.0) -> pd.Series:
        """The chance that each true effect exceeds a threshold: one number, or one a unit."""
        return pd.Series(self._tail(threshold, 1), index=self._index, name="probability")

    def false_sign_rate(self, threshold: Any = 0.0) -> pd.Series:
        """The local false sign rate: the chance of lying on the less likely side of a threshold."""
        rate = np.minimum(self._tail(threshold, 1), self._tail(threshold, -1))
        return pd.Series(rate, index=self._index, name="false_sign_rate")

    def _draw(self, size: int, seed: Any) -> Iterator[tuple[slice, Floats]]:
        """Blocks of joint draws (n x k): tau2, then the coefficients, then the effects."""
        k, mixture = len(self._index), self._mixture
        if not 1 <= size <= MAX_DRAWN / k:
            raise ValueError(f"For {k:,} units, size must be from 1 to {MAX_DRAWN // k:,}.")
        rng = np.random.default_rng(seed)
        nodes = rng.choice(mixture.weights.shape[1], size, p=mixture.weights[0])
        params = rng.standard_normal((size, self._exog.shape[1]))
        for node in np.unique(nodes):
            drawn = nodes == node
            params[drawn] = mixture.params[0, node] + params[drawn] @ mixture.root[0, node].T

        def effects(part: slice) -> Floats:
            tau2 = mixture.tau2[0, nodes[part], None]
            shrink = self._variance / (self._variance + tau2)
            noise = rng.standard_normal(shrink.shape) * np.sqrt(tau2 * shrink)
            return self._endog + shrink * (params[part] @ self._exog.T - self._endog) + noise

        return ((part, effects(part)) for part in blocks(size, k))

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
            np.put_along_axis(ranks[part], order, np.arange(1, k + 1, dtype=ranks.dtype), axis=1)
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
        if transform is not None and not applies_to_differences(transform):
            raise ValueError(
                "For a difference, only a transform like exp, or a change of units, has a meaning. "
                "Transform draws() and take their difference."
            )
        pair = [self._position(first), self._position(second)]
        if pair[0] == pair[1]:
            raise ValueError(f"Both labels are {first!r}; name two different units.")
        mixture, sign = self._mixture, np.array([1.0, -1.0])
        shrink = self._variance[0, pair] / (self._variance[0, pair] + mixture.tau2[0, :, None])
        contrast = (shrink * sign) @ self._exog[pair]
        means = (1 - shrink) @ (sign * self._endog[0, pair]) + np.sum(
            contrast * mixture.params[0], 1
        )
        variances = mixture.tau2[0] * shrink.sum(axis=1)
        variances += np.sum((contrast[:, None] @ mixture.root[0]) ** 2, axis=(1, 2))
        mean, variance = mixture.moments(means[None, :, None], variances[None, :, None])
        mean, sd = mean[0], np.sqrt(variance[0])
        half = critical_value(alpha) * sd
        chance = mixture.weights @ special.ndtr(means / np.sqrt(variances))
        columns = {"estimate": mean, "std_err": sd, "lower": mean - half, "upper": mean + half}
        table = make_table(
            columns | {"probability": chance}, None, transform, ["std_err", "probability"]
        )
        return table.iloc[0].rename(f"{first} - {second}")

    def _position(self, label: Hashable) -> int:
        found = np.flatnonzero(self._index.isin([label]))
        if len(found) != 1:
            raise ValueError(f"{label!r} must label exactly one unit; it labels {len(found)}.")
        return int(found[0])
