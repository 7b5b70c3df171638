"""All that follows from the likelihood of one prior variance, each step taken once, on demand."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.mixture import Mixture
from ebglm.core.nodes import Nodes, place_nodes
from ebglm.core.profile import ML, REML, Maxima, VarianceProfile, find_maxima
from ebglm.core.search import accepted_range
from ebglm.core.theta.hyperprior import Target


class Analysis:
    """The estimate of tau2, its interval, and the posteriors that allow for its error.

    If ``known`` is given, tau2 is that and has no error.
    """

    intervals: ClassVar[tuple[str, ...]] = ("profile",)  # for tau2, the default first

    def __init__(self, profile: VarianceProfile, known: float | None = None) -> None:
        self.profile, self.known = profile, known

    @cached_property
    def maxima(self) -> Maxima:
        return find_maxima(self.profile)

    @cached_property
    def nodes(self) -> Nodes:
        return place_nodes(self.profile, self.maxima)

    def fit(self, method: str) -> Any:
        """The regression at the estimated prior variance (m x 1)."""
        if self.known is not None:
            return self.profile.at(np.full((len(self.profile.unit), 1), self.known))
        return self.profile.at(self.maxima.tau2[:, _curve(method), None])

    def loglike(self, method: str, tau2: Floats) -> Floats:
        """For one outcome, the method's log-likelihood at some tau2, up to a constant."""
        return self.profile.loglikes(self.profile.to_u(tau2[None]))[0, _curve(method)]

    def interval(self, kind: str, method: str, alpha: float) -> Floats:
        """For one outcome, the ends of the set of tau2 that a likelihood-ratio test accepts."""
        profile, curve, drop = self.profile, _curve(method), special.chdtri(1, alpha) / 2
        further = self.maxima.u[-1] + (2 * drop + 10) * np.linspace(0, 2, 9) ** 2
        grid = np.minimum(np.append(self.maxima.u, further), profile.end)
        top = profile.to_u(self.maxima.tau2)[0, curve]
        limits = accepted_range(lambda u: profile.loglikes(u[None])[0, curve], grid, top, drop)
        return profile.to_tau2(np.where(limits < profile.end, limits, np.inf))[0]

    def rule(self, target: Target, work: int = 0, smooth: bool = False) -> tuple[Any, Floats]:
        """`Nodes.rule`, or the one node of a known tau2."""
        if self.known is not None:
            return self.fit("ml"), np.ones((len(self.profile.unit), 1))
        return self.nodes.rule(target, work, smooth)

    def mixture(self, target: Target, work: int = 0, smooth: bool = False) -> Mixture:
        """The joint posterior of tau2 and the coefficients; see `Nodes.rule` for the options."""
        return Mixture.at(*self.rule(target, work, smooth))

    def corrected(self, params: Floats) -> tuple[Floats, Floats]:
        """The root (m x p x p+1) of the covariance about ``params`` (m x p), and its slope.

        A typical unit's precision, 1 / (s + tau2), has a posterior mean and a coefficient of
        variation. The covariance is the regression's at the tau2 that gives that mean, plus the
        square of the distance from that regression to ``params``. The slope (m x p x p) is the
        relative change of the covariance that goes with that variation, over sqrt(2). With equal
        variances far below tau2 the two give Student's t on k - p degrees of freedom exactly.
        """
        nodes, weights = self.nodes, self.nodes.weights("coefficients")
        precision = nodes.typical / (nodes.typical + nodes.at.tau2)
        mean = np.sum(weights * precision, axis=1, keepdims=True)
        variation = np.sqrt(
            np.sum(weights * (precision / mean - 1) ** 2, axis=1, keepdims=True) / 2
        )
        tilted = weights * precision / mean
        at = self.profile.at(np.sum(tilted * nodes.at.tau2, axis=1, keepdims=True))
        root, sensitivity = at.root[:, 0], at.sensitivity[:, 0]
        if self.profile.drifts:
            root, sensitivity = _with_drift(root, sensitivity, nodes.at.params, tilted)
        gain = variation * nodes.typical / (mean * at.unit)
        distance = at.params[:, 0] - params
        return np.concatenate([root, distance[..., None]], axis=2), sensitivity * gain[..., None]


def _curve(method: str) -> int:
    return REML if method == "reml" else ML


def _with_drift(
    root: Floats, sensitivity: Floats, params: Floats, weights: Floats
) -> tuple[Any, Any]:
    """Add the spread of the coefficients over the nodes to their covariance."""
    centred = params - weights[:, None] @ params
    whitened = np.linalg.solve(root, centred.swapaxes(1, 2)) * np.sqrt(weights[:, None])
    growth = np.linalg.cholesky(np.eye(root.shape[1]) + whitened @ whitened.swapaxes(1, 2))
    inverse = np.linalg.inv(growth)
    return root @ growth, inverse @ sensitivity @ inverse.swapaxes(1, 2)
