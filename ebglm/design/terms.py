"""A formula's terms. We find its factors, and formulaic works out how they combine."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import mul
from typing import Any

import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.formula import SimpleFormula
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import ASTNode, Operator, OrderedSet, Term

from ebglm.design.expressions import TOO_LONG, blank_quotes, parse_expression, to_python

Factor = tuple[str, bool]  # its text, and whether that is code and not a name
Product = tuple[tuple[str, bool], ...]  # each factor's text, and whether it loses a column

_PIECE = re.compile(r"%in%|`_+`|\{|[\w.]+")
_NUMBER = re.compile(r"\d+\.?\d*|\.\d+")
_POWER = re.compile(rf"\s*(?:\^|\*\*)\s*(-?(?:{_NUMBER.pattern}))(?![\w.])")
_METHOD = re.compile(r"\.[\w.]+")
_LONG_SUM = re.compile(r"\+((?:\s*f\d+\s*\+){49}\s*f\d+\s*)(?=\+)")
MOST_TERMS = 5000  # that one operator may make; a wider design is past the default max_cells


@dataclass(frozen=True)
class Parsed:
    """A formula's response, if any, and its terms; the intercept is the term with no factors."""

    response: Factor | None
    terms: tuple[tuple[Factor, ...], ...]


def factor_names(factor: Factor) -> list[str]:
    """The names of the columns, and of the caller's other values, that a factor uses."""
    text, is_code = factor
    return parse_expression(text).names if is_code else [text]


class _OperatorsOfR(DefaultOperatorResolver):
    """formulaic's operators, where they agree with R's."""

    @property
    def operators(self) -> list[Operator]:
        def nest(inner: Any, outer: Any) -> Any:  # formulaic's adds the outer terms as well
            return OrderedSet(reduce(mul, outer) * term for term in inner)

        def cross(terms: Any, power: Any) -> Any:  # formulaic's tries every ordered combination
            crossed = terms
            for _ in range(min(_exponent(power), len(terms)) - 1):
                crossed = OrderedSet(first * second for first in crossed for second in terms)
            return crossed

        ours = [
            Operator("in", arity=2, precedence=250, associativity="left", to_terms=nest),
            Operator("^", arity=2, precedence=500, associativity="right", to_terms=cross),
            Operator("**", arity=2, precedence=500, associativity="right", to_terms=cross),
        ]
        return ours + [
            other for other in super().operators if other.symbol not in ("in", "^", "**")
        ]


def _exponent(terms: Any) -> int:
    written = " + ".join(map(str, terms))
    if not written.isdigit() or not int(written):
        raise SyntaxError("Terms can be crossed only a whole number of times.")
    return int(written)


def _count_terms(node: Any) -> int:
    """The most terms that a branch can make. Too many are refused before any is made."""
    if not isinstance(node, ASTNode):
        return 1
    counts, symbol = [_count_terms(branch) for branch in node.args], node.operator.symbol
    if symbol in ("^", "**"):
        orders = range(min(_exponent(node.args[1].to_terms()), counts[0]))
        count = sum(math.comb(counts[0], order + 1) for order in orders)
    elif symbol in ("*", ":"):
        count = math.prod(counts) + sum(counts) * (symbol == "*")
    else:
        return sum(counts)
    if count > MOST_TERMS:
        raise ValueError(
            f"The formula's {symbol!r} would make more than {MOST_TERMS:,} terms. Cross fewer "
            "columns, or ask only for their pairs, as in (a + b + c)^2."
        )
    return count


_PARSER = DefaultFormulaParser(operator_resolver=_OperatorsOfR())


@lru_cache(maxsize=256)
def parse(formula: str, available: tuple[str, ...], empty: bool = False) -> Parsed:
    """Parse a formula in which ``.`` stands for the ``available`` columns. It may be ``empty``."""
    outline = _Outline(formula, available)
    try:
        _count_terms(tree := _PARSER.get_ast(outline.text))
        outline.refuse_lost_terms(tree)
        parsed = Formula(outline.text, _parser=_PARSER)
    except RecursionError:
        raise ValueError(
            "The formula is too long to be read. Gather its terms in brackets, a hundred in each."
        ) from None
    except (FormulaicError, SyntaxError) as error:
        if re.search(r"\([^()]*\|", outline.text):
            raise ValueError(
                f"{formula!r} has a random term inside other brackets. Add each by itself."
            ) from error
        cause = re.sub(r"\bf\d+\b", lambda key: outline.name(key[0]), str(error).split("\n")[0])
        raise ValueError(
            f"The formula {formula!r} cannot be read: {cause} Put names with spaces or symbols "
            "in backticks."
        ) from error
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not isinstance(right, SimpleFormula) or not isinstance(left, SimpleFormula | None):
        raise ValueError(
            f"The formula {formula!r} has parts joined by '|'. A random term goes in parentheses, "
            "as in 'y ~ x + (1 | g)'."
        )
    if not len(right) and not empty:
        raise ValueError(f"The formula {formula!r} has no terms. For a common mean write '~ 1'.")
    responses = [outline.factors_of(term) for term in left or ()]
    if responses and (len(responses) > 1 or len(responses[0]) != 1):
        written = formula.partition("~")[0].strip()
        raise ValueError(
            f"The response {written!r} must be one column. Put arithmetic inside I(...)."
        )
    return Parsed(responses[0][0] if responses else None, tuple(map(outline.factors_of, right)))


