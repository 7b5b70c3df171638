"""The posterior of the overall rate of units that have several effects."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.exact.effects import EffectPosteriors
from ebglm.core.exact.family import CountFamily
from ebglm.core.exact.quadrature import mean_and_variance
from ebglm.core.exact.rates import RatePosterior
from ebglm.core.exact.units import mixed
from ebglm.core.posterior import Draws, Marginals

_SCORES, _CHANCES = special.roots_hermitenorm(11)


class SlopeRates(RatePosterior):
    """Given the prior, the link of a unit's rate is taken as normal, with its exact moments.

    ``under`` gives the posteriors for an interval, and ``spread`` is about the prior variance of
    each unit's linked rate.
    """

    def __init__(
        self,
        family: CountFamily,
        totals: tuple[Floats, Floats],
        fitted: Floats,
        spread: Floats,
        under: Callable[[str], EffectPosteriors],
    ) -> None:
        super().__init__(family, totals, fitted, spread)
        self._under, self._seen = under, totals[1] > 0

    def _normals(self, interval: str) -> tuple[Any, Floats, Floats]:
        """The mixture over the priors, and each unit's mean and sd under each (k x T)."""
        found = self._under(interval).linked_rates
        variance = found.covariance[..., 0, 0] + np.sum(found.loading[:, :, 0] ** 2, axis=2)
        return found.mixture, found.mean[..., 0], np.sqrt(np.maximum(variance, 1e-24))

    def estimates(self, interval: str) -> tuple[Floats, Floats]:
        variance = self._normals("plugin")[2][:, 0] ** 2
        weight = np.clip(1 - variance / np.maximum(self.spread, 1e-24), 0, 1) * self._seen
        return weight, np.where(self._seen, self._under("plugin").rates[:, 0], self.fitted)

    def marginals(self, alpha: float, interval: str = "corrected") -> Iterator[Marginals]:
        mixture, mean, sd = self._normals(interval)
        for part in blocks(len(mean), mean.shape[1] * len(_SCORES)):
            rates = self.family.mean(mean[part, :, None] + sd[part, :, None] * _SCORES)
            moments = mean_and_variance(_CHANCES / _CHANCES.sum(), rates)
            limits = self.family.mean(mixture.limits(mean[part].T[None], sd[part].T[None], alpha))
            yield Marginals(part, *mixed(*moments, mixture.weights[0]), *limits)

    def _below(self, linked: Floats) -> Floats:
        mixture, mean, sd = self._normals("corrected")
        return special.ndtr((linked[:, None] - mean) / sd) @ mixture.weights[0]

    def draws(
        self, size: int, rng: np.random.Generator, units: Ints | slice = slice(None)
    ) -> Draws:
        found = self._under("corrected").linked_rates
        mean, loading = found.mean[units, :, 0], found.loading[units, :, 0]
        sd = np.sqrt(np.maximum(found.covariance[units, :, 0, 0], 0))
        nodes = rng.choice(mean.shape[1], size, p=found.mixture.weights[0])
        for node in np.unique(nodes):
            places = np.flatnonzero(nodes == node)
            for part in blocks(len(places), len(mean)):
                count = part.stop - part.start
                linked = rng.standard_normal((count, loading.shape[2])) @ loading[:, node].T
                linked += mean[:, node] + sd[:, node] * rng.standard_normal(linked.shape)
                yield places[part], self.family.mean(linked)
