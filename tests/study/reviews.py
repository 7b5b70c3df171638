"""Effect sizes of studies that are small samples from real populations.

A study is a sample of one unit of a population, or of each of two units, and its true effect is
that of the whole units. No constant of the effect sizes was set on these.
"""

import numpy as np
import pandas as pd
from scipy import special

import ebglm
from tests.effects.designs import summary
from tests.study.real import populations, units_of

STUDIES = 40


def counts(rows):
    return {"events": rows.sum(axis=1), "total": rows.shape[1]}


def quartiles(rows):
    return summary(rows, "quartiles")


def is_numeric(units):
    return len(np.unique(np.concatenate(units))) > 2


def is_positive(units):
    return is_numeric(units) and min(map(np.min, units)) > 0


def has_events(units):
    """At least four events and four non-events are expected of 50 subjects from a typical unit."""
    risks = np.array([unit.mean() for unit in units])
    inside = risks.min() > 0 and risks.max() < 1 and 0.08 < np.median(risks) < 0.92
    return not is_numeric(units) and inside


# The function, what a study reports, its arms' sizes, the scale of a mean, and where it applies.
MEASURES = {
    "mean of 15": (ebglm.single_means, summary, [15], np.array, is_numeric),
    "difference, 15 and 30": (ebglm.mean_differences, summary, [15, 30], np.array, is_numeric),
    "the same from quartiles": (ebglm.mean_differences, quartiles, [15, 30], np.array, is_numeric),
    "response ratio, 15 and 30": (
        ebglm.log_response_ratios,
        summary,
        [15, 30],
        np.log,
        is_positive,
    ),
    "logit of 50": (ebglm.single_proportions, counts, [50], special.logit, has_events),
    "risk ratio, 50 and 100": (ebglm.log_risk_ratios, counts, [50, 100], np.log, has_events),
}


def replicate(rng, units, function, report, sizes, scale):
    """For ``se`` and then ``raw_se``: whether the mean and the studies are covered."""
    levels = scale([unit.mean() for unit in units])
    drawn = rng.integers(len(units), size=(len(sizes), STUDIES))
    arms = [
        report(np.array([rng.choice(units[i], size) for i in chosen]))
        for chosen, size in zip(drawn, sizes, strict=True)
    ]
    if len(arms) == 1:
        truth, mean, columns = levels[drawn[0]], levels.mean(), arms[0]
    else:
        truth, mean = levels[drawn[0]] - levels[drawn[1]], 0
        columns = {"treated": arms[0], "control": arms[1]}
    first, hits = function({"study": np.arange(STUDIES)}, **columns), []
    for se in ("se", "raw_se"):
        results = ebglm.EBNormalRegression.from_formula("estimate ~ 1", first, se=se).fit()
        (lower, upper), found = np.asarray(results.conf_int())[0], results.shrunken()
        own = truth[found.index]
        hits += [lower <= mean <= upper, np.mean((found.lower <= own) & (own <= found.upper))]
    return hits


def table(rng, replications):
    everyone = [[unit[:, 0] for unit in units_of(row)] for row in populations().itertuples()]
    rows = []
    for name, (*design, applies) in MEASURES.items():
        runs = [
            [replicate(rng, units, *design) for _ in range(max(2, replications // 5))]
            for units in filter(applies, everyone)
        ]
        coverage = 100 * np.mean(runs, axis=1)
        cells = [f"{values.mean():.1f} ({values.min():.0f})" for values in coverage.T]
        rows.append([name, len(runs), *cells])
    heads = ["Mean", "Shrunken", "Mean with `raw_se`", "Shrunken with `raw_se`"]
    return pd.DataFrame(rows, columns=["Measure", "Populations", *heads])
