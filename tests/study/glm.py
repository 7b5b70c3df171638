"""Coverage of the exact models, by simulation and on the real populations of yes and no."""

import warnings
import zlib
from functools import cache

import numpy as np
import pandas as pd
from scipy import special, stats

import ebglm
from tests.study import odds_ratios, real
from tests.study.effects import covered, overview, share

PAGE = "glm.md"
NEW = pd.DataFrame({"x": [1.0], "z": [0.0]})
NORMAL = special.ndtri((np.arange(400) + 0.5) / 400)


def scales(family):
    """The link, its inverse, and the keyword for the sizes."""
    if family == "poisson":
        return np.log, np.exp, {"exposure": "n"}
    return special.logit, special.expit, {"trials": "n"}


def counts(rng, family, size, rate):
    return rng.poisson(size * rate) if family == "poisson" else rng.binomial(size, rate)


def lognormal_sizes(rng, median, count):
    return np.ceil(median * rng.lognormal(0, 0.6, count)).astype(int)


def new_unit(res, family, mean, sd):
    """The chance that a new unit at NEW is covered, and whether the average over units is."""
    link, inverse, _ = scales(family)
    row = res.get_prediction(NEW).summary_frame().iloc[0]
    with np.errstate(divide="ignore"):
        chance = np.diff(stats.norm.cdf(link(row.iloc[-2:].to_numpy()), mean, sd))[0]
    average = (
        np.exp(mean + sd**2 / 2) if family == "poisson" else inverse(mean + sd * NORMAL).mean()
    )
    return {"New unit": chance, "Average": row["mean_ci_lower"] <= average <= row["mean_ci_upper"]}


def coefficients(res, **truth):
    lower, upper = res.conf_int().to_numpy().T
    values = np.array(list(truth.values()))
    return dict(zip(truth, (lower <= values) & (values <= upper), strict=True))


def one_row(rng, family, k, risk, size, sd):
    link, inverse, sizes = scales(family)
    data = pd.DataFrame({"x": rng.normal(size=k), "n": lognormal_sizes(rng, size, k)})
    own = rng.normal(0, sd, k)
    truth = inverse(link(risk) + 0.3 * data["x"].to_numpy() + own)
    data["y"] = counts(rng, family, data["n"], truth)
    res = ebglm.EBGLM.from_formula("y ~ x", data, family=family, **sizes).fit()
    return {
        **coefficients(res, Intercept=link(risk), Slope=0.3),
        "Units": covered(res.shrunken(), truth),
        "Deviations": covered(res.deviations(), own),
        **new_unit(res, family, link(risk) + 0.3, sd),
        "Plug-in units": covered(res.shrunken(interval="plugin"), truth),
    }


