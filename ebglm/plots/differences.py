"""The marginal means of an experiment, and their differences."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.design import Arm
from ebglm.inference import Transform
from ebglm.inference.marginal import MarginalMeans
from ebglm.inference.studies import ESTIMATE
from ebglm.plots import canvas, rows, sheet


def comparisons(
    means: MarginalMeans,
    control: Arm | None = None,
    *,
    alpha: float = 0.05,
    transform: Transform = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The differences between marginal means, with simultaneous limits and adjusted p-values.

    Parameters
    ----------
    means : MarginalMeans
        What ``res.marginal_means`` returns.
    control : optional
        The level to compare the others with. The default is to compare all pairs.
    alpha : float
        The chance that any interval of a family misses.
    $axis_transform $label $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> seedlings = ebglm.datasets.load("seedlings")
    >>> res = ebglm.EBVarianceWLS.from_formula("height ~ feed * soil", seedlings).fit()
    >>> fig = ebglm.plots.comparisons(res.marginal_means("soil", by="feed"))
    """
    canvas.require(means, "comparisons", "pairwise")
    scale, ratios = (alpha, transform), transform is np.exp
    table = means.pairwise(*scale) if control is None else means.against(control, *scale)
    table = table.dropna(subset="estimate")
    if table.empty:
        raise ValueError("Each of these differences needs an empty cell. Compare them with by=.")
    if len(table) > sheet.MOST_ASKED:
        raise ValueError(f"{len(table):,} differences are too many to draw. Give a control.")
    name, level = "Ratio" if ratios else "Difference", canvas.percent(alpha)
    pvalues = ["< 0.001" if p < 0.001 else f"{p:.3f}" for p in table["pvalue"]]
    columns = [*sheet.estimates({name: table[ESTIMATE].to_numpy()}, level, ratios), ["p", *pvalues]]
    ax = sheet.Sheet(sheet.labels(table.index), [], columns).axes(ax, rows.PAIRED)
    y = np.arange(1.0, len(table) + 1)
    rows.draw_against_none(ax, table, y, transform, f"Simultaneous {level} interval")
    return canvas.finish(ax, label or name, inches=6)
