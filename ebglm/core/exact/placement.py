"""Quadrature nodes for the effects of the units in a panel.

The effects are ``factor @ u`` with u standard normal, so a singular covariance needs no care.
Arrays begin with k units and T priors. ``eta`` (k x T x m) is the regression at each row, and
``loadings`` (k x T x q x m) the change in it with u.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from ebglm.arrays import Floats, Ints
from ebglm.core.exact.likelihood import UnitLikelihood
from ebglm.core.exact.panels import Panel, across
from ebglm.core.exact.quadrature import adapted_rule, hermite


@dataclass
class _Shifts(UnitLikelihood):
    """The likelihood of adding x (k x T x N) to eta in all of a unit's rows."""

    panel: Panel
    eta: Floats

    def __post_init__(self) -> None:
        self.centre, self.variance = np.zeros(len(self.eta)), self.panel.rough[1]

    @property
    def edge(self) -> Floats:
        return self.panel.edge

    def take(self, units: Ints | slice) -> UnitLikelihood:
        raise NotImplementedError

    def loglike(self, x: Floats, derivatives: int = 1) -> list[Floats]:
        ones = np.ones(self.eta.shape[-1])
        return [terms @ ones for terms in self.panel.loglike(across(self.eta, x), derivatives)]


def intercept_nodes(panel: Panel, eta: Floats, sd: Floats) -> tuple[Floats, Floats]:
    """Nodes u (k x T x 1 x N) and log weights for an intercept alone: the rule of single counts."""
    centre = panel.centre(eta, 1)
    rule = adapted_rule(_Shifts(panel, eta + centre[..., None]), -centre, sd**2)
    return ((rule.x + centre[..., None]) / sd[:, None])[:, :, None], rule.log_weights


@cache
def _product_rule(count: int, dimensions: int) -> tuple[Floats, Floats]:
    """Gauss-Hermite in each dimension, without the corners, which carry next to no weight."""
    z, log_weights = hermite(count)
    picks = np.array(list(product(range(count), repeat=dimensions))).T
    kept = np.sum(z[picks] ** 2, axis=0) <= max(1.2 * z[-1] ** 2, 36)
    return z[picks[:, kept]], log_weights[picks[:, kept]].sum(axis=0)


def product_size(count: int, dimensions: int) -> int:
    """How many nodes `product_nodes` places."""
    return len(_product_rule(count, dimensions)[1])


def product_nodes(panel: Panel, eta: Floats, loadings: Floats, count: int) -> tuple[Floats, Floats]:
    """Nodes u (k x T x q x N) and log weights, ``count`` in each dimension about the mode."""
    q = loadings.shape[2]
    mode, precision = posterior_mode(panel, eta, loadings)
    root = np.linalg.inv(np.linalg.cholesky(precision)).swapaxes(-1, -2)
    z, log_weights = _product_rule(count, q)
    u = mode + root @ z
    if count == 1:
        return u, -np.sum(u * u, axis=2) / 2
    log_volume = np.log(root.diagonal(axis1=-2, axis2=-1) / np.sqrt(2 * np.pi)).sum(axis=-1)
    return u, log_weights + log_volume[..., None] - np.sum(u * u, axis=2) / 2


def posterior_mode(panel: Panel, eta: Floats, loadings: Floats) -> tuple[Floats, Floats]:
    """The posterior mode of u (k x T x q x 1) and the precision there, by Newton's method.

    A row's third derivative is at most its second, so a step that would move eta by d cannot
    overshoot once it is cut to log(1 + d).
    """
    identity, transposed = np.eye(loadings.shape[2]), loadings.swapaxes(-1, -2)
    own, variance = panel.family.rough(panel.events, panel.size)
    weighted = loadings * ((panel.size > 0) / variance)[:, None, None]
    u: Any = np.linalg.solve(
        identity + weighted @ transposed, weighted @ (own[:, None] - eta)[..., None]
    )
    for _ in range(200):
        _, slope, bend = panel.loglike(eta[:, :, None] + u.swapaxes(-1, -2) @ loadings, 2)
        precision = identity - (loadings * bend) @ transposed
        precision *= 1 + 1e-14 * identity  # or rounding could make it singular
        step = np.linalg.solve(precision, loadings @ slope.swapaxes(-1, -2) - u)
        reach = np.abs(transposed @ step).max(axis=-2, keepdims=True) + 1e-300
        u += step * np.where(reach < 0.1, 1, np.log1p(reach) / reach)
        if reach.max() < 1e-4:
            break
    return u, precision
