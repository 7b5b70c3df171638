"""From the values of a formula's factors to the columns of the design matrix."""

import inspect
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers import FactorValues
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from pandas.api.types import infer_dtype

from ebglm.arrays import Bools, Floats, Ints
from ebglm.design.columns import (
    NUMBER_AS_TEXT,
    Labels,
    as_frame,
    check_finite,
    code_labels,
    holds_numbers,
    name_rows,
    tidy_labels,
    to_numbers,
    unknown_column,
)
from ebglm.design.expressions import parse_expression
from ebglm.design.scope import Evaluator, Scope
from ebglm.design.terms import Factor, Parsed, Product, full_rank_products
from ebglm.design.transforms import Declared
from ebglm.storage import stored


@dataclass(frozen=True)
class Values:
    """An evaluated factor: numeric columns (m x n) with their names, or labels."""

    missing: Bools
    numbers: Floats | None = None
    names: tuple[str, ...] = ()
    labels: Labels | None = None
    declared: Declared | None = None
    ordered: bool = False  # whether the levels came in an order of the user's


def evaluate(factor: Factor, evaluator: Evaluator, categorical: bool | None = None) -> Values:
    """Evaluate a factor as labels or as numbers; by default, as its values suggest."""
    text, is_code = factor
    index = evaluator.frame.index
    value, gaps = evaluator.evaluate(text) if is_code else (evaluator.lookup(text), False)
    fields = None
    if isinstance(value, FactorValues):
        fields, value = value.__formulaic_metadata__.column_names, value.__wrapped__
    declared = value if isinstance(value, Declared) else None
    if declared:
        value = declared.data
    if isinstance(value, dict):
        value = pd.DataFrame({k: v for k, v in value.items() if not str(k).startswith("__")})
    if np.ndim(value) not in (1, 2) or len(value) != len(index):
        if not is_code:
            raise unknown_column(text, evaluator.frame)
        raise ValueError(f"The term {text!r} must give one value for each of {len(index)} rows.")
    if np.ndim(value) == 2:
        table = pd.DataFrame(value, columns=None if isinstance(value, pd.DataFrame) else fields)
        numbers = np.array([to_numbers(values, text, index) for _, values in table.items()])
        names = tuple(f"{text}[{name}]" for name in table.columns)
        return Values(np.isnan(numbers).any(axis=0) | gaps, numbers, names)
    series = value if isinstance(value, pd.Series) else pd.Series(value)
    guessed = categorical is None and not declared
    if guessed:
        dated = not holds_numbers(series) and infer_dtype(series).startswith(("date", "time"))
        categorical = not (holds_numbers(series) or dated)
    if not (categorical or declared):
        numbers = to_numbers(series, text, index)
        return Values(np.isnan(numbers) | gaps, numbers[None], (text,))
    labels, ordered = code_labels(series, text), isinstance(series.dtype, pd.CategoricalDtype)
    if guessed and not ordered:
        _refuse_numbers_as_text(text, labels.levels)
    return Values((labels.codes < 0) | gaps, labels=labels, declared=declared, ordered=ordered)


