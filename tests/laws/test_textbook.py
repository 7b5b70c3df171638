"""Plug-in and clustered fits against metafor, lme4, statsmodels and dense algebra."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from tests.laws import dense
from tests.laws.models import binomial, frame, normal, poisson, variance
from tests.multilevel.peers import review_model
from tests.support import PEERS, peer

STORED = pd.read_csv(Path(__file__).with_name("profile_limits.csv")).groupby(["data", "method"])


def plug_in(model, method="ml"):
    pooled = {"prior_df": np.inf} if hasattr(model, "from_summary") else {}
    return model.fit(method, cov_type="plugin", **pooled)


@pytest.mark.parametrize(("name", "method"), list(STORED.groups))
def test_a_variances_limits_are_the_peers_profile_limits(name, method):
    theirs = STORED.get_group((name, method)).set_index(["group", "term"])
    if name.startswith("counts"):
        data = pd.read_csv(PEERS / f"{name}.csv").eval("events = y\ncount = y\ntime = n")
        model = (binomial if name == "counts_herds" else poisson)("x + z + (1 | g)", data)
    elif "metafor" in theirs["peer"].iloc[0]:
        model = review_model(*peer(name))
    else:
        values, data = peer(name)
        model = variance(values["formula"].removeprefix("y ~ "), data)
    ours = plug_in(model, method).variance_components().set_index(["group", "term"])
    limits = ["lower", "upper"]
    assert_allclose(ours.loc[theirs.index, limits], theirs[limits], rtol=1e-3, atol=1e-5)


def covariance(res, rows, others):
    """What the random terms give two sets of rows."""
    total = 0
    for term in res.model.design.random:
        a, b = (
            each.assign(Intercept=1.0)[list(term.exog_names)].to_numpy() for each in (rows, others)
        )
        shared = dense.same(rows[term.name], others[term.name])
        total += shared * (a @ res.random_covariance(term.name).to_numpy() @ b.T)
    return total


def split(seed=0):
    """Later rows of the groups 0 and 1, and all those of group 11, are left out of the fit."""
    data = frame(seed)
    later = (data["g"] == 11) | ((data["g"] < 2) & (data.groupby("g").cumcount() > 1))
    return data, data[~later], data[later]


@pytest.mark.parametrize("random", ["(1 | g)", "(x | g)", "(1 | g) + (1 | rater)"])
@pytest.mark.parametrize("make", [normal, variance])
def test_a_fitted_groups_new_rows_update_it(make, random):
    data, first, later = split()
    res = plug_in(make(f"x + {random}", first))
    errors = data["se"] ** 2 + res.tau2 if make is normal else np.full(len(data), res.prior_scale)
    cov = covariance(res, data, data) + np.diag(errors)
    resid = data["y"] - res.params["Intercept"] - res.params["x"] * data["x"]
    groups = pd.DataFrame({"g": [0, 1, 11], "rater": -1, "x": 0.0})
    prior = res.random_covariance("g").iloc[0, 0]
    expected = dense.conditional(resid, cov, covariance(res, groups, data), prior)
    table = res.deviations("g", data=later, interval="plugin")
    assert table.index.tolist() == [0, 1, 11]
    assert_allclose(table[["estimate", "std_err"]].T, expected, atol=1e-6)


GRID = np.linspace(-5, 5, 401)


def chances(make, data, params, tau2):
    """Each group's chance of its counts and of each effect on the grid, up to a constant."""
    eta = (params[0] + params[1] * data["x"].to_numpy())[:, None] + GRID
    if make is poisson:
        rows = stats.poisson.logpmf(data[["count"]], data[["time"]].to_numpy() * np.exp(eta))
    else:
        rows = stats.binom.logpmf(data[["events"]], data[["n"]], special.expit(eta))
    return np.exp(dense.same(np.unique(data["g"]), data["g"]) @ rows - GRID**2 / (2 * tau2))


both_families = pytest.mark.parametrize("make", [poisson, binomial])


@both_families
def test_a_fitted_groups_new_counts_update_it(make):
    data, first, later = split()
    res = plug_in(make("x + (1 | g)", first))
    weights = chances(make, data, res.params.to_numpy(), res.tau2)[[0, 1, 11]]
    table = res.deviations(data=later, interval="plugin")
    assert_allclose(table["estimate"], weights @ GRID / weights.sum(axis=1), atol=1e-5)


