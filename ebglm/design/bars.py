"""The random terms of a formula, written as in lme4: ``(x | g)``."""

import re
from dataclasses import dataclass
from functools import lru_cache

from ebglm.design.expressions import blank_quotes
from ebglm.design.terms import Factor, Parsed, factor_names, parse

_CALLED = re.compile(r"[\w.`)\]]$")


@dataclass(frozen=True)
class Bar:
    """``(effects | grouping)`` as ``written``. ``a/b`` makes two groupings, ``a`` and ``a:b``."""

    written: str
    effects: Parsed
    groupings: tuple[tuple[Factor, ...], ...]
    correlated: bool

    @property
    def grouping_columns(self) -> set[str]:
        return {name for by in self.groupings for factor in by for name in factor_names(factor)}


@lru_cache(maxsize=256)
def split_bars(formula: str) -> tuple[str, tuple[Bar, ...]]:
    """The formula without its random terms, and those terms."""
    blanked, fixed, bars, position = blank_quotes(formula), "", [], 0
    for start, bar, end in _brackets_with_bars(blanked):
        before, after = blanked[:start].rstrip(), blanked[end:].lstrip()
        if "~" not in before or before[-1] not in "~+" or after[:1] not in ("", "+", "-"):
            raise ValueError(
                f"The random term {formula[start:end]!r} must be added to the right side of the "
                "formula by itself, as in 'y ~ x + (x | g)'."
            )
        is_first = before[-1] == "~"
        fixed += formula[position : len(before) - (not is_first)] + " 1" * is_first
        bars.append(_read_bar(formula[start:end], bar - start))
        position = end
    return fixed + formula[position:], tuple(bars)


def _brackets_with_bars(blanked: str) -> list[tuple[int, int, int]]:
    """For each outermost bracket that holds a bar and is no call: its start, the bar, its end."""
    found, depth, start, bar = [], 0, 0, None
    for position, character in enumerate(blanked):
        if character in "([{":
            if not depth:
                start, bar = position, None
            depth += 1
        elif character == "|" and depth == 1 and bar is None:
            bar = position
        elif character in ")]}":
            depth -= 1
            is_term = blanked[start] == "(" and not _CALLED.search(blanked[:start])
            if not depth and bar is not None and is_term:
                found.append((start, bar, position + 1))
    return found


def _read_bar(written: str, bar: int) -> Bar:
    correlated = written[bar + 1] != "|"
    left, right = written[1:bar].strip(), written[bar + 2 - correlated : -1].strip()
    try:
        if not (left and right) or "." in (left, right):
            raise ValueError("Write the effects before the bar, and the grouping after it.")
        effects, groupings = parse(f"~ {left}", ()), parse(f"~ {right}", ()).terms
    except ValueError as error:
        raise ValueError(f"The random term {written!r} cannot be read. {error}") from error
    if not (groupings := tuple(by for by in groupings if by)):
        raise ValueError(f"The random term {written!r} needs a column of labels after its bar.")
    return Bar(written, effects, groupings, correlated)
