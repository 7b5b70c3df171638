"""The results of the normal empirical Bayes regression."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.deletions import Deletions, WorkingModel
from ebglm.core.flexible.base import NormalStage
from ebglm.core.gaussian.analysis import GaussianAnalysis
from ebglm.core.gaussian.deletion import leave_out
from ebglm.core.gaussian.regression import WeightedFit
from ebglm.core.gaussian.units import GaussianUnits
from ebglm.core.mixture import Beliefs
from ebglm.design import Array, Design, Frame
from ebglm.design.known import SamplingCovariance
from ebglm.exceptions import check_choice
from ebglm.inference import Covariance, EBResultsWrapper, Summary, Transform
from ebglm.inference.pooling import MEASURES
from ebglm.normal import checks
from ebglm.normal.earlier_prior import EarlierPrior
from ebglm.normal.heterogeneity import Heterogeneity, heterogeneity, i2_and_q
from ebglm.normal.priors import PriorChoice
from ebglm.normal.replicated import Replicated, VarianceChoice, errors_of
from ebglm.normal.review import MissingStudyResults
from ebglm.normal.sampling import doubts
from ebglm.normal.shared import KnownErrorsResults
from ebglm.storage import stored

FLAG_BELOW = 0.1  # the adjusted p-value at which the summary names a discordant unit
SUSPECTS = 5  # the number of largest residuals that it tests


@stored("normal-fit")
@dataclass(frozen=True)
class NormalFit:
    """A fit. ``variances`` is None if they are known.

    ``heterogeneity`` and ``beliefs`` are worked out when the data that they need are removed, and
    the ``choice`` of prior when the fit is stored.
    """

    method: str
    cov_type: str
    nobs: int
    params: Floats
    covariance: Covariance
    llf: float
    tau2: float
    heterogeneity: Heterogeneity | None = None
    beliefs: Beliefs | None = None
    tau2_given: bool = False
    variances: VarianceChoice | None = None
    prior: str = "normal"
    choice: PriorChoice | EarlierPrior | None = None

    converged = True  # every search is bracketed


class EBNormalResults(MissingStudyResults, KnownErrorsResults):
    """What ``EBNormalRegression.fit`` returns: the regression, its prior, and the shrunken units.

    Start with ``print(res.summary())`` and ``res.shrunken()``.

    Attributes
    ----------
    $regression_attributes

    $regression_methods
    For this model
        `heterogeneity`, `prior_shape`, `prior_density`, `discordant_units`, `edgeworth`,
        `trim_and_fill`, `selection_model`
    """

    _title = "Empirical Bayes Normal Regression Results"
    _fit: NormalFit

    def __init__(self, model: Any, fit: NormalFit) -> None:
        self._variance_choice = fit.variances
        super().__init__(model._under(fit.variances), fit)
        self._prior_parameters = int(not fit.tau2_given)

    @property
    def _known_tau2(self) -> float | None:
        return self.tau2 if self._fit.tau2_given else None

    @cached_property
    def _analysis(self) -> GaussianAnalysis:
        return self.model._analyse(self._known_tau2)

    @cached_property
    def _fitted(self) -> WeightedFit:
        return self._analysis.sums.at(np.full((1, 1), self.tau2))

    @cached_property
    def _heterogeneity(self) -> Heterogeneity:
        moderated = bool(self.k_constant and self.df_model)
        return self._fit.heterogeneity or heterogeneity(
            self._analysis, self.method, self.tau2, moderated
        )

    @cached_property
    def _deletions(self) -> Deletions:
        return self._leave_out(np.arange(self.nobs))

    def _leave_out(self, units: Ints) -> Deletions:
        errors = errors_of(self._design, self.model.variance, self.model._replicated)
        return leave_out(self._analysis, self.method, units, errors.nodes())

    @cached_property
    def _working(self) -> WorkingModel:
        total, root = self.model.variance + self.tau2, self._fitted.root[0, 0]
        return WorkingModel(self._design.exog, self.resid, total, self.tau2, self.params, root)

    def _normal_units(self, new: Design | None) -> tuple[GaussianUnits, Replicated | None]:
        if new is None:
            replicated, hartung = self.model._replicated, self.cov_type == "knapp-hartung"
            units = self._analysis.units(self._fitted, self.method, hartung)
        elif new.covariance and not new.covariance.is_diagonal:
            raise ValueError(
                "The fitted rows' errors were independent, and the new ones are correlated. Fit "
                "them together."
            )
        else:
            variance, replicated = self._errors_in(new)
            prior, mixture = (
                (np.full((1, 1), self.tau2), self.params[None]),
                self._beliefs_for_scoring(),
            )
            units = GaussianUnits(
                new.endog[None], new.exog, variance[None], *prior, lambda _: mixture
            )
        units.widening = replicated.widening if replicated else None
        return units, replicated

    def _stage(self, new: Design | None = None) -> NormalStage:
        units, replicated = self._normal_units(new)
        return NormalStage.of(units, errors_of(new or self._design, units.variance[0], replicated))

    def heterogeneity(self) -> pd.Series:
        """``tau2`` with its error and 95% Q-profile limits, Cochran's ``q``, and ratios.

        The ratios are ``h2``, and in percent ``r2`` and ``i2`` with its limits. ``r2``, the share
        of tau2 that the moderators explain, is NaN if there are none or no constant.

        References
        ----------
        Higgins and Thompson (2002), Statistics in Medicine 21, 1539-1558.
        """
        return pd.Series(dataclasses.asdict(self._heterogeneity), name="heterogeneity")

    def _i2_and_q(self) -> tuple[float, float]:
        return i2_and_q(self._analysis, self.tau2)

    def _measure(self, rows: Ints, place: int) -> dict[str, float]:
        """One study is its own mean, with no heterogeneity unless that is known."""
        if len(rows) > 1 or self.df_model:
            return super()._measure(rows, place)
        tau2, (row,) = self._known_tau2 or 0.0, rows
        own = self._design.endog[row], np.sqrt(self.model.variance[row] + tau2)
        return dict(zip(MEASURES, (1, *own, np.inf, tau2, 0, 0), strict=True))

    def shrunken(
        self,
        alpha: float = 0.05,
        interval: str = "corrected",
        transform: Transform = None,
        *,
        data: Frame | None = None,
        covariance: SamplingCovariance | Array | None = None,
        limit: str | None = None,
        threshold: float = 2.0,
    ) -> pd.DataFrame:
        """Each unit's estimate, shrunk toward the regression, with an interval for its true effect.

        The default limits allow for a larger tau2 than the fitted one, so they lean toward
        ``observed``. Under the mixture prior ``estimate`` need not lie between that and ``fitted``,
        and a limit can be exactly 0. Every other ``interval`` is the normal prior's.

        Parameters
        ----------
        $alpha $interval $transform $scored $scored_covariance
        limit : {"limited-translation", "switch"}, optional
            Shrink less, or not at all, a unit whose standardised residual exceeds ``threshold``.
            The prior is then the normal one, and its interval widens to hold the estimate.
        threshold : float
            The standardised residual past which ``limit`` applies.

        Returns
        -------
        $shrunken_table

        References
        ----------
        $Mariotto

        Armstrong, Kolesár and Plagborg-Møller (2022), Econometrica 90, 2567-2602.
        """
        new = self._read(data, covariance)
        if limit is None and interval == "corrected":
            return self._shrunken(self._units(new), alpha, interval, transform, new)
        units = self._normal_units(new)[0]
        if limit is not None:
            check_choice("limit", limit, checks.LIMITS)
            if interval != "corrected" or not threshold > 0:
                raise ValueError('limit= needs interval="corrected" and a positive threshold.')
            resid = units.observed - units.fitted
            units.weight = checks.LIMITS[limit](resid, units.variance, self.tau2, threshold)
        return self._shrunken(units, alpha, interval, transform, new)

    def discordant_units(self) -> pd.DataFrame:
        """How far each unit lies from the rest.

        ``residual`` is standardised at the fitted prior, which an outlier itself inflates.
        ``deleted_residual`` and ``deleted_pvalue`` come from the fit without the unit, and the
        p-value allows for the error in that fit's tau2. ``adjusted_pvalue`` is Holm's.

        A discordant unit may have an unusual true effect or a wrong standard error; this cannot
        tell which.

        Under the normal prior, `summary` tests the five largest residuals, and names a unit whose
        adjusted p-value is below 0.1.
        """
        return self._discordance(np.arange(self.nobs), self._deletions)

    @cached_property
    def _scores(self) -> Floats:
        return self.resid / np.sqrt(self.model.variance + self.tau2)

    def _discordance(self, units: Ints, deleted: Deletions) -> pd.DataFrame:
        index = self._design.index[units]
        return checks.discordance(self._scores[units], deleted, index, self.nobs)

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

        References
        ----------
        $Mariotto
        """
        return checks.edgeworth_table(
            self.shrunken(interval="plugin"),
            self.model.variance,
            self.tau2,
            (skewness, kurtosis),
            (error_skewness, error_kurtosis),
        )

    def _fit_without_rows(self) -> NormalFit:
        kept: dict[str, object] = {"heterogeneity": self._heterogeneity, "beliefs": self._beliefs()}
        kept["choice"] = self._choice_with_prior
        return dataclasses.replace(super()._fit_without_rows(), **kept)

    def _prior_facts(self) -> dict[str, object]:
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
        reshaped = bool(self._choice and self._choice.share)
        if self._choice:
            summary.add_note(self._choice.describe())
        if not reshaped:
            self._add_variances(summary, alpha)
        if self._fit.variances:
            summary.add_note(self._fit.variances.describe())
        if not self._has_rows:
            return
        self._note_restricted(summary)
        for note in doubts(self._design, self.model.variance, self._scores, self.cov_type):
            summary.add_note(note)
        unshrunken = self.df_resid < 3 and not self._fit.tau2_given
        self._add_units(
            summary,
            alpha,
            transform,
            " With so few units they are the unshrunken ones, widened to hold the estimate."
            * unshrunken,
        )
        if not reshaped:
            self._note_discordance(summary)

    def _note_restricted(self, summary: Summary) -> None:
        if self.method != "ml" or self._fit.tau2_given:
            return
        restricted = self._analysis.fit("reml").tau2.item()
        if restricted > 2 * self.tau2 + 0.1 * np.median(self.model.variance):
            summary.add_note(
                f'tau2 is {restricted:.3g} by method="reml", which allows for having fitted the '
                "coefficients. Report that one, with its I2."
            )

    def _note_discordance(self, summary: Summary) -> None:
        suspects = np.argsort(-np.abs(self._scores))[:SUSPECTS]
        tested = self._discordance(suspects, self._leave_out(suspects))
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
