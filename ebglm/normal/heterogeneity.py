"""How much the units differ beyond their sampling errors and the regression."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebglm.core.gaussian.analysis import GaussianAnalysis
from ebglm.core.gaussian.tau2 import q_profile_interval, standard_error
from ebglm.storage import stored


@stored("normal-heterogeneity")
@dataclass(frozen=True)
class Heterogeneity:
    """The usual measures, by metafor's definitions. ``i2`` and ``r2`` are percentages."""

    tau2: float
    tau2_se: float
    tau2_lower: float
    tau2_upper: float
    q: float
    q_df: int
    q_pvalue: float
    i2: float
    h2: float
    r2: float


def heterogeneity(
    analysis: GaussianAnalysis, method: str, tau2: float, moderated: bool
) -> Heterogeneity:
    """R2 needs a ``moderated`` design, which has a constant and more."""
    sums, zero = analysis.sums, np.zeros((1, 1))
    at_zero = sums.resolved(sums.at(zero))
    q, df = at_zero.rss.item(), sums.df_resid.item()
    typical = at_zero.typical_variance.item()
    lower, upper = q_profile_interval(sums, 0.05)[0].tolist()
    r2 = np.nan
    estimated = analysis.known is None
    if moderated and estimated:
        constant = np.ones((len(analysis.exog), 1))
        total = (
            GaussianAnalysis(analysis.endog, constant, analysis.variance).fit(method).tau2.item()
        )
        r2 = 100 * max(1 - tau2 / total, 0.0) if total else 0.0
    return Heterogeneity(
        tau2=tau2,
        tau2_se=standard_error(sums, method, zero + tau2).item() if estimated else np.nan,
        tau2_lower=lower,
        tau2_upper=upper,
        q=q,
        q_df=df,
        q_pvalue=float(special.chdtrc(df, q)),
        i2=100 * tau2 / (tau2 + typical),
        h2=1 + tau2 / typical,
        r2=r2,
    )
