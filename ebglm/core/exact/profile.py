"""The likelihood of tau2 for units with an exact likelihood, by Newton's method and quadrature."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebglm.arrays import Floats, blocks
from ebglm.core.constants import NEW_UNITS_TAPER, UNITS_TAPER
from ebglm.core.exact.likelihood import UnitLikelihood
from ebglm.core.exact.quadrature import marginal
from ebglm.core.profile import ML, REML, ProfilePoints, Target, VarianceProfile
from ebglm.exceptions import ConvergenceWarning, warn
from ebglm.memory import check_memory
from ebglm.progress import progress, rounds

# The numbers held at the peak: for each unit, each cell of the design, and each of its square.
_PER_UNIT, _PER_CELL, _PER_SQUARE = 900, 6, 170
# The gain below which Newton's method stops: on the grid, at the nodes, and at an estimate.
_ROUGH, _FAIR, _FINE = 1e-4, 1e-6, 1e-10


@dataclass
class ExactFit(ProfilePoints):
    """The fit at T prior variances. Besides what `ProfilePoints` has, with slopes in tau2:

    Attributes
    ----------
    drift : the slopes of the coefficients (T x p).
    score : those of the ML and the REML profile (2 x T); ``bend`` is the first one's second (T).
    pull, weights : each unit's score for its prior mean, and its information (k x T).
    """

    exog: Floats
    tau2: Floats
    unit: Floats
    loglike: Floats
    restricted: Floats
    params: Floats
    root: Floats
    drift: Floats
    score: Floats
    bend: Floats
    pull: Floats
    weights: Floats

    @property
    def sensitivity(self) -> Floats:
        weighted = self.weights.T[..., None] * (self.exog @ self.root[0])
        return weighted.swapaxes(1, 2) @ weighted * self.unit[..., None, None]

    @property
    def fall(self) -> Floats:
        return -2 * self.unit * self.score[REML]

    @property
    def information(self) -> Floats:
        return self.unit**2 * np.sum(self.weights**2, axis=0)


class ExactProfile(VarianceProfile):
    """Units on a design that their informative ones determine."""

    step, drifts = 0.8, True
    most_tau2 = 900.0  # ratios that differ by a factor of exp(30) are beyond any data

    def __init__(self, units: UnitLikelihood, exog: Floats) -> None:
        count, width = exog.shape
        check_memory(
            count * (_PER_UNIT + _PER_CELL * width) + _PER_SQUARE * width**2,
            f"The exact fit of {count:,} units with {width:,} coefficients",
            "Use log_odds_ratios() with EBNormalRegression.",
        )
        self.units, self.exog, self.converged = units, exog, True
        # The coefficients are to_params @ (those on the basis).
        self.to_params = np.linalg.inv(np.linalg.qr(exog[units.informative], mode="r"))
        self.basis = exog @ self.to_params
        self.unit = units.variance.min(keepdims=True) / 4
        self.df_resid = np.array([units.informative.sum() - width])
        self.end = self.to_u(np.array([self.most_tau2])).item()
        self._known: dict[float, Floats] = {}

    def grid(self) -> Floats:
        """Even steps in asinh(tau), which crowd toward 0."""
        last = np.arcsinh(np.sqrt(self.most_tau2 / self.unit[0]))
        return 2 * np.log(np.cosh(np.linspace(0, last, int(2 * last / self.step) + 2)))

    @cached_property
    def _on_grid(self) -> ExactFit:
        return self._solve(self.to_tau2(self.grid())[0], _ROUGH)

    def at(self, tau2: Floats) -> ExactFit:
        if tau2.shape[1] <= 2:
            return self._solve(tau2[0], _FINE)
        is_grid = np.array_equal(tau2, self.to_tau2(self.grid()))
        return self._on_grid if is_grid else self._solve(tau2[0], _FAIR)

    def ascent(self, at: ExactFit) -> tuple[Floats, Floats]:
        return at.unit * at.score.diagonal(), at.unit * (at.unit * at.bend + at.score[ML])

    def margin(self, values: Floats) -> Floats:
        """Matched pairs say nothing about tau2: the profile is flat but for rounding."""
        error = 1e-4 * self.units.informative.sum()
        return np.where(np.ptp(values, axis=2) < error, error, 0.0)

    def typical_variance(self, top: ExactFit) -> Floats:
        at = self._on_grid
        weights, tau2 = (values[:, at.restricted.argmax()] for values in (at.weights, at.tau2))
        return np.maximum(weights.sum() / (weights @ weights) - tau2, self.unit)[None]

    def hyperprior(self, target: Target, tau2: Floats, typical: Floats) -> Floats:
        """The normal model's, with a taper on those for true effects.

        A unit with no events sets no upper bound on tau2, so a few such would have no posterior.
        """
        if target == "units":
            return (1 + tau2 / UNITS_TAPER) ** -3
        if target == "new units":
            return 1 / ((tau2 + typical) * (1 + tau2 / NEW_UNITS_TAPER))
        return 1 / np.sqrt(tau2 * (tau2 + typical))

    def _information(self, weights: Floats) -> Floats:
        information = np.array([self.basis.T * column @ self.basis for column in weights.T])
        ridge = 1e-15 * weights.max(axis=0) + 1e-100
        return information + ridge[:, None, None] * np.eye(self.basis.shape[1])

    def _marginal(self, mean: Floats, tau2: Floats) -> Floats:
        """`marginal`, a part of the units at a time so that progress shows."""
        if mean.size < 2**16:
            return marginal(self.units, mean, tau2)
        terms = np.empty((5, *mean.shape))
        for part in progress(list(blocks(*mean.shape)), "Integrating each unit"):
            terms[:, part] = marginal(self.units.take(part), mean[part], tau2)
        return terms

    def _start(self, tau2: Floats) -> Floats:
        if self._known:
            known = sorted(self._known)
            columns = np.array([self._known[key] for key in known]).T
            return np.array([np.interp(tau2, known, column) for column in columns]).T
        weights = self.units.informative[:, None] / (self.units.variance[:, None] + tau2)
        moment = (weights.T * self.units.centre) @ self.basis
        return np.einsum("mpq,mq->mp", np.linalg.inv(self._information(weights)), moment)

    def _solve(self, tau2: Floats, tolerance: float) -> ExactFit:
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
                wanted = np.abs(self.basis @ newton.T)[self.units.informative].max(axis=0)
                reach[moved] = np.minimum(wanted, 5 * smooth[moved] + 3 * reach[moved])
                step[moved] = newton * (reach[moved] / np.maximum(wanted, 1e-300))[:, None]
            active = active[gain[active] > tolerance]
            if not len(active):
                break
        else:
            self.converged = False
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
    ) -> ExactFit:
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
        return ExactFit(
            exog=self.exog,
            tau2=tau2[None],
            unit=tau2[None] + self.unit,
            loglike=height[None],
            restricted=(height + volume)[None],
            params=(params @ self.to_params.T)[None],
            root=(self.to_params @ np.linalg.cholesky(inverse))[None],
            drift=drift @ self.to_params.T,
            score=np.array([score, score + growth]),
            bend=bend,
            pull=first,
            weights=-second,
        )
