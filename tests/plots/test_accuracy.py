"""Reviews of a diagnostic test, against lme4."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ebglm
from ebglm import plots
from ebglm.inference.studies import OBSERVED
from tests.plots.drawn import artist, points, same, scans, texts
from tests.support import peer

THEIRS = {name: np.array(values) for name, values in peer("journal")[0]["accuracy"].items()}
DATA, CELLS = ebglm.datasets.load("scans"), {cell: cell for cell in ("tp", "fp", "fn", "tn")}
OUTCOMES = ["sensitivity", "specificity"]


def test_the_summary_is_glmers_but_for_laplaces_error():
    table, z = scans("plugin").summary_frame(), stats.norm.isf(0.025) * np.array([0, -1, 1])
    logits = THEIRS["logits"][:, None] + np.outer(np.sqrt(THEIRS["covariance"].diagonal()), z)
    assert_allclose(special.logit(table[:2]), logits, atol=0.01)
    logs = THEIRS["logs"][:, None] + np.outer(THEIRS["logs_se"], z)
    assert_allclose(np.log(table[2:]), logs, atol=0.01)


@pytest.mark.parametrize("new", [False, True])
def test_plugin_regions_are_ellipses_and_the_default_ones_hold_them(new):
    precision = np.linalg.inv(THEIRS["covariance"] + new * THEIRS["between"])

    def distances(res):
        away = special.logit(res.region(prediction=new).to_numpy()) - THEIRS["logits"]
        return np.sqrt(np.sum(away @ precision * away, axis=1) / stats.chi2.isf(0.05, 2))

    assert_allclose(distances(scans("plugin")), 1, rtol=0.02)
    assert (distances(scans()) > 1.02).all()


def test_the_roc_plot_has_rutter_and_gatsoniss_curve():
    fig, (sens, spec) = plots.summary_roc(scans("plugin")), THEIRS["logits"]
    sd_sens, sd_spec = np.sqrt(THEIRS["between"].diagonal())
    shape = np.log(sd_spec / sd_sens)
    accuracy = sens * np.exp(shape / 2) + spec * np.exp(-shape / 2)
    x, y = special.logit(points(fig, "fitted"))
    assert_allclose(y, accuracy * np.exp(-shape / 2) + np.exp(-shape) * x, atol=0.02)
    same(points(fig, "observed"), [DATA.eval("fp / (fp + tn)"), DATA.eval("tp / (tp + fn)")])
    edge = scans("plugin").region(prediction=True)
    same(points(fig, "new-region"), [1 - edge["specificity"], edge["sensitivity"]])


def test_the_paired_forests_have_exact_limits_and_one_order():
    own = pd.concat(scans().forest_table(term=term)[OBSERVED][:16] for term in OUTCOMES)
    same(own, THEIRS["own"])
    both = plots.forest(scans(), sort=True).axes
    order = texts(both[0].get_yticklabels())[:16]
    assert order == texts(both[1].get_yticklabels())[:16] != DATA.index.tolist()
    for ax, term, shares in zip(both, OUTCOMES, np.split(THEIRS["own"][:, 0], 2), strict=True):
        same(points(ax, "observed")[0], pd.Series(shares, DATA.index)[order])
        same(artist(ax, "mean").get_xy()[[1, 0, 2], 0], scans().summary_frame().loc[term])


def test_sorted_forests_show_each_study_once_even_if_it_lacks_a_name_or_cases():
    data = DATA[:6].set_axis(list("aabbcd"))
    data.loc["d", ["tp", "fn"]] = 0
    res = ebglm.diagnostic_accuracy(data, **CELLS, cov_type="plugin")
    specificities = points(plots.forest(res, sort=True).axes[1], "observed")[0]
    same(np.sort(specificities), np.sort(data.eval("tn / (tn + fp)")))
    assert res.forest_table(term="sensitivity").loc["d", OBSERVED].isna().all()


def test_a_forest_does_not_add_sensitivity_to_specificity():
    with pytest.raises(ValueError, match=r"'study' has several effects.*diagnostic_accuracy"):
        scans().fit.forest_table()


def test_data_as_users_hold_them():
    gap = pd.DataFrame({"tp": [np.nan], "fp": 1, "fn": 2, "tn": 3})
    data = pd.concat([gap, DATA[::-1]]).set_axis(["Smith"] * 17).astype({"fp": "Int64"})
    res = ebglm.diagnostic_accuracy(data, **CELLS, cov_type="plugin")
    assert_allclose(res.summary_frame(), scans("plugin").summary_frame(), rtol=1e-5)
    same(pickle.loads(pickle.dumps(res)).region(), res.region())
    for wrong, fault in ((-1, "negative"), (0.5, "fractional")):
        data = DATA.assign(fn=DATA["fn"].astype(float).mask(DATA.index == "Study 03", wrong))
        with pytest.raises(ValueError, match=f"'fn' is {fault} in .*Study 03"):
            ebglm.diagnostic_accuracy(data, **CELLS)


def test_a_rate_with_few_subjects_is_known_about_as_well_as_if_fitted_alone():
    counts = {
        "tp": [50, 1551, 899, 980, 1213, 552, 1870, 108],
        "fn": [0, 65, 41, 53, 49, 23, 89, 4],
        "tn": [25, 32, 23, 15, 10, 10, 9, 15],
        "fp": [0, 0, 3, 0, 1, 0, 2, 0],
    }
    table = ebglm.diagnostic_accuracy(counts, **counts).summary_frame()
    alone = ebglm.EBGLM.from_formula("cbind(tn, fp) ~ 1", counts, family="binomial").fit()
    length = np.ptp(special.logit(table.loc["specificity", ["lower", "upper"]].to_numpy(float)))
    assert length == pytest.approx(np.ptp(alone.conf_int().to_numpy()), rel=0.2)


def test_studies_that_are_all_right_or_all_wrong_have_no_finite_variance():
    counts = {"tp": [5, 3, 0], "fn": [0, 0, 3], "fp": [1, 1, 1], "tn": [4, 2, 2]}
    with pytest.raises(ValueError, match="no finite estimate"):
        ebglm.diagnostic_accuracy(counts, **counts)
