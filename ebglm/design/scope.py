"""What the names in a formula stand for: columns, the caller's objects and the transforms."""

import ast
import builtins
import copy
import importlib
import pickle
import re
import sys
import unicodedata
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

from ebglm.design.columns import align, column, holds_numbers, to_numbers, unknown_column
from ebglm.storage import stored


@dataclass(frozen=True)
class Declared:
    """The value of ``C(...)``. We code it ourselves, once the rows that stay are known."""

    data: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


@stateful_transform
def _scale(
    data: Any, center: Any = True, scale: Any = True, ddof: float = 1, _state: Any = None
) -> Any:
    """formulaic's ``scale`` turns every row into NaN when one is missing."""
    data = np.asarray(data, dtype=float)
    if not _state:
        finite = np.where(np.isfinite(data), data, np.nan)
        count = np.isfinite(data).sum(axis=0)
        _state["center"] = np.nansum(finite, axis=0) / count if center is True else center or 0
        squares = np.nansum((finite - _state["center"]) ** 2, axis=0)
        spread = np.sqrt(squares / (count - ddof))
        _state["scale"] = spread if scale is True else scale or 1
    return (data - _state["center"]) / _state["scale"]


@stateful_transform
def _center(data: Any, _state: Any = None) -> Any:
    return _scale(data, scale=False, _state=_state)


@stateful_transform
def _standardize(
    data: Any, center: bool = True, rescale: bool = True, ddof: float = 0, _state: Any = None
) -> Any:
    return _scale(data, center, rescale, ddof, _state=_state)


_TRANSFORMS: dict[str, Any] = {
    **TRANSFORMS,
    "C": Declared,
    "center": _center,
    "scale": _scale,
    "standardize": _standardize,
    "sqrt": np.sqrt,
    "exp10": lambda x: 10.0**x,  # formulaic's is x ** 10
}
_CALL = "_call_"


@dataclass(frozen=True)
class Expression:
    """A factor's Python code, rewritten so that a column ``C`` and the function ``C`` can meet."""

    code: str
    names: dict[str, str]  # identifier in the code -> the name as the user wrote it
    compared: tuple[str, ...]  # identifiers whose gaps a comparison would turn into False


@lru_cache(maxsize=512)
def parse_expression(text: str) -> Expression:
    """Find the names in a factor, those in backticks or ``Q("...")`` too."""
    quoted: dict[str, str] = {}

    def unquote(match: re.Match[str]) -> str:
        identifier = f"_quoted_{len(quoted)}"
        quoted[identifier] = match[1] or match[3]
        return identifier

    tree = ast.parse(re.sub(r"`([^`]+)`|\bQ\((['\"])(.+?)\2\)", unquote, text), mode="eval")
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            node.func.id = _CALL + node.func.id
    variables = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in variables if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    names = {v.id: quoted.get(v.id, v.id.removeprefix(_CALL)) for v in variables}
    comparisons = [node for node in nodes if isinstance(node, ast.Compare)]
    if re.search(r"(is|not|fill)(na|null)|nan_to_num", text):  # the user deals with the gaps
        comparisons = []
    compared = [n.id for node in comparisons for n in ast.walk(node) if isinstance(n, ast.Name)]
    return Expression(
        ast.unparse(tree),
        {identifier: name for identifier, name in names.items() if identifier not in bound},
        tuple(name for name in compared if name not in bound),
    )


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
        return {"state": self.state, "saved": saved}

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
        if name in _TRANSFORMS or hasattr(builtins, name):
            return _TRANSFORMS.get(name) or getattr(builtins, name)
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
        if name in _TRANSFORMS or hasattr(builtins, name):
            return _TRANSFORMS.get(name) or getattr(builtins, name)
        raise ValueError(f"The formula calls {name!r}, which is not a known function.")

    def evaluate(self, text: str) -> tuple[Any, Any]:
        """The value of a factor's code, and the rows where a comparison hid a gap."""
        expression = parse_expression(text)
        multiplies = bool(re.search(r"\*|square|pow", text)) and not text.startswith("C(")
        names = {
            identifier: self._function(name)
            if identifier.startswith(_CALL)
            else _widen(self.lookup(name), multiplies)
            for identifier, name in expression.names.items()
        }
        columns = {key: value for key, value in names.items() if isinstance(value, pd.Series)}
        state = self.scope.state.setdefault(text, {})
        try:
            with np.errstate(all="ignore"):  # NaN drops its row and infinity is refused later
                value = stateful_eval(expression.code, names, None, state, None)
        except Exception as error:
            for identifier, values in columns.items():
                if isinstance(error, TypeError) or "convert string" in str(error):
                    to_numbers(values, expression.names[identifier], self.frame.index)
            raise ValueError(f"The term {text!r} cannot be evaluated: {error}") from error
        gaps = [columns[key].isna().to_numpy() for key in expression.compared if key in columns]
        return value, np.any(gaps, axis=0)


def _is_formula_tool(value: Any) -> bool:
    """Whether the caller imported a transform from patsy or formulaic; ours is then meant."""
    home = str(getattr(value, "__module__", ""))
    return home.startswith(("patsy", "formulaic")) and getattr(value, "__name__", "") in _TRANSFORMS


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
