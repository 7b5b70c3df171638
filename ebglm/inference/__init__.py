"""What every regression shares: tests, intervals, prediction and summaries.

A regression supplies its coefficients and a `Covariance`; the rest is written once, here.
"""

from ebglm.inference.cluster import cluster_covariance, clustered
from ebglm.inference.covariance import Covariance, FixedCovariance, critical_value
from ebglm.inference.model import EBModel
from ebglm.inference.prediction import Prediction
from ebglm.inference.results import EBResults
from ebglm.inference.summary import Summary
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform
from ebglm.inference.wrapper import EBResultsWrapper

__all__ = [
    "Covariance",
    "EBModel",
    "EBResults",
    "EBResultsWrapper",
    "FixedCovariance",
    "Prediction",
    "Summary",
    "Transform",
    "cluster_covariance",
    "clustered",
    "critical_value",
    "make_table",
]
