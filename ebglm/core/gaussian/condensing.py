"""Many units replaced by a few that give the same sums at every prior variance."""

from functools import cache

import numpy as np

from ebglm.arrays import Floats, blocks
from ebglm.progress import progress

# Any function of v that we sum is analytic within pi of the real axis of log v, so over a range
# of 3 in log v a polynomial through 22 Chebyshev points matches it to about 1e-13.
BIN_WIDTH = 3.0
BIN_NODES = 22


def condense(rows: Floats, variance: Floats, count: Floats) -> tuple[Floats, ...]:
    """For m outcomes, the stand-in units' variances, counts and cross-products, padded with 0."""
    tables = [_condense(*outcome) for outcome in zip(rows, variance, count, strict=True)]
    return tuple(_stack(parts) for parts in zip(*tables, strict=True))


def _stack(parts: tuple[Floats, ...]) -> Floats:
    stacked = np.zeros((len(parts), max(map(len, parts)), *parts[0].shape[1:]))
    for row, part in zip(stacked, parts, strict=True):
        row[: len(part)] = part
    return stacked


@cache
def _chebyshev(n: int) -> tuple[Floats, Floats]:
    """Chebyshev points, and the matrix from sums of Chebyshev polynomials to weights at them."""
    angles = np.pi * (np.arange(n) + 0.5) / n
    weights = np.cos(np.outer(angles, np.arange(n))) * (2 / n)
    weights[:, 0] /= 2
    return np.cos(angles), weights


def _condense(rows: Floats, variance: Floats, count: Floats) -> tuple[Floats, ...]:
    """One outcome's stand-in units: their variances, counts and cross-products."""
    logs = np.log(variance)
    low, span = logs.min(), np.ptp(logs)
    bins = int(np.ceil(span / BIN_WIDTH))
    if bins <= 1:
        return _condense_bin(rows, logs, count)
    which = np.minimum((logs - low) * (bins / span), bins - 1).astype(np.int16)
    members = (np.flatnonzero(which == b) for b in np.flatnonzero(np.bincount(which)))
    tables = [_condense_bin(rows.take(i, axis=1), logs[i], count[i]) for i in members]
    return tuple(np.concatenate(parts) for parts in zip(*tables, strict=True))


def _condense_bin(rows: Floats, logs: Floats, count: Floats) -> tuple[Floats, Floats, Floats]:
    q, k = rows.shape
    low, high = logs.min(), logs.max()
    middle, half = (low + high) / 2, (high - low) / 2
    n = 1 if half == 0 else min(BIN_NODES, k, 8 + int(10 * half))
    if n == k:
        return np.exp(logs), count, np.einsum("ak,bk->kab", rows, rows).reshape(k, -1)
    moments, counts = np.zeros((n, q, q)), np.zeros(n)
    for part in progress(list(blocks(k, cells=4096)), "Condensing the rows"):
        z = rows[:, part]
        powers = np.empty((n, z.shape[1]))
        powers[0] = 1
        powers[1:2] = (logs[part] - middle) / (half or 1)
        twice = 2 * powers[min(1, n - 1)]
        for j in range(2, n):
            np.subtract(np.multiply(twice, powers[j - 1], out=powers[j]), powers[j - 2], powers[j])
        counts += powers @ count[part]
        for a in range(q):
            left, right = (powers * z[a], z[a:]) if n < q - a else (powers, z[a:] * z[a])
            moments[:, a, a:] += left @ right.T
    moments += np.triu(moments, 1).swapaxes(1, 2)
    points, weights = _chebyshev(n)
    return np.exp(middle + half * points), weights @ counts, weights @ moments.reshape(n, -1)
