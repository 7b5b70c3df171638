"""The estimators of the regression: each is a rule for the groups' weights."""

import math
from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.variances.known_df import likelihood_of
from ebglm.core.variances.likelihood import LEAST_DF, Likelihood, Point
from ebglm.core.variances.moderation import Moderation, VarianceRule, moderate
from ebglm.core.variances.prior import Prior, Spread
from ebglm.progress import rounds
from ebglm.variance.groups import Groups
from ebglm.variance.rows import Rows

TOLERANCE = 1e-8
MAX_CYCLES = 1000
PATIENCE = 100


@dataclass(frozen=True)
class Weighting:
    """How sums of squares become weights. Unless ``prior`` is given, ``method`` estimates it.

    ``share`` is the guard's, and ``trend`` its relative variance for each group. ``df`` fixes
    the prior's df alone.
    """

    method: str
    prior: Prior | None
    share: float
    trend: Floats | float
    df: float | None = None

    def moderate(self, spread: Spread) -> Moderation:
        return moderate(spread.about(self.trend), self.method, self.prior, self.share, self.df)


@dataclass(frozen=True)
class Rounding:
    """Keeps rounded data from making the likelihood unbounded.

    A tied group gains ``allowance`` while the prior is fitted. Where a group could be fitted
    exactly without being tied, its variance is at least ``floor``.
    """

    allowance: Floats | float
    floor: Floats | float

    @classmethod
    def of(cls, groups: Groups) -> "Rounding":
        own = groups.replicates
        if groups.varying or not groups.has_spread:
            return cls(0.0, groups.grain)
        spread = own.spread()
        # If all means are equal, nothing shows the rounding, and a group of one is fitted exactly.
        grain = groups.grain or float(np.min(np.divide(*spread.informative())))
        return cls(spread.filled - spread.squares, grain * (own.nobs == 1))

    def spread(self, squares: Floats, df: Floats) -> Spread:
        df = np.where(df > 1e-9, df, 0.0)
        squares = np.maximum(squares, self.floor * df)
        return Spread(squares, df, squares + self.allowance)


class Iteration:
    """Alternates between the regression and the groups' moderated variances.

    A group's df are its rows less their leverage or, for Student-t likelihood, all its rows. The
    prior is refitted in each cycle, by either likelihood, unless the weighting fixes it.
    """

    def __init__(
        self,
        rows: Rows,
        rounding: Rounding,
        weighting: Weighting,
        student: bool = False,
    ) -> None:
        self.share, self.trend, self.df = weighting.share, weighting.trend, weighting.df
        self.rows, self.rounding, self.student = rows, rounding, student
        self.fixed, self.adjusted = weighting.prior, weighting.method == "reml"

    def _take(self, squares: Floats, leverage: Floats) -> None:
        self.squares, self.leverage = squares, leverage
        df = self.rows.nobs if self.student else self.rows.nobs - leverage
        self.spread = self.rounding.spread(squares, df).about(self.trend)
        self.likelihood = likelihood_of(self.spread, self.df, LEAST_DF)

    def _logs(self, point: Point) -> Floats:
        return -np.log(self.spread.working(point.prior, self.share))

    def _settle(self, point: Point) -> bool:
        """Cycle to a fixed point. Every other cycle extrapolates the geometric approach to it.

        A flat likelihood can make the prior overreact to the weights, and swing about the fixed
        point. So a slow iteration stops extrapolating, and damps the prior's steps.
        """
        logs, last = self._logs(point), None
        for cycle in rounds(MAX_CYCLES, "Reweighting the groups"):
            self._take(*self.rows.residuals(np.exp(logs)))
            if cycle % PATIENCE == PATIENCE - 1:
                point.gain /= 2
            moved = 0.0 if self.fixed else self.likelihood.step(point, self.adjusted)
            change = self._logs(point) - logs
            size = np.abs(change).max()
            if size < TOLERANCE and moved < 1e-6:
                return True
            if last is None or not 0 < size <= 0.1 or point.gain < 1:
                last = change
            else:
                rate = float(change @ last / (last @ last + 1e-300))
                change, last = change * min(1 / (1 - rate) if rate < 1 else 2, 0.2 / size), None
            logs += change
        return False

    def run(self, unweighted: tuple[Floats, Floats], weights: Floats | None = None) -> Moderation:
        """Start from the squares and leverages of the unweighted fit, or from some weights."""
        self._take(*(unweighted if weights is None else self.rows.residuals(weights)))
        point = Point.at(self.fixed) if self.fixed else self.likelihood.maximise(self.adjusted)
        converged = True
        # Each jump to a higher peak changes the residuals, which can favour the first again.
        unequal = point.omega or weights is not None or np.ndim(self.trend)
        for jumps in range(4 if unequal else 0):
            converged = self._settle(point)
            best = point if self.fixed else self.likelihood.maximise(self.adjusted, known=point)
            if best is point or jumps == 3:
                break
            point = best
        if self.student:
            self.spread = self.rounding.spread(self.squares, self.rows.nobs - self.leverage)
            self.likelihood = likelihood_of(self.spread, self.df, LEAST_DF)
        same = self.adjusted and not self.student
        adjusted = point if same else self.likelihood.maximise(adjusted=True)
        dfs = self.likelihood.dfs(adjusted.omega)
        rule = VarianceRule(point.prior, adjusted.prior, self.share, self.spread.pooled, *dfs)
        return Moderation(rule, self.spread, converged)


def own_spread(groups: Groups, rows: Rows) -> Spread:
    """The spread about each group's own regression on the covariates that vary within it."""
    own = groups.replicates
    squares, df = np.empty_like(own.nobs), own.nobs - 1
    noise = 1e-10 * np.abs(rows.deviations[:-1]).max()
    for chosen, block in rows.by_size(np.zeros_like(df), np.ones_like(df)):
        exog, resid = block[:, 1:, -groups.varying - 1 : -1], block[:, 1:, -1:]
        left, singular, _ = np.linalg.svd(exog, full_matrices=False)
        left *= singular[:, None] > noise
        squares[chosen] = np.sum((resid - left @ (left.swapaxes(1, 2) @ resid)) ** 2, axis=(1, 2))
        df[chosen] -= np.sum(singular > noise, axis=1)
    if df.max() <= 0:
        raise ValueError(
            "No group has replicates to spare after its own regression on the covariates that "
            'vary within it. Use estimator="iterated" with method="ml" or "reml".'
        )
    tied = (df > 0) & (own.tied | (squares <= 1e-24 * (own.squares + rows.within_squares)))
    squares *= df > 0
    return Spread.of(squares, np.maximum(df, 0), tied)


def loglike(prior: Prior, squares: Floats, nobs: Floats, trend: Floats | float) -> float:
    """The log density of each group's normal errors, given their sum of squares: Student's t."""
    squares, stretch = squares / trend, float(np.sum(nobs * np.log(trend)))
    if nobs.min() == 0:
        squares, nobs = squares[nobs > 0], nobs[nobs > 0]
    likelihood = Likelihood(np.maximum(squares, 1e-30 * prior.scale), nobs)
    value = likelihood.value(np.array([prior.omega]), np.log([prior.scale]))[0]
    return float(value) - likelihood.total_df / 2 * math.log(math.pi) - stretch / 2
