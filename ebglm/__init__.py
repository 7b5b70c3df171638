"""Empirical Bayes linear models with formulas, pandas frames and statsmodels results."""

import importlib
from types import ModuleType

from ebglm import datasets
from ebglm.allocation import allocation_influence
from ebglm.effects.coefficients import group_coefficients
from ebglm.effects.growth import exponential_growth, subpopulation_growth
from ebglm.effects.sizes import fisher_z, hedges_g, mean_differences
from ebglm.effects.tables import log_odds_ratios, log_risk_ratios, risk_differences
from ebglm.exceptions import ConvergenceWarning, EBWarning
from ebglm.glm import EBOddsRatioRegression, EBOddsRatioResults, EBOddsRatioResultsWrapper
from ebglm.inference import Prediction
from ebglm.inference.influence import Influence
from ebglm.inference.marginal import MarginalMeans
from ebglm.inference.posterior import Posterior
from ebglm.normal import (
    EBNormalBatchResults,
    EBNormalRegression,
    EBNormalResults,
    EBNormalResultsWrapper,
)
from ebglm.pearson import EBPearson, EBPearsonResults, PearsonPrior
from ebglm.reduction import summarize_groups
from ebglm.variance import (
    EBVarianceWLS,
    EBVarianceWLSResults,
    EBVarianceWLSResultsWrapper,
    ModeratedVariances,
    estimator_efficiency,
    moderate_variances,
    variance_prior_efficiency,
)

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "EBNormalBatchResults",
    "EBNormalRegression",
    "EBNormalResults",
    "EBNormalResultsWrapper",
    "EBOddsRatioRegression",
    "EBOddsRatioResults",
    "EBOddsRatioResultsWrapper",
    "EBPearson",
    "EBPearsonResults",
    "EBVarianceWLS",
    "EBVarianceWLSResults",
    "EBVarianceWLSResultsWrapper",
    "EBWarning",
    "Influence",
    "MarginalMeans",
    "ModeratedVariances",
    "PearsonPrior",
    "Posterior",
    "Prediction",
    "allocation_influence",
    "datasets",
    "estimator_efficiency",
    "exponential_growth",
    "fisher_z",
    "group_coefficients",
    "hedges_g",
    "log_odds_ratios",
    "log_risk_ratios",
    "mean_differences",
    "moderate_variances",
    "risk_differences",
    "subpopulation_growth",
    "summarize_groups",
    "variance_prior_efficiency",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plots":  # on first use, because it loads matplotlib
        return importlib.import_module("ebglm.plots")
    raise AttributeError(f"module 'ebglm' has no attribute {name!r}")
