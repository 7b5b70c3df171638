"""The likelihood of a log odds ratio given a 2 x 2 table's margins, at a cost free of the counts.

It is summed exactly at a few dozen knots a table, and interpolated between them.
"""

import numpy as np
from scipy import special

from ebglm.arrays import Floats, blocks
from ebglm.core.exact.profile import ExactProfile
from ebglm.core.exact.tabulated import KNOTS, PIECES, Tabulated, quintics
from ebglm.core.fourfold import SIGNS, cornfield, empirical_logit, logit_variance, shifts
from ebglm.core.profile import Target
from ebglm.design import Design

_TERMS, _MOST_LISTED = 49, 1500


class TableProfile(ExactProfile):
    """Tables keep the hyperprior for the coefficients that their own study supports."""

    most_scanned = 600

    def hyperprior(self, target: Target, tau2: Floats, typical: Floats) -> Floats:
        if target == "coefficients":
            return 1 / np.sqrt(tau2 * (tau2 + typical))
        return super().hyperprior(target, tau2, typical)


def cells_of(design: Design) -> Floats:
    """The counts (4 x k) of a model's design."""
    return np.round(list(design.numbers.values()))


def make_tables(cells: Floats) -> Tabulated:
    """From whole counts (4 x k): treated events and non-events, then the controls' likewise."""
    centre, variance = empirical_logit(cells + 0.5), logit_variance(cells + 0.5)
    least, most = shifts(cells)
    order = np.argsort(most - least)
    pieces = np.empty((len(centre), 6, PIECES))
    for part in blocks(len(centre), len(KNOTS) * _TERMS):
        rows = order[part]
        at_knots = _exact(
            cells[:, rows, None], least[rows, None], most[rows, None], centre[rows, None] + KNOTS
        )
        pieces[rows] = quintics(*at_knots)
    return Tabulated(centre, variance, least < 0, most > 0, pieces)


def _exact(
    cells: Floats, least: Floats, most: Floats, delta: Floats
) -> tuple[Floats, Floats, Floats]:
    """The log-likelihood and its two derivatives (k x knots), from at most 49 terms each."""
    terms = int((most - least).max()) + 1
    first, stride = least, np.ones_like(least)
    if terms > _TERMS:
        middle = cornfield(cells, least, most, delta)
        moved = np.maximum(cells + SIGNS[:, None, None] * middle, 0.5)
        spread = 1 / logit_variance(moved)  # about the variance of the shift
        # The shift is a sum of Bernoulli variables, so its characteristic function is at most
        # exp(-variance (1 - cos t)). Summing every stride-th term then errs by under exp(-22).
        stride = np.floor(2 * np.pi / np.arccos(1 - 22 / np.maximum(spread, 11)))
        stride[spread < 11] = 1
        first = np.maximum(np.round(middle) - _TERMS // 2 * stride, least)
    steps = np.arange(min(terms, _TERMS))
    if terms <= _MOST_LISTED:  # the knots share their terms, so each is worked out once
        listed = _log_ways(cells, least + np.arange(terms + 1), most)
        start = (first - least).astype(np.intp) + (terms + 1) * np.arange(len(least))[:, None]
        places = start + np.multiply.outer(steps, stride.astype(np.intp))
        logs = listed.take(np.minimum(places, start + (terms - first + least).astype(np.intp)))
    else:
        logs = _log_ways(cells, first + np.multiply.outer(steps, stride), most)
    logs = logs + np.multiply.outer(steps, stride * delta)
    top = logs.max(axis=0)
    logs -= top
    chances = np.exp(np.maximum(logs, -700, out=logs), out=logs)
    # Moments about the likeliest step, so that a tiny variance keeps its digits.
    away = steps[:, None, None] - np.round(np.tensordot(steps, chances, 1) / chances.sum(axis=0))
    total, tilted = chances.sum(axis=0), chances * away
    mean, square = tilted.sum(axis=0) / total, np.einsum("n...,n...->...", tilted, away) / total
    value = -top - first * delta - np.log(total * stride)
    return value, -first - stride * (mean - away[0]), -(stride**2) * (square - mean**2)


def _log_ways(cells: Floats, shift: Floats, most: Floats) -> Floats:
    """The log of the shifted table's number of arrangements over the observed table's."""
    logs, shift = np.where(shift <= most, 0, -np.inf), np.minimum(shift, most)
    for cell, sign in zip(cells, SIGNS, strict=True):
        logs += special.gammaln(cell + 1) - special.gammaln(cell + 1 + sign * shift)
    return logs
