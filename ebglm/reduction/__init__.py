"""Raw rows reduced to a small table, inside whichever engine holds them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from narwhals.typing import IntoLazyFrame

from ebglm.design import Column, Frame
from ebglm.exceptions import check_choice
from ebglm.reduction.counts import counts_table
from ebglm.reduction.moments import moments_table
from ebglm.reduction.rows import LazyRows


def summarize_groups(
    data: "Frame | IntoLazyFrame",
    *,
    response: str,
    groups: str | Sequence[str],
    covariates: str | Sequence[str] = (),
    family: str | None = None,
    trials: str | None = None,
    exposure: str | None = None,
    dispersion: bool = True,
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Reduce raw rows to the table that ``EBVarianceWLS.from_summary`` or `EBGLM` takes.

    The work runs in the frame's own engine, and only the table is brought into memory.

    Parameters
    ----------
    data : frame
        A pandas, Polars (eager or lazy), Arrow or Dask frame, or a DuckDB relation. All but pandas
        need pyarrow, and Dask needs narwhals-dask.
    response : str
        The column to summarise.
    groups : str or list of str
        The column of group labels, or several whose combinations are the groups.
    covariates : str or list of str, optional
        Columns to carry along for the formula. Without a ``family``, each must be constant within
        every group. List only those that you will use, since a gap in any drops its row.
    family : {"binomial", "poisson"}, optional
        The response is counts, or 0 and 1. Rows that share a group and covariates are added up.
    trials, exposure : str, optional
        With a ``family``, the column of each row's size, if that is not 1. Give the model the same.
    dispersion : bool
        Whether to refuse counts that clearly vary more than their family allows (p < 0.01), which
        sums would hide. The message gives the ratio to pass to ``fit(dispersion=)``.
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
        With a ``family`` it holds the sums of the response and of any sizes, the covariates and
        ``nobs``, which is the size if the rows had none. A group may then have several rows.

    Notes
    -----
    Without a ``family`` the rows are read twice, so a lazy query must give the same rows both
    times. The formula then sees one row a group: transform the response before you summarise it,
    and expect ``center(x)`` or a spline's knots to weight the groups equally.

    Examples
    --------
    >>> import ebglm
    >>> gear = ebglm.datasets.load("gear")
    >>> table = ebglm.summarize_groups(gear, response="diameter", groups="batch")
    >>> table.loc[1].round(6).to_dict()
    {'diameter': 0.998, 'nobs': 10.0, 'variance': 1.9e-05}
    """
    check_choice("missing", missing, ("drop", "raise"))
    check_choice("family", family, (None, "binomial", "poisson"))
    groups, covariates = _names(groups, "groups"), _names(covariates, "covariates")
    if not isinstance(response, str) or not groups or response in groups + covariates:
        raise ValueError("response must name one column, and groups at least one other.")
    numbers = {response: "y"}
    for keyword, size, own in [("trials", trials, "binomial"), ("exposure", exposure, "poisson")]:
        if size is not None and family != own:
            raise ValueError(f'{keyword}= needs family="{own}".')
        if size is not None:
            if not isinstance(size, str) or size in [response, *groups, *covariates]:
                raise ValueError(f"{keyword} must name a column that has no other role.")
            numbers[size] = "n"
    for name in {*numbers, *covariates} & ({"nobs"} if family else {"nobs", "variance"}):
        raise ValueError(f"The summary has a column {name!r} of its own. Rename yours.")
    rows = LazyRows.read(data, numbers, groups, covariates, subset, missing)
    return counts_table(rows, family == "binomial", dispersion) if family else moments_table(rows)


def _names(names: Any, keyword: str) -> list[str]:
    listed = list(names) if isinstance(names, list | tuple | pd.Index) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise ValueError(f"{keyword} must be a column's name or a list of names.")
    return list(dict.fromkeys(listed))
