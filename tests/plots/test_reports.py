"""The figures that get submitted: a review's forest and funnel, and a league table's."""

import itertools
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from scipy import stats

import ebglm
from ebglm import plots
from tests.plots.drawn import artist, band, frame, normal, points, printed, same, spans, texts
from tests.plots.test_common import LABELS, written
from tests.support import PEERS, ROOT, peer
from tests.test_contract import every_model, fitted


@cache
def review():
    trials = pd.read_csv(PEERS / "trials.csv").assign(north=lambda d: d["latitude"] > 30)
    first = ebglm.log_risk_ratios(trials, treated=("tpos", "tneg"), control=("cpos", "cneg"))
    return ebglm.EBNormalRegression.from_formula("estimate ~ 1", first, se="se").fit(), trials


@cache
def schools():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(30), rng.integers(10, 90, 30))
    intake = rng.normal(rng.normal(0, 2, 30)[school])
    pupils = pd.DataFrame({"school": school, "intake": intake})
    pupils["score"] = rng.normal(intake + rng.normal(0, 0.4, 30)[school])
    pupils["pupils"] = np.bincount(school)[school]
    return ebglm.EBVarianceWLS.from_formula("score ~ intake", pupils, groups="school").fit(), pupils


def test_a_study_is_printed_as_it_would_report_itself():
    res, trials = review()
    fig = plots.forest(res, transform=np.exp, columns={"Events": "tpos"})
    limits = np.exp(stats.norm.interval(0.95, trials["yi"], np.sqrt(trials["vi"])))  # metafor's
    same(spans(fig, "observed-interval"), limits.T)
    own = zip(np.exp(trials["yi"]), *limits, strict=True)
    assert printed(fig, "Observed [95% CI]")[:13] == [
        "{:.2f} [{:.2f}, {:.2f}]".format(*r) for r in own
    ]
    assert printed(fig, "Events") == trials["tpos"].astype(str).tolist()
    assert "Q = " in texts(fig.findobj(lambda item: item.get_gid() == "note"))[0]


def test_the_weights_are_metafors():
    model = ebglm.EBNormalRegression.from_formula("yi ~ 1", review()[1], variance="vi")
    shares = peer("review")[0]["cases"]["trials"]["shares"]
    fig = plots.forest(model.fit("reml"), show="observed")
    assert printed(fig, "Weight") == [f"{share:.1f}%" for share in [*shares, 100]]
    areas = artist(fig, "observed").get_sizes()
    np.testing.assert_allclose(100 * areas / areas.sum(), shares, rtol=1e-6)


def test_subgroups_have_their_studies_and_their_diamonds():
    res, trials = review()
    fig, table = plots.forest(res, subgroups="north"), res.forest_table(subgroups="north")
    totals = res.subgroups("north").summary_frame()
    diamonds = [found.get_xy()[:3, 0] for found in fig.findobj(lambda a: a.get_gid() == "subgroup")]
    same(diamonds, totals[["lower", "estimate", "upper"]])
    same(table.loc["Subtotal", ["lower", "upper"]], totals[["lower", "upper"]])
    same(table.loc["Subtotal", "share"].sum(), 100)
    x, y = points(fig, "observed")
    order = [int(texts(fig.axes[0].get_yticklabels())[row - 1]) for row in y.round().astype(int)]
    assert order == trials.sort_values("north", kind="stable").index.tolist()
    same(x, trials["yi"][order])
    assert res.subgroups("north").describe() in texts(fig.axes[0].texts)


def test_a_common_effect_shows_the_studies_alone_even_if_there_is_one():
    fig = plots.forest(ebglm.EBNormalRegression([0.3], se=[0.1]).fit(tau2=0), digits=1)
    assert printed(fig, "Estimate [95% CI]") == ["0.3 [0.1, 0.5]"] * 2
    assert texts(fig.axes[0].get_yticklabels()) == ["0", "Overall mean", ""]
    assert artist(fig, "note").get_text() == "Overall effect: z = 3.00, p = 0.0027"


def test_columns_and_subgroups_stay_text():
    data = frame(10).assign(**{"$c$": LABELS * 2})
    res = ebglm.EBNormalRegression.from_formula("y ~ 1", data, se="se").fit()
    assert written(plots.forest(res, columns=["$c$"], label="$l$")) >= {"$c$", "$l$", *LABELS}
    assert written(plots.forest(res, subgroups="$c$")) >= set(LABELS)
    with pytest.raises(ValueError, match="its own column 'kind'"):
        res.forest_table(columns=["kind"])


@pytest.mark.parametrize("layout", ["own", None, "constrained"])
def test_no_text_overlaps_or_leaves_the_figure(layout):
    ax = None if layout == "own" else pyplot.subplots(figsize=(8, 6), layout=layout)[1]
    fig = plots.forest(review()[0], subgroups="north", columns=["tpos", "year"], ax=ax)
    fig.draw_without_rendering()
    ax = fig.axes[0]
    shown = [*ax.texts, *ax.get_yticklabels(), *ax.get_legend().get_texts()]
    boxes = [Text.get_window_extent(text).padded(-1) for text in shown if text.get_text()]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(fig.bbox.contains(*box.min) and fig.bbox.contains(*box.max) for box in boxes)


