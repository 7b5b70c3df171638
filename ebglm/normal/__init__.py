"""Many noisy estimates, shrunk toward a regression by a normal prior."""

from ebglm.normal.many import EBNormalBatchResults
from ebglm.normal.model import EBNormalRegression
from ebglm.normal.multilevel import EBNormalMultilevelResults
from ebglm.normal.results import EBNormalResults, EBNormalResultsWrapper

__all__ = [
    "EBNormalBatchResults",
    "EBNormalMultilevelResults",
    "EBNormalRegression",
    "EBNormalResults",
    "EBNormalResultsWrapper",
]
