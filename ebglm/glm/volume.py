"""A level that goes with a unit's size, as it does for batters and for hospitals.

The log of each unit's size becomes one more covariate, made orthogonal to the others. The units'
prior is a blend of the fits with and without it. The formula's coefficients are left alone.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.constants import DOUBTED_SHARE, STOPPING_ELASTICITY, TREND_PENALTY
from ebglm.core.exact.hidden_covariate import HiddenCovariateUnits
from ebglm.core.exact.profile import ExactFit
from ebglm.core.exact.separation import runaway_direction
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.core.exact.units import Priors, Split
from ebglm.core.mixture import Mixture
from ebglm.glm.data import CountData
from ebglm.storage import stored

_Value = TypeVar("_Value", float, Floats)


@stored("size-column")
@dataclass(frozen=True)
class SizeColumn:
    """A unit's log size, held within the fitted ``ends``, less its regression and over a scale."""

    ends: Floats
    projection: Floats
    scale: float

    def after(self, exog: Floats, sizes: Floats) -> Floats:
        """Some rows with this column last, given their units' sizes. It is 0 without a size."""
        column = (np.log(np.clip(sizes, *self.ends)) - exog @ self.projection) / self.scale
        return np.column_stack([exog, column * (sizes > 0)])

    def added_to(self, data: CountData) -> CountData:
        exog = self.after(data.design.exog, data.totals[1][data.plain.codes])
        return CountData(replace(data.design, exog=exog), data.family, data.dispersion)


@stored("size-trend")
@dataclass(frozen=True)
class SizeTrend:
    """The blended prior, whose last coefficient is that of the ``column``.

    Attributes
    ----------
    slope : on the log size, in the fit that has it.
    share : that fit's in ``params`` and ``tau2``, which are the prior for the units' estimates.
    beliefs : the nodes of both fits, for their limits.
    """

    column: SizeColumn
    slope: float
    share: float
    params: Floats
    tau2: float
    beliefs: Mixture

    def describe(self, size_name: str) -> str:
        return (
            f"Units with more {size_name} have {'higher' if self.slope > 0 else 'lower'} rates, by "
            f"{self.slope * np.log(2):.2g} on the link's scale for twice as much. Their limits "
            f"allow for that, and their estimates for {self.share:.0%} of it; the coefficients do "
            f"not. If no event ends a subject's {size_name}, the log of the total can be a term."
        )


class SizedUnits(HiddenCovariateUnits):
    """Units whose last covariate is their size's column. With no size, it is as a new unit's."""

    @cached_property
    def _unseen(self) -> Floats:
        """What an unknown column, of variance 1, adds to each unit's prior variance (k x T)."""
        nodes = self._mixture
        squares = nodes.params[0, :, -1] ** 2 + np.sum(nodes.root[0, :, -1] ** 2, axis=1)
        return np.outer(~self.likelihood.informative, squares)

    @cached_property
    def _priors(self) -> Priors:
        priors = super()._priors
        return priors._replace(error=priors.error + self._unseen)

    def with_beliefs(self, beliefs: Mixture) -> "SizedUnits":
        """They replace those of the fit without the size, whose slope has no error."""
        nodes = self.beliefs()
        weights = nodes.weights * nodes.root[..., -1, :].any(axis=-1)
        share = weights.sum()
        blend = _blend(beliefs, replace(nodes, weights=weights / share), share)
        return replace(self, tau2=self.tau2 - float(self.params[-1]) ** 2, beliefs=lambda: blend)

    def _split(self, part: slice) -> Split:
        split = super()._split(part)
        return split._replace(left=split.left + self._unseen[part])


def find_size_trend(
    data: CountData, fitted: ExactFit, beliefs: Mixture, method: str
) -> SizeTrend | None:
    """From the fit without the size. The share starts from 0 at a score of 1.7."""
    sizes, weights, params = data.totals[1], fitted.weights[:, 0], fitted.params[0, 0]
    ends = np.array([sizes[sizes > 0].min(), sizes.max()])
    logs = np.log(np.clip(sizes, *ends))
    along = (weights * logs) @ data.units(params)[1] @ fitted.root[0, 0]
    information = weights @ logs**2 - along @ along
    square = (fitted.pull[:, 0] @ logs) ** 2
    if information <= 1e-7 * weights @ (1 + logs**2) or square <= TREND_PENALTY * information:
        return None
    share = 1 - (TREND_PENALTY * information / square) ** 2

    column = SizeColumn(ends, fitted.root[0, 0] @ along, float(information / weights.sum()) ** 0.5)
    sized = column.added_to(data)
    analysis, rows = ExactAnalysis(sized.profile()), sized.plain
    runs_off = runaway_direction(sized.design.exog, *data.family.falls(rows.events, rows.size))
    if analysis.exact.df_resid < 3 or runs_off is not None:
        return None
    found = analysis.fit(method)
    slope = float(found.params[0, 0, -1]) / column.scale
    trust = _trust(data, slope)
    nodes = analysis.mixture("units", 30 * sized.design.exog.size)
    return SizeTrend(
        column,
        slope,
        share * trust,
        _between(np.append(params, 0), found.params[0, 0], share * trust),
        _between(fitted.tau2, found.tau2, share * trust).item(),
        _blend(beliefs, nodes, share * _between(DOUBTED_SHARE, 1.0, trust)),
    )


def _trust(data: CountData, slope: float) -> float:
    """1, falling to 0 as the rate of events, or of non-events, falls steeply with the size.

    That is what happens, with no trend in the true rates, if an event ends a subject's exposure.
    The counts cannot tell the two apart, so the estimates then stay and only the limits grow.
    """
    family, rate = data.family, np.divide(*np.sum(data.totals, axis=1, keepdims=True))
    change = slope * family.mean_slope(family.finite_link(rate))
    fall = np.maximum(-change / rate, change / (family.most - rate)).item()
    return max(1 - (fall / STOPPING_ELASTICITY) ** 2, 0.0)


def _between(without: _Value, within: _Value, share: float) -> _Value:
    return (1 - share) * without + share * within


def _blend(plain: Mixture, sized: Mixture, share: float) -> Mixture:
    """The nodes of both fits. In the first, the size has a coefficient of exactly 0."""
    params = np.pad(plain.params, [(0, 0), (0, 0), (0, 1)])
    root = np.pad(plain.root, [(0, 0), (0, 0), (0, 1), (0, 1)])
    return Mixture(
        np.hstack([plain.tau2, sized.tau2]),
        np.hstack([(1 - share) * plain.weights, share * sized.weights]),
        np.hstack([params, sized.params]),
        np.hstack([root, sized.root]),
    )
