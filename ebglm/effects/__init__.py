"""From raw data to estimates and standard errors, and the exact model for 2 x 2 tables."""

from ebglm.effects.coefficients import group_coefficients
from ebglm.effects.growth import exponential_growth, subpopulation_growth
from ebglm.effects.model import EBOddsRatioRegression
from ebglm.effects.results import EBOddsRatioResults, EBOddsRatioResultsWrapper
from ebglm.effects.sizes import fisher_z, hedges_g, mean_differences
from ebglm.effects.tables import log_odds_ratios, log_risk_ratios, risk_differences

__all__ = [
    "EBOddsRatioRegression",
    "EBOddsRatioResults",
    "EBOddsRatioResultsWrapper",
    "exponential_growth",
    "fisher_z",
    "group_coefficients",
    "hedges_g",
    "log_odds_ratios",
    "log_risk_ratios",
    "mean_differences",
    "risk_differences",
    "subpopulation_growth",
]
