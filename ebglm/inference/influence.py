"""Each unit's influence on the fit, by metafor's definitions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, blocks
from ebglm.core.deletions import Deletions, WorkingModel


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
        Cook's distance is divided by their number, as in statsmodels; metafor's is not.
    dfbetas : DataFrame
        The scaled change in each coefficient.
    tau2_not_obsi, q_not_obsi : Series
        tau2 without it and, for `EBNormalRegression`, Cochran's Q.
    params_not_obsi, bse_not_obsi : DataFrame
        The coefficients and their standard errors without it.

    References
    ----------
    Viechtbauer and Cheung (2010), Research Synthesis Methods 1, 112-125.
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


def influence(
    whole: WorkingModel,
    deleted: Deletions,
    index: pd.Index,
    names: list[str],
    bse_at: Callable[[Floats], Floats] | None = None,
) -> Influence:
    """Compare the whole fit with the fits that leave each unit out.

    ``bse_at`` gives the whole fit's standard errors at other values of tau2, if they are to follow.
    """
    exog, total, change = whole.exog, whole.total, whole.params - deleted.params
    hat = np.sum((exog @ whole.root) ** 2, axis=1) / total
    bse, tau2 = np.linalg.norm(whole.root, axis=1), np.nan_to_num(deleted.tau2)
    if bse_at:
        bse = np.vstack([bse_at(tau2[part]) for part in blocks(len(tau2), 1000 + len(names) ** 2)])
    moves = np.linalg.solve(whole.root, change.T)
    room = np.where(hat < 1 - 1e-10, 1 - hat, np.nan)
    with np.errstate(invalid="ignore"):  # a row of zeros has no leverage
        dffits = np.sum(change * exog, axis=1) / np.sqrt(hat * (total - whole.tau2 + deleted.tau2))
    series = {
        "hat_matrix_diag": hat,
        "weight_percent": 100 / total / np.sum(1 / total),
        "resid_studentized_internal": whole.resid / np.sqrt(room * total),
        "resid_studentized_external": deleted.student,
        "dffits": dffits,
        "cooks_distance": np.sum(moves**2, axis=0) / max(len(names), 1),
        "cov_ratio": np.exp(-2 * np.linalg.slogdet(whole.root)[1] - deleted.log_det),
        "tau2_not_obsi": deleted.tau2,
        "q_not_obsi": deleted.q,
    }
    frames = {
        "dfbetas": change / bse,
        "params_not_obsi": deleted.params,
        "bse_not_obsi": deleted.bse,
    }
    index = index.copy()
    return Influence(
        **{name: pd.Series(values, index, copy=True) for name, values in series.items()},
        **{name: pd.DataFrame(values, index, names, copy=True) for name, values in frames.items()},
    )
