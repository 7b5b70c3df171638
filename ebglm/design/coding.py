"""From the values of a formula's factors to the columns of the design matrix."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats, Ints
from ebglm.design.cells import EmptyCells, filled_cells, find_nests
from ebglm.design.checks import refuse
from ebglm.design.columns import check_finite
from ebglm.design.contrasts import contrast
from ebglm.design.evaluation import Evaluator
from ebglm.design.factors import Values, evaluate
from ebglm.design.frames import as_frame
from ebglm.design.labels import Labels, recode, tidy_labels
from ebglm.design.scope import Scope
from ebglm.design.size import Limit, check_new_rows
from ebglm.design.suspects import warn_of_codes
from ebglm.design.terms import Factor, Product, Term, factor_names, full_rank_products
from ebglm.storage import stored


@stored("coding")
@dataclass(frozen=True)
class Coding:
    """All that turns rows, old or new, into the design matrix.

    ``terms`` maps a term's name to its products. ``levels`` holds each categorical factor's
    levels, and ``contrasts`` its coding matrices (levels x columns) by ``(text, reduced)``.
    Numeric columns that add up to 1, as a spline's can, lose their first when reduced.
    ``usual`` has a numeric factor's means (columns x 1), or its two values if it has just two.
    With empty ``cells``, the design has only some of the columns that `matrix` gives.
    """

    formula: str
    factors: tuple[Factor, ...]
    terms: dict[str, tuple[Product, ...]]
    levels: dict[str, pd.Index]
    contrasts: dict[tuple[str, bool], Floats]
    scope: Scope
    usual: dict[str, Floats] = field(default_factory=dict)
    cells: EmptyCells | None = None

    @property
    def variables(self) -> dict[str, list[str]]:
        """The names that each factor uses."""
        return {factor[0]: factor_names(factor) for factor in self.factors}

    def matrix(self, values: dict[str, Any], rows: int) -> Floats:
        """The design from each factor's columns (m x n) or level codes, in Fortran order."""

        def width(part: tuple[str, bool]) -> int:
            if part in self.contrasts:
                return self.contrasts[part].shape[1]
            return len(values[part[0]]) - part[1]

        def expand(part: tuple[str, bool], out: Floats | None = None) -> Any:
            if part in self.contrasts:
                return self.contrasts[part].T.take(values[part[0]], axis=1, out=out, mode="wrap")
            return np.positive(values[part[0]][part[1] :], out=out)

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

    def reduced(self, rows: Floats) -> Floats:
        """Rows of `matrix` in the design's columns; NaN if they cannot be estimated."""
        return self.cells.reduced(rows) if self.cells else rows

    def new_values(
        self, frame: pd.DataFrame, factors: Sequence[Factor]
    ) -> tuple[dict[str, Floats | Ints], Bools]:
        """Some factors' columns or level codes in new rows, and the rows that have a gap."""
        evaluator = Evaluator(frame, self.scope)
        values: dict[str, Floats | Ints] = {}
        missing = np.zeros(len(frame), dtype=bool)
        for factor in factors:
            text = factor[0]
            value = evaluate(factor, evaluator, categorical=text in self.levels)
            missing |= value.missing
            if value.labels is not None:
                values[text] = recode(value.labels, self.levels[text], text, frame.index)
            elif value.numbers is not None:
                check_finite(value.numbers.T, text, frame.index)
                values[text] = value.numbers
        return values, missing

    def new_matrix(self, data: object, width: int) -> tuple[Floats, pd.Index]:
        """The design of new rows and their labels. A row with a gap is NaN, in its place."""
        frame = as_frame(data)
        check_new_rows(len(frame), width)
        values, missing = self.new_values(frame, self.factors)
        if missing.all():
            return np.full((len(frame), width), np.nan), frame.index.copy()
        matrix = self.matrix(values, len(frame))
        if self.cells:
            matrix = self.cells.reduced(matrix)
            remedy = "The fitted rows have no such combination of levels. Leave those rows out."
            refuse(np.isnan(matrix[:, 0]) & ~missing, frame.index, "The cell is empty", remedy)
        matrix[missing] = np.nan
        return matrix, frame.index.copy()


