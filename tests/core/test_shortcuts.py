"""The routes for a large factor and for deletions among many units, against plain fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ebglm import EBNormalRegression, EBVarianceWLS
from ebglm.core.gaussian import factor, sums


def units(k, levels):
    rng = np.random.default_rng(k)
    variance, x = rng.lognormal(-1, 2, k), rng.normal(size=k)
    y = rng.normal(0.5 * x, np.sqrt(0.3 + variance))
    return pd.DataFrame({"y": y, "v": variance, "x": x, "g": np.arange(k) % levels})


def fit(formula, data):
    return EBNormalRegression.from_formula(formula, data, variance="v").fit("reml", prior="normal")


@pytest.mark.parametrize("terms", ["C(g)", "0 + C(g) + I(x + 1e4)", "C(g):x + C(g % 3)"])
def test_a_factor_taken_level_by_level_gives_the_dense_fit(terms, monkeypatch):
    data = units(170, 70)
    data.loc[3, ["y", "v"]] = 30.0, 1e-10

    def answers(route):
        res = fit(f"y ~ {terms}", data)
        assert type(res._analysis.sums) is route
        tables = res.summary_frame(), res.shrunken(), res.get_prediction(data[:5]).summary_frame()
        return res.summary().notes, [res.llf, res.heterogeneity(), *tables]

    notes, found = answers(factor.FactorSums)
    monkeypatch.setattr(factor, "FEWEST_LEVELS", np.inf)
    expected_notes, expected = answers(sums.Sums)
    assert notes == expected_notes
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("terms", ["C(f)", "x + C(f)"])
def test_levels_from_the_groups_means_give_the_fit_of_the_rows(terms):
    data = units(600, 200).assign(f=lambda d: d["g"] % 70)
    means, rows = (
        EBVarianceWLS.from_formula(f"y ~ {terms} + (1 | g)", data, groups=groups).fit(
            prior_df=np.inf
        )
        for groups in ("g", "f")
    )
    assert means._likelihood.system.means and not rows._likelihood.system.means
    assert_allclose([means.llf, *means.params], [rows.llf, *rows.params], rtol=1e-6)
    assert_allclose(means.summary_frame(), rows.summary_frame(), rtol=1e-5)
    assert_allclose(means.shrunken(), rows.shrunken(), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("case", ["plain", "equal variances", "dominant units"])
def test_deletions_among_many_units_equal_refits(case):
    data = units(900, 3).assign(lone=lambda d: 1.0 * (d.index == 0))
    if case == "equal variances":
        data["v"] = 0.1
    if case == "dominant units":
        data.loc[1, "y"], data.loc[2, "v"], data.loc[3, "x"] = 1e7, 1e-8, 300.0
    found = fit("y ~ x + lone", data).get_influence()
    assert found.tau2_not_obsi.isna().tolist() == [True] + [False] * 899
    for unit in (1, 2, 3, 4, 500):
        refit = fit("y ~ x + lone", data.drop(unit))
        assert_allclose(found.tau2_not_obsi[unit], refit.tau2, rtol=1e-7)
        assert_allclose(found.params_not_obsi.loc[unit], refit.params, rtol=1e-7)
        assert_allclose(found.q_not_obsi[unit], refit.heterogeneity()["q"], rtol=1e-7)
