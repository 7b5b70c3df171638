"""Simulated studies for each first stage, shared by the tests and the coverage study.

Each function draws data with the given true effects, and returns the first stage's frame.
"""

import numpy as np
from scipy import special

import ebglm

LAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape) - 1,
    "lognormal": lambda rng, shape: (
        (rng.lognormal(size=shape) - np.exp(0.5)) / np.sqrt(np.e**2 - np.e)
    ),
}


def _arms(treated, control):
    """The summaries of two arms' rows (studies x subjects), as a first stage's arguments."""
    arms = {
        name: {"mean": rows.mean(axis=1), "sd": rows.std(axis=1, ddof=1), "size": rows.shape[1]}
        for name, rows in (("treated", treated), ("control", control))
    }
    return {"data": {"study": np.arange(len(treated))}, **arms}


def standardised(rng, truth, size):
    noise = rng.normal(size=(2, len(truth), size))
    return ebglm.hedges_g(**_arms(truth[:, None] + noise[0], noise[1]))


def differences(rng, truth, sizes, law, scales=0.0, stretch=False):
    """``scales`` is the spread of the studies' log sd. With ``stretch`` the effect scales it."""
    sd, truth = rng.lognormal(0, scales, (len(truth), 1)), truth[:, None]
    treated, control = (sd * LAWS[law](rng, (len(truth), size)) for size in sizes)
    return ebglm.mean_differences(**_arms(truth + treated * (1 + stretch * truth), control))


def growth(rng, truth, cases, points=4, span=1.0):
    time = np.linspace(-span, 0, points)
    counts = rng.poisson(np.diff(cases * np.exp(truth[:, None] * time), prepend=0)).cumsum(axis=1)
    group = np.arange(len(truth)).repeat(points)
    data = {"group": group, "time": np.tile(time, len(truth)), "cases": counts.ravel()}
    return ebglm.exponential_growth(data, time="time", cumulative="cases", groups="group")


def tables(rng, truth, function, sizes, risk, **options):
    """Control risks vary about ``risk``, whatever the effect, and sizes about ``sizes``."""
    k = len(truth)
    control = special.expit(special.logit(risk) + rng.normal(0, 0.4, k))
    treated = {
        ebglm.log_odds_ratios: special.expit(special.logit(control) + truth),
        ebglm.log_risk_ratios: control * np.exp(truth),
        ebglm.risk_differences: control + truth,
    }[function]
    totals = np.round(np.outer(sizes, rng.lognormal(0, 0.4, k))).astype(int)
    events = rng.binomial(totals, np.clip([treated, control], 0, 1))
    arms = [{"events": e, "total": n} for e, n in zip(events, totals, strict=True)]
    return function({"study": np.arange(k)}, treated=arms[0], control=arms[1], **options)


def correlations(rng, truth, size):
    x, noise = rng.normal(size=(2, len(truth), size))
    y = x * np.sinh(truth)[:, None] + noise
    x, y = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    r = (x * y).sum(axis=1) / np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))
    return ebglm.fisher_z({"r": r}, correlation="r", nobs=size)
