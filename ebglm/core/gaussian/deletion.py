"""Refits without each of some units.

Among many units, nearly every one can be subtracted from the sums, at a cost that does not grow
with their number. The few that dominate the sums need a fit from the rows.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.deletions import Deletions
from ebglm.core.gaussian.analysis import LEAST_SHARE_LEFT, GaussianAnalysis, in_blocks
from ebglm.core.gaussian.factor import orthonormal
from ebglm.core.gaussian.sums import Sums
from ebglm.core.gaussian.whitening import whiten
from ebglm.progress import progress

MOST_SHARE = 0.9  # of any sum of squares, for a unit that is subtracted: it costs one digit


def _subtractable(sums: Sums, rows: Floats, variance: Floats) -> Bools:
    """Whether the others keep a share of every sum of squares, wherever the search may go."""
    largest = np.zeros(len(rows))
    for tau2 in np.append(sums.to_tau2(sums.grid()[::4]), sums.highest):
        gram = sums.gram((sums.variance / (sums.variance + tau2))[:, None])[0, 0]
        gram[-1, -1] += 1e-300  # an exact fit
        size = np.sqrt(gram.diagonal())
        scaled = rows / size
        shares = np.sum(scaled @ np.linalg.inv(gram / size / size[:, None]) * scaled, axis=1)
        largest = np.maximum(largest, shares * (variance / (variance + tau2)))
    return largest < MOST_SHARE


def _fits_without(whole: GaussianAnalysis, units: Ints) -> Iterator[tuple[Ints, GaussianAnalysis]]:
    """In blocks, places among ``units`` and the fits without them, where those are possible."""
    endog, exog, variance, known = whole.endog, whole.exog, whole.variance, whole.known
    k, p = exog.shape
    left = np.arange(len(units) if k > p + 1 else 0)
    if type(whole.sums) is Sums and whole.sums.variance.size < k:
        rows, own = whiten(endog, exog, variance)[0][0].T[units], variance[0, units]
        extreme = np.isin(units, [variance.argmin(), variance.argmax()])  # they set the scale
        easy = _subtractable(whole.sums, rows, own) & ~extreme
        places, left = np.flatnonzero(easy), np.flatnonzero(~easy)
        parts = in_blocks(len(places), exog[: whole.sums.variance.size])
        for part in progress(parts, "Leaving each unit out"):
            sums = whole.sums.without(own[places[part]], rows[places[part]])
            yield places[part], GaussianAnalysis(endog, exog, variance, known, sums)
    if left.size:
        leverage = np.sum(orthonormal(exog)[units[left]] ** 2, axis=1)
        left = left[1 - leverage > LEAST_SHARE_LEFT]
    for part in progress(in_blocks(len(left), exog), "Fitting without each unit"):
        absent = np.arange(k) == units[left[part], None]
        cells = np.where(absent, 0, endog), np.where(absent, np.inf, variance)
        yield left[part], GaussianAnalysis(cells[0], exog, cells[1], known)


def leave_out(
    whole: GaussianAnalysis, method: str, units: Ints, errors: tuple[Floats, Floats]
) -> Deletions:
    """Fit one outcome again without each of ``units``.

    For the p-values, each error is a mixture of normals, with some variances and weights (E x k).
    """
    (endog,), exog, (variance,) = whole.endog, whole.exog, whole.variance
    table = np.full((len(units), 5 + 2 * exog.shape[1]), np.nan)
    for places, rest in _fits_without(whole, units):
        unit = units[places]
        fitted, (nodes, weights) = rest.fit(method), rest.rule("new units")
        scores, (own, shares) = [], (each[:, unit, None] for each in errors)
        for at, noise in (fitted, variance[unit, None]), (nodes, own):
            error = at.variance_at(exog[unit])
            resid = endog[unit, None] - (at.params @ exog[unit, :, None])[..., 0]
            scores.append(resid / np.sqrt(noise + at.tau2 + error))
        tails = [
            np.sum(shares * weights * special.ndtr(s), (0, 2)) for s in (scores[1], -scores[1])
        ]
        table[places] = np.column_stack(
            [
                fitted.tau2,
                rest.sums.at(0 * fitted.tau2).rss,
                fitted.log_det,
                scores[0],
                2 * np.minimum(*tails),
                fitted.params[:, 0],
                np.linalg.norm(fitted.root[:, 0], axis=2),
            ]
        )
        del rest, fitted, nodes, at  # a wide design has no room for two fits' matrices
    tau2, q, log_det, student, pvalue = table[:, :5].T
    return Deletions(tau2, q, log_det, student, pvalue, *np.split(table[:, 5:], 2, axis=1))
