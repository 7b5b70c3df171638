"""The two ways in: a formula with a frame, and arrays."""

import functools
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats, Ints
from ebglm.design.coding import evaluate, learn
from ebglm.design.columns import (
    Labels,
    align,
    as_frame,
    check_finite,
    column,
    grouping,
    name_rows,
    to_numbers,
)
from ebglm.design.rank import check_rank
from ebglm.design.record import Design, to_matrix
from ebglm.design.scope import Evaluator, Scope, caller_variables
from ebglm.design.terms import parse
from ebglm.exceptions import check_choice

MAX_CELLS = 10**9  # 8 GB of float64


@dataclass
class RowMask:
    """Gathers the extra columns and every column's gaps, so that one mask serves all arrays."""

    index: pd.Index
    gaps: list[tuple[Hashable, Bools]] = field(default_factory=list)
    numbers: dict[str, Floats] = field(default_factory=dict)
    labels: dict[str, Labels] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    dropped: int = 0

    def add_numbers(self, keyword: str, values: Any, optional: Collection[str]) -> None:
        name = getattr(values, "name", None)
        name = self.sources[keyword] = keyword if name in (None, "") else str(name)
        self.numbers[keyword] = to_numbers(values, name, self.index)
        if keyword not in optional:
            self.gaps.append((name, np.isnan(self.numbers[keyword])))

    def add_labels(self, keyword: str, labels: Labels) -> None:
        self.labels[keyword] = labels
        self.sources[keyword] = ", ".join(map(str, labels.levels.names))
        self.gaps.append((self.sources[keyword], labels.codes < 0))

    def settle(self, missing: str, wanted: Bools | None = None) -> Ints | slice:
        """Cut the index and the extra columns to the rows that stay, and return those rows."""
        check_choice("missing", missing, ("drop", "raise"))
        keep = wanted
        before = len(self.index) if wanted is None else int(wanted.sum())
        for name, gap in self.gaps:
            gap = gap if keep is None else gap & keep
            if not gap.any():
                continue
            if missing == "raise":
                raise ValueError(
                    f"{name!r} is missing in {name_rows(self.index, gap)}. Fill those rows in, or "
                    'leave them out with missing="drop".'
                )
            keep = ~gap if keep is None else keep & ~gap
            if not keep.any():
                raise ValueError(
                    f"No observations are left once rows without {name!r} are dropped."
                )
        rows = slice(None) if keep is None else np.flatnonzero(keep)
        if keep is not None:
            self.index = self.index[rows]
        self.dropped = before - len(self.index)
        if not len(self.index):
            raise ValueError("There are no observations: the data, or the subset, have no rows.")
        self.numbers = {keyword: values[rows] for keyword, values in self.numbers.items()}
        self.labels = {keyword: labels.take(rows) for keyword, labels in self.labels.items()}
        for keyword, values in self.numbers.items():
            check_finite(values, self.sources[keyword], self.index)
        return rows


def _check_size(rows: int, spare: int, max_cells: float, widths: Mapping[str, int]) -> None:
    total, widest = sum(widths.values()), max(widths, key=widths.__getitem__)
    blame = f"{widest!r} alone makes {widths[widest]:,} columns. " if widths[widest] > 1 else ""
    if rows < total + spare:
        raise ValueError(
            f"{rows:,} observations are too few for {total:,} coefficients: at least "
            f"{total + spare:,} are needed. {blame}Use fewer terms, or add rows or replicates."
        )
    # A fit also holds a few dozen square matrices as wide as the design.
    if total * (rows + 30 * total) > max_cells:
        raise ValueError(
            f"A design of {rows:,} rows and {total:,} columns is past the limit of "
            f"{max_cells:,.0f} cells. {blame}Drop a term that is an identifier, or raise max_cells."
        )


