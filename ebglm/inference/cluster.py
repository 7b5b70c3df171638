"""The CR2 cluster-robust covariance of a weighted regression, with its degrees of freedom.

Bell and McCaffrey's (2002) adjustment and df, and Tipton and Pustejovsky's (2015) approximate
Hotelling test, applied to the whitened rows. A cluster's block of the hat matrix has rank p at
most, so it is kept as eigenvalues and directions in the space of the coefficients.
"""

from dataclasses import dataclass

import numpy as np

from ebglm.arrays import Floats, Ints, blocks
from ebglm.inference.covariance import Covariance
from ebglm.progress import progress
from ebglm.storage import stored


@stored("cluster-covariance")
@dataclass(frozen=True)
class ClusterCovariance(Covariance):
    """``basis`` (p x p) takes contrasts to coordinates that make the whitened design orthonormal.

    Cluster j owns the rows of ``directions`` (r x p) and ``leverages`` (r) from ``starts[j]`` on.
    """

    basis: Floats
    directions: Floats
    leverages: Floats
    starts: Ints

    def _wishart_df(self, contrasts: Floats) -> Floats:
        """The df of the Wishart as variable as the covariance of each set (n x q x p)."""
        n, q, p = contrasts.shape
        orthonormal = np.linalg.qr((contrasts @ self.basis).swapaxes(1, 2))[0]
        along = np.einsum("rp,npq->rnq", self.directions, orthonormal, optimize=True)
        leverage = self.leverages[:, None, None]
        scaled = along * (leverage / np.sqrt(1 - leverage))
        own = along[..., None] * (along * (leverage / (1 - leverage)))[:, :, None]
        own = np.add.reduceat(own, self.starts)
        shared = np.add.reduceat(scaled[..., None] * self.directions[:, None, None], self.starts)
        inner = shared @ shared.swapaxes(-1, -2)
        flat = shared.reshape(-1, n, q * p).swapaxes(0, 1)
        outer = (flat.swapaxes(1, 2) @ flat).reshape(n, q, p, q, p)
        total = (
            np.einsum("jnss,jntt->n", own, own - 2 * inner)
            + np.einsum("jnst,jnst->n", own, own - 2 * inner)
            + np.einsum("nsatb,nsatb->n", outer, outer + outer.swapaxes(1, 3))
        )
        return q * (q + 1) / total

    def df(self, contrasts: Floats) -> Floats:
        distinct, position = np.unique(contrasts, axis=0, return_inverse=True)
        parts = list(blocks(len(distinct), self.directions.size, cells=2**21))
        df = [self._wishart_df(distinct[part, None]) for part in progress(parts, "CR2 df")]
        return np.concatenate(df)[position.ravel()]

    def joint(self, contrasts: Floats) -> tuple[float, float]:
        q = len(contrasts)
        df = float(self._wishart_df(contrasts[None])[0]) if q < len(self.starts) else np.nan
        if not df > q - 1:
            raise ValueError(f"There are too few clusters to test {q} contrasts jointly.")
        return (df - q + 1) / df, df - q + 1


def cluster_covariance(exog: Floats, resid: Floats, codes: Ints) -> ClusterCovariance:
    """CR2 from a whitened design (n x p) and residuals (n), and cluster codes 0, 1, ..."""
    sizes = np.bincount(codes)
    if len(sizes) < 2:
        raise ValueError('cov_type="cluster" needs at least two clusters.')
    orthonormal, triangle = np.linalg.qr(exog)
    basis, width = np.linalg.inv(triangle), exog.shape[1]
    order = np.lexsort((codes, sizes[codes]))
    scores, directions, leverages, ranks = [], [], [], []
    start = 0
    for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        rows = order[start : start + size * count].reshape(count, size)
        start += rows.size
        left, singular, right = np.linalg.svd(orthonormal[rows], full_matrices=False)
        if singular.max() > 1 - 1e-6:  # nearer to 1, rounding would swamp the df
            raise ValueError(
                "One cluster alone determines a coefficient, so it has no cluster-robust error. "
                "Drop the term that singles that cluster out, or use the default cov_type."
            )
        along = np.einsum("jnr,jn->jr", left, resid[rows]) * singular / np.sqrt(1 - singular**2)
        scores.append(np.einsum("jr,jrp->jp", along, right))
        directions.append(right.reshape(-1, width))
        leverages.append(singular.ravel() ** 2)
        ranks.append(np.full(count, singular.shape[1]))
    leverage, rank = np.concatenate(leverages), np.concatenate(ranks)
    meat = np.asarray(np.linalg.qr(np.vstack([*scores, np.zeros((width, width))]), mode="r"))
    return ClusterCovariance(
        basis @ meat.T,
        f"Standard errors are cluster-robust (CR2) over {len(sizes):,} clusters, with "
        "Satterthwaite degrees of freedom.",
        basis,
        np.concatenate(directions),
        leverage,
        np.cumsum(rank) - rank,
    )
