"""One seeded frame that every model can be fitted to, and every answer of a fit."""

from functools import cache

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import special

import ebglm

LIMITS = ["estimate", "std_err", "lower", "upper"]
ARMS = {"treated": {"events": "events", "total": "n"}, "control": {"events": "base", "total": "n"}}


def frame(seed, k=12):
    """Groups ``g`` in ``site``s, crossed with ``rater``s. Only ``z`` is constant in a group.

    The slope of ``x`` varies by group, so a model of intercepts alone has to allow for that.
    """
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(k), rng.integers(4, 9, k))
    size = len(g)
    data = pd.DataFrame({"g": g, "site": g // 2, "rater": rng.integers(0, 6, size)})
    data["x"], data["z"] = rng.normal(size=size), rng.normal(size=k)[g]
    data["f"] = rng.choice(list("abc"), size)
    data["se"], data["n"] = rng.uniform(0.3, 0.8, size), rng.integers(8, 30, size)
    eta = rng.normal(0, 0.7, k)[g] + rng.normal(0.5, 0.4, k)[g] * data["x"] + 0.3 * data["z"]
    eta += 0.3 * (data["f"] == "b")
    data["y"] = rng.normal(eta + rng.normal(0, 0.4, 6)[data["rater"]], np.hypot(data["se"], 0.3))
    data["events"] = rng.binomial(data["n"], special.expit(eta - 1))
    data["base"] = rng.binomial(data["n"], special.expit(-1))
    data["time"] = rng.uniform(1, 5, size)
    data["count"] = rng.poisson(data["time"] * np.exp(eta))
    return data


def normal(terms, data, **errors):
    return ebglm.EBNormalRegression.from_formula(f"y ~ {terms}", data, **errors or {"se": "se"})


def variance(terms, data, **options):
    return ebglm.EBVarianceWLS.from_formula(f"y ~ {terms}", data, **options)


def poisson(terms, data, family="poisson"):
    return ebglm.EBGLM.from_formula(f"count ~ {terms}", data, family=family, exposure="time")


def binomial(terms, data):
    return ebglm.EBGLM.from_formula(f"events ~ {terms}", data, family="binomial", trials="n")


def odds(terms, data):
    return ebglm.EBOddsRatioRegression.from_formula(f"~ {terms}", data, **ARMS)


# The function that makes each model, its random terms and its keywords.
MODELS = {
    "normal": (normal, [], {}),
    "normal nobs": (normal, [], {"se": "se", "nobs": "n"}),
    "normal intercepts": (normal, ["(1 | g)"], {}),
    "normal nobs intercepts": (normal, ["(1 | g)"], {"se": "se", "nobs": "n"}),
    "normal slopes": (normal, ["(x | g)"], {}),
    "normal crossed": (normal, ["(1 | g)", "(1 | rater)"], {}),
    "variance groups": (variance, [], {"groups": "g"}),
    "variance intercepts": (variance, ["(1 | g)"], {}),
    "variance slopes": (variance, ["(x | g)"], {}),
    "variance nested": (variance, ["(1 | g)", "(1 | site)"], {"groups": "g"}),
    "variance crossed": (variance, ["(1 | g)", "(1 | rater)"], {"groups": "g"}),
    "poisson": (poisson, [], {}),
    "poisson intercepts": (poisson, ["(1 | g)"], {}),
    "poisson slopes": (poisson, ["(x | g)"], {}),
    "binomial": (binomial, [], {}),
    "binomial intercepts": (binomial, ["(1 | g)"], {}),
    "binomial slopes": (binomial, ["(x | g)"], {}),
    "binomial crossed": (binomial, ["(1 | g)", "(1 | rater)"], {}),
    "poisson with a shape": (poisson, ["(1 | g)"], {"family": "negative-binomial"}),
    "odds": (odds, [], {}),
}


def model(kind, data, fixed="x + f"):
    make, random, options = MODELS[kind]
    if make is odds:  # each table is slow, and a few groups' will do
        data = data[data["g"].abs() < 5]
    return make(" + ".join([fixed, *random]), data, **options)


@cache
def fitted(kind, seed):
    return model(kind, frame(seed)).fit()


def coefficients(res):
    columns = [res.params, res.bse, *np.transpose(np.asarray(res.conf_int())), res.pvalues]
    return pd.DataFrame(np.column_stack(columns), res.model.exog_names, [*LIMITS, "pvalue"])


def answers(res):
    """Tables by name, with their rows in an order that the spelling does not set."""
    variances = res.variance_components().set_index(["group", "term"]).sort_index()
    found = {"coefficients": coefficients(res).sort_index(), "variances": variances}
    found["shrunken"] = res.shrunken()[LIMITS].sort_index()
    for i, effect in enumerate(variances.index):
        found[f"deviations {i}"] = res.deviations(*effect).sort_index()
    return found


@cache
def fitted_answers(kind):
    return answers(fitted(kind, 0))


def assert_same(ours, theirs, tolerance=1e-4):
    """Two sets of `answers` agree, to a share of each column's largest value."""
    assert list(ours) == list(theirs)
    for name, table in theirs.items():
        size = np.maximum(table.abs().max().to_numpy(), 1e-4)
        ratios = ours[name].to_numpy() / size, table.to_numpy() / size
        assert_allclose(*ratios, rtol=0, atol=tolerance, equal_nan=False, err_msg=name)
