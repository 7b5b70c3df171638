"""The five likelihoods behind the sampling families.

Each row is reduced to ``y``, the value of the parameter L that fits it best, and a precision ``w``.
Its log-likelihood is then ``peak(y, w) - w * deviance(y, L)``.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.pearson.curves import Range
from ebglm.pearson.prior import REAL_LINE, PearsonPrior, make_prior


class Kernel(ABC):
    """A likelihood for L, with its moment functions and its conjugate prior."""

    limits: Range = (0.0, np.inf)
    interior: Range = (1e-150, 1e150)  # where the deviance is finite
    discrete, logarithmic, smooth = False, False, True
    conjugate_name: str

    @abstractmethod
    def stable(self, values: Floats) -> Floats:
        """L on the scale where a row's standard error is about ``error(w)`` wherever it lies."""

    @abstractmethod
    def unstable(self, values: Floats) -> Floats:
        """The inverse of `stable`, held within the limits."""

    @abstractmethod
    def deviance(self, y: Floats, values: Floats) -> Floats:
        """Half the unit deviance."""

    @abstractmethod
    def natural(self, values: Floats) -> Floats:
        """The natural parameter."""

    @abstractmethod
    def peak(self, y: Floats, w: Floats) -> Floats:
        """The log probability of the count, or the log density of y, when L is y."""

    @abstractmethod
    def powers(self, y: Floats, w: Floats) -> Iterator[Floats]:
        """Unbiased estimates of L, L^2, L^3 and L^4."""

    @abstractmethod
    def cdf(self, x: Floats, w: Floats, values: Floats) -> Floats:
        """The distribution function of the count if the kernel is discrete, and otherwise of y."""

    @abstractmethod
    def conjugate(self, centre: float, strength: float) -> PearsonPrior:
        """The conjugate prior that is worth a row with about this y and w."""

    @abstractmethod
    def log_marginal(self, y: Floats, w: Floats, centre: Floats, strength: Floats) -> Floats:
        """The log-likelihood of that prior, less terms in the data alone."""

    def error(self, w: Floats) -> Floats:
        return w**-0.5

    def variance(self, value: float, w: Floats) -> Floats:
        """The sampling variance of each row's estimate when L has this value, to first order."""
        ends = self.unstable(self.stable(np.array([value])) + np.array([-1e-4, 1e-4]))
        return (np.diff(ends) / 2e-4) ** 2 / w

    def least(self, y: Floats) -> Floats:
        """The least L under which each row is possible."""
        return np.full_like(y, self.limits[0])

    def pooled(self, y: Floats, w: Floats, count: Floats) -> float:
        """The most likely common value of L."""
        return float(np.average(y, weights=w * count))

    def on_nodes(self, y: Floats, w: Floats, nodes: Floats) -> Floats:
        """The log-likelihood as nodes by rows, less a constant for each row."""
        return -w * self.deviance(y, nodes[:, None])

    def on_cells(
        self, y: Floats, w: Floats, centre: Floats, edges: Floats, nodes: Floats, log_mass: Floats
    ) -> tuple[Floats, Floats]:
        """Log-likelihood plus log mass as windows by cells by rows, and what each row leaves out.

        It is one matrix product. Expanding about the window's centre avoids cancellation.
        """
        basis = [self.natural(nodes) - self.natural(centre), self.deviance(centre, nodes), log_mass]
        rows = np.stack([w * (y - centre), -w, np.ones_like(w)], axis=1)
        return np.stack(basis, axis=2) @ rows, -w * self.deviance(y, centre)


