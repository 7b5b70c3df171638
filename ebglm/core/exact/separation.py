"""Whether a regression on concave likelihoods has a finite maximum."""

import numpy as np
from scipy import optimize

from ebglm.arrays import Bools, Floats
from ebglm.core.exact.newton import Basis

_SAMPLE = 2000
_BATCH = 200  # constraints added to the linear program at a time


def runaway_direction(exog: Floats, falls_left: Bools, falls_right: Bools) -> Floats | None:
    """A change of the coefficients along which no row's likelihood falls, if there is one."""
    if (step := len(exog) // (_SAMPLE + 20 * exog.shape[1])) > 3:  # some rows usually settle it
        sample = exog[::step], falls_left[::step], falls_right[::step]
        if np.linalg.matrix_rank(sample[0]) == exog.shape[1] and runaway_direction(*sample) is None:
            return None
    basis, _, to_params = Basis.of(exog)

    def unseen(rows: Bools) -> Floats:
        values, vectors = np.linalg.eigh(basis.T * rows @ basis)
        return vectors[:, values < 1e-13]

    free = unseen(falls_left & falls_right)
    if not free.size:
        return None
    if (blind := unseen(falls_left | falls_right)).size:
        return to_params @ blind[:, 0]
    sign = falls_left.astype(float) - falls_right
    direction = _gaining_direction((sign[:, None] * (basis @ free))[sign != 0])
    return None if direction is None else to_params @ free @ direction


def _gaining_direction(gains: Floats) -> Floats | None:
    """A direction in which some rows gain and none loses.

    A few rows usually rule out every direction, so the linear program takes only those that its
    last answer broke.
    """
    gains = gains * np.sqrt(len(gains))  # of order 1, as the solver's tolerances assume
    total, held = gains.mean(axis=0), np.arange(0, len(gains), 1 + len(gains) // _BATCH)
    while True:
        best = optimize.linprog(-total, -gains[held], np.zeros(len(held)), bounds=(-1, 1))
        if best.fun > -1e-4 / len(gains):
            return None
        change = gains @ best.x
        broken = np.setdiff1d(np.flatnonzero(change < -1e-7), held)
        if not broken.size:
            return best.x
        held = np.append(held, broken[np.argsort(change[broken])[:_BATCH]])
