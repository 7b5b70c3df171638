"""Data from each sampling family, and its likelihood written independently with SciPy."""

import numpy as np
from scipy import stats

FAMILIES = ["poisson", "binomial", "gamma", "uniform", "normal", "normal-variance", "chi-square"]


def sampling(family, truth, **known):
    """The distribution of the response given its parameter."""
    (constant,) = known.values() or [1.0]
    return {
        "poisson": lambda: stats.poisson(constant * truth),
        "binomial": lambda: stats.binom(constant, truth),
        "gamma": lambda: stats.gamma(constant, scale=truth),
        "uniform": lambda: stats.uniform(0, truth),
        "normal": lambda: stats.norm(truth, np.sqrt(constant)),
        "normal-variance": lambda: stats.norm(constant, np.sqrt(truth)),
        "chi-square": lambda: stats.chi2(constant, scale=truth),
    }[family]()


def constants(family, size, rng):
    """The family's known constant, different in every row."""
    return {
        "poisson": {"exposure": rng.uniform(1, 8, size)},
        "binomial": {"trials": rng.integers(5, 40, size)},
        "gamma": {"shape": rng.uniform(2, 12, size)},
        "uniform": {},
        "normal": {"variance": rng.uniform(0.1, 1.5, size)},
        "normal-variance": {"mean": rng.normal(size=size)},
        "chi-square": {"df": rng.integers(2, 20, size)},
    }[family]


def simulate(family, size, seed):
    """The response, its keywords and the true parameters, which have a skewed prior."""
    rng = np.random.default_rng(seed)
    truth = rng.beta(2, 4, size) if family == "binomial" else 0.3 + rng.gamma(2.5, 0.8, size)
    known = constants(family, size, rng)
    return sampling(family, truth, **known).rvs(random_state=rng), known, truth
