"""The posterior of each unit's random effects, as a normal distribution under each prior.

Given the prior its moments are exact. Their mixture over the priors allows for its error.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.exact.grouped import GroupedRegression
from ebglm.core.exact.panel_posterior import Conditional
from ebglm.core.mixture import Mixture


class PriorNodes(NamedTuple):
    """A posterior of the coefficients, with a factor of the effects' covariance at each node."""

    mixture: Mixture
    factor: Floats  # T x q x q

    @classmethod
    def at(cls, params: Floats, root: Floats, factor: Floats) -> "PriorNodes":
        """One prior, and coefficients with this root of their covariance."""
        one = np.ones((1, 1))
        return cls(Mixture(one, one, params[None, None], root[None, None]), factor[None])

    def spread(self, random: Floats) -> Floats:
        """The variance (T x n) of the effects at rows with these columns (n x q)."""
        return np.sum((random @ self.factor) ** 2, axis=2)


@dataclass(frozen=True)
class UnitQuantities:
    """r quantities in each of k units, given each of T priors.

    ``loading`` (k x T x r x p) is on the standard normal errors of the coefficients, and
    ``covariance`` (k x T x r x r) is what remains given those.
    """

    mixture: Mixture
    mean: Floats
    covariance: Floats
    loading: Floats

    def combinations(
        self, units: Ints, exog: Floats, random: Floats
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """In blocks of n rows, the mean and variance (T x n) of exog @ params + random @ these."""
        params, root = self.mixture.params[0], self.mixture.root[0]
        for part in blocks(len(units), self.loading[0].size, cells=2**18):
            own, z = units[part], random[part]
            mean = params @ exog[part].T + np.einsum("ntr,nr->tn", self.mean[own], z)
            shared = exog[part] @ root + np.einsum("ntrp,nr->tnp", self.loading[own], z)
            alone = np.einsum("ntrs,nr,ns->tn", self.covariance[own], z, z)
            yield part, mean, np.maximum(alone, 0) + np.sum(shared**2, axis=2)

    def table(self, units: Ints, exog: Floats, random: Floats, alpha: float) -> Floats:
        """The posterior mean, variance and central limits (4 x n) of those combinations."""
        table = np.empty((4, len(units)))
        for part, mean, variance in self.combinations(units, exog, random):
            table[:2, part] = np.vstack(self.mixture.moments(mean[None], variance[None]))
            table[2:, part] = self.mixture.limits(mean[None], np.sqrt(variance[None]), alpha)
        return table


class EffectPosteriors(NamedTuple):
    """The units' effects, the link of their overall rates, and the rates' own means (k x T)."""

    effects: UnitQuantities
    linked_rates: UnitQuantities
    rates: Floats


def effect_posteriors(regression: GroupedRegression, priors: PriorNodes) -> EffectPosteriors:
    """One pass over the rows for each prior."""
    mixture, k, q = priors.mixture, regression.counts.k, priors.factor.shape[1]
    params, root = mixture.params[0], mixture.root[0]
    count, p = params.shape
    effects, linked = (
        UnitQuantities(mixture, *(np.empty((k, count, r, *more)) for more in ((), (r,), (p,))))
        for r in (q, 1)
    )
    rates = np.empty((k, count))
    for part, posterior in regression.posteriors(params, priors.factor):
        units = posterior.panel.units
        own_rates, rates[units, part] = posterior.rates()
        found: list[Conditional] = [posterior.effects(priors.factor[part]), own_rates]
        for whole, (mean, covariance, slope) in zip((effects, linked), found, strict=True):
            whole.mean[units, part], whole.covariance[units, part] = mean, covariance
            whole.loading[units, part] = slope @ root[part]
    return EffectPosteriors(effects, linked, rates)
