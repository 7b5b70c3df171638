"""The covariance of the coefficients, allowing for the noise in the weights.

Matrices are in the basis that makes the weighted design orthonormal, where the naive covariance
is the identity. A vector stands for a diagonal matrix.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ebglm.arrays import Floats, Ints
from ebglm.core.sandwich import ClusterSums
from ebglm.core.variances.moderation import Moderation, Noise
from ebglm.inference import Covariance, FixedCovariance, cluster_covariance
from ebglm.inference.covariance import RaisedCovariance, WeightsCovariance
from ebglm.variance.rows import OwnMeans, Rows


def _root(rows: Rows | OwnMeans, matrix: Floats) -> Floats:
    if matrix.ndim == 1:
        return rows.basis * np.sqrt(matrix)
    return rows.basis @ np.linalg.cholesky(matrix)


CORRECTED = (
    "Standard errors and degrees of freedom allow for having estimated the weights: each group's "
    "variance, and the prior's df and scale."
)


def iterated_covariance(rows: Rows | OwnMeans, noise: Noise) -> WeightsCovariance:
    """Kackar and Harville's, for weights that come from the residuals of the fit itself."""
    weights = 1 / noise.variances

    def scaled(factor: Floats) -> tuple[Floats, Floats]:
        return rows.nobs * weights * factor, weights * factor

    rows.solve(rows.nobs * weights, weights)
    separate = rows.squared_gram(*scaled(np.sqrt(noise.own)))
    shared = rows.gram(*scaled(noise.borrowed)) / noise.scale_df**0.5
    identity = np.eye(len(shared)) if shared.ndim == 2 else 1.0
    matrix = identity + 2 * (rows.gram(*scaled(noise.own)) - separate)
    return WeightsCovariance(_root(rows, matrix), CORRECTED, rows.basis, separate, (shared,))


def _stacked(rows: Rows, weights: Floats) -> tuple[Floats, Floats, Ints]:
    """Each group's weighted mean and deviations, which stand in for its rows, and their groups."""
    parts = [
        (chosen.repeat(block.shape[1]), block.reshape(-1, block.shape[2]))
        for chosen, block in rows.by_size(rows.nobs * weights, weights)
    ]
    codes, stacked = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return stacked[:, :-1], stacked[:, -1], codes


def raised_covariance(rows: Rows, model: Covariance, weights: Floats, name: str) -> Covariance:
    """Raised to the sandwich over the groups. The rows are solved at the weights given."""
    exog, resid, codes = _stacked(rows, weights)
    is_deviation = np.append(False, codes[1:] == codes[:-1])  # each group's mean comes first
    sums = partial(ClusterSums.of, exog, exog, resid, exog[is_deviation])
    return RaisedCovariance.of(model, rows.basis, {name: codes}, sums)


def fixed_weights_covariance(rows: Rows | OwnMeans, noise: Noise, weights: Floats) -> Covariance:
    """For weights that rest on the groups' own spread. Given that, an estimate is a sum of t's."""

    def gram(factor: Floats | float) -> Floats:
        spread = weights * (weights * noise.variances) * factor
        return rows.gram(rows.nobs * spread, spread)

    matrix = gram(1.0)
    parts = gram(noise.own), gram(noise.borrowed / noise.scale_df**0.5)
    if matrix.ndim == 1:
        separate, shared = (part / matrix for part in parts)
    else:
        inverse = np.linalg.inv(np.linalg.cholesky(matrix))
        separate, shared = (inverse @ part @ inverse.T for part in parts)
    root = _root(rows, matrix)
    return WeightsCovariance(root, CORRECTED, root, separate, (shared,))


def plugin_covariance(rows: Rows | OwnMeans, weights: Floats, own: Floats) -> Covariance:
    """The naive covariance. ``own`` is 1 / df of each weight, were the prior known."""
    note = (
        "Standard errors treat the weights as known, so intervals are too short in small studies."
    )
    mean_weights = rows.nobs * weights
    rows.solve(mean_weights, weights)
    if not own.any():
        return FixedCovariance(rows.basis, note)
    separate = rows.squared_gram(mean_weights * np.sqrt(own), weights * np.sqrt(own))
    return WeightsCovariance(rows.basis, note, rows.basis, separate, ())


SANDWICH = "Standard errors are the large-sample sandwich, which treats the prior as known."


def expected_variances(moderation: Moderation) -> Floats:
    """The posterior mean of each group's variance."""
    prior, spread = moderation.prior, moderation.spread
    if prior.df + spread.df.min() <= 2:
        raise ValueError(
            f'cov_type="sandwich" needs more than 2 posterior df in every group, and the least '
            f'is {prior.df + spread.df.min():.3g}. Use cov_type="corrected".'
        )
    return spread.trend * prior.moderate(spread.squares, spread.df - 2)


def sandwich_covariance(
    rows: Rows | OwnMeans, moderation: Moderation, weights: Floats
) -> Covariance:
    """The covariance given the sums of squares, with each variance at its posterior mean."""
    spread = weights**2 * expected_variances(moderation)
    return FixedCovariance(_root(rows, rows.gram(rows.nobs * spread, spread)), SANDWICH)


def clustered_covariance(
    rows: Rows | OwnMeans,
    weights: Floats,
    blame: Callable[[int, Floats], str],
) -> Covariance:
    """CR2 with the groups as clusters."""
    if isinstance(rows, OwnMeans):
        raise ValueError(
            'cov_type="cluster" needs more groups than coefficients, and this formula gives each '
            "group its own mean. Use the default cov_type."
        )
    whitened = cluster_covariance(
        *_stacked(rows, weights),
        blame=lambda code, along: blame(code, rows.basis @ along),
    )
    return replace(whitened, root=rows.basis @ whitened.root, basis=rows.basis @ whitened.basis)
