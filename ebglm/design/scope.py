"""What the names in a formula stand for: columns, the caller's objects and the transforms."""

import builtins
import contextlib
import copy
import importlib
import pickle
import re
import sys
import unicodedata
import warnings
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.stateful_transforms import stateful_eval

from ebglm.design.columns import align, column, holds_numbers, to_numbers, unknown_column
from ebglm.design.expressions import CALL, REMEMBER, parse_expression
from ebglm.design.transforms import TRANSFORMS, Declared, remember
from ebglm.storage import stored


def caller_variables() -> Mapping[str, Any]:
    """The variables of the nearest caller outside ebglm, looking through ``DataFrame.pipe``."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("ebglm.", "pandas.")):
        frame = frame.f_back
    return ChainMap(frame.f_locals, frame.f_globals)


@stored("scope")
@dataclass
class Scope:
    """What a formula needs, besides columns, to be evaluated again on new data."""

    objects: dict[str, Any] = field(default_factory=dict)  # the caller's, by name
    state: dict[str, Any] = field(default_factory=dict)  # centres and knots, by factor
    # Saved objects are opened when first needed, so that results load where one is absent.
    saved: dict[str, str | bytes] = field(default_factory=dict)
    collective: list[str] = field(default_factory=list)  # factors that new rows cannot reproduce

    def __reduce__(self) -> tuple[Any, ...]:  # for a pickled model; modules do not pickle
        return Scope, ({}, *self._to_record().values())

    def _to_record(self) -> dict[str, Any]:
        saved = dict(self.saved)
        for name, value in self.objects.items():
            try:
                is_module = isinstance(value, ModuleType)
                saved[name] = value.__name__ if is_module else pickle.dumps(value, protocol=4)
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                raise ValueError(
                    f"The formula uses {name!r}, which cannot be saved. Define it with def at the "
                    "top level of a module, or put its values in a column."
                ) from error
        return {"state": self.state, "saved": saved, "collective": self.collective}

    def remembered(self) -> Mapping[str, Any]:
        """The caller's objects as they were at the fit."""
        for name in self.saved.keys() - self.objects.keys():
            saved = self.saved[name]
            try:
                self.objects[name] = (
                    importlib.import_module(saved)
                    if isinstance(saved, str)
                    else pickle.loads(saved)
                )
            except (ImportError, AttributeError) as error:
                raise ValueError(
                    f"The formula uses {name!r}, which is not defined here ({error}). Define or "
                    "import it as it was for the fit."
                ) from error
        return self.objects


