"""The posterior of each group's rate, from that of its level on the link's scale."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.core.exact.panels import GroupedCounts
from ebglm.core.exact.quadrature import mean_and_variance
from ebglm.core.exact.rates import RatePosterior
from ebglm.core.exact.units import mixed
from ebglm.core.multilevel.units import MixedUnits
from ebglm.core.posterior import Draws, Marginals

SHIFTS = 0.4 * np.sinh(np.linspace(-3.6, 3.6, 11))  # of a level, at which its rate is worked out
_SCORES, _CHANCES = special.roots_hermitenorm(11)


class GroupRates(RatePosterior):
    """Each group's rate over its own rows, averaged over any finer and crossed effects.

    At the estimates of the ``levels`` the rows have the linear predictors ``eta``, to which those
    other effects add the variances ``others``. They add ``noise`` to that of the link of a group's
    observed rate. The link of a rate is nearly straight in its level.
    """

    def __init__(
        self,
        counts: GroupedCounts,
        fitted: Floats,
        levels: MixedUnits,
        eta: Floats,
        others: Floats,
        noise: Floats,
    ) -> None:
        family, size = counts.family, counts.total(counts.size)
        if family.has_shape:  # that of a group's total
            squares = counts.total(counts.size**2) / np.where(size > 0, size, 1) ** 2
            excess: Any = family.excess * np.where(size > 0, squares, 1) + np.expm1(noise)
            family = replace(family, excess=excess)
        super().__init__(family, (counts.total(counts.events), size), fitted, levels.tau2)
        self.variance = self.variance + family.excess * fitted**2
        if not family.has_shape and noise.any():
            self.overdispersed(
                lambda rate: 1 + family.information(size, family.finite_link(rate)) * noise
            )
        rates = np.column_stack([family.average(eta + shift, others) for shift in SHIFTS])
        self.levels, self._links = levels, family.finite_link(counts.means(rates, counts.size))

    def _rates(self, levels: Floats, units: Ints | slice = slice(None)) -> Floats:
        """At levels (... x k)."""
        shifts, groups = levels - self.levels.estimate[units], np.arange(len(self._links))[units]
        left = np.searchsorted(SHIFTS[1:-1], shifts)
        first, second = self._links[groups, left], self._links[groups, left + 1]
        share = (shifts - SHIFTS[left]) / np.diff(SHIFTS)[left]
        return self.family.mean(first + share * (second - first))

    def _moments(self, interval: str) -> Floats:
        """The rates' means and variances (2 x k), over the nodes of theta."""
        found, weights = np.empty((2, len(self._links))), self.levels._weights(interval)
        for units, means, variances in self.levels._components(interval):
            rates = self._rates(means + np.multiply.outer(_SCORES, np.sqrt(variances)), units)
            found[:, units] = mixed(*mean_and_variance(_CHANCES / _CHANCES.sum(), rates.T), weights)
        return found

    def estimates(self, interval: str) -> tuple[Floats, Floats]:
        removed = self.spread - self.levels.std_err("plugin") ** 2
        return np.clip(removed / np.maximum(self.spread, 1e-300), 0, 1), self._moments("plugin")[0]

    def marginals(self, alpha: float, interval: str = "corrected") -> Iterator[Marginals]:
        ((part, _, _, *limits),) = self.levels.marginals(alpha, interval)
        yield Marginals(part, *self._moments(interval), *self._rates(np.array(limits)))

    def _below(self, linked: Floats) -> Floats:
        left = np.sum(self._links[:, 1:-1] < linked[:, None], axis=1)
        first, second = (self._links[np.arange(len(left)), knot] for knot in (left, left + 1))
        share = (linked - first) / np.maximum(second - first, 1e-100)
        shifts = SHIFTS[left] + share * np.diff(SHIFTS)[left]
        return self.levels.tails(self.levels.estimate + shifts)[0]

    def draws(
        self, size: int, rng: np.random.Generator, units: Ints | slice = slice(None)
    ) -> Draws:
        for places, levels in self.levels.draws(size, rng, units):
            yield places, self._rates(levels, units)
