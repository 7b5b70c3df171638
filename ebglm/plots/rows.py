"""A row for each unit, with its own estimate and its shrunken one: the body of a forest plot."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ebglm.arrays import Floats
from ebglm.inference import Transform
from ebglm.plots import canvas
from ebglm.plots.canvas import BLUE, CROWD, GREY, ORANGE, PALE, SKY

SINGLE, PAIRED = 0.2, 0.26  # inches for a row of one interval, and of two
APART = 0.19  # of a row, from its middle to each of two intervals
_SQUARES: dict[str, Any] = {"marker": "s", "alpha": 1, "s": 18}


def draw_rows(
    ax: Axes, table: pd.DataFrame, y: Floats, named: bool, legend: tuple[str, str, str]
) -> None:
    """Draw whichever of the columns of ``forest_table`` there are, at heights ``y``.

    ``legend`` names the observed values, the estimates and the fitted values.
    """
    paired = "observed" in table and "estimate" in table
    gap, thin = APART * (named and paired), float(np.clip(150 / len(y), 0.3, 1.2))
    small: dict[str, Any] = {} if named else {"s": 3 if len(y) > CROWD else 9}
    if "observed_lower" in table:
        colour, width = (GREY if paired else "black", 1.0) if named else (PALE, thin)
        own = table[["observed_lower", "observed_upper"]]
        intervals(ax, own, y - gap, "observed-interval", colour, width)
    if paired:
        canvas.dots(ax, table["observed"], y - gap, "observed", legend[0], hollow=True, **small)
    elif "observed" in table:
        weighted = "share" in table and named
        size = np.maximum(75 * table["share"] / table["share"].max(), 5) if weighted else 25
        black: dict[str, Any] = {"facecolors": "black", "linewidths": 0, "s": size}
        canvas.dots(ax, table["observed"], y, "observed", legend[0], **_SQUARES | black | small)
    if "estimate" in table:
        colour, width = (BLUE, 1.8) if named else (SKY, thin)
        intervals(ax, table[["lower", "upper"]], y + gap, "estimate-interval", colour, width)
        canvas.dots(ax, table["estimate"], y + gap, "estimate", legend[1], **_SQUARES | small)
    fitted = table["fitted"].to_numpy()
    style: dict[str, Any] = {"color": ORANGE, "gid": "fitted", "label": legend[2]}
    if is_constant(fitted):
        ends = [y.min() - 0.7, y.max() + 0.7]
        ax.plot(fitted[[0, 0]], ends, "--", lw=1, zorder=2.6 - named, scaley=False, **style)
    elif named:
        ax.scatter(fitted, y + gap, 90, marker="|", linewidths=1.6, zorder=2.5, **style)
    if not named:
        ax.set_ylim(1.015 * y.max(), 1 - 0.015 * y.max())


def draw_against_none(
    ax: Axes, table: pd.DataFrame, y: Floats, transform: Transform, name: str
) -> None:
    """Draw differences and their intervals, in colour where those exclude no difference."""
    if transform is np.exp:
        canvas.log_scale(ax.xaxis)
    none = canvas.shown([0], transform)[0]
    clear = ((table["lower"] > none) | (table["upper"] < none)).to_numpy()
    colours = np.where(clear, *((BLUE, GREY) if len(y) <= CROWD else (SKY, PALE)))
    width = float(np.clip(150 / len(y), 0.3, 1.3))
    intervals(ax, table[["lower", "upper"]], y, "estimate-interval", colours, width)
    size, estimate = 3 if len(y) > CROWD else 9 if len(y) > 60 else 18, table["estimate"].to_numpy()
    for some, gid, verb in ((clear, "clear", "excludes"), (~clear, "unclear", "includes")):
        if some.any():
            entry = f"{name} {verb} {none:g}"
            canvas.dots(ax, estimate[some], y[some], gid, entry, gid == "unclear", s=size, alpha=1)
    ax.axvline(none, color="black", linewidth=0.8, zorder=1, gid="reference")


def intervals(
    ax: Axes, limits: pd.DataFrame, y: Floats, gid: str, colour: str | np.ndarray, width: float
) -> None:
    """Horizontal lines between the limits."""
    ends = np.stack([limits.to_numpy(float), np.column_stack([y, y])], axis=-1)
    canvas.lines(ax, ends, gid, len(y), color=colour, lw=width)


def target(table: pd.DataFrame) -> str:
    """What the units are shrunk toward."""
    return "Prior mean" if is_constant(table["fitted"].to_numpy()) else "Regression"


def is_constant(values: Floats) -> bool:
    """Whether the values differ by no more than rounding."""
    return bool(np.allclose(values, values[0], rtol=1e-12, atol=0, equal_nan=True))
