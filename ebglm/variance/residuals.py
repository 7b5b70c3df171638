"""The groups' residual variances in a model with random terms, and the guard on them.

They come from the fit in which every random effect is a free one. So a group's sum of squares is
independent of its effects, if the errors are normal.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebglm.arrays import Bools, Floats
from ebglm.core.multilevel.clusters import unexplained
from ebglm.core.multilevel.elimination import Elimination
from ebglm.core.multilevel.errors import Errors, relative_variances
from ebglm.core.multilevel.terms import totals
from ebglm.core.theta.parameters import Chart, Real, Theta, of_eigenvalues
from ebglm.core.theta.search import climb
from ebglm.core.variances.guard import Guard, level_score
from ebglm.core.variances.known_df import likelihood_of
from ebglm.core.variances.prior import Spread
from ebglm.core.variances.trend import find_trend
from ebglm.inference.multilevel.problem import Problem
from ebglm.inference.nested import count_shapes
from ebglm.variance.checks import WithinFit, judge
from ebglm.variance.regression import loglike

FREE = 1e4  # a standard deviation, in errors, at which an effect is shrunk by next to nothing
TIED = 1e-13  # of the variance about the regression


@dataclass(frozen=True)
class Residuals:
    """A problem's rows once the free effects are taken out, in its working units.

    Attributes
    ----------
    left : what remains of [X y] (n x p + 1).
    df : each group's rows, less their leverage on the effects.
    log_det : that of the rows' covariance, up to a constant.
    """

    problem: Problem
    left: Floats
    df: Floats
    log_det: float

    @classmethod
    def of(cls, problem: Problem, slopes: Floats | None = None) -> "Residuals":
        """The rows count by their weights, and by any ``slopes`` of their log variances."""
        design, relative = problem.design, np.ones(len(problem.columns))
        slopes = np.zeros(len(design.spread_names)) if slopes is None else slopes
        relative *= np.ravel(relative_variances(design.spread_logs, slopes[None]))
        system = problem.system(Errors(relative * problem.coordinates.unit**2))
        roots = [FREE * np.eye(term.size)[None] for term in problem.terms]
        shapes = np.zeros((1, count_shapes(design.random)))  # any will do for free ones
        eliminated = Elimination(system, roots, np.zeros(1), shapes)
        left, leverage = unexplained(eliminated, leverage=True)
        df = np.bincount(design.labels["groups"].codes, 1 - leverage / relative)
        left /= np.sqrt(relative)[:, None]
        return cls(problem, left, df.astype(float), eliminated.log_det[0])

    @property
    def _square(self) -> float:
        """What a working variance of 1 is in the response's units, for a row of weight 1."""
        return self.problem.coordinates.unit**2 * self.problem.design.typical_weight

    def _totals(self, values: Floats) -> Floats:
        return totals(self.problem.design.labels["groups"].codes, len(self.df), values)

    @cached_property
    def _counts(self) -> Floats:
        return self._totals(np.ones((len(self.left), 1)))

    @cached_property
    def varying(self) -> Floats:
        """The working coefficients (p x m) whose columns remain, scaled to be orthonormal."""
        shares, directions = np.linalg.eigh(self.left[:, :-1].T @ self.left[:, :-1])
        return directions[:, shares > 1e-9] / np.sqrt(shares[shares > 1e-9])

    @cached_property
    def within(self) -> WithinFit:
        """The unweighted regression on those columns."""
        exog = self.left[:, :-1] @ self.varying
        resid = self.left[:, -1] - exog @ (self.left[:, -1] @ exog)
        leverage, squared = np.zeros((2, len(self.df)))
        for j, column in enumerate(exog.T):
            products = self._totals(column[:, None] * exog)
            leverage += products[:, j]
            squared += np.sum(products**2, axis=1)
        df = _usable(self.df - leverage)
        squares = self._totals(resid[:, None] ** 2)[:, 0] * (df > 0)
        return WithinFit(squares, df, self._totals(exog * resid[:, None]).T, leverage, squared)

    @property
    def _tied(self) -> Bools:
        return (self.within.df > 0) & (self.within.squares <= TIED * self.within.df)

    @property
    def can_moderate(self) -> bool:
        return bool(np.count_nonzero(self.within.df) > 1)

    def spread(self) -> Spread:
        """In the response's units."""
        squares = self._square * self.within.squares * ~self._tied
        return Spread.of(squares, self.within.df, self._tied)

    def spread_about(self, params: Floats) -> Spread:
        """For new rows, the spread about a fit's working coefficients."""
        resid, df = self.left[:, -1:] - self.left[:, :-1] @ params[:, None], _usable(self.df)
        squares = self._square * self._totals(resid**2)[:, 0] * (df > 0)
        return Spread(squares, df, squares)

    def guard(self, own_spread: bool | str) -> Guard:
        """Test whether spread goes with the groups' levels or slopes, and whether effects vary."""
        if own_spread is True:
            return Guard()
        within, tied, coordinates = self.within, self._tied, self.problem.coordinates
        trend, exog = None, self._totals(self.problem.design.exog) / self._counts
        if own_spread and not tied.any():
            fit = coordinates.origin, coordinates.basis
            trend = find_trend(within.squares, within.df, exog, *fit)
        relative = trend.at(exog) if trend else 1.0
        variances, used = within.variances / relative, within.df > 0

        means = self._totals(self.problem.columns) / self._counts
        shares, directions = np.linalg.eigh((means[:, :-1] * self._counts).T @ means[:, :-1])
        between = means[:, :-1] @ directions[:, shares > 1 - 1e-9]
        level = level_score(means[used, -1], variances[used], between[used])
        scores = [0.0]
        for slopes, shown in self._own_slopes():
            chosen = used & shown
            scores.append(abs(level_score(slopes[chosen], variances[chosen], between[chosen])))
        found = Guard(trend=trend, level_score=level, within_score=max(scores))
        found = judge(found, within, relative, tied, blocks=True)
        return found if own_spread else replace(found, share=0.0)

    def _own_slopes(self) -> list[tuple[Floats, Bools]]:
        """For each random column, each group's scaled slope on it, and whether it has one."""
        codes = self.problem.design.labels["groups"].codes
        found: list[tuple[Floats, Bools]] = []
        for term in self.problem.terms:
            centred = term.exog - (self._totals(term.exog) / self._counts)[codes]
            lengths = np.sqrt(self._totals(centred**2))
            products = self._totals(centred * self.problem.columns[:, -1:])
            found += zip((products / (lengths + 1e-300)).T, (lengths > 1e-6).T, strict=True)
        return found


