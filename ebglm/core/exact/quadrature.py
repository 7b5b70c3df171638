"""Integrals of each table's conditional likelihood against normal densities.

An empty cell under a wide prior gives half a bell curve with a sharp edge, which defeats
Gauss-Hermite rules. So the rule is the trapezoid in u = asinh(x / width), between the points where
the integrand has fallen by exp(-22): its nodes crowd at the table's centre, where any edge lies.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebglm.arrays import Floats, blocks
from ebglm.glm.conditional import Tables
from ebglm.progress import progress

NO_SPREAD = 1e-13  # a smaller tau2 counts as 0
_NODES, _DROP, _WIDTH = 30, 22.0, 2.0
_GRID = np.arange(_NODES, dtype=float)
# From the weights at the nodes to the distribution function there, by integrating sinc functions.
_CUMULATE = 0.5 + special.sici(np.pi * (_GRID - _GRID[:, None]))[0] / np.pi


@dataclass(frozen=True)
class _Rule:
    """Posteriors of k tables under m priors each; the node is the last axis."""

    start: Floats  # u at the first node
    step: Floats
    x: Floats
    weights: Floats  # summing to 1
    slope: Floats  # of the log-likelihood
    log_integral: Floats


def _rule(tables: Tables, mean: Floats, tau2: Floats) -> _Rule:
    mean, tau2 = (mean - tables.centre[:, None])[..., None], tau2[..., None]
    mode, height, precision = tables.peak(mean, tau2)
    pull = (mode - mean) / tau2

    def log_ratio(x: Floats) -> tuple[Floats, Floats]:
        value, slope = tables.loglike(x)
        return value - height - (x - mode) * (pull + (x - mode) / (2 * tau2)), slope

    # On a concave curve every Newton step lands outside the limit, so stopping early is safe.
    ends = mode + np.sqrt(2 * _DROP / precision) * np.array([-1, 1])
    for _ in range(40):
        value, slope = log_ratio(ends)
        ends = ends - (value + _DROP) / (slope - (ends - mean) / tau2)
        if (np.abs(value + 1.5 * _DROP) < _DROP).all():
            break
    start, stop = np.moveaxis(np.arcsinh(ends / _WIDTH), -1, 0)
    step = (stop - start) / (_NODES - 1)
    x = _WIDTH * np.sinh(start[..., None] + step[..., None] * _GRID)
    value, slope = log_ratio(x)
    weights = np.exp(value) * np.sqrt(_WIDTH**2 + x * x)
    total = weights.sum(axis=-1)
    top = height - (pull * (mode - mean) + np.log(2 * np.pi * tau2)) / 2
    log_integral = top[..., 0] + np.log(total * step)
    return _Rule(start, step, x, weights / total[..., None], slope, log_integral)


def _expect(weights: Floats, values: Floats) -> Floats:
    return np.einsum("...n,...n->...", weights, values)


def marginal(tables: Tables, mean: Floats, tau2: Floats) -> Floats:
    """Log marginal likelihoods and their first four derivatives in the mean (5 x k x m).

    ``mean`` is k x m and ``tau2`` has m values. Derivatives in tau2 follow from the heat equation.
    """
    out = np.empty((5, *mean.shape))
    # At tau2 = 0 a narrow prior supplies the two derivatives that the tables do not.
    point = tau2 < NO_SPREAD
    floor = np.where(point, 1e-5, tau2)
    for part in blocks(len(mean), _NODES * len(tau2), cells=2**14):
        some = tables.take(part)
        rule = _rule(some, mean[part], floor)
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
    out[:, ~tables.informative] = 0
    return out


def mixture_posterior(
    tables: Tables, mean: Floats, tau2: Floats, shares: Floats, levels: Floats
) -> tuple[Floats, Floats, Floats]:
    """The mean, variance and quantiles (k x levels) of a mixture of each table's posteriors.

    Table i has the prior N(mean[i, j], tau2[i, j]) in component j, whose weight is ``shares[j]``.
    """
    centre, variance = np.empty((2, len(mean)))
    quantiles = np.empty((len(mean), len(levels)))
    parts = list(blocks(len(mean), _NODES * len(shares), cells=2**17))
    for part in progress(parts, "Each table's posterior"):
        rule = _rule(tables.take(part), mean[part], tau2[part])
        centre[part] = _expect(rule.weights, rule.x) @ shares
        variance[part] = _expect(rule.weights, (rule.x - centre[part, None, None]) ** 2) @ shares
        quantiles[part] = _quantiles(rule, shares, levels)
    return tables.centre + centre, variance, tables.centre[:, None] + quantiles


def _quantiles(rule: _Rule, shares: Floats, levels: Floats) -> Floats:
    """Bisection on the mixture, each distribution function being a cubic between its nodes."""
    start, step, density = rule.start[:, None], rule.step[:, None], rule.weights
    below = density @ _CUMULATE
    first = _NODES * np.arange(start.size).reshape(start.shape)
    low = start.min(axis=-1)
    span = (start + (_NODES - 1) * step).max(axis=-1) - low
    for _ in range(32):
        span = span / 2
        place = np.clip(((low + span)[..., None] - start) / step, 0, _NODES - 1 - 1e-9)
        t, node = place % 1, first + place.astype(np.intp)
        left, rise = below.take(node), below.take(node + 1) - below.take(node)
        bulge = (1 - t) * (density.take(node) - rise) - t * (density.take(node + 1) - rise)
        low = low + span * ((left + t * (rise + (1 - t) * bulge)) @ shares < levels)
    return _WIDTH * np.sinh(low + span / 2)
