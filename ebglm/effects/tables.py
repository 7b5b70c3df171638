"""Effect sizes from 2 x 2 tables, one row a study.

Cells are 4 x k: the treated arm's events and non-events, then the control arm's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats
from ebglm.core.fourfold import empirical_logit, logit_variance, with_odds_ratio
from ebglm.design import name_rows
from ebglm.design.arms import TABLE_FORMS, arm_columns, check_not_totals, table_cells
from ebglm.design.checks import fractional, refuse
from ebglm.effects import weights
from ebglm.effects.studies import Studies, Usable
from ebglm.exceptions import check_choice, warn

Variance = Callable[[Floats], Floats]


def _read_tables(
    data: Any, treated: Any, control: Any, subset: Any, missing: str
) -> tuple[Studies, Floats]:
    studies = Studies(data, arm_columns(treated, control, TABLE_FORMS), subset, missing)
    names = studies.names
    cells = table_cells(studies.values, names, studies.index)
    check_not_totals(treated, control, cells, names)
    events = cells[::2]
    if not (events > 1).any():  # split arms and continuity corrections leave halves
        fault = f"{names['treated events']!r} or {names['control events']!r} is a proportion"
        shares = np.asarray(fractional(2 * events).any(axis=0))
        refuse(shares, studies.index, fault, "Give the numbers of events.")
    _warn_if_sparse(cells, studies.index)
    return studies, cells


def _add_half(cells: Floats, method: str) -> Floats:
    return cells + 0.5 * (method == "add-half" or (cells == 0).any(axis=0))


def _empty_arm(cells: Floats) -> dict[str, Bools]:
    return {"an arm has no subjects": (cells[::2] + cells[1::2] == 0).any(axis=0)}


def _no_ratio(cells: Floats) -> dict[str, Bools]:
    """Adding 1/2 would give a table without events a ratio made of its arms' sizes."""
    return _empty_arm(cells) | {"no events in either arm": cells[0] + cells[2] == 0}


def _warn_if_sparse(cells: Floats, index: pd.Index) -> None:
    """With many empty cells the estimates are not near normal, whatever their standard errors."""
    complete = (cells[::2] + cells[1::2] > 0).all(axis=0)
    empty = complete & (cells == 0).any(axis=0)
    if np.count_nonzero(empty) > max(1, weights.SPARSE_SHARE * np.count_nonzero(complete)):
        warn(
            f"The tables are sparse, with an empty cell in {name_rows(index, empty)}, so a "
            "second stage on these estimates may be biased. Fit the tables themselves with "
            "EBOddsRatioRegression, which is exact."
        )


def _cox_variance(cells: Floats) -> Floats:
    events, others = cells[::2], cells[1::2]
    return ((events + others - 1) / (events * others)).sum(axis=0)


def _risk_ratio_variance(cells: Floats) -> Floats:
    events, others = cells[::2], cells[1::2]
    return (others / (events + others) / events).sum(axis=0)


def _difference_variance(cells: Floats) -> Floats:
    events, others = cells[::2], cells[1::2]
    return (events * others / (events + others) ** 3).sum(axis=0)


def _result(
    studies: Studies,
    corrected: Floats,
    estimate: Floats,
    faults: dict[str, Bools],
    variance: Variance,
    own_share: Floats | float,
) -> pd.DataFrame:
    """The frame of a measure whose ``variance`` is taken on the ``corrected``, positive cells.

    ``se`` takes it at each table's margins and the median odds ratio. An estimate with a bias of
    its own keeps ``own_share`` of its own variance, on the log scale, which cancels that bias.
    """
    own, shares = variance(corrected), np.broadcast_to(own_share, estimate.shape)

    def se(rows: Usable) -> Floats:
        cells = corrected[:, rows]
        log_ratio = empirical_logit(cells)
        fitted = with_odds_ratio(cells, weights.typical(log_ratio))
        at_margins = variance(fitted)
        common = at_margins * (own[rows] / at_margins) ** shares[rows]
        departure = weights.departures(log_ratio, logit_variance(fitted))
        blended = weights.toward_own(common, own[rows], departure)
        return np.sqrt(_pool_risks(cells, estimate[rows], blended, at_margins))

    return studies.result(estimate, np.sqrt(own), faults, se)


def _pool_risks(cells: Floats, estimate: Floats, variance: Floats, at_margins: Floats) -> Floats:
    """Draw the part of each variance that its margins decide to a common value, if need be.

    The margins go with the estimates when the control risk is steady and the effect is not: a
    table then has more events where its effect is higher.
    """
    size_factor = (1 / (cells[::2] + cells[1::2])).sum(axis=0)
    spread, risk = at_margins / size_factor, cells[::2].sum() / cells.sum()
    rows = 16 * risk * (1 - risk) / size_factor  # the subjects, for equal arms and a risk of 1/2
    pooled = variance * np.exp(np.log(spread).mean()) / spread
    return weights.toward_pooled(estimate, variance, pooled, rows, spread)


