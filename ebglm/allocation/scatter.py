"""The triangular root of a covariance, estimated or given. A singular one is refused."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from ebglm.arrays import Floats, Ints
from ebglm.design.rank import triangle
from ebglm.exceptions import check_choice


class TrainingSample(NamedTuple):
    """Measurements of shape (p, n), with what a message needs to name them."""

    values: Floats
    names: list[Hashable]
    whose: str
    index: pd.Index
    rows: Ints


def center(values: Floats, target: Floats) -> tuple[Floats, Floats]:
    """The rows and the new point less the mean, in two steps so that an offset costs no digits."""
    rough = values.mean(axis=1)
    deviations = values - rough[:, None]
    rest = deviations.mean(axis=1)
    deviations -= rest[:, None]
    return deviations, target - rough - rest


def scatter_root(deviations: Floats, sample: TrainingSample) -> Floats:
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


def common_root(covariance: object, samples: list[TrainingSample]) -> Floats:
    """The upper triangular root of the covariance that is taken as known."""
    names = samples[0].names
    if isinstance(covariance, str):
        check_choice("covariance, if not a matrix,", covariance, (None, "pooled"))
        deviations = np.hstack([center(s.values, np.zeros(len(names)))[0] for s in samples])
        values = np.hstack([sample.values for sample in samples])
        both = samples[0]._replace(values=values, whose="the pooled populations")
        return scatter_root(deviations, both) / np.sqrt(deviations.shape[1] - 2)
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
