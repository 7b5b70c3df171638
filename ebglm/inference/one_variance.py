"""The results' part for a solver with one prior variance, written once on its `Analysis`."""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.analysis import Analysis
from ebglm.core.deletions import Deletions
from ebglm.core.derived import KnownByLimits
from ebglm.core.mixture import Beliefs, Mixture
from ebglm.core.posterior import UnitPosterior
from ebglm.design import Design
from ebglm.exceptions import check_choice
from ebglm.inference.areas import AreaResults
from ebglm.inference.covariance import critical_value
from ebglm.inference.familiar import FamiliarResults
from ebglm.inference.influence import Influence, influence
from ebglm.inference.review import ReviewResults
from ebglm.inference.summary import Summary
from ebglm.inference.transforms import Transform


class OneVarianceResults(FamiliarResults, ReviewResults, AreaResults):
    """A regression whose units have normal deviations from it, of variance ``tau2``."""

    @cached_property
    def _analysis(self) -> Analysis:
        raise NotImplementedError

    @cached_property
    def _deletions(self) -> Deletions:
        raise NotImplementedError

    def _effects(self, new: Design | None = None) -> UnitPosterior:
        """The units' posterior on the scale of the regression."""
        return self._units(new)

    def _unit_exog(self, design: Design) -> Floats:
        """The units' rows of the regression."""
        return design.exog

    @property
    def _theta_sizes(self) -> list[int]:
        return [1] if self._known_tau2 is None else []

    @property
    def tau2(self) -> float:
        """The variance of the true effects about the regression."""
        return self._fit.tau2

    @property
    def row_weights(self) -> Floats:
        """The weight of each row in the regression: one over its variance about it."""
        return 1 / (self.model.variance + self.tau2)

    def _beliefs(self) -> Beliefs:
        """The posterior of the prior, as it was stored or from the data."""
        work = self.model.exog.size
        mixtures = (self._analysis.mixture(target, work) for target in ("units", "new units"))
        return self._fit.beliefs or Beliefs(*mixtures)

    def _beliefs_for_scoring(self) -> Mixture:
        if (mixture := self._beliefs().units) is None:
            raise ValueError(
                "Release 0.1.0 saved these results without what scoring new units needs. Fit again."
            )
        return mixture

    def _new_limits(self, exog: Floats, alpha: float) -> tuple[Floats, Floats]:
        if self.cov_type == "corrected":
            return self._beliefs().new_units.new_unit_limits(exog, alpha)
        return self._prediction(exog, None).limits_with(self.tau2, alpha)

    def _deviations(self, group: str, term: str, new: Design | None) -> UnitPosterior:
        units = self._effects(new)
        if len(self.params):  # or the deviations are the true effects themselves
            units = units.with_beliefs(self._beliefs().new_units)
        return KnownByLimits(units.deviation_table, units.deviation_draws)

    def _own_coefficients(self, group: str, new: Design | None) -> Mapping[str, UnitPosterior]:
        """A unit's intercept is that of the line through its true effect."""
        exog, units = self._unit_exog(new or self._design), self._effects(new)
        constant, names = self.model.design.constant, self.model.exog_names

        def intercepts(column: int | None, alpha: float, interval: str) -> Floats:
            factor = 1 if column is None else constant[column]
            taken = exog - (np.arange(len(constant)) == column) / factor
            own = factor * self._less_regression(units, exog, taken, alpha, interval)
            return np.array([own[0], abs(own[1]), *np.sort(own[2:], 0)])

        found = {
            names[j]: KnownByLimits(partial(intercepts, int(j))) for j in np.flatnonzero(constant)
        }
        return found or {"Intercept": KnownByLimits(partial(intercepts, None))}

    def _less_regression(
        self, units: UnitPosterior, exog: Floats, taken: Floats, alpha: float, interval: str
    ) -> Floats:
        """The `LIMITS` of each unit's true effect less ``taken @ params``.

        A true effect is a share of the regression plus a part that is nearly independent of it. The
        share is what the unit's error leaves of its sampling variance.
        """
        z, (estimate, std_err, lower, upper) = critical_value(alpha), units.limits(alpha, interval)
        widening = critical_value(alpha, self.df.min(initial=np.inf)) / z
        root = self._fit.covariance.root * widening * (interval == "corrected")
        shared = np.maximum(1 - std_err**2 / np.ravel(units.variance), 0)[:, None] * exog
        before, after = (np.sum((rows @ root) ** 2, axis=1) for rows in (shared, shared - taken))
        error = np.sqrt(std_err**2 - np.minimum(before, std_err**2) + after)
        error = np.where(taken.any(axis=1), error, std_err)
        own, stretch = estimate - taken @ self.params, error / np.maximum(std_err, 1e-300)
        ends = np.where(std_err > 0, stretch * ([lower, upper] - estimate), [-z * error, z * error])
        return np.array([own, error, *(own + ends)])

    def _variance_limits(self, group: str, term: str, alpha: float, method: str | None) -> Floats:
        if not self.df_resid:
            return np.full(2, np.nan)
        method = method or self._analysis.intervals[0]
        check_choice("method", method, self._analysis.intervals)
        return self._analysis.interval(method, self.method, alpha)

    def _profile_loglike(self, tau2: Floats) -> Floats:
        return self._analysis.loglike(self.method, tau2)

    def get_influence(self) -> Influence:
        index, names = self._unit_index(self._design), self.model.exog_names
        return influence(self._working, self._deletions, index, names, self._bse_at)

    def _bse_at(self, tau2: Floats) -> Floats:
        """The plug-in standard errors (n x p) from all the units, at other values of tau2."""
        return np.linalg.norm(self._analysis.profile.at(tau2[None]).root[0], axis=2)

    def _add_variances(self, summary: Summary, alpha: float) -> None:
        if self.tau2 == 0 and self._known_tau2 is None:
            summary.add_note("tau2 is 0, its boundary, so every estimate lies on the regression.")

    def _add_units(self, summary: Summary, alpha: float, transform: Transform, remark: str) -> None:
        """Add the table of the units, with a note on their intervals."""
        summary.add_frame("Shrunken estimates", self.shrunken(alpha, transform=transform))
        summary.add_note(
            f"The units' {100 * (1 - alpha):g}% intervals allow for having estimated "
            f"{'tau2 and ' * (self._known_tau2 is None)}the coefficients.{remark}"
        )
