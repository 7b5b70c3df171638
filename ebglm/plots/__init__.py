"""Plots of fitted results. Each takes ``ax=`` and returns the figure. They need matplotlib.

Units are named by the data's index and axes by its columns, as plain text. No plot changes
matplotlib's settings; change one afterwards through ``fig.axes[0]``. Past 300 units the marks in a
PDF or SVG file are stored as pixels. Plots need the rows, so they refuse results after
``remove_data()``.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "ebglm.plots needs matplotlib: run 'pip install matplotlib', or install ebglm with its "
        "extra [plot]."
    ) from error

from ebglm import docstrings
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
for _name in __all__:
    docstrings.fill(globals()[_name])
