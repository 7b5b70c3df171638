"""Units whose true rates go with their sizes, and sizes that go with chance alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import ebglm


def batters(k=400, slope=0.18, seed=0):
    rng = np.random.default_rng(seed)
    n = np.exp(rng.uniform(1.5, 6.4, k)).astype(int)
    level = slope * (np.log(n) - 4) + rng.normal(0, 0.1, k)
    rate = special.expit(level - 1.4)
    return pd.DataFrame({"n": n, "y": rng.binomial(n, rate), "rate": rate, "level": level})


def fit(data, formula="y ~ 1", **options):
    return ebglm.EBGLM.from_formula(formula, data, family="binomial", trials="n").fit(**options)


def hits(table, truth):
    return (table["lower"] <= truth) & (truth <= table["upper"])


def test_small_units_are_estimated_and_covered():
    data = batters()
    res, plugin, small = fit(data), fit(data, cov_type="plugin"), data["n"] <= 20
    table = res.shrunken()
    assert hits(plugin.shrunken(), data["rate"])[small].mean() < 0.3
    assert hits(table, data["rate"])[small].mean() > 0.9
    assert table["estimate"][small].mean() == pytest.approx(data["rate"][small].mean(), abs=0.02)
    assert hits(res.deviations(), data["level"] - 1.4 - res.params.item()).mean() > 0.9
    assert_allclose([*res.params, res.tau2], [*plugin.params, plugin.tau2])
    assert_allclose(res.posterior().probability_above(table["upper"]), 0.025, atol=1e-3)
    assert "more trials have higher rates" in " ".join(res.summary().notes)

    res.remove_data()
    scored = pickle.loads(pickle.dumps(res)).shrunken(data=data[:20])
    assert_allclose(scored["estimate"], table["estimate"][:20])


def test_a_unit_with_no_size_is_covered_as_a_new_one():
    data = batters()
    data.loc[:149, ["n", "y"]] = 0
    data["g"] = data.index
    res, without = fit(data, "y ~ (1 | g)"), fit(data[150:], "y ~ (1 | g)")
    table, new = res.area_estimates()[:150], without.area_estimates(data.set_index("g"))[:150]
    assert_allclose(table[["lower", "upper"]], new[["lower", "upper"]], rtol=0.1)
    assert (res.deviations()["std_err"][:150] > 0.9 * res.tau2**0.5).all()
    assert_allclose(res.fittedvalues[:150], table["estimate"])


def test_rows_and_their_sums_agree_and_so_do_events_and_non_events():
    data = batters(60, 0.3).assign(g=np.arange(60))
    table = fit(data).shrunken()[["estimate", "lower", "upper"]]
    mirrored = fit(data.eval("y = n - y")).shrunken()[["estimate", "upper", "lower"]]
    assert_allclose(1 - mirrored, table, atol=1e-4)
    first = data.assign(n=data["n"] // 2, y=data["y"] // 2)
    rows = pd.concat([first, data.assign(n=data["n"] - first["n"], y=data["y"] - first["y"])])
    res = fit(rows, "y ~ 1 + (1 | g)", dispersion=False)
    assert_allclose(res.shrunken()[table.columns], table, atol=1e-4)
    assert_allclose(res.predict(data), table["estimate"], atol=1e-3)


def test_a_covariate_that_varies_within_units_leaves_the_trend():
    rng, units = np.random.default_rng(1), batters(200)
    rows = units.loc[units.index.repeat(2)].rename_axis("g").reset_index()
    rows["x"] = np.resize([-1.0, 1.0], len(rows)) + rng.normal(0, 0.3, len(rows))
    rows["rate"] = special.expit(rows["level"] - 1.4 + 0.4 * rows["x"])
    res = fit(rows.assign(y=rng.binomial(rows["n"], rows["rate"])), "y ~ x + (1 | g)")
    truth = rows.groupby("g")["rate"].mean()
    assert hits(res.shrunken(), truth)[units["n"] <= 20].mean() > 0.9
    assert np.isfinite(res.shrunken_coefficients()).all(axis=None)


@pytest.mark.parametrize("most", [2, 20])
def test_exposure_that_an_event_ends_is_not_taken_for_a_trend(most):
    rng = np.random.default_rng(2)
    rate, events = np.exp(rng.normal(0, 0.6, 300)), rng.integers(1, most + 1, 300)
    model = ebglm.EBGLM(events, family="poisson", exposure=rng.gamma(events, 1 / rate))
    table, plain = model.fit().shrunken(), model.fit(cov_type="plugin").shrunken()
    assert hits(table, rate).mean() > 0.93
    assert_allclose(table["estimate"], plain["estimate"])


def test_the_size_in_the_formula_or_no_evidence_changes_nothing():
    for data, formula in [(batters(), "y ~ np.log(n)"), (batters(slope=0), "y ~ 1")]:
        pair = fit(data, formula), fit(data, formula, cov_type="plugin")
        assert_allclose(*(res.shrunken() for res in pair))


def test_the_limits_are_continuous_as_the_evidence_grows():
    data = batters(30, 0.0, seed=3)
    lean = np.log(data["n"]) - np.log(data["n"]).mean()

    def limits(slope):
        model = ebglm.EBGLM(data["y"], family="binomial", trials=data["n"], offset=slope * lean)
        res = model.fit()
        return res._results._fit.size_trend is None, res.shrunken()[["estimate", "lower", "upper"]]

    ends = [0.0, 0.3]
    assert limits(ends[0])[0] > limits(ends[1])[0]
    for _ in range(14):
        ends[not limits(np.mean(ends))[0]] = np.mean(ends)
    assert_allclose(*(limits(end)[1] for end in ends), atol=2e-4)
