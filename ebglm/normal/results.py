"""The results of the normal empirical Bayes regression."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.core.gaussian import classical as intervals
from ebglm.core.gaussian import tau2 as prior
from ebglm.core.gaussian.analysis import Analysis
from ebglm.core.gaussian.deletion import Deletions, leave_out
from ebglm.core.gaussian.sums import Profile
from ebglm.core.mixture import Mixture
from ebglm.exceptions import check_alpha, check_choice
from ebglm.inference import (
    Covariance,
    EBResults,
    EBResultsWrapper,
    Summary,
    Transform,
    make_table,
)
from ebglm.inference.influence import Influence, influence
from ebglm.inference.posterior import Posterior
from ebglm.normal import checks as robustness
from ebglm.normal.heterogeneity import Heterogeneity, heterogeneity
from ebglm.normal.replicated import VarianceChoice
from ebglm.normal.sampling import doubts
from ebglm.storage import stored

FLAG_BELOW = 0.1  # the adjusted p-value at which the summary names a discordant unit
SUSPECTS = 5  # the number of largest residuals that it tests


@stored("normal-fit")
@dataclass(frozen=True)
class NormalFit:
    """A fit. ``variances`` is None if they are known.

    ``heterogeneity`` and ``new_units`` are worked out when the data that they need are removed.
    """

    method: str
    cov_type: str
    nobs: int
    params: Floats
    covariance: Covariance
    llf: float
    tau2: float
    heterogeneity: Heterogeneity | None = None
    new_units: Mixture | None = None
    variances: VarianceChoice | None = None


class EBNormalResults(EBResults):
    """What ``EBNormalRegression.fit`` returns."""

    _title = "Empirical Bayes Normal Regression Results"
    _prior_parameters = 1
    _fit: NormalFit

    def __init__(self, model: Any, fit: NormalFit) -> None:
        super().__init__(model._under(fit.variances), fit)

    @cached_property
    def _analysis(self) -> Analysis:
        return self.model._analyse()

    @cached_property
    def _fitted(self) -> Profile:
        return self._analysis.sums.at(np.full((1, 1), self.tau2))

    @cached_property
    def _heterogeneity(self) -> Heterogeneity:
        moderated = bool(self.k_constant and self.df_model)
        return self._fit.heterogeneity or heterogeneity(
            self._analysis, self.method, self.tau2, moderated
        )

    @cached_property
    def _deletions(self) -> Deletions:
        return leave_out(self._analysis, self.method, np.arange(self.nobs))

    @property
    def tau2(self) -> float:
        """The variance of the true effects about the regression."""
        return self._fit.tau2

    def heterogeneity(self) -> pd.Series:
        """``tau2`` with its error and 95% Q-profile limits, Cochran's ``q``, and ratios.

        The ratios are ``h2``, and ``i2`` and ``r2`` in percent. ``r2``, the share of tau2 that the
        moderators explain, is NaN if there are none or no constant.
        """
        return pd.Series(dataclasses.asdict(self._heterogeneity), name="heterogeneity")

    def tau2_conf_int(self, alpha: float = 0.05, method: str = "q-profile") -> tuple[float, float]:
        """An interval for tau2.

        "q-profile" is exact under the model, and need not contain the estimate. "profile" inverts
        the likelihood-ratio test, for ML and REML fits.
        """
        check_alpha(alpha)
        check_choice("method", method, ("q-profile", "profile"))
        sums = self._analysis.sums
        if method == "q-profile":
            limits = prior.q_profile_interval(sums, alpha)
        elif self.method in ("ml", "reml"):
            which = prior.ML if self.method == "ml" else prior.REML
            limits = prior.profile_interval(sums, self._analysis.maxima, which, alpha)
        else:
            raise ValueError('A profile interval needs an "ml" or "reml" fit. Use "q-profile".')
        return float(limits[0, 0]), float(limits[0, 1])

    def profile_loglike(self, tau2: Any) -> Floats:
        """The log-likelihood at given values of tau2; the restricted one for a REML fit."""
        values = np.asarray(tau2, dtype=float)
        if not np.all(np.isfinite(values) & (values >= 0)):
            raise ValueError("tau2 must be finite and not negative.")
        sums = self._analysis.sums
        both = prior.loglikes(sums, prior.to_u(sums, np.r_[self.tau2, values.ravel()][None]))
        curve = both[0, prior.REML if self.method == "reml" else prior.ML]
        return (curve[1:] - curve[0] + self.llf).reshape(values.shape)

    def compare_lr_test(self, restricted: "EBNormalResults") -> tuple[float, float, int]:
        """The likelihood-ratio test of a nested ML fit: the statistic, its p-value and its df.

        The chi-square reference rejects too often with few units; `f_test` does not.
        """
        ours, theirs = self._design, restricted._design
        if {self.method, restricted.method} != {"ml"}:
            raise ValueError('A likelihood-ratio test needs two fits with method="ml".')
        if not (
            np.array_equal(ours.endog, theirs.endog)
            and np.allclose(self.model.variance, restricted.model.variance, rtol=1e-12, atol=0)
        ):
            raise ValueError("The two fits must use the same rows. Did a gap drop some from one?")
        df = len(self.params) - len(restricted.params)
        span = np.linalg.qr(ours.exog)[0]
        outside = np.linalg.norm(theirs.exog - span @ (span.T @ theirs.exog), axis=0)
        if df < 1 or (outside > 1e-8 * np.linalg.norm(theirs.exog, axis=0)).any():
            raise ValueError("The restricted fit must be nested in this one, with fewer terms.")
        statistic = max(2 * (self.llf - restricted.llf), 0.0)
        return statistic, float(special.chdtrc(df, statistic)), df

    def shrunken(
        self,
        alpha: float = 0.05,
        interval: str = "corrected",
        *,
        transform: Transform = None,
        limit: str | None = None,
        threshold: float = 2.0,
    ) -> pd.DataFrame:
        """Each unit's estimate, shrunk toward the regression, with an interval for its true effect.

        Parameters
        ----------
        alpha : float
            One minus the level.
        interval : {"corrected", "plugin", "cox", "blup", "prasad-rao", "robust"}
            The default integrates over tau2 and the coefficients. "blup" is metafor's, and
            "prasad-rao" sae's. "robust" holds on average for any prior, and has its own weights.
        transform : callable, optional
            A monotone function such as ``np.exp``, for all but ``weight`` and ``std_err``.
        limit : {"limited-translation", "switch"}, optional
            Shrink less, or not at all, a unit whose standardised residual exceeds ``threshold``.
            The default interval then widens to hold the estimate.
        threshold : float
            See ``limit``.

        Returns
        -------
        DataFrame
            On the data's index: ``observed``, ``fitted``, ``weight`` (on the unit's own
            estimate), ``estimate``, ``std_err``, ``lower`` and ``upper``.
        """
        weights = None
        if limit is not None:
            check_choice("limit", limit, robustness.LIMITS)
            if interval != "corrected" or not threshold > 0:
                raise ValueError('limit= needs interval="corrected" and a positive threshold.')
            weights = robustness.LIMITS[limit](
                self.resid, self.model.variance, self.tau2, threshold
            )
        hartung = self.cov_type == "knapp-hartung"
        table = intervals.shrink(
            self._analysis, self._fitted, self.method, interval, alpha, weights, hartung
        )
        if (replicated := self.model._replicated) and interval == "corrected":
            weight, estimate, _, lower, upper = table[2:, 0]
            lower[:], upper[:] = replicated.moderation.widen(
                estimate, (lower, upper), weight, replicated.nobs, alpha
            )
        return make_table(
            (intervals.COLUMNS, table[:, 0]), self._design.index, transform, intervals.UNTRANSFORMED
        )

    def posterior(self) -> Posterior:
        """The joint posterior of the true effects, for probabilities, draws, ranks, differences."""
        return Posterior(self._analysis, self._design.index.copy())

    def get_influence(self) -> Influence:
        """Refit without each unit in turn. Time grows with the square of the number of units."""
        return influence(self._design, self._analysis, self._fitted, self._deletions)

    def discordant_units(self) -> pd.DataFrame:
        """How far each unit lies from the rest. Time grows with the square of their number.

        ``residual`` is standardised at the fitted prior, which an outlier itself inflates.
        ``deleted_residual`` and ``deleted_pvalue`` come from the fit without the unit, and the
        p-value allows for the error in that fit's tau2. ``adjusted_pvalue`` is Holm's.
        """
        return self._discordance(np.arange(self.nobs), self._deletions)

    @cached_property
    def _scores(self) -> Floats:
        return self.resid / np.sqrt(self.model.variance + self.tau2)

    def _discordance(self, units: Ints, deleted: Deletions) -> pd.DataFrame:
        index = self._design.index[units]
        return robustness.discordance(self._scores[units], deleted, index, self.nobs)

    def edgeworth(
        self,
        skewness: float | None = None,
        kurtosis: float | None = None,
        *,
        error_skewness: float = 0.0,
        error_kurtosis: float = 0.0,
    ) -> pd.DataFrame:
        """How the posterior would move if the prior or the errors were not normal.

        Parameters
        ----------
        skewness, kurtosis : float, optional
            The prior's skewness and excess kurtosis. Given neither, both are estimated from the
            residuals; given one, the other is 0.
        error_skewness, error_kurtosis : float
            Those of each estimate's sampling error.

        Returns
        -------
        DataFrame
            The standardised ``residual``, the plug-in ``normal_mean`` and ``normal_sd``, and the
            corrected ``mean`` and ``sd``. ``attrs`` has the prior's shape and its standard errors.
        """
        return robustness.edgeworth_table(
            self.shrunken(interval="plugin"),
            self.model.variance,
            self.tau2,
            (skewness, kurtosis),
            (error_skewness, error_kurtosis),
        )

    def _new_limits(self, exog: Floats, alpha: float) -> tuple[Floats, Floats]:
        if self.cov_type == "corrected":
            return (self._fit.new_units or self._analysis.new_units()).new_unit_limits(exog, alpha)
        return self._prediction(exog, None).limits_with(self.tau2, alpha)

    def remove_data(self) -> None:
        """Drop everything held by row. Tests, prediction for new rows and the summary remain."""
        new_units = self._fit.new_units or self._analysis.new_units()
        kept: dict[str, Any] = {"heterogeneity": self._heterogeneity, "new_units": new_units}
        self._fit = dataclasses.replace(self._fit, **kept)
        super().remove_data()

    def _prior_facts(self) -> dict[str, Any]:
        measures = self._heterogeneity
        facts = {
            "tau2": self.tau2,
            "tau2 std err": measures.tau2_se,
            "tau2 95% lower": measures.tau2_lower,
            "tau2 95% upper": measures.tau2_upper,
            "tau": np.sqrt(self.tau2),
            "I2 (%)": measures.i2,
            "H2": measures.h2,
            f"Q ({measures.q_df} df)": measures.q,
            "Prob (Q)": measures.q_pvalue,
        }
        return facts if np.isnan(measures.r2) else facts | {"R2 (%)": measures.r2}

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        if self.tau2 == 0:
            summary.add_note("tau2 is 0, its boundary, so every estimate lies on the regression.")
        if self._fit.variances:
            summary.add_note(self._fit.variances.describe())
        if not len(self.model.endog):
            return
        for note in doubts(self._design, self.model.variance, self._scores, self.cov_type):
            summary.add_note(note)
        summary.add_frame("Shrunken estimates", self.shrunken(alpha, transform=transform))
        summary.add_note(
            f"The units' {100 * (1 - alpha):g}% intervals allow for having estimated tau2 and the "
            "coefficients."
            + " With so few units they are the unshrunken ones."
            * (self.df_resid < 3)
        )
        suspects = np.argsort(-np.abs(self._scores))[:SUSPECTS]
        tested = self._discordance(suspects, leave_out(self._analysis, self.method, suspects))
        flagged = tested["adjusted_pvalue"][tested["adjusted_pvalue"] < FLAG_BELOW]
        if len(flagged):
            names = ", ".join(f"unit {label} (p = {p:.2g})" for label, p in flagged.items())
            summary.add_note(
                f"Discordant with the other units, after adjusting for {self.nobs:,} tests: "
                f"{names}. See discordant_units() and shrunken(limit=)."
            )


@stored("normal-results")
class EBNormalResultsWrapper(EBResultsWrapper, wraps=EBNormalResults):
    """`EBNormalResults` with labels on its arrays, as statsmodels returns results."""
