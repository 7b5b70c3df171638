"""The results of the exact conditional model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.exact.profile import MAX_TAU2, TableProfile
from ebglm.core.exact.quadrature import NO_SPREAD
from ebglm.core.exact.units import Posterior, full_posterior, plugin_posterior
from ebglm.exceptions import check_alpha, check_choice
from ebglm.inference import (
    Covariance,
    EBResults,
    EBResultsWrapper,
    Summary,
    Transform,
    make_table,
)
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
    posterior: Posterior


class EBOddsRatioResults(EBResults):
    """What ``EBOddsRatioRegression.fit`` returns. Every estimate is a log odds ratio."""

    _title = "Empirical Bayes Odds Ratio Regression Results"
    _fit: OddsRatioFit

    def __init__(self, model: Any, fit: OddsRatioFit) -> None:
        super().__init__(model, fit)
        self._prior_parameters = int(fit.lr is not None)

    @cached_property
    def _profile(self) -> TableProfile:
        return self.model._make_profile()

    @property
    def tau2(self) -> float:
        """The variance of the true log odds ratios about the regression."""
        return self._fit.tau2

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

    def tau2_conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """The profile-likelihood interval for tau2. With sparse tables it may reach infinity."""
        check_alpha(alpha)
        return self._profile.interval(int(self.method == "reml"), alpha)

    def profile_loglike(self, tau2: Any) -> Floats:
        """The log-likelihood at given values of tau2; the restricted one for a REML fit."""
        values = np.asarray(tau2, dtype=float)
        if not np.all((values >= 0) & (values <= MAX_TAU2)):
            raise ValueError(f"tau2 must lie between 0 and {MAX_TAU2:g}.")
        curve = self._profile.at(values.ravel()).loglike[int(self.method == "reml")]
        return curve.reshape(values.shape)

    def shrunken(
        self, alpha: float = 0.05, interval: str = "corrected", *, transform: Transform = None
    ) -> pd.DataFrame:
        """Each table's log odds ratio, shrunk toward the regression, with an interval for it.

        Parameters
        ----------
        alpha : float
            One minus the level.
        interval : {"corrected", "plugin"}
            The default integrates over tau2 and the coefficients; "plugin" takes them as known.
            Both are posterior quantiles, so an empty cell gives a lopsided interval.
        transform : callable, optional
            A monotone function for all but ``weight`` and ``std_err``. ``np.exp`` gives odds
            ratios.

        Returns
        -------
        DataFrame
            On the data's index: ``observed`` (with 1/2 added to each cell), ``fitted``, ``weight``
            (the share of the prior variance that the table removes), ``estimate`` (the posterior
            mean at the fitted prior), ``std_err``, ``lower`` and ``upper``.
        """
        check_alpha(alpha)
        check_choice("interval", interval, ("corrected", "plugin"))
        tables, design, fitted = self._profile.tables, self._design, self.fittedvalues
        levels = np.array([alpha / 2, 1 - alpha / 2])
        corrected = interval == "corrected"
        estimate, variance, limits = plugin_posterior(
            tables, fitted, self.tau2, levels[:0] if corrected else levels
        )
        weight = np.clip(1 - variance / self.tau2, 0, 1) if self.tau2 > NO_SPREAD else 0 * variance
        if corrected:
            mean, variance, limits = full_posterior(
                tables, design.exog, self._fit.posterior, levels
            )
            variance = variance + (mean - estimate) ** 2
        columns = {
            "observed": design.endog,
            "fitted": fitted,
            "weight": weight * tables.informative,
            "estimate": estimate,
            "std_err": np.sqrt(variance),
            "lower": np.minimum(limits[:, 0], estimate),
            "upper": np.maximum(limits[:, 1], estimate),
        }
        return make_table(columns, design.index, transform, ("weight", "std_err"))

    def _new_limits(self, exog: Floats, alpha: float) -> tuple[Floats, Floats]:
        if self.cov_type == "corrected":
            return self._fit.posterior.new_units.new_unit_limits(exog, alpha)
        return self._prediction(exog, None).limits_with(self.tau2, alpha)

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
        if len(self.model.endog):
            summary.add_frame("Shrunken estimates", self.shrunken(alpha, transform=transform))
            summary.add_note(
                f"The tables' {100 * (1 - alpha):g}% intervals allow for having estimated "
                f"{'tau2 and ' * estimated}the coefficients. The observed values have 1/2 added "
                "to each cell; the fit does not."
            )


@stored("odds-ratio-results")
class EBOddsRatioResultsWrapper(EBResultsWrapper, wraps=EBOddsRatioResults):
    """`EBOddsRatioResults` with labels on its arrays, as statsmodels returns results."""
