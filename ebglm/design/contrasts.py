"""A factor's coding matrix, from formulaic's contrasts, patsy's or the user's own matrix."""

import inspect
from typing import Any

import numpy as np
import pandas as pd
import patsy
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from ebglm.arrays import Floats


def contrast(text: str, reduced: bool, levels: pd.Index, scheme: Any) -> tuple[Floats, list[str]]:
    """The matrix (levels x columns), with a column fewer if ``reduced``, and the columns' names."""
    listed = levels.tolist()
    if reduced and len(listed) < 2:
        raise ValueError(f"{text!r} has the one level {listed[0]!r} in the rows used. Drop it.")
    scheme = TreatmentContrasts if scheme is None else scheme
    if inspect.isclass(scheme) or inspect.isfunction(scheme):  # as in C(x, Sum)
        scheme = scheme()
    if type(scheme) is TreatmentContrasts and _is_position(scheme.base, listed):
        scheme = TreatmentContrasts(listed[scheme.base])
    try:
        if isinstance(scheme, patsy.ContrastMatrix) or hasattr(scheme, "code_with_intercept"):
            matrix, names = _from_patsy(text, reduced, listed, scheme)
        else:
            matrix, names = _from_formulaic(text, reduced, listed, scheme)
        if len(matrix) != len(listed):
            raise ValueError(f"they have {len(matrix)} rows.")
    except (patsy.PatsyError, TypeError, ValueError) as error:
        raise ValueError(
            f"The contrasts of {text!r} do not fit its levels {listed[:10]}: {error}"
        ) from error
    return np.asarray(matrix, dtype=float), names


def _is_position(base: Any, levels: list[Any]) -> bool:
    """patsy's ``Treatment(1)`` means the second level, unless a level is called 1."""
    is_text = all(isinstance(level, str) for level in levels)
    return is_text and isinstance(base, int) and -len(levels) <= base < len(levels)


def _from_patsy(text: str, reduced: bool, levels: list[Any], scheme: Any) -> tuple[Any, list[str]]:
    if not isinstance(scheme, patsy.ContrastMatrix):
        scheme = (scheme.code_without_intercept if reduced else scheme.code_with_intercept)(levels)
    return scheme.matrix, [text + suffix for suffix in scheme.column_suffixes]


def _from_formulaic(
    text: str, reduced: bool, levels: list[Any], scheme: Any
) -> tuple[Any, list[str]]:
    if not isinstance(scheme, Contrasts):
        scheme = CustomContrasts(scheme)
    pattern = scheme.get_factor_format(levels, reduced_rank=reduced)
    fields = scheme.get_coding_column_names(levels, reduced_rank=reduced)
    names = [pattern.format(name=text, field=field) for field in fields]
    return scheme.get_coding_matrix(levels, reduced_rank=reduced), names
