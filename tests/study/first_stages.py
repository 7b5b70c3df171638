"""Coverage of a second stage on effect sizes and growth rates, with ``se`` and with ``raw_se``."""

from functools import partial

import numpy as np
import pandas as pd

import ebglm
from tests.effects import designs


def cases(label, draw, settings, **options):
    """A case for each setting: the number of units, their mean, tau, and perhaps a slope."""
    return [(label, partial(draw, **options), *setting) for setting in settings]


def table_cases(name, function, mean, tau, **options):
    draw = partial(designs.tables, function=function, **options)
    both = [(100, mean, 0), (100, mean, tau)]
    few = [(12, mean, tau)]
    return [
        *cases(f"{name}, 25 an arm, risk 25%", draw, both, sizes=(25, 25), risk=0.25),
        *cases(f"{name}, 60 and 180, risk 8%", draw, both[1:], sizes=(60, 180), risk=0.08),
        *cases(f"{name}, 500 an arm, risk 20%", draw, few, sizes=(500, 500), risk=0.2),
    ]


def difference_cases(law, sizes, settings, **options):
    label = f"{law}, {sizes[0]} and {sizes[1]}"
    label += ", unequal sd" * ("scales" in options) + ", stretched" * ("stretch" in options)
    return cases(label, designs.differences, settings, law=law, sizes=sizes, **options)


def measure_cases(label, draw, measures, **options):
    """100 studies for each measure, which is given with its mean and tau."""
    return [
        (f"{label}, {measure}", partial(draw, measure=measure, **options), 100, *setting)
        for measure, setting in measures.items()
    ]


def quantile_cases(report):
    single = partial(cases, draw=designs.means, settings=[(20, 1, 0.25)], size=40, report=report)
    arms = {"sizes": (40, 40), "law": "exponential", "stretch": True, "report": report}
    return [
        *(single(f"{report}, one mean, {law}", law=law)[0] for law in designs.LAWS),
        *cases(f"{report}, difference, exponential", designs.differences, [(20, 1, 0.25)], **arms),
        *cases(
            f"{report}, Hedges' g", designs.standardised, [(20, 1, 0.25)], size=40, report=report
        ),
    ]


