"""The mixture prior beside ashr, and many features beside limma.

ashr has another prior, and the default of `fit_many` another than limma's, so those answers agree
only roughly. ashr's time is without intervals, and ours with them.
"""

from functools import partial

import numpy as np
import pandas as pd

from ebglm import EBNormalRegression, EBVarianceWLS
from tests.benchmark.job import Job, R

EFFECTS = {
    "sparse": lambda rng, k: (rng.random(k) < 0.1) * rng.normal(0, 3, k),
    "t": lambda rng, k: rng.standard_t(3, k),
    "normal": lambda rng, k: rng.normal(size=k),
}
SAMPLES = pd.DataFrame({"arm": list("aaabbb")})
LIMMA_SETUP = "Y <- as.matrix(Y); X <- cbind(1, rep(0:1, each = 3))"


def effects(kind, k):
    rng = np.random.default_rng(k)
    se = np.sqrt(rng.uniform(0.3, 1.7, k))
    return pd.DataFrame({"y": rng.normal(EFFECTS[kind](rng, k), se), "se": se})


def from_arrays(y, se, **options):
    return EBNormalRegression(y, se=se).fit(**options).shrunken()["estimate"]


def from_formula(data, **options):
    model = EBNormalRegression.from_formula("y ~ 1", data, se="se", **options)
    return model.fit().shrunken()["estimate"]


def with_sign_rates(data):
    res = EBNormalRegression.from_formula("y ~ 1", data, se="se").fit()
    res.posterior().false_sign_rate(cumulative=True)
    return res.shrunken()["estimate"]


def effect_jobs():
    for kind in ("sparse", "t"):
        for k in (300, 5000, 10**5, 10**6):
            data, size = effects(kind, k), f"k = {k:,}"
            peers = {"ashr": R("ashr", "get_pm(ash(d$y, d$se))", {"d": data})} if k < 10**6 else {}
            calls = {
                "arrays": partial(from_arrays, *data.to_numpy().T),
                "formula": partial(from_formula, data),
                "formula, with false sign rates": partial(with_sign_rates, data),
            }
            for name in list(calls)[kind == "t" :]:
                yield Job(f"{kind} effects, {name}", size, calls[name], peers, 0.2)
    yield Job("t effects, t errors", "k = 100,000", partial(from_formula, data[: 10**5], df=8))
    for k in (300, 5000, 10**6):
        ours = partial(from_arrays, *effects("normal", k).to_numpy().T)
        peers = {'`prior="normal"`': partial(ours, prior="normal")}
        yield Job("normal effects, arrays", f"k = {k:,}", ours, peers)


def features(m, hard):
    rng = np.random.default_rng(m)
    level, variance = rng.normal(7, 2, m), 6 / rng.chisquare(6, m)
    if hard:
        variance *= np.exp(-level / 3) * np.where(rng.random(m) < 0.02, 20, 1)
    return rng.normal(level, np.sqrt(variance), (6, m))


def pvalues(*arguments, **options):
    return np.asarray(EBVarianceWLS.fit_many(*arguments, **options).pvalues)[:, 1]


def feature_jobs():
    exog = np.column_stack([np.ones(6), SAMPLES["arm"] == "b"])
    both = {"trend": True, "robust": True}
    for m in (20_000, 10**6):
        for hard in (False, True):
            values, size = features(m, hard), f"6 x {m:,}"
            call = "eBayes(lmFit(Y, X){})$p.value[, 2]".format(
                ", trend = TRUE, robust = TRUE" * hard
            )
            peers = {"limma": R("limma", call, {"Y": pd.DataFrame(values.T)}, LIMMA_SETUP)}
            name, arrays = (
                "`fit_many`" + ", trend and outliers" * hard,
                partial(pvalues, values, exog),
            )
            formula = partial(pvalues, pd.DataFrame(values), "~ arm", data=SAMPLES)
            yield Job(f"{name}, arrays", size, arrays, peers, 0.5)
            yield Job(f"{name}, formula", size, formula, peers, 0.5)
            ours = partial(arrays, method="limma", **both if hard else {})
            yield Job(f'{name}, `method="limma"`', size, ours, peers)
    values = features(20_000, False)
    values[np.random.default_rng(0).random(values.shape) < 0.03] = np.nan
    call = "eBayes(lmFit(Y, X))$p.value[, 2]"
    peers = {"limma": R("limma", call, {"Y": pd.DataFrame(values.T)}, LIMMA_SETUP)}
    yield Job("`fit_many`, 3% gaps", "6 x 20,000", partial(pvalues, values, exog), peers, 0.5)


def donor_jobs():
    """Eight donors in two arms, with three samples each."""
    rng, samples = np.random.default_rng(8), pd.DataFrame({"donor": np.arange(24) // 3})
    samples["arm"] = samples["donor"] % 2
    values = rng.normal(size=(8, 5000))[samples["donor"]] + rng.normal(7, 1, (24, 5000))
    setup = "Y <- as.matrix(Y); X <- cbind(1, s$arm)"
    call = (
        "rho <- duplicateCorrelation(Y, X, block = s$donor)$consensus.correlation; "
        "eBayes(lmFit(Y, X, block = s$donor, correlation = rho))$p.value[, 2]"
    )
    peers = {"limma": R("limma", call, {"Y": pd.DataFrame(values.T), "s": samples}, setup)}
    ours = partial(pvalues, values, "~ arm + (1 | donor)", data=samples)
    yield Job("`fit_many`, donors", "24 x 5,000", ours, peers, 0.5)


def jobs():
    yield from effect_jobs()
    yield from feature_jobs()
    yield from donor_jobs()
