"""The likelihood of counts with any random terms, in the neighbourhood of one theta.

Once the sites have settled at that anchor, their normal model has the counts' likelihood and its
gradient. Elsewhere the sites would move. What that adds is measured by a small step along each
parameter, so that searches and integrals over theta need no more passes over the rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ebglm.arrays import Floats, Ints
from ebglm.core.exact.family import CountFamily
from ebglm.core.exact.panels import GroupedCounts
from ebglm.core.multilevel.elimination import Elimination
from ebglm.core.multilevel.errors import Errors, relative_variances
from ebglm.core.multilevel.likelihood import (
    Generalised,
    MixedLikelihood,
    MixedPoints,
    typical_noise,
)
from ebglm.core.multilevel.system import System
from ebglm.core.propagation.anchor import SHAPE, Anchor, excess_at, signed_root
from ebglm.core.propagation.rows import at_rows
from ebglm.core.propagation.sites import Batch, Posteriors, Sites
from ebglm.core.theta.parameters import Theta, as_points, dimension, of_eigenvalues
from ebglm.core.theta.search import stencil
from ebglm.progress import rounds

SETTLED, MOST_SWEEPS = 1e-5, 100  # see `Posteriors.distance`
LONGEST = 3.0  # move of a linear predictor that is trusted to the sites
MOST_VARIANCE = 100.0  # past which nearly every group has no events, or nothing but events
NEARLY_NORMAL = 5.0  # the precision of a row, past which its skewness says little of the shape
PROBE = 0.05  # the small step, in the log of a variance plus its noise


@dataclass(frozen=True)
class CountRows:
    """Counts whose linear predictor is their offset plus ``unit`` times the working one.

    ``noise`` is the least excess that a typical row could show. Under "reml" the sites allow for
    the error in the coefficients.
    """

    counts: GroupedCounts
    groups: list[Batch]
    unit: float
    noise: float
    method: str

    def family_at(self, theta: Theta) -> CountFamily:
        family = self.counts.family
        if not family.has_shape:
            return family
        return replace(family, excess=excess_at(theta[-1], self.noise))


@dataclass(frozen=True)
class ShapedErrors(Errors):
    """Sites whose variances follow the family's excess, from that at which they were matched.

    ``logs`` has the log of each one's slope in the excess.
    """

    excess: float = 0.0
    noise: float = 1.0

    def added(self, tau2: Floats, shapes: Floats, rows: Ints | slice = slice(None)) -> Floats:
        return super().added(excess_at(shapes[:, -1], self.noise) - self.excess, shapes, rows)


class SiteMovement(NamedTuple):
    """What the sites' moving adds, by the `Anchor.moves` (d) from the anchor.

    ``bend`` (d x d) is for the log-likelihood, ``drift`` (d x p) for the coefficients, and
    ``growth`` (d x p x p) for the log of their covariance's root.
    """

    bend: Floats
    drift: Floats
    growth: Floats


class CountLikelihood(MixedLikelihood):
    """About one ``theta``, which is the normal model's and then any shape of the family.

    The sites start from the ``system``'s rows, which may have settled at an anchor ``near`` this
    one. Rows to be scored are given the fit's ``top``.

    Attributes
    ----------
    evidence : the counts' log-likelihood at the anchor.
    rate : the share of the sites' error that a sweep leaves, as far as is known.
    movement : None until it is measured, which leaves the curvature the normal model's.
    """

    def __init__(
        self,
        rows: CountRows,
        system: System,
        theta: Theta,
        tolerance: float = SETTLED,
        top: MixedPoints | None = None,
        near: "CountLikelihood | None" = None,
    ) -> None:
        super().__init__(system, 0.0)
        self.rows, self.theta, self.family = rows, theta, rows.family_at(theta)
        self.parameters = [*self.parameters, *[SHAPE] * self.family.has_shape]
        self.movement: SiteMovement | None = None
        self._forms: dict[str, tuple[Floats, Floats]] = {}
        self.rate: float = max(near.rate, 0.03) if near else 1.0
        if isinstance(errors := system.errors, ShapedErrors):
            variance = errors.variance + errors.added(*self._split(as_points(theta))[1:])[0]
            self.system = system.reweighted(system.rows[-1], Errors(variance))
        self.converged = self._settle(tolerance, top, near.posteriors.mean if near else None)
        has_rival = self.family.has_shape and any(term.rivals_errors for term in system.terms)
        if has_rival and np.median(self.sites.precision) > NEARLY_NORMAL:
            self._follow_shape()

    def _follow_shape(self) -> None:
        """Beside a field, precise rows tell their excess by correlation, as normal ones do."""
        counts, excess, noise = self.rows.counts, self.family.excess, self.rows.noise
        here, beyond = (
            replace(self.family, excess=each).information(
                counts.size, counts.offset + self.posteriors.mean
            )
            for each in (excess, excess + noise)
        )
        variance = self.system.errors.variance
        slopes = variance * ((here + 1e-300) / (beyond + 1e-300) - 1) / noise
        errors = ShapedErrors(
            variance, None, None, np.log(slopes.clip(1e-40))[:, None], excess, noise
        )
        self.system = self.system.reweighted(self.system.rows[-1], errors)

    @property
    def sites(self) -> Sites:
        unit = self.rows.unit
        return Sites(unit * self.system.rows[-1], 1 / (unit**2 * self.system.errors.variance))

    def _adopt(self, sites: Sites) -> None:
        errors = Errors(1 / (self.rows.unit**2 * sites.precision))
        self.system = self.system.reweighted(sites.response / self.rows.unit, errors)

    def _settle(self, tolerance: float, top: MixedPoints | None, last: Floats | None) -> bool:
        """Match all the sites at once, by shorter steps if they swing or leap from the ``last``."""
        counts, share, before = replace(self.rows.counts, family=self.family), 1.0, np.inf
        for _ in rounds(MOST_SWEEPS, "Matching each row's likelihood"):
            self._normal, self.posteriors = self._solve(top)
            if last is not None and np.abs(self.posteriors.mean - last).max() > LONGEST:
                self._adopt(self.sites.within(last, LONGEST))
                self._normal, self.posteriors = self._solve(top)
            matched, self._log_ratio = self.posteriors.match(counts, self.rows.groups)
            distance = self.posteriors.distance(matched)
            share = min(1.2 * share, 1) if distance < 0.8 * before else max(share / 2, 0.1)
            self._adopt(self.sites.toward(matched, share))
            if before < np.inf and not self.family.has_shape:  # whose slope needs a last sweep
                self.rate = min(2 * distance / before, 1)
            if distance * self.rate < tolerance:
                return True
            last, before = self.posteriors.mean, distance
        return distance < 100 * tolerance

    def _solve(self, top: MixedPoints | None) -> tuple[float, Posteriors]:
        """The sites' own log-likelihood at the anchor, less its constant, and their posteriors."""
        done = Elimination(self.system, *self._split(as_points(self.theta)))
        self._information = done.information
        left, loadings, rest = at_rows(done)
        fit, restricted = Generalised(done.log_det, done.gram, done.plain), self.rows.method != "ml"
        known, unit = top or fit, self.rows.unit
        if restricted:
            loadings = np.vstack([loadings, known.root[0].T @ left[:-1]])
        mean = self.system.rows[-1] - np.append(-known.params[0], 1) @ left
        normal = -(fit.log_det + restricted * fit.log_det_exog + fit.rss)[0] / 2
        return normal, Posteriors(self.sites, unit * mean, unit * loadings, unit**2 * rest)

    @cached_property
    def evidence(self) -> float:
        counts, count = self.rows.counts, self.count(self.rows.method)
        total = self._normal + self._log_ratio - count * np.log(2 * np.pi) / 2
        return total + self.family.shape_constant(counts.events, counts.size)

    def row_variances(self, theta: Theta | None = None) -> Floats:
        """What each term gives the average row (terms x T), by default at the anchor."""
        pairs = zip(self.system.terms, theta or as_points(self.theta), strict=False)
        totals = np.array([term.count * np.sum(root**2, axis=(1, 2)) for term, root in pairs])
        return self.rows.unit**2 * totals / self.nobs

    def anchored(self, theta: Theta, tolerance: float) -> "CountLikelihood":
        return CountLikelihood(self.rows, self.system, theta, tolerance, near=self)

    @cached_property
    def anchor(self) -> Anchor:
        information = (own[0].transpose(2, 0, 1) for _, own in sorted(self._information.items()))
        noise = list(map(typical_noise, information, self.theta))
        return Anchor(self.theta, noise, self.family.has_shape)

    @cached_property
    def _shape_curve(self) -> tuple[float, float]:
        """The slope and minus the curvature along the shape, with each group's prior held.

        Sites that follow the shape have the curvature in their own model, and most of the slope.
        """
        counts, errors, step = self.rows.counts, self.system.errors, 0.002
        if follows := isinstance(errors, ShapedErrors):  # no site may move by more than the step
            reach = self.family.excess + self.rows.noise
            step /= max(
                reach * np.max(relative_variances(errors.logs, np.empty((1, 0))) / errors.variance),
                1,
            )
            if step < 1e-6:  # such sharp sites are normal
                return 0.0, 0.0
        values = [self._log_ratio + self.family.shape_constant(counts.events, counts.size)]
        for shape in self.anchor.grown(np.outer([step, 2 * step], self._axes[-1]))[-1]:
            family = self.rows.family_at([shape])
            log_ratio = self.posteriors.match(replace(counts, family=family), self.rows.groups)[1]
            values.append(log_ratio + family.shape_constant(counts.events, counts.size))
        if follows:
            points = self.anchor.grown(np.outer([0, step, 2 * step], self._axes[-1]))
            values = list(values - MixedLikelihood.loglike(self, points, self.rows.method))
        near, far = np.diff(values) / step
        return (3 * near - far) / 2, 0.0 if follows else max((near - far) / step, 1.0)

    @property
    def _axes(self) -> Floats:
        return np.eye(dimension(self.parameters))

    def measure_movement(self) -> None:
        """Let the sites settle a step along each axis, and see how their normal model changes."""
        if self.movement:
            return
        points = self.anchor.grown(PROBE * np.vstack([0 * self._axes[0], self._axes]))
        method, changes, drift, growth = self.rows.method, [], [], []
        heights, held = self.nearby(points, method), self.at(points, method)
        for place in range(1, len(heights)):
            moved = self.anchored([values[place] for values in points], PROBE / 200)
            changes.append(moved.nearby(points, method) - heights)
            free = moved.at(points, method)
            drift.append(free.params[place] - held.params[place])
            ours, theirs = (each.root[place] @ each.root[place].T for each in (held, free))
            growth.append(np.linalg.solve(ours, theirs - ours).T / 2)
        per_move, gains = np.linalg.inv(self.anchor.moves(points)[1:]), np.array(changes)
        bend = per_move @ (gains[:, 1:] - gains[:, :1]) @ per_move.T
        self.movement = SiteMovement(bend, per_move @ drift, np.tensordot(per_move, growth, 1))

    def _added(self, theta: Theta, method: str) -> Floats | float:
        """What the sites' moving adds to the log-likelihood."""
        if not self.movement:
            return 0.0
        moves, (bend, _, growth) = self.anchor.moves(theta), self.movement
        # The coefficients use up some of the shape's df, which sites for "ml" have not allowed for.
        lost = growth[-1].trace() * self.family.has_shape * (method != self.rows.method)
        return np.sum(moves @ bend * moves, axis=1) / 2 + lost * moves[:, -1]

    def nearby(self, theta: Theta, method: str) -> Floats:
        """The log-likelihood near the anchor, up to a constant."""
        values = super().loglike(theta, method) + self._added(theta, method)
        if self.family.has_shape:
            slope, bend = self._shape_curve
            values += slope * self.anchor.moves(theta)[:, -1]
            values -= bend * self.anchor.moves(theta, signed_root)[:, -1] ** 2 / 2
        return values

    def _balanced(self, theta: Theta, method: str) -> tuple[float, Floats]:
        """The anchor's height, and the rise from it in a balanced design with its derivatives."""
        first, second = np.triu_indices(d := len(self._axes))

        def terms(points: Theta) -> tuple[Floats, Floats]:
            return self.anchor.moves(points, np.positive), self.anchor.moves(points, signed_root)

        if method not in self._forms:
            steps = np.vstack([stencil(d)[: d + 1], self._axes[first] + self._axes[second]])
            logs, roots = terms(points := self.anchor.grown(PROBE * steps))
            columns = np.column_stack([steps[:, 0] ** 0, logs, roots[:, first] * roots[:, second]])
            found, bend = np.linalg.solve(columns, self.nearby(points, method)), np.zeros((d, d))
            bend[first, second] = -found[d + 1 :]
            self._forms[method] = found[: d + 1], of_eigenvalues(np.abs, bend + bend.T)
        (logs, roots), (line, bend) = terms(theta), self._forms[method]
        slope = np.minimum(line[1:], 0.8 * bend.diagonal())  # so that it falls in the end
        return line[0], logs @ slope - np.sum(roots @ bend * roots, axis=1) / 2

    def loglike(self, theta: Theta, method: str = "reml", scale: Floats | None = None) -> Floats:
        """`nearby`, made safe far from the anchor, where the sites are no guide.

        It is drawn toward `_balanced` by as much as their moving matters, and falls at least half
        as far as that does. Single trials may set no upper bound, so `MOST_VARIANCE` does.
        """
        self.measure_movement()
        height, rise = self._balanced(theta, method)
        values, doubt = self.nearby(theta, method) - height, np.abs(self._added(theta, method))
        values -= doubt * np.tanh((values - rise) / (doubt + 1e-12))
        taper = np.log1p((self.row_variances(theta) / MOST_VARIANCE) ** 4).sum(axis=0)
        return np.minimum(values, rise + (1 + np.abs(rise)) / 2) - taper

    def at(self, theta: Theta, method: str) -> MixedPoints:
        points = super().at(theta, method)
        if not self.movement:
            return points
        moves = self.anchor.moves(theta)
        growth = linalg.expm(np.tensordot(moves, self.movement.growth, 1))
        params = points.params + moves @ self.movement.drift
        return replace(points, params=params, root=growth @ points.root)
