"""The checked arrays of one model, with their labels."""

import dataclasses
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.design.checks import refuse
from ebglm.design.coding import Coding
from ebglm.design.columns import check_finite, column, to_matrix, to_numbers
from ebglm.design.frames import as_frame, from_foreign, is_labelled
from ebglm.design.keywords import Keyword
from ebglm.design.known import SamplingCovariance
from ebglm.design.labels import Labels, grouping
from ebglm.design.random import RandomTerm
from ebglm.design.rank import spanning_coefficients
from ebglm.design.response import Response
from ebglm.design.size import check_new_rows
from ebglm.design.spread import RowSpread, check_weights
from ebglm.storage import reduce_to_record, stored


@stored("design")
@dataclass(frozen=True)
class Design:
    """A model's data: complete, finite rows, in arrays that share no memory with the caller's.

    Attributes
    ----------
    endog, exog : the response (n; zeros for a one-sided formula) and the design (n x p).
    index : the labels of the rows that stayed.
    terms : each term's columns.
    numbers, labels : the extra columns, by keyword. ``sources`` has their names, for messages.
    k_constant : 1 if the columns span a constant.
    dropped : the number of rows lost to missing values.
    labelled : whether the caller gave pandas objects, and so gets them back.
    coding : the formula's coding, if there was a formula.
    frame, rows : the caller's frame and the positions in it that stayed. Neither is saved.
    kept_constant : `constant`, once the rows that it comes from are gone.
    response : how to evaluate the response again, if it is more than a column.
    keywords : where new rows find the extra columns.
    random : the formula's random terms.
    covariance : that of the rows' errors, if it was given. Its diagonal is ``numbers["variance"]``.
    spread : how the rows' own variances differ, if weights or a formula say that they do.
    """

    endog: Floats
    exog: Floats
    index: pd.Index
    endog_name: str
    exog_names: list[str]
    terms: dict[str, list[int]]
    numbers: dict[str, Floats]
    labels: dict[str, Labels]
    sources: dict[str, str]
    k_constant: int
    dropped: int
    labelled: bool
    coding: Coding | None = None
    frame: pd.DataFrame | None = field(default=None, repr=False)
    rows: Ints | slice = field(default_factory=lambda: slice(None), repr=False)
    kept_constant: Floats | None = None
    response: Response | None = None
    keywords: dict[str, Keyword] = field(default_factory=dict)
    random: tuple[RandomTerm, ...] = ()
    covariance: SamplingCovariance | None = None
    spread: RowSpread | None = None

    def _to_record(self) -> dict[str, object]:
        names = [f.name for f in dataclasses.fields(self) if f.name not in ("frame", "rows")]
        return {name: getattr(self, name) for name in names}

    def __reduce__(self) -> tuple[object, ...]:  # so that a pickled model leaves the frame behind
        return reduce_to_record(self)

    def __deepcopy__(self, memo: dict[int, object]) -> "Design":
        return dataclasses.replace(self, endog=self.endog.copy(), exog=self.exog.copy("K"))

    @cached_property
    def constant(self) -> Floats:
        """The coefficients that give 1 in every row; zeros if the columns span no constant."""
        constant = np.zeros(len(self.exog_names))
        if self.kept_constant is not None or not self.k_constant:
            return constant if self.kept_constant is None else self.kept_constant
        exog = self.with_rows().exog
        for j in np.flatnonzero(exog[0] == 1):
            if (exog[:, j] == 1).all():
                constant[j] = 1
                return constant
        return spanning_coefficients(exog)

    @property
    def spread_names(self) -> list[str]:
        return self.spread.names if self.spread else []

    @property
    def typical_weight(self) -> float:
        return self.spread.weight if self.spread else 1.0

    @property
    def spread_logs(self) -> Floats | None:
        """The rows' `RowSpread.logs`, if their own variances differ."""
        return self.spread.logs(self.numbers.get("weights")) if self.spread else None

    def new_spread_logs(self, data: object) -> Floats | None:
        """Those of rows to be predicted. A row that has no weight gets the typical one."""
        if self.spread is None:
            return None
        frame, weights = self.new_frame(data), None
        if "weights" in self.keywords and (spec := self.keywords["weights"].among(frame)):
            weights = to_numbers(column(frame, spec, "weights"), "weights", frame.index)
            check_weights(weights, "weights", frame.index)
        return self.spread.on(frame).logs(weights)

    def without_rows(self) -> "Design":
        """What naming and prediction need, and none of the data."""
        return dataclasses.replace(
            self.take(np.empty(0, dtype=np.intp)),
            kept_constant=self.constant if len(self.endog) else self.kept_constant,
            index=pd.RangeIndex(0),
            labels={},
            random=tuple(term.ungrouped(np.empty((0, len(term.columns)))) for term in self.random),
        )

    def take(self, rows: Ints) -> "Design":
        """The design of some of its rows, coded as the whole is."""
        return dataclasses.replace(
            self,
            endog=self.endog[rows],
            exog=self.exog[rows],
            index=self.index[rows],
            numbers={keyword: values[rows] for keyword, values in self.numbers.items()},
            labels={keyword: labels.take(rows) for keyword, labels in self.labels.items()},
            frame=None,
            rows=slice(None),
            random=tuple(term.take(rows) for term in self.random),
            covariance=self.covariance and self.covariance.take(rows),
            spread=self.spread and self.spread.take(rows),
        )

    def with_rows(self) -> "Design":
        """This design, for whatever needs its rows; refused if they were removed."""
        if not len(self.endog):
            raise ValueError("This needs the data, which remove_data() dropped. Fit again.")
        return self

    def source_of(self, spec: Any, keyword: str) -> tuple[pd.DataFrame, Ints | slice]:
        """The frame in which to find a column asked for after the fit, and its rows that stayed."""
        index, frame = self.with_rows().index, self.frame
        if isinstance(spec, str) and frame is None and spec not in index.names:
            raise ValueError(
                f"{keyword}={spec!r} names a column, and this model has no frame: it was made from "
                "arrays, or was pickled. Pass the column itself."
            )
        if frame is None or (np.ndim(spec) == 1 and len(spec) == len(index) != len(frame)):
            return pd.DataFrame(index=index), slice(None)
        return frame, self.rows

    def grouping(self, spec: Any, keyword: str) -> Labels:
        """A grouping asked for after the design was made, for the rows that stayed."""
        frame, rows = self.source_of(spec, keyword)
        labels = grouping(frame, spec, keyword).take(rows)
        remedy = "Label those rows or drop them."
        refuse(labels.codes < 0, self.index, f"{keyword} is missing", remedy)
        return labels

    def new_exog(self, data: Any, transform: bool = True) -> tuple[Floats, pd.Index | None]:
        """The design of new rows, NaN where they have gaps, and their labels if they have any."""
        width = len(self.exog_names)
        if self.coding is not None and transform:
            return self.coding.new_matrix(self.new_frame(data), width)
        if isinstance(data, pd.Series):
            data = data.to_frame() if width == 1 else data.to_frame().T
        index, data = data.index.copy() if is_labelled(data) else None, from_foreign(data)
        if isinstance(data, pd.DataFrame):
            data = self._own_columns(data.rename(columns=str))
        if np.ndim(data) < 2:
            data = np.reshape(data, (-1, 1) if width == 1 else (1, -1))
        if np.shape(data)[1] != width:
            raise ValueError(
                f"The new exog has {np.shape(data)[1]} columns and the model has {width}: "
                f"{self.exog_names[:10]}."
            )
        check_new_rows(len(data), width)
        rows = pd.RangeIndex(len(data)) if index is None else index
        matrix = to_matrix(data, self.exog_names, rows)
        check_finite(matrix, "exog", rows)
        return matrix, index

    def new_random(self, data: object) -> tuple[RandomTerm, ...]:
        """The random terms of rows to be predicted, which need not name their groups.

        ``term.groups.among(fitted_term.groups.levels)`` finds the groups that the fit knows.
        """
        frame = self.new_frame(data)
        return tuple(term.on(frame, grouped=False) for term in self.random)

    def new_frame(self, data: object) -> pd.DataFrame:
        """New rows as a frame. A Series is one row or one column, and a dict may be one row."""
        if isinstance(data, pd.Series):
            codings = filter(None, [self.coding, *(term.coding for term in self.random)])
            used = {name for c in codings for names in c.variables.values() for name in names}
            used |= {text for term in self.random for text, _ in term.by}
            is_row = str(data.name) not in used or any(name in data.index for name in used)
            return data.to_frame().T.infer_objects() if is_row else data.to_frame()
        if isinstance(data, dict) and all(np.ndim(v) == 0 for v in data.values()):
            return pd.DataFrame(data, index=[0])
        return as_frame(data)

    def _own_columns(self, data: pd.DataFrame) -> pd.DataFrame:
        """A frame's columns in the design's order, unless it has none of the design's names."""
        made_up = all(name == "const" or re.fullmatch(r"x\d+", name) for name in self.exog_names)
        absent = [name for name in self.exog_names if name not in data.columns]
        if not absent:
            return data[self.exog_names]
        if len(absent) < len(self.exog_names) and (self.labelled or not made_up):
            raise ValueError(f"The new data lack the columns {absent}.")
        return data
