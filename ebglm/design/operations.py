"""One step of a term's code: its value, its gaps, and whether each row's value is its own.

A step is known to work row by row only if it is listed here, and a gap in an input is a gap in
the result unless a rule here says that the step fills it.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Bools
from ebglm.design.columns import holds_numbers
from ebglm.design.frames import is_labelled
from ebglm.design.labels import code_labels
from ebglm.design.transforms import TRANSFORMS, identity

_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
_ORDERINGS = ["lt", "le", "gt", "ge"]
BINARY = [*_ARITHMETIC, *_ORDERINGS, "eq", "ne", "and_", "or_", "xor"]
UNARY = ["neg", "pos", "abs", "invert"]
ACCESSORS = ("str", "dt", "cat", "loc", "iloc")

# Functions are listed as themselves, and a column's methods and attributes by name.
_GAP_TESTS = {"isna", "isnull", "notna", "notnull", pd.isna, pd.notna, np.isnan, np.isfinite}
_FILLS = {"fillna", "combine_first", np.nan_to_num, np.fmax, np.fmin}
_FILLS_FROM_OTHERS = {"ffill", "bfill", "interpolate", "shift", "diff", TRANSFORMS["lag"]}
_CHOICES = {"where", "mask", np.where, np.select}
_BOTH = {operator.and_, np.logical_and, operator.mul}
_EITHER = {operator.or_, np.logical_or}
_NEGATIONS = {operator.invert, np.logical_not}
_PRODUCTS = {"mul", "pow", operator.mul, operator.pow, np.multiply, np.power, np.square}
_USES_ORDER = {*_ORDERINGS, *(getattr(operator, name) for name in _ORDERINGS), "between", "clip"}

# These work row by row if each argument is a column or a single value, as ufuncs do.
_ELEMENTWISE = {
    *(getattr(operator, name) for name in BINARY + UNARY),
    *_ARITHMETIC,
    *_USES_ORDER,
    *_GAP_TESTS,
    *_FILLS,
    *_CHOICES,
    *("eq", "ne", "div", "abs", "round", "astype", "copy", "to_numpy", "values"),
    *(identity, abs, round, np.round, np.around, np.clip, np.array, np.asarray, pd.to_numeric),
}
# These look each row of their first argument up in a table that must be fixed.
_LOOKUPS = {"isin", "map", "apply", np.isin, np.digitize, np.interp, pd.cut}
_KEYWORDS_THAT_JOIN_ROWS = {"method", "limit", "axis", "by_row", "ambiguous", "out", "ndmin"}


@dataclass(frozen=True, eq=False)
class Column:
    """A value for each row. Where ``gaps`` is true, the value means nothing.

    ``tests_gaps`` marks the likes of ``x.isna()``, and ``accessor`` the likes of ``x.str``.
    """

    values: Any
    gaps: Bools
    tests_gaps: bool = False
    accessor: str = ""
    source: str = ""

    @classmethod
    def of(cls, values: Any, inherited: Any = False) -> "Column":
        """Hold values in NumPy's 64-bit types, so that they act alike however they were stored."""
        gaps = visible_gaps(values)
        if isinstance(values, pd.Series):
            values = _standard(values, gaps)
        return cls(values, gaps | inherited)

    @property
    def is_categorical(self) -> bool:
        return isinstance(getattr(self.values, "dtype", None), pd.CategoricalDtype)

    def with_gaps_shown(self) -> Any:
        """The values, missing at each gap, for a step that looks at gaps or at other rows."""
        if not self.gaps.any() or np.ndim(self.values) > 1:
            return self.values
        series = pd.Series(self.values)
        if series.dtype.kind == "b":
            series = series.astype("boolean")
        elif series.dtype.kind == "i" and series.abs().max() > 2**53:
            series = series.astype("Int64")
        series = series.mask(self.gaps)
        if isinstance(self.values, pd.Series):
            return series
        return series.astype(float).to_numpy() if holds_numbers(series) else series.to_numpy()


def visible_gaps(values: Any) -> Bools:
    """The rows that are missing, or blank."""
    if np.ndim(values) > 1:
        return np.asarray(pd.DataFrame(pd.isna(values)).any(axis=1))
    if values.dtype.kind in "OU":
        try:
            return code_labels(values, None).codes < 0
        except TypeError:  # cells that are lists are no labels
            pass
    return np.asarray(pd.isna(values))


