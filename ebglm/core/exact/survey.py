"""The profile of tau2, solved for at a few knots and interpolated between them.

Knots lie at most 0.8 apart in u. The log-likelihood between them then errs by under 1e-5 a unit,
and the standard errors by under 0.1%. The estimate itself is solved for.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from ebglm.arrays import Floats, blocks
from ebglm.core import rules
from ebglm.core.analysis import Analysis
from ebglm.core.exact.profile import FINE, ROUGH, ExactFit, ExactPoints, ExactProfile
from ebglm.core.exact.tabulated import horner, quintics
from ebglm.core.mixture import Mixture
from ebglm.core.nodes import DEPTH
from ebglm.core.profile import ML, REML, VarianceProfile
from ebglm.core.roots import solve
from ebglm.core.theta.hyperprior import Target

_MOST_ON_GRID = 300  # rows, up to which the knots are the whole grid
PILOT = 200  # units whose profile is scanned whole, to show where peaks may lie
# Gauss rules of so many nodes give a unit's limits to 1e-3 of its sd, up to these spreads.
WIDEST_SPREAD = {1: 0.02, 2: 0.1, 3: 0.25, 5: 0.6}


@dataclass
class InterpolatedFit(ExactPoints):
    """Points between knots. ``nearest`` has the tau2 and the units' weights of each one's knot."""

    nearest: list[tuple[float, Floats]]

    @property
    def weights(self) -> Floats:
        """As for normal units, whose reciprocal weights grow as tau2 does."""
        tau2, weights = (np.array(values).T for values in zip(*self.nearest, strict=True))
        return weights / np.maximum(1 + weights * (self.tau2 - tau2), 0.2)


class Survey(VarianceProfile):
    """An `ExactProfile` wherever its posterior is not negligible."""

    step, drifts, most_tau2 = ExactProfile.step, True, ExactProfile.most_tau2

    def __init__(self, exact: ExactProfile) -> None:
        self.exact, self.unit = exact, exact.unit
        self.df_resid, self.end = exact.df_resid, exact.end
        is_small = len(exact.basis.columns) <= _MOST_ON_GRID
        fits = [exact.on_grid] if is_small else _walk(exact, _highest_peak(exact))
        tau2, loglike, restricted, params, root = (
            np.concatenate([getattr(fit, name)[0] for fit in fits])
            for name in ("tau2", "loglike", "restricted", "params", "root")
        )
        slope, bend = np.concatenate([_slopes_in_u(fit) for fit in fits], axis=1)
        drift = np.concatenate([fit.drift * fit.unit.T for fit in fits])
        self.knots = u = self.to_u(tau2[None])[0]
        self._loglike = quintics(loglike[None], slope[None], bend[None], u)[0]
        self._volume, self._root = CubicSpline(u, restricted - loglike), CubicSpline(u, root)
        self._params = CubicHermiteSpline(u, params, drift)
        self._weights = list(zip(tau2, (w for fit in fits for w in fit.weights.T), strict=True))

    def grid(self) -> Floats:
        """The knots, and the points halfway between them."""
        return np.union1d(self.knots, (self.knots[1:] + self.knots[:-1]) / 2)

    def at(self, tau2: Floats) -> InterpolatedFit:
        wanted, unit = self.to_u(tau2)[0], tau2 + self.unit
        u = np.clip(wanted, self.knots[0], self.knots[-1])
        left = np.minimum(np.searchsorted(self.knots, u, "right"), len(self.knots) - 1) - 1
        value, slope, bend = horner(self._loglike[:, left + 1], u - self.knots[left], 2)
        values = np.array([value, value + self._volume(u)])
        slopes = np.array([slope, slope + self._volume(u, 1)])
        values -= np.abs(slopes * (wanted - u))  # past the knots it is negligible, and falls on
        return InterpolatedFit(
            exog=self.exact.exog,
            tau2=tau2,
            unit=unit,
            loglike=values[:1],
            restricted=values[1:],
            params=self._params(u)[None],
            root=self._root(u)[None],
            score=slopes / unit,
            bend=(bend - slope) / unit[0] ** 2,
            nearest=[self._weights[i] for i in np.abs(u[:, None] - self.knots).argmin(axis=1)],
        )

    def ascent(self, at: ExactPoints) -> tuple[Floats, Floats]:
        return self.exact.ascent(at)

    def margin(self, values: Floats) -> Floats:
        return self.exact.margin(values) * (self.knots[-1] >= self.end - 1e-9)

    def typical_variance(self, top: ExactPoints) -> Floats:
        return self.exact.typical_at(top)

    def hyperprior(self, target: Target, tau2: Floats, typical: Floats) -> Floats:
        return self.exact.hyperprior(target, tau2, typical)


def _slopes_in_u(fit: ExactFit) -> Floats:
    """The first two derivatives of the log-likelihood (2 x T)."""
    slope = fit.unit[0] * fit.score[ML]
    return np.array([slope, slope + fit.unit[0] ** 2 * fit.bend])


def _step_to(exact: ExactProfile, u: float, near: ExactFit, tolerance: float) -> ExactFit:
    """The fit at u, started from another along its tangent if that is close."""
    distance = u - exact.to_u(near.tau2).item()
    start = near.params[0] + near.drift * near.unit * distance * (abs(distance) < 1.5)
    return exact.solve(exact.to_tau2(np.array([[u]]))[0], tolerance, start)


def _pilot_peaks(exact: ExactProfile, params: Floats) -> Floats:
    """The values of tau2 at which some of the units' residuals have a peak worth climbing."""
    every, exog = exact.units_at(params)
    informative = np.flatnonzero(every.informative)
    two_sided = np.flatnonzero(every.falls_left & every.falls_right)
    if not len(two_sided):
        return np.array([0.0, 1.0])
    spread = np.random.default_rng(0).permutation(informative)[:PILOT]
    chosen = np.union1d(spread, two_sided[every.variance[two_sided].argsort()[:3]])
    units = every.take(chosen).less(exog[chosen] @ params)
    scan = ExactProfile(units, np.ones((len(chosen), 1))).on_grid
    curve = np.pad(scan.loglike[0], 1, constant_values=-np.inf)
    is_peak = (curve[1:-1] >= curve[:-2]) & (curve[1:-1] > curve[2:])
    return scan.tau2[0, is_peak & (curve[1:-1] > curve.max() - DEPTH)]


