import numpy as np
import pytest

import ebglm
from ebglm import plots
from tests.plots.drawn import gear, may, points, same, spans, texts


def test_few_variances_get_rows_with_intervals():
    table, fig = gear().group_variances(0.2), plots.variances(gear(), alpha=0.2)
    for column in ("observed", "estimate"):
        same(points(fig, column)[0], table[column])
    same(spans(fig, "estimate-interval"), table[["lower", "upper"]])
    same(points(fig, "fitted")[0], gear().prior_scale)


def test_many_variances_get_points():
    observed = np.random.default_rng(0).f(4, 6, 500)
    res = ebglm.moderate_variances(observed, 4)
    fig = plots.variances(res)
    same(points(fig, "estimate"), [observed, res.variances])
    assert fig.axes[0].get_xscale() == fig.axes[0].get_yscale() == "log"


@pytest.mark.parametrize("kind", ["forest", "scatter"])
def test_zero_missing_and_unreplicated_variances(kind):
    with pytest.warns(ebglm.EBWarning, match="tied"):
        res = ebglm.moderate_variances([1, 0, 9, np.nan, np.nan, 0.2, 3], [4, 4, 4, 4, 0, 4, 4])
    fig = plots.variances(res, kind=kind)
    fig.canvas.draw()
    same(points(fig, "zero")[1], [2 if kind == "forest" else res.variances[1]])
    assert 1e-3 < fig.axes[0].get_xlim()[0] < 0.2


def test_variance_scores():
    table, fig = gear().probability_scores(), plots.variance_scores(gear(), labels=1)
    same(points(fig, "scores").T, table[["expected", "score"]])
    assert texts(fig.axes[0].texts) == [str(table["score"].abs().idxmax())]


def test_prior_draws_both_densities_over_nearly_all_their_mass():
    fig = plots.prior(may())
    for gid, law in (("prior", may().prior), ("conjugate", may().conjugate_prior)):
        x, density = points(fig, gid)
        same(density, law.pdf(x))
        assert law.cdf(x[-1]) - law.cdf(x[0]) > 0.99


def test_a_prior_without_spread_is_a_vertical_line():
    res = ebglm.EBPearson(np.full(20, 3)).fit("conjugate")
    same(points(plots.prior(res, conjugate=False), "prior")[0], res.prior.mean())


@pytest.mark.parametrize(
    ("bins", "centres"),
    [(None, range(8)), ([-1, 0, 2, 6], [0, 1.5, 4.5]), ([-1, 1, np.inf], [0.5, 1.5])],
)
def test_frequencies(bins, centres):
    table, fig = may().fitted_frequencies(bins), plots.frequencies(may(), bins)
    bars = fig.axes[0].patches
    same([bar.get_center()[0] for bar in bars], centres)
    same([bar.get_height() for bar in bars], table["observed"])
    for column in ("pearson", "conjugate", "constant"):
        same(points(fig, column), [centres, table[column]])


def test_a_heavy_tail_does_not_hide_the_body_of_the_prior():
    res = ebglm.EBPearson(np.random.default_rng(0).f(4, 1, 100), "chi-square", df=4).fit()
    left, right = plots.prior(res).axes[0].get_xlim()
    assert np.diff(res.prior.interval(0.5))[0] > (right - left) / 15
