"""The normal regression when an estimate's chance of being reported is a step in its z score.

This is the model of Vevea and Hedges (1995).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, special

from ebglm.arrays import Floats, Ints
from ebglm.core.exact.newton import invert

FURTHEST = 1e4  # standard errors, past which a limit is infinite
MOST_LOG = 40.0  # of a weight, and of tau2 in units of a typical variance


@dataclass(frozen=True)
class StepLikelihood:
    """A function of x: the coefficients, then log(1 + tau2 / unit), then the log weights but one.

    ``cuts`` are rising z scores. A z between the cuts i - 1 and i has the weight numbered
    ``classes[i]``, and weight 0 is 1. The columns of ``exog`` should be scaled so that the
    coefficients have standard errors near 1.
    """

    endog: Floats
    exog: Floats
    variance: Floats
    cuts: Floats
    classes: Ints

    @cached_property
    def unit(self) -> float:
        return float(np.median(self.variance))

    @cached_property
    def _edges(self) -> Floats:
        return self.cuts[:, None] * np.sqrt(self.variance)

    @cached_property
    def counts(self) -> Ints:
        """How many estimates have each weight."""
        cells = np.sum(self.endog > self._edges, axis=0)
        return np.bincount(self.classes[cells], minlength=self.classes.max() + 1)

    def loss(self, x: Floats) -> tuple[float, Floats]:
        """Minus the log-likelihood, and its gradient."""
        p = self.exog.shape[1]
        mean, total = self.exog @ x[:p], self.variance + self.unit * np.expm1(x[p])
        sd, log_weights = np.sqrt(total), np.append(0, x[p + 1 :])
        scores, edges = (self.endog - mean) / sd, (self._edges - mean) / sd
        weights = np.exp(log_weights)[self.classes]
        cells = weights[:, None] * _cell_chances(edges)
        reported = cells.sum(axis=0)
        value = np.sum(np.log(sd * reported * np.sqrt(2 * np.pi)) + scores**2 / 2)

        # As an edge moves, it trades the weight on one side of it for that on the other.
        flow = np.diff(weights)[:, None] * np.exp(-(edges**2) / 2) / (np.sqrt(2 * np.pi) * reported)
        by_mean = (flow.sum(axis=0) - scores) / sd
        by_total = (1 - scores**2 + np.sum(flow * edges, axis=0)) / (2 * total)
        by_weight = np.bincount(self.classes, cells @ (1 / reported)).astype(float) - self.counts
        by_spread = by_total.sum() * self.unit * np.exp(x[p])
        gradient = np.concatenate([by_mean @ self.exog, [by_spread], by_weight[1:]])
        return float(value - self.counts @ log_weights), gradient

    def minimise(self, start: Floats, held: list[int]) -> tuple[Floats, float]:
        """The nearest minimum and its value, with some coordinates held as they start."""
        p, free = self.exog.shape[1], np.delete(np.arange(len(start)), held)
        lower = np.r_[np.full(p, -np.inf), 0, np.full(len(start) - p - 1, -MOST_LOG)]
        upper = np.r_[np.full(p, np.inf), np.full(len(start) - p, MOST_LOG)]
        x = start.copy()

        def loss(values: Floats) -> tuple[float, Floats]:
            x[free] = values
            value, gradient = self.loss(x)
            return value, gradient[free]

        if free.size:
            bounds, precision = np.c_[lower, upper][free], {"ftol": 1e-15, "gtol": 1e-7}
            x[free] = optimize.minimize(
                loss, start[free], jac=True, method="L-BFGS-B", bounds=bounds, options=precision
            ).x
        x[p] *= x[p] > 1e-9 or p in held  # the search may stop just short of the boundary
        return x, self.loss(x)[0]


def _cell_chances(edges: Floats) -> Floats:
    """A normal score's chance of lying between successive edges, each from its nearer tail."""
    ends = np.ones((1, edges.shape[1]))
    below = np.concatenate([0 * ends, special.ndtr(edges), ends])
    above = np.concatenate([ends, special.ndtr(-edges), 0 * ends])
    return np.where(below[:-1] < 0.5, below[1:] - below[:-1], above[:-1] - above[1:])


@dataclass(frozen=True)
class StepFit:
    """The minimum of a `StepLikelihood`. ``held`` has the place of tau2 if that is known."""

    likelihood: StepLikelihood
    x: Floats
    loss: float
    held: list[int]

    @classmethod
    def of(cls, likelihood: StepLikelihood, start: Floats, held: list[int]) -> "StepFit":
        """From the fit without selection, and from the same with no tau2 and with a large one."""
        p = likelihood.exog.shape[1]
        own = float(start[p])
        spreads = {own} if held else {own, 0.0, own + 2}
        starts = [np.r_[start[:p], spread, start[p + 1 :]] for spread in sorted(spreads)]
        found = [likelihood.minimise(x, held) for x in starts]
        return cls(likelihood, *min(found, key=lambda fit: fit[1]), held)

    @cached_property
    def covariance(self) -> Floats:
        """The inverse of the observed information. A tau2 of 0 is taken as known."""
        p, size = self.likelihood.exog.shape[1], len(self.x)
        free = np.delete(np.arange(size), self.held if self.x[p] else [p])
        step, loss = min(1e-5, float(self.x[p]) or 1), self.likelihood.loss
        changes = [loss(self.x + h)[1] - loss(self.x - h)[1] for h in step * np.eye(size)[free]]
        information = np.array(changes)[:, free] / (2 * step)
        covariance = np.zeros((size, size))
        # A weight has none if only studies that could not have fallen elsewhere lie in its range.
        covariance[np.ix_(free, free)] = invert((information + information.T)[None] / 2)[0]
        return covariance

    def along(self, contrast: Floats) -> "StepFit":
        """The same fit, turned so that x[0] times the length of a contrast is that contrast."""
        turn = np.linalg.qr(contrast[:, None], mode="complete")[0]
        turn *= np.sign(turn[:, 0] @ contrast)
        likelihood, x = replace(self.likelihood, exog=self.likelihood.exog @ turn), self.x.copy()
        x[: len(turn)] = x[: len(turn)] @ turn
        return StepFit(likelihood, x, self.loss, self.held)

    def deviance(self, place: int, value: float) -> float:
        """Twice the rise of the loss when one coordinate is held at a value."""
        start = self.x.copy()
        start[place] = value
        return max(2 * (self.likelihood.minimise(start, [*self.held, place])[1] - self.loss), 0)

    def limits(self, place: int, cutoff: float) -> tuple[float, float]:
        """The values of one coordinate at which the deviance reaches the cutoff."""
        half = np.sqrt(cutoff * self.covariance[place, place])
        is_weight = place > self.likelihood.exog.shape[1]

        def reach(sign: int) -> float:
            furthest = MOST_LOG - sign * self.x[place] if is_weight else FURTHEST

            def excess(distance: float) -> float:
                return self.deviance(place, self.x[place] + sign * distance) ** 0.5 - cutoff**0.5

            near, far = 0.0, min(1.2 * half, furthest)
            while excess(far) < 0:
                if far == furthest:
                    return np.inf
                near, far = far, min(2 * far, furthest)
            return optimize.brentq(excess, near, far, xtol=1e-7 * min(half, 1))

        return self.x[place] - reach(-1), self.x[place] + reach(1)
