"""How far errors that are correlated along a covariate add to the error of each group's own line.

A group's errors are independent noise plus a stationary process, on a scale of the group's own. The
process is autoregressive, or smooth (Matern 3/2) as real panels often are. Its kind, its range and
its variance against the noise's are common to all groups. They are integrated out under the
restricted likelihood, with prior odds on there being no process.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.constants import ODDS_OF_NO_LEVELS
from ebglm.core.multilevel.errors import by_size
from ebglm.storage import stored

FEWEST_TIMES = 4  # with fewer, what a line leaves of a group has no shape
MOST_RUNS = 15  # of a group's times; an odd number, so that their direction does not matter
MOST_PATTERNS = 150  # of times, which then stand for all the groups' patterns
RANGES = 6
VAGUE = 1e5  # a ratio of variances that stands for an infinite one
STRENGTHS = np.geomspace(0.1, 1000, 13)[:, None]  # the process's variance over the noise's


def _correlation(gaps: Floats, kernel: Floats) -> Floats:
    """A kernel is a range, and 1 if the process is smooth or else 0."""
    reach, is_smooth = kernel
    scaled = np.sqrt(1 + 2 * is_smooth) / reach * np.abs(gaps)
    return (1 + is_smooth * scaled) * np.exp(-scaled)


@dataclass(frozen=True)
class Runs:
    """The groups' rows in runs along the covariate (k x runs); a run that is not needed is empty.

    Attributes
    ----------
    counts, times, sums : each run's rows, their mean time less the group's ``centre``, and the sum
        of their residuals about the group's own line.
    squares : each group's sum of squares about that line.
    """

    counts: Floats
    times: Floats
    sums: Floats
    centre: Floats
    squares: Floats

    @classmethod
    def of(cls, codes: Ints, count: int, times: Floats, resid: Floats) -> "Runs":
        """From the rows of ``count`` groups."""
        order = np.lexsort((times, codes))
        codes, times, resid = codes[order], times[order], resid[order]
        is_new = np.append(True, (np.diff(codes) != 0) | (np.diff(times) != 0))
        distinct = np.bincount(codes[is_new], minlength=count)
        width = min(distinct.max(), MOST_RUNS)
        rank = np.cumsum(is_new) - 1 - (np.cumsum(distinct) - distinct)[codes]
        runs = codes * width + ((rank + 0.5) * width / distinct[codes]).astype(np.intp)

        def by_run(values: Floats | None) -> Floats:
            return np.bincount(runs, values, count * width).reshape(count, width).astype(float)

        def by_group(values: Floats) -> Floats:
            return by_run(values).sum(axis=1)

        nobs = np.maximum((counts := by_run(None)).sum(axis=1), 1)
        centre = by_group(times) / nobs
        times = (times - centre[codes]) * (distinct > 1)[codes]
        slope = by_group(times * resid) / (by_group(times**2) + 1e-300)
        resid = resid - (by_group(resid) / nobs)[codes] - slope[codes] * times
        means = by_run(times) / np.maximum(counts, 1)
        return cls(counts, means, by_run(resid), centre, by_group(resid**2))

    @cached_property
    def nobs(self) -> Floats:
        return np.maximum(self.counts.sum(axis=1), 1)

    @cached_property
    def spread(self) -> Floats:
        """Each group's sum of squared times."""
        return np.sum(self.counts * self.times**2, axis=1) + 1e-200

    @cached_property
    def line(self) -> Floats:
        """The runs' weights (k x 2 x runs) in each group's mean and in its slope."""
        mean = self.counts / self.nobs[:, None]
        return np.stack([mean, self.counts * self.times / self.spread[:, None]], axis=1)

    def take(self, groups: Ints | slice) -> "Runs":
        return Runs(*(getattr(self, field.name)[groups] for field in fields(self)))

    @cached_property
    def patterns(self) -> Ints:
        """A code for each group's times, as their moments show them; it rises with their spread."""
        scaled = self.times / np.sqrt(self.spread.mean())
        moments = [np.sum(self.counts * scaled**power, axis=1).round(9) for power in (3, 4, 2, 0)]
        order = np.lexsort(moments)
        codes = np.empty_like(order)
        codes[order] = np.append(0, np.diff(np.array(moments)[:, order]).any(axis=0).cumsum())
        return codes

    def typical(self, most: float) -> tuple[Ints, Ints]:
        """A group of each pattern, or of evenly spread ones; and the nearest to every group."""
        examples = np.empty(count := self.patterns.max() + 1, np.intp)
        examples[self.patterns] = np.arange(len(self.patterns))
        step = max(count / most, 1)
        chosen = examples[np.arange(step / 2, count, step).astype(np.intp)]
        return chosen, ((self.patterns + 0.5) / step).astype(np.intp)

    def covariances(self, kernel: Floats) -> tuple[Floats, Floats]:
        """Those that a process of variance 1 gives each line, and the runs' scaled residuals."""
        fitted = self.line[:, :1] + self.times[..., None] * self.line[:, 1:]
        leaves = np.sqrt(self.counts)[..., None] * (np.eye(fitted.shape[1]) - fitted)
        process = _correlation(self.times[..., None] - self.times[:, None], kernel)
        return self.line @ process @ self.line.swapaxes(1, 2), leaves @ process @ leaves.swapaxes(
            1, 2
        )


