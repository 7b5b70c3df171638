"""Raw rows reduced to one row a group, inside whichever engine holds them."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from ebglm.core.variances.replicates import Replicates
from ebglm.design import Labels, as_frame, to_labels
from ebglm.design.checks import refuse
from ebglm.design.columns import unknown_column
from ebglm.design.mask import subset_mask
from ebglm.exceptions import check_choice

# Responses are clipped here, so that no engine overflows, and any that reach it are refused.
_HUGE = 1e145


def summarize_groups(
    data: Any,
    *,
    response: str,
    groups: str | Sequence[str],
    covariates: str | Sequence[str] = (),
    subset: Any = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Reduce raw rows to the table that ``EBVarianceWLS.from_summary`` takes.

    The work runs in the frame's own engine, in two passes, and only one row a group is brought
    into memory.

    Parameters
    ----------
    data : frame
        A pandas, Polars (eager or lazy), Arrow or Dask frame, or a DuckDB relation.
    response : str
        The column to summarise.
    groups : str or list of str
        The column of group labels, or several whose combinations are the groups.
    covariates : str or list of str, optional
        Columns to carry along for the formula. Each must be constant within every group.
    subset : str or array_like, optional
        The rows to use: a boolean column's name or, unless the frame is lazy, a mask or labels.
    missing : {"drop", "raise"}
        What to do about a row whose response, group or covariate is missing, NaN or blank.

    Returns
    -------
    DataFrame
        A pandas frame sorted by its index, the group label. It holds the mean under the
        response's name, the covariates, ``nobs`` and the sample ``variance``. The variance is NaN
        for a group of one row, and exactly 0 for a group whose rows are tied.

    Examples
    --------
    >>> import ebglm
    >>> gear = ebglm.datasets.load("gear")
    >>> table = ebglm.summarize_groups(gear, response="diameter", groups="batch")
    >>> table.loc[1].round(6).to_dict()
    {'diameter': 0.998, 'nobs': 10.0, 'variance': 1.9e-05}
    """
    check_choice("missing", missing, ("drop", "raise"))
    groups, covariates = _names(groups, "groups"), _names(covariates, "covariates")
    if not isinstance(response, str) or not groups or response in groups + covariates:
        raise ValueError("response must name one column, and groups at least one other.")
    for name in {response, *covariates} & {"nobs", "variance"}:
        raise ValueError(f"The summary has a column {name!r} of its own. Rename yours.")
    # Working names cannot clash with the user's, whatever an engine does with case or dots.
    alias = {name: f"c{i}" for i, name in enumerate(dict.fromkeys(groups + covariates))}
    keys = [alias[name] for name in groups]
    carried = {name: alias[name] for name in covariates if name not in groups}
    rows, factors = _factors_as_text(_select(data, {response: "y", **alias}, subset))
    rows = _with_float_response(rows, response)
    if missing == "raise":
        _refuse_gaps(rows, {response: "y", **alias})
    rows = rows.filter(~_is_gap(rows, name, name not in keys) for name in ["y", *alias.values()])
    sums = _collect(_sums(rows, keys, [*carried.values()]), factors)

    codes = np.array([to_labels(sums[alias[name]], name).codes for name in groups])
    order = np.lexsort(codes[::-1])
    order = order[(codes[:, order] >= 0).all(axis=0)]
    sums = sums.iloc[order].set_index(keys, drop=False).rename_axis(groups)
    each = Labels(np.arange(len(sums)), sums.index)
    twins = (np.diff(codes[:, order], axis=1, append=-1) == 0).all(axis=0)
    refuse(twins, each, "Unicode spells the label in two ways", "Normalise labels to NFC.")
    if sums.empty:
        raise ValueError(f"No row has a value in every one of {[response, *alias]}.")
    infinite = ((sums["low"] <= -_HUGE) | (sums["high"] >= _HUGE)).to_numpy(bool)
    fault = f"{response!r} is infinite, or too large to square,"
    refuse(infinite, each, fault, "Correct or drop those rows.")
    for name, working in carried.items():
        remedy = "A group has one value here. Add it to groups, leave it out, or fit the raw rows."
        refuse(sums[f"{working}_varies"].to_numpy(bool), each, f"{name!r} varies", remedy)
    mean, variance = _moments(sums)
    columns = {response: mean, **{name: sums[alias[name]].array for name in covariates}}
    nobs = sums["nobs"].to_numpy(np.int64)
    return pd.DataFrame({**columns, "nobs": nobs, "variance": variance}, index=sums.index)


