"""Estimates of the prior variance, and their standard errors and intervals.

Searches run in u = log(1 + tau2 / smallest variance). That scale has no units, starts at
tau2 = 0, and the likelihood bends no faster than a unit of it allows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ebglm.arrays import Floats, blocks
from ebglm.normal.likelihood import Profile, Sums

METHODS = ("ml", "reml", "dl", "pm")
GRID_STEP = 0.25
ML, REML = 0, 1


def to_tau2(sums: Sums, u: Floats) -> Floats:
    return sums.lowest[:, None] * np.expm1(u)


def to_u(sums: Sums, tau2: Floats) -> Floats:
    return np.log1p(tau2 / sums.lowest[:, None])


def _squares(sums: Sums) -> Floats:
    """A bound on (smallest v + tau2) y'Py at every tau2: an unweighted sum of squared errors."""
    return np.maximum(np.einsum("mj,mj->m", sums.variance, sums.cross[..., -1]), 0)


def loglikes(sums: Sums, u: Floats) -> Floats:
    """The full and the restricted log-likelihood (m x 2 x T) at points u (m x T)."""
    values = np.empty((len(u), 2, u.shape[1]))
    for part in blocks(u.shape[1], len(u) * sums.cross.shape[-1], cells=2**22):
        profile = sums.at(to_tau2(sums, u[:, part]))
        values[:, ML, part], values[:, REML, part] = profile.loglike, profile.restricted
    return values


def solve(
    falling: Callable[[Floats], tuple[Floats, Floats]], start: Floats, low: Floats, high: Floats
) -> Floats:
    """Where each function, given with its slope, falls through zero; else the end it points to.

    Newton's method inside a shrinking bracket. A step below 1e-7 leaves an error near 1e-14.
    """
    x, tried = start, start == low
    for _ in range(200):
        value, slope = falling(x)
        rising = value > 0
        low, high = np.where(rising, x, low), np.where(rising, high, x)
        tried = tried | rising | (x == low)
        newton = x - value / np.minimum(slope, -1e-100)
        inside = (low <= newton) & (newton <= high)
        new = np.where(inside, newton, np.where(tried, (low + high) / 2, low))
        x, step = new, np.abs(new - x)
        if (step <= np.where(inside, 1e-7, 1e-13)).all():
            break
    return x


@dataclass(frozen=True)
class Scan:
    """Both likelihoods (m x 2 x T) on a grid ``u`` (m x T), and their maxima's tau2 (m x 2)."""

    u: Floats
    values: Floats
    tau2: Floats


def scan(sums: Sums) -> Scan:
    """Find the global maxima: climb each peak of a grid that could turn out the highest."""
    # Past this point y'PPy < tr P <= tr W, so both likelihoods fall.
    error = _squares(sums) / sums.df_resid
    last = error / 2 + np.sqrt(error) * np.sqrt(error / 4 + (sums.highest - sums.lowest))
    end = np.log(np.maximum(last, sums.lowest)) - np.log(sums.lowest) + 2 * GRID_STEP
    points = int(end.max() / GRID_STEP) + 2
    step = end[:, None] / (points - 1)
    u = step * np.arange(points)
    values = loglikes(sums, u)
    padded = np.concatenate([values[..., 1:2], values, values[..., -2:-1]], axis=-1)
    before, after = values - padded[..., :-2], values - padded[..., 2:]
    # Near a peak the curve gains less, between grid points, than it drops to the next of them.
    promise = np.where(np.minimum(before, after) >= 0, values + np.maximum(before, after), -np.inf)
    vertex = u[:, None] + step[..., None] * (before - after) / (2 * np.abs(before + after) + 1e-300)
    noise = 2e-14 * (np.abs(values[..., 0]) + sums.nobs[:, None])
    best, height = np.zeros((len(u), 2)), values[..., 0] + noise
    outcomes, some, both = np.arange(len(u)), sums, np.array([ML, REML])
    while outcomes.size:
        at = outcomes[:, None], both, promise[outcomes].argmax(axis=-1)
        promise[at] = -np.inf
        peak = u[at[0], at[2]]
        start = np.where(peak > 0, vertex[at], step[outcomes] / 2)
        top, reached = _climb(
            some, start, np.maximum(peak - step[outcomes], 0), peak + step[outcomes]
        )
        higher = reached > height[outcomes]
        best[outcomes] = np.where(higher, top, best[outcomes])
        height[outcomes] = np.where(higher, reached, height[outcomes])
        outcomes = np.flatnonzero((promise.max(axis=-1) > height + noise).any(axis=1))
        some = sums[outcomes] if outcomes.size else some
    return Scan(u, values, to_tau2(sums, best))


