"""The scale behind each group's standard error, where that must be estimated."""

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core import constants
from ebglm.core.exact.dispersion import share_allowed
from ebglm.core.variances.guard import guard_estimates
from ebglm.core.variances.likelihood import Likelihood
from ebglm.core.variances.moderation import rough_tau2, unbiasing_factor
from ebglm.core.variances.prior import Spread
from ebglm.inference import critical_value


def free_scales(
    estimates: Floats, unscaled: Floats, own: Floats, df: Floats, own_spread: bool | str
) -> tuple[Floats, str]:
    """The scale that multiplies each ``unscaled`` variance, and a sentence on how it was made."""
    if not (own > 0).any():
        return np.full(len(own), np.nan), ""
    spread = Spread.of_variances(np.nan_to_num(own), df)
    guard = guard_estimates(
        own_spread, np.where(df > 0, estimates, np.nanmedian(estimates)), spread
    )
    prior = Likelihood(*spread.informative()).maximise().prior
    # The prior is itself estimated, so it is worth only a share of the other groups' df.
    others = constants.FIRST_STAGE_PRIOR_SHARE * (df.sum() - df)
    moderated = spread.moderated(prior) * _widening(df + others / (1 + others / prior.df))
    pooled = spread.working(prior, 0.0) * _widening(df + others)
    blend = guard.share * moderated + (1 - guard.share) * pooled
    if 0 < guard.share < 1:
        used = ~np.isnan(estimates)
        resid, nobs = estimates[used] - estimates[used].mean(), 1 / unscaled[used]
        between = rough_tau2(resid, pooled[used] / nobs)
        blend *= unbiasing_factor(blend[used], moderated[used], pooled[used], nobs, between)
    return blend, guard.describe(own_spread)


def count_scales(
    estimates: Floats, chi2: Floats, df: Floats, overdispersion: bool | str
) -> tuple[Floats, str]:
    """The same for counts, whose scale is 1 unless their Pearson chi-squares say it is more."""
    df, ones = np.where(np.isnan(estimates), 0.0, df), np.ones(len(df))
    own = chi2 / np.where(df > 0, df, np.nan)
    if overdispersion != "auto":
        return np.fmax(own, 1) if overdispersion else ones, ""
    total, total_df = chi2[df > 0].sum(), df.sum()
    least = constants.LEAST_DISPERSION
    kept = np.interp(total / (total_df or np.inf), (least, least**2), (0, 1))
    if not (kept := kept and kept * share_allowed(special.chdtrc(total_df, total))):
        return ones, ""
    moderated, _ = free_scales(estimates, ones, own, df, own_spread=True)
    note = f"The counts vary {total / total_df:.3g} times as much as their family allows."
    return 1 + kept * np.maximum(moderated - 1, 0), f"{note} se allows for it."


def _widening(df: Floats) -> Floats:
    """The factor on a variance with these df that lets the second stage take it as known.

    The posterior mean has df / (df - 2). Overstating the variances hides a small tau2, which costs
    more coverage than understating them, so this leans low: a normal 95% interval from it covers
    at least 94%. It never exceeds the factor that gives Student's interval.
    """
    values, position = np.unique(df, return_inverse=True)
    student = (critical_value(0.05, values) / critical_value(0.05)) ** 2
    lean = values / np.maximum(values - constants.FIRST_STAGE_DF_LOSS, 1e-3)
    return np.minimum(lean, student)[position]
