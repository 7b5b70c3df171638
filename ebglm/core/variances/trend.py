"""Variances that follow the covariates: a regression of their logs on two features of the design.

The features are a group's fitted mean and its leverage. Neither depends on the group's own
errors, so weights that follow them bring no bias, however skewed the errors are.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.constants import TREND_PENALTY
from ebglm.storage import stored

FEWEST_GROUPS = 6
REACH = 3.0  # standard deviations of a feature, past which the trend is flat
LOWEST_RATIO = 0.02  # to the median variance; a chance near-tie must not steer the trend
SCATTER = 0.5  # a typical variance of true log variances, which sets the groups' weights


@stored("variance-trend")
@dataclass(frozen=True)
class Trend:
    """A group's variance relative to a typical one's, as a function of its row of the design.

    ``params`` (p) gives the fitted mean and ``root`` (p x p) the leverage. ``centre`` and ``unit``
    (2 each) standardise the two, and ``slopes`` (2) are those of the log variance on them.
    """

    params: Floats
    root: Floats
    centre: Floats
    unit: Floats
    slopes: Floats

    def at(self, exog: Floats) -> Floats:
        """The relative variance at each row (n x p)."""
        standard = (_features(exog, self.params, self.root) - self.centre) / self.unit
        return np.exp(np.clip(standard, -REACH, REACH) @ self.slopes)


def _features(exog: Floats, params: Floats, root: Floats) -> Floats:
    whitened = exog @ root
    return np.column_stack([exog @ params, np.einsum("np,np->n", whitened, whitened)])


def log_variances(variances: Floats, df: Floats) -> tuple[Floats, Floats]:
    """Unbiased estimates of the true variances' logs, and the sampling variance of each."""
    alike = df.min() == df.max()  # which spares a sort
    values, places = (
        (df[:1], np.zeros(len(df), np.intp)) if alike else np.unique(df, return_inverse=True)
    )
    bias = special.psi(values / 2) - np.log(values / 2)
    return np.log(variances) - bias[places], special.zeta(2, values / 2)[places]


def find_trend(
    squares: Floats, df: Floats, exog: Floats, params: Floats, root: Floats
) -> Trend | None:
    """The trend of k groups' sums of squares along their rows of the design, if they show one.

    ``params`` and ``root`` are those of an unweighted fit. Only variances that rise with leverage
    are followed: to trust the groups of most leverage because they look quiet is the costly error.
    """
    used = df > 0
    if used.sum() < FEWEST_GROUPS:
        return None
    features = _features(exog, params, root)[used]
    variances = squares[used] / df[used]
    floor = LOWEST_RATIO * np.median(variances)
    if not floor > 0:
        return None
    logs, noise = log_variances(np.maximum(variances, floor), df[used])

    centre, unit = features.mean(axis=0), features.std(axis=0)
    varies = unit > 1e-9 * np.abs(centre)
    unit[~varies] = np.inf
    standard = np.clip((features - centre) / unit, -REACH, REACH)
    slopes = _penalised_slopes(logs, standard, 1 / (noise + SCATTER))
    return Trend(params, root, centre, unit, slopes) if slopes.any() else None


def _penalised_slopes(logs: Floats, features: Floats, weights: Floats) -> Floats:
    """Slopes on the fitted mean, then on what it leaves of the leverage, each cut by its noise."""
    weights = weights / weights.sum()
    logs = logs - weights @ logs
    fitted, leverage = (features - weights @ features).T

    def slope(response: Floats, feature: Floats) -> float:
        size = weights @ feature**2
        return float((weights * feature) @ response / size) if size > 1e-9 else 0.0

    overlap = slope(leverage, fitted)
    terms = fitted, leverage - overlap * fitted
    slopes = np.array([slope(logs, term) for term in terms])
    explained = slopes**2 * [weights @ term**2 for term in terms]
    df = len(logs) - 3
    error = max(weights @ logs**2 - explained.sum(), 1e-12) / df
    scores = special.ndtri(np.maximum(special.stdtr(df, -np.sqrt(explained / error)), 1e-300))
    along_mean, along_leverage = slopes * (1 - TREND_PENALTY / np.maximum(scores**2, TREND_PENALTY))
    along_leverage = max(along_leverage, 0.0)
    return np.array([along_mean - overlap * along_leverage, along_leverage])
