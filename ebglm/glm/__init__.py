"""Models with an exact likelihood for each unit."""

from ebglm.glm.level_results import EBGLMLevelResults
from ebglm.glm.model import EBGLM
from ebglm.glm.odds_ratios import EBOddsRatioRegression
from ebglm.glm.odds_results import EBOddsRatioResults, EBOddsRatioResultsWrapper
from ebglm.glm.rate_results import EBGLMResults, EBGLMResultsWrapper
from ebglm.glm.slope_results import EBGLMSlopeResults

__all__ = [
    "EBGLM",
    "EBGLMLevelResults",
    "EBGLMResults",
    "EBGLMResultsWrapper",
    "EBGLMSlopeResults",
    "EBOddsRatioRegression",
    "EBOddsRatioResults",
    "EBOddsRatioResultsWrapper",
]
