"""The random effects eliminated from a `System`, at T values of the variance parameters at once.

With effects L u for standard normal u, this is the Cholesky factorisation of L'Z'WZL + I, carried
through the columns of [X y]. It never inverts L, so a singular covariance needs no special care.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.layout import Tier, merged
from ebglm.core.multilevel.smoothing import Normals, Smoothing
from ebglm.core.multilevel.system import System
from ebglm.core.multilevel.terms import Effects


@dataclass(frozen=True)
class Combinations:
    """n linear combinations of the effects, written as a `System` writes its rows.

    ``rows`` (w + p + 1 x n) has their multipliers for the chain, and their [X y]. ``codes`` has
    their group in each tier, or -1, and ``border`` (n x m, sparse) their other multipliers.
    ``field`` has their groups and multipliers in the system's first field, if they have any. With
    a ``blend`` (sparse), those groups are its rows, each a weighted sum of the field's own.
    """

    rows: Floats
    codes: list[Ints]
    border: Any
    field: Effects | None = None
    blend: Any = None

    @classmethod
    def of_rows(cls, system: System) -> "Combinations":
        codes = [tier.codes for tier in system.tiers]
        field = None if system.field is None else system.terms[system.field]
        return cls(system.rows, codes, system.border if system.width else None, field)

    @classmethod
    def of(
        cls, system: System, exog: Floats, parts: dict[int, Effects], blends: dict[int, Any]
    ) -> "Combinations":
        """From working rows of X and, for some terms, groups (-1 for none) and multipliers.

        A term in ``blends``, which is not of the chain, has weighted sums of its groups as groups.
        """
        rows, start = np.zeros((len(system.rows), len(exog))), 0
        rows[system.depth : -1] = exog.T
        codes, held = [], np.full(len(exog), -1)
        first = -1 if system.field is None else system.field
        field, blend = parts.get(first), blends.get(first)
        if field and blend is None and system.tiers:
            held = np.where(field.codes < 0, -1, system.holders_of_field[field.codes])
        for tier in system.tiers:
            for term in tier.terms:
                own = system.terms[term]
                if (part := parts.get(term)) is not None:
                    known, places = part.codes >= 0, np.empty(tier.count, dtype=np.intp)
                    places[own.codes] = tier.codes
                    named = np.where(known, places[part.codes], held)
                    if ((named != held) & (held >= 0)).any():
                        raise ValueError(
                            "A row puts a known group inside another group than the one that held "
                            "it in the fit. Correct its labels, or give the inner group a new one."
                        )
                    rows[start : start + own.size], held = part.exog.T * known, named
                start += own.size
            codes.append(held)
            held = held if tier.above is None else np.where(held < 0, -1, tier.above[held])

        def columns(term: int) -> Any:
            own = system.terms[term]
            if term not in parts:
                return sparse.csr_array((len(exog), own.count * own.size))
            if term not in blends:
                return parts[term].matrix
            return parts[term].matrix @ sparse.kron(blends[term], np.eye(own.size))

        border = [columns(term) for term in system.border_terms]
        stacked = sparse.csr_array(sparse.hstack(border)) if border else None
        return cls(rows, codes, stacked, field, blend)

    def take(self, part: Ints | slice) -> "Combinations":
        border = None if self.border is None else self.border[part]
        codes, field = [codes[part] for codes in self.codes], self.field and self.field.take(part)
        return Combinations(self.rows[:, part], codes, border, field, self.blend)


class Loading(NamedTuple):
    """Multipliers (T x w x n) of independent standard normals, which each group of ``codes`` has.

    Without codes, all n combinations share the same normals. A field's are correlated, so in their
    place it has the function that draws them.
    """

    values: Floats
    codes: Ints | Normals | None = None


class _Factor(NamedTuple):
    """A tier's root (T x w x w), its rows of the factor (T x w x c x K), and those at its pairs."""

    root: Floats
    upper: Floats
    side: Floats


def _turned(root: Floats, values: Floats) -> Floats:
    """L' times values (T or 1 x w x ...)."""
    flat = values.reshape(len(values), root.shape[1], -1)
    product = root * flat if root.shape[1] == 1 else root.swapaxes(1, 2) @ flat
    return product.reshape(len(root), *values.shape[1:])


