"""Intervals for the groups' own means and their contrasts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import ebglm
from ebglm.core.variances.prior import Spread
from ebglm.variance import mean_intervals as means
from tests.study.variance import published_coverage
from tests.support import published
from tests.variance import truth

DATA = truth.simulate(11)


def fit(formula="y ~ x", data=DATA, **options):
    return ebglm.EBVarianceWLS.from_formula(formula, data, groups="g").fit(**options)


@pytest.mark.parametrize("interval", ["corrected", "plugin"])
def test_group_means_are_the_coefficients_of_the_one_way_model(interval):
    table = fit("y ~ 0 + C(g)", cov_type=interval).summary_frame()
    ours = fit("y ~ x + z").group_means(interval=interval)
    assert_allclose(ours, table[ours.columns])


def test_contrasts_of_means_are_its_t_tests():
    res, matrix = fit(), np.random.default_rng(0).normal(size=(3, 15))
    test = fit("y ~ 0 + C(g)").t_test(matrix)
    ours = res.mean_contrast(matrix)
    assert_allclose(ours[["lower", "upper"]], test.conf_int())
    assert_allclose(ours["pvalue"], test.pvalue)
    by_position = res.mean_contrast(np.eye(15)[4] - np.eye(15)[2])
    assert_allclose(res.mean_contrast({4: 1, 2: -1}), by_position)
    named = res.mean_contrast(pd.DataFrame({4: [1], 2: [-1]}, index=["gap"]))
    assert_allclose(named.loc[["gap"]], by_position)
    for weights, message in [
        ({99: 1}, "no groups"),
        ([1, 2], "15 columns"),
        ({1: 0}, "other than"),
    ]:
        with pytest.raises(ValueError, match=message):
            res.mean_contrast(weights)


def test_table_5():
    for cell in published("mariotto_table5").itertuples():
        df = np.full(4, float(cell.f))
        excess = means.cox_excess(Spread(df, df, df), 1 / cell.nu, np.ones(4), 0.05)[0]
        assert_allclose(0.95 - 2 * excess, cell.recomputed, atol=1e-3)


@pytest.mark.parametrize("table", [4, 6])
def test_simulated_tables(table):
    cells = published_coverage(table, replications=60)
    cells["gap"], cells["noise"] = cells["ours"] - cells["recomputed"], cells["error"] ** 2
    totals = cells.groupby(["k", "interval"])[["gap", "noise"]].sum()
    assert (totals["gap"].abs() < 3 * np.sqrt(totals["noise"])).all()


def test_cox_uses_the_scale_of_the_other_groups():
    res = fit("y ~ 0 + C(g)")
    table, nu = res.group_variances().fillna(0), res.prior_df
    squares, df = (table["observed"] * table["df"]).to_numpy(), table["df"].to_numpy()

    def score(tau, i):
        return np.delete(1 - tau * (nu + df) / (squares + nu * tau), i).sum()

    scales = np.array([optimize.brentq(score, 1e-3, 1e3, args=(i,)) for i in range(15)])
    cox = res.group_means(interval="cox")
    assert_allclose(cox["std_err"] ** 2, (squares + nu * scales) / (nu + df) / table["nobs"], 1e-7)
    excess = means.cox_excess(Spread(squares, df, squares), 1 / nu, scales, 0.05)[0]
    half = stats.t.isf(0.025 - excess, nu + df) * cox["std_err"]
    assert_allclose(cox["upper"] - cox["estimate"], half, rtol=1e-6)


def test_cox_at_equal_variances_has_the_conservative_correction():
    df, z = np.full(4, 4.0), stats.norm.isf(0.025)
    excess = means.cox_excess(Spread(df, df, df), 0, np.ones(4), 0.05)[0]
    assert_allclose(excess, z * stats.norm.pdf(z) * (1 + z**2) / (4 * 12))


@pytest.mark.parametrize("df", [(0.5, 0.8), (2, 30), (3.9, 500), (5, 9)])
def test_the_interval_for_a_sum_of_two_t_variables_has_its_level(df):
    _, _, pvalue, half = means.cumulant_interval(
        3.0, np.array([4.0, 1.0]), np.array(df, float), 0.05
    )

    def tail(limit):
        def above(u):
            return stats.t.sf((limit - stats.t.ppf(u, df[1])) / 2, df[0])

        return (
            2
            * integrate.quad(
                above, 0, 1, points=[stats.t.cdf(limit, df[1]).clip(0, 1 - 1e-6)], epsabs=1e-7
            )[0]
        )

    if min(df) > 4:  # the matched t is an approximation, and errs on the safe side
        assert 0.047 < tail(half) < 0.05
    else:
        assert_allclose([tail(half), tail(3.0)], [0.05, pvalue], atol=1e-5)


def test_matched_cumulants_of_one_mean_are_its_plugin_interval():
    res = fit()
    ours = res.mean_contrast(np.eye(15), interval="cumulants")
    assert ours["df"].isna().any() and ours["df"].notna().any()
    assert_allclose(ours["upper"], res.group_means(interval="plugin")["upper"], rtol=1e-7)
