"""Large-sample efficiencies, for planning an experiment and for choosing an estimator."""

from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.design import Column, check_finite, to_numbers
from ebglm.design.build import exog_matrix
from ebglm.design.rank import check_rank
from ebglm.exceptions import read_choice
from ebglm.variance.moments import METHODS, distinct, read_omega
from ebglm.variance.precision import prior_covariance


def _positive(values: Any, name: str) -> Floats:
    values = np.atleast_1d(values)
    values = to_numbers(values, name, pd.RangeIndex(len(values)))
    if values.ndim != 1 or not len(values) or not (values > 0).all():
        raise ValueError(f"{name} must be a positive number, or one for each group.")
    return values


def variance_prior_efficiency(method: str, prior_df: float, df: Column) -> pd.Series:
    """The efficiency of an estimator of the variances' prior, against maximum likelihood.

    Parameters
    ----------
    method : str
        Any ``method`` of `moderate_variances`.
    prior_df : float
        The true prior df; may be infinite.
    df : float or array_like
        The df of every group, which may be infinite, or those of each.

    Returns
    -------
    Series
        ``joint``, the root of the ratio of the covariances' determinants, then the ratios of the
        variances of ``prior_df`` and ``prior_scale``. All are 0 if the variances are infinite.

    References
    ----------
    $Mariotto

    Examples
    --------
    >>> import ebglm
    >>> print(ebglm.variance_prior_efficiency("cube-root", 10, 4)["joint"].round(2))
    0.96
    """
    method = read_choice("method", method, METHODS)
    omega, df = read_omega(prior_df), _positive(df, "df")
    ratios = np.ones(3)
    if omega or np.isfinite(df).all():
        counts = distinct(np.minimum(df, 1e9))[:2]
        best, own = (prior_covariance(name, omega, *counts) for name in ("ml", method))
        ratios[1:] = best.diagonal() / own.diagonal()
        ratios[0] = np.sqrt(np.linalg.det(best) / np.linalg.det(own)) if ratios[1] else 0
    return pd.Series(ratios, index=["joint", "prior_df", "prior_scale"], name=method)


def estimator_efficiency(nobs: Column, prior_df: float, exog: Any = None) -> pd.Series:
    """The efficiency of each estimator of `EBVarianceWLS`, and of OLS, against Student-t ML.

    Parameters
    ----------
    nobs : int or array_like
        The rows in every group, or in each.
    prior_df : float
        The true prior df; may be infinite.
    exog : array_like, optional
        The design, with one row for each group. It matters only if the groups differ in size.

    Returns
    -------
    Series
        The ratio of generalised variances, for each coefficient; 0 where the estimator's variance
        is infinite. With many groups, "iterated" and "student-t" coincide.

    References
    ----------
    $Mariotto

    Examples
    --------
    >>> import ebglm
    >>> print(ebglm.estimator_efficiency(5, prior_df=4)["ols"].round(2))
    0.61
    """
    omega, n = read_omega(prior_df), _positive(nobs, "nobs")
    if exog is not None and len(n) == 1:
        n = n.repeat(len(exog))
    index = exog.index if isinstance(exog, pd.Series | pd.DataFrame) else pd.RangeIndex(len(n))
    if len(index) != len(n) or n.min() < 1 or n.max() == np.inf:
        raise ValueError("nobs must hold one finite count of at least 1 for each row of exog.")
    matrix, names = exog_matrix(exog, index)
    check_finite(np.nan_to_num(matrix, nan=np.inf, posinf=np.inf, neginf=np.inf), "exog", index)
    check_rank(matrix, names)
    basis, f = np.linalg.qr(matrix)[0], n - 1

    def size(bread: Floats | float, meat: Floats | float) -> float:
        """The log generalised variance, for each coefficient."""
        logs = [np.linalg.slogdet((basis.T * (n * part)) @ basis)[1] for part in (meat, bread)]
        return (logs[0] - 2 * logs[1]) / len(names)

    information = 1 - 2 * omega / (1 + omega * (n + 2))
    room = 1 + omega * (f - 2)
    sizes = {
        "iterated": size(information, information),
        "student-t": size(information, information),
        "two-step": size(1, 1 + 2 * omega / room) if room.min() > 0 else np.inf,
        "sample-variance": (
            size(f / (f - 2), f**2 / ((f - 2) * (f - 4))) if f.min() > 4 else np.inf
        ),
        "ols": size(1, 1 / (1 - 2 * omega)) if omega < 0.5 else np.inf,
    }
    return np.exp(sizes["student-t"] - pd.Series(sizes, name="efficiency"))
