"""The degrees of freedom of CR2: Satterthwaite's, and Tipton and Pustejovsky's (2015) joint test.

For q orthonormal contrasts C, clusters i and j give the q x q matrix
P_ij = C' F_i' (I - H)_ij F_j C, where F_j is the adjusted basis A_j' Q_j and H the hat matrix. The
q x q covariance has the total variance sum_ij tr(P_ij)^2 + tr(P_ij^2). A Wishart matrix has that
variance if its df are q (q + 1) over it. The sum is taken in whichever order is the cheapest.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from ebglm.arrays import Bools, Floats, Ints, blocks
from ebglm.inference.covariance import Covariance
from ebglm.progress import progress
from ebglm.storage import stored

MOST_LEVERAGE = 1 - 2e-6  # nearer to 1, rounding would swamp the df
MOST_SUMMED = 30  # coefficients; their fourth power is the size of the sums over clusters
MOST_CROSSED = 4000  # contrasts times coefficients; a matrix that wide is 128 MB
MOST_WORK = 10**13  # multiplications for one joint test: some minutes


@dataclass(frozen=True)
class _WishartCovariance(Covariance):
    """``basis`` (p x p) takes contrasts to the coordinates of the orthonormal design."""

    basis: Floats

    @property
    @abstractmethod
    def _lone(self) -> Bools:
        """The coordinates that rest on one cluster. A contrast that uses any has no df."""

    @property
    @abstractmethod
    def clusters(self) -> int: ...

    @abstractmethod
    def _variance_of_each(self, contrasts: Floats) -> Floats:
        """The total variance for each single contrast (n x p), of length 1."""

    @abstractmethod
    def _variance_of_set(self, contrasts: Floats) -> float:
        """The total variance for one set of orthonormal contrasts (p x q)."""

    def _along(self, contrasts: Floats) -> tuple[Floats, Bools]:
        """The contrasts' coordinates, of length 1, and whether each has df."""
        along = contrasts @ self.basis
        along /= np.linalg.norm(along, axis=1, keepdims=True)
        return along, np.sum(along[:, self._lone] ** 2, axis=1) < 1 - MOST_LEVERAGE

    def df(self, contrasts: Floats) -> Floats:
        along, has_df = self._along(contrasts)
        return 2 / np.where(has_df, self._variance_of_each(along), np.nan)

    def joint(self, contrasts: Floats) -> tuple[float, float]:
        q, df, (along, has_df) = len(contrasts), np.nan, self._along(contrasts)
        if not has_df.all():
            return np.nan, np.nan
        if q < self.clusters:
            df = q * (q + 1) / self._variance_of_set(np.linalg.qr(along.T)[0])
        if not df > q - 1:
            raise ValueError(
                f"{self.clusters:,} clusters are too few to test {q} contrasts jointly. Test fewer "
                "at a time."
            )
        return (df - q + 1) / df, df - q + 1


@stored("cluster-sums")
@dataclass(frozen=True)
class SummedClusterCovariance(_WishartCovariance):
    """The total variance is a quadratic ``form`` (p^2 x p^2) in the entries of C C'."""

    form: Floats
    count: int

    @property
    def clusters(self) -> int:
        return self.count

    @property
    def _lone(self) -> Bools:
        return self.form.diagonal()[:: len(self.basis) + 1] == 0

    def _variance_of_each(self, contrasts: Floats) -> Floats:
        variance = np.empty(len(contrasts))
        parts = list(blocks(len(contrasts), len(self.form), cells=2**19))
        for part in progress(parts, "CR2 df"):
            outer = (contrasts[part, :, None] * contrasts[part, None]).reshape(-1, len(self.form))
            variance[part] = np.einsum("na,na->n", outer @ self.form, outer)
        return variance

    def _variance_of_set(self, contrasts: Floats) -> float:
        outer = (contrasts @ contrasts.T).ravel()
        return float(outer @ self.form @ outer)


