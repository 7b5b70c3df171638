"""The likelihood of tau2 for units with an exact likelihood, by Newton's method and quadrature."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebglm.arrays import Floats, blocks
from ebglm.core.constants import NEW_UNITS_TAPER, UNITS_TAPER
from ebglm.core.exact.likelihood import UnitLikelihood
from ebglm.core.exact.newton import Basis, Maximum, invert, maximise, weighted_squares
from ebglm.core.exact.quadrature import marginal
from ebglm.core.nodes import DEPTH
from ebglm.core.profile import ML, REML, ProfilePoints, VarianceProfile
from ebglm.core.theta.hyperprior import Target
from ebglm.exceptions import ConvergenceWarning, warn
from ebglm.progress import progress

# The gain below which Newton's method stops: on the grid, at the nodes, and at an estimate.
ROUGH, FAIR, FINE = 1e-4, 1e-6, 1e-10


@dataclass
class ExactPoints(ProfilePoints):
    """The fit at T prior variances. Besides what `ProfilePoints` has, with slopes in tau2:

    Attributes
    ----------
    score : the slopes of the ML and the REML profile (2 x T); ``bend`` is the first's second (T).
    weights : each unit's information about its prior mean (k x T).
    """

    exog: Floats
    tau2: Floats
    unit: Floats
    loglike: Floats
    restricted: Floats
    params: Floats
    root: Floats
    score: Floats
    bend: Floats

    @property
    def weights(self) -> Floats:
        raise NotImplementedError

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


@dataclass
class ExactFit(ExactPoints):
    """Points that were solved for.

    Attributes
    ----------
    drift : the slopes of the coefficients (T x p).
    pull, curvature : two derivatives of each unit's log-likelihood in its prior mean (k x T).
    """

    drift: Floats
    pull: Floats
    curvature: Floats

    @property
    def weights(self) -> Floats:
        return -self.curvature


class ExactProfile(VarianceProfile):
    """Units on a design that their informative ones determine."""

    step, drifts = 0.8, True
    most_tau2 = 900.0  # ratios that differ by a factor of exp(30) are beyond any data
    most_scanned = 0  # units, up to which every point is solved for, and no `Survey` is made

    def __init__(self, units: UnitLikelihood, exog: Floats) -> None:
        self.units, self.exog, self.converged = units, exog, True
        self.unit = units.variance[units.informative].min(keepdims=True) / 4
        self.df_resid = np.array([units.informative.sum() - exog.shape[1]])
        self.end = self.to_u(np.array([self.most_tau2])).item()
        self._known: dict[float, Floats] = {}

    @property
    def _design(self) -> Floats:
        """The rows that the coefficients multiply, with zeros for those that say nothing."""
        return self.exog * self.units.informative[:, None]

    @cached_property
    def basis(self) -> Basis:
        return Basis.of(self._design)

    def grid(self) -> Floats:
        """Even steps in asinh(tau), which crowd toward 0."""
        last = np.arcsinh(np.sqrt(self.most_tau2 / self.unit[0]))
        return 2 * np.log(np.cosh(np.linspace(0, last, int(2 * last / self.step) + 2)))

    @cached_property
    def on_grid(self) -> ExactFit:
        return self.solve(self.to_tau2(self.grid())[0], ROUGH)

    def at(self, tau2: Floats) -> ExactFit:
        if tau2.shape[1] <= 2:
            return self.solve(tau2[0], FINE)
        is_grid = np.array_equal(tau2, self.to_tau2(self.grid()))
        return self.on_grid if is_grid else self.solve(tau2[0], FAIR)

    def ascent(self, at: ExactPoints) -> tuple[Floats, Floats]:
        return at.unit * at.score.diagonal(), at.unit * (at.unit * at.bend + at.score[ML])

    def margin(self, values: Floats) -> Floats:
        """Matched pairs say nothing about tau2: the profile is flat but for rounding."""
        error = 1e-4 * self.units.informative.sum()
        return np.where(np.ptp(values, axis=2) < error, error, 0.0)

    def typical_variance(self, top: ExactPoints) -> Floats:
        return self.typical_at(self.on_grid)

    def typical_at(self, at: ExactPoints) -> Floats:
        """The typical sampling variance, at the point with the highest restricted likelihood."""
        weights, tau2 = (values[:, at.restricted.argmax()] for values in (at.weights, at.tau2))
        return np.maximum(weights.sum() / (weights @ weights) - tau2, self.unit)[None]

    def hyperprior(self, target: Target, tau2: Floats, typical: Floats) -> Floats:
        """The normal model's, with a taper on those for true effects.

        A unit with no events sets no upper bound on tau2, so a few such would have no posterior.
        """
        tapers = {"units": (1 + tau2 / UNITS_TAPER) ** 3, "new units": 1 + tau2 / NEW_UNITS_TAPER}
        return super().hyperprior(target, tau2, typical) / tapers.get(target, 1)

    def units_at(self, params: Floats) -> tuple[UnitLikelihood, Floats]:
        """The likelihood of each unit's effect, and the design of those effects."""
        return self.units, self.exog

    def solve(self, tau2: Floats, tolerance: float, start: Floats | None = None) -> ExactFit:
        """Maximise over the coefficients at each tau2 (T), from ``start`` (T x p) if given."""
        top = maximise(
            lambda params, chosen: self._evaluate(params, tau2[chosen]),
            self._start(tau2) if start is None else start @ self.basis.triangle.T,
            self.basis.columns,
            np.sqrt(1 + tau2),
            tolerance,
        )
        if not top.converged[top.loglike > top.loglike.max() - DEPTH].all():
            self.converged = False
            warn("The coefficients had not converged after 200 steps.", ConvergenceWarning)
        self._known.update(zip(tau2, top.params, strict=True))
        score, bend, drift, pull, curvature = self._slopes(top)
        return ExactFit(
            exog=self.exog,
            tau2=tau2[None],
            unit=tau2[None] + self.unit,
            loglike=top.loglike[None],
            restricted=top.restricted[None],
            params=(top.params @ self.basis.to_params.T)[None],
            root=(self.basis.to_params @ np.linalg.cholesky(top.inverse))[None],
            score=score,
            bend=bend,
            drift=drift @ self.basis.to_params.T,
            pull=pull.T,
            curvature=curvature.T,
        )

    @cached_property
    def rough_params(self) -> Floats:
        """Coefficients (p) that cost little to find."""
        return self.basis.to_params @ self._first_start(np.full(1, 0.1))[0]

    def _start(self, tau2: Floats) -> Floats:
        if not self._known:
            return self._first_start(tau2)
        known = sorted(self._known)
        columns = np.array([self._known[key] for key in known]).T
        return np.array([np.interp(tau2, known, column) for column in columns]).T

    def _first_start(self, tau2: Floats) -> Floats:
        weights = 1 / (self.units.variance + tau2[:, None])
        inverse = invert(weighted_squares(self.basis.columns, weights))
        return np.einsum("mpq,mq->mp", inverse, (weights * self.units.centre) @ self.basis.columns)

    def _evaluate(self, params: Floats, tau2: Floats) -> tuple[Floats, ...]:
        """What `maximise` needs, and each unit's four derivatives (T x k)."""
        mean = self.basis.columns @ params.T
        terms = np.empty((5, *mean.shape[::-1]))
        for part in progress(list(blocks(*mean.shape)), "Integrating each unit"):
            terms[..., part] = marginal(self.units.take(part), mean[part], tau2).swapaxes(1, 2)
        information = weighted_squares(self.basis.columns, -terms[2])
        return terms[0].sum(axis=1), terms[1] @ self.basis.columns, information, *terms[1:]

    def _slopes(self, top: Maximum) -> tuple[Floats, ...]:
        """The score, bend, drift (on the basis), pull and curvature (T x k) of `ExactFit`."""
        (first, second, third, fourth), last_step = top.extras, top.step @ self.basis.columns.T
        first, second = first + second * last_step, np.minimum(second + third * last_step, 0)
        # The heat equation: the slope in tau2 of a log marginal likelihood is (l'^2 + l'') / 2.
        first_slope = first * second + third / 2
        second_slope = second**2 + first * third + fourth / 2
        cross = first_slope @ self.basis.columns
        drift = np.einsum("mpq,mq->mp", top.inverse, cross)
        score = (first**2 + second).sum(axis=1) / 2
        bend = (first * first_slope + second_slope / 2).sum(axis=1) + (cross * drift).sum(axis=1)
        change = weighted_squares(
            self.basis.columns, second_slope + third * (drift @ self.basis.columns.T)
        )
        growth = np.sum(top.inverse * change, axis=(1, 2)) / 2
        return np.array([score, score + growth]), bend, drift, first, second
