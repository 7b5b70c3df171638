"""Each group's size, mean and variance."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from ebglm.core.variances.replicates import Replicates
from ebglm.reduction.rows import HUGE, LazyRows, refuse_groups


def moments_table(rows: LazyRows) -> pd.DataFrame:
    (response,) = rows.numbers
    sums = rows.collect(_sums(rows.frame, [*rows.groups.values()], [*rows.carried.values()]))
    infinite = (sums["low"] <= -HUGE) | (sums["high"] >= HUGE)
    fault = f"{response!r} is infinite, or too large to square,"
    refuse_groups(sums, infinite, fault, "Correct or drop those rows.")
    for name, working in rows.carried.items():
        remedy = "A group has one value here. Add it to groups, leave it out, or fit the raw rows."
        refuse_groups(sums, sums[f"{working}_varies"], f"{name!r} varies", remedy)
    (mean, variance), nobs = _moments(sums), sums["nobs"].to_numpy(np.int64)
    columns = {response: mean, **rows.covariates_in(sums), "nobs": nobs, "variance": variance}
    return pd.DataFrame(columns, index=sums.index)


def _sums(rows: nw.LazyFrame[Any], keys: list[str], carried: list[str]) -> nw.LazyFrame[Any]:
    """By group, sums about a first estimate of the mean, and whether each covariate varies.

    The engines' own variances are not used: under a large offset some lose every digit.
    """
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


def _moments(sums: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each group's mean and sample variance."""
    n, center, first, second, low, high = (
        sums[["nobs", "center", "first", "second", "low", "high"]].to_numpy(float).T
    )
    squares = np.clip(second - first**2 / n, 0, n * (high - low) ** 2 / 4)  # as the range allows
    groups = Replicates(n, center + first / n, squares)
    return groups.mean, np.where(groups.tied, 0, squares) / np.where(n > 1, n - 1, np.nan)
