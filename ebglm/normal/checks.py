"""Labelled checks of the normal prior: discordant units and Edgeworth corrections."""

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.deletions import Deletions
from ebglm.inference import make_table
from ebglm.normal import edgeworth

LIMITS = {"limited-translation": edgeworth.limited_translation, "switch": edgeworth.switch_rule}


def discordance(scores: Floats, deleted: Deletions, index: pd.Index, tests: int) -> pd.DataFrame:
    """The table of some units' standardised residuals, with Holm's adjustment for ``tests``."""
    pvalues = np.ones(tests)
    pvalues[: len(scores)] = np.nan_to_num(deleted.pvalue, nan=1)
    order = np.argsort(pvalues)
    pvalues[order] = np.maximum.accumulate(pvalues[order] * np.arange(tests, 0, -1))
    columns = {
        "residual": scores,
        "pvalue": 2 * special.ndtr(-np.abs(scores)),
        "deleted_residual": deleted.student,
        "deleted_pvalue": deleted.pvalue,
        "adjusted_pvalue": np.minimum(pvalues[: len(scores)], 1) + 0 * deleted.pvalue,
    }
    return make_table(columns, index)


def edgeworth_table(
    normal: pd.DataFrame,
    variance: Floats,
    tau2: float,
    prior: tuple[float | None, float | None],
    error: tuple[float, float],
) -> pd.DataFrame:
    """The plug-in posterior beside its corrections; the prior's shape is in ``attrs``."""
    fitted = normal["fitted"].to_numpy()
    resid, noise = normal["observed"].to_numpy() - fitted, edgeworth.Shape(*error)
    if prior == (None, None):
        shape, errors = edgeworth.prior_shape(resid, variance, tau2, noise)
    else:
        shape, errors = edgeworth.Shape(*(value or 0.0 for value in prior)), edgeworth.Shape(0, 0)
    shift, spread = edgeworth.posterior(resid, variance, tau2, shape, noise)
    columns = {
        "residual": resid / np.sqrt(variance + tau2),
        "normal_mean": normal["estimate"].to_numpy(),
        "normal_sd": normal["std_err"].to_numpy(),
        "mean": fitted + shift,
        "sd": np.sqrt(spread),
    }
    table = make_table(columns, normal.index)
    table.attrs = {
        "skewness": float(shape.skewness),
        "kurtosis": float(shape.kurtosis),
        "skewness_se": float(errors.skewness),
        "kurtosis_se": float(errors.kurtosis),
    }
    return table
