"""The results of the exact conditional model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.analysis import Analysis
from ebglm.core.deletions import Deletions, WorkingModel, refit_each
from ebglm.core.exact.profile import ExactProfile
from ebglm.core.exact.units import ExactUnits
from ebglm.core.mixture import Beliefs
from ebglm.design import Design
from ebglm.inference import Covariance, EBResultsWrapper, Summary, Transform
from ebglm.inference.random_effects import RandomEffectResults
from ebglm.storage import stored


@stored("odds-ratio-fit")
@dataclass(frozen=True)
class OddsRatioFit:
    """A fit. ``lr`` is the statistic against tau2 = 0, and None if tau2 was given."""

    method: str
    cov_type: str
    nobs: int
    params: Floats
    covariance: Covariance
    llf: float
    tau2: float
    tau2_se: float
    lr: float | None
    informative: int
    beliefs: Beliefs
    converged: bool = True


class EBOddsRatioResults(RandomEffectResults):
    """What ``EBOddsRatioRegression.fit`` returns. Every estimate is a log odds ratio.

    In `shrunken`, ``observed`` has 1/2 added to each cell, and ``weight`` is the share of the prior
    variance that a table removes. Limits are quantiles, so an empty cell gives a lopsided interval.
    """

    _title = "Empirical Bayes Odds Ratio Regression Results"
    _fit: OddsRatioFit

    def __init__(self, model: Any, fit: OddsRatioFit) -> None:
        super().__init__(model, fit)
        self._prior_parameters = int(fit.lr is not None)

    @cached_property
    def _analysis(self) -> Analysis:
        return self.model._analyse(self.tau2 if self._fit.lr is None else None)

    @property
    def _profile(self) -> ExactProfile:
        return cast(ExactProfile, self._analysis.profile)

    def _units(self, new: Design | None = None) -> ExactUnits:
        units = self._profile.units if new is None else self.model._likelihood(new)
        exog = (new or self._design).exog
        return ExactUnits(
            units, exog, self.tau2, self.params, self._beliefs_for_scoring, new is None
        )

    @cached_property
    def _working(self) -> WorkingModel:
        at = self._profile.at(np.full((1, 1), self.tau2))
        total = 1 / np.maximum(at.weights[:, 0], 1e-100)
        resid = at.pull[:, 0] * total
        return WorkingModel(self._design.exog, resid, total, self.tau2, self.params, at.root[0, 0])

    @cached_property
    def _deletions(self) -> Deletions:
        def without(unit: int) -> tuple[float, Floats, Floats]:
            others = np.delete(np.arange(self.nobs), unit)
            units, exog = self._profile.units.take(others), self._design.exog[others]
            if (
                units.informative.sum() <= exog.shape[1]
                or units.runaway_direction(exog) is not None
            ):
                raise ValueError("The other units do not determine the coefficients.")
            fitted = Analysis(ExactProfile(units, exog), self._analysis.known).fit(self.method)
            return fitted.tau2.item(), fitted.params[0, 0], fitted.root[0, 0]

        return refit_each(self._working, without)

    def heterogeneity(self) -> pd.Series:
        """``tau2``, ``tau2_se``, and the likelihood-ratio test of tau2 = 0.

        ``lr_pvalue`` is half the chi-square tail of ``lr``, as 0 is a boundary. ``informative``
        counts the tables whose margins leave anything to chance.
        """
        fit = self._fit
        lr = np.nan if fit.lr is None else fit.lr
        pvalue = 1.0 if lr == 0 else special.chdtrc(1, lr) / 2
        values = {"tau2": fit.tau2, "tau2_se": fit.tau2_se, "lr": lr, "lr_pvalue": pvalue}
        return pd.Series({**values, "informative": fit.informative}, name="heterogeneity")

    def _prior_facts(self) -> dict[str, Any]:
        measures = self.heterogeneity()
        facts = {
            "tau2": self.tau2,
            "tau2 std err": measures["tau2_se"],
            "tau": np.sqrt(self.tau2),
            "LR (tau2 = 0)": measures["lr"],
            "Prob (LR)": measures["lr_pvalue"],
            "Informative Tables": self._fit.informative,
        }
        return {name: value for name, value in facts.items() if not np.isnan(value)}

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        estimated = self._fit.lr is not None
        if self.tau2 == 0 and estimated:
            summary.add_note("tau2 is 0, its boundary, so every estimate lies on the regression.")
        if idle := self.nobs - self._fit.informative:
            summary.add_note(
                f"Tables with an empty row or column, which do not affect the fit: {idle:,}."
            )
        if self._has_rows:
            remark = " The observed values have 1/2 added to each cell; the fit does not."
            self._add_units(summary, alpha, transform, remark)


@stored("odds-ratio-results")
class EBOddsRatioResultsWrapper(EBResultsWrapper, wraps=EBOddsRatioResults):
    """`EBOddsRatioResults` with labels on its arrays, as statsmodels returns results."""
