"""The posterior of units with an exact likelihood, with the prior integrated out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.exact.likelihood import UnitLikelihood
from ebglm.core.exact.quadrature import NO_SPREAD, NODES, Densities, marginal
from ebglm.core.mixture import Mixture
from ebglm.core.posterior import SCORES, Draws, Marginals, UnitPosterior, at_scores
from ebglm.progress import progress

LEAST_WEIGHT = 1e-6  # of a node of tau2 that is worth its cost


class Priors(NamedTuple):
    """Each unit's normal prior at each node (k x T). ``error`` is its regression's variance.

    The prior is then multiplied by exp(``tilt`` x effect).
    """

    mean: Floats
    error: Floats
    tau2: Floats
    weights: Floats
    tilt: Floats

    def tilted(self, units: Any, nodes: Any = slice(None)) -> tuple[Floats, Floats]:
        """The mean and the variance of the prior of some units' effects."""
        spread = np.maximum(self.tau2[nodes] + self.error[units, nodes], NO_SPREAD)
        return self.mean[units, nodes] + spread * self.tilt[units, nodes], spread


class Split(NamedTuple):
    """A deviation is ``shift + own * (effect - prior mean)`` plus an error of variance ``left``."""

    shift: Floats | float
    own: Floats
    left: Floats


@dataclass
class ExactUnits(UnitPosterior):
    """Units under a prior fitted at ``tau2``. ``seen`` is the share of each that that fit had."""

    likelihood: UnitLikelihood
    exog: Floats
    tau2: float
    params: Floats
    beliefs: Callable[[], Mixture]
    seen: bool | Floats

    def __post_init__(self) -> None:
        self.observed, self.variance = self.likelihood.centre, self.likelihood.variance
        self.fitted = self.exog @ self.params
        mean = self.fitted[:, None]
        self._fitted_prior = Priors(mean, 0 * mean, np.array([self.tau2]), np.ones(1), 0 * mean)

    @cached_property
    def _mixture(self) -> Mixture:
        return self.beliefs().above(LEAST_WEIGHT)

    @cached_property
    def _priors(self) -> Priors:
        """Given tau2, the other units' evidence on a unit's regression is taken as normal.

        For a unit that was seen, that is the regression's posterior less the unit's own part.
        Jeffreys' prior for the coefficients then adds half its leverage in events, as in Firth's
        method. A flat prior would put the upper limits of small counts too low when units are few.
        """
        tau2, weights = self._mixture.tau2[0], self._mixture.weights[0]
        parts = [(mean[0].T, error[0].T) for _, mean, error in self._mixture.regression(self.exog)]
        mean, error = (np.vstack(pieces) for pieces in zip(*parts, strict=True))
        tilt = np.zeros_like(mean)
        if np.any(self.seen):
            pull, bend = marginal(self.likelihood, mean, tau2)[1:3] * np.reshape(self.seen, (-1, 1))
            tilt = np.minimum(-error * bend, 1) * np.reshape(self.likelihood.skew, (-1, 1)) / 2
            # A unit that alone determines a coefficient gets a flat prior from the rest.
            error = error / np.maximum(1 + error * bend, 1e-7)
            mean = mean - pull * error
        return Priors(mean, error, tau2, weights, tilt)

    def with_beliefs(self, beliefs: Mixture) -> "ExactUnits":
        return replace(self, beliefs=lambda: beliefs)

    def priors(self, interval: str) -> Priors:
        return self._priors if interval == "corrected" else self._fitted_prior

    def densities(self, priors: Priors) -> Iterator[tuple[slice, Any, Densities]]:
        """Blocks of the units: their places, their likelihood and their posteriors."""
        parts = list(blocks(len(self.exog), NODES * len(priors.tau2), cells=2**17))
        for part in progress(parts, "Each unit's posterior"):
            some = self.likelihood.take(part)
            yield part, some, Densities.of(some, *priors.tilted(part))

    def estimates(self, interval: str) -> tuple[Floats, Floats]:
        """The weight is the share of the prior's variance that the unit's data remove."""
        if self.tau2 < NO_SPREAD:
            return np.zeros_like(self.fitted), self.fitted
        moments = [densities.moments() for *_, densities in self.densities(self._fitted_prior)]
        mean, variance = np.concatenate(moments, axis=1)[..., 0]
        return self.weight(variance), mean

    def weight(self, variance: Floats) -> Floats:
        """From each unit's posterior variance under the fitted prior."""
        return np.clip(1 - variance / max(self.tau2, 1e-300), 0, 1) * self.likelihood.informative

    def marginals(self, alpha: float, interval: str = "corrected") -> Iterator[Marginals]:
        if interval == "plugin" and self.tau2 < NO_SPREAD:
            yield Marginals(slice(None), self.fitted, 0 * self.fitted, self.fitted, self.fitted)
            return
        priors = self.priors(interval)
        for part, _, densities in self.densities(priors):
            limits = densities.quantiles(priors.weights, np.array([alpha / 2, 1 - alpha / 2]))
            means, variances = densities.moments()
            yield Marginals(part, *mixed(means, variances, priors.weights), *limits.T)

    def tails(self, threshold: Floats) -> tuple[Floats, Floats]:
        below, threshold = np.empty(len(self.exog)), np.broadcast_to(threshold, len(self.exog))
        for part, _, densities in self.densities(self._priors):
            below[part] = densities.cdf(self._priors.weights, threshold[part])
        return below, 1 - below

    def deviations(self) -> tuple[Floats, Floats]:
        return self.deviation_limits(0.05)[:2]

    def _split(self, part: slice) -> Split:
        """Given its effect, a unit's distance from its prior mean is split by the two variances."""
        tau2, error = self._priors.tau2, self._priors.error[part]
        own = tau2 / np.maximum(tau2 + error, NO_SPREAD)
        return Split(0.0, own, own * error)

    def deviation_limits(self, alpha: float) -> tuple[Floats, Floats, Floats, Floats]:
        """The posterior mean, variance and limits of each effect less its regression.

        The limits are as lopsided as the effect's, so far as the deviation's error is the effect's.
        """
        priors, found = self._priors, np.empty((4, len(self.exog)))
        levels = np.array([alpha / 2, 1 - alpha / 2])
        for part, _, densities in self.densities(priors):
            means, variances = densities.moments()
            shift, own, left = self._split(part)
            means_less = shift + own * (means - priors.mean[part])
            mean, variance = mixed(means_less, own**2 * variances + left, priors.weights)
            centre, spread = mixed(means, variances, priors.weights)
            scores = (densities.quantiles(priors.weights, levels).T - centre) / np.sqrt(spread)
            share = np.clip(1 - left @ priors.weights / (variance + 1e-300), 0, 1) ** 1.5
            scores = share * scores + (1 - share) * special.ndtri(levels)[:, None]
            found[:, part] = mean, variance, *(mean + np.sqrt(variance) * scores)
        return found[0], found[1], found[2], found[3]

    def draws(
        self, size: int, rng: np.random.Generator, units: Ints | slice = slice(None)
    ) -> Draws:
        """Given tau2 each unit's law is exact, and their shared regression is a normal copula."""
        mixture, priors, likelihood = self._mixture, self._priors, self.likelihood.take(units)
        nodes = rng.choice(len(priors.weights), size, p=priors.weights)
        for node in progress(np.unique(nodes).tolist(), "Drawing at each tau2"):
            error, tau2 = priors.error[units, node], priors.tau2[node]
            mean, spread = priors.tilted(units, node)
            quantiles, variance = _tabulate(likelihood, mean, spread)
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


def mixed(means: Floats, variances: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of a mixture over the nodes (k x T)."""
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
