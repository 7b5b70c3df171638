"""Warnings, all under one base class, and the check of a keyword's choices."""

import sys
import warnings
from collections.abc import Collection
from types import FrameType

__all__ = ["ConvergenceWarning", "EBWarning"]


class EBWarning(UserWarning):
    """Base class of every warning that ebglm gives."""


class ConvergenceWarning(EBWarning):
    """An iteration stopped before it had converged."""


def warn(message: str, category: type[EBWarning] = EBWarning) -> None:
    """Warn at the caller's own line, however deep in the package the cause lies."""
    between = ("ebglm", "statsmodels", "pandas", "functools", "contextlib")
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in between:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def check_choice(keyword: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of a keyword's choices."""
    if value not in list(choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{keyword} must be one of {listed}; got {value!r}.")


def read_choice(keyword: str, value: str, choices: Collection[str]) -> str:
    """The choice that a value names, in capitals as R has them or not."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    check_choice(keyword, value, choices)
    return value


def check_alpha(alpha: float) -> None:
    """Refuse an error rate outside (0, 1)."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does for 95%; got {alpha!r}.")
