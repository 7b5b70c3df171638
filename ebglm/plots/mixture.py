"""The prior of the normal model's true effects."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.normal import EBNormalResultsWrapper
from ebglm.plots import canvas
from ebglm.plots.canvas import BLUE, ORANGE, PALE

SHOWN = 0.002, 0.998  # the quantiles of the estimates between which the plot is drawn


def draw_effects_prior(res: EBNormalResultsWrapper, with_normal: bool, ax: Axes | None) -> Figure:
    """The prior's density over a histogram of the estimates, with its mass at zero as a line."""
    canvas.require(res, "prior", "prior_density")
    observed, shape = res.model.endog, res.prior_shape()
    low, high = np.quantile(observed, SHOWN)
    margin = 0.1 * (high - low) or np.sqrt(np.median(res.model.variance))
    grid = np.linspace(low - margin, high + margin, 401)
    density = res.prior_density(grid)
    counts, edges = np.histogram(observed, grid[:: 8 if len(observed) > 500 else 20])
    bars = counts / (len(observed) * np.diff(edges))

    ax = canvas.axes(ax)
    ax.stairs(bars, edges, fill=True, color=PALE, gid="observed", label="Estimates")
    name = "Mixture prior" if shape["share"] else "Normal prior"
    name += ", with no spread" * bool(density["prior"].isna().all())
    ax.plot(grid, density["prior"], color=BLUE, linewidth=2, gid="prior", label=name)
    if with_normal and shape["share"] and res.tau2:
        ax.plot(grid, density["normal"], "--", color=ORANGE, gid="conjugate", label="Normal prior")
    if shape["zero"] >= 0.005 and grid[0] < 0 < grid[-1]:
        label = f"Exactly zero: {shape['zero']:.0%}"
        ax.axvline(0, color=BLUE, linestyle=":", linewidth=2, gid="zero", label=label)
    # A narrow peak runs off the top.
    ax.set_ylim(
        0, 1.08 * np.clip(np.nan_to_num(density.max(axis=None)), bars.max(), 3 * bars.max())
    )
    return canvas.finish(ax, canvas.response_axis(ax.xaxis, res.estimand, None), "Density")