@dataclass
class Evaluator:
    """Evaluates factors on one frame. At a fit it notes in ``scope`` what new data will need."""

    frame: pd.DataFrame
    scope: Scope
    variables: Mapping[str, Any]
    fitting: bool

    def lookup(self, name: str) -> Any:
        """The column, or else the caller's object or the transform, of that name."""
        if not self.fitting and name in self.variables:
            return self.variables[name]
        if name in self.frame.columns or name in self.frame.index.names:
            return column(self.frame, name, name)
        for label in self.frame.columns:  # Python normalises identifiers: micro becomes mu
            if unicodedata.normalize("NFKC", str(label)) == name:
                return column(self.frame, label, name)
        if name in self.variables and not _is_formula_tool(self.variables[name]):
            return self._callers(name)
        if name in TRANSFORMS or hasattr(builtins, name):
            return TRANSFORMS.get(name) or getattr(builtins, name)
        raise unknown_column(name, self.frame)

    def _callers(self, name: str) -> Any:
        value = self.variables[name]
        if self.fitting:
            is_array = isinstance(value, list | pd.Series | pd.DataFrame | pd.Categorical) or (
                isinstance(value, np.ndarray) and value.ndim > 0
            )
            if is_array and len(value) == len(self.frame):
                # One value a row is data: new data must bring their own, as a column.
                value = align(value, self.frame.index, repr(name))
                return pd.Series(value, index=self.frame.index) if np.ndim(value) == 1 else value
            changeable = is_array or isinstance(value, dict)
            self.scope.objects[name] = copy.copy(value) if changeable else value
        return value

    def _function(self, name: str) -> Any:
        own = self.variables.get(name)
        if callable(own) and name not in ("C", "I") and not _is_formula_tool(own):
            return self._callers(name)
        if name in TRANSFORMS or hasattr(builtins, name):
            return TRANSFORMS.get(name) or getattr(builtins, name)
        raise ValueError(f"The formula calls {name!r}, which is not a known function.")

    def evaluate(self, text: str) -> tuple[Any, Any]:
        """The value of a factor's code, and the rows where a comparison hid a gap."""
        if text in self.scope.collective:
            raise ValueError(
                f"The term {text!r} gives a row a value that depends on the other rows, so new "
                "rows would be coded differently. Use center() or scale(), or make it a column."
            )
        expression = parse_expression(text)
        multiplies = bool(re.search(r"\*|square|pow", text)) and not text.startswith("C(")
        names = {
            identifier: self._function(name)
            if identifier.startswith(CALL)
            else _widen(self.lookup(name), multiplies)
            for identifier, name in expression.names.items()
        }
        columns = {key: value for key, value in names.items() if isinstance(value, pd.Series)}
        state = self.scope.state.setdefault(text, {})

        def run(names: dict[str, Any]) -> Any:
            with np.errstate(all="ignore"):  # NaN drops its row and infinity is refused later
                return stateful_eval(
                    expression.code, names | {REMEMBER: remember}, None, state, None
                )

        try:
            value = run(names)
        except Exception as error:
            for identifier, values in columns.items():
                if isinstance(error, TypeError) or "convert string" in str(error):
                    to_numbers(values, expression.names[identifier], self.frame.index)
            raise ValueError(f"The term {text!r} cannot be evaluated: {error}") from error
        # A lag is meant to look at its neighbours, in new data as well.
        if self.fitting and not re.search(r"\b(lag|shift|diff)\(", text):
            rows = np.unique(np.linspace(0, len(self.frame) - 1, 5).astype(int)[1:4])
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                again = run(names | {key: values.iloc[rows] for key, values in columns.items()})
                if not _same(_take(value, rows), _take(again, slice(None))):
                    self.scope.collective.append(text)
        gaps = [columns[key].isna().to_numpy() for key in expression.compared if key in columns]
        return value, np.any(gaps, axis=0)


def _take(value: Any, rows: Any) -> Any:
    """Some rows of a factor's value, as an array."""
    value = value.data if isinstance(value, Declared) else getattr(value, "__wrapped__", value)
    if isinstance(value, dict):
        return np.array([_take(part, rows) for key, part in value.items() if str(key)[:2] != "__"])
    return np.asarray(getattr(value, "iloc", value)[rows])


def _same(first: Any, second: Any) -> bool:
    if first.dtype.kind == second.dtype.kind == "f":
        size = np.abs(first).max(where=np.isfinite(first), initial=0)
        return np.allclose(first, second, rtol=0, atol=1e-9 * size, equal_nan=True)
    return np.array_equal(first.astype(str), second.astype(str))


def _is_formula_tool(value: Any) -> bool:
    """Whether the caller imported a transform from patsy or formulaic; ours is then meant."""
    home = str(getattr(value, "__module__", ""))
    return home.startswith(("patsy", "formulaic")) and getattr(value, "__name__", "") in TRANSFORMS


def _widen(values: Any, multiplies: bool) -> Any:
    """Give arithmetic 64 bits: integers wrap round in silence, and objects have no ``np.log``."""
    if not isinstance(values, pd.Series) or values.dtype.kind == "b" or not holds_numbers(values):
        return values
    if values.dtype == object:
        values = values.convert_dtypes()
        if values.dtype.kind == "b":
            return values
    if values.dtype.kind in "iu" and not multiplies:
        return values.astype("int64" if isinstance(values.dtype, np.dtype) else "Int64")
    if values.dtype == np.float64:
        return values
    return pd.Series(to_numbers(values, values.name, values.index), index=values.index)
