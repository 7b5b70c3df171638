"""Coordinates for the curves whose support fits the parameter.

The first two place the mean and the spread, in units taken from the sample. The last two give the
shape, in either of two ways: as shares of the allowed ranges, where the optimiser needs a box, or
as free scores, where the average over curves needs a hyperprior.
"""

from typing import Any

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.pearson.curves import Curves
from ebglm.pearson.sample import Sample

# The likelihood can keep rising toward two points or an infinite variance. These bounds close the
# family, so that a maximum exists: a beta's shapes sum to 1/19 or more, and a t has 2.1 df or more.
LEAST_TAIL, MOST_TAIL, MOST_TILT = -0.95, 10.0, 40.0


class Space:
    """Maps points, one to a line of an array, to curves."""

    def __init__(self, sample: Sample) -> None:
        kernel = sample.kernel
        self.low, self.high = kernel.limits
        self.real, self.proportion = np.isinf(self.low), np.isfinite(self.high)
        if self.real:
            self.centre, self.unit = sample.middle, sample.spread
            self.bounds = np.array([[-30, 30], [-9, 30], [0, 1], [0, 1]])
            return
        # With hardly a count, centre on two or three: the data cannot tell that from none.
        margin = 3 * (sample.w @ sample.count) ** -0.5 * kernel.discrete
        ends = kernel.stable(np.array(kernel.limits)) + np.array([margin, -margin])
        middle = kernel.stable(np.average(sample.y, weights=sample.count, keepdims=True))
        steps = np.clip(middle, *ends) + np.array([-1, 0, 1]) * sample.spread
        below, mean, above = kernel.unstable(steps)
        self.centre = self._link(mean)
        self.unit = min(1, (above - below) / (2 * mean * (1 - mean * self.proportion)))
        reach = np.arcsinh(12 / self.unit)
        self.bounds = np.array([[-reach, reach], [-9, np.log(300 / self.unit)], [0, 1], [0, 1]])

    def _link(self, mean: Any) -> Any:
        return mean if self.real else special.logit(mean) if self.proportion else np.log(mean)

    def locate(self, mean: Floats | float) -> Floats:
        """The first coordinate of the curves with this mean."""
        with np.errstate(divide="ignore"):
            return np.clip(
                np.arcsinh((self._link(mean) - self.centre) / self.unit), *self.bounds[0]
            )

    def place(self, points: Floats) -> tuple[Floats, Floats]:
        """The mean and standard deviation at each point."""
        first, second = np.clip(points[:, :2], *self.bounds[:2].T).T
        link, spread = self.centre + self.unit * np.sinh(first), self.unit * np.exp(second)
        if self.real:
            return link, spread
        if not self.proportion:
            return np.exp(link), np.exp(link) * spread
        mean = special.expit(np.minimum(link, 30))
        most = mean * (1 - mean)
        return mean, most * spread / np.sqrt(1 + most * spread**2 / -LEAST_TAIL)

    def _tail_range(self, mean: Floats, sd: Floats) -> Floats:
        """Limits of ``log(1 + tail)``. For a proportion the upper one is the beta on (0, 1)."""
        most = -(sd**2) / (mean * (1 - mean)) if self.proportion else np.full_like(sd, MOST_TAIL)
        return np.log1p([np.full_like(sd, LEAST_TAIL), most])

    def _tilt_range(self, mean: Floats, sd: Floats, tail: Floats) -> Floats:
        """Limits of the tilt, at which an end of the support meets a limit of the parameter."""

        def least(room: Floats) -> Floats:
            near = np.minimum(room / sd, np.maximum(tail, 1e-300) ** -0.5)  # type V, if nearer
            return 1 / near + tail * near

        low = np.full_like(sd, -np.inf) if self.real else least(mean - self.low)
        high = -least(self.high - mean) if self.proportion else np.full_like(sd, np.inf)
        high = np.maximum(low, high)
        plain = np.clip(0, low, high)
        return np.array([np.maximum(low, plain - MOST_TILT), np.minimum(high, plain + MOST_TILT)])

    @staticmethod
    def _tail(log_tail: Floats) -> Floats:
        """Keeps off 0, where the beta functions' shapes are infinite."""
        tail = np.expm1(log_tail)
        return np.where(np.abs(tail) < 1e-6, -1e-6, tail)

    def from_box(self, points: Floats) -> Curves:
        """Curves at points within ``bounds``."""
        mean, sd = self.place(points)
        low, high = self._tail_range(mean, sd)
        tail = self._tail(low + points[:, 2] * (high - low))
        limits = self._tilt_range(mean, sd, tail)
        low, high = np.arcsinh(limits)
        return Curves(mean, sd, np.clip(np.sinh(low + points[:, 3] * (high - low)), *limits), tail)

    def from_scores(self, points: Floats) -> Curves:
        """Curves at any points; a score of 0 is ordinary, and one of 3 is unusual.

        Scores past a limit stay on it, which gives curves that end on 0 or 1 a share of their own.
        """
        mean, sd = self.place(points)
        low, high = self._tail_range(mean, sd)
        tail = self._tail(np.clip(np.minimum(high, 0) + 0.4 * points[:, 2], low, high))
        limits = self._tilt_range(mean, sd, tail)
        tilt = np.clip(0, *limits) + np.sinh(np.clip(0.3 * points[:, 3], -9, 9))
        return Curves(mean, sd, np.clip(tilt, *limits), tail)

    def to_box(self, curves: Curves) -> Floats:
        """The point of the box nearest to each curve."""
        mean, spread, tilt, tail = curves
        if self.proportion:
            most = mean * (1 - mean)
            spread = spread / most / np.sqrt(np.maximum(1 + spread**2 / most / LEAST_TAIL, 1e-12))
        elif not self.real:
            spread = spread / mean
        points = np.column_stack([self.locate(mean), np.log(spread / self.unit)])
        mean, sd = self.place(points)
        shapes = (
            (np.log1p(tail), self._tail_range(mean, sd)),
            (np.arcsinh(tilt), np.arcsinh(self._tilt_range(mean, sd, tail))),
        )
        shares = [(value - low) / np.maximum(high - low, 1e-12) for value, (low, high) in shapes]
        return np.clip(np.column_stack([points, *shares]), *self.bounds.T)
