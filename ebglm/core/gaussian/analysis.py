"""The fit of the normal model on arrays, for one outcome or many at once."""

from collections.abc import Iterator

import numpy as np

from ebglm.arrays import Bools, Floats, Ints, blocks
from ebglm.core.analysis import Analysis
from ebglm.core.gaussian.classical import Classical
from ebglm.core.gaussian.condensing import BIN_NODES
from ebglm.core.gaussian.factor import factor_sums, orthonormal
from ebglm.core.gaussian.regression import WeightedFit
from ebglm.core.gaussian.sums import Sums, make_sums
from ebglm.core.gaussian.tau2 import moment_estimate, q_profile_interval
from ebglm.core.gaussian.units import GaussianUnits
from ebglm.core.mixture import Mixture
from ebglm.core.theta.hyperprior import Target

METHODS = ("ml", "reml", "dl", "pm")
LEAST_SHARE_LEFT = 1e-12  # of any contrast's information, for a fit without some units


class GaussianAnalysis(Analysis):
    """Outcomes and variances (m x k) on one design (k x p), unless their ``sums`` are given.

    An infinite variance marks a missing cell, whose outcome must still be finite.
    """

    intervals = ("q-profile", "profile")

    def __init__(
        self,
        endog: Floats,
        exog: Floats,
        variance: Floats,
        known: float | None = None,
        sums: Sums | None = None,
    ) -> None:
        self.endog, self.exog, self.variance = endog, exog, variance
        self.sums = sums or factor_sums(endog, exog, variance) or make_sums(endog, exog, variance)
        super().__init__(self.sums, known)

    def fit(self, method: str) -> WeightedFit:
        if method in ("dl", "pm") and self.known is None:
            return self.sums.at(moment_estimate(self.sums, method)[:, None])
        return super().fit(method)

    def interval(self, kind: str, method: str, alpha: float) -> Floats:
        if kind == "q-profile":
            return q_profile_interval(self.sums, alpha)[0]
        if method not in ("ml", "reml"):
            raise ValueError('A profile interval needs an "ml" or "reml" fit. Use "q-profile".')
        return super().interval(kind, method, alpha)

    def llf(self, fitted: WeightedFit, method: str) -> Floats:
        """The log-likelihood (m). REML's is that of orthonormal error contrasts, as in metafor."""
        if method != "reml":
            return fitted.loglike[:, 0]
        constant = self.exog.shape[1] * np.log(2 * np.pi) + self.sums.log_det_design()
        return fitted.restricted[:, 0] + constant / 2

    def mixture(self, target: Target, work: int = 0, smooth: bool = False) -> Mixture:
        """For "units" with k - p <= 2 all the mass goes to tau2 = infinity: nothing is shrunk."""
        mixture, proper = super().mixture(target, work, smooth), self.sums.df_resid[:, None] > 2
        if target != "units" or self.known is not None or proper.all():
            return mixture
        far = 1e17 * (mixture.tau2[:, :1] + self.sums.highest[:, None])
        return Mixture.at(self.sums.at(np.where(proper, mixture.tau2, far)), mixture.weights)

    def units(self, fitted: WeightedFit, method: str, hartung: bool = False) -> GaussianUnits:
        """The posterior of the fitted units. ``hartung`` gives "blup" the Knapp-Hartung scale."""
        method = method if self.known is None else "known"
        return GaussianUnits(
            self.endog,
            self.exog,
            self.variance,
            fitted.tau2,
            fitted.params[:, 0],
            lambda smooth: self.mixture("units", self.exog.size, smooth),
            Classical(fitted, method, self.exog, self.variance, hartung),
        )


def in_blocks(outcomes: int, exog: Floats) -> list[slice]:
    """Slices of the outcomes, each of which needs a few megabytes at a time."""
    k, q = len(exog), exog.shape[1] + 1
    return list(blocks(outcomes, k * q + 40 * q * q + min(k, 20 * BIN_NODES) * (40 + q * q), 2**20))


def analyses(
    endog: Floats, exog: Floats, variance: Floats
) -> Iterator[tuple[Ints, GaussianAnalysis]]:
    """Many outcomes (m x k, NaN where missing) in blocks, without those that cannot be fitted."""
    span = orthonormal(exog)
    for part in in_blocks(len(endog), exog):
        present = ~(np.isnan(endog[part]) | np.isnan(variance[part]))
        usable = np.flatnonzero(_estimable(span, present))
        if usable.size:
            present, outcomes = present[usable], usable + part.start
            cells = (
                np.where(present, endog[outcomes], 0),
                np.where(present, variance[outcomes], np.inf),
            )
            yield outcomes, GaussianAnalysis(cells[0], exog, cells[1])


def _estimable(span: Floats, present: Bools) -> Bools:
    """Whether each outcome's units determine every coefficient and leave some to spare."""
    usable = present.sum(axis=1) > span.shape[1]
    gappy = usable & ~present.all(axis=1)
    grams = (span.T * present[gappy, None]) @ span
    usable[gappy] = (np.linalg.eigvalsh(grams) > LEAST_SHARE_LEFT).all(axis=1)
    return usable
