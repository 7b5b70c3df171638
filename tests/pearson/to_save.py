"""Results with a dispersion, for the tests of saving."""

import numpy as np
import pandas as pd

from ebglm import EBPearson


def bursts(family, units=30, rows=4):
    """Each row's own rate wanders about its unit's."""
    rng = np.random.default_rng(5)
    g = np.arange(units).repeat(rows)
    rate, n = rng.beta(3, 9, units)[g], rng.integers(50, 200, len(g))
    if family == "poisson":
        y = rng.poisson(n * rate * rng.gamma(5, 1 / 5, len(g)))
    else:
        y = rng.binomial(n, rng.beta(15 * rate, 15 * (1 - rate)))
    return pd.DataFrame({"g": g, "y": y, "n": n, "rate": rate})


def rows_of_units():
    model = EBPearson.from_formula("y ~ 1", bursts("poisson"), exposure="n", groups="g")
    return model.fit("conjugate")


RESULTS = {"pearson-dispersion": rows_of_units}
