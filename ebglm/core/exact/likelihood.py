"""The likelihood of each unit's true effect."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.roots import solve


class UnitLikelihood(ABC):
    """The concave log-likelihoods of k units, as functions of x = effect - ``centre``.

    Attributes
    ----------
    centre, variance : a rough, finite estimate of each effect, and its variance (k).
    falls_left, falls_right : whether the likelihood tends to 0 at minus and at plus infinity (k).
    """

    centre: Floats
    variance: Floats
    falls_left: Bools
    falls_right: Bools

    @abstractmethod
    def take(self, units: Ints | slice) -> "UnitLikelihood":
        """Some of the units."""

    def less(self: Any, known: Floats) -> "UnitLikelihood":
        """The likelihood of each effect less a known amount."""
        return replace(self, centre=self.centre - known)

    @abstractmethod
    def loglike(self, x: Floats, derivatives: int = 1) -> list[Floats]:
        """The log-likelihood at x (k x ...), and its first one or two derivatives."""

    @property
    def informative(self) -> Bools:
        """Whether the likelihood is anything but constant."""
        return self.falls_left | self.falls_right

    @property
    def skew(self) -> Floats | float:
        """The slope of the log of each unit's information, if its prior should lean with it."""
        return 0.0

    @property
    def edge(self) -> Floats:
        """The distance (k), up to 1, over which each likelihood can turn from flat to falling."""
        return np.ones(len(self.centre))

    def peak(self, mean: Floats, tau2: Floats) -> tuple[Floats, Floats, Floats]:
        """The posterior mode of x under N(mean, tau2), the log-likelihood and the precision."""

        def score(x: Floats) -> tuple[Floats, Floats]:
            _, slope, bend = self.loglike(x, 2)
            return slope - (x - mean) / tau2, bend - 1 / tau2

        # The start is the mode of the normal approximation at x = 0, and the bracket follows from
        # concavity: the score falls at least as fast as the prior's does.
        variance = by_unit(self.variance, mean)
        start = mean * variance / (variance + tau2)
        value, slope = score(start)
        farthest = start + tau2 * value
        low, high = np.minimum(start, farthest), np.maximum(start, farthest)
        mode = solve(score, start + np.clip(-value / slope, -2, 2), low, high, 1e-4)
        value, _, bend = self.loglike(mode, 2)
        return mode, value, 1 / tau2 - bend


def by_unit(values: Any, x: Any) -> Any:
    """One value a unit (k), shaped to go with x (k x ...)."""
    return values.reshape(-1, *[1] * (x.ndim - 1))
