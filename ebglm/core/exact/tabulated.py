"""Log-likelihoods that are costly to evaluate, interpolated between a few dozen knots a unit.

Quintics match two derivatives at each knot. The error in the log-likelihood is below 1e-5 of its
distance from its peak.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.exact.likelihood import UnitLikelihood, by_unit

# Knots, as distances from a unit's centre. Beyond the last the log-likelihood is a straight line.
_STEP, _SIDE = 0.15, 31
KNOTS = np.sinh(_STEP * np.arange(-_SIDE, _SIDE + 1))
PIECES = len(KNOTS) + 1
ORIGINS = np.concatenate([KNOTS[:1], KNOTS])
_EDGES = np.concatenate([[-np.inf], KNOTS, [np.inf]])


@dataclass(frozen=True)
class Tabulated(UnitLikelihood):
    """``pieces`` has the polynomials' coefficients, from the constant up (k x 6 x `PIECES`)."""

    centre: Floats
    variance: Floats
    falls_left: Bools
    falls_right: Bools
    pieces: Floats

    def take(self, units: Ints | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[units] for field in fields(self)))

    def loglike(self, x: Floats, derivatives: int = 1) -> list[Floats]:
        piece = piece_of(x)
        return horner(look_up(self.pieces, piece), x - ORIGINS[piece], derivatives)

    def peak(self, mean: Floats, tau2: Floats) -> tuple[Floats, Floats, Floats]:
        """The log posterior is concave, so a binary search on its slope finds the mode's piece."""
        piece = np.zeros(mean.shape, dtype=np.intp)
        for jump in (32, 16, 8, 4, 2, 1):
            trial = piece + jump
            (slope,) = look_up(self.pieces, trial, slice(1, 2))
            piece = np.where(tau2 * slope > ORIGINS[trial] - mean, trial, piece)
        coefficients, origin = look_up(self.pieces, piece), ORIGINS[piece]
        low, high = _EDGES[piece], _EDGES[piece + 1]
        x = (origin + np.minimum(high, KNOTS[-1])) / 2
        for _ in range(3):
            _, slope, bend = horner(coefficients, x - origin, 2)
            precision = 1 / tau2 - np.minimum(bend, 0)
            x = np.clip(x + (slope - (x - mean) / tau2) / precision, low, high)
        return x, horner(coefficients, x - origin, 1)[0], precision


def piece_of(x: Floats) -> Ints:
    """The piece in which each x lies."""
    return np.clip(np.arcsinh(x) / _STEP + (_SIDE + 1), 0, PIECES - 1).astype(np.intp)


def look_up(pieces: Floats, piece: Ints, orders: slice = slice(None)) -> list[Floats]:
    """Each unit's coefficients in the given pieces (k x ...)."""
    flat, (count, terms, _) = pieces.ravel(), pieces.shape
    places = piece + by_unit(terms * PIECES * np.arange(count), piece)
    return [flat[order * PIECES :][places] for order in range(terms)[orders]]


def horner(coefficients: list[Floats] | Floats, offset: Floats, derivatives: int) -> list[Floats]:
    """A polynomial's value and its first derivatives."""
    value, slope = coefficients[-1] * offset + coefficients[-2], coefficients[-1]
    bend: Floats | float = 0.0
    for coefficient in coefficients[-3::-1]:
        if derivatives > 1:
            bend = bend * offset + slope
        slope = slope * offset + value
        value = value * offset + coefficient
    return [value, slope, np.multiply(2, bend)][: derivatives + 1]


def quintics(value: Floats, slope: Floats, bend: Floats, knots: Floats = KNOTS) -> Floats:
    """Hermite's quintic between each pair of knots, and the tangent beyond either end."""
    width = np.diff(knots)
    pieces = np.zeros((len(value), 6, len(knots) + 1))
    pieces[:, 0, 0], pieces[:, 1, 0] = value[:, 0], slope[:, 0]
    pieces[:, 0, 1:], pieces[:, 1, 1:] = value, slope
    pieces[:, 2, 1:-1] = bend[:, :-1] / 2
    # What the quadratic from the left knot misses at the right one, in each derivative.
    rise = (np.diff(value) - width * (slope[:, :-1] + width * bend[:, :-1] / 2)) / width**3
    turn = (np.diff(slope) - width * bend[:, :-1]) / width**2
    curl = np.diff(bend) / width
    pieces[:, 3, 1:-1] = 10 * rise - 4 * turn + curl / 2
    pieces[:, 4, 1:-1] = (-15 * rise + 7 * turn - curl) / width
    pieces[:, 5, 1:-1] = (6 * rise - 3 * turn + curl / 2) / width**2
    return pieces
