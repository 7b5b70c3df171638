"""The normal empirical Bayes regression."""

import copy
from functools import partial
from typing import Any, Self

import numpy as np

from ebglm import design as designs
from ebglm.arrays import Floats
from ebglm.core.gaussian.analysis import METHODS, GaussianAnalysis
from ebglm.core.gaussian.regression import WeightedFit
from ebglm.core.sandwich import ClusterSums
from ebglm.core.variances.guard import read_switch
from ebglm.design import Design
from ebglm.design.observe import observe
from ebglm.exceptions import read_choice
from ebglm.inference import Covariance, EBModel, clustered
from ebglm.inference.covariance import RaisedCovariance
from ebglm.inference.latent import read_tau2
from ebglm.normal import coefficients, many
from ebglm.normal.multilevel import (
    KnownErrorsModel,
    fit_multilevel,
    is_multilevel,
)
from ebglm.normal.priors import read_prior
from ebglm.normal.replicated import Replicated, VarianceChoice
from ebglm.normal.results import EBNormalResults, EBNormalResultsWrapper, NormalFit
from ebglm.normal.sampling import OPTIONAL, error_keywords, known_variance, one_of, with_borrowing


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
        The design, with its own constant column. The default is an intercept alone. With no
        columns, as with ``y ~ 0``, the estimates are shrunk toward zero.
    variance, se : array_like or float
        The sampling variances or the standard errors: exactly one of them.
    nobs : array_like or int, optional
        If each estimate is a mean, the number of rows behind it. The variances are then estimates
        too, and are moderated. They may be zero or missing, as that of one row is.
    df : array_like or float, optional
        If each estimate over its standard error is a t statistic, as a moderated one is, its
        degrees of freedom.
    covariance, subset, missing, max_cells
        As for `from_formula`.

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
        df: Any = None,
        covariance: Any = None,
        subset: Any = None,
        missing: str = "drop",
        max_cells: float = designs.MAX_CELLS,
    ) -> None:
        self._adopt(
            designs.from_arrays(
                endog,
                exog,
                **error_keywords(variance, se, nobs, df, covariance),
                spare=0,
                empty=True,
                subset=subset,
                missing=missing,
                max_cells=max_cells,
            )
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
        df: Any = None,
        covariance: Any = None,
        correlation: Any = None,
        neighbours: Any = None,
        spread: str | None = None,
        subset: Any = None,
        missing: str = "drop",
        max_cells: float = designs.MAX_CELLS,
    ) -> Self:
        """Build the model from a formula such as ``"y ~ x + C(region)"``.

        Parameters
        ----------
        formula : str
            It is code: take it from no one you do not trust. Random terms, as in
            ``"y ~ x + (1 | study)"``, add levels above each row's own ``tau2``. So do
            ``ar1(time | study)``, ``ar1(time)`` and ``car(area)``.
        data : DataFrame
            A pandas, Polars or Arrow frame, or a dict of columns.
        variance, se : str, array_like or Series
            Exactly one: a column's name, or the values. A Series is matched by label.
        nobs : str, array_like or Series, optional
            The number of rows behind each estimate, if its variance comes from those rows.
        df : str, array_like or Series, optional
            The degrees of freedom of standard errors that are moderated already. A table from
            `group_coefficients` or ``top_table`` brings its own; ``np.inf`` takes them as known.
        covariance : optional
            In place of those four, the known covariances of the errors: what `sampling_covariance`
            returns, a DataFrame (matched by label), a dense or sparse matrix, or a list of blocks.
        correlation : dict, optional
            For a random term's grouping, a DataFrame of the known correlations between its groups.
        neighbours : DataFrame or dict, optional
            For ``car(area)``: a row for each pair of areas that touch, given once or twice, or for
            each area a list of its neighbours. In a frame, pair an island with itself.
        spread : str, optional
            Such as ``"~ x"``: covariates of the log of each row's ``tau2``, as in metafor's
            ``scale=``. The results' ``tau2`` is then that at the covariates' means.
        subset : array_like or str, optional
            The rows to use: a mask, the name of a boolean column, or index labels.
        missing : {"drop", "raise"}
            What to do with a row that has a gap.
        max_cells : float
            The largest design to build, counted as columns x (rows + 30 x columns).
        """
        data = designs.as_frame(data) if isinstance(formula, str) else data
        design = designs.from_formula(
            formula,
            data,
            **error_keywords(variance, se, nobs, df, covariance, data),
            spare=0,
            empty=True,
            subset=subset,
            missing=missing,
            max_cells=max_cells,
            random=True,
            correlation=correlation,
            neighbours=neighbours,
            spread=spread,
        )
        return cls._from_design(with_borrowing(design, design))

    def _adopt(self, design: Design) -> None:
        super()._adopt(design)
        self._replicated: Replicated | None = None
        if len(design.endog):
            self._take_errors("auto")
        else:
            self.variance = np.empty(0)

    def _take_errors(self, choice: VarianceChoice | bool | str) -> None:
        if "nobs" in self.design.numbers:
            self._replicated = Replicated.of(self.design, choice)
        self.variance = (
            self._replicated.variance if self._replicated else known_variance(self.design)
        )
        if is_multilevel(self.design):
            self._multilevel = KnownErrorsModel(self.design, self.variance)

    def _under(self, choice: VarianceChoice | bool | str | None) -> Self:
        """This model, or a copy of it whose estimated variances follow another choice."""
        if (
            self._replicated is None
            or choice in ("auto", None)
            or choice is self._replicated.choice
        ):
            return self
        other = copy.copy(self)
        other._take_errors(choice)
        return other

    def _analyse(self, tau2: float | None) -> GaussianAnalysis:
        exog = self.design.with_rows().exog
        return GaussianAnalysis(self.endog[None], exog, self.variance[None], tau2)

    def _observe(self, data: Any, covariance: Any = None) -> Design:
        optional = ("se", "variance") if "nobs" in self.design.sources else OPTIONAL
        frame = designs.as_frame(data)
        absent = (self.design.keywords.keys() & OPTIONAL) - set(frame.columns)
        frame = frame.assign(**dict.fromkeys(absent, np.nan))  # such rows keep their own errors
        new = observe(self.design, frame, optional=optional, covariance=covariance)
        return with_borrowing(new, self.design)

    def fit(
        self,
        method: str = "ml",
        cov_type: str = "corrected",
        *,
        prior: str = "auto",
        tau2: float | None = None,
        groups: Any = None,
        own_spread: bool | str = "auto",
    ) -> Any:
        """Estimate the prior and the coefficients.

        Parameters
        ----------
        method : {"ml", "reml", "dl", "pm"}
            The estimator of tau2: the global maximum of the likelihood or the restricted
            likelihood, DerSimonian and Laird's, or Paule and Mandel's (Fay and Herriot's).
        cov_type : {"corrected", "plugin", "knapp-hartung", "cluster"}
            The default allows for having estimated tau2. "plugin" is metafor's default, and
            "cluster" is CR2 with its degrees of freedom.
        prior : {"auto", "normal", "mixture"}
            The prior behind the units' estimates and default intervals. The mixture may have
            heavy tails, skewness, several peaks and a mass at exactly zero. "auto" takes it as far
            as the data reject the normal, from 50 residual df up. tau2 and the coefficients are
            the normal prior's in every case.
        tau2 : float, optional
            Take the prior variance as known. With 0 this is the common-effect model.
        groups : str, array_like or Series, optional
            The clusters for "cluster". Without them each row is its own.
        own_spread : {"auto", True, False}
            With ``nobs``, whether a unit's own spread sets its weight. "auto" blends it with the
            pooled variance as far as skewness or ties call for. False pools the variances.

        Returns
        -------
        EBNormalResults or EBNormalMultilevelResults
            The second with random terms or correlated errors. They take "ml" or "reml", and any
            ``cov_type`` but "knapp-hartung". The clusters are by default their top level, and the
            prior is that of the rows' own effects. With "reml" and "plugin" the fit is metafor's
            ``rma.mv``.
        """
        method = read_choice("method", method, METHODS)
        cov_type = read_choice("cov_type", cov_type, (*coefficients.COV_TYPES, "cluster"))
        if groups is not None and cov_type != "cluster":
            raise ValueError('groups= is for cov_type="cluster"; the other types would ignore it.')
        if cov_type == "cluster" and not self.exog.shape[1]:
            raise ValueError('cov_type="cluster" is for coefficients, and this model has none.')
        own_spread = read_switch("own_spread", own_spread)
        if own_spread != "auto" and self._replicated is None:
            raise ValueError("own_spread= is for estimated variances. Give the model nobs= too.")
        k, p = self.exog.shape
        correlated = bool(self.design.covariance and not self.design.covariance.is_diagonal)
        prior = read_prior(prior, k - p, p, tau2 is not None, correlated)
        model, options = self._under(own_spread), (method, cov_type, read_tau2(tau2), groups, prior)
        return (
            fit_multilevel(model, *options) if is_multilevel(self.design) else model._fit(*options)
        )

    def _fit(
        self, method: str, cov_type: str, known: float | None, groups: Any, prior: str = "normal"
    ) -> EBNormalResultsWrapper:
        rows, width = self.design.with_rows().exog.shape
        if rows == width and (known is None or cov_type not in ("corrected", "plugin")):
            raise ValueError(
                f"{rows:,} observations are too few for {width:,} coefficients and their spread. "
                "Use fewer terms, or fit the common-effect model with fit(tau2=0)."
            )
        analysis, replicated = self._analyse(known), self._replicated
        fitted = analysis.fit(method)
        covariance: Covariance
        if cov_type == "cluster":
            covariance = clustered(self.design, groups, *self._residuals(fitted))
        else:
            covariance = coefficients.covariance(analysis, fitted, cov_type)
        if replicated and cov_type == "corrected" and replicated.choice.own_spread is not True:
            covariance = self._raised(covariance, fitted)
        llf, tau2 = float(analysis.llf(fitted, method)[0]), float(fitted.tau2[0, 0])
        fit = NormalFit(
            method,
            cov_type,
            len(self.endog),
            fitted.params[0, 0],
            covariance,
            llf,
            tau2,
            tau2_given=known is not None,
            variances=replicated.choice if replicated else None,
            prior=prior,
        )
        results = EBNormalResults(self, fit)
        results._analysis, results._fitted = analysis, fitted
        return results._wrapped()

    def _residuals(self, fitted: WeightedFit) -> tuple[Floats, Floats]:
        """Each row's, and its standard deviation."""
        return self.endog - self.exog @ fitted.params[0, 0], np.sqrt(self.variance + fitted.tau2[0])

    def _raised(self, model: Covariance, fitted: WeightedFit) -> Covariance:
        """Means of a few rows each are groups, and get the rule that groups of rows get."""
        (resid, sd), root = self._residuals(fitted), fitted.root[0, 0]
        whitened = self.exog @ root / sd[:, None]
        sums = partial(ClusterSums.of, whitened, whitened, resid / sd, whitened[:0])
        return RaisedCovariance.of(model, root, {"rows": np.arange(len(sd))}, sums)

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
        subset: Any = None,
        missing: str = "drop",
    ) -> many.EBNormalBatchResults:
        """Fit many outcomes on one design, each as ``fit(prior="normal")`` would.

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
        subset, missing
            The units to use, and whether a missing cell is dropped or refused.
        """
        method = read_choice("method", method, METHODS)
        cov_type = read_choice("cov_type", cov_type, coefficients.COV_TYPES)
        return many.fit(
            many.gather(endog, exog, one_of(variance, se), subset, missing), method, cov_type
        )


EBNormalResultsWrapper._model = EBNormalRegression
