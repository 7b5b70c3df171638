"""The influence of each training row on the allocation of a new point to one of two populations.

After Mariotto (1988), chapter 5, with its large-sample approximations corrected.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import lapack
from scipy.special import expit, log_expit, poch

from ebglm.arrays import Floats, Ints
from ebglm.design import Labels, as_frame, column, name_rows, to_labels, to_numbers
from ebglm.design.mask import RowMask
from ebglm.design.rank import triangle
from ebglm.exceptions import check_choice

__all__ = ["allocation_influence"]


def allocation_influence(
    data: Any,
    *,
    population: Any,
    point: Any,
    covariance: Any = None,
    prior: Mapping[Hashable, float] | None = None,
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
    missing : {"drop", "raise"}
        What to do with rows that lack a label or a measurement.

    Returns
    -------
    DataFrame
        On the data's index: the row's ``population``; the exact ``influence`` and its
        large-sample ``approximation``; ``probability`` (P), ``deleted_probability`` (P_i) and
        their difference ``change`` (P_i - P); and ``deleted_allocation``, the likelier population
        without the row.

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
    names, target = _read_point(point, [name for name in frame.columns if name != groups.name])
    if groups.name in names:
        raise ValueError(f"{groups.name!r} labels the populations, so leave it out of point.")
    values, labels, index = _read_rows(frame, groups, names, missing)
    members = [np.flatnonzero(labels.codes == code) for code in (0, 1)]
    prior_odds = _prior_log_odds(prior, labels.levels)
    fewest = len(names) + 2 if covariance is None else 2
    samples = [
        _Sample(values.take(rows, axis=1), names, f"population {level!r}", index, rows)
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
        first, second = (_unknown_covariance(sample, target) for sample in samples)
    else:
        root = _common_root(covariance, samples)
        first, second = (_known_covariance(sample, target, root) for sample in samples)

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


class _Sample(NamedTuple):
    """Measurements of shape (p, n), with what a message needs to name them."""

    values: Floats
    names: list[Hashable]
    whose: str
    index: pd.Index
    rows: Ints


class _Predictive(NamedTuple):
    """One population's log density at the new point, and what deleting each row does to it."""

    density: float
    plugin: float  # with the estimates taken as true
    step: Floats  # the exact change in `density`
    slope: Floats  # that change to first order in 1 / n, but for its sign


def _known_covariance(sample: _Sample, target: Floats, root: Floats) -> _Predictive:
    """Normal predictive densities (5.4), less a constant that both populations share."""
    p, n = sample.values.shape
    a, g, b = _products(*_center(sample.values, target), root)
    density = -p / 2 * np.log1p(1 / n) - a * n / (2 * (n + 1))
    step = p / 2 * np.log1p(-1 / n**2) + (a / (n + 1) - 2 * g - b / (n - 1)) / (2 * n)
    return _Predictive(density, -a / 2, step, g / n)


def _unknown_covariance(sample: _Sample, target: Floats) -> _Predictive:
    """Multivariate t predictive densities, each deletion a rank-one update of the scatter."""
    p, n = sample.values.shape
    a, g, b, log_det = _scatter_products(sample, target)
    density = float(_log_t(n, p, a, log_det))
    # `left` is the share of the scatter's determinant that survives the deletion. Where it is
    # tiny the update has lost its digits, so those rows (gross outliers, p + 1 at most) are refit.
    left = 1 - b * n / (n - 1)
    fragile = np.flatnonzero(left < 1e-5)
    left[fragile] = 1
    distance = a + (2 * g + b / (n - 1)) / (n - 1) + n / (n - 1) * (g + b / (n - 1)) ** 2 / left
    log_dets = log_det + np.log(left)
    for row in fragile:
        whose = f"{sample.whose} without {name_rows(sample.index, sample.rows[[row]])}"
        rest = sample._replace(values=np.delete(sample.values, row, axis=1), whose=whose)
        distance[row], _, _, log_dets[row] = _scatter_products(rest, target)
    step = _log_t(n - 1, p, distance, log_dets) - density
    a, g, b = (n - 1) * a, (n - 1) * g, (n - 1) * b
    plugin = -(log_det - p * np.log(n - 1) + a) / 2
    return _Predictive(density, plugin, step, (g + (g**2 - a - b + p) / 2) / n)


def _log_t(n: int, p: int, distance: Floats | float, log_det: Floats | float) -> Floats:
    """The predictive log density, from the distance and determinant under the scatter matrix."""
    gammas = np.log(poch((n - np.arange(1, p + 1)) / 2, 0.5)).sum()
    constant = gammas - p / 2 * np.log(np.pi * (n + 1) / n)
    return constant - log_det / 2 - n / 2 * np.log1p(distance * n / (n + 1))


