"""The posterior of k true effects: what tables, probabilities, ranks and plots rest on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.mixture import Mixture

COLUMNS = ("observed", "fitted", "weight", "estimate", "std_err", "lower", "upper")
LIMITS = COLUMNS[-4:]
UNTRANSFORMED = ("weight", "std_err")
SCORES = np.linspace(-3.5, 3.5, 29)  # at which quantiles are tabulated for drawing
PAIR_DRAWS = 200_000
NEAR, FAR = 0.1, 0.3  # from a limit of the parameter, in lengths of an interval

Draws = Iterator[tuple[Ints | slice, Floats]]  # blocks (n x k), with their places among all draws


class Marginals(NamedTuple):
    """The posterior mean, variance and central limits of some units."""

    part: slice
    mean: Floats
    variance: Floats
    lower: Floats
    upper: Floats


class UnitPosterior(ABC):
    """Observed units under a fitted prior, whose own error is integrated out.

    Attributes
    ----------
    observed, fitted : each unit's own estimate, and the prior's mean for it.
    variance : the sampling variance of ``observed``.
    tau2 : the fitted prior's variance.
    """

    intervals: tuple[str, ...] = ("corrected", "plugin")
    columns: tuple[str, ...] = COLUMNS
    signed = True  # whether a true value can be negative
    far_tails = False  # whether a remote chance of a vast variance can swamp the mean square
    observed: Floats
    fitted: Floats
    variance: Floats
    tau2: Any

    @abstractmethod
    def estimates(self, interval: str) -> tuple[Floats, Floats]:
        """The weight on each unit's own estimate, and its shrunken one."""

    @abstractmethod
    def marginals(self, alpha: float, interval: str = "corrected") -> Iterator[Marginals]:
        """The posterior of a block of units at a time."""

    @abstractmethod
    def tails(self, threshold: Floats) -> tuple[Floats, Floats]:
        """The chances of lying below and above a threshold, which is one number or one a unit."""

    @abstractmethod
    def draws(self, size: int, rng: np.random.Generator, units: Ints | slice = ...) -> Draws:
        """Blocks of joint draws of some units (n x k), each with its places among all the draws."""

    def sign_errors(self, threshold: Floats) -> tuple[Floats, Floats]:
        """The chances of being wrong in saying "above" a threshold, and in saying "below"."""
        return self.tails(threshold)

    def null_probability(self) -> Floats | None:
        """The chance that each true effect is exactly zero; None if the prior rules that out."""
        return None

    def with_beliefs(self, beliefs: Mixture) -> "UnitPosterior":
        """The same units under another posterior of a normal prior, if they rest on one."""
        return self

    def limits(self, alpha: float, interval: str) -> Floats:
        """The `LIMITS` (4 x k)."""
        return self.table(alpha, interval)[-len(LIMITS) :].reshape(len(LIMITS), -1)

    def deviation_table(self, alpha: float, interval: str) -> Floats:
        """The `LIMITS` of each true effect less its regression."""
        if interval == "plugin":
            return self.limits(alpha, interval) - np.outer([1, 0, 1, 1], self.fitted)
        estimate = np.ravel(self.estimates(interval)[1] - self.fitted)
        return about(estimate, *self.deviation_limits(alpha))

    def deviations(self) -> tuple[Floats, Floats]:
        """The posterior mean and variance of each true effect less its regression."""
        raise NotImplementedError

    def deviation_limits(self, alpha: float) -> tuple[Floats, Floats, Floats, Floats]:
        """The same, and central limits: by default those of a normal distribution."""
        mean, variance = self.deviations()
        half = -special.ndtri(alpha / 2) * np.sqrt(variance)
        return mean, variance, mean - half, mean + half

    def deviation_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Blocks of joint draws of those deviations, for their ranks.

        By default the regression's own error is added as independent noise, which errs on the wide
        side. If it is one constant, its error changes no rank.
        """
        fitted = np.ravel(self.fitted)
        extra = np.zeros_like(fitted)
        if np.ptp(fitted):
            extra = np.maximum(self.deviation_limits(0.05)[1] - self.moments()[1], 0)
        for places, effects in self.draws(size, rng):
            yield places, effects - fitted + np.sqrt(extra) * rng.standard_normal(effects.shape)

    def moments(self) -> tuple[Floats, Floats]:
        """The posterior mean and variance of each true effect."""
        mean, variance = np.empty((2, *self.observed.shape))
        for block in self.marginals(0.05):
            mean[..., block.part], variance[..., block.part] = block.mean, block.variance
        return mean.ravel(), variance.ravel()

    def own_limits(self, alpha: float) -> tuple[Floats, Floats]:
        """Each unit's interval from its own data alone."""
        half = -special.ndtri(alpha / 2) * np.sqrt(self.variance)
        return self.observed - half, self.observed + half

    def table(self, alpha: float, interval: str) -> Floats:
        """The `COLUMNS`, as rows. The limits are stretched if need be to hold the estimate."""
        table = np.empty((len(COLUMNS), *self.observed.shape))
        table[0], table[1] = self.observed, self.fitted
        table[2], table[3] = self.estimates(interval)
        for block in self.marginals(alpha, interval):
            estimate, std_err, lower, upper = table[3:, ..., block.part]
            np.sqrt(block.variance + (block.mean - estimate) ** 2, out=std_err)
            np.minimum(block.lower, estimate, out=lower)
            np.maximum(block.upper, estimate, out=upper)
        if self.far_tails and interval == "corrected":
            lower, upper = (
                table[5:] if alpha == 0.05 else UnitPosterior.table(self, 0.05, interval)[5:]
            )
            np.minimum(table[4], greatest_sd(lower, upper), out=table[4])
        return table

    def difference(self, pair: Ints, alpha: float) -> tuple[float, ...]:
        """The mean, sd, limits and chance of being positive, of one effect less another."""
        blocks = self.draws(PAIR_DRAWS, np.random.default_rng(0), pair)
        gaps = np.concatenate([values[:, 0] - values[:, 1] for _, values in blocks])
        lower, upper = np.quantile(gaps, [alpha / 2, 1 - alpha / 2])
        means = self.moments()[0][pair]
        sd = min(gaps.std(), greatest_sd(*np.quantile(gaps, [0.025, 0.975])))
        return means[0] - means[1], sd, lower, upper, float(np.mean(gaps > 0))


