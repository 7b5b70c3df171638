"""Many features at once: their tests, and their variances against their means."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.design import Array
from ebglm.plots import canvas
from ebglm.plots.canvas import FIT, GREY, SKY
from ebglm.variance import EBVarianceBatchResults


def volcano(
    res: EBVarianceBatchResults,
    hypothesis: Array | None = None,
    *,
    rate: float = 0.05,
    labels: int = 5,
    ax: Axes | None = None,
) -> Figure:
    """Each feature's estimate against its p-value, with the discoveries in blue.

    Parameters
    ----------
    res : results
        Of ``EBVarianceWLS.fit_many``.
    $hypothesis
    rate : float
        The false discovery rate, by Benjamini and Hochberg's rule.
    labels : int
        How many features to name, from those with the smallest p-values.
    $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import numpy as np
    >>> import ebglm
    >>> firms = ebglm.datasets.load("grunfeld")
    >>> invest = firms.pivot(index="year", columns="firm", values="invest")
    >>> res = ebglm.EBVarianceWLS.fit_many(np.log(invest), "~ year", data=invest.index.to_frame())
    >>> fig = ebglm.plots.volcano(res, "year")
    """
    canvas.require(res, "volcano", "top_table")
    table = res.t_test(hypothesis).dropna(subset="pvalue")
    x, y = table["estimate"].to_numpy(), -np.log10(np.maximum(table["pvalue"].to_numpy(), 1e-300))
    found = (table["adjusted_pvalue"] <= rate).to_numpy()
    ax = canvas.axes(ax)
    canvas.dots(ax, x[~found], y[~found], "others", "Others", hollow=True)
    name = f"False discovery rate {100 * rate:g}% ({found.sum():,})"
    canvas.dots(ax, x[found], y[found], "discoveries", name, s=10, linewidths=0)
    ax.axvline(0, color=GREY, linewidth=0.8)
    canvas.name_points(ax, x, y, table.index, y, labels)
    return canvas.finish(ax, hypothesis if isinstance(hypothesis, str) else "Estimate", "-log10 p")


def mean_variance(res: EBVarianceBatchResults, *, ax: Axes | None = None) -> Figure:
    """Each feature's own and moderated standard deviation against its mean, with the prior's.

    A covariate that was given as ``trend=`` takes the mean's place. Features with no spread are
    left out.

    Parameters
    ----------
    res : results
        Of ``EBVarianceWLS.fit_many``.
    $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import numpy as np
    >>> import ebglm
    >>> firms = ebglm.datasets.load("grunfeld")
    >>> invest = firms.pivot(index="year", columns="firm", values="invest")
    >>> fig = ebglm.plots.mean_variance(ebglm.EBVarianceWLS.fit_many(np.log(invest)))
    """
    canvas.require(res, "mean_variance", "top_table")
    spread, means = res.moderated.spread, np.asarray(res.means)
    x = means if res.covariate is None else res.covariate
    shown = np.flatnonzero(spread.squares > 0)
    shown = shown[np.argsort(x[shown])]
    own = (spread.trend * spread.squares)[shown] / spread.df[shown]
    ax = canvas.axes(ax)
    canvas.log_scale(ax.yaxis)
    canvas.dots(ax, x[shown], np.sqrt(own), "observed", "Observed", hollow=True)
    moderated = np.sqrt(res.moderated.variances[shown])
    canvas.dots(ax, x[shown], moderated, "estimate", "Moderated", facecolors=SKY, edgecolors=SKY)
    along = shown[canvas.thinned(len(shown))]
    scales, name = np.asarray(res.moderation.prior_scales), f"Prior ({res.prior_df:.3g} df)"
    ax.plot(x[along], np.sqrt(scales[along]), lw=2, gid="fitted", label=name, **FIT)
    is_mean = np.array_equal(x[shown], means[shown])
    return canvas.finish(ax, "Mean" if is_mean else "Covariate", "Residual standard deviation")