def _center(values: Floats, target: Floats) -> tuple[Floats, Floats]:
    """The rows and the new point less the mean, in two steps so that an offset costs no digits."""
    rough = values.mean(axis=1)
    deviations = values - rough[:, None]
    rest = deviations.mean(axis=1)
    deviations -= rest[:, None]
    return deviations, target - rough - rest


def _products(deviations: Floats, gap: Floats, root: Floats) -> tuple[float, Floats, Floats]:
    """Point with point, point with each row and each row with itself, under inv(root' root)."""
    whiten = lapack.dtrtri(root)[0].T
    rows, point = whiten @ deviations, whiten @ gap
    return float(point @ point), point @ rows, np.einsum("ij,ij->j", rows, rows)


def _scatter_products(sample: _Sample, target: Floats) -> tuple[float, Floats, Floats, float]:
    deviations, gap = _center(sample.values, target)
    root = _scatter_root(deviations, sample)
    return *_products(deviations, gap, root), 2 * np.log(np.abs(root.diagonal())).sum()


def _scatter_root(deviations: Floats, sample: _Sample) -> Floats:
    """The triangular root of the sums of squares and products; refuses a singular one."""
    p, n = deviations.shape
    root = triangle(lambda part: deviations[:, part].T, n, p)
    # Spread no larger than the rounding of the raw values is no spread.
    rounding = 1e-15 * np.sqrt(n) * np.abs(sample.values).max(axis=1)
    inherited = np.abs(lapack.dtrtri(root)[0].T) @ rounding if root.diagonal().all() else 0.0
    flat = np.flatnonzero((np.abs(root.diagonal()) <= rounding) | (inherited >= 1))
    if flat.size:
        raise ValueError(
            f"The covariance of {sample.whose} is singular: {sample.names[flat[0]]!r} is constant "
            "or determined by the columns before it. Leave that column out, or give a known "
            "covariance."
        )
    return root


def _common_root(covariance: Any, samples: list[_Sample]) -> Floats:
    """The upper triangular root of the covariance that is taken as known."""
    names = samples[0].names
    if isinstance(covariance, str):
        check_choice("covariance, if not a matrix,", covariance, (None, "pooled"))
        deviations = np.hstack([_center(s.values, np.zeros(len(names)))[0] for s in samples])
        values = np.hstack([sample.values for sample in samples])
        both = samples[0]._replace(values=values, whose="the pooled populations")
        return _scatter_root(deviations, both) / np.sqrt(deviations.shape[1] - 2)
    if isinstance(covariance, pd.DataFrame) and not isinstance(covariance.columns, pd.RangeIndex):
        if not set(names) <= set(covariance.index) & set(covariance.columns):
            raise ValueError(f"covariance must have a row and a column for each of {names}.")
        covariance = covariance.loc[names, names]
    matrix = np.atleast_2d(np.asarray(covariance, dtype=float))
    if matrix.shape != (len(names), len(names)) or not np.isfinite(matrix).all():
        raise ValueError(
            f"covariance must be a {len(names)} x {len(names)} matrix of finite numbers, for "
            f"{names}; its shape is {matrix.shape}."
        )
    scale = np.sqrt(np.abs(matrix.diagonal()))
    if np.any(np.abs(matrix - matrix.T) > 1e-8 * np.outer(scale, scale)):
        raise ValueError("covariance must be symmetric.")
    root, failed = lapack.dpotrf(matrix)
    flat = [failed - 1] if failed else np.flatnonzero(root.diagonal() < 1e-7 * scale)
    if len(flat):
        raise ValueError(
            f"covariance is singular or not positive definite: it leaves {names[flat[0]]!r} no "
            "variance beyond the columns before it. Correct it, or leave that column out."
        )
    return root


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
    frame: pd.DataFrame, groups: pd.Series, names: list[Hashable], missing: str
) -> tuple[Floats, Labels, pd.Index]:
    """The complete rows: their measurements, of shape (p, n), populations and index."""
    rows = RowMask(frame.index)
    rows.add_labels("population", to_labels(groups, groups.name))
    for i, name in enumerate(names):
        rows.add_numbers(str(i), column(frame, name, "point"), ())
    rows.settle(missing)
    labels = rows.labels["population"]
    if len(labels.levels) != 2:
        raise ValueError(
            f"{groups.name!r} must label exactly two populations, but the complete rows have "
            f"{len(labels.levels)}: {labels.levels[:6].tolist()}. Pass the rows of two."
        )
    return np.stack(list(rows.numbers.values())), labels, rows.index


def _prior_log_odds(prior: Any, levels: pd.Index) -> float:
    if prior is None:
        return 0.0
    if not isinstance(prior, Mapping | pd.Series) or not all(level in prior for level in levels):
        raise ValueError(f"prior must map each of {levels.tolist()} to its probability.")
    first, second = (prior[level] for level in levels)
    if not (first > 0 and second > 0 and abs(first + second - 1) < 1e-6):
        raise ValueError(f"prior must hold two positive probabilities that add to 1; got {prior}.")
    return float(np.log(first / second))