def _standard(series: pd.Series, gaps: Bools) -> pd.Series:
    """Whole numbers and booleans have no NaN, so a value from another row stands at a gap."""
    if isinstance(series.dtype, pd.StringDtype) and series.dtype.na_value is pd.NA:
        return series.astype(object).mask(gaps)
    if series.dtype in (np.float64, np.int64, np.bool_) or not holds_numbers(series):
        return series
    kind = (series.convert_dtypes() if series.dtype == object else series).dtype.kind
    if kind in "iub" and not gaps.all() and (kind != "u" or int(series.max()) < 2**63):
        dtype, stand_in = bool if kind == "b" else np.int64, series.iloc[gaps.argmin()]
        values = series.to_numpy(dtype, na_value=stand_in)
    else:
        values = series.to_numpy(float, na_value=np.nan)
    return pd.Series(values, series.index, name=series.name, copy=False)


@dataclass(frozen=True)
class Member:
    """A method or an attribute of a column, such as ``str.lower``, as a function of the column."""

    path: str
    is_method: bool = True

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = operator.attrgetter(self.path)(owner)
        return found(*args, **kwargs) if self.is_method else found


def member(owner: Column, name: str) -> tuple[Member, Column]:
    """What ``owner.name`` refers to, and the column that it acts on."""
    path = f"{owner.accessor}.{name}".lstrip(".")
    is_method = callable(operator.attrgetter(path)(owner.values))
    return Member(path, is_method), replace(owner, accessor="")


