"""The mixture prior: a mass at zero, and normals of many widths about a centre and beside it.

The components are fixed by the data's range, so that only their weights are fitted. As in ashr
(Stephens 2017, Biostatistics 18, 275-294) the widths rise geometrically and pseudo-units favour
zero. Here the centre follows the regression, the prior need not be symmetric or have one peak, and
it widens with a unit's standard error as far as the data show that it does.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from ebglm.arrays import Bools, Floats
from ebglm.core import constants
from ebglm.core.flexible.base import FlexiblePrior, NormalStage
from ebglm.core.flexible.components import chances, relative_scale
from ebglm.core.flexible.sample import Components, FittedUnits
from ebglm.core.flexible.units import Dictionary, MixtureUnits
from ebglm.core.flexible.weights import fit_weights
from ebglm.storage import stored

FAR, FAR_UNITS = 30, 1e-3  # one more is so many times the widest, lest a new unit be capped
CENTRING_ROUNDS = 6


@stored("mixture-prior")
@dataclass(frozen=True)
class MixturePrior(FlexiblePrior):
    """The components, with weights for three uses. The first weight is that of the mass at zero.

    Attributes
    ----------
    estimates : close to the most likely.
    intervals : spread over every component that the data cannot rule out.
    signs : as much at zero as the data allow, which errs toward higher error rates.
    gain : the log-likelihood of ``estimates`` over the normal prior's.
    """

    dictionary: Dictionary
    estimates: Floats
    intervals: Floats
    signs: Floats
    gain: float

    zero = property(lambda self: float(self.estimates[0]))
    power = property(lambda self: self.dictionary.power)

    @classmethod
    def fit(cls, stage: NormalStage) -> Self:
        return cls.fit_to(FittedUnits.of(stage), stage)

    @classmethod
    def fit_to(cls, sample: FittedUnits, stage: NormalStage) -> Self:
        shift, stretch, precision = _find_centre(sample, stage.coefficients > 0)
        if power := sample.find_power(shift + stretch * sample.fitted):
            sample = replace(sample, power=power)
            shift, stretch, precision = _find_centre(sample, stage.coefficients > 0)
        centre = shift + stretch * sample.fitted
        resid = (sample.observed - centre) / sample.scale
        places, sd, _ = parts = _components(sample, resid)
        likelihood, normal = sample.likelihoods(centre + np.outer(places, sample.scale), sd)

        estimates = _weights_for_estimates(sample, likelihood, parts)
        pseudo = _pseudo_units(sample, parts, *constants.MIXTURE_INTERVAL_UNITS)
        intervals = fit_weights(likelihood, sample.counts, pseudo, estimates)
        signs = _weights_for_signs(sample, likelihood, parts)
        gain = sample.gain(estimates @ likelihood, normal)

        # The centre is less sure than the regression by the ratio of their precisions. That counts
        # twice: fitting it narrows the residuals, and its own error remains.
        ratio = np.sum(sample.unit**2 / stage.total) / precision
        doubt = min(2 * ratio, len(stage.total) / max(stage.coefficients, 1))
        dictionary = Dictionary(sample.unit, shift, stretch, power, places, sd, float(doubt))
        return cls(dictionary, estimates, intervals, signs, gain)

    def units(self, stage: NormalStage, share: float = 1.0) -> MixtureUnits:
        weights = np.array([self.estimates, self.intervals, self.signs])
        return MixtureUnits(stage, self.dictionary, weights, share)

    def density(self, values: Floats, fitted: Floats, variance: Floats) -> Floats:
        parts = self.dictionary
        scale = relative_scale(variance / parts.unit**2, parts.power)[:, None]
        about = (values / parts.unit - parts.centre(fitted)[:, None]) / scale
        scores = np.minimum(np.abs(about[..., None] - parts.places) / parts.sd, 37)
        heights = np.exp(-(scores**2) / 2) @ (self.estimates[1:] / parts.sd)
        return heights / (parts.unit * scale * np.sqrt(2 * np.pi))


def _find_centre(sample: FittedUnits, free: bool) -> tuple[float, float, float]:
    """The shift and the stretch of the regression that centre a symmetric mixture, by EM.

    Outliers and exact zeros draw the regression away from the other effects, and get no weight
    here. Also returns the sum of the weights. Without coefficients the centre stays at zero.
    """
    middle, spread = sample.fitted.mean(), sample.fitted.std()
    slope = (sample.fitted - middle) / (spread if spread > 1e-6 else np.inf)
    design, moves = np.array([np.ones(len(slope)), slope]), np.zeros(2)
    centred, weights = sample.centred(), None
    for _ in range(CENTRING_ROUNDS if free else 1):
        centre = sample.fitted + moves @ design
        found = sample.under(centre, centred.sd)
        weights = sample.symmetric_weights(found.likelihood[:-1], centred, weights)
        each = chances(weights, found.likelihood[:-1]) * found.precision[:-1]
        precision = sample.counts * each[1:].sum(axis=0) + 1e-100
        if free:
            weighted = design * precision
            step = np.linalg.lstsq(
                weighted @ design.T, weighted @ (sample.observed - centre), rcond=1e-9
            )[0]
            share, settled = sample.centring_step(precision @ (step @ design) ** 2)
            moves += share * step
            if settled:
                break
    extra = moves[1] / spread if spread > 1e-6 else 0.0
    return float(moves[0] - extra * middle), float(1 + extra), float(precision.sum())


def _components(sample: FittedUnits, resid: Floats) -> Components:
    """The centred components, those beside them, and the far one."""
    centred = sample.centred()
    far = [[0], [FAR * centred.sd[-1]], [1]]
    return Components(*np.hstack([centred, sample.beside(resid), far]))


def _pseudo_units(
    sample: FittedUnits, parts: Components, at_zero: float, centred: float, beside: float
) -> Floats:
    """Share out so many pseudo-units among the components of each kind."""
    off = parts.places != 0
    each = np.where(off, beside / max(parts.shares @ off, 1), centred / (parts.shares @ ~off))
    return np.concatenate([[at_zero * sample.noise], (each * parts.shares)[:-1], [FAR_UNITS]])


def _weights_among(
    allowed: Bools, sample: FittedUnits, likelihood: Floats, pseudo: Floats
) -> Floats:
    """The weights if only the mass at zero and the ``allowed`` components may have any."""
    allowed, weights = np.append(True, allowed), np.zeros(len(pseudo))
    weights[allowed] = fit_weights(likelihood[allowed], sample.counts, pseudo[allowed])
    return weights


def _weights_for_estimates(sample: FittedUnits, likelihood: Floats, parts: Components) -> Floats:
    """The symmetric fit, moved toward the free one as far as that is the more likely."""
    pseudo = _pseudo_units(sample, parts, *constants.MIXTURE_ESTIMATE_UNITS)
    symmetric = _weights_among(parts.places == 0, sample, likelihood, pseudo)
    free = fit_weights(likelihood, sample.counts, pseudo, symmetric)
    gain = sample.counts @ np.log((free @ likelihood) / (symmetric @ likelihood))
    gain += pseudo[0] * np.log(free[0] / symmetric[0])
    share = special.expit(gain / sample.noise**2 - constants.ASYMMETRY_PENALTY)
    return (1 - share) * symmetric + share * free


def _weights_for_signs(sample: FittedUnits, likelihood: Floats, parts: Components) -> Floats:
    """Effects too small to tell from zero count as zero, and a few clear ones are discounted.

    A unit would otherwise vouch for itself: where two effects stand out, it is half the evidence
    that there are any.
    """
    pseudo = _pseudo_units(sample, parts, *constants.MIXTURE_SIGN_UNITS)
    visible = np.hypot(parts.places, parts.sd) > constants.LEAST_VISIBLE_EFFECT
    weights = _weights_among(visible, sample, likelihood, pseudo)
    clear = sample.counts @ (1 - chances(weights, likelihood)[0]) ** 2 + 1e-3
    weights[1:] *= clear / (clear + constants.DISCOUNTED_EFFECTS)
    return weights / weights.sum()
