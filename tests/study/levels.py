"""Coverage of `EBGLM` with two groupings, on a grid that set no constant."""

import warnings

import numpy as np
import pandas as pd
from scipy import special

import ebglm
from tests.study.effects import covered

PAGE = "levels.md"
TRUTH = {"Intercept": -0.5, "x": 0.6, "z": 0.3}
GROUPS = {5: 40, 30: 120, 200: 400}  # by the number of top groups, that of the finer ones
ROWS = {"1 to 3": (1, 3), "4 to 12": (4, 12), "50": (50, 50)}
SHAPE = 2.0
# The family, the rows a finer group, the sd of both groupings' effects, and the top groups.
CELLS = [
    ("binomial", "1 to 3", 0.3, 5),
    ("binomial", "1 to 3", 2, 5),
    ("binomial", "1 to 3", 2, 30),
    ("binomial", "1 to 3", 1, 200),
    ("binomial", "4 to 12", 1, 5),
    ("binomial", "4 to 12", 0.3, 30),
    ("binomial", "50", 0.3, 5),
    ("binomial", "50", 2, 5),
    ("poisson", "1 to 3", 2, 5),
    ("poisson", "1 to 3", 0.3, 200),
    ("poisson", "4 to 12", 1, 30),
    ("negative-binomial", "1 to 3", 1, 30),
    ("negative-binomial", "4 to 12", 0.3, 5),
    ("gamma", "1 to 3", 1, 5),
]


def draw(rng, family, eta):
    if family == "binomial":
        return rng.binomial(1, special.expit(eta))
    mean = np.exp(eta) if family == "poisson" else rng.gamma(SHAPE, np.exp(eta) / SHAPE)
    return mean if family == "gamma" else rng.poisson(mean)


def trial(rng, design, family, rows, sd, tops):
    """x varies by row, and z by top group."""
    k = GROUPS[tops]
    g = np.arange(k).repeat(rng.integers(ROWS[rows][0], ROWS[rows][1] + 1, k))
    top = g % tops if design == "nested" else rng.permutation(len(g)) % tops
    own, above = rng.normal(0, sd, k), rng.normal(0, sd, tops)
    data = pd.DataFrame({"g": g, "top": top, "x": rng.normal(size=len(g))})
    data["z"] = rng.normal(size=tops)[top]
    eta = data.assign(Intercept=1)[list(TRUTH)].to_numpy() @ [*TRUTH.values()] + own[g] + above[top]
    data["y"] = draw(rng, family, eta)
    res = ebglm.EBGLM.from_formula("y ~ x + z + (1 | g) + (1 | top)", data, family=family).fit()
    limits, truth = res.conf_int(), pd.Series(TRUTH)
    found = {
        "Coefficients": truth.between(limits[0], limits[1]).mean(),
        "Groups": covered(res.deviations("g"), own),
        "Top groups": covered(res.deviations("top"), above),
        "Variances": covered(res.variance_components(), sd**2),
        "Converged": res.converged,
    }
    if design == "nested":
        rates = pd.Series(res.model.family.mean(eta)).groupby(g).mean()
        found["Rates"] = covered(res.shrunken(), rates)
    if "shape" in (measures := res.heterogeneity()):
        found["Shape"] = measures["shape_lower"] <= SHAPE <= measures["shape_upper"]
    return found


def cell(runs, design, place):
    """A fit whose variance or coefficient has no finite estimate is refused, and counted."""
    rng, found = np.random.default_rng([design == "nested", place]), []
    for _ in range(runs):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ebglm.EBWarning)
            try:
                found.append(trial(rng, design, *CELLS[place]))
            except ValueError as error:
                if "no finite estimate" not in str(error):
                    raise
    shares = 100 * pd.DataFrame(found).astype(float).mean()
    return shares.to_dict() | {"Refused": runs - len(found)}


def run(effort):
    rows = []
    for design in "nested", "crossed":
        for place, setting in enumerate(CELLS):
            runs = max(2, round(effort * (50 if setting[-1] == 200 else 150)))
            labels = dict(zip(["Family", "Rows", "sd", "Tops"], setting, strict=True))
            rows.append({"Design": design, **labels, "Runs": runs} | cell(runs, design, place))
            print(rows[-1], flush=True)
    table = pd.DataFrame(rows).astype({"sd": str, "Tops": str, "Runs": str, "Refused": str})
    table.loc[len(table)] = table.mean(numeric_only=True)
    return {(PAGE, "levels"): table.round(1).fillna({"Design": "mean"}).fillna("")}