def _highest_peak(exact: ExactProfile) -> ExactFit:
    """Climb from each of the pilot's peaks, moving the coefficients and tau2 together."""
    loose = 1e-3 * exact.units.informative.sum()
    latest: list[ExactFit] = []

    def ascent(u: Floats) -> tuple[Floats, Floats]:
        if latest:
            latest[0] = _step_to(exact, u.item(), latest[0], loose)
        else:
            latest.append(exact.solve(exact.to_tau2(u[None])[0], loose))
        slope, bend = _slopes_in_u(latest[0])
        # Far from the peak the curve may be convex: go uphill by a bounded step.
        return slope, np.minimum(bend, -np.abs(slope) / 2)

    peaks = []
    for start in exact.to_u(_pilot_peaks(exact, exact.rough_params)[None])[0]:
        place = solve(ascent, np.array([min(start, exact.end)]), 0.0, exact.end, 0.05)
        peaks.append(_step_to(exact, place.item(), latest[0], 10 * ROUGH))
    return max(peaks, key=lambda fit: fit.loglike.item())


def _walk(exact: ExactProfile, peak: ExactFit) -> list[ExactFit]:
    """Fits at even steps on both sides of a peak, until the posterior has fallen by `DEPTH`."""
    (slope, bend), top = _slopes_in_u(peak)[:, 0], exact.to_u(peak.tau2).item()
    fall = 1.5 * DEPTH
    reach = 2 * fall / (abs(slope) + np.sqrt(slope**2 + 2 * fall * abs(bend)) + 1e-300)
    step, fits = min(reach, exact.step), {top: peak}

    def height(u: float, fit: ExactFit) -> Floats:
        """Both likelihoods, the second under the hyperprior with the heaviest tail."""
        return np.array([fit.loglike.item(), fit.restricted.item() + max(u - top, 0)])

    for end in (0.0, exact.end):
        u = top
        while u != end:
            highest = np.max([height(*knot) for knot in fits.items()], axis=0)
            if (height(u, fits[u]) < highest - DEPTH).all():
                break
            near, u = fits[u], end if abs(end - u) < 1.2 * step else u + np.sign(end - u) * step
            fits[u] = _step_to(exact, u, near, 100 * ROUGH)
    if top not in (0, exact.end) and min(top, exact.end - top) < step / 10:
        del fits[top]  # its errors would be magnified, so close to another knot
    return [fits[u] for u in sorted(fits)]


class ExactAnalysis(Analysis):
    """The `Analysis` of an exact profile. It usually rests on a `Survey`."""

    def __init__(self, exact: ExactProfile, known: float | None = None) -> None:
        self.exact, self.known = exact, known
        self._is_scanned = len(exact.exog) <= exact.most_scanned

    @cached_property
    def profile(self) -> VarianceProfile:  # type: ignore[override]
        return self.exact if self._is_scanned else Survey(self.exact)

    def fit(self, method: str) -> ExactFit:
        if self.known is not None:
            return self.exact.at(np.full((1, 1), self.known))
        near = super().fit(method)
        if isinstance(near, ExactFit):
            return near
        fit = self.exact.solve(near.tau2[0], FINE, near.params[0])
        slope = fit.unit.item() * fit.score[REML if method == "reml" else ML, 0]
        bend, u = _slopes_in_u(fit)[1, 0], self.exact.to_u(fit.tau2).item()
        if 1e-5 * -bend < abs(slope) < 0.1 * -bend and u > 0:  # the interpolation's error
            return _step_to(self.exact, np.clip(u - slope / bend, 0, self.exact.end), fit, FINE)
        return fit

    def loglike(self, method: str, tau2: Floats) -> Floats:
        values = np.empty(len(tau2))
        order = np.argsort(tau2)  # so that each block starts from the last
        for part in blocks(len(tau2), len(self.exact.basis.columns)):
            at = self.exact.at(tau2[None, order[part]])
            values[order[part]] = (at.restricted if method == "reml" else at.loglike)[0]
        return values

    def mixture(self, target: Target, work: int = 0, smooth: bool = False) -> Mixture:
        if self.known is not None or self._is_scanned:
            return super().mixture(target, work, smooth)
        a, weights = self.nodes.a, self.nodes.weights(target)
        mean, sd = rules.mean_and_sd(a, weights)
        spread = np.max(3 * sd / np.minimum(mean, 1))
        count = next((count for count, most in WIDEST_SPREAD.items() if spread < most), None)
        if count is None:
            return Mixture.at(self.nodes.at, weights)
        a, weights = rules.reduced(a, weights, count)
        return Mixture.at(self.profile.at(self.profile.unit * np.sinh(a) ** 2), weights)
