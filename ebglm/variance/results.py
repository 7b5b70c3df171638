"""The results of `EBVarianceWLS` without random levels."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.deletions import WorkingModel, refit_each
from ebglm.core.posterior import UnitPosterior
from ebglm.core.variances.prior import Spread
from ebglm.design import Design
from ebglm.inference import EBModel, EBResultsWrapper, Summary, Transform, critical_value
from ebglm.inference.areas import AreaResults
from ebglm.inference.contrasts import contrast_df
from ebglm.inference.influence import Influence, influence
from ebglm.storage import stored
from ebglm.variance import link as linked
from ebglm.variance.data import GroupedData, group_name
from ebglm.variance.diagnostics import Significance
from ebglm.variance.fitting import VarianceFit
from ebglm.variance.shared import VarianceResults


class EBVarianceWLSResults(VarianceResults):
    """What ``EBVarianceWLS.fit`` returns if the groups have no random levels.

    Start with ``print(res.summary())`` and ``res.group_variances()``. ``tau2`` is 0, and ``llf`` is
    the log-likelihood of the rows under every method. The moderated variances do not maximise it,
    so compare formulas by their tests and not by small gaps in ``aic``.

    Attributes
    ----------
    $regression_attributes $variance_attributes

    $regression_methods $variance_methods
    """

    _title = "Empirical Bayes Variance WLS Results"
    _fit: VarianceFit

    def __init__(self, model: EBModel, fit: VarianceFit) -> None:
        super().__init__(model, fit, fit.options)
        self.ngroups, self.between, self._prior = fit.ngroups, fit.tau2 is not None, fit.prior
        self._prior_parameters = 1 + (fit.options.prior_df is None) + len(self._theta_sizes)
        self.own_share = 1.0 if fit.own_means else fit.guard.share

    @property
    def _spread(self) -> Spread:
        self.model.design.with_rows()  # the spread goes when they do
        return cast(Spread, self._fit.spread)

    @cached_property
    def _own_spread(self) -> Spread:
        return self.model._data.regression(self._options, self._fit.guard, self.params).own_spread

    def _lack_of_fit(self) -> Significance | str:
        return self._fit.lack_of_fit

    @cached_property
    def weights(self) -> Floats:
        """The weight of each row's error: the reciprocal of its group's estimated variance."""
        return self._group_weights[self._design.labels["groups"].codes]

    @property
    def row_weights(self) -> Floats:
        """The weight of each row in the regression: one over its variance about it."""
        return 1 / (self.tau2 + 1 / (self.weights * self._design.numbers.get("nobs", 1)))

    @property
    def _group_weights(self) -> Floats:
        spread = self._spread
        if self.estimator == "sample-variance":
            return spread.df / spread.squares
        if self.estimator == "student-t":
            return 1 / self._prior.moderate(spread.squares, self._replicates.nobs)
        return 1 / spread.working(self._prior, self.own_share)

    # There are no random effects, but files of formats 1 and 2 could fit them on demand.

    @property
    def _effect_names(self) -> dict[str, list[str]]:
        return {group_name(self.model.design): ["Intercept"]}

    @property
    def _theta_sizes(self) -> list[int]:
        return [1] * (self.between and self._known_tau2 is None)

    @cached_property
    def _with_levels(self) -> AreaResults:
        if self._options.between is False or self.estimator != "iterated":
            raise ValueError(
                'Shrunken levels need the default estimator, and between="auto" or True.'
            )
        if isinstance(reason := self._fit.lack_of_fit, str):
            raise ValueError(f"There are no levels to shrink, because {reason}. See group_means().")
        return self.model._with_levels(self._options, self._fit.levels)._results

    def _units(self, new: Design | None = None) -> UnitPosterior:
        return self._with_levels._units(new)

    def _own_limits(self, alpha: float) -> tuple[Floats, Floats]:
        return self._with_levels._own_limits(alpha)

    def _deviations(self, group: str, term: str, new: Design | None) -> UnitPosterior:
        return self._with_levels._deviations(group, term, new)

    def _own_coefficients(self, group: str, new: Design | None) -> Mapping[str, UnitPosterior]:
        return self._with_levels._own_coefficients(group, new)

    def _variance_limits(self, group: str, term: str, alpha: float, method: str | None) -> Floats:
        return self._with_levels._variance_limits(group, term, alpha, method)

    def _profile_loglike(self, tau2: Floats) -> Floats:
        return self._with_levels._profile_loglike(tau2)

    def _predict_areas(self, areas: pd.DataFrame, alpha: float) -> Floats:
        return self._with_levels._predict_areas(areas, alpha)

    # Other fits.

    def _refit(self, data: GroupedData) -> VarianceFit:
        """A plug-in fit to other data, under the choices that this one made."""
        return linked.fit(data, replace(self._options, cov_type="plugin"), self._fit.guard)

    def _restricted_llf(self, restricted: EBResultsWrapper) -> float:
        if self.between:
            return self.llf - self._with_levels.llf + self._with_levels._restricted_llf(restricted)
        self._check_same_groups(restricted)
        return self._refit(GroupedData(restricted._design, self.model._data.plain)).llf

    @cached_property
    def _working(self) -> WorkingModel:
        if self._fit.own_means:
            raise ValueError("Each group has its own coefficient, so none can be left out.")
        groups, own = self.model._data.groups(self._link, self.params), self._replicates
        resid = groups.means[-1] - (groups.mean_exog @ self.params if self._link is None else 0)
        total = self.tau2 + 1 / (own.nobs * self._group_weights)
        return WorkingModel(groups.mean_exog, resid, total, 0.0, self.params, self._plugin_root)

    @property
    def _plugin_root(self) -> Floats:
        return self._refit(self.model._data).covariance.root

    def get_influence(self) -> Influence:
        if self.between:
            return self._with_levels.get_influence()

        def without(group: int) -> tuple[float, Floats, Floats]:
            fit = self._refit(self.model._data.without(group))
            return 0.0, fit.params, fit.covariance.root

        deletions = refit_each(self._working, without)
        return influence(self._working, deletions, self._group_index, self.model.exog_names)

    def _new_limits(self, exog: Floats, alpha: float) -> tuple[Floats, Floats]:
        """For one row of a new group, whose variance is a fresh draw."""
        fit = self._fit
        own = fit.new_variance + fit.prior.scale * (fit.guard.relative_variances(exog) - 1)
        variance = self._mean_error(exog) ** 2 + own
        share = own / variance
        noise = share / fit.new_df + (1 - share) / contrast_df(fit.covariance, exog)
        half = critical_value(alpha, 1 / np.maximum(noise, 1e-15)) * np.sqrt(variance)
        return self._mean(exog) - half, self._mean(exog) + half

    # The summary.

    def _prior_facts(self) -> dict[str, object]:
        fit = self._fit
        flag = "" if fit.converged else "NOT CONVERGED, "
        facts: dict[str, object] = {
            f"{flag}Prior df": self.prior_df,
            "Prior scale": self.prior_scale,
            "No. Groups": self.ngroups,
            "Estimator": self.estimator,
        }
        if self.estimator == "iterated" and not fit.own_means:
            facts["Own spread in weights"] = f"{self.own_share:.0%}"
        if self.between:
            facts["tau2"] = self.tau2
        if isinstance(fit.lack_of_fit, Significance):
            facts["Lack of fit F"] = fit.lack_of_fit.statistic
            facts["Prob (lack of fit)"] = fit.lack_of_fit.pvalue
        return facts | self._link_facts()

    def _levels_note(self) -> str:
        test = self._fit.lack_of_fit
        if isinstance(test, str):
            return f"The groups have no random levels, because {test}."
        used = (
            "Each group has a random level" if self.between else "The groups have no random levels"
        )
        found = f"F({test.df[0]:.1f}, {test.df[1]:.1f}) = {test.statistic:.3g}"
        advice = " Intervals are then too short: the default fit allows for levels."
        doubt = not self.between and test.pvalue < 0.05
        return f"{used}. Lack of fit has {found}, p = {test.pvalue:.3g}.{advice * doubt}"

    def _weights_note(self) -> str:
        if not self._fit.own_means:
            return self._fit.guard.describe(self._options.own_spread)
        if self._fit.guard.share == 1:
            return "Each group's mean has its moderated variance."
        return (
            "Spread goes with level, or groups are tied, so a quiet group's variance is drawn "
            "toward that of the groups near its level."
        )

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        summary.add_note(self._levels_note())
        if self.estimator == "iterated":
            summary.add_note(self._weights_note())
        self._note_prior(summary)
        if self._fit.spread is None:
            return
        if self._ties and not self._fit.guard.tied:
            summary.add_note(f"Groups with tied replicates, and so no spread: {self._ties:,}.")
        summary.add_frame("Group variances", self.group_variances(alpha))

    def _fit_without_rows(self) -> VarianceFit:
        fit = replace(super()._fit_without_rows(), spread=None)
        can_shrink = self._options.between is not False and self.estimator == "iterated"
        if can_shrink and isinstance(fit.lack_of_fit, Significance):
            return replace(fit, levels=self._with_levels._fit_without_rows())
        return fit


@stored("variance-results")
class EBVarianceWLSResultsWrapper(EBResultsWrapper, wraps=EBVarianceWLSResults):
    """`EBVarianceWLSResults` with the data's labels on its arrays, as ``fit`` returns them."""

    _wrap_attrs: ClassVar = {**EBResultsWrapper._wrap_attrs, "weights": "rows"}
