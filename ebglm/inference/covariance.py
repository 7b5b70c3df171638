"""The uncertainty of the coefficients: a covariance matrix and a df for each contrast."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.exceptions import check_alpha
from ebglm.storage import stored


def critical_value(alpha: float, df: Any = np.inf) -> Any:
    """The two-sided critical value of t; infinite df give the normal's."""
    check_alpha(alpha)
    if np.all(np.isinf(df)):
        return np.full(np.shape(df), -special.ndtri(alpha / 2))[()]
    return -special.stdtrit(np.minimum(df, 1e15), alpha / 2)


@dataclass(frozen=True)
class Covariance(ABC):
    """The covariance is ``root @ root.T`` (p x p); ``description`` says what it allows for.

    Contrasts go through the root, because the matrix itself loses twice as many digits when
    covariates lie far from zero.
    """

    root: Floats
    description: str

    def std_err(self, contrasts: Floats) -> Floats:
        """The standard error of each row of ``contrasts`` (n x p)."""
        return np.linalg.norm(contrasts @ self.root, axis=-1)

    def without_rows(self) -> "Covariance":
        """What ``remove_data`` keeps: nothing that belongs to one row or cluster."""
        return self

    @abstractmethod
    def df(self, contrasts: Floats) -> Floats:
        """The degrees of freedom of each row of ``contrasts`` (n x p, finite and not zero)."""

    @abstractmethod
    def joint(self, contrasts: Floats) -> tuple[float, float]:
        """For q > 1 independent rows, (c, m) such that c x Wald / q is referred to F(q, m)."""


@stored("fixed-covariance")
@dataclass(frozen=True)
class FixedCovariance(Covariance):
    """The same degrees of freedom for every contrast; infinite for a normal reference."""

    degrees: float = np.inf

    def df(self, contrasts: Floats) -> Floats:
        return np.full(len(contrasts), float(self.degrees))

    def joint(self, contrasts: Floats) -> tuple[float, float]:
        return 1.0, self.degrees
