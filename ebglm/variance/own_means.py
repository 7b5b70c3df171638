"""The results' tables of the groups' own means, which owe nothing to the formula."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.variances.guard import guard_estimates
from ebglm.core.variances.moderation import Moderation, Noise, moderate
from ebglm.core.variances.replicates import Replicates
from ebglm.design import Column, check_finite, to_numbers
from ebglm.exceptions import check_alpha, check_choice
from ebglm.inference import Transform, critical_value, make_table
from ebglm.inference.tables import with_limits
from ebglm.variance import mean_intervals as means
from ebglm.variance.moderation import warn_of_ties
from ebglm.variance.moments import LIKELIHOODS, estimate_prior


class OwnMeanResults:
    """A part of `VarianceResults`, which supplies these attributes."""

    method: str
    _options: Any
    _design: Any
    _replicates: Any
    _group_index: pd.Index
    _ties: Any

    @cached_property
    def _own_rows(self) -> Replicates:
        design = self._design
        if (weights := design.numbers.get("weights")) is None:
            return self._replicates
        return Replicates.of(design.endog, design.labels["groups"].codes, weights / weights.mean())

    @cached_property
    def _own_means(self) -> Moderation:
        """The model in which each group has its own mean."""
        spread, method = self._own_rows.spread(), self.method
        if not self._ties:  # or the fit has said so
            warn_of_ties(int(self._own_rows.tied.sum()), method)
        return moderate(
            spread, method, None if method in LIKELIHOODS else estimate_prior(spread, method)
        )

    @cached_property
    def _own_mean_noise(self) -> Noise:
        guard = guard_estimates(
            self._options.own_spread, self._own_rows.mean, self._own_means.spread
        )
        return means.own_mean_noise(self._own_means, self._own_rows, guard)

    def _shared_noise(self) -> Floats | float:
        """What other terms' effects add to the means' variances, where rows share them."""
        return 0.0

    def _plugin_variances(self) -> tuple[Floats, Floats]:
        """Each group's moderated variance and its df, if the prior counts as known."""
        prior, spread = self._own_means.prior, self._own_means.spread
        return prior.moderate(spread.squares, spread.df), prior.df + spread.df

    def group_means(
        self, alpha: float = 0.05, interval: str = "corrected", transform: Transform = None
    ) -> pd.DataFrame:
        """Each group's own mean, with limits from its moderated variance.

        The variances come from the spread about each group's own mean, whatever the covariates.
        Rows count by their ``weights``. The default allows for effects that some rows share.

        Parameters
        ----------
        $alpha
        interval : {"corrected", "plugin", "cox"}
            Allow for having estimated the prior; treat it as known; or allow, to second order,
            for having estimated its scale from the other groups.
        $transform

        Returns
        -------
        DataFrame
            By group: ``estimate``, ``std_err``, ``df``, ``lower`` and ``upper``.
        """
        check_choice("interval", interval, ("corrected", "plugin", "cox"))
        own, solution = self._own_rows, self._own_means
        variances, df = self._plugin_variances()
        if interval == "corrected":
            noise = self._own_mean_noise
            variances, df = noise.variances + self._shared_noise() * own.precision, noise.df
        if interval == "cox":
            variances, critical = means.cox_interval(solution.spread, solution.prior, alpha)
        else:
            critical = critical_value(alpha, df)
        std_err = np.sqrt(variances / own.precision)
        columns = with_limits(own.mean, critical * std_err, std_err=std_err, df=df)
        return make_table(columns, self._group_index, transform, ("std_err", "df"))

    def mean_contrast(
        self, weights: Column, alpha: float = 0.05, interval: str = "corrected"
    ) -> pd.DataFrame:
        """Weighted sums of the groups' own means, with limits and tests against zero.

        Parameters
        ----------
        weights : mapping, Series, DataFrame or array_like
            One contrast as ``{group: weight}``, or a frame with a row for each contrast and groups
            as columns. Groups left out get no weight. An array has a column for every group.
        $alpha
        interval : {"corrected", "cumulants"}
            The rule of `group_means`, or Mariotto's t with matched cumulants, which treats the
            prior as known. Where that t does not exist, the exact law is used and ``df`` is NaN.

        Returns
        -------
        DataFrame
            By contrast: ``estimate``, ``std_err``, ``df``, ``pvalue``, ``lower`` and ``upper``.
        """
        check_alpha(alpha)
        check_choice("interval", interval, ("corrected", "cumulants"))
        matrix, index = _contrast_matrix(weights, self._group_index)
        own = self._own_rows
        estimate = matrix @ own.mean
        if interval == "corrected":
            noise = self._own_mean_noise
            terms = matrix**2 * (noise.variances / own.precision + self._shared_noise())
            std_err = np.sqrt(terms.sum(axis=1))
            df = noise.df_of(terms / terms.sum(axis=1, keepdims=True))
            pvalue = 2 * special.stdtr(df, -np.abs(estimate) / std_err)
            half = critical_value(alpha, df) * std_err
        else:
            variances, own_df = self._plugin_variances()
            terms = matrix**2 * (variances / own.precision)
            found = [
                means.cumulant_interval(value, row[row > 0], own_df[row > 0], alpha)
                for value, row in zip(estimate, terms, strict=True)
            ]
            std_err, df, pvalue, half = np.transpose(found)
        columns = with_limits(estimate, half, std_err=std_err, df=df, pvalue=pvalue)
        return make_table(columns, index)


def _contrast_matrix(weights: Any, groups: pd.Index) -> tuple[Floats, pd.Index | None]:
    """Contrasts with a column for every group, and their labels."""
    if isinstance(weights, Mapping):
        weights = pd.Series(weights, name=0)
    if isinstance(weights, pd.Series):
        weights = weights.to_frame().T
    index = None
    if isinstance(weights, pd.DataFrame):
        if not (groups.is_unique and weights.columns.is_unique):
            raise ValueError("Some group labels repeat. Give the weights as an array.")
        if unknown := weights.columns[~weights.columns.isin(groups)].tolist():
            raise ValueError(
                f"There are no groups {unknown[:5]}; the first are {groups[:5].tolist()}."
            )
        index, weights = weights.index, weights.reindex(columns=groups).fillna(0)
    table = np.atleast_2d(weights)
    if table.ndim != 2 or table.shape[1] != len(groups) or not len(table):
        raise ValueError(f"weights needs {len(groups):,} columns, one for each group.")
    matrix = np.array([to_numbers(row, "weights", groups) for row in table])
    check_finite(matrix.T, "weights", groups)
    if not (np.abs(matrix).sum(axis=1) > 0).all():
        raise ValueError("Every contrast needs a weight other than zero, and no missing weights.")
    return matrix, index
