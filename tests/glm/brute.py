"""Models for counts by plain sums on fine grids, sharing nothing with the package."""

import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.genmod import families

import ebglm
from tests.support import PEERS

INVERSES = {
    "Logit": special.expit,
    "Probit": special.ndtr,
    "CLogLog": lambda eta: -np.expm1(-np.exp(np.minimum(eta, 50))),
    "LogLog": lambda eta: np.exp(-np.exp(np.minimum(-eta, 50))),
    "Log": lambda eta: np.exp(np.minimum(eta, 100)),
}


def frame(name):
    return pd.read_csv(PEERS / f"counts_{name}.csv")


def model(formula, data, link="Logit", **options):
    if link == "Log":
        return ebglm.EBGLM.from_formula(formula, data, family="poisson", exposure="n", **options)
    family = families.Binomial(getattr(families.links, link)())
    return ebglm.EBGLM.from_formula(formula, data, family=family, trials="n", **options)


def loglike(rows, link, eta):
    """Of one unit's rows, at eta (... x rows); and its overall rate there."""
    y, n, rate = rows["y"].to_numpy(), rows["n"].to_numpy(), INVERSES[link](eta)
    law = stats.poisson(n * rate) if link == "Log" else stats.binom(n, rate)
    return law.logpmf(y).sum(axis=-1), rate @ n / n.sum()


def posterior(rows, link, regression, tau2):
    """The log marginal likelihood; and a grid of the effect, the rate and the chances on it."""
    grid = np.sqrt(tau2) * np.linspace(-14, 14, 1001)
    for _ in range(4):  # close in on the posterior
        logs, rates = loglike(rows, link, np.asarray(regression) + grid[:, None])
        logs, last = logs + stats.norm.logpdf(grid, 0, np.sqrt(tau2)), grid
        first, end = np.flatnonzero(logs > logs.max() - 30)[[0, -1]]
        grid = np.linspace(grid[max(first - 1, 0)], grid[min(end + 1, len(grid) - 1)], 2001)
    return special.logsumexp(logs) + np.log(last[1] - last[0]), last, rates, special.softmax(logs)
