"""The likelihood of the covariance of a unit's effects, with the coefficients maximised out."""

from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg

from ebglm.arrays import Floats, Ints, square_root
from ebglm.core.constants import SLOPES_TAPER
from ebglm.core.exact.effects import PriorNodes
from ebglm.core.exact.grouped import GroupedRegression, pooled_params
from ebglm.core.exact.newton import Basis, Maximum, maximise
from ebglm.core.exact.panels import GroupedCounts
from ebglm.core.exact.placement import product_size
from ebglm.core.exact.profile import FAIR, FINE, ExactProfile
from ebglm.core.mixture import Mixture
from ebglm.core.multilevel.terms import by_name
from ebglm.core.theta.hyperprior import Target
from ebglm.core.theta.nodes import ThetaNodes, place_theta_nodes
from ebglm.core.theta.parameters import Matrix, Theta, as_points, dimension
from ebglm.core.theta.search import Peak, climb_from, highest_theta
from ebglm.core.theta.summaries import Profile

# By the number of effects, the nodes in each dimension: the first for searching and for the
# posterior of the covariance; later ones for the estimate, until the log-likelihood settles.
RULES = {1: (15, 31, 61), 2: (7, 11, 17, 27, 41), 3: (5, 7, 11, 17)}
_SETTLED = 2e-6  # of the log-likelihood, for each unit
_MOST_CELLS = 2e7  # rows times nodes, past which a rule is not refined
_LOOSE = 0.05  # a gain in the log-likelihood that one step of Newton's method gives well
_CLOSE = 0.01  # a relative move in a factor, over which the log-likelihood is a quadratic
_MANY_UNITS = 30  # past which one climb finds the peak
_WELL_KNOWN = 60  # units' worth of information on each variance, past which few nodes will do


def _whitening(columns: Floats, order: Ints) -> Floats:
    """The basis that makes some columns orthonormal, by taking them in this order."""
    basis: Any = np.linalg.inv(square_root(columns[:, order].T)).T
    basis *= np.sign(basis.diagonal())  # QR takes its signs from the first rows
    return basis[np.argsort(order)]


