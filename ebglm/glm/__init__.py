"""Models with an exact likelihood for each unit."""

from ebglm.glm.odds_ratios import EBOddsRatioRegression
from ebglm.glm.results import EBOddsRatioResults, EBOddsRatioResultsWrapper

__all__ = ["EBOddsRatioRegression", "EBOddsRatioResults", "EBOddsRatioResultsWrapper"]
