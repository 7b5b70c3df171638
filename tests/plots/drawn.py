"""Seeded fits, and what a figure holds."""

from functools import cache

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import ebglm


def frame(count=12):
    rng = np.random.default_rng(count)
    data = pd.DataFrame({"x": rng.uniform(1, 9, count), "se": rng.uniform(0.1, 0.5, count)})
    data["z"], data["kind"] = rng.normal(size=count), np.resize(["b", "a", "c"], count)
    data["y"] = rng.normal(0.2 * data["x"], np.hypot(0.5, data["se"]))
    return data.rename(index="u{}".format)


@cache
def normal(formula="y ~ x", count=12, method="ml"):
    return ebglm.EBNormalRegression.from_formula(formula, frame(count), se="se").fit(method)


@cache
def odds():
    return ebglm.EBOddsRatioRegression.from_formula(
        "~ 1",
        ebglm.datasets.load("smoking"),
        treated=("case_smokers", "case_nonsmokers"),
        control=("control_smokers", "control_nonsmokers"),
    ).fit()


@cache
def gear(formula="diameter ~ 1"):
    data = ebglm.datasets.load("gear")
    return ebglm.EBVarianceWLS.from_formula(formula, data, groups="batch").fit()


@cache
def may():
    data = ebglm.datasets.load("may")
    return ebglm.EBPearson.from_formula("occurrences ~ 1", data, freq_weights="blocks").fit()


@cache
def scans(cov_type="corrected"):
    cells = {cell: cell for cell in ("tp", "fp", "fn", "tn")}
    return ebglm.diagnostic_accuracy(ebglm.datasets.load("scans"), **cells, cov_type=cov_type)


def artist(fig, gid):
    (found,) = fig.findobj(lambda item: item.get_gid() == gid)
    return found


def points(fig, gid):
    """The x and y of markers or of a line."""
    found = artist(fig, gid)
    return np.asarray(found.get_xydata() if hasattr(found, "get_xydata") else found.get_offsets()).T


def spans(fig, gid):
    """The left and right ends of horizontal lines."""
    return np.array(artist(fig, gid).get_segments())[:, :, 0]


def printed(fig, heading):
    """The cells of a column of text."""
    return texts(fig.findobj(lambda item: item.get_gid() == f"column {heading}"))


def band(fig, gid, along=0):
    """The least and greatest values of a filled band at each place along it."""
    corners = np.vstack([path.vertices for path in artist(fig, gid).get_paths()])
    return pd.Series(corners[:, 1 - along]).groupby(corners[:, along]).agg(["min", "max"])


def texts(items):
    return [item.get_text() for item in items]


def same(drawn, expected):
    assert_allclose(drawn, expected, rtol=1e-9, atol=1e-12)


def genes():
    rng = np.random.default_rng(0)
    values = rng.normal(7, 2, 400) + rng.normal(size=(6, 400))
    values[3:, :20] += 5
    table = pd.DataFrame(values).add_prefix("gene")
    return ebglm.EBVarianceWLS.fit_many(table, "~ arm", data={"arm": list("aaabbb")})
