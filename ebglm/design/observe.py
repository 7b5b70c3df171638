"""Newly observed rows, read as a fitted design's own rows were."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.design.columns import check_finite, column, to_numbers
from ebglm.design.frames import as_frame
from ebglm.design.labels import grouping
from ebglm.design.mask import RowMask
from ebglm.design.record import Design


def observe(
    design: Design,
    data: Any,
    *,
    labels: Collection[str] = (),
    optional: Collection[str] = (),
    response: bool = True,
    given: Mapping[str, pd.Series] | None = None,
    covariance: Any = None,
) -> Design:
    """The design of new rows that have the response and the keywords' columns too.

    A keyword's column is found under the name that it had, or else under the keyword. ``labels``
    are the keywords that name groups. Rows with gaps are dropped, unless those are ``optional``.
    ``given`` has the keywords' columns, if the model has found them itself. A design with
    a ``covariance`` needs that of the new rows.
    """
    frame = as_frame(data)
    rows = RowMask(frame.index)
    if (covariance is None) != (design.covariance is None):
        raise ValueError("Give the new rows' covariance= if, and only if, the model was given one.")
    rows.add_covariance(covariance)
    for keyword in [keyword for keyword in design.sources if keyword not in rows.sources]:
        spec = given[keyword] if given else find(design, frame, keyword)
        if keyword in labels:
            rows.add_labels(keyword, grouping(frame, spec, keyword))
        else:
            rows.add_numbers(keyword, column(frame, spec, keyword), optional)
    endog = _response(design, frame) if response else np.zeros(len(frame))
    exog = design.new_exog(frame if design.coding else _columns(design, frame))[0]
    rows.gaps += [(design.endog_name, np.isnan(endog)), ("a covariate", np.isnan(exog.sum(axis=1)))]
    random = [term.on(frame) for term in design.random]
    rows.gaps += [gap for term in random for gap in term.gaps]
    kept = rows.settle("drop")
    check_finite(endog[kept], design.endog_name, rows.index)
    return dataclasses.replace(
        design,
        endog=endog[kept],
        exog=exog[kept],
        index=rows.index,
        numbers=rows.numbers,
        labels=rows.labels,
        sources=rows.sources,
        dropped=rows.dropped,
        frame=frame,
        rows=kept,
        random=tuple(term.take(kept) for term in random),
        covariance=rows.covariance,
    )


def find(design: Design, frame: pd.DataFrame, keyword: str) -> Any:
    """What a keyword stands for in new data: a column, several, or the one number of the fit."""
    names, source = {*frame.columns, *frame.index.names}, design.sources[keyword]
    for name in (source, keyword):
        if name in names:
            return name
    return design.constants.get(keyword, source.split(", ") if ", " in source else source)


def _response(design: Design, frame: pd.DataFrame) -> Floats:
    if design.response is not None:
        return design.response.of(frame)
    values = column(frame, design.endog_name, "the response")
    return to_numbers(values, design.endog_name, frame.index)


def _columns(design: Design, frame: pd.DataFrame) -> pd.DataFrame:
    """For a model made from arrays, its columns by their names. The constant may be left out."""
    frame = frame.rename(columns=str)
    implied = [name for name in ("const", "Intercept") if name not in frame.columns]
    frame = frame.assign(**dict.fromkeys(implied, 1.0))
    columns = {name: column(frame, name, "exog").array for name in design.exog_names}
    return pd.DataFrame(columns, pd.RangeIndex(len(frame)))