def learn(
    formula: str,
    asked: tuple[Term, ...],
    evaluated: dict[Factor, Values],
    scope: Scope,
    rows: Ints | slice,
    index: pd.Index,
    limit: Limit,
    empty_cells: bool = False,
) -> tuple[Coding, Floats, list[str], dict[str, list[int]]]:
    """Fix the coding on the rows that stay: it, the matrix, its names and each term's columns.

    With ``empty_cells``, an interaction that has some loses its redundant columns.
    """
    factors = {text: value for (text, _), value in evaluated.items()}
    labels: dict[str, Labels] = {}
    numbers: dict[str, Floats] = {}
    names: dict[tuple[str, bool], list[str]] = {}
    for text, value in factors.items():
        if value.labels is not None:
            labels[text] = _declared_levels(value.labels.take(rows), value, text, index)
        elif value.numbers is not None:
            numbers[text] = value.numbers[:, rows]
            names[text, False], names[text, True] = list(value.names), list(value.names[1:])
            check_finite(numbers[text].T, text, index)
            if (text, False) in evaluated:  # a plain column, which no code has tamed
                warn_of_codes(numbers[text][0], text, index)

    spanning = [text for text in labels if factors[text].declared.spans_intercept]
    spanning += [text for text, columns in numbers.items() if _adds_up_to_one(columns)]
    written = tuple(tuple(text for text, _ in term) for term in asked)
    booleans = {text for text, value in factors.items() if value.boolean}
    if len(written) > len(index):  # each has a column, and working out how many is slow
        limit.check(len(index), dict.fromkeys(map(":".join, written), 1))
    products, as_factors = _products(written, spanning, booleans)
    for text in as_factors:
        codes = numbers.pop(text)[0].astype(np.intp)
        labels[text] = Labels(codes, pd.Index([False, True])).take(slice(None))
        del names[text, False], names[text, True]
    terms = {":".join(term) or "Intercept": p for term, p in zip(written, products, strict=True)}

    def width(part: tuple[str, bool]) -> int:
        return len(names[part]) if part in names else len(labels[part[0]].levels) - part[1]

    def widths() -> dict[str, int]:
        return {term: sum(math.prod(map(width, p)) for p in terms[term]) for term in terms}

    usual = {text: _usual(columns) for text, columns in numbers.items()}
    discrete = {text: numbers[text][0] for text in usual if usual[text].shape == (1, 2)}
    discrete |= {text: found.codes for text, found in labels.items()}
    sparse = filled_cells(written, discrete) if empty_cells else {}
    # Before any sorting, so that an identifier fails at once.
    limit.check(len(index), widths() | dict.fromkeys(sparse, 0))
    if sparse:
        limit.check(len(index), {max(sparse, key=sparse.__getitem__): max(sparse.values())})
        limit.check(max(len(index), sum(widths().values()) + limit.spare), widths())
    for text, found in labels.items():
        sort = not factors[text].ordered and factors[text].declared.levels is None
        labels[text] = tidy_labels(Labels(found.codes, found.levels.rename(text)), sort)
    levels = {text: found.levels for text, found in labels.items()}
    contrasts: dict[tuple[str, bool], Floats] = {}
    parts = {part for term in products for product in term for part in product}
    for text, reduced in sorted(parts - names.keys()):
        coded = contrast(text, reduced, levels[text], factors[text].declared.contrasts)
        contrasts[text, reduced], names[text, reduced] = coded
    names |= {(text, True): [text] for text in as_factors}

    coding = Coding(formula, tuple(evaluated), terms, levels, contrasts, scope, usual)
    columns = [
        ":".join(reversed(combination)) or "Intercept"
        for term in products
        for product in term
        for combination in itertools.product(*(names[part] for part in reversed(product)))
    ]
    counter = itertools.count()
    positions = {term: list(itertools.islice(counter, n)) for term, n in widths().items()}
    found_codes = {text: found.codes for text, found in labels.items()}
    exog = coding.matrix(numbers | found_codes, len(index))
    if not sparse:
        return coding, exog, columns, positions
    of_term = np.repeat(list(terms), list(widths().values()))
    nests = find_nests(written, found_codes, sparse)
    cells = EmptyCells.of(exog, np.isin(of_term, list(sparse)), nests)
    positions = {term: np.flatnonzero(of_term[cells.kept] == term).tolist() for term in terms}
    limit.check(len(index), {term: len(own) for term, own in positions.items()})
    columns = list(itertools.compress(columns, cells.kept))
    return replace(coding, cells=cells), np.asfortranarray(exog[:, cells.kept]), columns, positions


def _products(
    terms: tuple[tuple[str, ...], ...], spanning: list[str], booleans: set[str]
) -> tuple[list[tuple[Product, ...]], set[str]]:
    """Each term's products, and the booleans that need a column for False as well as for True.

    As in R, a boolean is a factor. Where its column for True is enough, it stays a number.
    """
    products = full_rank_products(terms, frozenset({*spanning, *booleans}))
    in_full = {text for term in products for p in term for text, reduced in p if not reduced}
    plain = booleans - in_full

    def as_coded(product: Product) -> Product:
        return tuple((text, reduced and text not in plain) for text, reduced in product)

    return [tuple(map(as_coded, term)) for term in products], booleans & in_full


def _declared_levels(labels: Labels, value: Values, text: str, index: pd.Index) -> Labels:
    """The labels in the order of ``C(x, levels=)``, if that was given."""
    if value.declared.levels is None:
        return labels
    given = pd.Index(value.declared.levels)
    return Labels(recode(labels, given, text, index), given).take(slice(None))


def _usual(columns: Floats) -> Floats:
    if len(columns) == 1 and len(set(columns[0, :50].tolist())) <= 2:
        low, high = columns.min(), columns.max()
        if low < high and ((columns == low) | (columns == high)).all():
            return np.array([[low, high]])
    return columns.mean(axis=1, keepdims=True)


def _adds_up_to_one(columns: Floats) -> bool:
    """Whether a basis holds the constant, as a factor's indicators do."""
    return len(columns) > 1 and np.allclose(columns.sum(axis=0), 1, rtol=0, atol=1e-11)
