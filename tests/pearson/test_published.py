"""The word-count example of Rutherford and Krutchkoff (1967)."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebglm
from tests.support import published


@pytest.fixture(scope="module")
def fit():
    may = ebglm.datasets.load("may")
    model = ebglm.EBPearson.from_formula("occurrences ~ 1", may, freq_weights="blocks")
    return model.fit(method="moments", strict=True)


def recomputed(table, quantity):
    return published(table).query("quantity == @quantity")["recomputed"].to_numpy()


def test_prior(fit):
    assert (fit.prior.type, fit.fallback, fit.nobs) == ("I", None, 247)
    assert_allclose(fit.prior.shapes, [0.676177, 1.192440], atol=5e-7)
    assert_allclose(fit.prior.support(), [0.065694, 2.121801], atol=5e-7)
    names = ["mean", "variance", "skewness", "beta2", "sd"]
    table = np.concatenate([recomputed("rk_table1", f"prior_{name}") for name in names])
    assert_allclose([*fit.params, fit.prior.std()], table, atol=5e-7)


@pytest.mark.parametrize(
    ("column", "quantity"),
    [("pearson", "pearson"), ("conjugate", "negative_binomial_ml"), ("constant", "poisson")],
)
def test_table_1(fit, column, quantity):
    table, frequencies = recomputed("rk_table1", quantity), fit.fitted_frequencies()
    assert_allclose(frequencies[column].iloc[: len(table)], table, atol=1e-4)
    assert frequencies["observed"].tolist() == [128, 67, 32, 14, 4, 1, 1, 0]


def test_table_2(fit):
    found = fit.posterior_probability(0.1, 1.9, interval="plugin")
    assert_allclose(found, recomputed("rk_table2", "posterior_prob_0.1_1.9"), atol=2e-6)
    found = fit.prior_probability(0.1, 1.9, interval="plugin")
    assert_allclose(found, recomputed("rk_table2", "prior_prob_0.1_1.9"), atol=5e-7)


def test_estimates_obey_robbins_formula(fit):
    marginal = fit.fitted_frequencies()["pearson"].to_numpy()
    expected = np.arange(1, 8) * marginal[1:] / marginal[:-1]
    assert_allclose(fit.shrunken()["estimate"], expected, rtol=1e-5)


def test_default_is_more_likely_than_both_other_fits(fit):
    assert fit.model.fit().llf > fit.llf > fit.model.fit(method="conjugate").llf
