"""The working variances of a mixed model's errors, from its groups' moderated ones."""

from dataclasses import dataclass, field, replace

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.multilevel.errors import Errors, relative_variances
from ebglm.core.multilevel.likelihood import MixedLikelihood
from ebglm.core.multilevel.means import Means
from ebglm.core.serial import Process
from ebglm.core.variances.guard import Guard
from ebglm.core.variances.moderation import Moderation, VarianceRule
from ebglm.inference.multilevel.problem import Problem
from ebglm.storage import stored
from ebglm.variance.diagnostics import Significance
from ebglm.variance.fitting import Options
from ebglm.variance.levels import MeansProblem
from ebglm.variance.regression import loglike


@stored("moderated-errors")
@dataclass(frozen=True)
class ModeratedErrors:
    """How the groups' residual variances were set. Without a ``rule`` they are all equal.

    The fit estimates a common factor on them, from a sum of squares to which ``surplus`` is added.
    That makes up for variances that allow for their own error, and so exceed what residuals show.
    ``shift`` turns the normal log-likelihood of the residuals into Student's. For ``factor``, see
    `unbiasing_factor`. The test of ``lack_of_fit``, and the ``serial`` process along each random
    slope, are kept here when the data are removed.
    With a rule, the ``slopes`` of ``spread=`` were fitted beside it. Without, they are in theta.
    """

    options: Options
    ngroups: int
    guard: Guard = field(default_factory=Guard)
    rule: VarianceRule | None = None
    surplus: float = 0.0
    shift: float = 0.0
    factor: float = 1.0
    lack_of_fit: Significance | str | None = None
    serial: list[Process | None] | None = None
    slopes: Floats | None = None
    slopes_covariance: Floats | None = None

    @classmethod
    def of(
        cls, options: Options, guard: Guard, moderation: Moderation, factor: float
    ) -> "ModeratedErrors":
        spread = moderation.spread
        errors = cls(options, len(spread.df), guard, moderation.rule, factor=factor)
        variances, squares = errors.variances(moderation), spread.squares * spread.trend
        normal = -spread.df @ (np.log(2 * np.pi * variances) + 1) / 2
        student = loglike(moderation.prior, spread.filled * spread.trend, spread.df, spread.trend)
        surplus = float(np.sum(spread.df - squares / variances))
        return replace(errors, surplus=surplus, shift=student - normal)

    def variances(self, moderation: Moderation) -> Floats:
        """That of a row's error in each group, given its spread, but for the common factor."""
        return self.factor * moderation.mean_variances(moderation.prior, np.ones(1))

    def relative(self, logs: Floats | None, shapes: Floats) -> Floats | float:
        """Rows' variances over a typical one's, from their `RowSpread.logs` and a fit's shapes."""
        slopes = shapes if self.slopes is None else self.slopes[None]
        return 1.0 if logs is None else relative_variances(logs, slopes)[0]

    def likelihood(
        self, problem: Problem, moderation: Moderation | None, first: Floats | None = None
    ) -> MixedLikelihood:
        """``first`` is the root of the first term's variance, if that is given."""
        square, means = problem.coordinates.unit**2, None
        variances = np.full(len(problem.columns), square)
        if moderation is not None:
            variances = self.variances(moderation)[problem.design.labels["groups"].codes]
            variances /= problem.design.typical_weight
        variances *= self.relative(problem.design.spread_logs, np.empty((1, 0)))
        if isinstance(problem, MeansProblem):
            rows, level = (
                (problem.columns, problem.within, problem.owners),
                problem.terms[0].exog[0, 0],
            )
            means = Means(*rows, variances / square, problem.nobs, level)
            variances = variances / problem.nobs
        system = problem.system(Errors(variances), means)
        return MixedLikelihood(system, 0.0, self.surplus, first)
