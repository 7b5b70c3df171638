"""Rows that fall into units, laid out in rectangles so that sums by unit are matrix products."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.exact.family import CountFamily

_PANEL_ROWS = 2**13


@dataclass(frozen=True)
class Panel:
    """k units of like size, each padded to m rows by rows of size 0 (k x m).

    ``rows`` has the positions of the rows among all, and ``units`` (k) those of the units. For
    ``true_size``, see `GroupedCounts`.
    """

    family: CountFamily
    units: Ints
    rows: Ints
    events: Floats
    size: Floats
    offset: Floats
    true_size: Floats

    def part(self, some: slice) -> "Panel":
        """The panel of some of these units."""
        if len(self.units[some]) == len(self.units):
            return self
        return replace(self, **{f.name: getattr(self, f.name)[some] for f in fields(self)[1:]})

    def loglike(self, eta: Floats, derivatives: int) -> list[Floats]:
        """Each row's log-likelihood and its derivatives, at eta (k x T x N x m)."""
        events, size = self.events[:, None, None], self.size[:, None, None]
        return self.family.loglike(events, size, eta, derivatives)

    @cached_property
    def shares(self) -> Floats:
        """Each row's share of its unit's true size; of its rows, if the unit has no size."""
        real = np.diff(self.rows, axis=1, prepend=-1) != 0
        size = np.where(self.size.any(axis=1, keepdims=True), self.true_size, real)
        return size / size.sum(axis=1, keepdims=True)

    def linked_rate(self, eta: Floats) -> Floats:
        """The link of each unit's overall rate (k x T x N)."""
        rate = self.family.mean(eta) @ self.shares[:, None, :, None]
        return self.family.finite_link(rate[..., 0])

    @cached_property
    def rough(self) -> tuple[Floats, Floats]:
        """A finite estimate of the link of each unit's overall rate, and its variance."""
        plain = replace(self.family, excess=0.0)
        level, variance = plain.rough(self.events.sum(axis=1), self.size.sum(axis=1))
        return level, variance + self.family.excess * np.sum(self.shares**2, axis=1)

    @cached_property
    def edge(self) -> Floats:
        return self.family.edge(self.rough[0])

    def centre(self, eta: Floats, steps: int) -> Floats:
        """What to add (k x T) to eta (k x T x m) for a unit's rate to be about its observed one."""
        level, weighed = self.rough[0][:, None], self._as_weighed
        shift = level - (eta @ weighed.shares[..., None])[..., 0]
        for _ in range(steps):
            shift += level - weighed.linked_rate((eta + shift[..., None])[:, :, None])[..., 0]
        return shift

    @cached_property
    def _as_weighed(self) -> "Panel":
        """With the shares that the rows have in the likelihood."""
        return replace(self, true_size=self.size)


def across(rows: Floats, nodes: Floats) -> Floats:
    """The sums of each row's value (... x m) and each node's (... x N), as ... x N x m.

    The longer axis is stored last, since NumPy is slow along a short one.
    """
    if rows.shape[-1] >= nodes.shape[-1]:
        return np.add(rows[..., None, :], nodes[..., None], order="C")
    return np.add(rows[..., None], nodes[..., None, :], order="C").swapaxes(-1, -2)


@dataclass(frozen=True)
class GroupedCounts:
    """n rows, each with its ``events``, ``size``, ``offset`` and unit, of which there are k.

    If a dispersion has scaled the counts down, ``true_size`` still weights a unit's overall rate.
    """

    family: CountFamily
    events: Floats
    size: Floats
    offset: Floats
    codes: Ints
    k: int
    true_size: Floats | None = None

    def total(self, values: Floats | Bools) -> Floats:
        """The sum over each unit's rows."""
        return np.bincount(self.codes, values, self.k).astype(float, copy=False)

    def means(self, columns: Floats, weights: Floats) -> Floats:
        """Each unit's weighted means (k x p) of some columns; plain ones if it has no weight."""
        weights = np.where(self.total(weights)[self.codes] > 0, weights, 1)
        return (np.array([self.total(weights * x) for x in columns.T]) / self.total(weights)).T

    def within(self, columns: Floats) -> Floats:
        """Contrasts (w x p) that span what can be estimated of some columns within the units."""
        first = self.first_rows
        changes = np.array([column - column[first][self.codes] for column in columns.T])
        squares = changes @ changes.T
        lengths = np.sqrt(squares.diagonal())
        scales = np.where(
            lengths > 1e-12 * np.abs(columns[first]).max(axis=0) * len(columns) ** 0.5,
            lengths,
            np.inf,
        )
        values, axes = np.linalg.eigh(squares / scales / scales[:, None])
        kept = values > 1e-12
        if kept.sum() == np.isfinite(scales).sum():  # the coefficients of the columns that vary
            return np.eye(len(scales))[np.isfinite(scales)]
        return axes[:, kept].T * lengths

    def information(self, eta: Floats) -> Floats:
        """Each row's expected information."""
        return self.family.information(self.size, eta)

    @cached_property
    def _by_unit(self) -> tuple[Ints, Ints, Ints]:
        """The rows in order of their units; where each unit's start, and how many they are."""
        counts = np.bincount(self.codes, minlength=self.k)
        return np.argsort(self.codes, kind="stable"), np.cumsum(counts) - counts, counts

    @property
    def first_rows(self) -> Ints:
        order, starts, _ = self._by_unit
        return order[starts]

    @cached_property
    def panels(self) -> list[Panel]:
        return list(self.panels_of(np.arange(self.k)))

    def panels_of(self, chosen: Ints) -> Iterator[Panel]:
        """The panels of some units, which they number by their places among those chosen."""
        order, starts, counts = self._by_unit
        waiting = np.argsort(-counts[chosen], kind="stable")
        while len(waiting):
            width = counts[chosen[waiting[0]]]
            places = waiting[: max(1, _PANEL_ROWS // width)]
            if width * len(places) > 2000:  # padding then costs more than another panel would
                places = places[3 * counts[chosen[places]] >= 2 * width]
            waiting, units, column = waiting[len(places) :], chosen[places, None], np.arange(width)
            rows = order[starts[units] + np.minimum(column, counts[units] - 1)]
            real = column < counts[units]
            yield Panel(
                self.family,
                places,
                rows,
                self.events[rows] * real,
                self.size[rows] * real,
                self.offset[rows],
                (self.size if self.true_size is None else self.true_size)[rows] * real,
            )
