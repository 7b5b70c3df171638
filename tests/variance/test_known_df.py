"""A prior whose df are given."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import ebglm
from tests.frames import trial


def model():
    return ebglm.EBVarianceWLS.from_formula("y ~ x + arm", trial(200), groups="lab")


@pytest.mark.parametrize("between", [True, False])
def test_the_estimated_df_give_the_estimated_fit(between):
    free = model().fit(between=between)
    same = model().fit(between=between, prior_df=free.prior_df)
    assert_allclose(same.params, free.params, rtol=1e-6)
    assert same.prior_scale == pytest.approx(free.prior_scale, rel=1e-6)
    assert same.aic == pytest.approx(free.aic - 2)


def test_infinite_df_give_least_squares():
    res = model().fit(between=False, prior_df=np.inf, own_spread=True)
    ols = smf.ols("y ~ x + arm", trial(200)).fit()
    assert_allclose(res.conf_int(), ols.conf_int().loc[res.params.index])
    assert res.prior_scale == pytest.approx(ols.scale)
    assert "were given" in str(res.summary())


@pytest.mark.parametrize(
    "options", [{"prior_df": 0}, {"prior_df": np.nan}, {"prior_df": 4, "method": "limma"}]
)
def test_bad_df_are_refused(options):
    with pytest.raises(ValueError, match="prior_df"):
        model().fit(**options)
