"""What the results of `EBNormalRegression` share, with random terms or without."""

from typing import Any

from ebglm.design import Design
from ebglm.inference.areas import AreaResults
from ebglm.inference.review import ReviewResults
from ebglm.normal.shape import PriorShapeResults


class KnownErrorsResults(PriorShapeResults, ReviewResults, AreaResults):
    """The units are the rows."""

    def _fit_of(self, design: Design) -> Any:
        """Only all the rows keep the prior's shape, which does not affect a pooled estimate."""
        options = {"prior": self._fit.prior if design.endog is self._design.endog else "normal"}
        if "nobs" in design.numbers:
            options["own_spread"] = self.model._replicated.choice.own_spread
        model = self.model._from_design(design)
        return model.fit(self.method, self.cov_type, tau2=self._known_tau2, **options)
