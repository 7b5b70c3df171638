"""The columns that describe the two arms of a study, given by position or by name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.design.checks import refuse
from ebglm.design.inputs import Arm, Column
from ebglm.exceptions import warn

ARMS = ("treated", "control")
CELLS = ("events", "non-events")
TABLE_FORMS = (CELLS, ("events", "total"))

_ARM_MARK = r"(\di?|[ceit]|treat[a-z]*|control|ctrl|exp[a-z]*|placebo)"
_SIZE_WORD = r"(n|nobs|size|tot|total|trials)"
_NAME_OF_A_SIZE = re.compile(rf"({_ARM_MARK}[._ ])?{_SIZE_WORD}([._ ]?{_ARM_MARK})?", re.IGNORECASE)


def arm_columns(treated: Arm, control: Arm, forms: Sequence[Sequence[str]]) -> dict[str, Column]:
    """The two arms' columns, under keywords such as ``"treated events"``."""
    return {
        f"{arm} {part}": spec
        for arm, specs in zip(ARMS, (treated, control), strict=True)
        for part, spec in arm_parts(arm, specs, forms).items()
    }


def arm_parts(arm: str, specs: Any, forms: Sequence[Sequence[str]]) -> dict[str, Column]:
    """An arm's columns, from a dict with the keys of a form or a tuple in the first one's order."""
    if isinstance(specs, tuple | list) and len(specs) == len(forms[0]):
        specs = dict(zip(forms[0], specs, strict=True))
    keys = set(specs) if isinstance(specs, Mapping) else None
    parts = next((form for form in forms if set(form) == keys), None)
    if parts is None or any(spec is None for spec in specs.values()):
        dicts = " or ".join(_as_dict(form) for form in reversed(forms))
        raise ValueError(
            f"{arm} must be {dicts}, or a tuple of {len(forms[0])} columns: {', '.join(forms[0])}."
        )
    return {part: specs[part] for part in parts}


def _as_dict(parts: Sequence[str]) -> str:
    return "{" + ", ".join(f'"{part}": ...' for part in parts) + "}"


def table_cells(values: Mapping[str, Floats], names: Mapping[str, str], index: pd.Index) -> Floats:
    """The cells (4 x k): treated events and non-events, then the controls' likewise."""
    cells = []
    for arm in ARMS:
        events, total = values[f"{arm} events"], values.get(f"{arm} total")
        others = values[f"{arm} non-events"] if total is None else total - events
        if total is not None:
            others[np.abs(others) <= 1e-12 * total] = 0  # the rounding error of a split arm
            fault = f"{names[f'{arm} events']!r} exceeds {names[f'{arm} total']!r}"
            refuse(others < 0, index, fault, "An arm's total counts all its subjects.")
        cells += [events, others]
    return np.array(cells)


def check_not_totals(treated: Arm, control: Arm, cells: Floats, names: Mapping[str, str]) -> None:
    """Catch totals in a tuple, where the second column stands for the non-events.

    A column named as a total is refused. Weaker signs give a warning: a name such as ``n1``, or
    second columns that are equal in both arms, as the sizes of a balanced trial are.
    """
    a, b, c, d = cells
    balanced = np.count_nonzero((b == d) & (a != c)) >= max(3, len(a) / 2)
    remedy = (
        f"A tuple holds events, then non-events. Give the arm as {_as_dict(TABLE_FORMS[1])}, or "
        f"confirm it with {_as_dict(CELLS)}."
    )
    doubtful = []
    for arm, specs, events, others in zip(ARMS, (treated, control), (a, c), (b, d), strict=True):
        if isinstance(specs, Mapping) or (events > others).any():
            continue
        first, second = (names[f"{arm} {part}"] for part in CELLS)
        # A Series computed from a column of totals can still bear that column's name.
        if isinstance(specs[1], str) and "total" in second.lower() and "total" not in first.lower():
            raise ValueError(f"{second!r} looks like the total of the {arm} arm. {remedy}")
        if balanced or _NAME_OF_A_SIZE.fullmatch(second):
            doubtful.append(repr(second))
    if doubtful:
        warn(f"{' and '.join(dict.fromkeys(doubtful))} may hold totals. {remedy}")
