"""The exact model by plain sums on fine grids, sharing nothing with the package."""

import numpy as np
from scipy import special, stats


def loglike(table, delta):
    """One table's conditional log-likelihood at each log odds ratio."""
    a, b, c, d = map(int, table)
    events = np.arange(max(0, a - d), a + min(b, c) + 1)
    ways = stats.binom.logpmf(events, a + b, 0.5) + stats.binom.logpmf(a + c - events, c + d, 0.5)
    ways -= ways[events == a]
    return -special.logsumexp(ways + (events - a) * np.asarray(delta)[..., None], axis=-1)


def posterior(table, mean, tau2, grid):
    """The log marginal likelihood, and the posterior's chances on an even grid."""
    logs = loglike(table, grid) + stats.norm.logpdf(grid, mean, np.sqrt(tau2))
    return special.logsumexp(logs) + np.log(grid[1] - grid[0]), special.softmax(logs)


def quantiles(grid, chances, levels=(0.025, 0.975)):
    return np.interp(levels, np.cumsum(chances) - chances / 2, grid)
