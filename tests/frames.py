"""One labelled data set, and both regressions fitted to it in the same words."""

import numpy as np
import pandas as pd

import ebglm

REGRESSIONS = ["normal", "variance"]


def trial(rows=60):
    rng = np.random.default_rng(11)
    data = pd.DataFrame(
        {
            "x": rng.uniform(1, 5, rows),
            "year": rng.integers(1990, 2020, rows),
            "arm": pd.array(np.resize(["low", "mid", "high"], rows), dtype=object),
            "flag": rng.random(rows) < 0.5,
            "v": rng.uniform(0.1, 1, rows),
            "lab": np.repeat(np.arange(rows // 4), 4),
        },
        index=[f"r{i}" for i in range(rows)],
    )
    return data.assign(y=data["x"] + rng.normal(size=rows) * np.exp(np.sin(data["lab"])))


def fit(kind, formula, data):
    if kind == "normal":
        return ebglm.EBNormalRegression.from_formula(formula, data, variance="v").fit()
    return ebglm.EBVarianceWLS.from_formula(formula, data, groups="lab").fit()