def _climb(sums: Sums, start: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The local maxima (m x 2) of the two likelihoods in their brackets, and the values there."""
    restricted = np.array([False, True])
    latest: list[Profile] = []

    def score(u: Floats) -> tuple[Floats, Floats]:
        latest[:] = [at := sums.at(to_tau2(sums, u))]
        first = at.ypp - np.where(restricted, at.trace_p, at.trace_w)
        return first, first - 2 * at.yppp + np.where(restricted, at.trace_pp, at.trace_ww)

    top = solve(score, start, low, high)
    return top, np.where(restricted, latest[0].restricted, latest[0].loglike)


def solve_q(sums: Sums, targets: Floats) -> Floats:
    """The tau2 (m x T) at which the generalised Q, y'Py, falls to each target; 0 if it is below."""

    def excess(u: Floats) -> tuple[Floats, Floats]:
        at = sums.at(to_tau2(sums, u))
        rss = np.maximum(at.rss, 1e-100)
        return np.log(rss / targets), -at.ypp / rss

    zero = np.zeros_like(targets)
    end = to_u(sums, _squares(sums)[:, None] / targets) + 1
    return to_tau2(sums, solve(excess, zero, zero, end))


def moment_estimate(sums: Sums, method: str) -> Floats:
    """Paule and Mandel's or DerSimonian and Laird's tau2 (m), never negative."""
    df = sums.df_resid[:, None].astype(float)
    if method == "pm":
        return solve_q(sums, df)[:, 0]
    at = sums.resolved_at(np.zeros_like(df))
    return (np.maximum(at.rss - df, 0) * at.unit / at.trace_p)[:, 0]


def standard_error(sums: Sums, method: str, tau2: Floats) -> Floats:
    """The large-sample standard error of each estimate (m x 1), by metafor's definitions."""
    at = sums.resolved_at(tau2) if method == "reml" else sums.at(tau2)
    if method == "dl":  # from the exact variance of Q
        zero = sums.resolved_at(np.zeros_like(tau2))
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


def profile_interval(sums: Sums, maxima: Scan, which: int, alpha: float) -> Floats:
    """For one outcome, the ends of the set of tau2 that a likelihood-ratio test accepts."""
    top = to_u(sums, maxima.tau2[:, which, None])
    drop = special.chdtri(1, alpha)
    cutoff = loglikes(sums, top)[0, which, 0] - drop / 2
    further = maxima.u[0, -1] + (drop + 10) * np.linspace(0, 2, 9) ** 2
    u = np.sort(np.r_[maxima.u[0], top[0], further])
    inside = np.flatnonzero(loglikes(sums, u[None])[0, which] >= cutoff)
    low, high = u[None, [max(inside[0] - 1, 0), inside[-1]]], u[None, [inside[0], inside[-1] + 1]]
    sign = np.array([-1, 1])

    def excess(u: Floats) -> tuple[Floats, Floats]:
        at = sums.at(to_tau2(sums, u))
        value, trace = (at.restricted, at.trace_p) if which == REML else (at.loglike, at.trace_w)
        return sign * (value - cutoff), sign * (at.ypp - trace) / 2

    return to_tau2(sums, solve(excess, (low + high) / 2, low, high))
