"""Which rows stay: those in the subset that have no gap."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats, Ints
from ebglm.design.columns import check_finite, column, name_rows, to_numbers
from ebglm.design.frames import from_foreign
from ebglm.design.known import SamplingCovariance, checked, read_covariance
from ebglm.design.labels import Labels, grouping
from ebglm.design.totals import rows_of_totals
from ebglm.exceptions import check_choice, warn


@dataclass
class RowMask:
    """Gathers the extra columns and every column's gaps, so that one mask serves all arrays."""

    index: pd.Index
    gaps: list[tuple[Hashable, Bools]] = field(default_factory=list)
    numbers: dict[str, Floats] = field(default_factory=dict)
    labels: dict[str, Labels] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    dropped: int = 0
    covariance: SamplingCovariance | None = None

    def add_numbers(self, keyword: str, values: object, optional: Collection[str]) -> None:
        name = getattr(values, "name", None)
        name = self.sources[keyword] = keyword if name in (None, "") else str(name)
        self.numbers[keyword] = to_numbers(values, name, self.index)
        if keyword not in optional:
            self.gaps.append((name, np.isnan(self.numbers[keyword])))

    def add_covariance(self, given: object) -> None:
        """Take the errors' covariance, if any. A gap in its diagonal drops that row."""
        if given is not None:
            self.covariance = read_covariance(given, self.index)
            diagonal = pd.Series(self.covariance.to_sparse().diagonal(), name="covariance")
            self.add_numbers("variance", diagonal, ())

    def add_labels(self, keyword: str, labels: Labels) -> None:
        self.labels[keyword] = labels
        self.sources[keyword] = ", ".join(map(str, labels.levels.names))
        self.gaps.append((self.sources[keyword], labels.codes < 0))

    def add_keywords(
        self,
        frame: pd.DataFrame,
        given: Mapping[str, object],
        labels: Collection[str],
        optional: Collection[str],
    ) -> None:
        """Take the columns of a model's keywords. Those among ``labels`` define groups."""
        for keyword, spec in given.items():
            if spec is None:
                continue
            if keyword in labels:
                self.add_labels(keyword, grouping(frame, spec, keyword))
            elif isinstance(spec, int | float | np.number) and spec in frame.columns:
                raise ValueError(
                    f"{keyword}={spec} could be that number or the column with that label. Name "
                    "the columns with text, as data.rename(columns=str) does."
                )
            else:
                self.add_numbers(keyword, column(frame, spec, keyword), optional)

    def fields(self, kept: Ints | slice) -> dict[str, Any]:
        """A design's fields, once the rows are settled. The numbers "y" are its response."""
        endog = self.numbers.pop("y", np.zeros(len(self.index)))
        own = {name: value for name, value in vars(self).items() if name != "gaps"}
        return own | {"endog": endog, "endog_name": self.sources.pop("y", ""), "rows": kept}

    def settle(self, missing: str, wanted: Bools | None = None) -> Ints | slice:
        """Cut the index and the extra columns to the rows that stay, and return those rows."""
        check_choice("missing", missing, ("drop", "raise"))
        keep = wanted
        before = len(self.index) if wanted is None else int(wanted.sum())
        for name, gap in self.gaps:
            gap = gap if keep is None else gap & keep
            if not gap.any():
                continue
            if missing == "raise":
                raise ValueError(
                    f"{name!r} is missing in {name_rows(self.index, gap)}. Fill those rows in, or "
                    'leave them out with missing="drop".'
                )
            keep = ~gap if keep is None else keep & ~gap
            if not keep.any():
                raise ValueError(
                    f"No observations are left once rows without {name!r} are dropped."
                )
        rows = slice(None) if keep is None else np.flatnonzero(keep)
        totals = rows_of_totals(self.numbers.values(), self.index)[rows]
        self.index = self.index.copy() if keep is None else self.index[rows]  # a name of its own
        self.dropped = before - len(self.index)
        if not len(self.index):
            raise ValueError("There are no observations: the data, or the subset, have no rows.")
        self.numbers = {keyword: values[rows] for keyword, values in self.numbers.items()}
        self.labels = {keyword: labels.take(rows) for keyword, labels in self.labels.items()}
        for keyword, values in self.numbers.items():
            check_finite(values, self.sources[keyword], self.index)
        self.covariance = self.covariance and checked(self.covariance.take(rows))
        if totals.any():
            warn(
                f"The data seem to hold their own totals, in {name_rows(self.index, totals)}, and "
                "would then count twice. Drop that row, or leave it out with subset=."
            )
        return rows


def subset_mask(frame: pd.DataFrame, subset: object) -> Bools | None:
    if subset is None:
        return None
    subset = from_foreign(subset)
    if not (isinstance(subset, str | slice) or pd.api.types.is_list_like(subset)):
        raise ValueError("subset takes a mask of True and False, a column of those, or row labels.")
    if isinstance(subset, slice):
        subset = frame.loc[subset].index.unique()
    if isinstance(subset, str) or pd.api.types.infer_dtype(subset) == "boolean":
        values = column(frame, subset, "subset")
        if pd.api.types.infer_dtype(values) != "boolean":
            raise ValueError(f"The subset column {subset!r} must hold True and False.")
        return values.to_numpy(dtype=bool, na_value=False)
    labels = pd.Index(subset)
    if len(labels) == len(frame) > 2 and labels.isin([0, 1]).all():
        raise ValueError("subset holds 0 and 1, which could be labels. For a mask, .astype(bool).")
    if not (known := labels.isin(frame.index)).all():
        raise ValueError(f"subset names {name_rows(labels, ~known)}, which the data do not have.")
    return frame.index.isin(labels)
