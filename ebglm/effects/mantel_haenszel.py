"""One common effect from 2 x 2 tables, by the methods that need no correction for empty cells."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.design import Arm, Column, Frame, column, grouping, name_rows
from ebglm.design.checks import refuse
from ebglm.effects.counts import add_half_if_empty
from ebglm.effects.tables import MEASURES, peto_score, read_tables
from ebglm.exceptions import check_alpha, check_choice, warn
from ebglm.inference import critical_value, forest, pooling
from ebglm.inference.studies import ESTIMATE, Review, unit_table
from ebglm.inference.tables import with_limits

_NAMES = {"risk-ratio": "log risk ratio", "risk-difference": "Risk difference"}


class CommonEffect(pd.Series):
    """A Series that knows its tables, for ``plots.forest``. Its copies and pickles are plain."""

    _review: Callable[..., Review] | None = None

    def forest_table(self, **options: Any) -> pd.DataFrame:
        """The rows of its forest plot, with the options of any fit's ``forest_table``."""
        return forest.lay_out(self, **options).table

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return pd.Series, (self.to_dict(), None, None, self.name)


def mantel_haenszel(
    data: Frame,
    *,
    treated: Arm,
    control: Arm,
    measure: str = "odds-ratio",
    alpha: float = 0.05,
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.Series:
    """The common effect of 2 x 2 tables, by Mantel and Haenszel's method or Peto's.

    The limits hold only if every table has the same effect, which ``q_pvalue`` tests. Peto's ratio
    is also biased unless it is near 1 and the arms are of similar size.

    None of the measures needs a correction for empty cells. They are those of metafor's ``rma.mh``
    and ``rma.peto``.

    Parameters
    ----------
    $studies $count_arms
    measure : {"odds-ratio", "risk-ratio", "risk-difference", "peto"}
        The effect. "peto" is the odds ratio by Peto's method.
    $alpha $subset $missing

    Returns
    -------
    Series
        ``estimate``, ``std_err``, ``lower`` and ``upper``, with ratios as logs; the ``pvalue`` of
        no effect; the number of ``tables``; and the test that their effects are the same: ``q``,
        ``q_df``, ``q_pvalue`` and the percentage ``i2``. ``plots.forest`` draws it, alone or as
        ``common=``.

    References
    ----------
    Mantel and Haenszel (1959), Journal of the National Cancer Institute 22, 719-748.

    Robins, Breslow and Greenland (1986), Biometrics 42, 311-323.

    Greenland and Robins (1985), Biometrics 41, 55-68.

    Yusuf, Peto, Lewis, Collins and Sleight (1985), Progress in Cardiovascular Diseases 27, 335-371.

    Examples
    --------
    >>> import ebglm
    >>> pooled = ebglm.mantel_haenszel(
    ...     ebglm.datasets.load("smoking"),
    ...     treated=("case_smokers", "case_nonsmokers"),
    ...     control=("control_smokers", "control_nonsmokers"),
    ... )
    >>> pooled[["estimate", "std_err"]].round(3).tolist()
    [1.624, 0.087]
    """
    check_choice("measure", measure, _METHODS)
    check_alpha(alpha)
    studies, cells, empty_arm = read_tables(data, treated, control, subset, missing)
    if (unusable := studies.gaps | empty_arm).any():
        rows = name_rows(studies.index, unusable)
        warn(f"Left out {rows}, for a missing value or an arm without subjects.")
    cells, frame = cells[:, ~unusable], studies.frame[~unusable]
    result = CommonEffect(_pool(cells, measure, alpha), name=measure)
    if np.isnan(result["estimate"]):
        raise ValueError(
            f"The tables give no finite {measure} with a standard error: over all of them, an arm "
            "has no events, or nothing but events."
        )
    result._review = partial(_review, cells, frame, measure)
    return result


def _pool(cells: Floats, measure: str, alpha: float) -> dict[str, float]:
    with np.errstate(all="ignore"):
        estimate, variance = _METHODS[measure](cells)
    if not (np.isfinite(estimate) and 0 < variance < np.inf):
        estimate = variance = np.nan
    std_err = np.sqrt(variance)
    result = with_limits(estimate, -special.ndtri(alpha / 2) * std_err, std_err=std_err)
    result |= {"pvalue": 2 * special.ndtr(-abs(estimate) / std_err), "tables": cells.shape[1]}
    return result | _heterogeneity(cells, measure, estimate)


def _review(cells: Floats, frame: pd.DataFrame, measure: str, alpha: float, *_: object) -> Review:
    """Each table's own estimate and its weight. A ratio needs events, and an odds ratio others."""
    (a, b, c, d), own, total = cells, MEASURES[measure], cells.sum(axis=0)
    weights = {
        "odds-ratio": b * c / total,
        "risk-ratio": c * (a + b) / total,
        "risk-difference": (a + b) * (c + d) / total,
        "peto": peto_score(cells)[1],
    }
    padded = cells if measure == "peto" else add_half_if_empty(cells)
    with np.errstate(all="ignore"):
        estimate, half = own.estimate(padded), critical_value(alpha) * np.sqrt(own.variance(padded))
    if measure == "risk-difference":
        estimate = own.estimate(cells)
    else:
        estimate[(a + c == 0) | (b + d == 0) & (measure != "risk-ratio")] = np.nan
    limits, found = np.c_[estimate, estimate - half, estimate + half], _pool(cells, measure, alpha)
    whole = np.array([found[name] for name in ESTIMATE])
    return Review(
        _NAMES.get(measure, "log odds ratio"),
        unit_table(frame.index, limits, weights[measure], whole[0], whole),
        {"Peto" if measure == "peto" else "Mantel-Haenszel": whole},
        found | {"statistic": whole[0] / found["std_err"], "df": np.inf},
        lambda values: column(frame, values, "values"),
        partial(_subgroups, cells, frame, measure),
        shrinks=False,
    )


def _subgroups(cells: Floats, frame: pd.DataFrame, measure: str, by: Column) -> pooling.Subgroups:
    groups = grouping(frame, by, "subgroups").take(slice(None))
    refuse(groups.codes < 0, frame.index, "subgroups is missing", "Label those rows or drop them.")
    codes = range(len(groups.levels))
    rows = [_pool(cells[:, groups.codes == code], measure, 0.05) for code in codes]
    table = pd.DataFrame(rows, groups.levels).rename(columns={"tables": "nobs"})
    table = table.assign(df=np.inf, tau2=np.nan)
    if len(known := table[["estimate", "std_err", "df"]].dropna()) < 2:
        raise ValueError("subgroups= needs two or more subgroups that give a finite estimate.")
    test = pooling._welch(*known.to_numpy().T)
    membership = pd.Series(groups.levels.to_flat_index()[groups.codes], frame.index)
    return pooling.Subgroups(*test, membership, table)


def _odds_ratio(cells: Floats) -> tuple[float, float]:
    """With the variance of Robins, Breslow and Greenland (1986)."""
    a, b, c, d = cells
    total = cells.sum(axis=0)
    above, below, diagonal = a * d / total, b * c / total, (a + d) / total
    shares = above / above.sum() + below / below.sum()
    variance = shares @ (diagonal / above.sum() + (1 - diagonal) / below.sum()) / 2
    return np.log(above.sum() / below.sum()), variance


def _risk_ratio(cells: Floats) -> tuple[float, float]:
    """With the variance of Greenland and Robins (1985)."""
    a, b, c, d = cells
    total = cells.sum(axis=0)
    above, below = np.sum(a * (c + d) / total), np.sum(c * (a + b) / total)
    variance = np.sum((a * d * (a + b) + b * c * (c + d)) / total**2) / (above * below)
    return np.log(above / below), variance


def _risk_difference(cells: Floats) -> tuple[float, float]:
    """With the variance of Sato (1989), which holds for many small tables as for few large."""
    a, b, c, d = cells
    treated, control, total = a + b, c + d, cells.sum(axis=0)
    weight = np.sum(treated * control / total)
    estimate = np.sum((a * control - c * treated) / total) / weight
    slope = treated**2 * c - control**2 * a + treated * control * (control - treated) / 2
    at_zero = np.sum((a * d + b * c) / (2 * total))
    return estimate, (estimate * np.sum(slope / total**2) + at_zero) / weight**2


def _peto(cells: Floats) -> tuple[float, float]:
    excess, information = peto_score(cells)
    return excess.sum() / information.sum(), 1 / information.sum()


_METHODS = {
    "odds-ratio": _odds_ratio,
    "risk-ratio": _risk_ratio,
    "risk-difference": _risk_difference,
    "peto": _peto,
}


def _heterogeneity(cells: Floats, measure: str, common: float) -> dict[str, float]:
    """Cochran's Q about the common effect, over the tables with both events and non-events."""
    cells = cells[:, (cells[0] + cells[2] > 0) & (cells[1] + cells[3] > 0)]
    cells = cells if measure == "peto" else add_half_if_empty(cells)
    own = MEASURES[measure]
    q, df = np.sum((own.estimate(cells) - common) ** 2 / own.variance(cells)), cells.shape[1] - 1
    if df < 1:
        return {"q": 0.0, "q_df": 0, "q_pvalue": np.nan, "i2": np.nan}
    return {
        "q": q,
        "q_df": df,
        "q_pvalue": special.chdtrc(df, q),
        "i2": 100 - 100 * df / max(q, df),
    }
