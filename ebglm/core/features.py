"""Least squares for many features on one design, each with its own gaps and weights."""

from dataclasses import dataclass, replace

import numpy as np

from ebglm.arrays import Floats, Ints, blocks
from ebglm.progress import progress
from ebglm.storage import stored

NEGLIGIBLE = 1e-11  # a direction with this share of the largest information is not estimated
EPS = float(np.finfo(float).eps)


@stored("feature-fits")
@dataclass(frozen=True)
class FeatureFits:
    """The fits of m features, in a working basis in which the whole design is orthonormal.

    Attributes
    ----------
    basis : the coefficients are this (p x p) times the ``working`` ones (m x p).
    squares, df, nobs, means : each feature's residual sum of squares and df, count and plain mean.
    own : the features with gaps or weights of their own. The rest have unit information.
    axes, information : the eigenvectors (n x p x p) and eigenvalues of those features' information.
    """

    basis: Floats
    working: Floats
    squares: Floats
    df: Floats
    nobs: Floats
    means: Floats
    own: Ints
    axes: Floats
    information: Floats

    def _along_axes(self, contrasts: Floats) -> Floats:
        """Roots (n x q x p) of the contrasts' covariances; NaN where one cannot be estimated."""
        along = contrasts @ self.axes
        lost = (self.information == 0)[:, None]
        missed = np.sum(along**2 * lost, axis=2) > 1e-12 * np.sum(contrasts**2, axis=1)
        along /= np.sqrt(np.where(lost, np.inf, self.information[:, None]))
        along[missed] = np.nan
        return along

    def covariance(self) -> Floats:
        """That of the working coefficients (m x p x p), over the feature's variance."""
        found = np.tile(np.eye(len(self.basis)), (len(self.df), 1, 1))
        scaled = self.axes / np.where(self.information > 0, self.information, np.inf)[:, None]
        found[self.own] = scaled @ self.axes.swapaxes(1, 2)
        return found

    def with_covariance(self, covariance: Floats) -> "FeatureFits":
        """The fits with another `covariance`, under which the same contrasts can be estimated."""
        values, axes = np.linalg.eigh(covariance)
        values[self.own] = np.where(self.information > 0, values[self.own], np.inf)
        return replace(self, own=np.arange(len(self.df)), axes=axes, information=1 / values)

    def contrasts(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """The estimates of q contrasts (m x q), and their variances over the feature's."""
        contrasts = contrasts @ self.basis
        variances = np.tile(np.sum(contrasts**2, axis=1), (len(self.df), 1))
        variances[self.own] = np.sum(self._along_axes(contrasts) ** 2, axis=2)
        estimates = self.working @ contrasts.T
        estimates[self.own] += 0 * variances[self.own]
        return estimates, variances

    def joint(self, contrasts: Floats, values: Floats) -> tuple[Floats, int]:
        """The sum of squares (m) for the hypothesis that contrasts have values, and its df."""
        contrasts = contrasts @ self.basis
        lengths = np.linalg.norm(contrasts, axis=1)
        contrasts, values = contrasts / lengths[:, None], values / lengths
        null, *_ = np.linalg.lstsq(contrasts, values, rcond=1e-9)
        if not np.allclose(contrasts @ null, values, rtol=1e-6, atol=1e-6 * np.abs(values).max()):
            raise ValueError("These hypotheses contradict one another.")
        _, sizes, span = np.linalg.svd(contrasts, full_matrices=False)
        span = span[sizes > 1e-9 * sizes[0]]
        gaps = (self.working - null) @ span.T
        squares, roots = np.einsum("mq,mq->m", gaps, gaps), self._along_axes(span)
        squares[self.own] = np.nan
        found = ~np.isnan(roots).any(axis=(1, 2))
        roots, gaps = roots[found], gaps[self.own[found]]
        solved = np.linalg.solve(roots @ roots.swapaxes(1, 2), gaps[..., None])[..., 0]
        squares[self.own[found]] = np.sum(gaps * solved, axis=1)
        return squares, len(span)


def fit_features(endog: Floats, exog: Floats, weights: Floats | None) -> FeatureFits:
    """``endog`` (m x n) is NaN in gaps. Positive ``weights`` are by sample (n) or by cell."""
    (m, n), p = endog.shape, exog.shape[1]
    by_cell = weights is not None and weights.ndim == 2
    roots = np.ones(n) if weights is None or by_cell else np.sqrt(weights)
    design, triangle = np.linalg.qr(exog * roots[:, None])
    products = np.einsum("na,nb->nab", design, design).reshape(n, -1)
    means = endog @ np.full(n, 1 / n)
    own = np.arange(m) if by_cell else np.flatnonzero(np.isnan(means))
    working, squares, nobs = np.empty((m, p)), np.empty(m), np.full(m, float(n))
    for part in () if by_cell else blocks(m, n):
        rows = endog[part] if weights is None else endog[part] * roots
        working[part] = rows @ design
        resid = rows - working[part] @ design.T
        squares[part] = np.einsum("mn,mn->m", resid, resid)
    explained, df = np.einsum("mp,mp->m", working, working), nobs - p

    axes, information = np.empty((len(own), p, p)), np.empty((len(own), p))
    for part in progress(list(blocks(len(own), n + p * p)), "Fitting the features"):
        some = own[part]
        present = ~np.isnan(endog[some])
        rows = np.where(present, endog[some], 0)
        cells = (
            np.where(present, weights[some], 0)
            if by_cell and weights is not None
            else 1.0 * present
        )
        nobs[some] = present.sum(axis=1)
        means[some] = rows.sum(axis=1) / np.where(nobs[some] > 0, nobs[some], np.nan)
        rows *= roots
        values, axes[part] = np.linalg.eigh((cells @ products).reshape(-1, p, p))
        kept = values > NEGLIGIBLE * values[:, -1:]
        information[part], df[some] = values * kept, nobs[some] - kept.sum(axis=1)
        along = np.einsum("ma,mab->mb", (cells * rows) @ design, axes[part])
        solved = along / np.where(kept, values, np.inf)
        working[some] = np.einsum("mab,mb->ma", axes[part], solved)
        squares[some] = np.sum(cells * (rows - working[some] @ design.T) ** 2, axis=1)
        explained[some] = np.sum(along * solved, axis=1)
    squares[(squares <= n * (8 * EPS) ** 2 * explained) | (df == 0)] = 0  # mere rounding
    basis = np.linalg.inv(triangle)
    return FeatureFits(basis, working, squares, df, nobs, means, own, axes, information)
