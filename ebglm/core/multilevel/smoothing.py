"""A Markov field eliminated from the rows, which leaves it as part of their errors."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.layout import merged
from ebglm.core.multilevel.terms import Effects

Normals = Callable[[int, int, np.random.Generator], Floats]  # at a node, draws (size x n)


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
        sites = self._sites[groups]

        def normals(node: int, size: int, rng: np.random.Generator) -> Floats:
            draws = self._posterior.draws(node, rng.standard_normal((size, self._sd.shape[1])))
            return draws[:, sites] / self._sd[node, sites]

        return self._root * self._sd[:, sites], normals
