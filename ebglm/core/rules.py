"""Quadrature rules over one parameter of a prior. The node is the last axis."""

from functools import cache
from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Floats

_unit_rule = cache(special.roots_sh_legendre)


def legendre(low: Any, high: Any, count: int) -> tuple[Floats, Floats]:
    """Gauss-Legendre nodes between two ends, and their weights up to a constant."""
    points, weights = _unit_rule(count)
    return low + (high - low) * points, weights


def stretched(low: Any, middle: Any, high: Any, scale: Any, count: int) -> tuple[Floats, Floats]:
    """The same for long tails: nodes that spread out, by sinh, beyond ``scale`` from ``middle``."""
    ends = np.arcsinh((low - middle) / scale), np.arcsinh((high - middle) / scale)
    x, weights = legendre(*ends, count)
    return middle + scale * np.sinh(x), weights * np.cosh(x)


def masses(log_density: Floats, weights: Floats) -> Floats:
    """A distribution on the nodes, from its log density there."""
    mass = weights * np.exp(log_density - log_density.max(axis=-1, keepdims=True))
    return mass / mass.sum(axis=-1, keepdims=True)


def mean_and_sd(x: Floats, mass: Floats) -> tuple[Floats, Floats]:
    """The mean and the standard deviation (m x 1) of distributions on nodes (m x T)."""
    mean = np.sum(mass * x, axis=1, keepdims=True)
    return mean, np.sqrt(np.sum(mass * (x - mean) ** 2, axis=1, keepdims=True))


def reduced(x: Floats, mass: Floats, count: int) -> tuple[Floats, Floats]:
    """Each distribution's own Gauss rule of fewer nodes, by Golub and Welsch's method."""
    mean, sd = mean_and_sd(x, mass)
    z = ((x - mean) / sd)[..., None]
    polynomials = np.linalg.qr(np.sqrt(mass)[..., None] * z ** np.arange(count))[0]
    points, vectors = np.linalg.eigh(polynomials.swapaxes(1, 2) @ (z * polynomials))
    return mean + sd * points, vectors[:, 0] ** 2
