"""The functions that formulas know: formulaic's, with those replaced that mishandle real data."""

from dataclasses import dataclass
from typing import Any

import formulaic.transforms
import numpy as np
from formulaic.utils.stateful_transforms import stateful_transform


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


TRANSFORMS: dict[str, Any] = {
    **formulaic.transforms.TRANSFORMS,
    "C": Declared,
    "center": _center,
    "scale": _scale,
    "standardize": _standardize,
    "sqrt": np.sqrt,
    "exp10": lambda x: 10.0**x,  # formulaic's is x ** 10
}
del TRANSFORMS["hashed"]  # it codes its own levels, which we do for every factor


@stateful_transform
def remember(value: Any, _state: Any = None) -> Any:
    """Keep a call's value for new data if it is one number, as ``x.mean()`` is."""
    if "value" not in _state and np.isscalar(value):
        _state["value"] = value
    return _state.get("value", value)
