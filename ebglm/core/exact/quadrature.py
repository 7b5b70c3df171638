"""Integrals of each unit's likelihood against normal densities.

A count of zero under a wide prior gives half a bell curve with a sharp edge, which defeats
Gauss-Hermite rules. So the rule is the trapezoid in u = asinh(x / width), between the points where
the integrand has fallen by exp(-22): its nodes crowd at the unit's centre, where any edge lies.
Narrow posteriors are close to normal, and for them a shorter Gauss-Hermite rule does as well.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Floats, blocks
from ebglm.core.exact.likelihood import UnitLikelihood
from ebglm.core.roots import solve

NO_SPREAD = 1e-13  # a smaller tau2 counts as 0
NODES, _DROP, _WIDTH, _WALL = 30, 22.0, 2.0, 6.0
# Gauss-Hermite rules of so many nodes err by under 2e-6 up to these posterior standard deviations.
_HERMITE_SD = {5: 0.01, 7: 0.1, 9: 0.2, 13: 0.3, 17: 0.4, 21: 0.5}
_GRID = np.arange(NODES, dtype=float)
# From the weights at the nodes to the distribution function there, by integrating sinc functions.
_CUMULATE = 0.5 + special.sici(np.pi * (_GRID - _GRID[:, None]))[0] / np.pi


class Rule(NamedTuple):
    """Nodes x for each unit under each prior (k x m x N), and the logs of their weights.

    A unit's marginal likelihood is the sum of the weights times its likelihood at the nodes.
    """

    x: Floats
    log_weights: Floats

    def posterior(self, loglike: Floats) -> tuple[Floats, Floats]:
        """The posterior's chances at the nodes, and the log marginal likelihood (k x m)."""
        logs = loglike + self.log_weights
        top = logs.max(axis=-1, keepdims=True)
        chances = np.exp(logs - top)
        total = chances.sum(axis=-1, keepdims=True)
        return chances / total, (top + np.log(total))[..., 0]


class _Peaks(NamedTuple):
    """Each unit's normal priors for x, and its posterior's peak under them (k x m x 1)."""

    mean: Floats
    tau2: Floats
    mode: Floats
    height: Floats
    precision: Floats
    edge: Floats

    @classmethod
    def of(cls, units: UnitLikelihood, mean: Floats, tau2: Floats) -> "_Peaks":
        mean, tau2 = (mean - units.centre[:, None])[..., None], tau2[..., None]
        return cls(mean, tau2, *units.peak(mean, tau2), units.edge[:, None, None])

    def log_prior(self, x: Floats) -> Floats:
        return (x - self.mean) ** 2 * (-0.5 / self.tau2) - np.log(2 * np.pi * self.tau2) / 2


def _spaced(first: Floats, step: Floats, places: Floats) -> Floats:
    """first + step x places, stored node by node, so that sums over nodes are quick."""
    return np.moveaxis(first[..., 0] + np.multiply.outer(places, step[..., 0]), 0, -1)


@cache
def hermite(count: int) -> tuple[Floats, Floats]:
    """Gauss-Hermite nodes, and the logs of their weights for an integral with no normal factor."""
    z, weights = special.roots_hermitenorm(count)
    return z, np.log(weights) + z**2 / 2


def _trapezoid(units: UnitLikelihood, peaks: _Peaks) -> tuple[Rule, Floats, Floats]:
    """The rule that suits any posterior, with u at its first node and its step in u."""
    mean, tau2, mode, height, precision, edge = peaks
    ends = mode + np.sqrt(2 * _DROP / precision) * np.array([-1, 1])
    # Far up an exponential wall, Newton's method would come down by only 1 a step.
    ends = np.clip(ends, np.minimum(mode, 0) - _WALL * edge, np.maximum(mode, 0) + _WALL * edge)
    # On a concave curve every Newton step lands outside the limit, so stopping early is safe.
    for _ in range(40):
        value, slope = units.loglike(ends)
        value = value - height - (ends - mode) * (ends + mode - 2 * mean) / (2 * tau2)
        ends = ends - (value + _DROP) / (slope - (ends - mean) / tau2)
        if (np.abs(value + 1.5 * _DROP) < _DROP).all():
            break
    width = _WIDTH * edge
    start, stop = np.split(np.arcsinh(ends / width), 2, axis=-1)
    step = (stop - start) / (NODES - 1)
    x = width * np.sinh(_spaced(start, step, _GRID))
    log_widths = np.log(width**2 + x * x) / 2 + np.log(step)
    return Rule(x, log_widths + peaks.log_prior(x)), start[..., 0], step[..., 0]


def _quickest(units: UnitLikelihood, peaks: _Peaks) -> Rule:
    widest = np.min(peaks.precision * peaks.edge**2) ** -0.5
    for count, most in _HERMITE_SD.items():
        if widest < most:
            (z, log_weights), sd = hermite(count), peaks.precision**-0.5
            x = _spaced(peaks.mode, sd, z)
            return Rule(x, peaks.log_prior(x) + np.log(sd) + log_weights)
    return _trapezoid(units, peaks)[0]


def adapted_rule(units: UnitLikelihood, mean: Floats, tau2: Floats) -> Rule:
    """The quickest accurate rule for the priors N(mean[i, j], tau2[i, j]) of unit i."""
    return _quickest(units, _Peaks.of(units, mean, tau2))


