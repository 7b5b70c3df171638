"""Direct estimates from a survey's rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import ebglm
from tests.support import PEERS


def survey(areas=12, seed=0):
    rng = np.random.default_rng(seed)
    area = np.repeat(np.arange(areas), np.resize([1, 2, 5, 9], areas))
    columns = {"y": rng.normal(size=len(area)), "w": rng.lognormal(3, 0.7, len(area))}
    return pd.DataFrame({"area": area, "home": np.arange(len(area)) // 2, **columns})


def means(rows, **options):
    return ebglm.survey_means(rows, outcome="y", groups="area", **options)


@pytest.mark.parametrize("clusters", [None, "home"])
def test_the_raw_error_is_the_sandwich_of_weighted_least_squares(clusters):
    rows = survey()
    table = means(rows, weights="w", clusters=clusters)
    for area, own in rows[rows["area"] % 4 > 1].groupby("area"):
        groups = own[clusters] if clusters else np.arange(len(own))
        fit = sm.WLS(own["y"], np.ones(len(own)), own["w"])
        fit = fit.fit(cov_type="cluster", cov_kwds={"groups": groups})
        assert_allclose(table.loc[area, ["estimate", "raw_se"]].tolist(), [*fit.params, *fit.bse])


def test_without_weights_it_is_each_groups_intercept():
    theirs = ebglm.group_coefficients("y ~ 1", survey(), groups="area", term="Intercept")
    columns = ["estimate", "se", "raw_se", "nobs"]
    assert_allclose(means(survey())[columns], theirs[columns], rtol=1e-6)


def test_errors_are_right_whatever_the_weights_scale_in_each_area():
    rows = survey(2000)
    table = means(rows, weights="w")
    assert (table["estimate"] / table["se"]).std() == pytest.approx(1, abs=0.06)
    rescaled = means(rows, weights=rows["w"] * 10.0 ** (rows["area"] % 5))
    assert_allclose(rescaled["se"], table["se"], rtol=1e-5)


def test_ties_gaps_and_weights_of_zero():
    rows = survey().assign(y=lambda d: (d["y"] > 0).astype("boolean"))
    rows.loc[rows["area"] == 2, "y"] = True
    rows.loc[rows["area"] == 1, "y"] = pd.NA
    rows.loc[rows["area"] == 5, "w"] = 0
    with pytest.warns(ebglm.EBWarning, match="groups 1, 5: no rows"):
        table = means(rows, weights="w")
    assert table.loc[2, "raw_se"] == 0
    assert (table["se"].drop([1, 5]) > 0.1).all()
    with pytest.raises(ValueError, match="'w' is negative in group 0"):
        means(rows.assign(w=rows.index - 1), weights="w")


@pytest.mark.parametrize("clusters", [None, "home"])
@pytest.mark.parametrize("strata", ["within", "region", "across"])
def test_with_strata_the_raw_error_is_that_of_rs_survey_package(strata, clusters):
    rows = pd.read_csv(PEERS / "survey_strata.csv")
    table = means(rows, weights="w", strata=strata, clusters=clusters)
    assert_allclose(table["raw_se"], table[f"se_{strata}_{clusters or 1}"], rtol=1e-8)


def test_strata_take_their_differences_out_of_the_error():
    rng = np.random.default_rng(1)
    area, part = np.divmod(np.arange(12000) // 2, 3)
    rows = pd.DataFrame({"area": area, "part": part, "y": rng.normal(3 * (part - 1))})
    table = means(rows, strata=["area", "part"])
    assert (table["design_df"] == 3).all()
    assert (table["se"] ** 2).mean() == pytest.approx(1 / 6, rel=0.05)
    assert (means(rows)["se"] ** 2).mean() > 1
