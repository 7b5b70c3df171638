"""The joint posterior of tau2 and the coefficients: normal in them at each node of tau2."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks, for_products
from ebglm.core.roots import solve
from ebglm.progress import progress
from ebglm.storage import stored


@stored("normal-mixture")
@dataclass(frozen=True)
class Mixture:
    """With chance ``weights`` the prior variance is ``tau2`` (both m x T), and the coefficients
    are normal with mean ``params`` (m x T x p) and covariance root ``root`` (m x T x p x p).
    """

    tau2: Floats
    weights: Floats
    params: Floats
    root: Floats

    @classmethod
    def at(cls, points: Any, weights: Floats | None = None) -> "Mixture":
        """From the regression at the nodes; without ``weights``, at the one node."""
        weights = np.ones_like(points.tau2) if weights is None else weights
        return cls(points.tau2, weights, points.params, points.root)

    def above(self, least: float) -> "Mixture":
        """For one outcome, without the nodes of less than this weight."""
        kept = self.weights[0] > least
        weights = self.weights[:, kept] / self.weights[:, kept].sum()
        return Mixture(self.tau2[:, kept], weights, self.params[:, kept], self.root[:, kept])

    def regression(self, exog: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """In blocks of n rows, the mean and the variance (m x T x n) of the regression."""
        m, nodes, p = self.params.shape
        means = self.params.reshape(m * nodes, p)
        roots, rows = self.root.reshape(m * nodes, p, p), for_products(exog)
        # One product is the quickest, unless the copy that it needs is large.
        together = rows is exog and roots.size < 2**22
        stacked = roots.swapaxes(1, 2).reshape(m * nodes * p, p) if together else roots
        width = m * nodes * max(p, 1)
        parts = list(blocks(len(exog), width, cells=max(2**16, min(256 * width, 2**23))))
        for part in progress(parts, "The regression at each row"):
            some = rows[part]
            if together:
                along = (stacked @ some.T).reshape(m * nodes, p, len(some))
                error = np.einsum("tan,tan->tn", along, along)
            else:
                products = (some @ root for root in roots)
                error = np.array([np.einsum("na,na->n", each, each) for each in products])
            yield part, (means @ some.T).reshape(m, nodes, -1), error.reshape(m, nodes, -1)

    def regression_variance(self, exog: Floats) -> Floats:
        """The variance of the regression at each row (m x k), at the first node."""
        return np.concatenate([error[:, 0] for _, _, error in self.regression(exog)], axis=1)

    def mean(self, values: Floats) -> Floats:
        """The average (m x n) over tau2 of values (m x T x n)."""
        return (self.weights[:, None] @ values)[:, 0]

    def moments(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """The mean and variance (m x n) of a mixture of normals (m x T x n)."""
        mean = self.mean(means)
        return mean, self.mean(variances + (means - mean[:, None]) ** 2)

    def new_unit_limits(self, exog: Floats, alpha: float) -> tuple[Floats, Floats]:
        """The central interval for the true effect of a new unit at each row, for one outcome."""
        limits = np.full((2, len(exog)), np.nan)
        known = np.flatnonzero(~np.isnan(exog).any(axis=1))
        for part, fitted, error in self.regression(exog[known]):
            sd = np.sqrt(self.tau2[..., None] + error)
            limits[:, known[part]] = self.limits(fitted, sd, alpha)
        return limits[0], limits[1]

    def limits(self, means: Floats, sd: Floats, alpha: float) -> Floats:
        """For one outcome, the central limits (2 x n) of a mixture of normals (1 x T x n)."""
        return np.array([sign * self._quantile(sign * means, sd, alpha / 2)[0] for sign in (1, -1)])

    def _quantile(self, means: Floats, sd: Floats, level: float) -> Floats:
        """A lower quantile, found as asinh of a standard score so that long tails cost little."""
        z = special.ndtri(level)
        centre, scale = self.mean(means), np.exp(self.mean(np.log(sd)))
        means, sd = (means - centre[:, None]) / scale[:, None], sd / scale[:, None]

        def shortfall(x: Floats) -> tuple[Floats, Floats]:
            scores = (np.sinh(x)[:, None] - means) / sd
            below = np.maximum(self.mean(special.ndtr(scores)), 1e-300)
            density = self.mean(np.exp(-(np.minimum(np.abs(scores), 40) ** 2) / 2) / sd)
            return np.log(level / below), -density * np.cosh(x) / (np.sqrt(2 * np.pi) * below)

        each = np.arcsinh(means + z * sd)
        root = solve(shortfall, self.mean(each), each.min(axis=1), each.max(axis=1))
        return centre + scale * np.sinh(root)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """For one outcome, draws of the node and of the coefficients (size x p)."""
        nodes = rng.choice(self.weights.shape[1], size, p=self.weights[0])
        params = rng.standard_normal((size, self.params.shape[2]))
        for node in np.unique(nodes):
            drawn = nodes == node
            params[drawn] = self.params[0, node] + params[drawn] @ self.root[0, node].T
        return nodes, params


@stored("beliefs")
@dataclass(frozen=True)
class Beliefs:
    """The posterior of the prior, as it is needed once the data are gone.

    ``units`` serves observed units, and ``new_units`` those with no data. Release 0.1.0 did not
    keep the first for the normal model.
    """

    units: Mixture | None
    new_units: Mixture
