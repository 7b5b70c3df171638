"""Normal components of a prior, and what each makes of each unit. Arrays are J x n."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.flexible.base import ErrorLaw
from ebglm.core.flexible.quantiles import Normals, total


class Update(NamedTuple):
    """Each unit's likelihood under each component, up to a factor, and its posterior there.

    ``shrink`` is the weight on the component's mean, and ``precision`` that of the estimate about
    it.
    """

    likelihood: Floats
    mean: Floats
    variance: Floats
    shrink: Floats
    precision: Floats


def relative_scale(variance: Floats, power: float) -> Floats:
    """Each unit's scale of effects, over that of one with a standard error of 1."""
    return np.clip(variance, 1e-12, 1e12) ** (power / 2)


class Spreads(NamedTuple):
    """The components' variances. One part follows the true standard error to some ``power``."""

    scaled: Floats
    fixed: Floats
    power: float

    def at(self, variance: Floats) -> Floats:
        scale = relative_scale(variance, self.power) if self.power else 1.0
        return self.scaled * scale**2 + self.fixed


def update(observed: Floats, means: Floats, prior: Spreads, errors: ErrorLaw) -> Update:
    """Under t errors the posterior is given by its moments, averaged over the true variance."""
    resid, (own, weights) = observed - means, errors.nodes()
    variances = prior.at(own[-1])
    squares, precision = resid * resid, 1 / (variances + own[-1])
    exponent = squares * precision
    least = exponent.min(axis=0)  # so that a unit far from every component does not underflow
    if errors.df is None:
        exponent -= least
        exponent *= -0.5
        likelihood, shrink = np.exp(exponent, out=exponent), own * precision
        likelihood *= np.sqrt(precision, out=squares)
        resid *= shrink
        return Update(likelihood, observed - resid, variances * shrink, shrink, precision)
    likelihood, first, second, within, precision = np.zeros((5, *resid.shape))
    likelihood += 1e-300
    for variance, weight in zip(own, weights, strict=True):
        variances = prior.at(variance)
        given = 1 / (variances + variance)
        term = np.exp(0.5 * (least - squares * given)) * np.sqrt(given) * weight
        likelihood += term
        term *= given
        precision += term
        term *= variance
        first += term
        second += term * (variance * given)
        within += term * variances
    shrink = first / likelihood
    variance = within / likelihood + squares * np.maximum(second / likelihood - shrink**2, 0)
    return Update(likelihood, observed - shrink * resid, variance, shrink, precision / likelihood)


def chances(weights: Floats, likelihood: Floats) -> Floats:
    """The chance that each unit came from each component, given the prior's weights (J)."""
    joint = weights[:, None] * likelihood
    return np.divide(joint, joint.sum(axis=0), out=joint)


@dataclass(frozen=True)
class SpikedMixture:
    """For each of n units, a mass ``zero`` at 0 and normals with the other ``weights``."""

    zero: Floats
    weights: Floats
    means: Floats
    sd: Floats

    def moments(self) -> tuple[Floats, Floats]:
        mean = total(self.weights, self.means)
        spread = total(self.weights, (self.means - mean) ** 2 + self.sd**2)
        return mean, spread + self.zero * mean**2

    def tails(self, threshold: Floats) -> tuple[Floats, Floats, Floats]:
        """The chances of lying below, above and at a threshold, each to full relative precision."""
        scores = (threshold - self.means) / self.sd
        under = self.weights * (scores > 0)  # of the components whose mean is below the threshold
        over, beyond = self.weights - under, special.ndtr(-np.abs(scores))
        crossing = total(over, beyond) - total(under, beyond)
        below, above = under.sum(axis=0) + crossing, over.sum(axis=0) - crossing
        zero = self.zero
        return (
            below + zero * (threshold > 0),
            above + zero * (threshold < 0),
            zero * (threshold == 0),
        )

    def limits(self, alpha: float) -> tuple[Floats, Floats]:
        """The central interval. A limit is exactly 0 if the mass there holds it."""
        mass = self.weights.sum(axis=0)
        normals = Normals(self.weights / mass, self.means, self.sd)
        limits = np.zeros((2, len(mass)))
        for limit, side in zip(limits, (1, -1), strict=True):
            outside = mass * normals.cdf(-normals.centre / normals.scale, side)[0]  # beyond zero
            tail = np.where(alpha / 2 > outside, alpha / 2 - self.zero, alpha / 2)
            sought = np.flatnonzero((alpha / 2 <= outside) | (tail > outside))
            if sought.size:
                limit[sought] = normals.quantile(tail[sought] / mass[sought], side, sought)
        return limits[0], limits[1]

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Independent draws (size x n)."""
        count, n = self.means.shape
        units = np.arange(n)[:, None]
        ends = np.cumsum(np.vstack([self.weights, self.zero]).T, axis=1) + units
        places = np.searchsorted(ends.ravel(), rng.random((n, size)) + units) - units * (count + 1)
        chosen = np.clip(places, 0, count - 1), units
        values = self.means[chosen] + self.sd[chosen] * rng.standard_normal((n, size))
        return np.where(places == count, 0, values).T
