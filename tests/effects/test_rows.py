"""``subset=`` and ``missing=`` mean the same in every function that reads a frame of rows."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

import ebglm

COUNTS = {"treated": ("v", "b"), "control": ("c", "d")}
MEANS = {"treated": ("y", "v", "b"), "control": ("x", "c", "d")}
SERIES = {"time": "time", "cumulative": "v", "groups": "group"}
# Each reads the column "v".
FUNCTIONS = [
    partial(ebglm.group_coefficients, "v ~ time", groups="group", term="time"),
    partial(ebglm.exponential_growth, **SERIES),
    partial(ebglm.subpopulation_growth, **SERIES, share="share"),
    partial(ebglm.log_odds_ratios, **COUNTS),
    partial(ebglm.log_risk_ratios, **COUNTS),
    partial(ebglm.risk_differences, **COUNTS),
    partial(ebglm.mean_differences, **MEANS),
    partial(ebglm.hedges_g, **MEANS),
    partial(ebglm.fisher_z, correlation="share", nobs="v"),
    partial(ebglm.correlations, tvalue="v", nobs="b"),
    partial(ebglm.reliabilities, cronbach="share", items="b", nobs="v"),
    partial(ebglm.log_response_ratios, treated=("v", "c", "b"), control=("d", "c", "b")),
    partial(ebglm.single_means, mean="v", sd="c", size="b"),
    partial(ebglm.paired_changes, before=("x", 1), after=("v", 2), correlation="share", size="b"),
    partial(ebglm.single_proportions, events="v", total=500),
    partial(ebglm.single_rates, events="v", exposure="b"),
    partial(ebglm.rate_contrasts, **COUNTS),
    partial(ebglm.reported_estimates, estimate="x", se="v", measure="difference"),
    partial(ebglm.summarize_groups, response="v", groups="group", covariates="share"),
    partial(ebglm.allocation_influence, population="half", point={"v": 30, "x": 0}),
]
every_function = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f.func.__name__)


@pytest.fixture
def data():
    """Outside ``keep`` lie a whole group, single rows, a gap and an impossible value."""
    rng = np.random.default_rng(0)
    group, time = np.divmod(np.arange(48), 6)
    share = rng.uniform(0.1, 0.9, 8)[group]
    expected = 200 * (share * np.exp(0.7 * (time - 5)) + (1 - share) * np.exp(0.3 * (time - 5)))
    cases = rng.poisson(np.diff(expected.reshape(8, 6), prepend=0)).cumsum(axis=1).ravel()
    frame = pd.DataFrame({"group": group, "time": time, "share": share, "v": cases * 1.0})
    frame[["b", "c", "d"]] = rng.integers(20, 90, (48, 3))
    frame[["x", "y"]] = rng.normal(size=(48, 2))
    frame["half"], frame["keep"] = group % 2, (group != 2) & (np.arange(48) % 7 != 3)
    frame.loc[[3, 10], "v"] = np.nan, -np.inf
    return frame.rename(lambda row: f"r{row}")


@every_function
def test_a_subset_gives_the_result_of_its_rows_alone(function, data):
    expected, before = function(data[data["keep"]]), data.copy()
    mask = data["keep"]
    for subset in ("keep", mask, mask[::-1], mask.to_numpy(), data.index[mask].tolist()):
        assert_frame_equal(function(data, subset=subset, missing="raise"), expected)
    for subset in ("keep", mask.to_numpy()):
        found = function(pl.from_pandas(data), subset=subset)
        np.testing.assert_allclose(found.select_dtypes("number"), expected.select_dtypes("number"))
    assert_frame_equal(data, before)


@every_function
@pytest.mark.filterwarnings("ignore:No estimate for row 'r3'")
def test_a_gap_leaves_its_row_out_or_is_refused_by_name(function, data):
    data = data.drop("r10")
    found, expected = function(data), function(data.drop("r3"))
    assert_frame_equal(found.drop("r3", errors="ignore"), expected)
    with pytest.raises(ValueError, match=r"'v' is missing in (row 'r3'|1 of the rows)"):
        function(data, missing="raise")


@every_function
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subset": "time"}, "True and False"),
        ({"subset": "kept"}, "no column 'kept'"),
        ({"subset": ["r1", "r99"]}, "row 'r99', which the data do not have"),
        ({"subset": np.zeros(48, dtype=bool)}, "no row|No row"),
        ({"missing": "none"}, "missing must be one of"),
    ],
)
def test_bad_options_are_refused(function, data, options, message):
    with pytest.raises(ValueError, match=message):
        function(data, **options)
