"""The forest plot, which reports the units and what they pool to."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.markers import CARETLEFT, CARETRIGHT

from ebglm.arrays import Floats
from ebglm.exceptions import check_choice
from ebglm.glm.accuracy import DiagnosticAccuracy
from ebglm.inference import Transform
from ebglm.inference.forest import SHARES, Forest, lay_out
from ebglm.inference.studies import ESTIMATE, OBSERVED
from ebglm.inference.summary import p_text
from ebglm.plots import canvas, rows, sheet
from ebglm.plots.canvas import CROWD, GREY, LITERAL, ORANGE

MOST_IN_A_REVIEW = 200  # rows that are named unasked, if they are pooled
DIAMONDS = {  # by the kind of row: the colours of the face and of the edge
    "mean": (ORANGE, ORANGE),
    "subgroup": ("white", ORANGE),
    "common": (GREY, GREY),
    "common subgroup": ("white", GREY),
}


def forest(
    res: canvas.Shrinking | DiagnosticAccuracy | pd.Series,
    *,
    alpha: float = 0.05,
    transform: Transform = None,
    show: str | None = None,
    sort: bool | None = None,
    names: bool | None = None,
    digits: int | None = None,
    reference: float | None = None,
    favours: tuple[str, str] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
    **content: Any,
) -> Figure:
    """Each unit's own estimate and its shrunken one, with their intervals, drawn and printed.

    A model with a constant alone, or a ``term``, also gets each unit's weight, a diamond for the
    mean, and lines on heterogeneity and the test of no effect.

    A unit's own interval is grey, and a very wide one ends in an arrow. Under `EBVarianceWLS` it is
    that of ``group_means()``, and under `EBPearson` there is none.

    Parameters
    ----------
    res : results
        Of any model that shrinks, or of `mantel_haenszel`. Those of `diagnostic_accuracy` get two
        plots side by side, or one for ``term="sensitivity"`` or ``"specificity"``.
    $alpha $axis_transform
    show : {"both", "observed", "shrunken"}, optional
        Which estimates of the units. The default is both, unless they have one common effect.
    sort : bool, optional
        Whether to put the largest shrunken estimate first, or under a common effect the largest
        observed one. By default, only without names.
    names : bool, optional
        Whether each unit gets a named row, with its numbers. By default up to 60 do, or 200 that
        are pooled, and True keeps up to 1,000. Past 5,000 units, that many are drawn, evenly spaced
        in rank.
    digits : int, optional
        The decimals to print.
    reference : float, optional
        Where to draw a line of no effect, on the scale shown. By default a pooled effect has one,
        if it falls among the units' intervals.
    favours : (str, str), optional
        What to write on each side of that line, which is then always drawn.
    $label $ax
    **content
        ``columns``, ``totals``, ``subgroups``, ``common``, ``term``, ``units``, ``interval`` and
        ``se``, as for ``res.forest_table``.

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> aids = ebglm.datasets.load("aids")
    >>> res = ebglm.EBNormalRegression.from_formula("rate ~ ivdu", aids, se="se").fit()
    >>> fig = ebglm.plots.forest(res, units=["Belgium", "Italy"], label="Growth rate")
    """
    canvas.require(res, "forest", "forest_table")
    check_choice("show", show, (None, "both", "observed", "shrunken"))
    if favours is not None and np.shape(favours) != (2,):
        raise ValueError(f"favours must be two texts, for the left and the right; got {favours!r}.")
    if isinstance(res, DiagnosticAccuracy) and ax is None and content.get("term") is None:
        style = {"show": show or "observed", "digits": 2 if digits is None else digits}
        content |= {"alpha": alpha, "transform": transform, "names": names, "reference": reference}
        return _paired(res, sort, **style, **content)
    found = lay_out(res, alpha=alpha, transform=transform, sort=bool(sort), **content)
    table, review, level = found.table, found.review, canvas.percent(alpha)
    own = table[table["kind"] == "unit"]
    if names is None and (found.subgroups or content.get("columns") is not None):
        names = True
    named = sheet.is_named(names, len(own), MOST_IN_A_REVIEW if review.pooled else sheet.MOST_NAMED)
    if not review.shrinks:
        table, show = table[table["kind"] != "new unit"], show or "observed"
    hidden = {"observed": ESTIMATE, "shrunken": OBSERVED}.get(show or "both", [])
    if named:
        table = _with_text_rows(table, found)
        text = _sheet(table, found.headings, hidden, level, digits, ratios=transform is np.exp)
        ax = text.axes(ax, rows.SINGLE if hidden else rows.PAIRED)
        y = np.flatnonzero(table["kind"] == "unit").astype(float) + 1
    else:
        ax, places = canvas.axes(ax, height=5.2), canvas.thinned(len(own))
        order = np.argsort(-own["estimate"].to_numpy(), kind="stable")
        table = own = own.iloc[places if sort is False else order[places]]
        y = places.astype(float) + 1
    xlabel = canvas.response_axis(ax.xaxis, review.estimand, transform, label)
    legend = "Observed", f"Shrunken, {level} interval", rows.target(own)
    if show == "observed" and review.pooled:
        legend = "Observed" + " (area: weight)" * ("share" in own), "", "Mean"
    rows.draw_rows(ax, own.drop(columns=hidden), y, named, legend)
    last = _draw_pooled(ax, table) if named else y.max()
    if reference is None and (favours is not None or "statistic" in review.measures):
        none = canvas.shown([0], transform)[0]
        is_near = own["observed_lower"].min() < none < own["observed_upper"].max()
        reference = none if is_near or favours is not None else None
    if reference is not None:
        ends = [reference, reference], [0, last + 0.5]
        ax.plot(*ends, color="black", lw=0.8, zorder=1, gid="reference", scaley=False)
        if favours is not None:
            _write_favours(ax, favours, reference)
    _trim(ax, table, reference)
    if named and hidden is not OBSERVED:
        _mark_cut_intervals(ax, own, y - rows.APART * (not hidden))
    return canvas.finish(
        ax, xlabel, "" if named else "Unit" if sort is False else "Rank", 4.5 * named
    )


def _paired(res: DiagnosticAccuracy, sort: bool | None, **options: Any) -> Figure:
    """A test's sensitivities beside its specificities, with the studies in one order."""
    table = res.forest_table(term="sensitivity", sort=bool(sort), units=options.get("units"))
    options |= {"units": table.index[:-2]} if sort else {}
    size = 12 if options["show"] != "both" else 15, 2.2 + rows.PAIRED * min(len(table), 200)
    figure, both = pyplot.subplots(1, 2, figsize=size, layout="constrained")
    for ax, term in zip(both, ("sensitivity", "specificity"), strict=True):
        options["term"] = term
        forest(res, ax=ax, **options)
        ax.set_xlim(canvas.shown([-0.02, 1.02], options["transform"]))
    return figure


