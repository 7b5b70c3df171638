"""The influence of each training row on the allocation of a new point to one of two populations.

After Mariotto (1988), chapter 5, with its large-sample approximations corrected.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit

from ebglm.allocation.densities import known_covariance, unknown_covariance
from ebglm.allocation.scatter import TrainingSample, common_root
from ebglm.arrays import Floats
from ebglm.design import Array, Column, Frame, Labels, as_frame, column, to_labels, to_numbers
from ebglm.design.mask import RowMask, subset_mask


def allocation_influence(
    data: Frame,
    *,
    population: Column,
    point: Frame | Array,
    covariance: Array | None = None,
    prior: Mapping[Hashable, float] | None = None,
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Measure how much each training row sways the allocation of a new point.

    Two multivariate normal populations are known through training samples. ``P`` is the
    predictive probability that the new point belongs to the first, and ``P_i`` the same without
    row i. The row's influence is the Kullback-Leibler divergence
    ``P_i log(P_i / P) + (1 - P_i) log((1 - P_i) / (1 - P))``.

    Parameters
    ----------
    data : DataFrame
        The training rows of both populations, as a pandas, Polars or Arrow frame.
    population : str or array_like
        The column that labels the two populations. The first is the lower in sorted order, or
        in a categorical's own order.
    point : mapping, Series or array_like
        The new point. Its keys choose the measurement columns. Without keys, it has one value
        for each column other than ``population``.
    covariance : array_like, DataFrame or "pooled", optional
        A known covariance matrix common to both populations; a DataFrame is matched by label.
        ``"pooled"`` treats the pooled estimate as known. By default the covariances are unknown
        and may differ.
    prior : mapping, optional
        Each population's prior probability, by label. By default they are equal.
    $subset
    missing : {"drop", "raise"}
        What to do with rows that lack a label or a measurement.

    Returns
    -------
    DataFrame
        On the data's index: the row's ``population``; the exact ``influence`` and its
        large-sample ``approximation``; ``probability`` (P), ``deleted_probability`` (P_i) and
        their difference ``change`` (P_i - P); and ``deleted_allocation``, the likelier population
        without the row.

    Notes
    -----
    With p measurements and unknown covariances, each population needs p + 2 complete rows; with a
    common covariance it needs two. Rows are deleted one at a time, so two outliers side by side can
    hide each other. ``approximation`` can be out several-fold with ten rows, so rank by
    ``influence``.

    A singular covariance is refused, as is one that deleting a single row would make singular.

    References
    ----------
    $Mariotto

    Examples
    --------
    >>> import ebglm
    >>> training = ebglm.datasets.load("allocation")
    >>> rows = ebglm.allocation_influence(
    ...     training, population="population", point={"x1": 3.76, "x2": 1.93}
    ... )
    >>> rows.nlargest(2, "influence")[["population", "influence", "change"]].round(2)
        population  influence  change
    7            1       0.37   -0.40
    16           2       0.12    0.24
    """
    frame = as_frame(data)
    groups = column(frame, population, "population")
    taken = (groups.name, subset) if isinstance(subset, str) else (groups.name,)
    names, target = _read_point(point, [name for name in frame.columns if name not in taken])
    if groups.name in names:
        raise ValueError(f"{groups.name!r} labels the populations, so leave it out of point.")
    values, labels, index = _read_rows(frame, groups, names, subset, missing)
    members = [np.flatnonzero(labels.codes == code) for code in (0, 1)]
    prior_odds = _prior_log_odds(prior, labels.levels)
    fewest = len(names) + 2 if covariance is None else 2
    samples = [
        TrainingSample(values.take(rows, axis=1), names, f"population {level!r}", index, rows)
        for rows, level in zip(members, labels.levels.tolist(), strict=True)
    ]
    for sample in samples:
        if len(sample.rows) < fewest:
            raise ValueError(
                f"Deleting a row needs at least {fewest} complete rows in each population, and "
                f"{sample.whose} has {len(sample.rows)}. Add rows"
                + (", use fewer columns, or give a common covariance." * (fewest > 2) or ".")
            )
    if covariance is None:
        first, second = (unknown_covariance(sample, target) for sample in samples)
    else:
        root = common_root(covariance, samples)
        first, second = (known_covariance(sample, target, root) for sample in samples)

    odds = prior_odds + first.density - second.density
    plugin = prior_odds + first.plugin - second.plugin
    step, slope = np.empty((2, len(index)))
    step[members[0]], step[members[1]] = first.step, -second.step
    slope[members[0]], slope[members[1]] = first.slope, second.slope
    deleted = expit(odds + step)
    table = {
        "population": labels.levels.take(labels.codes),
        "influence": _divergence(odds, step),
        "approximation": expit(plugin) * expit(-plugin) / 2 * slope**2,
        "probability": expit(odds),
        "deleted_probability": deleted,
        "change": deleted - expit(odds),
        "deleted_allocation": labels.levels.take((odds + step < 0).astype(np.intp)),
    }
    return pd.DataFrame(table, index=index, copy=False)


