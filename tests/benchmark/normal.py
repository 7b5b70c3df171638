"""EBNormalRegression beside PyMARE, pimeta and metafor. Ours includes the corrected intervals."""

from functools import partial

import numpy as np
import pandas as pd

from ebglm import EBNormalRegression
from tests.benchmark.job import Job, R

RTOL = 2e-3  # the peers stop their searches early


def simulate(k, p=3, tau2=0.25, skewed=False, outcomes=()):
    rng = np.random.default_rng(k + p)
    exog = np.column_stack([np.ones(k), rng.normal(size=(k, p - 1))])
    shape = (*outcomes, k)
    variance = np.exp(2 * rng.normal(size=shape) - 1) if skewed else rng.uniform(0.05, 1, shape)
    mean = exog @ np.resize([0.5, 0.3, -0.2], p)
    return (mean + rng.normal(size=shape) * np.sqrt(tau2 + variance)).T, exog, variance.T


def framed(endog, exog, variance):
    frame = pd.DataFrame(exog[:, 1:]).add_prefix("x")
    return "y ~ " + " + ".join(frame), frame.assign(y=endog, v=variance)


def from_arrays(endog, exog, variance):
    return EBNormalRegression(endog, exog, variance=variance).fit().shrunken().values[:, 3]


def from_formula(formula, data):
    return (
        EBNormalRegression.from_formula(formula, data, variance="v").fit().shrunken().values[:, 3]
    )


def pymare_fit(endog, exog, variance):
    from pymare.estimators import VarianceBasedLikelihoodEstimator

    estimator = VarianceBasedLikelihoodEstimator("ML", small_sample_correction="wald")
    return estimator.fit(
        endog.reshape(len(exog), -1), variance.reshape(len(exog), -1), exog
    ).params_


def pymare(endog, exog, variance):
    fit = pymare_fit(endog, exog, variance)
    fitted, tau2 = exog @ fit["fe_params"][:, 0], fit["tau2"].item()
    return fitted + tau2 / (tau2 + variance) * (endog - fitted)


def pimeta(endog, exog, variance):
    from pimeta import blup, rma

    return blup(rma(endog, variance, mods=exog[:, 1:], method="ML")).pred


def metafor(formula, data, value="blup(fit)$pred", method="ML"):
    fit = f'fit <- rma({formula}, v, data = d, method = "{method}")'
    return R("metafor", f"{fit}; {value}", {"d": data})


def fits():
    for k in (18, 200, 2000, 10**5, 10**6):
        arrays = simulate(k)
        peers = {"PyMARE": partial(pymare, *arrays)}
        peers |= {"pimeta": partial(pimeta, *arrays)} if k <= 200 else {}
        yield Job(
            "fit + `shrunken`, arrays", f"k = {k:,}", partial(from_arrays, *arrays), peers, RTOL
        )
        table = framed(*arrays)
        peers = {"metafor": metafor(*table)} if k <= 200 else peers
        yield Job(
            "fit + `shrunken`, formula", f"k = {k:,}", partial(from_formula, *table), peers, RTOL
        )
    hard = {
        "skewed variances": {"skewed": True},
        "tau2 near 0": {"tau2": 1e-4},
        "p = 30": {"p": 30},
    }
    for name, options in hard.items():
        for k in (200, 10**4, 10**5 if "p" in options else 10**6):
            arrays = simulate(k, **options)
            ours, peers = (
                partial(from_formula, *framed(*arrays)),
                {"PyMARE": partial(pymare, *arrays)},
            )
            yield Job(f"formula, {name}", f"k = {k:,}", ours, peers, RTOL)
    for k in (1000, 5000, 20_000):
        endog, _, variance = simulate(k)
        data = pd.DataFrame({"y": endog, "v": variance, "g": np.arange(k) % 500})
        peers = (
            {"PyMARE": partial(pymare, endog, np.eye(500)[data["g"]], variance)}
            if k == 1000
            else {}
        )
        yield Job(
            "formula, 500-level factor",
            f"k = {k:,}",
            partial(from_formula, "y ~ C(g)", data),
            peers,
            RTOL,
        )
    data = pd.DataFrame({"y": endog, "v": variance, "g": np.arange(k) % 2300})[:11_500]
    model = partial(EBNormalRegression.from_formula, "y ~ C(g)", data, variance="v")
    yield Job("fit + `summary`, 2,300-level factor", "k = 11,500", lambda: model().fit().summary())


def batches():
    def ours(endog, exog, variance, **options):
        return EBNormalRegression.fit_many(endog, exog, variance=variance, **options)

    def params(data, **options):
        return ours(*data, **options).params

    for k, m in ((20, 100), (20, 10_000), (200, 2000)):
        data = simulate(k, outcomes=(m,))
        peers = {"PyMARE": lambda data=data: pymare_fit(*data)["fe_params"].T}
        size = f"k = {k}, {m:,} outcomes"
        yield Job("`fit_many`", size, partial(params, data), peers, RTOL)
        plugin = partial(params, data, cov_type="plugin")
        yield Job("`fit_many`, plug-in errors", size, plugin, peers, RTOL)
        yield Job("`fit_many`'s `shrunken`", size, ours(*data).shrunken)


def features():
    """What follows a fit; each call starts from a new one, so that nothing is cached."""
    calls = {
        "`get_influence`": lambda fit: fit().get_influence().cooks_distance,
        "`discordant_units`": lambda fit: fit().discordant_units(),
        '`method="dl"`': lambda fit: fit("dl").params,
        '`method="pm"`': lambda fit: fit("pm").params,
        '`cov_type="cluster"`': lambda fit: fit(cov_type="cluster").conf_int(),
        "`tau2_conf_int`": lambda fit: fit().tau2_conf_int(),
        "`summary`": lambda fit: str(fit().summary()),
        "`get_prediction`": lambda fit: fit().get_prediction().summary_frame(),
        '`interval="robust"`': lambda fit: fit().shrunken(interval="robust"),
        '`interval="prasad-rao"`': lambda fit: fit().shrunken(interval="prasad-rao"),
        "`false_sign_rate`": lambda fit: fit().posterior().false_sign_rate(),
        "`rank_intervals`": lambda fit: fit().posterior().rank_intervals(),
        "`edgeworth`": lambda fit: fit().edgeworth(0.2, 0.2),
    }
    in_metafor = {
        "`get_influence`": ("influence(fit)$inf$cook.d / fit$p",),
        "`tau2_conf_int`": ("confint(fit)$random[1, 2:3]",),
        '`method="dl"`': ("coef(fit)", "DL"),
        '`method="pm"`': ("coef(fit)", "PM"),
    }
    for name, call in calls.items():
        for k in (18, 200, 10**5):
            formula, data = framed(*simulate(k))
            fit = EBNormalRegression.from_formula(formula, data, variance="v").fit
            peers = {}
            if name in in_metafor and k <= 200:
                peers["metafor"] = metafor(formula, data, *in_metafor[name])
            yield Job(f"fit + {name}", f"k = {k:,}", partial(call, fit), peers, RTOL)


def jobs():
    yield from fits()
    yield from batches()
    yield from features()
