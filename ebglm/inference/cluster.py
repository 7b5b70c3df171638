"""The CR2 cluster-robust covariance of a weighted regression (Bell and McCaffrey, 2002).

Let Q be an orthonormal basis of the whitened design, and Q_j cluster j's rows of it. CR2 multiplies
the cluster's residuals by a matrix A_j with A_j (I - Q_j Q_j') A_j' = I, which makes their products
unbiased if the weights are right. Only A_j' Q_j is needed, so the cost is linear in the rows.

A cluster may alone determine a direction of the coefficients, as with its own fixed effect. Its
residuals are then 0 along that "lone" direction, and A_j is a generalised inverse.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.multilevel.errors import by_size
from ebglm.core.sandwich import ClusterSums
from ebglm.design import Design, Labels, name_rows
from ebglm.design.rank import triangle
from ebglm.exceptions import warn
from ebglm.inference.cluster_df import MOST_LEVERAGE, ClusterCovariance
from ebglm.memory import check_memory
from ebglm.progress import progress

SMALL_LEVERAGE = 0.02  # below this, a power series is quicker than eigenvalues
PER_CELL, PER_KEPT_CELL = 3, 8  # the numbers held at the peak, which comes when results are saved

_LONE = (
    "One cluster alone determines some coefficients. Their standard errors leave out that "
    "cluster's own error, so they have no df, p-values or limits."
)


def clustered(design: Design, groups: Any, resid: Floats, sd: Floats) -> ClusterCovariance:
    """CR2 for rows of known ``sd``, in the clusters that ``groups`` names, or each in its own."""
    clusters = Labels(np.arange(len(resid)), design.index)
    if groups is not None:
        clusters = design.grouping(groups, "groups")
    blame = partial(name_lone_cluster, design, clusters.levels)
    return cluster_covariance(design.exog / sd[:, None], resid / sd, clusters.codes, sd, blame)


def cluster_sums_covariance(
    sums: ClusterSums, basis: Floats, design: Design, clusters: pd.Index
) -> ClusterCovariance:
    """CR2 from the clusters' sums, which are taken in a ``basis`` of the design's coefficients."""

    def blame(code: int, along: Floats) -> str:
        return name_lone_cluster(design, clusters, code, basis @ along)

    whitened = cluster_covariance(*sums.pseudo_rows(), blame=blame)
    return replace(whitened, root=basis @ whitened.root, basis=basis @ whitened.basis)


def name_lone_cluster(design: Design, clusters: pd.Index, code: int, direction: Floats) -> str:
    """Say which cluster alone determines which combination of the design's coefficients."""
    shares = np.abs(direction) * np.linalg.norm(design.exog, axis=0)
    terms = name_rows(pd.Index(design.exog_names), shares > 1e-4 * shares.max(), "term")
    return f" One case is {name_rows(clusters, np.array([code]), 'cluster')}, and the {terms}."


def cluster_covariance(
    exog: Floats,
    resid: Floats,
    codes: Ints,
    sd: Floats | None = None,
    blame: Callable[[int, Floats], str] = lambda code, direction: "",
) -> ClusterCovariance:
    """CR2 from a whitened design (n x p) and residuals (n), and cluster codes 0, 1, ...

    Many matrices A_j will do. By default they are symmetric. Given the ``sd`` that the rows were
    divided by, they are symmetric on the rows' own scale, as Pustejovsky and Tipton's (2018) are.
    ``blame`` is for the message about a lone cluster; see `name_lone_cluster`.
    """
    rows, width = exog.shape
    sizes = np.bincount(codes)
    if np.count_nonzero(sizes) < 2:
        raise ValueError('cov_type="cluster" needs at least two clusters.')
    basis = linalg.solve_triangular(triangle(exog.__getitem__, rows, width), np.eye(width))
    ascending = np.sort(sizes[sizes > 0])
    kept = np.where(ascending > 2 * width, width, ascending)
    peak = width * (PER_CELL * rows + PER_KEPT_CELL * kept.sum())
    check_memory(peak, f"CR2 for {rows:,} rows and {width:,} columns", "Use fewer terms or rows.")
    plain, adjusted = np.empty((2, kept.sum(), width))
    scores = np.empty((len(kept), width))
    done = filled = 0
    lone: list[tuple[int, Floats]] = []
    batches = [
        alike[part]
        for alike in by_size(codes)
        for part in blocks(len(alike), alike.shape[1] * width, cells=2**17)
    ]
    for members in progress(batches, "Adjusting the clusters"):
        own = (exog[members.ravel()] @ basis).reshape(*members.shape, width)
        scaled, alone = _adjust(own, None if sd is None else sd[members])
        lone += [(codes[members[j, 0]], direction) for j, direction in alone]
        scores[done : done + len(own)] = np.einsum("jn,jnp->jp", resid[members], scaled)
        if members.shape[1] > 2 * width:  # the df need only the cross-products of these two
            turn, scaled = np.linalg.qr(scaled)
            own = turn.swapaxes(1, 2) @ own
        place = slice(filled, filled + own.shape[0] * own.shape[1])
        plain[place], adjusted[place] = own.reshape(-1, width), scaled.reshape(-1, width)
        done, filled = done + len(own), place.stop
    meat = triangle(scores.__getitem__, len(scores), width)
    description = (
        f"Standard errors are cluster-robust (CR2) over {len(kept):,} clusters, with "
        "Satterthwaite degrees of freedom."
    )
    covariance = ClusterCovariance(basis @ meat.T, description, basis, plain, adjusted, kept)
    if not lone:
        return covariance
    code, direction = lone[0]
    message = _LONE + blame(code, basis @ direction)
    if len(lone) == width:
        raise ValueError(f"{message} That leaves nothing to test. Use the default cov_type.")
    warn(message)
    return covariance.setting_apart(np.array([direction for _, direction in lone]), _LONE)


