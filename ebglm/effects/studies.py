"""The one path from data with a row a study to a first stage's result."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import ParamSpec

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats
from ebglm.core import constants
from ebglm.design import Column, Frame, as_frame, column
from ebglm.design.checks import refuse
from ebglm.design.mask import RowMask, subset_mask
from ebglm.effects.units import unit_frame

# The last words of the keywords whose columns cannot be negative.
_UNSIGNED = {"events", "non-events", "total", "exposure", "sd", "size", "se", "pvalue", "df", "r2"}
_SIZES = {"total", "non-events", "exposure", "size", "nobs"}
_Arguments = ParamSpec("_Arguments")


def quietly(function: Callable[_Arguments, pd.DataFrame]) -> Callable[_Arguments, pd.DataFrame]:
    """Silence NumPy, as a study that has no estimate goes through the arithmetic with the rest."""

    @functools.wraps(function)
    def quiet(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> pd.DataFrame:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return quiet


def contrast_errors(
    null: Floats, own: Floats, doubt: Floats, kept: Floats | float = 0
) -> dict[str, Floats]:
    """A contrast's ``se`` and its make-up, from its variances at no effect and at its estimate.

    Their ratio goes with the study's luck, and would bias the weights. So ``se`` has only the power
    of it that is ``kept`` to cancel the estimate's own bias, and more as the study grows: ``doubt``
    is the variance at no effect of its log ratio or standardised difference.
    """
    level = (own / null) ** (1 - kept)
    share = constants.LARGE_STUDY / (constants.LARGE_STUDY + doubt)
    return {"se": np.sqrt(own * level ** (share - 1)), "level_factor": level, "level_share": share}


class Studies:
    """The rows of the subset: their ``values``, with NaN in gaps, and ``names``, by keyword.

    A gap leaves its study without an estimate, unless the keyword is ``optional``. An optional
    column may also be None.
    """

    def __init__(
        self,
        data: Frame,
        columns: Mapping[str, Column | None],
        subset: Column | None,
        missing: str,
        optional: Collection[str] = (),
    ) -> None:
        frame = as_frame(data)
        rows = RowMask(frame.index)
        for keyword, spec in columns.items():
            spec = np.nan if spec is None and keyword in optional else spec
            rows.add_numbers(keyword, column(frame, spec, keyword), columns)
        self.frame = frame.iloc[rows.settle(missing, subset_mask(frame, subset))]
        self.values, self.names, self.index = rows.numbers, rows.sources, rows.index
        self.missing, self.gaps = missing, np.zeros(len(self.index), dtype=bool)
        for keyword, values in self.values.items():
            if keyword.split()[-1] in _UNSIGNED:
                self.refuse(keyword, values < 0, "is negative", "Correct it, or make it NaN.")
            if keyword not in optional:
                self.require(keyword, values)

    def require(self, keyword: str, values: Floats) -> None:
        """Note the gaps in a keyword's values, or refuse them."""
        gaps = np.isnan(values)
        if self.missing == "raise":
            RowMask(self.index, [(self.names[keyword], gaps)]).settle("raise")
        self.gaps |= gaps

    def refuse(self, keyword: str, wrong: Bools, fault: str, remedy: str) -> None:
        """If any row is wrong, raise an error that names the keyword's column and the rows."""
        refuse(wrong, self.index, f"{self.names[keyword]!r} {fault}", remedy)

    def result(
        self, estimate: Floats, raw_se: Floats, faults: Mapping[str, Bools], **more: Floats
    ) -> pd.DataFrame:
        """The frame of estimates, with ``more`` columns. Its ``se`` is ``raw_se`` unless given."""
        faults = {"missing value": self.gaps, **faults}
        columns = {"estimate": estimate, "se": raw_se.copy(), "raw_se": raw_se, **more}
        if sizes := self._sizes():
            columns["effective_size"] = 1 / np.sum(np.reciprocal(sizes), axis=0)
        return unit_frame(columns, faults, self.frame)

    def _sizes(self) -> list[Floats]:
        """The subjects, or the exposure, of each of a study's samples."""
        return [
            values + self.values[keyword.replace("non-", "")] if "non-" in keyword else values
            for keyword, values in self.values.items()
            if keyword.split()[-1] in _SIZES
        ]
