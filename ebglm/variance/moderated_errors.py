"""The working variances of a mixed model's errors, from its groups' moderated ones."""

from dataclasses import dataclass, field

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.multilevel.errors import Errors
from ebglm.core.multilevel.likelihood import MixedLikelihood
from ebglm.core.variances.guard import Guard
from ebglm.core.variances.moderation import Moderation, VarianceRule, moderate
from ebglm.core.variances.prior import Spread
from ebglm.inference.multilevel.problem import Problem
from ebglm.storage import stored
from ebglm.variance.fitting import Options
from ebglm.variance.regression import loglike
from ebglm.variance.residuals import Residuals


@stored("moderated-errors")
@dataclass(frozen=True)
class ModeratedErrors:
    """How the groups' residual variances were set. Without a ``rule`` they are all equal.

    The fit estimates a common factor on them, from a sum of squares to which ``surplus`` is added.
    That makes up for variances that allow for their own error, and so exceed what residuals show.
    ``shift`` turns the normal log-likelihood of the residuals into Student's. For ``factor``, see
    `unbiasing_factor`.
    """

    options: Options
    ngroups: int
    guard: Guard = field(default_factory=Guard)
    rule: VarianceRule | None = None
    surplus: float = 0.0
    shift: float = 0.0
    factor: float = 1.0

    @classmethod
    def of(
        cls, residuals: Residuals, options: Options, guard: Guard | None = None
    ) -> "ModeratedErrors":
        """A ``guard`` that is given is not tested again."""
        count, pooled = len(residuals.df), options.prior_df == np.inf
        if not residuals.can_moderate:
            return cls(options, count)
        guard = guard or residuals.guard(options.own_spread, not pooled)
        if pooled:
            return cls(options, count, guard)
        spread = residuals.spread().about(guard.relative_variances(residuals.mean_exog))
        moderation = moderate(spread, options.method, None, guard.share, options.prior_df)
        factor = _unbiasing_factor(moderation, residuals.problem)
        variances, squares = factor * working_variances(moderation), spread.squares * spread.trend
        normal = -spread.df @ (np.log(2 * np.pi * variances) + 1) / 2
        student = loglike(moderation.prior, spread.filled * spread.trend, spread.df, spread.trend)
        surplus = float(np.sum(spread.df - squares / variances))
        return cls(options, count, guard, moderation.rule, surplus, student - normal, factor)

    def moderation(self, spread: Spread, mean_exog: Floats) -> Moderation:
        assert self.rule is not None
        return Moderation(self.rule, spread.about(self.guard.relative_variances(mean_exog)))

    def likelihood(self, problem: Problem, moderation: Moderation | None) -> MixedLikelihood:
        variances = np.full(len(problem.columns), problem.coordinates.unit**2)
        if moderation is not None:
            codes = problem.design.labels["groups"].codes
            variances = self.factor * working_variances(moderation)[codes]
        return MixedLikelihood(problem.system(Errors(variances)), 0.0, self.surplus)


def working_variances(moderation: Moderation) -> Floats:
    """The variance of a row's error in each group, given its spread."""
    return moderation.mean_variances(moderation.prior, np.ones(1))


def _unbiasing_factor(moderation: Moderation, problem: Problem) -> float:
    spread = moderation.spread
    between = max(problem.coordinates.unit**2 - np.mean(spread.trend * spread.pooled), 0)
    nobs = np.bincount(problem.design.labels["groups"].codes)
    return moderation.factor(nobs / problem.terms[0].size, between)
