"""Growth rates from frames of cumulative counts."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.core.borrowing import toward_own
from ebglm.core.variances.guard import read_switch
from ebglm.design import Column, Frame, Labels, as_frame, column, to_numbers
from ebglm.design.checks import check_counts, numbers, refuse
from ebglm.design.mask import RowMask, subset_mask
from ebglm.effects.poisson import Cells, growth_rates, make_cells, secant_variances, shared_rates
from ebglm.effects.scales import count_scales
from ebglm.effects.units import constant_columns, find_groups, group_values, unit_frame

_YEAR = pd.Timedelta(days=365.25)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")  # not 2001-02, which may be a month or a season


def _times(frame: pd.DataFrame, time: Column) -> pd.Series:
    """Numbers as they are; dates, periods and durations in years."""
    series = column(frame, time, "time")
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object).infer_objects()
    kind = infer_dtype(series, skipna=True)
    if kind == "string" and not all(map(_ISO_DATE.match, series.dropna().unique())):
        try:
            to_numbers(series, series.name, frame.index)
        except ValueError as error:
            raise ValueError(f"{error} If they are dates, use pd.to_datetime.") from None
    if kind == "period":
        series = series.infer_objects().dt.end_time
    elif kind == "string":
        dates = pd.to_datetime(series, format="ISO8601", utc=True, errors="coerce")
        wrong = (dates.isna() & series.notna()).to_numpy()
        refuse(wrong, frame.index, f"{series.name!r} is not a date", "Correct those rows.")
        series = dates
    elif kind.startswith("date"):
        series = pd.to_datetime(series, utc=True)
    elif kind.startswith("timedelta"):
        series = pd.to_timedelta(series)
    else:
        return series
    return (series - series.min()) / _YEAR


def _read_cells(
    frame: pd.DataFrame, time: Column, cumulative: Column, groups: Any, subset: object, missing: str
) -> tuple[Cells, Labels]:
    """A row with a gap is left out, which joins the cells on either side of it."""
    rows, wanted = RowMask(frame.index), subset_mask(frame, subset)
    labels = find_groups(frame, groups, wanted)
    rows.add_numbers("time", _times(frame, time), ())
    rows.add_numbers("cumulative", column(frame, cumulative, "cumulative"), ())
    rows.add_labels("groups", labels)
    codes = labels.codes[rows.settle(missing, wanted)]
    (times, counts), (time_name, name, _) = rows.numbers.values(), rows.sources.values()
    step = np.diff(codes)
    if not ((step > 0) | ((step == 0) & (np.diff(times) > 0))).all():
        order = np.lexsort((times, codes))
        codes, times, counts = codes[order], times[order], counts[order]
    units = Labels(codes, labels.levels)
    cells = make_cells(codes, times, check_counts(counts, name, units), len(labels.levels))
    repeated = (cells.width == 0) & (np.diff(codes, prepend=-1) == 0)
    refuse(repeated, units, f"{time_name!r} repeats", "Keep one row for each group and time.")
    remedy = "Correct the counts, or take each group's cumsum() if they are new cases."
    refuse(cells.counts < 0, units, f"The cumulative count {name!r} falls", remedy)
    return cells, labels


def _second_stage_variances(cells: Cells, rate: Floats, own: Floats) -> Floats:
    """Variances that leave the mean of the rates unbiased. A lone series keeps its own."""
    if np.count_nonzero(~np.isnan(rate)) < 2:
        return own
    found = rate[np.isfinite(rate)]
    common = np.median(found) if len(found) else np.nan
    secant = secant_variances(cells, rate, common)
    return toward_own(secant, own, (rate - common) / np.sqrt(secant), len(found) or 1)


def _rate_columns(
    rate: Floats, variance: Floats, own: Floats, chi2: Floats, df: Ints, scale: Floats, forced: bool
) -> dict[str, Floats | Ints]:
    """``raw_se`` is the textbook's, which is scaled only if that was asked for."""
    return {
        "estimate": rate,
        "se": np.sqrt(variance * scale),
        "raw_se": np.sqrt(own * scale if forced else own),
        "doubling_time": np.log(2) / np.where(rate > 0, rate, np.nan),
        "pearson_chi2": chi2,
        "df_resid": df,
        "fit_pvalue": np.where(df > 0, special.chdtrc(np.maximum(df, 1), chi2), np.nan),
    }


