"""Posteriors and predictions can go to another process."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import ebglm
from tests import saved
from tests.frames import trial


def round_trip(answer):
    return pickle.loads(pickle.dumps(answer))


@pytest.mark.parametrize(
    "name",
    [
        "normal",
        "normal-mixture",
        "normal-replicated",
        "variance-levels",
        "variance-link",
        "odds-ratios",
        "glm-rows",
        "glm-slopes",
        "multilevel",
        "multilevel-variance",
        "pearson",
    ],
)
def test_every_models_answers_pickle(name):
    res = ebglm.storage.Saveable.load(saved.FOLDER / "format-2" / f"{name}.pickle")
    if name != "variance-link":
        posterior = res.posterior()
        assert_frame_equal(round_trip(posterior).draws(5), posterior.draws(5))
    if name != "pearson":
        prediction = res.get_prediction(trial()[:3])
        twice = round_trip(round_trip(prediction))
        assert_frame_equal(twice.summary_frame(0.2), prediction.summary_frame(0.2))


def test_an_answer_is_pickled_as_it_was_given():
    res, new = saved.multilevel(variance="v").fit(), trial()[:8].copy()
    posterior, prediction = res.posterior("lab"), res.get_prediction(new)
    moments, table = posterior.moments(), prediction.summary_frame()
    new["x"] += 1
    res.remove_data()
    assert_frame_equal(round_trip(posterior).moments(), moments)
    assert_frame_equal(round_trip(prediction).summary_frame(), table)


def test_a_gross_outlier_leaks_no_warning_of_numpys():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(60) // 5, "y": rng.normal(size=60)})
    data.loc[3, "y"] = 1e6
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ebglm.EBWarning)
        res = ebglm.EBVarianceWLS.from_formula("y ~ (1 | g)", data).fit()
        tables = res.shrunken(), res.deviations(), res.get_prediction(data).summary_frame()
    assert all(np.isfinite(table).all(axis=None) for table in tables)
