"""The variance model beside limma, pylimma, nlme's gls and statsmodels' WLS.

WLS is given the true weights, and gls fits a free variance to each group. Neither is the same
estimator as ours, so their coefficients agree only to within sampling error.
"""

from functools import partial

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links

from ebglm import EBVarianceWLS, moderate_variances
from tests.benchmark.job import Job, R


def simulate(k, n, offsets=0.0):
    """Shuffled rows. dose and the factor site belong to the group; x and shift vary within it."""
    rng = np.random.default_rng(k + n)
    g = rng.permutation(np.arange(k).repeat(n))
    letters, variance = np.array(list("abcdefgh")), (4 / rng.chisquare(4, k))[g]
    data = pd.DataFrame({"g": g, "dose": rng.normal(size=k)[g], "x": rng.normal(size=k * n)})
    error = offsets * rng.normal(size=k)[g] + np.sqrt(variance) * rng.normal(size=k * n)
    return data.assign(
        y=20 + 2 * data["dose"] + error,
        site=letters[g % 8],
        shift=rng.choice(letters, k * n),
        weight=1 / variance,
    )


def fit(formula, data, groups="g", **options):
    return EBVarianceWLS.from_formula(formula, data, groups=groups).fit(**options)


def coefficients(formula, data, **options):
    return fit(formula, data, **options).conf_int().mean(axis=1).sort_index()


def wls(formula, data):
    import statsmodels.formula.api as smf

    return smf.wls(formula, data, weights=data["weight"]).fit().params.sort_index()


def pylimma(variances, df):
    from pylimma import squeeze_var

    return squeeze_var(variances, df)["var_post"]


def moderated(variances, df, method):
    return moderate_variances(variances, df, method).variances


def from_summary(table):
    return EBVarianceWLS.from_summary("y ~ dose", table, nobs="n", variance="v").fit().params


def moderation_jobs():
    for k in (1000, 20_000, 10**6):
        rng, size = np.random.default_rng(k), f"{k:,} variances"
        variances = rng.chisquare(4, k) / rng.chisquare(4, k)
        ours, python = partial(moderated, variances, 4), {"pylimma": partial(pylimma, variances, 4)}
        limma = R("limma", "squeezeVar(d$v, 4)$var.post", {"d": pd.DataFrame({"v": variances})})
        yield Job(
            'moderate_variances, "limma"', size, partial(ours, "limma"), {"limma": limma, **python}
        )
        # The peer fits by moments, so it agrees only to within sampling error.
        yield Job('moderate_variances, "ml"', size, partial(ours, "ml"), python, 5 / k**0.5)
    for method in ("ml", "cube-root", "hui-berger"):
        ours = partial(moderated, variances, rng.integers(2, 9, k), method)
        yield Job(f'moderate_variances, "{method}", unequal df', size, ours)


def regression_jobs():
    for k in (20, 100):
        data = simulate(k, 5)
        call = "coef(gls(y ~ dose, d, weights = varIdent(form = ~ 1 | g)))"
        peers = {"gls": R("nlme", call, {"d": data})}
        ours = partial(coefficients, "y ~ dose", data)
        yield Job("EBVarianceWLS, one covariate", f"{k} groups of 5", ours, peers, 0.02)
    for k in (100, 10_000, 100_000):
        data, size = simulate(k, 10), f"{10 * k:,} rows"
        formulas = {
            "a factor of the groups": "y ~ dose + x + site",
            "a factor within groups": "y ~ dose + x + shift",
        }
        for name, formula in formulas.items():
            ours, peer = partial(coefficients, formula, data), partial(wls, formula, data)
            yield Job(f"EBVarianceWLS, {name}", size, ours, {"WLS": peer}, 0.2 / k**0.5)
    yield Job(
        "EBVarianceWLS, no replicates",
        size,
        partial(coefficients, "y ~ dose + x", data, groups=None),
    )
    for k in (20, 200, 2000):
        ours = partial(coefficients, "y ~ 0 + C(g)", simulate(k, 5))
        yield Job("EBVarianceWLS, a mean for each group", f"{k:,} groups of 5", ours)


def feature_jobs():
    for k in (20, 2000, 50_000):
        data, size = simulate(k, 6, offsets=1), f"{k:,} groups of 6"
        table = data.groupby("g").agg(
            y=("y", "mean"), dose=("dose", "first"), n=("y", "size"), v=("y", "var")
        )
        yield Job("from_summary, random levels", size, partial(from_summary, table))
        model = EBVarianceWLS(
            data["y"].to_numpy(), np.vander(data["dose"], 2), groups=data["g"].to_numpy()
        )

        def alternatives(model=model):
            return [
                model.fit(estimator=name).params
                for name in ("two-step", "student-t", "sample-variance")
            ]

        def tables(model=model):
            res = model.fit()
            res.group_variances(), res.group_means(), res.group_means(interval="cox")
            res.dispersion_test(), res.probability_scores(), res.prior_conf_int()
            return res.shrunken()

        yield Job("the three other estimators", size, alternatives)
        yield Job("cluster covariance", size, lambda m=model: m.fit(cov_type="cluster").conf_int())
        yield Job("log link", size, lambda m=model: m.fit(link=links.Log()).params)
        yield Job("a fit with all its tables and checks", size, tables)


def jobs():
    yield from moderation_jobs()
    yield from regression_jobs()
    yield from feature_jobs()
