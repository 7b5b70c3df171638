"""Repeated samples of donors: coverage and error rates when the features' correlations differ.

``python -m tests.study.donors`` rewrites donors.md. limma's numbers come from ``method="limma"``
with ``robust=True``.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import ebglm
from tests.report import markdown

FEATURES, RATE, RUNS = 2000, 0.05, 40
DESIGNS = [(6, 2), (6, 4), (20, 3)]  # donors, and samples of each
CORRELATIONS = {
    "none": lambda rng, m: np.zeros(m),
    "all 0.5": lambda rng, m: np.full(m, 0.5),
    "uniform": lambda rng, m: rng.uniform(0, 0.95, m),
    "0.1, or 0.95 in 5%": lambda rng, m: np.where(rng.random(m) < 0.05, 0.95, 0.1),
}


def simulate(rng, donors, repeats, rho, shared="total"):
    """``arm`` differs between donors and ``visit`` within them. Neither has an effect.

    The variances' prior is that of the ``shared`` one: "total", or "residual".
    """
    donor, visit = np.divmod(np.arange(donors * repeats), repeats)
    samples = pd.DataFrame({"donor": donor, "arm": donor % 2, "visit": visit % 2})
    levels, errors = (rng.normal(size=(n, len(rho))) for n in (donors, len(donor)))
    variance = 6 / rng.chisquare(6, len(rho)) / (1 - rho * (shared == "residual"))
    return samples, np.sqrt(variance) * (np.sqrt(rho) * levels[donor] + np.sqrt(1 - rho) * errors)


def measure(table, truth, rho):
    covered = (table["lower"] <= truth) & (truth <= table["upper"])
    found, null = table["adjusted_pvalue"] <= RATE, truth == 0
    return {
        "covers": 100 * covered.mean(),
        "covers, top 5%": 100 * covered[rho >= np.quantile(rho, 0.96)].mean(),
        "p < 0.001, per 1,000": 1000 * (table["pvalue"][null] < 0.001).mean(),
        "FDR": 100 * found[null].sum() / max(found.sum(), 1),
        "true": found[~null].sum(),
    }


def cell(design, name, shared, runs, features=FEATURES):
    rng, rows = np.random.default_rng([25, *design, len(name), len(shared)]), {}
    for run in range(runs):
        rho = CORRELATIONS[name](rng, features)
        samples, values = simulate(rng, *design, rho, shared)
        effects = rng.normal(0, 3, (2, features)) * (rng.random((2, features)) < 0.1)
        values += samples[["arm", "visit"]].to_numpy() @ effects
        for route, options in {"default": {}, "limma": {"method": "limma", "robust": True}}.items():
            formula = "~ arm + visit + (1 | donor)"
            res = ebglm.EBVarianceWLS.fit_many(values, formula, data=samples, **options)
            for term, truth in zip(["arm", "visit"], effects, strict=True):
                rows[term, route, run] = measure(res.t_test(term), truth, rho)
    means = pd.DataFrame(rows).T.groupby(level=[0, 1]).mean()
    shown = means.map("{:.1f}".format)
    return shown.xs("default", level=1) + " (" + shown.xs("limma", level=1) + ")"


def grid(runs, features=FEATURES):
    cases = [(name, "total") for name in CORRELATIONS]
    cases += [(name, "residual") for name in list(CORRELATIONS)[2:]]
    cells = {
        ("{} x {}".format(*design), *case): cell(design, *case, runs, features)
        for design in DESIGNS
        for case in cases
    }
    return pd.concat(cells, names=["donors", "correlations", "prior of", "term"]).reset_index()


if __name__ == "__main__":
    page = Path(__file__).with_suffix(".md")
    page.write_text(page.read_text().partition("\n|")[0] + f"\n{markdown(grid(RUNS))}\n")
