"""The posterior of each unit's probability or rate, from that of its effect."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.exact.family import CountFamily, RateLikelihood
from ebglm.core.exact.quadrature import NO_SPREAD, mean_and_variance
from ebglm.core.exact.units import ExactUnits, mixed
from ebglm.core.posterior import Draws, Marginals, UnitPosterior, greatest_sd, toward_limit


class RatePosterior(UnitPosterior):
    """Units with ``totals`` of events and size, whose rates have the prior mean ``fitted``.

    ``spread`` is the prior variance on the link's scale.
    """

    signed, far_tails = False, True
    _growth: Floats | float = 1.0

    def __init__(
        self, family: CountFamily, totals: tuple[Floats, Floats], fitted: Floats, spread: Any
    ) -> None:
        self.family, (self.events, size), self.fitted, self.spread = family, totals, fitted, spread
        self.size = np.where(size > 0, size, np.nan)
        self.observed = self.events / self.size
        # At the regression's rate, so that it owes nothing to the unit's own count.
        self._plain_variance = family.variance(fitted) / np.where(size > 0, size, size.max() or 1)
        self.variance = self._plain_variance

    def overdispersed(self, growth: Callable[[Floats], Floats]) -> Self:
        """With more variance in each unit's total: by itself a factor, which follows the rate."""
        own = np.nan_to_num((self.events + 0.5) / (self.size + 1 / self.family.most), nan=0.5)
        self.variance = self.variance + self._plain_variance * (growth(self.fitted) - 1)
        self._growth = self._growth + growth(own) - 1
        return self

    @cached_property
    def tau2(self) -> Floats:
        """The variance of each unit's rate about the regression."""
        family = self.family
        middle = target = family.finite_link(self.fitted)
        for _ in range(3):  # toward the link's value about which the rates average to ``fitted``
            middle = middle + target - family.finite_link(family.average(middle, self.spread))
        mean, square = (family.average(middle, self.spread, power) for power in (1, 2))
        return np.maximum(square - mean**2, 0)

    @abstractmethod
    def _below(self, linked: Floats) -> Floats:
        """The chance that the link of each unit's rate is below a value."""

    def tails(self, threshold: Floats) -> tuple[Floats, Floats]:
        threshold = np.broadcast_to(threshold, self.fitted.shape)
        below = self._below(self.family.finite_link(threshold))
        below = np.where(threshold <= 0, 0, np.where(threshold >= self.family.most, 1, below))
        return below, 1 - below

    def moments(self) -> tuple[Floats, Floats]:
        """An sd is cut to `greatest_sd`, and the mean's distance from the median in proportion."""
        mean, variance, lower, upper = self._whole_marginals(0.05)
        kept = np.minimum((greatest_sd(lower, upper) + 1e-300) / (variance**0.5 + 1e-300), 1)
        if (kept < 1).any():
            median = self._whole_marginals(0.999)[2:].mean(axis=0)
            mean = median + kept * (mean - median)
        return mean, kept**2 * variance

    def _whole_marginals(self, alpha: float) -> Floats:
        return np.hstack([np.vstack(block[1:]) for block in self.marginals(alpha)])

    def own_limits(self, alpha: float) -> tuple[Floats, Floats]:
        events, size = self.events / self._growth, self.size / self._growth
        lower, upper = self.family.own_limits(events, size, alpha)
        return lower + 0 * self.size, upper

    def table(self, alpha: float, interval: str) -> Floats:
        table = super().table(alpha, interval)
        if interval == "corrected":
            limits = zip(table[-2:], (0.0, self.family.most), strict=True)
            length = table[-1] - table[-2]
            table[-2:] = [toward_limit(end, at, self.observed == at, length) for end, at in limits]
        return table


class ExactRates(RatePosterior):
    """Units with one effect each."""

    def __init__(self, effects: ExactUnits, totals: tuple[Floats, Floats], fitted: Floats) -> None:
        self.effects, self.likelihood = effects, cast(RateLikelihood, effects.likelihood)
        super().__init__(self.likelihood.family, totals, fitted, effects.tau2)

    def _rates(self, units: RateLikelihood, x: Floats) -> Floats:
        return self.family.mean(units.linked_rate(x))

    def estimates(self, interval: str) -> tuple[Floats, Floats]:
        effects = self.effects
        if effects.tau2 < NO_SPREAD:
            return np.zeros_like(self.fitted), self.fitted
        variance, mean = np.empty((2, len(self.fitted), 1))
        for part, units, densities in effects.densities(effects.priors("plugin")):
            variance[part] = densities.moments()[1]
            mean[part] = mean_and_variance(densities.weights, self._rates(units, densities.x))[0]
        estimate = np.where(self.likelihood.informative, mean[:, 0], self.fitted)
        return effects.weight(variance[:, 0]), estimate

    def marginals(self, alpha: float, interval: str = "corrected") -> Iterator[Marginals]:
        if interval == "plugin" and self.effects.tau2 < NO_SPREAD:
            yield Marginals(slice(None), self.fitted, 0 * self.fitted, self.fitted, self.fitted)
            return
        priors, levels = self.effects.priors(interval), np.array([alpha / 2, 1 - alpha / 2])
        for part, units, densities in self.effects.densities(priors):
            moments = mean_and_variance(densities.weights, self._rates(units, densities.x))
            limits = densities.quantiles(priors.weights, levels) - units.centre[:, None]
            yield Marginals(part, *mixed(*moments, priors.weights), *self._rates(units, limits).T)

    def _below(self, linked: Floats) -> Floats:
        effects = np.empty(len(linked))
        for part in blocks(len(effects), cells=2**13):
            units = self.likelihood.take(part)
            effects[part] = units.centre + units.locate(linked[part])
        return self.effects.tails(effects)[0]

    def draws(
        self, size: int, rng: np.random.Generator, units: Ints | slice = slice(None)
    ) -> Draws:
        some = self.likelihood.take(units)
        for places, effects in self.effects.draws(size, rng, units):
            yield places, self._rates(some, (effects - some.centre).T).T
