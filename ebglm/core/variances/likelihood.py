"""The likelihood of the prior, given sums of squares, and its global maximum.

The parameters are omega = 1 / df and the log of the scale. For a given omega the likelihood is
concave in the other, so the search is over omega alone: a grid, then Newton's method from each
peak. The adjusted likelihood has Cox and Reid's term for having estimated the scale.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.roots import solve
from ebglm.core.search import highest_peak
from ebglm.core.variances.prior import Prior

LEAST_DF = 0.25  # of an adjusted or regression fit, either of which can run away below it
GRID_STEP = 0.25
CONDENSE_FROM = 2000

_FRACTION_BITS = 48  # leaves 16 bins for each power of two
_NODES = (np.polynomial.legendre.leggauss(4)[0] + 1) / 2
_MOMENTS_TO_WEIGHTS = np.linalg.inv(np.vander(_NODES, increasing=True))


def condense(values: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Nodes (J) and two rows of weights that stand in for plain and weighted sums over values.

    The leading bits of each positive value pick a bin, inside which the summand is taken to be a
    cubic. For a logarithm that errs by under 3e-8 a value, and the errors cancel in the sum.
    """
    first, last = np.array([values.min(), values.max()]).view(np.int64) >> _FRACTION_BITS
    moments = np.zeros((2, last - first + 1, len(_NODES)))
    for part in blocks(len(values)):
        bits = np.ascontiguousarray(values[part]).view(np.int64)
        bins = (bits >> _FRACTION_BITS) - first
        place = (bits & (2**_FRACTION_BITS - 1)) * 2.0**-_FRACTION_BITS
        terms = [np.ones(len(bits))] if weights is None else [np.ones(len(bits)), weights[part]]
        for row, term in zip(moments, terms, strict=False):
            for power in range(len(_NODES)):
                row[:, power] += np.bincount(bins, term, len(row))
                term = term * place
    used = np.flatnonzero(moments[0, :, 0])
    low, high = (((used + first + i) << _FRACTION_BITS).view(float)[:, None] for i in (0, 1))
    nodes = low + (high - low) * _NODES
    return nodes.ravel(), (moments[:, used] @ _MOMENTS_TO_WEIGHTS).reshape(2, -1)


def _log_gamma_ratio(a: Floats, b: Floats) -> Floats:
    """log(Gamma(a + b) / (Gamma(a) a^b)), by Stirling's series where the direct form cancels."""
    c = a + b
    series = (c - 0.5) * np.log1p(b / a) - b - b / (12 * a * c)
    return np.where(a > 1e3, series, special.gammaln(c) - special.gammaln(a) - b * np.log(a))


def _polygamma_gaps(a: float, b: Floats) -> tuple[Floats, Floats]:
    """How much digamma rises and trigamma falls from a to a + b, to full relative precision."""
    c = a + b
    if a < 200:
        return special.psi(c) - special.psi(a), special.zeta(2, a) - special.zeta(2, c)
    step = np.log1p(b / a)
    g1, g2, g3, g4, g5 = (-np.expm1(-n * step) * a**-n for n in range(1, 6))
    return step + g1 / 2 + g2 / 12 - g4 / 120, g1 + g2 / 2 + g3 / 6 - g5 / 30


def information(omega: float, df: Floats, count: Floats) -> Floats:
    """The expected information (2 x 2) for omega and the log scale, from ``count`` of each df."""
    share = df / (1 + omega * (df + 2))
    cross = share / (1 + omega * df)
    if omega * df.max() < 1e-7:
        own = df * (df + 6) / 2
    else:
        gap = _polygamma_gaps(0.5 / omega, df / 2)[1]
        own = (gap / (2 * omega**2) - cross * (1 + omega * (df + 4))) / (2 * omega**2)
    return np.array([[own @ count, cross @ count], [cross @ count, share @ count / 2]])


@dataclass
class Point:
    """Where a climb stands: the parameters, the last step in each, and the limits on the next.

    ``gain`` is the share of Newton's step that is taken.
    """

    omega: float
    log_scale: float
    move: float = 0.0
    shift: float = 0.0
    reach: float = 0.5
    stride: float = 1.0
    gain: float = 1.0

    @classmethod
    def at(cls, prior: Prior) -> "Point":
        return cls(prior.omega, math.log(prior.scale))

    @property
    def prior(self) -> Prior:
        return Prior(1 / self.omega if self.omega else math.inf, math.exp(self.log_scale))


