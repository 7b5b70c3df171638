"""Shrinkage of proportions and rates, by their exact likelihood."""

import dataclasses
from typing import Any, Self

import numpy as np

from ebglm import design as designs
from ebglm.arrays import Floats
from ebglm.core.exact.dispersion import Dispersion, find_dispersion
from ebglm.core.exact.family import CountFamily
from ebglm.core.exact.profile import ExactProfile
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.design import Design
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
_PER_ROW, _PER_CELL, _PER_SQUARE = 100, 9, 250


class EBGLM(EBModel):
    """Shrink proportions or rates toward a regression, by the exact likelihood of the counts.

    A row's count follows a ``family``, with ``link(rate) = x @ params + b``. Each unit has its
    own ``b``, which is normal with variance ``tau2``. A unit is a row, or else a group of rows.
    Counts of zero need no correction, and a unit with no trials or exposure gets the prior.

    Parameters
    ----------
    endog : array_like
        Whole counts of events; for the binomial without ``trials``, 0 and 1 or booleans. For the
        gamma, positive amounts.
    exog : array_like, optional
        The design, with its own constant column. The default is an intercept alone.
    family : str or statsmodels family
        "binomial", "poisson", "negative-binomial" or "gamma". The last two have a log link, need
        groups, and have their shape estimated. statsmodels' ``Binomial`` may have the link
        ``Logit``, ``Probit``, ``CLogLog`` or ``LogLog``.
    trials, exposure : float or array_like, optional
        Each row's number of trials, for the binomial; or its time at risk, population or expected
        count, for the others. The default is 1.
    offset : float or array_like, optional
        A known part of the linear predictor. Under a log link it is the log of an exposure.
    groups : array_like, optional
        Each row's unit. Without it each row is one. Random slopes need `from_formula`.
    subset, missing, max_cells
        As for :meth:`EBNormalRegression.from_formula`.

    Attributes
    ----------
    endog : ndarray
        Each row's events over its trials or exposure; 0 if it has none.

    Examples
    --------
    >>> import ebglm
    >>> smoking = ebglm.datasets.load("smoking").eval("n = control_smokers + control_nonsmokers")
    >>> model = ebglm.EBGLM.from_formula(
    ...     "control_smokers ~ 1", smoking, family="binomial", trials="n"
    ... )
    >>> model.fit().shrunken().loc[1, ["observed", "estimate"]].round(3).tolist()
    [0.837, 0.839]
    """

    family: CountFamily

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        family: Any,
        trials: Any = None,
        exposure: Any = None,
        offset: Any = None,
        groups: Any = None,
        subset: Any = None,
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
        data: Any,
        *,
        family: Any,
        trials: Any = None,
        exposure: Any = None,
        offset: Any = None,
        correlation: Any = None,
        neighbours: Any = None,
        subset: Any = None,
        missing: str = "drop",
        max_cells: float = designs.MAX_CELLS,
    ) -> Self:
        """Build the model from a formula such as ``"died ~ age + (1 | hospital)"``.

        Parameters
        ----------
        formula : str
            Without a random term each row is a unit. The terms are those of the normal models:
            nested, crossed, with slopes. A binomial response may be ``cbind(events, non_events)``,
            in place of ``trials``. A formula is code: take it from no one you do not trust.
        data : DataFrame
        family
            As for the class.
        trials, exposure, offset : str, float or array_like, optional
            As for the class; text names a column.
        correlation, neighbours, subset, missing, max_cells
            As for :meth:`EBNormalRegression.from_formula`.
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

    def _observe(self, data: Any) -> Design:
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
        groups: Any = None,
        dispersion: bool | float | str = "auto",
    ) -> EBGLMResultsWrapper:
        """Estimate the prior and the coefficients.

        Parameters
        ----------
        method : {"ml", "reml"}
            The maximum of the likelihood, or of its integral over the coefficients by Laplace's
            method.
        cov_type : {"corrected", "plugin", "cluster"}
            The default allows for having estimated the variances. "plugin" is the inverse of the
            observed information with a normal reference, as in lme4 and metafor. "cluster" is CR2
            with its degrees of freedom.
        tau2 : float, optional
            Take the variance of the units' intercepts as known. 0 gives a plain regression.
        groups : str, array_like or Series, optional
            The clusters for "cluster". Without them each unit is its own.
        dispersion : {"auto", True, False} or float
            Whether to allow for rows that vary within a unit more than the model says: by chance,
            or by slopes of their own. "auto" does, unless ``cov_type`` is "plugin".
            A number of at least 1 is the known ratio of each count's variance to its family's, such
            as a survey's design effect.

        Returns
        -------
        EBGLMResults or EBGLMLevelResults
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
            data = data.allowing(Dispersion(scale=ratio))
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
        check_memory(
            count * (_PER_ROW + _PER_CELL * width) + _PER_SQUARE * width**2,
            f"The exact fit of {count:,} rows with {width:,} coefficients",
            "Add up the rows that share their covariates, with summarize_groups().",
        )
        data = CountData(self.design, self.family)
        data.check_estimable()
        data.warn_of_wild_counts()
        return data

    def predict(self, params: Floats, exog: Floats | None = None) -> Floats:
        """A typical unit's probability or rate at given coefficients, with no offset."""
        return self.family.mean(np.asarray(super().predict(params, exog)))


EBGLMResultsWrapper._model = EBGLM
