"""The data and the models that these tests share."""

import numpy as np
import pandas as pd

import ebglm
from tests.support import PEERS

SLOPES = "y ~ day + (day | subject)"


def frame(name):
    return pd.read_csv(PEERS / f"mixed_{name}.csv")


def review(formula="yi ~ x + (1 | study)", data=None, **options):
    data = frame("three_levels") if data is None else data
    errors = {} if "covariance" in options else {"variance": "vi"}
    return ebglm.EBNormalRegression.from_formula(formula, data, **errors, **options)


def cohort(formula=SLOPES, data=None, **options):
    data = frame("slopes") if data is None else data
    return ebglm.EBVarianceWLS.from_formula(formula, data, **options)


def within(data, correlation=0.5):
    return ebglm.sampling_covariance(data, groups="study", variance="vi", correlation=correlation)


def numbers(res):
    """The coefficients, variances and first deviations, each with its limits."""
    tables = res.summary_frame(), res.variance_components(), res.deviations().sort_index()
    return np.concatenate([table[["lower", "upper"]].to_numpy() for table in tables])
