"""The lines of a mixed model's groups, and the levels of a nested moderator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ebglm import plots
from tests.laws.models import frame, normal, poisson, variance

DATA = frame(0).assign(t=lambda rows: rows.groupby("g").cumcount())


@pytest.mark.parametrize("term", ["(t | g)", "ar1(t | g)"])
def test_own_lines_are_those_of_weighted_least_squares(term):
    ax = plots.group_lines(variance(f"t + {term}", DATA, weights="n").fit(), "t", "g").axes[0]
    (drawn,) = (each.get_segments() for each in ax.collections if each.get_gid() == "own")
    for (times, heights), (_, rows) in zip(
        map(np.transpose, drawn), DATA.groupby("g"), strict=True
    ):
        line = np.polyfit(rows["t"], rows["y"], 1, w=np.sqrt(rows["n"]))
        assert_allclose(heights, np.polyval(line, times))


def test_counts_have_no_lines():
    with pytest.raises(ValueError, match="needs a normal model"):
        plots.group_lines(poisson("t + (1 | g)", DATA).fit(), "t")


def test_a_nested_factor_is_drawn_at_its_own_rows():
    res = normal("C(site) / C(g)", DATA).fit()
    (line,) = (each for each in plots.bubble(res, "g").axes[0].lines if each.get_gid() == "fitted")
    assert_allclose(line.get_ydata()[::3], res.fittedvalues.groupby(DATA["g"]).first())
