"""The curve with the sample's four moments, and what stands in when there is none."""

import dataclasses

import numpy as np

from ebglm.exceptions import warn
from ebglm.pearson.curves import Range, snap
from ebglm.pearson.prior import PearsonPrior, make_prior, point_mass
from ebglm.pearson.sample import Sample

MOST_REMOVED = 0.05

FALLBACKS = {
    "no-spread": "The data vary no more than sampling explains, so the prior is a point mass "
    "and plug-in intervals have no width.",
    "impossible-moments": "No distribution has the four estimated moments, so the prior matches "
    "the mean and variance only.",
    "truncated": "The curve with the four estimated moments leaves the parameter's range, so it "
    "is truncated and its moments no longer match.",
    "outside-range": f"Over {MOST_REMOVED:.0%} of the curve with the four estimated moments lies "
    "outside the parameter's range, so the prior matches the mean and variance only.",
    "impossible-observation": "An observation is impossible under the prior that the moments "
    "give, so a gamma prior stands in.",
}


def estimate_moments(sample: Sample) -> tuple[float, float, float, float]:
    """The prior's mean, variance, skewness and kurtosis; the last two are NaN without spread."""
    sample, shift, unit = sample.standardised()
    powers = sample.kernel.powers(sample.y, sample.w)
    m1, m2, m3, m4 = (float(np.average(power, weights=sample.count)) for power in powers)
    variance = m2 - m1**2
    if variance <= 1e-15 * m1**2:
        return shift + unit * m1, 0.0, np.nan, np.nan
    third = m3 - 3 * m1 * m2 + 2 * m1**3
    fourth = m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4
    return shift + unit * m1, unit**2 * variance, third / variance**1.5, fourth / variance**2


def _two_moments(mean: float, variance: float, limits: Range) -> PearsonPrior:
    if np.isinf(limits[0]):
        return make_prior("normal", (), mean, np.sqrt(variance))
    if np.isinf(limits[1]):
        return make_prior("III", mean**2 / variance, 0, variance / mean)
    total = mean * (1 - mean) / variance - 1
    if total <= 1e-12:
        raise ValueError(
            f"No curve on (0, 1) has mean {mean:.4g} and variance {variance:.4g}, as the moments "
            'ask. Use method="ml".'
        )
    return make_prior("I", (mean * total, (1 - mean) * total), 0, 1)


def _choose(
    sample: Sample, moments: tuple[float, float, float, float]
) -> tuple[PearsonPrior, str | None]:
    mean, variance, skewness, kurtosis = moments
    limits, needed = sample.kernel.limits, sample.kernel.least(sample.y).max()
    if variance <= 0:  # a uniform's upper end cannot lie below an observation
        return point_mass(max(mean, needed)), "no-spread"
    if kurtosis <= skewness**2 + 1 + 1e-12:
        return _two_moments(mean, variance, limits), "impossible-moments"
    prior, fallback = PearsonPrior.from_moments(*moments), None
    cut = dataclasses.replace(prior, limits=limits)
    low, high = snap(np.array(prior.support()), np.array(mean), limits)
    if low < limits[0] or high > limits[1]:
        if cut.mass_removed > MOST_REMOVED:
            return _two_moments(mean, variance, limits), "outside-range"
        prior, fallback = cut, "truncated"
    if high <= needed:
        return _two_moments(mean, variance, limits), "impossible-observation"
    return prior, fallback


def fit_moments(sample: Sample, strict: bool) -> tuple[PearsonPrior, str | None]:
    """The prior, and the name of the fallback that gave it if the four moments did not."""
    moments = estimate_moments(sample)
    prior, fallback = _choose(sample, moments)
    if fallback and strict:
        cause = FALLBACKS[fallback].partition(", so ")[0]
        raise ValueError(f'{cause}. Use method="ml", or strict=False for a fallback.')
    if fallback:
        removed = f" It loses {prior.mass_removed:.2g} of its mass." * (fallback == "truncated")
        warn(FALLBACKS[fallback] + removed)
    if fallback in (None, "truncated"):
        _, _, skewness, kurtosis = moments
        if 8 * kurtosis - 15 * skewness**2 - 36 >= 0:
            warn("The fitted curve has no eighth moment, so its estimated kurtosis is unreliable.")
    return prior, fallback
