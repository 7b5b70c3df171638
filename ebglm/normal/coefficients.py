"""The covariance of the coefficients, allowing for the error in tau2 or not."""

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.analysis import Analysis
from ebglm.core.gaussian.regression import WeightedFit
from ebglm.inference.covariance import Covariance, FixedCovariance, corrected_covariance

COV_TYPES = ("corrected", "plugin", "knapp-hartung")


def model_root(fitted: WeightedFit, cov_type: str) -> tuple[Floats, Floats]:
    """The root (m x p x p) and df (m) of the "plugin" or the "knapp-hartung" covariance."""
    df = fitted.sums.df_resid.astype(float)
    if cov_type == "plugin":
        return fitted.root[:, 0], np.full_like(df, np.inf)
    return fitted.root[:, 0] * np.sqrt(fitted.rss[:, 0] / df)[:, None, None], df


DESCRIPTIONS = {
    "plugin": "Standard errors treat tau2 as known, so with few units intervals are too short.",
    "knapp-hartung": "Standard errors have the Knapp-Hartung scale, not truncated at 1.",
}


def covariance(analysis: Analysis, fitted: WeightedFit, cov_type: str) -> Covariance:
    """The covariance of one outcome's coefficients."""
    if cov_type == "corrected" or (cov_type == "plugin" and analysis.known is not None):
        return corrected_covariance(analysis, fitted)
    root, df = model_root(fitted, cov_type)
    return FixedCovariance(root[0], DESCRIPTIONS[cov_type], float(df[0]))
