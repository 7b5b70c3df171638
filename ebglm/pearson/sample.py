"""The data as the numerical code sees them: distinct rows, each with a frequency."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ebglm.arrays import Floats, Ints
from ebglm.pearson.kernels import Kernel

_MOST_ROWS = 1500
_MOST_LEVELS = 24


class Distinct(NamedTuple):
    """The distinct pairs in order of y, and the place of each row among them."""

    y: Floats
    w: Floats
    places: Ints

    @classmethod
    def of(cls, y: Floats, w: Floats) -> "Distinct":
        pairs, places = np.unique(y + 1j * w, return_inverse=True)
        return cls(pairs.real.copy(), pairs.imag.copy(), places)


def weighted_quantiles(ordered: Floats, count: Floats, levels: ArrayLike) -> Floats:
    """Quantiles of sorted values that occur ``count`` times each."""
    total = np.cumsum(count)
    return ordered[np.searchsorted(total, np.multiply(levels, total[-1]))]


@dataclass(frozen=True)
class Sample:
    """Rows in order of ``y``, with precisions ``w`` and positive frequencies ``count``."""

    kernel: Kernel
    y: Floats
    w: Floats
    count: Floats

    @cached_property
    def size(self) -> float:
        return float(self.count.sum())

    @cached_property
    def pooled(self) -> float:
        return self.kernel.pooled(self.y, self.w, self.count)

    @cached_property
    def position(self) -> Floats:
        """Each row on the kernel's stable scale."""
        return self.kernel.stable(self.y)

    @cached_property
    def error(self) -> Floats:
        """The standard error of each position."""
        return self.kernel.error(self.w)

    @cached_property
    def typical_error(self) -> float:
        return float(np.exp(np.average(np.log(self.error), weights=self.count)))

    @cached_property
    def middle(self) -> float:
        """The median position."""
        return float(weighted_quantiles(self.position, self.count, [0.5 - 1e-9, 0.5 + 1e-9]).mean())

    @cached_property
    def spread(self) -> float:
        """A robust standard deviation of the positions, never below a typical row's error."""
        low, high = weighted_quantiles(self.position, self.count, [0.16 - 1e-9, 0.84 + 1e-9])
        return float(max((high - low) / 2, self.typical_error))

    def standardised(self) -> tuple["Sample", float, float]:
        """The sample in working units, with the shift and the unit that lead back.

        A shift keeps sums precise when L is unbounded. A likelihood with jumps has many maxima, and
        the last bits of the data could choose among them; those bits vary with the units, and go.
        """
        if np.isinf(self.kernel.limits[0]):
            return dataclasses.replace(self, y=self.y - self.middle), self.middle, 1.0
        if self.kernel.smooth:
            return self, 0.0, 1.0
        fraction, exponent = np.frexp(self.y / self.y[-1])
        rounded = np.ldexp(np.round(fraction * 2**30), exponent - 30)
        return dataclasses.replace(self, y=rounded), 0.0, float(self.y[-1])

    def binned(self, edges: Floats) -> "Sample":
        """A large sample with rows merged that share a cell and have nearly the same precision.

        A merged row has the mean y and the mean ``1 / w``, so the sampling variance is kept.
        """
        if len(self.y) <= _MOST_ROWS:
            return self
        level = np.log(self.w / self.w.min())
        level = (level / max(0.25, level.max() / _MOST_LEVELS) + 0.5).astype(np.intp)
        key = np.searchsorted(edges, self.y, side="right") * (_MOST_LEVELS + 1) + level
        count = np.bincount(key, self.count).astype(float)
        y, variance = (np.bincount(key, self.count * v)[count > 0] for v in (self.y, 1 / self.w))
        count = count[count > 0]
        y = np.clip(y / count, self.y[0], self.y[-1])
        order = np.argsort(y)
        return Sample(self.kernel, y[order], (count / variance)[order], count[order])
