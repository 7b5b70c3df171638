"""The prior of the bulk of the variances, from moments that outliers cannot move far.

The method is that of Phipson, Lee, Majewski, Alexander and Smyth (2016), Annals of Applied
Statistics 10, 946-963: the logs are Winsorized, and matched to those of a scaled F distribution.
"""

import math

import numpy as np
from scipy import optimize, special

from ebglm.arrays import Floats
from ebglm.core import rules
from ebglm.core.variances.prior import Prior

LEVELS = np.array([0.05, 0.9])  # the quantiles at which the logs are cut
LARGE_DF = 1e7  # stands for infinity, which SciPy's F distribution does not take


def on_common_df(ratios: Floats, df: Floats, prior_df: float) -> Floats:
    """Variances over the prior's scale, each moved to the same quantile on the largest df."""
    most, prior_df, fewer = df.max(), min(prior_df, LARGE_DF), df < df.max()
    own, some = df[fewer], ratios[fewer]
    below, above = special.fdtr(own, prior_df, some), special.fdtrc(own, prior_df, some)
    low, moved = below < above, ratios.copy()
    # The reciprocal of an F variable is one too, so the smaller tail serves on either side.
    dfs = np.where(low, most, prior_df), np.where(low, prior_df, most)
    tail = np.maximum(np.minimum(below, above), 1e-300)
    moved[fewer] = np.maximum(special.fdtri(*dfs, tail), 1e-300) ** np.where(low, 1, -1)
    return moved


def _log_f_moments(df: float, omega: float) -> tuple[float, float]:
    """The mean and the variance of log F on ``df`` and 1 / ``omega``, Winsorized."""
    other = 1 / max(omega, 1 / LARGE_DF)
    cuts = np.log(special.fdtri(df, other, LEVELS))
    logs, weights = rules.legendre(cuts[0], cuts[1], 40)
    log_density = (df * logs - (df + other) * np.log1p(df / other * np.exp(logs))) / 2
    inside = rules.masses(log_density, weights) * (LEVELS[1] - LEVELS[0])
    values, mass = np.append(logs, cuts), np.append(inside, [LEVELS[0], 1 - LEVELS[1]])
    mean = mass @ values
    return mean, mass @ (values - mean) ** 2


def winsorized_prior(logs: Floats, df: float, least_df: float) -> Prior:
    """From the logs of variances on a common ``df``. The prior gets at least ``least_df``."""
    logs = np.clip(logs, *np.quantile(logs, LEVELS))
    variance = logs.var(ddof=1)

    def excess(omega: float) -> float:
        return variance - _log_f_moments(df, omega)[1]

    if excess(0) <= 0:
        omega = 0.0
    elif excess(1 / least_df) >= 0:
        omega = 1 / least_df
    else:
        omega = optimize.brentq(excess, 0, 1 / least_df, xtol=1e-10)
    scale = math.exp(logs.mean() - _log_f_moments(df, omega)[0])
    return Prior(1 / omega if omega else math.inf, scale)
