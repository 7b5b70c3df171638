"""What the figures of networks and doses hold."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ebglm
from ebglm import plots
from tests.network.to_save import doses, network
from tests.plots.drawn import artist, band, points, printed, same, spans, texts
from tests.plots.test_common import LABELS, written

EVENTS = ebglm.datasets.load("painkillers")


def test_the_graph_joins_the_pairs_that_trials_compare_and_counts_them():
    fig = plots.network(network(), ax=Figure().subplots())
    tried = pd.crosstab(EVENTS["trial"], EVENTS["treatment"]).to_numpy()
    counts = np.triu(tried.T @ tried, 1)
    same(
        artist(fig, "comparisons").get_segments(), points(fig, "treatments").T[np.argwhere(counts)]
    )
    numbers = texts(fig.findobj(lambda item: item.get_gid() == "studies"))
    assert numbers == list(map(str, counts[counts > 0]))


def test_the_forest_is_against_the_commonest_treatment_unless_told():
    res = network().fit()
    for given, reference in ((None, "placebo"), ("drug E", "drug E")):
        fig = plots.network_forest(res, given, transform=np.exp, ax=Figure().subplots())
        order = texts(fig.axes[0].get_yticklabels())
        table = res.pairwise(transform=np.exp, reference=reference).loc[order]
        same(spans(fig, "estimate-interval"), table[["lower", "upper"]])
        same(spans(fig, "new-study"), table[["prediction_lower", "prediction_upper"]])
        assert fig.axes[0].get_xlabel() == f"Odds ratio against {reference}"
    direct = dict(zip(order, printed(fig, "Direct studies"), strict=True))
    assert [name for name, count in direct.items() if count == "1"] == ["drug C", "drug B"]


def test_treatments_stay_text():
    names = dict(zip(sorted(set(EVENTS["treatment"])), LABELS, strict=False))
    model = network(EVENTS.replace(names))
    graph = written(plots.network(model, ax=Figure().subplots()))
    assert {text.rpartition(" (")[0] for text in graph} >= set(LABELS)
    assert written(plots.network_forest(model.fit(), ax=Figure().subplots())) >= set(LABELS)


def test_exact_ratios_lie_on_the_curve_whatever_their_references():
    data = ebglm.datasets.load("coffee")
    data["log_ratio"] = 0.2 * (data["cups"] - data.groupby("study")["cups"].transform("first"))
    res = doses(data).fit(common=True)
    fig = plots.dose_response(res, reference=2, ax=Figure().subplots())
    for part in ("observed", "fitted"):
        dose, ratio = points(fig, part)
        same(ratio, np.exp(0.2 * (dose - 2)))
    limits = band(fig, "mean-band")
    same(limits, res.curve(limits.index, transform=np.exp, reference=2)[["lower", "upper"]])
    same(limits.loc[2], 1)
