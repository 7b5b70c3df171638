"""Simulated data for each structure of random terms, with the truth behind every interval.

Each structure takes a generator, the number of top-level groups, two standard deviations and a
`Setting`, and returns a `Sample`. The true coefficients are all zero.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

import ebglm

Normal, Variance = ebglm.EBNormalRegression, ebglm.EBVarianceWLS


class Setting(NamedTuple):
    """The choices that the grids do not share."""

    sizes: tuple  # the range of the groups' sizes
    variances: tuple  # the range of the known sampling variances
    prior_df: float  # of the residual variances
    correlation: float  # between two effects of a group
    shape: str = "normal"  # of the effects, and of the residual errors


class Term(NamedTuple):
    """Effects ``root @ u`` for standardised u, which enter the rows by ``design``."""

    keys: list  # (group, term), as the results name them
    design: np.ndarray
    root: np.ndarray


class Sample(NamedTuple):
    """A model, and what made its data: the terms, their standardised effects, the errors' root."""

    model: object
    terms: list
    effects: np.ndarray
    errors: np.ndarray


def standardised(rng, size, shape):
    if shape == "skewed":
        return rng.exponential(size=size) - 1
    if shape == "heavy-tailed":
        return rng.standard_t(3, size) / np.sqrt(3)
    return rng.normal(size=size)


def level(group, codes, sd, between=None):
    """Intercepts, which are independent unless their correlations are given."""
    eye = np.eye(codes.max() + 1)
    root = eye if between is None else np.linalg.cholesky(between)
    return Term([(group, "Intercept")], eye[codes], sd * root)


def pair(codes, columns, sds, rho):
    """Two correlated effects for each group, on two named columns."""
    eye, root = np.eye(codes.max() + 1), np.diag(sds) @ np.linalg.cholesky([[1, rho], [rho, 1]])
    design = np.hstack([eye[codes] * values[:, None] for values in columns.values()])
    return Term([("g", name) for name in columns], design, np.kron(root, eye))


def labels(rng, k, sizes, least=1):
    """Groups of unequal sizes; the first two are the largest, so that every level shows."""
    counts = np.maximum(rng.integers(sizes[0], sizes[1] + 1, k), least)
    counts[:2] = sizes[1]
    return np.arange(k).repeat(counts)


def draw(rng, terms, setting):
    """The standardised effects, and the rows' true values."""
    parts = [standardised(rng, len(term.root), setting.shape) for term in terms]
    rows = sum(term.design @ (term.root @ own) for term, own in zip(terms, parts, strict=True))
    return np.concatenate(parts), rows


def review(rng, formula, data, terms, setting, rho=0.0, **options):
    """Estimates with known variances, whose errors have the correlation rho within a study."""
    data = pd.DataFrame(data).assign(v=rng.uniform(*setting.variances, len(data["g"])))
    known, errors = {"variance": "v"}, np.sqrt(data["v"].to_numpy())
    noise = errors * rng.normal(size=len(data))
    if rho:
        matrix = ebglm.sampling_covariance(data, groups="g", variance="v", correlation=rho)
        known, errors = {"covariance": matrix}, linalg.cholesky(matrix.to_frame(), lower=True)
        noise = errors @ rng.normal(size=len(data))
    effects, rows = draw(rng, terms, setting)
    model = Normal.from_formula(formula, data.assign(y=rows + noise), **known, **options)
    return Sample(model, terms, effects, errors)


def raw_rows(rng, formula, data, terms, setting):
    """Rows with a residual variance for each group."""
    df, g = setting.prior_df, data["g"]
    errors = np.ones(len(g)) if np.isinf(df) else np.sqrt(df / rng.chisquare(df, g.max() + 1))[g]
    effects, rows = draw(rng, terms, setting)
    y = rows + errors * standardised(rng, len(g), setting.shape)
    return Sample(Variance.from_formula(formula, data | {"y": y}), terms, effects, errors)


def two_levels(g, sds, between=None):
    return [level("g", g, sds[0], between), level("tau2", np.arange(len(g)), sds[1])]


def three_levels(rng, k, sds, setting):
    """With one moderator that varies within studies, and one that does not."""
    g = labels(rng, k, setting.sizes)
    data = {"g": g, "x": rng.normal(size=len(g)), "z": rng.normal(size=k)[g]}
    return review(rng, "y ~ x + z + (1 | g)", data, two_levels(g, sds), setting)


def correlated_errors(rng, k, sds, setting):
    g = labels(rng, k, setting.sizes)
    return review(rng, "y ~ 1 + (1 | g)", {"g": g}, two_levels(g, sds), setting, 0.6)


