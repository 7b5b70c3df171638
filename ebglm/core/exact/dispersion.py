"""Counts that vary within a unit more than their family allows.

A row's variance v becomes v (scale + excess v): the first suits events that come in clumps, and the
second a rate that wanders from row to row. Both are estimated by moments of Pearson residuals from
each unit's own fit, so the variation between units does not enter.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ebglm.arrays import Bools, Floats
from ebglm.core.constants import DISPERSION_LEVEL
from ebglm.core.exact.family import CountFamily
from ebglm.core.exact.grouped import GroupedRegression, pooled_params
from ebglm.core.exact.newton import Basis, maximise
from ebglm.core.exact.panels import GroupedCounts, Panel
from ebglm.core.exact.placement import posterior_mode
from ebglm.storage import stored

_MOST_EXCESS = 25.0
_WEAK_SD = 30.0  # of a prior that only keeps each unit's own fit finite


@stored("dispersion")
@dataclass(frozen=True)
class Dispersion:
    """``ratio`` is Pearson's statistic within units over its df; NaN if it was not looked at."""

    scale: float = 1.0
    excess: float = 0.0
    ratio: float = np.nan
    pvalue: float = np.nan

    @classmethod
    def given(cls, ratio: float, counts: GroupedCounts) -> "Dispersion":
        if ratio != 1 and not _can_vary(counts).any():
            raise ValueError(
                f"dispersion={ratio:g} cannot apply to single trials, whose mean fixes their "
                "variance. Add up each unit's rows, and give the totals with trials=."
            )
        return cls(scale=ratio)

    @property
    def parameters(self) -> int:
        """How many are in use."""
        return (self.scale != 1) + (self.excess != 0)

    def growth(self, family: CountFamily, size: Floats, rate: Floats) -> Floats:
        """The factor on the variance of counts of some sizes and rates."""
        others = np.maximum(size - 1 / family.most, 0)
        return np.where(others > 0, self.scale, 1) + self.excess * others * family.variance(rate)

    def of_totals(self, counts: GroupedCounts, rate: Floats) -> Floats:
        """The same for each unit's total, at its rate."""
        by_row = self.growth(counts.family, counts.size, rate[counts.codes])
        return counts.means(by_row[:, None], counts.size)[:, 0]

    def applied(self, counts: GroupedCounts) -> GroupedCounts:
        """Counts that carry no more information than these really do."""
        if not self.parameters:
            return counts
        family, scale = counts.family, np.where(_can_vary(counts), self.scale, 1)
        if family.takes_excess:
            family = replace(family, excess=self.excess)
        else:  # Williams' weights, with the variance at the overall rate
            rate = counts.events.sum(keepdims=True) / counts.size.sum()
            scale = self.growth(family, counts.size, rate)
        events, size = counts.events / scale, counts.size / scale
        return replace(counts, family=family, events=events, size=size, true_size=counts.size)

    def constant(self, counts: GroupedCounts) -> float:
        """What completes the log-likelihood of the `applied` counts.

        With any dispersion that is Nelder and Pregibon's extended quasi-likelihood.
        """
        family, events, size = counts.family, counts.events, counts.size
        constant = family.constant(events, size).sum()
        if not self.parameters:
            return float(constant)
        rate, wider = events / np.where(size > 0, size, 1), self.applied(counts)
        own = np.clip(family.finite_link(rate), -100, 100)
        lost = family.loglike(events, size, own, 0)[0]
        lost -= wider.family.loglike(wider.events, wider.size, own, 0)[0]
        growth = self.growth(family, size, rate)[family.variance(rate) > 0]
        return float(constant + lost.sum() - np.log(growth).sum() / 2)


def _can_vary(counts: GroupedCounts | Panel) -> Bools:
    """One trial has the variance that its mean gives it."""
    return counts.size > 1 / counts.family.most


class _Residuals(NamedTuple):
    """For each row, a square whose mean is ``df`` (1 + (scale - 1) ``sees`` + excess ``grows``)."""

    square: Floats
    df: Floats
    sees: Floats
    grows: Floats


