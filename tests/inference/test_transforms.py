"""Transformed limits enclose their estimates, and only ratios and units apply to slopes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import ebglm
from ebglm.inference import make_table
from tests.frames import REGRESSIONS, fit, trial


@pytest.mark.parametrize(
    "transform",
    [lambda t: np.sin(t) ** 2, np.square, np.abs, np.cos, np.negative, lambda t: t**3 - t],
)
def test_limits_are_the_range_of_the_transform(transform):
    rng = np.random.default_rng(0)
    estimate, half = rng.normal(0, 1, 200), rng.uniform(0.01, 1, 200)
    estimate[:2] = 0, half[1] - 1e-3
    columns = {"estimate": estimate, "lower": estimate - half, "upper": estimate + half}
    table = make_table(columns, None, transform)
    dense = transform(np.linspace(columns["lower"], columns["upper"], 20_001))
    assert_allclose(table[["lower", "upper"]], np.c_[dense.min(0), dense.max(0)], atol=1e-4)
    assert table["estimate"].between(table["lower"], table["upper"]).all()


def test_proportions_on_the_arcsine_scale_have_a_lower_limit_of_zero():
    events, size = np.array([0, 0, 1, 0, 3, 0, 9, 0]), np.array([30, 45, 60, 25, 80, 50, 70, 40])
    res = ebglm.EBNormalRegression(np.arcsin(np.sqrt(events / size)), variance=0.25 / size).fit()
    plain = res.shrunken()
    counts = res.shrunken(transform=lambda t: size * np.sin(t) ** 2)  # a parameter for each row
    assert (plain["lower"] < 0).any()
    assert_allclose(counts["lower"], size * np.sin(plain["lower"].clip(0)) ** 2, atol=1e-9)


@pytest.mark.parametrize(
    "transform",
    [np.exp, np.expm1, lambda t: 10**t, lambda t: 100 * t, lambda t: 100 * (1 - np.exp(t))],
)
def test_ratios_and_units_apply_to_every_coefficient(transform):
    res = fit("normal", "y ~ x + arm", trial())
    assert_allclose(res.summary_frame(transform=transform)["estimate"], transform(res.params))


@pytest.mark.parametrize("kind", REGRESSIONS)
@pytest.mark.parametrize("transform", [special.expit, np.tanh, np.square, lambda t: 32 + 1.8 * t])
def test_other_transforms_leave_slopes_alone(kind, transform):
    res = fit(kind, "y ~ 0 + arm + x", trial())
    with pytest.warns(ebglm.EBWarning, match="not applied to term 'x'"):
        table = res.summary_frame(transform=transform)
    pd.testing.assert_series_equal(table.loc["x"], res.summary_frame().loc["x"])
    assert_allclose(table["estimate"][:3], transform(res.params[:3]))
    text = str(res.summary(transform=transform))
    assert "(arm[low])" in text
    assert "not applied to term 'x'" in text


def test_a_mean_takes_any_transform():
    res = fit("normal", "y ~ 1", trial())
    assert_allclose(res.summary_frame(transform=np.tanh)["estimate"], np.tanh(res.params))


def test_a_difference_between_units_refuses_a_transform_without_meaning():
    posterior = fit("normal", "y ~ 1", trial()).posterior()
    ratio = posterior.difference("r0", "r1", transform=np.exp)["estimate"]
    assert_allclose(np.log(ratio), posterior.difference("r0", "r1")["estimate"])
    with pytest.raises(ValueError, match="only a transform like exp"):
        posterior.difference("r0", "r1", transform=special.expit)
