"""No package has this measure, so the peer is what a user would write: one refit a row."""

from functools import partial

import numpy as np

import ebglm
from tests.benchmark.job import Job
from tests.test_allocation import by_refitting, simulate


def ours(data, point, covariance):
    rows = ebglm.allocation_influence(data, population="g", point=point, covariance=covariance)
    return rows["influence"].to_numpy()


def refits(data, point, covariance):
    return by_refitting(data, point, covariance)[2]


def jobs():
    for rows in (20, 2_000, 100_000, 1_000_000):
        data = simulate((rows // 2, rows // 2), p=3)
        for case, covariance in [("unknown", None), ("known", np.eye(3))]:
            inputs = (data, [0.3, 0.5, 0.6], covariance)
            peers = {"SciPy refits": partial(refits, *inputs)} if rows <= 2_000 else {}
            name = f"allocation_influence, {case} covariance"
            yield Job(name, f"{rows:,} rows", partial(ours, *inputs), peers)
