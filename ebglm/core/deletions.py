"""What fits that each leave one unit out have found."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Floats
from ebglm.progress import progress


@dataclass(frozen=True)
class WorkingModel:
    """A fit as a weighted regression of k units, which for normal units it is.

    ``total`` is the variance of each residual, tau2 included, and ``root`` (p x p) that of the
    plug-in covariance.
    """

    exog: Floats
    resid: Floats
    total: Floats
    tau2: float
    params: Floats
    root: Floats


@dataclass(frozen=True)
class Deletions:
    """A row for each unit left out; NaN where the others cannot determine the coefficients.

    ``log_det`` is that of the information. ``student`` is the unit's distance from the others'
    regression, over its plug-in standard deviation. Only normal units have Cochran's ``q``, and
    ``pvalue``, the two-sided tail in the others' posterior predictive distribution.
    """

    tau2: Floats
    q: Floats
    log_det: Floats
    student: Floats
    pvalue: Floats
    params: Floats
    bse: Floats


def refit_each(
    whole: WorkingModel, without: Callable[[int], tuple[float, Floats, Floats]]
) -> Deletions:
    """From a function that gives tau2, the coefficients and their root, or raises ValueError."""
    k, p = whole.exog.shape
    tau2, log_det, student, absent = np.full((4, k), np.nan)
    params, bse = np.full((2, k, p), np.nan)
    for unit in progress(range(k), "Leaving each unit out"):
        try:
            tau2[unit], params[unit], root = without(unit)
        except ValueError:
            continue
        log_det[unit], bse[unit] = -2 * np.linalg.slogdet(root)[1], np.linalg.norm(root, axis=1)
        row = whole.exog[unit]
        variance = max(whole.total[unit] - whole.tau2, 0) + tau2[unit] + np.sum((row @ root) ** 2)
        student[unit] = (whole.resid[unit] + row @ (whole.params - params[unit])) / variance**0.5
    return Deletions(tau2, absent, log_det, student, absent, params, bse)
