"""The likelihood of normal units at any prior variance, from sums that do not grow with k.

Every array has a leading axis of m outcomes; a single fit has m = 1. With q = p + 1, everything
about the likelihood follows from the q x q cross-products of [X y] under weights 1/(v + tau2).
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from scipy import sparse

from ebglm.arrays import WIDE, Floats, Ints, blocks
from ebglm.core.gaussian.condensing import BIN_NODES, BIN_WIDTH, condense
from ebglm.core.gaussian.regression import OneAtATime, WeightedFit
from ebglm.core.gaussian.whitening import whiten
from ebglm.core.profile import REML, RESTRICTED, VarianceProfile
from ebglm.progress import progress

LEAST_TRACE = 1e-9  # of P, beside the largest weight: seven digits survive
CONDENSE_FROM = 1600  # cells of [X y]
MOST_STACKED = 2**22  # numbers in a stack of q x q matrices, past which they are made one at a time


@dataclass(frozen=True)
class Sums(VarianceProfile):
    """The data as J stand-in units: the units themselves if they are few.

    ``cross`` (m x J x q*q) holds the products of the whitened rows of [X y] in a working basis.
    Coefficients g in that basis are ``origin + basis @ g`` in the caller's. ``fixed``
    (m x q x q), if any, has the products of further rows, whose weights no prior variance changes.
    """

    step = 0.25

    variance: Floats  # m x J
    count: Floats  # m x J
    cross: Floats
    origin: Floats  # m x p
    basis: Floats  # m x p x p
    log_det: Floats  # m: log det X'WX less that of the working basis
    unit: Floats  # m: the smallest variance
    highest: Floats  # m: the largest
    nobs: Ints  # m
    squares: Floats  # m: a bound on (unit + tau2) y'Py at every tau2
    fixed: Floats | None

    def take(self, outcomes: Ints) -> Self:
        fields: Any = (getattr(self, field.name) for field in dataclasses.fields(self))
        taken: Any = (None if values is None else values[outcomes] for values in fields)
        return type(self)(*taken)

    def without(self, variance: Floats, rows: Floats) -> Self:
        """From one outcome's sums, n outcomes that each lack a unit, given its whitened row.

        The unit is added with a count of -1, which is accurate unless it dominates the sums.
        """
        whole, n = self.take(np.zeros(len(rows), dtype=np.intp)), len(rows)
        cross = np.einsum("na,nb->nab", rows, rows).reshape(n, 1, -1)
        return dataclasses.replace(
            whole,
            variance=np.column_stack([whole.variance, variance]),
            count=np.column_stack([whole.count, -np.ones(n)]),
            cross=np.concatenate([whole.cross, -cross], axis=1),
            nobs=whole.nobs - 1,
        )

    @property
    def df_resid(self) -> Ints:
        return self.nobs - self.origin.shape[1]

    def at(self, tau2: Floats) -> WeightedFit:
        """The regression at each of some prior variances (m x T)."""
        if tau2.shape[1] > 2 and tau2.shape[1] * self.basis[0].size > MOST_STACKED:
            return cast(WeightedFit, OneAtATime(self, tau2))
        return WeightedFit(self, tau2)

    @property
    def work(self) -> int:
        """The numbers that one outcome's regression holds at one prior variance."""
        return self.variance.shape[1] + (self.origin.shape[1] + 1) ** 2

    def gram(self, weights: Floats) -> Floats:
        """The cross-products (m x T x q x q) under weights (m x T x J)."""
        q = self.origin.shape[1] + 1
        return (weights @ self.cross).reshape(*weights.shape[:2], q, q)

    def resolved(self, at: WeightedFit) -> WeightedFit:
        """The regression, for when the trace of P is wanted.

        That trace is lost to rounding beside a unit of minute variance. tau2 is then raised until
        it shows, which leaves it under a millionth of the variances that the trace comes from.
        """
        while at.trace_p.min() < LEAST_TRACE:
            at = self.at(np.where(at.trace_p < LEAST_TRACE, 1e3 * at.unit, at.tau2))
        return at

    def grid(self) -> Floats:
        # Once the smallest v + tau2 is past this, y'PPy < tr P <= tr W, so both likelihoods fall.
        error = self.squares / self.df_resid
        last = error / 2 + np.sqrt(error) * np.sqrt(error / 4 + (self.highest - self.unit))
        end = (np.log(np.maximum(last, self.unit)) - np.log(self.unit)).max()
        if not end < 705:
            raise ValueError(
                "The estimates spread over 1e150 times the smallest standard error, more than "
                "floating point can hold. Check their units."
            )
        return np.arange(0.0, end + 3 * self.step, self.step)

    def loglikes(self, u: Floats) -> Floats:
        parts = list(blocks(u.shape[1], len(self.unit) * self.work, cells=2**21))
        some = super().loglikes
        return np.concatenate(
            [some(u[:, part]) for part in progress(parts, "Searching for tau2")], axis=2
        )

    def ascent(self, at: WeightedFit) -> tuple[Floats, Floats]:
        """The score is half of y'PPy less a trace. The log of their ratio is nearly straight."""
        ypp = np.maximum(at.ypp, 1e-100)
        trace = np.maximum(np.where(RESTRICTED, at.trace_p, at.trace_w), 1e-100)
        fall = np.where(RESTRICTED, at.trace_pp, at.trace_ww)
        return np.log(ypp / trace), fall / trace - 2 * at.yppp / ypp

    def margin(self, values: Floats) -> Floats:
        return 2e-14 * (np.abs(values[..., 0]) + self.nobs[:, None].astype(float))

    def typical_variance(self, top: WeightedFit) -> Floats:
        return top.typical_variance[:, REML:]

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


