"""Groups with unequal variances: moderated variances, and the regression that they weight."""

from ebglm.variance.efficiency import estimator_efficiency, variance_prior_efficiency
from ebglm.variance.feature_results import EBVarianceBatchResults
from ebglm.variance.model import EBVarianceWLS
from ebglm.variance.moderated import ModeratedVariances, moderate_variances
from ebglm.variance.multilevel_results import EBVarianceMultilevelResults
from ebglm.variance.results import EBVarianceWLSResults, EBVarianceWLSResultsWrapper

__all__ = [
    "EBVarianceBatchResults",
    "EBVarianceMultilevelResults",
    "EBVarianceWLS",
    "EBVarianceWLSResults",
    "EBVarianceWLSResultsWrapper",
    "ModeratedVariances",
    "estimator_efficiency",
    "moderate_variances",
    "variance_prior_efficiency",
]
