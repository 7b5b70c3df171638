"""Headed columns of text on both sides of a plot that has a row for each unit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import ConnectionPatch
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D, ScaledTranslation, Transform

from ebglm.arrays import Floats
from ebglm.plots import canvas
from ebglm.plots.canvas import LITERAL

MOST_NAMED, MOST_ASKED = 60, 1000  # rows that are named unasked, and at all
FONT, GAP = 9.0, 1.4  # in points, and between columns in those
PLOT_WIDTH = 3.3  # inches
_IN_ROW: dict[str, Any] = {"va": "center_baseline", "in_layout": False, **LITERAL}


def is_named(names: bool | None, count: int, most: int = MOST_NAMED) -> bool:
    """Whether each unit gets a named row."""
    if names and count > MOST_ASKED:
        raise ValueError(f"At most {MOST_ASKED:,} of {count:,} units can be named. Use units=.")
    return count <= most if names is None else names


def labels(index: pd.Index) -> list[str]:
    """The first column: what the labels are, if the index says, and then each of them."""
    named = tuple(name for name in index.names if name is not None)
    return canvas.names(pd.Index([named], tupleize_cols=False)) + canvas.names(index)


def _width(texts: Sequence[str]) -> float:
    """The room that the longest text needs, were it bold, in units of the font's size."""
    font, measure = FontProperties(size=100, weight="bold"), text_to_path
    longest = [*texts[0].split("\n"), *sorted(texts[1:], key=len)[-12:]]
    widths = (measure.get_text_width_height_descent(text, font, False)[0] for text in longest)
    return max(widths, default=0) / 100


@dataclass
class Sheet:
    """Rows from the top, at y = 1, 2, ... Each column is its heading and then a text for each row.

    ``strong`` rows are bold. A label may run on through empty columns on the left, and ``notes``,
    by row, through everything. ``arms`` has a heading above that of each column on the left.
    """

    labels: list[str]
    left: list[list[str]]
    right: list[list[str]]
    strong: Sequence[int] = ()
    notes: dict[int, str] = field(default_factory=dict)
    arms: Sequence[str] = ()

    def _spans(self) -> list[tuple[str, int, int]]:
        """Each arm's heading, with its first column and its last, counting the labels as 0."""
        runs = groupby(enumerate(self.arms, start=1), key=lambda pair: pair[1])
        return [(arm, (run := list(own))[0][0], run[-1][0]) for arm, own in runs if arm]

    def _left_edges(self) -> Floats:
        rows = zip(self.labels, *self.left, strict=True)
        short = [label for row, (label, *cells) in enumerate(rows) if any(cells) or not row]
        widths = np.array([_width(column) + GAP for column in (short, *self.left)])
        for arm, first, last in self._spans():
            widths[first] += max(_width([arm]) + GAP - widths[first : last + 1].sum(), 0)
        widths[0] += max(_width(self.labels) + GAP - widths.sum(), 0)
        return np.cumsum(widths)

    def axes(self, ax: Axes | None, row_height: float) -> Axes:
        """Write the text about the caller's axes, or about those of a figure made to fit it."""
        rows, left = len(self.labels) - 1, self._left_edges()
        right = np.cumsum([_width(column) + GAP for column in self.right])
        beside, size = left[-1] + right[-1], FONT
        if ax is None:
            ax = canvas.axes(None, PLOT_WIDTH + beside * FONT / 72, 1.15 + (rows + 1) * row_height)
        else:
            size = _make_room(ax, left[-1], right[-1], rows + 1)
        ax.spines[["left", "top", "right"]].set_visible(False)
        ax.set_ylim(rows + 0.7, 0.3)
        ax.set_yticks(range(1, rows + 1), self.labels[1:], ha="left", fontsize=size, **LITERAL)
        ax.tick_params(axis="y", length=0, pad=left[-1] * size)
        ax.tick_params(axis="x", labelsize=size)
        ax.locator_params(axis="x", nbins=6)
        for row in self.strong:
            ax.get_yticklabels()[row - 1].set_fontweight("bold")
        start = _beside(ax, 0, -left[-1] * size)
        self._write(ax, self.labels[:1], start, size, "left")
        for column, edge in zip(self.left, left[1:], strict=True):
            self._write(ax, column, _beside(ax, 0, (edge - GAP - left[-1]) * size), size, "right")
        for arm, _, last in self._spans():
            place = _beside(ax, 0, (left[last] - GAP - left[-1]) * size)
            self._write(ax, [arm], place + _offset(ax, 0, 1.3 * size), size, "right")
        for column, edge in zip(self.right, right, strict=True):
            self._write(ax, column, _beside(ax, 1, edge * size), size, "right")
        for row, note in self.notes.items():
            text = ax.text(0, row, note, transform=start, fontsize=0.92 * size, **_IN_ROW)
            text.set(gid="note", zorder=5, bbox={"fc": "white", "lw": 0, "pad": 1})
        end = _beside(ax, 1, right[-1] * size)
        rule = ConnectionPatch((0, 0.3), (0, 0.3), start, end, lw=0.8, capstyle="projecting")
        ax.add_artist(rule).set(color="black", zorder=2, snap=True, in_layout=False)
        return ax

    def _write(self, ax: Axes, column: list[str], place: Transform, size: float, side: str) -> None:
        style: dict[str, Any] = {"transform": place, "ha": side, "fontsize": size}
        ax.text(0, 0.1, column[0], va="bottom", weight="bold", gid="heading", **style, **LITERAL)
        for row, text in enumerate(column[1:], start=1):
            if text:
                weight = "bold" if row in self.strong else "normal"
                ax.text(0, row, text, weight=weight, gid=f"column {column[0]}", **_IN_ROW, **style)


