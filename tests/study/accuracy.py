"""Coverage of diagnostic_accuracy: python -m tests.study.accuracy [reviews in each cell]."""

import sys

import numpy as np
import pandas as pd
from matplotlib.path import Path
from scipy import special

import ebglm

# Studies, the logits' means, their sds and correlation, and the most ill subjects in a study.
CELLS = [
    (6, (1.5, 2.0), (0.8, 0.8), -0.5, 100),
    (10, (2.5, 3.0), (0.6, 1.2), -0.3, 40),
    (15, (1.0, 1.5), (0.3, 0.3), -0.8, 100),
    (25, (1.5, 2.0), (1.0, 0.7), 0.0, 100),
]


def covered(test, means, new):
    """Whether each interval and region holds its truth; for new studies, the share that it does."""
    sens, spec = special.expit(means)
    truth = [sens, spec, sens / (1 - spec), (1 - sens) / spec, np.exp(sum(means))]
    table = test.summary_frame()
    found = dict((table["lower"] <= truth) & (truth <= table["upper"]))
    found["confidence region"] = Path(test.region()).contains_point((sens, spec))
    found["prediction region"] = Path(test.region(prediction=True)).contains_points(new).mean()
    return found


def review(rng, count, means, sds, correlation, most):
    covariance = np.outer(sds, sds) * [[1, correlation], [correlation, 1]]
    rates = special.expit(rng.multivariate_normal(means, covariance, count + 500))
    ill, well = rng.integers([10, 20], [most, 3 * most], (count, 2)).T
    tp, tn = rng.binomial([ill, well], rates[:count].T)
    counts = {"tp": tp, "fp": well - tn, "fn": ill - tp, "tn": tn}
    for cov_type in ("corrected", "plugin"):
        test = ebglm.diagnostic_accuracy(counts, **counts, cov_type=cov_type)
        yield {"studies": count, "cov_type": cov_type} | covered(test, means, rates[count:])


if __name__ == "__main__":
    size, rng = int(sys.argv[1]) if sys.argv[1:] else 200, np.random.default_rng(26)
    rows = [row for cell in CELLS for _ in range(size) for row in review(rng, *cell)]
    print((100 * pd.DataFrame(rows).groupby(["cov_type", "studies"]).mean()).round(1).to_string())
