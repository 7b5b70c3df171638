"""What every plot shares: axes, colours, markers, legends, and the user's text kept as text."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib import pyplot, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from ebglm.arrays import Floats, Ints
from ebglm.inference import EBResultsWrapper, Transform, make_table
from ebglm.inference.latent import LatentResults
from ebglm.inference.shrinkage import ShrinkageResults

Values: TypeAlias = Floats | pd.Series
# A regression's results reach the user in a wrapper, which labels their arrays.
Regression = LatentResults | EBResultsWrapper
Shrinking = ShrinkageResults | EBResultsWrapper

# Okabe and Ito's colours. Series also differ in marker, dashes or lightness.
BLUE, SKY, ORANGE, GREY, PALE = "#0072B2", "#9CCFEE", "#D55E00", "#707070", "#D4D4D4"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
FIT: dict[str, Any] = {"color": ORANGE, "zorder": 4}  # a line of the model's, over the units
BAND: dict[str, Any] = {"color": PALE, "alpha": 0.6, "lw": 0}
MEAN_BAND: dict[str, Any] = {"color": ORANGE, "alpha": 0.2, "lw": 0}
CROWD = 300  # past this many units, marks are small and translucent, and are saved as pixels
MOST_DRAWN = 5000  # lines, past which more would only blacken the picture
LEADER, RISES = 9, (8, 19, -3, -14, 30, -25, -36, -47, -58)  # points, from a mark to its label
LONGEST = 36  # characters in a unit's label


def require(res: object, plot: str, method: str) -> None:
    """Refuse anything but the results of one fit that offer a method, and still have their data."""
    is_batch = hasattr(res, "shrunken") and not hasattr(res, "posterior")
    if is_batch or not hasattr(res, method):
        hint = " Call its fit() first." * hasattr(res, "fit")
        raise TypeError(
            f"{plot}() takes the results of one fit that offer {method}(); got "
            f"{type(res).__name__.removesuffix('Wrapper')}.{hint}"
        )
    if hasattr(res, "model"):
        res.model.design.with_rows()


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.4) -> Axes:
    """The caller's axes as they are, or those of a new figure."""
    if ax is None:
        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def finish(ax: Axes, xlabel: str, ylabel: str = "", inches: float = 0) -> Figure:
    """Name the axes, and put the legend beneath them, where it hides neither data nor a title.

    The legend is no wider than the axes, or than ``inches``.
    """
    figure: Any = ax.figure.figure  # the whole figure, even from a subfigure
    ax.set_xlabel(xlabel, **LITERAL)
    ax.set_ylabel(ylabel, **LITERAL)
    ticks = ax.xaxis.get_tightbbox() or ax.bbox
    drop = max(ax.bbox.y0 - ticks.y0, 0) / figure.dpi
    below = ax.transAxes + ScaledTranslation(0, -drop, figure.dpi_scale_trans)
    entries = ax.get_legend_handles_labels()[1]
    room = 17 * max(ax.bbox.width / figure.dpi, inches)  # in characters
    widths = [len(entry) + 6 for entry in entries]
    columns = len(entries) if sum(widths) < room else 2 if 2 * max(widths) < room else 1
    legend = ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        frameon=False,
        ncols=columns,
        fontsize="small",
        columnspacing=1.2,
        handletextpad=0.5,
    )
    for text in legend.get_texts():
        text.set(**LITERAL)
    for handle in legend.legend_handles:
        if isinstance(handle, PathCollection):
            handle.set_sizes([30])
            handle.set_alpha(1)
    if figure.get_layout_engine() is None:  # so nothing else will keep the legend in the figure
        box, lost = ax.get_position(), -legend.get_window_extent().y0 / ax.figure.bbox.height
        if 0 < lost < box.height / 2:
            ax.set_position((box.x0, box.y0 + lost, box.width, box.height - lost))
    return figure


def thinned(count: int) -> Ints:
    """The places of at most `MOST_DRAWN` of some units, evenly spread, with the first and last."""
    return np.linspace(0, count - 1, min(count, MOST_DRAWN)).round().astype(np.intp)


def shown(values: Any, transform: Transform) -> Floats:
    """Values on the scale that is drawn."""
    return make_table({"values": values}, None, transform)["values"].to_numpy()


def percent(alpha: float) -> str:
    """The level of an interval, such as 95%."""
    return f"{100 * (1 - alpha):g}%"


