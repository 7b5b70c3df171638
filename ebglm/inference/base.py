"""What the results of every model share, regression or not."""

from typing import Any, Self

import numpy as np

from ebglm.design import Design
from ebglm.inference.summary import Summary, Summary2
from ebglm.inference.transforms import Transform
from ebglm.storage import File, write
from ebglm.storage.answers import remembering_call

NOT_CONVERGED = "The fit did not converge, so its estimates and intervals are not to be trusted."


class FitResults:
    """A model, and the stored record of its fit. Whatever is derived by row is cached on demand."""

    model: Any
    _fit: Any

    def __init_subclass__(cls) -> None:
        for name in {"get_prediction", "posterior"} & vars(cls).keys():
            setattr(cls, name, remembering_call(vars(cls)[name]))

    def __init__(self, model: Any, fit: Any) -> None:
        self.model, self._fit, self.method = model, fit, fit.method

    @property
    def _design(self) -> Design:
        return self.model.design.with_rows()

    @property
    def _has_rows(self) -> bool:
        return bool(len(self.model.design.endog))

    @property
    def _parameters(self) -> int:
        """How many parameters were estimated."""
        raise NotImplementedError

    @property
    def _sample_size(self) -> int:
        """The number of observations in Schwarz's criterion."""
        return self._fit.nobs

    @property
    def converged(self) -> bool:
        """If False, ``fit`` has warned, and the summary says so."""
        return bool(self._fit.converged)

    @property
    def llf(self) -> float:
        """The log-likelihood at the estimates."""
        return self._fit.llf

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting the coefficients and the prior's parameters."""
        return -2 * self.llf + 2 * self._parameters

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting the same."""
        return -2 * self.llf + float(np.log(self._sample_size)) * self._parameters

    def summary(self, alpha: float = 0.05, transform: Transform = None) -> Summary:
        raise NotImplementedError

    def summary2(self, alpha: float = 0.05, transform: Transform = None) -> Summary2:
        """`summary` in statsmodels' second form, whose ``tables`` are DataFrames.

        It can be added to with ``add_df``, ``add_dict`` and ``add_title``.

        Parameters
        ----------
        $alpha $transform
        """
        return Summary2(self.summary(alpha, transform))

    def _add_common_notes(self, summary: Summary, transform: Transform) -> None:
        if not self.converged:
            summary.add_note(NOT_CONVERGED)
        if self.model.design.dropped:
            summary.add_note(f"Rows left out for missing values: {self.model.design.dropped:,}.")
        if transform is not None:
            summary.add_note("Estimates and limits are transformed; standard errors are not.")

    def _fit_without_rows(self) -> Any:
        """The record of the fit, with nothing by row, and with what the rows were needed for."""
        raise NotImplementedError

    def _without_rows(self) -> Self:
        if not self._has_rows:
            return self
        # A new model, since other fits may share this one.
        return type(self)(self.model._without_rows(), self._fit_without_rows())

    def remove_data(self) -> None:
        """Drop everything held by row. Tests, the summary and all that concerns new rows remain.

        With ``cov_type="cluster"`` and over 30 coefficients, only `predict` and the tests of single
        coefficients do. What remains is sums over the rows, the factors' levels, and the formula's
        summaries and knots. A knot can be one row's value, so this does not make a small study
        anonymous.
        """
        self.__dict__ = self._without_rows().__dict__

    def _wrapped(self) -> Any:
        """These results as ``fit`` returns them."""
        return self

    def save(self, fname: File, remove_data: bool = False) -> None:
        """Write the results to a path or an open binary file, for this and later releases.

        Parameters
        ----------
        $fname $remove_data

        $saving
        """
        saved = self._without_rows() if remove_data else self
        write(saved._wrapped(), fname)
        self.__dict__ = saved.__dict__
