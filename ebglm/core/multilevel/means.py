"""The solver for groups that have a level each and no other random effect.

The groups' means are then independent, and the deviations from them say the same of the
coefficients whatever the levels' variance. Nothing is subtracted, so no digits are lost.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebglm.arrays import Floats, Ints

MOST_PRODUCTS = 2**22  # of the means' columns with each other that are worth keeping


@dataclass(frozen=True)
class Means:
    """Working rows of [X y].

    Attributes
    ----------
    means : those of the groups (k x p + 1).
    within, owners : rows with the deviations' cross-products, and the group of each.
    variance, nobs : for each group, the variance of one of its rows, and their number.
    level : the column that the levels multiply, which is a constant.
    """

    means: Floats
    within: Floats
    owners: Ints
    variance: Floats
    nobs: Floats
    level: float

    @cached_property
    def _of_deviations(self) -> tuple[float, Floats]:
        log_det = (self.nobs - 1) @ np.log(self.variance) + np.log(self.nobs).sum()
        return log_det, (self.within.T / self.variance[self.owners]) @ self.within

    @cached_property
    def _products(self) -> Floats:
        return (self.means.T[:, None] * self.means.T).reshape(-1, len(self.means))

    @cached_property
    def _error(self) -> Floats:
        return self.variance / self.nobs

    def total(self, root: Floats) -> Floats:
        """The variance of each mean (T x k), at some roots of the levels' variance (T x 1 x 1)."""
        return self._error + (self.level * root[:, 0]) ** 2

    def sums(self, root: Floats) -> tuple[Floats, Floats]:
        """The log determinant of the rows' covariance V (T), and [X y]' V^-1 [X y]."""
        total, (log_det, gram) = self.total(root), self._of_deviations
        if self.means.size * len(gram) <= MOST_PRODUCTS:
            between = ((1 / total) @ self._products.T).reshape(-1, *gram.shape)
        else:
            between = (self.means.T / total[:, None]) @ self.means
        return log_det + np.log(total).sum(axis=1), gram + between
