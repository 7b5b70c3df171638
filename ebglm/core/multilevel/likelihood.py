"""The likelihood of a mixed model's variance parameters, its maximum, and nodes over it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Bools, Floats, blocks
from ebglm.core import rules
from ebglm.core.gaussian import stacked
from ebglm.core.multilevel.elimination import Elimination
from ebglm.core.multilevel.markov import Timeline
from ebglm.core.multilevel.system import System
from ebglm.core.theta.hyperprior import TARGETS
from ebglm.core.theta.nodes import place_theta_nodes
from ebglm.core.theta.parameters import Matrix, Parameter, Real, Theta, as_points
from ebglm.core.theta.search import Peak, climb_from, highest_theta
from ebglm.core.theta.summaries import Profile
from ebglm.storage import stored

BATCH = 2**19  # numbers held at once by the nodes of a batch
THOROUGH_BELOW = 50_000  # of work at a node
NODES_WORK, FEWEST_NODES = 2**23, 32
STARTING_SHAPES = np.array([-1.0, 0.2, 0.7, 2.0])
SERIES_SHAPES = np.linspace(-1, 2, 25)


@stored("mixed-points")
@dataclass(frozen=True)
class MixedPoints:
    """The model at T values of its variance parameters, in working coordinates.

    Attributes
    ----------
    roots, tau2 : of each term's covariance (T x q x q), and the rows' own variance (T).
    shapes : the parameters of the terms' structures (T x s).
    scale : a factor on every variance (T), which is 1 if the errors' variances are known.
    params, root : the coefficients (T x p), and a root of their covariance over ``scale``.
    weights : by target, the posterior's weights (T).
    inflation : by target, a factor on ``scale`` that allows for its error. With it a normal
        distribution has the 95% limits of the posterior at a node, which is Student's t.
    """

    roots: list[Floats]
    tau2: Floats
    shapes: Floats
    scale: Floats
    params: Floats
    root: Floats
    weights: dict[str, Floats]
    inflation: dict[str, float]

    def take(self, nodes: Bools) -> "MixedPoints":
        """Some of the points, whose weights are then to be set."""
        names = "tau2", "shapes", "scale", "params", "root"
        own = {name: getattr(self, name)[nodes] for name in names}
        return replace(self, roots=[root[nodes] for root in self.roots], **own)

    def added(self, system: System) -> Floats:
        """At the first point, each row's own variance (n, or 1)."""
        return system.errors.added(self.tau2, self.shapes)[0]

    def eliminate(self, system: System, nodes: slice = slice(None)) -> Elimination:
        roots = [root[nodes] for root in self.roots]
        return Elimination(system, roots, self.tau2[nodes], self.shapes[nodes])


def t_inflation(df: Any) -> Any:
    """The variance of the normal distribution that has the 95% limits of Student's t."""
    return (special.stdtrit(np.minimum(df, 1e15), 0.975) / special.ndtri(0.975)) ** 2


class Generalised:
    """The generalised least-squares fit at each node, from the sums of an `Elimination`."""

    def __init__(self, log_det: Floats, gram: Floats, plain: Floats) -> None:
        # Rounding in the elimination is relative to the sums that it started from.
        self.log_det, diagonal = log_det, np.abs(plain.diagonal(0, 1, 2)) + 1e-200
        jitter = diagonal[:, None] * np.eye(diagonal.shape[1])
        try:
            self._lower: Any = np.linalg.cholesky(gram + 1e-15 * jitter)
        except np.linalg.LinAlgError:
            scaled = gram / np.sqrt(diagonal)[:, None] / np.sqrt(diagonal)[..., None]
            deficit = np.maximum(-np.linalg.eigvalsh(np.nan_to_num(scaled))[:, 0], 0)
            self._lower = np.linalg.cholesky(gram + (2 * deficit + 1e-13)[:, None, None] * jitter)
            self.log_det = np.where(deficit > 1e-3, np.inf, log_det)  # all digits were lost
        pivots = self._lower.diagonal(0, 1, 2)
        self.rss, self.log_det_exog = pivots[:, -1] ** 2, 2 * np.log(pivots[:, :-1]).sum(axis=1)

    @cached_property
    def root(self) -> Floats:
        return stacked.lower_inverse(self._lower[None, :, :-1, :-1])[0].swapaxes(1, 2)

    @property
    def params(self) -> Floats:
        return (self.root @ self._lower[:, -1, :-1, None])[..., 0]


