"""Counts of events in trials or in an exposure. A sampling family is one `CountFamily`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from ebglm.arrays import Bools, Floats, Ints, blocks
from ebglm.core.exact.likelihood import UnitLikelihood, by_unit


@dataclass(frozen=True)
class CountFamily(ABC):
    """The law of the events in a row of some size, whose rate is ``mean(eta)``.

    With v the variance that the plain family gives a count, ``excess`` makes it about
    v + excess v^2, as a noise of that variance in each row's eta would. Without it the
    log-likelihood is linear in the events and the size, so rows that share eta can be added up.
    """

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # statsmodels' names, in small letters, the default first
    size_name: ClassVar[str]  # the keyword that gives the sizes
    rate_name: ClassVar[str]
    most: ClassVar[float]  # the greatest rate: 1 or infinity
    offset_is_size: ClassVar[bool] = False  # whether only size x exp(eta) matters
    has_shape: ClassVar[bool] = False  # whether the excess is estimated by maximum likelihood
    is_count: ClassVar[bool] = True  # or else the events are a positive amount

    link: str
    excess: float = 0.0

    @property
    def takes_excess(self) -> bool:
        """Whether `loglike` heeds the ``excess``."""
        return False

    @abstractmethod
    def loglike(self, events: Floats, size: Floats, eta: Floats, derivatives: int) -> list[Floats]:
        """The concave log-likelihood, less `constant`, and so many of its derivatives in eta."""

    @abstractmethod
    def constant(self, events: Floats, size: Floats) -> Floats:
        """The rest of the plain family's log-likelihood."""

    def shape_constant(self, events: Floats, size: Floats) -> float:
        """With a shape, the part of that which depends on it, summed over the rows."""
        return 0.0

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The inverse of the link."""

    @abstractmethod
    def to_link(self, rate: Floats) -> Floats:
        """The link."""

    @abstractmethod
    def own_limits(self, events: Floats, size: Floats, alpha: float) -> tuple[Floats, Floats]:
        """The exact interval for a rate from its own count alone."""

    def variance(self, rate: Floats) -> Floats:
        """The plain family's variance of a count, over its size."""
        return rate * (1 - rate / self.most)

    def finite_link(self, rate: Floats) -> Floats:
        """The link, with a rate that has rounded to a limit moved just inside it."""
        return self.to_link(np.clip(rate, 1e-300, min(self.most * (1 - 1e-16), 1e300)))

    def mean_slope(self, eta: Floats) -> Floats:
        return (self.mean(eta + 1e-4) - self.mean(eta - 1e-4)) / 2e-4

    def average(self, eta: Floats, variance: Floats | float, power: int = 1) -> Floats:
        """The mean of a power of the rate when eta has a normal error, by the trapezoid rule."""
        eta, sd = np.broadcast_arrays(eta, np.sqrt(variance))
        step = 0.7 / max(1, 1.5 * np.nanmax(sd, initial=0))
        z = step * np.arange(-(7 // step), 7 // step + 1)
        chances = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
        rates, flat, spread = np.empty(eta.size), eta.ravel(), sd.ravel()
        for part in blocks(eta.size, len(z)):
            rates[part] = chances @ self.mean(flat[part] + np.outer(z, spread[part])) ** power
        return rates.reshape(eta.shape)

    def information(self, size: Floats, eta: Floats) -> Floats:
        """A row's expected information."""
        return -self.loglike(size * self.mean(eta), size, eta, 2)[2]

    def skew(self, eta: Floats) -> Floats:
        """The slope of the log of the plain family's information."""
        above, below = replace(self, excess=0.0).information(np.ones(1), eta + np.c_[[0.01, -0.01]])
        return np.log(above / below) / 0.02

    def edge(self, eta: Floats) -> Floats:
        """See `UnitLikelihood.edge`. The log and the logit have 1 everywhere."""
        return np.ones(len(eta))

    def rough(self, events: Floats, size: Floats) -> tuple[Floats, Floats]:
        """A finite estimate of eta, from half an event more and half a non-event; its variance."""
        events, size = events + 0.5, np.where(size > 0, size, 1) + 1 / self.most
        eta = self.to_link(events / size)
        return eta, -1 / self.loglike(events, size, eta, 2)[2]

    def falls(self, events: Floats, size: Floats) -> tuple[Bools, Bools]:
        """Whether the likelihood tends to 0 as eta goes to minus and to plus infinity."""
        return events > 0, events / self.most < size


class RateLikelihood(UnitLikelihood):
    """Units whose effects each set a rate."""

    family: CountFamily
    eta: Floats  # the link of each unit's rate at its centre

    @abstractmethod
    def take(self, units: Ints | slice) -> "RateLikelihood": ...

    @property
    def skew(self) -> Floats:
        return self.family.skew(self.eta)

    @property
    def edge(self) -> Floats:
        return self.family.edge(self.eta)

    @abstractmethod
    def linked_rate(self, x: Floats) -> Floats:
        """The link of each unit's rate at x (k x ...)."""

    @abstractmethod
    def locate(self, linked_rate: Floats) -> Floats:
        """The inverse of that, for one value a unit."""


@dataclass(frozen=True)
class CountUnits(RateLikelihood):
    """One count a unit. ``eta`` is the centre plus any offset."""

    centre: Floats
    variance: Floats
    falls_left: Bools
    falls_right: Bools
    events: Floats
    size: Floats
    eta: Floats
    family: CountFamily

    @classmethod
    def of(cls, family: CountFamily, events: Floats, size: Floats, offset: Any = 0.0) -> Self:
        eta, variance = family.rough(events, size)
        return cls(eta - offset, variance, *family.falls(events, size), events, size, eta, family)

    def take(self, units: Ints | slice) -> Self:
        by_row = {field.name: getattr(self, field.name)[units] for field in fields(self)[:-1]}
        return replace(self, **by_row)

    def loglike(self, x: Floats, derivatives: int = 1) -> list[Floats]:
        events, size = by_unit(self.events, x), by_unit(self.size, x)
        return self.family.loglike(events, size, self.linked_rate(x), derivatives)

    def linked_rate(self, x: Floats) -> Floats:
        return x + by_unit(self.eta, x)

    def locate(self, linked_rate: Floats) -> Floats:
        return linked_rate - self.eta


def logistic_loglike(events: Any, size: Any, eta: Floats, derivatives: int) -> list[Floats]:
    """events x eta - size x log(1 + exp(eta)), and so many of its derivatives."""
    odds = np.minimum(eta, 200)
    np.exp(odds, out=odds)  # in place, since most of a fit's time is spent here
    value = np.log1p(odds)
    np.maximum(value, eta, out=value)
    value *= -size
    value += events * eta
    if not derivatives:
        return [value]
    total = odds + 1
    odds /= total
    odds *= -size
    return [value, events + odds, np.divide(odds, total, out=total)][: derivatives + 1]
