"""What the likelihood says beyond its maximum: intervals for the prior and for the variances."""

import math

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core import rules
from ebglm.core.roots import solve
from ebglm.core.search import accepted_range
from ebglm.core.variances.likelihood import Likelihood
from ebglm.core.variances.prior import Prior, Spread


def _profile(likelihood: Likelihood, omega: Floats, adjusted: bool) -> tuple[Floats, Floats]:
    """The best log scale at each omega, and the log-likelihood there."""
    log_scale = likelihood.best_scale(omega)
    return log_scale, likelihood.value(omega, log_scale) + adjusted * likelihood.adjustment(omega)


def _omega_limits(
    likelihood: Likelihood, adjusted: bool, drop: float, most: float
) -> tuple[Floats, float]:
    """The least and greatest omega whose profile is within ``drop`` of the top, and that cutoff."""
    top = likelihood.maximise(adjusted).omega

    def height(omega: Floats) -> Floats:
        return _profile(likelihood, omega, adjusted)[1]

    limits = accepted_range(height, likelihood.grid(max(most, top)), top, drop)
    return limits, height(np.array([top]))[0] - drop


def profile_intervals(likelihood: Likelihood, adjusted: bool, alpha: float) -> Floats:
    """Likelihood-ratio limits (2 x 2) for the prior's df and its scale."""
    limits, cutoff = _omega_limits(likelihood, adjusted, special.chdtri(1, alpha) / 2, 1e3)

    def farthest(side: int) -> float:
        """The accepted region's extreme in the scale: its edge at each omega, on finer grids."""
        ends = np.log(limits + likelihood.bend)
        for _ in range(4):
            grid = np.linspace(ends[0], ends[1], 33)
            omega = np.maximum(np.exp(grid) - likelihood.bend, 0)
            centre, values = _profile(likelihood, omega, adjusted)
            target = cutoff - adjusted * likelihood.adjustment(omega)

            def excess(
                distance: Floats, at: tuple[Floats, ...] = (omega, centre, target)
            ) -> tuple[Floats, Floats]:
                log_scale = at[1] + side * distance
                slope = side * likelihood.scale_score(at[0], log_scale)[0] / 2
                return likelihood.value(at[0], log_scale) - at[2], slope

            zero = np.zeros_like(omega)
            edge = side * centre + solve(excess, zero + 1, zero, zero + 200)
            best = int(np.where(values >= cutoff - 1e-6, edge, -np.inf).argmax())
            ends = grid[[max(best - 1, 0), min(best + 1, 32)]]
        return math.exp(side * edge[best])

    with np.errstate(divide="ignore"):
        return np.array([1 / limits[::-1], [farthest(-1), farthest(1)]])


def variance_limits(spread: Spread, prior: Prior, corrected: bool, alpha: float) -> Floats:
    """Limits (2 x k) for each group's variance: at the fitted prior, or allowing for its error."""
    estimate = prior.moderate(spread.squares, spread.df)
    if corrected:
        variance, df = _matched_posterior(spread)
    elif prior.omega:
        variance, df = estimate, prior.df + spread.df
    else:
        return np.array([estimate, estimate])
    return limits_around(estimate, variance, df, alpha)


def limits_around(estimate: Floats, variance: Floats, df: Floats, alpha: float) -> Floats:
    """The limits (2 x k) of a ``variance`` on ``df``, stretched if need be to hold the estimate."""
    with np.errstate(divide="ignore", over="ignore"):
        lower, upper = variance * df / special.chdtri(df, [[alpha / 2], [1 - alpha / 2]])
    return np.array([np.minimum(lower, estimate), np.maximum(upper, estimate)])


def _log_moments(df: Floats) -> tuple[Floats, Floats]:
    """The mean and, to 0.05%, the variance of log(chi2(df) / df)."""
    half, step = df / 2, 1 / (df / 2 + 1)
    return special.psi(half) - np.log(half), half**-2 + step * (1 + step * (1 / 2 + step / 6.5))


def _matched_posterior(spread: Spread) -> tuple[Floats, Floats]:
    """The scale and df that give the log of each group's variance its posterior mean and variance.

    Omega is integrated out under a flat prior; priors that favour equal variances undercover.
    Given omega, the log scale is as uncertain as that of a pooled variance on the scale's df.
    """
    likelihood = Likelihood(*spread.informative())
    limits = _omega_limits(likelihood, True, 6.0, likelihood.most_omega(adjusted=True))[0]
    low, high = np.log(limits + likelihood.bend)
    log_width, weights = rules.legendre(low, high, 12)
    omega = np.exp(log_width) - likelihood.bend
    log_scale, values = _profile(likelihood, omega, True)
    mass = rules.masses(values + log_width, weights)
    first, second = np.zeros((2, len(spread.df)))
    unit = likelihood.pooled
    nodes = zip(mass, omega, np.exp(log_scale), likelihood.scale_df(omega), strict=True)
    for share, own, scale, scale_df in nodes:
        total, count = scale + own * spread.squares, 1 + own * spread.df
        (bias, noise), scale_noise = _log_moments(count / own), _log_moments(scale_df)[1]
        borrowed = scale / total
        mean = np.log(count * unit / total) + bias
        first += share * mean
        second += share * (mean**2 + noise + borrowed**2 * scale_noise)
    variance = np.maximum(second - first**2, 1e-15)
    df = 2 / variance + 1
    for _ in range(8):  # each pass cuts the error to a third or less
        df *= (_log_moments(df)[1] / variance) ** (2 / 3)
    return unit * np.exp(_log_moments(df)[0] - first), df


def hierarchical_variances(spread: Spread, omega: float) -> Floats:
    """Posterior means for given prior df, under a flat prior on the log of the scale."""
    likelihood = Likelihood(*spread.informative())
    if likelihood.total_df <= 2:
        raise ValueError("The posterior mean of a variance needs more than 2 df over all groups.")
    point = np.array([omega])
    centre, width = likelihood.best_scale(point), np.sqrt(2 / likelihood.scale_df(point))
    log_scale, weights = rules.stretched(centre - 200, centre, centre + 200, width, 320)
    values = likelihood.value(np.full(len(weights), omega), log_scale)
    scale = np.exp(log_scale) @ rules.masses(values, weights)
    count = 1 + omega * (spread.df - 2)
    means = np.full(len(count), np.inf)
    return np.divide(scale + omega * spread.squares, count, out=means, where=count > 0)
