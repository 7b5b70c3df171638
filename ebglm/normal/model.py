"""The normal empirical Bayes regression."""

import copy
from typing import Any, Self

import numpy as np

from ebglm import design as designs
from ebglm.core.gaussian.analysis import Analysis
from ebglm.core.gaussian.sums import Profile
from ebglm.core.gaussian.tau2 import METHODS
from ebglm.core.variances.guard import read_switch
from ebglm.design import Design
from ebglm.exceptions import read_choice
from ebglm.inference import Covariance, EBModel, clustered
from ebglm.normal import coefficients, many
from ebglm.normal.replicated import Replicated, VarianceChoice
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
    nobs : array_like or int, optional
        If each estimate is a mean, the number of rows behind it. The variances are then estimates
        too, and are moderated. They may be zero or missing, as that of one row is.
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
        nobs: Any = None,
        missing: str = "drop",
    ) -> None:
        self._adopt(
            designs.from_arrays(endog, exog, **_errors(variance, se, nobs), missing=missing)
        )

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        variance: Any = None,
        se: Any = None,
        nobs: Any = None,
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
        nobs : str, array_like or Series, optional
            The number of rows behind each estimate, if its variance comes from those rows.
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
            **_errors(variance, se, nobs),
            subset=subset,
            missing=missing,
            max_cells=max_cells,
        )
        return cls._from_design(design)

    def _adopt(self, design: Design) -> None:
        super()._adopt(design)
        self._replicated: Replicated | None = None
        if "nobs" not in design.numbers:
            ((keyword, values),) = design.numbers.items()
            self.variance = to_variance(keyword, values, design.sources[keyword], design.index)
        elif len(design.endog):
            self._moderate("auto")

    def _moderate(self, choice: VarianceChoice | bool | str) -> None:
        self._replicated = Replicated.of(self.design, choice)
        self.variance = self._replicated.variance

    def _under(self, choice: VarianceChoice | bool | str | None) -> Self:
        """This model, or a copy of it whose estimated variances follow another choice."""
        if (
            self._replicated is None
            or choice in ("auto", None)
            or choice is self._replicated.choice
        ):
            return self
        other = copy.copy(self)
        other._moderate(choice)
        return other

    def _analyse(self) -> Analysis:
        return Analysis(self.endog[None], self.design.with_rows().exog, self.variance[None])

    def fit(
        self,
        method: str = "ml",
        cov_type: str = "corrected",
        *,
        groups: Any = None,
        own_spread: bool | str = "auto",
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
        own_spread : {"auto", True, False}
            With ``nobs``, whether a unit's own spread sets its weight. "auto" blends it with the
            pooled variance as far as skewness or ties call for. False pools the variances.

        Returns
        -------
        EBNormalResults
        """
        method = read_choice("method", method, METHODS)
        cov_type = read_choice("cov_type", cov_type, (*coefficients.DESCRIPTIONS, "cluster"))
        if groups is not None and cov_type != "cluster":
            raise ValueError('groups= is for cov_type="cluster"; the other types would ignore it.')
        own_spread = read_switch("own_spread", own_spread)
        if own_spread != "auto" and self._replicated is None:
            raise ValueError("own_spread= is for estimated variances. Give the model nobs= too.")
        return self._under(own_spread)._fit(method, cov_type, groups)

    def _fit(self, method: str, cov_type: str, groups: Any) -> EBNormalResultsWrapper:
        analysis, replicated = self._analyse(), self._replicated
        fitted = analysis.fit(method)
        if cov_type == "cluster":
            covariance = self._cluster_covariance(fitted, groups)
        else:
            covariance = coefficients.covariance(analysis, fitted, cov_type)
        if replicated and isinstance(covariance, coefficients.CorrectedCovariance):
            resid, total = (
                self.endog - self.exog @ fitted.params[0, 0],
                self.variance + fitted.tau2[0],
            )
            covariance = replicated.covariance(
                covariance, self.exog, resid, total, fitted.root[0, 0]
            )
        llf, tau2 = float(analysis.loglike(fitted, method)[0]), float(fitted.tau2[0, 0])
        fit = NormalFit(
            method,
            cov_type,
            len(self.endog),
            fitted.params[0, 0],
            covariance,
            llf,
            tau2,
            variances=replicated.choice if replicated else None,
        )
        results = EBNormalResults(self, fit)
        results._analysis, results._fitted = analysis, fitted
        return results._wrapped()

    def _cluster_covariance(self, fitted: Profile, groups: Any) -> Covariance:
        sd = np.sqrt(self.variance + fitted.tau2[0])
        resid = self.endog - self.exog @ fitted.params[0, 0]
        return clustered(self.design, groups, resid, sd)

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
        method = read_choice("method", method, METHODS)
        cov_type = read_choice("cov_type", cov_type, coefficients.DESCRIPTIONS)
        return many.fit(many.gather(endog, exog, one_of(variance, se)), method, cov_type)


def _errors(variance: Any, se: Any, nobs: Any) -> dict[str, Any]:
    """The design's keywords for the sampling errors, which may have gaps if they are estimates."""
    given = one_of(variance, se)
    return {"numbers": given | {"nobs": nobs}, "optional": () if nobs is None else tuple(given)}


EBNormalResultsWrapper._model = EBNormalRegression
