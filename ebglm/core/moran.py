"""Moran's I for the residuals of a weighted regression, with Cliff and Ord's exact moments."""

from typing import Any

import numpy as np
from scipy import linalg

from ebglm.core.deletions import WorkingModel


def moran(model: WorkingModel, adjacent: Any) -> tuple[float, float, float]:
    """I, and its mean and variance if the units are independent. ``adjacent`` is symmetric."""
    sd = np.sqrt(model.total)
    span, resid = linalg.orth(model.exog / sd[:, None], 1e-9), model.resid / sd
    resid = resid - span @ (resid @ span)
    links, df = adjacent * (len(sd) / adjacent.sum()), len(sd) - span.shape[1]
    if df < 2 or not resid.any():
        raise ValueError("The regression leaves the units no residuals to compare.")
    around = links @ span
    inside = span.T @ around
    mean = -np.trace(inside) / df
    square = np.sum(links.data**2) - 2 * np.sum(around**2) + np.sum(inside**2)
    statistic = resid @ (links @ resid) / (resid @ resid)
    return statistic, mean, 2 * (square / df - mean**2) / (df + 2)
