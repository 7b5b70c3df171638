"""Moderated variances as weights, and how well each is known."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.variances.known_df import likelihood_of
from ebglm.core.variances.prior import Prior, Spread
from ebglm.storage import stored


def t_excess(df: Floats) -> Floats:
    """By how much the variance of Student's t exceeds 1. Below 4 df the excess is held at 1."""
    return 2 / np.maximum(df - 2, 2)


def unbiasing_factor(
    blend: Floats, own: Floats, pooled: Floats | float, nobs: Floats, between: float
) -> float:
    """A factor on rows' variances that are a ``blend`` of the groups' ``own`` and the ``pooled``.

    The blend overstates the errors of quiet groups, and those say most about the variance
    ``between`` groups, which would then come out too small. With this factor it is right on
    average, if each group counts by its information on that variance.
    """

    def shortfall(variances: Floats | float) -> float:
        information = 1 / (nobs * (between + variances / nobs) ** 2)
        return float(information @ own / (information @ blend))

    factor, when_pooled = 1.0, shortfall(pooled)
    for _ in range(3):
        factor = shortfall(factor * blend) / when_pooled
    return factor


def rough_tau2(resid: Floats, variances: Floats) -> float:
    """The mean squared residual, less what the sampling variances explain."""
    return max(float(np.mean(resid**2 - variances)), 0.0)


@dataclass(frozen=True)
class Noise:
    """The working variances under the adjusted prior, and how well each is known.

    ``own`` is half the variance of the log of each, from its sampling error and that of the prior
    df. ``borrowed`` is the share that comes from all the groups, on ``scale_df``.
    """

    variances: Floats
    own: Floats
    borrowed: Floats
    scale_df: float

    @property
    def df(self) -> Floats:
        """The df of each variance."""
        return 1 / (self.own + self.borrowed**2 / self.scale_df)

    def df_of(self, shares: Floats) -> Floats:
        """The df of sums of the variances, given each one's share of each sum (n x k)."""
        return 1 / (shares @ self.own + (shares @ self.borrowed) ** 2 / self.scale_df)


@stored("variance-rule")
@dataclass(frozen=True)
class VarianceRule:
    """How any group's sum of squares becomes its working variance.

    Attributes
    ----------
    prior, adjusted : the prior for estimates, and the one for inference.
    share, pooled : the part that is the group's moderated variance, and the variance of the rest.
    scale_df, information : how well the adjusted prior's scale and its 1 / df are known.
    factor : the `unbiasing_factor` on the variances of the groups' means.
    """

    prior: Prior
    adjusted: Prior
    share: float
    pooled: float
    scale_df: float
    information: float
    factor: float = 1.0


@dataclass(frozen=True)
class Moderation:
    """A rule, and the sums of squares that it is applied to."""

    rule: VarianceRule
    spread: Spread
    converged: bool = True

    prior = property(lambda self: self.rule.prior)
    adjusted = property(lambda self: self.rule.adjusted)
    share = property(lambda self: self.rule.share)

    def variances(self, prior: Prior) -> Floats:
        """The working variances, whose reciprocals are the rows' weights."""
        return self.spread.working(prior, self.share, self.rule.pooled)

    @cached_property
    def noise(self) -> Noise:
        prior, spread = self.adjusted, self.spread
        scale_df, information = self.rule.scale_df, self.rule.information
        ratio = spread.squares / prior.scale
        borrowed, total = 1 / (1 + prior.omega * ratio), 1 + prior.omega * spread.df
        slope = (ratio - spread.df) * borrowed / total
        own = prior.omega / total + slope**2 / (2 * information)
        variances = self.variances(prior)
        part = self.share * spread.moderated(prior) / variances
        return Noise(variances, part**2 * own, 1 - part * (1 - borrowed), scale_df)

    def mean_variances(self, prior: Prior, nobs: Floats) -> Floats:
        """The sampling variances of the groups' means, for a normal model of them.

        A mean's error is a t variable. Leaving out its `t_excess` would bias tau2 upward.
        """
        excess = t_excess(prior.df + self.spread.df)
        of_rows = self.variances(prior) + self.share * excess * self.spread.moderated(prior)
        return self.rule.factor * of_rows / nobs

    def factor(self, nobs: Floats, between: float) -> float:
        """The `unbiasing_factor`, for groups with so many rows to an effect."""
        if self.share in (0, 1):
            return 1.0
        blend, own, pooled = (
            replace(self, rule=replace(self.rule, share=share)).mean_variances(
                self.prior, np.ones(1)
            )
            for share in (self.share, 1.0, 0.0)
        )
        return unbiasing_factor(blend, own, pooled, nobs, between)

    def for_means(self, nobs: Floats, resid: Floats) -> "Moderation":
        """With the factor that suits means which have these residuals."""
        between = rough_tau2(resid, self.spread.trend * self.rule.pooled / nobs)
        return replace(self, rule=replace(self.rule, factor=self.factor(nobs, between)))

    def widening(self, nobs: Floats, weight: Floats, alpha: float) -> Floats:
        """The factor on each shrunken interval that allows for the error in its group's variance.

        With full ``weight`` on the group's own mean it gives that mean's t interval, up to a
        doubling; with none, the group's variance does not matter. A noisy group keeps its own
        variance here, even where its weight came from the pooled one.
        """
        variances = np.maximum(self.noise.variances, self.spread.moderated(self.adjusted))
        ratio = np.sqrt(variances / nobs / self.mean_variances(self.prior, nobs))
        df = np.minimum(self.noise.df, 1e15)
        ratio *= special.stdtrit(df, alpha / 2) / special.ndtri(alpha / 2)
        return 1 + weight * (np.clip(ratio, 1, 2) - 1)


def moderate(
    spread: Spread,
    method: str,
    prior: Prior | None = None,
    share: float = 1.0,
    df: float | None = None,
) -> Moderation:
    """Both priors for sums of squares that no weights can change.

    A ``prior``, or its ``df``, is kept if given.
    """
    likelihood = likelihood_of(spread, df)
    adjusted = likelihood.maximise(adjusted=True).prior
    prior = prior or (adjusted if method == "reml" else likelihood.maximise().prior)
    rule = VarianceRule(prior, adjusted, share, spread.pooled, *likelihood.dfs(adjusted.omega))
    return Moderation(rule, spread)