def test_with_a_known_variance_the_posterior_of_deviations_is_the_dense_one():
    data = frame(0)
    res = normal("x", data).fit(tau2=0.4)
    exog, cov = np.c_[np.ones(len(data)), data["x"]], np.diag(data["se"] ** 2 + 0.4)
    mean, sd = dense.blup(data["y"], exog, cov, 0 * exog, 0.4 * np.eye(len(data)), 0.4)
    posterior = res.posterior(deviations=True)
    assert_allclose(posterior.moments()[["mean", "sd"]].T, [mean, sd], atol=1e-6)
    assert_allclose(posterior.probability_above(0), stats.norm.cdf(mean / sd), atol=1e-6)


@pytest.mark.parametrize("clusters", ["g", "site"])
@both_families
def test_clustered_counts_with_no_variance_get_the_cr2_of_the_plain_regression(make, clusters):
    """Bell and McCaffrey's covariance and degrees of freedom, from the whitened working rows."""
    data = frame(0)
    res = make("x + (1 | g)", data).fit(
        cov_type="cluster", tau2=0, groups=clusters, dispersion=False
    )
    exog = np.c_[np.ones(len(data)), data["x"]]
    if make is poisson:
        plain = GLM(data["count"], exog, families.Poisson(), exposure=data["time"]).fit()
        weights = np.asarray(plain.mu)
    else:
        plain = GLM(
            np.c_[data["events"], data["n"] - data["events"]], exog, families.Binomial()
        ).fit()
        weights = data["n"].to_numpy() * plain.mu * (1 - plain.mu)
    inverse = np.linalg.pinv(rows := exog * np.sqrt(weights)[:, None])
    residual = np.eye(len(data)) - rows @ inverse
    values, vectors = np.linalg.eigh(residual * dense.same(data[clusters]))
    adjusted = inverse @ (vectors / np.sqrt(values)) @ vectors.T
    parts = adjusted[:, None] * dense.same(np.unique(data[clusters]), data[clusters])
    scores, spread = (
        parts @ np.asarray(plain.resid_pearson),
        parts @ residual @ parts.swapaxes(1, 2),
    )
    df = np.trace(spread, axis1=1, axis2=2) ** 2 / np.sum(spread**2, axis=(1, 2))
    assert_allclose(res.cov_params(), scores @ scores.T, rtol=1e-5)
    limits = stats.t.interval(0.95, df, plain.params, np.linalg.norm(scores, axis=1))
    assert_allclose(res.conf_int().T, limits, rtol=1e-5)


@both_families
def test_clustered_counts_get_the_cr2_of_the_groups_integrated_likelihoods(make):
    """Each group's score and information are differences of its likelihood on a grid."""
    data = frame(0)
    res = make("x + (1 | g)", data).fit(cov_type="cluster", dispersion=False)

    def loglike(*steps):
        params = res.params.to_numpy() + 1e-3 * sum(steps)
        return np.log(chances(make, data, params, res.tau2).sum(axis=1))

    axes = np.eye(2)
    scores = np.array([loglike(a) - loglike(-a) for a in axes]) / 2e-3
    bends = [
        [loglike(a, -b) + loglike(-a, b) - loglike(a, b) - loglike(-a, -b) for a in axes]
        for b in axes
    ]
    own = np.transpose(bends) / 4e-6
    root = np.linalg.cholesky(np.linalg.inv(own.sum(axis=0)))
    adjusted = [
        root @ np.linalg.solve(linalg.sqrtm(axes - root.T @ information @ root), score @ root)
        for score, information in zip(scores.T, own, strict=True)
    ]
    assert_allclose(res.bse, np.linalg.norm(adjusted, axis=0), rtol=1e-3)


def test_clusters_that_cut_through_a_group_are_refused():
    with pytest.raises(ValueError, match="'g' links rows"):
        poisson("x + (1 | g)", frame(0)).fit(cov_type="cluster", groups="rater")


@both_families
def test_the_likelihood_ratio_against_a_plain_regression(make):
    data = frame(0)
    model = make("x + (1 | g)", data)
    res, exog = plug_in(model), np.c_[np.ones(len(data)), data["x"]]
    if make is poisson:
        plain = GLM(data["count"], exog, families.Poisson(), exposure=data["time"])
    else:
        plain = GLM(np.c_[data["events"], data["n"] - data["events"]], exog, families.Binomial())
    areas = chances(make, data, res.params.to_numpy(), res.tau2).sum(axis=1) * (GRID[1] - GRID[0])
    statistic = 2 * (np.log(areas / np.sqrt(2 * np.pi * res.tau2)).sum() - plain.fit().llf)
    found = res.compare_lr_test(model.fit(cov_type="plugin", tau2=0))
    assert_allclose(found, [statistic, stats.chi2.sf(statistic, 1), 1], rtol=1e-4)
