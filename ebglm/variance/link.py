"""The data of a model, and its fit through a link, by Gauss-Newton steps of the linear fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ebglm.arrays import Floats, Ints
from ebglm.core.variances.guard import Guard
from ebglm.variance.fitting import Options, Regression, VarianceFit
from ebglm.variance.groups import Groups, Replicates

MAX_STEPS = 100


@dataclass(frozen=True)
class Data:
    """Rows with their groups' codes or, without codes, one row for each group and its mean."""

    endog: Floats
    exog: Floats
    codes: Ints | None
    replicates: Replicates

    def groups(self, link: Any = None, params: Any = None) -> Groups:
        """The data by group. With a link, those of the linear model for a step from ``params``."""
        endog, exog = self.endog, self.exog
        if link is not None:
            linear = exog @ params
            endog, exog = endog - link.inverse(linear), exog * link.inverse_deriv(linear)[:, None]
        if self.codes is None:
            groups = Groups.of_means(self.replicates, endog, exog)
        else:
            groups = Groups.of_rows(self.replicates, endog, exog, self.codes)
        return groups if link is None else replace(groups, grain=self.plain.grain)

    @cached_property
    def plain(self) -> Groups:
        """The data by group, without any link."""
        return self.groups()

    def regression(
        self, options: Options, guard: Guard | None, params: Floats, weights: Floats | None = None
    ) -> Regression:
        """The linear model, or with a link the one for a step from ``params``."""
        if options.link is None:
            return Regression(self.groups(), options, guard)
        return Regression(self.groups(options.link, params), options, guard, weights, self.plain)


def fit(data: Data, options: Options) -> VarianceFit:
    """Fit the model."""
    if options.link is None:
        return Regression(data.groups(), options).fit()
    try:
        with np.errstate(over="raise", divide="raise", invalid="raise"):
            plain, guard, params = (
                replace(options, between=False),
                Guard(),
                _start(data, options.link),
            )
            if options.own_spread is not True and options.estimator == "iterated":
                params = _gauss_newton(data, plain, Guard(share=0.0), params).params
                guard = data.regression(options, None, params).guard
            result = _gauss_newton(data, plain, guard, params)
            if options.wants_levels(result.lack_of_fit, guard):
                levels = _gauss_newton(data, replace(options, between=True), guard, result.params)
                result = replace(levels, lack_of_fit=result.lack_of_fit)
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise _no_estimate(options.link) from error
    return replace(result, options=options)


def _start(data: Data, link: Any) -> Floats:
    """The regression of the linked means, drawn a little toward their centre, where they exist."""
    means = data.replicates.mean[slice(None) if data.codes is None else data.codes]
    means = 0.9 * means + 0.1 * np.median(means)
    with np.errstate(all="ignore"):
        linear = link(means)
        valid = np.isclose(link.inverse(linear), means, rtol=1e-6, atol=0) & np.isfinite(linear)
    if not valid.any():
        raise ValueError(f"The response lies outside the range of the {type(link).__name__} link.")
    size = np.abs(data.exog).max(axis=0)
    return np.linalg.lstsq(data.exog[valid] / size, linear[valid], rcond=None)[0] / size


def _gauss_newton(data: Data, options: Options, guard: Guard, params: Floats) -> VarianceFit:
    link = options.link

    def misfit(params: Floats) -> float:
        with np.errstate(all="ignore"):
            linear = data.exog @ params
            slope = np.abs(link.inverse_deriv(linear))
            total = float(np.sum((data.endog - link.inverse(linear)) ** 2))
        return total if slope.min() > 0 and slope.max() < np.inf else np.nan

    if not np.isfinite(misfit(params)):
        raise _no_estimate(link)
    damping, last, weights = 1.0, np.zeros_like(params), None
    for _ in range(MAX_STEPS):
        result = data.regression(options, guard, params, weights).fit()
        if result.spread:  # a fresh start could find another fixed point at each step
            weights = 1 / result.spread.working(result.prior, guard.share)
        step = result.params
        size = step / np.linalg.norm(result.covariance.root, axis=1)
        if np.abs(size).max() < 1e-7 or (np.abs(step) <= 1e-14 * np.abs(params)).all():
            return replace(result, params=params + step)
        if size @ last < -0.5 * last @ last:  # it overshoots
            damping = max(damping / 2, 1 / 16)
        # The weights change with each step, so only a step that is plainly wild is cut back.
        allowed = 4 * (misfit(params) + data.replicates.squares.sum())
        shares = (damping * 0.5**n for n in range(40))
        share = next((s for s in shares if misfit(params + s * step) <= allowed), None)
        if share is None:
            raise _no_estimate(link)
        params, last = params + share * step, size
    return replace(result, params=params, converged=False)


def _no_estimate(link: Any) -> ValueError:
    return ValueError(
        f"The {type(link).__name__} link cannot reach these means, so the coefficients have no "
        "finite estimate. Choose a link whose range holds the means."
    )
