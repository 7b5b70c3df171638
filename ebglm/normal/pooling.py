"""Pooled estimates from some of the studies: by subgroup, and as they accumulate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.core.constants import FEWEST_FOR_TAU2
from ebglm.design import Design, Labels
from ebglm.inference import Transform, critical_value, make_table
from ebglm.inference.summary import p_text
from ebglm.progress import progress

Refit = Callable[[Design], Any]  # fits other rows or columns, under the same choices
MEASURES = ("nobs", "estimate", "std_err", "df", "tau2", "i2", "q")
UNTRANSFORMED = ("nobs", "std_err", "df", "pvalue", "tau2", "i2", "q")


def with_columns(design: Design, exog: Floats, names: list[str]) -> Design:
    """The same rows, under another regression that keeps the constant if there was one."""
    terms = {name: [place] for place, name in enumerate(names)}
    return replace(design, exog=exog, exog_names=names, terms=terms, coding=None)


@dataclass(frozen=True)
class Pooler:
    """The studies of a fit with a constant alone.

    If ``borrows``, a set of studies too small to judge its own tau2 takes that of all of them.
    """

    design: Design
    variance: Floats
    refit: Refit
    known: float | None
    borrows: bool

    def alone(self, rows: Ints) -> dict[str, float]:
        """The `MEASURES` of some studies' own fit."""
        if len(rows) == 1:
            tau2 = self.known or 0.0
            own = self.design.endog[rows[0]], np.sqrt(self.variance[rows[0]] + tau2)
            return dict(zip(MEASURES, (1, *own, np.inf, tau2, 0, 0), strict=True))
        fit = self.refit(with_columns(self.design.take(rows), np.ones((len(rows), 1)), ["mean"]))
        mean = fit.params[0], fit.bse[0], fit.df[0]
        return dict(zip(MEASURES, (len(rows), *mean, fit.tau2, *fit._i2_and_q()), strict=True))

    def together(self, codes: Ints) -> Any:
        """The fit with a mean for each set of studies, and one tau2."""
        sets = np.arange(codes.max() + 1)
        indicators = (codes[:, None] == sets).astype(float)
        return self.refit(with_columns(self.design, indicators, list(map(str, sets))))


def _shared(fit: Any, place: int) -> dict[str, float]:
    mean = {"estimate": fit.params[place], "std_err": fit.bse[place], "df": fit.df[place]}
    return mean | {"tau2": fit.tau2, "i2": np.nan}


def pooled_table(rows: pd.DataFrame, alpha: float, transform: Transform) -> pd.DataFrame:
    """The `MEASURES`, with a test of zero and limits."""
    estimate, std_err, df = rows[["estimate", "std_err", "df"]].to_numpy().T
    half = critical_value(alpha, df) * std_err
    with np.errstate(all="ignore"):
        pvalue = 2 * special.stdtr(df, -np.abs(estimate) / std_err)
    columns = {name: rows[name].to_numpy() for name in MEASURES[:4]}
    columns |= {"pvalue": pvalue, "lower": estimate - half, "upper": estimate + half}
    columns |= {name: rows[name].to_numpy() for name in MEASURES[4:]}
    return make_table(columns, rows.index, transform, UNTRANSFORMED).astype({"nobs": int})


@dataclass(frozen=True, repr=False)
class Subgroups:
    """What ``subgroups`` returns.

    Attributes
    ----------
    statistic, df_num, df_denom, pvalue : float
        The F test that the subgroups' means are equal. With infinite ``df_denom``, ``statistic``
        times ``df_num`` is the usual chi-square.
    membership : Series
        Each study's subgroup.
    """

    statistic: float
    df_num: int
    df_denom: float
    pvalue: float
    membership: pd.Series
    _rows: pd.DataFrame

    def summary_frame(self, alpha: float = 0.05, transform: Transform = None) -> pd.DataFrame:
        """By subgroup: ``nobs``, the pooled ``estimate`` with its test and limits, and more.

        ``tau2`` is the one behind the estimate, and ``i2`` is NaN where that is shared. ``q`` is
        Cochran's within the subgroup.
        """
        return pooled_table(self._rows, alpha, transform)

    def describe(self) -> str:
        """The test, as a line of text."""
        test = f"F({self.df_num}, {self.df_denom:.1f}) = {self.statistic:.2f}"
        if np.isinf(self.df_denom):
            test = f"Q = {self.statistic * self.df_num:.2f} on {self.df_num} df"
        return f"Subgroup differences: {test}, {p_text(self.pvalue)}"

    def __repr__(self) -> str:
        return f"{self.summary_frame().to_string(float_format='{:.4g}'.format)}\n{self.describe()}"


def subgroups(pooler: Pooler, groups: Labels, shared: bool) -> Subgroups:
    """Pool each subgroup, and test their differences."""
    count, sizes = len(groups.levels), np.bincount(groups.codes)
    if count < 2 or (pooler.known is None and sizes.max() < 2):
        raise ValueError(
            f"by puts {len(groups.codes):,} studies in {count:,} subgroups. It needs two or more, "
            "and some with more than one study."
        )
    members = np.split(np.argsort(groups.codes, kind="stable"), np.cumsum(sizes)[:-1])
    rows = [pooler.alone(own) for own in members]
    sharing = np.flatnonzero(shared | (pooler.borrows & (sizes < FEWEST_FOR_TAU2)))
    joint = pooler.together(groups.codes) if sharing.size else None
    for place in sharing.tolist():
        rows[place] |= _shared(joint, place)
    table = pd.DataFrame(rows, groups.levels.copy())
    if joint is not None and (len(sharing) == count):
        found = joint.f_test(np.diff(np.eye(count), axis=0))
        test = float(found.fvalue), count - 1, float(found.df_denom), float(found.pvalue)
    else:
        test = _welch(*table[["estimate", "std_err", "df"]].to_numpy().T)
    membership = pd.Series(groups.levels.to_flat_index()[groups.codes], pooler.design.index.copy())
    return Subgroups(*test, membership, table)


def _welch(estimate: Floats, std_err: Floats, df: Floats) -> tuple[float, int, float, float]:
    """Welch's (1951) test that independent estimates, each on its own df, have one mean."""
    if not std_err.all():
        raise ValueError("A subgroup has a standard error of zero. Use the default cov_type.")
    count, weights = len(estimate), 1 / std_err**2
    between = weights @ (estimate - np.average(estimate, weights=weights)) ** 2
    doubt = np.sum((1 - weights / weights.sum()) ** 2 / df) / (count**2 - 1)
    statistic = between / (count - 1) / (1 + 2 * (count - 2) * doubt)
    if not doubt:
        return statistic, count - 1, np.inf, special.chdtrc(count - 1, between)
    return (
        statistic,
        count - 1,
        1 / (3 * doubt),
        special.fdtrc(count - 1, 1 / (3 * doubt), statistic),
    )


def cumulative(pooler: Pooler, order: Ints) -> pd.DataFrame:
    """The `MEASURES` of the first study, the first two, and so on."""
    rows, total = [], len(order)
    for count in progress(range(1, total + 1), "Adding each study"):
        rows.append(pooler.alone(order[:count]))
        if pooler.borrows and count < min(FEWEST_FOR_TAU2, total):
            later = np.isin(np.arange(total), order[count:]).astype(np.intp)
            lost = {"std_err": np.nan, "tau2": np.nan}
            rows[-1] |= _shared(pooler.together(later), 0) if total > 2 else lost
    return pd.DataFrame(rows, pooler.design.index[order])
