"""Each area's weighted mean from a survey's rows, ready for the second stage."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.variances.guard import read_switch
from ebglm.design import Column, Frame, Labels, as_frame, column
from ebglm.design.checks import refuse
from ebglm.design.mask import RowMask, subset_mask
from ebglm.effects.scales import free_scales
from ebglm.effects.units import constant_columns, find_groups, unit_frame
from ebglm.inference.areas import natural_range


def survey_means(
    data: Frame,
    *,
    outcome: Column,
    groups: Column,
    weights: Column = 1,
    clusters: Column | None = None,
    strata: Column | None = None,
    own_spread: bool | str = "auto",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """The direct estimate of each area's mean or proportion, under a survey's weights.

    The spread within each area is moderated as in `group_coefficients`, so an area with one
    row, or with no spread, still gets an ``se``.

    Finite populations are ignored, which errs on the wide side. Join the table to a register of all
    the areas, fit it with `EBNormalRegression`, and call ``area_estimates``.

    Parameters
    ----------
    $data
    outcome : str or array_like
        Numbers or booleans.
    groups : str, list of str or array_like
        The area of each row.
    weights : str or array_like, optional
        How many of the population each row stands for.
    clusters : str, list of str or array_like, optional
        The households or districts in which rows were drawn together.
    strata : str, list of str or array_like, optional
        The parts of the population that were sampled apart. They may lie within the areas, hold
        several or cut across them. Clusters are numbered within them. By default each area is one.
    $own_spread $subset $missing

    Returns
    -------
    DataFrame
        By area: ``estimate``, ``se``, ``raw_se`` (the linearised one, for sampling with
        replacement), ``nobs``, ``design_df`` (the area's clusters less its strata), ``reason``,
        then the columns that are constant within each area. If no outcome is negative there is a
        column ``range_min`` of 0, and for a yes/no outcome a ``range_max`` of 1.

    Notes
    -----
    The second stage knows a survey's errors by ``design_df``, and its ``area_estimates`` stay
    within the range. Drop or change those columns if they do not apply.

    With ``strata``, ``raw_se`` is that of ``svyby(svymean)`` in R's survey package, under
    ``nest=TRUE`` and ``survey.lonely.psu="adjust"``. Rows that are left out are no part of the
    design.

    References
    ----------
    Binder (1983), International Statistical Review 51, 279-292.

    Examples
    --------
    >>> import ebglm
    >>> survey = ebglm.datasets.load("households")
    >>> direct = ebglm.survey_means(survey, outcome="income", groups="district", weights="weight")
    >>> direct.loc["D01", ["estimate", "raw_se"]].astype(float).round(1).tolist()
    [34.9, 2.8]
    """
    frame, own_spread = as_frame(data), read_switch("own_spread", own_spread)
    wanted, rows = subset_mask(frame, subset), RowMask(frame.index)
    areas = find_groups(frame, groups, wanted)
    rows.add_numbers("outcome", column(frame, outcome, "outcome"), ())
    rows.add_numbers("weights", column(frame, weights, "weights"), ())
    labels = {"groups": groups, "clusters": clusters, "strata": strata}
    rows.add_keywords(frame, labels, labels, ())
    kept = Labels(areas.codes[rows.settle(missing, wanted)], areas.levels)
    weight, count = rows.numbers["weights"], len(areas.levels)
    refuse(weight < 0, kept, f"{rows.sources['weights']!r} is negative", "Correct those rows.")
    used = weight > 0
    codes, values, weight = kept.codes[used], rows.numbers["outcome"][used], weight[used]
    nobs = np.bincount(codes, minlength=count)
    named = {keyword: given.codes[used] for keyword, given in rows.labels.items()}
    draws = _draws(codes, values, weight, named.get("strata", codes), named.get("clusters"))

    means = _weighted_means(draws, count)
    scale, note = free_scales(means.estimate, means.factor, means.spread, means.df, own_spread)
    faults = {"no rows": nobs == 0, "no area has rows that differ": np.isnan(scale)}
    errors = {"se": np.sqrt(means.factor * scale), "raw_se": np.sqrt(means.raw_variance)}
    columns = {"estimate": means.estimate, **errors, "nobs": nobs, "design_df": means.design_df}
    ends = zip(("range_min", "range_max"), natural_range(values), strict=True)
    columns |= {name: np.full(count, end) for name, end in ends if np.isfinite(end)}
    return unit_frame(columns, faults, constant_columns(frame, areas), "group", note)


class _Draws(NamedTuple):
    """For each cluster's part in each area: its mean, its weight, and its stratum's clusters."""

    area: Ints
    stratum: Ints
    value: Floats
    weight: Floats
    stratum_size: Ints


def _pairs(outer: Ints, inner: Ints) -> tuple[Ints, Ints]:
    """Number the distinct pairs of two codes: each row's pair, and a row of each pair."""
    pairs, distinct = pd.factorize(outer * (inner.max(initial=0) + 1) + inner)
    rows = np.empty(len(distinct), np.intp)
    rows[pairs] = np.arange(len(pairs))
    return pairs, rows


def _draws(
    area: Ints, value: Floats, weight: Floats, stratum: Ints, cluster: Ints | None
) -> _Draws:
    if cluster is None:
        return _Draws(area, stratum, value, weight, np.bincount(stratum)[stratum])
    cluster, rows = _pairs(stratum, cluster)
    sizes = np.bincount(stratum[rows])
    parts, rows = _pairs(area, cluster)
    total = np.bincount(parts, weight).astype(float)
    mean = np.bincount(parts, weight * value) / total
    return _Draws(area[rows], stratum[rows], mean, total, sizes[stratum[rows]])


class _Means(NamedTuple):
    """By area: the mean with its linearised variance, and the variance of one draw with its df.

    ``factor`` leads from the second variance to the mean's. It is one over Kish's effective size.
    """

    estimate: Floats
    raw_variance: Floats
    design_df: Floats
    spread: Floats
    df: Floats
    factor: Floats


def _weighted_means(draws: _Draws, count: int) -> _Means:
    area = draws.area
    cell, rows = _pairs(area, draws.stratum)  # an area's part of a stratum
    owner, size = area[rows], draws.stratum_size[rows]
    # A stratum of one cluster has no mean to spare, and is measured from the area's.
    centring, correction = (size > 1) / size, size / np.maximum(size - 1, 1)

    def by_area(terms: Floats | None, codes: Ints = area) -> Floats:
        return np.bincount(codes, terms, count).astype(float)

    def by_cell(terms: Floats | None) -> Floats:
        return np.bincount(cell, terms).astype(float)

    def within_strata(squares: Floats, squared_totals: Floats) -> Floats:
        terms = correction * (by_cell(squares) - centring * squared_totals)
        return by_area(np.where(terms > 1e-12 * by_cell(squares), terms, 0), owner)

    number, share = by_area(None), draws.weight / by_area(draws.weight)[area]
    mean = np.where(number > 0, by_area(share * draws.value), np.nan)
    # Measured from one of the area's own values, so that tied rows leave exactly no spread.
    origin = np.zeros(count)
    origin[area] = draws.value
    resid = draws.value - origin[area]
    score, factor = share * (resid - by_area(share * resid)[area]), by_area(share**2)
    variance = within_strata(score**2, by_cell(score) ** 2)
    # What that would be expected to be, if each draw had a variance of 1.
    whole, squares = by_cell(share), by_cell(share**2)
    expected = within_strata(
        share**2 * (1 - 2 * share + factor[area]),
        squares * (1 - 2 * whole) + factor[owner] * whole**2,
    )
    # A stratum costs an area 1 df if it lies within it, and next to none if it reaches far beyond.
    lost = by_area(centring * by_cell(None) * (1 - by_cell(None) / number[owner]), owner)
    design_df, replicated = np.maximum(number - 1 - lost, 0), (number > 1) & (expected > 1e-12)
    with np.errstate(all="ignore"):
        df = (factor**2 / by_area(share**4) - 1) * design_df / (number - 1)
        spread = np.where(replicated, variance / expected, np.nan)
    df = np.where(replicated, np.maximum(df, 1), 0)
    return _Means(mean, np.where(number > 1, variance, np.nan), design_df, spread, df, factor)
