"""Thousands of effects: coverage of the winners, the false sign rate, and the MSE beside ashr's.

None of these priors but "sparse" was used to set a constant. Without an R that has ashr, its column
is empty.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ebglm
from tests.benchmark.__main__ import rscript_with

PAGE = "coverage/mixture.md"
REPLICATIONS = {100: 600, 300: 600, 1000: 150, 5000: 40, 100_000: 3}
PRIORS = {
    "normal": lambda rng, k: rng.normal(0, 1.4, k),
    "narrow normal": lambda rng, k: rng.normal(0, 0.7, k),
    "t": lambda rng, k: rng.standard_t(4, k),
    "sparse": lambda rng, k: (rng.random(k) < 0.1) * rng.normal(0, 3, k),
    "sparse, Laplace": lambda rng, k: (rng.random(k) < 0.25) * rng.laplace(0, 2, k),
    "skewed": lambda rng, k: rng.gamma(1.5, 1.2, k) - 1.2,
    "two peaks": lambda rng, k: rng.normal(np.where(rng.random(k) < 0.35, 2.2, -1.5), 0.6),
}
WITH_COVARIATE = {
    "t about a line": lambda rng, x: 1 + x + rng.standard_t(4, len(x)),
    "zero or near a line": lambda rng, x: (rng.random(len(x)) < 0.3) * rng.normal(1 + 2 * x, 1),
}
ASHR = """
cells <- array(readBin("data", "double", file.size("data") / 8), c({k}, 3, {count}))
error <- function(one) mean((ashr::get_pm(ashr::ash(one[, 2], one[, 3])) - one[, 1])^2)
cat(mean(apply(cells, 3, error)))
"""


def samples(prior, k, count):
    """The true effects, the estimates, their standard errors and the covariate (count x 4 x k)."""
    rng = np.random.default_rng([16, k, *prior.encode()])
    found = np.empty((count, 4, k))
    for one in found:
        se, x = np.sqrt(rng.uniform(0.3, 1.7, k)), rng.normal(size=k)
        truth = PRIORS[prior](rng, k) if prior in PRIORS else WITH_COVARIATE[prior](rng, x)
        one[:] = truth, rng.normal(truth, se), se, x
    return found


def ashr_error(data):
    try:
        program = rscript_with("ashr")
    except ImportError:
        return np.nan
    with tempfile.TemporaryDirectory() as folder:
        data[:, :3].tofile(Path(folder) / "data")
        code = ASHR.format(k=data.shape[2], count=len(data))
        return float(subprocess.check_output([program, "-e", code], cwd=folder))


def measure(res, truth, z):
    table, found = res.shrunken(), res.posterior().discoveries(0.05)
    hit = ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()
    return {
        "all": 100 * hit.mean(),
        "top": 100 * hit[np.argsort(-z)[: len(z) // 50]].mean(),
        "error": np.mean((table["estimate"] - truth) ** 2),
        "listed": len(found),
        "claimed": found["local_rate"].sum(),
        "wrong": np.sum(found["sign"] * truth[found.index] <= 0),
        "share": res.prior_shape()["share"],
    }


def cell(prior, k, count):
    """The means over the replications, for each choice of prior."""
    data, runs = samples(prior, k, count), {"normal": [], "auto": [], "mixture": []}
    for truth, y, se, x in data:
        exog = None if prior in PRIORS else np.column_stack([np.ones(k), x])
        model = ebglm.EBNormalRegression(y, exog, se=se)
        for choice, found in runs.items():
            found.append(measure(model.fit(prior=choice), truth, y / se))
    means = pd.DataFrame({choice: pd.DataFrame(found).mean() for choice, found in runs.items()}).T
    means["normal"] = means["error"] / means.loc["normal", "error"]
    means["ashr"] = means["error"] / (ashr_error(data) if prior in PRIORS else np.nan)
    means[["claimed", "wrong"]] = 100 * means[["claimed", "wrong"]].div(means["listed"], axis=0)
    return means


def number(values, digits):
    return values.map(f"{{:.{digits}f}}".format).replace("nan", "")


def run(effort):
    cells = {
        (prior, k): cell(prior, k, max(2, round(count * effort)))
        for prior in PRIORS | WITH_COVARIATE
        for k, count in REPLICATIONS.items()
    }
    found = pd.concat(cells, names=["prior", "k", "choice"])
    auto, normal = (found.xs(choice, level="choice") for choice in ("auto", "normal"))
    default = {
        "share": number(auto["share"], 2),
        "all": number(auto["all"], 1),
        "top 2%": number(auto["top"], 1) + " (" + number(normal["top"], 0) + ")",
        "claimed": number(auto["claimed"], 1),
        "wrong signs": number(auto["wrong"], 1) + " (" + number(normal["wrong"], 0) + ")",
        "MSE / normal": number(auto["normal"], 3),
        "MSE / ashr": number(auto["ashr"], 3),
    }
    forced = found.xs("mixture", level="choice").eval("excess = wrong - claimed").groupby("k")
    worst = {
        "all": number(forced["all"].min(), 1),
        "top 2%": number(forced["top"].min(), 1),
        "wrong less claimed": number(forced["excess"].max(), 1),
        "MSE / normal": number(forced["normal"].max(), 3),
        "MSE / ashr": number(forced["ashr"].max(), 3),
    }
    tables = {"default": default, "forced": worst}
    return {(PAGE, name): pd.DataFrame(table).reset_index() for name, table in tables.items()}
