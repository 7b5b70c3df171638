"""Newly observed rows, read as a fitted design's own rows were."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ebglm.design.blocks import check_block_order
from ebglm.design.columns import column
from ebglm.design.frames import as_frame
from ebglm.design.mask import RowMask
from ebglm.design.record import Design


def observe(
    design: Design,
    data: object,
    *,
    labels: Collection[str] = (),
    optional: Collection[str] = (),
    response: bool = True,
    given: Mapping[str, object] | None = None,
    covariance: object = None,
) -> Design:
    """The design of new rows that have the response and the keywords' columns too.

    ``labels`` are the keywords that name groups. Rows with gaps are dropped, unless those are
    ``optional``.
    ``given`` has the keywords' columns, if the model has found them itself. A design with
    a ``covariance`` needs that of the new rows.
    """
    frame = as_frame(data)
    rows = RowMask(frame.index)
    if (covariance is None) != (design.covariance is None):
        raise ValueError("Give the new rows' covariance= if, and only if, the model was given one.")
    rows.add_covariance(covariance)
    given = given or {keyword: find(design, frame, keyword) for keyword in design.keywords}
    rows.add_keywords(frame, given, labels, optional)
    if design.response is not None:
        design.response.read_new(frame, rows)
    elif response:
        rows.add_numbers("y", column(frame, design.endog_name, "the response"), ())
    exog = design.new_exog(frame if design.coding else _columns(design, frame))[0]
    rows.gaps.append(("a covariate", np.isnan(exog.sum(axis=1))))
    random = [term.on(frame) for term in design.random]
    rows.gaps += [gap for term in random for gap in term.gaps]
    if spread := design.spread and design.spread.on(frame):
        rows.gaps.append(("a covariate of spread=", np.isnan(spread.exog.sum(axis=1))))
    check_block_order(covariance, [term.groups for term in random])
    kept = rows.settle("drop")
    terms = tuple(term.take(kept) for term in random)
    design = replace(design, spread=spread and spread.take(kept))
    return replace(design, **rows.fields(kept), exog=exog[kept], frame=frame, random=terms)


def find(design: Design, frame: pd.DataFrame, keyword: str) -> str | list[str] | float:
    """What a keyword stands for in new data: a column, several, or the one number of the fit."""
    return design.keywords[keyword].require(keyword, frame)


def _columns(design: Design, frame: pd.DataFrame) -> pd.DataFrame:
    """For a model made from arrays, its columns by their names. The constant may be left out."""
    frame = frame.rename(columns=str)
    implied = [name for name in ("const", "Intercept") if name not in frame.columns]
    frame = frame.assign(**dict.fromkeys(implied, 1.0))
    columns = {name: column(frame, name, "exog").array for name in design.exog_names}
    return pd.DataFrame(columns, pd.RangeIndex(len(frame)))
