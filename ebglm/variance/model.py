"""The model: a regression across groups whose variances are moderated toward a common value."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from statsmodels.genmod.families.links import Link

from ebglm import design as designs
from ebglm.core.variances.guard import read_switch
from ebglm.core.variances.likelihood import LEAST_DF
from ebglm.design import MAX_CELLS, Array, Column, Design, Frame, Labels
from ebglm.design.checks import check_counts, numbers
from ebglm.design.keywords import describe
from ebglm.design.observe import find, observe
from ebglm.design.spread import RowSpread, check_weights
from ebglm.exceptions import ConvergenceWarning, check_choice, read_choice, warn
from ebglm.inference import EBModel
from ebglm.inference.base import NOT_CONVERGED
from ebglm.inference.latent import read_tau2
from ebglm.inference.multilevel.fitting import MixedFit
from ebglm.variance import features
from ebglm.variance import link as linked
from ebglm.variance.data import GroupedData
from ebglm.variance.default_groups import same_covariates
from ebglm.variance.fitting import COV_TYPES, ESTIMATORS, Options
from ebglm.variance.moderation import check_not_negative, warn_of_ties
from ebglm.variance.moments import LIKELIHOODS, METHODS
from ebglm.variance.multilevel import by_means, check_options, checked_problem
from ebglm.variance.multilevel_results import EBVarianceMultilevelResults
from ebglm.variance.results import EBVarianceWLSResults, EBVarianceWLSResultsWrapper


class EBVarianceWLS(EBModel):
    r"""Weighted regression for groups with unequal, unknown variances.

    A few replicates say little about a group's variance, so each is drawn toward a common value, by
    as much as the data warrant. With random terms this is the linear mixed model. Build it from
    arrays, with `from_formula` or with `from_summary`, and call `fit`. `fit_many` takes many
    features on one design.

    Parameters
    ----------
    endog : array_like
        The response, one value for each row.
    $exog
    groups : array_like, optional
        Each row's group. By default, rows with the same covariates form a group.
    $precisions $subset $missing $max_cells

    Notes
    -----
    Row :math:`j` of group :math:`i` follows

    .. math::

        y_{ij} = x_{ij}'\beta + u_i + e_{ij}, \quad e_{ij} \sim N(0, \sigma_i^2), \quad
        \sigma_i^2 \sim \nu\tau / \chi^2_\nu, \quad u_i \sim N(0, \tau_2).

    The data set :math:`\nu` (``prior_df``) and :math:`\tau` (``prior_scale``), and so how far each
    group's variance is drawn toward the others. See `fit` for the random levels :math:`u_i`.

    Groups may have one row. With no replicates at all, the fit is a Student-t regression, as far as
    the residuals are symmetric. While the prior is fitted, a group whose rows are all equal is
    given the least variance among the others, with a warning.

    References
    ----------
    $Mariotto

    Bates, Mächler, Bolker and Walker (2015), Journal of Statistical Software 67(1), 1-48.

    Examples
    --------
    >>> import ebglm
    >>> gear = ebglm.datasets.load("gear")
    >>> result = ebglm.EBVarianceWLS.from_formula("diameter ~ 1", gear, groups="batch").fit()
    >>> round(result.prior_df, 1), result.between
    (8.6, True)
    """

    def __init__(
        self,
        endog: Array,
        exog: Array | None = None,
        *,
        groups: Column | None = None,
        weights: Column | None = None,
        subset: Column | None = None,
        missing: str = "drop",
        max_cells: float = MAX_CELLS,
    ) -> None:
        design = designs.from_arrays(
            endog,
            exog,
            numbers={"weights": weights},
            labels={"groups": groups},
            subset=subset,
            missing=missing,
            max_cells=max_cells,
        )
        self._adopt(_checked(design))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Frame,
        *,
        groups: Column | None = None,
        weights: Column | None = None,
        spread: str | None = None,
        correlation: dict[str, pd.DataFrame] | None = None,
        neighbours: Frame | None = None,
        subset: Column | None = None,
        missing: str = "drop",
        max_cells: float = MAX_CELLS,
    ) -> Self:
        """Make the model from a formula and a frame of raw rows.

        Parameters
        ----------
        $formula $random_terms $data
        groups : str, list of str or array_like, optional
            The column that labels the groups, several whose combinations do, or the labels
            themselves. Each group has its own residual variance. By default they are those of the
            first random term; without one, rows with the same covariates form a group.
        $precisions
        spread : str, optional
            Such as ``"~ x"``: covariates of the log of the variances' prior scale, as in glmmTMB's
            ``dispformula``. ``prior_scale`` and the groups' variances are those at their means.
        $related_groups $neighbours $subset $missing $max_cells

        Examples
        --------
        >>> import ebglm
        >>> visits = ebglm.datasets.load("recovery")
        >>> res = ebglm.EBVarianceWLS.from_formula("angle ~ week + (week | patient)", visits).fit()
        >>> res.params.round(1).to_dict()
        {'Intercept': 59.0, 'week': 4.9}
        """
        design = designs.from_formula(
            formula,
            data,
            numbers={"weights": weights},
            labels={"groups": groups},
            subset=subset,
            missing=missing,
            max_cells=max_cells,
            random=True,
            correlation=correlation,
            neighbours=neighbours,
            spread=spread,
        )
        model = cls._from_design(_checked(design))
        if design.random and not by_means(model._data):
            checked_problem(model.design)
        return model

    @classmethod
    def from_summary(
        cls,
        formula: str,
        data: Frame,
        *,
        nobs: Column,
        variance: Column,
        subset: Column | None = None,
        missing: str = "drop",
        max_cells: float = MAX_CELLS,
    ) -> Self:
        """Make the model from one row for each group. The fit is that of the raw rows.

        `summarize_groups` makes such a table from data too large for memory. A transform that
        learns from the data, such as ``center(x)``, sees each group once here, and each row once in
        raw data.

        Parameters
        ----------
        formula : str
            Its response is the group's mean.
        data : DataFrame
            Its index labels the groups.
        nobs, variance : str or array_like
            Each group's number of rows, and their sample variance, with divisor ``nobs - 1``. A
            group of one row needs no variance.
        $subset $missing $max_cells

        Examples
        --------
        >>> import ebglm
        >>> gear = ebglm.datasets.load("gear")
        >>> table = gear.groupby("batch")["diameter"].agg(["mean", "size", "var"])
        >>> model = ebglm.EBVarianceWLS.from_summary("mean ~ 1", table, nobs="size", variance="var")
        >>> round(model.fit().prior_df, 1)
        8.6
        """
        frame = designs.as_frame(data)
        design = designs.from_formula(
            formula,
            frame,
            numbers=_summaries(frame, nobs, variance),
            subset=subset,
            missing=missing,
            max_cells=max_cells,
            spare=0,
        )
        keywords = describe({"nobs": nobs, "variance": variance}, frame)
        design = _with_row_groups(replace(design, keywords=keywords))
        if design.numbers["nobs"].sum() <= design.exog.shape[1]:
            raise ValueError("No group has replicates, and there are as many coefficients as rows.")
        return cls._from_design(_checked(design))

    @cached_property
    def _data(self) -> GroupedData:
        return GroupedData(self.design.with_rows())

    def _observe(self, data: Frame) -> Design:
        sources = self.design.sources
        if "nobs" not in sources:
            return _with_groups(observe(self.design, data, labels=["groups"]))
        frame = designs.as_frame(data)
        numbers = _summaries(
            frame, *(find(self.design, frame, key) for key in ("nobs", "variance"))
        )
        return _with_row_groups(observe(self.design, frame, given=numbers))

    def fit(
        self,
        method: str = "ml",
        *,
        estimator: str = "iterated",
        cov_type: str = "corrected",
        between: bool | str = "auto",
        own_spread: bool | str = "auto",
        tau2: float | None = None,
        prior_df: float | None = None,
        link: Link | type[Link] | None = None,
    ) -> EBVarianceWLSResultsWrapper:
        """Estimate the prior, the groups' variances and the coefficients.

        Parameters
        ----------
        $prior_method
        estimator : {"iterated", "two-step", "student-t", "sample-variance"}
            The weights: moderated variances of the fit's own residuals; moderated variances of the
            spread within groups; those of the Student-t likelihood; or raw variances, which must
            all be positive. Only the first has random levels, and checks the groups' own spread.
        cov_type : {"corrected", "plugin", "sandwich", "cluster"}
            The default allows for having estimated the weights, and is raised to the cluster-robust
            one wherever that is larger. "plugin" treats the weights as known. "sandwich" treats
            only the prior as known, and needs over 2 posterior df in every group. "cluster" assumes
            no more than that the groups are independent (CR2).
        between : {"auto", True, False}
            Whether each group has a random level. True is the term ``(1 | group)``. "auto" fits
            that wherever it can be estimated, and in the coefficients' limits gives odds of 2 to 1
            to there being no levels. False also drops the check for effects that vary by group.
        own_spread : {"auto", True, False}
            Whether a group's own spread sets its weight. "auto" blends it with the pooled variance
            as far as skewness, ties or effects that vary by group call for; the results'
            ``own_share`` says how far. True gives Mariotto's weights outright, with no raised
            errors; they suit errors known to be symmetric. False pools the variances.
        tau2 : float, optional
            The known variance of the groups' random levels, or of the first random term.
        prior_df : float, optional
            Take the prior's df as known, and estimate its scale by "ml" or "reml". With ``np.inf``
            all groups have one variance.
        link : statsmodels link, optional
            Such as ``statsmodels.genmod.families.links.Log()``. It applies to the mean; the
            errors stay normal on the scale of the response.

        Returns
        -------
        EBVarianceWLSResults or EBVarianceMultilevelResults
            The second with random levels or terms. With ``prior_df=np.inf``, ``method="reml"``
            and ``cov_type="plugin"`` that fit is lme4's ``lmer``.

        Notes
        -----
        Any ``method`` but "ml" and "reml" needs groups with replicates.

        With a random slope, the limits of groups' own slopes and of predictions in a known group
        allow for errors that are correlated along its covariate. That is off under
        ``own_spread=True``, "plugin" or a link, and beside ``ar1``, ``car`` or ``correlation=``.

        With random terms, ``estimator`` and ``between=False`` do not apply.
        """
        method = read_choice("method", method, METHODS)
        check_choice("estimator", estimator, ESTIMATORS)
        cov_type = read_choice("cov_type", cov_type, COV_TYPES)
        between, own_spread = read_switch("between", between), read_switch("own_spread", own_spread)
        if own_spread is False and estimator != "iterated":
            raise ValueError(f'own_spread=False needs estimator="iterated"; got {estimator!r}.')
        if (tau2 := read_tau2(tau2)) is not None:
            if between is False:
                raise ValueError(
                    "tau2= is the variance of the levels that between=False rules out."
                )
            between = True
        if between is True and estimator != "iterated":
            raise ValueError(f'between=True needs estimator="iterated"; got {estimator!r}.')
        prior_df = _read_prior_df(prior_df, method)
        link = link() if isinstance(link, type) else link
        if link is not None and not hasattr(link, "inverse_deriv"):
            raise ValueError(
                f"link must come from statsmodels.genmod.families.links, like Log(); got {link!r}."
            )
        options = Options(method, estimator, cov_type, between, link, own_spread, tau2, prior_df)
        if self.design.spread and not self.design.random and tau2 != 0:
            # Unequal rows need the solver that has levels, even if those are held at 0.
            options = (
                options if self._has_levels(options) else replace(options, between=True, tau2=0.0)
            )
        if is_general := bool(self.design.random or self.design.spread):
            check_options(self.design, options)
        if is_general or self._has_levels(options):
            return self._with_levels(options)
        fit = linked.fit(self._data, options)
        results = EBVarianceWLSResults(self, fit)
        warn_of_ties(results._ties, method)
        if not fit.converged:
            warn(NOT_CONVERGED, ConvergenceWarning)
        return results._wrapped()

    def _with_levels(self, options: Options, fit: MixedFit | None = None) -> Any:
        """The results with random levels: of a stored ``fit``, or else of the data."""
        if fit is None:
            return EBVarianceMultilevelResults._fit_to(self, options)
        return EBVarianceMultilevelResults(self, fit)._wrapped()

    def _has_levels(self, options: Options) -> bool:
        if options.between is False or options.estimator != "iterated":
            return False
        if (reason := self._data.plain.without_levels) and options.between is True:
            raise ValueError(f'between=True cannot be fitted, because {reason}. Use "auto".')
        return not reason

    fit_many = staticmethod(features.fit_many)


def _read_prior_df(prior_df: object, method: str) -> float | None:
    if prior_df is None:
        return None
    if not (isinstance(prior_df, int | float | np.number) and prior_df >= LEAST_DF):
        raise ValueError(f"prior_df must be at least {LEAST_DF}, or np.inf; got {prior_df!r}.")
    if method not in LIKELIHOODS:
        raise ValueError(f'prior_df= needs method="ml" or "reml"; got {method!r}.')
    return float(prior_df)


def _summaries(frame: pd.DataFrame, nobs: Column, variance: Column) -> dict[str, pd.Series]:
    """The columns of counts and variances. A group of under two rows needs no variance."""
    (counts, count_name), (variances, name) = (
        numbers(frame, nobs, "nobs"),
        numbers(frame, variance, "variance"),
    )
    variances[(counts < 2) & np.isnan(variances)] = 0
    return {
        "nobs": pd.Series(counts, frame.index, name=count_name),
        "variance": pd.Series(variances, frame.index, name=name),
    }


def _with_row_groups(design: Design) -> Design:
    """A checked design of summaries, in which each row is a group."""
    given, names = design.numbers, design.sources
    counts = check_counts(given["nobs"], names["nobs"], design.index, least=1)
    check_not_negative(given["variance"], names["variance"], design.index)
    groups = Labels(np.arange(len(counts)), design.index)
    return replace(design, numbers=given | {"nobs": counts}, labels={"groups": groups})


def _with_groups(design: Design) -> Design:
    if "weights" in design.numbers:
        check_weights(design.numbers["weights"], design.sources["weights"], design.index)
    if "groups" in design.labels:
        return design
    groups = design.random[0].subjects if design.random else same_covariates(design)
    return replace(design, labels={"groups": groups})


def _checked(design: Design) -> Design:
    """The design with its groups, once its response is known to have a usable spread."""
    low, high = design.endog.min(), design.endog.max()
    sd = np.sqrt(design.numbers["variance"].max()) if "variance" in design.numbers else 0
    if low == high and not sd:
        raise ValueError(
            f"{design.endog_name!r} has the one value {low:g}, so every variance is zero."
        )
    if not 1e-60 < (size := max(-low, high, sd)) < 1e60:
        raise ValueError(
            f"{design.endog_name!r} reaches {size:.3g}, too extreme to work with. Rescale it."
        )
    design = _with_groups(design)
    if (weights := design.numbers.get("weights")) is None:
        return design
    spread = design.spread or RowSpread(np.empty((len(weights), 0)))
    return replace(design, spread=replace(spread, weight=float(np.exp(np.log(weights).mean()))))


EBVarianceWLSResultsWrapper._model = EBVarianceWLS
