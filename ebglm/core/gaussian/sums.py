"""The weighted regression at any prior variance, from sums whose size does not grow with k.

Every array has a leading axis of m outcomes; a single fit has m = 1. With q = p + 1, everything
about the likelihood follows from the q x q cross-products of [X y] under weights 1/(v + tau2).
"""

import dataclasses
import math
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import numpy as np
from scipy import sparse

from ebglm.arrays import Bools, Floats, Ints, blocks
from ebglm.core.gaussian import stacked
from ebglm.progress import progress

# Any function of v that we sum is analytic within pi of the real axis of log v, so over a range
# of 3 in log v a polynomial through 22 Chebyshev points matches it to about 1e-13.
BIN_WIDTH = 3.0
BIN_NODES = 22
LEAST_TRACE = 1e-9  # of P, beside the largest weight: seven digits survive
CONDENSE_FROM = 1600  # cells of [X y]
MOST_STACKED = 2**22  # numbers in a stack of q x q matrices, past which they are made one at a time


@dataclass(frozen=True)
class Sums:
    """The data as J stand-in units: the units themselves if they are few.

    ``cross`` (m x J x q*q) holds the products of the whitened rows of [X y] in a working basis.
    Coefficients g in that basis are ``origin + basis @ g`` in the caller's.
    """

    variance: Floats  # m x J
    count: Floats  # m x J
    cross: Floats
    origin: Floats  # m x p
    basis: Floats  # m x p x p
    log_det: Floats  # m: log det X'WX less that of the working basis
    lowest: Floats  # m: the range of the variances
    highest: Floats
    nobs: Ints  # m

    def __getitem__(self, outcomes: Ints | Bools) -> "Sums":
        return type(self)(*(getattr(self, f.name)[outcomes] for f in dataclasses.fields(self)))

    @property
    def df_resid(self) -> Ints:
        return self.nobs - self.origin.shape[1]

    def at(self, tau2: Floats) -> "Profile":
        """The regression at each of some prior variances (m x T)."""
        if tau2.shape[1] > 2 and tau2.shape[1] * self.basis[0].size > MOST_STACKED:
            return cast(Profile, _OneAtATime(self, tau2))
        return Profile(self, tau2)

    @property
    def work(self) -> int:
        """The numbers that one outcome's regression holds at one prior variance."""
        return self.variance.shape[1] + (self.origin.shape[1] + 1) ** 2

    def gram(self, weights: Floats) -> Floats:
        """The cross-products (m x T x q x q) under weights (m x T x J)."""
        q = self.origin.shape[1] + 1
        return (weights @ self.cross).reshape(*weights.shape[:2], q, q)

    def resolved_at(self, tau2: Floats) -> "Profile":
        """As `at`, for when the trace of P is wanted.

        That trace is lost to rounding beside a unit of minute variance. tau2 is then raised until
        it shows, which leaves it under a millionth of the variances that the trace comes from.
        """
        while not (profile := self.at(tau2)).resolved:
            tau2 = np.where(profile.trace_p < LEAST_TRACE, 1e3 * profile.unit, tau2)
        return profile

    def log_det_design(self) -> Floats:
        """log det X'X (m)."""
        gram = self.gram(self.variance[:, None])[:, 0, :-1, :-1]
        return 2 * np.log(np.linalg.cholesky(gram).diagonal(0, 1, 2)).sum(axis=1) + self.log_det


@dataclass(frozen=True)
class WideSums(Sums):
    """For a design so wide that its cross-products would outweigh it, the units themselves.

    ``rows`` has each outcome's whitened [X y] (q x k), sparse if it can be, and ``cross`` only the
    squares of y.
    """

    rows: Any  # an array of objects, so that outcomes can be picked

    def gram(self, weights: Floats) -> Floats:
        q = self.origin.shape[1] + 1
        grams = np.empty((*weights.shape[:2], q, q))
        for outcome, node in np.ndindex(weights.shape[:2]):
            scaled = self.rows[outcome] * np.sqrt(weights[outcome, node])
            product = scaled @ scaled.T
            grams[outcome, node] = product.toarray() if sparse.issparse(product) else product
        return grams