def _with_text_rows(table: pd.DataFrame, found: Forest) -> pd.DataFrame:
    """Add a title above each subgroup, and the notes on heterogeneity and on the tests."""

    def text(kind: str, words: Hashable) -> pd.DataFrame:
        return pd.DataFrame({"kind": kind}, pd.Index([words], tupleize_cols=False))

    parts, start, review = [], 0, found.review
    notes = {"Heterogeneity": _spread(review.measures), "Overall effect": _test(review.measures)}
    if found.subgroups:
        ends = (np.flatnonzero(table["kind"] == "subgroup") + 1).tolist()
        for end, (name, own) in zip(ends, found.subgroups.summary_frame().iterrows(), strict=True):
            spread = _spread(own[[name for name in ("tau2", "i2") if name in review.measures]])
            spread += ", shared" * bool(spread and np.isnan(own["i2"]))
            test = f"effect: {p_text(own['pvalue'])}" * ("statistic" in review.measures)
            note = "" if np.isnan(own["estimate"]) else "; ".join(filter(None, [spread, test]))
            parts += [text("title", name), table[start:end], text("note", note)]
            start = end
    parts += [table[start:], *(text("note", f"{on}: {line}") for on, line in notes.items() if line)]
    if found.subgroups:
        parts.append(text("note", found.subgroups.describe()))
    return pd.concat([part for part in parts if len(part)]).rename_axis(table.index.name)


