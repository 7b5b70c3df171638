"""Rows with a random intercept for each unit, and covariates that vary within the units."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebglm.arrays import Bools, Floats, Ints, blocks
from ebglm.core.exact.family import CountFamily, CountUnits, RateLikelihood
from ebglm.core.exact.grouped import GroupedRegression, pooled_params
from ebglm.core.exact.likelihood import by_unit
from ebglm.core.exact.newton import Maximum
from ebglm.core.exact.panels import GroupedCounts, across
from ebglm.core.exact.profile import ExactProfile
from ebglm.core.exact.tabulated import KNOTS, PIECES, Tabulated, piece_of, quintics

_MOST_KEPT = 2**15  # units whose tables are kept, at 3.6 kB each


class InterceptProfile(ExactProfile):
    """``units`` and ``exog`` are each unit's totals and mean covariates, which set scales alone.

    The slope of its restricted likelihood is NaN, so it serves only through a `Survey`.
    """

    def __init__(self, counts: GroupedCounts, exog: Floats) -> None:
        self.counts, self.row_exog = counts, exog
        plain = replace(counts.family, excess=0.0)
        totals = CountUnits.of(plain, counts.total(counts.events), counts.total(counts.size))
        super().__init__(totals, counts.means(exog, counts.size))
        between = len(exog.T) - len(counts.within(exog))
        self.df_resid = np.array([totals.informative.sum() - between])

    @property
    def _design(self) -> Floats:
        return self.row_exog * (self.counts.size > 0)[:, None]

    @cached_property
    def _regression(self) -> GroupedRegression:
        return GroupedRegression(self.counts, self.basis.columns, np.ones((len(self.row_exog), 1)))

    def _first_start(self, tau2: Floats) -> Floats:
        if 0 not in self._known:
            self._known[0] = pooled_params(self.counts, self.basis.columns)[0]
        return np.tile(self._known[0], (len(tau2), 1))

    def _evaluate(self, params: Floats, tau2: Floats) -> tuple[Floats, ...]:
        """Derivatives in tau2 come from those in tau, so 0 is reached from just above it."""
        floor = np.maximum(tau2, 1e-4 * self.unit)
        sd, excess = np.sqrt(floor), floor - tau2
        found = self._regression.derivatives(params, sd[:, None, None])
        score, cross = found.score[:, 0, 0], found.cross[:, 0] / (2 * sd[:, None])
        bend = (found.bend[:, 0, 0] - 2 * score) / (4 * floor)
        return (
            found.loglike - excess * score,
            found.gradient - excess[:, None] * cross,
            found.information,
            score - excess * bend,
            cross,
            bend,
            found.pull[..., 0],
            np.minimum(found.curvature[..., 0, 0], 0),
        )

    def _slopes(self, top: Maximum) -> tuple[Floats, ...]:
        score, cross, bend, pull, curvature = top.extras
        drift = np.einsum("mpq,mq->mp", top.inverse, cross)
        score, bend = score + (cross * top.step).sum(axis=1), bend + (cross * drift).sum(axis=1)
        return np.array([score, np.nan * score]), bend, drift, pull, curvature

    def units_at(self, params: Floats) -> tuple["InterceptUnits", Floats]:
        return intercept_units(self.counts, self.row_exog, params)


@dataclass(frozen=True)
class TabulatedRates(Tabulated, RateLikelihood):
    """``links`` (k x knots) is the link of each unit's overall rate, with parabolas in between.

    The knots of each unit are scaled by its ``edge``, which ``scale`` keeps.
    """

    links: Floats
    scale: Floats
    eta: Floats
    family: CountFamily

    def take(self, units: Ints | slice) -> "TabulatedRates":
        by_row = {name: values[units] for name, values in vars(self).items() if name != "family"}
        return replace(self, **by_row)

    def loglike(self, x: Floats, derivatives: int = 1) -> list[Floats]:
        scale = by_unit(self.scale, x)
        value, *slopes = super().loglike(x / scale, derivatives)
        return [value, *(slope / scale**order for order, slope in enumerate(slopes, 1))]

    def peak(self, mean: Floats, tau2: Floats) -> tuple[Floats, Floats, Floats]:
        scale = by_unit(self.scale, mean)
        mode, height, precision = super().peak(mean / scale, tau2 / scale**2)
        return mode * scale, height, precision / scale**2

    def linked_rate(self, x: Floats) -> Floats:
        x = x / by_unit(self.scale, x)
        middle = np.clip(piece_of(x), 1, len(KNOTS) - 2)
        (a, b, c), units = (KNOTS[middle + i] for i in (-1, 0, 1)), by_unit(np.arange(len(x)), x)
        first, second, third = (self.links[units, middle + i] for i in (-1, 0, 1))
        slope = (second - first) / (b - a)
        bend = ((third - second) / (c - b) - slope) / (c - a)
        # Where the rate has rounded to a limit the bend is false, and must not turn the curve.
        bend = np.clip(bend, -slope / (b - a), slope / (b - a)) * ((a <= x) & (x <= b))
        return first + (x - a) * (slope + bend * (x - b))

    def locate(self, linked_rate: Floats) -> Floats:
        right = np.clip(np.sum(self.links < linked_rate[:, None], axis=1), 1, len(KNOTS) - 1)
        first, last = (self.links[np.arange(len(right)), knot] for knot in (right - 1, right))
        run = self.scale * np.diff(KNOTS)[right - 1] / np.maximum(last - first, 1e-100)
        x = self.scale * KNOTS[right - 1] + run * (linked_rate - first)
        return np.clip(x + run * (linked_rate - self.linked_rate(x)), -1e6, 1e6)


@dataclass(frozen=True)
class InterceptUnits(RateLikelihood):
    """The likelihood of each unit's intercept, with the regression within it as an offset.

    It is tabulated on demand, so that the units' posteriors cost nothing more for each row.
    """

    centre: Floats
    variance: Floats
    falls_left: Bools
    falls_right: Bools
    eta: Floats
    family: CountFamily
    counts: GroupedCounts  # whose offsets give eta at the centres

    @property
    def skew(self) -> Floats:
        """An excess caps the information. The plain slope could outrun the likelihood's tail."""
        if not self.family.excess:
            return super().skew
        plain = replace(self.counts, family=replace(self.family, excess=0.0))
        kept, whole = (each.total(each.information(each.offset)) for each in (self.counts, plain))
        return super().skew * kept / (whole + 1e-300)

    def take(self, units: Ints | slice) -> TabulatedRates:
        chosen = np.arange(self.counts.k)[units]
        is_kept = self.counts.k <= _MOST_KEPT and isinstance(units, slice)
        return self._whole.take(units) if is_kept else self._tabulate(chosen)

    @cached_property
    def _whole(self) -> TabulatedRates:
        return self._tabulate(np.arange(self.counts.k))

    def _tabulate(self, chosen: Ints) -> TabulatedRates:
        pieces, links = np.empty((len(chosen), 6, PIECES)), np.empty((len(chosen), len(KNOTS)))
        for panel in self.counts.panels_of(chosen):
            terms = np.empty((3, len(panel.units), len(KNOTS)))
            for part in blocks(len(KNOTS), panel.rows.size, cells=2**17):
                eta = across(panel.offset[:, None], panel.edge[:, None, None] * KNOTS[part])
                ones = np.ones(eta.shape[-1])
                terms[..., part] = [values[:, 0] @ ones for values in panel.loglike(eta, 2)]
                links[panel.units, part] = panel.linked_rate(eta)[:, 0]
            pieces[panel.units] = quintics(*terms * panel.edge[:, None] ** np.c_[0:3][..., None])
        rough = self.centre[chosen], self.variance[chosen]
        falls = self.falls_left[chosen], self.falls_right[chosen]
        eta = self.eta[chosen]
        return TabulatedRates(
            *rough, *falls, pieces, links, self.family.edge(eta), eta, self.family
        )

    def loglike(self, x: Floats, derivatives: int = 1) -> list[Floats]:
        return self._whole.loglike(x, derivatives)

    def linked_rate(self, x: Floats) -> Floats:
        return self._whole.linked_rate(x)

    def locate(self, linked_rate: Floats) -> Floats:
        return self._whole.locate(linked_rate)


def intercept_units(
    counts: GroupedCounts, exog: Floats, params: Floats
) -> tuple[InterceptUnits, Floats]:
    """Each unit's effect, and its design: the rows' mean, weighted by their information.

    The unit's likelihood for that effect does not, to first order, depend on the coefficients.
    """
    family, eta = counts.family, exog @ params + counts.offset
    shift, level, variance = np.empty((3, counts.k))
    for panel in counts.panels:
        shift[panel.units] = panel.centre(eta[panel.rows][:, None], 3)[:, 0]
        level[panel.units], variance[panel.units] = panel.rough
    centred = replace(counts, offset=eta + shift[counts.codes])
    design = counts.means(exog, counts.information(centred.offset))
    left, right = (counts.total(x) > 0 for x in family.falls(counts.events, counts.size))
    centre = design @ params + shift
    return InterceptUnits(centre, variance, left, right, level, family, centred), design