def _subset_mask(frame: pd.DataFrame, subset: Any) -> Bools | None:
    if subset is None:
        return None
    if isinstance(subset, slice):
        subset = frame.loc[subset].index.unique()
    if isinstance(subset, str) or pd.api.types.infer_dtype(subset) == "boolean":
        values = column(frame, subset, "subset")
        if pd.api.types.infer_dtype(values) != "boolean":
            raise ValueError(f"The subset column {subset!r} must hold True and False.")
        return values.to_numpy(dtype=bool, na_value=False)
    labels = pd.Index(subset)
    if len(labels) == len(frame) > 2 and labels.isin([0, 1]).all():
        raise ValueError("subset holds 0 and 1, which could be labels. For a mask, .astype(bool).")
    if not (known := labels.isin(frame.index)).all():
        raise ValueError(f"subset names {name_rows(labels, ~known)}, which the data do not have.")
    return frame.index.isin(labels)


def from_formula(
    formula: str,
    data: Any,
    *,
    numbers: Mapping[str, Any] | None = None,
    labels: Mapping[str, Any] | None = None,
    optional: Collection[str] = (),
    subset: Any = None,
    missing: str = "drop",
    max_cells: float = MAX_CELLS,
    response: bool = True,
    spare: int = 1,
) -> Design:
    """Build a design from a formula, which sees the variables of the first caller outside ebglm.

    ``numbers`` and ``labels`` map keywords to extra columns: each a name, an array, a Series or
    None (not given); for labels also a list of names. A gap in one drops its row, unless its
    keyword is in ``optional``. ``response`` says whether the formula must have a left side or
    must not. ``spare`` is the number of rows needed beyond one for each coefficient.
    """
    if not isinstance(formula, str):
        raise ValueError("The formula comes first, as text such as 'y ~ x', and then the data.")
    frame = as_frame(data)
    rows = RowMask(frame.index)
    for keyword, spec in (numbers or {}).items():
        if spec is not None:
            rows.add_numbers(keyword, column(frame, spec, keyword), optional)
    for keyword, spec in (labels or {}).items():
        if spec is not None:
            rows.add_labels(keyword, grouping(frame, spec, keyword))
    taken = {*rows.sources.values(), *(n for g in rows.labels.values() for n in g.levels.names)}
    free = [str(name) for name in frame.columns if name not in taken] if "." in formula else []
    parsed = parse(formula, tuple(free))
    if response != (parsed.response is not None):
        form = "'y ~ x', with" if response else "'~ x', without"
        raise ValueError(f"The formula {formula!r} must have the form {form} a response.")

    evaluator = Evaluator(frame, Scope(), caller_variables(), fitting=True)
    endog, endog_name = np.zeros(len(frame)), ""
    if parsed.response:
        endog_name = parsed.response[0]
        apart = Evaluator(frame, Scope(), evaluator.variables, fitting=True)
        value = evaluate(parsed.response, apart, categorical=False)
        if value.numbers is None or len(value.numbers) != 1:
            raise ValueError(f"The response {endog_name!r} must be one column of numbers.")
        endog = value.numbers[0]
        rows.gaps.append((endog_name, value.missing))
    factors = dict.fromkeys(factor for term in parsed.terms for factor in term)
    if parsed.response in factors:
        raise ValueError(
            f"The response {endog_name!r} is also a term of {formula!r}. Drop the term."
        )
    evaluated = {factor: evaluate(factor, evaluator) for factor in factors}
    rows.gaps += [(text, value.missing) for (text, _), value in evaluated.items()]
    kept = rows.settle(missing, _subset_mask(frame, subset))
    endog = endog[kept]
    check_finite(endog, endog_name, rows.index)
    check_size = functools.partial(_check_size, len(rows.index), spare, max_cells)
    coding, exog, names, terms = learn(
        formula, parsed, evaluated, evaluator.scope, kept, rows.index, check_size
    )
    return Design(
        endog, exog, rows.index, endog_name, names, terms, rows.numbers, rows.labels, rows.sources,
        check_rank(exog, names), rows.dropped, True, coding, frame.copy(deep=False), kept,
    )  # fmt: skip


