"""What the results of `EBNormalRegression` share, with random terms or without."""

from collections.abc import Iterator
from dataclasses import replace

from ebglm.arrays import Floats
from ebglm.core.multilevel.errors import Errors
from ebglm.design import Design
from ebglm.inference import EBResultsWrapper
from ebglm.inference.areas import AreaResults
from ebglm.inference.familiar import FamiliarResults
from ebglm.inference.methods import on_estimated_variances
from ebglm.inference.review import ReviewResults
from ebglm.normal.replicated import Replicated, VarianceChoice
from ebglm.normal.sampling import MAKEUP, check_same_errors, known_variance
from ebglm.normal.shape import PriorShapeResults


class KnownErrorsResults(PriorShapeResults, FamiliarResults, ReviewResults, AreaResults):
    """The units are the rows."""

    _variance_choice: VarianceChoice | None

    def _errors_in(self, design: Design) -> tuple[Floats, Replicated | None]:
        """The sampling variances of some rows, and their moderation if they are estimates."""
        replicated = Replicated.of(design, choice) if (choice := self._variance_choice) else None
        return replicated.variance if replicated else known_variance(design), replicated

    def _method_sentences(self) -> Iterator[str]:
        design = self.model.design
        if self._variance_choice:
            yield on_estimated_variances("unit", self._variance_choice.guard.share)
        elif design.keywords.keys() & MAKEUP:
            yield (
                "So that no study was weighted by its own sampling error, sampling variances were "
                "taken at the studies' typical effect, and moderated where they were estimates."
            )
        elif "df" in design.keywords and "se_ratio" not in design.keywords:
            yield "The sampling variances were estimates, and were raised to allow for their df."
        else:
            yield "The sampling variances, and any covariances, were taken as given."
        yield self._on_effects()
        if self._choice and self._choice.share:
            yield (
                f"For the units' estimates, {self._choice.share:.0%} of the prior was a mixture of "
                "normal laws with a mass at zero, after that of ashr (Stephens, 2017)."
            )

    def _restricted_llf(self, restricted: EBResultsWrapper) -> float:
        check_same_errors(self, restricted)
        if not self._variance_choice:
            return restricted.llf
        # Estimated variances depend on the formula, and the test must hold them fixed.
        design = replace(restricted._design, numbers={"variance": self.model.variance})
        model = self.model._from_design(replace(design, sources={"variance": "variance"}))
        return model.fit(self.method, "plugin", tau2=restricted._known_tau2).llf

    def _fit_of(self, design: Design) -> EBResultsWrapper:
        """Only all the rows keep the prior's shape, which does not affect a pooled estimate."""
        options = {"prior": self._fit.prior if design.endog is self._design.endog else "normal"}
        if self._variance_choice and "nobs" in design.numbers:
            options["own_spread"] = self._variance_choice.own_spread
        model = self.model._from_design(design)
        return model.fit(self.method, self.cov_type, tau2=self._known_tau2, **options)

    def _row_errors(self) -> Errors:
        given = self._design.covariance
        return Errors(self.model.variance) if given is None else Errors.of(given.to_sparse())
