"""Quantiles of many mixtures of normals, each with its own weights. Arrays are J x n.

This is most of the cost of a table of units, so the normal cdf is read from a table, in single
precision. That moves a limit by about 1e-5 standard deviations.
"""

from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.core.roots import solve

REACH, PER_UNIT = 11, 256  # the table's range and its cells, in standard deviations
SETTLED = 3e-3  # the last step in a score, which leaves an error of about its square

_CDF = special.ndtr(np.arange(-REACH * PER_UNIT, REACH * PER_UNIT + 1) / PER_UNIT)
_TABLE = (_CDF + 1j * np.append(np.diff(_CDF), 0)).astype(np.complex64)  # one look-up gives both
_TABLE[0] = 0  # beyond the table there is no density


def total(weights: Floats, values: Floats) -> Floats:
    """The weighted sum over the components."""
    return np.einsum("jn,jn->n", weights, values)


class Normals:
    """Mixtures in terms of the score x, for the value ``centre + scale * x``.

    The scale is near the narrow components', so that a small step in x is small for all.
    """

    def __init__(self, weights: Floats, means: Floats, sd: Floats) -> None:
        inverse = 1 / sd
        self.centre, self.scale = total(weights, means), 1 / total(weights, inverse)
        away = self.centre - means
        self._spread = np.sqrt(total(weights, away * away + sd * sd)) / self.scale
        self._bound = (np.abs(away).max(axis=0) + REACH * sd.max(axis=0)) / self.scale
        inverse *= PER_UNIT
        self._weights = weights.astype(np.float32)
        self._offsets = np.clip(away * inverse, -1e18, 1e18).astype(np.float32)
        self._slopes = np.minimum(self.scale * inverse, 1e18).astype(np.float32)

    def cdf(self, x: Floats, side: int = 1, units: Ints | None = None) -> tuple[Floats, Floats]:
        """The chance of lying below x, or with ``side`` -1 above it; and the density."""
        parts: Any = self._weights, self._offsets, self._slopes
        weights, offsets, slopes = parts if units is None else (p.take(units, 1) for p in parts)
        places = slopes * np.clip(x, -1e18, 1e18).astype(np.float32)
        places += offsets
        places = places + REACH * PER_UNIT if side == 1 else REACH * PER_UNIT - places
        places.clip(0, len(_TABLE) - 1, out=places)
        cells = np.floor(places)
        places -= cells
        found = _TABLE.take(cells.astype(np.intp), mode="wrap")
        rise = found.imag * weights
        tail = total(weights, found.real) + total(rise, places)
        return tail.astype(float), total(rise, slopes).astype(float)

    def quantile(self, tail: Floats, side: int, units: Ints) -> Floats:
        """For some units, the value with this chance below it, or with ``side`` -1 above it."""
        goal = special.ndtri(np.clip(tail, 1e-25, 1 - 1e-6))
        last, value, slope = np.full((3, len(goal)), np.inf)

        def shortfall(x: Floats) -> tuple[Floats, Floats]:
            """On the scale of normal scores. Units that have settled are extrapolated."""
            some = np.flatnonzero(np.abs(x - last) > SETTLED)
            chosen = None if len(some) == len(self.scale) else units[some]
            chance, density = self.cdf(side * x[some], side, chosen)
            score = special.ndtri(np.clip(chance, 1e-30, 1 - 1e-7))
            last[some], value[some] = x[some], goal[some] - score
            slope[some] = -density * np.sqrt(2 * np.pi) * np.exp(score**2 / 2)
            return value + slope * (x - last), slope

        bound = self._bound[units]
        x = solve(shortfall, goal * self._spread[units], -bound, bound, SETTLED)
        return self.centre[units] + side * self.scale[units] * x
