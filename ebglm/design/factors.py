"""A factor's values: columns of numbers, or labels."""

import re
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ebglm.arrays import Bools, Floats
from ebglm.design.columns import NUMBER_AS_TEXT, holds_numbers, to_matrix, to_numbers
from ebglm.design.evaluation import Evaluator
from ebglm.design.expressions import as_code
from ebglm.design.labels import Labels, code_labels
from ebglm.design.terms import Factor, Term
from ebglm.design.transforms import Declared
from ebglm.design.values import Vector

DATE_AS_TEXT = re.compile(
    r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T ]\d\d?:.*)?\s*"
)
# A class of counts, such as "3+" or "3-5", shows that the few numbers beside it are classes too.
CLASS_OF_COUNTS = re.compile(r"\d+ ?(\+|or more|[-\u2013] ?\d+)|(>=?|\u2265) ?\d+")
MOST_CLASSES = 20


@dataclass(frozen=True)
class Values:
    """An evaluated factor: numeric columns (m x n) with their names, or labels.

    ``ordered`` says whether the levels came in an order of the user's, and ``boolean`` whether the
    numbers stand for True and False.
    """

    missing: Bools
    numbers: Floats | None = None
    names: tuple[str, ...] = ()
    labels: Labels | None = None
    declared: Declared = field(default_factory=Declared)
    ordered: bool = False
    boolean: bool = False


def evaluate(factor: Factor, evaluator: Evaluator, categorical: bool | None = None) -> Values:
    """Evaluate a factor as labels or as numbers; by default, as its values suggest."""
    text, is_code = factor
    index = evaluator.frame.index
    value, declared = evaluator.evaluate(text) if is_code else (evaluator.lookup(text), None)
    gaps = np.empty(0, dtype=np.intp)
    if isinstance(value, Vector):
        gaps, value = np.flatnonzero(value.gaps), value.values
    elif is_code or np.ndim(value) > 2:
        raise ValueError(f"The term {text!r} must give one value for each of {len(index)} rows.")
    if np.ndim(value) == 2:
        table = pd.DataFrame(value, copy=False)
        numbers = to_matrix(table, [text] * table.shape[1], index).T
        names = tuple(f"{text}[{name}]" for name in table.columns)
        numbers[:, gaps] = np.nan
        return Values(np.asarray(np.isnan(numbers).any(axis=0)), numbers, names)
    series = value if isinstance(value, pd.Series) else pd.Series(value)
    guessed = categorical is None and not declared
    if guessed:
        dated = not holds_numbers(series) and infer_dtype(series).startswith(("date", "time"))
        categorical = not (holds_numbers(series) or dated)
    if not (categorical or declared):
        numbers, boolean = to_numbers(series, text, index), infer_dtype(series) == "boolean"
        numbers[gaps] = np.nan
        return Values(np.isnan(numbers), numbers[None], (text,), boolean=boolean)
    labels, ordered = code_labels(series, text), isinstance(series.dtype, pd.CategoricalDtype)
    labels.codes[gaps] = -1
    if guessed and not ordered:
        _refuse_quantities_as_text(text if is_code else as_code(text), labels.levels)
    return Values(labels.codes < 0, labels=labels, declared=declared or Declared(), ordered=ordered)


def evaluate_terms(terms: tuple[Term, ...], evaluator: Evaluator) -> dict[Factor, Values]:
    """Each factor of some terms, evaluated once."""
    return {factor: evaluate(factor, evaluator) for factor in dict.fromkeys(chain(*terms))}


def _refuse_quantities_as_text(text: str, levels: pd.Index) -> None:
    sample = levels[:: 1 + len(levels) // 1000].tolist()
    if len(levels) <= MOST_CLASSES and any(CLASS_OF_COUNTS.fullmatch(str(one)) for one in sample):
        return
    dates = "pd.to_datetime, and then to a unit such as days since a start"
    numbers = "pd.to_numeric, once decimal= and na_values= have read the file rightly"
    for pattern, kind, remedy in (
        (DATE_AS_TEXT, "dates", dates),
        (NUMBER_AS_TEXT, "numbers", numbers),
    ):
        found = [level for level in sample if pattern.fullmatch(str(level))]
        if found and 2 * len(found) >= len(sample):
            others = [level for level in sample if level not in found]
            beside = f", beside {others[:3]}" if others else ""
            raise ValueError(
                f"{text!r} holds {kind} stored as text, such as {found[0]!r}{beside}. Convert it "
                f"with {remedy}, or write C({text}) if the values are categories."
            )