def grouped(rng, k, rows):
    """Units of about so many rows, with x varying within them and z between."""
    unit = np.arange(k).repeat(rng.integers(rows // 2 + 1, 3 * rows // 2 + 1, k))
    return pd.DataFrame({"g": unit, "x": rng.normal(size=len(unit)), "z": rng.normal(size=k)[unit]})


def unit_rates(data, rates):
    return (data["n"] * rates).groupby(data["g"]).sum() / data["n"].groupby(data["g"]).sum()


def patients(rng, k, risk, rows, sd):
    data, own = grouped(rng, k, rows).assign(n=1), rng.normal(0, sd, k)
    rates = special.expit(special.logit(risk) + 0.6 * data["x"] + 0.3 * data["z"] + own[data["g"]])
    data["y"] = rng.random(len(data)) < rates
    res = ebglm.EBGLM.from_formula("y ~ x + z + (1 | g)", data, family="binomial").fit()
    return {
        **coefficients(res, Intercept=special.logit(risk), Within=0.6, Between=0.3),
        "Units": covered(res.shrunken(), unit_rates(data, rates)),
        "Deviations": covered(res.deviations(), own),
        "New unit": new_unit(res, "binomial", special.logit(risk) + 0.6, sd)["New unit"],
    }


def noisy_counts(rng, family, kind, size, rate):
    """Counts with the given mean, and more variance than their family has."""
    if kind == "clumps":  # of three events, on average
        if family == "binomial":
            return 3 * rng.binomial(size // 3, rate)
        return rng.poisson(2 * rng.gamma(size * rate / 2))
    if kind == "wandering":
        if family == "binomial":
            return rng.binomial(size, rng.beta(4, 4 / rate - 4))
        rate = rate * rng.lognormal(-0.125, 0.5, len(rate))
    return counts(rng, family, size, rate)


def dispersed(rng, family, kind, k, rows, size):
    link, inverse, sizes = scales(family)
    data, own = grouped(rng, k, rows), rng.normal(0, 0.6, k)
    data["n"] = 3 * lognormal_sizes(rng, size / 3, len(data))
    slopes = 0.3 + rng.normal(0, 0.3 * (kind == "own slopes"), k)
    rates = inverse(link(0.1) + own[data["g"]] + slopes[data["g"]] * data["x"] + 0.3 * data["z"])
    data["y"] = noisy_counts(rng, family, kind, data["n"].to_numpy(), rates.to_numpy())
    model = ebglm.EBGLM.from_formula("y ~ x + z + (1 | g)", data, family=family, **sizes)
    res, trusting, truth = model.fit(), model.fit(dispersion=False), unit_rates(data, rates)
    return {
        **coefficients(res, Intercept=link(0.1), Within=0.3, Between=0.3),
        "Units": covered(res.shrunken(), truth),
        "Trusting: within": coefficients(trusting, a=0, b=0.3, c=0)["b"],
        "Trusting: units": covered(trusting.shrunken(), truth),
    }


def slopes(rng, family, k, size, sd, correlation):
    link, inverse, sizes = scales(family)
    data = grouped(rng, k, 4)
    data["n"] = lognormal_sizes(rng, size, len(data))
    factor = np.array([[0.6, 0], [sd * correlation, sd * np.sqrt(1 - correlation**2)]])
    own = rng.normal(size=(k, 2)) @ factor.T + [link(0.1), 0.3]
    rates = inverse(own[data["g"], 0] + own[data["g"], 1] * data["x"])
    data["y"] = counts(rng, family, data["n"], rates)
    res = ebglm.EBGLM.from_formula("y ~ x + (x | g)", data, family=family, **sizes).fit()
    table, spread = res.shrunken_coefficients(), np.linalg.norm(factor.sum(axis=0))
    return {
        **coefficients(res, Intercept=link(0.1), Slope=0.3),
        "Units": covered(res.shrunken(), unit_rates(data, rates)),
        "Own intercepts": covered(table.iloc[::2], own[:, 0]),
        "Own slopes": covered(table.iloc[1::2], own[:, 1]),
        "Variances": covered(res.variance_components(), np.array([0.6, sd]) ** 2),
        "New unit": new_unit(res, family, link(0.1) + 0.3, spread)["New unit"],
    }


def population(rng, name, k):
    """k units of a real population, with 5 to 60 rows of each."""
    rates = true_rates(name)
    truth, n = rng.choice(rates, k), rng.integers(5, 61, k)
    res = ebglm.EBGLM(rng.binomial(n, truth), family="binomial", trials=n).fit()
    lower, upper = res.get_prediction(np.ones((1, 1))).conf_int(obs=True)[0]
    return {
        "Units": covered(res.shrunken(), truth),
        "New unit": np.mean((lower <= rates) & (rates <= upper)),
        "Plug-in units": covered(res.shrunken(interval="plugin"), truth),
    }


@cache
def true_rates(name):
    (chosen,) = real.populations().query("name == @name").itertuples()
    return np.array([unit.mean() for unit in real.units_of(chosen)])


def measure(replicate, cell, replications):
    """A row for each replication, but for those whose data have no finite estimate."""
    rng, runs = np.random.default_rng(zlib.crc32(repr(cell).encode())), []
    for _ in range(replications):
        try:
            runs.append(replicate(rng, *cell))
        except ValueError as error:
            if "finite estimate" not in str(error) and "too few" not in str(error):
                raise
    return pd.DataFrame(runs, dtype=float)


def table(replicate, heads, cells, effort):
    """A row for each cell, from a dict of the cells and their numbers of replications."""
    rows = []
    for cell, full in cells.items():
        replications = max(2, round(full * effort))
        runs = measure(replicate, cell, replications)
        labels = [f"{value:g}" if isinstance(value, float) else value for value in cell]
        found = {name: share(hits) for name, hits in runs.items()}
        refused = {"Refused": f"{1 - len(runs) / replications:.1%}"}
        rows.append(dict(zip(heads, labels, strict=True)) | found | refused)
    return pd.DataFrame(rows)


ONE_ROW = [
    ("binomial", 0.005, 400, 0.9),
    ("binomial", 0.02, 80, 0.45),
    ("binomial", 0.15, 35, 1.3),
    ("binomial", 0.5, 150, 0.25),
    ("poisson", 0.005, 250, 0.6),
    ("poisson", 0.08, 150, 1.1),
]
NOISES = "none", "clumps", "wandering", "own slopes"
YES_NO = real.populations().query("event != ''")["name"]
# For each block of the page: its label, its replication, the heads of its cells, and the cells.
BLOCKS = {
    "units": (
        "a row a unit",
        one_row,
        ["Family", "k", "Risk", "Size", "sd"],
        {(family, k, *rest): 1000 for family, *rest in ONE_ROW for k in (5, 13, 45, 500)},
    ),
    "patients": (
        "yes/no rows in units",
        patients,
        ["k", "Risk", "Rows", "sd"],
        {
            (5, 0.2, 40, 0.8): 600,
            (9, 0.01, 400, 0.5): 300,
            (20, 0.06, 25, 1.1): 300,
            (80, 0.4, 3, 0.9): 300,
        },
    ),
    "dispersed": (
        "counts in units, overdispersed or not",
        dispersed,
        ["Family", "Noise", "k", "Rows", "Size"],
        {
            (family, noise, *design): 300
            for family, design in [("binomial", (18, 5, 45)), ("poisson", (7, 8, 90))]
            for noise in NOISES
        }
        | {
            ("poisson", "clumps", 60, 2, 20): 300,
            ("poisson", "wandering", 60, 2, 150): 300,
        },
    ),
    "slopes": (
        "random slopes",
        slopes,
        ["Family", "k", "Size", "Slopes' sd", "Correlation"],
        {
            ("binomial", 7, 50, 0.45, 0.5): 200,
            ("poisson", 20, 25, 0.3, -0.5): 200,
        },
    ),
    "real": (
        "real populations",
        population,
        ["Population", "k"],
        {(name, k): 200 for name in YES_NO for k in (15, 60)},
    ),
    "tables": ("odds ratios", odds_ratios.replicate, odds_ratios.HEADS, odds_ratios.CELLS),
}
OVERVIEW = {
    "Coefficients": ["Intercept", "Slope", "Within", "Between", "Mean"],
    "Units": ["Units", "Shrunken", "Own intercepts", "Own slopes"],
    "Deviations": ["Deviations"],
    "New unit": ["New unit", "New table"],
    "Units, uncorrected": ["Plug-in units", "Plug-in", "Trusting: units"],
}


def run(effort):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No estimate for|The counts are sparse", ebglm.EBWarning)
        tables = {name: table(*block[1:], effort) for name, block in BLOCKS.items()}
    tables["overview"] = overview({BLOCKS[name][0]: tables[name] for name in BLOCKS}, OVERVIEW)
    return {(PAGE, name): table for name, table in tables.items()}
