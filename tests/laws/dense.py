"""The normal mixed model by dense algebra: y ~ N(X b, V)."""

import numpy as np
from scipy import stats


def same(a, b=None):
    """Whether two rows share a label."""
    return np.equal.outer(np.asarray(a), np.asarray(a if b is None else b))


def regression(y, exog, cov):
    """The coefficients and their covariance."""
    solved = np.linalg.solve(cov, exog)
    inverse = np.linalg.inv(exog.T @ solved)
    return inverse @ solved.T @ y, inverse


def loglike(y, exog, cov):
    """At the best coefficients."""
    mean = exog @ regression(y, exog, cov)[0]
    return stats.multivariate_normal.logpdf(
        y, mean, stats.Covariance.from_cholesky(np.linalg.cholesky(cov))
    )


def conditional(resid, cov, cross, variance):
    """The means and standard deviations of some effects, given their covariances with the rows."""
    weights = np.linalg.solve(cov, cross.T).T
    return weights @ resid, np.sqrt(variance - np.sum(weights * cross, axis=1))


def blup(y, exog, cov, targets, cross, variance):
    """The same for ``targets @ b`` plus those effects, with a flat prior on b."""
    params, inverse = regression(y, exog, cov)
    mean, sd = conditional(y - exog @ params, cov, cross, variance)
    gap = targets - cross @ np.linalg.solve(cov, exog)
    return targets @ params + mean, np.sqrt(sd**2 + np.sum(gap @ inverse * gap, axis=1))
