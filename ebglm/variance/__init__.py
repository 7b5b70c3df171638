"""Groups with unequal variances: moderated variances, and the regression that they weight."""

from ebglm.variance.efficiency import estimator_efficiency, variance_prior_efficiency
from ebglm.variance.model import EBVarianceWLS
from ebglm.variance.moderation import ModeratedVariances, moderate_variances
from ebglm.variance.results import EBVarianceWLSResults, EBVarianceWLSResultsWrapper

__all__ = [
    "EBVarianceWLS",
    "EBVarianceWLSResults",
    "EBVarianceWLSResultsWrapper",
    "ModeratedVariances",
    "estimator_efficiency",
    "moderate_variances",
    "variance_prior_efficiency",
]
