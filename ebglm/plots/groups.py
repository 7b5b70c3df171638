"""The groups of a mixed model: their own lines, and their shrunken ones."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.arrays import Floats
from ebglm.design import Array, Design, RandomTerm, to_numbers
from ebglm.design.later import row_column
from ebglm.exceptions import check_choice
from ebglm.inference.forest import chosen
from ebglm.plots import canvas
from ebglm.plots.canvas import BLUE, FIT, GREY


def group_lines(
    res: canvas.Regression,
    x: str | None = None,
    group: str | None = None,
    *,
    units: Array | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each group's own least-squares line in a covariate, and its shrunken one.

    Both are drawn over the group's own range. The shrunken line is that through its fitted values,
    which it meets exactly if ``x`` is the only covariate that varies within it.

    Parameters
    ----------
    res : results
        Of a normal model with random terms.
    x : str, optional
        A numeric column of the data; by default the first that has a random slope.
    group : str, optional
        The grouping; by default the first in the formula.
    units : list, optional
        The labels of the groups to show. Their rows are drawn too if there are at most 300.
    $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> visits = ebglm.datasets.load("recovery")
    >>> model = ebglm.EBVarianceWLS.from_formula("angle ~ week + (week | patient)", visits)
    >>> fig = ebglm.plots.group_lines(model.fit())
    """
    canvas.require(res, "group_lines", "random_covariance")
    design = res.model.design
    groupings = {term.subjects_name: term.subjects for term in design.random}
    if not groupings or res.rate_range:
        raise ValueError("group_lines() needs a normal model with random terms.")
    slopes = (name for term in design.random for name in term.exog_names if name != "Intercept")
    if (x := x or next(slopes, None)) is None:
        raise ValueError("The model has no random slope, so name the covariate: x=...")
    check_choice("group", group, (None, *groupings))
    groups = groupings[group or next(iter(groupings))]
    data = pd.DataFrame({"x": _covariate(design, x), "own": design.endog, "code": groups.codes})
    data["weight"] = design.numbers.get("weights", 1.0)
    regression = res.predict(design.exog, transform=False)
    data = data.assign(shrunken=np.asarray(res.fittedvalues), all=np.asarray(regression))
    if units is not None:
        wanted = chosen(pd.Series(range(len(groups.levels)), groups.levels), units)
        data = data[data["code"].isin(wanted)]
    data = data.dropna()
    ax, count = canvas.axes(ax), data["code"].nunique()
    style = {"lw": 1.1, "alpha": canvas.opacity(count, 0.9)}
    own, shrunken = _segments(data, "own"), _segments(data, "shrunken")
    canvas.lines(ax, own, "own", count, color=GREY, ls="--", label="Own line", **style)
    canvas.lines(ax, shrunken, "shrunken", count, color=BLUE, label="Shrunken line", **style)
    if len(data) <= 300:
        canvas.dots(ax, data["x"], data["own"], "observed", None, hollow=True, s=9)
    for ends in _segments(data.assign(code=0), "all"):
        ax.plot(*ends.T, lw=2.5, gid="fitted", label="Regression", **FIT)
    ax.autoscale_view()
    return canvas.finish(ax, x, design.endog_name)


def _covariate(design: Design, name: str) -> Floats:
    """A column of the design, or else of the caller's frame."""
    parts: list[Design | RandomTerm] = [design, *design.random]
    for part in parts:
        if name in part.exog_names:
            return part.exog[:, part.exog_names.index(name)]
    return to_numbers(row_column(design, name, "x"), name, design.index)


def _segments(data: pd.DataFrame, y: str) -> Floats:
    """For each group in which x varies, the ends (2 x 2) of the least-squares line of y."""
    groups = data.groupby("code")
    shares = data["weight"] / groups["weight"].transform("sum")
    means = data[["x", y]].mul(shares, axis=0).groupby(data["code"]).sum()
    ends, centred = (
        groups["x"].agg(["min", "max"]).to_numpy(),
        data["x"] - data["code"].map(means["x"]),
    )
    products = pd.DataFrame({"xy": centred * data[y], "xx": centred**2})
    sums = products.mul(shares, axis=0).groupby(data["code"]).sum()
    slopes = (sums["xy"] / sums["xx"].where(ends[:, 1] > ends[:, 0])).to_numpy()[:, None]
    heights = means[[y]].to_numpy() + slopes * (ends - means[["x"]].to_numpy())
    return np.stack([ends, heights], axis=-1)[~np.isnan(slopes[:, 0])]
