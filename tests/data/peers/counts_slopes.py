"""Random slopes by the glmm package, since glmer has no quadrature for them. Needs counts.R."""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

FITS = [
    ("growth", "y ~ x + z + (1 + x | g)", "poisson", 25),
    ("centres", "y ~ x + z + (1 + x | g)", "binomial", 25),
    ("centres", "y ~ x + w + (1 + x + w | g)", "binomial", 11),
]


def fit(name, formula, family, nodes):
    import glmm

    data = pd.read_csv(f"counts_{name}.csv")
    if family == "poisson":
        res = glmm.fit(data, formula, family, offset=np.log(data["n"]), nagq=nodes)
    else:
        trials = data.loc[data.index.repeat(data["n"])]
        trials["y"] = 1.0 * (trials.groupby(level=0).cumcount() < trials["y"])
        res = glmm.fit(trials, formula, family, nagq=nodes)
    sd, correlation = res.stddev_corr(0)
    numbers = {"params": res.beta, "bse": res.se, "cov_re": np.outer(sd, sd) * correlation}
    found = {key: np.asarray(values).tolist() for key, values in numbers.items()}
    return {"data": f"counts_{name}.csv", "formula": formula, "family": family, **found}


if __name__ == "__main__":
    values = {"peer": f"glmm {version('glmm')}", "fits": [fit(*row) for row in FITS]}
    Path("counts_slopes.json").write_text(json.dumps(values) + "\n")