def _divergence(odds: float, step: Floats) -> Floats:
    """Divergence (5.3) from the log odds and their change, keeping its digits when it is tiny."""
    if odds > 0:
        odds, step = -odds, -step
    moved = odds + step
    divergence = expit(moved) * step - np.log1p(expit(odds) * np.expm1(np.minimum(step, 1)))
    large = step > 1
    divergence[large] = sum(
        expit(sign * moved[large]) * (log_expit(sign * moved[large]) - log_expit(sign * odds))
        for sign in (1, -1)
    )
    return np.maximum(divergence, 0)


def _read_point(point: Any, others: list[Hashable]) -> tuple[list[Hashable], Floats]:
    """The measurement columns, and the new point's value in each."""
    if hasattr(point, "columns"):
        point = as_frame(point)
        if len(point) != 1:
            raise ValueError(f"point must be one point; it has {len(point)} rows.")
        point = point.iloc[0]
    if isinstance(point, Mapping):
        point = pd.Series(list(point.values()), index=list(point))
    if not isinstance(point, pd.Series) or isinstance(point.index, pd.RangeIndex):
        if np.ndim(point) > 1 or np.size(point) != len(others):
            raise ValueError(
                f"point has shape {np.shape(point)}, but the data have {len(others)} columns "
                f"besides the population: {others[:12]}. Choose the measurements by name, as in "
                "point={'height': 1.7, 'weight': 68}."
            )
        point = pd.Series(np.atleast_1d(point), index=others)
    target = to_numbers(point, "point", point.index)
    if not len(target) or not np.isfinite(target).all():
        raise ValueError(f"point must hold one finite number or more; got {point.to_dict()}.")
    return point.index.tolist(), target


def _read_rows(
    frame: pd.DataFrame, groups: pd.Series, names: list[Hashable], subset: object, missing: str
) -> tuple[Floats, Labels, pd.Index]:
    """The complete rows: their measurements, of shape (p, n), populations and index."""
    rows = RowMask(frame.index)
    rows.add_labels("population", to_labels(groups, groups.name))
    for i, name in enumerate(names):
        rows.add_numbers(str(i), column(frame, name, "point"), ())
    rows.settle(missing, subset_mask(frame, subset))
    labels = rows.labels["population"]
    if len(labels.levels) != 2:
        raise ValueError(
            f"{groups.name!r} must label exactly two populations, but the complete rows have "
            f"{len(labels.levels)}: {labels.levels[:6].tolist()}. Pass the rows of two."
        )
    return np.stack(list(rows.numbers.values())), labels, rows.index


def _prior_log_odds(prior: Mapping[Hashable, float] | None, levels: pd.Index) -> float:
    if prior is None:
        return 0.0
    if not isinstance(prior, Mapping | pd.Series) or not all(level in prior for level in levels):
        raise ValueError(f"prior must map each of {levels.tolist()} to its probability.")
    first, second = (prior[level] for level in levels)
    if not (first > 0 and second > 0 and abs(first + second - 1) < 1e-6):
        raise ValueError(f"prior must hold two positive probabilities that add to 1; got {prior}.")
    return float(np.log(first / second))
