"""The estimators behind limma 3.54's ``squeezeVar``, for those who need its numbers.

They are those of Smyth (2004), Statistical Applications in Genetics and Molecular Biology 3(1), and
Phipson et al. (2016), with the floors, spans and knots that limma's output shows it to use.
"""

import math

import numpy as np
from scipy import special, stats

from ebglm.arrays import Bools, Floats
from ebglm.core.variances.curves import natural_spline
from ebglm.core.variances.prior import Prior, Spread
from ebglm.core.variances.testing import Moderated, f_tail
from ebglm.core.variances.trend import log_variances
from ebglm.variance.moments import limma_prior, prior_from_logs
from ebglm.variance.winsor import LARGE_DF, on_common_df, winsorized_prior

SPAN = 0.4  # of the lowess curve under robust=True
FEWEST_ROBUST = 10  # with fewer groups nothing would be Winsorized


def squeeze(spread: Spread, covariate: Floats | None, robust: bool) -> Moderated:
    """The moderated variances. Their df are at most those of all the groups together."""
    used = spread.df > 0
    if used.sum() < 2:
        raise ValueError("method='limma' needs at least two groups with replicates.")
    df = spread.df[used]
    variances = spread.squares[used] / df
    if covariate is not None and np.ptp(covariate[used]) == 0:
        covariate = None
    trend: Floats | float
    if covariate is None:
        prior, trend = limma_prior(variances, df), 1.0
    else:
        prior, trend = _along_spline(variances, df, covariate, used)
    if (
        robust
        and len(df) >= FEWEST_ROBUST
        and (found := _robustly(spread, prior, trend, covariate))
    ):
        return found
    return Moderated.under(prior, spread.about(trend))


def _along_spline(
    variances: Floats, df: Floats, covariate: Floats, used: Bools
) -> tuple[Prior, Floats]:
    """The prior, and the factor on its scale for each group."""
    logs, noise = log_variances(np.maximum(variances, 1e-5 * (np.median(variances) or 1)), df)
    columns = 1 + int(np.searchsorted([3, 6, 30], len(df), side="right"))
    basis = natural_spline(
        covariate, covariate[used], min(columns, len(np.unique(covariate[used])))
    )
    slopes, _, rank, _ = np.linalg.lstsq(basis[used, :columns], logs, rcond=None)
    curve = basis[:, :columns] @ slopes
    excess = np.sum((logs - curve[used]) ** 2) / (len(df) - rank) - noise.mean()
    return prior_from_logs(logs.mean(), excess), np.exp(curve - logs.mean())


def _robustly(
    spread: Spread, plain: Prior, trend: Floats | float, covariate: Floats | None
) -> Moderated | None:
    """The bulk's prior, on fewer df for a group whose variance is too large for it.

    None if the bulk shows a spread that the variances as a whole do not.
    """
    used = spread.df > 0
    df, scales = spread.df[used], np.broadcast_to(plain.scale * trend, used.shape)[used]
    variances = spread.squares[used] / df
    if not np.median(variances):
        raise ValueError("Most of the variances are zero, which leaves no bulk to fit.")
    variances = np.maximum(variances, 1e-12 * np.median(variances))
    logs = np.log(scales * on_common_df(variances / scales, df, plain.df))
    if covariate is not None:
        curve = _lowess(logs, covariate[used], covariate)
        curve -= curve[used].mean()
        trend, logs = np.exp(curve), logs - curve[used]
    prior = winsorized_prior(logs, df.max(), min(plain.df, LARGE_DF / 10))
    if prior.omega and not plain.omega:
        return None
    prior_df = np.full(len(used), prior.df)
    prior_df[used] = _own_prior_df(np.exp(logs) / prior.scale, df.max(), prior.df)
    spread, omega = spread.about(trend), 1 / np.maximum(prior_df, 1e-200)
    moderated = spread.trend * (prior.scale + omega * spread.squares) / (1 + omega * spread.df)
    return Moderated(prior, spread, moderated, np.minimum(spread.df + prior_df, df.sum()), True)


def _lowess(logs: Floats, x: Floats, at: Floats) -> Floats:
    from statsmodels.nonparametric.smoothers_lowess import lowess

    with np.errstate(invalid="ignore"):  # tied covariates can leave a window with no width
        return np.interp(at, *lowess(logs, x, SPAN, it=3, delta=0.01 * np.ptp(x)).T)


def _own_prior_df(ratios: Floats, df: float, bulk: float) -> Floats:
    """Between the bulk's df and an outlier's, by the chance that a group belongs to the bulk.

    That chance is its tail probability over the share of variances that are as large. An outlier's
    df make the largest variance about a median one. The result never rises with the variance.
    """
    n, order = len(ratios), np.argsort(-ratios)
    tails = f_tail(ratios[order], df, np.full(n, min(bulk, LARGE_DF)))
    belongs = np.minimum(tails * n / (stats.rankdata(-ratios[order]) - 0.5), 1)
    if math.isinf(bulk):
        own = np.where(belongs < 1, belongs * n * df, np.inf)
    else:
        outlier = bulk * math.log(0.5) / math.log(max(tails[0], 1e-300))
        outlier *= math.log(0.5) / math.log(special.fdtrc(df, outlier, ratios[order[0]]))
        own = belongs * bulk + (1 - belongs) * outlier
        running = np.cumsum(own) / np.arange(1, n + 1)
        own[: running.argmin() + 1] = running.min()
    found = np.empty(n)
    found[order] = np.maximum.accumulate(own)
    return found
