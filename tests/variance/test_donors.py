"""Features on repeated samples, against limma's stored output, dense algebra and simulation."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import ebglm
from tests.study.donors import CORRELATIONS, simulate
from tests.support import PEERS

FORMULA = "~ arm + visit + (1 | donor)"
LIMMA = json.loads((PEERS / "limma_donors.json").read_text())
SAMPLES, VALUES = pd.DataFrame(LIMMA["samples"]), np.transpose(LIMMA["y"])
GAPPY, WEIGHTS = (
    np.where(np.transpose(LIMMA["gaps"]), np.nan, VALUES),
    np.transpose(LIMMA["weights"]),
)


def fit(values=VALUES, formula=FORMULA, samples=SAMPLES, **options):
    return ebglm.EBVarianceWLS.fit_many(values, formula, data=samples, **options)


@pytest.mark.parametrize("case", LIMMA["fits"])
def test_limmas_consensus_and_the_fit_that_follows(case):
    theirs, weights = LIMMA["fits"][case], WEIGHTS if case == "weights" else None
    res = fit(GAPPY if case == "gaps" else VALUES, weights=weights, method="limma")
    assert_allclose(res.correlations, theirs["consensus"], atol=2e-5)
    assert res.prior_df == pytest.approx(theirs["prior_df"], rel=1e-5)
    assert_allclose(res.params, theirs["params"], atol=5e-5)
    assert_allclose(res.tvalues, theirs["t"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS[:, 0]])
def test_at_one_correlation_it_is_generalised_least_squares(weights):
    res = fit(GAPPY, weights=weights, method="limma")
    rho, donor, table = res.correlations[0], SAMPLES["donor"].to_numpy(), res.t_test("arm")
    exog = sm.add_constant(SAMPLES[["arm", "visit"]])
    for j in range(12):
        kept, own = ~np.isnan(GAPPY[:, j]), weights[:, j] if weights.ndim == 2 else weights
        sigma = (rho * (donor == donor[:, None]) + (1 - rho) * np.eye(18)) / np.outer(
            own, own
        ) ** 0.5
        dense = sm.GLS(GAPPY[kept, j], exog[kept], sigma[kept][:, kept]).fit()
        assert_allclose(
            table.loc[j, ["estimate", "raw_se"]], [dense.params["arm"], dense.bse["arm"]]
        )


@pytest.mark.parametrize("name", ["uniform", "0.1, or 0.95 in 5%"])
def test_error_rates_hold_when_correlations_differ_and_a_consensus_fails(name):
    rng = np.random.default_rng(0)
    rho = CORRELATIONS[name](rng, 10_000)
    samples, values = simulate(rng, 6, 4, rho)
    res = fit(values, samples=samples)
    for pvalues in (res.pvalues["arm"], res.pvalues["visit"], res.f_test()["pvalue"]):
        assert 0.04 < np.mean(pvalues < 0.05) < 0.06
        assert np.sum(pvalues < 0.001) < 22
    assert np.corrcoef(rho, res.correlations)[0, 1] > 0.7
    assert np.sum(fit(values, samples=samples, method="limma").pvalues["arm"] < 0.001) > 50


def test_the_tests_agree_with_each_other_whatever_the_coding_order_and_units():
    res = fit(GAPPY)
    table, (lower, _) = res.t_test("arm"), res.conf_int()
    by_coefficient = [res.bse["arm"], res.df["arm"], res.pvalues["arm"], lower["arm"]]
    assert_allclose(table[["std_err", "df", "pvalue", "lower"]].T, by_coefficient)
    assert_allclose(res.f_test("arm")["pvalue"], table["pvalue"])
    assert res.df["arm"].median() < res.df["visit"].median() + 2
    samples = SAMPLES.assign(donor=-SAMPLES["donor"], visit=1e4 * SAMPLES["visit"] + SAMPLES["arm"])
    other = fit(pd.DataFrame(1e3 * GAPPY[:, ::-1]), "~ visit + arm + (1 | donor)", samples[::-1])
    assert_allclose(other.f_test()["pvalue"][::-1], res.f_test()["pvalue"], rtol=5e-3)
    redundant = res.f_test([[0, 1, 0], [0, 0, 1], [0, 1, 1]])
    assert_allclose(redundant["pvalue"], res.f_test()["pvalue"], rtol=5e-3)


@pytest.mark.parametrize("method", ["reml", "limma"])
def test_features_that_say_little(method):
    values = VALUES.copy()
    values[:, 0], values[:, 1], values[:, 2] = np.nan, 5, SAMPLES["donor"] ** 2
    values[SAMPLES["arm"] == 1, 3] = values[SAMPLES["visit"] > 1, 4] = values[1:, 5] = np.nan
    res = fit(values, method=method)
    assert res.pvalues["arm"].isna().to_numpy().nonzero()[0].tolist() == [0, 3, 5]
    assert res.pvalues["visit"].isna().to_numpy().nonzero()[0].tolist() == [0, 4, 5]
    assert res.f_test()["pvalue"].isna().sum() == 4
    assert "Samples with the same donor" in str(res.summary())


def test_refusals():
    with pytest.raises(ValueError, match="one random term"):
        fit(formula="~ arm + (visit | donor)")
    with pytest.raises(ValueError, match="no comparison is left between levels of 'donor'"):
        fit(formula="~ C(donor) + (1 | donor)")
    with pytest.raises(ValueError, match="or none within them"):
        fit(samples=SAMPLES.assign(donor=np.arange(18)))


def test_raw_counts_are_told_what_to_do_and_scores_are_not():
    rng = np.random.default_rng(0)
    counts = pd.DataFrame(rng.poisson(rng.lognormal(4, 2, 200), (18, 200)))
    with pytest.warns(ebglm.EBWarning, match="raw counts") as caught:
        fit(counts, "~ arm")
    logs = eval(str(caught[0].message).split(": ")[1].removesuffix("."))
    assert np.isfinite(fit(logs, "~ arm").pvalues).all(axis=None)
    assert np.isfinite(fit(rng.integers(0, 101, (18, 200)), "~ arm").pvalues).all(axis=None)


@pytest.mark.parametrize("noise", [1e-2, 1e-3, 0])
def test_donors_far_apart_give_the_test_on_their_means(noise):
    rng, donor = np.random.default_rng(0), np.arange(8).repeat(3)
    samples = pd.DataFrame({"donor": donor, "arm": donor % 2})
    values = rng.normal(size=(8, 1000))[donor] + noise * rng.normal(size=(24, 1000))
    res = ebglm.EBVarianceWLS.fit_many(values, "~ arm + (1 | donor)", data=samples)
    assert res.bse["arm"].median() == pytest.approx(0.5**0.5, rel=0.1)
    assert 0.03 < np.mean(res.pvalues["arm"] < 0.05) < 0.07
