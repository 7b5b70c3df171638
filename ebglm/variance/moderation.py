"""Moderated variances without a regression, and the methods that both results classes share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ebglm.arrays import Bools, Floats
from ebglm.core.variances.likelihood import Likelihood
from ebglm.core.variances.prior import Prior, Spread
from ebglm.design import check_finite, name_rows, to_numbers
from ebglm.design.checks import refuse
from ebglm.design.columns import align
from ebglm.design.mask import subset_mask
from ebglm.exceptions import check_alpha, check_choice, read_choice, warn
from ebglm.inference import make_table
from ebglm.storage import Saveable, stored
from ebglm.variance import diagnostics, posterior
from ebglm.variance.diagnostics import Significance
from ebglm.variance.moments import METHODS, distinct, estimate_prior
from ebglm.variance.precision import prior_covariance

PARAMETERS = ["prior_df", "prior_scale"]


def warn_of_ties(count: int, method: str) -> None:
    """Say how many groups have no spread, and what was done about it."""
    if count:
        remedy = "1e-5 of the median" if method == "limma" else "the smallest untied"
        warn(
            f"{count:,} group{' has' if count == 1 else 's have'} tied replicates and so a "
            f"variance of zero. While the prior is fitted, each is given {remedy} variance."
        )


class PriorResults:
    """The fitted prior of the variances, and what follows from it for each group."""

    # A subclass supplies these. The second spread is one whose groups are independent.
    method: str
    _prior: Any
    _spread: Any
    _own_spread: Any
    _group_index: Any
    _group_nobs: Any

    @property
    def prior_df(self) -> float:
        """The prior's degrees of freedom; infinite if the variances appear equal."""
        return float(self._prior.df)

    @property
    def prior_scale(self) -> float:
        """The prior's scale, a variance: the value toward which the groups' are drawn."""
        return float(self._prior.scale)

    @property
    def prior_bse(self) -> pd.Series:
        """Large-sample standard errors of ``prior_df`` and ``prior_scale``.

        They are infinite where the estimator has no finite variance, and for infinite df.
        """
        spread = self._spread if self.method in ("ml", "reml") else self._own_spread
        counts = distinct(spread.informative()[1])[:2]
        errors = np.sqrt(prior_covariance(self.method, self._prior.omega, *counts).diagonal())
        return pd.Series(errors * [self.prior_df**2, self.prior_scale], index=PARAMETERS)

    def prior_conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Profile-likelihood limits of ``prior_df`` and ``prior_scale``.

        The likelihood is the adjusted one under "reml", and the plain one under any other method.
        """
        check_alpha(alpha)
        likelihood = Likelihood(*self._spread.informative())
        limits = posterior.profile_intervals(likelihood, self.method == "reml", alpha)
        return pd.DataFrame(limits, index=PARAMETERS, columns=["lower", "upper"])

    def _by_group(self, columns: dict[str, Floats]) -> pd.DataFrame:
        return make_table(columns, self._group_index)

    def group_variances(self, alpha: float = 0.05, interval: str = "corrected") -> pd.DataFrame:
        """Each group's observed and moderated variance, with limits for its true variance.

        Parameters
        ----------
        alpha : float
            One less the coverage.
        interval : {"corrected", "plugin"}
            Whether the limits allow for having estimated the prior.

        Returns
        -------
        DataFrame
            By group: ``nobs``, ``df``, ``observed`` (NaN without df), ``estimate``, ``lower`` and
            ``upper``.
        """
        check_alpha(alpha)
        check_choice("interval", interval, ("corrected", "plugin"))
        spread, prior = self._spread, self._prior
        limits = posterior.variance_limits(spread, prior, interval == "corrected", alpha)
        lower, upper = spread.trend * limits
        observed = spread.trend * spread.squares / np.where(spread.df > 0, spread.df, np.nan)
        estimate = spread.moderated(prior)
        table = self._by_group(
            {
                "df": spread.df,
                "observed": observed,
                "estimate": estimate,
                "lower": lower,
                "upper": upper,
            }
        )
        table.insert(0, "nobs", self._group_nobs)
        return table

    def hierarchical_variances(self, prior_df: float | None = None) -> pd.Series:
        """Posterior means of the variances, with the prior's scale integrated out.

        ``prior_df`` counts as known, and is the fitted value by default. A group's mean is
        infinite if its own df and the prior's add to 2 or less.
        """
        prior_df = self.prior_df if prior_df is None else prior_df
        if not prior_df > 0:
            raise ValueError(f"prior_df must be positive; got {prior_df!r}.")
        means = posterior.hierarchical_variances(self._spread, 1 / prior_df)
        return self._by_group({"estimate": self._spread.trend * means})["estimate"]

    def dispersion_test(self, reference: str = "gamma", seed: int = 0) -> Significance:
        """Test that all groups have one variance, from the spread within each.

        Parameters
        ----------
        reference : {"gamma", "normal", "lognormal", "simulated"}
            The law matched to the statistic's mean and variance, or 9,999 draws of its exact law.
        seed : int
            Seeds the draws.
        """
        check_choice("reference", reference, diagnostics.REFERENCES)
        spread = self._own_spread
        used = spread.df > 0
        return diagnostics.dispersion_test(spread.squares[used], spread.df[used], reference, seed)

    def probability_scores(self) -> pd.DataFrame:
        """The points of the probability plot, which lie near the identity if the prior holds.

        Returns
        -------
        DataFrame
            For each group with df, in rising order: ``expected``, the normal order statistic, and
            ``score``, the observed variance on the normal scale.
        """
        used = np.flatnonzero(self._spread.df > 0)
        squares, df = self._spread.informative()
        scores = diagnostics.normal_scores(squares, df, self._prior)
        order = np.argsort(scores, kind="stable")
        columns = {"expected": diagnostics.expected_scores(len(used)), "score": scores[order]}
        return make_table(columns, self._group_index[used[order]])


@stored("moderated-variances")
@dataclass(frozen=True, repr=False, eq=False)
class ModeratedVariances(Saveable, PriorResults):
    """What `moderate_variances` returns: ``prior_df``, ``prior_scale`` and ``variances``."""

    method: str
    _prior: Prior
    _spread: Spread
    _index: pd.Index | None
    _missing: Bools | None

    def _to_record(self) -> dict[str, Any]:
        kept = {"prior": self._prior, "spread": self._spread, "index": self._index}
        return {"method": self.method, **kept, "missing": self._missing}

    @classmethod
    def _from_record(
        cls, method: str, prior: Prior, spread: Spread, index: Any, missing: Any
    ) -> Self:
        return cls(method, prior, spread, index, missing)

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

    @cached_property
    def variances(self) -> Any:
        """The moderated variances: a Series on the same labels if one was given, or an array."""
        values = self._prior.moderate(self._spread.squares, self._spread.df)
        if self._missing is not None:
            values[self._missing] = np.nan
        return values if self._index is None else pd.Series(values, self._index, copy=False)

    def __repr__(self) -> str:
        return (
            f"<ModeratedVariances: {len(self._spread.df):,} groups, method {self.method!r}, "
            f"prior_df {self.prior_df:.4g}, prior_scale {self.prior_scale:.4g}>"
        )


def check_not_negative(values: Floats, name: str, index: pd.Index) -> None:
    """Refuse negative values, naming the rows."""
    if (negative := values < 0).any():
        raise ValueError(
            f"{name!r} is negative in {name_rows(index, negative)}. Correct those rows."
        )


def moderate_variances(
    variances: Any, df: Any, method: str = "ml", *, subset: Any = None, missing: str = "drop"
) -> ModeratedVariances:
    """Draw many sample variances toward a common value, by as much as their spread warrants.

    Parameters
    ----------
    variances : array_like or Series
        One sample variance for each group. A missing one is left out of the fit and stays
        missing, unless its df are 0: a group of one row gets the prior's scale.
    df : float, array_like or Series
        Their degrees of freedom.
    method : {"ml", "reml", "moments", "log-moments", "cube-root", "hui-berger", "limma"}
        How to estimate the prior. "limma" gives the numbers of limma 3.54's ``squeezeVar``, which
        later releases give with ``legacy=TRUE``.
    subset : array_like, optional
        A mask of the groups to use, or their labels.
    missing : {"drop", "raise"}
        Whether a missing value is left out of the fit, or refused.

    Returns
    -------
    ModeratedVariances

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
    if subset is not None:
        wanted = subset_mask(pd.DataFrame(index=index), subset)
        values, df, index = values[wanted], df[wanted], index[wanted]
        labels = None if labels is None else index
    absent = None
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
    warn_of_ties(0 if spread.filled is spread.squares else int(spread.tied.sum()), method)
    return ModeratedVariances(method, estimate_prior(spread, method), spread, labels, absent)
