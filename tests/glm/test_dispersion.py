"""Counts that vary within their units more than the family allows."""

import numpy as np
import pandas as pd
import pytest

from tests.glm.brute import model
from tests.study.glm import dispersed


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("noise", ["clumps", "wandering"])
def test_the_default_covers_the_units_where_the_family_does_not(family, noise):
    found = dispersed(np.random.default_rng(0), family, noise, 600, 5, 60)
    assert found["Units"] == pytest.approx(0.95, abs=0.025)
    assert found["Trusting: units"] < 0.85


def visits(rng, shape=np.inf):
    unit = np.arange(400).repeat(6)
    means = rng.lognormal(2, 0.7, 400)[unit]
    noise = 1 if np.isinf(shape) else rng.gamma(shape, 1 / shape, len(unit))
    return pd.DataFrame({"g": unit, "n": 1, "y": rng.poisson(means * noise)})


def test_negative_binomial_rows_leave_the_units_variance_as_it_is():
    res = model("y ~ 1 + (1 | g)", visits(np.random.default_rng(1), shape=3), "Log").fit()
    assert res._fit.dispersion.excess == pytest.approx(1 / 3, abs=0.05)
    assert res.tau2 == pytest.approx(0.49, abs=0.08)
    assert "dispersion=False" in str(res.summary())


def test_poisson_rows_are_mostly_left_alone():
    rng = np.random.default_rng(2)
    fits = [model("y ~ 1 + (1 | g)", visits(rng), "Log").fit(tau2=0.5) for _ in range(20)]
    ratios = [res.heterogeneity()["dispersion"] for res in fits]
    assert np.mean(ratios) == pytest.approx(1, abs=0.02)  # three standard errors
    trusting = [res.model.fit(tau2=0.5, dispersion=False).shrunken()["std_err"] for res in fits]
    widening = [
        np.mean(res.shrunken()["std_err"] / plain)
        for res, plain in zip(fits, trusting, strict=True)
    ]
    assert np.median(widening) == 1
    assert np.mean(widening) < 1.01


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | region)"])
def test_a_units_own_limits_allow_for_clumps(terms):
    rng, unit = np.random.default_rng(0), np.arange(400).repeat(6)
    rates = rng.lognormal(3, 0.4, 400)
    data = pd.DataFrame({"g": unit, "region": unit // 10, "n": 1})
    data["y"] = rng.poisson(rng.gamma(rates[unit] / 4, 4))
    own = model(f"y ~ 1 + {terms}", data, "Log").fit().unshrunken()
    assert np.mean((own["lower"] < rates) & (rates < own["upper"])) == pytest.approx(0.95, abs=0.03)
    assert own["std_err"].mean() == pytest.approx(np.std(own["estimate"] - rates), rel=0.15)


@pytest.mark.parametrize("link, terms", [("Probit", "(1 | g)"), ("CLogLog", "(urgent | g)")])
def test_a_units_rate_weights_its_rows_by_their_trials_under_dispersion(link, terms):
    rng, unit, urgent = np.random.default_rng(0), np.arange(30).repeat(6), np.tile([0, 1], 90)
    data = pd.DataFrame({"g": unit, "urgent": urgent, "n": np.where(urgent, 20, 500)})
    odds = np.exp(rng.normal(-3 + 2 * urgent + rng.normal(0, 0.3, 30)[unit], 0.4))
    data["y"] = rng.binomial(data["n"], odds / (1 + odds))
    table = model(f"y ~ urgent + {terms}", data, link).fit().shrunken().mean()
    assert table["estimate"] == pytest.approx(table["observed"], rel=0.02)
    assert table["fitted"] == pytest.approx(table["observed"], rel=0.02)


def test_a_unit_that_alone_sets_a_coefficient_keeps_its_posterior_about_its_own_rate():
    data = {"g": [0, 0, 1, 1, 2, 2, 3, 3], "f": list("aabbbbbb"), "n": [4, 2, 9, 10, 9, 10, 9, 8]}
    res = model(
        "y ~ f + (1 | g)", pd.DataFrame(data | {"y": [2, 0, 0, 1, 3, 0, 0, 0]}), "Log"
    ).fit()
    assert 0.1 < res.posterior().probability_above(2 / 6).loc[0] < 0.9
