"""The glmer and rma.glmm rows of docs/from-r.md, run as they are written, against stored output."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from tests.support import PEERS, peer
from tests.test_from_r import page_rows

ROWS = page_rows()["glmer and rma.glmm"]
MODES = "ranef(", "coef("


@cache
def names():
    found = {name: pd.read_csv(PEERS / f"counts_{name}.csv") for name in ("herds", "areas", "rare")}
    found["EBGLM"] = ebglm.EBGLM
    first = next(iter(ROWS.values()))
    pooled = next(code for call, code in ROWS.items() if "PLO" in call)
    fits = {"fit": first, "smaller": first.replace(" + z", ""), "pooled": pooled}
    return found | {name: eval(code, found) for name, code in fits.items()}


@pytest.mark.parametrize("call", ROWS)
def test_row(call):
    ours = eval(ROWS[call], names())
    if call.startswith(("glmer(", "rma.glmm(")):
        ours = np.column_stack([ours.params, ours.bse])
    elif call.startswith(MODES):
        ours = ours["estimate"]
    elif call.startswith("predict(pooled"):
        ours = ours.summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
    theirs = peer("page_counts")[0][call]
    assert_allclose(np.ravel(ours), theirs, atol=0.05 if call.startswith(MODES) else 3e-4)
