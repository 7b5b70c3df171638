"""Results with structured terms, for tests/saved.py."""

from itertools import pairwise

import pandas as pd

import ebglm


def rows():
    from tests.saved import trial

    return trial()


def series():
    return ebglm.EBVarianceWLS.from_formula("y ~ x + ar1(x | lab)", rows()).fit()


def on_a_map():
    given = {"se": "v", "neighbours": pd.DataFrame(pairwise(sorted(set(rows()["lab"]))))}
    return ebglm.EBNormalRegression.from_formula("y ~ x + car(lab)", rows(), **given).fit(tau2=0)


def with_spread():
    return ebglm.EBVarianceWLS.from_formula(
        "y ~ x + (1 | lab)", rows(), weights="v", spread="~ x"
    ).fit()


RESULTS = {"series": series, "map": on_a_map, "spread": with_spread}