def columns_in(value: Any) -> Iterator[Column]:
    """The columns in a value, which may be a list, tuple or dict of others."""
    if isinstance(value, Column):
        yield value
    elif type(value) in (list, tuple, dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from columns_in(item)


def swap(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A value with ``change`` applied to whatever in it is of a kind."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(swap(item, kind, change) for item in value)
    if type(value) is dict:
        return {key: swap(item, kind, change) for key, item in value.items()}
    return value


@dataclass(frozen=True)
class Step:
    """A function and its arguments, some of which are columns."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def columns(self) -> list[Column]:
        return list(columns_in((self.args, self.kwargs)))

    @property
    def key(self) -> Any:
        """What stands for the function in the lists above."""
        if isinstance(self.function, Member):
            return self.function.path
        return self.function if pd.api.types.is_hashable(self.function) else None

    def call(self, unwrap: Callable[[Column], Any]) -> Any:
        """Call the function, with each column replaced by what ``unwrap`` makes of it."""
        args, kwargs = swap((self.args, self.kwargs), Column, unwrap)
        return self.function(*args, **kwargs)

    @property
    def is_rowwise(self) -> bool:
        """Whether the step is known to give each row a value that no other row affects."""
        key, given = self.key, [*self.args, *self.kwargs.values()]
        if self.kwargs.keys() & _KEYWORDS_THAT_JOIN_ROWS:
            return False
        if key in _USES_ORDER and any(column.is_categorical for column in self.columns):
            return False  # the order belongs to the whole column
        if key in _LOOKUPS or (isinstance(key, str) and key.startswith(("str.", "dt."))):
            return self._is_fixed_lookup()
        is_ufunc = isinstance(self.function, np.ufunc) and self.function.signature is None
        return (is_ufunc or key in _ELEMENTWISE) and all(map(_is_column_or_single, given))

    def _is_fixed_lookup(self) -> bool:
        if len(self.columns) > 1 or not (self.args and isinstance(self.args[0], Column)):
            return False
        table = [*self.args[1:], *self.kwargs.values()]
        if self.key is pd.cut:  # a number of bins is spread over the column's range
            return np.ndim(self.kwargs.get("bins", table[0])) == 1
        if self.key == "apply":  # it also takes the name of any method
            return callable(table[0])
        return self.key not in ("str.get_dummies", "str.split", "str.rsplit")

    @property
    def minds_gaps(self) -> bool:
        """Whether the function is one that exists to deal with gaps."""
        name = getattr(self.function, "__name__", "")
        skips_nan = name.startswith("nan") and getattr(np, name, None) is self.function
        return skips_nan or self.key in _GAP_TESTS | _FILLS | _FILLS_FROM_OTHERS

    def run(self, index: pd.Index) -> Any:
        """The result: a `Column` if it has a value for each row."""
        if self._is_replacement():
            value = self.call(_for_replacement)
        elif self.is_rowwise and not self.minds_gaps:
            value = self._exact_product() if self.key in _PRODUCTS else self.call(_values)
        elif self.key in _CHOICES:
            value = self.call(lambda column: column.values.copy())
        else:  # on copies, since an unknown function may write to its arguments
            value = self.call(lambda column: column.with_gaps_shown().copy())
        value = by_row(value, index)
        if not is_column(value, index):
            return value
        tests_gaps = self.key in _GAP_TESTS or (
            self.key in _BOTH | _EITHER | _NEGATIONS
            and all(column.tests_gaps for column in self.columns)
        )
        return replace(Column.of(value, self._inherited_gaps()), tests_gaps=tests_gaps)

    def _exact_product(self) -> Any:
        """Whole numbers wrap round in silence, so large products are taken as floats."""
        if not any(_is_whole(column) for column in self.columns):
            return self.call(_values)
        rough = self.call(lambda c: c.values.astype(float) if _is_whole(c) else c.values)
        if not holds_numbers(rough) or np.all((np.abs(rough) < 2**62) & (rough % 1 == 0)):
            return self.call(_values)
        return rough

    def _inherited_gaps(self) -> Any:
        """The rows whose result rests on a gap."""
        if self.minds_gaps or not any(column.gaps.any() for column in self.columns):
            return False
        if self.key in _CHOICES and len(self.args) > 1 and not self.kwargs.keys() - {"default"}:
            return self._gaps_of_choice()
        gaps = reduce(operator.or_, (column.gaps for column in self.columns))
        if self._is_replacement():
            return gaps & ~visible_gaps(_for_replacement(self.args[0]))
        if self._is_part_of_a_frame():
            return gaps & ~visible_gaps(self.args[0].values)
        for column in self.columns:  # x.notna() & (x > 0) is false where x is missing
            if column.tests_gaps and self.key in _BOTH | _EITHER:
                gaps = gaps & (np.asarray(column.values) == (self.key in _BOTH))
        return gaps

    def _is_replacement(self) -> bool:
        """Whether values are replaced from a table, which may list NaN."""
        by_table = self.key == "map" and isinstance(self.args[-1], Mapping)
        return (by_table or self.key == "replace") and np.ndim(self.args[0].values) == 1

    def _is_part_of_a_frame(self) -> bool:
        """Whether this picks columns from a frame. They have only their own gaps."""
        if not isinstance(self.function, Member) or np.ndim(self.args[0].values) == 1:
            return False
        return self.key.endswith("__getitem__") or not self.function.is_method

    def _gaps_of_choice(self) -> Any:
        """A choice has the gaps of the conditions that it tries, and of the value that it takes."""
        if self.key is np.select:
            conditions, options, *rest = self.args
            otherwise = rest[0] if rest else self.kwargs.get("default")
        elif self.key is np.where:
            conditions, options, otherwise = self.args[:1], self.args[1:2], self.args[2]
        else:
            own, condition, other = (*self.args, None)[:3]
            chosen, otherwise = (own, other) if self.key == "where" else (other, own)
            conditions, options = [condition], [chosen]
        gaps = _gaps(otherwise)
        for condition, option in reversed(list(zip(conditions, options, strict=True))):
            gaps = _gaps(condition) | np.where(_values(condition), _gaps(option), gaps)
        return gaps


def has_rows(value: Any, rows: int) -> bool:
    """Whether a value is an array or a table with that many rows."""
    return isinstance(value, pd.Series | pd.DataFrame | np.ndarray) and value.shape[:1] == (rows,)


def is_column(value: Any, index: pd.Index) -> bool:
    """Whether a value has one entry for each row, and in their order, as a sorted one has not."""
    if not has_rows(value, len(index)):
        return False
    if not is_labelled(value) or value.index.equals(index):
        return True
    return not (value.index.isin(index).all() and index.isin(value.index).all())


def by_row(value: Any, index: pd.Index) -> Any:
    """A function's result as a Series, frame or array, on the rows' labels if it has none."""
    if hasattr(value, "__formulaic_metadata__"):
        names, value = value.__formulaic_metadata__.column_names, value.__wrapped__
        if names and np.ndim(value) == 2:
            value = pd.DataFrame(value, columns=names)
    if isinstance(value, dict) and value:
        parts = {name: part for name, part in value.items() if not str(name).startswith("__")}
        if all(has_rows(part, len(index)) for part in parts.values()):
            value = pd.DataFrame({name: np.asarray(part) for name, part in parts.items()})
    if isinstance(value, list | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(value, index) if len(value) == len(index) else value
    if is_labelled(value) and len(value) == len(index) and value.index is not index:
        is_fresh = isinstance(value.index, pd.RangeIndex) and value.index.step == 1
        return value.set_axis(index) if is_fresh else value
    return value


def _is_column_or_single(value: Any) -> bool:
    return isinstance(value, Column | type | np.dtype) or pd.api.types.is_scalar(value)


def _for_replacement(column: Column) -> Any:
    """Blank text stays as it is, since a table of replacements may list that too."""
    return (column.with_gaps_shown() if holds_numbers(column.values) else column.values).copy()


def _is_whole(column: Column) -> bool:
    return np.ndim(column.values) == 1 and column.values.dtype.kind in "iu"


def _values(value: Any) -> Any:
    return value.values if isinstance(value, Column) else value


def _gaps(value: Any) -> Any:
    return value.gaps if isinstance(value, Column) else False
