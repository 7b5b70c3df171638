"""A fit through any link, by Gauss-Newton steps of the linear fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from statsmodels.genmod.families.links import Link

from ebglm.arrays import Floats
from ebglm.core.variances.guard import Guard
from ebglm.variance.data import GroupedData
from ebglm.variance.fitting import Options, VarianceFit

MAX_STEPS = 100


def fit(data: GroupedData, options: Options, guard: Guard | None = None) -> VarianceFit:
    """Fit the model. A ``guard`` that is given is not tested again."""
    if options.link is None:
        return data.regression(options, guard).fit()
    with refusing_overflow(options.link):
        params = _start(data, options.link)
        if guard is None and not options.trusts_model:
            params = _fit_rows(data, options, Guard(share=0.0), params).params
            guard = data.regression(options, None, params).guard
        return _fit_rows(data, options, guard or Guard(), params)


@contextmanager
def refusing_overflow(link: Link) -> Iterator[None]:
    try:
        with np.errstate(over="raise", divide="raise", invalid="raise"):
            yield
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise _no_estimate(link) from error


def _fit_rows(data: GroupedData, options: Options, guard: Guard, params: Floats) -> VarianceFit:
    found: list[VarianceFit] = []

    def step_from(params: Floats) -> tuple[Floats, Floats]:
        weights = None
        if found and found[0].spread:  # a fresh start could find another fixed point at each step
            weights = 1 / found[0].spread.working(found[0].prior, guard.share)
        found[:] = [data.regression(options, guard, params, weights).fit()]
        return found[0].params, found[0].covariance.root

    params, converged = gauss_newton(data, options.link, step_from, params)
    return replace(found[0], params=params, converged=converged and found[0].converged)


def _start(data: GroupedData, link: Link) -> Floats:
    """The regression of the linked means, drawn a little toward their centre, where they exist."""
    means = data.replicates.mean[data.codes]
    means = 0.9 * means + 0.1 * np.median(means)
    with np.errstate(all="ignore"):
        linear = link(means)
        valid = np.isclose(link.inverse(linear), means, rtol=1e-6, atol=0) & np.isfinite(linear)
    if not valid.any():
        raise ValueError(f"The response lies outside the range of the {type(link).__name__} link.")
    size = np.abs(data.exog).max(axis=0)
    return np.linalg.lstsq(data.exog[valid] / size, linear[valid], rcond=None)[0] / size


def gauss_newton(
    data: GroupedData,
    link: Link,
    step_from: Callable[[Floats], tuple[Floats, Floats]],
    params: Floats,
    tolerance: float = 1e-7,
) -> tuple[Floats, bool]:
    """The coefficients, and whether they converged, from steps and their covariances' roots.

    The ``tolerance`` is on a step, in standard errors.
    """

    def misfit(params: Floats) -> float:
        with np.errstate(all="ignore"):
            linear = data.exog @ params
            slope = np.abs(link.inverse_deriv(linear))
            total = float(np.sum((data.endog - link.inverse(linear)) ** 2))
        return total if slope.min() > 0 and slope.max() < np.inf else np.nan

    if not np.isfinite(misfit(params)):
        raise _no_estimate(link)
    damping, last = 1.0, np.zeros_like(params)
    for _ in range(MAX_STEPS):
        step, root = step_from(params)
        size = step / np.linalg.norm(root, axis=1)
        if np.abs(size).max() < tolerance or (np.abs(step) <= 1e-14 * np.abs(params)).all():
            return params + step, True
        if size @ last < -0.5 * last @ last:  # it overshoots
            damping = max(damping / 2, 1 / 16)
        # The weights change with each step, so only a step that is plainly wild is cut back.
        allowed = 4 * (misfit(params) + data.replicates.squares.sum())
        shares = (damping * 0.5**n for n in range(40))
        share = next((s for s in shares if misfit(params + s * step) <= allowed), None)
        if share is None:
            raise _no_estimate(link)
        params, last = params + share * step, size
    return params, False


def _no_estimate(link: Link) -> ValueError:
    return ValueError(
        f"The {type(link).__name__} link cannot reach these means, so the coefficients have no "
        "finite estimate. Choose a link whose range holds the means."
    )
