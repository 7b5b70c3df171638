"""How far the data speak against the normal prior."""

import numpy as np
from scipy import special

from ebglm.arrays import Floats, blocks
from ebglm.core import constants
from ebglm.core.flexible.base import NormalStage
from ebglm.core.variances.guard import level_score

# Bonferroni's shares of the level. Heavy tails get most, since they do the most harm.
HEAVY, LIGHT, SKEWED, OUTLIER, ZEROS, SCALED = 0.48, 0.07, 0.23, 0.06, 0.08, 0.08


def _scores(stage: NormalStage) -> Floats:
    """The residuals as normal scores, so that t errors do not pass for a heavy-tailed prior."""
    scores = stage.observed - stage.fitted
    if stage.errors.df is None:
        return scores / np.sqrt(stage.total)
    for part in blocks(len(scores), cells=2**12):
        variances, weights = stage.errors.take(part).nodes()
        each = special.ndtr(-np.abs(scores[part]) / np.sqrt(stage.tau2[part] + variances))
        tail = np.maximum(np.sum(weights * each, axis=0), 1e-300)
        scores[part] = -np.sign(scores[part]) * special.ndtri(tail)
    return scores


def normality_pvalue(stage: NormalStage) -> float:
    """From score tests of the prior's skewness, kurtosis, zeros and scale, and the top residual."""
    scores, weights = _scores(stage), stage.total.min() / stage.total
    squared = weights * weights
    weighted = scores * weights
    scale = np.sqrt(weighted @ weighted / squared.sum())
    if not scale > 1e-50:
        return 1.0
    scores /= scale
    largest = max(scores.max(), -scores.min())
    # The prior's nth cumulant enters a unit's score through the weight to the power n / 2.
    first = np.multiply(scores, np.sqrt(weights), out=scores)
    second = np.multiply(first, first, out=weighted)
    skewness = (first @ second - 3 * (first @ weights)) / np.sqrt(6 * (squared @ weights))
    total, fourth = squared.sum(), squared @ squared
    kurtosis = _symmetrised((second @ second - 3 * total) / np.sqrt(24 * fourth), total**2 / fourth)
    second -= weights
    pvalues = (
        special.ndtr(-kurtosis) / HEAVY,
        special.ndtr(kurtosis) / LIGHT,
        2 * special.ndtr(-abs(skewness)) / SKEWED,
        2 * len(scores) * special.ndtr(-largest) / OUTLIER,
        special.ndtr(-_zeros_score(stage.fitted, second, squared)) / ZEROS,
        special.ndtr(_rise_score(weights, second, squared)) / SCALED,
    )
    return float(min(1, *pvalues))


def _zeros_score(fitted: Floats, excess: Floats, information: Floats) -> float:
    """Exact zeros among the effects make their variance rise with the square of the regression."""
    low, high = fitted.min(), fitted.max()
    size = max(high, -low)
    if high - low <= 1e-9 * size:
        return 0.0
    return _rise_score(np.square(fitted / size), excess, information)


def _rise_score(covariate: Floats, excess: Floats, information: Floats) -> float:
    """The normal score for a rise of the effects' variance with a covariate of at most 1.

    ``excess`` is each unit's score for that variance, and ``information`` half its variance.
    """
    centred = covariate - covariate @ information / information.sum()
    score = centred @ excess
    return score / np.sqrt(2 * (np.square(centred, out=centred) @ information) + 1e-18)


def _symmetrised(score: float, count: float) -> float:
    """Wilson and Hilferty's cube root, for a sample kurtosis's own bias and skewness."""
    bias, skewness = -np.sqrt(1.5 / count), np.sqrt(216 / count)
    return 6 / skewness * (np.cbrt(1 + skewness * (score - bias) / 2) - 1) + skewness / 6


def rejection_level(k: int) -> float:
    """It falls with the number of units, among which a departure that barely shows is harmless."""
    return constants.NORMALITY_LEVEL * min(1, constants.NORMALITY_UNITS / k)


def evidence_share(gain: float, k: int) -> float:
    """The mixture's share, from its gain in log-likelihood. Fewer units need a larger gain."""
    return float(special.expit(gain - constants.MIXTURE_PENALTY_UNITS / k))


def trust_in_errors(stage: NormalStage) -> float:
    """1, falling to 0 as estimated standard errors go with the residuals.

    They do when the errors are skewed. The residuals' shape is then the errors' as much as the
    prior's, and a prior fitted to it would leave the wildest estimates unshrunken.
    """
    if stage.errors.df is None:
        return 1.0
    k, spread = len(stage.total), stage.fitted.std()
    varies = spread > 1e-6 * np.sqrt(stage.total.min())
    columns = (
        [np.ones(k), (stage.fitted - stage.fitted.mean()) / spread] if varies else [np.ones(k)]
    )
    score = level_score(stage.observed - stage.fitted, stage.errors.variance, np.transpose(columns))
    return float(np.interp((abs(score) - 1) / np.sqrt(k), constants.SKEWED_ERROR_RELATION, (1, 0)))
