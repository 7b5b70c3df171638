"""Each area's weighted mean from a survey's rows, ready for the second stage."""

from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.variances.guard import read_switch
from ebglm.design import Labels, as_frame, column
from ebglm.design.checks import refuse
from ebglm.design.mask import RowMask, subset_mask
from ebglm.effects.scales import free_scales
from ebglm.effects.units import constant_columns, find_groups, unit_frame


def survey_means(
    data: Any,
    *,
    outcome: Any,
    groups: Any,
    weights: Any = 1,
    clusters: Any = None,
    own_spread: bool | str = "auto",
    subset: Any = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """The direct estimate of each area's mean or proportion, under a survey's weights.

    The spread within each area is moderated as in :func:`group_coefficients`, so an area with one
    row, or with no spread, still gets an ``se``.

    Parameters
    ----------
    data : DataFrame
        One row a respondent.
    outcome : str or array_like
        Numbers or booleans.
    groups : str, list of str or array_like
        The area of each row.
    weights : str or array_like, optional
        How many of the population each row stands for.
    clusters : str, list of str or array_like, optional
        The households or districts in which rows were drawn together.
    own_spread, subset, missing
        As for :func:`group_coefficients`.

    Returns
    -------
    DataFrame
        By area: ``estimate``, ``se``, ``raw_se`` (the linearised one, for sampling with
        replacement), ``nobs``, ``reason``, then the columns that are constant within each area.
    """
    frame, own_spread = as_frame(data), read_switch("own_spread", own_spread)
    wanted, rows = subset_mask(frame, subset), RowMask(frame.index)
    areas = find_groups(frame, groups, wanted)
    rows.add_numbers("outcome", column(frame, outcome, "outcome"), ())
    rows.add_numbers("weights", column(frame, weights, "weights"), ())
    labels = {"groups": groups, "clusters": clusters}
    rows.add_keywords(frame, labels, labels, ())
    kept = Labels(areas.codes[rows.settle(missing, wanted)], areas.levels)
    weight, count = rows.numbers["weights"], len(areas.levels)
    refuse(weight < 0, kept, f"{rows.sources['weights']!r} is negative", "Correct those rows.")
    used = weight > 0
    codes, values, weight = kept.codes[used], rows.numbers["outcome"][used], weight[used]
    nobs = np.bincount(codes, minlength=count)
    if clusters is not None:
        codes, values, weight = _by_cluster(
            codes, values, weight, rows.labels["clusters"].codes[used]
        )

    estimate, raw_variance, spread, df, factor = _weighted_means(codes, values, weight, count)
    scale, note = free_scales(estimate, factor, spread, df, own_spread)
    faults = {"no rows": nobs == 0, "no area has rows that differ": np.isnan(scale)}
    errors = {"se": np.sqrt(factor * scale), "raw_se": np.sqrt(raw_variance)}
    columns = {"estimate": estimate, **errors, "nobs": nobs}
    return unit_frame(columns, faults, constant_columns(frame, areas), "group", note)


def _by_cluster(
    codes: Ints, values: Floats, weight: Floats, clusters: Ints
) -> tuple[Ints, Floats, Floats]:
    """One row for each cluster in each area, with its mean and its whole weight."""
    width = clusters.max(initial=0) + 1
    cells, keys = pd.factorize(codes * width + clusters)
    total = np.bincount(cells, weight).astype(float)
    return keys // width, np.bincount(cells, weight * values) / total, total


def _weighted_means(
    codes: Ints, values: Floats, weight: Floats, count: int
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Each area's mean and its linearised variance; the variance of one row, with its df; and the
    factor from that to the variance of the mean, which is one over Kish's effective size.
    """

    def total(terms: Any) -> Floats:
        return np.bincount(codes, terms, count).astype(float)

    rows, share = total(None), weight / total(weight)[codes]
    mean = np.where(rows > 0, total(share * values), np.nan)
    # Measured from one of the area's own values, so that tied rows leave exactly no spread.
    origin = np.zeros(count)
    origin[codes] = values
    resid = values - origin[codes]
    resid -= total(share * resid)[codes]
    squares, factor = total((share * resid) ** 2), total(share**2)
    with np.errstate(all="ignore"):
        # What the squares would be expected to add up to, if each row had a variance of 1.
        expected = total(share**2 * (1 - 2 * share + factor[codes]))
        replicated = (rows > 1) & (expected > 1e-12)
        df = np.where(replicated, np.maximum(factor**2 / total(share**4) - 1, 1), 0)
        spread = np.where(replicated, squares / expected, np.nan)
        return mean, np.where(rows > 1, squares * rows / (rows - 1), np.nan), spread, df, factor
