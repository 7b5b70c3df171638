"""Average marginal effects, with errors by the delta method."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from ebglm import docstrings
from ebglm.arrays import Floats
from ebglm.inference.contrasts import contrast_df
from ebglm.inference.covariance import critical_value
from ebglm.inference.results import Fit

Mean = Callable[[Floats], Floats]  # at each fitted row, given its linear predictor
STEP = 1e-3  # of the linear predictor's typical size, for its derivatives


@docstrings.fill
@dataclass(frozen=True, repr=False)
class Margins:
    """What ``get_margeff`` returns, with statsmodels' names. There is no entry for the constant.

    Attributes
    ----------
    margeff, margeff_se, df, tvalues, pvalues : ndarray
        Each column's average effect, and its test of zero.
    names : Index
        Those of the columns.
    """

    margeff: Floats
    margeff_se: Floats
    df: Floats
    names: pd.Index

    @classmethod
    def of(cls, mean: Mean, exog: Floats, names: pd.Index, fit: Fit, dummy: bool) -> "Margins":
        """The effects on a mean, averaged over some rows.

        Parameters
        ----------
        mean : callable
            Each row's mean, given its linear predictor.
        exog, names
            The rows' design, and the names of its columns.
        fit : object
            With the coefficients and their covariance.
        dummy : bool
            Whether a column of 0 and 1 gets the change from one to the other.
        """
        params, linear = fit.params, exog @ fit.params
        step = STEP * min(np.abs(linear).mean(), 1) or STEP

        def slope(at: Floats) -> Floats:
            return (mean(at + step) - mean(at - step)) / (2 * step)

        rise, bend = slope(linear).mean(), (slope(linear + step) - slope(linear - step)) / 2 / step
        effects = rise * params
        gradients = rise * np.eye(len(params)) + np.outer(params, bend @ exog / len(exog))
        varies = np.ptp(exog, axis=0) > 0
        for j in np.flatnonzero(dummy & varies & np.isin(exog, (0, 1)).all(axis=0)):
            without = linear - params[j] * exog[:, j]
            effects[j] = np.mean(mean(without + params[j]) - mean(without))
            gradients[j] = (slope(without + params[j]) - slope(without)) @ exog / len(exog)
            gradients[j, j] = slope(without + params[j]).mean()
        rows, covariance = gradients[varies], fit.covariance
        errors = covariance.std_err(rows), contrast_df(covariance, rows)
        return cls(effects[varies], *errors, names[varies])

    @property
    def tvalues(self) -> Floats:
        return self.margeff / self.margeff_se

    @property
    def pvalues(self) -> Floats:
        return 2 * special.stdtr(self.df, -np.abs(self.tvalues))

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Lower and upper limits of each effect.

        Parameters
        ----------
        $alpha
        """
        half = critical_value(alpha, self.df) * self.margeff_se
        return np.column_stack([self.margeff - half, self.margeff + half])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effects, their tests and their limits, under statsmodels' headings.

        Parameters
        ----------
        $alpha
        """
        values = self.margeff, self.margeff_se, self.tvalues, self.pvalues, *self.conf_int(alpha).T
        headings = "dy/dx", "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."
        return pd.DataFrame(np.transpose(values), self.names, headings)

    summary = summary_frame

    def __repr__(self) -> str:
        return self.summary_frame().to_string()
