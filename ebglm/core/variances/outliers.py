"""A prior of any shape for the variances, and tests that are exact under it.

If a few variances are far larger than the rest, some of those will look ordinary by chance. No one
t distribution has both the bulk's centre and their tail, so the p-values are integrals over each
variance's posterior, as in Ignatiadis and Sen (2024), "Empirical partially Bayes multiple testing
and compound chi-square decisions", arXiv:2303.02887.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.core import constants
from ebglm.core.flexible.weights import fit_weights, ladder, share_of_gain
from ebglm.core.variances.prior import Prior
from ebglm.storage import stored

KERNEL_DF, SPACING, MOST_KERNELS = 30.0, 0.35, 100  # the kernels are conjugate priors too
FLAT_TAIL = 5  # groups
BIN = 0.05  # of the log variances, in the fit
# The table of p-values: its steps in the log of the variance and in asinh of the statistic's root.
ROW, COLUMN, COLUMNS = 0.1, 0.04, 200
MATCHED_TAILS = 1e-2, 1e-4  # a group's df are the most at which t has tails this heavy
_OMEGA = np.linspace(1e-4, 2, 200)  # the values of 1 / df among which a match is sought


def df_levels(df: Floats) -> Iterator[tuple[float, Ints | slice]]:
    """The groups, gathered by their df to within 3%."""
    if df.min() == df.max():
        yield float(df[0]), slice(None)
        return
    keys = np.round(16 * np.log(df)).astype(np.int16)
    order = np.argsort(keys, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield float(df[members].mean()), members


def _log_marginal(variances: Floats, df: Floats, prior_df: float, scales: Floats | float) -> Floats:
    """The log density of sample variances under conjugate priors, less the terms free of them."""
    half, own = min(prior_df, 1e6) / 2, df / 2
    constant = special.gammaln(half + own) - special.gammaln(half) - own * np.log(half)
    return (
        constant - own * np.log(scales) - (half + own) * np.log1p(own * variances / (half * scales))
    )


def _log_density(logs: Floats, prior_df: float) -> Floats:
    """That of the log of a true variance over its prior's scale, up to a constant."""
    return -prior_df / 2 * (logs + np.expm1(-np.maximum(logs, -50)))


@stored("variance-mixture")
@dataclass(frozen=True)
class VarianceMixture:
    """Narrow conjugate priors with rising ``log_scales``, and their ``weights``.

    In a test, a sample variance counts as at least ``floor``: a near-tie proves nothing.
    """

    log_scales: Floats
    weights: Floats
    floor: float

    @classmethod
    def fit(cls, variances: Floats, df: Floats, one: Prior) -> tuple[Self, float]:
        """The fit to positive variances, and the share that it earns beside the ``one`` prior."""
        logs = np.log(variances)
        nodes, node_df, counts = _binned(logs, df)
        low, median = np.quantile(logs, [0.002, 0.5])
        low, high = np.exp([max(low, median - 12), logs.max() + 3])
        scales, steps = ladder(low, high, np.exp(SPACING), MOST_KERNELS)
        sample, log_scales = np.exp(nodes), np.log(scales)
        each = _log_marginal(sample, node_df, KERNEL_DF, scales[:, None])
        most = each.max(axis=0)
        likelihoods = np.exp(each - most)
        shape = special.softmax(
            _log_density(log_scales - np.log(one.scale), min(one.df, KERNEL_DF))
        )
        pseudo = steps * (constants.VARIANCE_MIXTURE_UNITS * shape + 1e-4)
        weights = fit_weights(likelihoods, counts, pseudo)
        gains = (
            np.log(weights @ likelihoods) + most - _log_marginal(sample, node_df, one.df, one.scale)
        )
        in_use = np.clip(weights * len(df) - 0.5, 0, 1).sum()
        penalty = constants.VARIANCE_MIXTURE_GAIN + constants.KERNEL_GAIN * in_use
        # The few largest variances would vouch for themselves, so the prior is made flat there.
        beyond, tail = np.cumsum(weights[::-1])[::-1] - weights, min(FLAT_TAIL / len(df), 0.1)
        inside = np.clip((tail - beyond) / weights, 0, 1)  # how much of each kernel is in the tail
        weights += inside * (tail * steps / (inside @ steps) - weights)
        floor = constants.LEAST_TESTED_VARIANCE * float(np.exp(median))
        return cls(log_scales, weights, floor), share_of_gain(counts @ gains - penalty)

    @cached_property
    def _tabulated(self) -> tuple[Floats, Floats]:
        """The log density of the log variance on a fine grid."""
        grid = np.arange(self.log_scales[0] - 3, self.log_scales[-1] + 6, 0.05)
        kernels = np.exp(_log_density(grid[:, None] - self.log_scales, KERNEL_DF))
        return grid, np.log(kernels @ self.weights + 1e-300)

    @property
    def bulk(self) -> Prior:
        """The conjugate prior with the same quartiles."""
        grid, logs = self._tabulated
        mass = special.softmax(logs)
        low, middle, high = np.interp([0.25, 0.5, 0.75], np.cumsum(mass) - mass / 2, grid)
        df = 1 / np.interp(high - low, _quartile_ranges(), _OMEGA)
        return Prior(float(df), float(np.exp(middle) * special.chdtri(df, 0.5) / df))

    def _posteriors(self, variances: Floats, df: float) -> tuple[Floats, Floats, Floats]:
        """A table's rows: each group's place among them, nodes for the true variance over the
        sample one (T), and the posterior on those nodes at each row (R x T).
        """
        logs = np.log(np.maximum(variances, self.floor))
        rows = np.arange(logs.min(), logs.max() + 2.5 * ROW, ROW)
        sd = np.sqrt(2 / df)
        nodes = np.arange(-min(8 * sd, 6), min(14 * sd + 30 / df, 20), min(0.7 * sd, 0.2))
        density = _log_density(nodes, df) + np.interp(rows[:, None] + nodes, *self._tabulated)
        return (logs - rows[0]) / ROW, np.exp(nodes), special.softmax(density, axis=1)

    def moderated(self, variances: Floats, df: Floats) -> tuple[Floats, Floats]:
        """The reciprocals of the posterior mean precisions, and the df that go with them."""
        found = np.empty((2, len(df)))
        for level, members in df_levels(df):
            place, ratios, mass = self._posteriors(variances[members], level)
            ratio = 1 / (mass @ (1 / ratios))
            table = _log_tails(ratios, mass, 1)
            omega = np.max([_matching(table, tail, ratio) for tail in MATCHED_TAILS], axis=0)
            own = np.maximum(variances[members], self.floor)
            found[0, members] = own * np.exp(_between(np.log(ratio), place))
            found[1, members] = 1 / _between(omega, place)
        return found[0], found[1].round(2)

    def reach(self, alpha: float, variances: Floats, df: Floats) -> Floats:
        """The size at which an error of the true variance has the p-value ``alpha``."""
        found = np.empty(len(df))
        for level, members in df_levels(df):
            place, ratios, mass = self._posteriors(variances[members], level)
            found[members] = _between(_sizes_at(_log_tails(ratios, mass, 1), alpha), place)
        return found * np.sqrt(np.maximum(variances, self.floor))

    def pvalues(self, squares: Floats, count: int, variances: Floats, df: Floats) -> Floats:
        """For sums of squares that are the true variance times chi-square on ``count`` df."""
        found = np.empty(len(df))
        for level, members in df_levels(df):
            place, ratios, mass = self._posteriors(variances[members], level)
            sizes = squares[members] / (count * np.maximum(variances[members], self.floor))
            across = np.minimum(np.arcsinh(np.sqrt(sizes)) / COLUMN, COLUMNS - 1.001)
            table, rows = _log_tails(ratios, mass, count).ravel(), np.floor(place)
            below, above = (_between(table, row * COLUMNS + across) for row in (rows, rows + 1))
            found[members] = below + (place - rows) * (above - below)
        return np.exp(found)


