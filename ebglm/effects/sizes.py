"""Effect sizes from means and correlations, one row a study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.design import as_frame
from ebglm.design.arms import ARMS, arm_columns, read_columns
from ebglm.design.checks import check_counts, fractional, numbers, refuse
from ebglm.effects import weights
from ebglm.effects.studies import Rows, study_frame
from ebglm.variance import moderate_variances

PARTS = ("mean", "sd", "size")


def _read_means(data: Any, treated: Any, control: Any) -> tuple[pd.DataFrame, Floats]:
    """The frame, and the means, standard deviations and sizes (3 x 2 arms x k)."""
    frame = as_frame(data)
    values, names = read_columns(frame, arm_columns(treated, control, [PARTS]))
    given = np.array([[values[f"{arm} {part}"] for arm in ARMS] for part in PARTS])
    for j, (arm, specs) in enumerate(zip(ARMS, (treated, control), strict=True)):
        if not isinstance(specs, Mapping):
            _check_order(given[:, j], names[f"{arm} size"], frame.index)
    return frame, given


def _check_order(arm: Floats, name: str, index: pd.Index) -> None:
    """Refuse sizes that are not even a split arm's, if another column could be the sizes."""
    mean, sd, size = arm
    if any(not (fractional(values) | (values < 1)).any() for values in (mean, sd)):
        remedy = (
            "A tuple holds an arm's mean, sd and size, in that order. If these are sizes, give "
            'the arm as {"mean": ..., "sd": ..., "size": ...}.'
        )
        unsplit = fractional(12 * size) & fractional(5 * size)
        refuse(unsplit, index, f"{name!r} is fractional", remedy)


def mean_differences(data: Any, *, treated: Any, control: Any) -> pd.DataFrame:
    """Differences of means, treated minus control, each arm with its own variance.

    For ``se`` the studies' variances are moderated, and they are pooled further if they go with the
    estimates, as they do when the outcome is skewed. A large study keeps its own.

    Parameters
    ----------
    data : DataFrame
        One row a study.
    treated, control : dict or tuple
        Each arm's columns: ``{"mean": ..., "sd": ..., "size": ...}``, or a tuple in that order.
        A size may be fractional, as when two comparisons share a control arm.

    Returns
    -------
    DataFrame
        As for :func:`log_odds_ratios`.
    """
    frame, given = _read_means(data, treated, control)
    mean, sd, size = given
    difference = mean[0] - mean[1]
    raw_se = np.hypot(*(sd / np.sqrt(np.maximum(size, 1))))
    faults = {"an arm has no subjects": size.min(axis=0) < 1, "no spread": raw_se == 0}

    def se(rows: Rows) -> Floats:
        return _difference_errors(difference[rows], raw_se[rows], sd[:, rows], size[:, rows])

    return study_frame(frame, given.reshape(6, -1), difference, raw_se, faults, se)


def _difference_errors(difference: Floats, raw_se: Floats, sd: Floats, size: Floats) -> Floats:
    """Standard errors from each study's variance of one row, moderated and then pooled."""
    unit, size_factor = raw_se.max(), (1 / size).sum(axis=0)
    estimate, variance = difference / unit, (raw_se / unit) ** 2
    # Satterthwaite's df at equal variances, which owe nothing to the observed ones.
    df = size_factor**2 / (1 / (size**2 * np.maximum(size - 1, 1))).sum(axis=0)
    spread = moderate_variances(variance / size_factor, df).variances

    # Skewness shows best within studies, where their different scales cancel.
    departure = weights.departures(estimate, variance)
    within = weights.association(departure, (sd[0] - sd[1]) / (sd[0] + sd[1]))
    between = weights.association(departure, np.log(spread))
    own, pooled = spread * size_factor, spread.mean() * size_factor
    return unit * np.sqrt(weights.toward_pooled(estimate, own, pooled, df, max(within, between)))


def hedges_g(data: Any, *, treated: Any, control: Any) -> pd.DataFrame:
    """Differences of means over the pooled standard deviation, with Hedges' exact bias correction.

    The variance is ``1/n1 + 1/n0 + g**2 / (2 (n1 + n0))``. ``raw_se`` takes it at the study's own
    g. ``se`` takes it at the median g, unless the study clearly differs from the rest.

    Parameters
    ----------
    data : DataFrame
        One row a study.
    treated, control : dict or tuple
        As for :func:`mean_differences`.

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
        own = _variance_of_g(g, size)
    faults = {"too few subjects": (size.min(axis=0) < 1) | (df < 2), "no spread": pooled == 0}

    def se(rows: Rows) -> Floats:
        common = _variance_of_g(weights.typical(g[rows]), size[:, rows])
        return np.sqrt(weights.toward_own(common, own[rows], weights.departures(g[rows], common)))

    return study_frame(frame, given.reshape(6, -1), g, np.sqrt(own), faults, se)


def _variance_of_g(g: Floats | float, size: Floats) -> Floats:
    return (1 / size).sum(axis=0) + g**2 / (2 * size.sum(axis=0))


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
        As for :func:`log_odds_ratios`. ``se`` and ``raw_se`` are the same.
    """
    frame = as_frame(data)
    r, name = numbers(frame, correlation, "correlation")
    refuse(np.abs(r) > 1, frame.index, f"{name!r} is outside -1 to 1", "Give correlations.")
    size, name = numbers(frame, nobs, "nobs")
    check_counts(size, name, frame.index)
    with np.errstate(all="ignore"):
        estimate, se = np.arctanh(r), 1 / np.sqrt(size - 3)
    faults = {"too few subjects": size < 4, "perfect correlation": np.abs(r) == 1}
    return study_frame(frame, np.array([r, size]), estimate, se, faults)
