"""Each row of docs/from-r.md, run as it is written, against the stored output of its R call."""

import re
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebglm
from ebglm import plots
from ebglm.design import from_formula
from tests.plots.drawn import points, spans
from tests.support import PEERS, ROOT, peer


def page_rows():
    """Under each heading, the code in the first two cells of each row of the table."""
    page = (ROOT / "docs" / "from-r.md").read_text(encoding="utf-8").replace("\\|", "|")
    sections = {}
    for heading, text in re.findall(r"^## (.+?)\n(.*?)(?=^## |\Z)", page, re.S | re.M):
        sections[heading] = dict(re.findall(r"^\| `([^`]+)` \| `([^`]+)`", text, re.M))
        assert len(sections[heading]) == len(re.findall(r"^\|", text, re.M)) - 2
    return sections


FORMULAS, METAFOR, RMA_MV, LME4, SAE, NLME, LIMMA, ASHR, EMMEANS, *_ = page_rows().values()


@cache
def names(data="clustered", terms="x + arm"):
    """What the page's code may refer to."""
    frame, long = (pd.read_csv(PEERS / f"{name}.csv") for name in (data, "balanced"))

    def model(terms):
        return ebglm.EBNormalRegression.from_formula(f"yi ~ {terms}", frame, variance="vi")

    found = {"np": np, "ebglm": ebglm, "plots": plots, "model": model(terms)}
    found["res"] = found["model"].fit("reml", "plugin")
    if data != "clustered":
        return found
    return found | {
        "alone": model("1").fit("reml", "plugin"),
        "cells": model("0 + arm").fit("reml", "plugin"),
        "full": model(terms).fit("ml", "plugin"),
        "reduced": model("x").fit("ml", "plugin"),
        "X": [[0, 1, 0, 0], [0, 0, 1, -1]],
        "new": {"x": [2, 4.5], "arm": ["low", "top"]},
        "trials": pd.read_csv(PEERS / "trials.csv"),
        "stays": pd.read_csv(PEERS / "stays.csv"),
        "long": long,
    }


def stored(call):
    pages = ("metafor", "sandwich", "nlme", "review", "emmeans")
    return np.ravel({k: v for page in pages for k, v in peer(f"page_{page}")[0].items()}[call])


@pytest.mark.parametrize("terms", FORMULAS)
def test_formulas(terms):
    values, data = peer("page_formulas")
    data["rank"] = pd.Categorical(data["arm"], ordered=True)
    ours, theirs = from_formula(f"yi ~ {FORMULAS[terms]}", data).exog, np.array(values[terms])
    if "::ns" in terms:
        ours = ours @ np.linalg.lstsq(ours, theirs, rcond=None)[0]
    assert_allclose(ours, theirs, rtol=1e-7, atol=1e-8)


def coefficients(res):
    table = res if isinstance(res, pd.DataFrame) else res.summary_frame()
    return table[["estimate", "std_err", "pvalue", "lower", "upper"]]


def left_out(found):
    parts = (found.params_not_obsi, found.bse_not_obsi, found.tau2_not_obsi, found.q_not_obsi)
    return np.column_stack(parts)


def influence_measures(table):
    table["cooks_d"] *= table.filter(like="dfb_").shape[1]
    return table[["cooks_d", "hat_diag", "student_resid", "dffits", "cov_ratio"]]


# How to read each result, by the start of its R call. Any other is a number or a list of them.
READERS = {
    ("rma(", "update(", "robust(", "coef(", "cumul(", "trimfill(", "selmodel("): coefficients,
    "anova(res, btt": lambda row: row[["statistic", "pvalue"]].astype(float),
    "anova(res, X": lambda test: [test.statistic, test.pvalue],
    "anova(full": lambda test: test[:2],
    "blup(": lambda table: table[["estimate", "lower", "upper"]],
    "influence(": influence_measures,
    "leave1out(": left_out,
    "escalc(": lambda table: table[["estimate", "raw_se"]],
    "funnel(": lambda figure: points(figure, "observed")[0],
    "regplot(": lambda figure: points(figure, "observed").T,
}
SPECIAL = ("rma.glmm(", "forest(", "profile(", "qqnorm(")


def run(start, section=METAFOR):
    (call,) = [call for call in section if call.startswith(start)]
    return eval(section[call], names()), call


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("call", [call for call in METAFOR if not call.startswith(SPECIAL)])
def test_metafor(call):
    read = next((read for start, read in READERS.items() if call.startswith(start)), np.asarray)
    # metafor stops once tau2 moves by less than 1e-5; tests/normal has it run to convergence.
    ours = np.ravel(read(eval(METAFOR[call], names())))
    assert_allclose(ours, stored(call), rtol=1e-3, atol=2e-5)


def test_the_exact_model():
    res, expected = run("rma.glmm(")[0], peer("glmm_trials")[0]["ML"]
    assert_allclose([res.tau2, *res.params], [expected["tau2"], *expected["params"]], atol=1e-5)
    assert_allclose(res.bse, expected["bse"], rtol=0.005)


def test_the_forest_plot():
    figure, call = run("forest(")
    ours, theirs = spans(figure, "observed-interval"), stored(call).reshape(-1, 2)
    assert_allclose(np.sort(ours, axis=0), np.sort(theirs, axis=0))


def test_the_profile_plot():
    figure, call = run("profile(")
    (grid, curve), (tau2, llf) = points(figure, "likelihood"), stored(call).reshape(-1, 2).T
    shown = (grid[0] < tau2) & (tau2 < grid[-1])
    assert shown.sum() > 10
    assert_allclose(np.interp(tau2[shown], grid, curve), llf[shown], atol=0.002)


def test_the_normal_plot():
    figure, call = run("qqnorm(")
    scores, res = points(figure, "scores")[1], names()["res"]
    order = np.argsort(res.resid.to_numpy() / np.sqrt(res.model.variance + res.tau2))
    leverage = res.get_influence().hat_matrix_diag.to_numpy()[order]
    assert_allclose(np.sort(scores / np.sqrt(1 - leverage)), stored(call), atol=1e-4)


@pytest.mark.parametrize("call", SAE)
def test_sae(call):
    method = next((name for name in ("ML", "FH") if f'"{name}"' in call), "REML")
    field = call.rpartition("$")[2].replace("refvar", "tau2")
    expected = peer("fay_herriot_grades")[0][method][field]
    assert_allclose(eval(SAE[call], names("grades", "grade")), expected, rtol=1e-7)


@pytest.mark.parametrize("call", NLME)
def test_nlme(call):
    ours, (params, bse) = eval(NLME[call], names()), stored(call).reshape(-1, 2).T
    assert (np.abs(ours.params - params) < 0.5 * bse).all()
    assert (ours.bse > bse).all()


@pytest.mark.parametrize("call", EMMEANS)
def test_emmeans(call):
    data = pd.read_csv(PEERS / "factorial.csv")
    model = ebglm.EBNormalRegression.from_formula("yi ~ feed * site + x", data, se=1)
    fit = model.fit(cov_type="knapp-hartung", tau2=0)
    table = eval(EMMEANS[call], {"fit": fit, "means": fit.marginal_means("feed")})
    ours = table["pvalue"] if "joint" in call else table[["std_err", "lower", "upper"]]
    assert_allclose(np.ravel(ours), stored(call), atol=2e-3 if "mvt" in call else 1e-6)