def _names(names: Any, keyword: str) -> list[str]:
    listed = list(names) if isinstance(names, list | tuple | pd.Index) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise ValueError(f"{keyword} must be a column's name or a list of names.")
    return list(dict.fromkeys(listed))


def _select(data: Any, alias: dict[str, str], subset: Any) -> nw.LazyFrame[Any]:
    """The subset's rows of the needed columns, under their working names."""
    if isinstance(data, Mapping):
        data = as_frame(data)
    if isinstance(data, pd.DataFrame):
        subset = subset_mask(data, subset)
        levels = [name for name in alias if name in data.index.names and name not in data.columns]
        data = data.reset_index(levels) if levels else data
    frame = nw.from_native(data, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise ValueError(
            "data must be a pandas, Polars, Arrow or Dask frame or a DuckDB relation; got "
            f"{type(data).__name__}. Open a file with one of those libraries first."
        )
    schema = frame.collect_schema()
    needed = {subset: "wanted", **alias} if isinstance(subset, str) else alias
    for name in needed.keys() - schema.keys():
        raise unknown_column(name, pd.DataFrame(columns=schema.names()))
    frame = frame.select(nw.col(name).alias(working) for name, working in needed.items())
    if frame.implementation.is_pandas() or _defeats_arrow(frame):
        frame = nw.from_native(as_frame(frame.to_native()))
    if isinstance(subset, str) and schema[subset] == nw.Boolean:
        return frame.lazy().drop_nulls(needed[subset]).filter(nw.col(needed[subset]))
    if isinstance(subset, str) or (subset is not None and isinstance(frame, nw.LazyFrame)):
        raise ValueError("subset must name a column of True and False, or mask an eager frame.")
    if subset is not None:
        mask: Any = subset_mask(pd.DataFrame(index=range(len(frame))), subset)
        frame = frame[np.flatnonzero(mask)]
    return frame.lazy()


def _defeats_arrow(frame: Any) -> bool:
    """Arrow can neither take rows of string views nor keep a dictionary's order through a join."""
    kinds = map(str, frame.to_native().schema.types) if frame.implementation.is_pyarrow() else ()
    return any(kind.startswith(("string_view", "dictionary")) for kind in kinds)


def _factors_as_text(rows: nw.LazyFrame[Any]) -> tuple[nw.LazyFrame[Any], dict[str, pd.Index]]:
    """Decode categorical columns, noting their order of levels, which sets a formula's baseline.

    Of the engines, only pandas can both join on such columns and return them intact.
    """
    if rows.implementation.is_pandas():
        return rows, {}
    schema = rows.collect_schema()
    coded = [name for name, kind in schema.items() if kind in (nw.Categorical, nw.Enum)]
    if rows.implementation.is_dask():
        known = rows.to_native().categorize(coded, index=False)
        rows, factors = nw.from_native(known), {name: known[name].cat.categories for name in coded}
    else:
        factors = {
            name: pd.Index(kind.categories)
            for name, kind in schema.items()
            if isinstance(kind, nw.Enum)
        }
    return rows.with_columns(nw.col(name).cast(nw.String) for name in coded), factors


def _with_float_response(rows: nw.LazyFrame[Any], response: str) -> nw.LazyFrame[Any]:
    kind = rows.collect_schema()["y"]
    if kind.is_numeric() or kind in (nw.Boolean, nw.Object):
        with contextlib.suppress(TypeError, ValueError):
            return rows.with_columns(nw.col("y").cast(nw.Float64))
    raise ValueError(f"{response!r} must hold numbers, but its type is {kind}. Convert it first.")


def _is_gap(rows: nw.LazyFrame[Any], name: str, blanks: bool) -> nw.Expr:
    """Null, NaN or, if asked for, blank. Blank group labels are cheaper to drop from the sums."""
    kind, values = rows.collect_schema()[name], nw.col(name)
    if kind.is_float():
        return values.is_null() | values.is_nan()
    if blanks and kind in (nw.String, nw.Categorical, nw.Enum):
        return values.is_null() | (values.cast(nw.String).str.strip_chars() == "")
    return values.is_null()


def _refuse_gaps(rows: nw.LazyFrame[Any], alias: dict[str, str]) -> None:
    gaps = {name: _is_gap(rows, name, True).cast(nw.Int64).sum() for name in alias.values()}
    for name, count in zip(alias, _collect(rows.select(**gaps), {}).iloc[0], strict=True):
        if count:
            remedy = 'Fill those in, or leave them out with missing="drop".'
            raise ValueError(f"{name!r} is missing in {int(count):,} of the rows. {remedy}")


def _sums(rows: nw.LazyFrame[Any], keys: list[str], carried: list[str]) -> nw.LazyFrame[Any]:
    """By group, sums about a first estimate of the mean, and whether each covariate varies.

    The engines' own variances are not used: under a large offset some lose every digit.
    """
    rows = rows.with_columns(nw.col("y").clip(-_HUGE, _HUGE))
    anchors = rows.group_by(keys + carried).agg(center=nw.col("y").mean())
    if carried:
        anchors = anchors.unique(keys, keep="any")
    varies = {
        f"{name}_varies": (nw.col(name) != nw.col(f"{name}_row")).cast(nw.Int8) for name in carried
    }
    deviation = nw.col("y") - nw.col("center")
    return (
        rows.rename({name: f"{name}_row" for name in carried})
        .join(anchors, on=keys)
        .with_columns(first=deviation, second=deviation * deviation, **varies)
        .group_by(keys + carried)
        .agg(
            nw.col("first", "second").sum(),
            nw.col("center", *varies).max(),
            nobs=nw.len(),
            low=nw.col("y").min(),
            high=nw.col("y").max(),
        )
    )


def _collect(sums: nw.LazyFrame[Any], factors: dict[str, pd.Index]) -> pd.DataFrame:
    """Run the query, and give the factors back their levels."""
    options: dict[str, Any] = {}
    if sums.implementation.is_polars():  # left alone, it holds all rows between the two passes
        options = {"comm_subplan_elim": False}
        if flags := getattr(nw.get_native_namespace(sums), "QueryOptFlags", None):  # since 1.30
            options = {"optimizations": flags(**options)}
        options["engine"] = "streaming"
    table = as_frame(sums.collect(**options).to_native())
    for name, levels in factors.items():
        codes = levels.astype(str).get_indexer(table[name])
        if (codes >= 0).all():  # Dask can misreport a Parquet file's levels; the text then stays
            table[name] = pd.Categorical.from_codes(codes, levels)
    return table


def _moments(sums: pd.DataFrame) -> tuple[Any, Any]:
    """Each group's mean and sample variance."""
    n, center, first, second, low, high = (
        sums[["nobs", "center", "first", "second", "low", "high"]].to_numpy(float).T
    )
    squares = np.clip(second - first**2 / n, 0, n * (high - low) ** 2 / 4)  # as the range allows
    groups = Replicates(n, center + first / n, squares)
    return groups.mean, np.where(groups.tied, 0, squares) / np.where(n > 1, n - 1, np.nan)
