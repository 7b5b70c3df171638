"""A review's pooled estimate, were some of its studies missing."""

from functools import cached_property

import numpy as np
import pandas as pd

from ebglm.core.gaussian.analysis import GaussianAnalysis
from ebglm.design import Array, from_arrays
from ebglm.exceptions import check_choice, read_choice
from ebglm.inference.one_variance import OneVarianceResults
from ebglm.normal import selection, small_studies


class MissingStudyResults(OneVarianceResults):
    """A part of `EBNormalResults`. Refits keep the fit's ``method`` and ``cov_type``."""

    @cached_property
    def _analysis(self) -> GaussianAnalysis:
        raise NotImplementedError

    def trim_and_fill(
        self, side: str | None = None, estimator: str = "L0"
    ) -> small_studies.TrimAndFill:
        """Duval and Tweedie's estimate, with mirror images of the studies that tilt the funnel.

        Under the default ``cov_type`` the studies filled in add no precision, and the distance
        that they move the estimate is added to its error.

        When true effects differ it finds too few of the missing studies, so report it as a check.

        Parameters
        ----------
        side : {"left", "right"}, optional
            Where studies may be missing. The default follows the slope on the standard error.
        estimator : {"L0", "R0"}
            Of the number missing: from the signed ranks, or from the run of most extreme studies.

        Returns
        -------
        TrimAndFill
            With ``params``, ``filled`` and ``summary_frame()``. ``plots.funnel`` takes it as
            ``filled=``.

        References
        ----------
        Duval and Tweedie (2000), Biometrics 56, 455-463.
        """
        self._refuse_clusters("trim_and_fill")
        if self.df_model or not self.k_constant:
            raise ValueError("trim_and_fill() needs a constant alone. Use selection_model().")
        check_choice("side", side, (None, "left", "right"))
        estimator = read_choice("estimator", estimator, small_studies.ESTIMATORS)
        if self.nobs < 3:
            raise ValueError(f"trim_and_fill() needs at least 3 studies; got {self.nobs}.")
        design, variance = self._design, self.model.variance
        if side is None and not np.ptp(variance):
            raise ValueError("The standard errors are all equal, so they show no side. Give side=.")
        if side is None:
            side = "left" if self.small_study_test(size=None).slope >= 0 else "right"
        sign = 1 if side == "left" else -1
        order = np.lexsort((variance, sign * design.endog))  # of ties, trim the least precise
        count, centre = small_studies.trim(
            sign * design.endog[order],
            variance[order],
            self.method,
            self._analysis.known,
            estimator,
        )
        mirrored = order[len(order) - count :]
        images = 2 * sign * centre - design.endog[mirrored]
        variances = {"variance": np.append(variance, variance[mirrored])}
        fit = self._fit_of(from_arrays(np.append(design.endog, images), numbers=variances))._results
        bse, df = fit.bse, fit.df[0]
        if self.cov_type == "corrected":
            bse, df = np.hypot(np.maximum(bse, self.bse), fit.params - self.params), self.df[0]
        terms = pd.Index(design.exog_names, name="term")
        filled = {"estimate": images, "se": np.sqrt(variance[mirrored])}
        return small_studies.TrimAndFill(
            pd.Series(fit.params, terms),
            pd.Series(bse, terms),
            float(df),
            fit.tau2,
            pd.DataFrame(filled, design.index[mirrored]),
            side,
        )

    def selection_model(
        self, steps: Array = 0.025, alternative: str | None = None
    ) -> selection.SelectionModel:
        """Refit by ML, letting a study's chance of being reported depend on its p-value.

        Under the default ``cov_type`` limits and tests come from the likelihood ratio, on the
        degrees of freedom that are left. Under any other they are Wald's.

        Parameters
        ----------
        steps : float or list of float
            The p-values at which that chance may change. Each range needs a study.
        alternative : {"greater", "less", "two-sided"}, optional
            The direction of the p-values. The default is that of the studies' weighted mean.

        Returns
        -------
        SelectionModel
            With ``params``, ``summary_frame()``, ``weights()`` and ``pvalue``.

        References
        ----------
        Vevea and Hedges (1995), Psychometrika 60, 419-435.
        """
        self._refuse_clusters("selection_model")
        terms, steps = pd.Index(self.model.exog_names, name="term"), selection.read_steps(steps)
        wald = self.cov_type != "corrected"
        return selection.select(self._analysis, terms, steps, alternative, wald)
