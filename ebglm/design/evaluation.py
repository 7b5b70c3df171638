"""Evaluates a factor's code a step at a time, noting what new rows will need.

Each part of the code is one of two things. A *column* has a value for each row. Anything else is
*fixed*: a constant, or a summary such as ``x.mean()``, and new rows get its value from the fit.
New rows are coded only if every step from their columns to the factor works row by row.
"""

import ast
import builtins
import copy
import functools
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from ebglm.design.bases import State
from ebglm.design.columns import align, name_rows, named_column, to_numbers, unknown_column
from ebglm.design.expressions import as_function, free_names, parse_expression
from ebglm.design.frames import from_foreign, is_labelled
from ebglm.design.labels import code_labels, recode
from ebglm.design.rowwise import acts_rowwise, is_known_rowwise
from ebglm.design.scope import Scope, recall
from ebglm.design.steps import ARITHMETIC, OWN, Step, columns_in, unwrapped
from ebglm.design.suspects import warn_of_codes
from ebglm.design.transforms import STATEFUL, TRANSFORMS, Declared, columns_asked
from ebglm.design.values import ByRow, Vector, by_row, has_rows, is_column, visible_gaps
from ebglm.exceptions import EBWarning, warn

_ACCESSORS = ("str", "dt", "cat", "loc", "iloc")
_QUANTILES = ("quantile", "nanquantile", "percentile", "nanpercentile", "histogram_bin_edges")
_BUILT_IN = vars(builtins) | TRANSFORMS
_LIBRARIES = ("numpy", "pandas", "scipy", "formulaic", "builtins", "ebglm")

# A note is an entry for the scope (its field, key and value), or one of these two marks.
_Note = tuple[str, str, object]
_READS_ROWS: _Note = ("", "reads rows", None)
_JOINS_ROWS: _Note = ("", "joins rows", None)


