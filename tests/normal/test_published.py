"""Tables 7, 8 and 9 of the thesis, as recomputed, and its AIDS analysis."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ebglm
from tests.normal.truth import posterior_mean
from tests.support import published

Z = stats.norm.isf(0.025)


def assert_table(rows, key, ours, atol):
    assert set(rows["quantity"]) == set(ours)
    for row in rows.itertuples():
        value = ours[row.quantity]
        value = value[getattr(row, key)] if np.ndim(value) else value
        assert_allclose(value, row.recomputed, rtol=0, atol=atol, err_msg=str(row))


def test_aids_default_fit(aids_model):
    res = aids_model.fit()
    assert res.tau2 == pytest.approx(0.009469, abs=5e-7)
    assert_allclose(res.params, [0.67120, 0.006284, -0.004626], atol=1e-6)
    assert_allclose(res.shrunken()["estimate"], published("aids_rates")["eb"], atol=0.0015)
    bse = aids_model.fit(cov_type="knapp-hartung").bse
    assert [float(f"{value:.3g}") for value in bse] == [0.0548, 0.00186, 0.00233]


def test_table_7(smoking_model):
    res = smoking_model.fit(cov_type="plugin")
    table = res.shrunken(interval="plugin").rename(index=str)
    sd = np.sqrt(smoking_model.variance)
    ours = {
        "z": table["observed"],
        "sd": 0 * table["observed"] + sd,
        "separate_lower": table["observed"] - Z * sd,
        "separate_upper": table["observed"] + Z * sd,
        "eb_mean": table["estimate"],
        "eb_sd": table["std_err"],
        "eb_lower": table["lower"],
        "eb_upper": table["upper"],
        "m": res.params.iloc[0],
        "m_lower": res.conf_int().iloc[0, 0],
        "m_upper": res.conf_int().iloc[0, 1],
        "sqrt_tau": np.sqrt(res.tau2),
    }
    assert_table(published("mariotto_table7"), "study", ours, 5e-6)


def test_table_8(smoking_model):
    res = smoking_model.fit()
    plugin, moments = res.shrunken(interval="plugin"), res.posterior().moments()
    resid = res.resid.to_numpy()
    tails = stats.norm.pdf(Z) * np.array(res._units().classical.cox_terms(Z, resid))[:, 0]
    thesis_rule = stats.norm.ppf(0.975 + tails.mean(axis=0)) * plugin["std_err"]
    y, x, v = smoking_model.endog, smoking_model.exog, smoking_model.variance
    within = posterior_mean(
        y, x, v, lambda t, _, cov: t * v / (v + t) + cov[0] * (v / (v + t)) ** 2
    )
    ours = {
        "d": res.resid / plugin["std_err"],
        "c_lower": 0 * res.resid + tails[0],
        "c_average": 0 * res.resid + tails.mean(axis=0),
        "corrected_lower": plugin["estimate"] - thesis_rule,
        "corrected_upper": plugin["estimate"] + thesis_rule,
        "hb_mean": moments["mean"],
        "hb_sd_within_tau": 0 * res.resid + np.sqrt(within),
        "hb_sd": moments["sd"],
        "hb_lower": res.shrunken()["lower"],
        "hb_upper": res.shrunken()["upper"],
    }
    assert_table(published("mariotto_table8"), "study", ours, 5e-5)
    with pytest.warns(ebglm.EBWarning, match="wider than the unshrunken"):
        cox = res.shrunken(interval="cox").loc[[1, 7, 11], ["lower", "upper"]]
    assert_allclose(cox, [[0.747, 2.773], [-0.121, 1.844], [1.909, 4.009]], atol=6e-4)


def test_table_9(aids, aids_model):
    rows = published("mariotto_table9").query("basis == 'printed_rates'")
    res = aids_model.fit(cov_type="knapp-hartung")
    table = res.shrunken(interval="plugin")
    ours = {
        "fitted": table["fitted"],
        "fitted_se_scaled": res.get_prediction().summary_frame()["mean_se"],
        "eb": table["estimate"],
        "eb_se": table["std_err"],
    }
    assert_table(rows[rows["row"].isin(aids.index)], "row", ours, 1e-6)
    smaller = ebglm.EBNormalRegression.from_formula(
        "rate ~ ivdu", aids, se="se", subset=aids.index != "Belgium"
    ).fit(cov_type="knapp-hartung")
    for label, fit in {"regression": res, "regression_without_belgium": smaller}.items():
        ours = {"tau": fit.tau2} if fit is res else {}
        for term in fit.params.index:
            name = "theta0" if term == "Intercept" else f"theta_{term}"
            ours |= {f"{name}_x100": 100 * fit.params[term]}
            ours |= {f"{name}_se_scaled_x100": 100 * fit.bse[term]}
        assert_table(rows[rows["row"] == label], "row", ours, 1e-6)