@stored("cluster-coefficients")
@dataclass(frozen=True)
class CoefficientCovariance(Covariance):
    """What remains of a wide design's CR2 without its rows: the ``degrees`` of each coefficient."""

    degrees: Floats

    def df(self, contrasts: Floats) -> Floats:
        if (np.count_nonzero(contrasts, axis=1) > 1).any():
            raise self._needs_rows()
        return self.degrees[np.abs(contrasts).argmax(axis=1)]

    def joint(self, contrasts: Floats) -> tuple[float, float]:
        raise self._needs_rows()

    def _needs_rows(self) -> ValueError:
        return ValueError(
            f"With over {MOST_SUMMED} coefficients, the cluster-robust df of anything but a single "
            "one need the data, which remove_data() dropped. Fit again."
        )


@stored("cluster-covariance")
@dataclass(frozen=True)
class ClusterCovariance(_WishartCovariance):
    """``plain`` has the rows of each Q_j and ``adjusted`` those of F_j, ``sizes`` of them in turn.

    A large cluster's rows are rotated so that p of them are enough.
    """

    plain: Floats
    adjusted: Floats
    sizes: Ints

    @property
    def clusters(self) -> int:
        return len(self.sizes)

    @cached_property
    def _lone(self) -> Bools:
        return np.count_nonzero(self.adjusted, axis=0) == 0

    def without_rows(self) -> Covariance:
        width = len(self.basis)
        if width <= MOST_SUMMED:
            return self._summed
        return CoefficientCovariance(self.root, self.description, self.df(np.eye(width)))

    def setting_apart(self, lone: Floats, note: str) -> "ClusterCovariance":
        """In coordinates that start with some ``lone`` directions (r x p), where each F_j is 0.

        A generalised inverse need not leave the others' variances unbiased, so they are scaled to
        give the expected covariance I, which the df assume.
        """
        rest = linalg.null_space(lone)
        expected = self.adjusted.T @ self.adjusted
        for plain, adjusted in self._batches(len(rest) ** 2, 0):
            shared = (plain.swapaxes(1, 2) @ adjusted).reshape(-1, len(rest))
            expected -= shared.T @ shared
        root = np.linalg.cholesky(rest.T @ expected @ rest)
        return replace(
            self,
            description=f"{self.description} {note}",
            basis=self.basis @ np.hstack([lone.T, rest @ root]),
            adjusted=self.adjusted @ np.hstack([0 * lone.T, rest @ np.linalg.inv(root).T]),
        )

    def _batches(self, per_cluster: int, per_row: int) -> Iterator[tuple[Floats, Floats]]:
        """Both sets of rows (c x r x p), for as many clusters as keep the temporaries small."""
        firsts = np.flatnonzero(np.diff(self.sizes, prepend=0))
        start = 0
        for size, count in zip(
            self.sizes[firsts], np.diff(firsts, append=self.clusters), strict=True
        ):
            for part in blocks(count, per_cluster + size * per_row, cells=2**19):
                rows = slice(start + size * part.start, start + size * part.stop)
                shape = (-1, size, len(self.basis))
                yield self.plain[rows].reshape(shape), self.adjusted[rows].reshape(shape)
            start += size * count

    @cached_property
    def _summed(self) -> SummedClusterCovariance:
        p = len(self.basis)
        within, crossed = np.zeros((2, p * p, p * p))
        for plain, adjusted in progress(list(self._batches(p * p, 0)), "CR2 df"):
            own, shared = adjusted.swapaxes(1, 2) @ adjusted, plain.swapaxes(1, 2) @ adjusted
            rest = own - 2 * shared.swapaxes(1, 2) @ shared
            within += own.reshape(-1, p * p).T @ rest.reshape(-1, p * p)
            crossed += shared.reshape(-1, p * p).T @ shared.reshape(-1, p * p)
        crossed = crossed.reshape(p, p, p, p)
        between = np.einsum("xayc,xbyd->abcd", crossed, crossed, optimize=True)
        squared_trace = within.reshape(p, p, p, p) + between
        form = squared_trace + squared_trace.transpose(1, 2, 3, 0)  # with the trace of the square
        # Only the symmetric part matters, and the rest would say more about the rows.
        for swap in ((1, 0, 2, 3), (0, 1, 3, 2), (2, 3, 0, 1)):
            form = (form + form.transpose(swap)) / 2
        return SummedClusterCovariance(
            self.root, self.description, self.basis, form.reshape(p * p, -1), self.clusters
        )

    def _variance_of_each(self, contrasts: Floats) -> Floats:
        p = len(self.basis)
        if p <= MOST_SUMMED and len(contrasts) > 4 * p:
            return self._summed._variance_of_each(contrasts)
        distinct, position = np.unique(contrasts, axis=0, return_inverse=True)
        parts = list(blocks(len(distinct), p * max(p, 64), cells=2**19))
        variance = [self._by_cluster(distinct[part, :, None]) for part in progress(parts, "CR2 df")]
        return np.concatenate(variance)[position.ravel()]

    def _variance_of_set(self, contrasts: Floats) -> float:
        p, q = contrasts.shape
        by_cluster = self.clusters * (p * q) ** 2 if p * q <= MOST_CROSSED else np.inf
        by_pair = len(self.plain) ** 2 * (p + q + 20 * int(self.sizes.max()))
        if min(by_cluster, by_pair) > MOST_WORK:
            raise ValueError(
                f"A joint test of {q} contrasts among {p} coefficients in {self.clusters:,} "
                "clusters is past the limit of time. Test fewer at once."
            )
        if by_cluster < by_pair:
            return float(self._by_cluster(contrasts[None], "CR2 joint test")[0])
        return self._by_pair(contrasts)

    def _by_cluster(self, sets: Floats, job: str | None = None) -> Floats:
        """For each set of contrasts (n x p x q), from sums of the clusters' p x q matrices."""
        n, p, q = sets.shape
        side_by_side = sets.transpose(1, 0, 2).reshape(p, n * q)
        total, crossed = np.zeros(n), np.zeros((n, q * p, q * p))
        batches = list(self._batches(n * q * p // 4, n * q))
        for plain, adjusted in progress(batches, job) if job else batches:
            count, size = plain.shape[:2]
            along = (adjusted.reshape(-1, p) @ side_by_side).reshape(count, size, n, q)
            shared = (along.reshape(count, size, -1).swapaxes(1, 2) @ plain).reshape(count, n, q, p)
            own = np.einsum("jrns,jrnt->jnst", along, along)
            rest = own - 2 * np.einsum("jnsp,jntp->jnst", shared, shared)
            total += np.einsum("jnss,jntt->n", own, rest) + np.einsum("jnst,jnst->n", own, rest)
            flat = shared.reshape(count, n, q * p).swapaxes(0, 1)
            crossed += flat.swapaxes(1, 2) @ flat
        cube = crossed.reshape(n, q, p, q, p)
        total += np.einsum("nsatb,nsatb->n", cube, cube) + np.einsum("nsatb,ntasb->n", cube, cube)
        return total

    def _by_pair(self, contrasts: Floats) -> float:
        """For one set of contrasts, from the r x r matrices of each pair of clusters."""
        batches = [(plain, adjusted @ contrasts) for plain, adjusted in self._batches(0, 2**10)]
        total = 0.0
        for i in progress(range(len(batches)), "CR2 joint test"):
            for j in range(i + 1):
                residual = -_cross(batches[i][0], batches[j][0])
                if i == j:
                    same = np.arange(len(residual))
                    residual[same, same] += np.eye(residual.shape[2])
                product = residual @ _cross(batches[i][1], batches[j][1]).swapaxes(2, 3)
                squares = np.sum(np.einsum("ijrr->ij", product) ** 2)
                total += (1 if i == j else 2) * (
                    squares + np.einsum("ijrs,ijsr->", product, product)
                )
        return float(total)


def _cross(first: Floats, second: Floats) -> Floats:
    """The products (c x d x r x s) of each of some matrices (c x r x p) with each of others."""
    flat = first.reshape(-1, first.shape[2]) @ second.reshape(-1, second.shape[2]).T
    return flat.reshape(*first.shape[:2], *second.shape[:2]).swapaxes(1, 2)
