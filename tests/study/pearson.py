"""Coverage, length and squared error of EBPearson, under priors inside and outside the family."""

import numpy as np
import pandas as pd

import ebglm
from tests.pearson.simulate import sampling

PAGE = "pearson.md"


def mixture(share, first, second):
    return lambda r, n: np.where(r.random(n) < share, first(r, n), second(r, n))


def constant(value):
    return lambda r, n: np.full(n, value)


# By family: the prior's name, whether it is a Pearson curve, its draws, and the known constant.
CASES = {
    "poisson": [
        ("word counts, type I", True, lambda r, n: 0.066 + 2.056 * r.beta(0.676, 1.192, n), 1),
        ("gamma(2)", True, lambda r, n: r.gamma(2, 1, n), (0.5, 5)),
        ("gamma(50), narrow", True, lambda r, n: r.gamma(50, 0.1, n), 1),
        ("lognormal", False, lambda r, n: r.lognormal(1, 1, n), 1),
        (
            "two gammas",
            False,
            mixture(0.7, lambda r, n: r.gamma(8, 0.25, n), lambda r, n: r.gamma(40, 0.25, n)),
            (0.5, 5),
        ),
        ("30% zeros", False, mixture(0.3, constant(0.0), lambda r, n: r.gamma(6, 0.5, n)), 1),
    ],
    "binomial": [
        ("beta(2, 6)", True, lambda r, n: r.beta(2, 6, n), (5, 50)),
        ("uniform on (0.3, 0.6)", True, lambda r, n: r.uniform(0.3, 0.6, n), 20),
        ("beta(0.5, 0.5)", True, lambda r, n: r.beta(0.5, 0.5, n), 10),
        ("logit-normal, rare", False, lambda r, n: 1 / (1 + r.lognormal(3, 1, n)), (20, 200)),
        (
            "two betas",
            False,
            mixture(0.6, lambda r, n: r.beta(8, 32, n), lambda r, n: r.beta(28, 12, n)),
            20,
        ),
    ],
    "normal": [
        ("normal", True, lambda r, n: r.normal(size=n), (0.2, 2)),
        ("normal, narrow", True, lambda r, n: r.normal(0, 0.5, n), 1),
        ("one value", True, constant(0.0), 1),
        ("exponential", True, lambda r, n: r.exponential(1.5, n), 1),
        ("t(4)", True, lambda r, n: r.standard_t(4, n), 1),
        (
            "two normals",
            False,
            mixture(0.5, lambda r, n: r.normal(-2, 0.7, n), lambda r, n: r.normal(2, 0.7, n)),
            1,
        ),
        (
            "10% outliers",
            False,
            mixture(0.1, lambda r, n: r.normal(0, 4, n), lambda r, n: r.normal(0, 0.5, n)),
            (0.2, 2),
        ),
        ("two points", False, mixture(0.8, constant(0.0), constant(3.0)), 1),
    ],
    "gamma": [("lognormal", False, lambda r, n: r.lognormal(0, 0.7, n), 4)],
    "uniform": [("gamma(4)", True, lambda r, n: r.gamma(4, 1, n), None)],
    "normal-variance": [("inverse gamma(3)", True, lambda r, n: 1 / r.gamma(3, 1, n), 0)],
    "chi-square": [("inverse gamma(3)", True, lambda r, n: 1 / r.gamma(3, 1, n), (2, 12))],
}
KEYWORDS = {
    "poisson": "exposure",
    "binomial": "trials",
    "normal": "variance",
    "gamma": "shape",
    "normal-variance": "mean",
    "chi-square": "df",
}


def replicate(family, draw, known, size, rng):
    """Coverage and length of the three intervals, and the squared error of the two estimates."""
    truth = draw(rng, size)
    if isinstance(known, tuple):
        known = np.exp(rng.uniform(*np.log(known), size))
        known = known.round().astype(int) if family in ("binomial", "chi-square") else known
    known = {} if known is None else {KEYWORDS[family]: known}
    model = ebglm.EBPearson(sampling(family, truth, **known).rvs(random_state=rng), family, **known)
    fit = model.fit()
    tables = {
        "default": fit.shrunken(),
        "plugin": fit.shrunken(interval="plugin"),
        "conjugate": model.fit("conjugate").shrunken(interval="plugin"),
    }
    row = {}
    for name, table in tables.items():
        row[f"{name} covers"] = ((table["lower"] <= truth) & (truth <= table["upper"])).mean()
        row[f"{name} length"] = (table["upper"] - table["lower"]).mean()
        row[f"{name} error"] = ((table["estimate"] - truth) ** 2).mean()
    return row


def cell(family, case, size, replications, seed):
    name, inside, draw, known = case
    rng = np.random.default_rng(seed)
    runs = pd.DataFrame([replicate(family, draw, known, size, rng) for _ in range(replications)])
    mean, error = runs.mean(), runs.sem()
    ratio = mean["default error"] / mean["conjugate error"]
    ratio_error = (runs["default error"] - ratio * runs["conjugate error"]).sem()
    covers, covers_error = 100 * mean["default covers"], 100 * error["default covers"]
    return {
        "Family": family,
        "Prior": name,
        "Pearson curve": "yes" if inside else "no",
        "Known": "{} to {}".format(*known) if isinstance(known, tuple) else str(known or "-"),
        "Default covers": f"{covers:.1f} ± {covers_error:.1f}",
        "Plug-in covers": f"{100 * mean['plugin covers']:.1f}",
        "Conjugate covers": f"{100 * mean['conjugate covers']:.1f}",
        "Length / conjugate": f"{mean['default length'] / mean['conjugate length']:.2f}",
        "MSE / conjugate": f"{ratio:.2f} ± {ratio_error / mean['conjugate error']:.2f}",
    }


def run(effort):
    tables = {}
    for size, replications in ((25, 24), (100, 80), (1000, 16), (30000, 3)):
        cases = [(family, case) for family, listed in CASES.items() for case in listed]
        count = max(2, round(replications * effort))
        rows = [cell(*pair, size, count, [size, i]) for i, pair in enumerate(cases)]
        tables[PAGE, f"pearson-{size}"] = pd.DataFrame(rows)
    return tables