def _beside(ax: Axes, side: int, points: float) -> Transform:
    """Coordinates in which x = 0 is so many points from a side of the axes, and y is the row."""
    return Affine2D().translate(side, 0) + ax.get_yaxis_transform() + _offset(ax, points, 0)


def _offset(ax: Axes, across: float, up: float) -> Transform:
    return ScaledTranslation(across / 72, up / 72, ax.figure.dpi_scale_trans)


def _make_room(ax: Axes, left: float, right: float, rows: int) -> float:
    """The size of font at which the text fits where the caller's axes are."""
    width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    size = float(max(min(FONT, 0.85 * height / rows, 0.68 * width / (left + right)), 2))
    if ax.figure.figure.get_layout_engine() is None:  # so nothing else will shrink the axes
        box, share = ax.get_position(), min(size / width, 0.9 / (left + right))
        x, room = box.x0 + left * share * box.width, (1 - (left + right) * share) * box.width
        ax.set_position((x, box.y0, room, box.height))
    return size


def decimals(values: Floats, ratios: bool) -> int:
    """For rows of estimates and limits: three digits of a typical one, two of a narrow radius."""
    radii, sizes = (values[:, 2] - values[:, 1]) / 2, np.abs(values).max(axis=1)
    radii, sizes = radii[(radii > 0) & (radii < np.inf)], sizes[(sizes > 0) & (sizes < np.inf)]
    needs: list[float] = [2] * ratios
    if len(sizes):
        size = np.median(sizes)
        needs.append(2 - np.floor(np.log10(size) + 0.5 * (size < 1)))
    if len(radii):
        needs.append(1 - np.floor(np.log10(np.quantile(radii, 0.1)) + 0.3))
    return int(max(needs, default=2))


def numbers(values: Floats, places: int, ratios: bool) -> list[str]:
    """Rows of estimates and limits as text, such as 1.43 [0.96, 2.12]."""

    def show(value: float) -> str:
        own = max(places, 0)
        if ratios and 0 < value < np.inf:  # a small ratio must not read as 0
            own = max(own, int(np.ceil(-np.log10(value))))
        plain = places > -6 and own < 8 and not (ratios and value >= 1e5)
        return f"{value:{f'z.{own}f' if plain else '.3g'}}".replace("-", "\N{MINUS SIGN}")

    def row(estimate: float, lower: float, upper: float) -> str:
        limits = "" if np.isnan(lower + upper) else f" [{show(lower)}, {show(upper)}]"
        return "" if np.isnan(estimate) else show(estimate) + limits

    return [row(*cells) for cells in values.tolist()]


def estimates(
    columns: dict[str, Floats], level: str, ratios: bool, places: int | None = None
) -> list[list[str]]:
    """Columns of estimates, with the same decimals. A heading has the level if there are limits."""
    places = decimals(np.vstack(list(columns.values())), ratios) if places is None else places
    return [
        [name + f" [{level} CI]" * any(np.isfinite(own[:, 1])), *numbers(own, places, ratios)]
        for name, own in columns.items()
    ]


def cells(values: Iterable[object]) -> list[str]:
    """A column of the user's as text."""

    def show(value: object) -> str:
        if isinstance(value, pd.Timestamp) and value == value.normalize():
            return str(value.date())
        if isinstance(value, float | np.floating):
            return f"{value:.0f}" if 1e3 <= abs(float(value)) < 1e12 else f"{value:.4g}"
        return str(value)

    texts = ["" if pd.isna(value) is True else show(value) for value in values]
    return canvas.names(pd.Index(texts))
