"""Uncertainty in the exact model, with tau2 and the coefficients integrated out.

The priors on tau2 follow the normal model's, with a taper on those for true effects. A table with
an empty cell sets no upper bound on tau2, so a few sparse tables would otherwise have no posterior.
"""

from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.exact.profile import Points, TableProfile
from ebglm.core.exact.quadrature import NO_SPREAD, marginal, mixture_posterior
from ebglm.core.mixture import Mixture
from ebglm.glm.conditional import Tables
from ebglm.storage import stored

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(24)
_DEPTH = 12.0  # the nodes reach to where the log density has fallen by this much


@stored("odds-ratio-posterior")
@dataclass(frozen=True)
class Posterior:
    """The posterior of tau2 and the coefficients for a new table, and the weights for old ones."""

    new_units: Mixture
    unit_weights: Floats


def _log_priors(tau2: Floats, typical: float) -> Floats:
    """Densities of sqrt(tau2) (3 x m): for the tables, for a new table, for the coefficients."""
    with np.errstate(divide="ignore"):
        flat, total = np.log(tau2) / 2, np.log(tau2 + typical)
    tables, new = flat - 3 * np.log1p(tau2 / 9), flat - total - np.log1p(tau2 / 100)
    return np.array([tables, new, -total / 2])


def _typical_variance(profile: TableProfile) -> float:
    """What one table's sampling variance would be, were they all alike, near the REML estimate."""
    middle = profile.scan.loglike[1].argmax()
    tau2, information = profile.scan.tau2[middle], profile.scan.weights[:, middle]
    return max(float(information.sum() / (information @ information) - tau2), profile.unit**2)


def _place_nodes(profile: TableProfile, typical: float) -> tuple[Points, Floats]:
    """Gauss-Legendre nodes and weights (3 x m), on a range that the posteriors fill most of."""
    points, low, high = profile.scan, 0.0, profile.top
    v = profile.to_v(points.tau2)
    while True:
        density = points.loglike[1] + np.log(np.cosh(v)) + _log_priors(points.tau2, typical)
        density -= density.max(axis=1, keepdims=True)
        inside = np.flatnonzero(density.max(axis=0) > -_DEPTH)
        edges = np.concatenate([[low], v, [high]])
        start, stop = edges[inside[0]], edges[inside[-1] + 2]
        if points is not profile.scan and not stop - start < 0.6 * (high - low):
            weights = _WEIGHTS * np.exp(density)
            return points, weights / weights.sum(axis=1, keepdims=True)
        low, high = start, stop
        v = low + (high - low) * (_POINTS + 1) / 2
        points = profile.at(profile.to_tau2(v), tolerance=1e-6)


def make_posterior(profile: TableProfile, points: Points, weights: Floats) -> Posterior:
    """From the fits at m values of tau2, weighted for the tables and for a new one (2 x m)."""
    params = points.params @ profile.to_params.T
    root = profile.to_params @ np.linalg.cholesky(points.inverse)
    return Posterior(Mixture(points.tau2[None], weights[1:2], params[None], root[None]), weights[0])


def integrate(profile: TableProfile, params: Floats) -> tuple[Posterior, Floats, Floats]:
    """The posterior, and the root and slope of the corrected covariance about ``params``.

    The covariance is built as the normal model's is. Here the coefficients also move steadily with
    tau2, so their spread over it is added.
    """
    typical = _typical_variance(profile)
    points, weights = _place_nodes(profile, typical)
    precision = 1 / (typical + points.tau2)
    mean = weights[2] @ precision
    variation = np.sqrt(weights[2] @ (precision / mean - 1) ** 2 / 2)
    shares = weights[2] * precision / mean
    at = profile.at(np.array([shares @ points.tau2]), tolerance=1e-6)
    spread = points.params - shares @ points.params
    root = np.linalg.cholesky(at.inverse[0] + shares * spread.T @ spread)
    weighted = at.weights * (profile.basis @ at.inverse[0] @ np.linalg.inv(root).T)
    whole = profile.to_params @ np.column_stack([root, at.params[0] - params])
    return make_posterior(profile, points, weights), whole, weighted.T @ weighted * variation / mean


def plugin_posterior(
    tables: Tables, fitted: Floats, tau2: float, levels: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each table's posterior mean, variance and quantiles at the fitted prior."""
    if tau2 < NO_SPREAD:
        return fitted, np.zeros_like(fitted), np.repeat(fitted[:, None], len(levels), axis=1)
    spread = np.full((len(fitted), 1), tau2)
    return mixture_posterior(tables, fitted[:, None], spread, np.ones(1), levels)


def full_posterior(
    tables: Tables, exog: Floats, posterior: Posterior, levels: Floats
) -> tuple[Floats, Floats, Floats]:
    """The same with the prior integrated out.

    Given tau2, the other tables' evidence on a table's fitted value is taken as normal: the
    posterior of that value, less the table's own part. Its own likelihood stays exact.
    """
    mixture, shares = posterior.new_units, posterior.unit_weights
    kept = shares > 1e-6
    tau2 = mixture.tau2[0, kept]
    parts = [(mean[0, kept].T, error[0, kept].T) for _, mean, error in mixture.regression(exog)]
    fitted, leverage = (np.vstack(blocks) for blocks in zip(*parts, strict=True))
    _, pull, bend, _, _ = marginal(tables, fitted, tau2)
    # A table that alone determines a coefficient gets a flat prior from the rest.
    others = leverage / np.maximum(1 + leverage * bend, 1e-7)
    shares = shares[kept] / shares[kept].sum()
    return mixture_posterior(tables, fitted - pull * others, tau2 + others, shares, levels)