def test_many_rows_are_named_when_asked_and_a_crowd_is_thinned():
    assert len(printed(plots.forest(normal(count=70), names=True), "Observed [95% CI]")) == 70
    res = normal(count=12_000)
    x, rank = points(plots.forest(res), "estimate")
    assert (len(x), rank[0], rank[-1]) == (5000, 1, 12_000)
    same(x, np.sort(res.shrunken()["estimate"])[::-1][rank.astype(int) - 1])
    with pytest.raises(ValueError, match="At most 1,000"):
        plots.forest(res, names=True)


def test_contours_and_filled_studies():
    res = review()[0]
    filled = max(
        (res.trim_and_fill(side) for side in ("left", "right")), key=lambda f: len(f.filled)
    )
    fig = plots.funnel(res, contours=True, filled=filled, transform=np.exp)
    for pvalue in (0.1, 0.05, 0.01):
        edge = band(fig, f"p {pvalue}", along=1)["max"].iloc[1:]
        same(2 * stats.norm.sf(np.log(edge) / edge.index), pvalue)
    same(points(fig, "filled"), [np.exp(filled.filled["estimate"]), filled.filled["se"]])
    with pytest.raises(ValueError, match="without moderators"):
        plots.funnel(normal(), contours=True)


def test_the_volume_funnel_names_those_outside_its_limits():
    cases = pd.Series([10, 20, 40, 80, 160, 320, 640], list("abcdefg"), name="Cases")
    y = pd.Series([0, 2.6, -3.3, 0, 3.5, 0, 0], cases.index) / np.sqrt(cases)
    res = ebglm.EBNormalRegression(y, variance=1 / cases).fit(tau2=0)
    fig = plots.funnel(res, volume=cases[::-1])
    same(points(fig, "observed"), [cases, y])
    for gid, level in (("sampling", 0.975), ("sampling-99.8%", 0.999)):
        edge = band(fig, gid)["max"]
        same(stats.norm.cdf(edge, res.params.iloc[0], edge.index**-0.5), level)
    assert set(texts(fig.axes[0].texts)) == {"c", "e"}
    assert fig.axes[0].get_xlabel() == "Cases"


def test_a_small_hospital_is_not_named_for_a_few_events():
    cases = pd.Series([10, *[400] * 12])
    deaths = pd.Series([3, 45, *[18] * 11])
    res = ebglm.EBGLM(deaths, family="binomial", trials=cases).fit()
    fig, own = plots.funnel(res, volume=cases), res.unshrunken().iloc[0]
    assert own["estimate"] > own["fitted"] + 3.1 * own["std_err"]
    assert stats.binom.sf(2, 10, own["fitted"]) > 0.01
    assert texts(fig.axes[0].texts) == ["1"]
    assert fig.axes[0].get_ylim()[0] > -0.02


def test_a_league_is_of_deviations_and_not_of_intake():
    res, pupils = schools()
    table, fig = res.league_table(), plots.league(res)
    assert table.index.tolist() == res.deviations()["estimate"].nlargest(30).index.tolist()
    assert texts(fig.axes[0].get_yticklabels()) == list(map(str, table.index))
    same(spans(fig, "estimate-interval"), table[["lower", "upper"]])
    assert printed(fig, "Rank [95% CI]")[0] == f"1 [1, {table['rank_upper'].iloc[0]}]"
    volume, resid = points(plots.funnel(res, volume="pupils"), "observed")
    same(volume, pupils.groupby("school").size())
    assert stats.spearmanr(resid, res.deviations()["estimate"])[0] > 0.98
    with pytest.raises(ValueError, match="'intake' differs within groups"):
        plots.funnel(res, volume="intake")


@every_model
def test_every_model_has_the_reports(kind):
    res = fitted(kind)
    units = res.shrunken()
    assert len(printed(plots.forest(res, columns=["x"]), "x")) == len(units)
    same(
        points(plots.funnel(res, volume=units["std_err"] ** -2), "observed")[0],
        units["std_err"] ** -2,
    )
    if kind != "pearson":
        assert len(spans(plots.league(res), "estimate-interval")) == len(res.deviations())
        slope = res.marginal_means("x", at={"x": [1, 0]}).pairwise().iloc[0]
        np.testing.assert_allclose(slope[["lower", "upper"]], res.conf_int().loc["x"], rtol=1e-6)


def test_comparisons_draw_the_simultaneous_limits():
    means = normal("y ~ kind").marginal_means("kind")
    for control, table in ((None, means.pairwise(0.1)), ("b", means.against("b", 0.1))):
        fig = plots.comparisons(means, control, alpha=0.1)
        same(spans(fig, "estimate-interval"), table[["lower", "upper"]])
        assert printed(fig, "p") == [f"{pvalue:.3f}" for pvalue in table["pvalue"]]
        assert texts(fig.axes[0].get_yticklabels()) == table.index.tolist()


def test_plots_use_nothing_private_of_the_results():
    for path in (ROOT / "ebglm" / "plots").glob("*.py"):
        assert not re.findall(r"\bres(?:\.\w+)*\._\w+", path.read_text(encoding="utf-8")), path.name
