"""Moderated variances without a regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats
from ebglm.core.variances.curves import follow
from ebglm.core.variances.prior import Prior, Spread
from ebglm.core.variances.testing import Moderated, moderate_robustly
from ebglm.design import Column, check_finite, to_numbers
from ebglm.design.checks import refuse
from ebglm.design.columns import align
from ebglm.design.mask import subset_mask
from ebglm.exceptions import check_choice, read_choice
from ebglm.storage import Saveable, stored
from ebglm.variance import limma
from ebglm.variance.moderation import PriorResults, check_not_negative, warn_of_ties
from ebglm.variance.moments import LIKELIHOODS, METHODS, estimate_prior
from ebglm.variance.posterior import limits_around


def moderate_by(
    method: str, spread: Spread, covariate: Floats | None, robust: bool, share: float | None = None
) -> Moderated:
    """Fit the prior by any method. Given a ``share``, so much is kept of a trend, if one shows."""
    if method == "limma":
        return limma.squeeze(spread, covariate, robust)
    if covariate is not None:
        spread = spread.about(follow(spread, covariate, share))
    if not robust:
        return Moderated.under(estimate_prior(spread, method), spread)
    if method not in LIKELIHOODS:
        raise ValueError(f'robust=True needs method="ml", "reml" or "limma"; got {method!r}.')
    return moderate_robustly(spread, adjusted=method == "reml")


@stored("moderated-variances")
@dataclass(frozen=True, repr=False, eq=False)
class ModeratedVariances(Saveable, PriorResults):
    """What `moderate_variances` returns: each group's moderated variance, and their prior.

    Attributes
    ----------
    variances, df, prior_scales : Series or ndarray
        By group: the moderated variance, its degrees of freedom, and the value that it was drawn
        to.
    prior_df, prior_scale : float
        The prior. Infinite df pool the variances.

    Notes
    -----
    Limits
        `group_variances`, `prior_conf_int`, `prior_bse`, `hierarchical_variances`
    Checks
        `dispersion_test`, `probability_scores`
    Files
        `save`, `load`
    """

    method: str
    _prior: Prior
    _spread: Spread
    _index: pd.Index | None
    _missing: Bools | None
    _found: Moderated | None = None  # if there was a trend, or outliers were looked for

    def _to_record(self) -> dict[str, object]:
        kept = {"prior": self._prior, "spread": self._spread, "index": self._index}
        return {"method": self.method, **kept, "missing": self._missing, "found": self._found}

    @classmethod
    def _from_record(
        cls, method: str, prior: Prior, spread: Spread, index: Any, missing: Any, found: Any = None
    ) -> Self:
        return cls(method, prior, spread, index, missing, found)

    @classmethod
    def _of(cls, method: str, found: Moderated, index: Any, missing: Bools | None) -> Self:
        return cls(method, found.prior, found.spread, index, missing, found)

    _own_spread = property(lambda self: self._spread)
    _group_nobs = property(lambda self: self._spread.df + 1)

    @property
    def _group_index(self) -> pd.Index:
        return pd.RangeIndex(len(self._spread.df)) if self._index is None else self._index

    def _by_group(self, columns: dict[str, Floats]) -> pd.DataFrame:
        table = super()._by_group(columns)
        if self._missing is not None:
            table.iloc[self._missing] = np.nan
        return table

    def _labelled(self, values: Floats) -> Floats | pd.Series:
        if self._missing is not None:
            values[self._missing] = np.nan
        return values if self._index is None else pd.Series(values, self._index, copy=False)

    @cached_property
    def variances(self) -> Floats | pd.Series:
        """The moderated variances: a Series on the same labels if one was given, or an array."""
        found = self._found
        return self._labelled(
            found.variances.copy() if found else self._spread.moderated(self._prior)
        )

    @cached_property
    def df(self) -> Floats | pd.Series:
        """Their degrees of freedom, for a t test: fewer for an outlier under ``robust=True``."""
        return self._labelled((self._found or Moderated.under(self._prior, self._spread)).df.copy())

    @cached_property
    def prior_scales(self) -> Floats | pd.Series:
        """The prior's scale for each group: ``prior_scale`` times the trend, if there is one."""
        return self._labelled(np.full(len(self._spread.df), self.prior_scale) * self._spread.trend)

    def group_variances(self, alpha: float = 0.05, interval: str = "corrected") -> pd.DataFrame:
        """Each group's observed and moderated variance, with limits for its true variance.

        Beside outliers, the limits are on each group's `df`.

        Parameters
        ----------
        $alpha $prior_interval

        Returns
        -------
        $variance_table
        """
        check_choice("interval", interval, ("corrected", "plugin"))
        if not (self._found and self._found.robust):
            return super().group_variances(alpha, interval)
        table = super().group_variances(alpha, "plugin")
        estimate, df = np.asarray(self.variances), np.asarray(self.df)
        lower, upper = limits_around(estimate, estimate, df, alpha)
        return table.assign(estimate=estimate, lower=lower, upper=upper)

    def __repr__(self) -> str:
        return (
            f"<ModeratedVariances: {len(self._spread.df):,} groups, method {self.method!r}, "
            f"prior_df {self.prior_df:.4g}, prior_scale {self.prior_scale:.4g}>"
        )


