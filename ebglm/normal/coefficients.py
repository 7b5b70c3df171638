"""The covariance of the coefficients, allowing for the error in tau2 or not."""

from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.gaussian.analysis import Analysis
from ebglm.core.gaussian.sums import Profile
from ebglm.inference.covariance import Covariance, FixedCovariance
from ebglm.storage import stored


def corrected(analysis: Analysis, params: Floats) -> tuple[Floats, Floats]:
    """The root (m x p x p+1) of the covariance about ``params`` (m x p), and its slope (m x p x p).

    A typical unit's precision, 1 / (s + tau2), has a posterior mean and a coefficient of
    variation. The covariance is the weighted regression's at the tau2 that gives that mean, plus
    the square of the distance from that regression to ``params``. The slope is the relative change
    of the covariance that goes with that variation, over sqrt(2). With equal variances far below
    tau2 the two give Student's t on k - p degrees of freedom exactly.
    """
    nodes = analysis.nodes
    weights = nodes.weights("coefficients")
    share = nodes.typical / (nodes.typical + nodes.at.tau2)
    tilted = weights * share
    mean = tilted.sum(axis=1, keepdims=True)
    variation = np.sqrt((weights * (share / mean - 1) ** 2).sum(axis=1, keepdims=True) / 2)
    at = analysis.sums.at((tilted * nodes.at.tau2).sum(axis=1, keepdims=True) / mean)
    root = np.concatenate([at.root[:, 0], (at.params[:, 0] - params)[..., None]], axis=2)
    gain = variation * nodes.typical / (mean * at.unit)
    return root, at.second[:, 0, :-1, :-1] * gain[..., None]


def corrected_df(along: Floats, slope: Floats) -> Floats:
    """Satterthwaite's df of contrasts, given as their products with the root (... x n x p+1)."""
    along = along[..., :-1] / np.abs(along[..., :-1]).max(axis=-1, keepdims=True)
    change = np.sum((along @ slope) * along, axis=-1) / np.sum(along**2, axis=-1)
    return 1 / np.clip(change**2, 1e-15, 1)


@stored("normal-covariance")
@dataclass(frozen=True)
class CorrectedCovariance(Covariance):
    """The default covariance of one fit; see `corrected`."""

    slope: Floats

    def df(self, contrasts: Floats) -> Floats:
        return corrected_df(contrasts @ self.root, self.slope)

    def joint(self, contrasts: Floats) -> tuple[float, float]:
        span = np.linalg.qr((contrasts @ self.root[:, :-1]).T)[0]
        change = np.sum((span.T @ self.slope @ span) ** 2) / len(contrasts)
        return 1.0, float(1 / np.clip(change, 1e-15, 1))


def model_root(fitted: Profile, cov_type: str) -> tuple[Floats, Floats]:
    """The root (m x p x p) and df (m) of the "plugin" or the "knapp-hartung" covariance."""
    df = fitted.sums.df_resid.astype(float)
    if cov_type == "plugin":
        return fitted.root[:, 0], np.full_like(df, np.inf)
    return fitted.root[:, 0] * np.sqrt(fitted.rss[:, 0] / df)[:, None, None], df


DESCRIPTIONS = {
    "corrected": "Standard errors and degrees of freedom allow for having estimated tau2.",
    "plugin": "Standard errors treat tau2 as known, so with few units intervals are too short.",
    "knapp-hartung": "Standard errors have the Knapp-Hartung scale, not truncated at 1.",
}


def covariance(analysis: Analysis, fitted: Profile, cov_type: str) -> Covariance:
    """The covariance of one outcome's coefficients."""
    if cov_type == "corrected":
        root, slope = corrected(analysis, fitted.params[:, 0])
        return CorrectedCovariance(root[0], DESCRIPTIONS[cov_type], slope[0])
    root, df = model_root(fitted, cov_type)
    return FixedCovariance(root[0], DESCRIPTIONS[cov_type], float(df[0]))
