"""The base of the models: a statsmodels model whose whole state is one `Design`."""

from typing import Any, Self

import pandas as pd
from statsmodels.base.data import ModelData
from statsmodels.base.model import Model

from ebglm.arrays import Floats
from ebglm.design import Design


class _Data(ModelData):
    """Labels results for statsmodels' wrapper, without its copies and rank computations.

    It never holds a formula: statsmodels would rebuild the design with patsy, in another order.
    """

    def __init__(self, design: Design) -> None:
        self._cache: dict[str, object] = {}
        self.design = design
        self.endog = self.orig_endog = design.endog
        self.exog = self.orig_exog = design.exog
        self.k_constant = design.k_constant

    xnames = property(lambda self: self.design.exog_names)
    ynames = property(lambda self: self.design.endog_name)

    @property
    def row_labels(self) -> pd.Index | None:
        return self.design.index.copy() if self.design.labelled else None

    def _attach(self, result: Floats, index: Any, columns: Any = None) -> Any:
        if not self.design.labelled:
            return result.copy()
        if result.ndim == 1:
            return pd.Series(result, index=index, copy=True)
        return pd.DataFrame(result, index=index, columns=columns, copy=True)

    def attach_columns(self, result: Floats) -> Floats | pd.Series | pd.DataFrame:
        return self._attach(result, self.xnames)

    def attach_rows(self, result: Floats) -> Floats | pd.Series | pd.DataFrame:
        return self._attach(result, self.design.index.copy())

    def attach_cov(self, result: Floats) -> Floats | pd.DataFrame:
        return self._attach(result, self.xnames, self.xnames)


class EBModel(Model):
    """A subclass makes a `Design` in ``__init__`` and ``from_formula``, and ``_adopt`` checks it.

    ``from_formula`` and ``load`` reach it through ``_from_design``, which skips ``__init__``.
    """

    design: Design

    @classmethod
    def _from_design(cls, design: Design) -> Self:
        model = cls.__new__(cls)
        model._adopt(design)
        return model

    def _adopt(self, design: Design) -> None:
        """Take a design as the model's data. It has no rows after ``remove_data``."""
        self.design = design
        self.data = _Data(design)
        self.endog, self.exog, self.k_constant = design.endog, design.exog, design.k_constant
        self.formula = design.coding.formula if design.coding else None

    def _without_rows(self) -> Self:
        return self._from_design(self.design.without_rows())

    def __repr__(self) -> str:
        what = repr(self.formula) if self.formula else f"{self.exog.shape[1]} coefficients"
        return f"<{type(self).__name__}: {what}, {len(self.endog):,} rows>"

    def predict(self, params: Floats, exog: Floats | None = None) -> Floats:
        """The linear predictor at given coefficients.

        Parameters
        ----------
        params : ndarray
            The coefficients.
        exog : ndarray, optional
            A design matrix. The default is the model's own.
        """
        return (self.exog if exog is None else exog) @ params
