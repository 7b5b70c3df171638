"""The likelihood of each unit's true effect. A sampling family is one subclass."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from scipy import optimize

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
    def take(self, units: Ints | slice) -> Self:
        """Some of the units."""

    @abstractmethod
    def loglike(self, x: Floats, derivatives: int = 1) -> list[Floats]:
        """The log-likelihood at x (k x ...), and its first one or two derivatives."""

    @property
    def informative(self) -> Bools:
        """Whether the likelihood is anything but constant."""
        return self.falls_left | self.falls_right

    def peak(self, mean: Floats, tau2: Floats) -> tuple[Floats, Floats, Floats]:
        """The posterior mode of x under N(mean, tau2), the log-likelihood and the precision."""

        def score(x: Floats) -> tuple[Floats, Floats]:
            _, slope, bend = self.loglike(x, 2)
            return slope - (x - mean) / tau2, bend - 1 / tau2

        farthest = mean + tau2 * self.loglike(mean)[1]
        low, high = np.minimum(mean, farthest), np.maximum(mean, farthest)
        mode = solve(score, np.clip(0, low, high), low, high)
        value, _, bend = self.loglike(mode, 2)
        return mode, value, 1 / tau2 - bend

    def runaway_direction(self, exog: Floats) -> Floats | None:
        """A change of the coefficients along which the likelihood never falls, if there is one."""
        size = np.asarray(np.linalg.qr(exog, mode="r"))
        basis = np.linalg.solve(size.T, exog.T).T

        def unseen(rows: Floats) -> Floats:
            _, values, vectors = np.linalg.svd(np.vstack([rows, 0 * size]), full_matrices=False)
            return vectors[values < 1e-7].T

        free = unseen(basis[self.falls_left & self.falls_right])
        if not free.size:
            return None
        if (blind := unseen(basis[self.informative])).size:
            return np.linalg.solve(size, blind[:, 0])
        sign = self.falls_left.astype(float) - self.falls_right
        gains = (sign[:, None] * (basis @ free))[sign != 0]
        best = optimize.linprog(-gains.sum(axis=0), -gains, np.zeros(len(gains)), bounds=(-1, 1))
        return np.linalg.solve(size, free @ best.x) if best.fun < -1e-6 else None