class Likelihood:
    """The likelihood of positive sums of squares on positive df, less the terms free of the prior.

    It is a sum over the df plus a sum over the squares. Each is condensed when it is long, so
    that the search costs the same for any number of groups. ``df`` has ``count`` groups each, and
    ``squares`` has two rows of ``weights``: groups, and their df.
    """

    def __init__(self, squares: Floats, df: Floats, least_df: float = 0.0) -> None:
        self._groups, self.least_df = (squares, df), least_df
        self.total_df, self._most_df = float(df.sum()), float(df.max())
        if len(df) < CONDENSE_FROM:
            self.squares, self.df, self.weights = squares, df, np.ones((2, len(df)))
            self.count, self.weights[1] = self.weights[0], df
        elif df.min() == self._most_df:
            self.squares, self.weights = condense(squares)
            self.df, self.count = df[:1], np.array([float(len(df))])
            self.weights[1] = self.weights[0] * df[0]
        else:
            self.squares, self.weights = condense(squares, df)
            self.df, (self.count, _) = condense(df)
        # The likelihood bends on the scale of omega + bend. Below tiny, omega counts as zero.
        self.bend = 1 / (self._most_df + 2)
        self._tiny = 1e-6 / math.sqrt(max(1, self.total_df / len(df)))

    @cached_property
    def pooled(self) -> float:
        """The pooled variance: the scale that goes with infinite df."""
        return float(self._groups[0].sum()) / self.total_df

    @cached_property
    def log_range(self) -> tuple[float, float]:
        """The logs of the least and the greatest variance, between which the best scale lies."""
        variances = self._groups[0] / self._groups[1]
        return math.log(variances.min()), math.log(variances.max())

    def scale_df(self, omega: Floats) -> Floats:
        """The df that the groups give the scale, at each omega: twice its information."""
        return (self.df / (1 + omega[:, None] * (self.df + 2))) @ self.count

    def value(self, omega: Floats, log_scale: Floats) -> Floats:
        """The log-likelihood at each pair of parameters (T)."""
        omega = np.maximum(omega, 1e-30)
        logs = np.log1p((omega * np.exp(-log_scale))[:, None] * self.squares) @ self.weights.T
        gamma = _log_gamma_ratio(0.5 / omega[:, None], self.df / 2) @ self.count
        spread = self.total_df * (log_scale + math.log(2)) + logs[:, 0] / omega + logs[:, 1]
        return gamma - spread / 2

    def scale_score(self, omega: Floats, log_scale: Floats) -> tuple[Floats, Floats]:
        """Twice the score for the log scale at each pair, and its slope."""
        ratio = np.exp(-log_scale)[:, None] * self.squares
        shrink = 1 / (1 + omega[:, None] * ratio)
        ratio *= shrink * (self.weights[0] + omega[:, None] * self.weights[1])
        return ratio.sum(axis=1) - self.total_df, -np.einsum("tj,tj->t", ratio, shrink)

    def best_scale(self, omega: Floats) -> Floats:
        """The log scale that maximises the likelihood at each omega."""

        def excess(log_scale: Floats) -> tuple[Floats, Floats]:  # in logs it is nearly straight
            score, slope = self.scale_score(omega, log_scale)
            total = np.maximum(score + self.total_df, 1e-300)
            return np.log(total / self.total_df), slope / total

        low, high = self.log_range
        start = np.full(len(omega), math.log(self.pooled))
        return solve(excess, start, low - 1, high + 1)

    def most_omega(self, adjusted: bool) -> float:
        """A bound on omega at the maximum: very unequal variances have logs near 2 omega apart."""
        least = LEAST_DF if adjusted else self.least_df
        return 1 / least if least else max(1 / LEAST_DF, 2 * np.ptp(self.log_range) + 1)

    def grid(self, most: float) -> Floats:
        """Values of omega from 0 to ``most``, close enough to show every peak."""
        end = math.log1p(most / self.bend)
        points = int(end / GRID_STEP) + 2
        return self.bend * np.expm1(np.arange(points) * (end / (points - 1)))

    @cached_property
    def _scan(self) -> tuple[Floats, Floats, Floats]:
        omega = self.grid(self.most_omega(adjusted=False))
        log_scale = self.best_scale(omega)
        return omega, log_scale, self.value(omega, log_scale)

    def adjustment(self, omega: Floats) -> Floats:
        """Cox and Reid's term at each omega."""
        return -0.5 * np.log(self.scale_df(omega))

    def step(self, point: Point, adjusted: bool) -> float:
        """Move a point by one safeguarded Newton step, and return the step's relative size."""
        omega = max(point.omega, self._tiny)
        z = self.squares * (omega * math.exp(-point.log_scale))
        g = 1 / (1 + z)
        own = z * g
        sums = np.array([np.log1p(z), own, own * g]) @ self.weights.T
        (logs, _), (own_1, own_f), (both_1, both_f) = sums.tolist()
        a = 0.5 / omega
        rise, fall = (float(gap @ self.count) for gap in _polygamma_gaps(a, self.df / 2))
        # Derivatives in t = log scale and v = log omega, then in omega itself.
        l_t = a * own_1 + (own_f - self.total_df) / 2
        l_tt = -(a * both_1 + both_f / 2)
        l_v = a * (logs - rise) - l_t
        l_vv = a * (rise - a * fall - logs + 2 * own_1) + l_tt
        cross = (-a * own_1 - l_tt) / omega
        score = l_v / omega - cross * l_t / l_tt
        curve = (l_vv - l_v) / omega**2 - cross**2 / l_tt
        if adjusted:
            rate = (self.df + 2) / (1 + omega * (self.df + 2))
            share = self.df * (1 - omega * rate) * self.count
            total = float(share.sum())
            first = float(share @ rate) / total
            score, curve = score + first / 2, curve + first**2 / 2 - float(share @ rate**2) / total

        width = omega + self.bend
        move = -point.gain * score / curve if curve < 0 else math.copysign(math.inf, score)
        if move * point.move < 0 and abs(move) > abs(point.move) / 2:
            point.reach = max(point.reach / 2, 1e-3)
        limit = point.reach * width if abs(l_t) < -0.5 * l_tt else 0.0  # first, a fair scale
        new = min(max(omega + min(max(move, -limit), limit), self._tiny), self.most_omega(adjusted))
        point.move = new - omega
        shift = -(point.gain * l_t + cross * point.move) / l_tt
        if shift * point.shift < -0.5 * point.shift**2:
            point.stride = max(point.stride / 2, 1e-3)
        point.shift = shift = min(max(shift, -point.stride), point.stride)
        if new == self._tiny and limit:
            point.omega, point.log_scale = 0.0, math.log(self.pooled)
            return abs(point.move) / width
        point.omega, point.log_scale = new, point.log_scale + shift
        return max(abs(point.move) / width, abs(shift))

    def climb(self, point: Point, adjusted: bool) -> Point:
        """Take a point up to its local maximum. A last step under 1e-6 leaves an error of 1e-12."""
        for _ in range(500):
            if self.step(point, adjusted) < 1e-6:
                return point
        raise ValueError("The search for the prior of the variances did not converge.")

    def maximise(self, adjusted: bool = False, known: Point | None = None) -> Point:
        """The global maximum. ``known`` is a local one, which is returned itself if it is best."""
        omega, log_scale, values = self._scan
        if adjusted:
            inside = np.searchsorted(omega, 1 / LEAST_DF * (1 - 1e-9)) + 1
            values = (values + self.adjustment(omega))[:inside]
        peaks = [known] if known else []

        def height(peak: Point) -> float:
            omega = np.array([peak.omega])
            value = self.value(omega, np.array([peak.log_scale]))
            return float((value + self.adjustment(omega) if adjusted else value)[0])

        def climb(_: Ints, start: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
            if known and low.item() <= known.omega <= high.item():
                return np.array([[known.omega]]), np.array([[height(known)]])
            first = min(start.item(), self.most_omega(adjusted))
            point = Point(first, float(np.interp(first, omega, log_scale)), reach=GRID_STEP)
            peaks.append(self.climb(point, adjusted))
            return np.array([[point.omega]]), np.array([[height(point)]])

        highest_peak(omega[: len(values)], values[None, None], climb)
        return peaks[0] if len(peaks) == 1 else max(peaks, key=height)

    def dfs(self, omega: float) -> tuple[float, float]:
        """The df of the scale, and the information for omega when the scale is estimated too."""
        (own, cross), (_, scale) = information(omega, self.df, self.count).tolist()
        return 2 * scale, own - cross**2 / scale
