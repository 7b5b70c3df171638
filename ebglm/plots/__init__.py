"""Plots of fitted results. Each takes ``ax=`` and returns the figure. They need matplotlib."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "ebglm.plots needs matplotlib: run 'pip install matplotlib', or install ebglm with its "
        "extra [plot]."
    ) from error

from ebglm.plots.accuracy import summary_roc
from ebglm.plots.checks import influence, likelihood, normal_scores
from ebglm.plots.differences import comparisons
from ebglm.plots.doses import dose_response
from ebglm.plots.features import mean_variance, volcano
from ebglm.plots.forests import forest
from ebglm.plots.funnels import funnel
from ebglm.plots.groups import group_lines
from ebglm.plots.networks import network, network_forest
from ebglm.plots.pearson import frequencies, prior
from ebglm.plots.ranking import league
from ebglm.plots.regression import bubble
from ebglm.plots.units import shrinkage
from ebglm.plots.variance import variance_scores, variances

__all__ = [
    "bubble",
    "comparisons",
    "dose_response",
    "forest",
    "frequencies",
    "funnel",
    "group_lines",
    "influence",
    "league",
    "likelihood",
    "mean_variance",
    "network",
    "network_forest",
    "normal_scores",
    "prior",
    "shrinkage",
    "summary_roc",
    "variance_scores",
    "variances",
    "volcano",
]
