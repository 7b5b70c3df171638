"""CR2 and its degrees of freedom, against their definitions in n x n matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from ebglm import EBNormalRegression
from tests.frames import trial


@pytest.mark.parametrize("clustered", [False, True])
def test_definition(clustered):
    data = trial().assign(site=np.sqrt(np.arange(60) * 2).astype(int))
    data.loc["r9", "y"] = np.nan
    model = EBNormalRegression.from_formula("y ~ x + arm", data, variance="v")
    res = model.fit("reml", "cluster", groups="site" if clustered else None)
    codes = data["site"].drop("r9").to_numpy() if clustered else np.arange(59)
    sd = np.sqrt(model.variance + res.tau2)
    x, resid = model.exog / sd[:, None], res.resid.to_numpy() / sd
    solver = np.linalg.pinv(x)
    annihilator = np.eye(59) - x @ solver
    maps = [
        solver[:, rows]
        @ linalg.inv(linalg.sqrtm(annihilator[np.ix_(rows, rows)]))
        @ annihilator[rows]
        for rows in (codes == code for code in np.unique(codes))
    ]
    assert_allclose(res.cov_params(), sum(np.outer(m @ resid, m @ resid) for m in maps), rtol=1e-8)

    def wishart_df(contrasts):
        contrasts = (
            linalg.inv(linalg.sqrtm(contrasts @ solver @ solver.T @ contrasts.T)) @ contrasts
        )
        forms = np.einsum("jsa,jtb->stab", *[contrasts @ np.array(maps)] * 2)
        q = len(contrasts)
        return q * (q + 1) / np.sum(forms * (forms + forms.swapaxes(2, 3)))

    assert_allclose(res.df, [wishart_df(row[None]) for row in np.eye(4)], rtol=1e-8)
    assert_allclose(res.f_test(np.eye(4)[1:]).df_denom, wishart_df(np.eye(4)[1:]) - 2, rtol=1e-8)


def test_clusters_that_cannot_serve_are_refused():
    model = EBNormalRegression.from_formula("y ~ arm", trial(), variance="v")
    for groups, message in [
        ("arm", "One cluster alone"),
        (np.zeros(60), "two clusters"),
        ([None] + [1] * 59, "missing in row 'r0'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(cov_type="cluster", groups=groups)


def test_clubsandwich():
    """Values of R's clubSandwich: "CR2" with inverse_var = TRUE, on lm with our weights."""
    model = EBNormalRegression.from_formula("y ~ x + arm", trial(), variance="v")
    res = model.fit("reml", "cluster")
    assert_allclose(res.bse, [0.6372493, 0.1405793, 0.4909973, 0.5128055], rtol=1e-6)
    assert_allclose(res.df, [23.3579759, 29.6937853, 36.3611345, 37.0681517], rtol=1e-6)
    test = res.test_moderators()
    assert_allclose([test.fvalue, test.df_denom], [11.59995, 32.20625], rtol=1e-6)
