"""Empirical Bayes linear models with formulas, pandas frames and statsmodels results.

Choose a model by the data that you have. Most have ``from_formula(...).fit()``, and ``help`` on
what that returns lists what it can do.

=========================================  ====================================================
Estimates with standard errors             `EBNormalRegression`
Raw rows in groups, or many features       `EBVarianceWLS`
Counts, rates and yes/no rows              `EBGLM`
2 x 2 tables with rare events              `EBOddsRatioRegression`, `mantel_haenszel`
Many units, with a prior of any shape      `EBPearson`
Sample variances alone                     `moderate_variances`
Trials of several treatments, or of doses  `EBNetwork`, `EBDoseResponse`
Studies of a diagnostic test               `diagnostic_accuracy`
=========================================  ====================================================

First stages such as `log_odds_ratios`, `hedges_g`, `group_coefficients` and `survey_means` make
estimates with standard errors. See also `ebglm.plots`, `ebglm.datasets` and `ebglm.sklearn`.
"""

import importlib
from types import ModuleType

from ebglm import datasets, docstrings
from ebglm.allocation import allocation_influence
from ebglm.design.known import SamplingCovariance
from ebglm.effects.coefficients import group_coefficients
from ebglm.effects.correlations import correlations, fisher_z, reliabilities
from ebglm.effects.covariances import sampling_covariance
from ebglm.effects.events import rate_contrasts, single_proportions, single_rates
from ebglm.effects.growth import exponential_growth, subpopulation_growth
from ebglm.effects.mantel_haenszel import mantel_haenszel
from ebglm.effects.means import (
    hedges_g,
    log_response_ratios,
    mean_differences,
    paired_changes,
    single_means,
)
from ebglm.effects.reported import reported_estimates
from ebglm.effects.survey import survey_means
from ebglm.effects.tables import log_odds_ratios, log_risk_ratios, risk_differences
from ebglm.exceptions import ConvergenceWarning, EBWarning
from ebglm.glm import (
    EBGLM,
    EBGLMLevelResults,
    EBGLMResults,
    EBGLMResultsWrapper,
    EBGLMSlopeResults,
    EBOddsRatioRegression,
    EBOddsRatioResults,
    EBOddsRatioResultsWrapper,
)
from ebglm.glm.accuracy import DiagnosticAccuracy, diagnostic_accuracy
from ebglm.inference import Prediction
from ebglm.inference.influence import Influence
from ebglm.inference.marginal import MarginalMeans
from ebglm.inference.pooling import Subgroups
from ebglm.inference.posterior import Posterior
from ebglm.inference.review import SmallStudyTest
from ebglm.network.doses import EBDoseResponse, EBDoseResponseResults
from ebglm.network.model import EBNetwork
from ebglm.network.results import EBNetworkResults
from ebglm.normal import (
    EBNormalBatchResults,
    EBNormalMultilevelResults,
    EBNormalRegression,
    EBNormalResults,
    EBNormalResultsWrapper,
)
from ebglm.normal.selection import SelectionModel
from ebglm.normal.small_studies import TrimAndFill
from ebglm.pearson import EBPearson, EBPearsonResults, PearsonPrior
from ebglm.reduction import summarize_groups
from ebglm.variance import (
    EBVarianceBatchResults,
    EBVarianceMultilevelResults,
    EBVarianceWLS,
    EBVarianceWLSResults,
    EBVarianceWLSResultsWrapper,
    ModeratedVariances,
    estimator_efficiency,
    moderate_variances,
    variance_prior_efficiency,
)

__version__ = "0.3.1"

__all__ = [
    "EBGLM",
    "ConvergenceWarning",
    "DiagnosticAccuracy",
    "EBDoseResponse",
    "EBDoseResponseResults",
    "EBGLMLevelResults",
    "EBGLMResults",
    "EBGLMResultsWrapper",
    "EBGLMSlopeResults",
    "EBNetwork",
    "EBNetworkResults",
    "EBNormalBatchResults",
    "EBNormalMultilevelResults",
    "EBNormalRegression",
    "EBNormalResults",
    "EBNormalResultsWrapper",
    "EBOddsRatioRegression",
    "EBOddsRatioResults",
    "EBOddsRatioResultsWrapper",
    "EBPearson",
    "EBPearsonResults",
    "EBVarianceBatchResults",
    "EBVarianceMultilevelResults",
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
    "SamplingCovariance",
    "SelectionModel",
    "SmallStudyTest",
    "Subgroups",
    "TrimAndFill",
    "allocation_influence",
    "correlations",
    "datasets",
    "diagnostic_accuracy",
    "estimator_efficiency",
    "exponential_growth",
    "fisher_z",
    "group_coefficients",
    "hedges_g",
    "log_odds_ratios",
    "log_response_ratios",
    "log_risk_ratios",
    "mantel_haenszel",
    "mean_differences",
    "moderate_variances",
    "paired_changes",
    "rate_contrasts",
    "reliabilities",
    "reported_estimates",
    "risk_differences",
    "sampling_covariance",
    "single_means",
    "single_proportions",
    "single_rates",
    "subpopulation_growth",
    "summarize_groups",
    "survey_means",
    "variance_prior_efficiency",
]
for _name in __all__:
    docstrings.fill(globals()[_name])


def __getattr__(name: str) -> ModuleType:
    if name == "plots":  # on first use, because it loads matplotlib
        return importlib.import_module("ebglm.plots")
    raise AttributeError(f"module 'ebglm' has no attribute {name!r}")
