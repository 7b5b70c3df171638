"""The exact model's likelihood with the coefficients maximised out, and its maxima in tau2."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

from ebglm.arrays import Floats, blocks
from ebglm.core.exact.quadrature import marginal
from ebglm.core.roots import solve
from ebglm.exceptions import ConvergenceWarning, warn
from ebglm.glm.conditional import Tables
from ebglm.memory import check_memory
from ebglm.progress import progress, rounds

MAX_TAU2 = 900.0  # odds ratios that differ by a factor of exp(30) are beyond any data
_GRID_STEP = 0.4
# The numbers held at the peak: for each table, each cell of the design, and each of its square.
_PER_TABLE, _PER_CELL, _PER_SQUARE = 900, 6, 170


@dataclass(frozen=True)
class Points:
    """The fit at each of m prior variances. Pairs (2 x m) are for ML, then for REML.

    Attributes
    ----------
    params, drift : the coefficients on the orthonormal basis, and their slopes in tau2 (m x p).
    inverse : the inverse of the information on them (m x p x p).
    loglike, score : the profile log-likelihoods and their slopes in tau2 (2 x m).
    bend : the second derivative of the ML profile (m).
    weights : each table's information on its prior mean (k x m).
    """

    tau2: Floats
    params: Floats
    drift: Floats
    inverse: Floats
    loglike: Floats
    score: Floats
    bend: Floats
    weights: Floats


class TableProfile:
    """The profile likelihood of tables on a design, searched in v = asinh(sqrt(tau2) / unit)."""

    def __init__(self, tables: Tables, exog: Floats) -> None:
        count, width = exog.shape
        check_memory(
            count * (_PER_TABLE + _PER_CELL * width) + _PER_SQUARE * width**2,
            f"The exact fit of {count:,} tables with {width:,} coefficients",
            "Use log_odds_ratios() with EBNormalRegression.",
        )
        self.tables = tables
        # The coefficients are to_params @ (those on the basis).
        self.to_params = np.linalg.inv(np.linalg.qr(exog[tables.informative], mode="r"))
        self.basis = exog @ self.to_params
        self.unit = float(np.sqrt(tables.variance.min())) / 2
        self.top = float(self.to_v(MAX_TAU2))
        self._known: dict[float, Floats] = {}

    def to_tau2(self, v: Floats) -> Floats:
        return (self.unit * np.sinh(v)) ** 2

    def to_v(self, tau2: Floats | float) -> Floats:
        return np.arcsinh(np.sqrt(tau2) / self.unit)

    def _information(self, weights: Floats) -> Floats:
        information = np.array([self.basis.T * column @ self.basis for column in weights.T])
        ridge = 1e-15 * weights.max(axis=0) + 1e-100
        return information + ridge[:, None, None] * np.eye(self.basis.shape[1])

    def _marginal(self, mean: Floats, tau2: Floats) -> Floats:
        """`marginal`, a part of the tables at a time so that progress shows."""
        if mean.size < 2**16:
            return marginal(self.tables, mean, tau2)
        terms = np.empty((5, *mean.shape))
        for part in progress(list(blocks(*mean.shape)), "Integrating each table"):
            terms[:, part] = marginal(self.tables.take(part), mean[part], tau2)
        return terms

    def _start(self, tau2: Floats) -> Floats:
        if self._known:
            known = sorted(self._known)
            columns = np.array([self._known[key] for key in known]).T
            return np.array([np.interp(tau2, known, column) for column in columns]).T
        weights = self.tables.informative[:, None] / (self.tables.variance[:, None] + tau2)
        moment = (weights.T * self.tables.centre) @ self.basis
        return np.einsum("mpq,mq->mp", np.linalg.inv(self._information(weights)), moment)

    def at(self, tau2: Floats, tolerance: float = 1e-10) -> Points:
        """Maximise over the coefficients, in which the likelihood is concave, by Newton's method.

        It stops when a step would gain less than ``tolerance``, and adds that step's effect.
        """
        params = self._start(tau2)
        terms = np.empty((5, len(self.basis), len(tau2)))
        step, gain = np.zeros_like(params), np.zeros(len(tau2))
        inverse = np.empty((*params.shape, params.shape[1]))
        height, active = np.full(len(tau2), -np.inf), np.arange(len(tau2))
        # How far a step moves any fitted value, and the distance over which curvatures change.
        reach, smooth = np.zeros(len(tau2)), np.sqrt(1 + tau2)
        for _ in rounds(200, "Maximising over the coefficients"):
            trial = self._marginal(self.basis @ (params + step)[active].T, tau2[active])
            total = trial[0].sum(axis=0)
            # A step this short cannot overshoot, though the quadrature's error may say it has.
            better = (total > height[active]) | (reach[active] < 0.2 * smooth[active])
            step[active[~better]] /= 4
            reach[active[~better]] /= 4
            moved, trial = active[better], trial[..., better]
            if len(moved):
                params[moved] += step[moved]
                terms[..., moved], height[moved] = trial, total[better]
                inverse[moved] = np.linalg.inv(self._information(-trial[2]))
                gradient = trial[1].T @ self.basis
                newton = np.einsum("mpq,mq->mp", inverse[moved], gradient)
                gain[moved] = (gradient * newton).sum(axis=1) / 2
                wanted = np.abs(self.basis @ newton.T)[self.tables.informative].max(axis=0)
                reach[moved] = np.minimum(wanted, 5 * smooth[moved] + 3 * reach[moved])
                step[moved] = newton * (reach[moved] / np.maximum(wanted, 1e-300))[:, None]
            active = active[gain[active] > tolerance]
            if not len(active):
                break
        else:
            warn("The coefficients had not converged after 200 steps.", ConvergenceWarning)
        self._known.update(zip(tau2, params + step, strict=True))
        return self._points(tau2, params + step, inverse, height + gain, terms, self.basis @ step.T)

    def _points(
        self,
        tau2: Floats,
        params: Floats,
        inverse: Floats,
        height: Floats,
        terms: Floats,
        last_step: Floats,
    ) -> Points:
        _, first, second, third, fourth = terms
        first, second = first + second * last_step, np.minimum(second + third * last_step, 0)
        # The heat equation: the slope in tau2 of a log marginal likelihood is (l'^2 + l'') / 2.
        first_slope = first * second + third / 2
        second_slope = second**2 + first * third + fourth / 2
        cross = first_slope.T @ self.basis
        drift = np.einsum("mpq,mq->mp", inverse, cross)
        leverage = np.array(
            [(self.basis @ matrix * self.basis).sum(axis=1) for matrix in inverse]
        ).T
        score = (first**2 + second).sum(axis=0) / 2
        bend = (first * first_slope + second_slope / 2).sum(axis=0) + (cross * drift).sum(axis=1)
        # REML here is Laplace's approximation to the integral over the coefficients.
        volume = np.linalg.slogdet(2 * np.pi * inverse)[1] / 2
        growth = (leverage * (second_slope + third * (self.basis @ drift.T))).sum(axis=0) / 2
        loglikes, scores = np.array([height, height + volume]), np.array([score, score + growth])
        return Points(tau2, params, drift, inverse, loglikes, scores, bend, -second)

    @cached_property
    def scan(self) -> Points:
        """The fit on a grid from 0 to the largest tau2."""
        grid = np.linspace(0, self.top, int(self.top / _GRID_STEP) + 2)
        return self.at(self.to_tau2(grid), tolerance=1e-4)

    def maximum(self, which: int) -> Points:
        """The global maximum of the ML (0) or REML (1) profile; MAX_TAU2 if it has none."""
        scan = self.scan
        # Matched pairs say nothing about tau2: their profile is flat but for the integrals' error.
        if np.ptp(scan.loglike[which]) < 1e-4 * self.tables.informative.sum():
            return self.at(scan.tau2[:1])
        rising = scan.score[which] > 0
        peaks = [] if rising[0] else [self.at(scan.tau2[:1])]
        for i in np.flatnonzero(rising[:-1] & ~rising[1:]).tolist():
            peaks.append(self._climb(which, i))
        if rising[-1]:
            peaks.append(self.at(scan.tau2[-1:]))
        return max(peaks, key=lambda peak: peak.loglike[which, 0])

    def _climb(self, which: int, i: int) -> Points:
        """The maximum between the scan's points i and i + 1, found in log(tau2 + unit^2)."""
        visited: list[Points] = []

        def falling(u: Floats) -> tuple[Floats, Floats]:
            total = np.exp(u)
            visited.append(self.at(np.maximum(total - self.unit**2, 0), tolerance=1e-8))
            value = total * visited[-1].score[which]
            return value, total * (total * visited[-1].bend + visited[-1].score[0])

        low, high = np.log(self.scan.tau2[i : i + 2, None] + self.unit**2)
        left, right = self.scan.score[which, i : i + 2]
        start = low + (high - low) * left / (left - right)
        # The scan is rough, so a maximum close to one of its points may lie just outside.
        solve(falling, start, np.maximum(low - 0.05, np.log(self.unit**2)), high + 0.05)
        return visited[-1]

    def interval(self, which: int, alpha: float) -> tuple[float, float]:
        """The ends of the set of tau2 that a likelihood-ratio test accepts."""
        peak = self.maximum(which)
        level = peak.loglike[which, 0] - special.chdtri(1, alpha) / 2

        def excess(v: float) -> float:
            return self.at(self.to_tau2(np.array([v]))).loglike[which, 0] - level

        grid = self.to_v(self.scan.tau2)
        inside = [*grid[self.scan.loglike[which] > level + 1e-3], *self.to_v(peak.tau2)]
        ends = np.array([0, np.inf])
        for side, (inner, outer) in enumerate([(min(inside), 0), (max(inside), self.top)]):
            if excess(outer) < 0:
                ends[side] = optimize.brentq(excess, inner, outer, xtol=1e-7)
        lower, upper = self.to_tau2(ends)
        return float(lower), float(upper)


def runaway_direction(tables: Tables, exog: Floats) -> Floats | None:
    """A change of the coefficients along which the likelihood never falls, if there is one."""
    size = np.asarray(np.linalg.qr(exog, mode="r"))
    basis = np.linalg.solve(size.T, exog.T).T

    def unseen(rows: Floats) -> Floats:
        _, values, vectors = np.linalg.svd(np.vstack([rows, 0 * size]), full_matrices=False)
        return vectors[values < 1e-7].T

    free = unseen(basis[tables.falls_left & tables.falls_right])
    if not free.size:
        return None
    if (blind := unseen(basis[tables.informative])).size:
        return np.linalg.solve(size, blind[:, 0])
    sign = tables.falls_left.astype(float) - tables.falls_right
    gains = (sign[:, None] * (basis @ free))[sign != 0]
    best = optimize.linprog(-gains.sum(axis=0), -gains, np.zeros(len(gains)), bounds=(-1, 1))
    return np.linalg.solve(size, free @ best.x) if best.fun < -1e-6 else None
