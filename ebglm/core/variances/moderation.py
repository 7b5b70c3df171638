"""Moderated variances as weights, and how well each is known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.variances.likelihood import Likelihood
from ebglm.core.variances.prior import Prior, Spread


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


@dataclass(frozen=True)
class Moderation:
    """A prior, and the sums of squares that go with it. ``adjusted`` is the prior for inference.

    ``share`` is the part of each working variance that is the group's moderated one.
    """

    prior: Prior
    adjusted: Prior
    spread: Spread
    likelihood: Likelihood
    share: float = 1.0
    converged: bool = True

    def variances(self, prior: Prior) -> Floats:
        """The working variances, whose reciprocals are the rows' weights."""
        return self.spread.working(prior, self.share)

    @cached_property
    def noise(self) -> Noise:
        prior, spread = self.adjusted, self.spread
        scale_df, information = self.likelihood.dfs(prior.omega)
        ratio = spread.squares / prior.scale
        borrowed, total = 1 / (1 + prior.omega * ratio), 1 + prior.omega * spread.df
        slope = (ratio - spread.df) * borrowed / total
        own = prior.omega / total + slope**2 / (2 * information)
        variances = self.variances(prior)
        part = self.share * spread.moderated(prior) / variances
        return Noise(variances, part**2 * own, 1 - part * (1 - borrowed), scale_df)

    def mean_variances(self, prior: Prior, nobs: Floats) -> Floats:
        """The sampling variances of the groups' means, for a normal model of them.

        A mean's error is a t variable, whose variance exceeds its squared scale by 2 / (df - 2).
        Leaving that out would bias tau2 upward. Below 4 df the excess is held at 1.
        """
        excess = 2 / np.maximum(prior.df + self.spread.df - 2, 2)
        return (self.variances(prior) + self.share * excess * self.spread.moderated(prior)) / nobs

    def widen(
        self, estimate: Floats, limits: ArrayLike, weight: Floats, nobs: Floats, alpha: float
    ) -> Floats:
        """Shrunken limits (2 x k), widened for the error in each group's variance.

        With full ``weight`` on the group's own mean it gives that mean's t interval, up to a
        doubling; with none, the group's variance does not matter. A noisy group keeps its own
        variance here, even where its weight came from the pooled one.
        """
        variances = np.maximum(self.noise.variances, self.spread.moderated(self.adjusted))
        ratio = np.sqrt(variances / nobs / self.mean_variances(self.prior, nobs))
        df = np.minimum(self.noise.df, 1e15)
        ratio *= special.stdtrit(df, alpha / 2) / special.ndtri(alpha / 2)
        return estimate + (np.asarray(limits) - estimate) * (
            1 + weight * (np.clip(ratio, 1, 2) - 1)
        )


def moderate(
    spread: Spread, method: str, prior: Prior | None = None, share: float = 1.0
) -> Moderation:
    """Both priors for sums of squares that no weights can change. ``prior`` is kept if given."""
    likelihood = Likelihood(*spread.informative())
    adjusted = likelihood.maximise(adjusted=True).prior
    prior = prior or (adjusted if method == "reml" else likelihood.maximise().prior)
    return Moderation(prior, adjusted, spread, likelihood, share)