def _refuse_numbers_as_text(text: str, levels: pd.Index) -> None:
    sample = levels[:: 1 + len(levels) // 1000].tolist()
    numeric = [level for level in sample if NUMBER_AS_TEXT.fullmatch(str(level))]
    if numeric and 2 * len(numeric) >= len(sample):
        others = [level for level in sample if level not in numeric]
        beside = f", beside {others[:3]}" if others else ""
        raise ValueError(
            f"{text!r} holds numbers stored as text, such as {numeric[0]!r}{beside}. Convert it "
            "with pd.to_numeric (or read the file with decimal= and na_values=), or write "
            f"C({text}) if the values are categories."
        )


@stored("coding")
@dataclass(frozen=True)
class Coding:
    """All that turns rows, old or new, into the design matrix.

    ``terms`` maps a term's name to its products. ``levels`` holds each categorical factor's
    levels, and ``contrasts`` its coding matrices (levels x columns) by ``(text, reduced)``.
    """

    formula: str
    factors: tuple[Factor, ...]
    terms: dict[str, tuple[Product, ...]]
    levels: dict[str, pd.Index]
    contrasts: dict[tuple[str, bool], Floats]
    scope: Scope

    @property
    def variables(self) -> dict[str, list[str]]:
        """The names that each factor uses."""
        return {
            text: list(parse_expression(text).names.values()) if is_code else [text]
            for text, is_code in self.factors
        }

    def matrix(self, values: dict[str, Any], rows: int) -> Floats:
        """The design from each factor's columns (m x n) or level codes, in Fortran order."""

        def width(part: tuple[str, bool]) -> int:
            return self.contrasts[part].shape[1] if part in self.contrasts else len(values[part[0]])

        def expand(part: tuple[str, bool], out: Floats | None = None) -> Any:
            if part in self.contrasts:
                return self.contrasts[part].T.take(values[part[0]], axis=1, out=out, mode="wrap")
            return np.positive(values[part[0]], out=out)

        products = [product for products in self.terms.values() for product in products]
        widths = [math.prod(map(width, product)) for product in products]
        columns = np.empty((sum(widths), rows))
        for product, block in zip(products, np.split(columns, np.cumsum(widths)), strict=False):
            if len(product) == 1:
                expand(product[0], block)
                continue
            block[:] = 1
            cube = block.reshape(*map(width, reversed(product)), rows)  # first factor fastest
            for depth, part in enumerate(product):
                cube *= expand(part).reshape(width(part), *[1] * depth, rows)
        return columns.T

    def new_matrix(self, data: Any) -> tuple[Floats, pd.Index]:
        """The design of new rows and their labels. A row with a gap is NaN, in its place."""
        frame = as_frame(data)
        evaluator = Evaluator(frame, self.scope, self.scope.remembered(), fitting=False)
        values: dict[str, Floats | Ints] = {}
        missing = np.zeros(len(frame), dtype=bool)
        for factor in self.factors:
            text = factor[0]
            value = evaluate(factor, evaluator, categorical=text in self.levels)
            missing |= value.missing
            if value.labels is not None:
                values[text] = recode(value.labels, self.levels[text], text, frame.index)
            elif value.numbers is not None:
                check_finite(value.numbers.T, text, frame.index)
                values[text] = value.numbers
        matrix = self.matrix(values, len(frame))
        matrix[missing] = np.nan
        return matrix, frame.index


def recode(labels: Labels, levels: pd.Index, text: str, index: pd.Index) -> Ints:
    """The position of each row's label among given levels; any other label is refused."""
    position = {level: i for i, level in enumerate(levels.tolist())}
    found = [position.get(level, -2) for level in labels.levels.tolist()]
    codes = np.array([*found, -1])[labels.codes]
    if (unseen := codes == -2).any():
        level = labels.levels[labels.codes[unseen][:1]].tolist()[0]
        raise ValueError(
            f"{text!r} has the unseen level {level!r} in {name_rows(index, unseen)}. The model "
            f"knows {levels[:10].tolist()}{' and more' * (len(levels) > 10)}."
        )
    return codes


def learn(
    formula: str,
    parsed: Parsed,
    evaluated: dict[Factor, Values],
    scope: Scope,
    rows: Ints | slice,
    index: pd.Index,
    check_size: Callable[[dict[str, int]], None],
) -> tuple[Coding, Floats, list[str], dict[str, list[int]]]:
    """Fix the coding on the rows that stay: it, the matrix, its names and each term's columns."""
    values: dict[str, Any] = {}
    levels: dict[str, pd.Index] = {}
    names: dict[tuple[str, bool], list[str]] = {}
    spanning = set()
    for (text, _), value in evaluated.items():
        if value.labels is not None:
            labels, declared = value.labels.take(rows), value.declared or Declared(None)
            if declared.levels is not None:
                given = pd.Index(declared.levels)
                labels = Labels(recode(labels, given, text, index), given).take(slice(None))
            values[text], levels[text] = labels.codes, labels.levels
            if declared.spans_intercept:
                spanning.add(text)
        elif value.numbers is not None:
            values[text], names[text, False] = value.numbers[:, rows], list(value.names)
            check_finite(value.numbers.T[rows], text, index)
    written = tuple(tuple(text for text, _ in term) for term in parsed.terms)
    products = full_rank_products(written, frozenset(spanning))
    terms = {":".join(term) or "Intercept": p for term, p in zip(written, products, strict=True)}

    def width(part: tuple[str, bool]) -> int:
        return len(names[part]) if part in names else len(levels[part[0]]) - part[1]

    def widths() -> dict[str, int]:
        return {term: sum(math.prod(map(width, p)) for p in terms[term]) for term in terms}

    check_size(widths())  # before any sorting, so that an identifier is refused at once
    for (text, _), value in evaluated.items():
        if text in levels:
            sort = not value.ordered and (value.declared or Declared(None)).levels is None
            labels = tidy_labels(Labels(values[text], levels[text].rename(text)), sort)
            values[text], levels[text] = labels.codes, labels.levels
    contrasts: dict[tuple[str, bool], Floats] = {}
    declarations = {text: value.declared for (text, _), value in evaluated.items()}
    for part in {part for term in products for product in term for part in product} - set(names):
        contrasts[part], names[part] = _contrast(*part, levels[part[0]], declarations[part[0]])
    coding = Coding(formula, tuple(evaluated), terms, levels, contrasts, scope)
    columns = [
        ":".join(reversed(combination)) or "Intercept"
        for term in products
        for product in term
        for combination in itertools.product(*(names[part] for part in reversed(product)))
    ]
    counter = itertools.count()
    positions = {term: list(itertools.islice(counter, n)) for term, n in widths().items()}
    return coding, coding.matrix(values, len(index)), columns, positions


def _contrast(
    text: str, reduced: bool, levels: pd.Index, declared: Declared | None
) -> tuple[Floats, list[str]]:
    """A factor's coding matrix and the names of its columns, from formulaic's contrasts."""
    listed = levels.tolist()
    if reduced and len(listed) < 2:
        raise ValueError(f"{text!r} has the one level {listed[0]!r} in the rows used. Drop it.")
    scheme = (
        TreatmentContrasts if not declared or declared.contrasts is None else declared.contrasts
    )
    if inspect.isclass(scheme):
        scheme = scheme()
    if not isinstance(scheme, Contrasts):
        scheme = CustomContrasts(scheme)
    matrix = np.asarray(scheme.get_coding_matrix(listed, reduced_rank=reduced), dtype=float)
    pattern = scheme.get_factor_format(listed, reduced_rank=reduced)
    fields = scheme.get_coding_column_names(listed, reduced_rank=reduced)
    return matrix, [pattern.format(name=text, field=field) for field in fields]
