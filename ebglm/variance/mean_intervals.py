"""Intervals for the groups' own means, and for contrasts of them."""

import math
from dataclasses import replace

import numpy as np
from scipy import optimize, special
from scipy.interpolate import CubicHermiteSpline

from ebglm.arrays import Floats, blocks
from ebglm.core import constants
from ebglm.core.roots import solve
from ebglm.core.variances.guard import Guard
from ebglm.core.variances.likelihood import Likelihood
from ebglm.core.variances.moderation import Moderation, Noise
from ebglm.core.variances.prior import Prior, Spread
from ebglm.core.variances.replicates import Replicates
from ebglm.inference import critical_value


def own_mean_noise(moderation: Moderation, own: Replicates, guard: Guard) -> Noise:
    """The variances behind the groups' own means.

    Where spread goes with level, a group may look quiet only because its mean came out low. Its
    variance then moves toward the one pooled near its level: the further, the closer that relation
    is and the fewer rows the group has.
    """
    noise = moderation.noise
    if guard.share == 1:
        return noise
    groups = np.count_nonzero(own.nobs > 1)
    closeness = abs(guard.level_score or 0) / math.sqrt(groups) + guard.tied / groups
    doubt = np.where(own.tied, 1.0, min(closeness / constants.CLOSE_RELATION, 1.0))
    doubt *= constants.DOUBTED_DF / (constants.DOUBTED_DF + own.nobs - 1)
    doubt *= min(2 * (1 - guard.share), 1)
    shortfall = np.maximum(_pooled_nearby(own, noise.variances) - noise.variances, 0)
    return replace(noise, variances=noise.variances + doubt * shortfall)


def _pooled_nearby(own: Replicates, variances: Floats) -> Floats:
    """For each group, the variance pooled over the groups that could well have given its mean.

    Another group counts in full up to half its reach from that mean, and not past one and a half.
    """
    reach = constants.NEIGHBOURHOOD * np.sqrt(variances / own.precision)
    means = (own.mean - own.mean[reach.argmin()]).astype(np.longdouble)  # the sums cancel
    slopes = np.array([own.squares, own.nobs - 1], np.longdouble) / reach

    def ramps_from(starts: Floats) -> Floats:
        """At each mean, the sum of lines with those slopes that rise from 0 at the starts."""
        order = np.argsort(starts)
        running = np.pad(
            np.cumsum(np.vstack([slopes, slopes * starts])[:, order], 1), [(0, 0), (1, 0)]
        )
        slope, offset = np.split(running[:, np.searchsorted(starts[order], means)], 2)
        return slope * means - offset

    corners = (-1.5, 1), (-0.5, -1), (0.5, -1), (1.5, 1)
    squares, df = np.sum([sign * ramps_from(means + at * reach) for at, sign in corners], axis=0)
    return (squares / np.maximum(df, 1)).astype(float)


def scales_without_each(spread: Spread, omega: float) -> Floats:
    """For given prior df, the ML scale from all the groups but each in turn.

    The score of all the groups is one smooth curve, so it is interpolated, and each group's own
    term taken from it.
    """
    likelihood = Likelihood(*spread.informative())
    if len(spread.informative()[1]) < 2:
        raise ValueError('interval="cox" needs at least two groups with replicates.')
    low, high = likelihood.log_range[0] - 0.1, likelihood.log_range[1] + 0.1
    grid = np.linspace(low, high, int((high - low) / 0.01) + 2)
    parts = (grid[part] for part in blocks(len(grid), len(likelihood.squares)))
    scores = np.hstack([likelihood.scale_score(np.full(len(t), omega), t) for t in parts])
    curve = CubicHermiteSpline(grid, *scores)

    def others(log_scale: Floats) -> tuple[Floats, Floats]:
        ratio = spread.filled * (spread.df > 0) * np.exp(-log_scale)
        shrink = 1 / (1 + omega * ratio)
        own = ratio * shrink * (1 + omega * spread.df)
        return curve(log_scale) - own + spread.df, curve(log_scale, 1) + own * shrink

    start = likelihood.best_scale(np.array([omega])).repeat(len(spread.df))
    return np.exp(solve(others, start, low, high))


