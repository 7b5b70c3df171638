"""How often simultaneous limits all cover, and term tests reject, in a 4 x 2 experiment."""

import numpy as np
import pandas as pd

import ebglm
from tests.study.review import PAGE, covers, percent

CELLS = pd.MultiIndex.from_product([list("abcd"), list("xy")], names=["feed", "site"])
LAWS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "exponential": lambda rng, n: rng.exponential(size=n) - 1,
}


def outcomes(res):
    means = res.marginal_means("feed")
    families = means.pairwise(), means.against("a")
    return [
        *(covers(table, 0).all() for table in families),
        res.term_tests()["pvalue"]["feed"] < 0.05,
    ]


def run(effort):
    rng, rows = np.random.default_rng(17), []

    def trial(fewest, most, spread, law):
        cell = np.repeat(np.arange(8), rng.integers(fewest, most + 1, 8))
        data = CELLS[cell].to_frame(index=False)
        data["y"] = rng.lognormal(0, spread, 8)[cell] * LAWS[law](rng, len(cell))
        ours = ebglm.EBVarianceWLS.from_formula("y ~ feed * site", data).fit()
        pooled = ebglm.EBNormalRegression.from_formula("y ~ feed * site", data, se=1)
        return outcomes(ours) + outcomes(pooled.fit(cov_type="knapp-hartung", tau2=0))

    for sizes in [(3, 3), (2, 8), (6, 20)]:
        for setting in [(0, "normal"), (0.7, "normal"), (0.7, "exponential")]:
            case = (*sizes, *setting)
            found = percent(lambda case=case: trial(*case), max(2, round(1000 * effort)))
            cells = [f"{a} ({b})" for a, b in zip(found[:3], found[3:], strict=True)]
            rows.append(["{} to {}".format(*sizes), *setting, *cells])
    columns = ["rows a cell", "sd of log sd", "errors", "all pairs", "control", "term rejected"]
    return {(PAGE, "experiment"): pd.DataFrame(rows, columns=columns)}
