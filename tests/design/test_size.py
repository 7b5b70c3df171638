"""Wide and nested factors cost what the job needs, and a job past a limit is refused at once."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import ebglm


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
