"""The likelihood of a log odds ratio given a 2 x 2 table's margins, at a cost free of the counts.

It is summed exactly at a few dozen knots a table and interpolated between them by quintics that
match two derivatives. The error in the log-likelihood is below 1e-5 of its distance from its peak.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebglm.arrays import Bools, Floats, Ints, blocks
from ebglm.core.exact.likelihood import UnitLikelihood
from ebglm.core.fourfold import SIGNS, cornfield, empirical_logit, logit_variance, shifts

# Knots, as distances from a table's centre. Beyond the last the log-likelihood is a straight line.
_STEP, _SIDE = 0.15, 31
_KNOTS = np.sinh(_STEP * np.arange(-_SIDE, _SIDE + 1))
_PIECES = len(_KNOTS) + 1
_EDGES = np.concatenate([[-np.inf], _KNOTS, [np.inf]])
_ORIGINS = np.concatenate([_KNOTS[:1], _KNOTS])
_TERMS = 49


@dataclass(frozen=True)
class Tables(UnitLikelihood):
    """The conditional log-likelihoods of k tables, centred on the log odds ratio with 1/2 added.

    ``pieces`` has the polynomials' coefficients, from the constant up (6 x k x pieces).
    """

    centre: Floats
    variance: Floats
    falls_left: Bools
    falls_right: Bools
    pieces: Floats

    def take(self, units: Ints | slice) -> "Tables":
        falls = self.falls_left[units], self.falls_right[units]
        return Tables(self.centre[units], self.variance[units], *falls, self.pieces[:, units])

    def _coefficients(self, piece: Ints, orders: slice = slice(None)) -> Floats:
        first = _PIECES * np.arange(len(piece)).reshape(-1, *[1] * (piece.ndim - 1))
        flat = piece + first
        return np.array([table.take(flat, mode="wrap") for table in self.pieces[orders]])

    def loglike(self, x: Floats, derivatives: int = 1) -> list[Floats]:
        """The log-likelihood at x (k x ...), and its first one or two derivatives."""
        piece = np.clip(np.arcsinh(x) / _STEP + (_SIDE + 1), 0, _PIECES - 1).astype(np.intp)
        return _horner(self._coefficients(piece), x - _ORIGINS[piece], derivatives)

    def peak(self, mean: Floats, tau2: Floats) -> tuple[Floats, Floats, Floats]:
        """The posterior mode of x under N(mean, tau2), with the log-likelihood and the precision.

        The log posterior is concave, so a binary search on its slope finds the mode's piece.
        """
        piece = np.zeros(mean.shape, dtype=np.intp)
        for jump in (32, 16, 8, 4, 2, 1):
            trial = piece + jump
            slope = self._coefficients(trial, slice(1, 2))[0]
            piece = np.where(tau2 * slope > _ORIGINS[trial] - mean, trial, piece)
        coefficients, origin = self._coefficients(piece), _ORIGINS[piece]
        low, high = _EDGES[piece], _EDGES[piece + 1]
        x = (origin + np.minimum(high, _KNOTS[-1])) / 2
        for _ in range(3):
            _, slope, bend = _horner(coefficients, x - origin, 2)
            precision = 1 / tau2 - np.minimum(bend, 0)
            x = np.clip(x + (slope - (x - mean) / tau2) / precision, low, high)
        return x, _horner(coefficients, x - origin, 1)[0], precision


def _horner(coefficients: Floats, offset: Floats, derivatives: int) -> list[Floats]:
    value, slope, bend = coefficients[-1] * offset + coefficients[-2], coefficients[-1], 0.0
    for coefficient in coefficients[-3::-1]:
        if derivatives > 1:
            bend = bend * offset + slope
        slope = slope * offset + value
        value = value * offset + coefficient
    return [value, slope, np.multiply(2, bend)][: derivatives + 1]


def make_tables(cells: Floats) -> Tables:
    """From whole counts (4 x k): treated events and non-events, then the controls' likewise."""
    centre, variance = empirical_logit(cells + 0.5), logit_variance(cells + 0.5)
    least, most = shifts(cells)
    order = np.argsort(most - least)
    pieces = np.empty((6, len(centre), _PIECES))
    for part in blocks(len(centre), len(_KNOTS) * _TERMS):
        rows = order[part]
        at_knots = _exact(
            cells[:, rows, None], least[rows, None], most[rows, None], centre[rows, None] + _KNOTS
        )
        pieces[:, rows] = _quintics(*at_knots)
    return Tables(centre, variance, least < 0, most > 0, pieces)


def _exact(
    cells: Floats, least: Floats, most: Floats, delta: Floats
) -> tuple[Floats, Floats, Floats]:
    """The log-likelihood and its two derivatives (k x knots), from at most 49 terms each."""
    terms = int((most - least).max()) + 1
    if terms <= _TERMS:
        shift = least[..., None] + np.arange(terms)
        stride = np.ones_like(delta)
    else:
        middle = cornfield(cells, least, most, delta)
        moved = np.maximum(cells + SIGNS[:, None, None] * middle, 0.5)
        spread = 1 / logit_variance(moved)  # about the variance of the shift
        # The shift is a sum of Bernoulli variables, so its characteristic function is at most
        # exp(-variance (1 - cos t)). Summing every stride-th term then errs by under exp(-22).
        stride = np.floor(2 * np.pi / np.arccos(1 - 22 / np.maximum(spread, 11)))
        stride[spread < 11] = 1
        first = np.maximum(np.round(middle) - _TERMS // 2 * stride, least)
        shift = first[..., None] + stride[..., None] * np.arange(_TERMS)
    possible = shift <= most[..., None]
    shift = np.minimum(shift, most[..., None])
    logs = np.where(possible, _log_ways(cells[..., None], shift), -np.inf)
    logs = logs + shift * delta[..., None]
    top = logs.max(axis=-1)
    chances = np.exp(logs - top[..., None])
    total = chances.sum(axis=-1)
    mean = (chances * shift).sum(axis=-1) / total
    variance = (chances * (shift - mean[..., None]) ** 2).sum(axis=-1) / total
    return -top - np.log(total * stride), -mean, -variance


def _log_ways(cells: Floats, shift: Floats) -> Floats:
    """The log of the shifted table's number of arrangements over the observed table's."""
    logs = np.zeros(shift.shape)
    for cell, sign in zip(cells, SIGNS, strict=True):
        logs += special.gammaln(cell + 1) - special.gammaln(cell + 1 + sign * shift)
    return logs


def _quintics(value: Floats, slope: Floats, bend: Floats) -> Floats:
    """Hermite's quintic between each pair of knots, and the tangent beyond either end."""
    width = np.diff(_KNOTS)
    pieces = np.zeros((6, len(value), _PIECES))
    pieces[:2, :, 0] = value[:, 0], slope[:, 0]
    pieces[:2, :, 1:] = value, slope
    pieces[2, :, 1:-1] = bend[:, :-1] / 2
    # What the quadratic from the left knot misses at the right one, in each derivative.
    rise = (np.diff(value) - width * (slope[:, :-1] + width * bend[:, :-1] / 2)) / width**3
    turn = (np.diff(slope) - width * bend[:, :-1]) / width**2
    curl = np.diff(bend) / width
    pieces[3, :, 1:-1] = 10 * rise - 4 * turn + curl / 2
    pieces[4, :, 1:-1] = (-15 * rise + 7 * turn - curl) / width
    pieces[5, :, 1:-1] = (6 * rise - 3 * turn + curl / 2) / width**2
    return pieces
