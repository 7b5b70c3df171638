"""A factor's coding matrix, from formulaic's contrasts, patsy's or the user's own matrix."""

import inspect
from typing import Any

import numpy as np
import pandas as pd
import patsy
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from ebglm.arrays import Floats


class Treatment(TreatmentContrasts):
    """patsy's spelling of ``contr.treatment``, with the same names for the columns."""

    def __init__(self, reference: object = None) -> None:
        super().__init__(*([] if reference is None else [reference]))


def contrast(text: str, reduced: bool, levels: pd.Index, scheme: Any) -> tuple[Floats, list[str]]:
    """The matrix (levels x columns), with a column fewer if ``reduced``, and the columns' names."""
    listed = levels.tolist()
    if reduced and len(listed) < 2:
        raise ValueError(f"{text!r} has the one level {listed[0]!r} in the rows used. Drop it.")
    scheme = TreatmentContrasts if scheme is None else scheme
    if inspect.isclass(scheme) or inspect.isfunction(scheme):  # as in C(x, Sum)
        scheme = scheme()
    if type(scheme) in (TreatmentContrasts, Treatment) and isinstance(scheme.base, int):
        scheme = TreatmentContrasts(_baseline(text, scheme, listed))
    try:
        matrix, names = _coded(text, reduced, listed, scheme)
        if len(matrix) != len(listed):
            raise ValueError(f"they have {len(matrix)} rows.")
    except (patsy.PatsyError, TypeError, ValueError) as error:
        raise ValueError(
            f"The contrasts of {text!r} do not fit its levels {listed[:10]}: {error}"
        ) from error
    return np.asarray(matrix, dtype=float), names


def _baseline(text: str, scheme: TreatmentContrasts, levels: list[object]) -> object:
    """The level that a whole number means. R counts the levels from 1, and patsy from 0."""
    base = scheme.base
    if isinstance(scheme, Treatment):
        is_text = all(isinstance(level, str) for level in levels)
        return levels[base] if is_text and -len(levels) <= base < len(levels) else base
    if isinstance(base, bool) or not 1 <= base <= len(levels):
        return base
    if base in levels and levels[base - 1] != base:
        raise ValueError(
            f"In {text!r} the baseline could be the level {base} or, counting as R does, the level "
            f"{levels[base - 1]!r}. Write Treatment({base}) or Treatment({levels[base - 1]!r})."
        )
    return levels[base - 1]


def _coded(text: str, reduced: bool, levels: list[object], scheme: Any) -> tuple[Floats, list[str]]:
    """The matrix and the names, from patsy's interface or else from formulaic's."""
    if hasattr(scheme, "code_with_intercept"):
        scheme = (scheme.code_without_intercept if reduced else scheme.code_with_intercept)(levels)
    if isinstance(scheme, patsy.ContrastMatrix):
        return scheme.matrix, [text + suffix for suffix in scheme.column_suffixes]
    if not isinstance(scheme, Contrasts):
        scheme = CustomContrasts(scheme)
    pattern = scheme.get_factor_format(levels, reduced_rank=reduced)
    fields = scheme.get_coding_column_names(levels, reduced_rank=reduced)
    names = [pattern.format(name=text, field=field) for field in fields]
    return scheme.get_coding_matrix(levels, reduced_rank=reduced), names
