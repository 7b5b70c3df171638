"""The results of `EBVarianceWLS`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.constants import LACK_OF_FIT_LEVEL
from ebglm.core.gaussian.classical import COLUMNS, UNTRANSFORMED, shrink
from ebglm.core.variances.guard import guard_estimates
from ebglm.core.variances.moderation import Moderation, Noise, moderate
from ebglm.core.variances.prior import Spread
from ebglm.design import check_finite, to_numbers
from ebglm.exceptions import check_alpha, check_choice
from ebglm.inference import (
    EBResults,
    EBResultsWrapper,
    Prediction,
    Summary,
    Transform,
    critical_value,
    make_table,
)
from ebglm.inference.contrasts import contrast_df
from ebglm.storage import stored
from ebglm.variance import means
from ebglm.variance.diagnostics import Significance
from ebglm.variance.fitting import Regression, VarianceFit
from ebglm.variance.groups import Replicates
from ebglm.variance.levels import tau2_method
from ebglm.variance.moderation import PriorResults, warn_of_ties
from ebglm.variance.moments import LIKELIHOODS, estimate_prior

NOT_CONVERGED = "The fit did not converge, so its estimates and intervals are not to be trusted."


class EBVarianceWLSResults(PriorResults, EBResults):
    """A fitted `EBVarianceWLS`, with statsmodels' names for the coefficients and their tests.

    Attributes
    ----------
    estimator : str
        As given to ``fit``.
    ngroups : int
        The number of groups.
    converged : bool
        If False, ``fit`` has warned, and the summary says so.
    between : bool
        Whether the groups were given random levels.
    tau2 : float
        The variance of those levels; 0 without them.
    own_share : float
        The part of each group's working variance that is its own moderated one, from 0 to 1.
    """

    _title = "Empirical Bayes Variance WLS Results"
    _fit: VarianceFit

    def __init__(self, model: Any, fit: VarianceFit) -> None:
        super().__init__(model, fit)
        self.estimator, self.ngroups = fit.options.estimator, fit.ngroups
        self.converged, self.between = fit.converged, fit.tau2 is not None
        self.tau2, self._prior_parameters = fit.tau2 or 0.0, 2 + self.between
        self._prior, self._link = fit.prior, fit.options.link
        self.own_share = 1.0 if fit.own_means else fit.guard.share

    @property
    def llf(self) -> float:
        """The log-likelihood of the rows at the estimates, under every method."""
        return self._fit.llf

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting rows."""
        return self.aic + (np.log(self.nobs) - 2) * (len(self.params) + self._prior_parameters)

    @property
    def _group_index(self) -> pd.Index:
        return self._design.labels["groups"].levels

    @property
    def _spread(self) -> Spread:
        self.model.design.with_rows()  # the spread goes when they do
        return cast(Spread, self._fit.spread)

    @property
    def _replicates(self) -> Replicates:
        return self.model._data.replicates

    @property
    def _group_nobs(self) -> Any:
        return self._replicates.nobs.astype(int)

    @property
    def _ties(self) -> int:
        return int(self._spread.tied.sum())

    def _regression(self) -> Regression:
        """The linear model at the fit, for what the stored record does not hold."""
        return self.model._data.regression(self._fit.options, self._fit.guard, self.params)

    @cached_property
    def _own_spread(self) -> Spread:
        return self._regression().own_spread

    @cached_property
    def weights(self) -> Floats:
        """The weight of each row's error: the reciprocal of its group's estimated variance."""
        spread = self._spread
        if self.estimator == "sample-variance":
            variances = spread.squares / spread.df
        elif self.estimator == "student-t":
            variances = self._prior.moderate(spread.squares, self._replicates.nobs)
        else:
            variances = spread.working(self._prior, self.own_share)
        return 1 / variances[self._design.labels["groups"].codes]

    def lack_of_fit(self) -> Significance:
        """Test whether the groups' means stray from the regression by more than their errors.

        This is the test on which ``between="auto"`` decides.
        """
        if isinstance(test := self._fit.lack_of_fit, str):
            raise ValueError(f"There is no test of lack of fit, because {test}.")
        return test

    def shrunken(
        self, alpha: float = 0.05, interval: str = "corrected", transform: Transform = None
    ) -> pd.DataFrame:
        """Each group's true mean, shrunk toward the regression, under random levels.

        If ``between="auto"`` did not choose them, they are fitted here, so that the limits still
        allow for levels too small to detect.

        Parameters
        ----------
        alpha : float
            One less the coverage.
        interval : {"corrected", "plugin", "cox", "blup", "prasad-rao", "robust"}
            As for `EBNormalRegression`. "robust" needs covariates that are constant in groups.
        transform : callable, optional
            Applied to estimates and limits.

        Returns
        -------
        DataFrame
            By group: ``observed``, ``fitted``, ``weight`` (on the group's own mean),
            ``estimate``, ``std_err``, ``lower`` and ``upper``.
        """
        if self._fit.options.between is False or self.estimator != "iterated":
            raise ValueError('shrunken() needs the default estimator, and between="auto" or True.')
        regression = self._regression()
        if isinstance(levels := regression.levels(), str):
            raise ValueError(f"There are no levels to shrink, because {levels}. See group_means().")
        if interval == "robust" and regression.groups.varying:
            raise ValueError('interval="robust" needs covariates that are constant within groups.')
        method, k = tau2_method(self.method), self.ngroups
        analysis = levels.analysis(levels.moderation.prior)
        table = shrink(analysis, analysis.fit(method), method, interval, alpha)[:, 0, :k]
        if interval == "corrected":
            weight, estimate = table[COLUMNS.index("weight")], table[COLUMNS.index("estimate")]
            nobs = self._replicates.nobs
            table[-2:] = levels.moderation.widen(estimate, table[-2:], weight, nobs, alpha)
        offset = self._replicates.mean - analysis.endog[0, :k]
        columns = {
            name: values if name in UNTRANSFORMED else values + offset
            for name, values in zip(COLUMNS, table, strict=True)
        }
        return make_table(columns, self._group_index, transform, UNTRANSFORMED)

    @cached_property
    def _own_means(self) -> Moderation:
        """The model in which each group has its own mean."""
        spread, method = self._replicates.spread(), self.method
        if not self._ties:  # or the fit has said so
            warn_of_ties(int(self._replicates.tied.sum()), method)
        return moderate(
            spread, method, None if method in LIKELIHOODS else estimate_prior(spread, method)
        )

    @cached_property
    def _own_mean_noise(self) -> Noise:
        guard = guard_estimates(
            self._fit.options.own_spread, self._replicates.mean, self._own_means.spread
        )
        return means.own_mean_noise(self._own_means, self._replicates, guard)

    def group_means(
        self, alpha: float = 0.05, interval: str = "corrected", transform: Transform = None
    ) -> pd.DataFrame:
        """Each group's own mean, with limits from its moderated variance.

        The variances come from the spread about each group's own mean, whatever the formula.

        Parameters
        ----------
        alpha : float
            One less the coverage.
        interval : {"corrected", "plugin", "cox"}
            Allow for having estimated the prior; treat it as known; or allow, to second order,
            for having estimated its scale from the other groups.
        transform : callable, optional
            Applied to estimates and limits.

        Returns
        -------
        DataFrame
            By group: ``estimate``, ``std_err``, ``df``, ``lower`` and ``upper``.
        """
        check_choice("interval", interval, ("corrected", "plugin", "cox"))
        own, solution = self._replicates, self._own_means
        prior, spread = solution.prior, solution.spread
        variances, df = prior.moderate(spread.squares, spread.df), prior.df + spread.df
        if interval == "corrected":
            noise = self._own_mean_noise
            variances, df = noise.variances, noise.df
        if interval == "cox":
            variances, critical = means.cox_interval(spread, prior, alpha)
        else:
            critical = critical_value(alpha, df)
        std_err = np.sqrt(variances / own.nobs)
        half = critical * std_err
        columns = {"estimate": own.mean, "std_err": std_err, "df": df,
                   "lower": own.mean - half, "upper": own.mean + half}  # fmt: skip
        return make_table(columns, self._group_index, transform, ("std_err", "df"))

    def mean_contrast(
        self, weights: Any, alpha: float = 0.05, interval: str = "corrected"
    ) -> pd.DataFrame:
        """Weighted sums of the groups' own means, with limits and tests against zero.

        Parameters
        ----------
        weights : mapping, Series, DataFrame or array_like
            One contrast as ``{group: weight}``, or a frame with a row for each contrast and groups
            as columns. Groups left out get no weight. An array has a column for every group.
        alpha : float
            One less the coverage.
        interval : {"corrected", "cumulants"}
            The rule of `group_means`, or Mariotto's t with matched cumulants, which treats the
            prior as known. Where that t does not exist, the exact law is used and ``df`` is NaN.

        Returns
        -------
        DataFrame
            By contrast: ``estimate``, ``std_err``, ``df``, ``pvalue``, ``lower`` and ``upper``.
        """
        check_alpha(alpha)
        check_choice("interval", interval, ("corrected", "cumulants"))
        matrix, index = _contrast_matrix(weights, self._group_index)
        own, solution = self._replicates, self._own_means
        estimate = matrix @ own.mean
        if interval == "corrected":
            noise = self._own_mean_noise
            terms = matrix**2 * (noise.variances / own.nobs)
            std_err = np.sqrt(terms.sum(axis=1))
            df = noise.df_of(terms / terms.sum(axis=1, keepdims=True))
            pvalue = 2 * special.stdtr(df, -np.abs(estimate) / std_err)
            half = critical_value(alpha, df) * std_err
        else:
            prior, spread = solution.prior, solution.spread
            terms = matrix**2 * (prior.moderate(spread.squares, spread.df) / own.nobs)
            std_err, df, pvalue, half = np.transpose([
                means.cumulant_interval(value, row[row > 0], prior.df + spread.df[row > 0], alpha)
                for value, row in zip(estimate, terms, strict=True)
            ])  # fmt: skip
        columns = {"estimate": estimate, "std_err": std_err, "df": df, "pvalue": pvalue,
                   "lower": estimate - half, "upper": estimate + half}  # fmt: skip
        return make_table(columns, index)

    def _mean(self, exog: Floats) -> Floats:
        linear = exog @ self.params
        return linear if self._link is None else self._link.inverse(linear)

    def _prediction(self, exog: Floats, index: pd.Index | None) -> Prediction:
        linear, link = super()._prediction(exog, index), self._link
        if link is None:
            return linear

        def limits(alpha: float) -> tuple[Floats, Floats]:
            ends = link.inverse(linear.conf_int(alpha=alpha))
            return ends.min(axis=1), ends.max(axis=1)

        mean, std_err = self._mean(exog), self._mean_error(exog)
        return replace(linear, predicted_mean=mean, se_mean=std_err, _mean_limits=limits)

    def _mean_error(self, exog: Floats) -> Floats:
        slope = 1 if self._link is None else np.abs(self._link.inverse_deriv(exog @ self.params))
        return self._fit.covariance.std_err(exog) * slope

    def _new_limits(self, exog: Floats, alpha: float) -> tuple[Floats, Floats]:
        """For one row of a new group, whose variance and level are fresh draws."""
        fit = self._fit
        own = fit.new_variance + fit.prior.scale * (fit.guard.relative_variances(exog) - 1)
        variance = self._mean_error(exog) ** 2 + own
        share = own / variance
        noise = share / fit.new_df + (1 - share) / contrast_df(fit.covariance, exog)
        half = critical_value(alpha, 1 / np.maximum(noise, 1e-15)) * np.sqrt(variance)
        return self._mean(exog) - half, self._mean(exog) + half

    def _prior_facts(self) -> dict[str, Any]:
        fit = self._fit
        flag = "" if fit.converged else "NOT CONVERGED, "
        facts = {
            f"{flag}Prior df": self.prior_df,
            "Prior scale": self.prior_scale,
            "No. Groups": self.ngroups,
            "Estimator": self.estimator,
            "Random levels": "yes" if self.between else "no",
        }
        if self.estimator == "iterated" and not fit.own_means:
            facts["Own spread in weights"] = f"{self.own_share:.0%}"
        if self.between:
            facts["tau2"] = self.tau2
        if isinstance(fit.lack_of_fit, Significance):
            facts["Lack of fit F"] = fit.lack_of_fit.statistic
            facts["Prob (lack of fit)"] = fit.lack_of_fit.pvalue
        if self._link is not None:
            facts["Link"] = type(self._link).__name__
        return facts

    def _levels_note(self) -> str:
        test, asked = self._fit.lack_of_fit, self._fit.options.between
        if isinstance(test, str):
            return f"The groups have no random levels, because {test}."
        used = (
            "Each group has a random level" if self.between else "The groups have no random levels"
        )
        found = (
            f"F({test.df[0]:.1f}, {test.df[1]:.1f}) = {test.statistic:.3g}, p = {test.pvalue:.3g}"
        )
        if asked == "auto" and self.estimator == "iterated":
            side = "below" if test.pvalue < LACK_OF_FIT_LEVEL else "not below"
            cost = (
                " Terms that are constant within groups are then tested on the groups' df, not the "
                "rows'. If the design rules out such levels, use between=False."
            ) * self.between
            reason = f"lack of fit has {found}, which is {side} {LACK_OF_FIT_LEVEL}"
            if self.between and side != "below":
                reason = f"effects vary by group, although {reason}"
            return f"{used}, because {reason}.{cost}"
        doubt = not self.between and test.pvalue < 0.05
        advice = " Intervals are then too short: the default fit allows for levels." * doubt
        return f"{used}, as asked. Lack of fit has {found}.{advice}"

    def _weights_note(self) -> str:
        guard, own_spread = self._fit.guard, self._fit.options.own_spread
        if not self._fit.own_means:
            return guard.describe(own_spread)
        if guard.share == 1:
            return "Each group's mean has its moderated variance."
        return (
            "Spread goes with level, or groups are tied, so a quiet group's variance is drawn "
            "toward that of the groups near its level."
        )

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        if not self.converged:
            summary.add_note(NOT_CONVERGED)
        summary.add_note(self._levels_note())
        if self.estimator == "iterated":
            summary.add_note(self._weights_note())
        if np.isinf(self.prior_df):
            summary.add_note("The variances differ no more than chance explains, so are pooled.")
        if self._fit.spread is None:
            return
        if self._ties and not self._fit.guard.tied:
            summary.add_note(f"Groups with tied replicates, and so no spread: {self._ties:,}.")
        summary.add_frame("Group variances", self.group_variances(alpha))

    def remove_data(self) -> None:
        """Drop everything held by row or by group. Tests, prediction and the summary remain."""
        self._fit = replace(self._fit, spread=None)
        super().remove_data()


