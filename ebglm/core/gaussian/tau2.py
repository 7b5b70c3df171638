"""Moment estimates of the normal model's prior variance, its standard errors and its Q-profile."""

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.gaussian.sums import Sums
from ebglm.core.roots import solve


def solve_q(sums: Sums, targets: Floats) -> Floats:
    """The tau2 (m x T) at which the generalised Q, y'Py, falls to each target; 0 if it is below."""

    def excess(u: Floats) -> tuple[Floats, Floats]:
        at = sums.at(sums.to_tau2(u))
        rss = np.maximum(at.rss, 1e-100)
        return np.log(rss / targets), -at.ypp / rss

    zero = np.zeros_like(targets)
    end = sums.to_u(sums.squares[:, None] / targets) + 1
    return sums.to_tau2(solve(excess, zero, zero, end))


def moment_estimate(sums: Sums, method: str) -> Floats:
    """Paule and Mandel's or DerSimonian and Laird's tau2 (m), never negative."""
    df = sums.df_resid[:, None].astype(float)
    if method == "pm":
        return solve_q(sums, df)[:, 0]
    at = sums.resolved(sums.at(np.zeros_like(df)))
    return (np.maximum(at.rss - df, 0) * at.unit / at.trace_p)[:, 0]


def standard_error(sums: Sums, method: str, tau2: Floats) -> Floats:
    """The large-sample standard error of each estimate (m x 1), by metafor's definitions."""
    at = sums.resolved(sums.at(tau2)) if method == "reml" else sums.at(tau2)
    if method == "dl":  # from the exact variance of Q
        zero = sums.resolved(sums.at(np.zeros_like(tau2)))
        ratio = tau2 / zero.unit
        spread = sums.df_resid[:, None] + 2 * ratio * zero.trace_p + ratio**2 * zero.trace_pp
        return zero.unit * np.sqrt(2 * spread) / zero.trace_p
    if method == "pm":
        nobs, df = sums.nobs[:, None], sums.df_resid[:, None]
        return at.unit * np.sqrt(2 * nobs**2 / df) / at.trace_w
    return at.unit * np.sqrt(2 / (at.trace_ww if method == "ml" else at.trace_pp))


def q_profile_interval(sums: Sums, alpha: float) -> Floats:
    """Viechtbauer's (2007) exact interval (m x 2), from the chi-square law of y'Py."""
    return solve_q(sums, special.chdtri(sums.df_resid[:, None], [alpha / 2, 1 - alpha / 2]))
