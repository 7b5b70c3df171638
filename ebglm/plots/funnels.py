"""The funnel plot: of a review's studies, or of a league table's units."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebglm.arrays import Bools, Floats
from ebglm.design import Column, to_numbers
from ebglm.design.checks import refuse
from ebglm.inference import Transform, critical_value, make_table
from ebglm.normal.small_studies import TrimAndFill
from ebglm.plots import canvas, skewness
from ebglm.plots.canvas import GREY, ORANGE

CONTOURS = {  # the shade inside each two-sided p, from the widest
    0.01: ("#DCDCDC", "0.01 < p < 0.05"),
    0.05: ("#B4B4B4", "0.05 < p < 0.1"),
    0.1: ("white", "p > 0.1"),
}
MOST_OUTSIDE = 25  # units that are named unasked


def funnel(
    res: Any,
    *,
    alpha: float | Sequence[float] | None = None,
    transform: Transform = None,
    volume: Column | None = None,
    ratios: bool = False,
    contours: bool = False,
    filled: TrimAndFill | None = None,
    labels: int | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each unit's estimate against its standard error or its volume; with moderators, its residual.

    The shaded funnel is where sampling error alone would put the units. The dashed one adds
    ``tau2``. For `EBGLM` both are skewed, as rates are.

    Parameters
    ----------
    res : results
        Of any model that shrinks.
    alpha : float or list of float, optional
        The share of units expected outside each funnel: 0.05, and with ``volume`` also 0.002.
    transform : callable, optional
        A monotone function of the estimates. With ``np.exp`` their axis is logarithmic. `EBGLM`'s
        are rates, which may change their units; for its ratios see `league`.
    volume : str or Series, optional
        Each unit's number of cases, for the horizontal axis. The funnels are then for a unit whose
        cases vary as is typical. Units are marked as outside by their own standard errors, and
        counts only if their exact limits agree.
    ratios : bool
        For `EBGLM`, whether to show each unit's observed count over its expected one, about 1. The
        default ``volume`` is then the expected count.
    contours : bool
        Whether to shade instead where an estimate's two-sided p-value passes 0.1, 0.05 and 0.01.
    filled : TrimAndFill, optional
        What ``res.trim_and_fill`` returns, to add its studies and its mean.
    labels : int, optional
        How many units to name, from those furthest out. With ``volume`` the default is those
        outside the widest shaded funnel, up to 25.
    $label $ax

    Returns
    -------
    Figure

    References
    ----------
    Peters, Sutton, Jones, Abrams and Rushton (2008), Journal of Clinical Epidemiology 61, 991-996.

    Spiegelhalter (2005), Statistics in Medicine 24, 1185-1202.

    Examples
    --------
    >>> import ebglm
    >>> aids = ebglm.datasets.load("aids")
    >>> res = ebglm.EBNormalRegression.from_formula("rate ~ ivdu", aids, se="se").fit()
    >>> fig = ebglm.plots.funnel(res, labels=2)
    """
    canvas.require(res, "funnel", "shrunken")
    if ratios:
        expected = res.standardized_ratios()["expected"].rename("Expected count")
        volume = expected if volume is None else volume
    moderated, by_volume = bool(getattr(res, "df_model", 0)) and not ratios, volume is not None
    if (contours or filled is not None) and (moderated or by_volume):
        raise ValueError("contours= and filled= are for a model without moderators, and no volume.")
    if transform is not None and getattr(res, "rate_range", None):
        _check_transform_of_rates(transform, moderated)
    alphas = np.sort(np.atleast_1d([0.05, 0.002][: 1 + by_volume] if alpha is None else alpha))
    critical = [critical_value(each) for each in alphas]
    own = res.unshrunken(alphas[0])
    lean = (skewness.leaning(res, own) * own["fitted"] ** ratios).to_numpy()
    if ratios:
        own, label = own.div(own["fitted"], axis=0), label or "Observed over expected"
    resid, se = (own["estimate"] - own["fitted"]).to_numpy(), own["std_err"].to_numpy()
    centre, tau = 0.0 if moderated else own["fitted"].iloc[0], own["prior_sd"].median()
    if by_volume:
        cases = res.by_unit(volume)
        place, grid, errors = _by_volume(cases, se)
        other = str(cases.name).replace("values", "Volume")
    else:
        (place, grid, errors), other = _by_error(se), "Standard error"

    shown = partial(canvas.shown, transform=transform)

    def about(middle: float, z: float, tau: float = 0.0) -> Floats:
        skew, spread = skewness.skew(np.median(lean), errors, tau), np.hypot(errors, tau)
        lower, upper = (middle + spread * skewness.quantile(end, skew) for end in (-z, z))
        return make_table({"lower": lower, "upper": upper}, None, transform).to_numpy().T

    def turned(values: Any, places: Any) -> tuple[Any, Any]:
        return (places, values) if by_volume else (values, places)

    ax = canvas.axes(ax, 7.2 if by_volume else 6.4, 4.8)
    name = canvas.response_axis(ax.yaxis if by_volume else ax.xaxis, res.estimand, transform)
    points = turned(shown(resid + centre), place)
    canvas.dots(ax, *points, "observed", None if filled is None else "Observed")
    ax.plot(*turned(shown(centre + 0 * grid), grid), color=GREY, linewidth=1, gid="centre")
    fill = partial(ax.fill_between if by_volume else ax.fill_betweenx, grid, zorder=0.5)
    for pvalue, (colour, entry) in CONTOURS.items() if contours else ():
        edges = about(0.0, critical_value(pvalue))
        fill(*edges, label=entry, facecolor=colour, edgecolor=GREY, lw=0.4, gid=f"p {pvalue:g}")
    for rank, (each, z) in enumerate(() if contours else zip(alphas, critical, strict=True)):
        level, inner = canvas.percent(each), rank == len(alphas) - 1
        gid, colour, dashes = ("", "#D9D9D9", "--") if inner else (f"-{level}", "#EFEFEF", ":")
        entry = f"{level} limits: sampling error"
        fill(*about(centre, z), label=entry, color=colour, lw=0, gid=f"sampling{gid}")
        line: dict[str, Any] = {"color": ORANGE, "ls": dashes, "lw": 1.2, "zorder": 2.5}
        lower, upper = about(centre, z, tau)
        ax.plot(*turned(lower, grid), gid=f"lower{gid}", label=f"{level} limits with τ²", **line)
        ax.plot(*turned(upper, grid), gid=f"upper{gid}", **line)
    if filled is not None:
        images, mean = filled.filled, shown(np.full(2, filled.params.iloc[0]))
        canvas.dots(ax, shown(images["estimate"]), images["se"], "filled", "Filled in", hollow=True)
        ax.plot(mean, grid[[0, -1]], "-.", color=ORANGE, gid="adjusted", label="Mean with them")
    distance = np.nan_to_num(
        np.abs(skewness.normal_scores(resid, lean, se, 0 if by_volume else tau))
    )
    if by_volume:
        outside = (distance > critical[0]) & ~_is_cleared(own)
        distance = distance + outside * distance.max()  # so that those are named first
        entry = f"Outside its {canvas.percent(alphas[0])} limits"
        marks: dict[str, Any] = {"facecolors": ORANGE, "edgecolors": ORANGE, "marker": "D"}
        canvas.dots(ax, place[outside], points[1][outside], "outside", entry, **marks)
        labels = min(int(outside.sum()), MOST_OUTSIDE) if labels is None else labels
        # The funnel flares without end at low volumes, and would squash the units.
        reach = 1.2 * max(np.nanmax(np.abs(resid)), critical[0] * np.hypot(errors[-1], tau))
        ends = np.array([centre - reach, centre + reach])
        if _is_lopsided(own).any() and not moderated:  # a rate has bounds, as its own limits do
            ends = np.clip(ends, own["lower"].min() - reach / 30, own["upper"].max() + reach / 30)
        ax.set(xlim=(0, grid[-1]), ylim=np.sort(shown(ends)))
    else:
        ax.set_ylim(grid[-1], 0)
    canvas.name_points(ax, *points, own.index, distance, 0 if labels is None else labels)
    return canvas.finish(
        ax, *turned(label or (f"Residual of {name}" if moderated else name), other)
    )


