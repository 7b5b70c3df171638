"""``ar1`` and ``car`` against dense algebra, in each place that the solver can give them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ebglm
from tests.laws import dense
from tests.multilevel.fields import NEIGHBOURS, areas, leroux, panel, serial

CASES = {  # the terms, the rows, and the keyword for their errors
    "series": ("ar1(t | g)", panel(), None),
    "negative": ("(1 | g) + ar1(0 + t | g)", panel(-0.6, whole=True), None),
    "repeats": ("ar1(t | g) + (1 | school)", panel(repeats=2), None),
    "crossed": ("(1 | g) + ar1(t | g) + ar1(t)", panel(whole=True), "se"),
    "common": ("ar1(t)", panel(), "se"),
    "correlated errors": ("ar1(t | g)", panel().query("g < 6"), "covariance"),
    "map": ("car(area)", areas(), "se"),
    "map of rows": ("car(area) + (1 | state)", areas(repeats=3), None),
}
every_case = pytest.mark.parametrize("case", CASES)


def sampling(case):
    _, rows, errors = CASES[case]
    alike = np.eye(len(rows)) + (errors == "covariance") * dense.same(
        rows["g" if "g" in rows else "area"]
    )
    return pd.DataFrame(
        alike * np.outer(rows["se"], rows["se"]) * bool(errors), rows.index, rows.index
    )


def model_of(case):
    terms, rows, errors = CASES[case]
    given = {"formula": f"y ~ x + {terms}", "data": rows}
    given |= {"neighbours": NEIGHBOURS} if "car" in terms else {}
    if not errors:
        return ebglm.EBVarianceWLS.from_formula(**given)
    given[errors] = "se" if errors == "se" else sampling(case)
    return ebglm.EBNormalRegression.from_formula(**given)


@cache
def fitted(case):
    options = {} if CASES[case][2] else {"prior_df": np.inf}
    return model_of(case).fit(cov_type="plugin", **options)


def parameters(case):
    res = fitted(case)
    groups = [term.name for term in res.model.design.random]
    found = {group: res.random_covariance(group).iloc[0, 0] for group in groups}
    found |= {
        f"{row.term} {row.group}": row.estimate for row in res.structure_parameters().itertuples()
    }
    return found | {"own": res.tau2 if CASES[case][2] else res.prior_scale}


def between(theta, a, b):
    """By term, the covariance of two sets of rows."""
    found = {}
    for name in theta.keys() & {"g", "school", "state"}:
        found[name] = dense.same(a[name], b[name])
    for name in theta.keys() & {"g:t", "t"}:
        found[name] = serial(theta[f"rho {name}"], a, b, name[:-2])
    if "area" in theta:
        found["area"] = leroux(theta["strength area"], a, b)
    return {name: theta[name] * each for name, each in found.items()}


def written_out(case, theta):
    rows = CASES[case][1]
    covariance = sum(between(theta, rows, rows).values()) + theta["own"] * np.eye(len(rows))
    exog = np.c_[np.ones(len(rows)), rows["x"]]
    return rows["y"].to_numpy(), exog, covariance + sampling(case).to_numpy()


@every_case
def test_the_fit_is_a_maximum_of_the_dense_likelihood(case):
    res, theta = fitted(case), parameters(case)
    assert res.llf == pytest.approx(dense.loglike(*written_out(case, theta)), abs=1e-6)
    params, covariance = dense.regression(*written_out(case, theta))
    assert_allclose([res.params, res.bse], [params, np.sqrt(covariance.diagonal())], rtol=1e-6)
    for name in theta.keys() - ({"own"} if case == "map" else set()):
        for moved in theta[name] * 0.99, theta[name] * 1.01 + 1e-4:
            assert dense.loglike(*written_out(case, theta | {name: moved})) < res.llf + 1e-6
    assert (theta.get("rho g:t", 0) < 0) == (case == "negative")
    assert res.aic == pytest.approx(2 * (2 + len(theta) - (case == "map")) - 2 * res.llf)


@every_case
def test_predictions_are_the_dense_ones(case):
    """At fitted times, and between, before and after them; and in areas with no rows."""
    res, theta, rows = fitted(case), parameters(case), CASES[case][1]
    if "area" in rows:
        new = pd.DataFrame({"area": range(28), "x": 0.5}).eval("state = area % 3")
    else:
        new = pd.concat([rows[:6].assign(t=rows["t"] + shift) for shift in (0, 1, -12, 9)])
    exog = np.c_[np.ones(len(new)), new["x"]]
    cross, own = (sum(between(theta, new, each).values()) for each in (rows, new))
    mean, sd = dense.blup(*written_out(case, theta), exog, cross, own.diagonal())
    table = res.get_prediction(new).summary_frame()
    assert_allclose([table["mean"], table["mean_se"]], [mean, sd], atol=1e-6)
    limits = stats.norm.interval(0.95, mean, np.sqrt(sd**2 + theta["own"]))
    assert_allclose(table[["obs_ci_lower", "obs_ci_upper"]].T, limits, atol=1e-5)


@every_case
def test_effects_are_the_dense_ones(case):
    res, theta, rows = fitted(case), parameters(case), CASES[case][1]
    for name, covariance in between(theta, rows, rows).items():
        table = res.deviations(name, interval="blup")
        table = rows.join(table, on=name.split(":"))[["estimate", "std_err"]]
        known = np.zeros((len(rows), 2)), covariance, covariance.diagonal()
        assert_allclose(table.T, dense.blup(*written_out(case, theta), *known), atol=1e-6)
    if CASES[case][2]:
        y, exog, total = written_out(case, theta)
        true = total - sampling(case).to_numpy()
        expected = dense.blup(y, exog, total, exog, true, true.diagonal())
        assert_allclose(
            res.shrunken(interval="blup")[["estimate", "std_err"]].T, expected, atol=1e-6
        )
