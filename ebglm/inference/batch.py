"""What the results of many regressions on one design share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.design import Design
from ebglm.inference.covariance import critical_value
from ebglm.storage import Saveable

# The remedies for a cell that is missing, and for one that is wrong.
DROP = 'use missing="drop"'
AS_GAPS = f"make them NaN and {DROP}"


class BatchResults(Saveable):
    """A row for each outcome and a column for each coefficient, labelled if the data were."""

    # A subclass supplies the labels, and the coefficients, their errors and their df (m x p).
    _labels: tuple[pd.Index, pd.Index | list[str]] | None  # the outcomes and the terms, or None
    _params: Any
    _bse: Any
    _df: Any

    def _label(self, values: Floats | Ints) -> Floats | Ints | pd.Series | pd.DataFrame:
        if self._labels is None:
            return values.copy()
        outcomes, terms = self._labels
        if values.ndim == 1:
            return pd.Series(values, outcomes.copy(), copy=True)
        return pd.DataFrame(values, outcomes.copy(), terms, copy=True)

    @property
    def params(self) -> Floats | pd.DataFrame:
        """The coefficients (m x p)."""
        return self._label(self._params)

    @property
    def bse(self) -> Floats | pd.DataFrame:
        """Their standard errors (m x p)."""
        return self._label(self._bse)

    @property
    def df(self) -> Floats | pd.DataFrame:
        """Their degrees of freedom (m x p)."""
        return self._label(self._df)

    @property
    def tvalues(self) -> Floats | pd.DataFrame:
        """The coefficients over their standard errors (m x p)."""
        with np.errstate(all="ignore"):
            return self._label(self._params / self._bse)

    def conf_int(self, alpha: float = 0.05) -> tuple[Floats | pd.DataFrame, Floats | pd.DataFrame]:
        """The lower and the upper limits of the coefficients (m x p each).

        Parameters
        ----------
        $alpha
        """
        half = self._bse * self._critical_values(alpha)
        return self._label(self._params - half), self._label(self._params + half)

    def _critical_values(self, alpha: float) -> Floats:
        return critical_values(alpha, self._df)


def critical_values(alpha: float, df: Floats) -> Floats:
    """Those of t. A quantile is slow, so each distinct df gets only one."""
    levels, places = np.unique(df, return_inverse=True)
    return critical_value(alpha, levels)[places.reshape(df.shape)]


def term_contrasts(design: Design, columns: Sequence[int]) -> Floats:
    """Contrasts that vanish if some columns have no effect, beyond any constant that they hold.

    For a factor without an intercept they are the differences from its first level.
    """
    contrasts = np.eye(len(design.exog_names))[columns]
    parts = np.flatnonzero(design.constant if len(columns) > 1 else [])
    if not len(parts) or not np.isin(parts, columns).all():
        return contrasts
    contrasts[:, parts[0]] -= design.constant[columns] / design.constant[parts[0]]
    return contrasts[contrasts.any(axis=1)]