def _check_transform_of_rates(transform: Callable[[Floats], Floats], moderated: bool) -> None:
    """Rates are not on the link's scale, and their residuals can only change their units."""
    if transform is np.exp or (moderated and not np.isclose(transform(np.zeros(1)), 0).all()):
        raise ValueError(
            "This funnel shows rates or their differences, not the link's scale. Leave out "
            "transform=, or for ratios use plots.league(res, transform=np.exp)."
        )


def _is_lopsided(own: pd.DataFrame) -> Bools:
    """Which units' own limits are not symmetric, as the exact ones of a count are not."""
    below, above = own["estimate"] - own["lower"], own["upper"] - own["estimate"]
    return (np.abs(above - below) > 1e-6 * (above + below)).to_numpy()


def _is_cleared(own: pd.DataFrame) -> Bools:
    """Which units only look far out because few events are not normal."""
    return _is_lopsided(own) & own["fitted"].between(own["lower"], own["upper"]).to_numpy()


def _by_error(se: Floats) -> tuple[Floats, Floats, Floats]:
    """Where the units lie along the funnel, a grid along it, and the standard error there."""
    grid = np.linspace(0, 1.05 * np.nanmax(se), 101)
    return se, grid, grid


def _by_volume(given: pd.Series, se: Floats) -> tuple[Floats, Floats, Floats]:
    cases = to_numbers(given, given.name, given.index)
    wrong = ~((cases >= 0) & (cases < np.inf)) | (not cases.any())
    refuse(wrong, given.index, "volume is missing, negative or all zero", "Correct it.")
    some = cases > 0
    grid = np.geomspace(0.9 * cases[some].min(), 1.05 * cases.max(), 101)
    return cases, grid, np.sqrt(np.nanmedian(se[some] ** 2 * cases[some]) / grid)
