"""Weights that are blended with the pooled variance must not hide the spread between groups."""

import numpy as np
import pytest

import ebglm

GROUPS, ROWS, TAU2 = 3000, 4, 0.36


def by_rows(values):
    groups, ones = np.repeat(np.arange(GROUPS), ROWS), np.ones((values.size, 1))
    return ebglm.EBVarianceWLS(values.ravel(), ones, groups=groups).fit()


def by_means(values):
    variance = values.var(axis=1, ddof=1) / ROWS
    return ebglm.EBNormalRegression(values.mean(axis=1), variance=variance, nobs=ROWS).fit()


def in_two_stages(values):
    rows = {"y": values.ravel(), "g": np.repeat(np.arange(GROUPS), ROWS)}
    first = ebglm.group_coefficients("y ~ 1", rows, groups="g", term="Intercept")
    return ebglm.EBNormalRegression.from_formula("estimate ~ 1", first, se="se").fit()


def blended_sample():
    """The first sample, of symmetric errors, in which the guard acts by chance."""
    rng = np.random.default_rng(0)
    while True:
        levels, sd = rng.normal(0, TAU2**0.5, GROUPS), np.sqrt(3 / rng.chisquare(3, GROUPS))
        values = rng.normal(levels, sd, (ROWS, GROUPS)).T
        if by_rows(values).own_share < 1:
            return levels, values


@pytest.mark.parametrize("route", [by_rows, by_means, in_two_stages])
def test_tau2_and_the_units_limits_hold(route):
    levels, values = blended_sample()
    res = route(values)
    table = res.shrunken()
    assert res.tau2 == pytest.approx(TAU2, rel=0.2)
    assert np.mean((table["lower"] < levels) & (levels < table["upper"])) > 0.935
