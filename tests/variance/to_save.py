"""Features on repeated samples, for the tests of saving."""

import numpy as np

import ebglm
from tests.study.donors import simulate


def donors():
    samples, values = simulate(np.random.default_rng(0), 6, 2, np.linspace(0, 0.9, 30))
    return ebglm.EBVarianceWLS.fit_many(values, "~ arm + (1 | donor)", data=samples)


RESULTS = {"features-donors": donors}
