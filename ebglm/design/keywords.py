"""Where new rows find what a keyword such as ``se=`` gave the fitted ones."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from ebglm.design.columns import column, unknown_column
from ebglm.design.labels import listed_columns
from ebglm.storage import stored


@stored("keyword")
@dataclass(frozen=True)
class Keyword:
    """Only text names a column: a Series that was computed from one still bears its name.

    Attributes
    ----------
    columns : those that the keyword named, if it did.
    stand_in : the column in which new rows can give it again.
    number : the one number for all rows, if it was that.
    """

    columns: list[str]
    stand_in: str
    number: float | None

    @classmethod
    def of(cls, keyword: str, spec: object, frame: pd.DataFrame) -> "Keyword":
        """The stand-in is named as the keyword is, unless the data use that name otherwise."""
        parts = listed_columns(frame, spec)
        columns = parts if all(isinstance(part, str) for part in parts) else []
        if keyword == "groups" and isinstance(spec, pd.Series) and _is_column(spec, frame):
            columns = [spec.name]  # or else new rows would all pass for those of new groups
        is_free = keyword not in _names(frame) or (
            len(parts) == 1 and _agree(column(frame, parts[0], keyword), frame, keyword)
        )
        number = float(spec) if isinstance(spec, Real) else None
        return cls(list(columns), keyword if is_free else f"new_{keyword}", number)

    def among(self, frame: pd.DataFrame) -> str | list[str] | float | None:
        """What it stands for in new rows: a column, several, a number, or else None."""
        if self.columns and set(self.columns) <= _names(frame):
            return self.columns[0] if len(self.columns) == 1 else self.columns
        return self.stand_in if self.stand_in in _names(frame) else self.number

    def require(self, keyword: str, frame: pd.DataFrame) -> str | list[str] | float:
        """As `among`, for rows that cannot do without it."""
        if (found := self.among(frame)) is not None:
            return found
        if absent := [name for name in self.columns if name not in _names(frame)]:
            raise unknown_column(absent[0], frame)
        raise ValueError(
            f"The model was given {keyword} as values and not as a column's name, so new rows "
            f"must bring their own. Put them in a column named {self.stand_in!r}."
        )


def describe(given: Mapping[str, object], frame: pd.DataFrame) -> dict[str, Keyword]:
    """The keywords that were given with some data."""
    return {key: Keyword.of(key, spec, frame) for key, spec in given.items() if spec is not None}


def _names(frame: pd.DataFrame) -> set[Hashable]:
    return {*frame.columns, *frame.index.names}


def _is_column(values: pd.Series, frame: pd.DataFrame) -> bool:
    name = values.name
    return isinstance(name, str) and name in frame and values.equals(frame[name])


def _agree(values: pd.Series, frame: pd.DataFrame, name: str) -> bool:
    own = column(frame, name, name)
    return values.equals(own) or np.array_equal(values.dropna(), own.dropna())
