"""The likelihood of a prior variance tau2, with the coefficients maximised out.

Arrays have a leading axis of m outcomes; a single fit has m = 1. Searches run in
u = log(1 + tau2 / unit). That scale has no units, starts at tau2 = 0, and the likelihood bends no
faster than a unit of it allows.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ebglm.arrays import Floats, Ints
from ebglm.core.roots import solve
from ebglm.core.search import highest_peak
from ebglm.core.theta.hyperprior import Target, log_hyperprior

TOLERANCE = 2e-5  # the last step in u, which leaves an error of about its square
ML, REML = 0, 1
RESTRICTED = np.array([False, True])


class ProfilePoints:
    """The regression at some prior variances (m x T). Slopes are in u.

    Attributes
    ----------
    unit : ``tau2`` plus the profile's unit.
    loglike, restricted : the log-likelihood, and the restricted one up to a constant.
    params, root : the coefficients (m x T x p), and R with R R' their covariance.
    sensitivity : R'X'W^2 X R times ``unit`` (m x T x p x p), for the weights W of the units.
    fall, information : twice the restricted likelihood's downward slope, and twice its information.
    """

    tau2: Any
    unit: Any
    loglike: Any
    restricted: Any
    params: Any
    root: Any
    sensitivity: Any
    fall: Any
    information: Any


class VarianceProfile(ABC):
    """What a model supplies for the search over tau2 and the integral over it."""

    step: ClassVar[float]  # of the grid, in u
    drifts: ClassVar[bool] = False  # whether the coefficients move steadily with tau2
    most_tau2: ClassVar[float] = 1e300
    end: float = np.inf  # the same in u, if the likelihood need not fall before it
    unit: Any  # m: a variance about as small as any unit's
    df_resid: Any  # m

    @abstractmethod
    def at(self, tau2: Floats) -> Any:
        """The `ProfilePoints` at some prior variances (m x T)."""

    @abstractmethod
    def grid(self) -> Floats:
        """Values of u, from 0 to past every maximum, close enough to show each peak."""

    @abstractmethod
    def ascent(self, at: Any) -> tuple[Floats, Floats]:
        """At one point for ML and one for REML, a function with the score's sign, and its slope."""

    @abstractmethod
    def margin(self, values: Floats) -> Floats:
        """What a peak must gain (m x 2) on tau2 = 0 to be more than numerical error."""

    @abstractmethod
    def typical_variance(self, top: Any) -> Floats:
        """What a unit's sampling variance would be (m x 1), were all alike, at the maxima."""

    def hyperprior(self, target: Target, tau2: Floats, typical: Floats) -> Floats:
        """The density of tau2, up to a constant.

        With under 3 df the units' flat one has no posterior, and each model says what they get.
        """
        df = np.maximum(self.df_resid[:, None], 3 if target == "units" else 1)
        unit = tau2[:, :1] + typical
        return np.exp(
            log_hyperprior(target, np.log(tau2 / unit), np.log((tau2 + typical) / unit), df)
        )

    def take(self, outcomes: Ints) -> Self:
        """The profile of some of the outcomes."""
        return self

    def resolved(self, at: Any) -> Any:
        """The same points, or others close by, at which ``fall`` and ``information`` can be had."""
        return at

    def to_tau2(self, u: Floats) -> Floats:
        return self.unit[:, None] * np.expm1(u)

    def to_u(self, tau2: Floats) -> Floats:
        return np.log1p(tau2 / self.unit[:, None])

    def loglikes(self, u: Floats) -> Floats:
        """The full and the restricted log-likelihood (m x 2 x T) at points u (m or 1 x T)."""
        at = self.at(self.to_tau2(u))
        return np.stack([at.loglike, at.restricted], axis=1)


@dataclass(frozen=True)
class Maxima:
    """Both likelihoods (m x 2 x T) on a grid ``u`` (T), and the regression at their maxima."""

    u: Floats
    values: Floats
    tau2: Floats  # m x 2
    top: Any


def find_maxima(profile: VarianceProfile) -> Maxima:
    """The global maxima of the likelihood and of the restricted likelihood."""
    latest: list[Any] = []

    def climb(outcomes: Ints, start: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        some = profile if len(outcomes) == len(profile.unit) else profile.take(outcomes)

        def ascent(u: Floats) -> tuple[Floats, Floats]:
            latest[:] = [some.at(some.to_tau2(u))]
            return some.ascent(latest[0])

        place = solve(ascent, start, low, high, TOLERANCE)
        return place, np.where(RESTRICTED, latest[0].restricted, latest[0].loglike)

    u = profile.grid()
    values = profile.loglikes(u[None])
    best, top = highest_peak(u, values, climb, profile.margin(values)), latest[0]
    # The last point tried usually is the maximum, near enough for placing nodes.
    if top.tau2.shape != best.shape or np.abs(profile.to_u(top.tau2) - best).max() > 2 * TOLERANCE:
        top = profile.at(profile.to_tau2(best))
    return Maxima(u, values, profile.to_tau2(best), profile.resolved(top))
