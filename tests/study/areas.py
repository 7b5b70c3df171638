"""The small-area and league-table guides' routes, on the real populations of ``real``.

A survey's rows are drawn with unequal chances, which rise a little with their outcome, and are
weighted to match.
"""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

import ebglm
from tests.study import real
from tests.study.review import PAGE, covers

SIZES = np.array([0, 0, 1, 1, 2, 3, 4, 6, 8, 12, 20, 30])


def with_chances(rng, unit):
    outcomes = unit[:, 0]
    chances = rng.lognormal(0, 0.6, len(unit)) * (0.8 + 0.4 * stats.rankdata(outcomes) / len(unit))
    return outcomes, np.cumsum(chances) / chances.sum(), chances.mean() / chances


def surveys(units, k, replications):
    """Yield a survey's rows, the register of its areas, and their true means."""
    rng = np.random.default_rng([k, len(units)])
    means = np.array([unit[:, 0].mean() for unit in units])
    x = stats.zscore(stats.rankdata(means) + rng.normal(0, 0.4 * len(units), len(units)))
    units = [with_chances(rng, unit) for unit in units]
    for _ in range(replications):
        drawn, sizes = rng.integers(len(units), size=k), rng.permutation(np.resize(SIZES, k))
        people, rows = rng.lognormal(8, 0.7, k), []
        for area, (unit, size) in enumerate(zip(drawn, sizes, strict=True)):
            outcomes, cumulative, weights = units[unit]
            picks = np.searchsorted(cumulative[:-1], rng.random(size))
            weights = weights[picks] * people[area] / max(size, 1)
            rows.append(np.c_[np.full(size, area), outcomes[picks], weights])
        rows = pd.DataFrame(np.vstack(rows), columns=["area", "y", "w"]).astype({"area": int})
        yield rows, pd.DataFrame({"x": x[drawn], "people": people}), means[drawn]


def second_stage(direct, register):
    areas = register.join(direct[["estimate", "se", "nobs"]])
    return ebglm.EBNormalRegression.from_formula("estimate ~ x", areas, se="se").fit()


def measure(rows, register, truth):
    direct = ebglm.survey_means(rows, outcome="y", groups="area", weights="w")
    res = second_stage(direct, register)
    table, nobs = res.area_estimates(), direct["nobs"].reindex(register.index, fill_value=0)
    hits, people = 100 * covers(table, truth), register["people"]
    fixed = res.benchmark("people", people @ truth)
    precision = ebglm.group_coefficients(
        "y ~ 1", rows, groups="area", term="Intercept", weights="w"
    )
    squares = [np.mean((t["estimate"] - truth)[nobs > 0] ** 2) for t in (table, fixed)]
    return {
        "all": hits.mean(),
        "no row": hits[nobs == 0].mean(),
        "one row": hits[nobs == 1].mean(),
        "2 to 30": hits[nobs > 1].mean(),
        "benchmarked": 100 * covers(fixed, truth).mean(),
        "by `group_coefficients`": 100
        * covers(second_stage(precision, register).area_estimates(), truth).mean(),
        "MSE": squares[0],
        "direct": np.mean((direct["estimate"] - truth[direct.index]) ** 2),
    }


def league(rows, means, params):
    """The coverage of the deviations, and of their ranks."""
    table = ebglm.EBVarianceWLS.from_formula("y ~ x", rows, groups="g").fit().league_table()
    table, x = table.sort_index(), rows.groupby("g")["x"].mean().to_numpy()
    truth = means - params[0] - params[1] * x
    # A unit that was drawn twice ties with itself.
    ranks = stats.rankdata(-truth.round(9), "ordinal")
    inside = (table["rank_lower"] <= ranks) & (ranks <= table["rank_upper"])
    return {"deviations": 100 * covers(table, truth).mean(), "ranks": 100 * inside.mean()}


def leagues(chosen, effort):
    cells = {}
    for population in chosen[chosen["event"] == ""].itertuples():
        units = real.units_of(population)
        for k in (15, 60):
            drawn = real.samples(units, k, (5, 41), max(2, round(60 * effort)))
            cells[k, population.name] = pd.DataFrame([league(*case) for case in drawn]).mean()
    cells = pd.DataFrame(cells).T.rename_axis(["units", "population"])
    return real.tabulate(cells, ["units"], cells.columns, [])


def run(effort):
    every, cells = real.populations(), {}
    chosen = every[(every["half"] == "report") | (every["event"] != "")]
    with warnings.catch_warnings(action="ignore", category=ebglm.EBWarning):
        ranked = leagues(chosen, effort)
        for population in chosen.itertuples():
            units = real.units_of(population)
            for k in (24, 120):
                drawn = surveys(units, k, max(2, round(effort * (150 if k < 50 else 50))))
                cell = pd.DataFrame([measure(*survey) for survey in drawn]).mean()
                cell["MSE"] /= cell.pop("direct")
                cells["shares" if population.event else "means", k, population.name] = cell
    cells = pd.DataFrame(cells).T.rename_axis(["outcome", "areas", "population"])
    table = real.tabulate(cells, ["outcome", "areas"], cells.columns[:-1], ["MSE"])
    return {(PAGE, "areas"): table, (PAGE, "league"): ranked}
