"""What the results of the models with an exact likelihood share."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.deletions import Deletions, WorkingModel, refit_each
from ebglm.core.exact.profile import ExactProfile
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.core.exact.units import ExactUnits
from ebglm.design import Design
from ebglm.glm.fitting import ExactRecord, Wording
from ebglm.inference.nested import chi_square_tail, count_parameters
from ebglm.inference.one_variance import OneVarianceResults


class ExactResults(OneVarianceResults):
    """A subclass supplies ``_analysis``, `_effects` and `_refit`."""

    max_tau2 = ExactProfile.most_tau2
    _wording: ClassVar[Wording]
    _fit: ExactRecord

    def __init__(self, model: Any, fit: ExactRecord) -> None:
        super().__init__(model, fit)
        self._prior_parameters = int(fit.lr is not None)

    @property
    def _known_tau2(self) -> float | None:
        return self.tau2 if self._fit.lr is None else None

    @cached_property
    def _analysis(self) -> ExactAnalysis:
        raise NotImplementedError

    @property
    def _profile(self) -> ExactProfile:
        """That of the formula's own coefficients."""
        return self._analysis.exact

    def _effects(self, new: Design | None = None) -> ExactUnits:
        raise NotImplementedError

    def _refit(self, without: int) -> tuple[float, Floats, Floats]:
        """tau2, the coefficients and the root of their plug-in covariance, without one unit."""
        raise NotImplementedError

    @cached_property
    def _working(self) -> WorkingModel:
        at = self._profile.at(np.full((1, 1), self.tau2))
        exog, total = self._effects().exog, 1 / np.maximum(at.weights[:, 0], 1e-100)
        exog = exog[:, : len(self.params)]
        resid = at.pull[:, 0] * total + exog @ (at.params[0, 0] - self.params)
        return WorkingModel(exog, resid, total, self.tau2, self.params, at.root[0, 0])

    @cached_property
    def _deletions(self) -> Deletions:
        return refit_each(self._working, self._refit)

    def _bse_at(self, tau2: Floats) -> Floats:
        return np.linalg.norm(self._profile.at(tau2[None]).root[0], axis=2)

    def heterogeneity(self) -> pd.Series:
        """``tau2``, ``tau2_se``, and the likelihood-ratio test of tau2 = 0.

        ``lr_pvalue`` allows for 0 being a boundary. ``informative`` counts the units whose data
        leave anything to chance. ``i2`` sets tau2 against the typical variance of their own
        estimates, with 1/2 added to each count; it needs the data, and one effect a unit.

        If the rows within units are found to vary more than their family says, ``dispersion`` is
        the ratio. Tables fitted with ``baseline=True`` also have ``baseline_correlation``, that of
        odds ratio with overall risk, and its ``baseline_pvalue``.
        """
        fit = self._fit
        lr = np.nan if fit.lr is None else fit.lr
        values = {"tau2": fit.tau2, "tau2_se": fit.tau2_se, "lr": lr}
        values |= {
            "lr_pvalue": chi_square_tail(lr, self._tested_df, True),
            "informative": fit.informative,
        }
        values["i2"] = self._i2_and_q()[0]
        return pd.Series(values | self._more_measures(), name="heterogeneity")

    def _i2_and_q(self) -> tuple[float, float]:
        """As metafor's ``rma.glmm`` has I2, by Higgins and Thompson's typical variance."""
        if not self._has_rows or self._theta_sizes != [1]:
            return np.nan, np.nan
        units = self._effects()
        seen = units.likelihood.informative
        weights, exog = 1 / units.likelihood.variance[seen], units.exog[seen, : len(self.params)]
        leverages = np.sum(np.linalg.qr(exog * np.sqrt(weights)[:, None])[0] ** 2, axis=1)
        df, between = len(exog) - exog.shape[1], self.tau2 * weights @ (1 - leverages)
        return 100 * between / (between + df) if df > 0 else np.nan, np.nan

    @property
    def _tested_df(self) -> int:
        """How many parameters the test of no heterogeneity sets to 0."""
        return max(count_parameters(self._theta_sizes), 1)

    def _more_measures(self) -> dict[str, float]:
        return {}

    def _prior_facts(self) -> dict[str, object]:
        measures = self.heterogeneity()
        facts = {
            "tau2": self.tau2,
            "tau2 std err": measures["tau2_se"],
            "tau": np.sqrt(self.tau2),
            "LR (tau2 = 0)": measures["lr"],
            "Prob (LR)": measures["lr_pvalue"],
            f"Informative {self._wording.units.title()}": self._fit.informative,
        }
        return {name: value for name, value in facts.items() if not np.isnan(value)}
