"""Evaluates a factor's code a step at a time, noting what new rows will need.

Each part of the code is one of two things. A *column* has a value for each row. Anything else is
*fixed*: a constant, or a summary such as ``x.mean()``, and new rows get its value from the fit.
New rows are coded only if every step from their columns to the factor works row by row.
"""

import ast
import builtins
import copy
import functools
import operator
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from ebglm.design.columns import align, column, name_rows, to_numbers, unknown_column
from ebglm.design.expressions import Expression, free_names, parse_expression
from ebglm.design.frames import from_foreign, is_labelled
from ebglm.design.labels import code_labels, recode
from ebglm.design.operations import (
    ACCESSORS,
    Column,
    Step,
    by_row,
    columns_in,
    is_column,
    member,
    swap,
)
from ebglm.design.scope import Scope, recall
from ebglm.design.transforms import STATEFUL, TRANSFORMS, Declared, columns_asked
from ebglm.design.unknown import Doubt, watched
from ebglm.exceptions import EBWarning, warn

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_NUMERIC = (ast.Add, ast.Sub, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.USub)
_QUANTILES = ("quantile", "nanquantile", "percentile", "nanpercentile", "histogram_bin_edges")
_LIBRARIES = ("numpy", "pandas", "scipy", "formulaic", "builtins", "ebglm")


class _Refusal(ValueError):
    """An error that already names its cause."""


@dataclass
class _Needs:
    """What it takes to evaluate a part of the code again, on new rows."""

    scope: Scope = field(default_factory=Scope)
    doubts: list[Doubt] = field(default_factory=list)
    reads_rows: bool = False
    joins_rows: bool = False

    def include(self, part: "_Needs") -> None:
        self.scope.include(part.scope)
        self.doubts += part.doubts
        self.reads_rows |= part.reads_rows
        self.joins_rows |= part.joins_rows


