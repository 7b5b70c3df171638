"""The columns that describe the two arms of a study."""

from collections.abc import Sequence
from typing import Any


def arm_columns(treated: Any, control: Any, parts: Sequence[str]) -> dict[str, Any]:
    """The two arms' columns, under keywords such as ``"treated events"``."""
    columns: dict[str, Any] = {}
    for arm, specs in (("treated", treated), ("control", control)):
        if not isinstance(specs, tuple | list) or len(specs) != len(parts):
            raise ValueError(f"{arm} must be a tuple of {len(parts)} columns: {', '.join(parts)}.")
        columns |= {f"{arm} {part}": spec for part, spec in zip(parts, specs, strict=True)}
    return columns
