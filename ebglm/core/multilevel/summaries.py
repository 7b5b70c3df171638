"""What the nodes over the variance parameters imply for the coefficients and for the variances."""

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.multilevel.likelihood import MixedPoints


def coefficient_errors(
    nodes: MixedPoints, params: Floats, scale_df: float
) -> tuple[Floats, Floats, list[Floats]]:
    """A root of the covariance about ``params``; a basis; and matrices B for 1 / df = sum (c'Bc)^2.

    The covariance is the inverse of the posterior mean precision, which the basis whitens, plus the
    coefficients' spread over the nodes. A contrast's df match the variation of its precision. In a
    balanced design with large variances the two give the classical t test exactly.
    """
    weights, p = nodes.weights["coefficients"], len(params)
    inverse = np.linalg.inv(nodes.root) / np.sqrt(nodes.scale)[:, None, None]
    precision = inverse.swapaxes(1, 2) @ inverse
    basis = np.linalg.inv(np.linalg.cholesky(np.tensordot(weights, precision, 1))).T
    moves = np.linalg.solve(basis, (nodes.params - params).T)
    root = basis @ np.linalg.cholesky(np.eye(p) + (moves * weights) @ moves.T)

    changes = (basis.T @ precision @ basis - np.eye(p)).reshape(len(weights), -1)
    changes *= np.sqrt(weights * (0.5 + 1 / scale_df))[:, None]
    _, sizes, axes = np.linalg.svd(changes, full_matrices=False)
    parts = (sizes[:, None] * axes)[sizes > 0.01 * sizes[0]].reshape(-1, p, p)
    return root, basis, [*parts, np.eye(p) / np.sqrt(scale_df)]


def variance_limits(
    estimate: float, values: Floats, noise: float, nodes: MixedPoints, scale_df: float, alpha: float
) -> Floats:
    """Limits for a variance, from its values at the nodes before scaling, and its typical noise.

    They come from the posterior moments of log(variance + noise). The bound at zero raises that
    posterior's mean and skews it. So the lower limit is taken from the estimate, if that is less,
    and reaches zero if the data allow no variance.
    """
    weights = np.tile(nodes.weights["new units"], 2) / 2
    scales = np.outer(np.exp(np.array([-1, 1]) * np.sqrt(2 / scale_df)), nodes.scale)
    logs = np.log1p((values * scales).ravel() / noise)
    mean = weights @ logs
    sd = np.sqrt(weights @ (logs - mean) ** 2)
    skewness = np.clip(weights @ (logs - mean) ** 3 / (sd**3 + 1e-300), 0, 2)
    z = -special.ndtri(alpha / 2)
    own = np.log1p(estimate / noise)
    ends = min(mean, own) - z * sd, max(mean + sd * (z + skewness * max(z**2 - 1, 0) / 6), own)
    return noise * np.expm1(np.maximum(ends, 0))
