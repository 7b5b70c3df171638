"""Many outcomes on one design."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats, Ints
from ebglm.core.gaussian.analysis import analyses
from ebglm.core.posterior import COLUMNS, UNTRANSFORMED
from ebglm.design import check_finite, name_rows
from ebglm.design.build import exog_matrix
from ebglm.design.frames import from_foreign, is_labelled
from ebglm.design.mask import subset_mask
from ebglm.design.rank import check_rank
from ebglm.design.record import to_matrix
from ebglm.design.size import Limit
from ebglm.design.wide import by_cell, by_row, refuse_cells
from ebglm.exceptions import check_alpha, check_choice, warn
from ebglm.inference import Transform, make_table
from ebglm.inference.batch import AS_GAPS, DROP, BatchResults
from ebglm.inference.covariance import corrected_df
from ebglm.memory import check_memory
from ebglm.normal import coefficients
from ebglm.normal.sampling import to_variance
from ebglm.storage import stored

PER_CELL, PER_SHRUNKEN_CELL = 6, 16  # numbers held at the peak, for each unit of each outcome
_FEWER = "Fit some of the outcomes at a time."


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


def gather(endog: Any, exog: Any, spread: dict[str, Any], subset: Any, missing: str) -> Outcomes:
    """Check the inputs of ``fit_many`` and pair them, by label where they have labels."""
    ((keyword, given),) = spread.items()
    labelled = [table.index for table in (endog, given, exog) if is_labelled(table)]
    tables = [from_foreign(table) for table in (endog, given)]
    if np.ndim(tables[0]) != 2 or not np.size(tables[0]):
        raise ValueError(
            f"endog must be a table of units by outcomes; its shape is {np.shape(tables[0])}."
        )
    k, m = np.shape(tables[0])
    check_memory(PER_CELL * k * m, f"A table of {k:,} units by {m:,} outcomes", _FEWER)
    units = labelled[0].copy() if labelled else pd.RangeIndex(k)
    frames = [table for table in tables if isinstance(table, pd.DataFrame)]
    outcomes = frames[0].columns.copy() if frames else pd.RangeIndex(m)
    estimates = to_matrix(by_row(endog, tables[0], units, "endog"), outcomes, units)
    errors = by_row(given, tables[1], units, keyword)
    values = by_cell(errors, keyword, units, outcomes)
    matrix, terms = exog_matrix(exog, units, Limit())
    if (wanted := subset_mask(pd.DataFrame(index=units), subset)) is not None:
        estimates, values, matrix, units = (a[wanted] for a in (estimates, values, matrix, units))
        k = len(units)
    check_choice("missing", missing, ("drop", "raise"))
    if missing == "raise":
        absent = np.isnan(estimates) | np.isnan(values) | np.isnan(matrix.sum(axis=1))[:, None]
        refuse_cells(absent, "A value is missing", units, outcomes, DROP)
    estimates[np.isposinf(values)] = np.nan  # an estimate of infinite error says nothing
    refuse_cells(np.isinf(estimates), "endog is infinite", units, outcomes, AS_GAPS)
    refuse_cells(values <= 0, f"{keyword} must be positive, and is not", units, outcomes, AS_GAPS)
    check_finite(matrix, "exog", units)
    gaps = np.isnan(matrix).any(axis=1)
    estimates[gaps], matrix[gaps] = np.nan, 0
    if k - gaps.sum() <= len(terms):
        raise ValueError(
            f"{k - gaps.sum()} observations are too few for {len(terms)} coefficients."
        )
    check_rank(matrix, terms)
    variance = to_variance(keyword, np.where(np.isposinf(values), np.nan, values), keyword, units)
    return Outcomes(estimates.T, variance.T, matrix, units, outcomes, terms, bool(labelled))


@stored("normal-batch-results")
@dataclass(frozen=True, repr=False)
class EBNormalBatchResults(BatchResults):
    """What ``fit_many`` returns: a row for each outcome, labelled if the data were.

    An outcome with too few units for the design keeps its row, with NaN. Its methods are
    `conf_int`, `shrunken`, `save` and `load`.

    Attributes
    ----------
    params, bse, df, tvalues, pvalues : DataFrame
        Outcomes by coefficients.
    tau2, llf, nobs : Series
        By outcome.
    """

    data: Outcomes
    method: str
    cov_type: str
    estimates: dict[str, Floats]

    def __repr__(self) -> str:
        m, k = self.data.endog.shape
        return f"<EBNormalBatchResults: {m:,} outcomes, {k:,} units, terms {self.data.terms}>"

    _labels = property(
        lambda self: (self.data.outcomes, self.data.terms) if self.data.labelled else None
    )
    _params = property(lambda self: self.estimates["params"])
    _bse = property(lambda self: self.estimates["bse"])
    _df = property(lambda self: self.estimates["df"])

    @property
    def tau2(self) -> Floats | pd.Series:
        """The prior variances (m)."""
        return self._label(self.estimates["tau2"])

    @property
    def llf(self) -> Floats | pd.Series:
        """The maximised log-likelihoods (m)."""
        return self._label(self.estimates["llf"])

    @property
    def nobs(self) -> Ints | pd.Series:
        """The number of units that each outcome has (m)."""
        return self._label(np.sum(~np.isnan(self.data.endog + self.data.variance), axis=1))

    @property
    def pvalues(self) -> Floats | pd.DataFrame:
        """Two-sided p-values (m x p), not adjusted for the number of outcomes."""
        return 2 * special.stdtr(self.df, -np.abs(self.tvalues))

    def shrunken(self, alpha: float = 0.05, transform: Transform = None) -> pd.DataFrame:
        """The shrunken estimates and default intervals, computed now.

        Rows are units. Columns have two levels, so that ``table["estimate"]`` is units by outcomes.

        Parameters
        ----------
        $alpha $transform
        """
        check_alpha(alpha)
        data = self.data
        check_memory(PER_SHRUNKEN_CELL * data.endog.size, "The shrunken table", _FEWER)
        table = np.full((len(COLUMNS), *data.endog.shape), np.nan)
        for rows, analysis in analyses(data.endog, data.exog, data.variance):
            fitted = analysis.sums.at(self.estimates["tau2"][rows, None])
            part = analysis.units(fitted, self.method).table(alpha, "corrected")
            table[:, rows] = np.where(np.isinf(analysis.variance), np.nan, part)
        flat = COLUMNS, table.reshape(len(table), -1)
        values = make_table(flat, None, transform, UNTRANSFORMED).to_numpy().T
        columns = pd.MultiIndex.from_product([COLUMNS, data.outcomes.to_flat_index()])
        return pd.DataFrame(values.reshape(-1, len(data.units)).T, data.units.copy(), columns)


def fit(data: Outcomes, method: str, cov_type: str) -> EBNormalBatchResults:
    """Fit every outcome, a block of them at a time."""
    m, p = len(data.outcomes), len(data.terms)
    tau2, llf = np.full((2, m), np.nan)
    params, bse, df = np.full((3, m, p), np.nan)
    for rows, analysis in analyses(data.endog, data.exog, data.variance):
        fitted = analysis.fit(method)
        tau2[rows], params[rows] = fitted.tau2[:, 0], fitted.params[:, 0]
        llf[rows] = analysis.llf(fitted, method)
        if cov_type == "corrected":
            root, slope = analysis.corrected(fitted.params[:, 0])
            df[rows] = corrected_df(root, slope)
        else:
            root, common = coefficients.model_root(fitted, cov_type)
            df[rows] = common[:, None]
        bse[rows] = np.linalg.norm(root, axis=2)
    if (lost := np.isnan(tau2)).any():
        warn(
            f"The results are NaN in {name_rows(data.outcomes, lost, 'outcome')}: those have "
            "too few units to estimate the coefficients and tau2."
        )
    estimates = {"tau2": tau2, "llf": llf, "params": params, "bse": bse, "df": df}
    return EBNormalBatchResults(data, method, cov_type, estimates)
