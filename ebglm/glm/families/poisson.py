"""Counts in an exposure."""

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.exact.family import CountFamily, logistic_loglike


class PoissonFamily(CountFamily):
    """With an ``excess``, the negative binomial."""

    name, links, size_name, rate_name, most = "poisson", ("log",), "exposure", "rate", np.inf
    offset_is_size = True

    @property
    def takes_excess(self) -> bool:
        return True

    def loglike(self, events: Floats, size: Floats, eta: Floats, derivatives: int) -> list[Floats]:
        if self.excess:
            odds = np.log(self.excess * np.where(size > 0, size, 1))
            trials = events + (size > 0) / self.excess
            return logistic_loglike(events, trials, eta + odds, derivatives)
        bend = -size * self.mean(eta)
        value = events * eta + bend
        return [value, events + bend, bend][: derivatives + 1] if derivatives else [value]

    def constant(self, events: Floats, size: Floats) -> Floats:
        return special.xlogy(events, size) - special.gammaln(events + 1)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, 200))

    def to_link(self, rate: Floats) -> Floats:
        return np.log(rate)

    def average(self, eta: Floats, variance: Floats | float, power: int = 1) -> Floats:
        return self.mean(power * eta + power**2 * variance / 2)

    def own_limits(self, events: Floats, size: Floats, alpha: float) -> tuple[Floats, Floats]:
        """Garwood's."""
        lower = np.where(events > 0, special.gammaincinv(events, alpha / 2), 0)
        return lower / size, special.gammainccinv(events + 1, alpha / 2) / size
