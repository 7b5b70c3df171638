"""Moderated t and F tests: each group's variance for a test, and the law that goes with it."""

from dataclasses import dataclass

import numpy as np
from scipy import interpolate, special

from ebglm.arrays import Floats
from ebglm.core import constants
from ebglm.core.roots import solve
from ebglm.core.variances.likelihood import Likelihood
from ebglm.core.variances.moderation import Moderation, VarianceRule
from ebglm.core.variances.outliers import VarianceMixture
from ebglm.core.variances.prior import Prior, Spread
from ebglm.storage import stored

FEWEST_ROBUST = 20
MANY = 4000  # groups, among which the prior's error is negligible and a spline saves time


@stored("moderated-tests")
@dataclass(frozen=True)
class Moderated:
    """Moderated ``variances`` on ``df``, from a ``spread`` about its trend.

    ``robust`` says that outliers were allowed for, so that ``prior`` is only the bulk's. The exact
    test under a ``mixture`` has this ``share`` in the log p-values, and the t test the rest.
    """

    prior: Prior
    spread: Spread
    variances: Floats
    df: Floats
    robust: bool = False
    mixture: VarianceMixture | None = None
    t_limits: bool = False  # in files of format 2, whose features keep their limits
    share: float = 1.0

    @classmethod
    def under(cls, prior: Prior, spread: Spread) -> "Moderated":
        """No variance has more df than all the groups together."""
        return cls(
            prior,
            spread,
            spread.moderated(prior),
            np.minimum(spread.df + prior.df, spread.df.sum()),
        )

    def least_critical_values(self, alpha: float) -> Floats:
        """Under a mixture, the statistics at which the exact p-value is ``alpha``; otherwise 0."""
        if self.mixture is None or self.t_limits:
            return np.zeros(len(self.df))
        reach = self.mixture.reach(alpha, *_own(self.spread, self.prior))
        exact = reach * np.sqrt(self.spread.trend / self.variances)
        if self.share == 1:
            return exact

        def excess(statistics: Floats) -> Floats:
            return np.log(self.pvalues(statistics**2 * self.variances) / alpha)

        def with_slope(statistics: Floats) -> tuple[Floats, Floats]:
            here = excess(statistics)
            return here, (excess(statistics + 1e-3) - here) / 1e-3

        low, high = np.sort([exact, -special.stdtrit(self.df, alpha / 2)], axis=0)
        return solve(with_slope, (low + high) / 2, 0.99 * low, 1.01 * high, 1e-3)

    def pvalues(self, squares: Floats, count: int = 1) -> Floats:
        """For sums of squares that are the true variance times chi-square on ``count`` df."""
        known = ~np.isnan(squares)
        squares, found = np.where(known, squares, 0), np.ones(len(squares))
        if self.mixture is None or self.share < 1:
            found = f_tail(squares / (count * self.variances), count, self.df)
        if self.mixture is not None:
            own = _own(self.spread, self.prior)
            exact = self.mixture.pvalues(squares / self.spread.trend, count, *own)
            found = exact**self.share * found ** (1 - self.share)
        return np.where(known, found, np.nan)


def _own(spread: Spread, bulk: Prior) -> tuple[Floats, Floats]:
    """The sample variances and their df. A group without any counts as typical, on next to none."""
    if spread.df.min() > 0:
        return spread.squares / spread.df, spread.df
    df = np.where(spread.df > 0, spread.df, 0.01)
    return np.where(spread.df > 0, spread.squares / df, bulk.scale), df


def f_tail(statistics: Floats, count: float, df: Floats) -> Floats:
    """The upper tail of F. For many tests on the largest df, a spline gives its log to 1e-8."""
    common = df == df.max()
    if np.count_nonzero(common) < MANY:
        return special.fdtrc(count, df, statistics)
    scores = np.arcsinh(np.sqrt(statistics))
    nodes = np.linspace(0, np.arcsinh(np.sqrt(1 + 1000 / count)), 500)  # the tail is above 1e-250
    ratios = np.sinh(nodes) ** 2 * count / df.max()  # SciPy 1.13's fdtrc is rough at large df
    exact = special.betaincc(count / 2, df.max() / 2, ratios / (1 + ratios))
    spline = interpolate.CubicSpline(nodes, np.log(exact))
    places = np.minimum(scores / nodes[1], len(nodes) - 1.5).astype(np.intp)
    offsets, logs = np.minimum(scores, nodes[-1]) - nodes[places], np.zeros(len(df))
    for coefficients in spline.c:  # Horner's rule; the spline's own search is five times slower
        logs = logs * offsets + coefficients[places]
    tails, others = np.exp(logs), np.flatnonzero(~common | (scores > nodes[-1]))
    tails[others] = special.fdtrc(count, df[others], statistics[others])
    return tails


def moderate_robustly(spread: Spread, adjusted: bool) -> Moderated:
    """Under the likeliest conjugate prior, and a mixture of them as far as that is likelier.

    Groups with no spread say nothing of the prior, and are left out of its fit.
    """
    used = (spread.df > 0) & ~spread.tied
    squares, df = (values if used.all() else values[used] for values in (spread.squares, spread.df))
    likelihood = Likelihood(squares, df)
    prior = likelihood.maximise(adjusted).prior
    one = Moderated.under(prior, spread)
    if len(df) < MANY:  # the df then allow for the error in the prior
        rule = VarianceRule(prior, prior, 1.0, spread.pooled, *likelihood.dfs(prior.omega))
        noise = Moderation(rule, spread).noise
        one = Moderated(prior, spread, noise.variances, noise.df)
    if len(df) < FEWEST_ROBUST:
        return one
    mixture, share = VarianceMixture.fit(squares / df, df, prior)
    if not share:
        return one
    variances, total = mixture.moderated(*_own(spread, mixture.bulk))
    variances = share * spread.trend * variances + (1 - share) * one.variances
    total = 1 / (share / np.minimum(total, df.sum()) + (1 - share) / one.df)
    return Moderated(mixture.bulk, spread, variances, total.round(2), True, mixture, share=share)


def share_as_levels(means: Floats, spread: Spread, nobs: Floats) -> float:
    """The share that is kept of a trend along the groups' means, which grows as they differ more.

    If they are mostly noise, as those of log ratios are, a large one is a sign of a large variance
    that the test would then count twice.
    """
    used = spread.df > 0
    low, high = np.quantile(means[used], [0.25, 0.75])
    noise = np.median(spread.squares[used] / (spread.df[used] * nobs[used]))
    apart = (high - low) / (np.sqrt(noise) + 1e-300)
    return float(np.clip((1 + apart - constants.LEVELS_RANGE) / 2, 0, 1))
