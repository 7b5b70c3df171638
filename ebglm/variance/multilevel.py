"""The variance model with random terms: a mixed model whose residual variances are moderated."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.likelihood import MixedLikelihood, t_inflation
from ebglm.core.multilevel.units import MixedUnits
from ebglm.core.sandwich import RAISED, raise_to_sandwich
from ebglm.core.variances.guard import Guard
from ebglm.core.variances.moderation import Moderation
from ebglm.core.variances.prior import Prior, Spread
from ebglm.design import Design
from ebglm.inference import Covariance, EBResultsWrapper, Summary, Transform
from ebglm.inference.covariance import WeightsCovariance
from ebglm.inference.multilevel.fitting import Fitting, check_offered
from ebglm.inference.multilevel.problem import Problem
from ebglm.inference.multilevel.results import EBMultilevelResults
from ebglm.storage import stored
from ebglm.variance.fitting import Options
from ebglm.variance.moderated_errors import ModeratedErrors
from ebglm.variance.moderation import PriorResults, warn_of_ties
from ebglm.variance.residuals import Residuals

EXACT = (
    "The regression and the groups' effects fit the response exactly, so every variance would be "
    "zero. Check that no covariate is computed from the response, and that rows are not copies."
)


def checked_problem(design: Design) -> Problem:
    """The design in working units, once its variances are known to be estimable."""
    problem = Problem.of(design)
    if problem.coordinates.unit <= 1e-14 * np.abs(design.endog).max():
        raise ValueError(EXACT)
    if term := problem.absorbs_rows():
        raise ValueError(
            f"{term.written!r} gives each row of {term.name!r} an effect of its own, which cannot "
            "be told from its error. Drop the term or one of its effects."
        )
    return problem


def _fitting(problem: Problem, errors: ModeratedErrors, residuals: Residuals | None) -> Fitting:
    moderation = None
    if residuals and errors.rule:
        moderation = errors.moderation(residuals.spread(), residuals.mean_exog)
    fitting = Fitting(problem, errors.likelihood(problem, moderation), errors.options.method)
    if fitting.top.scale[0] < 1e-11:
        raise ValueError(EXACT)
    return fitting


def fit_multilevel(model: Any, options: Options) -> "EBVarianceMultilevelResultsWrapper":
    check_offered("method", options.method, ("ml", "reml"))
    check_offered("cov_type", options.cov_type, ("corrected", "plugin", "cluster"))
    check_offered("estimator", options.estimator, ("iterated",))
    for keyword, default in (("tau2", None), ("between", "auto"), ("link", None)):
        check_offered(keyword, getattr(options, keyword), (default,))
    problem, residuals = model._problem, None
    errors = ModeratedErrors(options, len(problem.design.labels["groups"].levels))
    if options.prior_df != np.inf or options.cov_type == "corrected":
        residuals = Residuals.of(problem)
        errors = ModeratedErrors.of(residuals, options)
    fitting = _fitting(problem, errors, residuals)
    covariance = fitting.covariance(options.cov_type)
    if residuals and errors.guard.acts and isinstance(covariance, WeightsCovariance):
        covariance = _guarded(fitting, covariance, residuals, errors.guard)
    llf = fitting.llf + errors.shift
    if options.method == "reml":  # lme4's has no term for X'X
        llf += np.log(np.abs(problem.coordinates.basis.diagonal())).sum()
    fit = fitting.record(options.cov_type, covariance, tau2=0.0, errors=errors, llf=float(llf))
    results = EBVarianceMultilevelResults._of(model, fitting, fit)
    if residuals:
        results._results._residuals = residuals
    warn_of_ties(results._ties if errors.rule else 0, options.method)
    return results


def _guarded(
    fitting: Fitting, model: WeightsCovariance, residuals: Residuals, guard: Guard
) -> Covariance:
    """The model's covariance, raised wherever the top level's own scores vary more than it allows.

    If effects vary by group, what is estimated within groups has the df of the groups.
    """
    if (clusters := fitting.top_level()) is None:
        return model
    sums, root = fitting.cluster_sums(clusters), fitting.root
    whitened: Any = np.linalg.solve(root, model.root)
    raised = root @ raise_to_sandwich(whitened, sums.adjusted_scores().T)
    guarded = replace(model, root=raised, description=model.description + RAISED)
    if not guard.effects_vary:
        return guarded
    within = np.linalg.qr(fitting.top.root[0].T @ residuals.varying)[0]
    turn = np.linalg.solve(root, model.basis)
    turn = np.matmul(*np.linalg.svd(turn)[::2])  # the rotation between the two bases
    return replace(guarded, separate=turn.T @ sums.noise(within) @ turn)


class EBVarianceMultilevelResults(PriorResults, EBMultilevelResults):
    """What ``EBVarianceWLS.fit`` returns for a formula with random terms.

    With infinite ``prior_df``, ``prior_scale`` is the residual variance and ``llf`` is lme4's.

    Attributes
    ----------
    ngroups : int
        The number of groups that have a residual variance each.
    own_share : float
        The part of each group's working variance that is its own moderated one, from 0 to 1.
    """

    _title = "Empirical Bayes Multilevel Variance WLS Results"
    predicts = "row"

    def __init__(self, model: Any, fit: Any) -> None:
        super().__init__(model, fit)
        self._errors: ModeratedErrors = fit.errors
        rule, square = self._errors.rule, fit.coordinates.unit**2
        self._prior = rule.prior if rule else Prior(np.inf, square)
        if np.isinf(self._prior.df):
            self._prior = Prior(np.inf, self._prior.scale * fit.top.scale[0])
        self.ngroups, self.own_share = fit.errors.ngroups, rule.share if rule else 0.0
        self._prior_parameters += 1 + (rule is not None and fit.errors.options.prior_df is None)

    @property
    def _sample_size(self) -> int:
        return self.nobs

    @property
    def _group_index(self) -> pd.Index:
        return self._design.labels["groups"].levels

    @property
    def _group_nobs(self) -> Ints:
        return np.bincount(self._design.labels["groups"].codes)

    @cached_property
    def _residuals(self) -> Residuals:
        return Residuals.of(self._problem)

    @cached_property
    def _spread(self) -> Spread:
        trend = self._errors.guard.relative_variances(self._residuals.mean_exog)
        return self._residuals.spread().about(trend)

    @property
    def _own_spread(self) -> Spread:
        return self._residuals.spread()

    @property
    def _ties(self) -> int:
        return int(self._spread.tied.sum())

    def _moderation_of(self, problem: Problem) -> Moderation | None:
        if self._errors.rule is None:
            return None
        if problem.design is self.model.design:
            return Moderation(self._errors.rule, self._spread)
        new = Residuals.of(problem)
        return self._errors.moderation(new.spread_about(self._fit.top.params[0]), new.mean_exog)

    def _likelihood_of(self, problem: Problem) -> MixedLikelihood:
        return self._errors.likelihood(problem, self._moderation_of(problem))

    def _ratio_of(self, problem: Problem) -> Floats | None:
        """The error in the common scale is left out, since the nodes allow for it."""
        if (found := self._moderation_of(problem)) is None:
            return None
        own = replace(found, rule=replace(found.rule, scale_df=1e15))
        return own.widening(np.ones(1), np.ones(1), 0.05) / np.sqrt(self._errors.factor)

    def _error_variances(self, solved: Any) -> Floats:
        scale = self._fit.coordinates.unit**2 * self._fit.top.scale[0]
        return scale * solved.solution.system.errors.variance

    @cached_property
    def weights(self) -> Floats:
        """The weight of each row's error: the reciprocal of its group's working variance."""
        return 1 / self._error_variances(self._whole)

    @property
    def _error_variance(self) -> Floats:
        return self._error_variances(self._whole)

    def _unit_index(self, design: Design) -> pd.Index:
        return design.random[0].groups.levels

    def _units(self, new: Design | None = None) -> MixedUnits:
        solved = self._solved(new)
        return solved.group_means(
            solved.problem.design.random[0].groups, self._error_variances(solved)
        )

    def _new_errors(self, exog: Floats, data: Any) -> tuple[Floats | None, Floats | None]:
        """A row's error is Student's t, on the prior's df and those of its group, if known."""
        if (rule := self._errors.rule) is None:
            return np.ones(len(exog)), None
        prior = rule.adjusted if self.cov_type == "corrected" else rule.prior
        trend = self._errors.guard.relative_variances(exog)
        variance = np.full(len(exog), prior.scale * t_inflation(prior.df)) * trend
        ratio, codes = None, self.model._known_groups(data, len(exog))
        if (known := codes >= 0).any():
            own = self._spread.moderated(prior) * t_inflation(prior.df + self._spread.df)
            variance = np.where(known, own[codes], variance)
            ratio = np.where(known, np.asarray(self._whole.ratio)[codes], 1)
        return variance / self._fit.coordinates.unit**2, ratio

    def _refit(self, design: Design) -> Fitting:
        problem = Problem.of(design)
        residuals, errors = None, self._errors
        if errors.rule:
            residuals = Residuals.of(problem)
            errors = ModeratedErrors.of(residuals, errors.options, errors.guard)
        return _fitting(problem, errors, residuals)

    def _restricted_fit(self, restricted: Any) -> tuple[float, int]:
        """The smaller model is fitted again, with this one's residual variances."""
        design = replace(restricted._design, labels=self._design.labels)
        problem = Problem.of(design)
        likelihood = self._errors.likelihood(problem, self._moderation_of(self._problem))
        fitting, ours = Fitting(problem, likelihood, self.method), self._likelihood
        roots = self._fit.top.roots
        top = (ours.restricted if self.method == "reml" else ours.loglike)(roots)[0]
        count = self.df_resid if self.method == "reml" else self.nobs
        gap = top - count * np.log(self._fit.coordinates.unit) - fitting.llf
        return self.llf - gap, ours.parameters - likelihood.parameters

    def _lr_pvalue(self, statistic: float, df: int, constraints: Floats) -> float:
        """The likelihood leaves out effects that vary by group, and the F test does not."""
        if self._errors.guard.effects_vary and df == len(constraints):
            return float(self.f_test(constraints).pvalue)
        return super()._lr_pvalue(statistic, df, constraints)

    def _prior_facts(self) -> dict[str, Any]:
        facts = self._variance_facts() | {
            "Prior df": self.prior_df,
            "Prior scale": self.prior_scale,
        }
        return facts | (
            {"Own spread in weights": f"{self.own_share:.0%}"} if self._errors.rule else {}
        )

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        super()._add_details(summary, alpha, transform)
        errors = self._errors
        if errors.rule:
            summary.add_note(errors.guard.describe(errors.options.own_spread))
        elif errors.options.prior_df == np.inf:
            summary.add_note("All groups have one residual variance, as asked.")
        else:
            summary.add_note("No group has rows to spare, so all have one residual variance.")
        if (pvalue := errors.guard.effects_pvalue) is not None and pvalue < 0.05:
            summary.add_note(
                f"An effect that the formula holds fixed varies by group (p = {pvalue:.2g}). Give "
                "it a random slope."
            )
        if errors.rule and self._has_rows:
            summary.add_frame("Group variances", self.group_variances(alpha))


@stored("variance-multilevel-results")
class EBVarianceMultilevelResultsWrapper(EBResultsWrapper, wraps=EBVarianceMultilevelResults):
    """`EBVarianceMultilevelResults` with the data's labels on its arrays."""

    _wrap_attrs: ClassVar = {**EBResultsWrapper._wrap_attrs, "weights": "rows"}
