"""Nodes that follow the posterior of a prior variance.

The variable is a, with tau2 = unit x sinh(a)^2. In it every integrand is smooth at tau2 = 0, even
under a prior that is flat in the standard deviation.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ebglm.arrays import Floats
from ebglm.core import rules
from ebglm.core.profile import REML, Maxima, VarianceProfile
from ebglm.core.theta.hyperprior import Target

COUNT = 32
DEPTH = 17.0  # the nodes reach to where the log density has fallen by this much
CHEAP = 1000  # work at each node, below which fewer nodes would save nothing
# A Gauss rule of n nodes errs by about spread^2n: under 1e-7 of a standard deviation, up to these.
WIDEST_SPREAD = {2: 0.004, 3: 0.02, 5: 0.06, 9: 0.16}


@dataclass(frozen=True)
class Nodes:
    """Nodes ``a`` (m x T), the regression there, and their masses were tau2 uniform.

    ``typical`` (m x 1) is the typical sampling variance.
    """

    profile: VarianceProfile
    a: Floats
    at: Any
    mass: Floats
    typical: Floats

    def weights(self, target: Target) -> Floats:
        """The posterior's weights (m x T) under the hyperprior for a target."""
        mass = self.mass * self.profile.hyperprior(target, self.at.tau2, self.typical)
        return mass / mass.sum(axis=1, keepdims=True)

    def rule(self, target: Target, work: int, smooth: bool) -> tuple[Any, Floats]:
        """The regression and the weights at as few nodes as will do, if each costs ``work``.

        A ``smooth`` integrand is analytic in tau2 at zero, as moments are and tails are not.
        """
        weights = self.weights(target)
        if work < CHEAP:
            return self.at, weights
        x = np.log(np.cosh(self.a)) if smooth else self.a
        mean, sd = rules.mean_and_sd(x, weights)
        spread = np.max(sd if smooth else 3 * sd / np.minimum(mean, 1))
        enough = [count for count, widest in WIDEST_SPREAD.items() if spread < widest]
        if not enough:
            return self.at, weights
        x, weights = rules.reduced(x, weights, enough[0])
        ratio = np.expm1(2 * x) if smooth else np.sinh(x) ** 2
        return self.profile.at(self.profile.unit[:, None] * ratio), weights


def place_nodes(profile: VarianceProfile, maxima: Maxima) -> Nodes:
    """One set of nodes that serves every hyperprior."""
    typical = profile.typical_variance(maxima.top)
    marks = np.clip(_likely_range(profile, maxima, typical), 0, profile.end)
    low, middle, high = marks / 2 + np.log1p(np.sqrt(-np.expm1(-marks)))  # from u to a
    a, weights = rules.stretched(low, middle, high, np.minimum((high - low) / 4, 1), COUNT)
    at = profile.at((np.sqrt(profile.unit[:, None]) * np.sinh(a)) ** 2)
    log_jacobian = 2 * a + np.log(-np.expm1(-4 * a))
    return Nodes(profile, a, at, rules.masses(at.restricted + log_jacobian, weights), typical)


def _likely_range(profile: VarianceProfile, maxima: Maxima, typical: Floats) -> Floats:
    """The low end, the middle and the high end (3 x m x 1), in u, of all the posteriors."""
    peak, step, df = (
        profile.to_u(maxima.top.tau2[:, REML:]),
        profile.step,
        profile.df_resid[:, None],
    )
    away = maxima.u - peak

    # The log densities on the grid, above the depth at which they cease to matter, under the
    # hyperpriors with the lightest and the heaviest tail.
    likelihood = maxima.values[:, REML] - maxima.top.restricted[:, REML:] + DEPTH
    growth = df > 2
    light = likelihood + np.minimum(away, np.maximum(profile.to_u(typical) - peak, 0)) / 2
    heavy = likelihood + growth * away
    floor = np.maximum(light.max(axis=1, keepdims=True) - DEPTH, 0)
    matters = np.maximum(light, heavy) > floor

    # The range takes in the grid points that matter, and at least what the peak's shape implies.
    beyond_peak = matters & (np.abs(away) > step)
    below = (away - step).min(axis=1, keepdims=True, where=beyond_peak, initial=0)
    above = (away + step).max(axis=1, keepdims=True, where=beyond_peak, initial=0)
    reach = _reach_of_peak(maxima.top, step)
    below, above = np.minimum(below, -reach), np.maximum(above, reach)
    # Past the grid, the heaviest posterior falls at a known rate.
    above += matters[:, -1:] * (1 + heavy[:, -1:] / (df / 2 - growth))

    mode = maxima.u[light.argmax(axis=1), None]
    return np.array([peak + below, np.where(above - below > 3, mode, peak), peak + above])


def _reach_of_peak(top: Any, step: float) -> Floats:
    """How far a posterior reaches that is too narrow for the grid, by its slope and curvature."""
    slope = np.maximum(top.fall[:, REML:], 0)
    curvature = np.maximum(top.information[:, REML:], 2 / step**2)
    return 5 * DEPTH / (slope + np.sqrt(slope**2 + 5 * DEPTH * curvature))
