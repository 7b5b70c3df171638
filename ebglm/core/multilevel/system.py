"""Henderson's equations of a mixed model, as sums that need the rows only if tau2 changes."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import linalg, sparse

from ebglm.arrays import Floats, Ints, stable_order
from ebglm.core.multilevel.errors import Errors
from ebglm.core.multilevel.layout import Pairs, arrange, first_field, merged
from ebglm.core.multilevel.means import Means
from ebglm.core.multilevel.smoothing import Smoothing
from ebglm.core.multilevel.terms import Effects


@dataclass(frozen=True)
class CrossProducts:
    """Weighted products at T values of tau2. The chain has w columns, and the border m.

    Attributes
    ----------
    log_det : of the errors' covariance (T).
    plain : of [X y] with itself (T x p + 1 x p + 1).
    chain : of the chain with itself and [X y], in each finest group (T x w x w + p + 1 x K).
    side : of the chain with the border, at the finest groups' pairs (T x w x P).
    border : of the border with itself and [X y] (T x m x m + p + 1).
    """

    log_det: Floats
    plain: Floats
    chain: Floats
    side: Floats
    border: Floats

    def take(self, nodes: Ints) -> "CrossProducts":
        return CrossProducts(*(values[nodes] for values in vars(self).values()))


class System:
    """Working columns [X y] (n x p + 1), random terms and errors. It holds the rows rotated.

    If the rows are groups' ``means``, and the term their levels, that solver has the likelihood.
    ``field`` is the place of a term that is eliminated before the chain, if one is.
    """

    def __init__(
        self, columns: Floats, terms: list[Effects], errors: Errors, means: Means | None = None
    ) -> None:
        self._columns, self.terms, self.errors, self.means = columns, terms, errors, means
        self.field = first_field(terms) if errors.blocks is None else None
        blocks = errors.blocks if self.field is None else terms[self.field].blocks
        self.tiers, others = arrange(terms, blocks)
        self.border_terms = [term for term in others if term != self.field]
        own = [terms[term].exog.T for tier in self.tiers for term in tier.terms]
        self.rows = errors.rotated(np.vstack([*own, columns.T]).T).T  # w + p + 1 x n
        self.nobs, self.depth = len(columns), sum(tier.width for tier in self.tiers)
        self.width = sum(terms[term].count * terms[term].size for term in self.border_terms)
        self._latest: tuple[float, CrossProducts] | None = None

    def with_terms(self, terms: list[Effects]) -> "System":
        return System(self._columns, terms, self.errors)

    def reweighted(self, response: Floats, errors: Errors) -> "System":
        """The same layout for another working response (n), and other independent errors."""
        other = copy.copy(self)
        other.rows, other.errors = np.vstack([self.rows[:-1], response]), errors
        other._columns, other._latest = other.rows[self.depth :].T, None
        return other

    @cached_property
    def border(self) -> Any:
        """The border's columns (n x m), sparse."""
        parts = [self.terms[term].matrix for term in self.border_terms]
        return sparse.csr_array(self.errors.rotated(sparse.hstack(parts, format="csr")))

    @cached_property
    def pairs(self) -> list[tuple[Pairs, Ints]]:
        """The pairs of the rows and then of each tier, with the places of those before them."""
        owner = np.repeat(np.arange(self.nobs), np.diff(self.border.indptr))
        found = [(Pairs(owner, self.border.indices.astype(np.intp), self.nobs, self.width), owner)]
        codes: Any = self.tiers[0].codes if self.tiers else None
        for tier in self.tiers:
            found.append(found[-1][0].coarser(codes, tier.count))
            codes = tier.above
        return found

    @cached_property
    def holders_of_field(self) -> Ints:
        """For each of the field's groups, the chain's finest group that holds it, or -1."""
        assert self.field is not None
        field = self.terms[self.field].field
        assert field is not None
        found = np.full(field.blocks.max() + 1, -1)
        found[self.terms[self.field].blocks] = self.tiers[0].codes
        return found[field.blocks[field.sites]]

    @property
    def is_crossed(self) -> bool:
        """Whether some two terms' groups are not nested, either way."""
        pairs = combinations(self.terms if self.width else (), 2)
        return not all(a.lies_in(b) or b.lies_in(a) for a, b in pairs)

    def by_term(self, shapes: Floats | Ints) -> list[Any]:
        """Each term's own shapes, along the last axis, and then any that are left."""
        counts = [len(term.structure.shapes) if term.structure else 0 for term in self.terms]
        return np.split(shapes, np.cumsum(counts, dtype=int), axis=-1)

    def terms_at(self, shapes: Floats) -> list[Effects]:
        """The terms, with the correlations that their structures have at some shapes (s)."""
        return [
            replace(term, correlation=term.structure.correlation(own)) if term.structure else term
            for term, own in zip(self.terms, self.by_term(shapes), strict=False)
        ]

    def precision(self, shapes: Floats) -> tuple[Floats, float]:
        """The inverse correlation of the border's standardised effects, and its log determinant."""
        varies = any(self.terms[term].structure for term in self.border_terms)
        return self._invert(self.terms_at(shapes)) if varies else self._fixed_precision

    @cached_property
    def _fixed_precision(self) -> tuple[Floats, float]:
        return self._invert(self.terms)

    def _invert(self, terms: list[Effects]) -> tuple[Floats, float]:
        parts, log_det = [], 0.0
        for term in (terms[term] for term in self.border_terms):
            inverse = np.eye(term.count)
            if term.field and term.count == len(term.field.blocks):
                inverse, own = term.correlation.inverse()
                log_det += own
            elif term.correlation is not None:
                factor = linalg.cho_factor(np.asarray(term.correlation))
                inverse = linalg.cho_solve(factor, inverse)
                log_det -= 2 * term.size * np.log(factor[0].diagonal()).sum()
            parts.append(np.kron(inverse, np.eye(term.size)) if term.size > 1 else inverse)
        return linalg.block_diag(*parts), log_det

    @property
    def work(self) -> int:
        """About how many numbers the elimination holds at one node."""
        finest = self.tiers[0].count if self.tiers else 0
        side = self.depth * self.border.nnz if self.width else 0
        if self.field is not None and (field := self.terms[self.field].field):
            side += (self.width + len(self.rows)) * self.nobs + field.work
        return self.depth * len(self.rows) * finest + side + (self.width + len(self.rows)) ** 2

    def products(self, tau2: Floats, shapes: Floats) -> CrossProducts:
        """The products at each tau2 (T), or just once if all are the same."""
        if self.errors.logs is not None:
            return self._weigh(self.errors.added(tau2, shapes))
        if (tau2 == tau2[0]).all():
            if self._latest is None or self._latest[0] != tau2[0]:
                self._latest = tau2[0], self._weigh(tau2[:1, None])
            return self._latest[1]
        distinct, places = np.unique(tau2, return_inverse=True)
        return self._weigh(distinct[:, None]).take(places)

    def smoothed(
        self, roots: list[Floats], tau2: Floats, shapes: Floats
    ) -> tuple[Smoothing, CrossProducts]:
        """The field's fit to the rows and the border, and their products once it is eliminated."""
        assert self.field is not None
        variance, ours = self.errors.variance + self.errors.added(tau2, shapes), len(self.rows)
        columns = np.vstack([self.rows, self.border.T.toarray()]) if self.width else self.rows
        own = roots[self.field][:, 0, 0], self.by_term(shapes)[self.field][:, 0]
        field = Smoothing(self.terms[self.field], columns, 1 / variance, *own)
        solved, border = field.solved(), np.empty((len(tau2), 0, 0))
        products = solved[self.depth :].swapaxes(0, 1) @ self.rows[self.depth :].T
        plain, crossed = np.split(products, [ours - self.depth], axis=1)
        if self.width:
            square = (solved[ours:].reshape(-1, self.nobs) @ self.border).reshape(
                self.width, len(tau2), -1
            )
            border = np.concatenate([square.swapaxes(0, 1), crossed], axis=2)
        log_det = np.log(variance).sum(axis=1) + field.log_det
        chain = self._of_chain(solved[: self.depth])
        return field, CrossProducts(log_det, plain, *chain, border)

    def _weigh(self, added: Floats) -> CrossProducts:
        weights = 1 / (self.errors.variance + added)
        own, columns, nodes = self.rows[: self.depth], self.rows[self.depth :], len(added)
        if nodes > len(columns):
            plain = weights @ (columns[:, None] * columns).reshape(-1, self.nobs).T
        else:
            plain = (weights[:, None] * columns) @ columns.T
        border = np.empty((nodes, 0, 0))
        if self.width:
            rows, roots = self.pairs[0][0], np.sqrt(weights)[:, None]
            entries = roots[..., rows.owner] * self.border.data
            border = rows.products(entries, (roots * columns)[:, None])
        plain = plain.reshape(nodes, len(columns), len(columns))
        chain = self._of_chain(own[:, None] * weights)
        return CrossProducts(-np.log(weights).sum(axis=1), plain, *chain, border)

    def _of_chain(self, solved: Floats) -> tuple[Floats, Floats]:
        """The ``chain`` and the ``side``, from the chain's columns times the errors' precision."""
        finest, nodes = self.tiers[0].count if self.tiers else 0, solved.shape[1]
        chain, side = np.empty((nodes, self.depth, len(self.rows), finest)), np.empty((nodes, 0, 0))
        for i, j in zip(*np.triu_indices(self.depth, 0, len(self.rows)), strict=True):
            chain[:, i, j] = self._by_finest(self.rows[j], solved[i])
            if j < self.depth:
                chain[:, j, i] = chain[:, i, j]
        if self.width and self.tiers:
            (rows, _), (pairs, places) = self.pairs[:2]
            entries = solved.swapaxes(0, 1)[..., rows.owner] * self.border.data
            side = merged(entries, places, len(pairs.owner))
        return chain, side

    def _by_finest(self, values: Floats, weights: Floats) -> Floats:
        """The sums (T x K) of values (n) under weights (T x n), in each finest group."""
        finest = self.tiers[0]
        if len(weights) == 1:
            return np.bincount(finest.codes, values * weights[0], finest.count).astype(float)
        order, starts = self.in_order
        return np.add.reduceat((weights * values)[:, order], starts, axis=1)

    @cached_property
    def in_order(self) -> tuple[Ints | slice, Ints]:
        """The order that brings each finest group's rows together, and where each then starts."""
        codes = self.tiers[0].codes
        order = slice(None) if (codes[1:] >= codes[:-1]).all() else stable_order(codes)
        return order, np.searchsorted(codes[order], np.arange(self.tiers[0].count))