def _spread(measures: dict[str, float] | pd.Series) -> str:
    """Whichever of the usual measures of heterogeneity there are."""
    known = pd.Series(measures, dtype=float).dropna()
    variances = {name[5:-1]: own for name, own in known.items() if name.split("[")[0] == "tau2"}
    levels = {"": "", "tau2": " (rows)"}
    each = [f"{own:.3g}{levels.get(level, f' ({level})')}" for level, own in variances.items()]
    parts = [f"τ² = {' + '.join(each)}"] if each else []
    if "i2_lower" in known:
        parts.append(f"I² = {known['i2']:.0f}% [{known['i2_lower']:.0f}, {known['i2_upper']:.0f}]")
    elif "i2" in known:
        parts.append(f"I² = {known['i2']:.0f}%")
    if "q_pvalue" in known:
        parts.append(f"Q = {known['q']:.1f} on {known['q_df']:.0f} df, {p_text(known['q_pvalue'])}")
    if "lr_pvalue" in known:
        parts.append(f"likelihood ratio {known['lr']:.1f}, {p_text(known['lr_pvalue'])}")
    return ", ".join(parts)


def _test(measures: dict[str, float]) -> str:
    if "statistic" not in measures:
        return ""
    law = "z" if measures["df"] > 1e4 else f"t({measures['df']:.1f})"
    return f"{law} = {measures['statistic']:.2f}, {p_text(measures['pvalue'])}"


def _sheet(
    table: pd.DataFrame,
    headings: dict[Hashable, tuple[Hashable, Hashable]],
    hidden: list[str],
    level: str,
    digits: int | None,
    ratios: bool,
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
    right = sheet.estimates(values, level, ratios, digits)
    for row in np.flatnonzero(np.isin(kind, ["unit", *DIAMONDS])) + 1:
        right[0][row] = right[0][row] or "Not estimable"
    weights = ["Weight\n(common)", "Weight\n(random)"] if SHARES[0] in table else ["", "Weight"]
    right[1:1] = [
        [heading, *("" if np.isnan(share) else f"{share:.1f}%" for share in table[name])]
        for name, heading in zip(SHARES, weights, strict=True)
        if name in table
    ]
    arms, own = (sheet.cells([pair[i] for pair in headings.values()]) for i in (0, 1))
    left = [[head, *sheet.cells(table[name])] for name, head in zip(headings, own, strict=True)]
    notes = {int(row) + 1: table.index[row] for row in np.flatnonzero(kind == "note")}
    labels = ["" if row in notes else text for row, text in enumerate(sheet.labels(table.index))]
    strong = (np.flatnonzero(np.isin(kind, ["title", "mean", "common"])) + 1).tolist()
    return sheet.Sheet(labels, left, right, strong, notes, arms)


def _draw_pooled(ax: Axes, table: pd.DataFrame) -> int:
    """Draw diamonds for the means and a bar for a new unit; return the last row that is drawn."""
    last = 0
    for y, (kind, mean, lower, upper) in enumerate(table[["kind", *ESTIMATE]].to_numpy(), start=1):
        if kind in DIAMONDS:
            face, edge = DIAMONDS[kind]
            corners = [lower, mean, upper, mean], [y, y - 0.33, y, y + 0.33]
            ax.fill(*corners, facecolor=face, edgecolor=edge, lw=1.2, zorder=3, gid=kind)
        elif kind == "new unit":
            ax.plot([lower, upper], [y, y], "|-", color=ORANGE, linewidth=1.8, gid="new-unit")
        last = last if kind == "note" else y
    return last


def _write_favours(ax: Axes, favours: tuple[str, str], reference: float) -> None:
    """Beneath the axis, on each side of the line of no effect."""
    ax.xaxis.labelpad = 2 * sheet.FONT
    place: dict[str, Any] = {"xycoords": ax.get_xaxis_transform(), "textcoords": "offset points"}
    for text, way, side in zip(favours, (-1, 1), ("right", "left"), strict=True):
        written = ax.annotate(text, (reference, 0), (6 * way, -3.2 * sheet.FONT), **place)
        written.set(ha=side, fontsize=sheet.FONT, gid="favours", in_layout=False, **LITERAL)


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
