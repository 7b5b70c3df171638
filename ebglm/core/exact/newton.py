"""Newton's method for the coefficients, under several priors at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ebglm.arrays import Bools, Floats, Ints
from ebglm.progress import rounds

# At some coefficients (n x p), one row for each of the priors chosen: the log-likelihood, its
# gradient and its information, then whatever else is wanted at the maximum.
Evaluate = Callable[[Floats, Ints], tuple[Floats, ...]]

PATIENCE = 40  # steps, after which what is left of the gradient may be the quadrature's error


class Basis(NamedTuple):
    """Orthonormal ``columns`` for a design. Their coefficients are ``triangle`` @ the design's."""

    columns: Floats
    triangle: Floats
    to_params: Floats

    @classmethod
    def of(cls, exog: Floats) -> "Basis":
        triangle = np.asarray(np.linalg.qr(exog, mode="r"))
        to_params = np.linalg.inv(triangle)
        return cls((to_params.T @ exog.T).T, triangle, to_params)


class Maximum(NamedTuple):
    """The maxima under T priors. ``inverse`` and ``extras`` are from before the last ``step``."""

    params: Floats
    loglike: Floats
    inverse: Floats
    step: Floats
    extras: list[Floats]
    converged: Bools

    @property
    def restricted(self) -> Floats:
        """Laplace's approximation to the integral over the coefficients, which stands for REML."""
        return self.loglike + np.linalg.slogdet(2 * np.pi * self.inverse)[1] / 2


def maximise(
    evaluate: Evaluate,
    start: Floats,
    basis: Floats,
    smooth: Floats,
    tolerance: float,
    most_steps: int = 200,
) -> Maximum:
    """Maximise concave log-likelihoods of the coefficients on a ``basis``.

    ``smooth`` (T) is the change in a fitted value over which curvatures change. The search stops
    when a step would gain less than ``tolerance``, and adds that step's effect.
    """
    params, (count, width) = start.copy(), start.shape
    step, inverse = np.zeros_like(params), np.empty((count, width, width))
    height, gain, reach = np.full(count, -np.inf), np.zeros(count), np.zeros(count)
    active, extras = np.arange(count), []
    for taken, _ in enumerate(rounds(most_steps, "Maximising over the coefficients")):
        if taken == PATIENCE:
            tolerance = tolerance**0.5
        total, gradient, information, *more = evaluate((params + step)[active], active)
        # A step this short cannot overshoot, though the quadrature's error may say it has.
        better = (total > height[active]) | (reach[active] < 0.2 * smooth[active])
        step[active[~better]] /= 4
        reach[active[~better]] /= 4
        if (moved := active[better]).size:
            params[moved] += step[moved]
            height[moved], inverse[moved] = total[better], invert(information[better])
            if len(moved) == count:
                extras = more
            else:
                for kept, new in zip(extras, more, strict=True):
                    kept[moved] = new[better]
            newton = np.einsum("mpq,mq->mp", inverse[moved], gradient[better])
            gain[moved] = (gradient[better] * newton).sum(axis=1) / 2
            wanted = np.abs(newton @ basis.T).max(axis=1)
            reach[moved] = np.minimum(wanted, 5 * smooth[moved] + 3 * reach[moved])
            step[moved] = newton * (reach[moved] / np.maximum(wanted, 1e-300))[:, None]
        active = active[gain[active] > tolerance]
        if not len(active):
            break
    converged = gain <= tolerance
    step[~converged] = 0
    return Maximum(params + step, height + gain * converged, inverse, step, extras, converged)


def invert(information: Floats) -> Floats:
    """Inverses (T x p x p), kept positive definite.

    A poor start can leave a coefficient no weight, and under a very wide prior the quadrature's
    error can exceed its weight.
    """
    values, axes = np.linalg.eigh(information)
    values = np.abs(values) + 1e-14 * np.abs(values).max(axis=1, keepdims=True) + 1e-100
    return axes / values[:, None] @ axes.swapaxes(1, 2)


def weighted_squares(basis: Floats, weights: Floats) -> Floats:
    """X'WX for each row of weights."""
    return np.array([basis.T * row @ basis for row in weights])
