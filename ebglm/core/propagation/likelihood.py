"""The likelihood of counts with any random terms, in the neighbourhood of one theta.

Once the sites have settled at that anchor, their normal model has the counts' likelihood and its
gradient. Elsewhere the sites would move. What that adds is measured by a small step along each
parameter, so that searches and integrals over theta need no more passes over the rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ebglm.arrays import Floats
from ebglm.core.exact.family import CountFamily
from ebglm.core.exact.panels import GroupedCounts
from ebglm.core.multilevel.elimination import Elimination
from ebglm.core.multilevel.errors import Errors
from ebglm.core.multilevel.likelihood import Generalised, MixedLikelihood, MixedPoints
from ebglm.core.multilevel.system import System
from ebglm.core.propagation.rows import at_rows
from ebglm.core.propagation.sites import Batch, Posteriors, Sites
from ebglm.core.theta.parameters import Real, Theta, as_points, of_eigenvalues
from ebglm.core.theta.summaries import Profile
from ebglm.progress import rounds

SETTLED, MOST_SWEEPS = 1e-5, 200  # see `Posteriors.distance`
PROBE = 0.05  # the small step, in the log of a variance plus its noise
SHAPE = Real(sd=10.0)  # see `excess_at`; its hyperprior is all but flat


def excess_at(shape: Any, noise: float) -> Any:
    """The family's excess, from theta's last value. It stops just short of 0."""
    return noise * (np.sinh(shape) ** 2 + 1e-8)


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


class SiteMovement(NamedTuple):
    """What the sites' moving adds, by the `CountLikelihood.moves` (d) from the anchor.

    ``bend`` (d x d) is for the log-likelihood, ``drift`` (d x p) for the coefficients, and
    ``growth`` (d x p x p) for the log of their covariance's root.
    """

    bend: Floats
    drift: Floats
    growth: Floats


class CountLikelihood(MixedLikelihood):
    """Theta is the normal model's, and then any shape of the family.

    The sites start from the ``system``'s rows. Rows to be scored are given the fit's ``top``.

    Attributes
    ----------
    evidence : the counts' log-likelihood at the anchor.
    movement : None until it is measured, which leaves the curvature the normal model's.
    """

    def __init__(
        self,
        rows: CountRows,
        system: System,
        anchor: Theta,
        tolerance: float = SETTLED,
        top: MixedPoints | None = None,
    ) -> None:
        super().__init__(system, 0.0)
        self.rows, self.anchor, self.family = rows, anchor, rows.family_at(anchor)
        self.parameters = [*self.parameters, *[SHAPE] * self.family.has_shape]
        self.movement: SiteMovement | None = None
        self.converged = self._settle(tolerance, top)

    @property
    def sites(self) -> Sites:
        unit = self.rows.unit
        return Sites(unit * self.system.rows[-1], 1 / (unit**2 * self.system.errors.variance))

    def _settle(self, tolerance: float, top: MixedPoints | None) -> bool:
        """Match all the sites at once, by shorter steps if they swing."""
        counts, unit = replace(self.rows.counts, family=self.family), self.rows.unit
        share, before = 1.0, np.inf
        for _ in rounds(MOST_SWEEPS, "Matching each row's likelihood"):
            normal, self.posteriors = self._solve(top)
            matched, self._log_ratio = self.posteriors.match(counts, self.rows.groups)
            distance = self.posteriors.distance(matched)
            share = min(1.2 * share, 1) if distance < 0.8 * before else max(share / 2, 0.1)
            sites, before = self.sites.toward(matched, share), distance
            errors = Errors(1 / (unit**2 * sites.precision))
            self.system = self.system.reweighted(sites.response / unit, errors)
            if distance < tolerance:
                break
        self._normal = normal
        return distance < 100 * tolerance

    def _solve(self, top: MixedPoints | None) -> tuple[float, Posteriors]:
        """The sites' own log-likelihood at the anchor, less its constant, and their posteriors."""
        done = Elimination(self.system, *self._split(as_points(self.anchor)))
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

    def anchored(self, anchor: Theta, tolerance: float = SETTLED) -> "CountLikelihood":
        return CountLikelihood(self.rows, self.system, anchor, tolerance)

    def _shape_move(self, theta: Theta) -> Floats:
        """The change in the log of the excess plus its noise."""
        return 2 * np.log(np.cosh(theta[-1]) / np.cosh(self.anchor[-1]))

    def _shape_after(self, move: float) -> Floats:
        return np.arccosh(np.cosh(self.anchor[-1]) * np.exp(move / 2))

    @cached_property
    def _shape_curve(self) -> tuple[float, float]:
        """The slope and minus the curvature in that log, with each row's prior held."""
        counts, step = self.rows.counts, 0.002
        values = [self._log_ratio + self.family.shape_constant(counts.events, counts.size)]
        for move in step, 2 * step:
            family = self.rows.family_at([self._shape_after(move)])
            log_ratio = self.posteriors.match(replace(counts, family=family), self.rows.groups)[1]
            values.append(log_ratio + family.shape_constant(counts.events, counts.size))
        near, far = np.diff(values) / step
        return (3 * near - far) / 2, max((near - far) / step, 1.0)

    def moves(self, theta: Theta) -> Floats:
        """Coordinates (T x d) that begin as logs of variances plus noise, and level off at 2."""
        found = []
        for root, centre in zip(theta[: self._matrices], self.anchor, strict=False):
            identity = np.eye(len(centre))
            whiten = of_eigenvalues(lambda values: values**-0.5, centre @ centre.T + identity)
            ratio = whiten @ (root @ root.swapaxes(1, 2) + identity) @ whiten
            bounded = of_eigenvalues(lambda values: 2 * (values - 1) / (values + 1), ratio)
            found += [bounded[:, i, j] for i, j in zip(*np.tril_indices(len(centre)), strict=True)]
        others = list(map(np.subtract, theta[self._matrices :], self.anchor[self._matrices :]))
        if self.family.has_shape:
            others[-1] = self._shape_move(theta)
        return np.column_stack([*found, *(2 * np.tanh(each / 2) for each in others)])

    def _probes(self) -> Iterator[Theta]:
        """A step for each coordinate. Variances only grow, since they may be 0."""
        for place, centre in enumerate(self.anchor):
            if place < self._matrices:
                square = centre @ centre.T
                axes = of_eigenvalues(np.sqrt, square + np.eye(len(centre)))
                ways = [(a + b) / 2 for i, a in enumerate(axes) for b in axes[: i + 1]]
                grown = (square + PROBE * np.outer(way, way) for way in ways)
                values = [of_eigenvalues(lambda v: np.abs(v) ** 0.5, each) for each in grown]
            else:
                is_shape = self.parameters[place] is SHAPE
                values = [self._shape_after(PROBE) if is_shape else centre + PROBE]
            yield from ([*self.anchor[:place], v, *self.anchor[place + 1 :]] for v in values)

    def measure_movement(self) -> None:
        """Let the sites settle at each probe, and see how their normal model has changed."""
        if self.movement:
            return
        probes, method = list(self._probes()), self.rows.method
        points = [np.array(values) for values in zip(self.anchor, *probes, strict=True)]
        heights, held = self.loglike(points, method), self.at(points, method)
        changes, drift, growth = [], [], []
        for place, probe in enumerate(probes, start=1):
            moved = self.anchored(probe, 10 * SETTLED)
            changes.append(moved.loglike(points, method) - heights)
            free = moved.at(points, method)
            drift.append(free.params[place] - held.params[place])
            ours, theirs = (each.root[place] @ each.root[place].T for each in (held, free))
            growth.append(np.linalg.solve(ours, theirs - ours).T / 2)
        per_move, gains = np.linalg.inv(self.moves(points)[1:]), np.array(changes)
        bend = per_move @ (gains[:, 1:] - gains[:, :1]) @ per_move.T
        self.movement = SiteMovement(bend, per_move @ drift, np.tensordot(per_move, growth, 1))

    def loglike(self, theta: Theta, method: str = "reml", scale: Floats | None = None) -> Floats:
        """Up to a constant. Along the shape it has the form of a variance's likelihood."""
        values = super().loglike(theta, method)
        if self.family.has_shape:
            (slope, bend), move = self._shape_curve, self._shape_move(theta)
            values += slope * 2 * np.tanh(move / 2) - bend * (np.expm1(-move) + move)
        if self.movement:
            moves = self.moves(theta)
            values += np.sum(moves @ self.movement.bend * moves, axis=1) / 2
        return values

    def at(self, theta: Theta, method: str) -> MixedPoints:
        points = super().at(theta, method)
        if not self.movement:
            return points
        moves = self.moves(theta)
        growth = linalg.expm(np.tensordot(moves, self.movement.growth, 1))
        params = points.params + moves @ self.movement.drift
        return replace(points, params=params, root=growth @ points.root)

    def nodes(self, top: MixedPoints, odds_of_none: float = 0.0) -> MixedPoints:
        self.measure_movement()
        return super().nodes(top)

    def profile(self, top: MixedPoints, method: str, matrix: int, direction: Floats) -> Profile:
        self.measure_movement()
        return super().profile(top, method, matrix, direction)