def greatest_sd(lower: Floats, upper: Floats) -> Any:
    """Twice what some 95% limits imply. More can only come from a remote chance of a vast value."""
    return (upper - lower) / special.ndtri(0.975)


def about(estimate: Floats, mean: Floats, variance: Floats, lower: Floats, upper: Floats) -> Floats:
    """The `LIMITS`, from a posterior. Its limits are stretched if need be to hold the estimate."""
    std_err = np.sqrt(variance + (mean - estimate) ** 2)
    return np.array([estimate, std_err, np.minimum(lower, estimate), np.maximum(upper, estimate)])


def toward_limit(end: Floats, limit: float, on_it: Bools, length: Floats) -> Floats:
    """Equal tails leave a limit out, though a unit on it, such as a count of 0, may be there.

    So the end of such a unit's interval is drawn to the limit, if it is near.
    """
    if np.isinf(limit):
        return end
    kept = np.interp(np.abs(end - limit) / np.maximum(length, 1e-300), (NEAR, FAR), (0, 1))
    return np.where(on_it & (kept < 1), limit + (end - limit) * kept, end)


def at_scores(quantiles: Floats, z: Floats) -> Floats:
    """The values (n x k) at normal scores z, from each unit's quantiles (k x L) at `SCORES`."""
    place = (z - SCORES[0]) / (SCORES[1] - SCORES[0])
    cell = np.clip(place, 0, len(SCORES) - 2).astype(np.intp)
    units = np.arange(len(quantiles))
    left, right = quantiles[units, cell], quantiles[units, cell + 1]
    return left + (place - cell) * (right - left)