class _Outline:
    """A formula with the keys f0, f1, ... for its factors, so that no name can sway the parser."""

    def __init__(self, formula: str, available: tuple[str, ...]) -> None:
        self.formula, self.text, self.has_dot = formula, "", False
        self._keys: dict[Factor, str] = {}
        for piece in _pieces(formula):
            if piece == ".":
                self.text += self._expand_dot(available)
            else:
                self.text += piece if isinstance(piece, str) else self._key(piece)
            if "~" not in self.text:
                used = {name for factor in self._keys for name in factor_names(factor)}
                available = tuple(name for name in available if name not in used)
        self.text = _LONG_SUM.sub(r"+(\1)", self.text)  # the parser recurses once for each sign
        self._factors = {key: factor for factor, key in self._keys.items()}

    def _key(self, factor: Factor) -> str:
        return " " + self._keys.setdefault(factor, f"f{len(self._keys)}") + " "

    def _expand_dot(self, available: tuple[str, ...]) -> str:
        self.has_dot = True
        return f" ({'+'.join(self._key((name, False)) for name in available) or 1})"

    def name(self, key: str) -> str:
        """The text of the factor, or the number, that a key stands for."""
        return self._factors.get(key, (key,))[0]

    def _term_name(self, term: Term) -> str:
        return ":".join(self.name(factor.expr) for factor in term.factors)

    def factors_of(self, term: Term) -> tuple[Factor, ...]:
        """The factors of a parsed term."""
        keys = [factor.expr for factor in term.factors]
        if keys == ["1"]:
            return ()
        if not all(key in self._factors for key in keys):
            raise ValueError(
                f"The term {self._term_name(term)!r} has a number in it. Put it inside I(...)."
            )
        return tuple(self._factors[key] for key in keys)

    def refuse_lost_terms(self, node: Any) -> None:
        """Refuse an operator that would leave no trace of what was written, as in ``x * x``."""
        if not isinstance(node, ASTNode):
            return
        for branch in node.args:
            self.refuse_lost_terms(branch)
        symbol = node.operator.symbol
        if symbol not in ("-", "*", ":", "/", "in", "^", "**") or len(node.args) != 2:
            return
        left, right = (self._terms_of(branch) for branch in node.args)
        if symbol == "-":
            lost = [] if self.has_dot else [term for term in right if term not in left]
        elif symbol in ("^", "**"):
            lost = left if len(left) == 1 and not self.has_dot else []
        else:
            lost = left if len(left) == 1 and left == right else []
        if lost:
            raise ValueError(
                f"In {self.formula!r}, {symbol!r} acts on terms, and has no effect with "
                f"{self._term_name(lost[0])!r}. Put arithmetic inside I(...)."
            )

    @staticmethod
    def _terms_of(branch: Any) -> list[Term]:
        """The terms of a branch of the tree, without the intercept."""
        terms = branch.to_terms()
        return [term for term in getattr(terms, "root", terms) if str(term) != "1"]


def _pieces(formula: str) -> Iterator[str | Factor]:
    """Cut a formula into its factors and the text between them."""
    blanked, position = blank_quotes(formula), 0
    while piece := _PIECE.search(blanked, position):
        yield formula[position : piece.start()]
        if piece[0] in ("%in%", ".") or _NUMBER.fullmatch(piece[0]):
            yield piece[0]
            position = piece.end()
            continue
        position = _end_of_factor(blanked, piece.start() if piece[0] == "{" else piece.end())
        code, is_code = formula[piece.start() : position], position > piece.end()
        if piece[0] == "{":
            code = code[1:-1]
        if power := _POWER.match(blanked, position):  # crossing one factor with itself is no use
            base = code if is_code or code.isidentifier() else f"`{code.strip('`')}`"
            code, is_code, position = f"I(({base}) ** {power[1]})", True, power.end()
        yield (_checked_code(code, formula), True) if is_code else (code.strip("`"), False)
    yield formula[position:]


def _end_of_factor(blanked: str, position: int) -> int:
    """Where the brackets that open at a position, and any methods called on them, end."""
    depth = 0
    while position < len(blanked):
        if blanked[position] in "([{" or depth:
            depth += (blanked[position] in "([{") - (blanked[position] in ")]}")
            position += 1
        elif method := _METHOD.match(blanked, position):
            position = method.end()
        else:
            break
    return position


def _checked_code(code: str, formula: str) -> str:
    try:
        return to_python(code)
    except RecursionError:
        raise ValueError(f"The term {code[:40] + '...'!r} {TOO_LONG}") from None
    except SyntaxError as error:
        raise ValueError(
            f"The formula {formula!r} cannot be read: {code!r} is not Python ({error.msg}). Put "
            "names with spaces or symbols in backticks."
        ) from error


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
