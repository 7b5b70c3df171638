"""The terms ``ar1(t | g)`` and ``car(area)``, whose groups are correlated in time or on a map."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.multilevel.markov import NEARLY_ONE, Map, Timeline, positive, signed
from ebglm.core.theta.parameters import Real
from ebglm.design.columns import check_finite, name_rows, to_numbers
from ebglm.design.frames import as_frame
from ebglm.design.labels import Labels, to_labels
from ebglm.storage import stored


def series_of(cells: pd.Index) -> Labels:
    """The series that each of some cells is in. Their labels end with the time."""
    if cells.nlevels == 1:
        return Labels(np.zeros(len(cells), np.intp), pd.RangeIndex(1))
    codes, levels = (series := cells.droplevel(-1)).factorize()
    return Labels(codes, levels.set_names(series.names))


def times_of(cells: pd.Index) -> Floats:
    """Each cell's time."""
    times = to_numbers(cells.get_level_values(-1), cells.names[-1], cells)
    check_finite(times, cells.names[-1], cells)
    return times


def _since_first(cells: pd.Index) -> Floats:
    """Each cell's time from the first that is listed in its series, which is a fitted one."""
    times, series = times_of(cells), series_of(cells).codes
    return times - times[np.unique(series, return_index=True)[1]][series]


def _beat_of(gaps: Floats, times: Floats) -> float:
    """A gap of which the times are multiples, or 0: the median roughly, or a part of it closely."""
    median = np.quantile(gaps, 0.5, method="lower")
    for parts in range(1, 5):
        beat = gaps.sum() / np.round(gaps * parts / median).sum()
        if np.allclose(times / beat, np.round(times / beat), 0, 0.1 if parts == 1 else 0.02):
            return float(beat)
    return 0.0


@stored("autoregression")
@dataclass(frozen=True)
class Autoregression:
    """Effects with the correlation rho^|gap in time|, within each series.

    The shape sets the correlation across a typical gap, ``step``, so the unit of time does not
    matter. If the gaps vary, the log of its rate of decay is stretched to reach the shortest and
    the longest. It may be negative only if each series' times are about whole numbers of a ``beat``
    apart, which is otherwise 0.
    """

    step: float
    stretch: float
    beat: float

    @classmethod
    def of(cls, cells: pd.Index, written: str) -> "Autoregression":
        series, times = series_of(cells).codes, times_of(cells)
        order = np.lexsort((times, series))
        gaps = np.diff(times[order])[np.diff(series[order]) == 0]
        if not gaps.size:
            raise ValueError(
                f"In {written!r}, no group has two values of {cells.names[-1]!r}, so their "
                "correlation cannot be estimated. Drop the term."
            )
        logs = np.log(gaps.clip(1e-6 * gaps.mean()))
        return cls(
            float(np.exp(logs.mean())),
            float(np.hypot(1, logs.std())),
            _beat_of(gaps, _since_first(cells)),
        )

    def across_step(self, shape: Floats) -> Floats:
        """The correlation between times that are a ``step`` apart."""
        plain = signed(shape) if self.beat else positive(shape)
        rate = (-np.log(np.abs(plain) + 1e-300)) ** self.stretch
        return np.sign(plain) * np.minimum(np.exp(-rate), NEARLY_ONE)

    def _rho(self, shape: Floats) -> Floats:
        across = self.across_step(shape)
        return np.sign(across) * np.abs(across) ** (1 / self.step)

    @property
    def shapes(self) -> Mapping[str, Real]:
        return {"rho": Real(shown=self._rho)}

    def field(self, cells: pd.Index) -> Timeline:
        times = _since_first(cells)
        is_odd = np.round(times / (self.beat or np.inf)) % 2 == 1
        return Timeline(series_of(cells).codes, times / self.step, is_odd, self.across_step)

    def informs(self, fitted: pd.Index, new: pd.Index) -> Bools:
        """Whether the fitted cells say anything of each new one."""
        return series_of(new).among(series_of(fitted).levels) >= 0


@stored("neighbours")
@dataclass(frozen=True)
class Neighbours:
    """Leroux's field on the areas in ``levels``. ``pairs`` (e x 2) has each pair's places once."""

    levels: pd.Index
    pairs: Ints
    shapes: ClassVar[Mapping[str, Real]] = {"strength": Real(shown=positive)}

    @classmethod
    def read(cls, given: Any, name: str) -> "Neighbours":
        """From a frame of pairs or a dict of lists. A pair with a gap just names an area."""
        if isinstance(given, Mapping) and all(map(_is_list, given.values())):
            listed = [(a, b) for a, near in given.items() for b in [a, *near]]
            given = as_frame(given) if len(given) == 2 else pd.DataFrame(listed)  # two are columns
        is_table = np.ndim(given) == 2 or hasattr(given, "columns")
        table = pd.DataFrame(given) if isinstance(given, np.ndarray | list) and is_table else given
        if not is_table or (table := as_frame(table)).shape[1] != 2:
            raise ValueError(
                f"neighbours= takes a frame of two columns, with a row for each pair of {name!r} "
                "that touch, or a dict that gives each of them a list of its neighbours."
            )
        areas = to_labels(pd.concat([each.astype(object) for _, each in table.items()]), name)
        pairs = np.sort(areas.codes.reshape(2, -1).T)
        pairs = np.unique(pairs[(pairs[:, 0] >= 0) & (pairs[:, 0] < pairs[:, 1])], axis=0)
        if not len(pairs):
            raise ValueError(f"neighbours= has no pair of different {name!r}.")
        return cls(areas.levels.infer_objects(), pairs)

    def places(self, areas: pd.Index) -> Ints:
        """Those of some areas, which must all be on the map."""
        found = Labels(np.arange(len(areas)), areas).among(self.levels)
        if (found < 0).any():
            raise ValueError(
                f"neighbours= lacks {name_rows(areas, found < 0, 'area')} of {self.levels.name!r}. "
                "Correct the labels, or add an island as its own neighbour."
            )
        return found

    def touching(self, areas: pd.Index) -> sparse.csr_array:
        """The sparse matrix that marks which of some areas touch."""
        if not areas.is_unique:
            raise ValueError(f"Each unit needs an area of its own, and {areas.name!r} repeats.")
        field = self.field(areas)
        if not (adjacent := field.adjacent[field.sites][:, field.sites]).nnz:
            raise ValueError("None of the fitted areas are neighbours.")
        return adjacent

    def field(self, areas: pd.Index) -> Map:
        return Map(self.pairs, len(self.levels), self.places(areas))

    def informs(self, fitted: pd.Index, new: pd.Index) -> Bools:
        return self.places(new) >= 0


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


Markov = Autoregression | Neighbours
