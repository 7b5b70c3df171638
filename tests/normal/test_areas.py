"""Estimates for every area, and their benchmark."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import ebglm


def areas():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.normal(size=14), "se": rng.uniform(0.1, 0.4, 14)})
    data["y"] = rng.normal(2 + 0.3 * data["x"], np.hypot(0.2, data["se"]))
    data.loc[[3, 8], ["y", "se"]] = np.nan
    return data.assign(people=rng.integers(100, 900, 14)).rename(index="a{}".format)


def fit(data):
    return ebglm.EBNormalRegression.from_formula("y ~ x", data, se="se").fit()


def test_sampled_areas_are_shrunk_and_the_others_predicted():
    res = fit(areas())
    table, new = res.area_estimates(), res.get_prediction(areas().loc[["a3", "a8"]]).summary_frame()
    assert table.index.equals(areas().index)
    assert_allclose(table[table["sampled"]].iloc[:, :4], res.shrunken().iloc[:, -4:])
    unsampled = table.loc[~table["sampled"], ["estimate", "lower", "upper"]]
    assert_allclose(unsampled, new[["mean", "obs_ci_lower", "obs_ci_upper"]])
    pd.testing.assert_frame_equal(fit(areas().dropna()).area_estimates(areas()[::-1])[::-1], table)
    assert_allclose(table["cv"], 100 * table["std_err"] / table["estimate"])
    # The coefficient of variation of exp(x) is, to first order, the standard error of x.
    assert_allclose(res.area_estimates(transform=np.exp)["cv"], 100 * table["std_err"], rtol=1e-6)


@pytest.mark.parametrize("transform", [None, np.exp])
@pytest.mark.parametrize("method", ["variance", "difference", "ratio"])
def test_the_total_is_met_and_no_interval_narrows(method, transform):
    res, people = fit(areas()), areas()["people"]
    before = res.area_estimates(transform=transform)
    total = 1.05 * people @ before["estimate"]
    after = res.benchmark("people", total, method=method, transform=transform)
    assert people @ after["estimate"] == pytest.approx(total)
    assert_allclose(after["lower"], before["lower"])
    assert (after[["std_err", "upper"]] > before[["std_err", "upper"]]).all(axis=None)
    alike = {"difference": after["move"], "ratio": after["estimate"] / before["estimate"]}
    assert np.ptp(alike.get(method, 0)) < 1e-12


def test_the_default_is_the_least_move_in_standard_errors():
    res, share = fit(areas()), areas()["people"] / areas()["people"].sum()
    before = res.area_estimates()
    meets = {"type": "eq", "fun": lambda move: share @ (before["estimate"] + move) - 2.2}
    least = optimize.minimize(
        lambda move: np.sum((move / before["std_err"]) ** 2),
        np.zeros(14),
        constraints=meets,
        tol=1e-12,
    )
    assert_allclose(res.benchmark(share[::-1], 2.2)["move"], least.x, atol=1e-6)


def test_no_area_is_silently_left_out_of_the_total():
    data = areas()
    with pytest.raises(ValueError, match="weights has rows 'a3', 'a8'"):
        fit(data.dropna()).benchmark(data["people"], 1e4)
    with pytest.raises(ValueError, match="left out 2 rows"):
        ebglm.EBNormalRegression(data["y"], se=data["se"]).fit().benchmark(data["people"], 1e4)
    with pytest.raises(ValueError, match="covariate is missing in row 'a3'"):
        fit(data.assign(x=data["x"].drop("a3"))).benchmark("people", 1e4)
    with pytest.raises(ValueError, match="areas lacks the fitted row 'a0'"):
        fit(data).area_estimates(data[1:])
    with pytest.raises(ValueError, match="'people' is missing"):
        fit(data).benchmark(data["people"].where(data["x"] > 0), 1e4)


def poverty():
    rng = np.random.default_rng(97)
    x, area = np.linspace(0, 1, 30), np.repeat(np.arange(30), rng.integers(15, 60, 30))
    rows = pd.DataFrame({"area": area, "x": x[area], "weight": rng.uniform(1, 4, len(area))})
    return rows.assign(poor=rng.random(len(area)) < (0.005 + 0.3 * x**3)[area])


def second_stage(direct):
    return ebglm.EBNormalRegression.from_formula("estimate ~ x", direct, se="se").fit()


@pytest.mark.parametrize("method", ["variance", "difference", "ratio"])
@pytest.mark.parametrize("route", ["survey", "complement", "count", "rows"])
def test_shares_stay_in_range_and_keep_what_they_covered(route, method):
    rows, most, total = poverty(), 1, 0.03
    if route == "complement":
        rows["poor"], total = ~rows["poor"], 0.97
    elif route == "count":
        rows["poor"], most = 20 * rows["poor"], np.inf
    direct = ebglm.survey_means(rows, outcome="poor", groups="area", weights="weight")
    res = second_stage(pd.read_csv(io.StringIO(direct.to_csv()), index_col=0))
    if route == "rows":
        with pytest.warns(ebglm.EBWarning, match="tied replicates"):
            res = ebglm.EBVarianceWLS.from_formula("poor ~ x + (1 | area)", rows).fit()
    free, table = res.area_estimates(bounds=(-np.inf, np.inf)), res.area_estimates()
    moved = res.benchmark(np.full(30, 1 / 30), total, method=method)
    assert not free["estimate"].between(0, most).all()
    assert moved["estimate"].mean() == pytest.approx(total)
    assert_allclose(table["estimate"], free["estimate"].clip(0, most))
    for found in (table, moved):
        assert ((found["lower"] >= 0) & (found["upper"] <= most)).all()
        assert (found["estimate"].between(found["lower"], found["upper"])).all()
        assert (found["lower"] <= free["lower"].clip(0)).all()
        assert (found["upper"] >= free["upper"].clip(upper=most)).all()
        assert (found["upper"] - found["lower"] > 0.01).all()


def test_a_tables_range_is_saved_and_gives_way_to_a_rescaling(tmp_path):
    direct = ebglm.survey_means(poverty(), outcome="poor", groups="area", weights="weight")
    res = second_stage(direct)
    res.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(
        type(res).load(tmp_path / "fit").area_estimates(), res.area_estimates()
    )
    assert_allclose(res.shrunken(data=direct[["estimate", "se", "x"]]), res.shrunken(), atol=1e-3)
    percent = second_stage(direct.assign(estimate=100 * direct["estimate"], se=100 * direct["se"]))
    assert_allclose(percent.area_estimates()["upper"], 100 * res.area_estimates()["upper"], 1e-5)
    handed = second_stage(direct[["estimate", "se", "x"]]).area_estimates(bounds=(0, 1))
    assert_allclose(handed["lower"], res.area_estimates()["lower"])
    with pytest.raises(ValueError, match="bounds must be two rising numbers"):
        res.area_estimates(bounds=(1, 0))


def test_a_benchmark_keeps_to_the_range_of_a_transform():
    moved = fit(areas()).benchmark(np.full(14, 1 / 14), 0.99, transform=special.expit)
    assert moved["estimate"].mean() == pytest.approx(0.99)
    assert moved[["estimate", "upper"]].max(axis=None) == 1
