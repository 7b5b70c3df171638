"""The prior of the variances, and the sums of squares that it is fitted to."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ebglm.arrays import Bools, Floats
from ebglm.storage import stored


@stored("variance-prior")
@dataclass(frozen=True)
class Prior:
    """A variance is ``df * scale / chi2(df)``; with infinite ``df`` it is ``scale``."""

    df: float
    scale: float

    @property
    def omega(self) -> float:
        """1 / df. Formulas are written in it, so that equal variances are an ordinary point."""
        return 1 / self.df

    def moderate(self, squares: Any, df: Any) -> Floats:
        """The moderated variances: each is the reciprocal of a posterior mean precision."""
        return (self.scale + self.omega * squares) / (1 + self.omega * df)


@stored("spread")
@dataclass(frozen=True)
class Spread:
    """Each group's sum of squares and its degrees of freedom, which may be 0 or fractional.

    ``filled`` is what the prior is fitted to: ``squares``, raised where ties or rounding would
    leave the likelihood without a maximum.
    """

    squares: Floats
    df: Floats
    filled: Floats

    def informative(self) -> tuple[Floats, Floats]:
        """The filled sums of squares and the df of the groups that have any df."""
        if self.df.min() > 0:
            return self.filled, self.df
        return self.filled[self.df > 0], self.df[self.df > 0]


def tie_allowance(squares: Floats, df: Floats, tied: Bools) -> Floats:
    """What each tied group gains for the prior: the smallest untied variance, on its own df."""
    untied = (df > 0) & ~tied
    if not untied.any():
        raise ValueError(
            "The variance is zero in every group that has replicates, so there is no spread to "
            "fit. Record the response with more digits, or drop rows that are mere copies."
        )
    return np.where(tied, df * np.min(squares[untied] / df[untied]), 0.0)
