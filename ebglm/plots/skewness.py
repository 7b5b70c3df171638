"""How units' own estimates scatter about the regression, when they are rates and so are skewed.

A standardised residual z is taken to be a shifted lognormal with its first three moments. Its
``skew`` is a third of the skewness, which makes 1 + skew z lognormal. At 0 it is normal.
"""

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.plots.canvas import Values


def leaning(res: object, own: pd.DataFrame) -> pd.Series:
    """For each unit, the slope of the log of a count's variance in its mean; 0 but for rates."""
    if not (bounds := getattr(res, "rate_range", None)):
        return 0 * own["fitted"]
    return 1 / own["fitted"] - 1 / (bounds[1] - own["fitted"])


def skew(lean: Values, std_err: Values, prior_sd: Values | float) -> Floats:
    """From the third moments of the count, of the prior, and of the two together."""
    total = np.hypot(std_err, prior_sd) + 1e-300
    prior_share = (prior_sd / total) ** 2
    return lean * total * ((1 - prior_share) ** 2 / 3 + prior_share)


def _log_sd(skew: Floats) -> Floats:
    """The standard deviation of log(1 + skew z), with the sign of the skew."""
    return np.sign(skew) * np.sqrt(np.log1p(skew**2))


def _log1p_over(values: Floats) -> Floats:
    """log(1 + x) / x, which is 1 at 0."""
    return 1 / special.exprel(np.log1p(values))


def quantile(score: float, skew: Floats) -> Floats:
    """The standardised residual that has a normal score."""
    sd = _log_sd(skew)
    centred = score - sd / 2
    return centred * special.exprel(sd * centred) * np.sqrt(_log1p_over(skew**2))


def normal_scores(resid: Values, lean: Values, std_err: Values, prior_sd: Values | float) -> Floats:
    """Those of some units' residuals."""
    z, own = resid / np.hypot(std_err, prior_sd), skew(lean, std_err, prior_sd)
    return z * _log1p_over(own * z) / np.sqrt(_log1p_over(own**2)) + _log_sd(own) / 2
