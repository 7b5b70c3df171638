"""What a systematic review reports beyond the fit."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ebglm.arrays import Floats, Ints
from ebglm.core.gaussian.analysis import GaussianAnalysis
from ebglm.design import Design, from_arrays, to_numbers
from ebglm.design.checks import refuse
from ebglm.design.later import row_column
from ebglm.design.rank import check_rank
from ebglm.exceptions import check_choice, read_choice
from ebglm.inference import Transform
from ebglm.inference.one_variance import OneVarianceResults
from ebglm.normal import pooling, selection, small_studies
from ebglm.normal.heterogeneity import i2_and_q

SIZE = "effective_size"  # the first stages' column


class ReviewResults(OneVarianceResults):
    """A part of `EBNormalResults`. Refits keep the fit's ``method`` and ``cov_type``."""

    @cached_property
    def _analysis(self) -> GaussianAnalysis:
        raise NotImplementedError

    def _refit(self, design: Design) -> Any:
        """The fit of other rows or columns, under the same choices."""
        variances = self._fit.variances if "nobs" in design.numbers else None
        options = {"own_spread": variances.own_spread} if variances else {}
        model = type(self.model)._from_design(design)
        return model.fit(self.method, self.cov_type, tau2=self._analysis.known, **options)._results

    def _i2_and_q(self) -> tuple[float, float]:
        return i2_and_q(self._analysis, self.tau2)

    def _require(self, method: str, constant_alone: bool) -> None:
        if self.cov_type == "cluster":
            raise ValueError(
                f"{method}() takes the rows as independent, and this fit has clusters. Add the "
                "subgroups or the standard error to its formula instead."
            )
        if constant_alone and not (self.k_constant and len(self.params) == 1):
            raise ValueError(
                f"{method}() needs a model with a constant alone, such as 'estimate ~ 1'. With "
                "moderators, see marginal_means() and selection_model()."
            )

    def _pooler(self, method: str) -> pooling.Pooler:
        self._require(method, constant_alone=True)
        known = self._analysis.known
        borrows = known is None and self.cov_type == "corrected"
        return pooling.Pooler(self._design, self.model.variance, self._refit, known, borrows)

    def subgroups(self, by: Any, tau2: str = "separate") -> pooling.Subgroups:
        """A pooled estimate for each subgroup of the studies, and the test of their differences.

        Parameters
        ----------
        by : str, list of str, array_like or Series
            Each study's subgroup.
        tau2 : {"separate", "shared"}
            Whether each subgroup has its own. Under the default ``cov_type``, a subgroup of one or
            two studies takes the shared one in either case.

        Returns
        -------
        Subgroups
            With ``summary_frame()`` and ``pvalue``. ``plots.forest`` takes it as ``subgroups=``.
        """
        check_choice("tau2", tau2, ("separate", "shared"))
        pooler = self._pooler("subgroups")
        return pooling.subgroups(pooler, self._design.grouping(by, "by"), tau2 == "shared")

    def cumulative(
        self, order: Any = None, alpha: float = 0.05, transform: Transform = None
    ) -> pd.DataFrame:
        """The pooled estimate as each study is added. Time grows with the square of their number.

        Parameters
        ----------
        order : str, array_like or Series, optional
            Numbers, dates or categories to sort the studies by. Ties stay in the data's order.
        alpha, transform
            As for `summary_frame`. The limits do not allow for looking after every study.

        Returns
        -------
        DataFrame
            By the study last added, the columns of `Subgroups.summary_frame`. Under the default
            ``cov_type`` the first two rows take ``tau2`` from all the studies.
        """
        pooler, places = self._pooler("cumulative"), np.arange(self.nobs)
        if order is not None:
            places = _sorting(row_column(self._design, order, "order"))
        return pooling.pooled_table(pooling.cumulative(pooler, places), alpha, transform)

    def small_study_test(self, size: Any = "auto") -> small_studies.SmallStudyTest:
        """Egger's test of a lopsided funnel: a measure of imprecision is added to the regression.

        Parameters
        ----------
        size : str, array_like, Series or None
            Each study's size, to regress on one over its root; or None, to regress on the standard
            error. That is often made from the same data as the estimate, and the test then rejects
            too often. "auto" takes the ``effective_size`` of a first stage, if the data have it.

        Returns
        -------
        SmallStudyTest
            With ``slope``, ``statistic``, ``df`` and ``pvalue``.
        """
        self._require("small_study_test", constant_alone=False)
        design = self._design
        if isinstance(size, str) and size == "auto":
            size = SIZE if design.frame is not None and SIZE in design.frame else None
        if size is None:
            return self._egger(np.sqrt(self.model.variance), "the standard error")
        sizes = row_column(design, size, "size")
        values = to_numbers(sizes, sizes.name, design.index)
        wrong = ~((values > 0) & (values < np.inf))
        refuse(wrong, design.index, f"{sizes.name!r} is missing or not positive", "Correct it.")
        return self._egger(values**-0.5, f"1 / sqrt({sizes.name})")

    def _egger(self, imprecision: Floats, name: str) -> small_studies.SmallStudyTest:
        design = self._design
        exog, names = np.column_stack([design.exog, imprecision]), [*design.exog_names, name]
        if self.df_resid < 2 or not _has_full_rank(exog, names):
            raise ValueError(
                f"The test needs two studies more than coefficients, and {name} must differ "
                "between them in ways that the formula does not explain."
            )
        fit = self._refit(pooling.with_columns(design, exog, names))
        return small_studies.SmallStudyTest(fit._wrapped())

    def trim_and_fill(
        self, side: str | None = None, estimator: str = "L0"
    ) -> small_studies.TrimAndFill:
        """Duval and Tweedie's estimate, with mirror images of the studies that tilt the funnel.

        Under the default ``cov_type`` the studies filled in add no precision, and the distance
        that they move the estimate is added to its error.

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
        """
        self._require("trim_and_fill", constant_alone=True)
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
        fit = self._refit(from_arrays(np.append(design.endog, images), numbers=variances))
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
        self, steps: Any = 0.025, alternative: str | None = None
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
        """
        self._require("selection_model", constant_alone=False)
        terms, steps = pd.Index(self.model.exog_names, name="term"), selection.read_steps(steps)
        wald = self.cov_type != "corrected"
        return selection.select(self._analysis, terms, steps, alternative, wald)


def _sorting(keys: pd.Series) -> Ints:
    refuse(keys.isna().to_numpy(), keys.index, f"{keys.name!r} is missing", "Fill it or drop them.")
    dated = infer_dtype(keys).startswith(("date", "time", "period"))
    if not (dated or isinstance(keys.dtype, pd.CategoricalDtype)):
        keys = pd.Series(to_numbers(keys, keys.name, keys.index))
    return keys.argsort(kind="stable").to_numpy(np.intp)


def _has_full_rank(exog: Floats, names: list[str]) -> bool:
    try:
        check_rank(exog, names)
    except ValueError:
        return False
    return True
