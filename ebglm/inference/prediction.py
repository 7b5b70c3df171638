"""Predicted means and new values, with their intervals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.exceptions import check_alpha
from ebglm.inference.covariance import critical_value
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform
from ebglm.storage.answers import Answer


@dataclass(frozen=True, repr=False)
class Prediction(Answer):
    """What ``get_prediction`` returns, with the names of statsmodels' ``PredictionResults``.

    Attributes
    ----------
    predicted_mean, se_mean, df : ndarray
        The regression at each row, its standard error and its degrees of freedom.
    row_labels : Index or None
        The labels of the rows.
    """

    predicted_mean: Floats
    se_mean: Floats
    df: Floats
    row_labels: pd.Index | None
    _new_limits: Callable[[float], tuple[Floats, Floats]]
    _mean_limits: Callable[[float], tuple[Floats, Floats]] | None = None  # if not symmetric

    predicted = property(lambda self: self.predicted_mean, doc="The same as ``predicted_mean``.")
    se = property(lambda self: self.se_mean, doc="The same as ``se_mean``.")
    var_pred_mean = property(lambda self: self.se_mean**2, doc="The square of ``se_mean``.")

    def __repr__(self) -> str:
        return f"<Prediction: {len(self.predicted_mean):,} rows; see summary_frame()>"

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Floats:
        """Lower and upper limits (n x 2).

        Parameters
        ----------
        obs : bool
            Whether they are for a new value, and not for the mean.
        $alpha
        """
        check_alpha(alpha)
        limits = self._new_limits if obs else self._mean_limits
        return np.column_stack(limits(alpha) if limits else self.limits_with(0, alpha))

    def limits_with(self, variance: float, alpha: float = 0.05) -> tuple[Floats, Floats]:
        """Lower and upper limits for the mean plus a normal error of known variance.

        Parameters
        ----------
        variance : float
            That of the error.
        $alpha
        """
        half = critical_value(alpha, self.df) * np.hypot(np.sqrt(variance), self.se_mean)
        return self.predicted_mean - half, self.predicted_mean + half

    def summary_frame(self, alpha: float = 0.05, transform: Transform = None) -> pd.DataFrame:
        """The ``mean`` and ``mean_se``, with limits for it and, as ``obs``, for a new value.

        Parameters
        ----------
        $alpha $transform
        """
        columns = {"mean": self.predicted_mean, "mean_se": self.se_mean}
        for name, obs in (("mean", False), ("obs", True)):
            limits = self.conf_int(obs, alpha)
            columns |= {f"{name}_ci_lower": limits[:, 0], f"{name}_ci_upper": limits[:, 1]}
        return make_table(columns, self.row_labels, transform, ["mean_se"])
