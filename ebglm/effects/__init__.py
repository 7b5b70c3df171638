"""From raw data to estimates and standard errors."""

from ebglm.effects.coefficients import group_coefficients
from ebglm.effects.growth import exponential_growth, subpopulation_growth
from ebglm.effects.sizes import fisher_z, hedges_g, mean_differences
from ebglm.effects.tables import log_odds_ratios, log_risk_ratios, risk_differences

__all__ = [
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