def _entropy(y: Floats, values: Floats) -> Floats:
    """``y log(y / L) - y + L``, without cancellation when the two are close."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        near = special.xlog1py(y, (y - values) / values) - (y - values)
    return np.where(np.abs(y - values) < values / 2, near, special.kl_div(y, values))


def _stirling(x: Floats) -> Floats:
    """The log Poisson probability of x when the mean is x."""
    series = -0.5 * np.log(2 * np.pi * np.maximum(x, 1)) - 1 / (12 * np.maximum(x, 1))
    return np.where(x > 1e4, series, special.xlogy(x, x) - x - special.gammaln(x + 1))


class Poisson(Kernel):
    """A count ``y w`` with mean ``w L``."""

    discrete, conjugate_name = True, "gamma"

    def stable(self, values: Floats) -> Floats:
        return 2 * np.sqrt(values)

    def unstable(self, values: Floats) -> Floats:
        return np.maximum(values, 0) ** 2 / 4

    def deviance(self, y: Floats, values: Floats) -> Floats:
        return _entropy(y, values)

    def natural(self, values: Floats) -> Floats:
        return np.log(values)

    def peak(self, y: Floats, w: Floats) -> Floats:
        return _stirling(y * w)

    def powers(self, y: Floats, w: Floats) -> Iterator[Floats]:
        return accumulate((y - k / w for k in range(4)), np.multiply)

    def cdf(self, x: Floats, w: Floats, values: Floats) -> Floats:
        return special.gammaincc(np.maximum(np.floor(x) + 1, 1), w * values) * (x >= 0)

    def conjugate(self, centre: float, strength: float) -> PearsonPrior:
        return make_prior("III", centre * strength, 0, 1 / strength)

    def log_marginal(self, y: Floats, w: Floats, centre: Floats, strength: Floats) -> Floats:
        x, a = y * w, centre * strength
        rising = -special.betaln(a, x + 1) - np.log(a + x)
        return rising - a * np.log1p(w / strength) - x * np.log1p(strength / w)


class Binomial(Kernel):
    """A count ``y w`` of successes in w trials."""

    limits, interior = (0.0, 1.0), (1e-150, 1 - 2**-53)
    discrete, conjugate_name = True, "beta"

    def stable(self, values: Floats) -> Floats:
        return 2 * np.arcsin(np.sqrt(values))

    def unstable(self, values: Floats) -> Floats:
        return np.sin(np.clip(values, 0, np.pi) / 2) ** 2

    def deviance(self, y: Floats, values: Floats) -> Floats:
        return _entropy(y, values) + _entropy(1 - y, 1 - values)

    def natural(self, values: Floats) -> Floats:
        return special.logit(values)

    def peak(self, y: Floats, w: Floats) -> Floats:
        return _stirling(y * w) + _stirling((1 - y) * w) - _stirling(w)

    def powers(self, y: Floats, w: Floats) -> Iterator[Floats]:
        return accumulate(((y * w - k) / (w - k) for k in range(4)), np.multiply)

    def cdf(self, x: Floats, w: Floats, values: Floats) -> Floats:
        x = np.floor(x)
        inside = special.betainc(np.maximum(w - x, 1e-9), np.maximum(x + 1, 1), 1 - values)
        return np.where(x >= w, 1, inside) * (x >= 0)

    def conjugate(self, centre: float, strength: float) -> PearsonPrior:
        return make_prior("I", (centre * strength, (1 - centre) * strength), 0, 1)

    def log_marginal(self, y: Floats, w: Floats, centre: Floats, strength: Floats) -> Floats:
        a, b = centre * strength, (1 - centre) * strength
        return special.betaln(a + y * w, b + (1 - y) * w) - special.betaln(a, b)


class Normal(Kernel):
    """A normal y with mean L and variance ``1 / w``."""

    limits, interior, conjugate_name = REAL_LINE, (-1e150, 1e150), "normal"

    def stable(self, values: Floats) -> Floats:
        return values

    unstable = natural = stable

    def deviance(self, y: Floats, values: Floats) -> Floats:
        return (y - values) ** 2 / 2

    def peak(self, y: Floats, w: Floats) -> Floats:
        return np.log(w / (2 * np.pi)) / 2

    def powers(self, y: Floats, w: Floats) -> Iterator[Floats]:
        square = y * y
        yield from (y, square - 1 / w, y * (square - 3 / w), square * (square - 6 / w) + 3 / w**2)

    def cdf(self, x: Floats, w: Floats, values: Floats) -> Floats:
        return special.ndtr((x - values) * np.sqrt(w))

    def conjugate(self, centre: float, strength: float) -> PearsonPrior:
        return make_prior("normal", (), centre, strength**-0.5)

    def log_marginal(self, y: Floats, w: Floats, centre: Floats, strength: Floats) -> Floats:
        return -(np.log1p(w / strength) + (y - centre) ** 2 / (1 / w + 1 / strength)) / 2


class Gamma(Kernel):
    """A gamma y with mean L and shape w."""

    logarithmic, conjugate_name = True, "inverse gamma"

    def stable(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, self.interior[0]))

    def unstable(self, values: Floats) -> Floats:
        return np.exp(np.clip(values, *np.log(self.interior)))

    def error(self, w: Floats) -> Floats:
        return np.minimum(w**-0.5, 2)  # one side of the likelihood stays steep at any shape

    def deviance(self, y: Floats, values: Floats) -> Floats:
        ratio = y / values
        return ratio - 1 - np.log(ratio)

    def natural(self, values: Floats) -> Floats:
        return -1 / values

    def peak(self, y: Floats, w: Floats) -> Floats:
        return _stirling(w) + np.log(w / y)

    def powers(self, y: Floats, w: Floats) -> Iterator[Floats]:
        return accumulate((y * w / (w + k) for k in range(4)), np.multiply)

    def cdf(self, x: Floats, w: Floats, values: Floats) -> Floats:
        return special.gammainc(w, np.maximum(x, 0) * w / values)

    def conjugate(self, centre: float, strength: float) -> PearsonPrior:
        return make_prior("V", strength, 0, centre * strength)

    def log_marginal(self, y: Floats, w: Floats, centre: Floats, strength: Floats) -> Floats:
        ratio = y * w / (centre * strength)
        return w * np.log(ratio) - (w + strength) * np.log1p(ratio) - special.betaln(w, strength)


class Uniform(Gamma):
    """A y that is uniform on (0, L); w is 1. Of the gamma kernel it uses only the log scale."""

    smooth, conjugate_name = False, "Pareto"

    def peak(self, y: Floats, w: Floats) -> Floats:
        return -np.log(y)

    def powers(self, y: Floats, w: Floats) -> Iterator[Floats]:
        return ((k + 1) * y**k for k in range(1, 5))

    def cdf(self, x: Floats, w: Floats, values: Floats) -> Floats:
        return np.clip(x / values, 0, 1)

    def conjugate(self, centre: float, strength: float) -> PearsonPrior:
        return make_prior("VI", (1, strength), centre, centre)

    def log_marginal(self, y: Floats, w: Floats, centre: Floats, strength: Floats) -> Floats:
        excess = np.maximum(np.log(y / centre), 0)
        return -np.log1p(1 / strength) - np.log(centre / y) - (strength + 1) * excess

    def least(self, y: Floats) -> Floats:
        return y

    def pooled(self, y: Floats, w: Floats, count: Floats) -> float:
        return float(y.max())

    def on_nodes(self, y: Floats, w: Floats, nodes: Floats) -> Floats:
        edges = np.concatenate([nodes[:1], (nodes[1:] + nodes[:-1]) / 2, nodes[-1:]])
        return self.on_cells(y[None], w, y, edges[None], nodes[None], np.zeros(1))[0][0]

    def on_cells(
        self, y: Floats, w: Floats, centre: Floats, edges: Floats, nodes: Floats, log_mass: Floats
    ) -> tuple[Floats, Floats]:
        """As for the others, but only the share of a cell that lies above y counts."""
        width = np.maximum(np.diff(edges), 1e-15 * nodes)[:, :, None]
        share = (edges[:, 1:, None] * (1 + 2e-15) - y[:, None]) / width
        np.log(np.clip(share, 1e-300, 1, out=share), out=share)
        share += (log_mass - np.log(nodes))[:, :, None]
        return share, np.log(y)