def read_covariate(trend: np.ndarray | pd.Series | Sequence[float], index: pd.Index) -> Floats:
    """The values of ``trend=``, one for each group."""
    if np.ndim(trend) != 1:
        raise ValueError(
            f"trend must be a covariate, with one value for each variance; got {trend!r:.40}."
        )
    covariate = to_numbers(align(trend, index, "trend"), "trend", index)
    check_finite(covariate, "trend", index)
    return covariate


def moderate_variances(
    variances: np.ndarray | pd.Series | Sequence[float],
    df: np.ndarray | pd.Series | Sequence[float] | float,
    method: str = "ml",
    *,
    trend: np.ndarray | pd.Series | Sequence[float] | None = None,
    robust: bool = False,
    subset: Column | None = None,
    missing: str = "drop",
) -> ModeratedVariances:
    """Draw many sample variances toward a common value, by as much as their spread warrants.

    ``method="limma"`` gives the numbers of limma 3.54's ``squeezeVar``, which later releases give
    with ``legacy=TRUE``.

    Parameters
    ----------
    variances : array_like or Series
        One sample variance for each group. A missing one is left out of the fit and stays
        missing, unless its df are 0: a group of one row gets the prior's scale.
    df : float, array_like or Series
        Their degrees of freedom.
    $prior_method
    trend : array_like or Series, optional
        A covariate, such as each gene's mean, that the prior's scale follows along a smooth curve.
    robust : bool
        Resist outlying variances: they neither weaken the others' moderation nor are drawn far
        themselves. ``prior_df`` and ``prior_scale`` then describe the bulk.
    subset : array_like, optional
        A mask of the groups to use, or their labels.
    missing : {"drop", "raise"}
        Whether a missing value is left out of the fit, or refused.

    Returns
    -------
    ModeratedVariances

    References
    ----------
    $Mariotto

    $Smyth

    Examples
    --------
    >>> import ebglm
    >>> batches = ebglm.datasets.load("gear").groupby("batch")["diameter"]
    >>> result = ebglm.moderate_variances(batches.var(), batches.count() - 1)
    >>> round(result.prior_df, 1)
    8.6
    """
    method = read_choice("method", method, METHODS)
    if np.ndim(variances) != 1 or not len(variances):
        raise ValueError(
            f"variances must be one column of values; got shape {np.shape(variances)}."
        )
    labels = next((v.index.copy() for v in (variances, df) if isinstance(v, pd.Series)), None)
    index = pd.RangeIndex(len(variances)) if labels is None else labels
    if np.ndim(df) > 1:
        raise ValueError(f"df must be a number or one column of values; got shape {np.shape(df)}.")
    df = np.full(len(index), df) if np.ndim(df) == 0 else align(df, index, "df")
    values, df = (
        to_numbers(align(column, index, name), name, index)
        for name, column in (("variances", variances), ("df", df))
    )
    check_choice("missing", missing, ("drop", "raise"))
    check_choice("robust", robust, (True, False))
    covariate = None if trend is None else read_covariate(trend, index)
    if subset is not None:
        wanted = subset_mask(pd.DataFrame(index=index), subset)
        values, df, index = values[wanted], df[wanted], index[wanted]
        labels = None if labels is None else index
        covariate = None if covariate is None else covariate[wanted]
    absent = None
    if covariate is not None and (gaps := np.isnan(covariate)).any():
        df[gaps], covariate[gaps] = np.nan, covariate[gaps.argmin()]
    most = values.max()
    if not (values.min() > 0 and df.min() > 0 and most + df.max() < np.inf):
        for name, column in (("variances", values), ("df", df)):
            check_finite(column, name, index)
            check_not_negative(column, name, index)
        absent = np.isnan(df) | (np.isnan(values) & (df > 0))
        refuse(absent & (missing == "raise"), index, "A value is missing", 'Use missing="drop".')
        df[absent] = 0
        values[df == 0] = 0
        if not df.any():
            raise ValueError("No variance has positive df: there are no replicates to fit to.")
        most = values.max()
    if most and not 1e-120 < most < 1e120:
        raise ValueError(f"The variances reach {most:.3g}, too extreme to work with. Rescale them.")
    spread = Spread.of_variances(values, df)
    if spread.filled is not spread.squares and not robust:
        warn_of_ties(int(spread.tied.sum()), method)
    if covariate is None and not robust:
        return ModeratedVariances(method, estimate_prior(spread, method), spread, labels, absent)
    found = moderate_by(method, spread, covariate, robust)
    return ModeratedVariances._of(method, found, labels, absent)
