"""The checks that a regression's data must pass before own variances set the weights."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ebglm.arrays import Bools, Floats
from ebglm.core import constants
from ebglm.core.variances.guard import Guard, level_score, own_share, quietness
from ebglm.core.variances.trend import find_trend
from ebglm.variance.groups import Groups
from ebglm.variance.rows import Rows

LONE_ROWS = 0.25  # groups of one are checked when they hold more than this share of the rows


@dataclass(frozen=True)
class WithinFit:
    """The unweighted regression on the m combinations of covariates that vary within groups.

    In its orthonormal basis a group has the ``scores`` Z'r (m x k). ``leverage`` and
    ``squared_leverage`` are the traces of the group's Z'Z and of its square.
    """

    squares: Floats
    df: Floats
    scores: Floats
    leverage: Floats
    squared_leverage: Floats

    @classmethod
    def of(cls, rows: Rows) -> "WithinFit":
        within, ones = rows.within(), np.ones(len(rows.nobs))
        squares, leverage = within.residuals(ones)
        df = np.where(within.nobs - leverage > 1e-6, within.nobs - leverage, 0)
        return cls(squares, df, within.within_scores(), leverage, within.squared_leverages())

    @property
    def variances(self) -> Floats:
        return self.squares / np.where(self.df > 0, self.df, np.inf)

    def effects_score(self) -> float:
        """The normal score against effects that are the same in all groups.

        If they are, a group's residuals point in any direction alike, whatever its variance. That
        fixes the mean and variance of the part of them that its own covariates explain.
        """
        variances, df = self.variances, np.where(self.df > 0, self.df, np.inf)
        expected = self.leverage - self.squared_leverage
        excess = np.sum(self.scores**2, axis=0) - variances * expected
        # A group is taken to have some directions of equal leverage, and the rest of none.
        each = self.squared_leverage / np.maximum(self.leverage, 1e-300)
        directions, average = self.leverage / np.maximum(each, 1e-300), expected / df
        others = np.maximum(self.df + self.leverage - directions, 0)
        free = directions * (each - average) ** 2 * (1 - each) + others * average**2
        noise = 2 * variances**2 * free * self.df / (self.df + 2)
        # Without weights the noisiest group would decide; with full ones, the fit's own error.
        weights = (self.df > 0) / (variances + self.squares.sum() / self.df.sum())
        if free @ weights <= 1e-9 * self.squared_leverage @ weights:  # no df beside the effects
            return self._leverage_score()
        return float(weights @ excess / math.sqrt(weights**2 @ noise + 1e-300))

    def _leverage_score(self) -> float:
        """The normal score of variances that rise with leverage, as varying effects make them."""
        used = self.df > 0
        leverage, quiet = self.leverage[used], quietness(self.variances[used])
        if np.ptp(leverage) <= 1e-6 * leverage.max() or np.ptp(quiet) == 0:
            return -math.inf
        return float(-np.corrcoef(leverage, quiet)[0, 1] * math.sqrt(used.sum() - 1))

    def spread_score(self, trend: Floats | float) -> float:
        """The size of the normal score of spread going with a group's own effects."""
        used = self.df > 0
        quiet = quietness((self.variances / trend)[used])
        scores, width = self.scores[:, used], len(self.scores)
        if 2 * width > used.sum():
            return 0.0
        explained = np.sum(scores**2, axis=0) / np.maximum(self.squares[used], 1e-300)
        # How fast the weighted scores change with the fitted effects, on average over directions.
        slope = quiet @ (self.leverage[used] - 2 * (1 - quiet) * explained) / width
        terms = (scores * (quiet - slope)).T
        statistic = terms.sum(axis=0) @ np.linalg.lstsq(terms, np.ones(len(terms)), rcond=1e-9)[0]
        return float(-special.ndtri(max(special.chdtrc(width, max(statistic, 0)), 1e-300) / 2))


def check_groups(groups: Groups, rows: Rows, plain: tuple[Groups, Rows], blocks: bool) -> Guard:
    """Test the groups, whose ``rows`` hold the unweighted fit.

    ``plain`` is the same pair without any link, whose design the trend follows. ``blocks`` says
    whether the groups may have effects of their own.
    """
    own = groups.replicates
    within = WithinFit.of(rows) if groups.varying else None
    squares, df = (within.squares, within.df) if within else (own.squares, own.nobs - 1)
    tied = own.tied if groups.has_spread else np.zeros(len(df), dtype=bool)
    lone = (df == 0) | (own.tied & ~tied)
    if own.nobs[lone].sum() > LONE_ROWS * own.nobs.sum():
        free = 1 - own.nobs * rows.mean_reach
        lone &= free > 1e-6
        squares = np.where(lone, own.nobs * rows.means[-1] ** 2 / np.maximum(free, 1e-6), squares)
        df = np.where(lone, 1.0, df)
    else:
        lone[:] = False
    used = df > 0

    trend, exog = None, plain[0].mean_exog
    if not tied.any():
        trend = find_trend(squares, df, exog, plain[1].params, plain[1].basis)
    relative = trend.at(exog) if trend else 1.0
    variances = (squares / relative)[used] / df[used]
    between = rows.means[: len(rows.params) - groups.varying, used].T
    level = level_score(rows.means[-1, used], variances, between, lone[used])
    return judge(Guard(trend=trend, level_score=level), within, relative, tied, blocks)


def judge(
    found: Guard, within: WithinFit | None, relative: Floats | float, tied: Bools, blocks: bool
) -> Guard:
    """Test the effects within groups, and set the share, given the trend and the scores ``found``.

    ``relative`` is that trend in each group.
    """
    trend, level, within_score = found.trend, found.level_score or 0.0, found.within_score
    effects = -math.inf
    if within and within.squares @ within.df > 0 and len(within.scores):
        within_score = max(within_score, within.spread_score(relative))
        effects = within.effects_score() if blocks else effects
    against_effects = effects + constants.EFFECTS_SCORE_PREMIUM
    if trend:  # where effects vary, any weights change which average of them is estimated
        trend = replace(trend, slopes=trend.slopes * own_share(against_effects))
    score = max(abs(level), within_score - constants.WITHIN_SCORE_DISCOUNT, against_effects)
    return Guard(own_share(score, tied), trend, level, within_score, effects, int(tied.sum()))