@dataclass(frozen=True)
class Densities:
    """Posteriors of k units under m priors each; the node is the last axis."""

    centre: Floats
    width: Floats
    start: Floats  # u at the first node
    step: Floats
    x: Floats
    weights: Floats  # summing to 1

    @classmethod
    def of(cls, units: UnitLikelihood, mean: Floats, tau2: Floats) -> "Densities":
        """Unit i has the prior N(mean[i, j], tau2[i, j]) in its posterior j."""
        peaks = _Peaks.of(units, mean, tau2)
        rule, start, step = _trapezoid(units, peaks)
        return cls(
            units.centre,
            _WIDTH * peaks.edge[:, 0, 0],
            start,
            step,
            rule.x,
            rule.posterior(units.loglike(rule.x, 0)[0])[0],
        )

    def moments(self) -> Floats:
        """The means and the variances (2 x k x m) of the effects."""
        mean, variance = mean_and_variance(self.weights, self.x)
        return np.array([self.centre[:, None] + mean, variance])

    @cached_property
    def _by_node(self) -> tuple[Floats, Floats]:
        """The distribution function and the weights, with a row for each node."""
        weights = np.moveaxis(self.weights, -1, 0).reshape(NODES, -1)
        return _CUMULATE.T @ weights, np.ascontiguousarray(weights)

    def _mixture(self, shares: Floats, u: Floats) -> tuple[Floats, Floats]:
        """At u (k x n), a mixture's distribution function, a cubic between nodes, and its slope."""
        start, step = self.start[:, None], self.step[:, None]
        wanted = (u[..., None] - start) / step
        place = np.clip(wanted, 0, NODES - 1 - 1e-9)
        (below, weights), whole = self._by_node, place.astype(np.intp)
        t, node = place - whole, whole * start.size + np.arange(start.size).reshape(start.shape)
        left = below.take(node)
        rise = below.take(node + start.size) - left
        early, late = weights.take(node) - rise, weights.take(node + start.size) - rise
        bulge = (1 - t) * early - t * late
        slope = (rise + (1 - 2 * t) * bulge - t * (1 - t) * (early + late)) * (place == wanted)
        return _expect(left + t * (rise + (1 - t) * bulge), shares), _expect(slope / step, shares)

    def cdf(self, shares: Floats, effects: Floats) -> Floats:
        """The chance that each effect is below a value, in the mixture with these weights (m)."""
        u = np.arcsinh((effects - self.centre) / self.width)
        return np.clip(self._mixture(shares, u[:, None])[0][:, 0], 0, 1)

    def quantiles(self, shares: Floats, levels: Floats) -> Floats:
        """The same mixture's quantiles (k x levels)."""

        def shortfall(u: Floats) -> tuple[Floats, Floats]:
            below, slope = self._mixture(shares, u)
            return levels - below, -slope

        span = (NODES - 1) * self.step
        low, high = self.start.min(axis=1)[:, None], (self.start + span).max(axis=1)[:, None]
        # The nodes span about 13 standard deviations.
        guess = self.start[:, None] + span[:, None] * (0.5 + special.ndtri(levels)[:, None] / 13.3)
        u = solve(shortfall, np.clip(_expect(guess, shares), low, high), low, high)
        return self.centre[:, None] + self.width[:, None] * np.sinh(u)


def _expect(weights: Floats, values: Floats) -> Floats:
    return np.einsum("...n,...n->...", weights, values)


def mean_and_variance(chances: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The moments of values with these chances along the last axis."""
    mean = _expect(chances, values)
    return mean, _expect(chances, (values - mean[..., None]) ** 2)


def marginal(units: UnitLikelihood, mean: Floats, tau2: Floats) -> Floats:
    """Log marginal likelihoods and their first four derivatives in the mean (5 x k x m).

    ``mean`` is k x m and ``tau2`` has m values. Derivatives in tau2 follow from the heat equation.
    """
    out = np.empty((5, *mean.shape))
    # At tau2 = 0 a narrow prior supplies the two derivatives that the units do not.
    point = tau2 < NO_SPREAD
    floor = np.where(point, 1e-5, tau2)
    for part in blocks(len(mean), NODES * len(tau2)):
        some = units.take(part)
        peaks = _Peaks.of(some, mean[part], floor)
        rule = _quickest(some, peaks)
        value, slope = some.loglike(rule.x)
        chances, log_integral = rule.posterior(value)
        # The score is both the mean slope and the prior's mean pull. In this blend of the two,
        # the quadrature's errors cancel however narrow the prior or the likelihood.
        mean_slope, mean_x = _expect(chances, slope), _expect(chances, rule.x)
        share = 1 / (floor * peaks.precision[..., 0])
        score = share * mean_slope + (1 - share) * (mean_x - peaks.mean[..., 0]) / floor
        # Joint cumulants of the slope and x: those of x alone would cancel as tau2 tends to 0.
        z = (rule.x - mean_x[..., None]) / floor[:, None]
        tilt = chances * (slope - mean_slope[..., None]) * z
        bend, square = tilt.sum(axis=-1), z * z
        fourth = _expect(tilt, square) - 3 * bend * _expect(chances, square)
        out[:, part] = log_integral, score, bend, _expect(tilt, z), fourth
        if point.any():
            out[:3, part, point] = some.loglike(mean[part, point] - some.centre[:, None], 2)
    out[3:, :, floor < 1e-8] = 0  # rounding error would swamp them, and they no longer matter
    out[2] = np.minimum(out[2], 0)
    out[:, ~units.informative] = 0
    return out
