"""The fit of the variance model with random levels or terms, whose errors are moderated."""

from dataclasses import replace
from typing import Any

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.constants import ODDS_OF_NO_LEVELS
from ebglm.core.multilevel.errors import Errors
from ebglm.core.multilevel.likelihood import MixedLikelihood
from ebglm.core.multilevel.terms import Coordinates
from ebglm.core.variances.guard import Guard
from ebglm.core.variances.moderation import Moderation, moderate, rough_tau2
from ebglm.design import Design
from ebglm.design.structures import Markov
from ebglm.inference import Covariance, FixedCovariance
from ebglm.inference.multilevel.fitting import Fitting, MixedFit, check_offered, criterion_of
from ebglm.inference.multilevel.problem import Problem
from ebglm.variance import link as linked
from ebglm.variance.covariance import SANDWICH, expected_variances
from ebglm.variance.data import GroupedData
from ebglm.variance.fitting import Options
from ebglm.variance.levels import MeansProblem, has_one_level, tangent_design, terms_of
from ebglm.variance.moderated_errors import ModeratedErrors
from ebglm.variance.moments import LIKELIHOODS, estimate_prior
from ebglm.variance.residuals import Residuals, fit_spread
from ebglm.variance.rows import Rows

MAX_RESCALINGS = 100
LEAST_ERROR = 1e-9  # of the variance about the regression; it stands for none
EXACT = (
    "The regression and the groups' effects fit the response exactly, so every variance would be "
    "zero. Check that no covariate is computed from the response, and that rows are not copies."
)


def checked_problem(design: Design, held: bool = False) -> Problem:
    """The design in working units, once its variances are known to be estimable or ``held``."""
    with np.errstate(invalid="ignore", divide="ignore"):  # an exact fit has no unit
        problem = Problem.of(replace(design, random=terms_of(design)))
    if problem.coordinates.unit <= 1e-14 * np.abs(design.endog).max():
        raise ValueError(EXACT)
    if not held and (term := problem.absorbs_rows()):
        raise ValueError(
            f"{term.written!r} gives each row of {term.name!r} an effect of its own, which cannot "
            "be told from its error. Drop the term or one of its effects."
        )
    return problem


def by_means(data: GroupedData) -> bool:
    """Whether the groups' means and deviations are all that the solver needs."""
    return has_one_level(data.design) and not data.plain.without_levels


def errors_in_theta(design: Design, errors: ModeratedErrors) -> bool:
    """Whether the errors' one variance is estimated as tau2 is, and not as a scale on the others.

    A Markov field may leave the errors nothing, and the others' ratios to that would be infinite.
    And ``spread=`` is a model of tau2.
    """
    has_field = any(isinstance(term.correlation, Markov) for term in design.random)
    return errors.rule is None and (has_field or bool(design.spread_names))


def likelihood_under(
    problem: Problem, errors: ModeratedErrors, moderation: Moderation | None, first: Floats | None
) -> MixedLikelihood:
    if not errors_in_theta(problem.design, errors):
        return errors.likelihood(problem, moderation, first)
    least = np.full(len(problem.columns), LEAST_ERROR * problem.coordinates.unit**2)
    return MixedLikelihood(
        problem.system(Errors(least, logs=problem.design.spread_logs)), None, first=first
    )


class ModeratedProblem:
    """A model's data as a `Problem`, and its errors' variances, which come from within the groups.

    A ``guard`` that is given is not tested again. A link is linearised at ``params``.
    """

    def __init__(
        self, data: GroupedData, options: Options, guard: Guard | None = None, params: Any = None
    ) -> None:
        self.options = options
        self.moderation: Moderation | None = None
        self.errors = ModeratedErrors(options, len(data.design.labels["groups"].levels))
        self.problem = (self._of_means if by_means(data) else self._of_rows)(data, guard, params)

    def _adopt(self, guard: Guard, moderation: Moderation, nobs: Floats, between: float) -> None:
        """``nobs`` is each group's rows for an effect, whose variance is about ``between``."""
        self.moderation, factor = moderation, moderation.factor(nobs, between)
        self.errors = ModeratedErrors.of(self.options, guard, moderation, factor)

    def _of_means(self, data: GroupedData, guard: Guard | None, params: Any) -> Problem:
        """The working units are those of a typical error, whatever the levels or a wild group."""
        pooled = self.options.prior_df == np.inf
        regression = data.regression(self.options, Guard() if pooled else guard, params)
        rows, groups, moderation = (
            regression.rows,
            regression.groups,
            regression.within_moderation(),
        )
        assert isinstance(rows, Rows)
        basis, spread = rows.basis.copy(), moderation.spread
        between = rough_tau2(rows.means[-1], spread.trend * spread.pooled / rows.nobs)
        if not pooled:
            self._adopt(regression.guard, moderation, rows.nobs, between)
            weights = 1 / self.errors.variances(moderation)
            rows.solve(rows.nobs * weights, weights)
        origin = rows.params + (0 if self.options.link is None else params)
        level = np.full((1, 1), rows.nobs.mean() ** -0.5)
        coordinates = Coordinates(origin, basis, moderation.prior.scale**0.5, [level])
        return MeansProblem.of_groups(data, groups, coordinates, params)

    def _of_rows(self, data: GroupedData, guard: Guard | None, params: Any) -> Problem:
        options, method = self.options, self.options.method
        held = options.tau2 == 0 and not data.design.random
        problem = checked_problem(tangent_design(data.design, options.link, params), held)
        square = problem.coordinates.unit**2 * data.design.typical_weight
        if any(term.field for term in problem.terms) or data.design.spread_names:
            problem = problem.in_local_unit()
        if options.prior_df == np.inf or any(term.rivals_errors for term in problem.terms):
            return problem
        if not (residuals := Residuals.of(problem)).can_moderate:
            return problem
        slopes = covariance = None
        if data.design.spread_names:
            slopes, covariance = fit_spread(problem, options.prior_df)
            residuals = Residuals.of(problem, slopes)
        guard = guard or residuals.guard(options.own_spread)
        spread = residuals.spread().about(guard.relative_variances(data.mean_exog))
        prior = None if method in LIKELIHOODS else estimate_prior(spread, method)
        moderation = moderate(spread, method, prior, guard.share, options.prior_df)
        between = max(square - np.mean(spread.trend * spread.pooled), 0)
        self._adopt(guard, moderation, data.replicates.nobs / problem.terms[0].size, between)
        self.errors = replace(self.errors, slopes=slopes, slopes_covariance=covariance)
        typical = moderation.prior.scale / data.design.typical_weight
        return problem.with_unit_variance(typical / problem.coordinates.unit**2)


