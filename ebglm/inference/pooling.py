"""Pooled estimates from some of the studies: by subgroup, and as they accumulate."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.core.constants import FEWEST_FOR_TAU2
from ebglm.core.multilevel.errors import find_blocks
from ebglm.design import Design, Labels
from ebglm.design.rank import check_rank
from ebglm.inference.covariance import critical_value
from ebglm.inference.summary import p_text
from ebglm.inference.tables import make_table, with_limits
from ebglm.inference.transforms import Transform
from ebglm.progress import progress

MEASURES = ("nobs", "estimate", "std_err", "df", "tau2", "i2", "q")
UNTRANSFORMED = ("nobs", "std_err", "df", "pvalue", "tau2", "i2", "q")


def with_columns(design: Design, exog: Floats, names: list[str]) -> Design:
    """The same rows, under a regression that keeps any constant; refused if short of rank."""
    check_rank(exog, names)
    for term in design.random:
        check_rank(term.exog, term.exog_names)
    terms = {name: [place] for place, name in enumerate(names)}
    return replace(design, exog=exog, exog_names=names, terms=terms, coding=None)


def measures_of(fit: Any, place: int) -> dict[str, float]:
    """One coefficient of a fit, and its tau2."""
    mean = {"estimate": fit.params[place], "std_err": fit.bse[place], "df": fit.df[place]}
    return mean | {"tau2": fit.tau2, "i2": np.nan}


@dataclass(frozen=True)
class Pooler:
    """The studies of a fit, whose coefficient at ``place`` is pooled.

    ``refit`` fits other rows or columns, and ``measure`` gives the `MEASURES` of some rows' own
    fit. If ``borrows``, a set of studies too small to judge its variances takes those of all.
    """

    design: Design
    place: int
    refit: Callable[[Design], Any]
    measure: Callable[[Ints, int], dict[str, float]]
    borrows: bool

    @cached_property
    def links(self) -> list[Labels]:
        """The groupings within which rows are dependent, or else the rows themselves."""
        design = self.design
        found = [term.subjects for term in design.random] or list(design.labels.values())
        if design.covariance and not design.covariance.is_diagonal:
            blocks = find_blocks(design.covariance.to_sparse())
            found.append(Labels(blocks, design.index[np.unique(blocks, return_index=True)[1]]))
        return found or [Labels(np.arange(len(design.index)), design.index)]

    def holds(self, groups: Labels) -> bool:
        return all(link.determines(groups) for link in self.links)

    @cached_property
    def studies(self) -> Labels:
        """The top level. Crossed terms have none, and the first stands for it."""
        return next(filter(self.holds, self.links), self.links[0])

    def alone(self, rows: Ints) -> tuple[dict[str, float], bool]:
        """The `MEASURES` of some rows' own fit, and whether they need the others' variances."""
        count = len(np.unique(self.studies.codes[rows]))
        try:
            return self.measure(rows, self.place), self.borrows and count < FEWEST_FOR_TAU2
        except ValueError:  # the model has no estimate from these rows
            return dict.fromkeys(MEASURES, np.nan) | {"nobs": len(rows)}, True

    def together(self, sets: Labels) -> Any:
        """The fit with each set's own coefficients and common variances; the pooled ones lead."""
        design, indicators = self.design, np.eye(len(sets.levels))[sets.codes]
        order = np.roll(np.arange(len(design.exog_names)), -self.place)
        exog = np.hstack([indicators * design.exog[:, [j]] for j in order])
        names = [f"{design.exog_names[j]} in {label}" for j in order for label in sets.levels]
        return self.refit(with_columns(design, exog, names))._results


def pooled_table(rows: pd.DataFrame, alpha: float, transform: Transform) -> pd.DataFrame:
    """The `MEASURES`, with a test of zero and limits."""
    estimate, std_err, df = rows[["estimate", "std_err", "df"]].to_numpy().T
    half = critical_value(alpha, df) * std_err
    with np.errstate(all="ignore"):
        pvalue = 2 * special.stdtr(df, -np.abs(estimate) / std_err)
    columns = {name: rows[name].to_numpy() for name in MEASURES[:4]}
    columns |= with_limits(estimate, half, pvalue=pvalue)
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
        Each row's subgroup.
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
        Cochran's within the subgroup. Those two need known sampling variances. ``nobs`` counts
        rows, and with random terms ``tau2`` is the variance that the results call so.

        Parameters
        ----------
        $alpha $transform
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
    members = np.split(np.argsort(groups.codes, kind="stable"), np.cumsum(sizes)[:-1])
    rows, needy = zip(*map(pooler.alone, members), strict=True)
    linked = not pooler.holds(groups) or not all(term.clusters for term in pooler.design.random)
    sharing = np.flatnonzero(np.array(needy) | shared | linked)
    joint = pooler.together(groups) if sharing.size else None
    for place in sharing.tolist():
        rows[place].update(measures_of(joint, place))
    table = pd.DataFrame(rows, groups.levels.copy())
    if joint is not None and (len(sharing) == count):
        found = joint.f_test(np.diff(np.eye(count, len(joint.params)), axis=0))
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
    """The `MEASURES` of the first study, the first two, and so on, as the rows come in order."""
    studies, table = pooler.studies, []
    sequence = pd.unique(studies.codes[order])
    steps = np.argsort(sequence)[studies.codes]
    for step in progress(range(len(sequence)), "Adding each study"):
        own, needy = pooler.alone(order[steps[order] <= step])
        if needy and (later := steps > step).any():
            own |= {"std_err": np.nan, "tau2": np.nan}
            with suppress(ValueError):  # too few studies in all, or no finite estimate so far
                own |= measures_of(pooler.together(Labels(1 * later, pd.RangeIndex(2))), 0)
        table.append(own)
    return pd.DataFrame(table, studies.levels[sequence])
