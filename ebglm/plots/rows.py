"""A row for each unit, with its own estimate and its shrunken one: the body of a forest plot."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ebglm.arrays import Floats
from ebglm.plots import canvas
from ebglm.plots.canvas import BLUE, CROWD, GREY, LITERAL, ORANGE, PALE, SKY

MOST_NAMED = 60


def named_axes(ax: Axes | None, rows: int) -> Axes:
    """Axes tall enough to name each row."""
    return canvas.axes(ax, 7.6, 1.5 + rows * (0.3 if rows <= 25 else 0.22))


def draw_rows(ax: Axes, table: pd.DataFrame, named: bool, legend: tuple[str, str, str]) -> None:
    """Draw the columns of ``shrunken``, and any ``own_lower`` and ``own_upper``, from the top.

    ``legend`` names the observed values, the estimates and the fitted values.
    """
    y, gap = np.arange(1.0, len(table) + 1), 0.17 * named
    thin = float(np.clip(150 / len(y), 0.3, 1.2))
    if "own_lower" in table:
        own = table[["own_lower", "own_upper"]]
        _intervals(ax, own, y - gap, "observed-interval", GREY if named else PALE, thin)
    colour, width = (BLUE, 2.0) if named else (SKY, thin)
    _intervals(ax, table[["lower", "upper"]], y + gap, "estimate-interval", colour, width)
    small: dict[str, Any] = {} if named else {"s": 3 if len(y) > CROWD else 9}
    canvas.dots(ax, table["observed"], y - gap, "observed", legend[0], hollow=True, **small)
    canvas.dots(ax, table["estimate"], y + gap, "estimate", legend[1], marker="s", alpha=1, **small)
    fitted = table["fitted"].to_numpy()
    if is_constant(fitted):
        ax.axvline(fitted[0], color=ORANGE, ls="--", lw=1.2, gid="fitted", label=legend[2])
    elif named:
        ax.scatter(
            fitted,
            y + gap,
            110,
            ORANGE,
            marker="|",
            linewidths=1.6,
            zorder=2.5,
            gid="fitted",
            label=legend[2],
        )
    margin = 0.7 if named else 0.015 * len(y)
    ax.set_ylim(len(y) + margin, 1 - margin)


def _intervals(
    ax: Axes, limits: pd.DataFrame, y: Floats, gid: str, colour: str, width: float
) -> None:
    """Horizontal lines. In matplotlib 3.8, ``hlines`` upsets the limits of a logarithmic axis."""
    ends = np.stack([limits.to_numpy(), np.column_stack([y, y])], axis=-1)
    lines = LineCollection(list(ends), color=colour, lw=width, gid=gid, rasterized=len(y) > CROWD)
    ax.add_collection(lines, autolim=False)
    ax.update_datalim(ends.reshape(-1, 2))


def name_rows(ax: Axes, table: pd.DataFrame) -> None:
    """Write each row's label on the left, and its estimate and limits on the right."""
    y = np.arange(1, len(table) + 1)
    height = 72 * ax.get_position().height * ax.figure.figure.get_figheight()
    style = {"fontsize": float(np.clip(0.85 * height / len(y), 4, 9)), **LITERAL}
    ax.set_yticks(y, canvas.names(table.index), **style)
    right = ax.secondary_yaxis("right", gid="numbers")
    numbers = _numbers(table[["estimate", "lower", "upper"]], ax.get_xscale() == "log")
    right.set_yticks(y, numbers, **style)
    right.spines[:].set_visible(False)
    for side in (ax, right):
        side.tick_params(axis="y", length=0, pad=6)


def is_constant(values: Floats) -> bool:
    """Whether the values differ by no more than rounding."""
    return bool(np.allclose(values, values[0], rtol=1e-12, atol=0, equal_nan=True))


def _numbers(table: pd.DataFrame, ratios: bool) -> list[str]:
    """Estimates with limits, to the decimals that give a narrow interval's radius two digits."""
    values = table.to_numpy()
    lengths = (values[:, 2] - values[:, 1]) / 2
    lengths = lengths[np.isfinite(lengths) & (lengths > 0)]
    decimals = int(np.ceil(1 - np.log10(np.quantile(lengths, 0.1)))) if len(lengths) else 3

    def show(value: float) -> str:
        places = max(decimals, 0)
        if ratios and 0 < value < np.inf:  # a small ratio must not read as 0
            places = max(places, int(np.ceil(-np.log10(value))))
        form = f"z.{places}f" if decimals > -6 and places < 8 else ".3g"
        return f"{value:{form}}".replace("-", "\N{MINUS SIGN}")

    return [f"{show(estimate)} [{show(low)}, {show(high)}]" for estimate, low, high in values]
