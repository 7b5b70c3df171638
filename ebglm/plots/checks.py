"""Checks of a fit: the prior, and single units."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import interpolate, special

from ebglm.exceptions import check_alpha
from ebglm.inference import critical_value
from ebglm.plots import canvas, skewness
from ebglm.plots.canvas import BAND, BLUE, FIT, GREY, ORANGE
from ebglm.variance.diagnostics import expected_scores

OPEN_END = 25.0  # how far to draw tau2 of log odds ratios when its interval has no upper limit


def likelihood(res: canvas.Regression, *, alpha: float = 0.05, ax: Axes | None = None) -> Figure:
    """The profile log-likelihood of the prior variance, with its estimate and interval.

    The interval is the profile-likelihood one; for a fit by "dl" or "pm", the Q-profile one.

    A flat curve, a maximum at 0 or two peaks all mean that tau2 is poorly known, and that plug-in
    intervals are too short.

    Parameters
    ----------
    res : results
        Of any regression.
    $alpha $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> aids = ebglm.datasets.load("aids")
    >>> res = ebglm.EBNormalRegression.from_formula("rate ~ ivdu", aids, se="se").fit()
    >>> fig = ebglm.plots.likelihood(res)
    """
    canvas.require(res, "likelihood", "profile_loglike")
    if not res.df_resid:
        raise ValueError("With no more units than coefficients, the data say nothing of tau2.")
    res.profile_loglike(res.tau2)  # which says why, if the model has no such curve
    method = "q-profile" if res.method in ("dl", "pm") else "profile"
    low, high = res.tau2_conf_int(alpha, method)
    end = high or np.nanmedian(res.unshrunken()["std_err"]) ** 2
    start, stop = max(low - 0.3 * (end - low), 0), end + 0.3 * (end - low)
    stop = min(stop if high < np.inf else max(OPEN_END, 3 * res.tau2), res.max_tau2)
    # Even steps in tau, since the curve turns fastest near 0.
    roots = np.linspace(min(start, res.tau2) ** 0.5, max(stop, res.tau2) ** 0.5, 100)
    grid = np.sort(np.append(roots**2, res.tau2))
    is_searched = hasattr(res, "structure_parameters") or len(res.random_covariance()) > 1
    if is_searched and high < np.inf:  # each point then takes a search over the other parameters
        knots = np.linspace(roots[0], roots[-1], 16)
        curve = interpolate.CubicSpline(knots, res.profile_loglike(knots**2))(np.sqrt(grid))
    else:
        curve = res.profile_loglike(grid)
    ax = canvas.axes(ax)
    ax.plot(grid, curve, color=BLUE, linewidth=2, gid="likelihood")
    ax.plot(
        res.tau2,
        curve[np.searchsorted(grid, res.tau2)],
        "o",
        color=ORANGE,
        gid="estimate",
        label=f"This fit, {res.tau2:.3g}",
    )
    name = "Q-profile" if method == "q-profile" else method
    label = f"{canvas.percent(alpha)} {name} interval, {low:.3g} to {high:.3g}"
    ax.axvspan(low, min(high, grid[-1]), gid="interval", label=label, **BAND)
    ax.locator_params(axis="x", nbins=6)
    # A plunge toward 0 would flatten the part that matters.
    depth = max(2 * critical_value(alpha) ** 2, 1.1 * (curve.max() - min(curve[-1], res.llf)))
    if np.ptp(curve) > depth:
        ax.set_ylim(curve.max() - depth, curve.max() + depth / 20)
    kind = "Restricted log-likelihood" if res.method == "reml" else "Log-likelihood"
    return canvas.finish(ax, "Prior variance τ²", kind)


def normal_scores(
    res: canvas.Regression, *, alpha: float = 0.05, labels: int = 3, ax: Axes | None = None
) -> Figure:
    """The units' standardised residuals against a normal sample's, as a check of the prior.

    Each residual is divided by ``sqrt(variance + tau2)``, and a rate's is rid of the skewness that
    the model gives it. A bend suggests a skewed prior, and stray ends outliers. Sparse counts and
    tables are far from normal even if the model is right.

    Parameters
    ----------
    res : results
        Of any regression.
    alpha : float
        One minus the level of the band, which holds point by point and takes the fit as known.
    labels : int
        How many units to name, from those with the largest scores.
    $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> aids = ebglm.datasets.load("aids")
    >>> res = ebglm.EBNormalRegression.from_formula("rate ~ ivdu", aids, se="se").fit()
    >>> fig = ebglm.plots.normal_scores(res)
    """
    canvas.require(res, "normal_scores", "deviations")
    own = res.unshrunken()
    resid, lean = own["estimate"] - own["fitted"], skewness.leaning(res, own)
    scores = skewness.normal_scores(resid, lean, own["std_err"], own["prior_sd"])
    scores = pd.Series(scores).dropna().sort_values(kind="stable")
    return draw_scores(ax, scores, alpha, labels, "Standardised residual")


def draw_scores(ax: Axes | None, scores: pd.Series, alpha: float, labels: int, name: str) -> Figure:
    """Rising scores against the normal order statistics, with each one's own limits."""
    check_alpha(alpha)
    count = len(scores)
    expected, rank = expected_scores(count), np.arange(1, count + 1)
    lower = special.ndtri(special.betaincinv(rank, count + 1 - rank, alpha / 2))
    ax = canvas.axes(ax, 5.4, 4.8)
    canvas.dots(ax, expected, scores, "scores", None, alpha=1)
    ends = expected[[0, -1]]
    ax.plot(ends, ends, "--", gid="identity", label="If the prior holds", **FIT)
    label = f"Pointwise {canvas.percent(alpha)} band"
    ax.fill_between(expected, lower, -lower[::-1], gid="band", label=label, **BAND)
    canvas.name_points(ax, expected, scores, scores.index, scores.abs(), labels)
    return canvas.finish(ax, "Expected normal score", name)


