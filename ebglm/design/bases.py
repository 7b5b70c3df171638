"""Centrings, polynomials and splines. Each fills its ``state`` at the fit, with plain values.

The options and the columns are formulaic's. It computes the splines, from knots that we keep.
"""

from collections.abc import Callable, Sequence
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


def bs(
    x: Floats,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "raise",
    *,
    state: State,
) -> pd.DataFrame:
    """B-splines. The state has the whole knot vector, with each bound ``degree + 1`` times."""
    if not state:
        low, high = _bounds(x, lower_bound, upper_bound)
        inside = x if extrapolation == "extend" else x[(low <= x) & (x <= high)]
        fewest = degree + include_intercept
        inner = _inner_knots(inside, fewest if df is knots is None else df, knots, fewest)
        state["knots"] = np.pad([low, *inner, high], degree, mode="edge")
    low, *inner, high = state["knots"][degree : len(state["knots"]) - degree]
    options = {"degree": degree, "include_intercept": include_intercept}
    return _spline("bs", x, inner, low, high, extrapolation=extrapolation, **options)


def _cubic(name: str, fewest: int) -> Callable[..., pd.DataFrame]:
    """Natural or cyclic cubic splines, which have ``fewest`` columns without an inner knot."""

    def basis(
        x: Floats,
        df: int | None = None,
        knots: Sequence[float] | None = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: Floats | str | None = None,
        extrapolation: str = "extend",
        *,
        state: State,
    ) -> pd.DataFrame:
        def columns(constraints: Floats | None) -> pd.DataFrame:
            low, *inner, high = state["knots"]
            options = {"constraints": constraints, "extrapolation": extrapolation}
            return _spline(name, x, inner, low, high, **options)

        if not state:
            low, high = _bounds(x, lower_bound, upper_bound)
            inside = np.unique(x[(low <= x) & (x <= high)])
            lost = 0 if constraints is None else len(np.atleast_2d(constraints))
            state["knots"] = np.array([low, *_inner_knots(inside, df, knots, fewest - lost), high])
            is_centred = isinstance(constraints, str) and constraints == "center"
            state["constraints"] = columns(None).mean().to_numpy() if is_centred else constraints
        return columns(state["constraints"])

    return basis


cr, cc = _cubic("cr", 2), _cubic("cc", 1)


def _bounds(x: Floats, lower: float | None, upper: float | None) -> tuple[float, float]:
    return x.min() if lower is None else lower, x.max() if upper is None else upper


def _inner_knots(
    x: Floats, df: int | None, knots: Sequence[float] | None, fewest: int
) -> list[float]:
    """Those given, or else one at a quantile for each column past the ``fewest``."""
    if knots is not None and df is None:
        return sorted(knots)
    if knots is not None or df is None or df < fewest:
        raise ValueError(f"Give the spline either knots, or a df of at least {max(fewest, 1)}.")
    return list(np.quantile(x, np.linspace(0, 1, df - fewest + 2)[1:-1]))


def _spline(
    name: str, x: Floats, inner: list[float], low: float, high: float, **options: object
) -> pd.DataFrame:
    columns = TRANSFORMS[name](x, knots=inner, lower_bound=low, upper_bound=high, **options)
    return pd.DataFrame(dict(columns))
