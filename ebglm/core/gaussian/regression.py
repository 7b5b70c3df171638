"""The weighted regression of normal units at given prior variances."""

import math
from functools import cache, cached_property
from typing import Any

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.gaussian import stacked
from ebglm.core.profile import ProfilePoints
from ebglm.progress import progress


def _total(values: Floats) -> Floats:
    """The sum over a short last axis, several times faster than ``sum`` for many outcomes."""
    return values @ _ones(values.shape[-1])


_ones = cache(np.ones)


class WeightedFit(ProfilePoints):
    """The regression at prior variances ``tau2`` (m x T); each quantity is found when asked for.

    W is the matrix of weights and P = W - W X (X'WX)^-1 X'W. Sums of higher powers of the
    weights are multiplied by as many powers of ``unit``, the smallest v + tau2, which frees them
    of the data's units and makes them derivatives in log(unit).
    """

    def __init__(self, sums: Any, tau2: Floats) -> None:
        self.sums, self.tau2 = sums, tau2
        self._marginal = sums.variance[:, None] + tau2[..., None]
        self._shrink = sums.variance[:, None] / self._marginal
        gram = self._gram()
        gram[..., -1, -1] += 1  # an exact fit must not fail the factorisation
        self._factor = stacked.cholesky(gram)
        self.rss = np.maximum(self._factor[..., -1, -1] ** 2 - 1, 0)  # y'Py
        self._factor[..., -1, -1] = 1

    def _gram(self) -> Floats:
        gram = self.sums.gram(self._shrink)
        if self.sums.fixed is not None:
            gram += self.sums.fixed[:, None]
        return gram

    def _sum(self, values: Floats) -> Floats:
        return (values @ self.sums.count[..., None])[..., 0]

    @cached_property
    def unit(self) -> Floats:
        return self.tau2 + self.sums.unit[:, None]

    @cached_property
    def loglike(self) -> Floats:
        """The log-likelihood, with the coefficients at their best."""
        constant = self.sums.nobs[:, None] * math.log(2 * math.pi)
        return -0.5 * (constant + self._sum(np.log(self._marginal)) + self.rss)

    @cached_property
    def log_det(self) -> Floats:
        """log det X'WX."""
        return 2 * _total(np.log(self._factor.diagonal(0, -2, -1))) + self.sums.log_det[:, None]

    @cached_property
    def restricted(self) -> Floats:
        """The restricted log-likelihood, up to a constant."""
        return self.loglike - self.log_det / 2

    @cached_property
    def _inverse(self) -> Floats:
        """The factor's inverse, whose last row turns [X y] into the residual."""
        return stacked.lower_inverse(self._factor)

    @cached_property
    def _transposed(self) -> Floats:
        return self._inverse.swapaxes(-1, -2).copy()  # products with a view are three times slower

    @cached_property
    def params(self) -> Floats:
        """The weighted least-squares coefficients (m x T x p)."""
        working = -self._inverse[..., -1, :-1]
        return self.sums.origin[:, None] + working @ self.sums.basis.swapaxes(1, 2)

    @cached_property
    def root(self) -> Floats:
        """R with R R' = (X'WX)^-1 (m x T x p x p)."""
        return self._times_root(self.sums.basis)

    def _times_root(self, working: Floats) -> Floats:
        """The products (m x T x n x p) of R with some rows (m x n x p) in the working basis."""
        return working[:, None] @ self._transposed[..., :-1, :-1]

    def variance_at(self, rows: Floats) -> Floats:
        """The variance (m x T) of the regression at one row (m x p) for each outcome."""
        return _total(self._times_root(rows[:, None] @ self.sums.basis)[:, :, 0] ** 2)

    @cached_property
    def _relative(self) -> Floats:
        return self.unit[..., None] / self._marginal

    def _whitened(self, weights: Floats) -> Floats:
        return self._inverse @ self.sums.gram(weights) @ self._transposed

    @cached_property
    def second(self) -> Floats:
        """R'X'W^2 X R, bordered by the residual (m x T x q x q)."""
        return self._whitened(self._shrink * self._relative)

    @cached_property
    def third(self) -> Floats:
        """R'X'W^3 X R, bordered by the residual."""
        return self._whitened(self._shrink * self._relative**2)

    @cached_property
    def trace_w(self) -> Floats:
        return self._sum(self._relative)

    @cached_property
    def trace_ww(self) -> Floats:
        return self._sum(self._relative**2)

    @cached_property
    def trace_p(self) -> Floats:
        return self.trace_w - _total(self.second.diagonal(0, -2, -1)[..., :-1])

    @property
    def sensitivity(self) -> Floats:
        return self.second[..., :-1, :-1]

    @property
    def fall(self) -> Floats:
        return self.trace_p - self.ypp

    @property
    def information(self) -> Floats:
        return self.trace_pp

    @cached_property
    def trace_pp(self) -> Floats:
        rows = (
            _total(self.second[..., :-1, :-1] ** 2) - 2 * self.third.diagonal(0, -2, -1)[..., :-1]
        )
        trace = self.trace_ww + _total(rows)
        return np.maximum(trace, self.trace_p**2 / self.sums.df_resid[:, None])  # against rounding

    @cached_property
    def typical_variance(self) -> Floats:
        """The common v that would give the same trace of P (Higgins and Thompson, 2002)."""
        typical = self.sums.df_resid[:, None] * self.unit / self.trace_p - self.tau2
        return np.minimum(np.maximum(typical, self.sums.unit[:, None]), self.sums.highest[:, None])

    @cached_property
    def ypp(self) -> Floats:
        """y'PPy, the fall of ``rss``."""
        return self.second[..., -1, -1]

    @cached_property
    def yppp(self) -> Floats:
        """y'PPPy."""
        return self.third[..., -1, -1] - _total(self.second[..., -1, :-1] ** 2)


class OneAtATime:
    """A `WeightedFit` that holds the matrices of only one prior variance at a time."""

    def __init__(self, sums: Any, tau2: Floats) -> None:
        self.sums, self.tau2 = sums, tau2

    def variance_at(self, rows: Floats) -> Floats:
        nodes = np.split(self.tau2, self.tau2.shape[1], axis=1)
        return np.hstack([WeightedFit(self.sums, node).variance_at(rows) for node in nodes])

    def __getattr__(self, name: str) -> Floats:
        if name.startswith("_"):
            raise AttributeError(name)
        names = ("loglike", "restricted") if name in ("loglike", "restricted") else (name,)
        found: dict[str, Floats] = {}
        for node in progress(range(self.tau2.shape[1]), "Fitting at each tau2"):
            profile = WeightedFit(self.sums, self.tau2[:, node, None])
            for each in names:
                values = getattr(profile, each)
                if node == 0:
                    found[each] = np.empty((*self.tau2.shape, *values.shape[2:]))
                found[each][:, node] = values[:, 0]
        if found[name].ndim < 4:  # stacks of matrices are too large to keep
            vars(self).update(found)
        return found[name]
