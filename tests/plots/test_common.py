import io
import itertools
import runpy
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text

import ebglm
from ebglm import plots
from tests.network.to_save import doses, network
from tests.plots.drawn import frame, gear, genes, may, normal, scans, texts
from tests.support import ROOT

LABELS = ["<b>", "50%_a&b", "$x$", "=1+1", r"$\bad{$"]
FITS = {"variances": gear, "variance_scores": gear, "prior": may, "frequencies": may}
FITS |= {"volcano": genes, "mean_variance": genes}
FITS["group_lines"] = lambda: normal("y ~ x + (x | kind)")
FITS |= {"network": network, "network_forest": lambda: network().fit()}
FITS["dose_response"] = lambda: doses().fit()
FITS["summary_roc"] = scans
FITS["comparisons"] = lambda: normal("y ~ kind").marginal_means("kind")


@pytest.mark.parametrize("name", plots.__all__)
def test_a_plot_draws_on_the_callers_axes_and_nowhere_else(name):
    fig, settings = Figure(), dict(matplotlib.rcParams)
    other, ax = fig.subfigures(1, 2)[1].subplots(2)
    assert getattr(plots, name)(FITS.get(name, normal)(), ax=ax) is fig
    assert ax.has_data()
    assert not other.has_data()
    assert not pyplot.get_fignums()
    assert dict(matplotlib.rcParams) == settings


@pytest.mark.parametrize("name", plots.__all__)
def test_the_wrong_results_are_refused(name):
    for wrong in (frame(), gear() if FITS.get(name) is may else normal().model):
        with pytest.raises(TypeError, match=rf"{name}\(\) takes the results of one fit that offer"):
            getattr(plots, name)(wrong)
    assert not pyplot.get_fignums()


def test_results_without_data_and_bad_options_are_refused():
    res = normal().model.fit()
    res.remove_data()
    with pytest.raises(ValueError, match="remove_data"):
        plots.funnel(res)
    with pytest.raises(ValueError, match="alpha must"):
        plots.normal_scores(normal(), alpha=95)
    with pytest.raises(ValueError, match="labels must be the number"):
        plots.funnel(normal(), labels=["u1"])


def written(fig):
    """The text of an SVG file. Mathematics would be split into glyphs, or fail to parse."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        fig.savefig(file := io.BytesIO(), format="svg")
    return {node.text for node in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")}


@pytest.mark.parametrize(
    "name", ["forest", "shrinkage", "bubble", "funnel", "normal_scores", "influence", "league"]
)
def test_labels_stay_text(name):
    data = frame(5).set_axis(LABELS).rename(columns={"y": "$y$", "x": "$a_b$"})
    res = ebglm.EBNormalRegression.from_formula("`$y$` ~ `$a_b$`", data, se="se").fit()
    found = written(
        getattr(plots, name)(res, **{} if name in ("forest", "league") else {"labels": 5})
    )
    assert found >= set(LABELS)
    assert name != "bubble" or found >= {"$y$", "$a_b$"}


def test_groups_levels_and_counts_stay_text():
    moderated = ebglm.moderate_variances(pd.Series([1, 2, 9, 0.3, 4], LABELS), 5)
    assert written(plots.variances(moderated)) >= set(LABELS)
    assert written(plots.variance_scores(moderated, labels=5)) >= set(LABELS)
    res = ebglm.EBNormalRegression.from_formula("y ~ g", frame(10).assign(g=LABELS * 2), se="se")
    assert written(plots.bubble(res.fit())) >= set(LABELS)
    counts = ebglm.EBPearson(pd.Series([0, 1, 9, 4, 2], name="$x$")).fit("conjugate")
    assert "$x$" in written(plots.frequencies(counts))


def test_the_most_rows_that_are_named_do_not_overlap_or_leave_the_figure():
    index = pd.MultiIndex.from_product([["A very long name\nof a study " * 4], range(1960, 2020)])
    res = ebglm.EBNormalRegression.from_formula("y ~ x", frame(60).set_axis(index), se="se").fit()
    fig = plots.forest(res)
    fig.draw_without_rendering()
    labels = fig.axes[0].get_yticklabels()
    assert [text[-4:] for text in texts(labels)] == [str(year) for year in range(1960, 2020)]
    boxes = [label.get_window_extent() for label in labels]
    assert all(upper.y0 > lower.y1 for upper, lower in itertools.pairwise(boxes))
    assert boxes[0].x0 > 0
    assert fig.axes[0].get_legend().get_window_extent().y0 >= 0


def test_the_names_of_neighbouring_points_do_not_overlap():
    y = np.r_[5, 5.01, 5.02, np.linspace(-1, 1, 30)]
    fig = plots.funnel(ebglm.EBNormalRegression(y, se=np.ones(33)).fit(), labels=3)
    fig.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in fig.axes[0].texts]
    assert len(boxes) == 3
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_matplotlib_is_optional():
    code = (
        "import sys, ebglm; ebglm.EBNormalRegression; ebglm.EBPearson\n"
        "assert 'matplotlib' not in sys.modules\n"
        "sys.modules['matplotlib'] = None\n"
        "from ebglm import plots"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert "ImportError: ebglm.plots needs matplotlib" in run.stderr


def test_the_manuals_pictures_come_from_its_examples(tmp_path):
    docs = ROOT / "docs"
    runpy.run_path(str(docs / "make_images.py"))["draw"](docs / "guides/experiment.md", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["experiment.png"]
    assert (docs / "images" / "experiment.png").exists()
