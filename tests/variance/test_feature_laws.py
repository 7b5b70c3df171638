"""The tests of many features do not depend on how the design or the weights are written."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ebglm import EBVarianceWLS
from tests.support import PEERS

fit_many = EBVarianceWLS.fit_many
rng = np.random.default_rng(1)
LEVEL = rng.normal(7, 2, 300)
Y = rng.normal(LEVEL, np.exp(-LEVEL / 6) * np.sqrt(6 / rng.chisquare(6, 300)), (12, 300))
Y[2, :5] = np.nan
SAMPLES = pd.DataFrame(
    {"arm": list("abc") * 4, "sex": list("fffmmmmmmmmm"), "x": rng.normal(2000, 10, 12)}
)


@pytest.mark.parametrize(
    ("terms", "term"),
    [
        ("arm", "arm"),
        ("arm", None),
        ("sex", "sex"),
        ("sex", None),
        ("x + arm + sex", "arm"),
        ("x + arm + sex", "sex"),
        ("x + sex", "x"),
        ("x + sex", "sex"),
        ("x + sex", None),
        ("arm * sex", "arm"),
        ("arm * x", "arm"),
        ("arm:sex", "arm:sex"),
    ],
)
def test_a_term_means_the_same_without_an_intercept(terms, term):
    usual, without = (
        fit_many(Y, f"~ {intercept} + {terms}", data=SAMPLES).top_table(term, None).sort_index()
        for intercept in (1, 0)
    )
    pd.testing.assert_frame_equal(without, usual, rtol=1e-6)


@pytest.mark.parametrize("shape", [12, (12, 300)])
@pytest.mark.parametrize("method", ["reml", "limma"])
def test_weights_are_relative(method, shape):
    weights = np.random.default_rng(2).uniform(0.5, 2, shape)
    weights.flat[7] = 0
    first, *others = (
        fit_many(Y, "~ sex", data=SAMPLES, weights=scale * weights, method=method).t_test()
        for scale in (1, 1e-8, 100, 1e8)
    )
    for other in others:
        pd.testing.assert_frame_equal(other, first, rtol=1e-6)


def test_limmas_means_include_cells_without_weight():
    theirs = json.loads((PEERS / "limma_weights.json").read_text())
    y, weights = (np.array(theirs[name], dtype=float).T for name in ("y", "weights"))
    exog, before = np.c_[np.ones(6), np.arange(6) > 2], y.copy()
    res = fit_many(y, exog, weights=weights, method="limma", trend=True)
    assert_allclose(res.means, theirs["mean"])
    assert_allclose(res.prior_df, theirs["prior_df"])
    assert_allclose(res.pvalues[:, 1], theirs["pvalue"])
    assert_allclose(y, before)
    as_gaps = fit_many(np.where(weights > 0, y, np.nan), exog, weights=weights, trend=True)
    assert_allclose(fit_many(y, exog, weights=weights, trend=True).pvalues, as_gaps.pvalues)
