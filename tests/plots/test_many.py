"""The plots of many features, and of the mixture prior."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import ebglm
from ebglm import plots
from tests.plots.drawn import genes, points, texts


def test_the_volcano_marks_and_names_the_discoveries():
    res = genes()
    top = res.top_table(number=None, rate=0.05)
    figure = plots.volcano(res, labels=1)
    assert_allclose(np.sort(points(figure, "discoveries")[0]), np.sort(top["estimate"]))
    assert texts(figure.axes[0].texts) == [top.index[0]]


def test_the_mean_variance_plot_draws_the_prior_through_the_cloud():
    figure = plots.mean_variance(genes())
    assert_allclose(points(figure, "fitted")[1], 1, rtol=0.1)
    assert np.std(points(figure, "estimate")[1]) < 0.3 * np.std(points(figure, "observed")[1])


def test_the_prior_of_sparse_effects_shows_its_zeros_and_its_slab():
    rng = np.random.default_rng(0)
    truth = (rng.random(20_000) < 0.3) * rng.normal(5, 1, 20_000)
    figure = plots.prior(ebglm.EBNormalRegression(rng.normal(truth, 0.5), se=0.5).fit())
    x, density = points(figure, "prior")
    assert_allclose(density[x > 2], 0.3 * stats.norm.pdf(x[x > 2], 5), atol=0.015)
    assert any(text.startswith("Exactly zero") for text in texts(figure.axes[0].get_legend().texts))