class SlopeLikelihood:
    """Counts whose units have effects on ``random`` (n x q), independent in blocks of ``names``.

    Theta and the factors here are for the columns times ``noise``, in which the error in a typical
    unit's own effects has the covariance I.
    """

    def __init__(
        self, counts: GroupedCounts, exog: Floats, random: Floats, names: list[list[str]]
    ) -> None:
        sizes, blocks = list(map(len, names)), list(map(sorted, names))
        self._ranks = [sorted(blocks).index(block) for block in blocks]
        self.counts, self.sizes = counts, sizes
        self.parameters = [Matrix(size) for size in sizes]
        self.basis = Basis.of(exog * (counts.size > 0)[:, None])
        self._latest = pooled_params(counts, self.basis.columns)
        eta = self.basis.columns @ self._latest[0] + counts.offset
        weighted = random * np.sqrt(counts.information(eta) / counts.k)[:, None]
        parts = np.split(weighted, np.cumsum(sizes)[:-1], axis=1)
        self.noise = linalg.block_diag(*map(_whitening, parts, map(by_name, names)))
        self.random = random @ self.noise
        self.regression = GroupedRegression(
            counts, self.basis.columns, self.random, RULES[sum(sizes)][0]
        )
        spanned = linalg.orth(self.random * np.sqrt(counts.size)[:, None], rcond=1e-8)
        self._squares = (self.random.T * np.mean(spanned**2, axis=1)) @ self.random

    def _joined(self, roots: Theta) -> Floats:
        whole, start = np.zeros((len(roots[0]), *self.noise.shape)), 0
        for root in roots:
            part = slice(start, start := start + root.shape[1])
            whole[:, part, part] = root
        return whole

    def factor(self, roots: Theta) -> Floats:
        """T x q x q. Each root is made triangular, so that the rule is the same for all of them."""
        return self._joined(list(map(square_root, roots)))

    def factor_at(self, peak: Peak) -> Floats:
        return self.factor(as_points(peak.theta))

    def spread(self, factor: Floats) -> Floats:
        """The effects' variance (T), averaged over the rows by their sizes and leverages."""
        return np.sum(factor * (self._squares @ factor), axis=(1, 2))

    def solve(self, factor: Floats, tolerance: float = FINE) -> Maximum:
        """Maximise over the coefficients, on the basis, under each prior."""

        def evaluate(params: Floats, chosen: Ints) -> tuple[Floats, ...]:
            return self.regression.in_coefficients(params, factor[chosen])

        start, smooth = np.tile(self._latest, (len(factor), 1)), np.sqrt(1 + self.spread(factor))
        # Far out, where the rule is rough, the steps may never settle; only estimates must.
        top = maximise(
            evaluate, start, self.basis.columns, smooth, tolerance, 200 if len(factor) == 1 else 15
        )
        if top.converged.any():
            self._latest = top.params[[np.where(top.converged, top.loglike, -np.inf).argmax()]]
        return top

    def near(self, factor: Floats, is_exact: bool) -> Maximum:
        """`solve` as a search needs it: finely at priors that lie close together, else roughly.

        Started from the first one's maximum, the others need one step, whose gain is added.
        """
        covariance = factor @ factor.swapaxes(1, 2)
        whole = covariance[0] + np.eye(len(self.noise))
        if np.abs(np.linalg.solve(whole, covariance - covariance[0])).max() > 0.05:
            return self.solve(factor, _LOOSE)
        first = self.solve(factor[:1], FAIR if is_exact else _LOOSE)
        return first if len(factor) == 1 else self.solve(factor, _LOOSE)

    def height(self, roots: Theta, method: str, is_rough: bool = False) -> Floats:
        """The log-likelihood, or by Laplace's method its integral over the coefficients.

        Under a rule that ``is_rough``, as any is for vast effects, the derivatives are not quite
        those of the values.
        """
        if method == "reml":
            return self.solve(self.factor(roots)).restricted
        whole = self._joined(roots)
        move = np.abs(whole - whole[0]).max() / np.abs(whole).max(initial=1)
        if 0 < move < _CLOSE and not is_rough and self.spread(whole)[0] < SLOPES_TAPER:
            return self._by_taylor(whole @ np.linalg.qr(whole[0].T)[0])
        return self.near(self.factor(roots), True).loglike

    def _by_taylor(self, factor: Floats) -> Floats:
        """The log-likelihood at factors close to the first, from its two derivatives there."""
        top = self.solve(factor[:1], FAIR)
        found = self.regression.derivatives(top.params, factor[:1])
        slope = 2 * (found.score[0] @ factor[0]).ravel()
        bend = found.bend[0] + found.cross[0] @ top.inverse[0] @ found.cross[0].T
        moves = (factor - factor[0]).reshape(len(factor), -1)
        return top.loglike + moves @ slope + np.sum(moves @ bend * moves, axis=1) / 2

    @property
    def _may_have_rivals(self) -> bool:
        """Rival peaks come with few units, but cannot be told apart under the coarse rule.

        That is so if most units have no events or nothing but events: the effects are then vast.
        """
        counts = self.counts
        rises, falls = counts.family.falls(counts.total(counts.events), counts.total(counts.size))
        return counts.k < _MANY_UNITS and 2 * int(np.sum(rises & falls)) > counts.k

    def peak(self, method: str, start: Theta | None = None) -> Peak:
        """The maximum, under a rule that has been refined until it no longer matters."""
        height, rules = partial(self.height, method=method), RULES[sum(self.sizes)]
        self.regression.nodes, rough = rules[0], partial(height, is_rough=True)
        if start is None:
            peak = highest_theta(rough, self.parameters, self._may_have_rivals)
        else:
            peak = climb_from(rough, self.parameters, start)
        value = peak.value
        for finer in rules[1:]:
            if len(self.random) * product_size(finer, sum(self.sizes)) > _MOST_CELLS:
                break
            coarser, self.regression.nodes = self.regression.nodes, finer
            before, value = value, height(as_points(peak.theta))[0]
            if abs(value - before) < _SETTLED * self.counts.k:
                self.regression.nodes = coarser
                is_found = coarser == rules[0]
                return peak if is_found else climb_from(height, self.parameters, peak.theta)
        return climb_from(rough, self.parameters, peak.theta)

    def theta_of(self, factor: Floats) -> Theta:
        """From a factor for the columns as they were given."""
        whole, ends = np.linalg.solve(self.noise, factor), np.cumsum([0, *self.sizes])
        return [whole[start:end, start:end] for start, end in pairwise(ends)]

    def profile(self, factor: Floats, method: str, effect: int) -> Profile:
        """That of one effect's variance, given the factor at the maximum."""
        ends = np.cumsum([0, *self.sizes])
        place = int(np.searchsorted(ends, effect, "right")) - 1
        direction = self.noise[effect, ends[place] : ends[place + 1]]
        height = partial(self.height, method=method)
        return Profile(height, self.parameters, self.theta_of(factor), place, direction)

    def observed_root(self, top: Maximum, factor: Floats) -> Floats:
        """The root of the inverse observed information, the covariance's own error included."""
        found = self.regression.derivatives(top.params, factor[None])
        # The directions in which the factor can move: those of each block's triangle.
        free = np.tril(linalg.block_diag(*(np.ones((size, size)) for size in self.sizes))).ravel()
        moves = np.eye(factor.size)[:, free > 0]
        drift = top.inverse[0] @ found.cross[0].T @ moves
        bend = moves.T @ (found.bend[0] @ moves + found.cross[0] @ drift)
        values, axes = np.linalg.eigh(-bend)
        kept = values > 1e-7 * np.abs(values).max()  # on a boundary some moves change nothing
        more = drift @ axes[:, kept] / np.sqrt(values[kept])
        return self.basis.to_params @ np.column_stack([np.linalg.cholesky(top.inverse[0]), more])

    def posterior(self, peak: Peak) -> "SlopePosterior":
        """Nodes that follow the covariance's posterior, under the coarsest rule."""
        finest, self.regression.nodes = self.regression.nodes, RULES[sum(self.sizes)][0]
        latest: list[Maximum] = []

        def restricted(roots: Theta) -> Floats:
            factor = self.factor(roots)
            # Units with no events set no upper bound, and far out no rule is accurate.
            excess = np.maximum(self.spread(factor) / ExactProfile.most_tau2, 1)
            latest[:] = [self.near(factor / np.sqrt(excess)[:, None, None], is_exact=False)]
            taper = 3 * np.log1p(self.spread(factor) / SLOPES_TAPER)
            return latest[0].restricted - taper - self.counts.k * np.log(excess)

        nodes = place_theta_nodes(
            restricted, self.parameters, peak.theta, most=self._node_count(peak), ranks=self._ranks
        )
        self.regression.nodes = finest
        return SlopePosterior(self, nodes, latest[0])

    def _node_count(self, peak: Peak) -> int:
        """A variance that is small beside the noise has a skewed posterior, however many units."""
        least = min(np.linalg.eigvalsh(root @ root.T)[0] for root in peak.theta)
        if self.counts.k * (least / (1 + least)) ** 2 > _WELL_KNOWN:
            return 5 * dimension(self.parameters)
        return (32 if self.counts.k < 200 else 16) * dimension(self.parameters)


class SlopePosterior:
    """The posterior of the covariance and the coefficients, under each target's hyperprior."""

    def __init__(self, likelihood: SlopeLikelihood, nodes: ThetaNodes, top: Maximum) -> None:
        self._nodes, self._to_params, self._top = nodes, likelihood.basis.to_params, top
        self.factor = likelihood.noise @ likelihood.factor(nodes.theta)

    @cached_property
    def _root(self) -> Floats:
        return self._to_params @ np.linalg.cholesky(self._top.inverse)

    def coefficient_nodes(self, params: Floats) -> tuple[Floats, Floats, Floats]:
        """On the basis, the nodes' weights, distances from an estimate, and covariance roots."""
        weights, top = self._nodes.weights("coefficients"), self._top
        return weights, top.params - params, np.linalg.cholesky(top.inverse).astype(float)

    def priors(self, target: Target) -> PriorNodes:
        first = np.sum(self.factor[:, 0] ** 2, axis=1)
        values = (
            first,
            self._nodes.weights(target),
            self._top.params @ self._to_params.T,
            self._root,
        )
        return PriorNodes(Mixture(*(array[None] for array in values)), self.factor)
