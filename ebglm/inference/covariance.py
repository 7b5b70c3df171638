"""The uncertainty of the coefficients: a covariance matrix and a df for each contrast."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, for_products, square_root
from ebglm.core.analysis import Analysis
from ebglm.core.sandwich import ClusterSums, Excess, raise_to_sandwich, raised_df
from ebglm.core.theta.summaries import coefficient_errors, posterior_root
from ebglm.exceptions import check_alpha
from ebglm.storage import stored

# In posterior standard deviations. The 95% limits of Student's t lie within 2 of them on any df.
FURTHEST_LIMIT = 2.2
_INVERSE_DF = np.linspace(1e-3, 1, 500)
_T_LIMITS = special.stdtrit(1 / _INVERSE_DF, 0.975)


def critical_value(alpha: float, df: Floats | float = np.inf) -> Any:
    """The two-sided critical value of t; infinite df give the normal's."""
    check_alpha(alpha)
    if np.all(np.isinf(df)):
        return np.full(np.shape(df), -special.ndtri(alpha / 2))[()]
    return -special.stdtrit(np.minimum(df, 1e15), alpha / 2)


@dataclass(frozen=True)
class Covariance(ABC):
    """The covariance is ``root @ root.T`` (p x p); ``description`` says what it allows for.

    Contrasts go through the root, because the matrix itself loses twice as many digits when
    covariates lie far from zero.
    """

    root: Floats
    description: str

    def std_err(self, contrasts: Floats) -> Floats:
        """The standard error of each row of ``contrasts`` (n x p)."""
        return np.linalg.norm(for_products(contrasts) @ self.root, axis=-1)

    def without_rows(self) -> "Covariance":
        """What ``remove_data`` keeps: nothing that belongs to one row or cluster."""
        return self

    def reference(self, contrasts: Floats) -> tuple[float, float]:
        """As `joint`, for one contrast too."""
        return self.joint(contrasts) if len(contrasts) > 1 else (1.0, float(self.df(contrasts)[0]))

    def whitened(self, contrasts: Floats) -> Floats:
        """Contrasts that span the same space, and are independent with a variance of 1."""
        return np.linalg.solve(square_root(contrasts @ self.root), contrasts).astype(float)

    def share_of(self, root: Floats, contrasts: Floats) -> float:
        """Another covariance's average share of the variance of some contrasts, from its root."""
        return float(np.sum((self.whitened(contrasts) @ root) ** 2)) / len(contrasts)

    def units_behind(self, contrasts: Floats, plugin: Floats) -> float:
        """How many rows of a linear model would give these df, and this excess over ``plugin``."""
        return self.reference(contrasts)[1] / self.share_of(plugin, contrasts)

    @abstractmethod
    def df(self, contrasts: Floats) -> Floats:
        """The degrees of freedom of each row of ``contrasts`` (n x p, finite and not zero)."""

    @abstractmethod
    def joint(self, contrasts: Floats) -> tuple[float, float]:
        """For q > 1 independent rows, (c, m) such that c x Wald / q is referred to F(q, m)."""


@stored("fixed-covariance")
@dataclass(frozen=True)
class FixedCovariance(Covariance):
    """The same degrees of freedom for every contrast; infinite for a normal reference."""

    degrees: float = np.inf

    def df(self, contrasts: Floats) -> Floats:
        return np.full(len(contrasts), float(self.degrees))

    def joint(self, contrasts: Floats) -> tuple[float, float]:
        return 1.0, self.degrees


def corrected_df(along: Floats, slope: Floats) -> Floats:
    """Satterthwaite's df of contrasts, given as their products with the root (... x n x p+1)."""
    along = along[..., :-1] / np.abs(along[..., :-1]).max(axis=-1, keepdims=True, initial=0)
    change = np.sum((along @ slope) * along, axis=-1) / np.sum(along**2, axis=-1)
    return 1 / np.clip(change**2, 1e-15, 1)


@stored("normal-covariance")
@dataclass(frozen=True)
class CorrectedCovariance(Covariance):
    """The covariance that allows for the error in tau2; see `Analysis.corrected`."""

    slope: Floats

    def df(self, contrasts: Floats) -> Floats:
        return corrected_df(for_products(contrasts) @ self.root, self.slope)

    def joint(self, contrasts: Floats) -> tuple[float, float]:
        span = np.linalg.qr((contrasts @ self.root[:, :-1]).T)[0]
        change = np.sum((span.T @ self.slope @ span) ** 2) / len(contrasts)
        return 1.0, float(1 / np.clip(change, 1e-15, 1))


def corrected_covariance(analysis: Analysis, fitted: Any) -> Covariance:
    """The default covariance of one outcome's coefficients."""
    if analysis.known is not None:
        return FixedCovariance(fitted.root[0, 0], "tau2 is taken as known.")
    root, slope = analysis.corrected(fitted.params[:, 0])
    description = "Standard errors and degrees of freedom allow for having estimated tau2."
    return CorrectedCovariance(root[0], description, slope[0])


def _times(rows: Floats, matrix: Floats) -> Floats:
    return rows * matrix if matrix.ndim == 1 else rows @ matrix


