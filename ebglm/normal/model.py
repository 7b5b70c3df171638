"""The normal empirical Bayes regression."""

import copy
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from ebglm import design as designs
from ebglm.arrays import Floats
from ebglm.core.gaussian.analysis import METHODS, GaussianAnalysis
from ebglm.core.gaussian.regression import WeightedFit
from ebglm.core.sandwich import ClusterSums
from ebglm.core.variances.guard import read_switch
from ebglm.design import Array, Column, Design, Frame
from ebglm.design.known import SamplingCovariance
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

    Build it from arrays, or with `from_formula`, and call `fit`. `fit_many` takes many outcomes.

    Parameters
    ----------
    endog : array_like
        The estimates.
    exog : array_like, optional
        The design, with its own constant column. The default is an intercept alone. With no
        columns, as with ``y ~ 0``, the estimates are shrunk toward zero.
    $sampling_errors $subset $missing $max_cells

    Notes
    -----
    Units are taken as independent, so for several estimates from one study add a random term. True
    effects must not depend on the size of their errors, given the covariates; publication bias
    breaks that. For 2 x 2 tables with rare events use `EBOddsRatioRegression`.

    References
    ----------
    $Mariotto

    Fay and Herriot (1979), Journal of the American Statistical Association 74, 269-277.

    Berkey, Hoaglin, Mosteller and Colditz (1995), Statistics in Medicine 14, 395-411.

    Examples
    --------
    >>> import ebglm
    >>> aids = ebglm.datasets.load("aids")
    >>> model = ebglm.EBNormalRegression.from_formula("rate ~ ivdu + heterosexual", aids, se="se")
    >>> res = model.fit()
    >>> round(res.tau2, 6)
    0.009469
    >>> res.shrunken().loc["Yugoslavia", ["observed", "estimate"]].round(2).tolist()
    [1.32, 0.87]
    """

    def __init__(
        self,
        endog: Array,
        exog: Array | None = None,
        *,
        variance: Column | None = None,
        se: Column | None = None,
        nobs: Column | None = None,
        df: Column | None = None,
        covariance: SamplingCovariance | sparse.sparray | Array | None = None,
        subset: Column | None = None,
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
        data: Frame,
        *,
        variance: Column | None = None,
        se: Column | None = None,
        nobs: Column | None = None,
        df: Column | None = None,
        covariance: SamplingCovariance | sparse.sparray | Array | None = None,
        correlation: dict[str, Frame] | None = None,
        neighbours: Frame | None = None,
        spread: str | None = None,
        subset: Column | None = None,
        missing: str = "drop",
        max_cells: float = designs.MAX_CELLS,
    ) -> Self:
        """Build the model from a formula such as ``"y ~ x + C(region)"``.

        Random terms add levels above each row's own ``tau2``, so there is no term for the rows. The
        table of a first stage, such as `log_odds_ratios`, is given whole with ``se="se"``; the fit
        reads its other columns, and ``model.variance`` has the variances that were used.

        Parameters
        ----------
        $formula $random_terms $data $sampling_errors $related_groups $neighbours
        spread : str, optional
            Such as ``"~ x"``: covariates of the log of each row's ``tau2``, as in metafor's
            ``scale=``. The results' ``tau2`` is then that at the covariates' means.
        $subset $missing $max_cells

        Examples
        --------
        >>> import ebglm
        >>> trials = ebglm.datasets.load("pressure")
        >>> errors = ebglm.sampling_covariance(trials, groups="trial", se="se", correlation=0.6)
        >>> formula = "change ~ 0 + outcome + (0 + outcome | trial)"
        >>> res = ebglm.EBNormalRegression.from_formula(formula, trials, covariance=errors).fit()
        >>> res.params.round(1).to_dict()
        {'outcome[diastolic]': -4.4, 'outcome[systolic]': -8.3}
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

    def _observe(self, data: Frame, covariance: SamplingCovariance | Array | None = None) -> Design:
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
        groups: Column | None = None,
        own_spread: bool | str = "auto",
    ) -> EBNormalResultsWrapper:
        """Estimate the prior and the coefficients.

        Parameters
        ----------
        method : {"ml", "reml", "dl", "pm"}
            The estimator of tau2: the global maximum of the likelihood or the restricted
            likelihood, DerSimonian and Laird's, or Paule and Mandel's (Fay and Herriot's).
        cov_type : {"corrected", "plugin", "knapp-hartung", "cluster"}
            The coefficients' errors, and the interval for a new unit. With any but the default,
            that interval takes tau2 as known and covers too seldom.

            - "corrected" allows for having estimated tau2, with a t reference for each contrast.
              With random terms or ``nobs`` it is raised to the cluster-robust one wherever that is
              larger.
            - "plugin" has a normal reference, as in metafor and sae by default.
            - "knapp-hartung" is metafor's ``test="knha"``. It covers too seldom if a few units
              dominate.
            - "cluster" is CR2 with its degrees of freedom. It protects the coefficients only.
        prior : {"auto", "normal", "mixture"}
            The prior behind the units' estimates and default intervals. The mixture may have heavy
            tails, skewness, several peaks and a mass at exactly zero, and needs 20 residual df.
            "auto" takes it as far as the data reject the normal, given 50 residual df and 10 for
            each coefficient. tau2, the coefficients and predictions are the normal prior's in every
            case, as is everything under ``tau2=`` or correlated errors.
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

        References
        ----------
        DerSimonian and Laird (1986), Controlled Clinical Trials 7, 177-188.

        Paule and Mandel (1982), Journal of Research of the National Bureau of Standards 87,
        377-385.

        Knapp and Hartung (2003), Statistics in Medicine 22, 2693-2710.

        Bell and McCaffrey (2002), Survey Methodology 28, 169-181.

        $Stephens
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
        endog: Frame | Array,
        exog: Frame | Array | None = None,
        *,
        variance: Column | None = None,
        se: Column | None = None,
        method: str = "ml",
        cov_type: str = "corrected",
        subset: Column | None = None,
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
        method : {"ml", "reml", "dl", "pm"}
            The estimator of each tau2, as in `fit`.
        cov_type : {"corrected", "plugin", "knapp-hartung"}
            The coefficients' errors, as in `fit`.
        subset : array_like, optional
            A mask of the units to use, or their labels.
        missing : {"drop", "raise"}
            Whether a missing cell is left out, or refused.

        Returns
        -------
        EBNormalBatchResults

        Examples
        --------
        >>> import ebglm
        >>> trials = ebglm.datasets.load("pressure").pivot(index="trial", columns="outcome")
        >>> many = ebglm.EBNormalRegression.fit_many(trials["change"], se=trials["se"])
        >>> many.nobs.to_dict()
        {'diastolic': 11, 'systolic': 14}
        """
        method = read_choice("method", method, METHODS)
        cov_type = read_choice("cov_type", cov_type, coefficients.COV_TYPES)
        return many.fit(
            many.gather(endog, exog, one_of(variance, se), subset, missing), method, cov_type
        )


EBNormalResultsWrapper._model = EBNormalRegression
