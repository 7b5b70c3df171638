"""A response reduced to each group's count, mean and sum of squares."""

from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.variances.prior import Spread

EPS = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Replicates:
    """The response by group: the count, the mean and the sum of squares about it."""

    nobs: Floats
    mean: Floats
    squares: Floats

    @classmethod
    def of(cls, endog: Floats, codes: Ints) -> "Replicates":
        nobs = np.bincount(codes).astype(float)
        mean = np.bincount(codes, endog) / nobs
        deviations = endog - mean[codes]
        rounding = np.bincount(codes, deviations) / nobs
        deviations -= rounding[codes]
        return cls(nobs, mean + rounding, np.bincount(codes, deviations**2).astype(float))

    @property
    def tied(self) -> Bools:
        """Groups whose replicates are equal, or differ by a range of 4 eps times their size."""
        return (self.nobs > 1) & (self.squares <= 8 * (self.nobs - 1) * (EPS * self.mean) ** 2)

    def spread(self) -> Spread:
        """The spread about each group's own mean."""
        df, tied = self.nobs - 1, self.tied
        if not df.any():
            raise ValueError(
                "No group has replicates, so no group has a variance of its own. Name a coarser "
                "grouping with groups=."
            )
        return Spread.of(self.squares, df, tied)
