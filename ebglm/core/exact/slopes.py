"""The likelihood of the covariance of a unit's effects, with the coefficients maximised out."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg

from ebglm.arrays import Floats, Ints
from ebglm.core.constants import SLOPES_TAPER
from ebglm.core.exact.effects import PriorNodes, square_root
from ebglm.core.exact.grouped import GroupedRegression, pooled_params
from ebglm.core.exact.newton import Basis, Maximum, maximise
from ebglm.core.exact.panels import GroupedCounts
from ebglm.core.exact.placement import product_size
from ebglm.core.exact.profile import FAIR, FINE, ExactProfile
from ebglm.core.matrix_nodes import MatrixNodes, place_matrix_nodes
from ebglm.core.matrix_search import MatrixPeak, Roots, climb_from, dimension, highest_matrices
from ebglm.core.mixture import Mixture
from ebglm.core.profile import Target

# By the number of effects, the nodes in each dimension: the first for searching and for the
# posterior of the covariance; later ones for the estimate, until the log-likelihood settles.
RULES = {1: (15, 31, 61), 2: (7, 11, 17, 27, 41), 3: (5, 7, 11, 17)}
_SETTLED = 2e-6  # of the log-likelihood, for each unit
_MOST_CELLS = 2e7  # rows times nodes, past which a rule is not refined
_LOOSE = 0.05  # a gain in the log-likelihood that one step of Newton's method gives well
_MANY_UNITS = 30  # past which one climb finds the peak
_WELL_KNOWN = 60  # units' worth of information on each variance, past which few nodes will do


class SlopeLikelihood:
    """Counts whose units have effects on ``random`` (n x q), independent in blocks of ``sizes``.

    Roots, as the search takes them, are for columns scaled so that the error in a typical unit's
    own effects has the covariance I. Factors are for the columns as given.
    """

    def __init__(
        self, counts: GroupedCounts, exog: Floats, random: Floats, sizes: list[int]
    ) -> None:
        self.counts, self.random, self.sizes = counts, random, sizes
        self.basis = Basis.of(exog * (counts.size > 0)[:, None])
        self.regression = GroupedRegression(
            counts, self.basis.columns, random, RULES[sum(sizes)][0]
        )
        self._latest = pooled_params(counts, self.basis.columns)
        eta = self.basis.columns @ self._latest[0] + counts.offset
        information = random.T * counts.information(eta) @ random / counts.k
        ends = np.cumsum([0, *sizes])
        blocks = [information[a:b, a:b] for a, b in pairwise(ends)]
        self.noise = linalg.block_diag(*(np.linalg.inv(np.linalg.cholesky(b)).T for b in blocks))
        self._squares = random.T @ random / len(random)

    def factor(self, roots: Roots) -> Floats:
        """T x q x q. Each root is made triangular, so that the rule is the same for all of them."""
        whole, start = np.zeros((len(roots[0]), *self.noise.shape)), 0
        for root in roots:
            part = slice(start, start := start + root.shape[1])
            whole[:, part, part] = square_root(root)
        return self.noise @ whole

    def factor_at(self, peak: MatrixPeak) -> Floats:
        return self.factor([root[None] for root in peak.roots])

    def spread(self, factor: Floats) -> Floats:
        """The mean over the rows of the effects' variance (T)."""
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
        whole = covariance[0] + self.noise @ self.noise.T
        if np.abs(np.linalg.solve(whole, covariance - covariance[0])).max() > 0.05:
            return self.solve(factor, _LOOSE)
        first = self.solve(factor[:1], FAIR if is_exact else _LOOSE)
        return first if len(factor) == 1 else self.solve(factor, _LOOSE)

    def height(self, roots: Roots, method: str) -> Floats:
        """The log-likelihood, or by Laplace's method its integral over the coefficients."""
        factor = self.factor(roots)
        return (
            self.solve(factor).restricted if method == "reml" else self.near(factor, True).loglike
        )

    def peak(self, method: str, start: Roots | None = None) -> MatrixPeak:
        """The maximum, under a rule that has been refined until it no longer matters."""

        def height(roots: Roots) -> Floats:
            return self.height(roots, method)

        rules = RULES[sum(self.sizes)]
        self.regression.nodes = rules[0]
        if start is None:
            peak = highest_matrices(height, self.sizes, self.counts.k < _MANY_UNITS)
        else:
            peak = climb_from(height, start)
        value = peak.value
        for finer in rules[1:]:
            if len(self.random) * product_size(finer, sum(self.sizes)) > _MOST_CELLS:
                break
            coarser, self.regression.nodes = self.regression.nodes, finer
            before, value = value, height([root[None] for root in peak.roots])[0]
            if abs(value - before) < _SETTLED * self.counts.k:
                self.regression.nodes = coarser
                break
        return peak if self.regression.nodes == rules[0] else climb_from(height, peak.roots)

    def observed_root(self, top: Maximum, factor: Floats) -> Floats:
        """The root of the inverse observed information, the covariance's own error included."""
        found = self.regression.derivatives(top.params, factor[None])
        # The directions in which the factor can move: those of each block's triangle.
        free = np.tril(linalg.block_diag(*(np.ones((size, size)) for size in self.sizes))).ravel()
        moves = np.kron(self.noise, np.eye(len(factor)))[:, free > 0]
        drift = top.inverse[0] @ found.cross[0].T @ moves
        bend = moves.T @ (found.bend[0] @ moves + found.cross[0] @ drift)
        values, axes = np.linalg.eigh(-bend)
        kept = values > 1e-7 * np.abs(values).max()  # on a boundary some moves change nothing
        more = drift @ axes[:, kept] / np.sqrt(values[kept])
        return self.basis.to_params @ np.column_stack([np.linalg.cholesky(top.inverse[0]), more])

    def posterior(self, peak: MatrixPeak) -> "SlopePosterior":
        """Nodes that follow the covariance's posterior, under the coarsest rule."""
        finest, self.regression.nodes = self.regression.nodes, RULES[sum(self.sizes)][0]
        latest: list[Maximum] = []

        def restricted(roots: Roots) -> Floats:
            factor = self.factor(roots)
            # Units with no events set no upper bound, and far out no rule is accurate.
            excess = np.maximum(self.spread(factor) / ExactProfile.most_tau2, 1)
            latest[:] = [self.near(factor / np.sqrt(excess)[:, None, None], is_exact=False)]
            taper = 3 * np.log1p(self.spread(factor) / SLOPES_TAPER)
            return latest[0].restricted - taper - self.counts.k * np.log(excess)

        nodes = place_matrix_nodes(restricted, peak.roots, most=self._node_count(peak))
        self.regression.nodes = finest
        return SlopePosterior(self, nodes, latest[0])

    def _node_count(self, peak: MatrixPeak) -> int:
        """A variance that is small beside the noise has a skewed posterior, however many units."""
        least = min(np.linalg.eigvalsh(root @ root.T)[0] for root in peak.roots)
        if self.counts.k * (least / (1 + least)) ** 2 > _WELL_KNOWN:
            return 5 * dimension(self.sizes)
        return (32 if self.counts.k < 200 else 16) * dimension(self.sizes)