class Evaluator:
    """Evaluates factors on one frame: at a fit, given the caller's variables, or for new rows."""

    def __init__(
        self,
        frame: pd.DataFrame,
        scope: Scope,
        variables: Mapping[str, Any] | None = None,
        check_width: Callable[[str, int], None] = lambda text, width: None,
    ) -> None:
        self.frame, self.scope, self.check_width = frame, scope, check_width
        self.fitting, self.variables = variables is not None, variables or {}
        self._needs = _Needs()
        self._expression: Expression

    def lookup(self, name: str) -> Any:
        """A factor that is only a name: the column, or the caller's array."""
        values = self._column_named(name)
        if values is None and name in self.variables:
            values = self._callers_rows(name, self.variables[name])
        if values is None:
            raise unknown_column(name, self.frame)
        return values

    def evaluate(self, text: str) -> tuple[Any, Declared | None]:
        """The value of a factor's code, and the options of ``C()`` if that is its outer call."""
        if not self.fitting and text in self.scope.collective:
            raise ValueError(str(_joins_rows(text)))
        self._expression, self._needs = parse_expression(text), _Needs()
        try:
            with np.errstate(all="ignore"):  # NaN drops its row and infinity is refused later
                result = self._factor(self._expression.tree)
                self._conclude(text)
        except _Refusal as error:
            raise ValueError(str(error)) from error.__cause__
        except EBWarning:  # the user has made warnings errors
            raise
        except Exception as error:
            if not self.fitting and self._reads_only_gaps(self._expression.names):
                return Column.of(np.full(len(self.frame), np.nan)), None
            if isinstance(error, TypeError) or "convert string" in str(error):
                self._blame_text(self._expression.names)
            raise ValueError(f"The term {text!r} cannot be evaluated: {error}") from error
        return result

    def _conclude(self, text: str) -> None:
        needs = self._needs
        if not self.fitting:
            if needs.joins_rows or not all(doubt.is_unfounded() for doubt in needs.doubts):
                raise _joins_rows(text)
        elif needs.joins_rows:
            self.scope.collective.append(text)
        else:
            self.scope.include(needs.scope)
            self.scope.doubts += [(text, doubt) for doubt in needs.doubts]

    def _reads_only_gaps(self, names: list[str]) -> bool:
        """A new column with nothing in it has no type, so the code may not run on it."""
        columns = [values for values in map(self._column_named, names) if values is not None]
        return any(values.isna().all() for values in columns)

    def _blame_text(self, names: list[str]) -> None:
        """Raise the error that names a column of text or dates, if the code has one."""
        for name in names:
            if (values := self._column_named(name)) is not None:
                to_numbers(values, name, self.frame.index)

    def _factor(self, tree: ast.expr) -> tuple[Any, Declared | None]:
        match tree:
            case ast.Call(ast.Name(name), [data, *options]) if self._function(name) is Declared:
                value = self._in_order(self._value(data))
                if not self.fitting:  # the coding has what the options gave
                    return value, Declared()
                needs, self._needs = self._needs, _Needs()
                step = self._step_of(Declared, options, tree.keywords)
                self._needs = needs
                return value, step.call(Column.with_gaps_shown)
        return self._in_order(self._value(tree)), None

    def _in_order(self, value: Any) -> Any:
        """A factor may come sorted otherwise, as from ``x.sort_values().cumsum()``."""
        if not (is_labelled(value) and len(value) == len(self.frame)):
            return value
        self._needs.joins_rows = True
        return Column.of(align(value, self.frame.index, "its value"))

    def _value(self, node: ast.expr) -> Any:
        """Evaluate a part of the code, and note what it needs."""
        text = self._expression.source(node)
        if not self.fitting and text in self.scope.values:
            return _refusing(recall, self.scope.values, text)
        outer, self._needs = self._needs, _Needs()
        value = self._compute(node)
        needs, self._needs = self._needs, outer
        if isinstance(value, Column):
            value = self._with_fitted_categories(replace(value, source=text))
        elif self._can_keep(node, value, needs):
            needs = _Needs(Scope(values={text: _snapshot(value)}))
        elif needs.reads_rows and not any(columns_in(value)):
            needs.joins_rows = True
        outer.include(needs)
        return value

    def _can_keep(self, node: ast.expr, value: Any, needs: _Needs) -> bool:
        """Whether a fixed value is kept itself. Functions are kept by name, and rows never."""
        if not self.fitting or not any(free_names(node)) or any(columns_in(value)):
            return False
        if callable(value) or isinstance(value, ModuleType):
            return False
        called = getattr(getattr(node, "func", None), "attr", None)
        return not needs.reads_rows or pd.api.types.is_scalar(value) or called in _QUANTILES

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._variable(name)
            case ast.List(items) | ast.Tuple(items) if not _is_starred(items):
                return (list if isinstance(node, ast.List) else tuple)(map(self._value, items))
            case ast.Slice(lower, upper, stride):
                return slice(*(part and self._value(part) for part in (lower, upper, stride)))
            case ast.UnaryOp(symbol, operand) if type(symbol) in _OPERATORS:
                return self._operate(symbol, self._value(operand))
            case ast.BinOp(left, symbol, right) if type(symbol) in _OPERATORS:
                return self._operate(symbol, self._value(left), self._value(right))
            case ast.Compare(left, symbols, rest) if {*map(type, symbols)} <= _OPERATORS.keys():
                sides = [self._value(side) for side in (left, *rest)]
                links = map(self._operate, symbols, sides, sides[1:])
                return functools.reduce(functools.partial(self._operate, ast.BitAnd()), links)
            case ast.Attribute(owner, name):
                return self._attribute(self._value(owner), name)
            case ast.Subscript(owner, key):
                return self._subscript(self._value(owner), self._value(key))
            case ast.Call(_, args, keywords) if not _is_starred([*args, *keywords]):
                return self._call(node)
        return self._other_code(node)

    def _operate(self, symbol: ast.AST, *operands: Any) -> Any:
        """Apply an operator. In arithmetic, as in R, True is 1."""
        if isinstance(symbol, _NUMERIC) and self.scope.booleans_add:
            if isinstance(symbol, ast.Pow) and all(map(_is_boolean, operands)):
                raise ValueError("'^' is a power. For one or the other but not both, write '!='")
            operands = tuple(
                replace(x, values=x.values.astype(np.int64)) if _is_boolean(x) else x
                for x in operands
            )
        return self._take(Step(_OPERATORS[type(symbol)], operands))

    def _attribute(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, Column):
            return self._take(Step(getattr, (owner, name)))
        if name in ACCESSORS:
            return replace(owner, accessor=name)
        return self._take(Step(*_with_owner(owner, name)))

    def _subscript(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Column):
            return self._take(Step(*_with_owner(owner, "__getitem__", key)))
        return self._take(Step(operator.getitem, (owner, key)))

    def _call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Name):
            function = self._function(node.func.id)
        elif not isinstance(node.func, ast.Attribute):
            function = self._value(node.func)
        elif isinstance(owner := self._value(node.func.value), Column):
            step = self._step_of(getattr, node.args, node.keywords)
            return self._take(Step(*_with_owner(owner, node.func.attr, *step.args), step.kwargs))
        else:
            function = getattr(owner, node.func.attr)
        if function is Declared:
            raise ValueError("C() must be the outermost call, with the column first")
        if function in STATEFUL:
            return self._transform(function, node)
        if getattr(function, "__is_stateful_transform__", False):  # one of the user's
            function = functools.partial(function, _state=self._state(node))
        return self._take(self._step_of(function, node.args, node.keywords))

    def _step_of(self, function: Any, args: list[ast.expr], keywords: list[ast.keyword]) -> Step:
        named = {str(keyword.arg): self._value(keyword.value) for keyword in keywords}
        return Step(function, tuple(map(self._value, args)), named)

    def _state(self, node: ast.Call) -> dict[str, Any]:
        """What a transform learns at the fit."""
        text = self._expression.source(node)
        if self.fitting:
            return self._needs.scope.transforms.setdefault(text, {})
        return copy.deepcopy(self.scope.transforms[text])

    def _transform(self, function: Any, node: ast.Call) -> Any:
        """A centring or a basis, from the complete rows. Given its state, it works row by row."""
        data, state = self._value(node.args[0]), self._state(node)
        joined = self._needs.joins_rows
        options = self._step_of(function, node.args[1:], node.keywords)
        self._needs.joins_rows = joined  # whatever the options took from the rows is in the state
        args, kwargs = swap((options.args, options.kwargs), Column, Column.with_gaps_shown)
        if not isinstance(data, Column):
            return function(data, *args, **kwargs, _state=state)
        _refusing(self.check_width, self._expression.text, columns_asked(function, args, kwargs))
        known = ~data.gaps
        values = np.asarray(data.values)[known].astype(float)
        result = by_row(function(values, *args, **kwargs, _state=state), pd.RangeIndex(len(values)))
        if not known.all():
            names = getattr(result, "columns", None)
            whole = np.full((len(known), *result.shape[1:]), np.nan)
            whole[known] = result
            result = whole if names is None else pd.DataFrame(whole, columns=names, copy=False)
        return Column.of(by_row(result, self.frame.index))

    def _other_code(self, node: ast.expr) -> Any:
        """A lambda, a comprehension and the like count as an unknown function of their names."""
        node = copy.deepcopy(node)
        called = {part.func for part in ast.walk(node) if isinstance(part, ast.Call)}
        given = {}
        for i, name in enumerate(free_names(node)):
            value = self._function(name.id) if name in called else self._value(name)
            name.id, given[f"_{i}"] = f"_{i}", value
        code = compile(ast.Expression(node), "<formula>", "eval")
        return self._take(Step(lambda **names: eval(code, names), (), given))

    def _take(self, step: Step) -> Any:
        """Run a step, and note whether it is known to work row by row."""
        if not step.columns:
            return self._rows_from_nowhere(step.call(Column.with_gaps_shown))
        if step.is_rowwise:
            result = step.run(self.frame.index)
            if step.key in ("map", "apply") and callable(step.args[-1]):
                self._warn_of_hidden_gaps(result)
        else:
            result = self._take_unknown(step)
        self._needs.joins_rows |= not isinstance(result, Column)
        return result

    def _take_unknown(self, step: Step) -> Any:
        is_users = _is_users(step.function)
        seen = watched(step, self.frame.index) if is_users else None
        result, rowwise = seen or (step.run(self.frame.index), False)
        if isinstance(result, Column) and not rowwise:
            self._needs.doubts.append(Doubt(step, result))
            for given in step.columns:
                if given.is_categorical:
                    dtype = given.values.dtype
                    self._needs.scope.categories[given.source] = dtype.categories, dtype.ordered
            if is_users and not seen:
                self._warn_of_hidden_gaps(result)
        return result

    def _warn_of_hidden_gaps(self, result: Column) -> None:
        hidden = result.gaps & ~Column.of(result.values).gaps
        if self.fitting and hidden.any():
            warn(
                f"The term {self._expression.text!r} has a value in "
                f"{name_rows(self.frame.index, hidden)}, where its input is missing. Those count "
                "as gaps. To fill them, do so in the formula, as in f(x.fillna(0))."
            )

    def _rows_from_nowhere(self, value: Any) -> Any:
        """An array as long as the data that comes from no column, such as ``np.arange(len(x))``."""
        rows = by_row(value, self.frame.index) if self.fitting else None
        if not is_column(rows, self.frame.index):
            return value
        self._needs.reads_rows = self._needs.joins_rows = True
        return Column.of(rows)

    def _variable(self, name: str) -> Any:
        """The column, or else the caller's object or our own, of that name."""
        values = self._column_named(name)
        if values is None and name in self.variables and not _is_formula_tool(self.variables[name]):
            values = self._callers_rows(name, self.variables[name])
            if values is None:
                self._needs.scope.values[name] = self.variables[name]
                return self.variables[name]
        if values is not None:
            self._needs.reads_rows = True
            return Column.of(values.copy())
        if name in TRANSFORMS or hasattr(builtins, name):
            return TRANSFORMS.get(name) or getattr(builtins, name)
        raise _Refusal(str(unknown_column(name, self.frame)))

    def _column_named(self, name: str) -> pd.Series | None:
        if name in self.frame.columns or name in self.frame.index.names:
            return _refusing(column, self.frame, name, name)
        for label in self.frame.columns:  # Python normalises identifiers: micro becomes mu
            if unicodedata.normalize("NFKC", str(label)) == name:
                return column(self.frame, label, name)
        return None

    def _callers_rows(self, name: str, value: Any) -> Any:
        """The caller's array, if it has a value a row. It is data: new rows bring their own."""
        converted = from_foreign(value)
        if not _has_a_value_a_row(converted, len(self.frame)):
            return None
        index = self.frame.index
        if is_labelled(value):
            return _refusing(align, converted, index, repr(name))
        return pd.Series(converted, index) if np.ndim(converted) == 1 else by_row(converted, index)

    def _function(self, name: str) -> Any:
        if not self.fitting and name in self.scope.functions:
            return _refusing(recall, self.scope.functions, name)
        own = self.variables.get(name)
        if callable(own) and name not in ("C", "I") and not _is_formula_tool(own):
            self._needs.scope.functions[name] = own
            return own
        if name in TRANSFORMS or hasattr(builtins, name):
            return TRANSFORMS.get(name) or getattr(builtins, name)
        raise _Refusal(f"The formula calls {name!r}, which is not a known function.")

    def _with_fitted_categories(self, given: Column) -> Column:
        if self.fitting or given.source not in self.scope.categories:
            return given
        levels, ordered = self.scope.categories[given.source]
        labels = code_labels(given.with_gaps_shown(), given.source)
        codes = _refusing(recode, labels, levels, given.source, self.frame.index)
        values = pd.Categorical.from_codes(codes, levels, ordered)
        return replace(given, values=pd.Series(values, self.frame.index))


