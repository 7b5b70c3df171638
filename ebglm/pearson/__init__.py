"""A prior from the Pearson family, for seven sampling families."""

from ebglm.pearson.model import EBPearson
from ebglm.pearson.prior import PearsonPrior
from ebglm.pearson.results import EBPearsonResults

__all__ = ["EBPearson", "EBPearsonResults", "PearsonPrior"]
