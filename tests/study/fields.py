"""Coverage with ``ar1``, ``car`` and ``spread=``: on real maps and panels, and in simulations."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal, sparse

import ebglm
from tests.study import panels

PAGE, MAPS = "fields.md", Path(__file__).parent / "maps"
CASES = [  # the map, the truth, its covariate, and the replications
    ("columbus", "CRIME", "INC", 60),
    ("columbus", "HOVAL", "INC", 60),
    ("cars", "price.1960", "tax.charges", 60),
    ("cars", "tax.charges", "price.1960", 60),
    ("boston", "CMEDV", "LSTAT", 30),
    ("boston", "NOX", "AGE", 30),
    ("boston", "RM", "LSTAT", 30),
    ("counties", "pc_turnout", "pc_income", 10),
    ("counties", "pc_homeownership", "pc_income", 10),
]
FORECASTS = "gapminder", "Cigar", "PSID7682", "dietox", "sleepstudy", "Oxboys", "Milk", "Fatalities"


def read_map(name):
    """The areas, and their pairs. Each is also paired with itself, since some are islands."""
    areas, pairs = (pd.read_csv(MAPS / f"{name}{end}.csv") for end in ("", "_neighbours"))
    return areas, pd.concat([pairs, areas[["area"]].assign(neighbour=areas["area"])])


def inside(truth, table):
    return 100 * np.mean((table["lower"] <= truth) & (truth <= table["upper"]))


def on_map(name, outcome, covariate, count):
    (areas, pairs), rng = read_map(name), np.random.default_rng([25, *outcome.encode()])
    near = sparse.csr_array((np.ones(len(pairs)), (pairs["area"], pairs["neighbour"])))
    near = 1.0 * (near + near.T > 0)
    truth, x, found = areas[outcome], areas[covariate], []
    se = np.std(truth - np.polyval(np.polyfit(x, truth, 1), x))
    for _ in range(count):
        placebo = rng.normal(size=len(areas))
        for _ in range(5):
            placebo = near @ placebo / near.sum(axis=1)
        data = areas.assign(y=rng.normal(truth, se), x=x, placebo=placebo)
        for terms, keywords in ("+ car(area)", {"neighbours": pairs}), ("", {}):
            formula = f"y ~ x + placebo {terms}"
            res = ebglm.EBNormalRegression.from_formula(formula, data, se=se, **keywords).fit()
            table, is_held = res.shrunken(), res.pvalues["placebo"] > 0.05
            square = np.mean((table["estimate"] - truth) ** 2)
            found.append([inside(truth, table), 100 * is_held, square])
    ours, plain = np.reshape(found, (count, 2, 3)).mean(axis=0)
    values = *ours[:2], plain[1], ours[2] / plain[2]
    names = "areas", "placebo", "placebo, without", "MSE / without"
    return {"truth": f"{name}, {outcome}"} | dict(zip(names, values, strict=True))


def forecasts(name, count):
    data, rng, found = panels.panel(name), np.random.default_rng([25, *name.encode()]), []
    groups, origin = data["g"].unique(), np.ceil(0.75 * data["t"].max())
    for _ in range(count):
        some = data[data["g"].isin(rng.choice(groups, min(20, len(groups) - 2), replace=False))]
        for terms in "", " + ar1(t | g)":
            early = some[some["t"] <= origin]
            res = ebglm.EBVarianceWLS.from_formula(panels.FORMULA + terms, early).fit()
            for time in origin + 1, data["t"].max():
                later = some[some["t"] == time]
                new, y = res.get_prediction(later), later["y"].to_numpy()
                square = np.mean((new.predicted_mean - y) ** 2)
                found.append([*panels.scores(y, *new.conf_int(obs=True).T), square])
    lines, ours = np.reshape(found, (count, 2, 2, 4)).mean(axis=0)
    for period, line, own in zip(("next", "last"), lines, ours, strict=True):
        ratios = {"length / line's": own[1] / line[1], "RMSE / line's": np.sqrt(own[3] / line[3])}
        yield {"panel": f"{name}, {period}", "with ar1": own[0], "line": line[0]} | ratios


def series(rng, groups, rho):
    """A level, a series and noise, of variances 1, 1 and 1/4. The ninth period is forecast."""
    shocks = rng.normal(size=(groups, 9)) * np.append(1, np.full(8, np.sqrt(1 - rho**2)))
    mean = rng.normal(size=(groups, 1)) + signal.lfilter([1], [1, -rho], shocks)
    data = pd.DataFrame({"g": np.arange(groups).repeat(9), "t": np.tile(np.arange(9), groups)})
    data["y"] = rng.normal(mean.ravel(), 0.5)
    res = ebglm.EBVarianceWLS.from_formula(
        "y ~ t + (1 | g) + ar1(t | g)", data[data["t"] < 8]
    ).fit()
    later = data[data["t"] == 8]
    new = later["y"].between(*res.get_prediction(later).conf_int(obs=True).T)
    return (
        100 * (res.pvalues["t"] > 0.05),
        inside(rho, res.structure_parameters()),
        100 * new.mean(),
    )


def review(rng, studies, slope):
    data = pd.DataFrame({"x": rng.normal(size=studies), "v": rng.uniform(0.02, 0.3, studies)})
    true = rng.normal(0, np.sqrt(0.2 * np.exp(slope * data["x"])))
    data["y"] = rng.normal(true, np.sqrt(data["v"]))
    res = ebglm.EBNormalRegression.from_formula("y ~ x", data, variance="v", spread="~ x").fit()
    shape = inside(slope, res.structure_parameters())
    return 100 * (res.pvalues["x"] > 0.05), shape, inside(true, res.shrunken())


def moderated(rng, groups, slope):
    """Groups of five, whose variances scatter about the trend on 6 df."""
    x, level, g = rng.normal(size=groups), rng.normal(size=groups), np.arange(groups).repeat(5)
    sd = np.sqrt(np.exp(slope * x) * 6 / rng.chisquare(6, groups))
    data = pd.DataFrame({"g": g, "x": x[g], "y": rng.normal(level[g], sd[g])})
    res = ebglm.EBVarianceWLS.from_formula("y ~ x + (1 | g)", data, spread="~ x").fit()
    shape = inside(slope, res.structure_parameters())
    return 100 * (res.pvalues["x"] > 0.05), shape, inside(level, res.shrunken())


def simulated(make, size, shape, count):
    rng = np.random.default_rng([25, size])
    found = np.mean([make(rng, size, shape) for _ in range(count)], axis=0)
    names = "coefficient", "rho or slope", "forecasts or units"
    return {"design": f"{make.__name__}, {size}, {shape}"} | dict(zip(names, found, strict=True))


def run(effort):
    def scaled(count):
        return max(2, round(count * effort))

    designs = [(series, 10, 0.4), (series, 30, 0.8), (review, 15, 1), (review, 60, 1)]
    designs += [(moderated, 12, 1), (moderated, 50, 1)]
    with warnings.catch_warnings(action="ignore", category=ebglm.EBWarning):
        maps = pd.DataFrame([on_map(*case, scaled(count)) for *case, count in CASES])
        later = pd.DataFrame([row for name in FORECASTS for row in forecasts(name, scaled(20))])
        known = pd.DataFrame([simulated(*design, scaled(200)) for design in designs])
    for table in maps, later:
        table.loc[len(table)] = ["mean", *table.iloc[:, 1:].mean()]
    tables = {"maps": maps, "forecasts": later, "simulated": known}
    return {(PAGE, name): table.apply(_as_text) for name, table in tables.items()}


def _as_text(column):
    if column.dtype != float:
        return column
    return column.map("{:.2f}".format if "/" in column.name else "{:.1f}".format)