def _residuals(panel: Panel, eta: Floats, random: Floats) -> _Residuals:
    family, size = panel.family, panel.size
    loadings = _WEAK_SD * random[panel.rows].swapaxes(1, 2)[:, None]
    u, precision = posterior_mode(panel, eta[panel.rows][:, None], loadings)
    own = eta[panel.rows] + (u * loadings).sum(axis=2)[:, 0]
    rate = family.mean(own)
    variance = size * family.variance(rate) + 1e-100
    information = family.information(size, own)
    leverage = information * (np.linalg.solve(precision, loadings) * loadings).sum(axis=2)[:, 0]
    df, resid = np.maximum(1 - leverage, 0), panel.events - size * rate
    # Farrington's term takes out the part of the square that only reflects a small count's skew.
    square = resid**2 - df * (1 - 2 * rate / family.most) * resid
    square /= np.maximum(variance, 1e-3 * np.abs(resid))  # or one wild row could be 1e100
    # Given their total, trials are drawn without replacement; and one event shows no clumping.
    per_trial = 1 / (family.most * np.where(size > 0, size, 1))
    square *= 1 - leverage * per_trial
    sees = np.maximum(1 - leverage / variance, 0)
    kept = _can_vary(panel) & (sees * df > 0.01)
    found = square, df, sees, sees * variance * (1 - per_trial)
    return _Residuals(*(values[kept] for values in found))


def _within_fit(counts: GroupedCounts, exog: Floats, random: Floats) -> Floats:
    """The regression at each row, were each unit to have fixed effects."""
    basis = Basis.of(exog * (counts.size > 0)[:, None]).columns
    regression = GroupedRegression(counts, basis, random, nodes=1)
    factor = _WEAK_SD * np.eye(random.shape[1])[None]
    start = pooled_params(counts, basis)
    top = maximise(
        lambda at, _: regression.in_coefficients(at, factor), start, basis, np.ones(1), 0.01
    )
    return basis @ top.params[0] + counts.offset


def find_dispersion(
    counts: GroupedCounts, exog: Floats, random: Floats, forced: bool
) -> Dispersion:
    """Estimate the dispersion. Unless it is ``forced``, it fades as the evidence for it does."""
    if not (counts.total(_can_vary(counts)) > 1).any():
        return Dispersion()
    lost_df = max(len(counts.within(exog)) - len(counts.within(random)), 0)
    random = Basis.of(random).columns * np.sqrt(len(random))
    eta = _within_fit(counts, exog, random)
    parts = [_residuals(panel, eta, random) for panel in counts.panels]
    square, df, sees, grows = np.concatenate(parts, axis=1)
    if df @ sees - lost_df < 0.5:
        return Dispersion()
    leverage, df = 1 - df.mean(), df * (1 - lost_df / df.sum())
    ratio = 1 + sees @ (square - df) / (sees**2 @ df)
    pvalue = min(1.0, 1.5 * min(_pvalue(square, df, weights) for weights in (sees, grows)))
    columns, fitted = np.column_stack([sees, grows]), np.ones(len(df))
    for _ in range(6):
        weights = np.sqrt(df) / fitted
        found = optimize.nnls(columns * weights[:, None], (square / df - 1) * weights)[0]
        fitted = np.sqrt(fitted * (1 + columns @ found))
    kept = 1.0 if forced else share_allowed(pvalue)
    # Both allow for their own error as Student's t would. A wandering rate also moves its unit's
    # own fit, which hides some of it.
    widening = (special.stdtrit(max(df @ sees, 2), 0.975) / special.ndtri(0.975)) ** 2
    scale = min(1 + found[0], max(counts.events.max(), 1))  # no clump exceeds the largest count
    excess = min(found[1] / (1 - min(found[1] * leverage, 0.5)), _MOST_EXCESS)
    scale, excess = 1 + kept * (widening * scale - 1), kept * widening * excess
    return Dispersion(float(scale), float(excess), float(ratio), pvalue)


def share_allowed(pvalue: float) -> float:
    """How much of the counts' excess variance is allowed for, by the p-value of having none."""
    return max(1 - pvalue / (2 * DISPERSION_LEVEL), 0)


def _pvalue(square: Floats, df: Floats, weights: Floats) -> float:
    """Of a weighted sum of the squares, by Satterthwaite's approximation."""
    scale = float(weights**2 @ df) / float(weights @ df)
    return float(special.chdtrc(weights @ df / scale, max(float(weights @ square), 0) / scale))