def _contrast_matrix(weights: Any, groups: pd.Index) -> tuple[Floats, pd.Index | None]:
    """Contrasts with a column for every group, and their labels."""
    if isinstance(weights, Mapping):
        weights = pd.Series(weights, name=0)
    if isinstance(weights, pd.Series):
        weights = weights.to_frame().T
    index = None
    if isinstance(weights, pd.DataFrame):
        if not (groups.is_unique and weights.columns.is_unique):
            raise ValueError("Some group labels repeat. Give the weights as an array.")
        if unknown := weights.columns[~weights.columns.isin(groups)].tolist():
            raise ValueError(
                f"There are no groups {unknown[:5]}; the first are {groups[:5].tolist()}."
            )
        index, weights = weights.index, weights.reindex(columns=groups).fillna(0)
    table = np.atleast_2d(weights)
    if table.ndim != 2 or table.shape[1] != len(groups) or not len(table):
        raise ValueError(f"weights needs {len(groups):,} columns, one for each group.")
    matrix = np.array([to_numbers(row, "weights", groups) for row in table])
    check_finite(matrix.T, "weights", groups)
    if not (np.abs(matrix).sum(axis=1) > 0).all():
        raise ValueError("Every contrast needs a weight other than zero, and no missing weights.")
    return matrix, index


@stored("variance-results")
class EBVarianceWLSResultsWrapper(EBResultsWrapper, wraps=EBVarianceWLSResults):
    """`EBVarianceWLSResults` with the data's labels on its arrays, as ``fit`` returns them."""

    _wrap_attrs: ClassVar = {**EBResultsWrapper._wrap_attrs, "weights": "rows"}
