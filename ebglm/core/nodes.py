"""Integration over the prior variance, with nodes that follow its posterior.

The variable is a, with tau2 = smallest variance x sinh(a)^2. In it every integrand is smooth at
tau2 = 0, even under a prior that is flat in the standard deviation.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.gaussian.sums import Profile, Sums
from ebglm.core.gaussian.tau2 import GRID_STEP, REML, Scan, to_u

_POINTS, _WEIGHTS = special.roots_sh_legendre(32)
DEPTH = 17.0  # the nodes reach to where the log density has fallen by this much

Hyperprior = Literal["units", "new units", "coefficients"]


@dataclass(frozen=True)
class Nodes:
    """Nodes ``a`` (m x T), the regression there, and the restricted likelihood's mass.

    ``typical`` (m x 1) is the typical sampling variance at the REML estimate.
    """

    a: Floats
    at: Profile
    mass: Floats
    typical: Floats

    def weights(self, hyperprior: Hyperprior) -> Floats:
        """The posterior's weights (m x T).

        For "units" the hyperprior is flat in tau2. For "new units" it is Jeffreys', 1 / (s + tau2)
        with s the typical variance, which gives Student's t exactly when tau2 dwarfs s. For
        "coefficients" a share 1 - 2 / (k - p) of that is 1 / sqrt(tau2 (s + tau2)), whose extra
        mass near zero shortens the intervals as far as their simulated coverage allows.
        """
        mass = self.mass
        if hyperprior != "units":
            total = self.at.tau2 + self.typical
            mass = mass * (total[:, :1] / total)
        if hyperprior == "coefficients":
            rest = 2 / np.maximum(self.at.sums.df_resid[:, None], 2)
            mass = mass * (rest + (1 - rest) * np.sqrt(total) / np.sqrt(self.at.tau2))
        return mass / mass.sum(axis=1, keepdims=True)

    def rule(self, hyperprior: Hyperprior, work: int, smooth: bool) -> tuple[Profile, Floats]:
        """Nodes and weights (m x n) for integrands that cost ``work`` at each.

        A narrow posterior is replaced by its own Gauss rule, of as few as two nodes. A ``smooth``
        integrand is analytic in tau2 at zero, as moments are; tail probabilities are not.
        """
        weights = self.weights(hyperprior)
        if work < 1000:
            return self.at, weights
        x = np.log(np.cosh(self.a)) if smooth else self.a
        mean = np.sum(weights * x, axis=1, keepdims=True)
        sd = np.sqrt(np.sum(weights * (x - mean) ** 2, axis=1, keepdims=True))
        spread = np.max(sd if smooth else 3 * sd / np.minimum(mean, 1))
        # n nodes leave an error of order spread^2n: under 1e-7 of a standard deviation.
        counts = [n for n, most in ((2, 0.004), (3, 0.02), (5, 0.06), (9, 0.16)) if spread < most]
        if not counts:
            return self.at, weights
        z = (x - mean) / sd
        basis = np.linalg.qr(np.sqrt(weights)[..., None] * z[..., None] ** np.arange(counts[0]))[0]
        points, vectors = np.linalg.eigh(basis.swapaxes(1, 2) @ (z[..., None] * basis))
        x = mean + sd * points
        ratio = np.expm1(2 * x) if smooth else np.sinh(x) ** 2
        return self.at.sums.at(self.at.sums.lowest[:, None] * ratio), vectors[:, 0] ** 2


def place_nodes(sums: Sums, maxima: Scan) -> Nodes:
    """One set of nodes that serves every hyperprior."""
    top = maxima.near
    peak, typical = to_u(sums, top.tau2[:, REML:]), top.typical_variance[:, REML:]
    # A posterior too narrow for the scan's grid to see is known from its slope and curvature.
    slope = np.maximum(top.trace_p - top.ypp, 0)[:, REML:]
    curvature = np.maximum(top.trace_pp[:, REML:], 2 / GRID_STEP**2)
    reach = 5 * DEPTH / (slope + np.sqrt(slope**2 + 5 * DEPTH * curvature))
    # Otherwise the grid shows where it lies under the hyperpriors with the lightest and the
    # heaviest tail, and past the grid the second falls at a known rate.
    df, u = sums.df_resid[:, None], maxima.u
    growth, away = df > 2, u - peak
    above = maxima.values[:, REML] - top.restricted[:, REML:] + DEPTH
    light = above + np.minimum(away, np.maximum(to_u(sums, typical) - peak, 0)) / 2
    heavy = above + growth * away
    seen = np.maximum(light, heavy) > np.maximum(light.max(axis=1, keepdims=True) - DEPTH, 0)
    wide = seen & (np.abs(away) > GRID_STEP)
    low = np.minimum((away - GRID_STEP).min(1, keepdims=True, where=wide, initial=0), -reach)
    high = np.maximum((away + GRID_STEP).max(1, keepdims=True, where=wide, initial=0), reach)
    high += seen[:, -1:] * (1 + heavy[:, -1:] / (df / 2 - growth))
    middle = np.where(high - low > 3, u[light.argmax(axis=1), None] - peak, 0)
    marks = np.maximum(peak + np.array([low, middle, high]), 0)
    low, middle, high = marks / 2 + np.log1p(np.sqrt(-np.expm1(-marks)))
    scale = np.minimum((high - low) / 4, 1)
    low, high = np.arcsinh((low - middle) / scale), np.arcsinh((high - middle) / scale)
    x = low + (high - low) * _POINTS
    a = middle + scale * np.sinh(x)
    at = sums.at((np.sqrt(sums.lowest[:, None]) * np.sinh(a)) ** 2)
    log_mass = at.restricted + 2 * a + np.log(-np.expm1(-4 * a) * np.cosh(x))
    mass = _WEIGHTS * np.exp(log_mass - log_mass.max(axis=1, keepdims=True))
    return Nodes(a, at, mass, typical)
