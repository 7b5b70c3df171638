"""The normal empirical Bayes regression."""

from typing import Any, Self

import numpy as np

from ebglm import design as designs
from ebglm.design import Design
from ebglm.exceptions import check_choice
from ebglm.inference import Covariance, EBModel, cluster_covariance
from ebglm.normal import coefficients, many
from ebglm.normal.analysis import Analysis
from ebglm.normal.likelihood import Profile
from ebglm.normal.prior import METHODS
from ebglm.normal.results import EBNormalResults, EBNormalResultsWrapper, NormalFit
from ebglm.normal.sampling import one_of, to_variance


class EBNormalRegression(EBModel):
    """Shrink estimates of known precision toward a regression.

    The estimate ``y[i]`` is normal about a true effect with known variance ``v[i]``, and the true
    effects are normal about ``x[i] @ params`` with variance ``tau2``. This is the random-effects
    meta-regression, and the Fay-Herriot model of small-area estimation.

    Parameters
    ----------
    endog : array_like
        The estimates.
    exog : array_like, optional
        The design, with its own constant column. The default is an intercept alone.
    variance, se : array_like or float
        The sampling variances or the standard errors: exactly one of them.
    missing : {"drop", "raise"}
        What to do with a row that has a gap.

    Examples
    --------
    >>> import ebglm
    >>> aids = ebglm.datasets.load("aids")
    >>> model = ebglm.EBNormalRegression.from_formula("rate ~ ivdu + heterosexual", aids, se="se")
    >>> round(model.fit().tau2, 6)
    0.009469
    """

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        variance: Any = None,
        se: Any = None,
        missing: str = "drop",
    ) -> None:
        self._adopt(designs.from_arrays(endog, exog, numbers=one_of(variance, se), missing=missing))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        variance: Any = None,
        se: Any = None,
        subset: Any = None,
        missing: str = "drop",
        max_cells: float = designs.MAX_CELLS,
    ) -> Self:
        """Build the model from a formula such as ``"y ~ x + C(region)"``.

        Parameters
        ----------
        formula : str
            It is code: take it from no one you do not trust.
        data : DataFrame
            A pandas, Polars or Arrow frame, or a dict of columns.
        variance, se : str, array_like or Series
            Exactly one: a column's name, or the values. A Series is matched by label.
        subset : array_like or str, optional
            The rows to use: a mask, the name of a boolean column, or index labels.
        missing : {"drop", "raise"}
            What to do with a row that has a gap.
        max_cells : float
            The largest design to build, counted as columns x (rows + 30 x columns).
        """
        design = designs.from_formula(
            formula,
            data,
            numbers=one_of(variance, se),
            subset=subset,
            missing=missing,
            max_cells=max_cells,
        )
        return cls._from_design(design)

    def _adopt(self, design: Design) -> None:
        super()._adopt(design)
        ((keyword, values),) = design.numbers.items()
        self.variance = to_variance(keyword, values, design.sources[keyword], design.index)

    def _analyse(self) -> Analysis:
        return Analysis(self.endog[None], self.design.with_rows().exog, self.variance[None])

    def fit(
        self, method: str = "ml", cov_type: str = "corrected", *, groups: Any = None
    ) -> EBNormalResultsWrapper:
        """Estimate the prior and the coefficients.

        Parameters
        ----------
        method : {"ml", "reml", "dl", "pm"}
            The estimator of tau2: the global maximum of the likelihood or the restricted
            likelihood, DerSimonian and Laird's, or Paule and Mandel's (Fay and Herriot's).
        cov_type : {"corrected", "plugin", "knapp-hartung", "cluster"}
            The default allows for having estimated tau2. "plugin" is metafor's default, and
            "cluster" is CR2 with its degrees of freedom.
        groups : str, array_like or Series, optional
            The clusters for "cluster". Without them each row is its own.

        Returns
        -------
        EBNormalResults
        """
        check_choice("method", method, METHODS)
        check_choice("cov_type", cov_type, (*coefficients.DESCRIPTIONS, "cluster"))
        if groups is not None and cov_type != "cluster":
            raise ValueError('groups= is for cov_type="cluster"; the other types would ignore it.')
        analysis = self._analyse()
        fitted = analysis.fit(method)
        if cov_type == "cluster":
            covariance = self._cluster_covariance(fitted, groups)
        else:
            covariance = coefficients.covariance(analysis, fitted, cov_type)
        llf, tau2 = float(analysis.loglike(fitted, method)[0]), float(fitted.tau2[0, 0])
        fit = NormalFit(
            method, cov_type, len(self.endog), fitted.params[0, 0], covariance, llf, tau2
        )
        results = EBNormalResults(self, fit)
        results._analysis, results._fitted = analysis, fitted
        return results._wrapped()

    def _cluster_covariance(self, fitted: Profile, groups: Any) -> Covariance:
        codes = np.arange(len(self.endog))
        if groups is not None:
            codes = self.design.grouping(groups, "groups").codes
        sd = np.sqrt(self.variance + fitted.tau2[0])
        resid = self.endog - self.exog @ fitted.params[0, 0]
        return cluster_covariance(self.exog / sd[:, None], resid / sd, codes)

    @classmethod
    def fit_many(
        cls,
        endog: Any,
        exog: Any = None,
        *,
        variance: Any = None,
        se: Any = None,
        method: str = "ml",
        cov_type: str = "corrected",
    ) -> many.EBNormalBatchResults:
        """Fit many outcomes on one design, each as `fit` would.

        Parameters
        ----------
        endog : array_like or DataFrame
            Units by outcomes (k x m). A missing cell leaves that unit out of that outcome.
        exog : array_like or DataFrame, optional
            The design (k x p). The default is an intercept alone.
        variance, se : array_like or DataFrame
            Exactly one: k x m, k values for all outcomes, or a number. Frames pair by label.
        method, cov_type : str
            As for `fit`, without "cluster".
        """
        check_choice("method", method, METHODS)
        check_choice("cov_type", cov_type, coefficients.DESCRIPTIONS)
        return many.fit(many.gather(endog, exog, one_of(variance, se)), method, cov_type)


EBNormalResultsWrapper._model = EBNormalRegression
