"""Shrunken estimates of the units, with the default interval and each alternative."""

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.gaussian import tau2 as prior
from ebglm.core.gaussian.analysis import Analysis
from ebglm.core.gaussian.sums import Profile
from ebglm.core.gaussian.worst_case import robust_interval
from ebglm.core.mixture import Mixture, collect
from ebglm.exceptions import check_alpha, check_choice, warn

INTERVALS = ("corrected", "plugin", "cox", "blup", "prasad-rao", "robust")
COLUMNS = ("observed", "fitted", "weight", "estimate", "std_err", "lower", "upper")
UNTRANSFORMED = ("weight", "std_err")
_USE_DEFAULT = 'Use the default, interval="corrected", which always exists.'


def shrink(
    analysis: Analysis,
    fitted: Profile,
    method: str,
    interval: str = "corrected",
    alpha: float = 0.05,
    weights: Floats | None = None,
    knapp_hartung: bool = False,
) -> Floats:
    """The table of `COLUMNS` (7 x m x k) at a fitted prior.

    ``weights`` (k) replaces the normal prior's weights on the units' own estimates. With
    ``knapp_hartung``, "blup" takes that scale for the regression's error, and Student's t.
    """
    check_choice("interval", interval, INTERVALS)
    check_alpha(alpha)
    z = -special.ndtri(alpha / 2)
    endog, exog, variance = analysis.endog, analysis.exog, analysis.variance
    table = np.empty((len(COLUMNS), *endog.shape))
    observed, mean, weight, estimate, std_err, lower, upper = table
    observed[:] = endog
    np.matmul(fitted.params[:, 0], exog.T, out=mean)
    np.divide(fitted.tau2, np.add(fitted.tau2, variance, out=weight), out=weight)
    np.subtract(endog, mean, out=estimate)
    if interval == "robust":
        leverage = regression_variance(fitted, exog) / (variance + fitted.tau2)
        weight[0], half = robust_interval(estimate[0], variance[0], alpha, leverage[0])
    elif weights is not None:
        weight[:] = weights
    estimate *= weight
    estimate += mean
    if interval == "corrected":
        mixture = analysis.mixture("units", work=exog.size, smooth=True)
        for part, means, variances in mixture.units(endog, exog, variance):
            centre, spread = mixture.moments(means, variances)
            centre += endog[:, part]
            own, half = estimate[:, part], z * np.sqrt(spread)
            np.sqrt(spread + (centre - own) ** 2, out=std_err[:, part])
            np.minimum(centre - half, own, out=lower[:, part])
            np.maximum(centre + half, own, out=upper[:, part])
        return table
    if interval == "robust":
        std_err[:] = np.sqrt(weight * variance)
    elif interval == "blup" and knapp_hartung:
        df, shrinkage = analysis.sums.df_resid[:, None], variance / (variance + fitted.tau2)
        regression = fitted.rss / df * regression_variance(fitted, exog)
        std_err[:] = np.sqrt(fitted.tau2 * shrinkage + shrinkage**2 * regression)
        half = -special.stdtrit(df, alpha / 2) * std_err
    else:
        std_err[:], half = _classical(analysis, fitted, method, interval, z, endog - mean)
    lower[:], upper[:] = estimate - half, estimate + half
    return table


def regression_variance(fitted: Profile, exog: Floats) -> Floats:
    """x'(X'WX)^-1 x at each row (m x k)."""
    point = Mixture(fitted.tau2, np.ones_like(fitted.tau2), fitted.params, fitted.root)
    return collect(point.regression(exog), lambda _, variances: (variances[:, 0],))[0]


def _classical(
    analysis: Analysis, fitted: Profile, method: str, interval: str, z: float, resid: Floats
) -> tuple[Floats, Floats]:
    """The standard error and half-width of an interval that is centred on the estimate."""
    tau2, variance = fitted.tau2, analysis.variance
    shrinkage = variance / (variance + tau2)
    mse = tau2 * shrinkage
    if interval == "cox":
        lower_tail, upper_tail = cox_terms(analysis, fitted, method, z, resid)
        half = (z + (lower_tail + upper_tail) / 2) * np.sqrt(mse)
        if wide := int(np.sum(half > z * np.sqrt(variance))):
            warn(
                f"{wide} of Cox's intervals are wider than the unshrunken ones, because his "
                f"correction diverges as tau2 nears 0. {_USE_DEFAULT}"
            )
        return np.sqrt(mse), half
    if interval != "plugin":
        mse = mse + shrinkage**2 * regression_variance(fitted, analysis.exog)
    if interval == "prasad-rao":
        error, bias = _error_and_bias(fitted, method)
        mse = mse + shrinkage**2 * (2 * error * (error / (tau2 + variance)) - bias)
        if (mse < 0).any():
            raise ValueError(f"The Prasad-Rao mean squared error is negative here. {_USE_DEFAULT}")
    return np.sqrt(mse), z * np.sqrt(mse)


def _error_and_bias(fitted: Profile, method: str) -> tuple[Floats, Floats]:
    """The standard error and the bias of tau2 to first order, as small-area work takes them."""
    k, unit, w, ww = fitted.sums.nobs[:, None], fitted.unit, fitted.trace_w, fitted.trace_ww
    if method == "pm":  # Datta, Rao and Smith (2005)
        return unit * np.sqrt(2 * k) / w, unit * 2 * (k * ww - w**2) / w**3
    if method == "dl":
        return prior.standard_error(fitted.sums, method, fitted.tau2), 0 * unit
    return unit * np.sqrt(2 / ww), (method == "ml") * unit * (fitted.trace_p - w) / ww


def cox_terms(
    analysis: Analysis, fitted: Profile, method: str, z: float, resid: Floats
) -> tuple[Floats, Floats]:
    """How far z falls short in the lower and in the upper tail, to order 1 / k (thesis 3.11)."""
    tau2 = fitted.tau2
    if method not in ("ml", "reml"):
        raise ValueError(f'interval="cox" is defined for "ml" and "reml" only. {_USE_DEFAULT}')
    if not tau2.all():
        raise ValueError(f'interval="cox" is undefined at tau2 = 0. {_USE_DEFAULT}')
    b = analysis.variance / (analysis.variance + tau2)
    error, bias = (value / tau2 for value in _error_and_bias(fitted, method))
    from_coefficients = z * b * regression_variance(fitted, analysis.exog) / (2 * tau2)

    def shortfall(d: Floats) -> Floats:
        first = b * ((1 - b) * d - z / 2)
        second = b * (z * (1 - 3 * b / 4) - 2 * (1 - b) ** 2 * d)
        return from_coefficients + bias * first + (second + z * first**2) * error**2 / 2

    d = resid / np.sqrt(tau2 * b)
    return shortfall(d), shortfall(-d)
