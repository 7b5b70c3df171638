"""Integration over the prior variance, with nodes that follow its posterior.

The variable is a, with tau2 = smallest variance x sinh(a)^2. In it every integrand is smooth at
tau2 = 0, even under a prior that is flat in the standard deviation.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ebglm.arrays import Bools, Floats
from ebglm.normal.likelihood import Sums
from ebglm.normal.prior import GRID_STEP, REML, Scan, to_u

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(40)
DEPTH = 21.0  # the nodes reach to where the log density has fallen by this much

Hyperprior = Literal["flat", "flat-sd", "scaled"]
# Far out a hyperprior gains this power of tau2 on the restricted likelihood's -(k - p) / 2.
_GROWTH = {"flat": 1.0, "flat-sd": 0.5, "scaled": 0.0}


@dataclass(frozen=True)
class Nodes:
    """Nodes ``a`` and ``tau2`` (m x T), with the restricted likelihood times the rule's weights.

    ``typical`` (m x 1) is the typical sampling variance at the REML estimate.
    """

    sums: Sums
    a: Floats
    tau2: Floats
    mass: Floats
    typical: Floats

    def weights(self, hyperprior: Hyperprior) -> Floats:
        """The posterior's weights (m x T).

        "flat" and "flat-sd" are flat in tau2 and in its root. "scaled" is the second near zero
        and 1 / tau2 far above the typical variance, where it gives Student's t exactly.
        """
        mass = self.mass
        if hyperprior != "flat":
            mass = mass / np.sqrt(self.tau2)
        if hyperprior == "scaled":
            share = 1 / np.sqrt(self.tau2 + self.typical)
            mass = mass * (share / share[:, :1])
        return mass / mass.sum(axis=1, keepdims=True)

    def proper(self, hyperprior: Hyperprior) -> Bools:
        """Whether each outcome (m x 1) has units enough for that posterior to exist."""
        return self.sums.df_resid[:, None] > 2 * _GROWTH[hyperprior]

    def rule(self, hyperprior: Hyperprior, work: int, smooth: bool) -> tuple[Floats, Floats]:
        """Values of tau2 and weights (m x n) for integrands that cost ``work`` at each.

        A narrow posterior is replaced by its own Gauss rule, of as few as two nodes. A ``smooth``
        integrand is analytic in tau2 at zero, as moments are; tail probabilities are not.
        """
        weights = self.weights(hyperprior)
        if work < 1000:
            return self.tau2, weights
        x = np.log(np.cosh(self.a)) if smooth else self.a
        mean = np.sum(weights * x, axis=1, keepdims=True)
        sd = np.sqrt(np.sum(weights * (x - mean) ** 2, axis=1, keepdims=True))
        spread = np.max(sd if smooth else 3 * sd / np.minimum(mean, 1))
        # n nodes leave an error of order spread^2n: under 1e-7 of a standard deviation.
        counts = [n for n, most in ((2, 0.004), (3, 0.02), (5, 0.06), (9, 0.16)) if spread < most]
        if not counts:
            return self.tau2, weights
        z = (x - mean) / sd
        basis = np.linalg.qr(np.sqrt(weights)[..., None] * z[..., None] ** np.arange(counts[0]))[0]
        points, vectors = np.linalg.eigh(basis.swapaxes(1, 2) @ (z[..., None] * basis))
        x = mean + sd * points
        ratio = np.expm1(2 * x) if smooth else np.sinh(x) ** 2
        return self.sums.lowest[:, None] * ratio, vectors[:, 0] ** 2


def place_nodes(sums: Sums, maxima: Scan) -> Nodes:
    """One set of nodes that serves every hyperprior."""
    top = sums.resolved_at(maxima.tau2[:, REML, None])
    peak = to_u(sums, top.tau2)
    # A posterior too narrow for the scan's grid to see is known from its slope and curvature.
    slope = np.maximum(top.trace_p - top.ypp, 0) / 2
    curvature = np.maximum(top.trace_pp / 2, GRID_STEP**-2)
    reach = 2.5 * DEPTH / (slope + np.sqrt(slope**2 + 2.5 * DEPTH * curvature))
    # Otherwise the grid shows where it lies, and past the grid it falls at a known rate.
    df = sums.df_resid[:, None]
    growth = np.minimum((df - 1) / 2, 1)
    u = np.concatenate([peak, maxima.u], axis=1)
    restricted = np.concatenate([top.restricted, maxima.values[:, REML]], axis=1)
    heaviest, lightest = restricted + growth * u, restricted + np.minimum(growth, 0.5) * u
    heaviest += DEPTH - heaviest.max(axis=1, keepdims=True)
    lightest += DEPTH - lightest.max(axis=1, keepdims=True)
    seen = np.maximum(heaviest, lightest)[:, 1:] > 0
    low = np.where(seen, maxima.u - GRID_STEP, np.inf).min(axis=1, keepdims=True)
    high = np.where(seen, maxima.u + GRID_STEP, -np.inf).max(axis=1, keepdims=True)
    high += np.where(seen[:, -1:], 1 + heaviest[:, -1:] / (df / 2 - growth), 0)
    narrow = (high - low < 2.5 * GRID_STEP) & (low < peak) & (peak < high)
    low = np.maximum(np.where(narrow, peak - reach, np.minimum(low, peak - reach)), 0)
    high = np.where(narrow, peak + reach, np.maximum(high, peak + reach))
    middle = np.take_along_axis(u, lightest.argmax(axis=1)[:, None], axis=1)
    low, middle, high = np.arcsinh(np.sqrt(np.expm1([low, middle, high])))
    scale = np.minimum((high - low) / 4, 1)
    low, high = np.arcsinh((low - middle) / scale), np.arcsinh((high - middle) / scale)
    x = (high + low) / 2 + (high - low) / 2 * _POINTS
    a = middle + scale * np.sinh(x)
    tau2 = (np.sqrt(sums.lowest[:, None]) * np.sinh(a)) ** 2
    log_mass = sums.at(tau2).restricted + 2 * a + np.log(-np.expm1(-4 * a) * np.cosh(x) * _WEIGHTS)
    mass = np.exp(log_mass - log_mass.max(axis=1, keepdims=True))
    return Nodes(sums, a, tau2, mass, top.typical_variance)
