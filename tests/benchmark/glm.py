"""EBGLM beside glmer, glmm and gpboost, and the exact odds ratio model at scale.

Our times include the default intervals for the coefficients and for every unit; the peers' are for
the fit alone. Laplace's approximation gives other numbers, so those jobs compare to 5%.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import ebglm
from tests.benchmark.effects import ARMS, studies
from tests.benchmark.job import Job, R

SLOPES = np.array([0.5, -0.3, 0.2, 0.0, 0.1])


def covariates(rng, rows, count):
    return pd.DataFrame(rng.normal(size=(rows, count)), columns=[f"x{j}" for j in range(count)])


def binary(k, rows, slope_sd=0.0):
    rng, unit = np.random.default_rng(k), np.arange(k).repeat(rows)
    data = covariates(rng, len(unit), 5)
    eta = data @ SLOPES - 1 + rng.normal(0, 0.7, k)[unit]
    eta += rng.normal(0, slope_sd, k)[unit] * data["x0"]
    return data.assign(g=unit, y=1.0 * (rng.random(len(unit)) < special.expit(eta)))


def counts(k):
    rng = np.random.default_rng(k)
    data, exposure = covariates(rng, k, 2), rng.lognormal(2, 1, k)
    rates = np.exp(data @ SLOPES[:2] + rng.normal(0, 0.5, k))
    return data.assign(g=np.arange(k), n=exposure, y=1.0 * rng.poisson(exposure * rates))


def terms(data):
    return " + ".join(data.filter(like="x").columns)


def design(data):
    return np.column_stack([np.ones(len(data)), data.filter(like="x")])


def with_intervals(model):
    res = model.fit()
    res.conf_int(), res.shrunken()
    return np.append(res.params, res.tau2)


def by_formula(data, effects="1"):
    if "n" in data:
        formula, options = f"y ~ {terms(data)}", {"family": "poisson", "exposure": "n"}
    else:
        formula, options = f"y ~ {terms(data)} + ({effects} | g)", {"family": "binomial"}
    return with_intervals(ebglm.EBGLM.from_formula(formula, data, **options))


def by_arrays(data):
    exog, columns = design(data), {name: values.to_numpy() for name, values in data.items()}
    if "n" in data:
        options = {"family": "poisson", "exposure": columns["n"]}
    else:
        options = {"family": "binomial", "groups": columns["g"]}
    return lambda: with_intervals(ebglm.EBGLM(columns["y"], exog, **options))


def glmm(data, nodes, effects="1"):
    import glmm

    options = {"family": "poisson", "offset": np.log(data["n"])} if "n" in data else {}
    formula = f"y ~ {terms(data)} + ({effects} | g)"
    res = glmm.fit(data, formula, **{"family": "binomial"} | options, nagq=nodes, anova_test="Wald")
    return np.append(res.beta, res.stddev_corr(0)[0][0] ** 2)


def gpboost(data):
    import gpboost

    likelihood, offset = (
        ("poisson", np.log(data["n"].values)) if "n" in data else ("binary_logit", None)
    )
    model = gpboost.GPModel(group_data=data["g"], likelihood=likelihood, num_parallel_threads=1)
    model.fit(y=data["y"], X=design(data), offset=offset)
    return np.append(np.ravel(model.get_coef()), np.ravel(model.get_cov_pars()))


def glmer(data):
    family = "poisson, offset = log(n)" if "n" in data else "binomial"
    fit = f"res <- glmer(y ~ {terms(data)} + (1 | g), data, {family})"
    return R("lme4", f"{fit}; c(fixef(res), VarCorr(res)$g[1])", {"data": data})


def two_levels(kind, rows, k, m):
    """Groups ``a`` are crossed with ``b``, or nested in them."""
    rng = np.random.default_rng(rows)
    data, a = covariates(rng, rows, 3), rng.integers(0, k, rows)
    b = rng.integers(0, m, rows) if kind == "crossed" else a % m
    eta = data @ SLOPES[:3] + rng.normal(0, 0.7, k)[a] + rng.normal(0, 0.5, m)[b]
    if kind == "negative binomial":
        return data.assign(a=a, b=b, y=1.0 * rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))))
    return data.assign(a=a, b=b, y=1.0 * rng.binomial(1, special.expit(eta - 0.5)))


TWO_LEVELS = "y ~ x0 + x1 + x2 + (1 | a) + (1 | b)"


def with_two_levels(data, cov_type):
    family = "binomial" if data["y"].max() == 1 else "negative-binomial"
    res = ebglm.EBGLM.from_formula(TWO_LEVELS, data, family=family).fit(cov_type=cov_type)
    if cov_type == "corrected":
        res.conf_int(), res.deviations("a"), res.deviations("b")
    return res.params


def glmm_two_levels(data):
    import glmm

    family = "binomial" if data["y"].max() == 1 else "negativebinomial"
    return glmm.fit(data, TWO_LEVELS, family=family, anova_test="Wald").beta


def gpboost_two_levels(data):
    import gpboost

    likelihood = "binary_logit" if data["y"].max() == 1 else "negative_binomial"
    model = gpboost.GPModel(
        group_data=data[["a", "b"]], likelihood=likelihood, num_parallel_threads=1
    )
    model.fit(y=data["y"], X=design(data))
    return np.ravel(model.get_coef())


def two_level_jobs():
    for kind, rows, k, m in [
        ("crossed", 2_000, 80, 25),
        ("crossed", 100_000, 3_000, 300),
        ("nested", 100_000, 5_000, 200),
        ("negative binomial", 20_000, 1_000, 50),
    ]:
        data, size = two_levels(kind, rows, k, m), f"{rows:,} rows, {k:,} and {m} groups"
        peers = {
            "glmm": partial(glmm_two_levels, data),
            "gpboost": partial(gpboost_two_levels, data),
        }
        plugin, default = (partial(with_two_levels, data, c) for c in ("plugin", "corrected"))
        yield Job(f"EBGLM, two levels, {kind}, plug-in", size, plugin, peers, 0.05)
        family = "nbinom2" if kind == "negative binomial" else "binomial"
        tmb = R("glmmTMB", f"fixef(glmmTMB({TWO_LEVELS}, data, {family}))$cond", {"data": data})
        yield Job(f"EBGLM, two levels, {kind}", size, default, {"glmmTMB": tmb}, 0.05)


def odds_ratios(data):
    results = ebglm.EBOddsRatioRegression.from_formula("~ 1", data, **ARMS).fit()
    results.shrunken()
    return results.params.iloc[0], results.tau2


def jobs():
    cases = [
        ("binary rows", "50 groups of 30", partial(binary, 50, 30)),
        ("binary rows", "2,000 groups of 100", partial(binary, 2_000, 100)),
        ("counts", "56 units", partial(counts, 56)),
        ("counts", "50,000 units", partial(counts, 50_000)),
    ]
    for name, size, make in cases:
        data = make()
        exact = {"glmm, 11 nodes": partial(glmm, data, 11)}
        peers = exact | {
            "glmm, Laplace": partial(glmm, data, 1),
            "gpboost, Laplace": partial(gpboost, data),
            "glmer, Laplace": glmer(data),
        }
        yield Job(f"EBGLM, {name}, formula", size, partial(by_formula, data), peers, 0.05)
        yield Job(f"EBGLM, {name}, arrays", size, by_arrays(data), exact, 0.05)
    million = partial(by_formula, binary(10_000, 100))
    yield Job("EBGLM, binary rows, formula", "10,000 groups of 100", million)
    for k, rows in [(50, 30), (500, 100)]:
        data = binary(k, rows, 0.5)
        ours = partial(by_formula, data, "x0")
        peers = {"glmm, 11 nodes": partial(glmm, data, 11, "1 + x0")}
        yield Job("EBGLM, a random slope", f"{k} groups of {rows}", ours, peers, 0.01)
    yield from two_level_jobs()
    yield Job("EBOddsRatioRegression", "100,000 tables", partial(odds_ratios, studies(100_000)))
