"""Sampling errors whose correlation decays with time."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from tests.support import PEERS

VISITS = pd.read_csv(PEERS / "times_vcalc.csv")


def covariance(**options):
    given = {"groups": "study", "variance": "v", "correlation": 0.8, "time": "week"}
    return ebglm.sampling_covariance(VISITS, **given | options).to_frame()


def test_matches_metafors_vcalc():
    assert_allclose(covariance(), VISITS.iloc[:, 3:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": [0, 1, 0, 2, 3, 0]}, "repeats within a group in rows 0, 2"),
        ({"time": [0, 1, None, 2, 3, None]}, "is missing in row 2"),
        ({"correlation": -0.5}, "is negative"),
        ({"correlation": None, "control_variance": 0.01}, "needs correlation="),
    ],
)
def test_bad_times_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        covariance(**options)