class Evaluator:
    """Evaluates factors on one frame: at a fit, given the caller's variables, or for new rows."""

    def __init__(
        self,
        frame: pd.DataFrame,
        scope: Scope,
        variables: Mapping[str, object] | None = None,
        check_width: Callable[[str, int], None] = lambda text, width: None,
    ) -> None:
        self.frame, self.scope, self.check_width = frame, scope, check_width
        self.fitting, self.variables = variables is not None, variables or {}
        self._notes: list[_Note] = []

    def lookup(self, name: str) -> Any:
        """A factor that is only a name: the column, or the caller's array."""
        if (values := self._rows_named(name)) is None:
            raise unknown_column(name, self.frame)
        return values

    def evaluate(self, text: str) -> tuple[Any, Declared | None]:
        """The value of a factor's code, and the options of ``C()`` if that is its outer call."""
        if not self.fitting and text in self.scope.collective:
            raise _joins_rows(text)
        self._expression, self._notes = parse_expression(text), []
        try:
            with np.errstate(all="ignore"):  # NaN drops its row and infinity is refused later
                result = self._factor(self._expression.tree)
        except EBWarning:  # the user has made warnings errors
            raise
        except Exception as error:
            return self._after_failure(error), None
        if _JOINS_ROWS not in self._notes:
            for kind, key, value in self._notes:
                if kind and self.fitting:
                    getattr(self.scope, kind)[key] = value
        elif self.fitting:
            self.scope.collective.append(text)
        else:
            raise _joins_rows(text)
        return result

    def _after_failure(self, error: Exception) -> Vector:
        """Gaps if a new column is empty, and so has no type. Otherwise the cause is raised."""
        for name in [name for name in self._expression.names if name in self.frame.columns]:
            values = named_column(self.frame, name)
            if not self.fitting and values.isna().all():
                return Vector.of(np.full(len(values), np.nan))
            if isinstance(error, TypeError) or "convert string" in str(error):
                to_numbers(values, name, self.frame.index)  # which refuses text and dates
        text = self._expression.text
        raise ValueError(f"The term {text!r} cannot be evaluated: {error}") from error

    def _factor(self, tree: ast.expr) -> tuple[Any, Declared | None]:
        match tree:
            case ast.Call(ast.Name(name), [data, *options]) if self._function(name) is Declared:
                value, start = self._in_order(self._value(data)), len(self._notes)
                if not self.fitting:  # the coding has what the options gave
                    return value, Declared()
                args, kwargs = unwrapped(self._arguments(options, tree), Vector.with_gaps_shown)
                del self._notes[start:]
                return value, Declared(*args, **kwargs)
        return self._in_order(self._value(tree)), None

    def _in_order(self, value: object) -> object:
        """A factor may come sorted otherwise, as from ``x.sort_values().cumsum()``."""
        if is_labelled(value) and len(value) == len(self.frame):
            return Vector.of(align(value, self.frame.index, "its value"))
        return value

    def _value(self, node: ast.expr) -> Any:
        """Evaluate a part of the code. A fixed value is noted in place of all that it needed."""
        text, start = self._expression.source(node), len(self._notes)
        if not self.fitting and text in self.scope.values:
            return recall(self.scope.values, text)
        value = self._compute(node)
        if isinstance(value, Vector):
            return self._with_fitted_categories(replace(value, source=text))
        if any(columns_in(value)):
            return value
        reads_rows = _READS_ROWS in self._notes[start:]
        if self.fitting and text and _can_keep(node, value, reads_rows):
            changeable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
            self._notes[start:] = [("values", text, value.copy() if changeable else value)]
        elif reads_rows:
            self._notes.append(_JOINS_ROWS)
        return value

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
            case ast.UnaryOp(symbol, operand):
                return self._operate(node, type(symbol).__name__, operand)
            case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
                return self._operate(node, type(symbol).__name__, left, right)
            case ast.Attribute(owner):
                return self._operate(node, "part", _behind_accessor(owner))
            case ast.Subscript(owner, key):
                return self._operate(node, "part", _behind_accessor(owner), key)
            case ast.Call(_, args, keywords) if not _is_starred([*args, *keywords]):
                return self._call(node)
        # A lambda, a comprehension and the like count as the user's function of their names.
        names = list(free_names(node))
        called = {part.func for part in ast.walk(node) if isinstance(part, ast.Call)}
        given = (self._function(n.id) if n in called else self._value(n) for n in names)
        return self._take(Step(OWN, as_function(node, tuple(names)), tuple(given)))

    def _operate(self, node: ast.expr, name: str, *parts: ast.expr) -> object:
        """Apply an operator to the values of some parts. In arithmetic, as in R, True is 1."""
        operands = [self._value(part) for part in parts]
        if name in ARITHMETIC and self.scope.booleans_add:
            booleans = [isinstance(x, Vector) and x.is_of_kind("b") for x in operands]
            if name == "Pow" and all(booleans):
                raise ValueError("'^' is a power. For one or the other but not both, write '!='")
            for i in np.flatnonzero(booleans):
                operands[i] = replace(operands[i], values=operands[i].values.astype(np.int64))
        return self._take(Step(name, as_function(node, parts), tuple(operands)))

    def _call(self, node: ast.Call) -> object:
        if isinstance(node.func, ast.Name):
            function = self._function(node.func.id)
        elif not isinstance(node.func, ast.Attribute):
            function = self._value(node.func)
        else:
            base = _behind_accessor(node.func.value)
            owner, member = self._value(base), as_function(node.func, (base,))
            if isinstance(owner, Vector):
                args, kwargs = self._arguments(node.args, node)
                name = node.func.attr if base is node.func.value else "of an accessor"
                return self._take(Step(name, _method(member), (owner, *args), kwargs))
            function = member(owner)
        if function is Declared:
            raise ValueError("C() must be the outermost call, with the column first")
        if function in STATEFUL:
            return self._transform(function, node)
        name = _name_of(function)
        if getattr(function, "__is_stateful_transform__", False):  # one of the user's
            function = functools.partial(function, _state=self._state(node))
        return self._take(Step(name, function, *self._arguments(node.args, node)))

    def _arguments(
        self, args: list[ast.expr], call: ast.Call
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        named = {str(keyword.arg): self._value(keyword.value) for keyword in call.keywords}
        return tuple(map(self._value, args)), named

    def _state(self, node: ast.Call) -> State:
        """What a transform learns at the fit."""
        text = self._expression.source(node)
        state = {} if self.fitting else copy.deepcopy(self.scope.transforms[text])
        self._notes.append(("transforms", text, state))
        return state

    def _transform(self, function: Callable[..., Any], node: ast.Call) -> object:
        """A centring or a basis, from the complete rows. Given its state, it works row by row."""
        data, state, start = self._value(node.args[0]), self._state(node), len(self._notes)
        args, kwargs = unwrapped(self._arguments(node.args[1:], node), Vector.with_gaps_shown)
        # Whatever the options took from the rows is in the state.
        self._notes[start:] = [note for note in self._notes[start:] if note is not _JOINS_ROWS]
        if not isinstance(data, Vector):
            return function(data, *args, **kwargs, state=state)
        self.check_width(self._expression.text, columns_asked(function, args, kwargs))
        known = np.flatnonzero(~data.gaps)
        values = np.asarray(data.values)[known]
        if values.ndim == 1:  # which refuses dates and text, as for a bare column
            values = to_numbers(values, data.source, self.frame.index[known])
        values = values.astype(float)
        # An infinite value would spoil a whole basis. It stays, to be refused if its row does.
        wild = np.isinf(values.reshape(len(values), -1)).any(axis=1) if len(known) else known > 0
        infinite, known, values = known[wild], known[~wild], values[~wild]
        if self.fitting and data.source.strip("`") in self.frame.columns and len(known):
            warn_of_codes(values, data.source, self.frame.index[known])
        values = function(values, *args, **kwargs, state=state)
        table = (pd.Series if values.ndim == 1 else pd.DataFrame)(values).set_axis(known)
        table = table.reindex(range(len(self.frame)))
        table.iloc[infinite] = np.inf
        return Vector.of(table.set_axis(self.frame.index))

    def _take(self, step: Step) -> object:
        """Run a step, and note whether it joins rows."""
        index = self.frame.index
        if not step.columns:
            value = step.call(Vector.with_gaps_shown)
            if isinstance(value, pd.Series) and _is_reordering(value.index, index):
                value = value.reindex(index)  # such as another fit's residuals
            if not (self.fitting and is_column(rows := by_row(value, index), index)):
                return value
            self._notes += [_READS_ROWS, _JOINS_ROWS]  # as np.arange(len(x)) does
            return Vector.of(rows)
        result = step.run(index)
        if isinstance(result, Vector) and not is_known_rowwise(step):
            if not acts_rowwise(step, result):
                self._notes.append(_JOINS_ROWS)
            if self.fitting:
                self._note_categories(step)
                self._warn_of_hidden_gaps(step, result)
        return result

    def _note_categories(self, step: Step) -> None:
        """New rows will need the levels of a categorical, if the step may use their order."""
        for given in step.columns:
            kind = getattr(given.values, "dtype", None)
            if isinstance(kind, pd.CategoricalDtype) and step.name not in ("isin", "map", "astype"):
                self._notes.append(("categories", given.source, (kind.categories, kind.ordered)))

    def _with_fitted_categories(self, given: Vector) -> Vector:
        if self.fitting or given.source not in self.scope.categories:
            return given
        (levels, ordered), index = self.scope.categories[given.source], self.frame.index
        labels = code_labels(given.with_gaps_shown(), given.source)
        codes = recode(labels, levels, given.source, index)
        values = pd.Categorical.from_codes(codes, levels, ordered)
        return replace(given, values=pd.Series(values, index))

    def _warn_of_hidden_gaps(self, step: Step, result: Vector) -> None:
        """The user's code may have filled a gap on purpose, in a way that we cannot see."""
        if step.name != OWN and not (step.name in ("map", "apply") and callable(step.args[-1])):
            return
        hidden = result.gaps & ~visible_gaps(result.values)
        if step.name == OWN and hidden.any():
            hidden &= np.logical_not(step.carried_gaps(self.frame.index))
        if hidden.any():
            warn(
                f"The term {self._expression.text!r} has a value in "
                f"{name_rows(self.frame.index, hidden)}, where its input is missing. Those count "
                "as gaps. To fill them, do so in the formula, as in f(x.fillna(0))."
            )

    def _variable(self, name: str) -> object:
        """The column, or else the caller's object or our own, of that name."""
        if (values := self._rows_named(name)) is not None:
            self._notes.append(_READS_ROWS)
            return Vector.of(values.copy())
        if name in self.variables and not _is_formula_tool(name, self.variables[name]):
            self._notes.append(("values", name, self.variables[name]))
            return self.variables[name]
        if name in _BUILT_IN:
            return _BUILT_IN[name]
        raise unknown_column(name, self.frame)

    def _function(self, name: str) -> Any:
        if not self.fitting and name in self.scope.functions:
            return recall(self.scope.functions, name)
        own = self.variables.get(name)
        if callable(own) and name not in ("C", "I") and not _is_formula_tool(name, own):
            self._notes.append(("functions", name, own))
            return own
        if name in _BUILT_IN:
            return _BUILT_IN[name]
        raise ValueError(f"{name!r} is not a known function. Define or import it first.")

    def _rows_named(self, name: str) -> ByRow | None:
        """A column, or the caller's array with a value a row. New rows must bring either."""
        index = self.frame.index
        if name in self.frame.columns or name in index.names:
            return named_column(self.frame, name)
        for label in self.frame.columns:  # Python normalises identifiers: micro becomes mu
            if unicodedata.normalize("NFKC", str(label)) == name:
                return named_column(self.frame, label)
        if isinstance(value := from_foreign(given := self.variables.get(name)), dict):
            return None  # its entries are paired with the rows one at a time, by their own labels
        if is_labelled(given) and len(value) == len(index):
            if not (isinstance(value.index, pd.RangeIndex) or value.index.isin(index).any()):
                return None  # a table to look things up in, which happens to be as long
            return align(value, index, repr(name))
        value = np.array(value) if isinstance(value, list) and np.ndim(value[:1]) == 2 else value
        return value if has_rows(value := by_row(value, index), len(index)) else None


def _is_reordering(labels: pd.Index, index: pd.Index) -> bool:
    return len(labels) == len(index) and index.is_unique and bool(index.isin(labels).all())


def _joins_rows(text: str) -> ValueError:
    return ValueError(
        f"The term {text!r} gives a row a value that depends on the other rows, so new rows would "
        "be coded differently. Use center() or scale(), give the cut points, or make it a column."
    )


def _can_keep(node: ast.expr, value: object, reads_rows: bool) -> bool:
    """Whether a fixed value is kept itself. Functions are kept by name, and rows never."""
    if callable(value) or isinstance(value, ModuleType) or not any(free_names(node)):
        return False
    called = getattr(getattr(node, "func", None), "attr", None)
    return not reads_rows or pd.api.types.is_scalar(value) or called in _QUANTILES


def _behind_accessor(node: ast.expr) -> ast.expr:
    """The ``x`` of ``x.str``, which is no value by itself; any other code as it is."""
    return node.value if isinstance(node, ast.Attribute) and node.attr in _ACCESSORS else node


def _method(member: Callable[[object], Callable[..., object]]) -> Callable[..., object]:
    return lambda owner, /, *args, **kwargs: member(owner)(*args, **kwargs)


def _is_starred(parts: Sequence[ast.AST]) -> bool:
    return any(isinstance(part, ast.Starred) or getattr(part, "arg", "") is None for part in parts)


def _home(value: object) -> str:
    """The package that a function or an object comes from."""
    return str(getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]


def _name_of(function: Callable[..., object]) -> str:
    if _home(function) not in _LIBRARIES:
        return OWN
    return "np.where" if function is np.where else getattr(function, "__name__", "")


def _is_formula_tool(name: str, value: object) -> bool:
    """Whether the caller imported a transform from patsy or formulaic; ours is then meant."""
    return name in TRANSFORMS and _home(value) in ("patsy", "formulaic")