RISK_RATIOS = partial(designs.tables, function=ebglm.log_risk_ratios)
PETO = partial(designs.tables, function=ebglm.log_odds_ratios, method="peto")
PROBITS = partial(designs.tables, function=ebglm.risk_differences, measure="probit")
PROPORTIONS = {"logit": (-1.6, 0.6), "log": (-1.8, 0.3), "proportion": (0.25, 0.08)}
CHANGES = {
    "difference": (0.5, 0.25),
    "log-ratio": (0.3, 0.08),
    "standardized": (0.5, 0.25),
    "change-standardized": (0.5, 0.25),
}
RATE_CONTRASTS = {"log-ratio": (-0.3, 0.3), "difference": (0.4, 0.2)}
RELIABILITIES = {"bonett": (1.8, 0.25), "hakstian-whalen": (0.45, 0.05), "alpha": (0.82, 0.04)}
SMALL_G = [(100, mean, tau) for mean in (0.2, 0.6, 1.2, 2) for tau in (0, 0.3, 0.7)]
SMALL_GROWTH = [(20, 1, 0.25), (100, 1, 0), (100, 1, 0.25), (100, 2, 0.5), (100, 1.2, 0.1, 0.7)]
CASES = {
    "hedges": [
        *cases("8 an arm", designs.standardised, SMALL_G, size=8),
        *cases("8 an arm", designs.standardised, [(10, 1, 0.3), (100, 1, 0.2, 0.8)], size=8),
        *cases("4 an arm", designs.standardised, [(100, 1, 0.3)], size=4),
        *cases("300 an arm", designs.standardised, [(5, 1, 0.5), (100, 1, 0.5)], size=300),
    ],
    "growth": [
        *cases("20 cases, 4 times", designs.growth, SMALL_GROWTH, cases=20),
        *cases("20 cases, 8 times", designs.growth, SMALL_GROWTH, cases=20, points=8, span=3),
        *cases("10 cases, 4 times", designs.growth, [(100, 1, 0.25)], cases=10),
        *cases("2,000 cases, 4 times", designs.growth, SMALL_GROWTH[::4], cases=2000),
    ],
    "tables": [
        *table_cases("odds ratio", ebglm.log_odds_ratios, 0.6, 0.4),
        *table_cases("odds ratio, if-empty", ebglm.log_odds_ratios, 0.6, 0.4, method="if-empty"),
        *table_cases("risk ratio", ebglm.log_risk_ratios, -0.4, 0.3),
        *table_cases("risk difference", ebglm.risk_differences, 0.1, 0.04),
        *cases(
            "risk ratio, 80 an arm, risk 7%",
            RISK_RATIOS,
            [(20, -0.5, 0.25), (100, -0.5, 0.25)],
            sizes=(80, 80),
            risk=0.07,
        ),
        *cases(
            "risk ratio, 30 and 60, risk 15%",
            RISK_RATIOS,
            [(100, 0.3, 0.25)],
            sizes=(30, 60),
            risk=0.15,
        ),
        *cases("Peto, 60 an arm, risk 8%", PETO, [(100, -0.3, 0.25)], sizes=(60, 60), risk=0.08),
        *cases(
            "probit, 30 an arm, risk 25%", PROBITS, [(100, 0.4, 0.2)], sizes=(30, 30), risk=0.25
        ),
    ],
    "differences": [
        *difference_cases("normal", (4, 4), [(10, 1, 0.8), (100, 1, 0.8)]),
        *difference_cases("normal", (10, 10), [(100, 1, 0.3)], scales=0.5),
        *difference_cases("exponential", (10, 30), [(20, 1, 0.3), (100, 1, 0.3)]),
        *difference_cases("lognormal", (10, 30), [(100, 1, 0.3)], scales=0.5),
        *difference_cases("exponential", (10, 10), [(100, 1, 0.3)], stretch=True),
        *difference_cases("lognormal", (10, 10), [(100, 1, 0.3)], scales=0.5, stretch=True),
        *difference_cases("normal", (300, 300), [(12, 1, 0.3)], scales=0.5),
        *difference_cases("lognormal", (300, 300), [(30, 1, 0.3)], scales=0.5, stretch=True),
    ],
    "correlations": [
        *cases("12 pairs", designs.correlations, [(20, 0.5, 0.2), (100, 0.5, 0.2)], size=12),
        *cases("50 pairs", designs.correlations, [(100, 0.5, 0.2)], size=50),
        *measure_cases("25 pairs", designs.correlations, {"correlation": (0.35, 0.12)}, size=25),
        *measure_cases(
            "30 rows, 3 predictors",
            designs.regressions,
            {"z": (0.5, 0.15), "semipartial": (0.4, 0.1)},
            size=30,
        ),
        *measure_cases(
            "30 subjects, 10 items", designs.reliabilities, RELIABILITIES, size=30, items=10
        ),
    ],
    "events": [
        *measure_cases("35 subjects", designs.proportions, PROPORTIONS, size=35),
        *cases(
            "35 subjects, logit",
            designs.proportions,
            [(10, -1, 1.2), (100, -1, 1.2)],
            size=35,
            measure="logit",
        ),
        *measure_cases("6 events", designs.rates, {"log": (0, 0.6), "rate": (1, 0.25)}, exposure=6),
        *measure_cases("8 events an arm", designs.rate_contrasts, RATE_CONTRASTS, exposures=(8, 8)),
        *measure_cases(
            "7 and 14 events", designs.rate_contrasts, RATE_CONTRASTS, exposures=(7, 14)
        ),
    ],
    "means": [
        *measure_cases("8 normal", designs.means, {"mean": (1, 0.25)}, size=8, law="normal"),
        *measure_cases(
            "12 lognormal",
            designs.means,
            {"mean": (1, 0.25), "log": (1, 0.15)},
            size=12,
            law="lognormal",
        ),
        *cases(
            "4 an arm, normal, response ratio",
            designs.response_ratios,
            [(100, 0.25, 0.15)],
            sizes=(4, 4),
            law="normal",
            variation=0.2,
        ),
        *cases(
            "8 and 16, lognormal, response ratio",
            designs.response_ratios,
            [(100, 0.25, 0.15)],
            sizes=(8, 16),
            law="lognormal",
            variation=0.6,
        ),
        *measure_cases("12 pairs", designs.changes, CHANGES, size=12, correlation=0.7),
        *cases("t limits on 5 df", designs.reported, [(10, 1, 0.3), (100, 1, 0.3)], size=6),
    ],
    "quantiles": [case for report in list(designs.REPORTS)[1:] for case in quantile_cases(report)],
}


def replicate(rng, draw, k, mean, tau, slope):
    """For ``se`` and then ``raw_se``: whether the mean, the slope and the units are covered."""
    x = np.linspace(-1, 1, k)
    truth = mean + slope * x + rng.normal(0, tau, k)
    if draw.func is designs.growth:
        truth = np.abs(truth)
    first = draw(rng, truth).assign(x=x)
    formula, params = ("estimate ~ x", [mean, slope]) if slope else ("estimate ~ 1", [mean])
    hits = []
    for se in ("se", "raw_se"):
        results = ebglm.EBNormalRegression.from_formula(formula, first, se=se).fit()
        lower, upper = np.asarray(results.conf_int()).T
        inside, units = (lower <= params) & (params <= upper), results.shrunken()
        own = truth[units.index]
        hits += [inside[0], inside[-1], np.mean((units.lower <= own) & (own <= units.upper))]
    return hits


def row(rng, replications, label, draw, k, mean, tau, slope=0):
    runs = [replicate(rng, draw, k, mean, tau, slope) for _ in range(replications)]
    centre, trend, units, raw_centre, _, raw_units = (f"{100 * p:.1f}" for p in np.mean(runs, 0))
    return {
        "Design": label,
        "Units": k,
        "True effects": f"{mean:g}" + f" + {slope:g} x" * bool(slope) + f" ± {tau:g}",
        "Mean": centre + f" (slope {trend})" * bool(slope),
        "Shrunken": units,
        "Mean with `raw_se`": raw_centre,
        "Shrunken with `raw_se`": raw_units,
    }


def table(name, rng, replications):
    return pd.DataFrame([row(rng, replications, *case) for case in CASES[name]])
