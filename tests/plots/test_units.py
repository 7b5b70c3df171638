import numpy as np
import pytest
from scipy import stats

import ebglm
from ebglm import plots
from tests.plots.drawn import (
    artist,
    frame,
    gear,
    may,
    normal,
    odds,
    points,
    printed,
    same,
    spans,
    texts,
)

FITS = [normal, odds, gear, may]


@pytest.mark.parametrize("fit", FITS)
def test_forest_draws_the_shrunken_table(fit):
    table = fit().shrunken(0.1, "plugin")
    fig = plots.forest(fit(), alpha=0.1, interval="plugin")
    for column in ("observed", "estimate"):
        x, y = points(fig, column)
        same(x, table[column])
        same(y.round(), fig.axes[0].get_yticks()[: len(table)])
    same(spans(fig, "estimate-interval"), table[["lower", "upper"]])
    same(np.unique(points(fig, "fitted")[0]), np.unique(table["fitted"].round(12)))
    assert texts(fig.axes[0].get_yticklabels())[: len(table)] == list(map(str, table.index))
    assert "Shrunken, 90% interval" in texts(fig.axes[0].get_legend().get_texts())


@pytest.mark.parametrize(
    ("transform", "scale"), [(np.exp, "log"), (np.negative, "linear"), (np.tanh, "linear")]
)
def test_forest_transforms_both_intervals(transform, scale):
    data, fig = frame(), plots.forest(normal(), transform=transform, reference=1)
    raw = np.transpose(stats.norm.interval(0.95, data["y"], data["se"]))
    same(spans(fig, "observed-interval"), np.sort(transform(raw)))
    same(spans(fig, "estimate-interval"), np.sort(transform(normal().shrunken().iloc[:, -2:])))
    same(points(fig, "reference")[0], 1)
    assert fig.axes[0].get_xscale() == scale


def test_a_logarithmic_axis_fits_the_intervals():
    fig = plots.forest(odds(), transform=np.exp)
    ends, (left, right) = spans(fig, "observed-interval"), fig.axes[0].get_xlim()
    assert ends.min() / 1.5 < left < ends.min() < ends.max() < right < ends.max() * 1.5


def test_a_groups_own_interval_is_that_of_its_mean():
    same(spans(plots.forest(gear()), "observed-interval"), gear().group_means()[["lower", "upper"]])


def test_forest_prints_the_numbers_and_the_pooled_rows():
    fig = plots.forest(odds(), transform=np.exp)
    at = odds().get_prediction().summary_frame(transform=np.exp).iloc[0]
    same(artist(fig, "mean").get_xy()[:3, 0], at[["mean_ci_lower", "mean", "mean_ci_upper"]])
    same(points(fig, "new-unit")[0], at[["obs_ci_lower", "obs_ci_upper"]])
    rows = odds().shrunken(transform=np.exp).itertuples()
    expected = [f"{r.estimate:.2f} [{r.lower:.2f}, {r.upper:.2f}]" for r in rows]
    assert printed(fig, "Shrunken [95% CI]") == expected
    assert texts(fig.axes[0].get_yticklabels())[14:16] == ["Overall mean", "Prediction interval"]


def test_sorting_keeps_labels_with_their_rows():
    table, fig = normal().shrunken(), plots.forest(normal(), sort=True)
    order = texts(fig.axes[0].get_yticklabels())
    assert order == table["estimate"].nlargest(12).index.tolist()
    same(spans(fig, "observed-interval").mean(axis=1), table["observed"][order])


def test_many_units_are_ranked_and_some_can_be_named():
    res = normal(count=5000)
    estimates, fig = res.shrunken()["estimate"], plots.forest(res)
    same(points(fig, "estimate")[0], estimates.sort_values(ascending=False))
    assert len(fig.axes[0].get_yticks()) < 12
    assert fig.get_figheight() < 8
    fig = plots.forest(res, units=["u7", "u3"])
    same(points(fig, "estimate")[0], estimates[["u7", "u3"]])
    for wrong in (["u7", "nobody"], [], [True] * 5000):
        with pytest.raises(ValueError, match="units must list labels"):
            plots.forest(normal(), units=wrong)


def test_a_vague_unit_does_not_squash_the_others():
    data = frame()
    data.loc["u0", "se"] = 1000
    res = ebglm.EBNormalRegression.from_formula("y ~ x", data, se="se").fit()
    left, right = plots.forest(res).axes[0].get_xlim()
    assert -10 < left < res.shrunken()["lower"].min() < res.shrunken()["upper"].max() < right < 10


def test_shrinkage_joins_observed_to_shrunken_over_the_fitted_value():
    table, fig = normal().shrunken(), plots.shrinkage(normal(), labels=2)
    same(points(fig, "observed").T, table[["fitted", "observed"]])
    same(points(fig, "estimate").T, table[["fitted", "estimate"]])
    same(np.array(artist(fig, "moves").get_segments())[:, :, 1], table[["observed", "estimate"]])
    furthest = (table["observed"] - table["estimate"]).abs().nlargest(2).index
    assert texts(fig.axes[0].texts) == furthest.tolist()
    same([text.xy[1] for text in fig.axes[0].texts], table["observed"][furthest])


@pytest.mark.parametrize("fit", [lambda: normal("y ~ kind"), odds, gear, may])
def test_shared_fitted_values_make_a_ladder(fit):
    moves = np.array(artist(plots.shrinkage(fit(), transform=np.exp), "moves").get_segments())
    same(moves[:, :, 1], np.exp(fit().shrunken()[["observed", "estimate", "fitted"]]))


def test_a_small_ratio_is_not_printed_as_zero():
    res = ebglm.EBNormalRegression([-7.0, 2, 3, 4, 5], se=np.full(5, 0.5)).fit()
    first = printed(plots.forest(res, transform=np.exp), "Shrunken [95% CI]")[0]
    assert float(first.split()[0]) == pytest.approx(np.exp(res.shrunken()["estimate"][0]), 0.5)
