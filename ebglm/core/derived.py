"""Posteriors that are made from others: of the first units alone, or known by their limits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.posterior import LIMITS, Draws, Marginals, UnitPosterior

_Z = float(special.ndtri(0.975))


class _FromTable(UnitPosterior):
    """A subclass supplies `table`, whose last rows are the `LIMITS`."""

    def estimates(self, interval: str) -> tuple[Floats, Floats]:
        estimate = self.limits(0.05, interval)[0]
        return np.full_like(estimate, np.nan), estimate

    def marginals(self, alpha: float, interval: str = "corrected") -> Iterator[Marginals]:
        _, _, lower, upper = self.limits(alpha, interval)
        mean, variance = self.moments()
        yield Marginals(slice(None), mean, variance, lower, upper)


class FirstUnits(_FromTable):
    """The first ``count`` of some units. The others only inform them."""

    def __init__(self, units: UnitPosterior, count: int) -> None:
        self._units, self._count = units, count
        self.intervals, self.columns, self.signed = units.intervals, units.columns, units.signed
        self.observed = np.ravel(units.observed)[:count]

    def table(self, alpha: float, interval: str) -> Floats:
        return self._units.table(alpha, interval)[..., : self._count]

    def moments(self) -> tuple[Floats, Floats]:
        return self._first(self._units.moments())

    def _first(self, both: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        return both[0][: self._count], both[1][: self._count]

    def _padded(self, threshold: Floats) -> Floats:
        return np.resize(threshold, self._units.observed.size)

    def tails(self, threshold: Floats) -> tuple[Floats, Floats]:
        return self._first(self._units.tails(self._padded(threshold)))

    def sign_errors(self, threshold: Floats) -> tuple[Floats, Floats]:
        return self._first(self._units.sign_errors(self._padded(threshold)))

    def null_probability(self) -> Floats | None:
        found = self._units.null_probability()
        return None if found is None else found[: self._count]

    def draws(
        self, size: int, rng: np.random.Generator, units: Ints | slice = slice(None)
    ) -> Draws:
        return self._units.draws(size, rng, np.arange(self._count)[units])


@dataclass
class KnownByLimits(_FromTable):
    """Units whose `LIMITS` (4 x k) come from a function of alpha and the kind of interval.

    For probabilities each is two half normals, with the same median and 95% limits. Without a
    ``joint`` way to draw them they are drawn independently, which errs on the wide side for ranks
    and differences.
    """

    find: Callable[[float, str], Floats]
    joint: Callable[[int, np.random.Generator], Draws] | None = None

    @cached_property
    def _default(self) -> Floats:
        return self.find(0.05, "corrected")

    @property
    def observed(self) -> Floats:  # type: ignore[override]
        return np.full(self._default.shape[1], np.nan)

    def table(self, alpha: float, interval: str) -> Floats:
        return (
            self._default
            if (alpha, interval) == (0.05, "corrected")
            else self.find(alpha, interval)
        )

    @cached_property
    def _halves(self) -> Floats:
        """The medians, and the sds below and above them."""
        ends = slice(LIMITS.index("lower"), None)
        median, (lower, upper) = (
            self.find(0.999, "corrected")[ends].mean(axis=0),
            self._default[ends],
        )
        return np.array([median, (median - lower) / _Z, (upper - median) / _Z])

    def moments(self) -> tuple[Floats, Floats]:
        median, below, above = self._halves
        shift = (above - below) / np.sqrt(2 * np.pi)
        return median + shift, (above**2 + below**2) / 2 - shift**2

    def tails(self, threshold: Floats) -> tuple[Floats, Floats]:
        median, below, above = self._halves
        sd = np.maximum(np.where(threshold < median, below, above), 1e-150)
        return special.ndtr((threshold - median) / sd), special.ndtr((median - threshold) / sd)

    def draws(
        self, size: int, rng: np.random.Generator, units: Ints | slice = slice(None)
    ) -> Draws:
        if self.joint:
            yield from ((places, values[:, units]) for places, values in self.joint(size, rng))
            return
        median, below, above = self._halves[:, units]
        for part in blocks(size, len(median)):
            noise = rng.standard_normal((part.stop - part.start, len(median)))
            yield part, median + np.where(noise < 0, below, above) * noise
