"""Posteriors of true effects: normal given tau2, and so mixtures of normals over it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from ebglm.arrays import Floats, blocks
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

    def regression(self, exog: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """In blocks of n rows, the mean and the variance (m x T x n) of the regression."""
        m, nodes, p = self.params.shape
        means, roots = self.params.reshape(-1, p), self.root.reshape(-1, p, p).swapaxes(1, 2)
        # One product is the quickest, unless the copy that it needs is large.
        stacked = roots.reshape(-1, p) if roots.size < 2**22 else roots
        width = m * nodes * p
        parts = list(blocks(len(exog), width, cells=max(2**16, min(256 * width, 2**23))))
        for part in progress(parts, "The regression at each row"):
            along = (stacked @ exog[part].T).reshape(m, nodes, p, -1)
            fitted = (means @ exog[part].T).reshape(m, nodes, -1)
            yield part, fitted, np.einsum("mtan,mtan->mtn", along, along)

    def units(
        self, endog: Floats, exog: Floats, variance: Floats
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """In blocks, the mean and variance (m x T x n) of each true effect less its estimate."""
        tau2 = self.tau2[..., None]
        for part, fitted, error in self.regression(exog):
            own = np.minimum(variance[:, None, part], 1e300)  # a missing cell's is infinite
            shrink = own / (own + tau2)
            yield part, shrink * (fitted - endog[:, None, part]), shrink * (tau2 + shrink * error)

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
            for row, sign in enumerate((1, -1)):
                limits[row, known[part]] = sign * self._quantile(sign * fitted, sd, alpha / 2)[0]
        return limits[0], limits[1]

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


def collect(
    parts: Iterator[tuple[slice, Floats, Floats]],
    reduce: Callable[[Floats, Floats], tuple[Floats, ...]],
) -> list[Floats]:
    """Reduce each block of means and variances over tau2, and join the blocks."""
    reduced = [reduce(means, variances) for _, means, variances in parts]
    return [np.concatenate(pieces, axis=-1) for pieces in zip(*reduced, strict=True)]
