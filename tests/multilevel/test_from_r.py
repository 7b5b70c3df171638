"""The rows of docs/from-r.md for rma.mv and lme4, run as they are written."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebglm
from tests.multilevel.frames import SLOPES, cohort, frame, review, within
from tests.support import peer
from tests.test_from_r import LME4, RMA_MV, coefficients

# How to read each result, by the start of its R call.
READERS = {
    "rma.mv(": coefficients,
    "lmer(": lambda res: res.summary_frame()[["estimate", "std_err"]],
    "ranef(three": lambda table: table[["estimate", "std_err", "lower", "upper"]],
}


@cache
def names():
    """What the page's code may refer to."""
    lmer = {"cov_type": "plugin", "prior_df": np.inf}
    return {
        "np": np,
        "ebglm": ebglm,
        "d": frame("three_levels"),
        "three": review().fit("reml", "plugin"),
        "alone": review("yi ~ 1 + (1 | study)").fit("reml", "plugin"),
        "several": frame("outcomes"),
        "V": within(frame("outcomes"), 0.4),
        "long": frame("slopes"),
        "fit": cohort().fit("reml", **lmer),
        "full": cohort(SLOPES).fit("ml", **lmer),
        "reduced": cohort("y ~ day + (1 | subject)").fit("ml", **lmer),
        "new": {"day": [2, 9], "subject": [3, 99]},
    }


@pytest.mark.parametrize("call", RMA_MV | LME4)
def test_a_row(call):
    read = next((read for start, read in READERS.items() if call.startswith(start)), np.asarray)
    ours = np.ravel(read(eval((RMA_MV | LME4)[call], names())))
    # These calls stop at the peers' default tolerances; test_peers.py has them run to convergence.
    assert_allclose(ours, peer("page_multilevel")[0][call], rtol=1e-3, atol=1e-4)
