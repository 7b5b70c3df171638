"""A population's predictive density at the new point, with each training row and without it."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import poch

from ebglm.allocation.scatter import TrainingSample, center, scatter_root
from ebglm.arrays import Floats
from ebglm.design import name_rows


class PredictiveDensity(NamedTuple):
    """One population's log density at the new point, and what deleting each row does to it."""

    density: float
    plugin: float  # with the estimates taken as true
    step: Floats  # the exact change in `density`
    slope: Floats  # that change to first order in 1 / n, but for its sign


def known_covariance(sample: TrainingSample, target: Floats, root: Floats) -> PredictiveDensity:
    """Normal predictive densities (5.4), less a constant that both populations share."""
    p, n = sample.values.shape
    a, g, b = _products(*center(sample.values, target), root)
    density = -p / 2 * np.log1p(1 / n) - a * n / (2 * (n + 1))
    step = p / 2 * np.log1p(-1 / n**2) + (a / (n + 1) - 2 * g - b / (n - 1)) / (2 * n)
    return PredictiveDensity(density, -a / 2, step, g / n)


def unknown_covariance(sample: TrainingSample, target: Floats) -> PredictiveDensity:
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
    return PredictiveDensity(density, plugin, step, (g + (g**2 - a - b + p) / 2) / n)


def _log_t(n: int, p: int, distance: Floats | float, log_det: Floats | float) -> Floats:
    """The predictive log density, from the distance and determinant under the scatter matrix."""
    gammas = np.log(poch((n - np.arange(1, p + 1)) / 2, 0.5)).sum()
    constant = gammas - p / 2 * np.log(np.pi * (n + 1) / n)
    return constant - log_det / 2 - n / 2 * np.log1p(distance * n / (n + 1))


def _products(deviations: Floats, gap: Floats, root: Floats) -> tuple[float, Floats, Floats]:
    """Point with point, point with each row and each row with itself, under inv(root' root)."""
    whiten = lapack.dtrtri(root)[0].T
    rows, point = whiten @ deviations, whiten @ gap
    return float(point @ point), point @ rows, np.einsum("ij,ij->j", rows, rows)


def _scatter_products(
    sample: TrainingSample, target: Floats
) -> tuple[float, Floats, Floats, float]:
    deviations, gap = center(sample.values, target)
    root = scatter_root(deviations, sample)
    return *_products(deviations, gap, root), 2 * np.log(np.abs(root.diagonal())).sum()