def pieces(series: Ints, times: Floats) -> Ints:
    """Codes that cut series of distinct times evenly, into parts that need a run for each time."""
    sizes = np.bincount(series)
    counts = -(-sizes // MOST_RUNS)
    ranks = np.argsort(np.lexsort((times, series))) - (np.cumsum(sizes) - sizes)[series]
    return (np.cumsum(counts) - counts)[series] + ranks * counts[series] // sizes[series]


def _gains(covariances: Floats, df: Floats, runs: Runs, patterns: Ints) -> Floats:
    """In restricted log-likelihood at each strength, given each pattern's residuals' law."""
    sizes, axes = np.linalg.eigh(covariances)
    excess = STRENGTHS * np.maximum(sizes[:, None], 0)
    gains = -np.bincount(patterns) @ np.log1p(excess).sum(axis=2) / 2
    scaled = runs.sums / np.sqrt(runs.counts * runs.squares[:, None] + 1e-300)
    for groups in by_size(patterns):
        own = patterns[groups[:, 0]]
        explained = (scaled[groups] @ axes[own]) ** 2 @ (excess / (1 + excess))[own].swapaxes(1, 2)
        gains -= df[own] @ np.log(np.maximum(1 - explained, 1e-12)).sum(axis=1) / 2
    return gains


@stored("serial-process")
@dataclass(frozen=True)
class Process:
    """The posterior ``chances`` of some ``kernels`` at each strength; the rest is that of none.

    ``prior_df`` are those that each group's variance borrows. By kernel, ``usual`` is what a
    process of variance 1 adds to a typical group's residual variance.
    """

    kernels: Floats
    chances: Floats
    prior_df: float
    usual: Floats

    @classmethod
    def fit(cls, runs: Runs, prior_df: float = np.inf) -> "Process | None":
        """None if no group has enough times. Ranges run from half a gap to a typical span."""
        filled, spans = np.count_nonzero(runs.counts, axis=1), np.ptp(runs.times, axis=1)
        if not (long := filled >= FEWEST_TIMES).any():
            return None
        gap = np.median(spans[long] / (filled[long] - 1))
        ranges = np.geomspace(gap / 2, np.median(spans[long]), RANGES)
        kernels = np.array([(reach, is_smooth) for is_smooth in (0, 1) for reach in ranges])

        runs = runs.take(np.flatnonzero(long & (runs.squares > 1e-20 * runs.squares.mean())))
        if not len(runs.counts):
            return None
        chosen, nearest = runs.typical(MOST_PATTERNS)
        counted = np.flatnonzero(runs.patterns == runs.patterns[chosen][nearest])
        typical, runs, nearest = runs.take(chosen), runs.take(counted), nearest[counted]
        resid = np.array([typical.covariances(kernel)[1] for kernel in kernels])
        gains = np.array([_gains(each, typical.nobs - 2, runs, nearest) for each in resid])
        usual = np.einsum("jkaa->j", resid) / np.sum(typical.nobs - 2)
        chances = special.softmax(np.append(gains, np.log(ODDS_OF_NO_LEVELS * gains.size)))
        return cls(kernels, chances[:-1].reshape(gains.shape), prior_df, usual)

    def _traces(self, runs: Runs) -> tuple[Floats, Floats]:
        """By kernel and group, a process's covariance in the line, and the log of a common factor.

        At each strength, the factor takes the group's estimated variance back to the noise's. It
        allows, as the variance of Student's t does, for the df that the estimate has lost.
        """
        shape, df = (len(self.kernels), len(runs.counts)), np.maximum(runs.nobs - 2, 1)
        lines, (first, second) = np.empty((*shape, 2, 2)), np.empty((2, *shape))
        for j, kernel in enumerate(self.kernels):
            lines[j], in_resid = runs.covariances(kernel)
            first[j], second[j] = np.einsum("kaa->k", in_resid), np.sum(in_resid**2, axis=(1, 2))
        # A group with no residuals borrows its variance, and with it a typical group's bias.
        first, logs = np.where(runs.nobs > 2, first / df, self.usual[:, None]), np.zeros(shape[1])
        for chance, mean, square in zip(self.chances, first, second / df, strict=True):
            bias = 1 + STRENGTHS * mean
            left = df / (1 + STRENGTHS**2 * np.maximum(square - mean**2, 0) / bias**2)
            lost = 1 / (self.prior_df + left) - 1 / (self.prior_df + df)
            logs += chance @ (2 * lost - np.log(bias))
        return lines, logs

    def _ratios(self, added: Floats, common: Floats) -> Floats:
        """Given what a process of each kernel adds to some variances, over what the noise does."""
        pairs = zip(self.chances, added, strict=True)
        logs = sum(chance @ np.log1p(STRENGTHS * own) for chance, own in pairs)
        return np.exp(np.maximum(logs + common, 0))

    def slope_ratios(self, runs: Runs) -> Floats:
        """The variance of each group's own slope, over what independent errors would suggest."""
        chosen, nearest = runs.typical(MOST_PATTERNS)
        lines, common = self._traces(typical := runs.take(chosen))
        return self._ratios(lines[:, :, 1, 1] * typical.spread, common)[nearest]

    def forecast_ratios(self, runs: Runs, groups: Ints, times: Floats) -> Floats:
        """The same for the distance of a new row from its group's own line."""
        ratios, order = np.empty(len(groups)), np.argsort(runs.patterns[groups])
        for rows in (order[part] for part in blocks(len(groups), MOST_RUNS**2)):
            own = runs.take(groups[rows])
            (chosen, kinds), ahead = own.typical(np.inf), times[rows] - own.centre
            lines, common = self._traces(own.take(chosen))
            exog = np.column_stack([np.ones(len(rows)), ahead])
            weights, gaps = np.einsum("na,nar->nr", exog, own.line), own.times - ahead[:, None]
            shared = np.array([np.sum(weights * _correlation(gaps, k), 1) for k in self.kernels])
            added = 1 - 2 * shared + np.einsum("na,jnab,nb->jn", exog, lines[:, kinds], exog)
            noise = 1 + 1 / own.nobs + ahead**2 / own.spread
            ratios[rows] = self._ratios(np.maximum(added, 0) / noise, common[kinds])
        return ratios

    def autoregressive_ratios(
        self, runs: Runs, groups: Ints, times: Floats, model: "Autoregressive"
    ) -> Floats:
        """The error variance of that model's forecasts under this process, over that under itself.

        The model learns its variance from short steps, and a smooth series then strays faster than
        it expects.
        """
        times = times - runs.centre[groups]
        cases = np.column_stack([runs.patterns[groups], times])
        _, chosen, places = np.unique(cases, axis=0, return_index=True, return_inverse=True)
        scatter, logs = runs.squares.sum() / np.maximum(runs.nobs - 2, 0).sum(), []
        for rows in (chosen[part] for part in blocks(len(chosen), MOST_RUNS**2)):
            weights, gaps, of_noise = model.errors(runs.take(groups[rows]), times[rows])
            own, *others = (
                np.einsum("na,nab,nb->n", weights, _correlation(gaps, kernel), weights)
                for kernel in (model.kernel, *self.kernels)
            )
            expected = model.variance * own + model.noise * of_noise
            total = (1 - self.chances.sum()) * np.log(scatter * of_noise / expected)
            for chance, added, usual in zip(self.chances, others, self.usual, strict=True):
                found = scatter * (STRENGTHS * added + of_noise) / (1 + STRENGTHS * usual)
                total += chance @ np.log(found / expected)
            logs.append(total)
        return np.exp(np.maximum(np.concatenate(logs), 0))[places.ravel()]


class Autoregressive(NamedTuple):
    """A fitted ``ar1`` term: its kernel and variance, and the variance of the errors beside it."""

    kernel: Floats
    variance: float
    noise: float

    def errors(self, runs: Runs, times: Floats) -> tuple[Floats, Floats, Floats]:
        """Each best forecast's error, as weights on a group's runs and then on the new row.

        With them come the gaps between all those, and the variance that noise of variance 1 gives.
        """
        times = np.column_stack([runs.times, times])
        gaps, scaled = times[..., None] - times[:, None], times / np.sqrt(runs.spread.max())
        free_line = VAGUE * (self.variance + self.noise) * (1 + scaled[..., None] * scaled[:, None])
        covariance = self.variance * _correlation(gaps, self.kernel) + free_line
        is_filled, counts = runs.counts[..., None] > 0, np.maximum(runs.counts, 1)
        noise = self.noise + self.variance / VAGUE
        past = (
            covariance[:, :-1, :-1] * is_filled + np.eye(counts.shape[1]) * noise / counts[:, None]
        )
        weights = np.linalg.solve(past, covariance[:, :-1, -1:] * is_filled)[..., 0]
        of_noise = 1 + np.sum(weights**2 / counts, axis=1)
        return np.column_stack([-weights, np.ones(len(weights))]), gaps, of_noise


def shrunken_ratios(ratios: Floats, weights: Floats) -> Floats:
    """What `slope_ratios` mean for the squared error of slopes with these weights on their own.

    What the errors add to the own slopes' scatter was taken for true variation, and cannot exceed
    it. Below a weight of a half the two mistakes more than cancel.
    """
    weights = np.clip(weights, 0.5, 1 - 1e-12)
    return 1 + (np.minimum(ratios, 1 / (1 - weights)) - 1) * (2 - 1 / weights)
