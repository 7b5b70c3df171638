"""A formula's terms, as formulaic parses them and makes them of full rank."""

from dataclasses import dataclass
from functools import lru_cache

import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.formula import SimpleFormula
from formulaic.parser.types import Term

Factor = tuple[str, bool]  # its text, and whether that is code and not a name
Product = tuple[tuple[str, bool], ...]  # each factor's text, and whether it loses a column


@dataclass(frozen=True)
class Parsed:
    """A formula's response, if any, and its terms; the intercept is the term with no factors."""

    response: Factor | None
    terms: tuple[tuple[Factor, ...], ...]


@lru_cache(maxsize=256)
def parse(formula: str, available: tuple[str, ...]) -> Parsed:
    """Parse a formula in which ``.`` stands for the ``available`` columns."""
    try:
        parsed = Formula(formula, _context={"__formulaic_variables_available__": available})
    except (FormulaicError, SyntaxError) as error:
        cause = str(error).split("\n")[0]
        raise ValueError(
            f"The formula {formula!r} cannot be read: {cause} Put names with spaces or symbols "
            "in backticks."
        ) from error
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not isinstance(right, SimpleFormula) or not isinstance(left, SimpleFormula | None):
        raise ValueError(f"The formula {formula!r} has parts joined by '|'; write one part.")
    if not len(right):
        raise ValueError(f"The formula {formula!r} has no terms. For a common mean write '~ 1'.")
    responses = [_factors(term) for term in left or ()]
    if responses and (len(responses) > 1 or len(responses[0]) != 1):
        raise ValueError(
            f"The response {str(left)!r} must be one column. Put arithmetic inside I(...)."
        )
    return Parsed(responses[0][0] if responses else None, tuple(map(_factors, right)))


def _factors(term: Term) -> tuple[Factor, ...]:
    kinds = [factor.eval_method.value for factor in term.factors]
    if "literal" in kinds:
        if len(kinds) > 1:
            raise ValueError(f"The term {str(term)!r} has a number in it. Put it inside I(...).")
        return ()
    return tuple((f.expr, kind == "python") for f, kind in zip(term.factors, kinds, strict=True))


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
    rows = pd.DataFrame(
        {f"f{i}": pd.Categorical(["a", "b"]) if text in categorical else [0.0, 1.0]
         for i, text in enumerate(texts)}
    )  # fmt: skip
    written = [":".join(f"f{texts.index(text)}" for text in term) or "1" for term in terms]
    structure = Formula(written, _ordering="none").get_model_matrix(rows).model_spec.structure
    return tuple(
        tuple(
            tuple((texts[int(f.factor.expr[1:])], f.reduced) for f in scoped.factors)
            for scoped in entry.scoped_terms
        )
        for entry in structure
    )
