"""Effect sizes and their standard errors from summaries, one row a study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Bools, Floats
from ebglm.design import as_frame
from ebglm.effects.arms import arm_columns
from ebglm.effects.conditional import empirical_logit
from ebglm.effects.units import check_counts, numbers, refuse, unit_frame
from ebglm.exceptions import check_choice

CELLS = ("events", "non-events")


def _result(
    frame: pd.DataFrame, given: Floats, estimate: Floats, se: Floats, faults: Mapping[str, Bools]
) -> pd.DataFrame:
    missing = {"missing value": np.asarray(np.isnan(given).any(axis=0))}
    return unit_frame({"estimate": estimate, "se": se}, {**missing, **faults}, frame)


def _read_tables(data: Any, treated: Any, control: Any) -> tuple[pd.DataFrame, Floats]:
    frame, cells = as_frame(data), []
    for keyword, spec in arm_columns(treated, control, CELLS).items():
        values, name = numbers(frame, spec, keyword)
        check_counts(values, name, frame.index)
        cells.append(np.round(values))
    return frame, np.array(cells)


def _empty_arm(cells: Floats) -> dict[str, Bools]:
    return {"an arm has no subjects": (cells[0] + cells[1] == 0) | (cells[2] + cells[3] == 0)}


def _add_half(cells: Floats, method: str) -> Floats:
    return cells + 0.5 * (method == "add-half" or (cells == 0).any(axis=0))


def log_odds_ratios(
    data: Any, *, treated: Any, control: Any, method: str = "add-half"
) -> pd.DataFrame:
    """Log odds ratios of 2 x 2 tables, treated against control.

    When events are rare, fit the tables themselves with :class:`EBOddsRatioRegression`.

    Parameters
    ----------
    data : DataFrame
        One row a table.
    treated, control : tuple
        Each arm's two columns: events, then non-events (not the total).
    method : {"add-half", "cox", "if-empty"}
        Add 1/2 to every cell; subtract it, as Cox (1970) advises for weighted analyses, which
        needs every cell to be positive; or add it only in tables with an empty cell.

    Returns
    -------
    DataFrame
        On the data's index: ``estimate``, ``se``, ``reason`` (empty unless there is no estimate),
        then the data's columns.

    Examples
    --------
    >>> import ebglm
    >>> tables = {"a": [83], "b": [3], "c": [72], "d": [14]}
    >>> odds = ebglm.log_odds_ratios(tables, treated=("a", "b"), control=("c", "d"), method="cox")
    >>> odds[["estimate", "se"]].round(2)
       estimate    se
    0      1.83  0.65
    """
    check_choice("method", method, ("add-half", "cox", "if-empty"))
    frame, cells = _read_tables(data, treated, control)
    if method == "cox":
        remedy = 'Use method="add-half", or fit the tables exactly with EBOddsRatioRegression.'
        empty = np.asarray((cells == 0).any(axis=0))
        refuse(empty, frame.index, "Cox's transform is undefined for the empty cell", remedy)
        estimate = empirical_logit(cells - 0.5)[0]
        variance = ((cells[::2] + cells[1::2] - 1) / (cells[::2] * cells[1::2])).sum(axis=0)
    else:
        estimate, variance = empirical_logit(_add_half(cells, method))
    return _result(frame, cells, estimate, np.sqrt(variance), _empty_arm(cells))


def log_risk_ratios(
    data: Any, *, treated: Any, control: Any, method: str = "if-empty"
) -> pd.DataFrame:
    """Log risk ratios of 2 x 2 tables, treated against control.

    Parameters
    ----------
    data : DataFrame
        One row a table.
    treated, control : tuple
        Each arm's two columns: events, then non-events (not the total).
    method : {"if-empty", "add-half"}
        Add 1/2 to each cell of the tables that have an empty one, or of all tables.

    Returns
    -------
    DataFrame
        As for :func:`log_odds_ratios`.
    """
    check_choice("method", method, ("if-empty", "add-half"))
    frame, cells = _read_tables(data, treated, control)
    events, others = _add_half(cells, method).reshape(2, 2, -1).swapaxes(0, 1)
    risk = events / (events + others)
    se = np.sqrt((others / (events + others) / events).sum(axis=0))
    return _result(frame, cells, np.log(risk[0] / risk[1]), se, _empty_arm(cells))


def risk_differences(data: Any, *, treated: Any, control: Any) -> pd.DataFrame:
    """Differences of risks in 2 x 2 tables, treated minus control.

    Where a cell is empty the standard error, but not the estimate, has 1/2 added to each cell.

    Parameters
    ----------
    data : DataFrame
        One row a table.
    treated, control : tuple
        Each arm's two columns: events, then non-events (not the total).

    Returns
    -------
    DataFrame
        As for :func:`log_odds_ratios`.
    """
    frame, cells = _read_tables(data, treated, control)
    risk = cells[::2] / np.maximum(cells[::2] + cells[1::2], 1)
    events, others = _add_half(cells, "if-empty").reshape(2, 2, -1).swapaxes(0, 1)
    se = np.sqrt((events * others / (events + others) ** 3).sum(axis=0))
    return _result(frame, cells, risk[0] - risk[1], se, _empty_arm(cells))


def _read_means(data: Any, treated: Any, control: Any) -> tuple[pd.DataFrame, Floats]:
    """The frame, and the means, standard deviations and sizes (3 x 2 arms x k)."""
    frame, columns = as_frame(data), []
    for keyword, spec in arm_columns(treated, control, ("mean", "sd", "size")).items():
        values, name = numbers(frame, spec, keyword)
        if keyword.endswith("sd"):
            refuse(values < 0, frame.index, f"{name!r} is negative", "Give standard deviations.")
        elif keyword.endswith("size"):
            check_counts(values, name, frame.index, "An arm's columns are its mean, sd and size.")
        columns.append(values)
    return frame, np.array(columns).reshape(2, 3, -1).swapaxes(0, 1)


def mean_differences(data: Any, *, treated: Any, control: Any) -> pd.DataFrame:
    """Differences of means, treated minus control, each arm with its own variance.

    Parameters
    ----------
    data : DataFrame
        One row a study.
    treated, control : tuple
        Each arm's three columns: mean, standard deviation, size.

    Returns
    -------
    DataFrame
        As for :func:`log_odds_ratios`.
    """
    frame, given = _read_means(data, treated, control)
    mean, sd, size = given
    se = np.hypot(*(sd / np.sqrt(np.maximum(size, 1))))
    faults = {"an arm has no subjects": size.min(axis=0) == 0, "no spread": se == 0}
    return _result(frame, given.reshape(6, -1), mean[0] - mean[1], se, faults)


def hedges_g(data: Any, *, treated: Any, control: Any) -> pd.DataFrame:
    """Differences of means over the pooled standard deviation, with Hedges' exact bias correction.

    The variance is ``1/n1 + 1/n0 + g**2 / (2 (n1 + n0))``.

    Parameters
    ----------
    data : DataFrame
        One row a study.
    treated, control : tuple
        Each arm's three columns: mean, standard deviation, size.

    Returns
    -------
    DataFrame
        As for :func:`log_odds_ratios`.
    """
    frame, given = _read_means(data, treated, control)
    mean, sd, size = given
    df = size.sum(axis=0) - 2
    with np.errstate(all="ignore"):
        pooled = np.hypot(*(sd * np.sqrt((size - 1) / df)))
        g = special.poch((df - 1) / 2, 0.5) / np.sqrt(df / 2) * (mean[0] - mean[1]) / pooled
        se = np.sqrt((1 / size).sum(axis=0) + g**2 / (2 * (df + 2)))
    faults = {"too few subjects": (size.min(axis=0) == 0) | (df < 2), "no spread": pooled == 0}
    return _result(frame, given.reshape(6, -1), g, se, faults)


def fisher_z(data: Any, *, correlation: Any, nobs: Any) -> pd.DataFrame:
    """Fisher's transform of correlations, ``arctanh(r)``, with variance ``1 / (n - 3)``.

    Pass ``transform=np.tanh`` to the second stage's tables to see correlations again.

    Parameters
    ----------
    data : DataFrame
        One row a study.
    correlation, nobs : str or array_like
        The correlations, and the numbers of pairs behind them.

    Returns
    -------
    DataFrame
        As for :func:`log_odds_ratios`.
    """
    frame = as_frame(data)
    r, name = numbers(frame, correlation, "correlation")
    refuse(np.abs(r) > 1, frame.index, f"{name!r} is outside -1 to 1", "Give correlations.")
    size, name = numbers(frame, nobs, "nobs")
    check_counts(size, name, frame.index)
    with np.errstate(all="ignore"):
        estimate, se = np.arctanh(r), 1 / np.sqrt(size - 3)
    faults = {"too few subjects": size < 4, "perfect correlation": np.abs(r) == 1}
    return _result(frame, np.array([r, size]), estimate, se, faults)