def two_outcomes(rng, k, sds, setting):
    """A fifth of the studies past the fourth lack their second outcome."""
    g, second = np.arange(k).repeat(2), np.tile([False, True], k)
    kept = ~second | (g < 4) | (g % 5 > 0)
    g, second = g[kept], second[kept]
    terms = [pair(g, {"o[a]": ~second, "o[b]": second}, sds, setting.correlation)]
    data = {"g": g, "o": np.where(second, "b", "a")}
    return review(rng, "y ~ 0 + o + (0 + o | g)", data, terms, setting, 0.4)


def correlated_areas(rng, k, sds, setting):
    """Areas on a line, whose correlation falls with distance."""
    g, places = labels(rng, k, setting.sizes), np.arange(k) + rng.uniform(-0.45, 0.45, k)
    near = np.exp(-np.abs(places - places[:, None]) / 2)
    terms, known = two_levels(g, sds, near), {"g": pd.DataFrame(near)}
    return review(rng, "y ~ 1 + (1 | g)", {"g": g}, terms, setting, correlation=known)


def slopes(rng, k, sds, setting):
    g = labels(rng, k, setting.sizes, least=3)
    x = (np.arange(len(g)) - np.searchsorted(g, g)) / 3
    terms = [pair(g, {"Intercept": np.ones(len(g)), "x": x}, sds, setting.correlation)]
    return raw_rows(rng, "y ~ x + (x | g)", {"g": g, "x": x}, terms, setting)


def nested(rng, k, sds, setting):
    owner = labels(rng, k, (1, 4))
    h = labels(rng, len(owner), setting.sizes, least=2)
    data = {"g": owner[h], "h": h, "x": rng.normal(size=len(h))}
    terms = [level("g", owner[h], sds[0]), level("g:h", h, sds[1])]
    return raw_rows(rng, "y ~ x + (1 | g/h)", data, terms, setting)


def crossed(rng, k, sds, setting):
    """Each subject rates some of 12 items, and the first rates all."""
    g, item = np.nonzero(rng.random((k, 12)) < np.r_[1, np.full(k - 1, 0.5)][:, None])
    g, item = np.r_[g, 0:k], np.r_[item, rng.integers(12, size=k)]
    terms = [level("g", g, sds[0]), level("item", item, sds[1])]
    return raw_rows(rng, "y ~ 1 + (1 | g) + (1 | item)", {"g": g, "item": item}, terms, setting)


STRUCTURES = {
    "three levels": three_levels,
    "correlated errors": correlated_errors,
    "two outcomes": two_outcomes,
    "correlated areas": correlated_areas,
    "slopes": slopes,
    "nested": nested,
    "crossed": crossed,
}


class Truth:
    """The true coefficients and standardised effects, as a mean and a root of their covariance.

    If all is normal, these are given the data and the true variances, by Henderson's equations in
    dense form. An interval's chance of holding the truth then has the same mean as its hit or miss,
    since the interval moves with any shift of the coefficients, and it has far less noise.
    """

    def __init__(self, sample, is_normal):
        exog, terms = sample.model.exog, sample.terms
        p, root = exog.shape[1], linalg.block_diag(*(term.root for term in terms))
        self.rows = np.hstack([exog, *(term.design @ term.root for term in terms)])
        self.coefficients = np.eye(p, p + len(root))
        keys = [key for term in terms for key in term.keys]
        sizes = [len(term.root) // len(term.keys) for term in terms for _ in term.keys]
        effects = np.split(np.pad(root, ((0, 0), (p, 0))), np.cumsum(sizes)[:-1])
        self.deviations = dict(zip(keys, effects, strict=True))
        self.mean, self._lower = np.r_[np.zeros(p), sample.effects], None
        if is_normal:
            both, errors = np.column_stack([self.rows, sample.model.endog]), sample.errors
            if errors.ndim == 1:
                both /= errors[:, None]
            else:
                both = linalg.solve_triangular(errors, both, lower=True)
            gram = both.T @ both
            prior = np.diag(np.arange(len(self.mean)) >= p)
            self._lower = linalg.cholesky(gram[:-1, :-1] + prior, lower=True)
            self.mean = linalg.cho_solve((self._lower, True), gram[:-1, -1])

    def of(self, combinations):
        """The mean and the standard deviation of each of some linear combinations."""
        mean = combinations @ self.mean
        if self._lower is None:
            return mean, np.zeros(len(mean))
        whitened = linalg.solve_triangular(self._lower, combinations.T, lower=True)
        return mean, np.linalg.norm(whitened, axis=0)
