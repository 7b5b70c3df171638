"""How far errors that are correlated along a covariate add to the error of each group's own line.

A group's errors are independent noise plus a stationary process, on a scale of the group's own. The
process is autoregressive, or smooth (Matern 3/2) as real panels often are. Its kind, its range and
its variance against the noise's are common to all groups. They are integrated out under the
restricted likelihood, with prior odds on there being no process.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.constants import ODDS_OF_NO_LEVELS
from ebglm.storage import stored

FEWEST_TIMES = 4  # with fewer, what a line leaves of a group has no shape
MOST_RUNS = 15  # of a group's times; an odd number, so that their direction does not matter
RANGES = 6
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

    def processes(self, kernels: Floats) -> Iterator[tuple[int, slice, Ints, Floats, Floats]]:
        """For each kernel and block of groups, the covariances of a process of variance 1.

        They are those in the own line and in the runs' scaled residuals, for each pattern of times.
        Before them come the kernel's place, the block, and each group's pattern.
        """
        width = self.counts.shape[1]
        for part in blocks(len(self.counts), width**2):
            keys = np.hstack([self.counts[part], np.round(self.times[part] / kernels[0, 0], 9)])
            _, first, kinds = np.unique(keys, axis=0, return_index=True, return_inverse=True)
            counts, times, line = (x[part][first] for x in (self.counts, self.times, self.line))
            fitted = line[:, :1] + times[..., None] * line[:, 1:]
            leaves = np.sqrt(counts)[..., None] * (np.eye(width) - fitted)
            for j, kernel in enumerate(kernels):
                process = _correlation(times[..., None] - times[:, None], kernel)
                in_line, in_resid = (
                    each @ process @ each.swapaxes(1, 2) for each in (line, leaves)
                )
                yield j, part, kinds.ravel(), in_line, in_resid


@stored("serial-process")
@dataclass(frozen=True)
class Process:
    """The posterior ``chances`` of some ``kernels`` at each strength; the rest is that of none.

    ``prior_df`` are those that each group's variance borrows.
    """

    kernels: Floats
    chances: Floats
    prior_df: float

    @classmethod
    def fit(cls, runs: Runs, prior_df: float = np.inf) -> "Process | None":
        """None if no group has enough times. Ranges run from half a gap to a typical span."""
        filled, spans = np.count_nonzero(runs.counts, axis=1), np.ptp(runs.times, axis=1)
        if not (long := filled >= FEWEST_TIMES).any():
            return None
        gap = np.median(spans[long] / (filled[long] - 1))
        ranges = np.geomspace(gap / 2, np.median(spans[long]), RANGES)
        kernels = np.array([(reach, is_smooth) for is_smooth in (0, 1) for reach in ranges])

        df = np.maximum(runs.nobs - 2, 0) * (runs.squares > 1e-20 * runs.squares.mean())
        scaled = runs.sums / np.sqrt(runs.counts * runs.squares[:, None] + 1e-300)
        gains = np.zeros((len(kernels), len(STRENGTHS)))
        for j, part, kinds, _, in_resid in runs.processes(kernels):
            sizes, axes = np.linalg.eigh(in_resid)
            along = np.einsum("ka,kab->kb", scaled[part], axes[kinds]) ** 2
            excess = STRENGTHS[..., None] * np.maximum(sizes, 0)
            left = 1 - np.sum((excess / (1 + excess))[:, kinds] * along, axis=2)
            gains[j] -= np.log1p(excess).sum(axis=2)[:, kinds] @ (df[part] > 0) / 2
            gains[j] -= np.log(np.maximum(left, 1e-12)) @ df[part] / 2
        chances = special.softmax(np.append(gains, np.log(ODDS_OF_NO_LEVELS * gains.size)))
        return cls(kernels, chances[:-1].reshape(gains.shape), prior_df)

    def _traces(self, runs: Runs) -> tuple[Floats, Floats]:
        """By kernel and group, a process's covariance in the line, and the log of a common factor.

        At each strength, the factor takes the group's estimated variance back to the noise's. It
        allows, as the variance of Student's t does, for the df that the estimate has lost.
        """
        shape, df = (len(self.kernels), len(runs.counts)), np.maximum(runs.nobs - 2, 1)
        lines, (first, second) = np.empty((*shape, 2, 2)), np.empty((2, *shape))
        for j, part, kinds, in_line, in_resid in runs.processes(self.kernels):
            lines[j, part], first[j, part] = in_line[kinds], np.einsum("kaa->k", in_resid)[kinds]
            second[j, part] = np.sum(in_resid**2, axis=(1, 2))[kinds]
        # A group with no residuals borrows its variance, and with it a typical group's bias.
        spare = runs.nobs > 2
        typical = first.sum(axis=1, keepdims=True) / max(df @ spare, 1)
        first, logs = np.where(spare, first / df, typical), np.zeros(shape[1])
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
        lines, common = self._traces(runs)
        return self._ratios(lines[:, :, 1, 1] * runs.spread, common)

    def forecast_ratios(self, runs: Runs, groups: Ints, times: Floats) -> Floats:
        """The same for the distance of a new row from its group's own line."""
        (lines, common), ratios = self._traces(runs), np.empty(len(groups))
        for part in blocks(len(groups), len(self.kernels) * MOST_RUNS):
            own, ahead = groups[part], times[part] - runs.centre[groups[part]]
            rows = np.column_stack([np.ones(len(own)), ahead])
            weights = np.einsum("na,nar->nr", rows, runs.line[own])
            gaps = runs.times[own] - ahead[:, None]
            shared = np.array([np.sum(weights * _correlation(gaps, r), 1) for r in self.kernels])
            line = np.einsum("na,jnab,nb->jn", rows, lines[:, own], rows)
            noise = 1 + 1 / runs.nobs[own] + ahead**2 / runs.spread[own]
            ratios[part] = self._ratios(np.maximum(1 - 2 * shared + line, 0) / noise, common[own])
        return ratios


def shrunken_ratios(ratios: Floats, weights: Floats) -> Floats:
    """What `slope_ratios` mean for the squared error of slopes with these weights on their own.

    What the errors add to the own slopes' scatter was taken for true variation, and cannot exceed
    it. Below a weight of a half the two mistakes more than cancel.
    """
    weights = np.clip(weights, 0.5, 1 - 1e-12)
    return 1 + (np.minimum(ratios, 1 / (1 - weights)) - 1) * (2 - 1 / weights)
