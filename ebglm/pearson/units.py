"""The posterior of each row's parameter under a fitted Pearson prior."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.posterior import COLUMNS, SCORES, Marginals, UnitPosterior, at_scores, toward_limit
from ebglm.pearson.conjugate import CLOSED_FORMS
from ebglm.pearson.kernels import Kernel, Normal
from ebglm.pearson.posterior import RowPosteriors, posterior
from ebglm.pearson.prior import PearsonPrior, Quantiles
from ebglm.pearson.sample import Distinct


@dataclass
class PearsonUnits(UnitPosterior):
    """Rows under a fitted ``prior``.

    ``table`` gives the priors that allow for its error: the one for "intervals" and the one for
    "estimates". ``from_curve`` takes the estimates from the fitted prior instead, and ``to_limits``
    stretches an interval all the way to a limit on which its row lies. ``conjugate`` says that
    the fitted prior is the kernel's conjugate one.
    """

    columns = tuple(name for name in COLUMNS if name != "weight")

    kernel: Kernel
    rows: Distinct
    prior: PearsonPrior
    predictive: Callable[[str], Quantiles]
    from_curve: bool
    to_limits: bool
    conjugate: bool

    def __post_init__(self) -> None:
        y, w, places = self.rows
        self.signed = isinstance(self.kernel, Normal)
        self._y, self._w = y[places], w[places]
        self.observed, self.tau2 = next(self.kernel.powers(self._y, self._w)), self.prior.var()
        self.fitted = np.full(len(places), self.prior.mean())

    @cached_property
    def variance(self) -> Floats:  # type: ignore[override]
        """At the prior's median, so that it owes nothing to the row's own count."""
        return self.kernel.variance(self.prior.median(), self._w)

    def under(self, prior: Quantiles, **wanted: Any) -> RowPosteriors:
        """The posterior of each row; see `posterior` for what may be wanted."""
        found = posterior(self.kernel, self.rows.y, self.rows.w, prior, **wanted)
        return RowPosteriors(*(part.take(self.rows.places, axis=-1) for part in found))

    def prior_for(self, interval: str) -> Quantiles:
        return self.prior._table if interval == "plugin" else self.predictive("intervals")

    def estimates(self, interval: str) -> tuple[Floats, Floats]:
        from_curve = self.from_curve or interval == "plugin"
        mean = self.under(self.prior._table if from_curve else self.predictive("estimates")).mean
        return np.full(len(mean), np.nan), mean

    def marginals(self, alpha: float, interval: str = "corrected") -> Iterator[Marginals]:
        levels = np.array([alpha / 2, 1 - alpha / 2])
        if interval == "plugin" and self.conjugate and self.prior.type in CLOSED_FORMS:
            table = CLOSED_FORMS[self.prior.type](self.prior, self.rows.y, self.rows.w, levels)
            yield Marginals(slice(None), *table.take(self.rows.places, axis=1))
        else:
            found = self.under(self.prior_for(interval), levels=levels)
            yield Marginals(slice(None), found.mean, found.variance, *found.quantiles)

    def table(self, alpha: float, interval: str) -> Floats:
        ((_, mean, variance, lower, upper),) = self.marginals(alpha, interval)
        estimate = mean
        if interval == "corrected":
            reach = 2 * np.sqrt(variance)  # a curve can end short of a clear outlier
            estimate = np.clip(self.estimates(interval)[1], mean - reach, mean + reach)
            lower, upper = np.minimum(lower, estimate), np.maximum(upper, estimate)
            length = np.full(len(lower), np.inf) if self.to_limits else upper - lower
            least, most = self.kernel.limits
            lower = toward_limit(lower, least, self._y == least, length)
            upper = toward_limit(upper, most, self._y == most, length)
        std_err = np.sqrt(variance + (mean - estimate) ** 2)
        return np.array(
            [self.observed, self.fitted, np.nan * mean, estimate, std_err, lower, upper]
        )

    def own_limits(self, alpha: float) -> tuple[Floats, Floats]:
        return np.nan * self.observed, np.nan * self.observed

    @cached_property
    def _quantiles(self) -> Floats:
        return self.under(self.predictive("intervals"), levels=special.ndtr(SCORES)).quantiles.T

    def tails(self, threshold: Floats) -> tuple[Floats, Floats]:
        if np.ndim(threshold) == 0:
            above = self.under(
                self.predictive("intervals"), between=(threshold, np.inf)
            ).probability
            return 1 - above, above
        quantiles, units = self._quantiles, np.arange(len(threshold))
        cell = np.sum(quantiles[:, 1:-1] < threshold[:, None], axis=1)
        left, right = quantiles[units, cell], quantiles[units, cell + 1]
        share = (threshold - left) / np.maximum(right - left, 1e-12 * np.abs(left) + 1e-200)
        z = SCORES[cell] + share * (SCORES[1] - SCORES[0])
        return special.ndtr(z), special.ndtr(-z)

    def draws(
        self, size: int, rng: np.random.Generator, units: Ints | slice = slice(None)
    ) -> Iterator[tuple[slice, Floats]]:
        """The rows are independent under the prior that allows for the fit's error."""
        quantiles = self._quantiles[units]
        for part in blocks(size, len(quantiles)):
            z = rng.standard_normal((part.stop - part.start, len(quantiles)))
            yield part, np.clip(at_scores(quantiles, z), *self.kernel.limits)
