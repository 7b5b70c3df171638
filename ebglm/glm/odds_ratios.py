"""The exact conditional model for several 2 x 2 tables."""

import dataclasses
from typing import Any, Self, cast

import numpy as np

from ebglm import design as designs
from ebglm.arrays import Floats
from ebglm.core.analysis import Analysis
from ebglm.core.exact.profile import ExactFit, ExactProfile
from ebglm.core.fourfold import empirical_logit, logit_variance
from ebglm.core.mixture import Beliefs
from ebglm.design import Design
from ebglm.design.arms import ARMS, CELLS, TABLE_FORMS, arm_columns, check_not_totals, table_cells
from ebglm.design.checks import check_counts, refuse
from ebglm.design.observe import observe
from ebglm.exceptions import read_choice
from ebglm.glm.conditional import Tables, make_tables
from ebglm.glm.results import EBOddsRatioResults, EBOddsRatioResultsWrapper, OddsRatioFit
from ebglm.inference import Covariance, EBModel, FixedCovariance
from ebglm.inference.covariance import corrected_covariance
from ebglm.inference.random_effects import read_tau2

MAX_TABLES = 250_000  # each takes about 7 kB
MAX_COUNT = 1e10  # past this, log factorials have too few digits left for their differences


class EBOddsRatioRegression(EBModel):
    """Shrink the odds ratios of 2 x 2 tables toward a regression, by the exact likelihood.

    Given its margins, table ``i`` is noncentral hypergeometric with a log odds ratio that is normal
    about ``x[i] @ params`` with variance ``tau2``. Empty cells need no correction. A table with no
    events at all keeps its row, and its posterior is the prior.

    Parameters
    ----------
    exog : array_like, optional
        The design, with its own constant column. The default is an intercept alone.
    treated, control : dict or tuple of array_like
        Each arm's counts: ``{"events": ..., "total": ...}``, ``{"events": ..., "non-events":
        ...}``, or a tuple of the events and the non-events.
    subset, missing, max_cells
        As for :meth:`EBNormalRegression.from_formula`.

    Attributes
    ----------
    endog, variance : ndarray
        For display only: the log odds ratios with 1/2 added to each cell, and their variances.

    Examples
    --------
    >>> import ebglm
    >>> model = ebglm.EBOddsRatioRegression.from_formula(
    ...     "~ 1",
    ...     ebglm.datasets.load("smoking"),
    ...     treated=("case_smokers", "case_nonsmokers"),
    ...     control=("control_smokers", "control_nonsmokers"),
    ... )
    >>> round(model.fit().tau2, 5)
    0.42083
    """

    def __init__(
        self,
        exog: Any = None,
        *,
        treated: Any,
        control: Any,
        subset: Any = None,
        missing: str = "drop",
        max_cells: float = designs.MAX_CELLS,
    ) -> None:
        cells = arm_columns(treated, control, TABLE_FORMS)
        events = cells["treated events"]
        if isinstance(events, str):
            raise ValueError(f"{events!r} names a column, which needs from_formula.")
        design = designs.from_arrays(
            events,
            exog,
            numbers=cells,
            subset=subset,
            missing=missing,
            max_cells=max_cells,
            spare=0,
        )
        design = _with_response(design)
        check_not_totals(treated, control, _cells(design), design.sources)
        self._adopt(design)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        treated: Any,
        control: Any,
        subset: Any = None,
        missing: str = "drop",
        max_cells: float = designs.MAX_CELLS,
    ) -> Self:
        """Build the model from a formula with no response, such as ``"~ 1"`` or ``"~ dose"``.

        Parameters
        ----------
        formula : str
            It is code: take it from no one you do not trust.
        data : DataFrame
            One row a table.
        treated, control : dict or tuple
            Each arm's columns, as for the class.
        subset, missing, max_cells
            As for :meth:`EBNormalRegression.from_formula`.
        """
        design = designs.from_formula(
            formula,
            data,
            numbers=arm_columns(treated, control, TABLE_FORMS),
            subset=subset,
            missing=missing,
            max_cells=max_cells,
            response=False,
            spare=0,
        )
        design = _with_response(design)
        check_not_totals(treated, control, _cells(design), design.sources)
        return cls._from_design(design)

    def _adopt(self, design: Design) -> None:
        super()._adopt(design)
        self.cells = _cells(design)
        self.variance = logit_variance(self.cells + 0.5)

    def _likelihood(self, design: Design) -> Tables:
        return make_tables(_cells(design))

    def _observe(self, data: Any) -> Design:
        return _with_response(observe(self.design, data, response=False))

    def _analyse(self, tau2: float | None) -> Analysis:
        tables = self._likelihood(self.design.with_rows())
        self._check_estimable(tables)
        return Analysis(ExactProfile(tables, self.exog), tau2)

    def _check_estimable(self, tables: Tables) -> None:
        if not tables.informative.any():
            raise ValueError("No table has both events and non-events, and subjects in both arms.")
        direction = tables.runaway_direction(self.exog)
        if direction is None:
            return
        sizes = np.abs(direction) * np.linalg.norm(self.exog, axis=0)
        names = [self.exog_names[j] for j in np.flatnonzero(sizes > 1e-6 * sizes.max())]
        change = np.abs(self.exog @ direction)
        raise ValueError(
            f"The coefficients of {names} have no finite estimate: the tables in "
            f"{designs.name_rows(self.design.index, change > 1e-6 * change.max())} have no events, "
            "or empty cells that all favour the same arm. Merge levels or drop the term; or "
            "analyse log_odds_ratios(), which adds 1/2 to each cell."
        )

    def fit(
        self, method: str = "ml", cov_type: str = "corrected", *, tau2: float | None = None
    ) -> EBOddsRatioResultsWrapper:
        """Estimate the prior and the coefficients.

        Parameters
        ----------
        method : {"ml", "reml"}
            The global maximum of the likelihood, or of its integral over the coefficients by
            Laplace's method.
        cov_type : {"corrected", "plugin"}
            The default allows for having estimated tau2. "plugin" is the inverse of the observed
            information with a normal reference, as in metafor.
        tau2 : float, optional
            Take the prior variance as known. With 0 this is conditional logistic regression, or a
            common odds ratio.

        Returns
        -------
        EBOddsRatioResults
        """
        method = read_choice("method", method, ("ml", "reml"))
        cov_type = read_choice("cov_type", cov_type, ("corrected", "plugin"))
        analysis = self._analyse(read_tau2(tau2, ExactProfile.most_tau2))
        profile, estimated = cast(ExactProfile, analysis.profile), tau2 is None
        fitted = _estimate(analysis, method) if estimated else analysis.fit(method)
        if cov_type == "plugin" and estimated:
            covariance = _observed_covariance(fitted)
        else:
            covariance = corrected_covariance(analysis, fitted)
        llf = (fitted.restricted if method == "reml" else fitted.loglike).item()
        mixtures = [
            analysis.mixture(target, 30 * self.exog.size) for target in ("units", "new units")
        ]
        fit = OddsRatioFit(
            method=method,
            cov_type=cov_type,
            nobs=len(self.endog),
            params=fitted.params[0, 0],
            covariance=covariance,
            llf=llf,
            tau2=fitted.tau2.item(),
            tau2_se=_tau2_se(fitted) if estimated else np.nan,
            lr=_likelihood_ratio(analysis, method, fitted.tau2.item(), llf) if estimated else None,
            informative=int(profile.units.informative.sum()),
            beliefs=Beliefs(*mixtures),
            converged=profile.converged,
        )
        results = EBOddsRatioResults(self, fit)
        results._analysis = analysis
        return results._wrapped()


