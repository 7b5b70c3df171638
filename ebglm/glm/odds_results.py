"""The results of the exact model for 2 x 2 tables."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.exact.hidden_covariate import HiddenCovariateUnits
from ebglm.core.exact.profile import ExactProfile
from ebglm.core.exact.separation import runaway_direction
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.core.exact.units import ExactUnits
from ebglm.design import Design
from ebglm.glm import baseline
from ebglm.glm.baseline import Baseline, BaselineAnalysis, BaselineScore
from ebglm.glm.conditional import TableProfile, cells_of, make_tables
from ebglm.glm.fitting import ExactRecord, Wording, height
from ebglm.glm.results import ExactResults
from ebglm.inference import EBModel, EBResultsWrapper, Summary, Transform
from ebglm.inference.nested import OTHER_ROWS
from ebglm.storage import stored

WORDING = Wording("tables", "nearly every table has an empty cell, and they favour different arms")


@stored("odds-ratio-fit")
@dataclass(frozen=True)
class OddsRatioFit(ExactRecord):
    """With a ``baseline``, the beliefs for units have its slope as one more coefficient."""

    baseline: Baseline | None = None


class EBOddsRatioResults(ExactResults):
    """What ``EBOddsRatioRegression.fit`` returns. Every estimate is a log odds ratio.

    Pass ``transform=np.exp`` for odds ratios. In `shrunken`, ``observed`` has 1/2 added to each
    cell, and ``weight`` is the share of the prior variance that a table removes. Limits are
    quantiles, so an empty cell gives a lopsided interval. The model takes each table's margins as
    given, so it refuses `simulate`, `r2`, `icc`, ``deviance`` and ``resid_pearson``.

    Attributes
    ----------
    $regression_attributes

    $regression_methods
    For this model
        `heterogeneity`, `baseline`
    """

    _title = "Empirical Bayes Odds Ratio Regression Results"
    _wording = WORDING
    _fit: OddsRatioFit

    def __init__(self, model: EBModel, fit: OddsRatioFit) -> None:
        super().__init__(model, fit)
        self._prior_parameters += self.baseline

    @property
    def baseline(self) -> bool:
        """Whether the fit lets a table's odds ratio go with its overall risk."""
        return self._fit.baseline is not None

    @cached_property
    def _profile(self) -> ExactProfile:
        return TableProfile(make_tables(cells_of(self._design)), self._design.exog)

    def _analysis_of(self, exog: Floats) -> ExactAnalysis:
        """These tables on a design, under this fit's choices."""
        if self._fit.baseline is None:
            return ExactAnalysis(TableProfile(self._profile.units, exog), self._known_tau2)
        scores = self._fit.baseline.score.of(cells_of(self._design), self._design.exog)
        return BaselineAnalysis(self._profile.units, exog, scores)

    @cached_property
    def _analysis(self) -> ExactAnalysis:
        return self._analysis_of(self._design.exog)

    def _effects(self, new: Design | None = None) -> ExactUnits:
        design, found, beliefs = new or self._design, self._fit.baseline, self._beliefs_for_scoring
        tables = self._profile.units if new is None else make_tables(cells_of(new))
        if found is None:
            return ExactUnits(tables, design.exog, self.tau2, self.params, beliefs, new is None)
        exog = np.column_stack([design.exog, found.score.of(cells_of(design), design.exog)])
        params = np.append(self.params, found.slope)
        return HiddenCovariateUnits(tables, exog, found.tau2, params, beliefs, new is None)

    _units = _effects

    @property
    def _unit_sizes(self) -> Floats:
        return cells_of(self._design).sum(axis=0)

    def _fit_of(self, design: Design) -> EBResultsWrapper:
        fit = partial(self.model._from_design(design).fit, self.method, self.cov_type)
        with suppress(ValueError):  # a few tables may not show the baseline's slope
            if self.baseline:
                return fit(baseline=True)
        is_widened = baseline.WIDENED in self._fit.covariance.description
        return fit(tau2=self._known_tau2, baseline="auto" if is_widened or self.baseline else False)

    def _refit(self, without: int) -> tuple[float, Floats, Floats]:
        others = np.delete(np.arange(self.nobs), without)
        tables, exog = self._profile.units.take(others), self._design.exog[others]
        runaway = runaway_direction(exog, tables.falls_left, tables.falls_right)
        if tables.informative.sum() <= exog.shape[1] or runaway is not None:
            raise ValueError("The other tables do not determine the coefficients.")
        if not self.baseline:
            fitted = ExactAnalysis(TableProfile(tables, exog), self._known_tau2).fit(self.method)
            return fitted.tau2.item(), fitted.params[0, 0], fitted.root[0, 0]
        cells = cells_of(self._design)[:, others]
        analysis = BaselineAnalysis(tables, exog, BaselineScore.learn(cells, exog).of(cells, exog))
        if not analysis.is_estimable:
            raise ValueError("The other tables do not determine the baseline's slope.")
        fitted = analysis.fit(self.method)
        root = baseline.formula_root(fitted, exog)
        return baseline.whole_variance(fitted), fitted.params[0, 0, :-1], root

    def _restricted_llf(self, restricted: EBResultsWrapper) -> float:
        if not np.array_equal(cells_of(self._design), cells_of(restricted._design)):
            raise ValueError(OTHER_ROWS)
        if not (self.baseline or restricted.baseline):
            return restricted.llf
        if restricted._known_tau2 is not None:
            raise ValueError("To test tau2 with a baseline, see heterogeneity().")
        return height(self._analysis_of(restricted._design.exog).fit(self.method), self.method)

    @property
    def _tested_df(self) -> int:
        """With a baseline the statistic is also for its slope."""
        return 1 + self.baseline

    def _more_measures(self) -> dict[str, float]:
        if (found := self._fit.baseline) is None:
            return {}
        correlation = found.slope / np.sqrt(self.tau2 + 1e-300)
        return {"baseline_correlation": correlation, "baseline_pvalue": found.pvalue}

    def _method_sentences(self) -> Iterator[str]:
        yield (
            "Each table had the noncentral hypergeometric likelihood, given its margins, with no "
            "continuity correction (Stijnen, Hamza and Ozdemir, 2010)."
        )
        yield self._on_effects()
        if self.baseline:
            yield "A table's log odds ratio was allowed to depend on its overall risk."
        elif baseline.WIDENED in self._fit.covariance.description:
            yield "Intervals were widened by the bias that a relation to overall risk could cause."

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        self._add_variances(summary, alpha)
        if measures := self._more_measures():
            summary.add_note(
                "The odds ratios may go with the tables' overall risks (correlation {:.2f}, "
                "p = {:.2g}), and the fit allows for that. baseline=False gives the conditional "
                "fit.".format(*measures.values())
            )
        if idle := self.nobs - self._fit.informative:
            use = "count for their risk alone" if self.baseline else "do not affect the fit"
            summary.add_note(f"Tables with an empty row or column, which {use}: {idle:,}.")
        if self._has_rows:
            remark = " The observed values have 1/2 added to each cell; the fit does not."
            self._add_units(summary, alpha, transform, remark)


@stored("odds-ratio-results")
class EBOddsRatioResultsWrapper(EBResultsWrapper, wraps=EBOddsRatioResults):
    """`EBOddsRatioResults` with labels on its arrays, as statsmodels returns results."""
