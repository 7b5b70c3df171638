"""A row for each unit, with its own estimate and its shrunken one: the body of a forest plot."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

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
    thin = {"linewidth": np.clip(150 / len(y), 0.3, 1.2), "rasterized": len(y) > CROWD}
    if "own_lower" in table:
        ax.hlines(y - gap, table["own_lower"], table["own_upper"], GREY if named else PALE,
                  gid="observed-interval", **thin)  # fmt: skip
    ax.hlines(y + gap, table["lower"], table["upper"], BLUE if named else SKY,
              gid="estimate-interval", **thin | {"linewidth": 2} if named else thin)  # fmt: skip
    small: dict[str, Any] = {} if named else {"s": 3 if len(y) > CROWD else 9}
    canvas.dots(ax, table["observed"], y - gap, "observed", legend[0], hollow=True, **small)
    canvas.dots(ax, table["estimate"], y + gap, "estimate", legend[1], marker="s", alpha=1, **small)
    fitted = table["fitted"].to_numpy()
    if is_constant(fitted):
        ax.axvline(fitted[0], color=ORANGE, ls="--", lw=1.2, gid="fitted", label=legend[2])
    elif named:
        ax.scatter(fitted, y + gap, 110, ORANGE, marker="|", linewidths=1.6, zorder=2.5,
                   gid="fitted", label=legend[2])  # fmt: skip
    margin = 0.7 if named else 0.015 * len(y)
    ax.set_ylim(len(y) + margin, 1 - margin)


def name_rows(ax: Axes, table: pd.DataFrame) -> None:
    """Write each row's label on the left, and its estimate and limits on the right."""
    y = np.arange(1, len(table) + 1)
    height = 72 * ax.get_position().height * ax.figure.figure.get_figheight()
    style = {"fontsize": float(np.clip(0.85 * height / len(y), 4, 9)), **LITERAL}
    ax.set_yticks(y, canvas.names(table.index), **style)
    right = ax.secondary_yaxis("right", gid="numbers")
    right.set_yticks(y, _numbers(table[["estimate", "lower", "upper"]]), **style)
    right.spines[:].set_visible(False)
    for side in (ax, right):
        side.tick_params(axis="y", length=0, pad=6)


def is_constant(values: np.ndarray) -> bool:
    """Whether the values differ by no more than rounding."""
    return bool(np.allclose(values, values[0], rtol=1e-12, atol=0, equal_nan=True))


def _numbers(table: pd.DataFrame) -> list[str]:
    """Estimates with limits, to the decimals that give a narrow interval's radius two digits."""
    values = table.to_numpy()
    lengths = (values[:, 2] - values[:, 1]) / 2
    lengths = lengths[np.isfinite(lengths) & (lengths > 0)]
    decimals = int(np.ceil(1 - np.log10(np.quantile(lengths, 0.1)))) if len(lengths) else 3
    form = f"z.{max(decimals, 0)}f" if -6 < decimals < 8 else ".3g"
    lines = (f"{e:{form}} [{low:{form}}, {high:{form}}]" for e, low, high in values)
    return [line.replace("-", "\N{MINUS SIGN}") for line in lines]
