"""Rows of the design at chosen levels of some factors, averaged over the others.

They come from the formula's coding alone, so they need no data. A column of the design is a product
of its factors' columns, so its average over all combinations is the product of their averages.
The rows have the formula's columns in full; see `Coding.reduced`.
"""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from ebglm.arrays import Floats
from ebglm.design import Design
from ebglm.design.coding import Coding
from ebglm.design.size import check_new_rows
from ebglm.design.terms import Product


def coding_of(design: Design, method: str) -> Coding:
    if design.coding is None:
        raise ValueError(f"{method}() needs a model made by from_formula, which knows its factors.")
    return design.coding


def grid_rows(
    design: Design, names: Sequence[str], at: Mapping[str, object]
) -> tuple[Floats, pd.MultiIndex]:
    """A row for each combination of the named factors, the last varying fastest, and its label."""
    coding = coding_of(design, "marginal_means")
    every = [*names, *(name for name in at if name not in names)]
    axes = [_settings(coding, name, at.get(name)) for name in every]
    width = len(coding.cells.kept if coding.cells else design.exog_names)
    check_new_rows(math.prod(map(len, axes)), width)
    grid = pd.MultiIndex.from_product(axes, names=every).to_frame(index=False)
    values: dict[str, Any] = {}
    for factor in coding.factors:
        text = factor[0]
        if text in every or set(every) & set(coding.variables[text]):
            values[text] = _values_on(grid, coding, factor)
    labels = pd.MultiIndex.from_product(axes[: len(names)], names=names)
    rows = _averaged(coding, values, len(grid))
    return rows.reshape(len(labels), -1, rows.shape[1]).mean(axis=1), labels


def _settings(coding: Coding, name: str, given: object) -> pd.Index:
    """The values at which to set a column of the data, or a factor as the formula has it."""
    users = [text for text, names in coding.variables.items() if name in (text, *names)]
    if not users:
        raise ValueError(f"The formula has no {name!r}; its factors are {list(coding.variables)}.")
    if given is not None:
        settings = pd.Index(given if pd.api.types.is_list_like(given) else [given])
        if settings.empty or settings.hasnans or not settings.is_unique:
            raise ValueError(f"at must give {name!r} distinct values, with no gaps; got {given!r}.")
        return settings
    for text in users:
        if text == name or re.match(rf"C\(\s*`?{re.escape(name)}`?\s*[,)]", text):
            if text in coding.levels:
                return coding.levels[text]
            if (usual := coding.usual.get(text)) is not None and usual.shape == (1, 2):
                return pd.Index([int(value) if value % 1 == 0 else value for value in usual[0]])
    raise ValueError(f"{name!r} has no levels. Give its values, as in at={{{name!r}: [1, 2]}}.")


def _values_on(grid: pd.DataFrame, coding: Coding, factor: tuple[str, bool]) -> Any:
    """A factor's level codes or columns in each row of the grid."""
    text = factor[0]
    as_written = (text, False) if text in grid else factor
    try:
        values, missing = coding.new_values(grid, [as_written])
    except ValueError as error:
        raise ValueError(f"{text!r} cannot be set from {list(grid)} and at=. {error}") from error
    if missing.any():
        raise ValueError(f"{text!r} is undefined at some of the values in at=.")
    return values[text]


def _averaged(coding: Coding, values: dict[str, Any], rows: int) -> Floats:
    """The design from some factors' values. The levels of any other count equally.

    Those of a nested factor do so within each level of its parents.
    """
    nested = [text for nest in coding.cells.nests for text in nest] if coding.cells else []
    if coding.cells and (text := next((text for text in nested if text not in values), None)):
        shares = coding.cells.shares(text, values, (rows, len(coding.levels[text])))
        total: Any = 0
        for level in np.flatnonzero(shares.any(axis=0)):
            at_level = _averaged(coding, values | {text: np.full(rows, level)}, rows)
            total += shares[:, [level]] * at_level
        return total
    values, contrasts = dict(values), dict(coding.contrasts)
    for (text, reduced), matrix in coding.contrasts.items():
        if text not in values:
            contrasts[text, reduced] = matrix.mean(axis=0, keepdims=True)
    for text in coding.variables.keys() - values.keys():
        if text in coding.levels:
            values[text] = np.zeros(rows, dtype=np.intp)
        else:
            values[text] = np.tile(_centre(coding, text), rows)
    return dataclasses.replace(coding, contrasts=contrasts).matrix(values, rows)


