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
    leave the likelihood without a maximum. Both are in units of the group's ``trend``.
    """

    squares: Floats
    df: Floats
    filled: Floats
    trend: Floats | float = 1.0

    @classmethod
    def of(cls, squares: Floats, df: Floats, tied: Bools) -> "Spread":
        """For the prior, each ``tied`` group gets the smallest untied variance, on its own df."""
        if not tied.any():
            return cls(squares, df, squares)
        untied = (df > 0) & ~tied
        if not untied.any():
            raise ValueError(
                "The variance is zero in every group that has replicates, so there is no spread to "
                "fit. Record the response with more digits, or drop rows that are mere copies."
            )
        return cls(squares, df, squares + tied * df * np.min(squares[untied] / df[untied]))

    @classmethod
    def of_variances(cls, variances: Floats, df: Floats) -> "Spread":
        """From sample variances, in which rounding can leave a tie near 1e-32 of the square."""
        tied = np.zeros(1, dtype=bool)
        if not variances.min() > 1e-24 * variances.max():
            typical = np.median(variances[variances > 0]) if variances.any() else 0
            high = np.quantile(variances, 0.9, method="lower")
            tied = (df > 0) & (variances <= 1e-24 * max(typical, high))
        return cls.of(variances * df, df, tied)

    @property
    def tied(self) -> Bools:
        """The groups that have df and no spread."""
        return self.filled > self.squares

    def about(self, trend: Floats | float) -> "Spread":
        """The same data, for a prior whose scale is ``trend`` times as large in each group."""
        if np.ndim(trend) == 0:
            return self
        return Spread(self.squares / trend, self.df, self.filled / trend, trend)

    def moderated(self, prior: Prior) -> Floats:
        """The moderated variances, in the data's units."""
        return self.trend * prior.moderate(self.squares, self.df)

    @property
    def pooled(self) -> float:
        return float(self.squares.sum() / self.df.sum())

    def working(self, prior: Prior, share: float, pooled: float | None = None) -> Floats:
        """A blend of the moderated variances, which get ``share``, and the pooled one."""
        if share == 1:
            return self.moderated(prior)
        pooled = self.pooled if pooled is None else pooled
        return share * self.moderated(prior) + (1 - share) * self.trend * pooled

    def informative(self) -> tuple[Floats, Floats]:
        """The filled sums of squares and the df of the groups that have any df."""
        if self.df.min() > 0:
            return self.filled, self.df
        return self.filled[self.df > 0], self.df[self.df > 0]
