"""The groups' variances, and the check of their prior."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.exceptions import check_choice
from ebglm.plots import canvas, rows, sheet
from ebglm.plots.canvas import GREY, ORANGE
from ebglm.plots.checks import draw_scores
from ebglm.variance import EBVarianceWLSResultsWrapper, ModeratedVariances

Variances = EBVarianceWLSResultsWrapper | ModeratedVariances


def variances(
    res: Variances, *, kind: str = "auto", alpha: float = 0.05, ax: Axes | None = None
) -> Figure:
    """The groups' observed variances against their moderated ones, on a logarithmic scale.

    An observed variance of zero is a triangle at the left edge.

    Parameters
    ----------
    res : results
        Of `EBVarianceWLS` or `moderate_variances`.
    kind : {"auto", "forest", "scatter"}
        A row for each group, with an interval, or a point for each group that has replicates.
        "auto" takes rows for up to 60 groups.
    $alpha $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> batches = ebglm.datasets.load("gear").groupby("batch")["diameter"]
    >>> fig = ebglm.plots.variances(ebglm.moderate_variances(batches.var(), 9))
    """
    canvas.require(res, "variances", "group_variances")
    check_choice("kind", kind, ("auto", "forest", "scatter"))
    table = res.group_variances(alpha).dropna(subset="estimate").assign(fitted=res.prior_scale)
    named, level = len(table) <= sheet.MOST_NAMED, canvas.percent(alpha)
    as_rows = kind == "forest" or (kind == "auto" and named)
    if as_rows and not named:
        table = table.sort_values("estimate", ascending=False, kind="stable")
    # Rounding can leave the variance of tied values a little above zero.
    zero = (table["observed"] <= 1e-20 * res.prior_scale).to_numpy()
    table["observed"] = table["observed"].mask(zero, 0)
    ax = _sheet(table, level).axes(ax, rows.PAIRED) if as_rows and named else canvas.axes(ax)
    table["observed"] = table["observed"].mask(zero)
    canvas.log_scale(ax.xaxis)
    prior = f"Prior scale ({res.prior_df:.3g} df)"
    if as_rows:
        legend = "Observed", f"Moderated, {level} interval", prior
        rows.draw_rows(ax, table, np.arange(1.0, len(table) + 1), named, legend)
        heights, titles = np.flatnonzero(zero) + 1.0, ("Variance", "" if named else "Rank")
    else:
        canvas.log_scale(ax.yaxis)
        shown = table.dropna(subset="observed")
        canvas.dots(ax, shown["observed"], shown["estimate"], "estimate", None)
        ends = [shown["observed"].min(), shown["observed"].max()]
        ends = np.clip(ends, table["estimate"].min() / 3, table["estimate"].max() * 3).tolist()
        ax.plot(ends, ends, color=GREY, linewidth=1, gid="identity", label="No moderation")
        ax.axhline(res.prior_scale, color=ORANGE, linestyle="--", gid="fitted", label=prior)
        heights = table["estimate"].to_numpy()[zero]
        titles = "Observed variance", "Moderated variance"
    if zero.any():
        ax.plot(
            np.full(len(heights), 0.01),
            heights,
            "<",
            color=GREY,
            gid="zero",
            transform=ax.get_yaxis_transform(),
            label="Observed 0",
        )
    return canvas.finish(ax, *titles)


def _sheet(table: pd.DataFrame, level: str) -> sheet.Sheet:
    values = table[["estimate", "lower", "upper"]].to_numpy()
    observed = np.column_stack([table["observed"], np.nan * values[:, 1:]])
    both = {"Observed": observed, "Moderated": values}
    return sheet.Sheet(sheet.labels(table.index), [], sheet.estimates(both, level, ratios=True))


def variance_scores(
    res: Variances, *, alpha: float = 0.05, labels: int = 3, ax: Axes | None = None
) -> Figure:
    """The probability plot of the inverse-gamma prior, from ``res.probability_scores``.

    Points near the line support the prior. A kink suggests two kinds of group.

    Parameters
    ----------
    res : results
        Of `EBVarianceWLS` or `moderate_variances`.
    alpha : float
        One minus the level of the band, which holds point by point and takes the prior as known.
    labels : int
        How many groups to name, from those with the largest scores.
    $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> batches = ebglm.datasets.load("gear").groupby("batch")["diameter"]
    >>> fig = ebglm.plots.variance_scores(ebglm.moderate_variances(batches.var(), 9))
    """
    canvas.require(res, "variance_scores", "probability_scores")
    scores = res.probability_scores()["score"]
    return draw_scores(ax, scores, alpha, labels, "Observed variance, as a normal score")
