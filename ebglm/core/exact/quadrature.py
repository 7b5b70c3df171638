"""Integrals of each unit's likelihood against normal densities.

A count of zero under a wide prior gives half a bell curve with a sharp edge, which defeats
Gauss-Hermite rules. So the rule is the trapezoid in u = asinh(x / width), between the points where
the integrand has fallen by exp(-22): its nodes crowd at the unit's centre, where any edge lies.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ebglm.arrays import Floats, blocks
from ebglm.core.exact.likelihood import UnitLikelihood
from ebglm.core.roots import solve

NO_SPREAD = 1e-13  # a smaller tau2 counts as 0
NODES, _DROP, _WIDTH = 30, 22.0, 2.0
_GRID = np.arange(NODES, dtype=float)
# From the weights at the nodes to the distribution function there, by integrating sinc functions.
_CUMULATE = 0.5 + special.sici(np.pi * (_GRID - _GRID[:, None]))[0] / np.pi


@dataclass(frozen=True)
class Densities:
    """Posteriors of k units under m priors each; the node is the last axis."""

    centre: Floats
    start: Floats  # u at the first node
    step: Floats
    x: Floats
    weights: Floats  # summing to 1
    slope: Floats  # of the log-likelihood
    log_integral: Floats

    @classmethod
    def of(cls, units: UnitLikelihood, mean: Floats, tau2: Floats) -> "Densities":
        """Unit i has the prior N(mean[i, j], tau2[i, j]) in its posterior j."""
        mean, tau2 = (mean - units.centre[:, None])[..., None], tau2[..., None]
        mode, height, precision = units.peak(mean, tau2)
        pull = (mode - mean) / tau2

        def log_ratio(x: Floats) -> tuple[Floats, Floats]:
            value, slope = units.loglike(x)
            return value - height - (x - mode) * (pull + (x - mode) / (2 * tau2)), slope

        # On a concave curve every Newton step lands outside the limit, so stopping early is safe.
        ends = mode + np.sqrt(2 * _DROP / precision) * np.array([-1, 1])
        for _ in range(40):
            value, slope = log_ratio(ends)
            ends = ends - (value + _DROP) / (slope - (ends - mean) / tau2)
            if (np.abs(value + 1.5 * _DROP) < _DROP).all():
                break
        start, stop = np.moveaxis(np.arcsinh(ends / _WIDTH), -1, 0)
        step = (stop - start) / (NODES - 1)
        x = _WIDTH * np.sinh(start[..., None] + step[..., None] * _GRID)
        value, slope = log_ratio(x)
        weights = np.exp(value) * np.sqrt(_WIDTH**2 + x * x)
        total = weights.sum(axis=-1)
        top = height - (pull * (mode - mean) + np.log(2 * np.pi * tau2)) / 2
        log_integral = top[..., 0] + np.log(total * step)
        return cls(units.centre, start, step, x, weights / total[..., None], slope, log_integral)

    def moments(self) -> Floats:
        """The means and the variances (2 x k x m) of the effects."""
        mean = _expect(self.weights, self.x)
        variance = _expect(self.weights, (self.x - mean[..., None]) ** 2)
        return np.array([self.centre[:, None] + mean, variance])

    @cached_property
    def _below(self) -> Floats:
        return self.weights @ _CUMULATE

    def _mixture(self, shares: Floats, u: Floats) -> tuple[Floats, Floats]:
        """At u (k x n), a mixture's distribution function, a cubic between nodes, and its slope."""
        start, step = self.start[:, None], self.step[:, None]
        wanted = (u[..., None] - start) / step
        place = np.clip(wanted, 0, NODES - 1 - 1e-9)
        first = NODES * np.arange(start.size).reshape(start.shape)
        t, node = place % 1, first + place.astype(np.intp)
        left, rise = self._below.take(node), self._below.take(node + 1) - self._below.take(node)
        early, late = self.weights.take(node) - rise, self.weights.take(node + 1) - rise
        bulge = (1 - t) * early - t * late
        slope = (rise + (1 - 2 * t) * bulge - t * (1 - t) * (early + late)) * (place == wanted)
        return (left + t * (rise + (1 - t) * bulge)) @ shares, (slope / step) @ shares

    def cdf(self, shares: Floats, effects: Floats) -> Floats:
        """The chance that each effect is below a value, in the mixture with these weights (m)."""
        u = np.arcsinh((effects - self.centre) / _WIDTH)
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
        u = solve(shortfall, np.clip(guess @ shares, low, high), low, high)
        return self.centre[:, None] + _WIDTH * np.sinh(u)


def _expect(weights: Floats, values: Floats) -> Floats:
    return np.einsum("...n,...n->...", weights, values)


def marginal(units: UnitLikelihood, mean: Floats, tau2: Floats) -> Floats:
    """Log marginal likelihoods and their first four derivatives in the mean (5 x k x m).

    ``mean`` is k x m and ``tau2`` has m values. Derivatives in tau2 follow from the heat equation.
    """
    out = np.empty((5, *mean.shape))
    # At tau2 = 0 a narrow prior supplies the two derivatives that the units do not.
    point = tau2 < NO_SPREAD
    floor = np.where(point, 1e-5, tau2)
    for part in blocks(len(mean), NODES * len(tau2), cells=2**14):
        some = units.take(part)
        rule = Densities.of(some, mean[part], floor)
        score = _expect(rule.weights, rule.slope)
        # Joint cumulants of the slope and x: those of x alone would cancel as tau2 tends to 0.
        z = (rule.x - _expect(rule.weights, rule.x)[..., None]) / floor[:, None]
        tilt = rule.weights * (rule.slope - score[..., None]) * z
        bend, square = tilt.sum(axis=-1), z * z
        fourth = _expect(tilt, square) - 3 * bend * _expect(rule.weights, square)
        out[:, part] = rule.log_integral, score, bend, _expect(tilt, z), fourth
        if point.any():
            out[:3, part, point] = some.loglike(mean[part, point] - some.centre[:, None], 2)
    out[3:, :, floor < 1e-8] = 0  # rounding error would swamp them, and they no longer matter
    out[2] = np.minimum(out[2], 0)
    out[:, ~units.informative] = 0
    return out
