"""The test that the groups' means stray from the regression by no more than their errors."""

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.variances.moderation import Moderation
from ebglm.variance.diagnostics import Significance
from ebglm.variance.rows import Rows


def lack_of_fit(rows: Rows, moderation: Moderation, most_df: int) -> Significance:
    """The score test of tau2 = 0, as an F ratio with Satterthwaite's df.

    The variances come from within the groups alone. Over its group's moderated variance each
    squared residual is a t variable's, so it is first put on the chi-square scale. With equal
    variances and counts this is the classical test of lack of fit.
    """
    noise, prior = moderation.noise, moderation.adjusted
    mean_weights = rows.nobs / noise.variances
    rows.solve(mean_weights, 1 / noise.variances)
    squares = rows.nobs * rows.means[-1] ** 2 / moderation.spread.moderated(prior)
    free = np.maximum(1 - mean_weights * rows.mean_reach, 1e-14)
    if prior.omega:
        df = prior.df + moderation.spread.df
        expected = special.psi((df + 1) / 2) - special.psi(df / 2)
        squares = free * np.log1p(squares / (free * df)) / expected
    relative = mean_weights / mean_weights.max()
    trace = float(relative @ free)
    dfs = (
        float(np.clip(trace**2 / _trace_of_square(rows, mean_weights), 1, most_df)),
        noise.scale_df / float(noise.borrowed.mean()) ** 2,
    )
    statistic = float(relative @ squares) / trace
    return Significance(statistic, float(special.fdtrc(*dfs, statistic)), dfs)


def _trace_of_square(rows: Rows, mean_weights: Floats) -> float:
    """tr PP over the means, in units of their greatest weight."""
    relative = mean_weights / mean_weights.max()
    second, third = (rows.mean_gram(mean_weights * relative**n) for n in (1, 2))
    return float(max(relative @ relative - 2 * np.trace(third) + np.sum(second**2), 1e-14))
