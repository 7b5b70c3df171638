"""The Pearson prior, and how well it explains the data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.pearson import EBPearsonResults
from ebglm.plots import canvas
from ebglm.plots.canvas import BLUE, GREY, ORANGE, PALE
from ebglm.plots.mixture import draw_effects_prior

TAIL = 0.002  # the probability left undrawn beyond each end
REACH = 6  # but a heavy tail is cut this many interquartile ranges past its quartile
HEAVY = {"IV", "V", "VI", "VII"}


def prior(res: Any, *, conjugate: bool = True, ax: Axes | None = None) -> Figure:
    """The density of the fitted prior. A mass at one value is a vertical line.

    Many priors fit about equally well, so read little into the curve's finer shape.

    Parameters
    ----------
    res : results
        Of `EBPearson` or `EBNormalRegression`.
    conjugate : bool
        Whether to add the usual prior for comparison: ``res.conjugate_prior``, or the normal.
    $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> may = ebglm.datasets.load("may")
    >>> model = ebglm.EBPearson.from_formula("occurrences ~ 1", may, freq_weights="blocks")
    >>> fig = ebglm.plots.prior(model.fit("moments"))
    """
    if hasattr(res, "prior_density"):
        return draw_effects_prior(res, conjugate, ax)
    canvas.require(res, "prior", "prior_probability")
    curves = [(res.prior, "prior", f"Pearson prior, type {res.prior.type}", BLUE, "-")]
    if conjugate:
        curves.append((res.conjugate_prior, "conjugate", "Conjugate prior", ORANGE, "--"))
    ax = canvas.axes(ax)
    tops = []
    for law, gid, label, colour, dashes in curves:
        style: dict[str, Any] = {"color": colour, "linestyle": dashes, "linewidth": 2, "gid": gid}
        if law.type == "point":
            ax.axvline(law.loc, label=f"{label.split(',')[0]}: all at {law.loc:.3g}", **style)
            continue
        first, third = (law if res.prior.type == "point" else res.prior).ppf([0.25, 0.75])
        reach = REACH * (third - first) if {law.type, res.prior.type} & HEAVY else np.inf
        quantiles = np.clip(law.ppf(np.linspace(TAIL, 1 - TAIL, 101)), first - reach, third + reach)
        even = np.linspace(quantiles[0], quantiles[-1], 400)
        x = np.union1d(even, quantiles)
        density = law.pdf(x)
        x, density = x[np.isfinite(density)], density[np.isfinite(density)]
        ax.plot(x, density, label=label, **style)
        if gid == "prior":
            ax.fill_between(x, density, color=colour, alpha=0.15, linewidth=0)
        # A density that rises without bound at an end runs off the top.
        tops.append(min(density.max(), 2 * law.pdf(even[8:-8]).max()))
    ax.set_ylim(0, 1.08 * max(tops, default=1))
    if not tops:
        ax.set_yticks([])
    return canvas.finish(ax, canvas.response_axis(ax.xaxis, res.estimand, None), "Density")


def frequencies(res: EBPearsonResults, bins: Any = None, *, ax: Axes | None = None) -> Figure:
    """How often each value occurs, and how often the fitted prior and two simpler ones expect.

    Parameters
    ----------
    res : results
        Of `EBPearson`.
    bins : int or array_like, optional
        The number of bins, or their edges, with the default of ``res.fitted_frequencies``.
    $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> may = ebglm.datasets.load("may")
    >>> model = ebglm.EBPearson.from_formula("occurrences ~ 1", may, freq_weights="blocks")
    >>> fig = ebglm.plots.frequencies(model.fit("moments"))
    """
    canvas.require(res, "frequencies", "fitted_frequencies")
    table = res.fitted_frequencies(bins)
    index = table.index
    ax = canvas.axes(ax)
    if isinstance(index, pd.IntervalIndex):
        edges = np.append(index.left, index.right[-1])
        if np.isinf(edges).any():  # open bins have no width, so all get the same
            ax.set_xticks(np.arange(len(edges)), [f"{edge:g}" for edge in edges])
            edges = np.arange(len(edges))
        elif res.model.family in ("poisson", "binomial"):  # centre a bar on the counts it holds
            edges = np.floor(edges) + 0.5
    else:
        edges = np.append(index, index[-1] + 1) - 0.5
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    x = (edges[1:] + edges[:-1]) / 2
    ax.bar(x, table["observed"], 0.92 * np.diff(edges), color=PALE, label="Observed")
    for name, label, colour, marks in (
        ("constant", "One common value", GREY, "x:"),
        ("conjugate", "Conjugate prior", ORANGE, "^--"),
        ("pearson", "Pearson prior", BLUE, "o-"),
    ):
        ax.plot(
            x,
            table[name],
            marks,
            color=colour,
            markersize=5 * (len(x) <= 50),
            gid=name,
            label=label,
        )
    ax.yaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    return canvas.finish(ax, str(index.name), "Frequency")
