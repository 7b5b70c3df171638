"""The fitted prior of the variances, as every results class that has one offers it."""

from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.variances.likelihood import Likelihood
from ebglm.design.checks import refuse
from ebglm.exceptions import check_alpha, check_choice, warn
from ebglm.inference import make_table
from ebglm.variance import diagnostics, posterior
from ebglm.variance.diagnostics import Significance
from ebglm.variance.moments import distinct, read_omega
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
    _group_index: pd.Index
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

        Parameters
        ----------
        $alpha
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
        $alpha $prior_interval

        Returns
        -------
        $variance_table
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

        A group's mean is infinite if its own df and the prior's add to 2 or less.

        Parameters
        ----------
        prior_df : float, optional
            It counts as known. The default is the fitted value.
        """
        prior_df = self.prior_df if prior_df is None else prior_df
        means = posterior.hierarchical_variances(self._spread, read_omega(prior_df))
        return self._by_group({"estimate": self._spread.trend * means})["estimate"]

    def dispersion_test(self, reference: str = "gamma", seed: int = 0) -> Significance:
        """Test that all groups have one variance, from the spread within each.

        Parameters
        ----------
        reference : {"gamma", "normal", "lognormal", "simulated"}
            The law matched to the statistic's mean and variance, or 9,999 draws of its exact law.
        seed : int
            Seeds the draws.

        Returns
        -------
        object
            With the ``statistic`` and its ``pvalue``.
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


def check_not_negative(values: Floats, name: str, index: pd.Index) -> None:
    """Refuse negative values, naming the rows."""
    refuse(values < 0, index, f"{name!r} is negative", "Correct those rows.")
