"""One step of a term's code: its value, and which of its rows are gaps.

A gap in an input is a gap in the result, unless a rule here says that the step fills it.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Bools
from ebglm.design.columns import holds_numbers
from ebglm.design.values import ByRow, Vector, by_row, is_column, same, visible_gaps

# A step goes by the name of its function, its method, or its operator in Python's syntax tree.
ARITHMETIC = {"Add", "Sub", "Div", "FloorDiv", "Mod", "Pow", "USub"}
ORDERINGS = {"Lt", "LtE", "Gt", "GtE"}
_BOTH, _EITHER = {"BitAnd", "Mult", "logical_and"}, {"BitOr", "logical_or"}
_LOGICAL = _BOTH | _EITHER | {"Invert", "logical_not"}
_PRODUCTS = {"Mult", "Pow", "mul", "pow", "multiply", "power", "square"}
_CHOICES = {"np.where", "select", "where", "mask"}
_GAP_TESTS = {"isna", "isnull", "notna", "notnull", "isnan", "isfinite"}
_FILLS = _GAP_TESTS | {"fillna", "combine_first", "nan_to_num", "fmax", "fmin", "ffill", "bfill"}
_FILLS_FROM_OTHERS = {"interpolate", "shift", "diff", "lag"}
# These act on each row by itself, as ufuncs do, if each argument is a column or a single value.
_ELEMENTWISE = ARITHMETIC | ORDERINGS | _LOGICAL | _PRODUCTS | _CHOICES | {"Eq", "NotEq"}
_ELEMENTWISE |= {"identity", "astype", "round", "clip", "abs", "map", "apply", "add", "sub", "mod"}
_ELEMENTWISE |= {"log"}

OWN = "the user's"  # the name of any function whose ways we do not know


def columns_in(value: object) -> Iterator[Vector]:
    """The columns in a value, which may be a list, tuple or dict of others."""
    if isinstance(value, Vector):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from columns_in(item)


def unwrapped(value: Any, unwrap: Callable[[Vector], object]) -> Any:
    """Such a value, with each column replaced by what ``unwrap`` makes of it."""
    if type(value) in (list, tuple):
        return type(value)(unwrapped(item, unwrap) for item in value)
    if type(value) is dict:
        return {key: unwrapped(item, unwrap) for key, item in value.items()}
    return unwrap(value) if isinstance(value, Vector) else value


@dataclass(frozen=True)
class Step:
    """A function and its arguments, some of which are columns."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, object] = field(default_factory=dict)

    @property
    def columns(self) -> list[Vector]:
        return list(columns_in((self.args, self.kwargs)))

    @property
    def is_elementwise(self) -> bool:
        is_ufunc = isinstance(self.function, np.ufunc) and self.function.signature is None
        return is_ufunc or self.name in _ELEMENTWISE

    def call(self, unwrap: Callable[[Vector], object]) -> Any:
        """Call the function, with each column replaced by what ``unwrap`` makes of it."""
        return self.function(*unwrapped(self.args, unwrap), **unwrapped(self.kwargs, unwrap))

    def argument(self, column: Vector) -> ByRow:
        """A column as the function gets it. Blank text stays so for a table of replacements."""
        if self._is_replacement:
            return column.with_gaps_shown() if holds_numbers(column.values) else column.values
        if self.is_elementwise and self.name not in _FILLS:
            return column.values
        return column.with_gaps_shown()

    def run(self, index: pd.Index) -> object:
        """The result: a `Vector` if it has a value for each row."""
        value = by_row(self._without_overflow(), index)
        if not is_column(value, index):
            return value
        tests_gaps = self.name in _GAP_TESTS or (
            self.name in _LOGICAL and all(column.tests_gaps for column in self.columns)
        )
        return replace(Vector.of(value, self._inherited_gaps(index)), tests_gaps=tests_gaps)

    def _without_overflow(self) -> object:
        """Whole numbers wrap round in silence, so what would overflow is done in floats."""

        def whole_as(kind: type) -> Any:
            return self.call(lambda c: c.values.astype(kind) if c in whole else self.argument(c))

        may_overflow = self.name in _PRODUCTS or self.name == OWN
        whole = [c for c in self.columns if may_overflow and c.is_of_kind("iu")]
        if whole and self.name != OWN:
            rough = whole_as(float)
            if holds_numbers(rough) and not np.all((np.abs(rough) < 2**62) & (rough % 1 == 0)):
                return rough
        exact = self.call(self.argument)
        whole = [c for c in whole if not c.gaps.any() and np.abs(c.values).max() < 2**53]
        if whole and self.name == OWN:
            with contextlib.suppress(Exception):  # the function needs whole numbers
                # Narrower ones overflow differently, and otherwise change nothing.
                if not same(exact, whole_as(np.int32)) and not same(
                    exact, rough := whole_as(float)
                ):
                    return rough
        return exact

    @property
    def _is_replacement(self) -> bool:
        """Whether values are replaced from a table, which may list NaN."""
        by_table = self.name == "map" and isinstance(self.args[-1], Mapping)
        return (by_table or self.name == "replace") and np.ndim(self.args[0].values) == 1

    def _inherited_gaps(self, index: pd.Index) -> Bools | bool:
        """The rows whose result rests on a gap."""
        gaps = np.any([column.gaps for column in self.columns], axis=0)
        if not gaps.any() or self.name in _FILLS | _FILLS_FROM_OTHERS or self.name[:3] == "nan":
            return False
        if self.name in _CHOICES and len(self.args) > 1 and not self.kwargs.keys() - {"default"}:
            return self._gaps_of_choice()
        if self.name == OWN and _names_in(getattr(self.function, "__code__", None)) & _FILLS:
            several = len([column for column in self.columns if column.gaps.any()]) > 1
            return gaps & self.carried_gaps(index, unknown=several)
        owner = self.columns[0]
        if self._is_replacement or (self.name == "part" and np.ndim(owner.values) == 2):
            return gaps & ~visible_gaps(self.argument(owner))
        for column in self.columns:  # x.notna() & (x > 0) is false where x is missing
            if column.tests_gaps and self.name in _BOTH | _EITHER:
                gaps = gaps & (np.asarray(column.values) == (self.name in _BOTH))
        return gaps

    def carried_gaps(self, index: pd.Index, unknown: bool = False) -> Bools | bool:
        """The result's gaps when those of the inputs are ``pd.NA``, which comparisons pass on.

        They are ``unknown`` unless the function keeps to pandas' whole columns.
        """
        try:
            value = self.call(lambda c: pd.Series(c.with_gaps_shown(), index).convert_dtypes())
        except Exception:  # the function cannot take pd.NA
            return unknown
        return visible_gaps(value) if isinstance(value, pd.Series) else unknown

    def _gaps_of_choice(self) -> Bools | bool:
        """A choice has the gaps of the conditions that it tries, and of the value that it takes."""
        first, second, *rest = self.args
        otherwise = rest[0] if rest else self.kwargs.get("default")
        if self.name == "select":
            choices = list(zip(first, second, strict=True))
        elif self.name == "np.where":
            choices = [(first, second)]
        elif self.name == "where":
            choices = [(second, first)]
        else:
            choices, otherwise = [(second, otherwise)], first
        gaps = _gaps(otherwise)
        for condition, option in reversed(choices):
            holds = unwrapped(condition, self.argument)
            gaps = _gaps(condition) | np.where(holds, _gaps(option), gaps)
        return gaps


def _gaps(value: object) -> Bools | bool:
    return value.gaps if isinstance(value, Vector) else False


def _names_in(code: object) -> set[str]:
    """The functions and methods that a function's own code mentions."""
    if not isinstance(code, CodeType):
        return set()
    return set(code.co_names).union(*map(_names_in, code.co_consts))
