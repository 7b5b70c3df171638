"""A response reduced to each group's count, mean and sum of squares."""

from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.variances.prior import Spread

EPS = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Replicates:
    """The response by group: the count, the mean and the sum of squares about it.

    If the rows have weights, ``weight`` is their total.
    """

    nobs: Floats
    mean: Floats
    squares: Floats
    weight: Floats | None = None

    @classmethod
    def of(cls, endog: Floats, codes: Ints, weights: Floats | None = None) -> "Replicates":
        def sums(values: Floats) -> Floats:
            return np.bincount(codes, values if weights is None else weights * values).astype(float)

        nobs = np.bincount(codes).astype(float)
        total = nobs if weights is None else np.bincount(codes, weights).astype(float)
        mean = sums(endog) / total
        deviations = endog - mean[codes]
        rounding = sums(deviations) / total
        deviations -= rounding[codes]
        return cls(nobs, mean + rounding, sums(deviations**2), total)

    @property
    def precision(self) -> Floats:
        """A row's variance, at a weight of 1, over that of its group's mean."""
        return self.nobs if self.weight is None else self.weight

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
