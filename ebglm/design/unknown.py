"""Functions that are not on our lists, such as the user's own: do they work row by row?

There are two proofs. If a function, watched at work, takes only listed steps, it does. Otherwise
it must give every distinct row, taken alone, the value that it gave that row among the others.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Ints
from ebglm.design.operations import (
    ACCESSORS,
    BINARY,
    UNARY,
    Column,
    Step,
    by_row,
    has_rows,
    member,
    swap,
)
from ebglm.progress import progress


@dataclass
class _Watch:
    """What has been seen of a function so far."""

    index: pd.Index
    rowwise: bool = True
    escaped: bool = False

    def take(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Take a step on the function's behalf."""
        step = Step(function, *swap((args, kwargs), _StandIn, lambda found: found._column))
        result = step.run(self.index)
        self.rowwise &= step.is_rowwise and isinstance(result, Column)
        return _StandIn(result, self) if isinstance(result, Column) else result


class _StandIn:
    """Acts as a column does, and reports each thing that is done with it."""

    __array_priority__ = __pandas_priority__ = 10_000

    def __init__(self, column: Column, watch: _Watch) -> None:
        self._column, self._watch = column, watch

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ACCESSORS:
            return _StandIn(replace(self._column, accessor=name), self._watch)
        return self._member(name)

    def __getitem__(self, key: Any) -> Any:
        return self._member("__getitem__")(key)

    def _member(self, name: str) -> Any:
        found, owner = member(self._column, name)
        if found.is_method:
            return lambda *args, **kwargs: self._watch.take(found, owner, *args, **kwargs)
        return self._watch.take(found, owner)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self._watch.take(function, *args, **kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return self._watch.take(function, *args, **kwargs)

    def _escape(self, *_: Any, **__: Any) -> NoReturn:
        self._watch.escaped = True
        raise TypeError("The values would leave our sight.")

    __array__ = __iter__ = __len__ = __bool__ = __float__ = __setitem__ = _escape


def _forward(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: _StandIn, *others: Any) -> Any:
        return self._watch.take(function, *((*others, self) if reflected else (self, *others)))

    return method


for _name in BINARY + UNARY:
    setattr(_StandIn, f"__{_name.rstrip('_')}__", _forward(getattr(operator, _name)))
    setattr(_StandIn, f"__r{_name.rstrip('_')}__", _forward(getattr(operator, _name), True))


def watched(step: Step, index: pd.Index) -> tuple[Column, bool] | None:
    """The result with its exact gaps, and whether every step was row by row.

    None if the function cannot be followed, or acts otherwise on true columns.
    """
    watch = _Watch(index)
    try:
        result = step.call(lambda column: _StandIn(column, watch))
        if watch.escaped or not isinstance(result, _StandIn):
            return None
        complete = ~np.any([column.gaps for column in step.columns], axis=0)
        for widen in (False, True):  # on true columns, whole numbers can wrap round
            true = step.call(partial(_true_values, watch.rowwise, widen))
            if _same(_rows(by_row(true, index), complete), _rows(result._column.values, complete)):
                return result._column, watch.rowwise
    except Exception:  # any real fault shows when the function is next called, unwatched
        return None
    return None


def _true_values(rowwise: bool, widen: bool, column: Column) -> Any:
    values = column.values if rowwise else column.with_gaps_shown()
    return values.astype(float) if widen and values.dtype.kind == "i" else values.copy()


@dataclass(frozen=True)
class Doubt:
    """A step that may or may not work row by row, and its result for all rows together."""

    step: Step
    result: Column

    def is_unfounded(self) -> bool:
        """Whether each row alone gets the same value. It takes one call for each distinct row."""
        rows = np.flatnonzero(~self.result.gaps)
        firsts, kinds = self._distinct(rows)
        together = _rows(self.result.values, rows)
        if not _same(together, together[firsts][kinds]):
            return False
        shown = {column: column.with_gaps_shown() for column in self.step.columns}
        size = _size(together)
        for first in progress(firsts.tolist(), "Checking a term on each row alone"):
            try:
                alone = self.step.call(partial(_one_row, shown, rows[first]))
                alone = alone if has_rows(alone, 1) else by_row(alone, pd.RangeIndex(1))
            except Exception:  # it needs the other rows
                return False
            if not _same(together[first : first + 1], np.asarray(alone), size):
                return False
        return True

    def _distinct(self, rows: Ints) -> tuple[Ints, Ints]:
        """The first of each set of rows with equal arguments, and the set that each row is in."""
        arguments = [pd.DataFrame(_rows(column.values, rows)) for column in self.step.columns]
        table = pd.concat(arguments, axis=1, ignore_index=True)
        try:
            kinds = table.groupby(list(table), sort=False, dropna=False).ngroup().to_numpy()
        except TypeError:  # cells that are lists cannot be compared
            kinds = np.arange(len(rows))
        return np.unique(kinds, return_index=True, return_inverse=True)[1:]


def _one_row(shown: dict[Column, Any], row: int, column: Column) -> Any:
    return getattr(shown[column], "iloc", shown[column])[row : row + 1].copy()


def _rows(values: Any, rows: Ints | Bools) -> Any:
    return np.asarray(values)[rows]


def _size(values: Any) -> float:
    """The typical size of the numbers, against which rounding is judged."""
    finite = np.abs(values[np.isfinite(values)]) if values.dtype.kind == "f" else []
    return float(np.median(finite)) if len(finite) else 0.0


def _same(first: Any, second: Any, size: float = 0.0) -> bool:
    if first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f":
        equal = (first == second) | (np.abs(first - second) <= 1e-12 * (np.abs(first) + size))
        return bool((equal | (np.isnan(first) & np.isnan(second))).all())
    known = ~pd.isna(first)
    return np.array_equal(known, ~pd.isna(second)) and np.array_equal(first[known], second[known])
