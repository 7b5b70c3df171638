"""The exact conditional model for several 2 x 2 tables."""

import dataclasses
from typing import Any, Self

import numpy as np

from ebglm import design as designs
from ebglm.core.exact.profile import ExactProfile
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.core.fourfold import empirical_logit, logit_variance
from ebglm.design import Arm, Array, Column, Design, Frame
from ebglm.design.arms import ARMS, CELLS, TABLE_FORMS, arm_columns, check_not_totals, table_cells
from ebglm.design.checks import check_counts, refuse
from ebglm.design.observe import observe
from ebglm.exceptions import check_choice
from ebglm.glm import baseline as baselines
from ebglm.glm import fitting
from ebglm.glm.baseline import Baseline, BaselineAnalysis, BaselineScore
from ebglm.glm.conditional import TableProfile, cells_of, make_tables
from ebglm.glm.odds_results import (
    WORDING,
    EBOddsRatioResults,
    EBOddsRatioResultsWrapper,
    OddsRatioFit,
)
from ebglm.inference import EBModel
from ebglm.inference.latent import read_tau2
from ebglm.memory import check_memory

# The numbers held at the peak: for each table, each cell of the design, and each of its square.
_PER_TABLE, _PER_CELL, _PER_SQUARE = 900, 6, 170
MAX_TABLES = 250_000  # each takes about 7 kB
MAX_COUNT = 1e10  # past this, log factorials have too few digits left for their differences


class EBOddsRatioRegression(EBModel):
    """Shrink the odds ratios of 2 x 2 tables toward a regression, by the exact likelihood.

    Given its margins, table ``i`` is noncentral hypergeometric with a log odds ratio that is normal
    about ``x[i] @ params`` with variance ``tau2``. Empty cells need no correction. A table with no
    events at all keeps its row, and its posterior is the prior.

    Parameters
    ----------
    $exog $count_arms $subset $missing $max_cells

    Attributes
    ----------
    endog, variance : ndarray
        For display only: the log odds ratios with 1/2 added to each cell, and their variances.

    Notes
    -----
    A coefficient has no finite estimate if, for example, the treated arms of all its tables have no
    events: merge levels or drop the term. ``tau2`` has none if the tables have little but empty
    cells that favour different arms: give it to `fit`. Both are refused with a ValueError.

    References
    ----------
    van Houwelingen, Zwinderman and Stijnen (1993), Statistics in Medicine 12, 2273-2284.

    $Stijnen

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
        exog: Array | None = None,
        *,
        treated: Arm,
        control: Arm,
        subset: Column | None = None,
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
        check_not_totals(treated, control, cells_of(design), design.sources)
        self._adopt(design)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Frame,
        *,
        treated: Arm,
        control: Arm,
        subset: Column | None = None,
        missing: str = "drop",
        max_cells: float = designs.MAX_CELLS,
    ) -> Self:
        """Build the model from a formula with no response, such as ``"~ 1"`` or ``"~ dose"``.

        Parameters
        ----------
        $formula $studies $count_arms $subset $missing $max_cells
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
        check_not_totals(treated, control, cells_of(design), design.sources)
        return cls._from_design(design)

    def _adopt(self, design: Design) -> None:
        super()._adopt(design)
        self.cells = cells_of(design)
        self.variance = logit_variance(self.cells + 0.5)

    def _observe(self, data: Frame) -> Design:
        return _with_response(observe(self.design, data, response=False))

    def _profile(self) -> ExactProfile:
        """Refused unless the coefficients have finite estimates."""
        design, (count, width) = self.design.with_rows(), self.exog.shape
        check_memory(
            count * (_PER_TABLE + _PER_CELL * width) + _PER_SQUARE * width**2,
            f"The exact fit of {count:,} units with {width:,} coefficients",
            "Use log_odds_ratios() with EBNormalRegression.",
        )
        tables = make_tables(self.cells)
        if not tables.informative.any():
            raise ValueError("No table has both events and non-events, and subjects in both arms.")
        cause = (
            "the tables in {} have no events, or empty cells that all favour the same arm. Merge "
            "levels or drop the term; or analyse log_odds_ratios(), which adds 1/2 to each cell."
        )
        fitting.refuse_separation(design, (tables.falls_left, tables.falls_right), cause)
        return TableProfile(tables, self.exog)

    def fit(
        self,
        method: str = "ml",
        cov_type: str = "corrected",
        *,
        tau2: float | None = None,
        baseline: bool | str = "auto",
    ) -> EBOddsRatioResultsWrapper:
        """Estimate the prior and the coefficients.

        Parameters
        ----------
        method : {"ml", "reml"}
            The global maximum of the likelihood, or of its integral over the coefficients by
            Laplace's method.
        cov_type : {"corrected", "plugin"}
            The default allows for having estimated tau2. "plugin" is the inverse of the observed
            information with a normal reference, as in metafor's ``rma.glmm(model = "CM.EL")``.
        tau2 : float, optional
            Take the prior variance as known. With 0 this is conditional logistic regression, or a
            common odds ratio.
        baseline : {"auto", True, False}
            Whether a table's odds ratio may go with its overall risk. "auto" keeps the conditional
            estimates, and widens the limits by the bias that this could give them, unless
            ``cov_type`` is "plugin" or ``tau2`` is given. True fits that relation, and False
            ignores it.

        Returns
        -------
        EBOddsRatioResults
        """
        method, cov_type = fitting.read_options(method, cov_type)
        check_choice("baseline", baseline, ("auto", True, False))
        known = read_tau2(tau2, ExactProfile.most_tau2)
        joint = baseline not in (False, "auto")
        if joint and known is not None:
            raise ValueError("The baseline's slope is part of tau2, so give one or the other.")
        profile = self._profile()
        analysis = ExactAnalysis(profile, known)
        fitted = fitting.estimate(analysis, method, WORDING)
        if joint:
            fields = self._with_baseline(profile, method, cov_type)
        else:
            fields = fitting.describe(analysis, fitted, method, cov_type, WORDING)
        if baseline == "auto" and cov_type != "plugin" and known is None:
            fields = baselines.with_possible_bias(fields, profile, self.cells)
        results = EBOddsRatioResults(self, OddsRatioFit(nobs=len(self.endog), **fields))
        results._profile = profile
        return results._wrapped()

    def _with_baseline(self, profile: ExactProfile, method: str, cov_type: str) -> dict[str, Any]:
        """The fields of the fit with a baseline."""
        score = BaselineScore.learn(self.cells, self.exog)
        analysis = BaselineAnalysis(profile.units, self.exog, score.of(self.cells, self.exog))
        fitted = analysis.fit(method) if analysis.is_estimable else None
        if fitted is None or baselines.whole_variance(fitted) > 0.999 * profile.most_tau2:
            raise ValueError(
                "The tables are too few or too sparse to show how their odds ratios go with their "
                "risks. Leave out baseline=True."
            )
        fields = fitting.describe(analysis, fitted, method, cov_type, WORDING)
        pvalue = baselines.slope_pvalue(fitted, fields["covariance"])
        found = Baseline(score, float(fields["params"][-1]), fields["tau2"], pvalue)
        fields = baselines.without_score(fields, fitted, self.exog)
        lr = 2 * max(fields["llf"] - analysis.loglike(method, np.zeros(1)).item(), 0.0)
        return fields | {"baseline": found, "lr": lr}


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


EBOddsRatioResultsWrapper._model = EBOddsRatioRegression
