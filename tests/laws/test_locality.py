"""A fit depends on the rows and columns that it was given, and on nothing else."""

import io

import numpy as np
import pandas as pd
import pytest

from tests.laws.models import MODELS, answers, assert_same, fitted_answers, frame, model


@pytest.mark.parametrize("kind", MODELS)
def test_other_rows_other_columns_and_a_trip_through_csv_change_nothing(kind):
    rows = frame(0)
    left_out = frame(1).assign(x=np.nan, g=lambda others: others["g"] + 3)
    data = pd.concat([rows, left_out], ignore_index=True).assign(raw_weight=1e6, note="see below")
    data = pd.read_csv(io.StringIO(data.to_csv(index=False)))
    data.attrs["first_stage"] = "hedges_g"
    assert_same(answers(model(kind, data).fit()), fitted_answers(kind))
