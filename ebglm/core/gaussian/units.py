"""The posterior of normal units: normal given tau2, and so a mixture of normals over it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.gaussian.classical import CLASSICAL, Classical
from ebglm.core.mixture import Mixture
from ebglm.core.posterior import Draws, Marginals, UnitPosterior


@dataclass
class GaussianUnits(UnitPosterior):
    """Estimates and variances (m x k) on one design, under a prior fitted at ``tau2`` (m x 1).

    Attributes
    ----------
    beliefs : gives the posterior of the prior, for smooth integrands or for any.
    classical : the other packages' intervals, if the data behind the fit are at hand.
    weight : replaces the normal prior's weights on the units' own estimates.
    widening : from the weights and alpha, a factor on each interval for the error in its variance.
    """

    intervals = ("corrected", *CLASSICAL)

    observed: Floats
    exog: Floats
    variance: Floats
    tau2: Floats
    params: Floats
    beliefs: Callable[[bool], Mixture]
    classical: Classical | None = None
    weight: Floats | None = None
    widening: Callable[[Floats, float], Floats] | None = None

    def __post_init__(self) -> None:
        self.fitted = self.params @ self.exog.T

    @cached_property
    def _mixture(self) -> Mixture:
        return self.beliefs(False)

    def with_beliefs(self, beliefs: Mixture) -> "GaussianUnits":
        return replace(self, beliefs=lambda _: beliefs)

    def _given_tau2(self, mixture: Mixture) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        """In blocks, the shrinkage, the residual and the regression's variance (m x T x n)."""
        for part, fitted, error in mixture.regression(self.exog):
            own = np.minimum(self.variance[:, None, part], 1e300)  # a missing cell's is infinite
            resid = np.subtract(self.observed[:, None, part], fitted, out=fitted)
            yield part, own / (own + mixture.tau2[..., None]), resid, error

    def _components(self, mixture: Mixture) -> Iterator[tuple[slice, Floats, Floats]]:
        """In blocks, the mean and variance (m x T x n) of each estimate less its true effect."""
        for part, shrink, resid, error in self._given_tau2(mixture):
            yield part, shrink * resid, shrink * (mixture.tau2[..., None] + shrink * error)

    def estimates(self, interval: str) -> tuple[Floats, Floats]:
        weight = self.tau2 / (self.tau2 + self.variance) if self.weight is None else self.weight
        return weight, self.fitted + weight * (self.observed - self.fitted)

    def marginals(self, alpha: float, interval: str = "corrected") -> Iterator[Marginals]:
        z = -special.ndtri(alpha / 2)
        if interval == "plugin":
            variance = self.tau2 * (self.variance / (self.tau2 + self.variance))
            mean, half = self.estimates(interval)[1], z * np.sqrt(variance)
            yield Marginals(slice(None), mean, variance, mean - half, mean + half)
            return
        mixture = self.beliefs(True)
        for part, errors, variances in self._components(mixture):
            error, variance = mixture.moments(errors, variances)
            mean, half = self.observed[:, part] - error, z * np.sqrt(variance)
            yield Marginals(part, mean, variance, mean - half, mean + half)

    def table(self, alpha: float, interval: str) -> Floats:
        if interval not in ("corrected", "plugin"):
            return self._classical_table(alpha, interval)
        table = super().table(alpha, interval)
        if self.widening and interval == "corrected":
            weight, estimate, limits = table[2], table[3], table[-2:]
            limits[:] = estimate + (limits - estimate) * self.widening(weight[0], alpha)
        return table

    def _classical_table(self, alpha: float, interval: str) -> Floats:
        if self.classical is None:
            raise ValueError(f'interval="{interval}" is for the fitted units. Use the default.')
        resid = self.observed - self.fitted
        weight, std_err, half = self.classical.interval(interval, alpha, resid)
        estimate = self.fitted + weight * resid
        limits = estimate - half, estimate + half
        return np.array([self.observed, self.fitted, weight, estimate, std_err, *limits])

    @cached_property
    def _stretch(self) -> tuple[Floats, Floats]:
        """A shift and a factor (k) that widen the posterior as they do its 95% interval."""
        if self.widening is None:
            return np.zeros(len(self.exog)), np.ones(len(self.exog))
        (weight,), (estimate,) = self.estimates("corrected")
        factor = self.widening(weight, 0.05)
        return estimate * (1 - factor), factor

    def moments(self) -> tuple[Floats, Floats]:
        (mean, variance), (shift, factor) = super().moments(), self._stretch
        return shift + factor * mean, factor**2 * variance

    def tails(self, threshold: Floats) -> tuple[Floats, Floats]:
        shift, factor = self._stretch
        excess = self.observed[0] - (threshold - shift) / factor
        below, above = np.empty((2, len(excess)))
        for part, errors, variances in self._components(self._mixture):
            gaps = excess[part] - errors
            scores = gaps / np.sqrt(np.maximum(variances, 1e-300))
            below[part] = self._mixture.mean(special.ndtr(-scores))[0]
            above[part] = self._mixture.mean(special.ndtr(scores))[0]
        return below, above

    def deviations(self) -> tuple[Floats, Floats]:
        mixture = self.beliefs(True)
        mean, variance = np.empty((2, len(self.exog)))
        for part, shrink, resid, error in self._given_tau2(mixture):
            variances = shrink * mixture.tau2[..., None] + (1 - shrink) ** 2 * error
            (mean[part],), (variance[part],) = mixture.moments((1 - shrink) * resid, variances)
        return mean, variance * self._stretch[1] ** 2

    def draws(
        self, size: int, rng: np.random.Generator, units: Ints | slice = slice(None)
    ) -> Draws:
        """Draws of tau2, then of the coefficients, then of the effects."""
        nodes, params = self._mixture.draw(size, rng)
        observed, exog = self.observed[0, units], self.exog[units]
        variance, (shift, factor) = self.variance[0, units], self._stretch
        for part in blocks(size, len(exog)):
            tau2 = self._mixture.tau2[0, nodes[part], None]
            shrink = variance / (variance + tau2)
            noise = rng.standard_normal(shrink.shape) * np.sqrt(tau2 * shrink)
            effects = observed + shrink * (params[part] @ exog.T - observed) + noise
            yield part, shift[units] + factor[units] * effects

    def deviation_draws(self, size: int, rng: np.random.Generator) -> Draws:
        nodes, params = self._mixture.draw(size, rng)
        variance, factor = self.variance[0], self._stretch[1]
        for part in blocks(size, len(variance)):
            tau2 = self._mixture.tau2[0, nodes[part], None]
            weight = tau2 / (variance + tau2)
            noise = rng.standard_normal(weight.shape) * np.sqrt(weight * variance)
            yield part, weight * (self.observed[0] - params[part] @ self.exog.T) + factor * noise

    def difference(self, pair: Ints, alpha: float) -> tuple[float, ...]:
        mixture, (shift, factor) = self._mixture, self._stretch
        signs, tau2 = np.array([1.0, -1.0]), mixture.tau2[0, :, None]
        shrink = self.variance[0, pair] / (self.variance[0, pair] + tau2)
        resid = self.observed[0, pair] - mixture.params[0] @ self.exog[pair].T
        means = (shift[pair] + factor[pair] * (self.observed[0, pair] - shrink * resid)) @ signs
        shared = (shrink * factor[pair] * signs) @ self.exog[pair]
        variances = (tau2 * shrink) @ factor[pair] ** 2
        variances += np.sum((shared[:, None] @ mixture.root[0]) ** 2, axis=(1, 2))
        mean, variance = map(
            np.squeeze, mixture.moments(means[None, :, None], variances[None, :, None])
        )
        half = -special.ndtri(alpha / 2) * np.sqrt(variance)
        chance = mixture.weights[0] @ special.ndtr(means / np.sqrt(np.maximum(variances, 1e-300)))
        return tuple(map(float, (mean, np.sqrt(variance), mean - half, mean + half, chance)))