def influence(res: canvas.Regression, *, labels: int = 3, ax: Axes | None = None) -> Figure:
    """Each unit's deleted residual against its leverage, with Cook's distance as area.

    It calls ``res.get_influence``, whose time grows with the square of the number of units.

    Parameters
    ----------
    res : results
        Of any regression.
    labels : int
        How many units to name, from those with the largest Cook's distances.
    $ax

    Returns
    -------
    Figure

    Examples
    --------
    >>> import ebglm
    >>> aids = ebglm.datasets.load("aids")
    >>> res = ebglm.EBNormalRegression.from_formula("rate ~ ivdu", aids, se="se").fit()
    >>> fig = ebglm.plots.influence(res)
    """
    canvas.require(res, "influence", "get_influence")
    table = res.get_influence().summary_frame()[["hat_diag", "student_resid", "cooks_d"]]
    lost = table.isna().any(axis=1).to_numpy()
    if lost.all():
        raise ValueError("No unit can be left out: there are too few for the coefficients.")
    leverage, residual, distance = table.to_numpy()[~lost].T
    ax = canvas.axes(ax)
    label = f"Area: Cook's distance, up to {distance.max():.2g}"
    canvas.bubbles(ax, leverage, residual, distance, "units", label)
    if lost.any():
        ax.plot(
            table["hat_diag"][lost],
            np.zeros(lost.sum()),
            "x",
            color=ORANGE,
            gid="essential",
            label="Cannot be left out",
        )
    ax.axhline(0, color=GREY, linewidth=0.8)
    for limit, entry in ((-2, "Residual of ±2"), (2, None)):
        ax.axhline(limit, linestyle="--", linewidth=1, label=entry, **FIT)
    ax.update_datalim([(0, 0)])
    ax.margins(0.08)
    canvas.name_points(ax, leverage, residual, table.index[~lost], distance, labels)
    return canvas.finish(ax, "Leverage", "Studentised deleted residual")
