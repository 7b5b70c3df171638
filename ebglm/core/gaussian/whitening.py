"""A basis for the weighted rows that is well conditioned at every prior variance."""

import numpy as np

from ebglm.arrays import Floats, Ints, blocks


def whiten(endog: Floats, exog: Floats, variance: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Rows of [X y] / sqrt(v) (m x q x k) in a basis that is well conditioned at every tau2.

    Elimination with row pivoting makes each column vanish exactly at the more precise units that
    earlier columns fit. That removes offsets, units and collinearity, and keeps a unit with a
    minute variance from swamping the other directions.
    """
    (m, k), p = endog.shape, exog.shape[1]
    rows = np.empty((m, p + 1, k))
    scale = np.sqrt(variance, out=rows[:, p])
    np.divide(exog.T, scale[:, None], out=rows[:, :p])
    np.divide(endog, scale, out=scale)
    return rows, *eliminate(rows)


def eliminate(rows: Floats) -> tuple[Floats, Floats, Floats]:
    """Change the basis in place. Returns the ``origin``, ``basis`` and ``log_det`` of `Sums`."""
    m, p = len(rows), rows.shape[1] - 1
    upper = np.zeros((m, p, p + 1))
    _eliminate(rows, upper, 0, p, p + 1)
    basis = np.linalg.inv(upper[:, :, :p])
    origin = (basis @ upper[:, :, p:])[..., 0]
    return origin, basis, 2 * np.log(np.abs(upper.diagonal(0, 1, 2))).sum(axis=1)


def _eliminate(rows: Floats, upper: Floats, start: int, stop: int, end: int) -> Ints:
    """Pivot on columns start..stop of each outcome in place, clearing them from those up to end.

    Returns the pivot units. LAPACK's LU would reorder the units, and takes one outcome a call.
    """
    outcomes = np.arange(len(rows))
    if stop - start > 8:  # halve, so that a wide design is cleared by matrix products
        middle = (start + stop) // 2
        first = _eliminate(rows, upper, start, middle, middle)
        ends = np.take_along_axis(rows[:, start:end], first[:, None], axis=2).swapaxes(1, 2)
        factors = upper[:, start:middle, middle:end]
        factors[:] = np.linalg.solve(ends[:, :, : middle - start], ends[:, :, middle - start :])
        for part in blocks(rows.shape[2], len(rows) * (end - middle), cells=2**20):
            rows[:, middle:end, part] -= factors.swapaxes(1, 2) @ rows[:, start:middle, part]
        rows[outcomes[:, None], middle:end, first] = 0
        return np.hstack([first, _eliminate(rows, upper, middle, stop, end)])
    pivots = np.empty((len(rows), stop - start), dtype=np.intp)
    for j in range(start, stop):
        pivot = pivots[:, j - start] = np.abs(rows[:, j]).argmax(axis=1)
        top = upper[:, j, j:end] = rows[outcomes, j:end, pivot]
        for part in blocks(rows.shape[2], len(rows) * (end - j)):
            rows[:, j, part] /= top[:, :1]
            rows[:, j + 1 : end, part] -= top[:, 1:, None] * rows[:, j, None, part]
    return pivots
