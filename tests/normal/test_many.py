"""fit_many is a loop of single fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from ebglm import EBNormalRegression


def outcomes(k, m):
    rng = np.random.default_rng(k)
    units, genes = [f"u{i}" for i in range(k)], [f"g{j}" for j in range(m)]
    exog = pd.DataFrame({"const": 1.0, "x": rng.normal(size=k)}, units)
    variance = pd.DataFrame(np.exp(2 * rng.normal(size=(k, m))), units, genes)
    endog = np.sqrt(variance + rng.choice([0, 0.3, 9], m)) * rng.normal(size=(k, m))
    scale = 10.0 ** rng.integers(-6, 6, m)
    return (endog * scale).mask(rng.random((k, m)) < 0.15), exog, variance * scale**2


@pytest.mark.parametrize(
    ("k", "m", "method", "cov_type"),
    [
        (12, 40, "ml", "corrected"),
        (12, 15, "reml", "knapp-hartung"),
        (12, 15, "dl", "plugin"),
        (12, 15, "pm", "corrected"),
        (700, 5, "reml", "corrected"),
    ],
)
def test_equals_single_fits(k, m, method, cov_type):
    endog, exog, variance = outcomes(k, m)
    many = EBNormalRegression.fit_many(
        endog, exog[::-1], variance=variance.iloc[::-1, ::-1], method=method, cov_type=cov_type
    )
    table = many.shrunken()
    for gene in endog:
        model = EBNormalRegression(endog[gene], exog, variance=variance[gene])
        res = model.fit(method, cov_type, prior="normal")
        for name in ("tau2", "llf", "nobs", "params", "bse", "df", "pvalues"):
            assert_allclose(getattr(many, name).loc[gene], getattr(res, name), 1e-6, err_msg=name)
        assert_allclose(many.conf_int()[1].loc[gene], res.conf_int()[1], rtol=1e-5)
        expected = res.shrunken().reindex(endog.index)
        assert_allclose(table.xs(gene, axis=1, level=1), expected, 1e-5, 1e-6 * res.bse.iloc[0])


def test_outcomes_that_cannot_be_fitted_keep_their_rows():
    endog, exog, variance = outcomes(12, 4)
    exog["x"] = np.arange(12) < 3
    endog.iloc[:3, 1], endog.iloc[2:, 2] = np.nan, np.nan
    with pytest.warns(ebglm.EBWarning, match="'g1', 'g2'") as caught:
        many = EBNormalRegression.fit_many(endog, exog, variance=variance)
    assert caught[0].filename == __file__
    assert many.tau2.isna().tolist() == [False, True, True, False]
    assert many.shrunken()["lower"]["g1"].isna().all()


def test_arrays_give_arrays_and_one_column_of_errors_serves_all():
    endog, _, variance = (table.to_numpy() for table in outcomes(12, 6))
    shared = EBNormalRegression.fit_many(endog, se=np.sqrt(variance[:, 0]))
    tiled = EBNormalRegression.fit_many(endog, variance=np.tile(variance[:, :1], 6))
    assert isinstance(shared.params, np.ndarray)
    assert_allclose(shared.bse, tiled.bse)


def test_bad_input_is_refused():
    endog, exog, variance = outcomes(12, 4)
    for changed, message in [
        ((endog, exog, -variance), "positive"),
        ((endog, exog, variance.iloc[:, :3]), "variance's columns"),
        ((endog["g0"], exog, variance), "units by outcomes"),
        ((endog.assign(g2="n/a"), exog, variance), "'g2' must hold numbers"),
        ((endog, exog.assign(twice=2 * exog["x"]), variance), "'twice' is determined"),
    ]:
        with pytest.raises(ValueError, match=message):
            EBNormalRegression.fit_many(changed[0], changed[1], variance=changed[2])


def test_an_infinite_error_leaves_its_cell_out_and_a_wrong_one_is_named():
    endog = pd.DataFrame(np.random.default_rng(1).normal(size=(8, 5))).add_prefix("gene")
    se = endog * 0 + 0.5
    se.loc[2, "gene3"] = np.inf
    many = ebglm.EBNormalRegression.fit_many(endog, se=se)
    alone = ebglm.EBNormalRegression(endog["gene3"].drop(2), se=0.5).fit()
    assert_allclose([many.tau2["gene3"], many.nobs["gene3"]], [alone.tau2, 7])
    with pytest.raises(ValueError, match=r"positive.* outcome 'gene3', first in row 2"):
        ebglm.EBNormalRegression.fit_many(endog, se=se.replace(np.inf, 0))
    with pytest.raises(ValueError, match="infinite in outcome 'gene3', first in row 2"):
        ebglm.EBNormalRegression.fit_many(se, se=1)