def names(index: pd.Index) -> list[str]:
    """Labels on one line each. A long one loses its middle, as its end often tells it apart."""
    whole = (", ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in index)
    texts = (" ".join(text.split()) for text in whole)
    return [s if len(s) <= LONGEST else f"{s[: LONGEST - 11]}…{s[-10:]}" for s in texts]


def dots(
    ax: Axes, x: Values, y: Values, gid: str, label: str | None, hollow: bool = False, **style: Any
) -> None:
    """Filled blue markers or hollow grey ones, fainter and smaller as they grow in number."""
    count, crowded = len(x), len(x) > CROWD
    colour = BLUE if not hollow else "#909090" if crowded else GREY
    look: dict[str, Any] = {
        "s": float(np.clip(220 / np.sqrt(max(count, 1)), 5, 30)),
        "facecolors": "white" if hollow and not crowded else colour,
        "edgecolors": colour,
        "linewidths": 0 if crowded else 1,
        "alpha": 0.4 if crowded else 1,
        "zorder": 3,
    }
    ax.scatter(x, y, gid=gid, label=label, rasterized=crowded, **look | style)


def bubbles(ax: Axes, x: Values, y: Values, size: Floats, gid: str, label: str) -> None:
    """Translucent markers with areas in proportion to ``size``, down to a visible minimum."""
    relative = size / size.max() if size.any() else np.ones(len(size))
    largest = min(np.clip(2500 / len(size), 8, 200) / relative.mean(), 450)
    areas = np.maximum(relative * largest, 3 if len(size) > CROWD else 8)
    dots(ax, x, y, gid, label, s=areas, alpha=0.25 if len(size) > CROWD else 0.55)


def lines(ax: Axes, paths: Floats, gid: str, count: int, **style: Any) -> None:
    """A path (points x 2) for each of ``count`` units, or for a sample of them.

    In matplotlib 3.8, ``hlines`` and ``autolim`` upset the limits of a logarithmic axis.
    """
    drawn = LineCollection(list(paths), gid=gid, rasterized=count > CROWD, **style)
    ax.add_collection(drawn, autolim=False)
    ax.update_datalim(paths.reshape(-1, 2))


def opacity(count: int, most: float) -> float:
    """How faint so many lines must be, to show where they are dense."""
    return float(np.clip(4 / count**0.55, 0.02, most))


def name_points(
    ax: Axes, x: Values, y: Values, index: pd.Index, merit: Values, count: int, side: int = 0
) -> None:
    """Label the ``count`` points of most merit, each where it hides the least.

    Labels go to the left (``side`` -1), or else by choice toward the middle and outward in height.
    """
    if not isinstance(count, int | np.integer) or count < 0:
        raise ValueError(f"labels must be the number of points to name; got {count!r}.")
    chosen = np.argsort(-np.asarray(merit), kind="stable")[:count]
    if count:
        ax.set_ymargin(0.09)
        ax.autoscale_view()
    to_points = 72 / ax.figure.dpi
    middle = ax.transAxes.transform((0.5, 0.5)) * to_points
    places = ax.transData.transform(np.column_stack([x, y])) * to_points
    marks = places if len(places) <= CROWD else places[chosen]
    taken = np.hstack([marks - 3, marks + 3])  # boxes: left, bottom, right, top
    leader: dict[str, Any] = {"arrowstyle": "-", "lw": 0.6, "shrinkA": 0, "patchA": None}
    frame = np.array(ax.bbox.extents) * to_points
    for text, unit in zip(names(index[chosen]), chosen, strict=True):
        point, (across, up) = (np.asarray(x)[unit], np.asarray(y)[unit]), places[unit]
        inward, outward = -1 if across > middle[0] else 1, 1 if up > middle[1] else -1
        ways = [side] if side else [inward, -inward]
        offers = [(way, outward * rise) for rise in RISES for way in ways]
        boxes = np.array([_box(across, up + rise, way, len(text)) for way, rise in offers])
        overlaps = (boxes[:, None, :2] < taken[:, 2:]) & (boxes[:, None, 2:] > taken[:, :2])
        cost = overlaps.all(axis=2) @ np.where(np.arange(len(taken)) < len(marks), 1, 20)
        cost += 10 * ((boxes[:, :2] < frame[:2]) | (boxes[:, 2:] > frame[2:])).any(axis=1)
        way, rise = offers[cost.argmin()]
        taken = np.vstack([taken, boxes[cost.argmin()]])
        ax.annotate(
            text,
            point,
            (LEADER * way, rise),
            textcoords="offset points",
            arrowprops=leader | {"relpos": (way < 0, 0.5)},
            ha="left" if way > 0 else "right",
            va="center",
            fontsize="small",
            in_layout=False,
            zorder=5,
            bbox={"fc": "white", "alpha": 0.6, "lw": 0, "pad": 0.5},
            **LITERAL,
        )


def _box(across: float, up: float, way: int, letters: int) -> tuple[float, float, float, float]:
    """About where a label would stand, in points."""
    left, right = sorted([across + way * LEADER, across + way * (LEADER + 2 + 5.5 * letters)])
    return left, up - 5.5, right, up + 5.5


class _PlainLogLocator(ticker.LogLocator):
    """Round ticks on a logarithmic axis, however few decades it spans."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        decades = abs(np.log10(vmax / vmin))
        if decades < 0.6:
            return ticker.MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(vmin, vmax)
        by_span = {1.3: (1, 1.5, 2, 3, 5, 7), 2.5: (1, 2, 5), 4: (1, 3)}
        subs = next((subs for span, subs in by_span.items() if decades < span), (1,))
        return ticker.LogLocator(subs=subs, numticks=9).tick_values(vmin, vmax)


def _plain(value: float, _place: float) -> str:
    if not 1e-6 < value < 1e7:
        return f"{value:g}"
    return np.format_float_positional(value, 6, fractional=False, trim="-")


def log_scale(axis: Axis) -> None:
    """Make an axis logarithmic, with ticks that read 0.5, 1, 2."""
    ax = axis.axes
    (ax.set_xscale if axis is ax.xaxis else ax.set_yscale)("log")
    axis.set_major_locator(_PlainLogLocator())
    axis.set_major_formatter(_plain)
    axis.set_minor_locator(ticker.NullLocator())


def response_axis(axis: Axis, name: str, transform: Transform, label: str | None = None) -> str:
    """The label of the axis of an estimand, which is made logarithmic for ratios."""
    if transform is np.exp:
        log_scale(axis)
    if label is not None or transform is None:
        return name if label is None else label
    if transform is np.exp and name in ("log odds ratio", "log risk ratio"):
        return name.removeprefix("log ").capitalize()
    function = getattr(transform, "__name__", "")
    return f"{function}({name})" if function.isidentifier() else f"{name}, transformed"