def make_sums(endog: Floats, exog: Floats, variance: Floats) -> Sums:
    """Sums for outcomes (m x k) on one design (k x p). An infinite variance marks a missing cell.

    Each outcome must leave the design of full rank.
    """
    (m, k), p = endog.shape, exog.shape[1]
    rows, origin, basis, log_det = _whiten(endog, exog, variance)
    lowest, highest = variance.min(axis=1), variance.max(axis=1)
    count, nobs = np.ones((m, k)), np.array([k] * m)
    if highest.max() == np.inf:
        present = np.isfinite(variance)
        variance = np.where(present, variance, lowest[:, None])
        count, nobs, highest = present.astype(float), present.sum(axis=1), variance.max(axis=1)
    bins = np.ceil((np.log(highest) - np.log(lowest)).max() / BIN_WIDTH)
    if min(k, 1 + BIN_NODES * bins) * (p + 1) ** 2 > max(MOST_STACKED, rows[0].size):
        kept = np.empty(m, dtype=object)
        for i, own in enumerate(rows):
            kept[i] = sparse.csr_array(own) if np.count_nonzero(own) < own.size / 30 else own
        squares = rows[:, -1, :, None] ** 2
        return WideSums(
            variance, count, squares, origin, basis, log_det, lowest, highest, nobs, kept
        )
    if k * (p + 1) < CONDENSE_FROM or k < 2 * BIN_NODES:
        cross = np.einsum("mak,mbk->mkab", rows, rows).reshape(m, k, -1)
    else:
        tables = [_condense(rows[i], variance[i], count[i]) for i in range(m)]
        variance, count, cross = (_stack(parts) for parts in zip(*tables, strict=True))
        variance = np.where(variance > 0, variance, lowest[:, None])
    return Sums(variance, count, cross, origin, basis, log_det, lowest, highest, nobs)


def _stack(parts: tuple[Floats, ...]) -> Floats:
    stacked = np.zeros((len(parts), max(map(len, parts)), *parts[0].shape[1:]))
    for row, part in zip(stacked, parts, strict=True):
        row[: len(part)] = part
    return stacked


