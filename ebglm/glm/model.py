"""Shrinkage of proportions and rates, by their exact likelihood."""

import dataclasses
from typing import Self

import numpy as np
from statsmodels.genmod.families import Family

from ebglm import design as designs
from ebglm.arrays import Floats
from ebglm.core.exact.dispersion import Dispersion, find_dispersion
from ebglm.core.exact.family import CountFamily
from ebglm.core.exact.profile import ExactProfile
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.design import Array, Column, Design, Frame
from ebglm.design.observe import observe
from ebglm.glm import rate_fitting
from ebglm.glm.checks import (
    check_shape,
    is_exact,
    read_dispersion,
    read_numbers,
    refuse_r_idioms,
    with_rates,
)
from ebglm.glm.data import CountData
from ebglm.glm.families import read_family
from ebglm.glm.fitting import read_options
from ebglm.glm.level_fitting import CountFitting
from ebglm.glm.level_results import EBGLMLevelResults
from ebglm.glm.rate_results import EBGLMResults, EBGLMResultsWrapper
from ebglm.glm.slope_results import EBGLMSlopeResults
from ebglm.inference import EBModel
from ebglm.inference.latent import read_tau2
from ebglm.memory import check_memory

# The numbers held at the peak: for each row, each cell of the design, and each of its square.
# The last is for each variance or covariance, since the nodes over them grow with their number.
_PER_ROW, _PER_CELL, _PER_SQUARE = 100, 9, 300


