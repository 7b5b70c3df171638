"""Refits without each of some units. Each costs as much as a fit, so all k cost k times that."""

import numpy as np
from scipy import special

from ebglm.arrays import Ints
from ebglm.core.deletions import Deletions
from ebglm.core.gaussian.analysis import GaussianAnalysis, analyses, in_blocks
from ebglm.progress import progress


def leave_out(whole: GaussianAnalysis, method: str, units: Ints) -> Deletions:
    """Fit one outcome again without each of ``units``."""
    (endog,), exog, (variance,) = whole.endog, whole.exog, whole.variance
    p = exog.shape[1]
    table = np.full((len(units), 5 + 2 * p), np.nan)
    for part in progress(in_blocks(len(units), exog), "Leaving each unit out"):
        left_out = units[part]
        gappy = np.where(np.arange(len(endog)) == left_out[:, None], np.nan, endog)
        for rows, rest in analyses(
            gappy, exog, np.broadcast_to(variance, gappy.shape), whole.known
        ):
            unit = left_out[rows]
            fitted, mixture = rest.fit(method), rest.mixture("new units")
            scores = []
            for at in (fitted, mixture):
                error = np.sum((exog[unit, None, None] @ at.root) ** 2, axis=(2, 3))
                resid = endog[unit, None] - (at.params @ exog[unit, :, None])[..., 0]
                scores.append(resid / np.sqrt(variance[unit, None] + at.tau2 + error))
            tails = [np.sum(mixture.weights * special.ndtr(s), 1) for s in (scores[1], -scores[1])]
            table[part.start + rows] = np.column_stack(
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
            del rest, fitted, mixture, at  # a wide design has no room for two fits' matrices
    tau2, q, log_det, student, pvalue = table[:, :5].T
    return Deletions(tau2, q, log_det, student, pvalue, *np.split(table[:, 5:], 2, axis=1))
