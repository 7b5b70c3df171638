"""The fit of the normal model on arrays, for one outcome or many at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebglm.arrays import Bools, Floats, Ints, blocks
from ebglm.core.gaussian import tau2 as prior
from ebglm.core.gaussian.sums import BIN_NODES, Profile, make_sums
from ebglm.core.mixture import Mixture
from ebglm.core.nodes import Hyperprior, Nodes, place_nodes


@dataclass
class Analysis:
    """Outcomes and variances (m x k) on one design (k x p); each step is taken once, on demand.

    An infinite variance marks a missing cell, whose outcome must still be finite.
    """

    endog: Floats
    exog: Floats
    variance: Floats

    def __post_init__(self) -> None:
        self.sums = make_sums(self.endog, self.exog, self.variance)

    @cached_property
    def maxima(self) -> prior.Scan:
        return prior.scan(self.sums)

    @cached_property
    def nodes(self) -> Nodes:
        return place_nodes(self.sums, self.maxima)

    def fit(self, method: str) -> Profile:
        """The regression at the estimated prior variance (m x 1)."""
        if method in ("dl", "pm"):
            return self.sums.at(prior.moment_estimate(self.sums, method)[:, None])
        return self.sums.at(self.maxima.tau2[:, prior.ML if method == "ml" else prior.REML, None])

    def loglike(self, fitted: Profile, method: str) -> Floats:
        """The log-likelihood (m). REML's is that of orthonormal error contrasts, as in metafor."""
        if method != "reml":
            return fitted.loglike[:, 0]
        constant = self.exog.shape[1] * np.log(2 * np.pi) + self.sums.log_det_design()
        return fitted.restricted[:, 0] + constant / 2

    def mixture(self, hyperprior: Hyperprior, work: int = 0, smooth: bool = False) -> Mixture:
        """The joint posterior of tau2 and the coefficients; see `Nodes.rule` for the options.

        For "units" with k - p <= 2 all its mass goes to tau2 = infinity, and nothing is shrunk.
        """
        at, weights = self.nodes.rule(hyperprior, work, smooth)
        if hyperprior == "units" and self.sums.df_resid.min() <= 2:
            far = 1e17 * (at.tau2[:, :1] + self.sums.highest[:, None])
            at = self.sums.at(np.where(self.sums.df_resid[:, None] > 2, at.tau2, far))
        return Mixture(at.tau2, weights, at.params, at.root)

    def new_units(self) -> Mixture:
        """The posterior behind the interval for a new unit's true effect."""
        return self.mixture("new units", work=self.exog.size)


def in_blocks(outcomes: int, exog: Floats) -> list[slice]:
    """Slices of the outcomes, each of which needs a few megabytes at a time."""
    k, q = len(exog), exog.shape[1] + 1
    return list(blocks(outcomes, k * q + 40 * q * q + min(k, 20 * BIN_NODES) * (40 + q * q), 2**20))


def analyses(endog: Floats, exog: Floats, variance: Floats) -> Iterator[tuple[Ints, Analysis]]:
    """Many outcomes (m x k, NaN where missing) in blocks, without those that cannot be fitted."""
    orthonormal = np.linalg.qr(exog)[0]
    for part in in_blocks(len(endog), exog):
        present = ~(np.isnan(endog[part]) | np.isnan(variance[part]))
        usable = np.flatnonzero(_estimable(orthonormal, present))
        if usable.size:
            present, outcomes = present[usable], usable + part.start
            cells = (
                np.where(present, endog[outcomes], 0),
                np.where(present, variance[outcomes], np.inf),
            )
            yield outcomes, Analysis(cells[0], exog, cells[1])


def _estimable(orthonormal: Floats, present: Bools) -> Bools:
    """Whether each outcome's units determine every coefficient and leave some to spare."""
    usable = present.sum(axis=1) > orthonormal.shape[1]
    gappy = usable & ~present.all(axis=1)
    grams = (orthonormal.T * present[gappy, None]) @ orthonormal
    usable[gappy] = np.linalg.eigvalsh(grams)[:, 0] > 1e-12
    return usable
