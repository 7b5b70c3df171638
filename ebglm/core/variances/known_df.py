"""The likelihood of the variances' prior when its df are given, and only its scale is estimated."""

import math

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.variances.likelihood import Likelihood, Point
from ebglm.core.variances.prior import Spread


class KnownDfLikelihood(Likelihood):
    def __init__(self, squares: Floats, df: Floats, prior_df: float) -> None:
        super().__init__(squares, df)
        self.omega = 1 / prior_df

    def step(self, point: Point, adjusted: bool) -> float:
        last, point.log_scale = point.log_scale, self.best_scale(np.array([self.omega])).item()
        return abs(point.log_scale - last)

    def maximise(self, adjusted: bool = False, known: Point | None = None) -> Point:
        point = known or Point(self.omega, 0.0)
        self.step(point, adjusted)
        return point

    def dfs(self, omega: float) -> tuple[float, float]:
        return super().dfs(omega)[0], math.inf


def likelihood_of(spread: Spread, prior_df: float | None, least_df: float = 0.0) -> Likelihood:
    """The likelihood of some sums of squares, under a prior of ``prior_df`` if that is given."""
    if prior_df is None:
        return Likelihood(*spread.informative(), least_df)
    return KnownDfLikelihood(*spread.informative(), prior_df)
