"""The events and the size of each cell: the rows that share a group and all their covariates."""

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import special

from ebglm.core.constants import LEAST_DISPERSION
from ebglm.reduction.rows import HUGE, LazyRows, refuse_groups

_LEVEL = 0.01  # of the test for dispersion; stricter than a fit's, since it refuses


def counts_table(rows: LazyRows, is_binomial: bool, check_dispersion: bool) -> pd.DataFrame:
    """``rows`` have their events in "y" and, unless those are all 1, their sizes in "n"."""
    response, *size = rows.numbers
    frame = rows.frame if size else rows.frame.with_columns(n=nw.lit(1.0))
    y, n = nw.col("y"), nw.col("n")
    faults = _faults(response, size[0] if size else None, is_binomial)
    flags = {f"fault{i}": wrong.cast(nw.Int8) for i, wrong in enumerate(faults.values())}
    sums = rows.collect(
        frame.with_columns(yy=y * y, yn=y * n, nn=n * n, **flags)
        .group_by([*rows.groups.values(), *rows.carried.values()])
        .agg(nw.col("y", "n", "yy", "yn", "nn").sum(), nw.col(*flags).max(), nobs=nw.len())
    )
    for flag, fault in zip(flags, faults, strict=True):
        refuse_groups(sums, sums[flag], fault, "Correct or drop those rows.")
    if check_dispersion:
        _refuse_dispersion(sums, response, is_binomial)
    columns = {response: sums["y"].to_numpy(float).round(), **rows.covariates_in(sums)}
    columns |= {name: sums["n"].to_numpy(float) for name in size}
    return pd.DataFrame(columns | {"nobs": sums["nobs"].to_numpy(np.int64)}, index=sums.index)


def _faults(response: str, size: str | None, is_binomial: bool) -> dict[str, nw.Expr]:
    """What can be wrong with a row, which a sum would hide."""
    y, n = nw.col("y"), nw.col("n")
    faults = {}
    for name, values in [(response, y), (size, n)][: 2 if size else 1]:
        faults[f"{name!r} is negative or infinite"] = (values < 0) | (values >= HUGE)
        if is_binomial or name == response:
            faults[f"{name!r} is fractional"] = (values - values.round()).abs() > 1e-9
    if is_binomial:
        faults[f"{response!r} is above {size or 1!r}"] = y > n
    elif size:
        faults[f"{response!r} is positive but {size!r} is 0"] = (y > 0) & (n == 0)
    return faults


def _refuse_dispersion(sums: pd.DataFrame, response: str, is_binomial: bool) -> None:
    """Compare the rows' squared residuals with their mean given each cell's total."""
    y, n, yy, yn, nn = sums.loc[sums["n"] > 0, ["y", "n", "yy", "yn", "nn"]].to_numpy(float).T
    rate, free = y / n, 1 - nn / n**2
    variance = rate * (1 - rate) * n / np.maximum(n - 1, 1) if is_binomial else rate
    observed = np.sum((yy - 2 * rate * yn + rate**2 * nn)[free > 1e-12])
    expected = np.sum(variance * n * free)
    if expected <= 1e-9 * y.sum() or observed <= LEAST_DISPERSION * expected:
        return
    df = 2 * expected**2 / np.sum(free * variance * (2 * variance * nn + n))
    if special.chdtrc(df, df * (ratio := observed / expected)) < _LEVEL:
        raise ValueError(
            f"Among rows that would be added up, {response!r} has {ratio:.3g} times its family's "
            "variance. The totals would hide that, and give intervals that are too short. Fit the "
            f"raw rows; or pass dispersion=False here, and then fit(dispersion={ratio:.3g})."
        )
