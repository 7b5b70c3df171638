"""Centrings, polynomials and splines. Each fills its ``state`` at the fit, with plain values.

The options and the columns are formulaic's.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from ebglm.arrays import Floats

State = dict[str, Any]


def scale(
    x: Floats, center: float = True, scale: float = True, ddof: float = 1, *, state: State
) -> Floats:
    """Each of ``center`` and ``scale`` is True, False or the number to use."""
    if not state:
        finite = np.where(np.isfinite(x), x, np.nan)
        count = np.isfinite(x).sum(axis=0)
        state["center"] = np.nansum(finite, axis=0) / count if center is True else center or 0
        squares = np.nansum((finite - state["center"]) ** 2, axis=0)
        state["scale"] = np.sqrt(squares / (count - ddof)) if scale is True else scale or 1
    return (x - state["center"]) / state["scale"]


def center(x: Floats, *, state: State) -> Floats:
    return scale(x, scale=False, state=state)


def standardize(
    x: Floats, center: bool = True, rescale: bool = True, ddof: float = 0, *, state: State
) -> Floats:
    return scale(x, center, rescale, ddof, state=state)


def poly(x: Floats, degree: int = 1, raw: bool = False, *, state: State) -> pd.DataFrame:
    """Polynomials that are orthonormal on the fitted rows, by their three-term recurrence."""
    if raw:
        return pd.DataFrame(x[:, None] ** np.arange(1, degree + 1))
    centres, squares = state.setdefault("centres", []), state.setdefault("squares", [len(x)])
    lower, current, columns = np.zeros(len(x)), np.ones(len(x)), {}
    for k in range(degree):
        if len(centres) == k:
            centres.append(x @ current**2 / squares[k])
        lower, current = current, (x - centres[k]) * current - squares[k] / squares[k - 1] * lower
        if len(squares) == k + 1:
            squares.append(current @ current)
        columns[k + 1] = current / np.sqrt(squares[k + 1])
    return pd.DataFrame(columns)


def _spline(name: str) -> Callable[..., pd.DataFrame]:
    """formulaic's spline. New rows get its knots as options, so that files need no more of it."""

    @functools.wraps(theirs := TRANSFORMS[name])
    def basis(x: Floats, *args: object, state: State, **kwargs: object) -> pd.DataFrame:
        options = inspect.signature(theirs).bind(x, *args, **kwargs).arguments
        learned: State = {}
        if state:
            repeats = options.get("degree", 3) if name == "bs" else 0  # of each bound
            low, *inner, high = state["knots"][repeats : len(state["knots"]) - repeats]
            options.update(state, df=None, knots=inner, lower_bound=low, upper_bound=high)
        columns = theirs(options.pop("x"), **options, _state=learned)
        if not state:
            state["knots"] = learned["knots"]
            state |= {} if name == "bs" else {"constraints": learned["constraints"]}
        return pd.DataFrame(dict(columns))

    return basis


bs, cr, cc = map(_spline, ("bs", "cr", "cc"))
