"""Simulated series and maps, and their correlations by dense algebra."""

import numpy as np
import pandas as pd

from tests.laws.dense import same

SIDE = 5
# A grid, then a pair of areas by themselves, and an island. Areas 7 and 12 have no rows.
PAIRS = [(i, i + 1) for i in range(SIDE**2) if (i + 1) % SIDE]
PAIRS += [(i, i + SIDE) for i in range(SIDE**2 - SIDE)] + [(25, 26), (27, 27)]
NEIGHBOURS = pd.DataFrame(PAIRS, columns=["area", "neighbour"])


def serial(rho, a, b, by="g"):
    gaps = np.abs(np.subtract.outer(a["t"].to_numpy(), b["t"].to_numpy()))
    return rho**gaps * (same(a[by], b[by]) if by else 1)


def leroux(strength, a, b):
    touch = np.zeros((28, 28))
    touch[tuple(np.transpose(PAIRS))] = 1
    touch += touch.T
    precision = (1 - strength) * np.eye(28) + strength * (np.diag(touch.sum(axis=1)) - touch)
    return np.linalg.inv(precision)[np.ix_(a["area"], b["area"])]


def _with_response(rows, covariance, rng):
    rows = rows.assign(x=rng.normal(size=len(rows)), se=rng.uniform(0.2, 0.5, len(rows)))
    errors = rng.multivariate_normal(1 + rows["x"], covariance, method="cholesky")
    return rows.assign(y=rng.normal(errors, rows["se"])).sample(frac=1, random_state=0)


def panel(rho=0.7, whole=False, repeats=1, seed=0):
    """Twelve series with gaps, in three schools. Unless ``whole``, the times are any numbers."""
    rng = np.random.default_rng(seed)
    times = np.arange(9) + (0 if whole else rng.uniform(0, 0.8, 9).round(2))
    rows = pd.DataFrame({"g": np.arange(12).repeat(9), "t": np.tile(times, 12)})
    rows = rows[rng.random(108) > 0.15]
    rows = pd.concat([rows] * repeats, ignore_index=True).eval("school = g // 4")
    covariance = serial(rho, rows, rows) + same(rows["g"]) + 0.5 * serial(0.6, rows, rows, None)
    return _with_response(rows, covariance + 0.1 * np.eye(len(rows)), rng)


def areas(repeats=1, seed=1):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"area": np.setdiff1d(np.arange(28), [7, 12]).repeat(repeats)})
    rows = rows.eval("state = area % 3")
    covariance = leroux(0.8, rows, rows) + 0.3 * same(rows["state"])
    return _with_response(rows, covariance + 0.01 * np.eye(len(rows)), rng)
