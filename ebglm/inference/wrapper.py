"""The wrapper that labels a regression's results, as statsmodels' does, and stores them."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodResultsWrapper
from statsmodels.base.wrapper import populate_wrapper

from ebglm import docstrings
from ebglm.design import Array, Design
from ebglm.inference.model import EBModel
from ebglm.inference.results import EBResults, Fit
from ebglm.storage import File, Saveable


class EBResultsWrapper(Saveable, LikelihoodResultsWrapper):
    """Puts labels on a results object's arrays, and stores it as its design and its fit.

    Each results class has its own: ``@stored(tag) class Wrapper(EBResultsWrapper, wraps=Results)``.
    ``_model`` is the model's class. If the model's module imports the results', it sets that.
    """

    _wrap_attrs: ClassVar = {
        **LikelihoodResultsWrapper._wrap_attrs,
        "df": "columns",
        "fe_params": "columns",
        "resid_pearson": "rows",
    }
    _wraps: ClassVar[type[EBResults]]
    _model: ClassVar[type[EBModel]]

    def __init_subclass__(cls, wraps: type[EBResults]) -> None:
        cls._wraps, wraps._wrapper = wraps, cls
        populate_wrapper(cls, wraps)  # or conf_int would be statsmodels' uncorrected one
        cls.conf_int.__doc__ = docstrings.fill(wraps).conf_int.__doc__
        del cls.cov_params  # that one would label any square result as the coefficients

    def cov_params(
        self,
        r_matrix: Array | None = None,
        column: Any = None,
        scale: float | None = None,
        cov_p: Array | None = None,
        other: Array | None = None,
    ) -> Any:
        """The covariance of the coefficients, of some of them, or of linear combinations of them.

        Parameters
        ----------
        r_matrix, other : array_like, optional
            For ``r_matrix @ cov @ other.T``. The second is by default the first.
        column : int, str or list, optional
            The coefficients wanted, by position or by name.
        scale : float, optional
            A factor on the covariance.
        cov_p : array_like, optional
            A covariance to use in place of the fit's.
        """
        results = self._results
        names = pd.Index(results.model.exog_names)
        if column is not None and np.asarray(column).dtype.kind in "UO":
            column = (
                names.get_loc(column) if np.ndim(column) == 0 else list(map(names.get_loc, column))
            )
        matrix = results.cov_params(r_matrix, column, scale, cov_p, other)
        if r_matrix is not None or np.ndim(matrix) != 2 or not results.model.design.labelled:
            return np.copy(matrix)[()]
        names = names if column is None else names[column]
        return pd.DataFrame(matrix, names, names.copy(), copy=True)

    def _to_record(self) -> dict[str, object]:
        return {"design": self._results.model.design, "fit": self._results._stored_fit}

    @classmethod
    def _from_record(cls, design: Design, fit: Fit) -> Self:
        return cls(cls._wraps(cls._model._from_design(design), fit))

    def save(self, fname: File, remove_data: bool = False) -> None:
        """Write the results to a path or an open binary file, for this and later releases.

        Parameters
        ----------
        $fname $remove_data

        $saving
        """
        self._results.save(fname, remove_data)

    def __repr__(self) -> str:
        results = self._results
        name, value = next(iter(results._prior_facts().items()))
        what = repr(results.model.formula) if results.model.formula else results.model.endog_names
        head = (
            f"{type(results).__name__}: {what}, {results.nobs:,} observations, {name} {value:.4g}"
        )
        table = results.summary_frame().to_string(float_format="{:.4g}".format, max_rows=20)
        return f"{head}\n{table}"

    def _repr_html_(self) -> str:
        return self.summary().as_html()
