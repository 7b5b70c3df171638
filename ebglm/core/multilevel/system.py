"""Henderson's equations of a mixed model, as sums that need the rows only if tau2 changes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.errors import Errors
from ebglm.core.multilevel.layout import Pairs, arrange, merged
from ebglm.core.multilevel.means import Means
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
    """

    def __init__(
        self, columns: Floats, terms: list[Effects], errors: Errors, means: Means | None = None
    ) -> None:
        self.terms, self.errors, self.means = terms, errors, means
        self.tiers, self.border_terms = arrange(terms, errors.blocks)
        own = [terms[term].exog.T for tier in self.tiers for term in tier.terms]
        self.rows = errors.rotated(np.vstack([*own, columns.T]).T).T  # w + p + 1 x n
        self.nobs, self.depth = len(columns), sum(tier.width for tier in self.tiers)
        self.width = sum(terms[term].count * terms[term].size for term in self.border_terms)
        self._latest: tuple[float, CrossProducts] | None = None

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

    def terms_at(self, shapes: Floats) -> list[Effects]:
        """The terms, with the correlations that their structures have at some shapes (s)."""
        found, start = [], 0
        for term in self.terms:
            if term.structure:
                own = shapes[start : (start := start + len(term.structure.shapes))]
                term = replace(term, correlation=term.structure.correlation(own))
            found.append(term)
        return found

    def precision(self, shapes: Floats) -> tuple[Floats, float]:
        """The inverse correlation of the border's standardised effects, and its log determinant."""
        return self._invert(self.terms_at(shapes)) if shapes.size else self._fixed_precision

    @cached_property
    def _fixed_precision(self) -> tuple[Floats, float]:
        return self._invert(self.terms)

    def _invert(self, terms: list[Effects]) -> tuple[Floats, float]:
        parts, log_det = [], 0.0
        for term in (terms[term] for term in self.border_terms):
            inverse = np.eye(term.count)
            if term.correlation is not None:
                factor = linalg.cho_factor(term.correlation)
                inverse = linalg.cho_solve(factor, inverse)
                log_det -= 2 * term.size * np.log(factor[0].diagonal()).sum()
            parts.append(np.kron(inverse, np.eye(term.size)))
        return linalg.block_diag(*parts), log_det

    @property
    def work(self) -> int:
        """About how many numbers the elimination holds at one node."""
        finest = self.tiers[0].count if self.tiers else 0
        side = self.depth * self.border.nnz if self.width else 0
        return self.depth * len(self.rows) * finest + side + (self.width + len(self.rows)) ** 2

    def products(self, tau2: Floats) -> CrossProducts:
        """The products at each tau2 (T), or just once if all are the same."""
        if (tau2 == tau2[0]).all():
            if self._latest is None or self._latest[0] != tau2[0]:
                self._latest = tau2[0], self._weigh(tau2[:1])
            return self._latest[1]
        distinct, places = np.unique(tau2, return_inverse=True)
        return self._weigh(distinct).take(places)

    def _weigh(self, tau2: Floats) -> CrossProducts:
        weights = 1 / (self.errors.variance + tau2[:, None])
        own, columns, nodes = self.rows[: self.depth], self.rows[self.depth :], len(tau2)
        if nodes > len(columns):
            plain = weights @ (columns[:, None] * columns).reshape(-1, self.nobs).T
        else:
            plain = (weights[:, None] * columns) @ columns.T
        chain = np.empty(
            (nodes, self.depth, len(self.rows), self.tiers[0].count if own.size else 0)
        )
        for i, j in zip(*np.triu_indices(self.depth, 0, len(self.rows)), strict=True):
            chain[:, i, j] = self._by_finest(own[i] * self.rows[j], weights)
            if j < self.depth:
                chain[:, j, i] = chain[:, i, j]
        side = border = np.empty((nodes, 0, 0))
        if self.width:
            rows, roots = self.pairs[0][0], np.sqrt(weights)[:, None]
            entries = roots[..., rows.owner] * self.border.data
            border = rows.products(entries, (roots * columns)[:, None])
            if self.tiers:
                finest, places = self.pairs[1]
                side = merged(entries * (roots * own)[..., rows.owner], places, len(finest.owner))
        plain = plain.reshape(nodes, len(columns), len(columns))
        return CrossProducts(-np.log(weights).sum(axis=1), plain, chain, side, border)

    def _by_finest(self, values: Floats, weights: Floats) -> Floats:
        """The sums (T x K) of values (n) under weights (T x n), in each finest group."""
        finest = self.tiers[0]
        if len(weights) == 1:
            return np.bincount(finest.codes, values * weights[0], finest.count).astype(float)
        order, starts = self._sorted
        return np.add.reduceat((weights * values)[:, order], starts, axis=1)

    @cached_property
    def _sorted(self) -> tuple[Ints | slice, Ints]:
        """The order that brings each finest group's rows together, and where each then starts."""
        codes = self.tiers[0].codes
        order = slice(None) if (codes[1:] >= codes[:-1]).all() else np.argsort(codes, kind="stable")
        return order, np.searchsorted(codes[order], np.arange(self.tiers[0].count))
