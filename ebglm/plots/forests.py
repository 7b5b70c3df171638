"""The forest plot, which reports the units and what they pool to."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.markers import CARETLEFT, CARETRIGHT

from ebglm.arrays import Floats
from ebglm.exceptions import check_choice
from ebglm.inference import Transform
from ebglm.inference.forest import ESTIMATE, OBSERVED, OWN_COLUMNS, read_subgroups
from ebglm.inference.summary import p_text
from ebglm.plots import canvas, rows, sheet
from ebglm.plots.canvas import CROWD, GREY, ORANGE


def forest(
    res: Any,
    *,
    alpha: float = 0.05,
    interval: str = "corrected",
    transform: Transform = None,
    show: str | None = None,
    sort: bool | None = None,
    units: Any = None,
    columns: Any = None,
    subgroups: Any = None,
    se: Any = "auto",
    names: bool | None = None,
    digits: int | None = None,
    reference: float | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each unit's own estimate and its shrunken one, with their intervals, drawn and printed.

    A model with a constant alone also gets each unit's weight, a diamond for the mean, a bar for a
    new unit's true effect, and a line on heterogeneity.

    Parameters
    ----------
    res : results
        Of any model that shrinks.
    alpha, interval, transform, units, columns, subgroups, se
        As for ``res.forest_table``. With ``np.exp`` the axis is logarithmic.
    show : {"both", "observed", "shrunken"}, optional
        Which estimates of the units. The default is both, unless they have one common effect.
    sort : bool, optional
        Whether to put the largest shrunken estimate first. By default, only without names.
    names : bool, optional
        Whether each unit gets a named row, with its numbers. By default, up to 60 do.
    digits : int, optional
        The decimals to print.
    reference : float, optional
        Where to draw a line of no effect, on the scale shown.
    label : str, optional
        What the estimates are, such as "Risk ratio".
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Figure
    """
    canvas.require(res, "forest", "shrunken")
    check_choice("show", show, (None, "both", "observed", "shrunken"))
    subgroups = read_subgroups(res, subgroups)
    scale = {"alpha": alpha, "interval": interval, "transform": transform}
    content = {"units": units, "columns": columns, "subgroups": subgroups, "se": se}
    table = res.forest_table(**scale, **content, sort=bool(sort))
    own = table[table["kind"] == "unit"]
    if names is None and (subgroups is not None or columns is not None):
        names = True
    named, level = sheet.is_named(names, len(own)), canvas.percent(alpha)
    if _is_common_effect(table):
        table, show = table[table["kind"] != "new unit"], show or "observed"
    hidden = {"observed": ESTIMATE, "shrunken": OBSERVED}.get(show or "both", [])
    if named:
        table = _with_text_rows(table, res, subgroups)
        text = _sheet(table, hidden, level, digits, ratios=transform is np.exp)
        ax = text.axes(ax, rows.SINGLE if hidden else rows.PAIRED)
        y = np.flatnonzero(table["kind"] == "unit").astype(float) + 1
    else:
        ax, places = canvas.axes(ax, height=5.2), canvas.thinned(len(own))
        order = np.argsort(-own["estimate"].to_numpy(), kind="stable")
        table = own = own.iloc[places if sort is False else order[places]]
        y = places.astype(float) + 1
    xlabel = canvas.response_axis(ax.xaxis, res, transform, label)
    legend = "Observed", f"Shrunken, {level} interval", rows.target(own)
    if show == "observed" and "share" in own:
        legend = "Observed (area: weight)", "", "Mean"
    rows.draw_rows(ax, own.drop(columns=hidden), y, named, legend)
    last = _draw_pooled(ax, table) if named else y.max()
    if reference is not None:
        ends = [reference, reference], [0, last + 0.5]
        ax.plot(*ends, color="black", lw=0.8, zorder=1, gid="reference", scaley=False)
    _trim(ax, table, reference)
    if named and hidden is not OBSERVED:
        _mark_cut_intervals(ax, own, y - 0.19 * (not hidden))
    return canvas.finish(
        ax, xlabel, "" if named else "Unit" if sort is False else "Rank", 4.5 * named
    )


def _is_common_effect(table: pd.DataFrame) -> bool:
    """Whether a new unit's interval is just the mean's."""
    last = table[-2:]
    limits = last[["lower", "upper"]].to_numpy()
    return last["kind"].iloc[-1] == "new unit" and bool(
        np.ptp(limits, axis=0).max() <= 1e-6 * np.ptp(limits)
    )


def _with_text_rows(table: pd.DataFrame, res: Any, subgroups: Any) -> pd.DataFrame:
    """Add a title above each subgroup, and the notes on heterogeneity."""

    def text(kind: str, words: Any) -> pd.DataFrame:
        return pd.DataFrame({"kind": kind}, pd.Index([words], tupleize_cols=False))

    parts, start = [], 0
    if subgroups is not None:
        ends = (np.flatnonzero(table["kind"] == "subgroup") + 1).tolist()
        for end, (name, own) in zip(ends, subgroups.summary_frame().iterrows(), strict=True):
            spread = f", I² = {own['i2']:.0f}%" * bool(own["nobs"] > 1 and own["i2"] >= 0)
            tau2 = f"τ² = {own['tau2']:.3g}{', shared' * bool(np.isnan(own['i2']))}"
            measures = f" ({tau2}{spread})" * ("new unit" in set(table["kind"]))
            total = table[end - 1 : end].set_axis([f"Subtotal{measures}"])
            parts += [text("title", name), table[start : end - 1], total, text("note", "")]
            start = end
    parts.append(table[start:])
    if "share" in table and (line := _heterogeneity(res)):
        parts.append(text("note", line))
    if subgroups is not None:
        parts.append(text("note", subgroups.describe()))
    return pd.concat([part for part in parts if len(part)]).rename_axis(table.index.name)


