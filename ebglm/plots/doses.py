"""The pooled curve of a response against dose."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.network.doses import EBDoseResponseResults
from ebglm.plots import canvas
from ebglm.plots.canvas import FIT, MEAN_BAND


def dose_response(
    res: EBDoseResponseResults,
    *,
    reference: float | None = None,
    alpha: float = 0.05,
    label: str = "Ratio",
    ax: Axes | None = None,
) -> Figure:
    """The mean ratio against a reference dose, with its band and that of a new study's curve.

    Bubbles are the studies' ratios. Each is moved by the curve's value at its own study's reference
    dose, so that all are against one reference.

    Parameters
    ----------
    res : EBDoseResponseResults
        What ``EBDoseResponse.fit`` returns.
    reference : float, optional
        The dose at which the ratio is 1. The default is the studies' least reference dose.
    $alpha $label $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> counts = {"events": "cases", "total": "years", "measure": "rate-ratio"}
    >>> categories = ebglm.datasets.load("coffee")
    >>> model = ebglm.EBDoseResponse(categories, study="study", dose="cups", **counts)
    >>> fig = ebglm.plots.dose_response(model.fit(common=True), reference=0)
    """
    canvas.require(res, "dose_response", "test_nonlinearity")
    known = np.r_[res.doses, res.references, [] if reference is None else reference]
    grid = np.union1d(np.linspace(known.min(), known.max(), 61), known[len(res.doses) :])
    curve = res.curve(grid, alpha, np.exp, reference=reference)
    rows, level = res.regression.model, canvas.percent(alpha)
    observed = np.exp(rows.endog) * curve["estimate"].loc[res.references]
    ax = canvas.axes(ax)
    canvas.log_scale(ax.yaxis)
    ax.axhline(1, color="black", lw=0.8, zorder=1, gid="reference")
    precision = 1 / rows.variance
    canvas.bubbles(ax, res.doses, observed, precision, "observed", "Observed (area: precision)")
    ax.plot(grid, curve["estimate"], lw=2, gid="fitted", label="Mean curve", **FIT)
    band = grid, curve["lower"], curve["upper"]
    ax.fill_between(*band, gid="mean-band", label=f"{level} band", **MEAN_BAND)
    new = curve[["prediction_lower", "prediction_upper"]].to_numpy()
    ax.plot(grid, new, "--", lw=1.2, **FIT)[0].set_label(f"{level} band for a new study")
    return canvas.finish(ax, "Dose", label)
