"""The order in which the random effects are eliminated.

Terms that are nested in one another form a chain of levels, each of which costs time linear in its
groups. The others, crossed or correlated, form the border: a sparse matrix beside the chain, which
ends as one dense system. One Markov field may come before them all.
"""

from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.terms import Effects, parents, totals

SMALL_PRODUCT = 2**22  # multiplications, below which a loop over nodes costs more than they do


@dataclass(frozen=True)
class Tier:
    """A level of the chain: the ``terms`` that share its groups, and their columns' total width.

    ``codes`` are the rows' groups, and ``above`` each group's in the next level, if there is one.
    """

    terms: list[int]
    width: int
    codes: Ints
    count: int
    above: Ints | None


def arrange(terms: list[Effects], blocks: Ints | None) -> tuple[list[Tier], list[int]]:
    """The chain from its finest level up, and the border's terms.

    A term of the chain must hold each of the ``blocks`` of correlated errors within one group.
    """

    def within(fine: int, coarse: int) -> Ints | None:
        return parents(terms[fine].codes, terms[fine].count, terms[coarse].codes)

    def can_join(term: int) -> bool:
        own = terms[term]
        splits = blocks is not None and parents(blocks, blocks.max() + 1, own.codes) is None
        if splits or own.correlation is not None:
            return False
        return not chain or within(chain[-1][0], term) is not None

    chain: list[list[int]] = []
    border = []
    for term in sorted(range(len(terms)), key=lambda term: -terms[term].count):
        if not can_join(term):
            border.append(term)
        elif chain and terms[chain[-1][0]].count == terms[term].count:
            chain[-1].append(term)
        else:
            chain.append([term])
    tiers = []
    for depth, members in enumerate(chain):
        first, width = terms[members[0]], sum(terms[term].size for term in members)
        above = within(members[0], chain[depth + 1][0]) if depth + 1 < len(chain) else None
        tiers.append(Tier(members, width, first.codes, first.count, above))
    return tiers, border


def first_field(terms: list[Effects]) -> int | None:
    """The term with the largest Markov field, unless that is quicker to solve in the border.

    If it comes first, each effect that is left to the border costs a pass over all the rows.
    """
    fields = [place for place, term in enumerate(terms) if term.field]
    if not fields:
        return None
    own = terms[first := max(fields, key=lambda place: terms[place].count)]
    others = [terms[place] for place in arrange(terms, own.blocks)[1] if place != first]
    width = sum(term.count * term.size for term in others)
    return first if width * max(len(own.codes), own.count**2) < own.count**3 else None


def merged(values: Floats, codes: Ints, count: int) -> Floats:
    """Sums by group along the last axis."""
    flat = values.reshape(-1, values.shape[-1])
    return totals(codes, count, flat.T).T.reshape(*values.shape[:-1], count)


@dataclass(frozen=True)
class Pairs:
    """Where some ``count`` groups meet the border's ``width`` columns, in order of the groups.

    Values at these pairs (T x w x P) stand for T sparse matrices, with w rows for each group.
    """

    owner: Ints
    column: Ints
    count: int
    width: int
    _recent: deque[tuple[Floats, Floats]] = field(default_factory=lambda: deque(maxlen=3))

    def coarser(self, codes: Ints, count: int) -> tuple["Pairs", Ints]:
        """The pairs of the groups that hold these, and the place of each of these among them."""
        keys, places = np.unique(codes[self.owner] * self.width + self.column, return_inverse=True)
        return Pairs(keys // self.width, keys % self.width, count, self.width), places

    @cached_property
    def _starts(self) -> Ints:
        return np.searchsorted(self.owner, np.arange(self.count + 1))

    def matrix(self, values: Floats | Ints) -> Any:
        """The sparse matrix (K x m) that has some values (P) at the pairs."""
        return sparse.csr_array((values, self.column, self._starts), (self.count, self.width))

    @property
    def _is_dense(self) -> bool:
        return self.count * self.width < 12 * len(self.owner) + 4000

    def rows(self, values: Floats, groups: Ints) -> Floats:
        """The dense rows (T x w x n x m) of some groups."""
        places = self._places[groups] if self._is_dense else self._places[groups].toarray()
        return np.concatenate([np.zeros((*values.shape[:2], 1)), values], axis=2).take(places, 2)

    @cached_property
    def _places(self) -> Any:
        """In each cell, 1 plus the place of its pair; or 0."""
        places = self.matrix(np.arange(1, len(self.owner) + 1))
        return places.toarray() if self._is_dense else places

    def products(self, values: Floats, others: Floats) -> Floats:
        """The cross-products (T x m x m + c) with themselves, and with others (T x w x c x K)."""
        if self._is_dense and self.count * self.width**2 < SMALL_PRODUCT:
            dense = self.rows(values, np.arange(self.count))
            parts = (dense.swapaxes(2, 3) @ each for each in (dense, others.swapaxes(2, 3)))
            return np.concatenate([part.sum(axis=1) for part in parts], axis=2)
        found = np.zeros((len(values), self.width, self.width + others.shape[2]))
        for node, own in enumerate(values):
            found[node, :, : self.width] = self._square(own)
            for row, other in zip(own, others[node], strict=True):
                found[node, :, self.width :] += self.matrix(row).T @ other.T
        return found

    def _square(self, values: Floats) -> Floats:
        """One node's own cross-products, which recur whenever only the border's variances move."""
        for known, square in tuple(self._recent):
            if np.array_equal(known, values):
                return square
        matrix = (
            sparse.vstack(list(map(self.matrix, values)))
            if len(values) > 1
            else self.matrix(*values)
        )
        if self._is_dense:
            square = (dense := matrix.toarray()).T @ dense
        else:
            square = (matrix.T @ matrix).toarray()
        self._recent.append((values, square))
        return square
