"""The one family of hyperpriors for a variance, or a covariance matrix S.

U is the covariance of the error in a typical group's own effects. Jeffreys' density is
|S + U|^-(q+1)/2, which gives Student's t wherever S is large. It serves new units, deviations and
the variances themselves. Fitted units have it times |S + U|, which for one variance is flat. For
the coefficients most of it is moved toward zero, which shortens their intervals.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ebglm.arrays import Floats
from ebglm.core.constants import JEFFREYS_DF

Target = Literal["units", "new units", "coefficients"]
TARGETS: tuple[Target, ...] = ("units", "new units", "coefficients")


def tail(target: Target, df: ArrayLike, q: int = 1, crossed: bool = False) -> Floats:
    """The power of |S + U| that multiplies Jeffreys' density, if ``df`` groups inform S.

    It is never so large as to leave the posterior less than one degree of freedom. Where
    terms are ``crossed``, a unit's mean has the error of the others' averages. So it is then not
    positive unless it leaves five, which give that error a finite kurtosis.
    """
    room = np.subtract(df, q) / 2
    return np.minimum(np.clip(room - 2, 0, 1) if crossed else 1.0, room).clip(max=target == "units")


def log_hyperprior(
    target: Target,
    log_det: Floats,
    log_total: Floats,
    df: ArrayLike,
    q: int = 1,
    crossed: bool = False,
) -> Floats:
    """The log density, up to a constant, from the log determinants of S and of S + U."""
    density = (tail(target, df, q, crossed) - (q + 1) / 2) * log_total
    if target != "coefficients":
        return density
    kept = JEFFREYS_DF / np.maximum(df, JEFFREYS_DF)
    # For one variance, the part that is moved is flat in the standard deviation near zero.
    return density + np.log(kept + (1 - kept) * np.exp((1 - 0.5 / q) * (log_total - log_det)))
