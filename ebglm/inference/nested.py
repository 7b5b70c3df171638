"""Whether one fit is nested in another, as a likelihood-ratio test needs."""

from typing import Any

import numpy as np

from ebglm.arrays import Floats

NOT_NESTED = "The restricted fit must be nested in this one, with fewer terms."
OTHER_ROWS = "The two fits must use the same rows. Did a gap drop some from one?"


def nested_constraints(full: Any, restricted: Any, allow_reml: bool = False) -> Floats:
    """The combinations of the full fit's coefficients that the restricted one sets to zero.

    If REML fits are allowed, there must be none between them.
    """
    if type(restricted.model) is not type(full.model):
        raise ValueError("The two fits must be of the same kind of model.")
    ours, theirs = full._design, restricted._design
    df, methods = len(full.params) - len(restricted.params), {full.method, restricted.method}
    if methods != {"ml"} and not (allow_reml and methods == {"reml"} and df == 0):
        raise ValueError('A likelihood-ratio test needs two fits with method="ml".')
    if not np.array_equal(ours.endog, theirs.endog):
        raise ValueError(OTHER_ROWS)
    if not _same_matrix(ours.covariance, theirs.covariance):
        raise ValueError("The two fits must have the same covariance=.")
    span, triangle = np.linalg.qr(ours.exog)
    inside = span.T @ theirs.exog
    outside = np.linalg.norm(theirs.exog - span @ inside, axis=0)
    if df < 0 or (outside > 1e-8 * np.linalg.norm(theirs.exog, axis=0)).any():
        raise ValueError(NOT_NESTED)
    return np.linalg.qr(inside, mode="complete")[0][:, len(restricted.params) :].T @ triangle


def _same_matrix(ours: Any, theirs: Any) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    return not (ours.to_sparse() != theirs.to_sparse()).nnz
