"""A Markov field eliminated from the rows, which leaves it as part of their errors."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.layout import merged
from ebglm.core.multilevel.terms import Effects
from ebglm.core.theta.parameters import of_eigenvalues

Normals = Callable[[int, int, np.random.Generator], Floats]  # at a node, draws (size x n)
FEW_SUMS = 4  # so few are drawn from their own covariance, and not with the whole field


class Smoothing:
    """Some columns (c x n) regressed on a term's field, at T nodes.

    The errors have the precisions ``weights`` (T x n), and the term has a ``root`` and a ``shape``
    (T). R is the covariance of the errors and the field together.

    Attributes
    ----------
    log_det : that of R, less that of the errors' own covariance (T).
    information : what each group's rows say of its effect (T x K).
    """

    def __init__(
        self, term: Effects, columns: Floats, weights: Floats, root: Floats, shape: Floats
    ) -> None:
        assert term.field is not None
        self._blocks, self._averages = term.field.blocks, dict[int, "Averages"]()
        self._sites, self._root = term.field.sites, np.abs(root)[:, None]
        self._columns, self._weights, self._reach = columns, weights, term.exog[:, 0]
        sites, count = self._sites[term.codes], len(term.field.blocks)
        in_order = np.array_equal(sites, np.arange(count))  # which spares copies
        self._rows = slice(None) if in_order else sites
        if term.has_single_rows:
            self._means = np.zeros((len(columns), 1, count))
            self._means[:, 0, self._rows] = columns / self._reach
            own = np.zeros((len(root), count))
            own[:, self._rows] = weights * self._reach**2
        else:
            own = merged(weights * self._reach**2, sites, count)
            self._means = merged(weights * self._reach * columns[:, None], sites, count)
            self._means /= own + 1e-300
        # What the field leaves of the sites' means is found directly. Since nothing is subtracted,
        # the errors may be minute beside the field.
        prior, log_det = term.field.at(shape)
        self._posterior, self._single = prior.plus(self._root**2 * own), term.has_single_rows
        self._left, self.log_det = self._posterior.solve(prior.times(self._means))
        self.log_det, self.information = self.log_det - log_det, own[:, self._sites]

    def solved(self) -> Floats:
        """R^-1 times the columns (c x T x n)."""
        if self._single:
            return self._left[..., self._rows] * (self._reach * self._weights)
        effects = (self._means - self._left)[..., self._rows]
        return self._weights * (self._columns[:, None] - self._reach * effects)

    def effects(self, groups: Ints) -> Floats:
        """Some groups' best predictions from each column (T x c x n)."""
        sites = self._sites[groups]
        return (self._means[..., sites] - self._left[..., sites]).swapaxes(0, 1)

    @cached_property
    def _sd(self) -> Floats:
        return np.sqrt(self._posterior.variances())

    def errors(self, groups: Ints) -> tuple[Floats, Normals]:
        """Those predictions' standard deviations (T x n), and draws of their standard errors."""
        sites, count = self._sites[groups], len(self._blocks)
        sd = self._sd[:, sites]
        return self._root * sd, self.normals(lambda: sparse.eye_array(count).tocsr()[sites], sd)

    def normals(self, sums: Callable[[], Any], sd: Floats) -> Normals:
        """Draws of the errors in some sums of the sites (n x m, sparse), over their sd (T x n)."""
        weights = cache(sums)

        @cache
        def roots() -> Floats:
            rows = weights().toarray()
            solved = self._posterior.solve(np.repeat(rows[:, None], len(sd), axis=1))[0]
            return of_eigenvalues(lambda v: np.sqrt(v.clip(0)), solved.swapaxes(0, 1) @ rows.T)

        def draw(node: int, size: int, rng: np.random.Generator) -> Floats:
            count, sites = weights().shape
            if count <= FEW_SUMS:
                return rng.standard_normal((size, count)) @ roots()[node] / sd[node]
            whole = self._posterior.draws(node, rng.standard_normal((size, sites)))
            return (weights() @ whole.T).T / sd[node]

        return draw

    def averaged(self, blend: Any) -> "Averages":
        """The same for weighted sums of the groups, which are kept for the next call."""
        if id(blend) not in self._averages:
            self._averages = {id(blend): Averages(self, blend)}
        return self._averages[id(blend)]


class Averages:
    """Weighted sums of a field's groups (n x K, sparse), each of which lies in one block."""

    def __init__(self, field: Smoothing, blend: Any) -> None:
        self._field, self._blend = field, blend
        places = blend.data, field._sites[blend.indices], blend.indptr
        self._weights = sparse.csr_array(places, (blend.shape[0], len(field._blocks)))
        self._effects = self._sums((field._means - field._left).swapaxes(0, 1))

    def _sums(self, values: Floats) -> Floats:
        flat = values.reshape(-1, values.shape[-1])
        return (self._weights @ flat.T).T.reshape(*values.shape[:-1], -1)

    def effects(self, sums: Ints) -> Floats:
        return self._effects[..., sums]

    @cached_property
    def _sd(self) -> Floats:
        """Blocks are independent, so one solution serves a sum from each."""
        weights, posterior = self._weights, self._field._posterior
        blocks = self._field._blocks[weights.indices[weights.indptr[:-1]]]
        order = np.argsort(blocks, kind="stable")
        turns = np.arange(len(blocks)) - np.searchsorted(blocks[order], blocks[order])
        variances = np.empty((len(posterior.diagonal), len(blocks)))
        for turn in range(turns.max() + 1):
            own = weights[chosen := order[turns == turn]]
            solved = posterior.solve(np.tile(own.sum(axis=0), (1, len(variances), 1)))[0][0]
            variances[:, chosen] = (own @ solved.T).T
        return np.sqrt(variances)

    def errors(self, sums: Ints) -> tuple[Floats, Normals]:
        sd = self._sd[:, sums]
        return self._field._root * sd, self._field.normals(lambda: self._weights[sums], sd)
