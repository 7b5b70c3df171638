"""The units that the mixture prior is fitted to, and the components that their range calls for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import interpolate, special

from ebglm.arrays import Floats
from ebglm.core import constants
from ebglm.core.flexible.base import ErrorLaw, NormalStage
from ebglm.core.flexible.components import Spreads, Update, relative_scale, update
from ebglm.core.flexible.weights import (
    LEAST_STEP,
    fit_weights,
    ladder,
    representatives,
    share_of_gain,
)

NARROWEST = 0.15  # widths are in units of a precise unit's standard error
MOST_WIDTHS, VARIANCE_CLASSES = 20, 5
PLACES_APART = 1.5  # the off-centre components, in their widths
PLACES = PLACES_APART * np.array([-3, -2, -1, 1, 2, 3])
TRIED_POWERS = np.linspace(0, 1, 5)


class Components(NamedTuple):
    """Normal components, and the ``shares`` in which they divide their pseudo-units."""

    places: Floats
    sd: Floats
    shares: Floats


@dataclass(frozen=True)
class FittedUnits:
    """The units that the prior is fitted to, measured in ``unit``, and how many each counts for.

    ``noise`` is the factor by which thinning them raises the noise in the likelihood's slope.
    """

    observed: Floats
    fitted: Floats
    errors: ErrorLaw
    counts: Floats
    tau2: Floats
    unit: float
    noise: float
    power: float = 0.0

    @classmethod
    def of(cls, stage: NormalStage) -> Self:
        scores = (stage.observed - stage.fitted) / np.sqrt(stage.total)
        kept, runs = representatives(scores, cls.places(stage, scores))
        unit = float(np.sqrt(np.quantile(stage.errors.variance[kept], 0.2)))
        # A unit that fixes its own fitted value says nothing of the prior.
        leverage = stage.regression_variance[kept] / stage.total[kept]
        return cls(
            stage.observed[kept] / unit,
            stage.fitted[kept] / unit,
            stage.errors.take(kept, unit),
            runs * np.maximum(1 - leverage, 1e-9),
            (stage.tau2[kept] if np.ptp(stage.tau2) else stage.tau2[:1]) / unit**2,
            unit,
            float(np.sqrt(runs.mean())),
        )

    @staticmethod
    def places(stage: NormalStage, scores: Floats) -> Floats:
        """An order by class of variance, fitted value, variance and score, and not by row."""
        variance, centred = stage.errors.variance, stage.fitted - stage.fitted.mean()
        by_variance = variance / (variance + np.median(variance))
        by_fitted = special.expit(centred / np.sqrt(centred.var() + 1e-9 * stage.total.min()))
        finer = 0.99 * by_fitted + 1e-3 * by_variance + 1e-7 * special.expit(scores)
        return (np.floor(VARIANCE_CLASSES * by_variance) + finer) / VARIANCE_CLASSES

    @cached_property
    def scale(self) -> Floats:
        return relative_scale(self.errors.variance, self.power)

    @property
    def reach(self) -> float:
        """The width past which a component barely shrinks even the noisy units."""
        return 3 * float(np.sqrt(np.quantile(self.errors.variance / self.scale**2, 0.9)))

    def under(self, means: Floats, sd: Floats) -> Update:
        """The mass at zero, components with these means and widths, and last the normal prior."""
        all_means = np.zeros((len(sd) + 2, len(self.observed)))
        all_means[1:-1], all_means[-1] = means, self.fitted
        scaled, fixed = np.zeros((len(sd) + 2, 1)), np.zeros((len(sd) + 2, len(self.tau2)))
        scaled[1:-1, 0], fixed[-1] = sd**2, self.tau2
        return update(self.observed, all_means, Spreads(scaled, fixed, self.power), self.errors)

    def likelihoods(self, means: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """Those of the mixture's parts, and on their scale that of the normal prior."""
        both = self.under(means, sd).likelihood
        return both[:-1], both[-1]

    def gain(self, likelihood: Floats, normal: Floats) -> float:
        """In log-likelihood, of a prior over the normal one."""
        return float(self.counts @ (np.log(likelihood + 1e-300) - np.log(normal + 1e-300)))

    @property
    def widest(self) -> float:
        """A width past the largest effect."""
        excess = ((self.observed - self.fitted) ** 2 - self.errors.variance) / self.scale**2
        return 2 * float(np.sqrt(max(excess.max(), 4)))

    def centred(self) -> Components:
        """From well below a standard error to the `widest`, closest where they matter."""
        turn = min(self.reach, self.widest)
        close = ladder(2 * NARROWEST, turn, np.sqrt(2), MOST_WIDTHS)
        far = ladder(turn, self.widest, 2.5, MOST_WIDTHS)
        sd, shares = np.column_stack([np.array([NARROWEST, 1]), close, far[:, 1:]])
        return Components(0 * sd, sd, shares)

    def beside(self, resid: Floats) -> Components:
        """Those off the centre. One fades out as its inner neighbour comes to fit every unit."""
        turn = min(self.reach, self.widest)
        widths, shares = ladder(2 * NARROWEST, turn, 2, MOST_WIDTHS)[..., None]
        furthest = np.where(PLACES > 0, resid.max(), -resid.min()) / widths
        shares = shares * np.minimum(furthest - (np.abs(PLACES) - PLACES_APART / 2), 1)
        used = shares > LEAST_STEP
        return Components((widths * PLACES)[used], (widths + 0 * PLACES)[used], shares[used])

    def symmetric_weights(
        self, likelihood: Floats, centred: Components, start: Floats | None = None
    ) -> Floats:
        """Those of the mass at zero and of centred components, with one pseudo-unit each."""
        pseudo = np.append(1.0, centred.shares / centred.shares.sum())
        return fit_weights(likelihood, self.counts, pseudo, start)

    @staticmethod
    def centring_step(squared_score: float) -> tuple[float, bool]:
        """The share of a step to take, and whether it is the last.

        Steps fade out below a tenth of the centre's standard error, so that stopping makes no jump.
        """
        share = float(np.interp(squared_score, (0.005, 0.01), (0, 1)))
        return share, not share

    def gain_at(self, power: float, centre: Floats) -> float:
        """That of the symmetric mixture, with the effects scaled by this power."""
        scaled = replace(self, power=power)
        centred = scaled.centred()
        likelihood, normal = scaled.likelihoods(centre, centred.sd)
        return scaled.gain(scaled.symmetric_weights(likelihood, centred) @ likelihood, normal)

    def find_power(self, centre: Floats) -> float:
        """The power of the standard error by which the effects are scaled, as far as that shows.

        Noisy genes tend to have large effects, and so do small experiments. One prior for all would
        shrink those too far.
        """
        gains = [self.gain_at(power, centre) for power in TRIED_POWERS]
        powers = np.linspace(0, 1, 1001)
        curve = interpolate.CubicSpline(TRIED_POWERS, gains)(powers) - gains[0]
        excess = curve.max() / self.noise**2 - constants.SCALED_EFFECTS_GAIN
        return float(powers[curve.argmax()] * share_of_gain(excess))
