"""The regression along one moderator."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.inference import Transform
from ebglm.plots import canvas
from ebglm.plots.canvas import FIT, LITERAL, MEAN_BAND
from ebglm.plots.moderator import trace

HALF_WIDTH = 0.35  # of the bands at a factor's level


def bubble(
    res: canvas.Regression,
    x: str | None = None,
    *,
    alpha: float = 0.05,
    transform: Transform = None,
    labels: int = 0,
    ax: Axes | None = None,
) -> Figure:
    """The observed values against a moderator, with the regression and its two bands.

    A bubble's area follows its weight in the fit. The inner band is for the regression, and the
    outer for a new unit's true effect (under `EBVarianceWLS`, for one row of a new group). The
    curve averages over the other moderators; the bubbles are not adjusted for them.

    Parameters
    ----------
    res : results
        Of any regression.
    x : str, optional
        A numeric or categorical column that the formula uses, such as "dose" for
        ``y ~ bs(dose, df=4)``, or a column of ``exog``. It may be left out if there is only one.
        For results from a file, name a numeric term that shares its variables with no other.
    alpha : float
        One minus the level of the bands.
    $axis_transform
    labels : int
        How many units to name, from those furthest from the regression for their weight.
    $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> aids = ebglm.datasets.load("aids")
    >>> res = ebglm.EBNormalRegression.from_formula("rate ~ ivdu", aids, se="se").fit()
    >>> fig = ebglm.plots.bubble(res, "ivdu", labels=2)
    """
    canvas.require(res, "bubble", "get_prediction")
    design = res.model.design
    along = trace(design, x)
    curve = res.get_prediction(along.exog, transform=False).summary_frame(alpha, transform)
    weight = res.row_weights
    observed = canvas.shown(design.endog, transform)
    ax = canvas.axes(ax)
    ylabel = canvas.response_axis(ax.yaxis, res.estimand, transform)
    values, grid = along.values, along.grid
    if along.levels is not None:
        # Each level gets a short flat stretch, across which its units are spread evenly.
        values = values + 1.6 * HALF_WIDTH * ((0.5 + 0.618034 * np.arange(len(values))) % 1 - 0.5)
        names = canvas.names(along.levels)
        tight = len(names) * max(map(len, names)) > 70
        ax.set_xticks(grid, names, rotation=90 * tight, fontsize="small", **LITERAL)
        grid = np.add.outer(grid, [-HALF_WIDTH, HALF_WIDTH, np.nan]).ravel()
        curve = curve.loc[curve.index.repeat(3)]
    canvas.bubbles(ax, values, observed, weight, "observed", "Observed (area: weight)")
    ax.plot(grid, curve["mean"], lw=2, gid="fitted", label="Regression", **FIT)
    level, new = canvas.percent(alpha), res.predicts
    band = grid, curve["mean_ci_lower"], curve["mean_ci_upper"]
    ax.fill_between(*band, gid="mean-band", label=f"{level} band for the regression", **MEAN_BAND)
    for side, label in (("lower", f"{level} band for a new {new}"), ("upper", None)):
        ax.plot(grid, curve[f"obs_ci_{side}"], "--", lw=1.2, gid=f"new-{side}", label=label, **FIT)
    distance = np.abs(np.asarray(res.resid)) * np.sqrt(weight)
    canvas.name_points(ax, values, observed, design.index, distance, labels)
    return canvas.finish(ax, along.name, ylabel)