def _vector(values: Any, name: str) -> Any:
    """A Series or a one-dimensional array; a single column counts as one."""
    if isinstance(values, pd.DataFrame):
        values = values.iloc[:, 0] if values.shape[1] == 1 else values
    elif not isinstance(values, pd.Series):
        values = np.asanyarray(values)
        values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise ValueError(f"{name} must be one column of values; its shape is {values.shape}.")
    return values


def exog_matrix(exog: Any, index: pd.Index) -> tuple[Floats, list[str]]:
    """A design given as a frame or array, or None for an intercept: its matrix and names."""
    if exog is None:
        return np.ones((len(index), 1)), ["Intercept"]
    exog = align(exog, index, "exog")
    if isinstance(exog, pd.Series):
        exog = exog.to_frame("x1" if exog.name is None else exog.name)
    if hasattr(exog, "columns"):
        exog = as_frame(exog)
        names = [str(name) for name in exog.columns]
        return to_matrix(exog, names, index), names
    exog = np.asanyarray(exog)
    if exog.ndim > 2 or not exog.size:
        raise ValueError(f"exog must have rows and columns; its shape is {exog.shape}.")
    exog = exog.reshape(len(index), -1)
    names = [f"x{i + 1}" for i in range(exog.shape[1])]
    matrix = to_matrix(exog, names, index)
    for i in np.flatnonzero(matrix[0] == 1):
        if (matrix[:, i] == 1).all():  # statsmodels' names
            return matrix, [*names[:i], "const", *names[i:-1]]
    return matrix, names


def from_arrays(
    endog: Any,
    exog: Any = None,
    *,
    numbers: Mapping[str, Any] | None = None,
    labels: Mapping[str, Any] | None = None,
    optional: Collection[str] = (),
    missing: str = "drop",
    spare: int = 1,
) -> Design:
    """Build a design from arrays; pandas objects among them are paired by label.

    The keywords are those of `from_formula`. One number stands for a constant column.
    """
    endog = _vector(endog, "endog")
    numbers = {keyword: v for keyword, v in (numbers or {}).items() if v is not None}
    labels = {keyword: v for keyword, v in (labels or {}).items() if v is not None}
    given = (endog, exog, *numbers.values(), *labels.values())
    indexes = [v.index for v in given if isinstance(v, pd.Series | pd.DataFrame)]
    index = indexes[0] if indexes else pd.RangeIndex(len(endog))
    rows = RowMask(index)
    rows.add_numbers("y", align(endog, index, "endog"), ())
    for keyword, values in numbers.items():
        if isinstance(values, str):
            raise ValueError(f"{keyword}={values!r} names a column, which needs from_formula.")
        values = np.full(len(index), values) if np.ndim(values) == 0 else _vector(values, keyword)
        rows.add_numbers(keyword, align(values, index, keyword), optional)
    for keyword, values in labels.items():
        rows.add_labels(keyword, grouping(pd.DataFrame(index=index), values, keyword))
    matrix, names = exog_matrix(exog, index)
    complete = np.isfinite(matrix).all()
    if not complete:
        rows.gaps += zip(names, np.isnan(matrix.T), strict=True)
    kept = rows.settle(missing)
    matrix = np.asfortranarray(matrix[kept])
    for name, values in () if complete else zip(names, matrix.T, strict=True):
        check_finite(values, name, rows.index)
    _check_size(len(matrix), spare, np.inf, {"exog": len(names)})
    return Design(
        rows.numbers.pop("y"), matrix, rows.index, rows.sources.pop("y"), names,
        {name: [i] for i, name in enumerate(names)}, rows.numbers, rows.labels, rows.sources,
        check_rank(matrix, names), rows.dropped, bool(indexes), None,
        pd.DataFrame(index=index) if rows.dropped else None, kept,
    )  # fmt: skip
