"""The posterior of units with an exact likelihood, with the prior integrated out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.exact.likelihood import UnitLikelihood
from ebglm.core.exact.quadrature import NO_SPREAD, NODES, Densities, marginal
from ebglm.core.mixture import Mixture
from ebglm.core.posterior import SCORES, Marginals, UnitPosterior, at_scores
from ebglm.progress import progress

LEAST_WEIGHT = 1e-6  # of a node of tau2 that is worth its cost


class Priors(NamedTuple):
    """Each unit's normal prior at each node (k x T). ``error`` is its regression's variance."""

    mean: Floats
    error: Floats
    tau2: Floats
    weights: Floats


@dataclass
class ExactUnits(UnitPosterior):
    """Units under a prior fitted at ``tau2``. ``seen`` says whether they were part of that fit."""

    likelihood: UnitLikelihood
    exog: Floats
    tau2: float
    params: Floats
    beliefs: Callable[[], Mixture]
    seen: bool

    def __post_init__(self) -> None:
        self.observed, self.variance = self.likelihood.centre, self.likelihood.variance
        self.fitted = self.exog @ self.params

    @cached_property
    def _mixture(self) -> Mixture:
        return self.beliefs().above(LEAST_WEIGHT)

    @cached_property
    def _priors(self) -> Priors:
        """Given tau2, the other units' evidence on a unit's regression is taken as normal.

        For a unit that was seen, that is the regression's posterior less the unit's own part.
        """
        tau2, weights = self._mixture.tau2[0], self._mixture.weights[0]
        parts = [(mean[0].T, error[0].T) for _, mean, error in self._mixture.regression(self.exog)]
        mean, error = (np.vstack(pieces) for pieces in zip(*parts, strict=True))
        if self.seen:
            _, pull, bend, _, _ = marginal(self.likelihood, mean, tau2)
            # A unit that alone determines a coefficient gets a flat prior from the rest.
            error = error / np.maximum(1 + error * bend, 1e-7)
            mean = mean - pull * error
        return Priors(mean, error, tau2, weights)

    @property
    def _fitted_prior(self) -> Priors:
        mean = self.fitted[:, None]
        return Priors(mean, 0 * mean, np.array([self.tau2]), np.ones(1))

    def _densities(self, priors: Priors) -> Iterator[tuple[slice, Densities]]:
        parts = list(blocks(len(self.exog), NODES * len(priors.tau2), cells=2**17))
        for part in progress(parts, "Each unit's posterior"):
            spread = np.maximum(priors.tau2 + priors.error[part], NO_SPREAD)
            yield part, Densities.of(self.likelihood.take(part), priors.mean[part], spread)

    def estimates(self, interval: str) -> tuple[Floats, Floats]:
        """The weight is the share of the prior's variance that the unit's data remove."""
        if self.tau2 < NO_SPREAD:
            return np.zeros_like(self.fitted), self.fitted
        moments = [densities.moments() for _, densities in self._densities(self._fitted_prior)]
        mean, variance = np.concatenate(moments, axis=1)[..., 0]
        return np.clip(1 - variance / self.tau2, 0, 1) * self.likelihood.informative, mean

    def marginals(self, alpha: float, interval: str = "corrected") -> Iterator[Marginals]:
        if interval == "plugin" and self.tau2 < NO_SPREAD:
            yield Marginals(slice(None), self.fitted, 0 * self.fitted, self.fitted, self.fitted)
            return
        priors = self._priors if interval == "corrected" else self._fitted_prior
        for part, densities in self._densities(priors):
            limits = densities.quantiles(priors.weights, np.array([alpha / 2, 1 - alpha / 2]))
            means, variances = densities.moments()
            yield Marginals(part, *_mixed(means, variances, priors.weights), *limits.T)

    def tails(self, threshold: Floats) -> tuple[Floats, Floats]:
        below, threshold = np.empty(len(self.exog)), np.broadcast_to(threshold, len(self.exog))
        for part, densities in self._densities(self._priors):
            below[part] = densities.cdf(self._priors.weights, threshold[part])
        return below, 1 - below

    def deviations(self) -> tuple[Floats, Floats]:
        """Given its effect, a unit's distance from its prior mean is split by the two variances."""
        priors, found = self._priors, np.empty((2, len(self.exog)))
        for part, densities in self._densities(priors):
            mean, variance = densities.moments()
            own = priors.tau2 / np.maximum(priors.tau2 + priors.error[part], NO_SPREAD)
            variances = own**2 * variance + own * priors.error[part]
            found[:, part] = _mixed(own * (mean - priors.mean[part]), variances, priors.weights)
        return found[0], found[1]

    def draws(
        self, size: int, rng: np.random.Generator, units: Ints | slice = slice(None)
    ) -> Iterator[tuple[Any, Floats]]:
        """Given tau2 each unit's law is exact, and their shared regression is a normal copula."""
        mixture, priors, likelihood = self._mixture, self._priors, self.likelihood.take(units)
        nodes = rng.choice(len(priors.weights), size, p=priors.weights)
        for node in progress(np.unique(nodes).tolist(), "Drawing at each tau2"):
            error, tau2 = priors.error[units, node], priors.tau2[node]
            spread = np.maximum(tau2 + error, NO_SPREAD)
            quantiles, variance = _tabulate(likelihood, priors.mean[units, node], spread)
            shared = variance * error / spread
            correlation = np.sqrt(shared / (shared + tau2 + 1e-300))
            directions = self.exog[units] @ mixture.root[0, node]
            lengths = np.maximum(np.linalg.norm(directions, axis=1), 1e-300)
            loadings = directions.T * (correlation / lengths)
            places = np.flatnonzero(nodes == node)
            for part in blocks(len(places), len(spread)):
                count = part.stop - part.start
                z = rng.standard_normal((count, len(loadings))) @ loadings
                z += rng.standard_normal(z.shape) * np.sqrt(1 - correlation**2)
                yield places[part], at_scores(quantiles, z)


def _mixed(means: Floats, variances: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = means @ weights
    return mean, (variances + (means - mean[:, None]) ** 2) @ weights


def _tabulate(likelihood: UnitLikelihood, mean: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """Each unit's posterior quantiles at `SCORES`, and its variance, under one normal prior."""
    quantiles, variance = np.empty((len(mean), len(SCORES))), np.empty(len(mean))
    for part in blocks(len(mean), NODES + len(SCORES)):
        densities = Densities.of(likelihood.take(part), mean[part, None], spread[part, None])
        quantiles[part] = densities.quantiles(np.ones(1), special.ndtr(SCORES))
        variance[part] = densities.moments()[1][:, 0]
    return quantiles, variance
