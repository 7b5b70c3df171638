"""Counts in several rows a unit, and counts that vary more than their family allows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ebglm import EBGLM, EBPearson
from tests.pearson.to_save import bursts

SIZES = {"poisson": {"exposure": "n"}, "binomial": {"trials": "n"}}


def model(rows, family="poisson", formula="y ~ 1", **options):
    return EBPearson.from_formula(formula, rows, family, **SIZES[family], **options)


@pytest.mark.parametrize("family", SIZES)
def test_a_known_ratio_divides_events_and_sizes(family):
    totals = bursts(family).groupby("g")[["y", "n"]].sum()
    plain = model(totals, family).fit("conjugate")
    tripled = model(3 * totals, family).fit("conjugate", dispersion=3)
    assert_allclose(tripled.shrunken(), plain.shrunken(), rtol=1e-4)
    assert_allclose(tripled.shrunken(data=3 * totals[:4]), plain.shrunken(data=totals[:4]), 1e-4)
    assert_allclose(tripled.fitted_frequencies(), plain.fitted_frequencies(), atol=0.01)


@pytest.mark.parametrize("family", SIZES)
def test_rows_without_dispersion_are_their_totals(family):
    rows = bursts(family)
    totals = model(rows.groupby("g").sum(), family).fit("conjugate")
    res = model(rows[::-1], family, groups="g").fit("conjugate", dispersion=False)
    pd.testing.assert_frame_equal(res.shrunken(), totals.shrunken())
    pd.testing.assert_series_equal(
        res.posterior_probability(0.2), totals.posterior_probability(0.2)
    )
    assert res.aic == pytest.approx(totals.aic)


@pytest.mark.parametrize("family", SIZES)
def test_the_default_covers_rates_that_wander(family):
    rows = bursts(family, units=400)
    truth, made = rows.groupby("g")["rate"].first(), model(rows, family, groups="g")
    tables = [made.fit("conjugate", dispersion=way).shrunken() for way in ("auto", False)]
    default, trusting = (truth.between(t["lower"], t["upper"]).mean() for t in tables)
    assert 0.92 < default < 0.985
    assert trusting < 0.8


def test_the_dispersion_is_that_of_the_regression_however_the_groups_are_given():
    rows = bursts("poisson")
    theirs = EBGLM.from_formula("y ~ 1 + (1 | g)", rows, family="poisson", exposure="n").fit()
    res = model(rows, formula="y ~ 1 + (1 | g)").fit("conjugate")
    assert res._fit.dispersion == theirs._fit.dispersion
    assert "quasi-likelihood" in str(res.summary())
    arrays = EBPearson(rows["y"], exposure=rows["n"], groups=rows["g"]).fit("conjugate")
    pd.testing.assert_frame_equal(arrays.shrunken(), res.shrunken())


@pytest.mark.parametrize("how", [{"groups": "g"}, {"formula": "y ~ (1 | g)"}])
def test_new_rows_of_a_known_unit_join_its_old_ones(how):
    rows = bursts("poisson")
    res = model(rows, **how).fit("conjugate")
    one, own = res.shrunken(interval="plugin", data=rows[:1]), res.shrunken(interval="plugin")
    assert_allclose(one, own[:1])
    res.remove_data()
    assert_allclose(res.shrunken(interval="plugin", data=rows), own)


def test_single_trials_show_no_dispersion():
    rows = bursts("binomial", rows=8).assign(y=lambda d: d["y"] % 2, n=1)
    totals = model(rows.groupby("g").sum(), "binomial").fit("conjugate")
    res = model(rows, "binomial", groups="g").fit("conjugate", dispersion=True)
    assert_allclose(res.shrunken(), totals.shrunken())


def test_refusals():
    rows = bursts("binomial")
    with pytest.raises(ValueError, match="several rows a unit"):
        model(rows).fit(dispersion=True)
    with pytest.raises(ValueError, match="ratio of at least 1"):
        model(rows).fit(dispersion=0.5)
    with pytest.raises(ValueError, match="is for counts"):
        EBPearson(rows["y"], "normal", se=1).fit(dispersion=2)
    with pytest.raises(ValueError, match="Groups are for"):
        EBPearson(rows["y"], "normal", se=1, groups=rows["g"])
    with pytest.raises(ValueError, match="one grouping"):
        model(rows, formula="y ~ (1 | g)", groups="g")
    with pytest.raises(ValueError, match="no covariates"):
        model(rows, formula="y ~ (n | g)")
    with pytest.raises(ValueError, match="after division by the dispersion"):
        model(rows, "binomial", groups="g").fit("moments", dispersion=1000)


@pytest.mark.parametrize("family", SIZES)
def test_conjugate_updates_take_fractions_of_an_event(family):
    totals = bursts(family).groupby("g").sum()
    res = model(totals, family).fit("conjugate", dispersion=7.3)
    strength = 1 / res.prior.scale if family == "poisson" else sum(res.prior.shapes)
    by_hand = (res.prior.shapes[0] + totals["y"] / 7.3) / (strength + totals["n"] / 7.3)
    assert_allclose(res.shrunken(interval="plugin")["estimate"], by_hand)


def test_expected_frequencies_follow_those_of_overdispersed_rows():
    rng, g = np.random.default_rng(0), np.arange(300).repeat(4)
    rates = rng.gamma(2, 4, 300)[g] * rng.gamma(3, 1 / 3, len(g))
    rows = pd.DataFrame({"g": g, "n": 1.0, "y": rng.poisson(rates)})
    table = model(rows, groups="g").fit("conjugate").fitted_frequencies().cumsum() / 300
    assert (table["conjugate"] - table["observed"]).abs().max() < 0.06


@pytest.mark.parametrize("kind", [EBGLM, EBPearson])
def test_single_trials_refuse_a_given_dispersion(kind):
    rows = pd.DataFrame({"g": np.arange(200) % 20, "y": np.arange(200) % 3 == 0, "n": 1})
    single = kind.from_formula("y ~ (1 | g)", rows.astype(int), family="binomial", trials="n")
    with pytest.raises(ValueError, match="cannot apply to single trials"):
        single.fit(dispersion=2)
