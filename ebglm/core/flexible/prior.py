"""The mixture prior: a mass at zero, and normals of many widths about a centre and beside it.

The components are fixed by the data's range, so that only their weights are fitted. As in ashr
(Stephens 2017, Biostatistics 18, 275-294) the widths rise geometrically and pseudo-units favour
zero. Here the centre follows the regression, the prior need not be symmetric or have one peak, and
it widens with a unit's standard error as far as the data show that it does.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import optimize, special

from ebglm.arrays import Bools, Floats
from ebglm.core import constants
from ebglm.core.flexible.base import ErrorLaw, FlexiblePrior, NormalStage
from ebglm.core.flexible.components import Spreads, Update, chances, relative_scale, update
from ebglm.core.flexible.units import Dictionary, MixtureUnits
from ebglm.core.flexible.weights import fit_weights, representatives
from ebglm.storage import stored

NARROWEST = 0.15  # widths are in units of a precise unit's standard error
MOST_WIDTHS = 20
PLACES = np.array([-4.5, -3, -1.5, 1.5, 3, 4.5])  # of the off-centre components, in their widths
FAR, FAR_UNITS = 30, 1e-3  # one more is so many times the widest, lest a new unit be capped
CENTRING_ROUNDS = 6
LEAST_POWER = 0.15  # if scaling the effects by this power does not help, no other is tried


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
        sample = _Sample.of(stage)
        shift, stretch, precision = _find_centre(sample, stage.coefficients > 0)
        if power := _find_power(sample, shift + stretch * sample.fitted):
            sample = replace(sample, power=power)
            shift, stretch, precision = _find_centre(sample, stage.coefficients > 0)
        centre = shift + stretch * sample.fitted
        resid = (sample.observed - centre) / sample.scale
        places, sd = _components(_widths(sample), resid, sample.reach)
        likelihood, normal = sample.likelihoods(centre + np.outer(places, sample.scale), sd)

        estimates = _weights_for_estimates(sample, likelihood, places)
        pseudo = _pseudo_units(sample, places, *constants.MIXTURE_INTERVAL_UNITS)
        intervals = fit_weights(likelihood, sample.counts, pseudo, estimates)
        signs = _weights_for_signs(sample, likelihood, places, sd)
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


@dataclass(frozen=True)
class _Sample:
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
        kept, runs = representatives(
            (stage.observed - stage.fitted) / np.sqrt(stage.total), stage.errors.variance
        )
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


def _widths(sample: _Sample) -> Floats:
    """From well below a standard error to past the largest effect, closest where they matter."""
    excess = ((sample.observed - sample.fitted) ** 2 - sample.errors.variance) / sample.scale**2
    widest = 2 * np.sqrt(max(excess.max(), 4))
    turn = min(sample.reach, widest)
    close = _geometric(2 * NARROWEST, turn, np.sqrt(2))
    return np.concatenate([[NARROWEST], close, _geometric(turn, widest, 2.5)[1:]])


def _geometric(low: float, high: float, ratio: float) -> Floats:
    steps = np.ceil(np.log(high / low) / np.log(ratio))
    return np.geomspace(low, high, min(int(steps) + 1, MOST_WIDTHS))


def _fit_symmetric(sample: _Sample, likelihood: Floats, start: Floats | None = None) -> Floats:
    """The weights of the mass at zero and of centred components, with one pseudo-unit each."""
    count = len(likelihood) - 1
    return fit_weights(likelihood, sample.counts, np.append(1.0, np.full(count, 1 / count)), start)


def _find_power(sample: _Sample, centre: Floats) -> float:
    """The power of the standard error by which the effects are scaled, or 0 unless that shows.

    Noisy genes tend to have large effects, and so do small experiments. One prior for all would
    shrink those too far.
    """

    def gain(power: float) -> float:
        scaled = replace(sample, power=power)
        likelihood, normal = scaled.likelihoods(centre, _widths(scaled))
        return scaled.gain(_fit_symmetric(scaled, likelihood) @ likelihood, normal)

    unscaled = gain(0.0)
    if gain(LEAST_POWER) <= unscaled:
        return 0.0
    best = optimize.minimize_scalar(
        lambda power: unscaled - gain(power), bounds=(0, 1), options={"xatol": 0.04}
    )
    shown = -best.fun > constants.SCALED_EFFECTS_GAIN * sample.noise**2
    return round(float(best.x), 2) if shown else 0.0


def _find_centre(sample: _Sample, free: bool) -> tuple[float, float, float]:
    """The shift and the stretch of the regression that centre a symmetric mixture, by EM.

    Outliers and exact zeros draw the regression away from the other effects, and get no weight
    here. Also returns the sum of the weights. Without coefficients the centre stays at zero.
    """
    middle, spread = sample.fitted.mean(), sample.fitted.std()
    slope = (sample.fitted - middle) / (spread if spread > 1e-6 else np.inf)
    design, moves = np.array([np.ones(len(slope)), slope]), np.zeros(2)
    widths, weights = _widths(sample), None
    for _ in range(CENTRING_ROUNDS if free else 1):
        centre = sample.fitted + moves @ design
        found = sample.under(centre, widths)
        weights = _fit_symmetric(sample, found.likelihood[:-1], weights)
        each = chances(weights, found.likelihood[:-1]) * found.precision[:-1]
        precision = sample.counts * each[1:].sum(axis=0) + 1e-100
        if free:
            weighted = design * precision
            step = np.linalg.lstsq(
                weighted @ design.T, weighted @ (sample.observed - centre), rcond=1e-9
            )[0]
            moves += step
            if precision @ (step @ design) ** 2 < 0.01:  # a tenth of its standard error
                break
    extra = moves[1] / spread if spread > 1e-6 else 0.0
    return float(moves[0] - extra * middle), float(1 + extra), float(precision.sum())


def _components(widths: Floats, resid: Floats, reach: float) -> tuple[Floats, Floats]:
    """Places and widths: the centred components, those beside them with data, and the far one."""
    some = widths[widths <= reach][1::2]
    places, sd = np.outer(some, PLACES), np.outer(some, np.ones(len(PLACES)))
    inside = (resid.min() - 1 < places) & (places < resid.max() + 1)
    return (
        np.concatenate([0 * widths, places[inside], [0]]),
        np.concatenate([widths, sd[inside], [FAR * widths[-1]]]),
    )


def _pseudo_units(
    sample: _Sample, places: Floats, at_zero: float, centred: float, beside: float
) -> Floats:
    """Share out so many pseudo-units among the components of each kind."""
    off = places != 0
    shares = np.where(off, beside / max(off.sum(), 1), centred / np.sum(~off))
    return np.concatenate([[at_zero * sample.noise], shares[:-1], [FAR_UNITS]])


def _weights_among(allowed: Bools, sample: _Sample, likelihood: Floats, pseudo: Floats) -> Floats:
    """The weights if only the mass at zero and the ``allowed`` components may have any."""
    allowed, weights = np.append(True, allowed), np.zeros(len(pseudo))
    weights[allowed] = fit_weights(likelihood[allowed], sample.counts, pseudo[allowed])
    return weights


def _weights_for_estimates(sample: _Sample, likelihood: Floats, places: Floats) -> Floats:
    """The symmetric fit, moved toward the free one as far as that is the more likely."""
    pseudo = _pseudo_units(sample, places, *constants.MIXTURE_ESTIMATE_UNITS)
    symmetric = _weights_among(places == 0, sample, likelihood, pseudo)
    free = fit_weights(likelihood, sample.counts, pseudo, symmetric)
    gain = sample.counts @ np.log((free @ likelihood) / (symmetric @ likelihood))
    gain += pseudo[0] * np.log(free[0] / symmetric[0])
    share = special.expit(gain / sample.noise**2 - constants.ASYMMETRY_PENALTY)
    return (1 - share) * symmetric + share * free


def _weights_for_signs(sample: _Sample, likelihood: Floats, places: Floats, sd: Floats) -> Floats:
    """Effects too small to tell from zero count as zero, and a few clear ones are discounted.

    A unit would otherwise vouch for itself: where two effects stand out, it is half the evidence
    that there are any.
    """
    pseudo = _pseudo_units(sample, places, *constants.MIXTURE_SIGN_UNITS)
    visible = np.hypot(places, sd) > constants.LEAST_VISIBLE_EFFECT
    weights = _weights_among(visible, sample, likelihood, pseudo)
    clear = sample.counts @ (1 - chances(weights, likelihood)[0]) ** 2 + 1e-3
    weights[1:] *= clear / (clear + constants.DISCOUNTED_EFFECTS)
    return weights / weights.sum()
