"""Estimates of the prior variance, and their standard errors and intervals.

Searches run in u = log(1 + tau2 / smallest variance). That scale has no units, starts at
tau2 = 0, and the likelihood bends no faster than a unit of it allows.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebglm.arrays import Floats, blocks
from ebglm.core.gaussian.sums import Profile, Sums
from ebglm.core.roots import solve
from ebglm.progress import progress

METHODS = ("ml", "reml", "dl", "pm")
GRID_STEP = 0.25
ML, REML = 0, 1
_BOTH = np.array([ML, REML])


def to_tau2(sums: Sums, u: Floats) -> Floats:
    return sums.lowest[:, None] * np.expm1(u)


def to_u(sums: Sums, tau2: Floats) -> Floats:
    return np.log1p(tau2 / sums.lowest[:, None])


def _squares(sums: Sums) -> Floats:
    """A bound on (smallest v + tau2) y'Py at every tau2: an unweighted sum of squared errors."""
    return np.maximum((sums.variance * sums.cross[..., -1]).sum(axis=1), 0)


def loglikes(sums: Sums, u: Floats) -> Floats:
    """The full and the restricted log-likelihood (m x 2 x T) at points u (m or 1 x T)."""
    values = np.empty((len(sums.nobs), 2, u.shape[1]))
    parts = list(blocks(u.shape[1], len(values) * sums.work, cells=2**21))
    for part in progress(parts, "Searching for tau2"):
        profile = sums.at(to_tau2(sums, u[:, part]))
        values[:, ML, part], values[:, REML, part] = profile.loglike, profile.restricted
    return values


@dataclass(frozen=True)
class Scan:
    """Both likelihoods (m x 2 x T) on a grid ``u`` (T), and their maxima's tau2 (m x 2).

    ``near`` is the regression within 2e-5 in u of those maxima.
    """

    u: Floats
    values: Floats
    tau2: Floats
    near: Profile


def scan(sums: Sums) -> Scan:
    """Find the global maxima: climb each peak of a grid that could turn out the highest."""
    # Once the smallest v + tau2 is past this, y'PPy < tr P <= tr W, so both likelihoods fall.
    error = _squares(sums) / sums.df_resid
    last = error / 2 + np.sqrt(error) * np.sqrt(error / 4 + (sums.highest - sums.lowest))
    end = (np.log(np.maximum(last, sums.lowest)) - np.log(sums.lowest)).max()
    if not end < 705:
        raise ValueError(
            "The estimates spread over 1e150 times the smallest standard error, more than "
            "floating point can hold. Check their units."
        )
    u = np.arange(0.0, end + 3 * GRID_STEP, GRID_STEP)
    values = loglikes(sums, u[None])
    rises = values[..., 1:] - values[..., :-1]
    before, after = np.concatenate([-rises[..., :1], rises[..., :-1]], axis=-1), -rises
    # Near a peak the curve gains less, between grid points, than it drops to the next of them.
    promise = values[..., :-1] + np.maximum(before, after)
    promise[np.minimum(before, after) < 0] = -np.inf
    promise[..., 0] = np.where(after[..., 0] < 0, -np.inf, promise[..., 0] + np.abs(rises[..., 1]))
    noise = 2e-14 * (np.abs(values[..., 0]) + sums.nobs[:, None])
    best, height = np.zeros(noise.shape), values[..., 0] + noise
    outcomes, some = np.arange(len(best)), sums
    while True:
        at = outcomes[:, None], _BOTH, promise[outcomes].argmax(axis=-1)
        reach = GRID_STEP * (promise[at] > -np.inf)  # none where only the other has a peak left
        promise[at] = -np.inf
        peak, left, right = u[at[2]], before[at], after[at]
        vertex = peak + reach / 2 * (left - right) / (np.abs(left) + np.abs(right) + 1e-300)
        top, near = _climb(some, vertex, np.maximum(peak - reach, 0), peak + reach)
        reached = near.loglike - near.log_det * _BOTH / 2
        rows, which = (reached > height[outcomes]).nonzero()
        best[outcomes[rows], which] = top[rows, which]
        height[outcomes[rows], which] = reached[rows, which]
        outcomes = (promise > (height + noise)[..., None]).any(axis=(1, 2)).nonzero()[0]
        if not outcomes.size:
            break
        some = sums[outcomes]
    tau2 = to_tau2(sums, best)
    if some is not sums or (best != top).any() or not near.resolved:
        near = sums.resolved_at(tau2)
    return Scan(u, values, tau2, near)


def _climb(sums: Sums, start: Floats, low: Floats, high: Floats) -> tuple[Floats, Profile]:
    """The local maxima (m x 2) of the two likelihoods in their brackets, and the last point tried.

    The score is half of y'PPy less a trace. The log of their ratio is close to a straight line.
    """
    latest: list[Profile] = []

    def log_ratio(u: Floats) -> tuple[Floats, Floats]:
        latest[:] = [at := sums.at(to_tau2(sums, u))]
        ypp = np.maximum(at.ypp, 1e-100)
        trace = np.maximum(np.where(_BOTH, at.trace_p, at.trace_w), 1e-100)
        fall = np.where(_BOTH, at.trace_pp, at.trace_ww)
        return np.log(ypp / trace), fall / trace - 2 * at.yppp / ypp

    top = solve(log_ratio, start, low, high, tolerance=2e-5)
    return top, latest[0]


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
    further = maxima.u[-1] + (drop + 10) * np.linspace(0, 2, 9) ** 2
    u = np.sort(np.r_[maxima.u, top[0], further])
    inside = np.flatnonzero(loglikes(sums, u[None])[0, which] >= cutoff)
    low, high = u[None, [max(inside[0] - 1, 0), inside[-1]]], u[None, [inside[0], inside[-1] + 1]]
    sign = np.array([-1, 1])

    def excess(u: Floats) -> tuple[Floats, Floats]:
        at = sums.at(to_tau2(sums, u))
        value, trace = (at.restricted, at.trace_p) if which == REML else (at.loglike, at.trace_w)
        return sign * (value - cutoff), sign * (at.ypp - trace) / 2

    return to_tau2(sums, solve(excess, (low + high) / 2, low, high))
