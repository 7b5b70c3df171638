"""Models with random terms: on their own assumptions, on other shapes, and on real populations."""

import zlib

import numpy as np
import pandas as pd

import ebglm
from tests.study import real
from tests.study.structures import STRUCTURES, Setting

PAGE = "coverage/multilevel.md"
TARGETS = ["coefficients", "deviations", "own slopes", "rows"]

# The hyperpriors were set on this grid: numbers of groups, standard deviations and a setting.
TUNING = (
    (6, 12, 40),
    [(0.15, 0.5), (0.5, 0.15), (0.6, 0.6), (2.0, 0.7)],
    Setting(sizes=(2, 6), variances=(0.1, 1.0), prior_df=8, correlation=0.0),
)
REPORT = (
    (5, 10, 30, 100),
    [(0.25, 0.25), (0.4, 1.0), (1.2, 0.4)],
    Setting(sizes=(1, 9), variances=(0.03, 0.8), prior_df=5, correlation=0.5),
)


def hits(table, truth):
    return real.covers(table, truth).mean()


def measure(sample, res, interval):
    """The coverage of each kind of interval in one fit."""
    found = dict(enumerate(real.covers(res.conf_int(), 0)))
    found["coefficients"] = np.mean(list(found.values()))
    tables = [
        hits(res.deviations(*key, interval=interval), truth)
        for key, truth in sample.deviations.items()
    ]
    found["deviations"] = np.mean(tables)
    if sample.slopes is not None:
        found["own slopes"] = hits(
            res.shrunken_coefficients(interval=interval)[1::2], sample.slopes
        )
    if isinstance(sample.model, ebglm.EBNormalRegression):
        found["rows"] = hits(res.shrunken(interval=interval), sample.rows)
    else:
        some = slice(None, None, 1 + len(sample.rows) // 40)
        limits = res.get_prediction(sample.model.design.frame[some]).conf_int()
        found["rows"] = hits(limits, sample.rows[some])
    return found


def peer_fit(model):
    """As rma.mv or lmer."""
    equal = {"prior_df": np.inf} if isinstance(model, ebglm.EBVarianceWLS) else {}
    return model.fit("reml", cov_type="plugin", **equal)


def cell(structure, k, sds, setting, replications, plugin=False):
    rng = np.random.default_rng(zlib.crc32(repr((structure, k, sds, setting)).encode()))
    runs = []
    for _ in range(max(2, round(replications))):
        sample = STRUCTURES[structure](rng, k, sds, setting)
        if plugin:
            runs.append(measure(sample, peer_fit(sample.model), "blup"))
            continue
        res = sample.model.fit()
        first = res.variance_components()[:1]
        runs.append(measure(sample, res, "corrected") | {"variances": hits(first, sds[0] ** 2)})
    means = pd.DataFrame(runs).mean()
    each = means[[name for name in means.index if isinstance(name, int)]]
    return means.drop(each.index).to_dict() | {"one coefficient": each.min()}


def grid(counts, spreads, setting, replications, plugin=False, structures=STRUCTURES):
    cells = {
        (structure, k, str(sds)): cell(structure, k, sds, setting, replications, plugin)
        for structure in structures
        for k in counts
        for sds in spreads
    }
    return pd.DataFrame(cells).T.rename_axis(["structure", "groups", "sds"])
