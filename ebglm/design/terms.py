"""A formula's terms, and the codings of their factors that give a design of full rank."""

from dataclasses import dataclass
from functools import lru_cache

import pandas as pd
from formulaic import Formula

from ebglm.design.expressions import parse_expression

Factor = tuple[str, bool]  # its text, and whether that is code and not a name
Term = tuple[Factor, ...]  # the intercept is the term with no factors
Product = tuple[tuple[str, bool], ...]  # each factor's text, and whether it loses a column


@dataclass(frozen=True)
class Bar:
    """``(effects | grouping)`` as ``written``. ``a/b`` makes two groupings, ``a`` and ``a:b``.

    With a ``structure``, "ar1" or "car", the effect is a level, and any time ends the grouping.
    """

    written: str
    effects: tuple[Term, ...]
    groupings: tuple[Term, ...]
    correlated: bool
    structure: str = ""


@dataclass(frozen=True)
class Parsed:
    """A formula's response, if any, its fixed terms and its random ones."""

    response: Factor | None
    terms: tuple[Term, ...]
    bars: tuple[Bar, ...]


def factor_names(factor: Factor) -> list[str]:
    """The names of the columns, and of the caller's other values, that a factor uses."""
    text, is_code = factor
    return parse_expression(text).names if is_code else [text]


@lru_cache(maxsize=256)
def full_rank_products(
    terms: tuple[tuple[str, ...], ...], categorical: frozenset[str]
) -> tuple[tuple[Product, ...], ...]:
    """For each term, the products of full and reduced codings that make up its columns.

    That depends on the kinds of the factors alone, so formulaic works it out on two made-up rows.
    """
    texts = list(dict.fromkeys(text for term in terms for text in term))
    if not categorical:
        return tuple((tuple((text, False) for text in term),) for term in terms)
    columns = {
        f"f{i}": pd.Categorical(["a", "b"]) if text in categorical else [0.0, 1.0]
        for i, text in enumerate(texts)
    }
    written = [":".join(f"f{texts.index(text)}" for text in term) or "1" for term in terms]
    matrix = Formula(written, _ordering="none").get_model_matrix(pd.DataFrame(columns))
    return tuple(
        tuple(
            tuple((texts[int(f.factor.expr[1:])], f.reduced) for f in scoped.factors)
            for scoped in entry.scoped_terms
        )
        for entry in matrix.model_spec.structure
    )