@stored("weights-covariance")
@dataclass(frozen=True)
class WeightsCovariance(Covariance):
    """For a contrast that ``basis`` takes to the unit vector c, 1 / df = c'Ac + sum (c'Bc)^2.

    A is ``separate``, for the errors that each weight has by itself. Each B in ``shared`` is for
    an estimate on which all the weights rest. No contrast has fewer df than ``least_df``, or so few
    that its 95% limits pass `FURTHEST_LIMIT` under the root of the ``posterior`` covariance.
    """

    basis: Floats
    separate: Floats
    shared: tuple[Floats, ...]
    least_df: float = 0.0
    posterior: Floats | None = None

    def _fewest_df(self, spread: Floats | float) -> Floats:
        """For contrasts whose posterior standard deviations are so many standard errors."""
        inverse_df = np.interp(FURTHEST_LIMIT * spread, _T_LIMITS, _INVERSE_DF)
        return np.maximum(1 / inverse_df, self.least_df)

    def df(self, contrasts: Floats) -> Floats:
        along = for_products(contrasts) @ self.basis
        along /= np.linalg.norm(along, axis=1)[:, None]
        own, *others = (
            np.einsum("np,np->n", _times(along, matrix), along)
            for matrix in (self.separate, *self.shared)
        )
        noise = np.maximum(own + sum(other**2 for other in others), 1e-15)
        if self.posterior is None:
            return np.maximum(1 / noise, self.least_df)
        sd = np.linalg.norm(for_products(contrasts) @ self.posterior, axis=-1)
        return np.maximum(1 / noise, self._fewest_df(sd / self.std_err(contrasts)))

    def joint(self, contrasts: Floats) -> tuple[float, float]:
        q = len(contrasts)
        along = np.linalg.qr((contrasts @ self.basis).T)[0].T
        own = np.sum(_times(along, self.separate) * along)
        shared = [_times(along, matrix) @ along.T for matrix in self.shared]
        of_trace = own + sum(np.trace(matrix) ** 2 for matrix in shared)
        of_square = own + sum(np.sum(matrix**2) for matrix in shared)
        df = max(float(q / of_square), self.least_df)
        if self.posterior is not None:
            df = max(df, float(self._fewest_df(self.share_of(self.posterior, contrasts) ** 0.5)))
        if df <= 4:
            return 1.0, df
        matched = float(4 + (df - 4) * (q + 2) * of_square / (of_trace + 2 * of_square))
        return matched * (df - 2) / (df * (matched - 2)), matched


def over_nodes(
    basis: Floats, weights: Floats, moves: Floats, roots: Floats, scale_df: float = np.inf
) -> Covariance:
    """The default covariance with several variances; see `coefficient_errors`.

    ``basis`` takes the nodes' working coefficients to the caller's.
    """
    root, whitening, shared = coefficient_errors(weights, moves, roots, scale_df)
    note = "Standard errors and degrees of freedom allow for having estimated the variances."
    own, posterior = np.zeros(len(root)), basis @ posterior_root(weights, moves, roots, scale_df)
    root, whitening = basis @ root, basis @ whitening
    return WeightsCovariance(root, note, whitening, own, tuple(shared), 1.0, posterior)


@stored("raised-covariance")
@dataclass(frozen=True)
class RaisedCovariance(Covariance):
    """The ``model``'s covariance after `raise_to_sandwich`, which gives each grouping's excess.

    ``basis`` (p x p) is the root of the plug-in covariance, in which those are taken.
    """

    model: Covariance
    basis: Floats
    excesses: dict[str, Excess]

    @classmethod
    def of(
        cls,
        model: Covariance,
        basis: Floats,
        groupings: Mapping[str, Ints],
        sums_of: Callable[[Ints], ClusterSums],
    ) -> "RaisedCovariance":
        whitened = np.linalg.solve(basis, model.root).astype(float)
        found = raise_to_sandwich(whitened, groupings, sums_of)
        root = np.hstack([model.root, *(basis @ excess.root for excess in found.values())])
        note = " They are raised where the groups disagree more than the model allows."
        return cls(root, model.description + note, model, basis, found)

    def _added(self, along: Floats) -> list[Floats]:
        """What each grouping adds to the variances of contrasts that are in the basis."""
        return [np.sum((along @ excess.root) ** 2, axis=1) for excess in self.excesses.values()]

    def chief_grouping(self, coefficient: int) -> str:
        """The one that adds most to a coefficient's variance."""
        return list(self.excesses)[np.argmax(self._added(self.basis[[coefficient]]))]

    def df(self, contrasts: Floats) -> Floats:
        along = for_products(contrasts) @ self.basis
        size = np.linalg.norm(along, axis=1)
        along, model = along / size[:, None], (self.model.std_err(contrasts) / size) ** 2
        noises = [excess.noise(along) for excess in self.excesses.values()]
        return np.minimum(self.model.df(contrasts), raised_df(model, self._added(along), noises))

    def joint(self, contrasts: Floats) -> tuple[float, float]:
        along = self.whitened(contrasts) @ self.basis
        model = np.array(self.share_of(self.model.root, contrasts))
        added = [each.mean() for each in self._added(along)]
        noises = [excess.joint_noise(along) for excess in self.excesses.values()]
        factor, df = self.model.joint(contrasts)
        return factor, min(df, float(raised_df(model, added, noises)))

    def units_behind(self, contrasts: Floats, plugin: Floats) -> float:
        return self.model.units_behind(contrasts, plugin)