def _cells(design: Design) -> Floats:
    return np.round(list(design.numbers.values()))


def _with_response(design: Design) -> Design:
    """Check the counts and keep them as cells, with the empirical log odds ratios as response."""
    if len(design.index) > MAX_TABLES:
        raise ValueError(
            f"{len(design.index):,} tables are past the limit of {MAX_TABLES:,}. Use "
            "log_odds_ratios() with EBNormalRegression, which has no limit."
        )
    for keyword, values in design.numbers.items():
        name = design.sources[keyword]
        remedy = "The exact model needs whole counts; log_odds_ratios() takes a split arm."
        check_counts(values, name, design.index, remedy)
        fault = f"{name!r} is past the limit of {MAX_COUNT:g}"
        refuse(values > MAX_COUNT, design.index, fault, "Use log_odds_ratios() for such tables.")
    cells = np.round(table_cells(design.numbers, design.sources, design.index))
    numbers = dict(zip((f"{arm} {part}" for arm in ARMS for part in CELLS), cells, strict=True))
    endog = empirical_logit(cells + 0.5)
    return dataclasses.replace(design, endog=endog, endog_name="log odds ratio", numbers=numbers)


def _estimate(analysis: Analysis, method: str) -> ExactFit:
    remedy = "Give a value with fit(tau2=...); 0 fits a model without heterogeneity."
    profile = cast(ExactProfile, analysis.profile)
    count, width = profile.units.informative.sum(), profile.exog.shape[1]
    if count <= width:
        raise ValueError(
            f"{count} informative tables are too few for {width} coefficients and tau2. {remedy}"
        )
    fitted = analysis.fit(method)
    if fitted.tau2 > 0.999 * profile.most_tau2:
        raise ValueError(
            "tau2 has no finite estimate: nearly every table has an empty cell, and they favour "
            f"different arms. {remedy}"
        )
    return fitted


def _tau2_se(fitted: ExactFit) -> float:
    return float(-fitted.bend[0]) ** -0.5 if fitted.tau2.item() > 0 > fitted.bend[0] else np.nan


def _observed_covariance(fitted: ExactFit) -> Covariance:
    drift = fitted.drift[0] * np.nan_to_num(_tau2_se(fitted))
    description = "Standard errors are large-sample ones: with few tables intervals are too short."
    return FixedCovariance(np.column_stack([fitted.root[0, 0], drift]), description)


def _likelihood_ratio(analysis: Analysis, method: str, tau2: float, llf: float) -> float:
    """Twice the gain over tau2 = 0."""
    return 2 * max(llf - analysis.loglike(method, np.zeros(1)).item(), 0.0) if tau2 > 0 else 0.0


EBOddsRatioResultsWrapper._model = EBOddsRatioRegression
