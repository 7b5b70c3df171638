"""The posterior of normal units under the mixture prior."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.flexible.base import FlexibleUnits, NormalStage
from ebglm.core.flexible.components import (
    SpikedMixture,
    Spreads,
    Update,
    chances,
    relative_scale,
    update,
)
from ebglm.core.posterior import Draws, Marginals
from ebglm.progress import progress
from ebglm.storage import stored

ESTIMATES, INTERVALS, SIGNS = range(3)
CELLS = 2**16  # of a block, whose many temporaries must stay in the processor's cache
NEGLIGIBLE = 2e-4  # a component is dropped from a block in which no unit gives it this chance


@stored("mixture-components")
@dataclass(frozen=True)
class Dictionary:
    """Normal components, at ``places`` about a centre that follows the regression.

    ``shift``, ``places`` and ``sd`` are in ``unit``, and the last two are scaled by a ``power`` of
    each standard error. Each variance gains ``doubt`` times the regression's.
    """

    unit: float
    shift: float
    stretch: float
    power: float
    places: Floats
    sd: Floats
    doubt: float

    def centre(self, fitted: Floats) -> Floats:
        return self.shift + self.stretch / self.unit * fitted


class MixtureUnits(FlexibleUnits):
    """With chance ``share`` the mixture's posterior holds, and otherwise the normal prior's.

    ``weights`` has a row for each use. Given the prior, the units are independent.
    """

    def __init__(
        self, stage: NormalStage, dictionary: Dictionary, weights: Floats, share: float
    ) -> None:
        super().__init__(stage)
        self._dictionary, self._weights, self._share = dictionary, weights, share

    @cached_property
    def _normal_moments(self) -> tuple[Floats, Floats]:
        return self.stage.units.moments()

    def _updates(self, use: int, units: Any = slice(None)) -> Iterator[tuple[Any, Floats, Update]]:
        """Blocks of units, their chances, and their posteriors in the dictionary's unit."""
        parts, stage, weights = self._dictionary, self.stage, self._weights[use]
        used = weights[1:] > 0
        places, squares = np.append(0, parts.places[used]), np.append(0, parts.sd[used] ** 2)
        weights = np.append(weights[0], weights[1:][used])
        chosen = np.arange(len(self.observed))[units]
        for part in progress(
            list(blocks(len(chosen), len(places), CELLS)), "The units' posteriors"
        ):
            some = chosen[part]
            errors = stage.errors.take(some, parts.unit)
            scale = relative_scale(errors.variance, parts.power) if parts.power else 1.0
            means = places[:, None] * scale + parts.centre(stage.fitted[some])
            doubt = np.outer(
                squares > 0, parts.doubt / parts.unit**2 * stage.regression_variance[some]
            )
            means[0] = 0
            variances = Spreads(squares[:, None], doubt, parts.power)
            found = update(self.observed[some] / parts.unit, means, variances, errors)
            yield part, chances(weights, found.likelihood), found

    def _posteriors(
        self, use: int, units: Any = slice(None)
    ) -> Iterator[tuple[Any, SpikedMixture]]:
        unit, share = self._dictionary.unit, 1.0 if use == SIGNS else self._share
        normal = [values[units] for values in self._normal_moments] if share < 1 else []
        for part, chance, found in self._updates(use, units):
            zero, rest = chance[0], chance[1:].sum(axis=0) + 1e-300
            kept = 1 + np.flatnonzero((chance[1:] / rest).max(axis=1) > NEGLIGIBLE)
            weights, means = chance[kept] + 1e-300, unit * found.mean[kept]
            weights *= share * rest / weights.sum(axis=0)
            sd = unit * np.sqrt(np.maximum(found.variance[kept], 1e-200))
            if normal:
                weights = np.vstack([weights, np.full(len(zero), 1 - share)])
                means, sd = (
                    np.vstack([means, normal[0][part]]),
                    np.vstack([sd, np.sqrt(normal[1][part])]),
                )
            yield part, SpikedMixture(share * zero, weights, means, sd)

    def estimates(self, interval: str) -> tuple[Floats, Floats]:
        """The weight is the average over the components, which draw a unit to different places."""
        both = np.empty((2, len(self.observed)))
        for part, chance, found in self._updates(ESTIMATES):
            both[0, part] = 1 - np.einsum("jn,jn->n", chance, found.shrink)
            both[1, part] = self._dictionary.unit * np.einsum("jn,jn->n", chance, found.mean)
        if self._share < 1:
            normal = np.vstack(self.stage.units.estimates("corrected"))
            both = self._share * both + (1 - self._share) * normal
        return both[0], both[1]

    def marginals(self, alpha: float, interval: str = "corrected") -> Iterator[Marginals]:
        for part, law in self._posteriors(INTERVALS):
            yield Marginals(part, *law.moments(), *law.limits(alpha))

    def moments(self) -> tuple[Floats, Floats]:
        mean, variance = np.empty((2, len(self.observed)))
        for part, law in self._posteriors(INTERVALS):
            mean[part], variance[part] = law.moments()
        return mean, variance

    def _tails(self, use: int, threshold: Floats) -> Floats:
        """The chances (3 x k) of lying below, above and at a threshold."""
        threshold, found = (
            np.broadcast_to(threshold, self.observed.shape),
            np.empty((3, len(self.observed))),
        )
        for part, law in self._posteriors(use):
            found[:, part] = law.tails(threshold[part])
        return found

    def tails(self, threshold: Floats) -> tuple[Floats, Floats]:
        below, above, _ = self._tails(INTERVALS, threshold)
        return below, above

    def sign_errors(self, threshold: Floats) -> tuple[Floats, Floats]:
        """About zero they come from the weights that lean toward it, and count exact zeros."""
        at_zero = np.equal(threshold, 0)
        found = self._tails(SIGNS if at_zero.any() else INTERVALS, threshold)
        if at_zero.any() and not at_zero.all():
            found = np.where(at_zero, found, self._tails(INTERVALS, threshold))
        return found[0] + found[2], found[1] + found[2]

    def null_probability(self) -> Floats:
        return np.concatenate([chance[0] for _, chance, _ in self._updates(SIGNS)])

    def draws(
        self, size: int, rng: np.random.Generator, units: Ints | slice = slice(None)
    ) -> Draws:
        k = len(self.observed[units])
        for some in blocks(size, k, cells=2**23):
            values = np.empty((some.stop - some.start, k))
            for part, law in self._posteriors(INTERVALS, units):
                values[:, part] = law.draw(len(values), rng)
            yield some, values
