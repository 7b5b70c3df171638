"""The units' own and shrunken estimates."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ebglm.exceptions import check_choice
from ebglm.inference import Transform, make_table
from ebglm.plots import canvas, rows
from ebglm.plots.canvas import CROWD, GREY, ORANGE


def forest(
    res: Any,
    *,
    alpha: float = 0.05,
    interval: str = "corrected",
    transform: Transform = None,
    sort: bool | None = None,
    units: Any = None,
    reference: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each unit's own estimate and its shrunken one, with their intervals.

    Up to 60 units get a named row each. More are drawn without names, in order of their estimates.
    A model with a constant alone also gets rows for its mean and for a new unit's true effect.

    Parameters
    ----------
    res : results
        Of any model that shrinks.
    alpha, interval, transform
        As for ``res.shrunken``. With ``np.exp`` the axis is logarithmic.
    sort : bool, optional
        Whether to put the largest estimate first. By default, only past 60 units.
    units : list, optional
        The labels of the units to show, in order. The fit is still that of them all.
    reference : float, optional
        Where to draw a line of no effect, on the scale shown.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Figure
    """
    canvas.require(res, "forest", "shrunken")
    table = res.shrunken(alpha, interval, transform=transform)
    own = np.reshape(res._own_limits(alpha), (2, -1))
    if not np.isnan(own).all():
        limits = ["own_lower", "own_upper"]
        table[limits] = make_table((tuple(limits), own), None, transform).to_numpy()
    if units is not None:
        table = _select(table, units)
    named = len(table) <= rows.MOST_NAMED
    if sort or (sort is None and not named):
        table = table.sort_values("estimate", ascending=False, kind="stable")
    pooled = (
        named
        and getattr(res, "_new_value", "") == "true effect"
        and res.k_constant
        and not res.df_model
    )
    ax = rows.named_axes(ax, len(table) + 2 * pooled) if named else canvas.axes(ax, height=5.2)
    xlabel = canvas.response_axis(ax.xaxis, res, transform)
    legend = "Observed", f"Shrunken, {canvas.percent(alpha)} interval", _target(table)
    rows.draw_rows(ax, table, named, legend)
    if pooled:
        table = pd.concat([table, _draw_pooled(ax, res, len(table) + 1, alpha, transform)])
    if named:
        rows.name_rows(ax, table)
    if reference is not None:
        ax.axvline(reference, color="black", linewidth=0.8, zorder=1, gid="reference")
    _trim(ax, table, reference)
    return canvas.finish(ax, xlabel, "" if named else "Unit" if sort is False else "Rank")


def _target(table: pd.DataFrame) -> str:
    return "Prior mean" if rows.is_constant(table["fitted"].to_numpy()) else "Regression"


def _select(table: pd.DataFrame, units: Any) -> pd.DataFrame:
    wanted = [units] if np.isscalar(units) else list(units)
    unknown = [unit for unit in wanted if isinstance(unit, bool) or unit not in table.index]
    if unknown or not wanted:
        raise ValueError(
            f"units must list labels such as {table.index[:3].tolist()}; got {unknown[:5]}."
        )
    return table.loc[wanted]


def _draw_pooled(ax: Axes, res: Any, y: int, alpha: float, transform: Transform) -> pd.DataFrame:
    """Draw a diamond for the mean and a bar for a new unit, and return their rows."""
    at = res.get_prediction(res.model.exog[:1], transform=False).summary_frame(alpha, transform)
    mean, _, low, high, new_low, new_high = at.iloc[0]
    ax.axhline(y - 0.45, color=canvas.PALE, linewidth=0.8)
    ax.fill([low, mean, high, mean], [y, y - 0.3, y, y + 0.3], ORANGE, gid="mean")
    ax.plot([new_low, new_high], [y + 1, y + 1], "|-", color=ORANGE, linewidth=2, gid="new-unit")
    ax.set_ylim(bottom=y + 1.7)
    columns = {"estimate": mean, "lower": [low, new_low], "upper": [high, new_high]}
    return pd.DataFrame(columns, index=["Mean", "A new unit"])


def _trim(ax: Axes, table: pd.DataFrame, reference: float | None) -> None:
    """Let the widest raw intervals run off the axes, or one vague unit would squash the rest."""
    scale = ax.xaxis.get_transform()
    needed = table[["observed", "fitted", "lower", "upper"]].to_numpy().ravel()
    shown = scale.transform(needed if reference is None else np.append(needed, reference))
    low, high = np.min(shown := shown[np.isfinite(shown)]), np.max(shown)
    reach = (high - low) * (0.5 if len(table) <= CROWD else 0.05)
    least, most = scale.inverted().transform(np.array([low - reach, high + reach]))
    left, right = ax.get_xlim()
    if reach and (left < least or right > most):
        ax.set_xlim(max(left, least), min(right, most))


def shrinkage(
    res: Any,
    *,
    kind: str = "auto",
    transform: Transform = None,
    labels: int = 3,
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
    transform : callable, optional
        As for ``res.shrunken``. With ``np.exp`` the scale is logarithmic.
    labels : int
        How many units to name, from those that move furthest.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Figure
    """
    canvas.require(res, "shrinkage", "shrunken")
    check_choice("kind", kind, ("auto", "scatter", "ladder"))
    table = res.shrunken(transform=transform)
    values = table[["observed", "estimate", "fitted"]].to_numpy()
    observed, estimate, fitted = values.T
    count, target = len(table), _target(table)
    if kind == "auto":
        tied = rows.is_constant(fitted) or 2 * len(np.unique(fitted)) <= count
        kind = "ladder" if tied else "scatter"
    ax = canvas.axes(ax)
    ylabel = canvas.response_axis(ax.yaxis, res, transform)
    if kind == "ladder":
        x, xlabel = np.broadcast_to([0.0, 1.0, 2.0], values.shape), ""
        ax.set_xticks([0, 1, 2], ["Observed", "Shrunken", target])
        ax.scatter(x[:, 2], fitted, 250, ORANGE, marker="_", zorder=3, gid="fitted", label=target)
        ax.set_xlim(-0.8 if labels else -0.2, 2.2)
    else:
        x, values = np.column_stack([fitted, fitted]), values[:, :2]
        xlabel = f"Fitted {canvas.response_axis(ax.xaxis, res, transform)}"
        ends = [fitted.min(), fitted.max()]
        ax.plot(ends, ends, "--", color=ORANGE, zorder=4, gid="fitted", label=target)
    if kind == "ladder" or count <= CROWD:
        moves = LineCollection(
            list(np.stack([x, values], axis=-1)),
            colors=GREY,
            linewidths=0.9,
            alpha=np.clip(4 / count**0.55, 0.02, 0.7),
            rasterized=count > CROWD,
            gid="moves",
        )
        ax.add_collection(moves, autolim=False)
    canvas.dots(ax, x[:, 0], observed, "observed", "Observed", hollow=True)
    canvas.dots(ax, x[:, 1], estimate, "estimate", "Shrunken", marker="s")
    scale = ax.yaxis.get_transform().transform
    moved = np.abs(scale(observed) - scale(estimate))
    canvas.name_points(ax, x[:, 0], observed, table.index, moved, labels, -(kind == "ladder"))
    return canvas.finish(ax, xlabel, ylabel)