class EBGLM(EBModel):
    """Shrink proportions or rates toward a regression, by the exact likelihood of the counts.

    A row's count follows a ``family``, with ``link(rate) = x @ params + b``. Each unit has its
    own ``b``, which is normal with variance ``tau2``. A unit is a row, or else a group of rows.
    Counts of zero need no correction, and a unit with no trials or exposure gets the prior.

    Build it from arrays, or with `from_formula`, and call `fit`.

    Parameters
    ----------
    endog : array_like
        Whole counts of events; for the binomial without ``trials``, 0 and 1 or booleans. For the
        gamma, positive amounts.
    $exog $count_family $count_sizes
    groups : array_like, optional
        Each row's unit. Without it each row is one. Random slopes need `from_formula`.
    $subset $missing $max_cells

    Attributes
    ----------
    endog : ndarray
        Each row's events over its trials or exposure; 0 if it has none.

    Notes
    -----
    The binomial and the Poisson, with one grouping of up to three effects, are integrated by
    quadrature. Every other model is fitted by expectation propagation.

    A term that picks out rows with no events, or nothing but events, has no finite estimate and is
    refused by name. So is ``tau2`` if nearly every unit is all or none: give it to `fit`. With very
    few events, the weak prior on ``tau2`` decides the intervals' length.

    References
    ----------
    $Stijnen

    Minka (2001), Proceedings of Uncertainty in Artificial Intelligence, 362-369.

    Examples
    --------
    >>> import ebglm
    >>> sids = ebglm.datasets.load("sids")
    >>> model = ebglm.EBGLM.from_formula(
    ...     "deaths ~ nonwhite", sids, family="poisson", exposure="births"
    ... )
    >>> rates = 1000 * model.fit().shrunken()
    >>> rates.loc["Anson", ["observed", "estimate"]].round().tolist()
    [10.0, 5.0]
    """

    family: CountFamily

    def __init__(
        self,
        endog: Array,
        exog: Array | None = None,
        *,
        family: str | Family | type[Family] | CountFamily,
        trials: Column | None = None,
        exposure: Column | None = None,
        offset: Column | None = None,
        groups: Column | None = None,
        subset: Column | None = None,
        missing: str = "drop",
        max_cells: float = designs.MAX_CELLS,
    ) -> None:
        self.family = read_family(family)
        design = designs.from_arrays(
            endog,
            exog,
            numbers=read_numbers(self.family, trials, exposure, offset),
            labels={"groups": groups},
            subset=subset,
            missing=missing,
            max_cells=max_cells,
            spare=0,
        )
        self._adopt(with_rates(design, self.family))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Frame,
        *,
        family: str | Family | type[Family] | CountFamily,
        trials: Column | None = None,
        exposure: Column | None = None,
        offset: Column | None = None,
        correlation: dict[str, Frame] | None = None,
        neighbours: Frame | None = None,
        subset: Column | None = None,
        missing: str = "drop",
        max_cells: float = designs.MAX_CELLS,
    ) -> Self:
        """Build the model from a formula such as ``"died ~ age + (1 | hospital)"``.

        Without a random term each row is a unit. A binomial response may be
        ``cbind(events, non_events)``, in place of ``trials``, or a comparison such as
        ``I(status == 'dead')``.

        Parameters
        ----------
        $formula $random_terms $data $count_family $count_sizes $related_groups $neighbours $subset
        $missing $max_cells

        Examples
        --------
        >>> import ebglm
        >>> patients = ebglm.datasets.load("patients")
        >>> formula = "died ~ age + emergency + (1 | hospital)"
        >>> res = ebglm.EBGLM.from_formula(formula, patients, family="binomial").fit()
        >>> res.standardized_ratios().loc["Hospital R", ["ratio", "estimate"]].round(1).tolist()
        [0.3, 0.6]
        """
        family = read_family(family)
        refuse_r_idioms(formula, family)
        design = designs.from_formula(
            formula,
            data,
            numbers=read_numbers(family, trials, exposure, offset),
            subset=subset,
            missing=missing,
            max_cells=max_cells,
            spare=0,
            pair=family.size_name == "trials" and trials is None,
            random=True,
            correlation=correlation,
            neighbours=neighbours,
        )
        return cls._of(with_rates(design, family), family)

    @classmethod
    def _of(cls, design: Design, family: CountFamily) -> Self:
        model = cls._from_design(design)
        model.family = family
        return model

    def _without_rows(self) -> Self:
        return self._of(self.design.without_rows(), self.family)

    def _observe(self, data: Frame) -> Design:
        return with_rates(observe(self.design, data, labels=["groups"]), self.family)

    @property
    def effect_names(self) -> list[str]:
        """The names of the random effects, term by term."""
        return [name for term in self.design.random for name in term.exog_names] or ["Intercept"]

    def fit(
        self,
        method: str = "ml",
        cov_type: str = "corrected",
        *,
        tau2: float | None = None,
        groups: Column | None = None,
        dispersion: bool | float | str = "auto",
    ) -> EBGLMResultsWrapper:
        """Estimate the prior and the coefficients.

        Parameters
        ----------
        method : {"ml", "reml"}
            The maximum of the likelihood, or of its integral over the coefficients by Laplace's
            method.
        cov_type : {"corrected", "plugin", "cluster"}
            The default allows for having estimated the variances, and is raised to the
            cluster-robust one wherever that is larger. "plugin" is the inverse of the observed
            information with a normal reference, as in lme4 and metafor. "cluster" is CR2 with its
            degrees of freedom.
        tau2 : float, optional
            Take the variance of the units' intercepts as known. 0 gives a plain regression. It is
            not for the models that return `EBGLMLevelResults`.
        groups : str, array_like or Series, optional
            The clusters for "cluster", each of whole units. Without them each unit is its own.
        dispersion : {"auto", True, False} or float
            For the binomial and the Poisson, whether to allow for rows that vary within a unit more
            than the family says. "auto" does as far as the data show it, unless ``cov_type`` is
            "plugin", so ``tau2`` can be much smaller than ``glmer``'s. True takes the whole
            estimate. False trusts the family, and raises no errors. A number of at least 1 is the
            known ratio of each count's variance to its family's, such as a design effect; with one
            row a unit, only that can tell.

        Returns
        -------
        EBGLMResults or EBGLMLevelResults

        Notes
        -----
        With one random intercept, binomial or Poisson units are shrunk toward a prior that follows
        their log size, as far as the data show such a trend. The coefficients and ``tau2`` do not
        change. That is off under "plugin" or ``tau2=``.
        """
        method, cov_type = read_options(method, cov_type, "cluster")
        if groups is not None and cov_type != "cluster":
            raise ValueError('groups= is for cov_type="cluster"; the other types would ignore it.')
        known = read_tau2(tau2, ExactProfile.most_tau2)
        has_slopes, exact = self.effect_names != ["Intercept"], is_exact(self.design, self.family)
        if known is not None and (has_slopes or not exact):
            raise ValueError(
                "tau2= is one variance, and there are several effects or a shape here. Keep to "
                "one random intercept for binomial or Poisson counts, or leave out tau2=."
            )
        ratio, forced = read_dispersion(dispersion), dispersion is True
        data = self._checked_data()
        is_wary = forced or (cov_type != "plugin" and dispersion is not False)
        is_wary &= data.groups is not None
        if self.family.has_shape:
            check_shape(data, dispersion)
        if ratio:
            data = data.allowing(Dispersion.given(ratio, data.plain))
        finds = is_wary and not ratio and not self.family.has_shape
        if not exact:
            fitting = CountFitting(data, method)
            fitting = fitting.allowing_dispersion(forced) if finds else fitting
            record = fitting.recorded(cov_type, groups, is_wary, ratio or dispersion)
            return EBGLMLevelResults._of(self, fitting, record)
        if finds:
            data = data.allowing(find_dispersion(data.plain, self.exog, data.random, forced))

        if has_slopes:
            fields, root = rate_fitting.fit_slopes(data, method, cov_type)
        else:
            analysis = ExactAnalysis(data.profile(), known)
            fields, root = rate_fitting.fit_intercepts(data, analysis, method, cov_type)
        fit = rate_fitting.record(data, fields)
        if cov_type == "cluster":
            fit = dataclasses.replace(
                fit, covariance=rate_fitting.clustered(data, fit, root, groups)
            )
        elif is_wary:
            fit = dataclasses.replace(fit, covariance=rate_fitting.raised(data, fit, root))
        results = (EBGLMSlopeResults if has_slopes else EBGLMResults)(self, fit)
        results._data = data
        if not has_slopes:
            results._analysis = analysis
        return results._wrapped()

    def _checked_data(self) -> CountData:
        count, width = self.design.with_rows().exog.shape
        effects = len(self.effect_names) if is_exact(self.design, self.family) else 1
        variances = effects * (effects + 1) // 2
        check_memory(
            count * (_PER_ROW + _PER_CELL * width) + _PER_SQUARE * variances * width**2,
            f"The exact fit of {count:,} rows with {width:,} coefficients",
            "Add up the rows that share their covariates, with summarize_groups().",
        )
        data = CountData(self.design, self.family)
        data.check_estimable()
        data.warn_of_wild_counts()
        return data

    def predict(self, params: Floats, exog: Floats | None = None) -> Floats:
        """A typical unit's probability or rate at given coefficients, with no offset.

        Parameters
        ----------
        params : ndarray
            The coefficients.
        exog : ndarray, optional
            A design matrix. The default is the model's own.
        """
        return self.family.mean(np.asarray(super().predict(params, exog)))


EBGLMResultsWrapper._model = EBGLM