def _whiten(endog: Floats, exog: Floats, variance: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Rows of [X y] / sqrt(v) (m x q x k) in a basis that is well conditioned at every tau2.

    Elimination with row pivoting makes each column vanish exactly at the more precise units that
    earlier columns fit. That removes offsets, units and collinearity, and keeps a unit with a
    minute variance from swamping the other directions.
    """
    (m, k), p = endog.shape, exog.shape[1]
    rows = np.empty((m, p + 1, k))
    scale = np.sqrt(variance, out=rows[:, p])
    np.divide(exog.T, scale[:, None], out=rows[:, :p])
    np.divide(endog, scale, out=scale)
    upper = np.zeros((m, p, p + 1))
    _eliminate(rows, upper, 0, p, p + 1)
    basis = np.linalg.inv(upper[:, :, :p])
    origin = (basis @ upper[:, :, p:])[..., 0]
    return rows, origin, basis, 2 * _total(np.log(np.abs(upper.diagonal(0, 1, 2))))


def _eliminate(rows: Floats, upper: Floats, start: int, stop: int, end: int) -> Ints:
    """Pivot on columns start..stop of each outcome in place, clearing them from those up to end.

    Returns the pivot units. LAPACK's LU would reorder the units, and takes one outcome a call.
    """
    outcomes = np.arange(len(rows))
    if stop - start > 8:  # halve, so that a wide design is cleared by matrix products
        middle = (start + stop) // 2
        first = _eliminate(rows, upper, start, middle, middle)
        ends = np.take_along_axis(rows[:, start:end], first[:, None], axis=2).swapaxes(1, 2)
        factors = upper[:, start:middle, middle:end]
        factors[:] = np.linalg.solve(ends[:, :, : middle - start], ends[:, :, middle - start :])
        for part in blocks(rows.shape[2], len(rows) * (end - middle), cells=2**20):
            rows[:, middle:end, part] -= factors.swapaxes(1, 2) @ rows[:, start:middle, part]
        rows[outcomes[:, None], middle:end, first] = 0
        return np.hstack([first, _eliminate(rows, upper, middle, stop, end)])
    pivots = np.empty((len(rows), stop - start), dtype=np.intp)
    for j in range(start, stop):
        pivot = pivots[:, j - start] = np.abs(rows[:, j]).argmax(axis=1)
        top = upper[:, j, j:end] = rows[outcomes, j:end, pivot]
        for part in blocks(rows.shape[2], len(rows) * (end - j)):
            rows[:, j, part] /= top[:, :1]
            rows[:, j + 1 : end, part] -= top[:, 1:, None] * rows[:, j, None, part]
    return pivots


@cache
def _chebyshev(n: int) -> tuple[Floats, Floats]:
    """Chebyshev points, and the matrix from sums of Chebyshev polynomials to weights at them."""
    angles = np.pi * (np.arange(n) + 0.5) / n
    weights = np.cos(np.outer(angles, np.arange(n))) * (2 / n)
    weights[:, 0] /= 2
    return np.cos(angles), weights


def _condense(rows: Floats, variance: Floats, count: Floats) -> tuple[Floats, ...]:
    """One outcome's stand-in units: their variances, counts and cross-products."""
    logs = np.log(variance)
    low, span = logs.min(), np.ptp(logs)
    bins = int(np.ceil(span / BIN_WIDTH))
    if bins <= 1:
        return _condense_bin(rows, logs, count)
    which = np.minimum((logs - low) * (bins / span), bins - 1).astype(np.int16)
    members = (np.flatnonzero(which == b) for b in np.flatnonzero(np.bincount(which)))
    tables = [_condense_bin(rows.take(i, axis=1), logs[i], count[i]) for i in members]
    return tuple(np.concatenate(parts) for parts in zip(*tables, strict=True))


def _condense_bin(rows: Floats, logs: Floats, count: Floats) -> tuple[Floats, Floats, Floats]:
    q, k = rows.shape
    low, high = logs.min(), logs.max()
    middle, half = (low + high) / 2, (high - low) / 2
    n = 1 if half == 0 else min(BIN_NODES, k, 8 + int(10 * half))
    if n == k:
        return np.exp(logs), count, np.einsum("ak,bk->kab", rows, rows).reshape(k, -1)
    moments, counts = np.zeros((n, q, q)), np.zeros(n)
    for part in progress(list(blocks(k, cells=4096)), "Condensing the rows"):
        z = rows[:, part]
        powers = np.empty((n, z.shape[1]))
        powers[0] = 1
        powers[1:2] = (logs[part] - middle) / (half or 1)
        twice = 2 * powers[min(1, n - 1)]
        for j in range(2, n):
            np.subtract(np.multiply(twice, powers[j - 1], out=powers[j]), powers[j - 2], powers[j])
        counts += powers @ count[part]
        for a in range(q):
            left, right = (powers * z[a], z[a:]) if n < q - a else (powers, z[a:] * z[a])
            moments[:, a, a:] += left @ right.T
    moments += np.triu(moments, 1).swapaxes(1, 2)
    points, weights = _chebyshev(n)
    return np.exp(middle + half * points), weights @ counts, weights @ moments.reshape(n, -1)


def _total(values: Floats) -> Floats:
    """The sum over a short last axis, several times faster than ``sum`` for many outcomes."""
    return values @ _ones(values.shape[-1])


_ones = cache(np.ones)


class _lazy:
    """``functools.cached_property`` without the lock that it takes before Python 3.12."""

    def __init__(self, compute: Any) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value


class Profile:
    """The regression at prior variances ``tau2`` (m x T); each quantity is found when asked for.

    W is the matrix of weights and P = W - W X (X'WX)^-1 X'W. Sums of higher powers of the
    weights are multiplied by as many powers of ``unit``, the smallest v + tau2, which frees them
    of the data's units and makes them derivatives in log(unit).
    """

    def __init__(self, sums: Sums, tau2: Floats) -> None:
        self.sums, self.tau2 = sums, tau2
        self._marginal = sums.variance[:, None] + tau2[..., None]
        self._shrink = sums.variance[:, None] / self._marginal
        gram = self.sums.gram(self._shrink)
        gram[..., -1, -1] += 1  # an exact fit must not fail the factorisation
        self._factor = stacked.cholesky(gram)
        self.rss = np.maximum(self._factor[..., -1, -1] ** 2 - 1, 0)  # y'Py
        self._factor[..., -1, -1] = 1

    def _sum(self, values: Floats) -> Floats:
        return (values @ self.sums.count[..., None])[..., 0]

    @_lazy
    def unit(self) -> Floats:
        return self.tau2 + self.sums.lowest[:, None]

    @_lazy
    def loglike(self) -> Floats:
        """The log-likelihood, with the coefficients at their best."""
        constant = self.sums.nobs[:, None] * math.log(2 * math.pi)
        return -0.5 * (constant + self._sum(np.log(self._marginal)) + self.rss)

    @_lazy
    def log_det(self) -> Floats:
        """log det X'WX."""
        return 2 * _total(np.log(self._factor.diagonal(0, -2, -1))) + self.sums.log_det[:, None]

    @_lazy
    def restricted(self) -> Floats:
        """The restricted log-likelihood, up to a constant."""
        return self.loglike - self.log_det / 2

    @_lazy
    def _inverse(self) -> Floats:
        """The factor's inverse, whose last row turns [X y] into the residual."""
        return stacked.lower_inverse(self._factor)

    @_lazy
    def _transposed(self) -> Floats:
        return self._inverse.swapaxes(-1, -2).copy()  # products with a view are three times slower

    @_lazy
    def params(self) -> Floats:
        """The weighted least-squares coefficients (m x T x p)."""
        return self.sums.origin[:, None] - self._inverse[..., -1, :-1] @ self.sums.basis.swapaxes(
            1, 2
        )

    @_lazy
    def root(self) -> Floats:
        """R with R R' = (X'WX)^-1 (m x T x p x p)."""
        return self.sums.basis[:, None] @ self._transposed[..., :-1, :-1]

    @_lazy
    def _relative(self) -> Floats:
        return self.unit[..., None] / self._marginal

    def _whitened(self, weights: Floats) -> Floats:
        return self._inverse @ self.sums.gram(weights) @ self._transposed

    @_lazy
    def second(self) -> Floats:
        """R'X'W^2 X R, bordered by the residual (m x T x q x q)."""
        return self._whitened(self._shrink * self._relative)

    @_lazy
    def third(self) -> Floats:
        """R'X'W^3 X R, bordered by the residual."""
        return self._whitened(self._shrink * self._relative**2)

    @_lazy
    def trace_w(self) -> Floats:
        return self._sum(self._relative)

    @_lazy
    def trace_ww(self) -> Floats:
        return self._sum(self._relative**2)

    @_lazy
    def trace_p(self) -> Floats:
        return self.trace_w - _total(self.second.diagonal(0, -2, -1)[..., :-1])

    @property
    def resolved(self) -> bool:
        return bool(not self.trace_p.min() < LEAST_TRACE)

    @_lazy
    def trace_pp(self) -> Floats:
        rows = (
            _total(self.second[..., :-1, :-1] ** 2) - 2 * self.third.diagonal(0, -2, -1)[..., :-1]
        )
        trace = self.trace_ww + _total(rows)
        return np.maximum(trace, self.trace_p**2 / self.sums.df_resid[:, None])  # against rounding

    @_lazy
    def typical_variance(self) -> Floats:
        """The common v that would give the same trace of P (Higgins and Thompson, 2002)."""
        typical = self.sums.df_resid[:, None] * self.unit / self.trace_p - self.tau2
        return np.minimum(
            np.maximum(typical, self.sums.lowest[:, None]), self.sums.highest[:, None]
        )

    @_lazy
    def ypp(self) -> Floats:
        """y'PPy, the fall of ``rss``."""
        return self.second[..., -1, -1]

    @_lazy
    def yppp(self) -> Floats:
        """y'PPPy."""
        return self.third[..., -1, -1] - _total(self.second[..., -1, :-1] ** 2)


class _OneAtATime:
    """A `Profile` that holds the matrices of only one prior variance at a time."""

    def __init__(self, sums: Sums, tau2: Floats) -> None:
        self.sums, self.tau2 = sums, tau2

    def __getattr__(self, name: str) -> Floats:
        if name.startswith("_"):
            raise AttributeError(name)
        names = ("loglike", "restricted") if name in ("loglike", "restricted") else (name,)
        found: dict[str, Floats] = {}
        for node in progress(range(self.tau2.shape[1]), "Fitting at each tau2"):
            profile = Profile(self.sums, self.tau2[:, node, None])
            for each in names:
                values = getattr(profile, each)
                if node == 0:
                    found[each] = np.empty((*self.tau2.shape, *values.shape[2:]))
                found[each][:, node] = values[:, 0]
        if found[name].ndim < 4:  # stacks of matrices are too large to keep
            vars(self).update(found)
        return found[name]
