"""A new sampling family is one class, and the core does the rest."""

from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose

from ebglm.core.analysis import Analysis
from ebglm.core.exact.likelihood import UnitLikelihood
from ebglm.core.exact.profile import ExactProfile
from ebglm.core.exact.units import ExactUnits
from ebglm.core.gaussian.analysis import GaussianAnalysis
from ebglm.core.search import highest_peak


@dataclass
class NormalErrors(UnitLikelihood):
    centre: np.ndarray
    variance: np.ndarray

    def __post_init__(self):
        self.falls_left = self.falls_right = np.ones(len(self.centre), dtype=bool)

    def take(self, units):
        return NormalErrors(self.centre[units], self.variance[units])

    def loglike(self, x, derivatives=1):
        variance = self.variance.reshape(-1, *[1] * (x.ndim - 1))
        value = -(x**2 / variance + np.log(2 * np.pi * variance)) / 2
        return [value, -x / variance, 0 * x - 1 / variance][: derivatives + 1]


def test_the_exact_engine_given_normal_errors_is_the_gaussian_one():
    rng = np.random.default_rng(0)
    variance, exog = rng.uniform(0.1, 1, 25), np.column_stack([np.ones(25), rng.normal(size=25)])
    endog = rng.normal(0, np.sqrt(variance + 0.5))
    errors = NormalErrors(endog, variance)
    exact = Analysis(ExactProfile(errors, exog))
    gaussian = GaussianAnalysis(endog[None], exog, variance[None])
    for method in ("ml", "reml"):
        ours, theirs = exact.fit(method), gaussian.fit(method)
        assert_allclose(ours.tau2, theirs.tau2, rtol=1e-5)
        assert_allclose(ours.params, theirs.params, rtol=1e-5)
        limits = (analysis.interval("profile", method, 0.05) for analysis in (exact, gaussian))
        assert_allclose(*limits, rtol=1e-4)
    beliefs = gaussian.mixture("units")
    units = ExactUnits(errors, exog, ours.tau2.item(), ours.params[0, 0], lambda: beliefs, True)
    closed = gaussian.units(theirs, "reml")
    assert_allclose(units.moments(), closed.moments(), atol=1e-5)
    assert_allclose(units.deviations(), closed.deviations(), atol=1e-5)
    assert_allclose(units.tails(0.2), closed.tails(0.2), atol=2e-3)
    pair = np.array([0, 1])
    drawn, computed = (np.delete(u.difference(pair, 0.05), [2, 3]) for u in (units, closed))
    assert_allclose(drawn, computed, atol=0.01)  # the mean, the sd and the chance


def test_a_narrow_peak_between_grid_points_beats_a_broad_one_that_looks_higher():
    def curve(x):
        return np.maximum(1 - (x - 2) ** 2, 1.1 - 4 * (x - 5.25) ** 2)

    def climb(outcomes, start, low, high):
        fine = np.linspace(low.item(), high.item(), 1001)
        return fine[[[curve(fine).argmax()]]].reshape(1, 1), curve(fine).max().reshape(1, 1)

    grid = np.arange(0, 8, 0.5)
    assert curve(grid).argmax() == 4
    assert_allclose(highest_peak(grid, curve(grid)[None, None], climb), 5.25)
