"""The results of `EBVarianceWLS`."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.deletions import Deletions, WorkingModel, refit_each
from ebglm.core.gaussian.analysis import GaussianAnalysis
from ebglm.core.gaussian.units import GaussianUnits
from ebglm.core.variances.moderation import Moderation
from ebglm.core.variances.prior import Spread
from ebglm.core.variances.replicates import Replicates
from ebglm.design import Design
from ebglm.inference import EBResultsWrapper, Prediction, Summary, Transform, critical_value
from ebglm.inference.contrasts import contrast_df
from ebglm.inference.random_effects import RandomEffectResults
from ebglm.storage import stored
from ebglm.variance import link as linked
from ebglm.variance.data import GroupedData
from ebglm.variance.diagnostics import Significance
from ebglm.variance.fitting import LevelPrior, Regression, VarianceFit
from ebglm.variance.levels import Levels, tau2_method
from ebglm.variance.moderation import PriorResults
from ebglm.variance.notes import levels_note, weights_note
from ebglm.variance.own_means import OwnMeanResults


class EBVarianceWLSResults(PriorResults, OwnMeanResults, RandomEffectResults):
    """A fitted `EBVarianceWLS`, with statsmodels' names for the coefficients and their tests.

    Its units are the groups' true means. If ``between="auto"`` did not choose random levels,
    `shrunken` and its kin fit them, so that limits still allow for levels too small to detect.
    ``llf`` is the log-likelihood of the rows under every method.

    Attributes
    ----------
    estimator : str
        As given to ``fit``.
    ngroups : int
        The number of groups.
    between : bool
        Whether the groups were given random levels.
    tau2 : float
        The variance of those levels; 0 without them.
    own_share : float
        The part of each group's working variance that is its own moderated one, from 0 to 1.
    """

    _title = "Empirical Bayes Variance WLS Results"
    _new_value = "row"
    _fit: VarianceFit

    def __init__(self, model: Any, fit: VarianceFit) -> None:
        super().__init__(model, fit)
        self.estimator, self.ngroups = fit.options.estimator, fit.ngroups
        self.between = fit.tau2 is not None
        self._prior_parameters = 1 + (fit.options.prior_df is None)
        self._prior_parameters += self.between and fit.options.tau2 is None
        self._prior, self._link = fit.prior, fit.options.link
        self.own_share = 1.0 if fit.own_means else fit.guard.share

    @property
    def _sample_size(self) -> int:
        return self.nobs

    @property
    def _tau2_method(self) -> str:
        return tau2_method(self.method)

    @property
    def _group_name(self) -> str:
        return self.model.design.sources.get("groups", "groups")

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
        return self._group_weights[self._design.labels["groups"].codes]

    @property
    def _row_weights(self) -> Floats:
        return 1 / (self.tau2 + 1 / (self.weights * self._design.numbers.get("nobs", 1)))

    @property
    def _group_weights(self) -> Floats:
        spread = self._spread
        if self.estimator == "sample-variance":
            variances = spread.squares / spread.df
        elif self.estimator == "student-t":
            variances = self._prior.moderate(spread.squares, self._replicates.nobs)
        else:
            variances = spread.working(self._prior, self.own_share)
        return 1 / variances

    def lack_of_fit(self) -> Significance:
        """Test whether the groups' means stray from the regression by more than their errors.

        This is the test on which ``between="auto"`` decides.
        """
        if isinstance(test := self._fit.lack_of_fit, str):
            raise ValueError(f"There is no test of lack of fit, because {test}.")
        return test

    @cached_property
    def _levels(self) -> Levels:
        """The model with random levels, which is fitted here if "auto" did not choose it."""
        if self._fit.options.between is False or self.estimator != "iterated":
            raise ValueError(
                'Shrunken levels need the default estimator, and between="auto" or True.'
            )
        if isinstance(levels := self._regression().levels(), str):
            raise ValueError(f"There are no levels to shrink, because {levels}. See group_means().")
        return levels

    @cached_property
    def _analysis(self) -> GaussianAnalysis:
        return self._levels.analysis(self._levels.moderation.prior, self._fit.options.tau2)

    def _level_prior(self) -> LevelPrior:
        if self._fit.levels:
            return self._fit.levels
        fitted = self._analysis.fit(self._tau2_method)
        beliefs = self._analysis.mixture("units", self._analysis.exog.size)
        return LevelPrior(
            fitted.tau2.item(), fitted.params[0, 0], beliefs, self._levels.moderation.rule
        )

    def _unit_index(self, design: Design) -> pd.Index:
        return design.labels["groups"].levels

    def _unit_exog(self, design: Design) -> Floats:
        if self._link is not None:
            raise ValueError(
                "With a link, the groups' levels add to the mean and not to a coefficient. See "
                "shrunken() and deviations()."
            )
        return GroupedData(design).plain.mean_exog

    def _units(self, new: Design | None = None) -> GaussianUnits:
        if new is None:
            own, moderation = self._replicates, self._levels.moderation
            units = self._analysis.units(self._analysis.fit(self._tau2_method), self._tau2_method)
        else:
            data = GroupedData(new)
            own, (units, moderation) = data.replicates, self._new_groups(data)
        widening = partial(moderation.widening, own.nobs)
        offset = own.mean - units.observed
        return replace(units, observed=own.mean[None], offset=offset, widening=widening)

    def _new_groups(self, data: GroupedData) -> tuple[GaussianUnits, Moderation]:
        """New groups' means, with variances from their spread about the fitted regression."""
        prior, groups, own = (
            self._level_prior(),
            data.groups(self._link, self.params),
            data.replicates,
        )
        squares = groups.squares_about(prior.params)
        trend = self._fit.guard.relative_variances(data.plain.mean_exog)
        moderation = Moderation(prior.rule, Spread(squares, own.nobs - 1, squares).about(trend))
        variance = moderation.mean_variances(moderation.prior, own.nobs)[None]
        fitted = np.full((1, 1), prior.tau2), prior.params[None]
        units = GaussianUnits(
            groups.means[-1:], groups.mean_exog, variance, *fitted, lambda _: prior.beliefs
        )
        return units, moderation

    def _own_limits(self, alpha: float) -> tuple[Floats, Floats]:
        table = self.group_means(alpha)
        return table["lower"].to_numpy(), table["upper"].to_numpy()

    def _refit(self, data: GroupedData) -> VarianceFit:
        """A plug-in fit to other data, under the choices that this one made."""
        options = replace(self._fit.options, cov_type="plugin", between=self.between)
        return linked.fit(data, options, self._fit.guard)

    def _has_the_errors_of(self, other: Any) -> bool:
        if not np.array_equal(self.model._data.codes, other.model._data.codes):
            raise ValueError("The two fits must have the same groups. Name them with groups=.")
        return True

    def _restricted_llf(self, restricted: Any) -> float:
        return self._refit(GroupedData(restricted._design, self.model._data.plain)).llf

    def _lr_pvalue(self, statistic: float, constraints: Floats) -> float:
        """The likelihood leaves out effects that vary by group, and the F test does not."""
        if self._fit.guard.effects_vary:
            return float(self.f_test(constraints).pvalue)
        return super()._lr_pvalue(statistic, constraints)

    @cached_property
    def _working(self) -> WorkingModel:
        if self._fit.own_means:
            raise ValueError("Each group has its own coefficient, so none can be left out.")
        groups, own = self.model._data.groups(self._link, self.params), self._replicates
        resid = groups.means[-1] - (groups.mean_exog @ self.params if self._link is None else 0)
        total = self.tau2 + 1 / (own.nobs * self._group_weights)
        root = self._refit(self.model._data).covariance.root
        return WorkingModel(groups.mean_exog, resid, total, self.tau2, self.params, root)

    @cached_property
    def _deletions(self) -> Deletions:
        def without(group: int) -> tuple[float, Floats, Floats]:
            fit = self._refit(self.model._data.without(group))
            return fit.tau2 or 0.0, fit.params, fit.covariance.root

        return refit_each(self._working, without)

    def _bse_at(self, tau2: Floats) -> Floats:
        if self.between:
            return super()._bse_at(tau2)
        return np.tile(np.linalg.norm(self._working.root, axis=1), (len(tau2), 1))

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

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        summary.add_note(levels_note(self._fit))
        if self.estimator == "iterated":
            summary.add_note(weights_note(self._fit))
        if self._fit.options.prior_df is not None:
            summary.add_note("The prior's df were given.")
        elif np.isinf(self.prior_df):
            summary.add_note("The variances differ no more than chance explains, so are pooled.")
        if self._fit.spread is None:
            return
        if self._ties and not self._fit.guard.tied:
            summary.add_note(f"Groups with tied replicates, and so no spread: {self._ties:,}.")
        summary.add_frame("Group variances", self.group_variances(alpha))

    def _fit_without_rows(self) -> VarianceFit:
        fit = replace(super()._fit_without_rows(), spread=None)
        can_shrink = fit.options.between is not False and self.estimator == "iterated"
        if can_shrink and isinstance(fit.lack_of_fit, Significance):
            return replace(fit, levels=self._level_prior())
        return fit


@stored("variance-results")
class EBVarianceWLSResultsWrapper(EBResultsWrapper, wraps=EBVarianceWLSResults):
    """`EBVarianceWLSResults` with the data's labels on its arrays, as ``fit`` returns them."""

    _wrap_attrs: ClassVar = {**EBResultsWrapper._wrap_attrs, "weights": "rows"}
