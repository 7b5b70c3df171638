"""The covariance of the coefficients, allowing for the noise in the weights.

Matrices are in the basis that makes the weighted design orthonormal, where the naive covariance
is the identity. A vector stands for a diagonal matrix.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ebglm.arrays import Floats, Ints
from ebglm.core.sandwich import RAISED, raise_to_sandwich
from ebglm.core.variances.moderation import Moderation, Noise
from ebglm.inference import Covariance, FixedCovariance, cluster_covariance
from ebglm.inference.covariance import WeightsCovariance
from ebglm.variance.rows import OwnMeans, Rows


def _root(rows: Rows | OwnMeans, matrix: Floats) -> Floats:
    if matrix.ndim == 1:
        return rows.basis * np.sqrt(matrix)
    return rows.basis @ np.linalg.cholesky(matrix)


def corrected(rows: Rows | OwnMeans, noise: Noise, moving: Floats) -> tuple[Floats, Floats, Floats]:
    """Kackar and Harville's covariance, and the separate and the shared matrix of the df.

    The rows are solved at the weights of ``noise``. ``moving`` holds the weights of the means, or
    zeros if their noise is allowed for elsewhere.
    """
    weights, own, root = 1 / noise.variances, noise.own, np.sqrt(noise.own)
    separate = rows.squared_gram(moving * root, weights * root)
    inflation = 2 * (rows.gram(moving * own, weights * own) - separate)
    shared = rows.gram(moving * noise.borrowed, weights * noise.borrowed) / noise.scale_df**0.5
    identity = np.eye(len(shared)) if shared.ndim == 2 else 1.0
    return identity + inflation, separate, shared


CORRECTED = (
    "Standard errors and degrees of freedom allow for having estimated the weights: each group's "
    "variance, and the prior's df and scale."
)


def iterated_covariance(rows: Rows | OwnMeans, noise: Noise) -> WeightsCovariance:
    """For weights that come from the residuals of the fit itself."""
    mean_weights = rows.nobs / noise.variances
    rows.solve(mean_weights, 1 / noise.variances)
    matrix, separate, shared = corrected(rows, noise, mean_weights)
    return WeightsCovariance(_root(rows, matrix), CORRECTED, rows.basis, separate, (shared,))


def guarded_covariance(
    rows: Rows, model: WeightsCovariance, mean_weights: Floats, weights: Floats, effects_vary: bool
) -> Covariance:
    """The model's covariance, raised wherever the groups' own scores vary more than it allows.

    The rows are solved at the weights given. A score is adjusted for its group's leverage, on the
    mean and within the group, which is CR2 exactly in a balanced design. If effects vary by group,
    what is estimated within groups has the df of the groups, not of the rows.
    """
    mean_room = np.maximum(1 - mean_weights * rows.mean_reach, 1e-12)
    scores = rows.means[:-1] * (mean_weights * rows.means[-1] / np.sqrt(mean_room))
    if varying := len(rows.deviations) - 1:
        leverage = weights * rows.squared_leverages() / np.maximum(rows.reach, 1e-300)
        room = np.maximum(1 - leverage, 1e-12)
        scores[-varying:] += rows.within_scores() * (weights / np.sqrt(room))
    whitened: Floats = np.linalg.solve(rows.basis, model.root).astype(float)
    root = rows.basis @ raise_to_sandwich(whitened, scores)
    guarded = replace(model, root=root, description=model.description + RAISED)
    if not effects_vary:
        return guarded
    separate = rows.squared_gram(0 * mean_weights, weights / np.sqrt(np.maximum(room, 0.5)))
    return replace(guarded, separate=separate, shared=model.shared[1:], least_df=1.0)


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


def plugin_covariance(
    rows: Rows | OwnMeans, mean_weights: Floats, weights: Floats, own: Floats
) -> Covariance:
    """The naive covariance. ``own`` is 1 / df of each weight, were the prior known."""
    note = (
        "Standard errors treat the weights as known, so intervals are too short in small studies."
    )
    rows.solve(mean_weights, weights)
    if not own.any():
        return FixedCovariance(rows.basis, note)
    separate = rows.squared_gram(mean_weights * np.sqrt(own), weights * np.sqrt(own))
    return WeightsCovariance(rows.basis, note, rows.basis, separate, ())


def sandwich_covariance(
    rows: Rows | OwnMeans,
    moderation: Moderation,
    mean_weights: Floats,
    weights: Floats,
    tau2: float,
) -> Covariance:
    """The covariance given the sums of squares, with each variance at its posterior mean."""
    prior, spread = moderation.prior, moderation.spread
    if prior.df + spread.df.min() <= 2:
        raise ValueError(
            f'cov_type="sandwich" needs more than 2 posterior df in every group, and the least '
            f'is {prior.df + spread.df.min():.3g}. Use cov_type="corrected".'
        )
    variances = spread.trend * prior.moderate(spread.squares, spread.df - 2)
    matrix = rows.gram(mean_weights**2 * (variances / rows.nobs + tau2), weights**2 * variances)
    note = "Standard errors are the large-sample sandwich, which treats the prior as known."
    return FixedCovariance(_root(rows, matrix), note)


def clustered_covariance(
    rows: Rows | OwnMeans,
    mean_weights: Floats,
    weights: Floats,
    blame: Callable[[int, Floats], str],
) -> Covariance:
    """CR2 with the groups as clusters. A group's mean and deviations stand in for its rows."""
    if isinstance(rows, OwnMeans):
        raise ValueError(
            'cov_type="cluster" needs more groups than coefficients, and this formula gives each '
            "group its own mean. Use the default cov_type."
        )
    parts: list[tuple[Ints, Floats]] = [
        (chosen.repeat(block.shape[1]), block.reshape(-1, block.shape[2]))
        for chosen, block in rows.by_size(mean_weights, weights)
    ]
    codes, stacked = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    whitened = cluster_covariance(
        stacked[:, :-1],
        stacked[:, -1],
        codes,
        blame=lambda code, along: blame(code, rows.basis @ along),
    )
    return replace(whitened, root=rows.basis @ whitened.root, basis=rows.basis @ whitened.basis)
