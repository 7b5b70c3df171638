"""How far each unit is shrunk."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.exceptions import check_choice
from ebglm.inference import Transform
from ebglm.plots import canvas, rows
from ebglm.plots.canvas import CROWD, FIT, GREY, ORANGE


def shrinkage(
    res: canvas.Shrinking,
    *,
    kind: str = "auto",
    transform: Transform = None,
    labels: int = 3,
    label: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """How far each unit moves from its own estimate toward the regression.

    Parameters
    ----------
    res : results
        Of any model that shrinks.
    kind : {"auto", "scatter", "ladder"}
        Draw both estimates against the fitted value, or join each unit's observed, shrunken and
        fitted values across three columns. "auto" takes the ladder when most fitted values repeat.
    $axis_transform
    labels : int
        How many units to name, from those that move furthest.
    $label $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> aids = ebglm.datasets.load("aids")
    >>> res = ebglm.EBNormalRegression.from_formula("rate ~ ivdu", aids, se="se").fit()
    >>> fig = ebglm.plots.shrinkage(res, label="Growth rate")
    """
    canvas.require(res, "shrinkage", "shrunken")
    check_choice("kind", kind, ("auto", "scatter", "ladder"))
    table = res.shrunken(transform=transform)
    values = table[["observed", "estimate", "fitted"]].to_numpy()
    observed, estimate, fitted = values.T
    count, target = len(table), rows.target(table)
    if kind == "auto":
        tied = rows.is_constant(fitted) or 2 * len(np.unique(fitted)) <= count
        kind = "ladder" if tied else "scatter"
    ax = canvas.axes(ax)
    ylabel = canvas.response_axis(ax.yaxis, res.estimand, transform, label)
    if kind == "ladder":
        x, xlabel = np.broadcast_to([0.0, 1.0, 2.0], values.shape), ""
        ax.set_xticks([0, 1, 2], ["Observed", "Shrunken", target])
        ax.scatter(x[:, 2], fitted, 250, ORANGE, marker="_", zorder=3, gid="fitted", label=target)
        ax.set_xlim(-0.8 if labels else -0.2, 2.2)
    else:
        x, values = np.column_stack([fitted, fitted]), values[:, :2]
        xlabel = canvas.response_axis(ax.xaxis, res.estimand, transform, label)
        xlabel += ", by the regression"
        ends = [fitted.min(), fitted.max()]
        ax.plot(ends, ends, "--", gid="fitted", label=target, **FIT)
    if kind == "ladder" or count <= CROWD:
        shown = np.sort(np.argsort(observed)[canvas.thinned(count)])
        moves, alpha = np.stack([x[shown], values[shown]], axis=-1), canvas.opacity(len(shown), 0.7)
        canvas.lines(ax, moves, "moves", count, color=GREY, lw=0.9, alpha=alpha)
    canvas.dots(ax, x[:, 0], observed, "observed", "Observed", hollow=True)
    canvas.dots(ax, x[:, 1], estimate, "estimate", "Shrunken", marker="s")
    scale = ax.yaxis.get_transform().transform
    moved = np.abs(scale(observed) - scale(estimate))
    canvas.name_points(ax, x[:, 0], observed, table.index, moved, labels, -(kind == "ladder"))
    return canvas.finish(ax, xlabel, ylabel)
