"""The prior of a file in format 2 or 3, which did not store it, by the rules that it had then."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from ebglm.arrays import Floats
from ebglm.core.flexible.base import NormalStage
from ebglm.core.flexible.prior import MixturePrior
from ebglm.core.flexible.sample import MOST_WIDTHS, NARROWEST, PLACES, Components, FittedUnits
from ebglm.normal.priors import PriorChoice, choose_prior, earned_share, faded
from ebglm.normal.sampling import ESTIMATED


def _evenly(low: float, high: float, ratio: float) -> Floats:
    steps = np.ceil(np.log(high / low) / np.log(ratio))
    return np.geomspace(low, high, min(int(steps) + 1, MOST_WIDTHS))


class _SteppedUnits(FittedUnits):
    @staticmethod
    def places(stage: NormalStage, scores: Floats) -> Floats:
        return stage.errors.variance / (stage.errors.variance + np.median(stage.errors.variance))

    def centred(self) -> Components:
        turn = min(self.reach, self.widest)
        close, far = _evenly(2 * NARROWEST, turn, np.sqrt(2)), _evenly(turn, self.widest, 2.5)
        sd = np.concatenate([[NARROWEST], close, far[1:]])
        return Components(0 * sd, sd, np.ones(len(sd)))

    def beside(self, resid: Floats) -> Components:
        widths = self.centred().sd
        widths = widths[widths <= self.reach][1::2, None]
        places = widths * PLACES
        used = (resid.min() - 1 < places) & (places < resid.max() + 1)
        return Components(places[used], (widths + 0 * PLACES)[used], np.ones(used.sum()))

    @staticmethod
    def centring_step(squared_score: float) -> tuple[float, bool]:
        return 1.0, squared_score < 0.01

    def find_power(self, centre: Floats) -> float:
        unscaled = self.gain_at(0.0, centre)
        if self.gain_at(0.15, centre) <= unscaled:
            return 0.0
        best = optimize.minimize_scalar(
            lambda power: unscaled - self.gain_at(power, centre),
            bounds=(0, 1),
            options={"xatol": 0.04},
        )
        return round(float(best.x), 2) if -best.fun > 2 * self.noise**2 else 0.0


@dataclass(frozen=True)
class EarlierPrior:
    """Stands for the choice until it is made. In format 2 the mixture's share had a step too."""

    stepped_share: bool = False

    def choose(self, asked: str, stage: NormalStage, doubt: str | None) -> PriorChoice:
        today = choose_prior(asked, stage, doubt)
        if today.doubted == ESTIMATED:
            return today
        mixture, share = MixturePrior.fit_to(_SteppedUnits.of(stage), stage), today.share
        if asked == "auto" and today.prior:
            share = earned_share(mixture, stage, doubt)
            stepped = round(share, 3) * (round(share, 3) >= 0.05)
            share = stepped if self.stepped_share else faded(share, today.pvalue, len(stage.total))
        return replace(today, share=share, prior=mixture)