class ModeratedFitting(ModeratedProblem):
    """One linear fit: the errors' variances first, and then the mixed model under them."""

    def __init__(
        self, data: GroupedData, options: Options, guard: Guard | None = None, params: Any = None
    ) -> None:
        super().__init__(data, options, guard, params)
        self.fitting = fit_under(self.problem, self.errors, self.moderation, options.tau2)

    def covariance(self) -> Covariance:
        fitting, options = self.fitting, self.options
        if options.cov_type == "sandwich":
            return self._sandwich()
        if options.cov_type == "plugin" and options.tau2 == 0 and not fitting.likelihood.parameters:
            # Least squares divides by the residual df, whichever likelihood is reported.
            counted = fitting.likelihood.count(criterion_of(options.method)) / fitting.scale_df
            return replace(fitting.plugin(), root=fitting.root * np.sqrt(counted))
        if options.cov_type != "corrected":
            return fitting.covariance(options.cov_type)
        may_lack = options.between == "auto" and not self.problem.design.random[0].by
        fitting.odds_of_none = ODDS_OF_NO_LEVELS * may_lack
        model = fitting.corrected()
        return model if options.trusts_model else fitting.raised(model)

    def _sandwich(self) -> Covariance:
        """With each error's variance at its posterior mean, in place of its working one."""
        fitting, scores, change = self.fitting, self.fitting.scores, np.zeros(1)
        if self.moderation:
            working = self.errors.variances(self.moderation) * fitting.top.scale[0]
            change = expected_variances(self.moderation) / working - 1
            change = scores.by_row(change[self.problem.design.labels["groups"].codes])
        solved = scores.solved[:, :-1]
        matrix = np.eye(solved.shape[1]) + (solved.T * (change * scores.variance)) @ solved
        return FixedCovariance(fitting.root @ np.linalg.cholesky(matrix), SANDWICH)

    def record(self) -> MixedFit:
        llf = self.fitting.llf + self.errors.shift
        if self.options.method != "ml":  # lme4's restricted likelihood has no term for X'X
            llf += np.linalg.slogdet(self.problem.coordinates.basis)[1]
        own = {"tau2": 0.0, "errors": self.errors, "llf": float(llf)}
        return self.fitting.record(self.options.cov_type, self.covariance(), **own)


def fit_under(
    problem: Problem, errors: ModeratedErrors, moderation: Moderation | None, tau2: float | None
) -> Fitting:
    """The mixed model under some errors, with the first term's variance at ``tau2`` if given.

    The likelihood takes that variance relative to the errors' scale, so the two are found in turn.
    """
    coordinates, scale, first = problem.coordinates, 1.0, None
    for _ in range(MAX_RESCALINGS):
        if tau2 is not None:
            first = np.sqrt(tau2 / scale) / np.abs(coordinates.unit * coordinates.bases[0])
        likelihood = likelihood_under(problem, errors, moderation, first)
        fitting = Fitting(problem, likelihood, errors.options.method)
        before, scale = scale, fitting.top.scale[0]
        if scale < 1e-11:
            raise ValueError(EXACT)
        if not tau2 or abs(scale / before - 1) < 1e-9:
            break
    return fitting


def fit_levels(
    data: GroupedData, options: Options, guard: Guard | None = None
) -> tuple[ModeratedFitting, bool]:
    """The fit, through the link if there is one, and whether its steps converged."""
    if options.link is None:
        return ModeratedFitting(data, options, guard), True
    start = linked.fit(data, replace(options, cov_type="plugin", tau2=None), guard)
    found: list[ModeratedFitting] = []

    def step_from(params: Floats) -> tuple[Floats, Floats]:
        found[:] = [ModeratedFitting(data, options, start.guard, params)]
        return found[0].fitting.params - params, found[0].fitting.root

    with linked.refusing_overflow(options.link):
        converged = linked.gauss_newton(data, options.link, step_from, start.params, 1e-6)[1]
    return found[0], converged


def check_options(design: Design, options: Options) -> None:
    """Refuse the choices that have no meaning beside the formula's random terms."""
    check_offered("estimator", options.estimator, ("iterated",))
    check_offered("between", options.between, ("auto", True))
    if options.tau2 is not None and len((term := terms_of(design)[0]).exog_names) > 1:
        raise ValueError(
            f"tau2= is one variance, and {term.written!r} has several effects with their "
            "correlations. Write '||' for '|' in it, or leave out tau2=."
        )
