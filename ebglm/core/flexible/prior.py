"""The mixture prior: a mass at zero, and normals of many widths about a centre and beside it.

The components are fixed by the data's range, so that only their weights are fitted. As in ashr
(Stephens 2017, Biostatistics 18, 275-294) the widths rise geometrically and pseudo-units favour
zero. Here the centre follows the regression, and the prior need not be symmetric or have one peak.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from ebglm.arrays import Bools, Floats
from ebglm.core import constants
from ebglm.core.flexible.base import ErrorLaw, FlexiblePrior, NormalStage
from ebglm.core.flexible.components import Update, chances, update
from ebglm.core.flexible.units import Dictionary, MixtureUnits
from ebglm.core.flexible.weights import fit_weights, representatives
from ebglm.storage import stored

NARROWEST = 0.15  # widths are in units of a precise unit's standard error
MOST_WIDTHS = 20
PLACES = np.array([-4.5, -3, -1.5, 1.5, 3, 4.5])  # of the off-centre components, in their widths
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

    @classmethod
    def fit(cls, stage: NormalStage) -> Self:
        sample = _Sample.of(stage)
        widths = _widths(sample)
        shift, stretch, precision = _find_centre(sample, widths, stage.coefficients > 0)
        centre = shift + stretch * sample.fitted
        places, sd = _components(widths, sample.observed - centre, sample.reach)
        likelihood, normal = sample.likelihoods(centre + places[:, None], sd)

        estimates = _weights_for_estimates(sample, likelihood, places)
        pseudo = _pseudo_units(sample, places, *constants.MIXTURE_INTERVAL_UNITS)
        intervals = fit_weights(likelihood, sample.counts, pseudo, estimates)
        signs = _weights_for_signs(sample, likelihood, places, sd)
        gain = sample.counts @ (np.log(estimates @ likelihood) - np.log(normal + 1e-300))

        # The centre is less sure than the regression by the ratio of their precisions. That counts
        # twice: fitting it narrows the residuals, and its own error remains.
        ratio = np.sum(sample.unit**2 / stage.total) / precision
        doubt = min(2 * ratio, len(stage.total) / max(stage.coefficients, 1))
        dictionary = Dictionary(sample.unit, stretch, shift + places, sd, float(doubt))
        return cls(dictionary, estimates, intervals, signs, float(gain))

    def units(self, stage: NormalStage, share: float = 1.0) -> MixtureUnits:
        weights = np.array([self.estimates, self.intervals, self.signs])
        return MixtureUnits(stage, self.dictionary, weights, share)

    def density(self, values: Floats, fitted: Floats) -> Floats:
        parts = self.dictionary
        about = (values - parts.stretch * fitted[:, None])[..., None] / parts.unit
        scores = np.minimum(np.abs(about - parts.places) / parts.sd, 37)
        return (
            np.exp(-(scores**2) / 2)
            @ (self.estimates[1:] / parts.sd)
            / (parts.unit * np.sqrt(2 * np.pi))
        )


@dataclass(frozen=True)
class _Sample:
    """The units that the prior is fitted to, measured in ``unit``, and how many each counts for.

    ``noise`` is the factor by which thinning them raises the noise in the likelihood's slope.
    """

    observed: Floats
    fitted: Floats
    errors: ErrorLaw
    counts: Floats
    tau2: float
    unit: float
    noise: float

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
            stage.tau2 / unit**2,
            unit,
            float(np.sqrt(runs.mean())),
        )

    @property
    def reach(self) -> float:
        """The width past which a component barely shrinks even the noisy units."""
        return 3 * float(np.sqrt(np.quantile(self.errors.variance, 0.9)))

    def under(self, means: Floats, sd: Floats) -> Update:
        """The mass at zero, and then components with these means (J x n) and widths."""
        means = np.vstack([np.zeros(len(self.observed)), means])
        return update(self.observed, means, np.append(0, sd**2)[:, None], self.errors)

    def likelihoods(self, means: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """Those of the same, and on their scale that of the normal prior."""
        both = self.under(np.vstack([means, self.fitted]), np.append(sd, np.sqrt(self.tau2)))
        return both.likelihood[:-1], both.likelihood[-1]


def _widths(sample: _Sample) -> Floats:
    """From well below a standard error to past the largest effect, closest where they matter."""
    excess = (sample.observed - sample.fitted) ** 2 - sample.errors.variance
    widest = 2 * np.sqrt(max(excess.max(), 4))
    turn = min(sample.reach, widest)
    close = _geometric(2 * NARROWEST, turn, np.sqrt(2))
    return np.concatenate([[NARROWEST], close, _geometric(turn, widest, 2.5)[1:]])


def _geometric(low: float, high: float, ratio: float) -> Floats:
    steps = np.ceil(np.log(high / low) / np.log(ratio))
    return np.geomspace(low, high, min(int(steps) + 1, MOST_WIDTHS))


def _find_centre(sample: _Sample, widths: Floats, free: bool) -> tuple[float, float, float]:
    """The shift and the stretch of the regression that centre a symmetric mixture, by EM.

    Outliers and exact zeros draw the regression away from the other effects, and get no weight
    here. Also returns the sum of the weights. Without coefficients the centre stays at zero.
    """
    middle, spread = sample.fitted.mean(), sample.fitted.std()
    slope = (sample.fitted - middle) / (spread if spread > 1e-6 else np.inf)
    design, moves = np.array([np.ones(len(slope)), slope]), np.zeros(2)
    pseudo, weights = np.append(1.0, np.full(len(widths), 1 / len(widths))), None
    for _ in range(CENTRING_ROUNDS if free else 1):
        centre = sample.fitted + moves @ design
        found = sample.under(np.tile(centre, (len(widths), 1)), widths)
        weights = fit_weights(found.likelihood, sample.counts, pseudo, weights)
        each = chances(weights, found.likelihood) * found.precision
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
