"""``ar1``, ``spread=`` and ``weights=`` against stored output of glmmTMB, metafor and lme4."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebglm
from tests.support import peer

VALUES, DATA = peer("structures")
DECAYING = ebglm.sampling_covariance(DATA, groups="g", variance="v", correlation=0.3, time="time")
ROWS, REVIEW = ebglm.EBVarianceWLS, ebglm.EBNormalRegression
FITS = {  # the model, its terms and keywords, and those of the fit
    "ar1": (ROWS, "+ (1 | g) + ar1(0 + t | g)", {}, {"prior_df": np.inf}),
    "dispformula": (ROWS, "+ (1 | g)", {"spread": "~ z"}, {"prior_df": np.inf}),
    "weights": (ROWS, "+ (1 | g)", {"weights": "w"}, {"prior_df": np.inf}),
    "car": (REVIEW, "+ ar1(time | g)", {"variance": "v"}, {"tau2": 0}),
    "car_with_covariance": (REVIEW, "+ ar1(time | g)", {"covariance": DECAYING}, {}),
    "scale": (REVIEW, "", {"variance": "v", "spread": "~ z + x"}, {"prior": "normal"}),
}
OURS = {
    "params": lambda res: res.params,
    "bse": lambda res: res.bse,
    "llf": lambda res: res.llf,
    "scale": lambda res: res.prior_scale,
    "structure": lambda res: res.structure_parameters()["estimate"],
    "deviations": lambda res: res.deviations()["estimate"],
    "shrunken": lambda res: res.shrunken(interval="blup")["estimate"],
    "std_err": lambda res: res.shrunken(interval="blup")["std_err"],
}


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("name", FITS)
def test_plug_in_fits(name, method):
    (model, terms, keywords, options), theirs = FITS[name], dict(VALUES[method][name])
    model = model.from_formula(f"y ~ x {terms}", DATA, **keywords)
    res = model.fit(method, cov_type="plugin", **options)
    groups = [*(term.name for term in model.design.random), "tau2"]
    for group, variance in zip(groups, np.ravel(theirs.pop("variances", [])), strict=False):
        assert_allclose(res.random_covariance(group), variance, rtol=2e-4, atol=1e-5)
    for what, values in theirs.items():
        assert_allclose(OURS[what](res), values, rtol=1e-4, atol=1e-5, err_msg=what)
