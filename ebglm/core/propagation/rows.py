"""The posterior of every row's effects at one theta, in time that is linear in the rows."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.multilevel.elimination import Combinations, Elimination

CELLS = 2**18  # of the border's loadings at a time, or 256 columns of them


class RowEffects(NamedTuple):
    """``left`` is as for `Elimination.project`. See `Posteriors` for the others."""

    left: Floats
    loadings: Floats
    rest: Floats


def at_rows(eliminated: Elimination) -> RowEffects:
    system = eliminated.system
    if system.field is None and system.tiers and system.width * system.nobs > CELLS:
        return _by_parts(eliminated)
    rows = Combinations.of_rows(system)
    parts = blocks(system.nobs, system.width, max(CELLS, 256 * system.width))
    found = [_projected(eliminated, rows.take(part))[0] for part in parts]
    left, loadings, rest = map(np.hstack, zip(*found, strict=True))
    if not system.tiers:  # each row is then a group of its own
        return RowEffects(left, np.sqrt(rest)[None], 0 * rest)
    return RowEffects(left, loadings, rest)


def _projected(eliminated: Elimination, targets: Combinations) -> tuple[RowEffects, Floats]:
    """With them, the last loadings: the border's, if there is one."""
    (left,), loadings = eliminated.project(targets)
    chain, rest = [left[:0]], np.zeros(left.shape[1])
    for (values,), codes in loadings:
        if isinstance(codes, np.ndarray):
            chain.append(values)
        else:
            rest += np.einsum("wn,wn->n", values, values)
    return RowEffects(left, np.vstack(chain), rest), values


def _by_parts(eliminated: Elimination) -> RowEffects:
    """A row is a sum of a few of the border's effects, and of its own finest group's chain.

    Only those are projected, since the border costs the square of its width for each.
    """
    system, m, w = eliminated.system, eliminated.system.width, eliminated.system.depth
    columns = system.border.indices.reshape(system.nobs, -1).T
    entries, finest = system.border.data.reshape(system.nobs, -1).T, system.tiers[0].codes
    nowhere = [np.zeros(m, np.intp)] * len(system.tiers)
    alone = Combinations(np.zeros((len(system.rows), m)), nowhere, sparse.csr_array(np.eye(m)))
    of_border, root = _projected(eliminated, alone)
    left = system.rows[w:] + of_border.left @ system.border.T
    within = (root.T @ root)[columns[:, None], columns]
    rest, loadings = np.einsum("an,bn,abn->n", entries, entries, within), np.empty((w, system.nobs))

    order = np.argsort(finest, kind="stable")
    starts = np.searchsorted(finest[order], np.arange(system.tiers[0].count + 1))
    for part in blocks(len(starts) - 1, m * w, max(CELLS, 256 * m)):
        rows = order[starts[part.start] : starts[part.stop]]
        found, shared = _projected(eliminated, _chains(eliminated, order[starts[part]]))
        own, groups = system.rows[:w, rows], finest[rows] - part.start
        places = groups * w + np.arange(w)[:, None]
        left[:, rows] += np.einsum("an,can->cn", own, found.left[:, places])
        loadings[:, rows] = np.einsum("an,can->cn", own, found.loadings[:, places])
        across = (root.T @ shared)[columns[:, None, rows], places]
        squares = np.einsum("mka,mkb->abk", *[shared.reshape(m, -1, w)] * 2)
        rest[rows] += 2 * np.einsum("en,an,ean->n", entries[:, rows], own, across)
        rest[rows] += np.einsum("an,bn,abn->n", own, own, squares[..., groups])
    return RowEffects(left, loadings, rest)


def _chains(eliminated: Elimination, rows: Ints) -> Combinations:
    """Each of the chain's effects, for each of some rows' groups in turn."""
    system = eliminated.system
    multipliers = np.tile(np.eye(len(system.rows), system.depth), len(rows))
    codes = [tier.codes[rows].repeat(system.depth) for tier in system.tiers]
    return Combinations(multipliers, codes, sparse.csr_array((len(codes[0]), system.width)))
