"""The league table as a picture."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.inference import Transform
from ebglm.inference.forest import ESTIMATE, chosen
from ebglm.plots import canvas, rows, sheet
from ebglm.plots.canvas import BLUE, CROWD, GREY, PALE, SKY


def league(
    res: Any,
    group: str | None = None,
    term: str = "Intercept",
    *,
    alpha: float = 0.05,
    transform: Transform = None,
    ascending: bool = False,
    units: Any = None,
    names: bool | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The units' deviations from the regression in order, with limits for them and their ranks.

    Parameters
    ----------
    res : results
        Of any regression.
    group, term, alpha, transform, ascending
        As for ``res.league_table``. With ``np.exp`` the axis is logarithmic.
    units, names, label, ax
        As for `forest`.

    Returns
    -------
    Figure
    """
    canvas.require(res, "league", "league_table")
    table = res.league_table(group, term, alpha=alpha, transform=transform, ascending=ascending)
    table = table if units is None else chosen(table, units)
    named, level = sheet.is_named(names, len(table)), canvas.percent(alpha)
    if named:
        values, ratios = table[ESTIMATE].to_numpy(), transform is np.exp
        ranks = table[["rank", "rank_lower", "rank_upper"]].to_numpy(float)
        columns = [
            [
                f"Deviation [{level} CI]",
                *sheet.numbers(values, sheet.decimals(values, ratios), ratios),
            ],
            [f"Rank [{level} CI]", *sheet.numbers(ranks, 0, ratios=False)],
        ]
        labels = [sheet.heading(table.index), *canvas.names(table.index)]
        ax, y = sheet.Sheet(labels, [], columns).axes(ax, 0.17), np.arange(1.0, len(table) + 1)
    else:
        table, ax = table.iloc[canvas.thinned(len(table))], canvas.axes(ax, height=5.2)
        y = table["rank"].to_numpy(float)
        ax.set_ylim(1.015 * y.max(), 1 - 0.015 * y.max())
    name = canvas.response_axis(ax.xaxis, res, transform)
    none = 0.0 if transform is None else float(np.ravel(transform(np.zeros(1)))[0])
    clear = ((table["lower"] > none) | (table["upper"] < none)).to_numpy()
    colours = np.where(clear, *((BLUE, GREY) if len(y) <= CROWD else (SKY, PALE)))
    width = float(np.clip(150 / len(y), 0.3, 1.3))
    rows.intervals(ax, table[["lower", "upper"]], y, "estimate-interval", colours, width)
    size, estimate = 18 if named else 3 if len(y) > CROWD else 9, table["estimate"].to_numpy()
    for some, gid, verb in ((clear, "clear", "excludes"), (~clear, "unclear", "includes")):
        if some.any():
            entry = f"{level} interval {verb} {none:g}"
            canvas.dots(ax, estimate[some], y[some], gid, entry, gid == "unclear", s=size, alpha=1)
    ax.axvline(none, color="black", linewidth=0.8, zorder=1, gid="reference")
    what = name if term == "Intercept" else f"the slope on {term}"
    default = "Ratio to the regression" if transform is np.exp else f"Deviation of {what}"
    return canvas.finish(ax, label or default, "" if named else "Rank")