def cox_excess(spread: Spread, omega: float, scales: Floats, alpha: float) -> tuple[Floats, Floats]:
    """How far each tail of the plug-in interval exceeds alpha / 2, and t's density at its limit.

    The prior df count as known, and each group's scale as estimated from the other groups.
    """
    own = spread.df / (2 + 2 * omega * (spread.df + 2))
    skew = own * omega * (spread.df + 2) / (1 + omega * (spread.df + 4))
    information = own.sum() - own
    bias = (skew.sum() - skew) / information**2
    inverse_df = omega / (1 + omega * spread.df)
    df = 1 / np.maximum(inverse_df, 1e-12)
    t = critical_value(alpha, df)
    density = special.poch(df / 2, 0.5) * np.exp(-(df + 1) / 2 * np.log1p(t**2 / df))
    density /= np.sqrt(np.pi * df)
    borrowed = 1 / (1 + omega * spread.squares / scales)
    bend = borrowed**2 / 4 * (1 + (df + 1) * t**2 / (df + t**2))
    return t * density * (bend / information - bias * borrowed) / 2, density


def cox_interval(spread: Spread, prior: Prior, alpha: float) -> tuple[Floats, Floats]:
    """Each group's variance under the other groups' scale, and Cox's corrected critical value."""
    scales = scales_without_each(spread, prior.omega)
    excess, density = cox_excess(spread, prior.omega, scales, alpha)
    df, tail = prior.df + spread.df, alpha / 2 - excess
    shifted = -special.stdtrit(np.minimum(df, 1e15), np.where(tail > 0, tail, alpha / 2))
    variances = (scales + prior.omega * spread.squares) / (1 + prior.omega * spread.df)
    return variances, np.where(tail > 0, shifted, shifted + excess / density)


def matched_t(variances: Floats, df: Floats) -> tuple[float, float]:
    """The scale and df of the t with the variance and kurtosis of a sum of scaled t's, df > 4."""
    terms = variances / (1 - 2 / df)
    total = float(terms.sum())
    kurtosis = float(np.sum((terms / total) ** 2 / (df - 4)))
    matched = 4 + 1 / kurtosis if kurtosis else math.inf
    return math.sqrt(total * (1 - 2 / matched)), matched


def _fourier_rule(step: float = 0.05) -> tuple[Floats, Floats]:
    """Ooura and Mori's nodes u and weights for (2 / pi) times the integral of f(u) sin(u) / u."""
    t = step * np.r_[-80:0, 1:61]
    rise = -np.expm1(-6 * np.sinh(t))
    slope = np.append((1 - 6 * t * np.cosh(t) * (1 - rise) / rise) / rise, 1 / 2)
    nodes = np.pi / step * np.append(t / rise, 1 / 6)  # the last is the limit at t = 0
    return nodes, 2 * slope * np.sin(nodes) / nodes


_NODES, _WEIGHTS = _fourier_rule()


def sum_of_t_tail(limit: float, variances: Floats, df: Floats) -> float:
    """The chance that the size of a sum of scaled t's exceeds a limit, by Fourier inversion."""
    heavy = df < 100
    scales, orders = np.sqrt(variances[heavy] * df[heavy]), df[heavy] / 2
    frequency = _NODES / limit
    logs = -0.5 * frequency**2 * np.sum(variances[~heavy] / (1 - 2 / df[~heavy]))
    for part in blocks(len(orders), len(_NODES)):
        order, z = orders[part], np.minimum(frequency[:, None] * scales[part], 1e8)
        terms = np.log(2 * special.kve(order, z)) - z + order * np.log(z / 2)
        logs += np.minimum(terms - special.gammaln(order), 0).sum(axis=1)
    return float(np.clip(-np.expm1(logs) @ _WEIGHTS, 0, 1))


def cumulant_interval(
    estimate: float, variances: Floats, df: Floats, alpha: float
) -> tuple[float, float, float, float]:
    """The scale, df, p-value and half-width for an estimate whose error is a sum of scaled t's.

    Where a term has no fourth cumulant, the sum's own law is used, and the df are NaN.
    """
    if df.min() > 4:
        scale, matched = matched_t(variances, df)
        pvalue = 2 * special.stdtr(matched, -abs(estimate) / scale)
        return scale, matched, pvalue, scale * critical_value(alpha, matched)
    scale = math.sqrt(variances.sum())
    variances = variances / scale**2

    def excess(log_limit: float) -> float:
        return sum_of_t_tail(math.exp(log_limit), variances, df) - alpha

    low = math.log(critical_value(alpha) * math.sqrt(variances.max())) - 1
    high = math.log(np.sqrt(variances) @ critical_value(alpha / len(df), df)) + 1
    half = scale * math.exp(optimize.brentq(excess, low, high, xtol=1e-10))
    return scale, math.nan, sum_of_t_tail(abs(estimate) / scale + 1e-12, variances, df), half
