"""Coverage of the two-stage analysis."""

import itertools
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.genmod import families

import ebglm
from tests.study import first_stages, reviews

PAGE = "effects.md"
LABELS = {
    "linear": "linear slopes",
    "counts": "slopes of counts",
    "hedges": "Hedges' g",
    "growth": "growth rates",
    "tables": "2 x 2 tables",
    "differences": "mean differences",
    "means": "single means, ratios and pairs",
    "quantiles": "means from quantiles",
    "events": "proportions and rates",
    "correlations": "correlations and reliabilities",
}
OVERVIEW = {
    "Pooled mean": ["Mean"],
    "Units": ["Shrunken", "Slopes"],
    "Mean with `raw_se`": ["Mean with `raw_se`"],
    "Units with `raw_se`": ["Shrunken with `raw_se`", "Slopes with `raw_se`"],
}


def share(hits):
    """Coverage in percent with its simulation error, from one figure a replication."""
    return f"{100 * np.mean(hits):.1f} ({100 * stats.sem(hits):.1f})"


def covered(table, truth):
    return ((table.lower <= truth) & (truth <= table.upper)).mean()


def length(table):
    return (table.upper - table.lower).median()


def overview(tables, columns):
    """For each table and each group of its columns, the mean coverage and the lowest."""

    def pair(table, names):
        cells = table[table.columns.intersection(names)].to_numpy().ravel()
        values = [float(cell.split()[0]) for cell in cells]
        return f"{np.mean(values):.1f} ({min(values):.1f})" if values else ""

    rows = [
        {"Data": label} | {head: pair(table, names) for head, names in columns.items()}
        for label, table in tables.items()
    ]
    return pd.DataFrame(rows)


def second_stage(first, truth, mean, se="se"):
    """Coverage of the units and of their mean, and length against the unshrunken interval."""
    results = ebglm.EBNormalRegression.from_formula("estimate ~ 1", first, se=se).fit()
    units = results.shrunken()
    ratio = length(units) / (2 * 1.96 * first[se].median())
    return covered(units, truth[units.index]), covered(results.summary_frame(), mean), ratio


def slopes(rng, k, points, prior_df, ratio):
    sizes = rng.integers(min(points), max(points) + 1, k)
    group = np.repeat(np.arange(k), sizes)
    time = np.concatenate([np.arange(size) for size in sizes])
    sd = np.ones(k) if np.isinf(prior_df) else np.sqrt(prior_df / rng.chisquare(prior_df, k))
    middle = np.mean(points)
    truth = rng.normal(1, np.sqrt(ratio * 12 / (middle**3 - middle)), k)
    y = rng.normal(size=k)[group] + truth[group] * time + sd[group] * rng.normal(size=len(group))
    data = {"y": y, "time": time, "group": group}
    first = ebglm.group_coefficients("y ~ time", data, groups="group", term="time")
    return *second_stage(first, truth, 1), second_stage(first, truth, 1, "raw_se")[0]


def linear_table(rng, replications):
    rows = []
    designs = [(8, (4,)), (30, (4,)), (30, (4, 10)), (30, (10,)), (200, (4,))]
    for (k, points), (prior_df, ratio) in itertools.product(
        designs, [(3, 0.3), (3, 5), (np.inf, 1)]
    ):
        units, mean, relative, raw = np.transpose(
            [slopes(rng, k, points, prior_df, ratio) for _ in range(replications)]
        )
        rows.append(
            {
                "Groups": k,
                "Points": " to ".join(map(str, points)),
                "Variances": "equal" if np.isinf(prior_df) else "unequal",
                "Ratio": f"{ratio:g}",
                "Slopes": share(units),
                "Length": f"{relative.mean():.2f}",
                "Mean": share(mean),
                "Slopes with `raw_se`": share(raw),
            }
        )
    return pd.DataFrame(rows)


def counts(rng, kind, points, size, k=20):
    group, time = np.divmod(np.arange(k * points), points)
    time = time / (points - 1) - 1
    truth = np.abs(rng.normal(1, 0.25, k))
    data = {"time": time, "group": group}
    if kind == "growth":
        means = np.diff(size * np.exp(truth[group] * time).reshape(k, points), prepend=0)
        data["y"] = rng.poisson(means).cumsum(axis=1).ravel()
        first = ebglm.exponential_growth(data, time="time", cumulative="y", groups="group")
        return second_stage(first, truth, 1)
    eta = truth[group] * (time + 0.5)
    if kind == "Poisson":
        data["y"], options = rng.poisson(size / points * np.exp(eta)), {}
    else:
        trials = np.full(len(time), size // points)
        data["y"], options = rng.binomial(trials, special.expit(eta)), {"trials": trials}
    first = ebglm.group_coefficients(
        "y ~ time", data, groups="group", term="time", family=getattr(families, kind)(), **options
    )
    return second_stage(first, truth, 1)


def count_table(rng, replications):
    rows = []
    for kind, (points, size) in itertools.product(
        ["Poisson", "Binomial", "growth"], [(4, 20), (4, 50), (10, 200)]
    ):
        units, mean, relative = np.transpose(
            [counts(rng, kind, points, size) for _ in range(replications)]
        )
        rows.append(
            {
                "First stage": kind.capitalize(),
                "Points": points,
                "Size": size,
                "Slopes": share(units),
                "Length": f"{relative.mean():.2f}",
                "Mean": share(mean),
            }
        )
    return pd.DataFrame(rows)


def run(effort):
    parts = {"linear": linear_table, "counts": count_table}
    parts |= {name: partial(first_stages.table, name) for name in first_stages.CASES}
    parts["reviews"] = reviews.table
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "No estimate for|The counts are sparse|The quantiles", ebglm.EBWarning
        )
        seeds = 0, 1, *range(3, len(parts) + 1)
        tables = {
            name: table(np.random.default_rng(seed), max(2, round(500 * effort)))
            for seed, (name, table) in zip(seeds, parts.items(), strict=True)
        }
    tables["overview"] = overview({label: tables[name] for name, label in LABELS.items()}, OVERVIEW)
    return {(PAGE, name): table for name, table in tables.items()}
