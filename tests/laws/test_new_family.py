"""A new family of counts is one short class and an entry in a table, and gets every result."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import ebglm
from ebglm.core.exact.family import CountFamily, logistic_loglike
from ebglm.glm.families import FAMILIES


class PascalFamily(CountFamily):
    """The events in ``exposure`` spells, each of which has a geometric count with mean exp(eta)."""

    name, links, size_name, rate_name, most = "pascal", ("log",), "exposure", "rate", np.inf

    def loglike(self, events, size, eta, derivatives):
        return logistic_loglike(events, events + size, eta, derivatives)

    def constant(self, events, size):
        return special.gammaln(events + size) - special.gammaln(size) - special.gammaln(events + 1)

    def mean(self, eta):
        return np.exp(np.minimum(eta, 200))

    def to_link(self, rate):
        return np.log(rate)

    def variance(self, rate):
        return rate * (1 + rate)

    def own_limits(self, events, size, alpha):
        lower = np.where(events > 0, special.betaincinv(events, size, alpha / 2), 0)
        upper = special.betaincinv(events + 1, size, 1 - alpha / 2)
        return lower / (1 - lower), upper / (1 - upper)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "pascal", PascalFamily)


def spells(k=15):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(k).repeat(4), "x": rng.normal(size=4 * k)})
    data["n"] = rng.integers(3, 12, 4 * k)
    rate = np.exp(0.5 * data["x"] + rng.normal(0, 0.7, k)[data["g"]])
    return data.assign(y=rng.negative_binomial(data["n"], 1 / (1 + rate)))


DATA, GRID = spells(), np.linspace(-5, 5, 201)
both_levels = pytest.mark.parametrize("terms", ["x", "x + (1 | g)"])


@cache
def fitted(terms, cov_type="corrected", offset=None):
    options = {"family": "pascal", "exposure": "n", "offset": offset}
    return ebglm.EBGLM.from_formula(f"y ~ {terms}", DATA, **options).fit(cov_type=cov_type)


def joint(terms, theta):
    """Each unit's chance of its counts and of each effect on the grid, by SciPy's own law."""
    y, n, x = DATA[["y", "n", "x"]].to_numpy().T[:, :, None]
    rows = stats.nbinom.logpmf(y, n, special.expit(-theta[0] - theta[1] * x - GRID))
    units = rows if terms == "x" else rows.reshape(-1, 4, len(GRID)).sum(axis=1)
    return np.exp(units) * stats.norm.pdf(GRID, 0, theta[2]) * (GRID[1] - GRID[0])


@both_levels
def test_the_fit_is_the_maximum_of_the_integrated_likelihood(terms):
    res = fitted(terms, "plugin")
    theta = np.r_[res.params, np.sqrt(res.tau2)]

    def loglike(theta):
        return np.log(joint(terms, theta).sum(axis=1)).sum()

    assert res.llf == pytest.approx(loglike(theta), abs=1e-5)
    assert_allclose(approx_fprime(theta, loglike, centered=True), 0, atol=1e-3)
    inverse = np.linalg.inv(-approx_hess(theta, loglike, 1e-3))
    assert_allclose(res.bse, np.sqrt(inverse.diagonal()[:2]), rtol=1e-3)
    chances = joint(terms, theta)
    chances /= chances.sum(axis=1, keepdims=True)
    table = res.deviations(interval="plugin")
    assert_allclose(table["estimate"], chances @ GRID, atol=1e-4)
    assert_allclose(table["std_err"] ** 2, chances @ GRID**2 - (chances @ GRID) ** 2, atol=1e-4)


@both_levels
def test_the_default_fit_gives_every_result(terms):
    res = fitted(terms)
    assert "pascal" in str(res.summary()).lower()
    assert res.conf_int().loc["x", 0] < 0.5 < res.conf_int().loc["x", 1]
    units = res.variance_components().iloc[0]
    assert units["lower"] < 0.7**2 < units["upper"]
    for table, posterior in [
        (res.shrunken(), res.posterior()),
        (res.deviations(), res.posterior(deviations=True)),
    ]:
        assert table["estimate"].between(table["lower"], table["upper"]).all()
        assert_allclose(posterior.probability_above(table["upper"]), 0.025, atol=0.005)
    row = res.get_prediction(pd.DataFrame({"x": [1.0]})).summary_frame().iloc[0]
    assert row["mean"] == pytest.approx(np.exp(res.params.sum() + res.tau2 / 2), rel=1e-4)
    assert row["obs_ci_lower"] < row["mean_ci_lower"] < row["mean_ci_upper"] < row["obs_ci_upper"]


@both_levels
def test_a_constant_offset_moves_only_the_intercept(terms):
    moved, res = fitted(terms, "plugin", 1.0), fitted(terms, "plugin")
    assert_allclose([*moved.params, moved.llf], [*res.params - [1, 0], res.llf], atol=1e-5)