def fit_spread(problem: Problem, prior_df: float | None) -> tuple[Floats, Floats]:
    """The slopes of the log of the variances' prior scale, and their covariance.

    They maximise the restricted likelihood of what the free effects leave, which is Student's in
    each group. So a wild group cannot set them, and their errors allow for the groups' scatter.
    """

    def height(slopes: Floats) -> float:
        found = Residuals.of(problem, slopes)
        spread, fixed = found.spread(), np.log(np.sum(found.varying**2, axis=0)).sum()
        prior = likelihood_of(spread, prior_df).maximise().prior
        penalty = found.log_det - fixed + slopes @ slopes  # the last is a `Real`'s hyperprior
        return loglike(prior, spread.filled, spread.df, 1.0) - penalty / 2

    def heights(theta: Theta) -> Floats:
        return np.array([height(slopes) for slopes in np.transpose(theta)])

    count = len(problem.design.spread_names)
    chart, _, information, _ = climb(
        heights, Chart([Real()] * count, [np.zeros(())] * count), 1e-4, 0.01
    )
    # The hyperprior alone gives an information of 1, though a wild row may bend the rest upward.
    return np.array(chart.centre), of_eigenvalues(lambda v: 1 / np.maximum(v, 1), information)


def _usable(df: Floats) -> Floats:
    return np.where(df > 1e-3, df, 0.0)
