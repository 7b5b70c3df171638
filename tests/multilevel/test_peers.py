"""Every structure of random terms, against stored output of metafor and lme4."""

import pytest
from numpy.testing import assert_allclose

import ebglm
from tests.multilevel.peers import beside_lmer, beside_metafor, review_model
from tests.support import PEERS, peer


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("name", sorted(path.stem for path in PEERS.glob("mixed_*.json")))
def test_plug_in_fits(name, method):
    values, data = peer(name)
    if "metafor" in values["peer"]:
        pairs = beside_metafor(review_model(values, data), method, values[method])
    else:
        model = ebglm.EBVarianceWLS.from_formula(values["formula"], data)
        pairs = beside_lmer(model, method, values[method])
    for what, ours, theirs in pairs:
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=what)