def _heterogeneity(res: Any) -> str:
    """Whichever of the usual measures the model has."""
    found = res.heterogeneity() if hasattr(res, "heterogeneity") else None
    known = found.dropna() if isinstance(found, pd.Series) else pd.Series({"tau2": res.tau2})
    parts = [f"τ² = {known['tau2']:.3g}"] if known.get("tau2") or "tau2_se" in known else []
    if "i2_lower" in known:
        parts.append(f"I² = {known['i2']:.0f}% [{known['i2_lower']:.0f}, {known['i2_upper']:.0f}]")
    elif "i2" in known:
        parts.append(f"I² = {known['i2']:.0f}%")
    if "q_pvalue" in known:
        parts.append(f"Q = {known['q']:.1f} on {known['q_df']:.0f} df, {p_text(known['q_pvalue'])}")
    if "lr_pvalue" in known:
        parts.append(f"likelihood ratio {known['lr']:.1f}, {p_text(known['lr_pvalue'])}")
    return f"Heterogeneity: {', '.join(parts)}" * bool(parts)


def _sheet(
    table: pd.DataFrame, hidden: list[str], level: str, digits: int | None, ratios: bool
) -> sheet.Sheet:
    """The columns of text. Pooled values stand in the first column of estimates."""
    kind = table["kind"].to_numpy()
    is_unit = (kind == "unit")[:, None]
    observed, shrunken = table[OBSERVED].to_numpy(float), table[ESTIMATE].to_numpy(float)
    values = {
        "Observed": np.where(is_unit, observed, shrunken),
        "Shrunken": np.where(is_unit, shrunken, np.nan),
    }
    if hidden:
        values = {"Estimate": values["Observed"]} if hidden is ESTIMATE else {"Shrunken": shrunken}
    places = sheet.decimals(np.vstack(list(values.values())), ratios) if digits is None else digits
    right = [
        [
            name + f" [{level} CI]" * bool(np.isfinite(own[:, 1]).any()),
            *sheet.numbers(own, places, ratios),
        ]
        for name, own in values.items()
    ]
    if "share" in table:
        shares = ["" if np.isnan(share) else f"{share:.1f}%" for share in table["share"]]
        right.insert(1, ["Weight", *shares])
    users = [name for name in table if name not in OWN_COLUMNS]
    left = [[*canvas.names(pd.Index([name])), *sheet.cells(table[name])] for name in users]
    notes = {int(row) + 1: table.index[row] for row in np.flatnonzero(kind == "note")}
    labels = sheet.labels(table.index)
    for row in np.flatnonzero((kind == "note") | (kind == "subgroup")):  # ours, so they may be long
        labels[row + 1] = "" if kind[row] == "note" else table.index[row]
    strong = (np.flatnonzero((kind == "title") | (kind == "mean")) + 1).tolist()
    spanning = (np.flatnonzero(kind != "unit") + 1).tolist()
    return sheet.Sheet(labels, left, right, strong, spanning, notes)


def _draw_pooled(ax: Axes, table: pd.DataFrame) -> int:
    """Draw diamonds for the means and a bar for a new unit; return the last row that is drawn."""
    last = 0
    for y, (kind, mean, lower, upper) in enumerate(table[["kind", *ESTIMATE]].to_numpy(), start=1):
        if kind in ("subgroup", "mean"):
            fill = ORANGE if kind == "mean" else "white"
            corners = [lower, mean, upper, mean], [y, y - 0.33, y, y + 0.33]
            ax.fill(*corners, facecolor=fill, edgecolor=ORANGE, lw=1.2, zorder=3, gid=kind)
        elif kind == "new unit":
            ax.plot([lower, upper], [y, y], "|-", color=ORANGE, linewidth=1.8, gid="new-unit")
        last = last if kind == "note" else y
    return last


def _trim(ax: Axes, table: pd.DataFrame, reference: float | None) -> None:
    """Let the widest raw intervals run off the axes, or one vague unit would squash the rest."""
    scale = ax.xaxis.get_transform()
    needed = table[["observed", "fitted", "lower", "upper"]].to_numpy(float).ravel()
    shown = scale.transform(needed if reference is None else np.append(needed, reference))
    low, high = np.min(shown := shown[np.isfinite(shown)]), np.max(shown)
    reach = (high - low) * (0.5 if len(table) <= CROWD else 0.05)
    least, most = scale.inverted().transform(np.array([low - reach, high + reach]))
    left, right = ax.get_xlim()
    if reach and (left < least or right > most):
        ax.set_xlim(max(left, least), min(right, most))


def _mark_cut_intervals(ax: Axes, own: pd.DataFrame, y: Floats) -> None:
    """End in an arrow each of the units' own intervals that runs off the axes."""
    left, right = ax.set_xlim(ax.get_xlim())
    below, above = own["observed_lower"] < left, own["observed_upper"] > right
    for cut, end, arrow in ((below, left, CARETLEFT), (above, right, CARETRIGHT)):
        if cut.any():
            ends = np.full(cut.sum(), end), y[cut.to_numpy()]
            ax.plot(*ends, ls="", marker=arrow, color=GREY, ms=5, clip_on=False, gid="cut")
