"""A network of treatments: its graph, and its forest against a reference."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.inference import Transform
from ebglm.inference.forest import ESTIMATE
from ebglm.network.model import EBNetwork
from ebglm.network.results import EBNetworkResults
from ebglm.plots import canvas, rows, sheet
from ebglm.plots.canvas import LITERAL, PALE, SKY


def network(model: EBNetwork, *, ax: Axes | None = None) -> Figure:
    """The treatments round a circle, with a line between each pair that some study compares.

    Parameters
    ----------
    model : EBNetwork
        The treatments run clockwise from the top, in their order; a categorical column sets it.
    $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> counts = {"events": "relieved", "total": "patients"}
    >>> arms = ebglm.datasets.load("painkillers")
    >>> model = ebglm.EBNetwork.from_arms(arms, study="trial", treatment="treatment", **counts)
    >>> fig = ebglm.plots.network(model)
    """
    canvas.require(model, "network", "study_counts")
    counts, names = model.study_counts().to_numpy(), canvas.names(model.treatments)
    inches = float(np.clip(0.36 * len(names), 4.4, 16))
    ax = canvas.axes(ax, inches + 0.16 * (max(map(len, names)) + 4), inches + 0.6)
    angle = 2 * np.pi * (np.arange(len(names)) + 0.5) / len(names)
    places, pairs = np.c_[np.sin(angle), np.cos(angle)], np.argwhere(np.triu(counts, 1))
    studies, tried = counts[tuple(pairs.T)], counts.diagonal()
    width = 0.8 + 7 * studies / max(studies.max(), 5)
    look = {"color": SKY, "lw": width, "label": "Studies that compare the pair"}
    canvas.lines(ax, places[pairs], "comparisons", len(pairs), **look)
    size = 30 + 470 * tried / tried.max()
    canvas.dots(
        ax, places[:, 0], places[:, 1], "treatments", "Studies that try the treatment", s=size
    )
    for (first, second), count in zip(places[pairs], studies, strict=True):
        x, y = 0.58 * first + 0.42 * second  # not the middle, where diameters cross
        box = {"fc": "white", "lw": 0, "boxstyle": "round,pad=0.15"}
        ax.text(x, y, count, ha="center", va="center", size="small", bbox=box, gid="studies")
    for name, count, area, place in zip(names, tried, size, places, strict=True):
        side = ("right", "center", "left")[int(np.sign(place[0].round(6))) + 1]
        offset = tuple(place * (np.sqrt(area) / 2 + 9))
        style = {"textcoords": "offset points", "ha": side, "va": "center", **LITERAL}
        ax.annotate(f"{name} ({count})", tuple(place), offset, **style)
    ax.set(xlim=(-1.1, 1.1), ylim=(-1.15, 1.1), xticks=[], yticks=[])
    ax.set_frame_on(False)
    return canvas.finish(ax, "", inches=6)


def network_forest(
    res: EBNetworkResults,
    reference: Hashable = None,
    *,
    alpha: float = 0.05,
    transform: Transform = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each treatment against one reference, from the whole network, with prediction intervals.

    Parameters
    ----------
    res : EBNetworkResults
        What ``EBNetwork.fit`` returns.
    reference : label, optional
        The treatment to compare the others with. The default is the one in the most studies.
    $alpha $axis_transform $label $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import numpy as np
    >>> import ebglm
    >>> counts = {"events": "relieved", "total": "patients"}
    >>> arms = ebglm.datasets.load("painkillers")
    >>> model = ebglm.EBNetwork.from_arms(arms, study="trial", treatment="treatment", **counts)
    >>> fig = ebglm.plots.network_forest(model.fit(), "placebo", transform=np.exp)
    """
    canvas.require(res, "network_forest", "node_splits")
    counts = res.model.study_counts()
    reference = counts.max().idxmax() if reference is None else reference
    table = res.pairwise(alpha, transform, reference=reference).droplevel("second")
    table = table.rename_axis("Treatment").sort_values("estimate", ascending=False)
    level, ratios = canvas.percent(alpha), transform is np.exp
    name = res.model.estimand.removeprefix("log " * ratios).capitalize()
    name = "Ratio" if ratios and "ratio" not in name else name
    left = [["Direct studies", *sheet.cells(counts[reference].loc[table.index])]]
    right = sheet.estimates({"Estimate": table[ESTIMATE].to_numpy()}, level, ratios)
    ax = sheet.Sheet(sheet.labels(table.index), left, right).axes(ax, rows.PAIRED)
    y, new = np.arange(1.0, len(table) + 1), table[["prediction_lower", "prediction_upper"]]
    rows.intervals(ax, new, y, "new-study", PALE, 5)
    ax.collections[-1].set_label("A new study's true effect")
    rows.draw_against_none(ax, table, y, transform, f"{level} interval")
    return canvas.finish(ax, label or f"{name} against {reference}", inches=6)
