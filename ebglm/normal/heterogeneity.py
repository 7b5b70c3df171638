"""How much the units differ beyond their sampling errors and the regression."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebglm.core.gaussian.analysis import GaussianAnalysis
from ebglm.core.gaussian.tau2 import standard_error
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
    i2_lower: float = np.nan  # release 0.1.0 did not save these
    i2_upper: float = np.nan


def _spread(analysis: GaussianAnalysis, tau2: float) -> tuple[float, float, float]:
    """Cochran's Q, the typical sampling variance, and H2, which for a common effect is Q's own."""
    sums = analysis.sums
    if not (df := sums.df_resid.item()):
        return 0.0, np.nan, np.nan
    at_zero = sums.resolved(sums.at(np.zeros((1, 1))))
    q, typical = at_zero.rss.item(), at_zero.typical_variance.item()
    return q, typical, q / df if analysis.known == 0 else 1 + tau2 / typical


def _i2(h2: float) -> float:
    return 100 * (1 - 1 / np.maximum(h2, 1))


def i2_and_q(analysis: GaussianAnalysis, tau2: float) -> tuple[float, float]:
    """The two measures that need no search."""
    q, _, h2 = _spread(analysis, tau2)
    return _i2(h2), q


def heterogeneity(
    analysis: GaussianAnalysis, method: str, tau2: float, moderated: bool
) -> Heterogeneity:
    """R2 needs a ``moderated`` design, which has a constant and more."""
    sums, df = analysis.sums, analysis.sums.df_resid.item()
    q, typical, h2 = _spread(analysis, tau2)
    lower, upper = analysis.interval("q-profile", method, 0.05).tolist() if df else [np.nan] * 2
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
        tau2_se=standard_error(sums, method, np.full((1, 1), tau2)).item() if estimated else np.nan,
        tau2_lower=lower,
        tau2_upper=upper,
        q=q,
        q_df=df,
        q_pvalue=float(special.chdtrc(df, q)) if df else np.nan,
        i2=_i2(h2),
        h2=h2,
        r2=r2,
        i2_lower=_i2(1 + lower / typical),
        i2_upper=_i2(1 + upper / typical),
    )
