"""Simulated data for each structure of random terms, with the truth behind every interval.

Each function takes a generator, the number of top-level groups, two standard deviations and a
`Setting`, and returns a `Sample`. The true coefficients are all zero.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

import ebglm

Normal, Variance = ebglm.EBNormalRegression, ebglm.EBVarianceWLS


class Setting(NamedTuple):
    """The range of the groups' sizes, and the other choices that the grids do not share."""

    sizes: tuple
    variances: tuple  # the range of the known sampling variances
    prior_df: float
    correlation: float  # between two effects of a group
    shape: str = "normal"  # of the effects


class Sample(NamedTuple):
    """A model and true values: by (group, term), of the groups' own slopes, and of the rows."""

    model: object
    deviations: dict
    slopes: object
    rows: object


def effects(rng, size, setting):
    """Standardised effects."""
    if setting.shape == "skewed":
        return rng.exponential(size=size) - 1
    if setting.shape == "heavy-tailed":
        return rng.standard_t(3, size) / np.sqrt(3)
    return rng.normal(size=size)


def pairs(rng, k, sds, setting):
    first, second = effects(rng, (2, k), setting)
    rho = setting.correlation
    return sds[0] * first, sds[1] * (rho * first + np.sqrt(1 - rho**2) * second)


def labels(rng, k, setting, least=1):
    """Groups of unequal sizes; the first two are the largest, so that every level shows."""
    sizes = np.maximum(rng.integers(setting.sizes[0], setting.sizes[1] + 1, k), least)
    sizes[:2] = setting.sizes[1]
    return np.arange(k).repeat(sizes)


def errors(rng, g, setting):
    """Residual errors, with a variance for each group."""
    df, k = setting.prior_df, g.max() + 1
    variances = np.ones(k) if np.isinf(df) else df / rng.chisquare(df, k)
    return np.sqrt(variances)[g] * rng.normal(size=len(g))


def review(rng, k, sds, setting, rho=0.0):
    g = labels(rng, k, setting)
    level, v = sds[0] * effects(rng, k, setting), rng.uniform(*setting.variances, len(g))
    truth = level[g] + sds[1] * effects(rng, len(g), setting)
    error = np.sqrt(rho) * rng.normal(size=k)[g] + np.sqrt(1 - rho) * rng.normal(size=len(g))
    data = pd.DataFrame({"g": g, "v": v, "y": truth + np.sqrt(v) * error})
    data = data.assign(x=rng.normal(size=len(g)), z=rng.normal(size=k)[g])
    if rho:
        matrix = ebglm.sampling_covariance(data, groups="g", variance="v", correlation=rho)
        model = Normal.from_formula("y ~ 1 + (1 | g)", data, covariance=matrix)
    else:
        model = Normal.from_formula("y ~ x + z + (1 | g)", data, variance="v")
    return Sample(model, {("g", "Intercept"): level}, None, truth)


def correlated_review(rng, k, sds, setting):
    return review(rng, k, sds, setting, rho=0.6)


def bivariate_review(rng, k, sds, setting):
    """A fifth of the studies past the fourth lack their second outcome."""
    g, second = np.arange(k).repeat(2), np.tile([False, True], k)
    own = np.column_stack(pairs(rng, k, sds, setting))
    v = rng.uniform(*setting.variances, 2 * k)
    error = np.sqrt(0.4) * rng.normal(size=k)[g] + np.sqrt(0.6) * rng.normal(size=2 * k)
    data = pd.DataFrame({"g": g, "o": np.where(second, "b", "a"), "v": v, "truth": own.ravel()})
    data = data.assign(y=data["truth"] + np.sqrt(v) * error)[~second | (g < 4) | (g % 5 > 0)]
    matrix = ebglm.sampling_covariance(data, groups="g", variance="v", correlation=0.4)
    model = Normal.from_formula("y ~ 0 + o + (0 + o | g)", data, covariance=matrix)
    deviations = {("g", "o[a]"): own[:, 0], ("g", "o[b]"): own[:, 1]}
    return Sample(model, deviations, None, data["truth"].to_numpy())


def spatial_review(rng, k, sds, setting):
    """Areas on a line, whose correlation falls with distance."""
    g, places = labels(rng, k, setting), rng.uniform(0, k, k)
    matrix = np.exp(-np.abs(places - places[:, None]) / 2)
    level = sds[0] * np.linalg.cholesky(matrix) @ effects(rng, k, setting)
    v = rng.uniform(*setting.variances, len(g))
    truth = level[g] + sds[1] * effects(rng, len(g), setting)
    data = pd.DataFrame({"g": g, "v": v, "y": rng.normal(truth, np.sqrt(v))})
    known = {"g": pd.DataFrame(matrix)}
    model = Normal.from_formula("y ~ 1 + (1 | g)", data, variance="v", correlation=known)
    return Sample(model, {("g", "Intercept"): level}, None, truth)


def growth(rng, k, sds, setting):
    g = labels(rng, k, setting, least=3)
    x = (np.arange(len(g)) - np.searchsorted(g, g)) / 3
    level, slope = pairs(rng, k, sds, setting)
    truth = level[g] + slope[g] * x
    data = pd.DataFrame({"g": g, "x": x, "y": truth + errors(rng, g, setting)})
    model = Variance.from_formula("y ~ x + (x | g)", data)
    return Sample(model, {("g", "Intercept"): level, ("g", "x"): slope}, slope, truth)


def nested(rng, k, sds, setting):
    owner = labels(rng, k, setting._replace(sizes=(1, 4)))
    inner = labels(rng, len(owner), setting, least=2)
    g = owner[inner]
    level, own = sds[0] * effects(rng, k, setting), sds[1] * effects(rng, len(owner), setting)
    truth = level[g] + own[inner]
    data = pd.DataFrame({"g": g, "h": inner, "y": truth + errors(rng, g, setting)})
    model = Variance.from_formula("y ~ x + (1 | g/h)", data.assign(x=rng.normal(size=len(g))))
    return Sample(model, {("g", "Intercept"): level, ("g:h", "Intercept"): own}, None, truth)


def crossed(rng, k, sds, setting):
    """Each subject rates some of 12 items, and the first rates all."""
    g, item = np.nonzero(rng.random((k, 12)) < np.r_[1, np.full(k - 1, 0.5)][:, None])
    g, item = np.r_[g, 0:k], np.r_[item, rng.integers(12, size=k)]
    level, own = sds[0] * effects(rng, k, setting), sds[1] * effects(rng, 12, setting)
    truth = level[g] + own[item]
    data = pd.DataFrame({"g": g, "item": item, "y": truth + errors(rng, g, setting)})
    model = Variance.from_formula("y ~ 1 + (1 | g) + (1 | item)", data)
    return Sample(model, {("g", "Intercept"): level, ("item", "Intercept"): own}, None, truth)


STRUCTURES = {
    "three levels": review,
    "correlated errors": correlated_review,
    "two outcomes": bivariate_review,
    "correlated areas": spatial_review,
    "slopes": growth,
    "nested": nested,
    "crossed": crossed,
}
