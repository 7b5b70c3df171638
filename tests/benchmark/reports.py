"""What a review and an experiment report, beside metafor and emmeans; and ranks and plots."""

from functools import partial

import numpy as np
import pandas as pd

import ebglm
from tests.benchmark.job import Job, R

REVIEW = {  # ours, and metafor's call
    "subgroups": (
        lambda res: res.subgroups("g").summary_frame()["estimate"],
        "sapply(split(d, d$g), function(s) coef(rma(yi, vi, data = s)))",
    ),
    "cumulative": (lambda res: res.cumulative()["estimate"], "cumul(res)$estimate"),
    "small_study_test": (lambda res: res.small_study_test().statistic, "regtest(res)$zval"),
    "trim_and_fill": (lambda res: res.trim_and_fill().params, "coef(trimfill(res))"),
    "selection_model": (
        lambda res: res.selection_model().params,
        'selmodel(res, type = "stepfun", steps = 0.025)$beta',
    ),
}
EXPERIMENT = {
    "marginal_means + pairwise": (
        lambda res: res.marginal_means("a").pairwise()["lower"],
        'confint(pairs(emmeans(fit, "a")))$lower.CL',
    ),
    "marginal_means + against": (
        lambda res: res.marginal_means("a").against("a00")["lower"],
        'confint(contrast(emmeans(fit, "a"), "trt.vs.ctrl"), adjust = "mvt")$lower.CL',
    ),
    "term_tests": (lambda res: res.term_tests()["pvalue"], "joint_tests(fit)$p.value"),
}


def studies(k):
    rng = np.random.default_rng(k)
    variance = rng.uniform(0.02, 0.3, k)
    estimates = rng.normal(0.3 + variance, np.sqrt(0.1 + variance))
    return pd.DataFrame({"yi": estimates, "vi": variance, "g": np.arange(k) % 3})


def drawn(res):
    from matplotlib import pyplot

    pyplot.switch_backend("Agg")
    ebglm.plots.forest(res).canvas.draw()
    pyplot.close("all")


def jobs():
    for k in (20, 200):
        data = studies(k)
        res = ebglm.EBNormalRegression.from_formula("yi ~ 1", data, variance="vi")
        res = res.fit("reml", "plugin")
        for name, (ours, call) in REVIEW.items():
            peer = R("metafor", call, {"d": data}, "res <- rma(yi, vi, data = d)")
            yield Job(name, f"{k} studies", partial(ours, res), {"metafor": peer}, 2e-3)
    for levels in (4, 20):
        rng, cell = np.random.default_rng(0), np.arange(15 * levels)
        data = pd.DataFrame({"a": [f"a{i:02}" for i in cell % levels], "b": cell // levels % 3})
        data = data.assign(b=data["b"].map("b{}".format), y=rng.normal(size=len(cell)))
        res = ebglm.EBNormalRegression.from_formula("y ~ a * b", data, se=1)
        res = res.fit(cov_type="knapp-hartung", tau2=0)
        for name, (ours, call) in EXPERIMENT.items():
            peer = R("emmeans", call, {"d": data}, "fit <- lm(y ~ a * b, d)")
            yield Job(name, f"{levels} x 3 cells", partial(ours, res), {"emmeans": peer}, 1e-2)
    for k in (100_000, 1_000_000):
        data = studies(k)
        res = ebglm.EBNormalRegression(data["yi"], variance=data["vi"]).fit(prior="normal")
        yield Job("rank_intervals", f"{k:,} units", res.posterior().rank_intervals)
        yield Job("forest, drawn", f"{k:,} units", partial(drawn, res))
