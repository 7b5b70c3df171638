"""Estimators of the prior by name, and the moment estimators among them.

Each takes positive sums of squares on positive df.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from ebglm.arrays import Floats, Ints
from ebglm.core.search import highest_peak
from ebglm.core.variances.likelihood import Likelihood, Point
from ebglm.core.variances.prior import Prior, Spread

METHODS = ("ml", "reml", "moments", "log-moments", "cube-root", "hui-berger", "limma")
LIKELIHOODS = ("ml", "reml")
POWERS = {"moments": 1.0, "cube-root": 1 / 3}


def read_omega(prior_df: float) -> float:
    """The reciprocal of the prior df that a user gave."""
    if not prior_df > 0:
        raise ValueError(f"prior_df must be positive; got {prior_df!r}.")
    return 1 / prior_df


def distinct(df: Floats) -> tuple[Floats, Floats, Ints]:
    """Values that include every df, how many groups have each, and each group's place among them.

    If all are equal, one place stands for all groups.
    """
    if df.min() == (most := df.max()):
        return df[:1], np.array([float(len(df))]), np.zeros(1, dtype=np.intp)
    if most <= len(df) and ((whole := df.astype(np.intp)) == df).all():  # spares a sort
        whole -= 1
        return np.arange(1, most + 1), np.bincount(whole).astype(float), whole
    values, places, counts = np.unique(df, return_inverse=True, return_counts=True)
    return values, counts.astype(float), places


def estimate_prior(spread: Spread, method: str) -> Prior:
    """The prior by any of `METHODS`."""
    squares, df = spread.informative()
    if method in LIKELIHOODS:
        return Likelihood(squares, df).maximise(adjusted=method == "reml").prior
    if len(df) < 2:
        raise ValueError(f"method={method!r} needs at least two groups with replicates.")
    if method == "limma":  # which has its own rule for zeros
        return limma_prior(replace(spread, filled=spread.squares).informative()[0] / df, df)
    if method == "log-moments":
        return _log_moments(squares / df, df, ddof=0)
    if method == "hui-berger":
        return _hui_berger(Likelihood(squares, df))
    return _power_moments(squares, df, POWERS[method])


def _power_moments(squares: Floats, df: Floats, r: float) -> Prior:
    """Match the means of S^r and S^2r."""
    values, count, _ = distinct(df)
    unit = squares.max()
    powers = (squares / unit) ** r
    first = powers.sum() / (special.poch(values / 2, r) @ count)
    second = powers @ powers / (special.poch(values / 2, 2 * r) @ count)
    target = math.log(second / first**2)

    def excess(log_gap: float) -> float:  # the gap is df / 2 - 2r
        gap = math.exp(log_gap)
        return math.log(special.poch(gap + r, r) / special.poch(gap, r)) - target

    if excess(23) >= 0:
        return Prior(math.inf, float(unit * first ** (1 / r) / 2))
    half = 2 * r + math.exp(optimize.brentq(excess, -100, 23, xtol=1e-13))
    return Prior(2 * half, float(unit * (first * special.poch(half - r, r)) ** (1 / r) / half / 2))


def _log_moments(variances: Floats, df: Floats, ddof: int) -> Prior:
    """Match the mean and the variance of the log variances."""
    values, count, places = distinct(df)
    logs = np.log(variances)
    logs -= (special.psi(values / 2) - np.log(values / 2))[places]
    centre = float(logs.mean())
    logs -= centre
    excess = logs @ logs / (len(df) - ddof) - special.zeta(2, values / 2) @ count / len(df)
    return prior_from_logs(centre, excess)


def prior_from_logs(centre: float, excess: float) -> Prior:
    """The prior under which the logs of the true variances have this mean and this variance."""
    if excess <= 1e-14:
        return Prior(math.inf, math.exp(centre))
    # Trigamma lies between 1/x and 1/x + 1/x^2.
    low = 0.5 / excess
    half = optimize.brentq(
        lambda x: special.zeta(2, x) - excess, low, 4 * low + 2 * low**0.5, xtol=1e-300
    )
    return Prior(2 * half, math.exp(centre + special.psi(half)) / half)


def limma_prior(variances: Floats, df: Floats) -> Prior:
    """Smyth's (2004) estimator, with limma's floor of 1e-5 times the median variance."""
    if variances.min() < 2e-5 * variances.mean():  # a median is at most twice the mean
        variances = np.maximum(variances, 1e-5 * (np.median(variances) or 1.0))
    prior = _log_moments(variances, df, ddof=1)
    return prior if prior.omega else Prior(math.inf, float(variances.mean()))


def _hui_berger(likelihood: Likelihood) -> Prior:
    """The most likely prior whose mean is the pooled variance."""

    def point(omega: Floats) -> tuple[Floats, Floats]:
        return omega, math.log(likelihood.pooled) + np.log1p(-2 * omega)

    def loss(u: float) -> float:
        return -likelihood.value(*point(to_omega(np.array([u]))))[0]

    def to_omega(u: Floats) -> Floats:  # spreads out both ends of [0, 1/2)
        return 0.5 - 0.5 / (1 + likelihood.bend * np.expm1(u))

    def climb(_: Ints, start: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        bounds = low.item(), high.item()
        found = optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-10})
        return np.array([[found.x]]), np.array([[-found.fun]])

    grid = np.arange(0, 25 - math.log(likelihood.bend), 0.25)
    values = likelihood.value(*point(to_omega(grid)))
    best = highest_peak(grid, values[None, None], climb, margin=1e-9)[0]
    return Point(*map(float, np.ravel(point(to_omega(best))))).prior
