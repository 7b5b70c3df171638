"""The functions that formulas know: formulaic's, with those replaced that mishandle real data."""

import inspect
from dataclasses import dataclass
from typing import Any

import formulaic.transforms
import numpy as np
import patsy
from formulaic.transforms.contrasts import SumContrasts

from ebglm.design.contrasts import Treatment


@dataclass(frozen=True)
class Declared:
    """The options of ``C(...)``. We code the factor ourselves once the rows that stay are clear."""

    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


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


def _center(data: Any, _state: Any = None) -> Any:
    return _scale(data, scale=False, _state=_state)


def _standardize(
    data: Any, center: bool = True, rescale: bool = True, ddof: float = 0, _state: Any = None
) -> Any:
    return _scale(data, center, rescale, ddof, _state=_state)


def identity(data: Any) -> Any:
    return data


def _sum_contrasts(omit: Any = None) -> Any:
    """formulaic's lacks patsy's choice of the level to leave out."""
    return SumContrasts() if omit is None else patsy.Sum(omit)


TRANSFORMS: dict[str, Any] = {
    **formulaic.transforms.TRANSFORMS,
    "C": Declared,
    "factor": Declared,
    "I": identity,
    "cbind": lambda *columns: np.column_stack(np.broadcast_arrays(*columns)),
    "Treatment": Treatment,
    "Sum": _sum_contrasts,
    "center": _center,
    "scale": _scale,
    "standardize": _standardize,
    "sqrt": np.sqrt,
    "exp10": lambda x: 10.0**x,  # formulaic's is x ** 10
}
del TRANSFORMS["hashed"]  # it codes its own levels, which we do for every factor

# These learn a state from the column at the fit.
STATEFUL = [
    TRANSFORMS[name] for name in ("center", "scale", "standardize", "poly", "bs", "cr", "cc")
]


def columns_asked(transform: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """About how many columns a stateful transform would make, at the least."""
    options = inspect.signature(transform).bind_partial(None, *args, **kwargs).arguments
    knots: Any = options.get("knots")
    return max(options.get("df") or 1, options.get("degree") or 1, np.size(knots))