def log_odds_ratios(
    data: Any,
    *,
    treated: Any,
    control: Any,
    method: str = "add-half",
    subset: Any = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Log odds ratios of 2 x 2 tables, treated against control.

    A table with no events, or nothing but events, has no ratio. When events are rare, fit the
    tables themselves with :class:`EBOddsRatioRegression`.

    Parameters
    ----------
    data : DataFrame
        One row a table.
    treated, control : dict or tuple
        Each arm's columns: ``{"events": ..., "total": ...}``, ``{"events": ..., "non-events":
        ...}``, or a tuple of the events and the non-events. Counts may be fractional, as when two
        comparisons share a control arm.
    method : {"add-half", "cox", "if-empty"}
        Add 1/2 to every cell; subtract it, as Cox (1970) advises for weighted analyses, which
        needs every cell to be above 1/2; or add it only in tables with an empty cell.
    subset : str or array_like, optional
        The rows to use: a mask, the name of a boolean column, or index labels.
    missing : {"drop", "raise"}
        Whether a row with a missing value is left without an estimate, or refused.

    Returns
    -------
    DataFrame
        On the data's index: ``estimate``, ``se`` (for the second stage), ``raw_se`` (the textbook
        value, from the study alone), ``reason`` (empty unless there is no estimate), then the
        data's columns.

    Examples
    --------
    >>> import ebglm
    >>> odds = ebglm.log_odds_ratios(
    ...     {"a": [83], "c": [72], "n": [86]},
    ...     treated={"events": "a", "total": "n"},
    ...     control={"events": "c", "total": "n"},
    ...     method="cox",
    ... )
    >>> odds[["estimate", "raw_se"]].round(2)
       estimate  raw_se
    0      1.83    0.65
    """
    check_choice("method", method, ("add-half", "cox", "if-empty"))
    studies, cells = _read_tables(data, treated, control, subset, missing)
    faults = _no_ratio(cells) | {"only events in both arms": cells[1] + cells[3] == 0}
    if method == "cox":
        usable = np.where(np.any(list(faults.values()), axis=0), np.nan, cells)
        remedy = 'Use method="add-half", or fit the tables exactly with EBOddsRatioRegression.'
        empty = np.asarray((usable <= 0.5).any(axis=0))
        refuse(empty, studies.index, "Cox's transform is undefined for the empty cell", remedy)
        estimate = empirical_logit(usable - 0.5)
        return _result(studies, usable, estimate, faults, _cox_variance, own_share=1.0)
    corrected = _add_half(cells, method)
    estimate, own_share = empirical_logit(corrected), 0.5 * (method == "if-empty")
    return _result(studies, corrected, estimate, faults, logit_variance, own_share)


def log_risk_ratios(
    data: Any,
    *,
    treated: Any,
    control: Any,
    method: str = "if-empty",
    subset: Any = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Log risk ratios of 2 x 2 tables, treated against control. A table with no events has none.

    The arguments and the result are those of :func:`log_odds_ratios`, but ``method`` adds 1/2 to
    each cell of the tables that have an empty one ("if-empty") or of all tables ("add-half").
    """
    check_choice("method", method, ("if-empty", "add-half"))
    studies, cells = _read_tables(data, treated, control, subset, missing)
    corrected = _add_half(cells, method)
    risk = corrected[::2] / (corrected[::2] + corrected[1::2])
    estimate, faults = np.log(risk[0] / risk[1]), _no_ratio(cells)
    own_share = (1 - risk.mean(axis=0)) / 2 if method == "if-empty" else 0.0
    return _result(studies, corrected, estimate, faults, _risk_ratio_variance, own_share)


def risk_differences(
    data: Any, *, treated: Any, control: Any, subset: Any = None, missing: str = "drop"
) -> pd.DataFrame:
    """Differences of risks in 2 x 2 tables, treated minus control.

    Where a cell is empty the standard errors, but not the estimate, have 1/2 added to each cell.
    The arguments and the result are those of :func:`log_odds_ratios`.
    """
    studies, cells = _read_tables(data, treated, control, subset, missing)
    size = cells[::2] + cells[1::2]
    risk = cells[::2] / np.where(size > 0, size, 1)
    corrected, estimate = _add_half(cells, "if-empty"), risk[0] - risk[1]
    return _result(studies, corrected, estimate, _empty_arm(cells), _difference_variance, 0.0)
