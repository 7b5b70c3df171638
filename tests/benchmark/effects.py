"""The first-stage functions beside statsmodels and metafor, and the exact model beside metafor."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.genmod.families import Poisson
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS

import ebglm
from tests.benchmark.job import Job, R

ARMS = {"treated": ("a", "b"), "control": ("c", "d")}
MEANS = {"treated": ("m1", "s1", "n1"), "control": ("m2", "s2", "n2")}
R_ARMS = "ai = a, bi = b, ci = c, di = d"
R_MEANS = "m1i = m1, sd1i = s1, n1i = n1, m2i = m2, sd2i = s2, n2i = n2"
RATES = {"treated": ("a", "n1"), "control": ("c", "n2")}
PAIRS = {"after": ("m1", "s1"), "before": ("m2", "s2"), "correlation": "r", "size": "n1"}
R_PAIRS = "m1i = m1, sd1i = s1, m2i = m2, sd2i = s2, ri = r, ni = n1"
SIZES = [
    ("log_odds_ratios", ARMS, f'"OR", {R_ARMS}, to = "all"'),
    ("log_risk_ratios", ARMS, f'"RR", {R_ARMS}'),
    ("risk_differences", ARMS, f'"RD", {R_ARMS}'),
    ("rate_contrasts", RATES, '"IRR", x1i = a, t1i = n1, x2i = c, t2i = n2'),
    ("single_proportions", {"events": "a", "total": 200}, '"PLO", xi = a, mi = b'),
    ("single_rates", {"events": "a", "exposure": "n1"}, '"IRLN", xi = a, ti = n1'),
    ("mean_differences", MEANS, f'"MD", {R_MEANS}'),
    ("log_response_ratios", MEANS, f'"ROM", {R_MEANS}'),
    ("hedges_g", MEANS, f'"SMD", {R_MEANS}'),
    ("single_means", {"mean": "m1", "sd": "s1", "size": "n1"}, '"MN", mi = m1, sdi = s1, ni = n1'),
    ("paired_changes", PAIRS, f'"MC", {R_PAIRS}'),
    ("fisher_z", {"correlation": "r", "nobs": "n1"}, '"ZCOR", ri = r, ni = n1'),
]


def panel(k, points=8):
    rng = np.random.default_rng(k)
    group, step = np.divmod(np.arange(k * points), points)
    time = (step + rng.uniform(0, 0.5, len(step))) / points
    eta = 2 + rng.normal(1, 0.3, k)[group] * time
    count = rng.poisson(np.exp(eta))
    return pd.DataFrame(
        {
            "group": group,
            "time": time,
            "count": count,
            "share": rng.random(k)[group],
            "y": eta + rng.normal(size=len(eta)) * rng.lognormal(0, 0.4, k)[group],
            "total": 40 + count.reshape(k, points).cumsum(axis=1).ravel(),
        }
    )


def studies(k, size=200):
    rng, risk = np.random.default_rng(k), 0.2
    a = rng.binomial(size, special.expit(special.logit(risk) + rng.normal(-0.3, 0.5, k)))
    c = rng.binomial(size, risk, k)
    data = pd.DataFrame({"a": a, "b": size - a, "c": c, "d": size - c, "r": rng.uniform(-1, 1, k)})
    for arm in "12":
        data[f"m{arm}"], data[f"s{arm}"] = rng.normal(9, 1, k), rng.lognormal(0, 0.2, k)
        data[f"n{arm}"] = rng.integers(10, 99, k)
    return data


def slopes(data, response, family):
    options = {"groups": "group", "term": "time", "family": family}
    return ebglm.group_coefficients(f"{response} ~ time", data, **options)[["estimate", "raw_se"]]


def loop(data, response, family):
    """statsmodels at its fastest: on slices of arrays, without formulas or frames."""
    cuts = np.flatnonzero(np.diff(data.group)) + 1
    exog = np.column_stack([np.ones(len(data)), data.time])
    model = OLS if family is None else partial(GLM, family=family)
    groups = zip(np.split(data[response].to_numpy(), cuts), np.split(exog, cuts), strict=True)
    return [(fit.params[1], fit.bse[1]) for fit in (model(y, x).fit() for y, x in groups)]


def first_stage(function, data, **options):
    return np.array(
        [values for _, values in function(data, **options)[["estimate", "raw_se"]].items()]
    )


def pooled(data):
    return ebglm.mantel_haenszel(data, **ARMS)[["estimate", "std_err", "q"]]


def exact(data):
    results = ebglm.EBOddsRatioRegression.from_formula("~ 1", data, **ARMS).fit()
    results.shrunken()
    return results.params.iloc[0], results.tau2


def jobs():
    for k in (20, 10_000, 200_000):
        data, size = panel(k), f"{k:,} groups of 8"
        for name, *arguments in [("linear", "y", None), ("Poisson", "count", Poisson())]:
            peers = {"statsmodels loop": partial(loop, data, *arguments)} if k <= 10_000 else {}
            yield Job(f"group_coefficients, {name}", size, partial(slopes, data, *arguments), peers)
        keys = {"time": "time", "cumulative": "total", "groups": "group"}
        yield Job("exponential_growth", size, partial(ebglm.exponential_growth, data, **keys))
        if k <= 10_000:
            two = partial(ebglm.subpopulation_growth, data, share="share", **keys)
            yield Job("subpopulation_growth", size, two)
    for k in (20, 100_000):
        data = studies(k)
        for name, options, arguments in SIZES:
            call = f"with(escalc({arguments}, data = data, append = FALSE), c(yi, sqrt(vi)))"
            ours = partial(first_stage, getattr(ebglm, name), data, **options)
            yield Job(name, f"{k:,} studies", ours, {"metafor": R("metafor", call, {"data": data})})
        call = f"with(rma.mh({R_ARMS}, data = data), c(b, se, QE))"
        peers = {"metafor": R("metafor", call, {"data": data})}
        yield Job("mantel_haenszel", f"{k:,} studies", partial(pooled, data), peers)
    # rma.glmm needs the packages lme4, numDeriv and BiasedUrn.
    call = f'with(rma.glmm(measure = "OR", {R_ARMS}, data = data, model = "CM.EL"), c(b, tau2))'
    for k, size in [(14, 200), (14, 100_000), (200, 200), (5_000, 200)]:
        data = studies(k, size)
        peers = {"metafor": R("BiasedUrn", call, {"data": data}, "library(metafor)")}
        yield Job(
            "EBOddsRatioRegression",
            f"{k:,} tables, {size:,} an arm",
            partial(exact, data),
            peers if k * size <= 3_000 else {},
        )
