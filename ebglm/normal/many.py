"""Many outcomes on one design."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.design import check_finite, name_rows
from ebglm.design.build import exog_matrix
from ebglm.design.columns import align
from ebglm.design.rank import check_rank
from ebglm.design.record import to_matrix
from ebglm.exceptions import warn
from ebglm.inference import Transform, critical_value, make_table
from ebglm.normal import coefficients, intervals
from ebglm.normal.analysis import analyses
from ebglm.normal.sampling import to_variance
from ebglm.storage import Saveable, stored


@stored("normal-outcomes")
@dataclass(frozen=True)
class Outcomes:
    """Checked data: ``endog`` and ``variance`` (m x k) with NaN for gaps, and ``exog`` (k x p)."""

    endog: Floats
    variance: Floats
    exog: Floats
    units: pd.Index
    outcomes: pd.Index
    terms: list[str]
    labelled: bool


def gather(endog: Any, exog: Any, spread: dict[str, Any]) -> Outcomes:
    """Check the inputs of ``fit_many`` and pair them, by label where they have labels."""
    ((keyword, errors),) = spread.items()
    if np.ndim(endog) != 2 or not np.size(endog):
        raise ValueError(
            f"endog must be a table of units by outcomes; its shape is {np.shape(endog)}."
        )
    k, m = np.shape(endog)
    frames = [table for table in (endog, errors) if isinstance(table, pd.DataFrame)]
    labelled = [t.index for t in (endog, errors, exog) if isinstance(t, pd.DataFrame | pd.Series)]
    units = labelled[0] if labelled else pd.RangeIndex(k)
    outcomes = frames[0].columns if frames else pd.Index(getattr(endog, "columns", range(m)))
    errors = align(np.full(k, errors) if np.isscalar(errors) else errors, units, keyword)
    if np.ndim(errors) == 1:
        values = np.broadcast_to(to_matrix(pd.DataFrame(errors), [keyword], units), (k, m))
    else:
        by_outcome = errors.T if isinstance(errors, pd.DataFrame) else np.transpose(errors)
        values = to_matrix(align(by_outcome, outcomes, f"{keyword}'s columns").T, outcomes, units)
    estimates = to_matrix(align(endog, units, "endog"), outcomes, units)
    matrix, terms = exog_matrix(exog, units)
    check_finite(estimates, "endog", units)
    check_finite(matrix, "exog", units)
    gaps = np.isnan(matrix).any(axis=1)
    estimates[gaps], matrix[gaps] = np.nan, 0
    if k - gaps.sum() <= len(terms):
        raise ValueError(
            f"{k - gaps.sum()} observations are too few for {len(terms)} coefficients."
        )
    check_rank(matrix, terms)
    variance = to_variance(keyword, values, keyword, units)
    return Outcomes(estimates.T, variance.T, matrix, units, outcomes, terms, bool(labelled))


@stored("normal-batch-results")
@dataclass(frozen=True, repr=False)
class EBNormalBatchResults(Saveable):
    """What ``fit_many`` returns: a row for each outcome, labelled if the data were.

    An outcome with too few units for the design keeps its row, with NaN.
    """

    data: Outcomes
    method: str
    cov_type: str
    estimates: dict[str, Floats]

    def __repr__(self) -> str:
        m, k = self.data.endog.shape
        return f"<EBNormalBatchResults: {m:,} outcomes, {k:,} units, terms {self.data.terms}>"

    def _label(self, values: Floats | Ints) -> Any:
        if not self.data.labelled:
            return values.copy()
        if values.ndim == 1:
            return pd.Series(values, self.data.outcomes, copy=True)
        return pd.DataFrame(values, self.data.outcomes, self.data.terms, copy=True)

    @property
    def tau2(self) -> Any:
        """The prior variances (m)."""
        return self._label(self.estimates["tau2"])

    @property
    def llf(self) -> Any:
        """The maximised log-likelihoods (m)."""
        return self._label(self.estimates["llf"])

    @property
    def nobs(self) -> Any:
        """The number of units that each outcome has (m)."""
        return self._label(np.sum(~np.isnan(self.data.endog + self.data.variance), axis=1))

    @property
    def params(self) -> Any:
        """The coefficients (m x p)."""
        return self._label(self.estimates["params"])

    @property
    def bse(self) -> Any:
        """Their standard errors (m x p)."""
        return self._label(self.estimates["bse"])

    @property
    def df(self) -> Any:
        """Their degrees of freedom (m x p)."""
        return self._label(self.estimates["df"])

    @property
    def tvalues(self) -> Any:
        """The coefficients over their standard errors (m x p)."""
        with np.errstate(all="ignore"):
            return self.params / self.bse

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values (m x p), not adjusted for the number of outcomes."""
        return 2 * special.stdtr(self.df, -np.abs(self.tvalues))

    def conf_int(self, alpha: float = 0.05) -> tuple[Any, Any]:
        """The lower and the upper limits of the coefficients (m x p each)."""
        half = critical_value(alpha, self.estimates["df"]) * self.estimates["bse"]
        return self.params - half, self.params + half

    def shrunken(self, alpha: float = 0.05, transform: Transform = None) -> pd.DataFrame:
        """The shrunken estimates and default intervals, computed now.

        Rows are units. Columns have two levels, so that ``table["estimate"]`` is units by outcomes.
        """
        data = self.data
        table = np.full((len(intervals.COLUMNS), *data.endog.shape), np.nan)
        for rows, analysis in analyses(data.endog, data.exog, data.variance):
            fitted = analysis.sums.at(self.estimates["tau2"][rows, None])
            part = intervals.shrink(analysis, fitted, self.method, alpha=alpha)
            table[:, rows] = np.where(np.isinf(analysis.variance), np.nan, part)
        flat = intervals.COLUMNS, table.reshape(len(table), -1)
        values = make_table(flat, None, transform, intervals.UNTRANSFORMED).to_numpy().T
        columns = pd.MultiIndex.from_product([intervals.COLUMNS, data.outcomes.to_flat_index()])
        return pd.DataFrame(values.reshape(-1, len(data.units)).T, data.units, columns)


def fit(data: Outcomes, method: str, cov_type: str) -> EBNormalBatchResults:
    """Fit every outcome, a block of them at a time."""
    m, p = len(data.outcomes), len(data.terms)
    tau2, llf = np.full((2, m), np.nan)
    params, bse, df = np.full((3, m, p), np.nan)
    for rows, analysis in analyses(data.endog, data.exog, data.variance):
        fitted = analysis.fit(method)
        tau2[rows], params[rows] = fitted.tau2[:, 0], fitted.params[:, 0]
        llf[rows] = analysis.loglike(fitted, method)
        if cov_type == "corrected":
            root, slope = coefficients.corrected(analysis, fitted.params[:, 0])
            df[rows] = coefficients.corrected_df(root, slope)
        else:
            root, common = coefficients.model_root(fitted, cov_type)
            df[rows] = common[:, None]
        bse[rows] = np.linalg.norm(root, axis=2)
    if (lost := np.isnan(tau2)).any():
        warn(
            f"The results are NaN in {name_rows(data.outcomes, lost)}: those outcomes have too few "
            "units to estimate the coefficients and tau2."
        )
    estimates = {"tau2": tau2, "llf": llf, "params": params, "bse": bse, "df": df}
    return EBNormalBatchResults(data, method, cov_type, estimates)
