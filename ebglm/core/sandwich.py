"""The one rule for what a model may have missed: its covariance is raised to the sandwich's.

In each direction in which the groups' scores scatter more than the model allows, the variance
becomes the cluster-robust one. A contrast that is estimated within groups then has its 1 / df moved
toward the sandwich's, by a root of the share of its variance that is in excess. The sandwich alone
is noisy with few groups, and the model alone is wrong if slopes vary by group or errors are
correlated along time.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from ebglm.arrays import Floats, Ints
from ebglm.core.constants import EXCESS_POWER, LEAST_SANDWICH_DF
from ebglm.core.multilevel.errors import by_size
from ebglm.core.multilevel.terms import parents, totals
from ebglm.storage import stored

MOST_CELLS = 2**16  # of the clusters' information that is kept for the degrees of freedom


@dataclass(frozen=True)
class ClusterSums:
    """What each cluster says of the coefficients, in the basis of unit plug-in covariance.

    Attributes
    ----------
    exog, solved : rows (n x p) whose products in a cluster are its information H, such as X and
        V^-1 X.
    codes : each row's cluster.
    scores : each cluster's (K x p).
    within : contrasts (m x p) that span those which vary within the clusters.
    """

    exog: Floats
    solved: Floats
    codes: Ints
    scores: Floats
    within: Floats

    @classmethod
    def of(
        cls, exog: Floats, solved: Floats, resid: Floats, deviations: Floats, codes: Ints
    ) -> "ClusterSums":
        """``deviations`` are rows of X less their clusters' means."""
        scores = totals(codes, codes.max() + 1, solved * resid[:, None])
        sizes, axes = np.linalg.eigh(deviations.T @ deviations)
        varies = sizes > 1e-12 * np.einsum("np,np->", exog, exog) / max(len(sizes), 1)
        return cls(exog, solved, codes, scores, axes.T[varies])

    def _totals(self, values: Floats) -> Floats:
        return totals(self.codes, len(self.scores), values)

    def merged(self, coarser: Ints) -> "ClusterSums":
        """The sums of larger clusters, given the one that holds each of these."""
        scores = totals(coarser, coarser.max() + 1, self.scores)
        return replace(self, codes=coarser[self.codes], scores=scores)

    def pseudo_rows(self) -> tuple[Floats, Floats, Ints]:
        """Independent rows and residuals that give each cluster's sums, and their clusters."""
        gram = np.stack([self._totals(each[:, None] * self.solved) for each in self.exog.T], axis=1)
        values, vectors = np.linalg.eigh((gram + gram.swapaxes(1, 2)) / 2)
        kept = values > 1e-12 * values[:, -1:]
        roots, axes = np.sqrt(values[kept]), vectors.swapaxes(1, 2)[kept]
        codes = np.nonzero(kept)[0]
        return axes * roots[:, None], np.sum(axes * self.scores[codes], axis=1) / roots, codes

    def sandwich(self) -> Floats:
        """The covariance (p x p), with the model's for whatever runs across the clusters.

        Each score s is raised for its leverage along s. That is (I - H)^(-1/2) s, as in CR2, if s
        is an axis of H, as it is in a balanced design.
        """
        along = np.einsum("np,np->n", self.solved, self.scores[self.codes])
        turned = self._totals(self.exog * along[:, None])
        squares = np.einsum("kp,kp->k", self.scores, self.scores)
        leverage = np.einsum("kp,kp->k", self.scores, turned) / (squares + 1e-300)
        room = np.sqrt(np.clip(1 - leverage, 1e-6, 1))
        adjusted = self.scores + turned / (room * (1 + room))[:, None]
        inside = self.exog.T @ self.solved
        return adjusted.T @ adjusted + np.eye(len(inside)) - (inside + inside.T) / 2

    def shares(self, span: Floats) -> Floats:
        """A few matrices B with sum (c'Bc)^2 = sum (c'Hc)^2, for c on orthonormal axes (p x m).

        Past `MOST_CELLS`, the clusters with the least information are taken to be all alike.
        """
        count, m = len(self.scores), span.shape[1]
        if not m:
            return np.empty((0, 0, 0))
        exog, solved, most = self.exog @ span, self.solved @ span, max(MOST_CELLS // m**2, 4)
        leverage = np.bincount(self.codes, np.einsum("nm,nm->n", exog, solved))
        least = np.sort(leverage)[-most] * (1 + 1e-9) if count > most else -np.inf
        rows = np.flatnonzero(leverage[self.codes] > least)
        members = [rows[each] for each in by_size(self.codes[rows])] if len(rows) else []
        own = np.concatenate(
            [np.empty((0, m, m)), *(exog[e].swapaxes(1, 2) @ solved[e] for e in members)]
        )
        others = (exog.T @ solved - own.sum(axis=0)) / np.sqrt(max(count - len(own), 1))
        own = np.concatenate([own, others[None]])
        flat = (own + own.swapaxes(1, 2)).reshape(len(own), -1) / 2
        _, sizes, axes = np.linalg.svd(flat, full_matrices=False)
        return (sizes[:, None] * axes)[sizes > 1e-7 * sizes[0]].reshape(-1, m, m)


@stored("sandwich-excess")
@dataclass(frozen=True)
class Excess:
    """What one grouping adds to a covariance: a ``root`` (p x r), and what gives its df.

    Those are the `ClusterSums.shares` on a ``span`` of the contrasts that vary within its groups.
    """

    root: Floats
    span: Floats
    shares: Floats

    def noise(self, contrasts: Floats) -> Floats:
        """1 / df of the sandwich, for each of some contrasts of length 1 (n x p)."""
        within, total = contrasts @ self.span, np.zeros(len(contrasts))
        for share in self.shares:
            total += np.einsum("nm,nm->n", within @ share, within) ** 2
        return _less_one_df(total)

    def joint_noise(self, contrasts: Floats) -> Floats:
        """The same for independent contrasts (q x p) together, as for a Wishart matrix."""
        q, within = len(contrasts), self.span.T @ np.linalg.qr(contrasts.T)[0]
        parts = within.T @ self.shares @ within
        spread = np.sum(parts**2) + np.sum(np.trace(parts, axis1=1, axis2=2) ** 2)
        return _less_one_df(spread / (q * (q + 1)))


def _less_one_df(noise: Floats) -> Floats:
    """From one over the number of clusters that count, since the fit uses one of them up."""
    return 1 / np.maximum(1 / (noise + 1e-300) - 1, LEAST_SANDWICH_DF)


def raised_df(model: Floats, added: list[Floats], noises: list[Floats]) -> Floats:
    """The most df of contrasts, from the model's variances, and each grouping's and their noise."""
    excess = np.sum(added, axis=0) + 1e-300
    noise = np.sum(np.multiply(added, noises), axis=0) / excess
    noise = noise * (excess / (model + excess)) ** EXCESS_POWER
    return np.where(noise > 1e-15, 1 / np.maximum(noise, 1e-15), np.inf)


def raise_to_sandwich(
    root: Floats, groupings: Mapping[str, Ints], sums_of: Callable[[Ints], ClusterSums]
) -> dict[str, Excess]:
    """By grouping, what its sandwich adds to a covariance.

    ``root`` is the model's, in the basis of the sums, and each grouping has the rows' codes.
    Crossed groupings add their excesses. One that holds another adds only what that left out.
    """
    found: dict[str, Excess] = {}
    for name, codes in sorted(groupings.items(), key=lambda item: -item[1].max()):
        finer = ((groupings[other], excess.root) for other, excess in found.items())
        held = [part for fine, part in finer if parents(fine, fine.max() + 1, codes) is not None]
        known, sums = np.hstack([root, *held]), sums_of(codes)
        base = known @ known.T
        ratios, directions = linalg.eigh(sums.sandwich(), base, check_finite=False)
        added = base @ directions[:, ratios > 1] * np.sqrt(ratios[ratios > 1] - 1)
        span = np.linalg.qr(sums.within.T)[0]
        found[name] = Excess(added, span, sums.shares(span))
    return found
