"""The limma and ashr rows of docs/from-r.md, run as they are written, against stored output."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import ebglm
from ebglm import plots
from tests.plots.drawn import points
from tests.support import peer
from tests.test_from_r import ASHR, LIMMA

FIFTH = slice(4, None, 5)  # the genes whose output was stored


@cache
def limma_names():
    stored, data = peer("page_genes")
    samples, values = data[["arm", "age"]], data.drop(columns=["arm", "age"])
    cell = np.arange(1, 301) + np.arange(1, 10)[:, None] ** 2
    design = np.column_stack([np.ones(9), data["arm"] == "b", data["arm"] == "c", data["age"]])
    found = {"ebglm": ebglm, "plots": plots, "Y": values, "samples": samples, "design": design}
    found |= {"gappy": values.mask(cell % 11 == 0), "W": 1 + cell % 4}
    found["v"] = pd.Series(np.linalg.lstsq(design, values, rcond=None)[1] / 5, values.columns)
    return stored, found | {"fit": eval(next(iter(LIMMA.values())), found)}


def volcano_heights(figure):
    fit = limma_names()[1]["fit"]
    x, y = np.hstack([points(figure, "others"), points(figure, "discoveries")])
    return y[np.argsort(x)][fit.params["arm[T.b]"].rank().astype(int) - 1][FIFTH]


T_COLUMNS = ["estimate", "statistic", "pvalue", "adjusted_pvalue", "lower", "upper", "mean"]
READERS = {
    "eBayes(contrasts": lambda table: table[["statistic", "pvalue", "df"]][FIFTH],
    "eBayes(": lambda res: np.column_stack([res.tvalues, res.pvalues, res.df.iloc[:, 0]])[FIFTH],
    'topTable(eBayes(fit), "': lambda table: table[T_COLUMNS],
    "topTable(": lambda table: table[["statistic", "pvalue", "adjusted_pvalue", "mean"]],
    "squeezeVar(v, 5)[": lambda res: [res.prior_df, res.prior_scale],
    "squeezeVar(": lambda variances: np.asarray(variances)[FIFTH],
    "volcanoplot(": volcano_heights,
    "plotSA(": lambda figure: np.sort(points(figure, "observed")[1])[FIFTH],
}


@pytest.mark.parametrize("call", LIMMA)
def test_limma(call):
    stored, names = limma_names()
    read = next(read for start, read in READERS.items() if call.startswith(start))
    assert_allclose(np.ravel(read(eval(LIMMA[call], names))), stored[call], rtol=1e-5)
    pyplot.close("all")


@cache
def ashr_names():
    stored, data = peer("page_ashr")
    found = {"ebglm": ebglm, "tests": data}
    fit = eval(next(iter(ASHR.values())), found)
    return stored, found | {"a": fit, "post": fit.posterior()}


@pytest.mark.parametrize("call", ASHR)
def test_ashr(call):
    stored, names = ashr_names()
    ours, theirs = eval(ASHR[call], names), np.array(stored[call])
    if call.startswith("with("):
        ours, truth = ours.shrunken()["estimate"], names["tests"]["truth"]
        assert np.mean((ours - truth) ** 2) < 1.02 * np.mean((theirs - truth) ** 2)
    assert np.corrcoef(ours, theirs)[0, 1] > 0.98
    assert np.mean(np.abs(ours - theirs)) < 0.1
