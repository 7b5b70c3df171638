"""The summary ROC plot of a diagnostic test."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.glm.accuracy import DiagnosticAccuracy
from ebglm.plots import canvas
from ebglm.plots.canvas import FIT, GREY, MEAN_BAND


def summary_roc(
    res: DiagnosticAccuracy, *, alpha: float = 0.05, labels: int = 0, ax: Axes | None = None
) -> Figure:
    """The studies, the summary point with its regions, and the curve over the studies' range.

    Parameters
    ----------
    res : DiagnosticAccuracy
        What `diagnostic_accuracy` returns.
    alpha : float
        One minus the level of the regions.
    labels : int
        How many studies to name, from those furthest from the summary point.
    $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> scans = ebglm.datasets.load("scans").head(6)
    >>> test = ebglm.diagnostic_accuracy(
    ...     scans, tp="tp", fp="fp", fn="fn", tn="tn", cov_type="plugin"
    ... )
    >>> fig = ebglm.plots.summary_roc(test, labels=2)
    """
    canvas.require(res, "summary_roc", "region")
    tp, fp, fn, tn = (res.studies.numbers[cell] for cell in ("tp", "fp", "fn", "tn"))
    shown = (tp + fn > 0) & (tn + fp > 0)
    x, y = fp[shown] / (tn + fp)[shown], tp[shown] / (tp + fn)[shown]
    sensitivity, specificity = res.summary_frame()["estimate"].iloc[:2]
    inner, outer = (res.region(alpha, prediction=new) for new in (False, True))
    ax, level = canvas.axes(ax, 5.6, 6), canvas.percent(alpha)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    ax.plot([0, 1], [0, 1], ":", color=GREY, lw=0.8)
    canvas.bubbles(ax, x, y, (tp + fp + fn + tn)[shown], "observed", "Study (area: size)")
    ax.plot(1 - specificity, sensitivity, "D", gid="mean", label="Summary point", **FIT)
    along = np.linspace(max(x.min(), 1e-3), min(x.max(), 1 - 1e-3), 200)
    ax.plot(along, res.curve(1 - along), color="black", gid="fitted", label="Summary ROC curve")
    edge, name = (1 - inner["specificity"], inner["sensitivity"]), f"{level} confidence region"
    ax.fill(*edge, gid="mean-region", label=name, **MEAN_BAND)
    edge, name = (1 - outer["specificity"], outer["sensitivity"]), f"{level} prediction region"
    ax.plot(*edge, "--", lw=1.2, gid="new-region", label=name, **FIT)
    distance = np.hypot(1 - x - specificity, y - sensitivity)
    canvas.name_points(ax, x, y, res.studies.index[shown], distance, labels)
    return canvas.finish(ax, "1 \N{MINUS SIGN} specificity", "Sensitivity")