def exponential_growth(
    data: Frame,
    *,
    time: Column,
    cumulative: Column,
    groups: Column | None = None,
    overdispersion: bool | str = "auto",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """The growth rate of each group's cases, which arise at the rate ``a * exp(beta * t)``.

    The model needs growth: a series with no new cases after its first time has no rate, and nor has
    one whose cases all fall in its last interval. For counts that may level off or decline, fit the
    new cases with `group_coefficients` and the Poisson family. Pass all the groups in one call,
    since ``se`` draws on the others.

    Parameters
    ----------
    $series $overdispersion $subset $missing

    Returns
    -------
    DataFrame
        By group: the rate ``estimate``, ``se`` (for the second stage), ``raw_se`` (from the group
        alone, at its own rate), ``doubling_time``, the test of fit (``pearson_chi2``,
        ``df_resid``, ``fit_pvalue``), ``reason`` (empty unless there is no estimate), then the
        data's columns that are constant within each group.

    References
    ----------
    $Mariotto

    Examples
    --------
    >>> import ebglm
    >>> cases = ebglm.datasets.load("aids_cases")
    >>> rates = ebglm.exponential_growth(
    ...     cases, time="t_years", cumulative="cumulative_cases", groups="country"
    ... )
    >>> rates.loc["France", ["estimate", "raw_se", "doubling_time"]].astype(float).round(3).tolist()
    [0.851, 0.017, 0.815]
    """
    frame, overdispersion = as_frame(data), read_switch("overdispersion", overdispersion)
    cells, labels = _read_cells(frame, time, cumulative, groups, subset, missing)
    rate, own, chi2 = growth_rates(cells)
    variance = _second_stage_variances(cells, rate, own)
    nobs = np.bincount(cells.codes, minlength=cells.series)
    faults = {
        "too few rows": nobs < 2,
        "no cases": cells.totals == 0,
        "no root: no new cases after the first time": cells.sum(cells.counts * cells.width) == 0,
        "no root: no cases before the last interval": np.isnan(rate),
    }
    df = np.maximum(nobs - 2, 0)
    scale, note = count_scales(rate, chi2, df, overdispersion)
    columns = _rate_columns(rate, variance, own, chi2, df, scale, overdispersion is True)
    return unit_frame(columns, faults, constant_columns(frame, labels), "group", note)


def subpopulation_growth(
    data: Frame,
    *,
    time: Column,
    cumulative: Column,
    share: Column,
    groups: Column | None = None,
    overdispersion: bool | str = "auto",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """The growth rates of a subpopulation and of the rest, both common to all groups.

    Only totals are counted over time. The two rates are told apart mainly by the groups' different
    shares, so their difference is one between groups and need not hold within any.

    One series alone seldom determines two rates, and the result is then NaN with that reason.

    Parameters
    ----------
    $series
    share : str or array_like
        The subpopulation's part of each group's cases at its last time, from 0 to 1.
    $overdispersion
        True widens ``raw_se`` too.
    $subset $missing

    Returns
    -------
    DataFrame
        The rows ``"rest"``, ``"subpopulation"`` and ``"difference"`` (the second less the first),
        with the columns of `exponential_growth`. The test of fit is for the whole model,
        and ``se`` differs from ``raw_se`` only by the allowance for overdispersion.

    References
    ----------
    $Mariotto

    Examples
    --------
    >>> import ebglm
    >>> cases = ebglm.datasets.load("aids_cases")
    >>> cases["share"] = cases["country"].map(ebglm.datasets.load("aids")["ivdu"]) / 100
    >>> series = {"time": "t_years", "cumulative": "cumulative_cases", "groups": "country"}
    >>> two = ebglm.subpopulation_growth(cases, **series, share="share")
    >>> two["doubling_time"].iloc[:2].round(1).to_dict()
    {'rest': 1.0, 'subpopulation': 0.5}
    """
    frame, overdispersion = as_frame(data), read_switch("overdispersion", overdispersion)
    cells, labels = _read_cells(frame, time, cumulative, groups, subset, missing)
    values, name = numbers(frame, share, "share")
    by_group, differs = group_values(pd.Series(values), labels)
    refuse(differs, labels, f"{name!r} varies", "Give each group's share at its last time.")
    shares, each = np.asarray(by_group), Labels(np.arange(cells.series), labels.levels)
    refuse(np.isnan(shares), each, f"{name!r} is missing", "Give a share, or drop the group.")
    outside = (shares < 0) | (shares > 1)
    refuse(outside, each, f"{name!r} is outside 0 to 1", "Divide percentages by 100.")
    used = (cells.totals > 0) & (cells.sum(cells.width) > 0)
    found = None if (shares[used] == 0.5).all() else shared_rates(cells, shares)
    rates, covariance, chi2 = found or (np.full(2, np.nan), np.full((2, 2), np.nan), np.nan)
    rows = np.array([[1, 0], [0, 1], [-1, 1]])
    df = np.full(3, max(int(cells.sum(cells.width > 0)[used].sum()) - 2, 0))
    variance = (rows @ covariance * rows).sum(axis=1)
    fits, forced = np.full(3, chi2), overdispersion is True
    scale, _ = count_scales(rates[:1], fits[:1], df[:1], overdispersion)
    columns = _rate_columns(rows @ rates, variance, variance, fits, df, scale, forced)
    columns["doubling_time"][2] = np.nan
    faults = {"the data do not determine two positive rates": np.full(3, found is None)}
    return unit_frame(columns, faults, pd.DataFrame(index=["rest", "subpopulation", "difference"]))
