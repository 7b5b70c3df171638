"""Each unit's influence on the fit, by metafor's definitions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebglm.arrays import blocks
from ebglm.core.gaussian.analysis import Analysis
from ebglm.core.gaussian.classical import regression_variance
from ebglm.core.gaussian.deletion import Deletions
from ebglm.core.gaussian.sums import Profile
from ebglm.design import Design


@dataclass(frozen=True, repr=False)
class Influence:
    """What ``get_influence`` returns, on the data's index. Each deletion has its own tau2.

    Standard errors here are the plug-in ones, whatever the fit's ``cov_type``. A unit without
    which a coefficient cannot be estimated has NaN.

    Attributes
    ----------
    hat_matrix_diag, weight_percent : Series
        Each unit's leverage, and its share of the total weight.
    resid_studentized_internal, resid_studentized_external : Series
        Its residual over that residual's standard deviation, with it and without it in the fit.
    dffits, cooks_distance, cov_ratio : Series
        The scaled change in its own fitted value, in all coefficients, and in their covariance.
    dfbetas : DataFrame
        The scaled change in each coefficient.
    tau2_not_obsi, q_not_obsi : Series
        tau2 and Cochran's Q without it.
    params_not_obsi, bse_not_obsi : DataFrame
        The coefficients and their standard errors without it.
    """

    hat_matrix_diag: pd.Series
    weight_percent: pd.Series
    resid_studentized_internal: pd.Series
    resid_studentized_external: pd.Series
    dffits: pd.Series
    cooks_distance: pd.Series
    cov_ratio: pd.Series
    tau2_not_obsi: pd.Series
    q_not_obsi: pd.Series
    dfbetas: pd.DataFrame
    params_not_obsi: pd.DataFrame
    bse_not_obsi: pd.DataFrame

    def __repr__(self) -> str:
        return f"<Influence of {len(self.dffits):,} units; see summary_frame()>"

    def summary_frame(self) -> pd.DataFrame:
        """The measures side by side, under statsmodels' names where it has them."""
        columns = {
            "cooks_d": self.cooks_distance,
            "standard_resid": self.resid_studentized_internal,
            "hat_diag": self.hat_matrix_diag,
            "student_resid": self.resid_studentized_external,
            "dffits": self.dffits,
            "cov_ratio": self.cov_ratio,
            "weight_percent": self.weight_percent,
            "tau2_without": self.tau2_not_obsi,
            "q_without": self.q_not_obsi,
        }
        return self.dfbetas.add_prefix("dfb_").assign(
            **{k: v.to_numpy() for k, v in columns.items()}
        )


def influence(design: Design, whole: Analysis, fitted: Profile, deleted: Deletions) -> Influence:
    """Compare the whole fit with the fits that leave each unit out."""
    exog, variance = whole.exog, whole.variance[0]
    total = variance + fitted.tau2[0]
    hat = regression_variance(fitted, exog)[0] / total
    change = fitted.params[0] - deleted.params
    tau2 = np.nan_to_num(deleted.tau2)
    bse = np.vstack(
        [
            np.linalg.norm(whole.sums.at(tau2[None, part]).root[0], axis=2)
            for part in blocks(len(tau2), whole.sums.work)
        ]
    )
    left = np.where(hat < 1 - 1e-10, 1 - hat, np.nan)
    with np.errstate(invalid="ignore"):  # a row of zeros has no leverage
        dffits = np.sum(change * exog, axis=1) / np.sqrt(hat * (variance + deleted.tau2))
    series = (
        hat,
        100 / total / np.sum(1 / total),
        (design.endog - exog @ fitted.params[0, 0]) / np.sqrt(left * total),
        deleted.student,
        dffits,
        np.sum(np.linalg.solve(fitted.root[0, 0], change.T) ** 2, axis=0),
        np.exp(fitted.log_det[0] - deleted.log_det),
        deleted.tau2,
        deleted.q,
    )
    frames = (change / bse, deleted.params, deleted.bse)
    index = design.index.copy()
    return Influence(
        *(pd.Series(values, index, copy=True) for values in series),
        *(pd.DataFrame(values, index, design.exog_names, copy=True) for values in frames),
    )
