"""The results of `EBVarianceWLS` with random levels or terms."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.gaussian.analysis import GaussianAnalysis
from ebglm.core.multilevel.likelihood import MixedLikelihood, t_inflation
from ebglm.core.multilevel.terms import Coordinates
from ebglm.core.multilevel.units import MixedUnits
from ebglm.core.posterior import UnitPosterior
from ebglm.core.variances.moderation import Moderation
from ebglm.core.variances.prior import Prior, Spread
from ebglm.design import Array, Design, Frame, Labels, RandomTerm, grouping
from ebglm.design.structures import Markov
from ebglm.exceptions import warn
from ebglm.inference import EBModel, EBResultsWrapper, Summary, Transform, critical_value
from ebglm.inference.multilevel.fitting import Fitting, MixedFit
from ebglm.inference.multilevel.problem import Problem, effects_of
from ebglm.inference.multilevel.serial import SerialResults
from ebglm.inference.multilevel.targets import Solved
from ebglm.storage import stored
from ebglm.variance.data import GroupedData
from ebglm.variance.diagnostics import Significance
from ebglm.variance.fitting import Options
from ebglm.variance.levels import MeansProblem, has_one_level, linearised, tangent_design, terms_of
from ebglm.variance.moderated_errors import ModeratedErrors
from ebglm.variance.moderation import warn_of_ties
from ebglm.variance.multilevel import (
    LEAST_ERROR,
    ModeratedProblem,
    by_means,
    errors_in_theta,
    fit_levels,
    fit_under,
    likelihood_under,
)
from ebglm.variance.residuals import Residuals
from ebglm.variance.results import EBVarianceWLSResultsWrapper
from ebglm.variance.shared import VarianceResults


class EBVarianceMultilevelResults(VarianceResults, SerialResults):
    """What ``EBVarianceWLS.fit`` returns for random levels or terms.

    Start with ``print(res.summary())``. The units of `shrunken` are the groups' true means; its
    intervals "cox", "prasad-rao" and "robust" need covariates that are constant in groups, and no
    link. Predictions hold the level of a fitted group if ``groups=`` or a term named it.

    Under any method but "ml", ``llf`` is the restricted likelihood. With infinite ``prior_df`` it
    is lme4's, and ``prior_scale`` is the residual variance.

    Attributes
    ----------
    $regression_attributes $variance_attributes

    $regression_methods $variance_methods
    Correlated groups, and ``spread=``
        `structure_parameters`
    """

    _title = "Empirical Bayes Variance WLS Results"

    def __init__(self, model: EBModel, fit: MixedFit) -> None:
        self._errors: ModeratedErrors = fit.errors
        super().__init__(model, fit, self._errors.options)
        rule, square = self._errors.rule, fit.coordinates.unit**2
        self._tau2_has_spread = errors_in_theta(model.design, self._errors)
        self._fixed_error = LEAST_ERROR if self._tau2_has_spread else 1.0
        pooled = square * fit.top.scale[0] * (self._fixed_error + fit.top.tau2[0])
        self._prior = rule.prior if rule else Prior(np.inf, pooled * model.design.typical_weight)
        options, self._kept_processes = self._errors.options, self._errors.serial
        self._trusts_model = options.trusts_model or bool(options.link) or self.cov_type == "plugin"
        self._borrowed_df = rule.adjusted.df if rule else np.inf
        self.ngroups, self.own_share = self._errors.ngroups, rule.share if rule else 0.0
        self._prior_parameters += 1 + (rule is not None and self._options.prior_df is None)
        self._prior_parameters += np.size(self._errors.slopes) * (self._errors.slopes is not None)

    @classmethod
    def _fit_to(cls, model: EBModel, options: Options) -> "EBVarianceMultilevelResultsWrapper":
        """The results as ``fit`` returns them."""
        found, converged = fit_levels(model._data, options)
        fit = found.record()
        wrapped = cls._of(model, found.fitting, replace(fit, converged=fit.converged and converged))
        if options.link is not None:  # the last step's were linearised just short of the estimate
            del wrapped._results._problem, wrapped._results._likelihood
        elif found.moderation:
            wrapped._results._spread = found.moderation.spread
        warn_of_ties(wrapped._results._ties if found.moderation else 0, options.method)
        return wrapped

    # The model as the solver has it.

    @cached_property
    def _terms(self) -> tuple[RandomTerm, ...]:
        return terms_of(self.model.design)

    @property
    def _theta_sizes(self) -> list[int]:
        return super()._theta_sizes[self._known_tau2 is not None :]

    def _problem_of(self, design: Design) -> Problem:
        data = self.model._data if design is self.model.design else GroupedData(design)
        return self._problem_in(data, self._fit.coordinates, self.params)

    def _problem_in(self, data: GroupedData, coordinates: Coordinates, params: Floats) -> Problem:
        if not has_one_level(data.design):
            design = tangent_design(data.design, self._link, params)
            return Problem.of(replace(design, random=terms_of(design)), coordinates=coordinates)
        start = None if self._link is None else params
        return MeansProblem.of_groups(data, data.groups(self._link, start), coordinates, start)

    def _linearised(self, exog: Floats) -> tuple[Floats, Floats | float]:
        return (exog, 0.0) if self._link is None else linearised(exog, self._link, self.params)

    def _group_labels(self, group: str, design: Design) -> pd.Index:
        return next(term.groups.levels for term in terms_of(design) if term.name == group)

    def _rows_of(self, data: Any, transform: bool) -> tuple[Floats, Any, tuple[RandomTerm, ...]]:
        design = self.model.design
        if design.random:
            return super()._rows_of(data, transform)
        (exog, index), (term,) = self._new_rows(data, transform), self._terms
        term = term.ungrouped(np.ones((len(exog), 1)))
        if (
            codes := self._known_groups(data if transform or data is None else False, len(exog))
        ).max(initial=-1) >= 0:
            term = replace(term, groups=Labels(codes, self._group_index))
        return exog, index, (term,)

    def _known_groups(self, data: Frame | Array | None, rows: int) -> Ints:
        """The fitted group of each row to be predicted, or -1; see `_new_errors` for ``data``.

        Groups count as new if nothing named them, or if they are only values of the covariates and
        no levels were asked for.
        """
        design, unknown = self.model.design, np.full(rows, -1)
        named = design.keywords.get("groups")
        if named and design.coding and not design.random and self._options.between == "auto":
            covariates = {name for names in design.coding.variables.values() for name in names}
            named = None if named.columns and covariates >= set(named.columns) else named
        if data is False or not (named or design.random):
            return unknown
        if data is None:
            return self._design.labels["groups"].codes
        frame = design.new_frame(data) if design.coding else pd.DataFrame()
        if named is None:
            own = design.random[0].on(frame, grouped=False).subjects
        elif (spec := named.among(frame)) is None:
            if not named.columns and design.coding:
                warn(
                    "groups= was given as values, so these rows count as those of new groups. For "
                    f"the fitted groups' levels, put their labels in a column {named.stand_in!r}."
                )
            return unknown
        else:
            own = grouping(frame, spec, "groups")
        if self._has_rows:
            return own.among(self._group_index)
        if not design.random:
            warn("The groups' levels went with remove_data(), so every group counts as a new one.")
        return unknown

    # The errors' variances.

    @property
    def _slopes_of_spread(self) -> Floats:
        """They end the shapes, unless they were fitted with the variances' prior."""
        return self._fit.top.shapes[0] if self._errors.slopes is None else self._errors.slopes

    def _spread_limits(self, contrast: Floats, alpha: float) -> Floats:
        if (covariance := self._errors.slopes_covariance) is None:
            return super()._spread_limits(contrast, alpha)
        half = critical_value(alpha, self.ngroups - 1) * np.sqrt(contrast @ covariance @ contrast)
        return contrast @ self._slopes_of_spread + half * np.array([0, -1, 1])

    @cached_property
    def _spread(self) -> Spread:
        """As the fit found it. With one variance for all, as a fit that moderates them would."""
        options = replace(
            self._options, prior_df=self._options.prior_df if self._errors.rule else None
        )
        found = ModeratedProblem(self.model._data, options, self._errors.guard, self.params)
        if found.moderation is None:
            raise ValueError(
                "The groups have no rows to spare beside their own effects, so they have no "
                "variances of their own."
            )
        return found.moderation.spread

    @cached_property
    def _own_spread(self) -> Spread:
        if by_means(data := self.model._data):
            return data.regression(self._options, self._errors.guard, self.params).own_spread
        return Residuals.of(self._problem, self._slopes_of_spread).spread()

    @cached_property
    def _moderation(self) -> Moderation | None:
        return Moderation(self._errors.rule, self._spread) if self._errors.rule else None

    def _solved(self, new: Design | None) -> Solved:
        """New groups' variances come from their spread about the fitted regression."""
        if new is None or self._errors.rule is None:
            return super()._solved(new)
        problem = self._problem_of(new)
        solver = (
            problem
            if isinstance(problem, MeansProblem)
            else Residuals.of(problem, self._slopes_of_spread)
        )
        trend = self._errors.guard.relative_variances(GroupedData(new).mean_exog)
        spread = solver.spread_about(self._fit.top.params[0]).about(trend)
        moderation = Moderation(self._errors.rule, spread)
        return self._solve(
            problem, self._errors.likelihood(problem, moderation), self._ratios(moderation)
        )

    @cached_property
    def _whole(self) -> Solved:
        ratios = self._ratios(self._moderation) if self._moderation else None
        return self._solve(self._problem, self._likelihood, ratios)

    def _likelihood_of(self, problem: Problem) -> MixedLikelihood:
        first = None if self._known_tau2 is None else self._fit.top.roots[0][0]
        return likelihood_under(problem, self._errors, self._moderation, first)

    def _ratios(self, found: Moderation) -> Floats:
        """The error in the common scale is left out, since the nodes allow for it."""
        own = replace(found, rule=replace(found.rule, scale_df=1e15))
        return own.widening(np.ones(1), np.ones(1), 0.05) / np.sqrt(self._errors.factor)

    def _relative(self, logs: Floats | None) -> Floats | float:
        """Rows' variances over their groups', from their `RowSpread.logs`."""
        return self._errors.relative(logs, self._fit.top.shapes)

    def _about_groups(self, design: Design | None = None) -> Floats | float:
        return 1 / self.weights if design is None else self._relative(design.spread_logs)

    @cached_property
    def weights(self) -> Floats:
        """The weight of each row's error: the reciprocal of its group's working variance."""
        codes, moderation = self._design.labels["groups"].codes, self._moderation
        own = self._design.typical_weight / self._relative(self._design.spread_logs)
        if moderation is None:
            return own / np.full(len(codes), self.prior_scale)
        return own / (self._fit.top.scale[0] * self._errors.variances(moderation))[codes]

    @property
    def _error_variance(self) -> Floats:
        in_theta = self._fit.coordinates.unit**2 * self._fit.top.added(self._likelihood.system)
        return 1 / (self.weights * self._design.numbers.get("nobs", 1)) - in_theta

    def _residual_variance(self) -> Floats:
        """Unless the rows name their groups, ``resid`` holds the levels too."""
        has_levels = not self._design.random and self._known_groups(None, self.nobs).max() < 0
        return 1 / self.row_weights if has_levels else super()._residual_variance()

    def _new_errors(self, exog: Floats, data: Any) -> tuple[Floats | None, Floats | None]:
        """A row's error is Student's t, on the prior's df and those of its group, if known."""
        relative = np.ones(len(exog)) * self._relative(self._new_logs(data))
        if (rule := self._errors.rule) is None:
            return self._fixed_error * relative, None
        prior = rule.adjusted if self.cov_type == "corrected" else rule.prior
        trend = self._errors.guard.relative_variances(exog)
        variance = np.full(len(exog), prior.scale * t_inflation(prior.df)) * trend
        ratio, codes = None, self._known_groups(data, len(exog))
        if (known := codes >= 0).any():
            own = self._spread.moderated(prior) * t_inflation(prior.df + self._spread.df)
            variance = np.where(known, own[codes], variance)
            ratio = np.where(known, np.asarray(self._whole.ratio)[codes], 1)
        square = self._fit.coordinates.unit**2 * self.model.design.typical_weight
        return variance * relative / square, ratio

    # The groups.

    def _units(self, new: Design | None = None) -> MixedUnits:
        solved, design = self._solved(new), new or self._design
        scale = self._fit.coordinates.unit**2 * self._fit.top.scale[0]
        system = solved.solution.system
        errors = scale * (system.errors.variance + self._fit.top.added(system))
        units = solved.group_means(solved.problem.design.random[0].groups, errors)
        if self._link is None:
            return units
        codes = terms_of(design)[0].groups.codes
        weights = design.numbers.get("weights", np.ones(len(codes)))
        shift = np.bincount(codes, weights * design.endog) / np.bincount(codes, weights)
        shift -= units.observed
        return replace(units, offset=units.offset + shift, observed=units.observed + shift)

    def _shrunken(
        self,
        units: UnitPosterior,
        alpha: float,
        interval: str,
        transform: Transform,
        new: Design | None,
    ) -> pd.DataFrame:
        """Means that are all the data have the other intervals of normal units too."""
        is_plain = new is None and by_means(self.model._data) and not self.model._data.plain.varying
        if interval not in units.intervals and is_plain and self._link is None:
            means, criterion = self._problem.design, self._fit.criterion
            known = means.endog[None], means.exog, units.variance[None], self._known_tau2
            units = (analysis := GaussianAnalysis(*known)).units(analysis.fit(criterion), criterion)
        return super()._shrunken(units, alpha, interval, transform, new)

    def _own_limits(self, alpha: float) -> tuple[Floats, Floats]:
        if not has_one_level(self._design):
            return super()._own_limits(alpha)
        table = self.group_means(alpha)
        return table["lower"].to_numpy(), table["upper"].to_numpy()

    def _shared_noise(self) -> Floats | float:
        if has_one_level(self._design):
            return 0.0
        solved, groups = self._whole, self._design.labels["groups"]
        weights = self._design.numbers.get("weights", np.ones(len(groups.codes)))
        shares = weights / np.bincount(groups.codes, weights)[groups.codes]
        effects = list(self._effect_variances())
        own = sum(effects[i][1] for i in solved.finer_or_crossed(groups))
        # What the rows have by themselves shows in their spread, as does a part of what they share.
        shared = solved.noise_of_means(groups, weights) - np.bincount(groups.codes, shares**2 * own)
        return np.maximum(shared, 0) / np.maximum(1 - np.bincount(groups.codes, shares**2), 1e-6)

    def _own_coefficients(self, group: str, new: Design | None) -> Mapping[str, MixedUnits]:
        if self._link is not None:
            raise ValueError(
                "With a link, the groups' effects add to the mean and not to a coefficient. See "
                "shrunken() and deviations()."
            )
        return super()._own_coefficients(group, new)

    def _predict_areas(self, areas: pd.DataFrame, alpha: float) -> Floats:
        """As in `shrunken`, an area's mean leaves out its rows' errors, finer and crossed terms."""
        (exog, _, random), solved = self._rows_of(areas, True), self._whole
        units, labels = solved.problem.design.random[0], Labels(np.arange(len(areas)), areas.index)
        holding, terms = [*solved.holding(units.groups), *solved.series_holding(units.groups)], []
        for i, term in enumerate(random):
            groups = labels if term.name == units.name else term.groups
            terms.append(replace(term, groups=groups, exog=term.exog * (i in holding)))
        places, ratio = labels.among(units.groups.levels), solved._ratios(units.groups)
        ratio = None if ratio is None else np.where(places >= 0, ratio[places], 1)
        values, complete = np.full((4, len(areas)), np.nan), ~np.isnan(exog).any(axis=1)
        for target, chosen in {"units": places >= 0, "new units": places < 0}.items():
            if (rows := np.flatnonzero(chosen & complete)).size:
                means = replace(self._known_means(exog, tuple(terms), rows, ratio), target=target)
                values[:, rows] = means.limits(alpha, "corrected")
        return values

    def _unit_weights(self) -> Floats:
        return np.bincount(self._problem.terms[0].codes, super()._unit_weights()).astype(float)

    # Other fits.

    def _lack_of_fit(self) -> Significance | str:
        if self._errors.lack_of_fit:
            return self._errors.lack_of_fit
        if not has_one_level(self._design):
            return "the model has other random effects than the groups' levels"
        regression = self.model._data.regression(self._options, self._errors.guard, self.params)
        return regression.lack_of_fit()

    def _fitting_of(self, design: Design) -> Fitting:
        return fit_levels(GroupedData(design), self._options, self._errors.guard)[0].fitting

    def _restricted_llf(self, restricted: EBResultsWrapper) -> float:
        """The smaller model is fitted again, with this one's residual variances."""
        if not self.model.design.random:
            self._check_same_groups(restricted)
        if self._errors.rule and self._design.spread_names != restricted._design.spread_names:
            raise ValueError("Test spread= by structure_parameters(), or fit with prior_df=np.inf.")
        data = GroupedData(replace(restricted._design, labels=self._design.labels))
        params = np.asarray(restricted.params)
        design = tangent_design(data.design, self._link, params)
        terms = [effects_of(term) for term in terms_of(design)]
        coordinates = Coordinates.of(design.endog, design.exog, terms, self._fit.coordinates.unit)
        problem = self._problem_in(data, coordinates, params)
        tau2 = restricted._known_tau2 if restricted.between else 0.0
        fitting = fit_under(problem, self._errors, self._moderation, tau2)
        ours, criterion = self._likelihood, self._fit.criterion
        top = ours.loglike([each[None] for each in ours.theta_at(self._fit.top)], criterion)[0]
        gap = top - ours.count(criterion) * np.log(self._fit.coordinates.unit) - fitting.llf
        return self.llf - gap

    def _fit_without_rows(self) -> MixedFit:
        fit = super()._fit_without_rows()
        kept = {"lack_of_fit": self._lack_of_fit(), "serial": self._processes}
        return replace(fit, errors=replace(fit.errors, **kept))

    # The summary.

    def _prior_facts(self) -> dict[str, object]:
        prior = {"Prior df": self.prior_df, "Prior scale": self.prior_scale}
        facts = (
            self._variance_facts() | prior
            if self.model.design.random
            else prior | self._variance_facts()
        )
        if self._errors.rule:
            facts["Own spread in weights"] = f"{self.own_share:.0%}"
        return facts | self._link_facts()

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        errors, options = self._errors, self._options
        if not self.model.design.random and options.tau2 != 0:
            doubt = options.between == "auto" and self.cov_type == "corrected"
            summary.add_note(
                "Each group has a random level"
                + ", and the coefficients' limits allow for there being none" * doubt
                + ". If the design rules out such levels, use between=False."
            )
        if errors.rule:
            summary.add_note(errors.guard.describe(options.own_spread))
            self._note_prior(summary)
        elif options.prior_df == np.inf:
            summary.add_note("All groups have one residual variance, as asked.")
        else:
            summary.add_note("No two groups have rows to spare, so all have one residual variance.")
        for term in (term for term in self._terms if isinstance(term.correlation, Markov)):
            if self.prior_scale < 0.01 * self._random_covariance(term.name)[0, 0]:
                summary.add_note(
                    f"{term.written} has taken over 99% of the errors' variance, so fittedvalues "
                    "follow the data and the conditional r2 is near 1. If its correlation is weak, "
                    "the two cannot be told apart; the default intervals allow for that."
                )
        super()._add_details(summary, alpha, transform)
        if errors.rule and self._has_rows:
            summary.add_frame("Group variances", self.group_variances(alpha))


@stored("variance-multilevel-results")
class EBVarianceMultilevelResultsWrapper(
    EBVarianceWLSResultsWrapper, wraps=EBVarianceMultilevelResults
):
    """`EBVarianceMultilevelResults` with the data's labels on its arrays."""
