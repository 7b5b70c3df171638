"""The league table as a picture."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.design import Array
from ebglm.inference import Transform
from ebglm.inference.forest import ESTIMATE, chosen
from ebglm.plots import canvas, rows, sheet

MOST_NAMED = 100  # its rows are closer than a forest's


def league(
    res: canvas.Regression,
    group: str | None = None,
    term: str = "Intercept",
    *,
    alpha: float = 0.05,
    transform: Transform = None,
    ascending: bool = False,
    units: Array | None = None,
    names: bool | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The units' deviations from the regression in order, with limits for them and their ranks.

    Parameters
    ----------
    res : results
        Of any regression.
    group, term : str, optional
        The random effect, as ``res.variance_components()`` names it.
    $alpha $axis_transform
    ascending : bool
        Whether rank 1 is the lowest deviation, and not the highest.
    units : list, optional
        The labels of the units to show. Their ranks are still among all.
    names : bool, optional
        Whether each unit gets a named row. By default up to 100 do.
    $label $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> aids = ebglm.datasets.load("aids")
    >>> res = ebglm.EBNormalRegression.from_formula("rate ~ ivdu", aids, se="se").fit()
    >>> fig = ebglm.plots.league(res, units=["Belgium", "Italy"])
    """
    canvas.require(res, "league", "league_table")
    table = res.league_table(group, term, alpha=alpha, transform=transform, ascending=ascending)
    table = table if units is None else chosen(table, units)
    named, level = sheet.is_named(names, len(table), MOST_NAMED), canvas.percent(alpha)
    if named:
        ranks = table[["rank", "rank_lower", "rank_upper"]].to_numpy(float)
        deviations = {"Deviation": table[ESTIMATE].to_numpy()}
        columns = sheet.estimates(deviations, level, transform is np.exp)
        columns += sheet.estimates({"Rank": ranks}, level, ratios=False, places=0)
        ax = sheet.Sheet(sheet.labels(table.index), [], columns).axes(ax, 0.17)
        y = np.arange(1.0, len(table) + 1)
    else:
        table, ax = table.iloc[canvas.thinned(len(table))], canvas.axes(ax, height=5.2)
        y = table["rank"].to_numpy(float)
        ax.set_ylim(1.015 * y.max(), 1 - 0.015 * y.max())
    rows.draw_against_none(ax, table, y, transform, f"{level} interval")
    what = "the regression" if term == "Intercept" else f"the slope on {term}"
    default = f"Ratio to {what}" if transform is np.exp else f"Deviation from {what}"
    return canvas.finish(ax, label or default, "" if named else "Rank", 4.5 * named)
