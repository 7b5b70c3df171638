"""Reads a formula, with R's operators and lme4's random terms."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import NoReturn

from ebglm.design.expressions import as_code, blank_quotes, to_python
from ebglm.design.terms import Bar, Factor, Parsed, Term, factor_names

MOST_PAIRS = 50_000  # of terms that one operator may cross; max_cells allows far fewer columns

_OPERATORS = [("*", "/"), ("%in%",), (":",)]  # from the loosest to the tightest
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?![\w.])"
_POWER = rf"(?:\^|\*\*)\s*(-?{_NUMBER})"
_METHOD = re.compile(r"\.[\w.]+")
# Among terms, these stand for "+ 1" and "+ 0". No factor has an empty name.
_ONE: Term = ()
_ZERO: Term = (("", False),)
_SOME_COLUMNS: list[Term] = [((".1", False),), ((".2", False),)]  # a dot, at the first reading


@lru_cache(maxsize=256)
def parse(formula: str, available: tuple[str, ...]) -> Parsed:
    """A dot stands for the ``available`` columns, but for the response's and the groupings'."""
    try:
        parsed = (reader := _Reader(formula, _SOME_COLUMNS)).read()
    except RecursionError:
        raise ValueError(
            "A term of the formula is too long to be read. Compute it beforehand, as a column."
        ) from None
    if not reader.has_dot:
        return parsed
    groupings = (factor for bar in parsed.bars for by in bar.groupings for factor in by)
    taken = set(chain(*map(factor_names, filter(None, [parsed.response, *groupings]))))
    return _Reader(formula, [((name, False),) for name in available if name not in taken]).read()


class _Reader:
    """Each method reads one kind of part, from ``position`` on, and gives the terms in it."""

    def __init__(self, formula: str, dot: list[Term]) -> None:
        self.formula, self.blanked, self.position = formula, blank_quotes(formula), 0
        self.dot, self.has_dot, self.depth = dot, False, 0
        self.bars: list[Bar] = []

    def read(self) -> Parsed:
        left, right = [], [] if self.formula.lstrip().startswith("~") else self._sum()
        if self._take("~"):
            left, right = right, self._sum()
        if self._take(r"\|"):
            self._refuse("it has parts joined by '|'. Put a random term in parentheses: (1 | g).")
        self._expect("$")
        if left and (len(left) > 1 or len(left[0]) != 1 or left[0] == _ZERO):
            written = self.formula.partition("~")[0].strip()
            self._refuse(f"the response {written!r} is not one column. Put it inside I(...).")
        return Parsed(left[0][0] if left else None, _with_intercept(right), tuple(self.bars))

    def _sum(self) -> list[Term]:
        terms: list[Term] = []
        signs = self._take(r"[-+][-+\s]*") or "+"
        while signs:
            added, is_removed = self._product(), signs.count("-") % 2
            for term in added:
                if term in (_ONE, _ZERO):
                    terms = [other for other in terms if other not in (_ONE, _ZERO)]
                    terms.append(_ONE if (term == _ONE) != is_removed else _ZERO)
                elif not is_removed:
                    terms.append(term)
                elif self.has_dot or set(term) in map(set, terms):
                    terms = [other for other in terms if set(other) != set(term)]
                else:
                    self._refuse_idle("-", term)
            signs = self._take(r"[-+][-+\s]*")
        return _distinct(terms)

    def _product(self, level: int = 0) -> list[Term]:
        if level == len(_OPERATORS):
            return self._power()
        left = self._product(level + 1)
        while symbol := self._take("|".join(map(re.escape, _OPERATORS[level]))):
            right = self._product(level + 1)
            if len(left) == 1 and left == right:
                self._refuse_idle(symbol, left[0])
            if symbol == "*":
                left = _distinct([*left, *right, *self._crossed(left, right)])
            elif symbol == "/":
                left = _distinct([*left, *self._crossed([_joined(left)], right)])
            elif symbol == "%in%":
                left = self._crossed([_joined(right)], left)
            else:
                left = self._crossed(left, right)
        return left

    def _power(self) -> list[Term]:
        crossed = terms = self._operand()
        if power := self._take(_POWER):
            if len(terms) == 1 and not self.has_dot:
                self._refuse_idle("^", terms[0])
            if not (order := power.lstrip("^* ")).isdigit() or not int(order):
                self._refuse(f"terms cannot be crossed {order} times. Put it inside I(...).")
            for _ in range(min(int(order), len(terms)) - 1):
                crossed = self._crossed(crossed, terms)
        return crossed

    def _crossed(self, left: list[Term], right: list[Term]) -> list[Term]:
        if {_ONE, _ZERO} & {*left, *right}:
            self._refuse("an interaction has a number in it. Put arithmetic inside I(...).")
        if len(left) * len(right) > MOST_PAIRS:
            self._refuse(
                "it makes too many terms. Cross fewer columns, or only in pairs: (a + b + c)^2."
            )
        return _distinct(_joined([first, second]) for first in left for second in right)

    def _operand(self) -> list[Term]:
        if self._take(r"\("):
            return self._bracket()
        if name := self._take(r"(?:ar1|car)\("):
            return self._structure(name[:-1])
        if number := self._take(_NUMBER):
            if number not in ("0", "1"):
                self._refuse(f"{number} is no term. Put arithmetic inside I(...).")
            return [_ONE if number == "1" else _ZERO]
        if self._take(r"\.(?![\w.])"):
            self.has_dot = True
            return self.dot
        return [(self._factor(),)]

    def _bracket(self) -> list[Term]:
        """The terms in a bracket. A random term is set aside, and gives none."""
        start, self.depth = self.position - 1, self.depth + 1
        terms = self._sum()
        bar = self._take(r"\|\|?")
        groupings = tuple(by for by in _with_intercept(self._sum()) if by) if bar else ()
        self._expect(r"\)")
        self.depth -= 1
        if not bar:
            return terms
        written, effects = self.formula[start : self.position], _with_intercept(terms)
        self._check_alone(start)
        if not (effects and groupings):
            self._refuse(f"{written!r} needs a column of labels after its bar, and effects before.")
        self.bars.append(Bar(written, effects, groupings, correlated=bar == "|"))
        return []

    def _structure(self, name: str) -> list[Term]:
        """``ar1(t | g)``, ``ar1(t)`` or ``car(area)``, which is set aside as a random term is."""
        start, self.depth = self.position - len(name) - 1, self.depth + 1
        terms = [term for term in self._sum() if term != _ZERO]
        within = self._sum() if name == "ar1" and self._take(r"\|") else []
        self._expect(r"\)")
        self.depth -= 1
        self._check_alone(start)
        written, by = self.formula[start : self.position], _joined([*within, *terms])
        is_one = len(terms) == 1 == len(terms[0]) and len(within) < 2 and _ZERO not in within
        if not is_one or _ONE in within or any(terms[0][0] in term for term in within):
            form = "ar1(time | group) or ar1(time)" if name == "ar1" else "car(area)"
            self._refuse(f"{written!r} must have the form {form}.")
        self.bars.append(Bar(written, (_ONE,), (by,), True, name))
        return []

    def _check_alone(self, start: int) -> None:
        """Refuse the random term that has just been read, unless it is added by itself."""
        before, after = self.blanked[:start].rstrip(), self.blanked[self.position :].lstrip()
        if self.depth or "~" not in before or before[-1] not in "~+" or after[:1] not in "+-":
            self._refuse(
                f"{self.formula[start : self.position]!r} must be added to the right side by "
                "itself, as in 'y ~ x + (x | g)', and not inside other brackets."
            )

    def _factor(self) -> Factor:
        """A name, or code: a call, a method, an item, or anything in braces."""
        name = self._expect(r"`_+`|[\w.]+|(?=\{)")
        start, self.position = self.position - len(name), _end_of_code(self.blanked, self.position)
        code = self.formula[start : self.position]
        is_code, code = len(code) > len(name), code if name else code[1:-1]
        if power := self._take(_POWER):  # crossing one factor with itself is no use
            base = code if is_code else as_code(code.strip("`"))
            code, is_code = f"I(({base}) ** {power.lstrip('^* ')})", True
        try:
            return (to_python(code), True) if is_code else (code.strip("`"), False)
        except SyntaxError as error:
            self._refuse(
                f"{code!r} is not Python ({error.msg}). Put any awkward name in backticks."
            )

    def _take(self, pattern: str) -> str:
        """Pass over what matches next, if anything does, and give it."""
        if found := re.compile(rf"\s*({pattern})").match(self.blanked, self.position):
            self.position = found.end()
        return found[1] if found else ""

    def _expect(self, pattern: str) -> str:
        if not re.compile(rf"\s*({pattern})").match(self.blanked, self.position):
            rest = self.formula[self.position :].strip()
            fault = f"{rest[:30]!r} is out of place" if rest else "it ends too soon"
            self._refuse(f"{fault}. Put awkward names in backticks, and arithmetic in I(...).")
        return self._take(pattern)

    def _refuse_idle(self, symbol: str, term: Term) -> NoReturn:
        """Refuse an operator that would leave no trace of what was written, as in ``x * x``."""
        name = ":".join(text for text, _ in term)
        self._refuse(f"{symbol!r} has no effect with {name!r}. Put arithmetic inside I(...).")

    def _refuse(self, fault: str) -> NoReturn:
        raise ValueError(f"The formula {self.formula[:200]!r} cannot be read: {fault}")


def _end_of_code(blanked: str, position: int) -> int:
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


def _joined(terms: list[Term]) -> Term:
    return tuple(dict.fromkeys(chain(*terms)))


def _distinct(terms: Iterable[Term]) -> list[Term]:
    """The first of the terms that have the same factors."""
    first: dict[frozenset[Factor], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
    return list(first.values())


def _with_intercept(terms: list[Term]) -> tuple[Term, ...]:
    """A side's terms by their degree, with the intercept unless it was taken out."""
    others = sorted((term for term in terms if term not in (_ONE, _ZERO)), key=len)
    return (_ONE,) * (_ZERO not in terms) + tuple(others)