def _adjust(own: Floats, sd: Floats | None) -> tuple[Floats, list[tuple[int, Floats]]]:
    """A_j' Q_j for clusters of one size (c x n x p), and each lone direction with its cluster."""
    hat = _smaller_product(own)
    leverage, lone = _largest_eigenvalues(hat).max(), []
    if leverage > MOST_LEVERAGE:
        rows, singular, directions = np.linalg.svd(own, full_matrices=False)
        is_lone = singular**2 > MOST_LEVERAGE
        lone = list(zip(np.nonzero(is_lone)[0].tolist(), directions[is_lone], strict=True))
        leverage, rows = np.max(singular**2 * ~is_lone), rows * is_lone[:, None]
    if sd is not None and np.ptp(sd, axis=1).any():
        scaled = _adjust_on_own_scale(own, sd, leverage)
    else:
        root = _inverse_root(hat, leverage)
        scaled = own @ root if own.shape[1] > own.shape[2] else root @ own
    if lone:  # what the inverse made of those directions is arbitrary, and no residual meets it
        scaled -= rows @ (rows.swapaxes(1, 2) @ scaled)
    return scaled, lone


def _smaller_product(own: Floats) -> Floats:
    """Q_j Q_j' or Q_j' Q_j for clusters of one size (c x n x p). Their eigenvalues are the same."""
    return own.swapaxes(1, 2) @ own if own.shape[1] > own.shape[2] else own @ own.swapaxes(1, 2)


def _largest_eigenvalues(hat: Floats) -> Floats:
    """Exact where they could be near 1, and otherwise an upper bound."""
    leverage = np.einsum("jnn->j", hat)
    large = leverage > 0.5
    leverage[large] = np.linalg.eigvalsh(hat[large])[:, -1]
    return leverage


def _inverse_root(hat: Floats, leverage: float) -> Floats:
    """The symmetric (I - H)^(-1/2) of each H, whose eigenvalues are at most ``leverage``."""
    identity = np.eye(hat.shape[1])
    if leverage > SMALL_LEVERAGE:
        values, vectors = np.linalg.eigh(hat)
        return (
            vectors / np.sqrt(1 - np.minimum(values, MOST_LEVERAGE))[:, None]
        ) @ vectors.swapaxes(1, 2)
    terms = int(np.log(1e-15) / np.log(max(leverage, 1e-15)))
    root = identity + (1 - 0.5 / terms) * hat
    for k in range(terms - 1, 0, -1):
        root = identity + (1 - 0.5 / k) * (hat @ root)
    return root


def _adjust_on_own_scale(own: Floats, sd: Floats, leverage: float) -> Floats:
    """V B^(-1/2) Q for B = V (I - Q Q') V, where V holds the squares of ``sd`` (c x n).

    The inverse root is a weighted sum of inverses of B + t, each diagonal but for rank p.
    """
    size, width = own.shape[1:]
    variance = (sd / sd.max(axis=1, keepdims=True))[..., None] ** 2
    target, total = own / variance, np.zeros_like(own)
    hat = own @ own.swapaxes(1, 2) if size <= width else None
    for shift, weight in zip(*_root_rule(variance.min() ** 2 * (1 - leverage)), strict=True):
        diagonal = 1 + shift / variance**2
        if hat is not None:
            total += weight * np.linalg.solve(diagonal * np.eye(size) - hat, target)
            continue
        left, right = own / diagonal, target / diagonal
        inner = np.eye(width) - own.swapaxes(1, 2) @ left
        total += weight * (right + left @ np.linalg.solve(inner, own.swapaxes(1, 2) @ right))
    return total


def _root_rule(lowest: float) -> tuple[Floats, Floats]:
    """Shifts t and weights w with sum w / (x + t) = x^(-1/2), to 1e-10, from ``lowest`` to 1.

    It is the midpoint rule for 2/pi times the integral of 1 / (x + s^2), once Jacobi's elliptic
    functions have spread the nodes evenly (Hale, Higham and Trefethen, 2008).
    """
    pairs = int(np.ceil(0.62 * (3 - np.log(lowest))))
    step = special.ellipkm1(lowest) / (2 * pairs)
    sn, cn, dn, _ = special.ellipj(step * (np.arange(pairs) + 0.5), 1 - lowest)
    shifts = lowest * (sn / cn) ** 2
    weights = 2 / np.pi * step * np.sqrt(lowest) * dn / cn**2
    # The upper half of the nodes mirrors the lower, where the functions are more accurate.
    return np.r_[shifts, lowest / shifts], np.r_[weights, weights * np.sqrt(lowest) / shifts]
