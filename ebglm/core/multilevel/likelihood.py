"""The likelihood of a mixed model's variance parameters, its maximum, and nodes over it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Floats, blocks
from ebglm.core.constants import MATRIX_HYPERPRIORS
from ebglm.core.gaussian import stacked
from ebglm.core.matrix_nodes import place_matrix_nodes
from ebglm.core.matrix_search import MatrixPeak, Roots, dimension, highest_matrices
from ebglm.core.multilevel.elimination import Elimination
from ebglm.core.multilevel.system import System
from ebglm.storage import stored

BATCH = 2**19  # numbers held at once by the nodes of a batch
THOROUGH_BELOW = 50_000  # of work at a node
NODES_WORK, FEWEST_NODES = 2**23, 32
TARGETS = tuple(MATRIX_HYPERPRIORS)


@stored("mixed-points")
@dataclass(frozen=True)
class MixedPoints:
    """The model at T values of its variance parameters, in working coordinates.

    Attributes
    ----------
    roots, tau2 : of each term's covariance (T x q x q), and the rows' own variance (T).
    scale : a factor on every variance (T), which is 1 if the errors' variances are known.
    params, root : the coefficients (T x p), and a root of their covariance over ``scale``.
    weights : by target, the posterior's weights (T).
    inflation : by target, a factor on ``scale`` that allows for its error. With it a normal
        distribution has the 95% limits of the posterior at a node, which is Student's t.
    """

    roots: Roots
    tau2: Floats
    scale: Floats
    params: Floats
    root: Floats
    weights: dict[str, Floats]
    inflation: dict[str, float]


def t_inflation(df: Any) -> Any:
    """The variance of the normal distribution that has the 95% limits of Student's t."""
    return (special.stdtrit(np.minimum(df, 1e15), 0.975) / special.ndtri(0.975)) ** 2


class Generalised:
    """The generalised least-squares fit at each node of an `Elimination`."""

    def __init__(self, eliminated: Elimination) -> None:
        self.log_det = eliminated.log_det
        # Rounding in the elimination is relative to the sums that it started from.
        diagonal = eliminated.plain.diagonal(0, 1, 2) + 1e-200
        jitter = diagonal[:, None] * np.eye(diagonal.shape[1])
        for size in 10.0 ** np.arange(-15, 2, 2):
            try:
                self._lower = np.linalg.cholesky(eliminated.gram + size * jitter)
                break
            except np.linalg.LinAlgError:
                continue
        pivots = self._lower.diagonal(0, 1, 2)
        self.rss, self.log_det_exog = pivots[:, -1] ** 2, 2 * np.log(pivots[:, :-1]).sum(axis=1)

    @cached_property
    def root(self) -> Floats:
        return stacked.lower_inverse(self._lower[None, :, :-1, :-1])[0].swapaxes(1, 2)

    @property
    def params(self) -> Floats:
        return (self.root @ self._lower[:, -1, :-1, None])[..., 0]


