"""What a prior beyond the normal is fitted to, and what it must supply."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.core.gaussian.units import GaussianUnits
from ebglm.core.posterior import UnitPosterior

# Nodes for the log of a true variance, in its standard deviations. They reach far to the right,
# where the tails of t come from. From 4 df up, the density errs by under 2% out to p = 1e-5.
_STEPS = np.arange(-3, 12.1, 1.5)[:, None]
NORMAL_FROM_DF = 5000


@dataclass(frozen=True)
class ErrorLaw:
    """Each estimate's error is the root of ``variance`` times t on ``df``; normal without df."""

    variance: Floats
    df: Floats | None = None

    @classmethod
    def of(cls, variance: Floats, df: Floats) -> Self:
        return cls(variance, None if df.min() >= NORMAL_FROM_DF else np.minimum(df, 1e8))

    def take(self, units: Ints | slice, unit: float = 1.0) -> Self:
        """The law of some of the units, with errors counted in ``unit``."""
        return type(self)(
            self.variance[units] / unit**2, self.df if self.df is None else self.df[units]
        )

    def nodes(self) -> tuple[Floats, Floats]:
        """The error as a mixture of normals: their rising variances and their weights (T x k)."""
        if self.df is None:
            return self.variance[None], np.ones((1, len(self.variance)))
        logs = _STEPS * np.sqrt(2 / np.maximum(self.df, 3))
        weights = np.exp(-self.df / 2 * (logs + np.expm1(-logs)))
        return self.variance * np.exp(logs), weights / weights.sum(axis=0)


@dataclass(frozen=True)
class NormalStage:
    """Some units as the normal fit leaves them, and the law of their errors.

    Attributes
    ----------
    fitted, tau2 : the mean and the variance of each true effect, given all the other units. With
        random terms the mean has the groups' effects in it.
    coefficients : how many the regression has.
    find_regression_variance : gives that of its value at each unit.
    """

    units: UnitPosterior
    errors: ErrorLaw
    fitted: Floats
    tau2: Floats
    coefficients: int
    find_regression_variance: Callable[[], Floats]

    @classmethod
    def of(cls, units: GaussianUnits, errors: ErrorLaw) -> "NormalStage":
        """With one variance. The regression's is taken at its likeliest node."""

        def regression_variance() -> Floats:
            beliefs = units.beliefs(False)
            along = units.exog @ beliefs.root[0, beliefs.weights.argmax()]
            return np.einsum("kp,kp->k", along, along)

        tau2 = np.broadcast_to(units.tau2.item(), len(units.exog))
        return cls(units, errors, units.fitted[0], tau2, units.exog.shape[1], regression_variance)

    @property
    def observed(self) -> Floats:
        return np.ravel(self.units.observed)

    @cached_property
    def total(self) -> Floats:
        """The variance of each estimate about ``fitted``."""
        return np.ravel(self.units.variance) + self.tau2

    @cached_property
    def regression_variance(self) -> Floats:
        return self.find_regression_variance()


class FlexibleUnits(UnitPosterior):
    """A posterior under such a prior. Other packages' intervals stay those of the normal one."""

    def __init__(self, stage: NormalStage) -> None:
        normal = stage.units
        self.stage, self.tau2, self.intervals = stage, np.ravel(normal.tau2), normal.intervals
        self.observed, self.fitted = stage.observed, np.ravel(normal.fitted)
        self.variance = np.ravel(normal.variance)

    def table(self, alpha: float, interval: str) -> Floats:
        if interval != "corrected":
            return self.stage.units.table(alpha, interval)
        return super().table(alpha, interval)

    def deviation_limits(self, alpha: float) -> tuple[Floats, Floats, Floats, Floats]:
        """The effects' own, less the regression and widened for its error."""
        found = np.empty((4, len(self.observed)))
        for part, *values in self.marginals(alpha):
            found[:, part] = values
        mean, variance, lower, upper = found
        error = self.estimates("corrected")[0] ** 2 * self.stage.regression_variance
        extra = -special.ndtri(alpha / 2) * np.sqrt(error)
        below, above = np.maximum(mean - lower, 0), np.maximum(upper - mean, 0)
        lower, upper = (
            lower + below - np.hypot(below, extra),
            upper - above + np.hypot(above, extra),
        )
        return mean - self.fitted, variance + error, lower - self.fitted, upper - self.fitted


class FlexiblePrior(ABC):
    """A fitted prior. A subclass is a `stored` dataclass that holds nothing by unit."""

    zero: Any = 0.0  # the mass at exactly zero
    power: Any = 0.0  # of a unit's standard error, by which its effect is scaled

    @classmethod
    @abstractmethod
    def fit(cls, stage: NormalStage) -> Self: ...

    @abstractmethod
    def units(self, stage: NormalStage) -> FlexibleUnits:
        """The posterior of the fitted units, or of new ones."""

    @abstractmethod
    def density(self, values: Floats, fitted: Floats, variance: Floats) -> Floats:
        """The density (k x n) at n values, without the mass at zero, for k units."""
