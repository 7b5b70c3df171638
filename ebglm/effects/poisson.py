"""Exponential growth of a Poisson process seen through cumulative counts, for many series.

Given its total, a series is multinomial. Its first cell is open-ended: it holds every earlier case.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import optimize, special

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.roots import solve


@dataclass(frozen=True)
class Cells:
    """The cells of k series, in order of series and then of time.

    Attributes
    ----------
    codes : the series of each cell.
    counts : its new cases.
    lag : the time from its end to the series' end.
    width : its length, and 0 for a first cell.
    """

    codes: Ints
    counts: Floats
    lag: Floats
    width: Floats
    series: int

    def sum(self, values: Floats | Bools) -> Floats:
        """A total for each series."""
        return np.bincount(self.codes, values, self.series).astype(float)

    @cached_property
    def totals(self) -> Floats:
        return self.sum(self.counts)

    def log_chances(self, rate: Floats | float) -> tuple[Floats, Floats]:
        """The log of each cell's probability at a growth rate, and its derivative in the rate."""
        closed = self.width > 0
        share = np.where(closed, -np.expm1(-rate * self.width), 1)
        return np.log(share) - rate * self.lag, self.width * (1 - share) / share - self.lag

    def pearson(self, logs: Floats) -> Floats:
        """Each series' chi-square against the given log probabilities."""
        expected = np.maximum(self.totals[self.codes] * np.exp(logs), 1e-280)
        return self.sum((self.counts - expected) ** 2 / expected)


def make_cells(codes: Ints, times: Floats, cumulative: Floats, series: int) -> Cells:
    """From rows sorted by series and time."""
    first = np.diff(codes, prepend=-1) > 0
    end = np.zeros(series)
    last = np.roll(first, -1)
    end[codes[last]] = times[last]
    counts = np.where(first, cumulative, np.diff(cumulative, prepend=0))
    width = np.where(first, 0, np.diff(times, prepend=0))
    return Cells(codes, counts, end[codes] - times, width, series)


def growth_rates(cells: Cells) -> tuple[Floats, Floats, Floats]:
    """Each series' rate, its variance and Pearson's chi-square; NaN where the score has no root."""
    earlier = cells.sum(cells.counts * cells.lag)
    later = cells.sum(cells.counts * (cells.width > 0))
    rooted = (earlier > 0) & (later > 0)

    def score(log_rate: Floats) -> tuple[Floats, Floats]:
        rate = np.exp(log_rate)
        odds = cells.log_chances(rate[cells.codes])[1] + cells.lag
        fall = cells.sum(cells.counts * odds * (odds + cells.width))
        return cells.sum(cells.counts * odds) - earlier, -rate * fall

    # 1 / x - 1 / 2 < 1 / expm1(x) < 1 / x brackets the root.
    lags = [earlier + cells.sum(cells.counts * cells.width) / 2, earlier]
    low, high = np.log(np.divide(later, lags, out=np.ones((2, cells.series)), where=rooted))
    rate = np.where(rooted, np.exp(solve(score, low, low, high)), np.nan)
    logs, slope = cells.log_chances(rate[cells.codes])
    information = np.where(rooted, cells.totals * cells.sum(np.exp(logs) * slope**2), np.nan)
    return rate, 1 / information, cells.pearson(logs)


def secant_variances(cells: Cells, rate: Floats, common: float) -> Floats:
    """The variances that make ``(rate - common) / variance`` each series' score at ``common``.

    A score has mean 0 however few the cases, so with these as weights the mean of many rates is
    free of the upward bias that each has. The score at a series' own rate is 0, so its information
    is the score's fall between the two rates over their distance.
    """
    closed = cells.width > 0
    width, own = cells.width[closed], rate[cells.codes[closed]]
    low, high = width * np.minimum(own, common), width * np.maximum(own, common)
    # The fall of width / expm1(rate * width), in a form that neither cancels nor overflows.
    fall = np.zeros(len(closed))
    fall[closed] = width**2 * np.exp(-low) * special.exprel(low - high)
    fall[closed] /= np.expm1(-low) * np.expm1(-high)
    return 1 / np.where(np.isnan(rate), np.nan, cells.sum(cells.counts * fall))


def _mixture(cells: Cells, log_shares: Floats, rates: Floats) -> tuple[Floats, Floats]:
    """Log cell probabilities under two rates, and their derivatives in the log rates (2 x n)."""
    parts, slopes = np.array([cells.log_chances(rate) for rate in rates]).swapaxes(0, 1)
    logs = np.logaddexp(*(parts + log_shares))
    return logs, np.exp(parts + log_shares - logs) * slopes * rates[:, None]


def shared_rates(cells: Cells, share: Floats) -> tuple[Floats, Floats, float] | None:
    """Two rates common to all series, their covariance and Pearson's chi-square.

    ``share`` is the second subpopulation's part of each series' total. The result is None if the
    likelihood is highest where a rate is 0 or infinite, or the information there is singular.
    """
    pooled = Cells(0 * cells.codes, cells.counts, cells.lag, cells.width, 1)
    common = growth_rates(pooled)[0][0]
    if np.isnan(common):
        return None
    with np.errstate(divide="ignore"):
        log_shares = np.log([1 - share, share])[:, cells.codes]
    weights = cells.counts / cells.counts.sum()

    def loss(x: Floats) -> tuple[float, Floats]:
        logs, slopes = _mixture(cells, log_shares, common * np.exp(x))
        return -weights @ logs, -slopes @ weights

    # The likelihood can peak on both sides of the diagonal, so each side gets its own starts.
    reach, starts = 12.0, [(-0.2, 0.2), (0.2, -0.2), (-1.5, 1.5), (1.5, -1.5)]
    search = partial(optimize.minimize, loss, jac=True, bounds=[(-reach, reach)] * 2)
    peaks = [search(start, options={"ftol": 1e-15, "gtol": 1e-11}) for start in starts]
    best = min(peaks, key=lambda found: found.fun)
    edges = [np.where(np.arange(2) == j, end, best.x) for j in (0, 1) for end in (-reach, reach)]
    rates = common * np.exp(best.x)
    logs, slopes = _mixture(cells, log_shares, rates)
    information = slopes * (cells.totals[cells.codes] * np.exp(logs)) @ slopes.T
    singular = np.linalg.det(information) <= 1e-9 * information.diagonal().prod()
    if singular or min(loss(edge)[0] for edge in edges) <= best.fun + 1e-13:
        return None
    covariance = np.linalg.inv(information) * np.outer(rates, rates)
    return rates, covariance, float(cells.pearson(logs).sum())