class MixedLikelihood:
    """The parameters are each term's covariance and then, unless it is given, ``tau2``.

    With a ``surplus`` the errors' variances are known only up to a scale, which multiplies all the
    other variances too. It is estimated from the residual sum of squares plus that surplus.
    """

    def __init__(self, system: System, tau2: float | None, surplus: float | None = None) -> None:
        self.system, self.tau2, self.surplus = system, tau2, surplus
        self.sizes = [term.size for term in system.terms] + [1] * (tau2 is None)
        self.parameters = dimension(self.sizes)
        self.df_resid = system.nobs - (len(system.rows) - system.depth - 1)
        self.work = system.work + system.nobs * (tau2 is None)

    def _split(self, roots: Roots) -> tuple[Roots, Floats]:
        if self.tau2 is None:
            return roots[:-1], roots[-1][:, 0, 0] ** 2
        return roots, np.full(len(roots[0]) if roots else 1, self.tau2)

    def _fits(self, roots: Roots) -> list[Generalised]:
        terms, tau2 = self._split(roots)
        return [
            Generalised(Elimination(self.system, [root[part] for root in terms], tau2[part]))
            for part in blocks(len(tau2), self.work, BATCH)
        ]

    def _value(self, fit: Generalised, restricted: bool) -> Floats:
        df = self.df_resid if restricted else self.system.nobs
        misfit = fit.rss
        if self.surplus is not None:
            misfit = df * (1 + np.log(self._scale(fit, df)))
        log_det = fit.log_det + restricted * fit.log_det_exog
        return -(df * math.log(2 * math.pi) + log_det + misfit) / 2

    def _scale(self, fit: Generalised, df: int) -> Floats:
        if self.surplus is None:
            return np.ones_like(fit.rss)
        return np.maximum(fit.rss + self.surplus, fit.rss / 2) / df

    def loglike(self, roots: Roots) -> Floats:
        return np.concatenate([self._value(fit, False) for fit in self._fits(roots)])

    def restricted(self, roots: Roots) -> Floats:
        """That of orthonormal error contrasts."""
        return np.concatenate([self._value(fit, True) for fit in self._fits(roots)])

    def maximise(self, method: str) -> MatrixPeak:
        function = self.restricted if method == "reml" else self.loglike
        return highest_matrices(function, self.sizes, self.work < THOROUGH_BELOW)

    def at(self, roots: Roots, method: str) -> MixedPoints:
        """The model at some points, with the weights of a single one."""
        fits, df = self._fits(roots), self.df_resid if method == "reml" else self.system.nobs
        return MixedPoints(
            *self._split(roots),
            np.concatenate([self._scale(fit, df) for fit in fits]),
            np.concatenate([fit.params for fit in fits]),
            np.concatenate([fit.root for fit in fits]),
            dict.fromkeys(TARGETS, np.ones(1)),
            dict.fromkeys(TARGETS, 1.0),
        )

    def noise(self, top: MixedPoints) -> list[Floats]:
        """For each parameter's matrix, the covariance of the error in a typical group's effects."""
        information = Elimination(self.system, top.roots, top.tau2).information
        own = [information[term][0].transpose(2, 0, 1) for term in range(len(top.roots))]
        own += [1 / self.system.errors.variance[:, None, None]] * (self.tau2 is None)
        return [_typical_noise(*pair) for pair in zip(own, self._joined(top), strict=True)]

    def _joined(self, top: MixedPoints) -> Roots:
        return [root[0] for root in top.roots] + [np.sqrt(top.tau2)[None]] * (self.tau2 is None)

    def nodes(self, top: MixedPoints) -> MixedPoints:
        """Nodes over the posterior of the parameters, given either likelihood's maximum."""
        if not self.sizes:
            return self.at([], "reml")
        most = max(NODES_WORK // (self.system.work + self.system.nobs), FEWEST_NODES)
        placed = place_matrix_nodes(self.restricted, self._joined(top), self.noise(top), most)
        masses = {target: placed.weights(target) for target in TARGETS}
        kept = np.max(list(masses.values()), axis=0) > 1e-7
        points, weights, inflation = self.at([root[kept] for root in placed.roots], "reml"), {}, {}
        for target in TARGETS:
            # The hyperprior is meant for the variances themselves, and not for their ratios to the
            # scale. The difference is a power of the scale, which takes as many of its df.
            df = np.inf if self.surplus is None else self.df_resid
            power = min(placed.hyperprior.degree(target), df - 1)
            mass = masses[target][kept] * (points.scale / points.scale.max()) ** (power / 2)
            weights[target] = mass / mass.sum()
            inflation[target] = float(t_inflation(df - power) / (1 - power / df))
        return replace(points, weights=weights, inflation=inflation)


def _typical_noise(information: Floats, root: Floats) -> Floats:
    """The error covariance that, in every group, would give the groups' average precision.

    The precisions are taken with that covariance added once more, so that a few very precise groups
    cannot decide. ``information`` (K x q x q) may be singular.
    """
    information, identity = information[:: 1 + len(information) // 500], np.eye(len(root))
    ridge = 1e-9 * np.trace(information.mean(axis=0)) * identity + 1e-14 * identity
    noise = np.linalg.inv(information.mean(axis=0) + ridge)
    for _ in range(3):
        spread = root @ root.T + noise
        errors = np.linalg.inv(identity + information @ spread)
        share = errors.mean(axis=0)
        noise = np.linalg.solve((errors @ information).mean(axis=0) + ridge, share)
        noise = (noise + noise.T) / 2
    return noise
