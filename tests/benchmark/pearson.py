"""EBPearson. No other package fits Pearson priors, so only the conjugate fit has a peer."""

import numpy as np
import pandas as pd
from scipy import stats

import ebglm
from tests.benchmark.job import Job


def limits(results, interval="corrected"):
    return results.shrunken(interval=interval)[["estimate", "lower", "upper"]].to_numpy().ravel()


def negative_binomial(data):
    """The gamma prior's posteriors, from statsmodels and SciPy."""
    from statsmodels.discrete.discrete_model import NegativeBinomial

    model = NegativeBinomial(data["events"], np.ones(len(data)), exposure=data["exposure"])
    log_mean, dispersion = model.fit(disp=False).params
    rate = np.exp(-log_mean) / dispersion + data["exposure"]
    law = stats.gamma(1 / dispersion + data["events"], scale=1 / rate)
    return np.column_stack([law.mean(), law.ppf(0.025), law.ppf(0.975)]).ravel()


def jobs_at(rows):
    rng = np.random.default_rng(rows)
    truth, exposure = 0.2 + rng.gamma(2, 1, rows), rng.lognormal(0.5, 0.7, rows)
    se = rng.uniform(0.3, 1.5, rows)
    data = pd.DataFrame(
        {
            "count": rng.poisson(truth),
            "events": rng.poisson(truth * exposure),
            "exposure": exposure,
            "y": rng.normal(truth, se),
            "se": se,
        }
    )
    size = f"{rows:,} rows"

    def counts():
        return ebglm.EBPearson(data["count"].to_numpy())

    def rates():
        return ebglm.EBPearson.from_formula("events ~ 1", data, exposure="exposure")

    def means():
        return ebglm.EBPearson.from_formula("y ~ 1", data, "normal", se="se")

    yield Job("Pearson prior, counts, with intervals", size, lambda: limits(counts().fit()))
    yield Job(
        "Pearson prior, exposures by row, with intervals", size, lambda: limits(rates().fit())
    )
    yield Job("Pearson prior, normal data, with intervals", size, lambda: limits(means().fit()))
    yield Job(
        "Gamma prior, exposures by row, plug-in intervals",
        size,
        lambda: limits(rates().fit("conjugate"), "plugin"),
        {"statsmodels and SciPy": lambda: negative_binomial(data)},
        rtol=5e-3,
    )
    fit = rates().fit()
    yield Job("Pearson posterior probabilities", size, lambda: fit.posterior_probability(1, 3))
    yield Job("Pearson fitted frequencies", size, lambda: fit.fitted_frequencies()["pearson"])


def moments_job(copies):
    may = ebglm.datasets.load("may")
    x = np.repeat(may["occurrences"].to_numpy(), may["blocks"].to_numpy() * copies)
    return Job(
        "Pearson prior by moments, plug-in intervals",
        f"{len(x):,} rows",
        lambda: limits(ebglm.EBPearson(x).fit("moments"), "plugin"),
    )


def jobs():
    for rows in (250, 10_000, 1_000_000):
        yield from jobs_at(rows)
        yield moments_job(rows // 247)