def _centre(coding: Coding, text: str) -> Floats:
    """Where a numeric factor is held (columns x 1)."""
    if text not in coding.usual:
        raise ValueError(
            f"Release 0.1.0 saved these results without the mean of {text!r}. Fit again."
        )
    return coding.usual[text].mean(axis=1, keepdims=True)


def term_hypotheses(design: Design) -> dict[str, Floats]:
    """For each term, contrasts that vanish if it has no effect, on average over the rest."""
    coding, found = coding_of(design, "term_tests"), {}
    for term, products in coding.terms.items():
        if not any(products):
            continue
        contrasts = np.vstack([_effects(coding, product) for product in products if product])
        contrasts = coding.cells.estimable_part(contrasts) if coding.cells else contrasts
        level = contrasts @ design.constant
        if np.abs(level).max(initial=0) > 1e-8:  # the term holds the constant, which is not tested
            contrasts = linalg.null_space(level[None]).T @ contrasts
        if len(contrasts):
            found[term] = contrasts
    return found


def _effects(coding: Coding, product: Product) -> Floats:
    """Differences between levels, or slopes, and then differences of those for each next factor."""
    settings: dict[str, Any] = {}
    for text, reduced in product:
        if text in coding.levels:
            settings[text] = np.arange(len(coding.levels[text]))
        else:
            centre = _centre(coding, text)
            steps = np.diag(np.abs(centre[:, 0]) + (centre[:, 0] == 0))[:, int(reduced) :]
            settings[text] = np.hstack([centre, centre + steps])
    shape = [values.shape[-1] for values in settings.values()]
    places = np.indices(shape).reshape(len(shape), -1)
    values = {text: settings[text][..., at] for text, at in zip(settings, places, strict=True)}
    cells = _averaged(coding, values, places.shape[1]).reshape(*shape, -1)
    for axis, (text, reduced) in enumerate(product):
        if reduced or text not in coding.levels:  # or the term is nested within this factor
            cells = np.diff(cells, axis=axis)
    return cells.reshape(-1, cells.shape[-1])


def conditions(design: Design) -> dict[str, str]:
    """For each term that is part of an interaction, where its own coefficients hold."""
    if (coding := design.coding) is None:
        return {}
    parts = {
        term: {part for p in products for part in p} for term, products in coding.terms.items()
    }
    found = {}
    for term, own in parts.items():
        ours = {text for text, _ in own}
        wider = [theirs for theirs in parts.values() if ours < {text for text, _ in theirs}]
        others = sorted({part for theirs in wider for part in theirs if part[0] not in ours})
        if ours and others:
            texts = dict.fromkeys(text for text, _ in others)
            found[term] = ", ".join(_origin(coding, text) for text in texts)
            found[term] += " (or elsewhere, if that cell is empty)" * bool(coding.cells)
    return found


def _origin(coding: Coding, text: str) -> str:
    """Where a factor's columns are zero."""
    if text not in coding.levels:
        return f"{text} = 0"
    matrix = coding.contrasts.get((text, True))
    if matrix is not None and len(zero := np.flatnonzero(~matrix.any(axis=1))):
        return f"{text} = {coding.levels[text][zero[0]]}"
    if matrix is not None and np.allclose(matrix.sum(axis=0), 0):
        return f"{text} averaged"
    return f"{text} coded 0"