def _joins_rows(text: str) -> _Refusal:
    return _Refusal(
        f"The term {text!r} gives a row a value that depends on the other rows, so new rows would "
        "be coded differently. Use center() or scale(), give the cut points, or make it a column."
    )


def _refusing(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function whose errors need no further explaining."""
    try:
        return function(*args)
    except ValueError as error:
        raise _Refusal(str(error)) from error.__cause__


def _with_owner(owner: Column, name: str, *args: Any) -> tuple[Any, tuple[Any, ...]]:
    found, owner = member(owner, name)
    return found, (owner, *args)


def _is_starred(parts: list[Any]) -> bool:
    return any(isinstance(part, ast.Starred) or getattr(part, "arg", "") is None for part in parts)


def _is_boolean(value: Any) -> bool:
    return isinstance(value, Column) and getattr(value.values, "dtype", None) == np.bool_


def _has_a_value_a_row(value: Any, rows: int) -> bool:
    kinds = list | np.ndarray | pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray
    return isinstance(value, kinds) and getattr(value, "ndim", 1) > 0 and len(value) == rows


def _snapshot(value: Any) -> Any:
    """A copy of whatever the caller could change after the fit."""
    changeable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
    return value.copy() if changeable else value


def _is_users(function: Any) -> bool:
    """Whether a function is not one of NumPy's, pandas' or SciPy's, whose ways we know."""
    home = str(getattr(function, "__module__", None) or type(function).__module__)
    return home.partition(".")[0] not in _LIBRARIES or home == __name__


def _is_formula_tool(value: Any) -> bool:
    """Whether the caller imported a transform from patsy or formulaic; ours is then meant."""
    home = str(getattr(value, "__module__", ""))
    return home.startswith(("patsy", "formulaic")) and getattr(value, "__name__", "") in TRANSFORMS