class MixedLikelihood:
    """Theta has each term's covariance, then the rows' own variance, then the shapes.

    Those are the terms', and then the slopes of the log of the rows' variance, if it has any.
    The rows' variance is left out of it if ``tau2`` is given, and the first term's if its
    ``first`` root (1 x 1) is. With a ``surplus`` the errors' variances are known only up to a
    scale, which multiplies all the other variances too. It is estimated from the residual sum of
    squares plus that surplus.
    """

    def __init__(
        self,
        system: System,
        tau2: float | None,
        surplus: float | None = None,
        first: Floats | None = None,
    ) -> None:
        self.system, self.tau2, self.surplus, self.first = system, tau2, surplus, first
        self._held = int(first is not None)
        sizes = [term.size for term in system.terms[self._held :]] + [1] * (tau2 is None)
        shapes = [real for term in system.terms if term.structure for real in term.structure.shapes]
        if (logs := system.errors.logs) is not None:
            shapes += [Real()] * (logs.shape[1] - 1)
        self.parameters: Sequence[Parameter] = [*map(Matrix, sizes), *shapes]
        self._matrices = len(sizes)
        self._latest: tuple[Theta, list[Generalised]] | None = None
        self.nobs = int(system.means.nobs.sum()) if system.means else system.nobs
        self.df_resid = self.nobs - (len(system.rows) - system.depth - 1)
        self.work = system.work + system.nobs * (tau2 is None)

    def _split(self, theta: Theta) -> tuple[list[Floats], Floats, Floats]:
        count, roots = len(theta[0]) if theta else 1, theta[: self._matrices]
        shapes = np.reshape(theta[self._matrices :], (-1, count)).T
        tau2 = roots.pop()[:, 0, 0] ** 2 if self.tau2 is None else np.full(count, self.tau2)
        held = [] if self.first is None else [np.tile(self.first, (count, 1, 1))]
        return held + roots, tau2, shapes

    def theta_at(self, top: MixedPoints) -> Theta:
        """The inverse of `at`, for one point."""
        own = [np.sqrt(top.tau2)[None]] * (self.tau2 is None)
        return [*(root[0] for root in top.roots[self._held :]), *own, *top.shapes[0]]

    def _fits(self, theta: Theta) -> list[Generalised]:
        if self._latest and self._latest[0] is theta:
            return self._latest[1]
        roots, tau2, shapes = self._split(theta)

        def fit(part: slice) -> Generalised:
            if self.system.means:
                log_det, gram = self.system.means.sums(roots[0][part])
                return Generalised(log_det, gram, gram)
            done = Elimination(
                self.system, [root[part] for root in roots], tau2[part], shapes[part]
            )
            return Generalised(done.log_det, done.gram, done.plain)

        self._latest = theta, [fit(part) for part in blocks(len(tau2), self.work, BATCH)]
        return self._latest[1]

    def count(self, method: str) -> int:
        """How many values the likelihood is the density of."""
        return self.df_resid if method == "reml" else self.nobs

    def _squares(self, fits: list[Generalised]) -> Floats:
        rss = np.concatenate([fit.rss for fit in fits])
        return np.maximum(rss + (self.surplus or 0), rss / 2)

    def loglike(self, theta: Theta, method: str = "reml", scale: Floats | None = None) -> Floats:
        """REML's is that of orthonormal error contrasts. The ``scale`` is by default the best."""
        fits, count = self._fits(theta), self.count(method)
        squares, restricted = self._squares(fits), method == "reml"
        log_det = np.concatenate([fit.log_det + restricted * fit.log_det_exog for fit in fits])
        scale = self._best_scale(squares, method) if scale is None else scale
        log_det += count * np.log(2 * math.pi * scale)
        return -(log_det + squares / scale) / 2

    def _best_scale(self, squares: Floats, method: str) -> Floats:
        return np.ones_like(squares) if self.surplus is None else squares / self.count(method)

    def maximise(self, method: str) -> Peak:
        loglike, thorough = partial(self.loglike, method=method), self.work < THOROUGH_BELOW
        if self.system.errors.logs is None and not any(term.field for term in self.system.terms):
            return highest_theta(loglike, self.parameters, thorough)
        # A climb from the wrong shape takes its variance to 0, and then cannot leave it.
        starts = self._equal_shares(STARTING_SHAPES)
        best = np.argmax(loglike(starts))
        found = [climb_from(loglike, self.parameters, [each[best] for each in starts])]
        found += [highest_theta(loglike, self.parameters)] if thorough else []
        top = max(found, key=lambda peak: peak.value)
        for line in self._along_series(top.theta):
            if (heights := loglike(line)).max() > top.value:
                top = climb_from(
                    loglike, self.parameters, [each[heights.argmax()] for each in line]
                )
        return top

    def _along_series(self, theta: Theta) -> Iterator[Theta]:
        """For each series, points that move its shape alone. Each size of gap may have a peak."""
        places = np.arange(self._matrices, len(theta))
        for term, own in zip(self.system.terms, self.system.by_term(places), strict=False):
            if isinstance(term.field, Timeline):
                line = [np.repeat(each, len(SERIES_SHAPES), axis=0) for each in as_points(theta)]
                yield [*line[: own[0]], SERIES_SHAPES, *line[own[0] + 1 :]]

    def _equal_shares(self, shapes: Floats) -> Theta:
        """Points at which each matrix has an equal share of the residuals, with some shapes.

        Each has a twin in which the fields and the rows have about an error's variance at most.
        """
        system, terms = self.system, self.system.terms[self._held :]
        share = np.mean(system.rows[-1] ** 2) / max(self._matrices, 1)
        shares, local = np.repeat([[share, share], [share, min(share, 1)]], len(shapes), axis=1)
        variances = [(local if t.field else shares) * system.nobs / t.count / t.size for t in terms]
        roots = [
            np.sqrt(each)[:, None, None] * np.eye(parameter.size)
            for parameter, each in zip(self.parameters, [*variances, local], strict=False)
            if isinstance(parameter, Matrix)
        ]
        return roots + [np.tile(shapes, 2)] * (len(self.parameters) - len(roots))

    def profile(self, top: MixedPoints, method: str, matrix: int, direction: Floats) -> Profile:
        """That of the variance along a direction of a matrix, in units of the scale at ``top``."""
        theta, place = self.theta_at(top), matrix - self._held
        if self.surplus is None:
            loglike = partial(self.loglike, method=method)
            return Profile(loglike, self.parameters, theta, place, direction)

        def with_scale(points: Theta) -> Floats:
            growth, matrices = np.exp(points[-1]), points[: self._matrices]
            relative = [root / np.sqrt(growth)[:, None, None] for root in matrices]
            shapes = points[self._matrices : -1]
            return self.loglike(relative + shapes, method, top.scale * growth)

        parameters = [*self.parameters, Real()]
        return Profile(with_scale, parameters, [*theta, np.zeros(())], place, direction)

    def at(self, theta: Theta, method: str) -> MixedPoints:
        """The model at some points, with the weights of a single one."""
        fits = self._fits(theta)
        return MixedPoints(
            *self._split(theta),
            self._best_scale(self._squares(fits), method),
            np.concatenate([fit.params for fit in fits]),
            np.concatenate([fit.root for fit in fits]),
            dict.fromkeys(TARGETS, np.ones(1)),
            dict.fromkeys(TARGETS, 1.0),
        )

    def noise(self, top: MixedPoints) -> list[Floats]:
        """For each term, and then the rows, the covariance of the error in a typical group."""
        information = top.eliminate(self.system).information
        pairs = [(information[i][0].transpose(2, 0, 1), r[0]) for i, r in enumerate(top.roots)]
        if self.tau2 is None:
            pairs.append((1 / self.system.errors.variance[:, None, None], np.sqrt(top.tau2)[None]))
        found = [typical_noise(*pair) for pair in pairs]
        for i, term in enumerate(self.system.terms):
            if term.field and term.rivals_errors and self.tau2 is None:
                # The field and the rows' own variance then blur each other, however small the
                # errors are. They do so by the field's variance at a site, given all the others.
                shape = self.system.by_term(top.shapes[0])[i]
                blur = top.roots[i][0] ** 2 / np.median(term.field.at(shape)[0].diagonal)
                found[i], found[-1] = found[i] + blur, found[-1] + blur
        return found

    def _ranks(self) -> list[int]:
        """An order of the parameters in which the finest groups come first, however written."""
        terms = self.system.terms[self._held :]
        keys = [
            (-t.count, -t.size, int(np.sum(np.bincount(t.codes) ** 2)), sorted(t.names))
            for t in terms
        ]
        ranks = [sorted(keys).index(key) for key in keys]
        return ranks + list(range(len(terms), len(self.parameters)))

    def nodes(self, top: MixedPoints, odds_of_none: float = 0.0) -> MixedPoints:
        """Nodes over the posterior of theta, given either likelihood's maximum.

        For the coefficients, a lone variance may be given prior odds of being exactly 0. Its
        likelihood there is set against the posterior mean of the likelihood elsewhere.
        """
        if not self.parameters:
            return self.at([], "reml")
        most = max(NODES_WORK // (self.system.work + self.system.nobs), FEWEST_NODES)
        theta, noise = self.theta_at(top), self.noise(top)[self._held :]
        options = most, bool(odds_of_none), self._ranks(), self.system.is_crossed
        placed = place_theta_nodes(self.loglike, self.parameters, theta, noise, *options)
        points, weights, inflation = self.at(placed.theta, "reml"), {}, dict[str, float]()
        for target in TARGETS:
            # The hyperprior is meant for the variances themselves, and not for their ratios to the
            # scale. The difference is a power of the scale, which takes as many of its df.
            df = np.inf if self.surplus is None else self.df_resid
            power = min(placed.hyperprior.degree(target), df - 1)
            weights[target] = placed.weights(target) * (points.scale / points.scale.max()) ** (
                power / 2
            )
            inflation[target] = float(t_inflation(df - power) / (1 - power / df))
        if odds_of_none:
            likelihood = rules.masses(self.loglike(placed.theta), np.ones(1))
            weights["coefficients"] *= (
                weights["coefficients"] @ likelihood / weights["coefficients"].sum() ** 2
            )
            weights["coefficients"][-1] = odds_of_none * likelihood[-1]
        kept = np.any([mass > 1e-7 * mass.sum() for mass in weights.values()], axis=0)
        masses = {str(target): mass[kept] / mass[kept].sum() for target, mass in weights.items()}
        return replace(points.take(kept), weights=masses, inflation=inflation)


def typical_noise(information: Floats, root: Floats) -> Floats:
    """The error covariance that, in every group, would give the groups' average precision.

    The precisions are taken with that covariance added once more, so that a few very precise groups
    cannot decide. ``information`` (K x q x q) may be singular.
    """
    information, identity = information[:: 1 + len(information) // 500], np.eye(len(root))
    ridge = 1e-9 * np.trace(information.mean(axis=0)) * identity + 1e-14 * identity
    noise = np.linalg.inv(information.mean(axis=0) + ridge)
    for _ in range(3):
        spread = root @ root.T + noise
        errors = np.linalg.inv(identity + information @ spread)
        share = errors.mean(axis=0)
        noise = np.linalg.solve((errors @ information).mean(axis=0) + ridge, share)
        noise = (noise + noise.T) / 2
    return noise
