"""Wide and nested factors cost what the job needs, and a job past a limit is refused at once."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import ebglm
from ebglm import memory
from ebglm.core.exact import grouped
from ebglm.core.gaussian import factor
from ebglm.core.gaussian import sums as likelihood


def peak_megabytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def blocks_in_groups(rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x", "z", "y"])
    data["count"] = rng.poisson(8, rows)
    place = np.arange(rows)
    return data.assign(g=place // 20, block=place // 7 + place // 20, site=place // 20)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + C(block)", None),
        ("y ~ 0 + x + C(block)", None),
        ("y ~ x + C(site)", None),
        ("y ~ x + C(block) + z:C(site)", None),
        ("count ~ x + C(block)", sm.families.Poisson()),
    ],
)
def test_a_nested_factor_gives_each_groups_own_fit(formula, family):
    data = blocks_in_groups(1200)
    table = ebglm.group_coefficients(formula, data, groups="g", term="x", family=family)
    for group in (0, 17, 59):
        alone = smf.glm(formula, data[data["g"] == group], family=family).fit()
        ours = table.loc[group, ["estimate", "raw_se", "df_resid"]].astype(float)
        assert_allclose(ours, [alone.params["x"], alone.bse["x"], alone.df_resid], rtol=1e-5)


def test_a_nested_factor_costs_linear_memory():
    data = blocks_in_groups(40_000)  # one column for each block would take 2,400 MB

    def job():
        ebglm.group_coefficients("y ~ x + C(block)", data, groups="g", term="x")

    assert peak_megabytes(job) < 30


def wide_factor(rows, levels):
    rng = np.random.default_rng(1)
    se = rng.lognormal(0, 2, rows)
    return pd.DataFrame({"f": np.arange(rows) % levels, "y": rng.normal(0, 1 + se), "se": se})


@pytest.mark.parametrize("terms", ["C(f)", "C(f, contr.helmert)"], ids=["sparse", "dense"])
def test_the_route_for_wide_designs_gives_the_same_fit(terms, monkeypatch):
    data = wide_factor(200, 70)

    def answers():
        res = ebglm.EBNormalRegression.from_formula(f"y ~ {terms}", data, se="se").fit("reml")
        tables = res.summary_frame(), res.shrunken(), res.get_prediction(data[:5]).summary_frame()
        deleted = res._leave_out(np.arange(2))
        return [res.llf, res.heterogeneity(), deleted.pvalue, *tables]

    monkeypatch.setattr(factor, "FEWEST_LEVELS", np.inf)
    expected = answers()
    monkeypatch.setattr(likelihood, "MOST_STACKED", 1000)
    for ours, theirs in zip(answers(), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)


def test_a_wide_factor_takes_a_small_multiple_of_its_design():
    model = ebglm.EBNormalRegression.from_formula("y ~ C(f)", wide_factor(1500, 500), se="se")
    assert peak_megabytes(model.fit) < 15 * model.exog.nbytes / 1e6


@pytest.mark.parametrize("term", ["(1 | g)", "(x | g)"])
def test_counts_taken_a_few_units_at_a_time_give_the_same_fit(term, monkeypatch):
    data = blocks_in_groups(600)
    data["count"] += data["g"] % 7 + (data["g"] % 3) * (data["x"] > 0) * 4

    def answers():
        res = ebglm.EBGLM.from_formula(f"count ~ x + {term}", data, family="poisson").fit()
        return res.summary_frame(), res.shrunken().select_dtypes(float)

    expected = answers()
    monkeypatch.setattr(grouped, "MOST_SCORES", 2000)
    for ours, theirs in zip(answers(), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-7)


def test_the_coefficients_of_a_multilevel_fit_count_toward_its_memory(monkeypatch):
    data = wide_factor(1200, 400).assign(g=np.arange(1200) // 7, se=1.0)
    monkeypatch.setattr(memory, "room", lambda: 2e8)
    with pytest.raises(ValueError, match=r"400 coefficients needs up to .* past the limit"):
        ebglm.EBNormalRegression.from_formula("y ~ C(f) + (1 | g)", data, se="se").fit()


@pytest.mark.parametrize("term", ["bs(x, df=20000)", "cr(x, 20000)", "poly(x, 20000)"])
def test_a_basis_that_is_too_wide_is_refused_before_it_is_made(term):
    data = blocks_in_groups(30_000)

    def job():
        with pytest.raises(ValueError, match="past the limit"):
            ebglm.EBNormalRegression.from_formula(f"y ~ {term}", data, se=1)

    assert peak_megabytes(job) < 5


def test_arrays_have_the_same_limit():
    exog = np.broadcast_to(1.0, (10**5, 10**4))
    with pytest.raises(ValueError, match="100,000 rows and 10,000 columns is past the limit"):
        ebglm.EBNormalRegression(np.zeros(10**5), exog, se=1)


def test_a_job_that_cannot_fit_in_memory_is_refused(monkeypatch):
    data = wide_factor(4000, 400)
    res = ebglm.EBNormalRegression.from_formula("y ~ C(f)", data[:900], se="se").fit("dl", "plugin")
    monkeypatch.setattr(memory, "room", lambda: 5e7)
    for job in (
        lambda: ebglm.EBNormalRegression.from_formula("y ~ C(f)", data, se="se"),
        lambda: ebglm.EBNormalRegression.fit_many(np.zeros((20, 10**5)), se=1),
        lambda: res.predict(data),
        lambda: res.t_test_pairwise("C(f)"),
    ):
        with pytest.raises(ValueError, match="that this process's memory sets"):
            job()
    assert ebglm.EBNormalRegression.from_formula("y ~ C(f)", data, se="se", max_cells=1e8)