def _forward(upper: Floats, values: Floats) -> Floats:
    """Solve U'x = values (T x w x n) in place, for upper factors (T x w x w x n)."""
    for j in range(values.shape[1]):
        values[:, j] /= upper[:, j, j]
        values[:, j + 1 :] -= upper[:, j, j + 1 :] * values[:, j, None]
    return values


class Elimination:
    """``roots`` has each term's (T x q x q), and ``tau2`` (T) is added to each error's variance.

    ``shapes`` (T x s) are the parameters of the terms' structures.

    Attributes
    ----------
    log_det : that of V, the covariance of the rows (T).
    gram, plain : [X y]' V^-1 [X y] (T x p + 1 x p + 1), and the same without random terms.
    information : for each term, what each group's rows say of its effects (T x q x q x K), once
        the terms before it are allowed for.
    """

    def __init__(self, system: System, roots: list[Floats], tau2: Floats, shapes: Floats) -> None:
        self.system, self.roots, self.tau2, nodes = system, roots, tau2, len(tau2)
        self.information = dict[int, Floats]()
        self.field: Smoothing | None = None
        if system.field is None:
            sums = system.products(tau2, shapes)
        else:
            self.field, sums = system.smoothed(roots, tau2, shapes)
            self.information[system.field] = self.field.information[:, None, None]
        self.plain = sums.plain
        self.log_det, self.gram, self._border = (
            np.broadcast_to(values, (nodes, *values.shape[1:])).copy()
            for values in (sums.log_det, sums.plain, sums.border)
        )
        self._factors: list[_Factor] = []
        chain, side = sums.chain, sums.side
        for depth, tier in enumerate(system.tiers):
            chain, side = self._eliminate(depth, tier, chain, side)
        if system.width:
            self._eliminate_border(shapes)

    def _root_of(self, tier: Tier, chain: Floats) -> Floats:
        """The tier's block-diagonal root. Each term's information is noted on the way."""
        root, start = np.zeros((len(self.tau2), tier.width, tier.width)), 0
        for term in tier.terms:
            own = slice(start, start + self.system.terms[term].size)
            root[:, own, own], self.information[term] = self.roots[term], chain[:, own, own]
            start = own.stop
        return root

    def _eliminate(self, depth: int, tier: Tier, chain: Floats, side: Floats) -> tuple[Any, Any]:
        """Eliminate a tier from its sums, and return those of the next."""
        w, root, system = tier.width, self._root_of(tier, chain), self.system
        upper = _turned(root, chain[:, :w])
        for j in range(w):
            upper[:, j, :w] = _turned(root, upper[:, j, :w])
        for j in range(w):
            for i in range(j):
                upper[:, j, j:] -= upper[:, i, j, None] * upper[:, i, j:]
            pivot = np.maximum(upper[:, j, j], 0) + 1
            self.log_det += np.log(pivot).sum(axis=1)
            upper[:, j, j] = np.sqrt(pivot, out=pivot)
            upper[:, j, j + 1 :] /= pivot[:, None]
        higher, fixed = upper[:, :, w : chain.shape[1]], upper[:, :, chain.shape[1] :]
        self.gram -= (fixed @ fixed.swapaxes(2, 3)).sum(axis=1)

        own_side = side
        if system.width:
            pairs = system.pairs[depth + 1][0]
            own_side = _forward(upper[:, :, :w][..., pairs.owner], _turned(root, side[:, :w]))
            self._border -= pairs.products(own_side, fixed)
        self._factors.append(_Factor(root, upper, own_side))
        if tier.above is None:
            return None, None

        chain = chain[:, w:, w:] - np.einsum("tjak,tjbk->tabk", higher, upper[:, :, w:])
        if system.width:
            side = side[:, w:] - np.einsum("tjap,tjp->tap", higher[..., pairs.owner], own_side)
            coarser, places = system.pairs[depth + 2]
            side = merged(side, places, len(coarser.owner))
        return merged(chain, tier.above, system.tiers[depth + 1].count), side

    def _turn_border(self, values: Floats) -> Floats:
        """The border's L' times values (T x m x c)."""
        turned, start = np.empty(values.shape), 0
        for term in self.system.border_terms:
            count, q = self.system.terms[term].count, self.system.terms[term].size
            part, root = slice(start, start := start + count * q), self.roots[term][:, None]
            own, out = (
                each[:, part].reshape(len(values), count, q, -1) for each in (values, turned)
            )
            (np.multiply if q == 1 else np.matmul)(root.swapaxes(2, 3), own, out=out)
        return turned

    def _eliminate_border(self, shapes: Floats) -> None:
        m, start = self.system.width, 0
        for term in self.system.border_terms:
            count, q = self.system.terms[term].count, self.system.terms[term].size
            places = start + np.arange(count) * q + np.arange(q)[:, None]
            self.information[term] = self._border[:, places[:, None], places]
            start += count * q
        turned = self._turn_border(self._border)
        self._lower = self._turn_border(turned[..., :m].swapaxes(1, 2))
        self._border = turned[..., m:].copy()
        for node, (lower, fixed) in enumerate(zip(self._lower, self._border, strict=True)):
            precision, log_det = self.system.precision(shapes[node])
            lower += precision
            failed = lapack.dpotrf(lower.T, overwrite_a=True)[1]  # in place, since it is contiguous
            fixed[:] = 0 if failed else lapack.dtrtrs(lower.T, fixed, trans=1)[0]
            self.log_det[node] += np.inf if failed else 2 * np.log(lower.diagonal()).sum() - log_det
        self.gram -= self._border.swapaxes(1, 2) @ self._border

    @cached_property
    def _inverse(self) -> Floats:
        """The inverse of the border's lower factor, in whose place it is kept."""
        for lower in self._lower:
            lower[:] = lapack.dtrtri(lower.T)[0].T
        return self._lower

    def project(self, targets: Combinations, errors: bool = True) -> tuple[Floats, list[Loading]]:
        """Each combination's [X y] less what the effects predict of it (T x p + 1 x n).

        Given the coefficients g, the effects' part of a combination has a posterior mean of
        y - X g less the same from these values. The loadings are those of its error; the
        field's and the border's, which are dear, are left out without ``errors``.
        """
        system, loadings = self.system, []
        left = np.repeat(targets.rows[None], len(self.tau2), axis=0)
        if system.width:
            border = np.repeat(targets.border.toarray()[None], len(self.tau2), axis=0)
        if self.field and (own := targets.field):
            reach = own.exog[:, 0] * (own.codes >= 0)
            field = self.field if targets.blend is None else self.field.averaged(targets.blend)
            effects = reach * field.effects(own.codes)
            left -= effects[:, : len(system.rows)]
            if system.width:
                border -= effects[:, len(system.rows) :].swapaxes(1, 2)
            if errors:
                sd, normals = field.errors(own.codes)
                loadings.append(Loading((reach * sd)[:, None], normals))
        left, chain = self.through_chain(left, targets.codes)
        loadings += map(Loading, chain, targets.codes)
        if system.width:
            for depth, (loading, codes) in enumerate(zip(chain, targets.codes, strict=True)):
                rows = system.pairs[depth + 1][0].rows(self._factors[depth].side, codes)
                border -= np.einsum("tjn,tjnm->tnm", loading, rows)
            turned = self._turn_border(border.swapaxes(1, 2))
            left -= (self._border.swapaxes(1, 2) @ self._inverse) @ turned
            if errors:
                loadings.append(Loading(self._inverse @ turned))
        return left, loadings

    def through_chain(self, rows: Floats, groups: list[Ints]) -> tuple[Floats, list[Floats]]:
        """The chain's part of `project`: what it leaves of some rows, and each tier's loadings."""
        loadings = []
        for tier, factor, codes in zip(self.system.tiers, self._factors, groups, strict=True):
            w, upper = tier.width, factor.upper.take(codes, axis=3)
            loadings.append(_forward(upper[:, :, :w], _turned(factor.root, rows[:, :w])))
            rows = rows[:, w:] - np.einsum("tjn,tjcn->tcn", loadings[-1], upper[:, :, w:])
        return rows, loadings

    def onto_border(self, loadings: list[Floats], groups: list[Ints]) -> Any:
        """At the first node, the border's multipliers (n x m, sparse) that those loadings imply."""
        return -sum(
            sparse.diags_array(loading) @ pairs.matrix(side)[codes]
            for (pairs, _), factor, tier, codes in zip(
                self.system.pairs[1:], self._factors, loadings, groups, strict=True
            )
            for loading, side in zip(tier[0], factor.side[0], strict=True)
        )
