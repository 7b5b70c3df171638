"""The posterior of every row's effects at one theta, in time that is linear in the rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ebglm.arrays import Floats, blocks
from ebglm.core.multilevel.elimination import Combinations, Elimination
from ebglm.core.multilevel.system import System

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
    nowhere = [np.zeros(m, np.intp)] * len(system.tiers)
    alone = Combinations(np.zeros((len(system.rows), m)), nowhere, sparse.csr_array(np.eye(m)))
    of_border, root = _projected(eliminated, alone)
    covariance = root.T @ root

    # Each effect of the chain, for each finest group in turn.
    order, starts = np.arange(system.nobs)[system.in_order[0]], system.in_order[1]
    groups = [tier.codes[order[starts]].repeat(w) for tier in system.tiers]
    multipliers = np.tile(np.eye(len(system.rows), w), len(starts))
    (left,), chain = eliminated.through_chain(multipliers[None], groups)
    reach = eliminated.onto_border(chain, groups)
    left += of_border.left @ reach.T

    own, places = system.rows[:w], system.tiers[0].codes * w + np.arange(w)[:, None]
    left = np.einsum("an,can->cn", own, left.take(places, axis=1))
    left += system.rows[w:] + (system.border @ of_border.left.T).T
    loadings = np.einsum("an,can->cn", own, np.hstack(chain)[0].take(places, axis=1))
    return RowEffects(left, loadings, _border_variances(system, reach, covariance))


def _border_variances(system: System, reach: Any, covariance: Floats) -> Floats:
    """Those that the border's effects give each row, directly and by its chain's ``reach``."""
    w, finest = system.depth, system.tiers[0].codes
    columns = system.border.indices.reshape(system.nobs, -1).T
    entries = system.border.data.reshape(system.nobs, -1).T
    found = np.einsum("an,bn,abn->n", entries, entries, covariance[columns[:, None], columns])
    order = np.arange(system.nobs)[system.in_order[0]]
    starts = np.append(system.in_order[1], system.nobs)
    for part in blocks(len(starts) - 1, system.width * w, max(CELLS, 256 * system.width)):
        rows, some = (
            order[starts[part.start] : starts[part.stop]],
            reach[w * part.start : w * part.stop],
        )
        own, groups = system.rows[:w, rows], finest[rows] - part.start
        across = (some @ covariance).reshape(-1, w, system.width)
        squares = np.einsum("kam,kbm->abk", some.toarray().reshape(across.shape), across)
        found[rows] += np.einsum("an,bn,abn->n", own, own, squares.take(groups, axis=2))
        direct = across[groups, :, columns[:, rows]]
        found[rows] += 2 * np.einsum("en,an,ena->n", entries[:, rows], own, direct)
    return found