class SlopePosterior:
    """The posterior of the covariance and the coefficients, under each target's hyperprior."""

    def __init__(self, likelihood: SlopeLikelihood, nodes: MatrixNodes, top: Maximum) -> None:
        self._nodes, self._to_params, self._top = nodes, likelihood.basis.to_params, top
        self.factor = likelihood.factor(nodes.roots)

    @cached_property
    def _root(self) -> Floats:
        return self._to_params @ np.linalg.cholesky(self._top.inverse)

    def priors(self, target: Target) -> PriorNodes:
        first = np.sum(self.factor[:, 0] ** 2, axis=1)
        values = (
            first,
            self._nodes.weights(target),
            self._top.params @ self._to_params.T,
            self._root,
        )
        return PriorNodes(Mixture(*(array[None] for array in values)), self.factor)

    def corrected(self, params: Floats) -> tuple[Floats, Floats]:
        """What `Analysis.corrected` gives, from the mean and the variation of the precision."""
        weights, top = self._nodes.weights("coefficients"), self._top
        precisions = np.linalg.inv(top.inverse)
        precision = np.tensordot(weights, precisions, 1)
        centre = np.linalg.solve(
            precision, np.einsum("t,tpq,tq->p", weights, precisions, top.params)
        )
        plain = np.linalg.cholesky(np.linalg.inv(precision))
        changes = plain.T @ precisions @ plain - np.eye(len(plain))
        values, axes = np.linalg.eigh(np.tensordot(weights, changes @ changes, 1) / 2)
        slope = axes * np.sqrt(np.maximum(values, 0)) @ axes.T
        # The coefficients' spread over the nodes counts as far as each node's precision does.
        tilted = weights * np.trace(changes + np.eye(len(plain)), axis1=1, axis2=2) / len(plain)
        moved = np.linalg.solve(plain, (top.params - centre).T) * np.sqrt(tilted)
        growth = np.linalg.cholesky(np.eye(len(plain)) + moved @ moved.T)
        shrink = np.linalg.inv(growth)
        root = np.column_stack(
            [self._to_params @ plain @ growth, self._to_params @ centre - params]
        )
        return root, shrink @ slope @ shrink.T