def make_sums(endog: Floats, exog: Floats, variance: Floats, fixed: Floats | None = None) -> Sums:
    """Sums for outcomes (m x k) on one design (k x p). An infinite variance marks a missing cell.

    Each outcome must leave the design of full rank. For one outcome, ``fixed`` (q x r) may add
    independent rows of [X y] that have a variance of 1 and no true effect of their own.
    """
    (m, k), p = endog.shape, exog.shape[1]
    if fixed is None:
        rows, origin, basis, log_det = whiten(endog, exog, variance)
        fixed_cross, resid = None, rows[:, -1]
    else:
        joined = np.append(endog, fixed[-1])[None], np.vstack([exog, fixed[:-1].T])
        rows, origin, basis, log_det = whiten(
            *joined, np.append(variance, np.ones(fixed.shape[1]))[None]
        )
        rows, extra = rows[..., :k], rows[0, :, k:]
        exact = np.linalg.lstsq(extra[:-1].T, extra[-1], rcond=None)[0]  # fits the fixed rows
        fixed_cross, resid = (extra @ extra.T)[None], rows[:, -1] - exact @ rows[:, :-1]
    fields = unit_fields(variance, resid)
    fields |= {"origin": origin, "basis": basis, "log_det": log_det, "fixed": fixed_cross}
    fields["nobs"] += 0 if fixed is None else fixed.shape[1]
    lowest, q = fields["unit"], p + 1
    bins = np.ceil((np.log(fields["highest"]) - np.log(lowest)).max() / BIN_WIDTH)
    if min(k, 1 + BIN_NODES * bins) * q**2 > max(MOST_STACKED, rows[0].size) or (
        q > WIDE and all(map(_is_sparse, rows))
    ):
        kept = np.empty(m, dtype=object)
        for i, own in enumerate(rows):
            kept[i] = sparse.csr_array(own) if _is_sparse(own) else own
        return WideSums(**fields, cross=rows[:, -1, :, None] ** 2, rows=kept)
    if k * q < CONDENSE_FROM or k < 2 * BIN_NODES:
        return Sums(**fields, cross=np.einsum("mak,mbk->mkab", rows, rows).reshape(m, k, -1))
    variance, fields["count"], cross = condense(rows, fields["variance"], fields["count"])
    fields["variance"] = np.where(variance > 0, variance, lowest[:, None])
    return Sums(**fields, cross=cross)


def _is_sparse(rows: Floats) -> bool:
    return bool(np.count_nonzero(rows) < rows.size / 30)


def unit_fields(variance: Floats, resid: Floats) -> dict[str, Any]:
    """The fields of `Sums` that the units' variances and whitened residuals (m x k) settle."""
    lowest, highest = variance.min(axis=1), variance.max(axis=1)
    count, nobs = np.ones(variance.shape), np.full(len(variance), variance.shape[1])
    if highest.max() == np.inf:
        present = np.isfinite(variance)
        variance = np.where(present, variance, lowest[:, None])
        count, nobs, highest = present.astype(float), present.sum(axis=1), variance.max(axis=1)
    return {
        "variance": variance,
        "count": count,
        "unit": lowest,
        "highest": highest,
        "nobs": nobs,
        "squares": np.einsum("mk,mk,mk->m", variance, resid, resid),
    }
