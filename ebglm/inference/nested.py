"""Whether one fit is nested in another, as a likelihood-ratio test needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse, special

from ebglm.arrays import Floats
from ebglm.core.theta.parameters import Matrix
from ebglm.design import Design, RandomTerm
from ebglm.design.known import KnownCorrelation, SamplingCovariance
from ebglm.design.structures import Neighbours

NOT_NESTED = "The restricted fit must be nested in this one, with fewer terms."
OTHER_ROWS = "The two fits must use the same rows. Did a gap drop some from one?"


def nested_constraints(full: Any, restricted: Any) -> Floats:
    """The combinations of the full fit's coefficients that the restricted one sets to zero.

    Between REML fits there must be none.
    """
    if type(restricted.model) is not type(full.model):
        raise ValueError("The two fits must be of the same kind of model.")
    if type(getattr(full, "_link", None)) is not type(getattr(restricted, "_link", None)):
        raise ValueError("The two fits must have the same link.")
    ours, theirs = full._design, restricted._design
    df, methods = len(full.params) - len(restricted.params), {full.method, restricted.method}
    if methods != {"ml"} and not (methods == {"reml"} and df == 0):
        raise ValueError(
            'A likelihood-ratio test needs two fits with method="ml", or with "reml" and the '
            "same fixed terms."
        )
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


def _same_matrix(ours: SamplingCovariance | None, theirs: SamplingCovariance | None) -> bool:
    if ours is None or theirs is None:
        return all(each is None or each.is_diagonal for each in (ours, theirs))
    return not (ours.to_sparse() != theirs.to_sparse()).nnz


def check_random_nested(ours: Sequence[RandomTerm], theirs: Sequence[RandomTerm]) -> None:
    """Refuse a smaller model with a random term that is no part of one of ours."""
    for term in theirs:
        if not any(
            set(term.exog_names) <= set(own.exog_names)
            and term.groups.determines(own.groups)
            and own.groups.determines(term.groups)
            and _holds_correlation(own, term)
            for own in ours
        ):
            raise ValueError(
                f"The restricted fit must be nested in this one, which lacks its {term.written!r}."
            )


def _holds_correlation(ours: RandomTerm, theirs: RandomTerm) -> bool:
    """Whether our groups have their correlation, or one that can be estimated as none."""
    if theirs.correlation is None:
        return ours.correlation is None or bool(ours.correlation.shapes)
    if type(ours.correlation) is not type(theirs.correlation):
        return False
    found = []
    for term in ours, theirs:
        if isinstance(term.correlation, KnownCorrelation):
            found.append(sparse.csr_array(term.correlation.between(term.groups.levels)))
        elif isinstance(term.correlation, Neighbours):
            found.append(term.correlation.touching(term.groups.levels))
    return not found or abs(found[0] - found[1]).max() < 1e-10


def count_shapes(terms: Sequence[RandomTerm]) -> int:
    """The parameters of the terms' correlations between groups. At 0 those are independent."""
    return sum(len(term.correlation.shapes) for term in terms if term.correlation)


def dropped_spread(ours: Design, theirs: Design) -> int:
    """How many covariates of ``spread=`` a smaller model lacks. It must have the same weights."""
    same = np.array_equal(ours.numbers.get("weights", ()), theirs.numbers.get("weights", ()))
    if not (same and set(theirs.spread_names) <= set(ours.spread_names)):
        raise ValueError("The restricted fit must have the same weights=, and no other spread=.")
    return len(ours.spread_names) - len(theirs.spread_names)


def count_parameters(sizes: Sequence[int]) -> int:
    """In covariance matrices of these sizes."""
    return sum(Matrix(size).dimension for size in sizes)


def chi_square_tail(statistic: float, df: int, on_boundary: bool) -> float:
    """With a variance of 0 under the hypothesis, half the statistics have one df less."""
    if not statistic:
        return 1.0
    return float(special.chdtrc([df, max(df - on_boundary, 1e-300)], statistic).mean())
