"""Families with a shape to estimate, which is one over their ``excess``."""

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.glm.families.poisson import PoissonFamily


class NegativeBinomialFamily(PoissonFamily):
    """Counts whose variance is mean + mean^2 / shape."""

    name, has_shape = "negative-binomial", True

    def constant(self, events: Floats, size: Floats) -> Floats:
        return np.zeros(len(events))

    def shape_constant(self, events: Floats, size: Floats) -> float:
        (values, rows), shape = np.unique(events, return_counts=True), 1 / self.excess
        return -float(rows @ (special.betaln(values + 1, shape) + np.log(values + shape)))

    def own_limits(self, events: Floats, size: Floats, alpha: float) -> tuple[Floats, Floats]:
        shape = 1 / self.excess
        lower = np.where(events > 0, special.betaincinv(events, shape, alpha / 2), 0)
        upper = special.betainccinv(events + 1, shape, alpha / 2)
        return shape / size * lower / (1 - lower), shape / size * upper / (1 - upper)


class GammaFamily(PoissonFamily):
    """Positive amounts, in place of counts, whose variance is mean^2 / shape."""

    name, rate_name, has_shape, is_count = "gamma", "mean", True, False

    def loglike(self, events: Floats, size: Floats, eta: Floats, derivatives: int) -> list[Floats]:
        log_ratio = np.minimum(np.log(events / size) - eta, 200)
        resid, shape = np.expm1(log_ratio), 1 / self.excess
        return [shape * (log_ratio - resid), shape * resid, -shape * (resid + 1)][: derivatives + 1]

    def constant(self, events: Floats, size: Floats) -> Floats:
        return -np.log(events)

    def shape_constant(self, events: Floats, size: Floats) -> float:
        shape = 1 / self.excess
        return len(events) * float(shape * (np.log(shape) - 1) - special.gammaln(shape))

    def variance(self, rate: Floats) -> Floats:
        """All of it is excess."""
        return 0 * rate

    def rough(self, events: Floats, size: Floats) -> tuple[Floats, Floats]:
        return np.log(events / size), np.full(len(events), self.excess)

    def own_limits(self, events: Floats, size: Floats, alpha: float) -> tuple[Floats, Floats]:
        shape = 1 / self.excess
        total = shape * events / size
        return (
            total / special.gammainccinv(shape, alpha / 2),
            total / special.gammaincinv(shape, alpha / 2),
        )