def _between(values: Floats, places: Floats) -> Floats:
    """Linear interpolation at fractional positions, with no search."""
    cells = places.astype(np.intp)
    return values[cells] + (places - cells) * np.diff(values)[cells]


def _sizes_at(table: Floats, tail: float) -> Floats:
    """For each row of log p-values, where it has this tail, in sample standard deviations."""
    cells = np.clip(np.sum(table > np.log(tail), axis=1), 1, COLUMNS - 1)[:, None]
    before, after = np.take_along_axis(table, cells - [1, 0], axis=1).T
    share = np.minimum((before - np.log(tail)) / np.maximum(before - after, 1e-9), 1)
    return np.sinh(COLUMN * (cells[:, 0] - 1 + share))


def _matching(table: Floats, tail: float, ratio: Floats) -> Floats:
    """For each row of log p-values, 1 / df of the t that has this tail in the same place.

    ``ratio`` is that of the moderated variance to the sample one.
    """
    return np.interp(_sizes_at(table, tail) / np.sqrt(ratio), _critical_values(tail), _OMEGA)


@cache
def _critical_values(tail: float) -> Floats:
    return -special.stdtrit(1 / _OMEGA, tail / 2)


@cache
def _quartile_ranges() -> Floats:
    return np.log(special.chdtri(1 / _OMEGA, 0.25) / special.chdtri(1 / _OMEGA, 0.75))


def _log_tails(ratios: Floats, mass: Floats, count: int) -> Floats:
    """The log p-value at each row of the table and each column."""
    sizes = count * np.sinh(np.arange(COLUMNS) * COLUMN) ** 2 / ratios[:, None]
    tails = special.erfc(np.sqrt(sizes / 2)) if count == 1 else special.chdtrc(count, sizes)
    return np.log(np.clip(mass @ tails, 1e-300, 1))


def _binned(logs: Floats, df: Floats) -> Floats:
    """The mean log variance, the df and the count in each occupied bin (3 x n)."""
    parts = []
    for level, members in df_levels(df):
        own = logs[members]
        bins = ((own - own.min()) / BIN).astype(np.intp)
        counts = np.bincount(bins)
        used = counts > 0
        means = np.bincount(bins, own)[used] / counts[used]
        parts.append([means, np.full(len(means), level), counts[used]])
    return np.hstack(parts)
