"""The base of the regressions' results."""

import dataclasses
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.base.model import LikelihoodResultsWrapper

from ebglm.arrays import Bools, Floats
from ebglm.design import Array, Frame, name_rows
from ebglm.exceptions import warn
from ebglm.inference import contrasts
from ebglm.inference.base import FitResults
from ebglm.inference.covariance import Covariance, FixedCovariance, RaisedCovariance, critical_value
from ebglm.inference.grid import conditions
from ebglm.inference.hypotheses import HypothesisResults
from ebglm.inference.model import EBModel
from ebglm.inference.prediction import Prediction
from ebglm.inference.summary import Summary
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform, applies_to_differences
from ebglm.storage import File, read

if TYPE_CHECKING:
    from ebglm.inference.wrapper import EBResultsWrapper

NOTED_RISE = 1.2  # a standard error raised by this factor gets a note


class Fit(Protocol):
    """A stored, frozen record of a fit. It holds nothing by row, so it outlives ``remove_data``."""

    @property
    def method(self) -> str: ...
    @property
    def cov_type(self) -> str: ...
    @property
    def nobs(self) -> int: ...
    @property
    def params(self) -> Floats: ...
    @property
    def covariance(self) -> Covariance: ...
    @property
    def llf(self) -> float: ...


class EBResults(FitResults, HypothesisResults):
    """The names that the results of every regression share with statsmodels'.

    Attributes
    ----------
    params, bse, tvalues, pvalues
        The coefficients and their tests: Series if the data had labels, otherwise arrays.
    nobs, df_model, df_resid, llf, method, cov_type
        As in statsmodels; under REML ``llf`` is the restricted one. Tests use each contrast's
        own df, not ``df_resid``.
    """

    # A subclass sets _title and _prior_parameters, and writes _new_limits, _prior_facts and
    # _add_details. Whatever it derives by row is a cached_property, which remove_data forgets.
    _title: ClassVar[str]
    _prior_parameters: int
    _wrapper: ClassVar[type]

    def __init__(self, model: EBModel, fit: Fit) -> None:
        super().__init__(model, fit)
        self.k_constant = model.k_constant
        self.params, self.nobs = fit.params, fit.nobs
        self.cov_type = fit.cov_type
        self.df_model, self.df_resid = len(fit.params) - self.k_constant, fit.nobs - len(fit.params)
        self.use_t = not (
            isinstance(fit.covariance, FixedCovariance) and np.isinf(fit.covariance.degrees)
        )

    def _wrapped(self) -> Any:
        return self._wrapper(self)

    @property
    def _parameters(self) -> int:
        return len(self.params) + self._prior_parameters

    @property
    def _sample_size(self) -> int:
        return max(self.df_resid, 1) if self.method == "reml" else self.nobs

    @property
    def scale(self) -> float:
        """The rows' residual variance, or 1 if their variances are given."""
        return 1.0

    @cached_property
    def normalized_cov_params(self) -> Floats:
        """The coefficients' covariance as an array. Prefer ``cov_params()``."""
        return self._fit.covariance.root @ self._fit.covariance.root.T / self.scale

    @cached_property
    def bse(self) -> Floats:
        """The standard error of each coefficient."""
        return np.linalg.norm(self._fit.covariance.root, axis=1)

    @cached_property
    def tvalues(self) -> Floats:
        """Each coefficient over its standard error."""
        with np.errstate(all="ignore"):
            return self.params / self.bse

    @cached_property
    def df(self) -> Floats:
        """The degrees of freedom of each coefficient; infinite for a normal reference."""
        return self._fit.covariance.df(np.eye(len(self.params)))

    @cached_property
    def pvalues(self) -> Floats:
        """Two-sided tests of zero, each on its own degrees of freedom."""
        return 2 * special.stdtr(self.df, -np.abs(self.tvalues))

    @cached_property
    def fittedvalues(self) -> Floats:
        """The regression at each row."""
        return self._mean(self._design.exog)

    @cached_property
    def resid(self) -> Floats:
        """The response less ``fittedvalues``."""
        return self._design.endog - self.fittedvalues

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Lower and upper limits of each coefficient, on its own degrees of freedom.

        Parameters
        ----------
        $alpha
        """
        half = critical_value(alpha, self.df) * self.bse
        return np.column_stack([self.params - half, self.params + half])

    def summary_frame(self, alpha: float = 0.05, transform: Transform = None) -> pd.DataFrame:
        """The coefficients as a tidy frame.

        Parameters
        ----------
        $alpha
        transform : callable, optional
            For estimates and limits. Unless it is like ``np.exp`` or a change of units, slopes and
            differences are left alone; `get_prediction` gives the regression on the new scale.

        Returns
        -------
        DataFrame
            By coefficient: ``estimate``, ``std_err``, ``df``, ``statistic``, ``pvalue``, ``lower``
            and ``upper``.
        """
        if (slopes := self._untransformable(transform)) is not None:
            warn(self._slopes_note(slopes))
        return self._coefficients(alpha, transform, slopes)

    def _coefficients(
        self, alpha: float, transform: Transform, slopes: Bools | None
    ) -> pd.DataFrame:
        lower, upper = self.conf_int(alpha).T
        tests = {
            "std_err": self.bse,
            "df": self.df,
            "statistic": self.tvalues,
            "pvalue": self.pvalues,
        }
        columns = {"estimate": self.params, **tests, "lower": lower, "upper": upper}
        terms = pd.Index(self.model.exog_names, name="term")
        if slopes is None:
            return make_table(columns, terms, transform, tests)
        table = make_table(columns, terms)
        levels = {name: values[~slopes] for name, values in columns.items()}
        table.loc[~slopes] = make_table(levels, None, transform, tests).to_numpy()
        return table

    def _untransformable(self, transform: Transform) -> Bools | None:
        """The slopes and differences, if there are any and the transform means nothing for them."""
        if transform is None or applies_to_differences(transform):
            return None
        slopes = ~np.isclose(self.model.design.constant, 1, rtol=1e-9, atol=0)
        return slopes if slopes.any() else None

    def _slopes_note(self, slopes: Bools) -> str:
        names = name_rows(pd.Index(self.model.exog_names), slopes, "term")
        return (
            f"The transform was not applied to {names}: for a slope or a difference only exp and "
            "its like have a meaning. Use get_prediction() for values on the new scale."
        )

    def _mean(self, exog: Floats) -> Floats:
        return exog @ self.params

    def _new_rows(self, exog: Any, transform: bool) -> tuple[Floats, pd.Index | None]:
        if exog is None:
            return self._design.exog, self.model.data.row_labels
        return self.model.design.new_exog(exog, transform)

    def predict(
        self, exog: Frame | Array | None = None, transform: bool = True
    ) -> Floats | pd.Series:
        """The regression at new rows, on their labels.

        Parameters
        ----------
        $new_rows
        """
        matrix, index = self._new_rows(exog, transform)
        return self._mean(matrix) if index is None else pd.Series(self._mean(matrix), index=index)

    def get_prediction(
        self, exog: Frame | Array | None = None, transform: bool = True
    ) -> Prediction:
        """The regression at new rows, with intervals for it and for a new value.

        Parameters
        ----------
        $new_rows

        Returns
        -------
        Prediction
            In its ``summary_frame()``, ``mean_ci_*`` is for the regression. ``obs_ci_*`` is for a
            new unit's true effect, such as an area's without a sample; in `EBVarianceWLS`, for a
            new row.
        """
        if callable(transform):
            raise ValueError("Pass a function to summary_frame(transform=...), not here.")
        matrix, index = self._new_rows(exog, transform)
        return self._prediction(matrix, index)

    def _prediction(self, exog: Floats, index: pd.Index | None) -> Prediction:
        covariance = self._fit.covariance
        return Prediction(
            exog @ self.params,
            covariance.std_err(exog),
            contrasts.contrast_df(covariance, exog),
            index,
            lambda alpha: self._new_limits(exog, alpha),
        )

    def _new_limits(self, exog: Floats, alpha: float) -> tuple[Floats, Floats]:
        """The interval for a new value at each row; rows with gaps give NaN."""
        raise NotImplementedError

    def _prior_facts(self) -> dict[str, object]:
        """The summary's lines on the prior. The first also goes into the repr."""
        raise NotImplementedError

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        """Add the model's own notes and, unless the data were removed, tables."""
        raise NotImplementedError

    def summary(
        self,
        alpha: float = 0.05,
        transform: Transform = None,
        *,
        yname: str | None = None,
        xname: list[str] | None = None,
        title: str | None = None,
    ) -> Summary:
        """The fit, the prior, the coefficients and the units or groups, with notes on corrections.

        Print it, or call its ``as_text``, ``as_html``, ``as_latex`` or ``as_csv``. With groups, the
        default raises the covariance to the cluster-robust one wherever that is larger. If an error
        rises by a fifth, the table adds ``model std err`` and names the grouping, which may need a
        random slope.

        Parameters
        ----------
        $alpha $transform
        yname, title : str, optional
            Other names for the response and for the table.
        xname : list of str, optional
            Other names for the coefficients.
        """
        design = self.model.design
        facts = {
            "Dep. Variable": yname or design.endog_name,
            "Method": self.method.upper() if len(self.method) < 5 else self.method,
            "Covariance Type": self.cov_type,
            "No. Observations": self.nobs,
            "Df Residuals": self.df_resid,
            "Df Model": self.df_model,
            "Log-Likelihood": self.llf,
            "AIC": self.aic,
            "BIC": self.bic,
        }
        summary = Summary(title or self._title, facts, self._prior_facts())
        slopes = self._untransformable(transform)
        table = self._coefficients(alpha, transform, slopes).set_axis(xname or design.exog_names)
        letter = "t" if self.use_t else "z"
        function = getattr(transform, "__name__", "f").replace("<lambda>", "f")
        head = f"{function}(coef)" if transform else "coef"
        if slopes is not None:
            head = "coef"
            marked = zip(table.index, slopes, strict=True)
            table.index = [name if slope else f"{function}({name})" for name, slope in marked]
        limits = f"[{alpha / 2:g} {1 - alpha / 2:g}]"
        table.columns = [head, "std err", "df", letter, f"P>|{letter}|", *limits.split()]
        if len(table):
            summary.add_note(self._fit.covariance.description)
            self._note_raised(summary, table)
            summary.add_frame("Coefficients", table, most=60)
        self._add_common_notes(summary, transform)
        if slopes is not None:
            summary.add_note(self._slopes_note(slopes))
        if held := conditions(design):
            places = "; ".join(f"{term} at {where}" for term, where in held.items())
            summary.add_note(
                f"With an interaction, a term's coefficients hold at one place: {places}. See "
                "marginal_means() and term_tests()."
            )
        self._add_details(summary, alpha, transform)
        return summary

    def _note_raised(self, summary: Summary, table: pd.DataFrame) -> None:
        """Show the model's standard errors beside any that were raised by much, and say why."""
        covariance = self._fit.covariance
        if not isinstance(covariance, RaisedCovariance):
            return
        usual = np.linalg.norm(covariance.model.root, axis=1)
        if (raised := self.bse > NOTED_RISE * usual).any():
            table["model std err"] = usual
            most = int(np.argmax(self.bse / usual))
            name, group = self.model.exog_names[most], covariance.chief_grouping(most)
            summary.add_note(
                f"The standard error of {name} is {self.bse[most] / usual[most]:.1f} times the "
                f"model's, because the groups of {group} disagree about it. If it changes within "
                f"those groups, give it a random slope by {group}."
                + f" Other errors raised by a fifth or more: {raised.sum() - 1}."
                * int(raised.sum() > 1)
            )

    @property
    def _stored_fit(self) -> Fit:
        return self._fit

    def _fit_without_rows(self) -> Any:
        return dataclasses.replace(self._fit, covariance=self._fit.covariance.without_rows())

    @classmethod
    def load(cls, fname: File) -> "EBResultsWrapper":
        """Read saved results. The file is a pickle and can run code: open only files you trust.

        The file of another kind of model is refused.

        Parameters
        ----------
        $fname
        """
        wrappers = getattr(cls, "_wrapper", LikelihoodResultsWrapper).__mro__
        # Which solver's class a fit has is not the caller's concern, so any of the model's will do.
        ours = [wrapper for wrapper in wrappers if "_wraps" in vars(wrapper)]
        return read(fname, ours[-1] if ours else LikelihoodResultsWrapper)
