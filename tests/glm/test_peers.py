"""EBGLM against the stored output of glmer, rma.glmm and the glmm package."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

import ebglm
from tests.support import PEERS

LINKS = {"logit": "Logit", "probit": "Probit", "cloglog": "CLogLog", "loglog": "LogLog"}


def stored(name):
    fits = json.loads((PEERS / f"counts_{name}.json").read_text())["fits"]
    return pytest.mark.parametrize("theirs", fits, ids=[fit["data"][7:-4] for fit in fits])


def fit(theirs, formula):
    data, options = pd.read_csv(PEERS / theirs["data"]), {"family": "poisson", "exposure": "n"}
    if theirs["family"] == "binomial":
        link = getattr(families.links, LINKS[theirs.get("link", "logit")])()
        options = {"family": families.Binomial(link), "trials": "n"}
    if "offset" in formula:
        formula, options["offset"] = formula.replace("+ offset(o)", ""), "o"
    return ebglm.EBGLM.from_formula(formula, data, **options).fit(cov_type="plugin"), data


def compare(res, theirs, *names):
    for name in names:
        assert_allclose(getattr(res, name), theirs[name], atol=1e-4, rtol=0)


@stored("glmer")
def test_glmer(theirs):
    res, data = fit(theirs, f"y ~ {theirs['terms']} + (1 | g)")
    compare(res, theirs, "params", "bse", "tau2")
    y, n = data["y"], data["n"]
    law = stats.poisson(y) if theirs["family"] == "poisson" else stats.binom(n, y / n)
    assert res.llf == pytest.approx(law.logpmf(y).sum() - theirs["deviance"] / 2, abs=1e-4)


@stored("metafor")
def test_rma_glmm(theirs):
    compare(fit(theirs, f"y ~ {theirs['terms']}")[0], theirs, "params", "bse", "tau2")


@stored("slopes")
def test_random_slopes(theirs):
    res = fit(theirs, theirs["formula"])[0]
    compare(res, theirs, "params", "bse")
    assert_allclose(res.random_covariance(), theirs["cov_re"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("link", [*LINKS.values(), "Log"])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z + (1 | g)"])
def test_no_heterogeneity_is_statsmodels_regression(link, formula):
    data = pd.read_csv(PEERS / "counts_herds.csv")
    exog, offset = data[["x", "z"]].assign(const=1.0)[["const", "x", "z"]], data["o"]
    if link == "Log":
        family, size = families.Poisson(), {"exposure": "n"}
        theirs = GLM(data["y"], exog, family, offset.to_numpy(), data["n"].to_numpy())
    else:
        family, size = families.Binomial(getattr(families.links, link)()), {"trials": "n"}
        theirs = GLM(np.c_[data["y"], data["n"] - data["y"]], exog, family, offset)
    theirs = theirs.fit(theirs.fit().params, method="newton")
    model = ebglm.EBGLM.from_formula(formula, data, family=family, offset="o", **size)
    res = model.fit(cov_type="plugin", tau2=0)
    assert_allclose(res.params, theirs.params, atol=1e-7)
    assert_allclose(res.bse, theirs.bse, rtol=1e-4)
    assert res.llf == pytest.approx(theirs.llf, abs=1e-6)
