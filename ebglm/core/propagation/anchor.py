"""Coordinates for theta about one point, in which a variance's likelihood has a simple form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.theta.parameters import Real, Theta, of_eigenvalues

SHAPE = Real(sd=10.0)  # see `excess_at`; its hyperprior is all but flat


def excess_at(shape: Any, noise: float) -> Any:
    """The family's excess, from theta's last value. It stops just short of 0."""
    return noise * (np.sinh(shape) ** 2 + 1e-8)


def bounded(logs: Floats) -> Floats:
    return 2 * np.tanh(logs / 2)


def signed_root(logs: Floats) -> Floats:
    """In a balanced normal model, a variance's log-likelihood is quadratic in this."""
    return np.sign(logs) * np.sqrt(2 * np.abs(np.expm1(-logs) + logs))


@dataclass(frozen=True)
class Anchor:
    """A point of ``theta``, with the ``noise`` of each of its matrices.

    After those come the structures' shapes, and last the family's if it ``has_shape``.
    """

    theta: Theta
    noise: list[Floats]
    has_shape: bool

    def moves(self, theta: Theta, function: Callable[[Floats], Floats] = bounded) -> Floats:
        """A function (T x d) of the change in the log of each variance plus its noise."""
        found, matrices = [], len(self.noise)
        for root, centre, noise in zip(theta, self.theta, self.noise, strict=False):
            whiten = of_eigenvalues(lambda values: values**-0.5, centre @ centre.T + noise)
            ratio = whiten @ (root @ root.swapaxes(1, 2) + noise) @ whiten
            own = of_eigenvalues(lambda values: function(np.log(values.clip(1e-30))), ratio)
            found += [own[:, i, j] for i, j in zip(*np.tril_indices(len(centre)), strict=True)]
        found += map(bounded, map(np.subtract, theta[matrices:], self.theta[matrices:]))
        if self.has_shape:
            found[-1] = function(2 * np.log(np.cosh(theta[-1]) / np.cosh(self.theta[-1])))
        return np.column_stack(found)

    def grown(self, steps: Floats) -> Theta:
        """Theta after small steps (T x d) that are not negative, since a variance may be 0."""
        theta, columns = [], iter(steps.T)
        for centre, noise in zip(self.theta, self.noise, strict=False):
            axes = of_eigenvalues(np.sqrt, centre @ centre.T + noise)
            ways = [(a + b) / 2 for i, a in enumerate(axes) for b in axes[: i + 1]]
            more = sum(np.multiply.outer(next(columns), np.outer(way, way)) for way in ways)
            theta.append(of_eigenvalues(lambda v: np.abs(v) ** 0.5, centre @ centre.T + more))
        theta += map(np.add, self.theta[len(theta) :], columns)
        if self.has_shape:
            theta[-1] = np.arccosh(np.cosh(self.theta[-1]) * np.exp(steps[:, -1] / 2))
        return theta
