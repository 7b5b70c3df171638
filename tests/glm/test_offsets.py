"""An offset is part of every prediction, as in statsmodels' GLM."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import ebglm

rng = np.random.default_rng(2)
DATA = pd.DataFrame({"x": rng.normal(size=40), "o": rng.uniform(-2, 0, 40), "g": np.arange(40) % 8})
DATA["n"] = rng.integers(20, 40, 40)
DATA["y"] = rng.binomial(DATA["n"], 1 / (1 + np.exp(-DATA["o"] - DATA["g"] / 4)))


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_against_statsmodels(family):
    exog, (y, n, offset) = sm.add_constant(DATA[["x"]]), DATA[["y", "n", "o"]].to_numpy().T
    if family == "poisson":
        size, peer = "exposure", sm.GLM(y, exog, sm.families.Poisson(), offset, n)
    else:
        size, peer = "trials", sm.GLM(np.c_[y, n - y], exog, sm.families.Binomial(), offset)
    peer = peer.fit(tol=1e-12)
    model = ebglm.EBGLM.from_formula("y ~ x", DATA, family=family, offset="o", **{size: "n"})
    res = model.fit(cov_type="plugin", tau2=0)
    theirs = peer.get_prediction(exog, offset=offset).summary_frame()
    assert_allclose(res.fittedvalues, theirs["mean"], rtol=1e-6)
    assert_allclose(res.resid, y / n - theirs["mean"], atol=1e-6)
    for rows in (None, DATA):
        assert_allclose(res.get_prediction(rows).summary_frame()[theirs.columns], theirs, rtol=1e-6)
        assert_allclose(res.predict(rows, which="linear"), exog @ peer.params + offset, atol=1e-6)
    assert_allclose(res.predict(DATA, offset=0), peer.predict(exog), rtol=1e-6)
    with pytest.raises(ValueError, match="'o'"):
        res.predict(DATA[["x"]])


def test_a_poisson_offset_scales_a_groups_rate_and_its_limits():
    data = DATA.assign(t=np.exp(DATA["o"]))
    with_offset, with_exposure = (
        ebglm.EBGLM.from_formula("y ~ x + (1 | g)", data, family="poisson", **size).fit()
        for size in ({"offset": "o"}, {"exposure": "t"})
    )
    rates = with_exposure.get_prediction(data).summary_frame()
    counts = with_offset.get_prediction(data).summary_frame()
    assert_allclose(counts, rates.mul(data["t"], axis=0), rtol=1e-6)
    assert_allclose(with_offset.resid, data["y"] - counts["mean"], atol=1e-9)


def test_a_forest_pools_rates_only_under_one_offset():
    def table(offset):
        options = {"family": "binomial", "trials": "n", "offset": offset}
        return ebglm.EBGLM.from_formula("y ~ 1 + (1 | g)", DATA, **options).fit().forest_table()

    pd.testing.assert_frame_equal(table(-2.0), table(None), atol=1e-4)
    assert set(table("o")["kind"]) == {"unit"}


def test_marginal_means_hold_a_binomials_offset():
    def means(offset):
        options = {"family": "binomial", "trials": "n", "offset": offset}
        res = ebglm.EBGLM.from_formula("y ~ C(g)", DATA, **options).fit()
        return res.marginal_means("g").summary_frame()

    pd.testing.assert_frame_equal(means(-2.0), means(None), rtol=1e-4)
