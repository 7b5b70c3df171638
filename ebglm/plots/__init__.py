"""Plots of fitted results. Each takes ``ax=`` and returns the figure. They need matplotlib."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "ebglm.plots needs matplotlib: run 'pip install matplotlib', or install ebglm with its "
        "extra [plot]."
    ) from error

from ebglm.plots.checks import funnel, influence, likelihood, normal_scores
from ebglm.plots.pearson import frequencies, prior
from ebglm.plots.regression import bubble
from ebglm.plots.units import forest, shrinkage
from ebglm.plots.variance import variance_scores, variances

__all__ = [
    "bubble",
    "forest",
    "frequencies",
    "funnel",
    "influence",
    "likelihood",
    "normal_scores",
    "prior",
    "shrinkage",
    "variance_scores",
    "variances",
]
