"""The rows of the study "glm" for the exact model of 2 x 2 tables."""

import numpy as np
import pandas as pd
from scipy import special, stats

import ebglm
from tests.study.effects import covered, second_stage

ARMS = {"treated": ("a", "b"), "control": ("c", "d")}


def draw_tables(rng, k, risk, truth, baseline):
    size = np.round(100 * rng.lognormal(0, 0.7, k)).astype(int)
    level = special.logit(risk) + rng.normal(0, 0.5, k)
    if baseline == "total":
        total = rng.binomial(2 * size, special.expit(level))
        a = stats.nchypergeom_fisher.rvs(2 * size, size, total, np.exp(truth), random_state=rng)
        c = total - a
    else:
        level -= truth / 2 * (baseline == "average")
        a, c = rng.binomial(size, special.expit([level + truth, level]))
    return pd.DataFrame({"a": a, "b": size - a, "c": c, "d": size - c})


def replicate(rng, k, risk, tau2, baseline, mean=-0.5):
    truth = rng.normal(mean, np.sqrt(tau2), k)
    data = draw_tables(rng, k, risk, truth, baseline)
    model = ebglm.EBOddsRatioRegression.from_formula("~ 1", data, **ARMS)
    results = model.fit()
    conditional = model.fit(baseline=False)
    units, new = results.shrunken(), results.get_prediction(data[:1]).conf_int(obs=True)[0]
    return {
        "Mean": covered(results.summary_frame(), mean),
        "Shrunken": covered(units, truth),
        "New table": np.diff(stats.norm.cdf(new, mean, np.sqrt(tau2)))[0],
        "Conditional mean": covered(conditional.summary_frame(), mean),
        "Plug-in": covered(conditional.shrunken(interval="plugin"), truth),
        "Add-half": second_stage(ebglm.log_odds_ratios(data, **ARMS), truth, mean)[0],
    }


HEADS = "Tables", "Risk", "tau2", "Independent"
CELLS = {
    **{(k, 0.01, 1.0, baseline): 800 for baseline in ("control", "average") for k in (40, 15)},
    (25, 0.02, 2.0, "control"): 500,
    (150, 0.015, 0.5, "control"): 300,
    **{
        (k, risk, tau2, "total"): 500
        for k, risk in [(5, 0.03), (15, 0.01), (15, 0.05), (40, 0.01)]
        for tau2 in (0.1, 1.0)
    },
    (5, 0.3, 3.0, "total"): 500,
    (15, 0.01, 3.0, "total"): 500,
}
