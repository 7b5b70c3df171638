"""The intervals for normal units that other packages and the thesis give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.gaussian.regression import WeightedFit
from ebglm.core.gaussian.tau2 import standard_error
from ebglm.core.gaussian.worst_case import robust_interval
from ebglm.core.mixture import Mixture
from ebglm.exceptions import warn

CLASSICAL = ("plugin", "cox", "blup", "prasad-rao", "robust")
_USE_DEFAULT = 'Use the default, interval="corrected", which always exists.'


@dataclass(frozen=True)
class Classical:
    """Intervals centred on the shrunken estimate. ``method`` is "known" if tau2 was given."""

    fitted: WeightedFit
    method: str
    exog: Floats
    variance: Floats
    hartung: bool

    @cached_property
    def _shrinkage(self) -> Floats:
        return self.variance / (self.variance + self.fitted.tau2)

    @cached_property
    def _regression_variance(self) -> Floats:
        return Mixture.at(self.fitted).regression_variance(self.exog)

    def interval(self, name: str, alpha: float, resid: Floats) -> tuple[Floats, Floats, Floats]:
        """Each unit's weight, standard error and half-width (m x k)."""
        fitted, z = self.fitted, -special.ndtri(alpha / 2)
        tau2, shrinkage, variance = fitted.tau2, self._shrinkage, self.variance
        if name == "robust":
            if fitted.sums.fixed is not None:
                raise ValueError(
                    'interval="robust" needs covariates that are constant within groups.'
                )
            leverage = self._regression_variance / (variance + tau2)
            weight, half = robust_interval(resid[0], variance[0], alpha, leverage[0])
            return weight[None], np.sqrt(weight * variance), half[None]
        mse, from_coefficients = tau2 * shrinkage, shrinkage**2 * self._regression_variance
        if name == "cox":
            z = z + sum(self.cox_terms(z, resid)) / 2
            self._warn_if_wider(z * np.sqrt(mse), alpha)
        elif name == "blup" and self.hartung:
            df = fitted.sums.df_resid[:, None]
            mse, z = mse + fitted.rss / df * from_coefficients, -special.stdtrit(df, alpha / 2)
        elif name == "blup":
            mse = mse + from_coefficients
        else:
            error, bias = _error_and_bias(fitted, self.method)
            from_tau2 = shrinkage**2 * (2 * error * (error / (tau2 + variance)) - bias)
            mse = mse + from_coefficients + from_tau2
            if (mse < 0).any():
                raise ValueError(
                    f"The Prasad-Rao mean squared error is negative here. {_USE_DEFAULT}"
                )
        return tau2 / (tau2 + variance), np.sqrt(mse), z * np.sqrt(mse)

    def _warn_if_wider(self, half: Floats, alpha: float) -> None:
        if wide := int(np.sum(half > -special.ndtri(alpha / 2) * np.sqrt(self.variance))):
            warn(
                f"{wide} of Cox's intervals are wider than the unshrunken ones, because his "
                f"correction diverges as tau2 nears 0. {_USE_DEFAULT}"
            )

    def cox_terms(self, z: float, resid: Floats) -> tuple[Floats, Floats]:
        """How far z falls short in the lower and the upper tail, to order 1 / k (thesis 3.11)."""
        fitted, method, tau2 = self.fitted, self.method, self.fitted.tau2
        if method not in ("ml", "reml", "known"):
            raise ValueError(f'interval="cox" is defined for "ml" and "reml" only. {_USE_DEFAULT}')
        if not tau2.all():
            raise ValueError(f'interval="cox" is undefined at tau2 = 0. {_USE_DEFAULT}')
        b = self._shrinkage
        error, bias = (value / tau2 for value in _error_and_bias(fitted, method))
        from_coefficients = z * b * self._regression_variance / (2 * tau2)

        def shortfall(d: Floats) -> Floats:
            first = b * ((1 - b) * d - z / 2)
            second = b * (z * (1 - 3 * b / 4) - 2 * (1 - b) ** 2 * d)
            return from_coefficients + bias * first + (second + z * first**2) * error**2 / 2

        d = resid / np.sqrt(tau2 * b)
        return shortfall(d), shortfall(-d)


def _error_and_bias(fitted: WeightedFit, method: str) -> tuple[Floats, Floats]:
    """The standard error and the bias of tau2 to first order, as small-area work takes them."""
    k, unit, w, ww = fitted.sums.nobs[:, None], fitted.unit, fitted.trace_w, fitted.trace_ww
    if method == "pm":  # Datta, Rao and Smith (2005)
        return unit * np.sqrt(2 * k) / w, unit * 2 * (k * ww - w**2) / w**3
    if method == "known":
        return 0 * unit, 0 * unit
    if method == "dl":
        return standard_error(fitted.sums, method, fitted.tau2), 0 * unit
    return unit * np.sqrt(2 / ww), (method == "ml") * unit * (fitted.trace_p - w) / ww
