import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ebglm.core.exact.quadrature import Densities, marginal
from ebglm.glm.conditional import make_tables
from tests.effects import truth

SMALL = [
    (0, 116, 3, 114),
    (1, 96, 19, 84),
    (0, 1, 1, 0),
    (50, 0, 0, 50),
    (12, 1e5, 70, 1e5),
    (3, 0, 5, 1e5),
    (0, 1000, 90, 700),
]
LARGE = [(505, 87886, 499, 87892), (3000, 2000, 2500, 2500), (60_000, 40_000, 30_000, 70_000)]


def one(table):
    return make_tables(np.array(table, dtype=float)[:, None])


@pytest.mark.parametrize("table", SMALL + LARGE)
def test_interpolation_error(table):
    tables = one(table)
    x = np.r_[np.linspace(-9, 9, 31), np.linspace(-3, 3, 10) * np.sqrt(tables.variance)]
    exact = truth.loglike(table, x + tables.centre)
    error = np.abs(tables.loglike(x[None])[0][0] - exact)
    assert (error < 1e-5 * (exact.max() - exact) + 1e-7).all()


def test_it_is_fishers_noncentral_hypergeometric():
    tables, odds = one((4, 9, 11, 6)), np.array([0.1, 1, 7])
    expected = stats.nchypergeom_fisher.logpmf(4, 30, 13, 15, odds)
    assert_allclose(tables.loglike(np.log(odds)[None] - tables.centre)[0][0], expected, atol=1e-6)


@pytest.mark.parametrize("tau2", [1e-6, 1, 900])
@pytest.mark.parametrize("table", SMALL)
def test_quadrature_error(table, tau2):
    tables, mean = one(table), np.array([[-1.5]])
    densities = Densities.of(tables, mean, np.array([[tau2]]))
    centre, variance = densities.moments()[..., 0]
    limits = densities.quantiles(np.ones(1), np.array([0.025, 0.975]))
    grid = centre + np.sqrt(variance) * np.linspace(-20, 20, 2001)
    total, chances = truth.posterior(table, -1.5, tau2, grid)
    assert marginal(tables, mean, np.array([tau2]))[0, 0, 0] == pytest.approx(total, 1e-5, 1e-6)
    assert centre == pytest.approx(chances @ grid, abs=1e-5 * np.sqrt(variance[0]))
    assert variance == pytest.approx(chances @ (grid - centre) ** 2, rel=1e-4)
    assert_allclose(
        np.interp(limits[0], grid, chances.cumsum() - chances / 2), [0.025, 0.975], atol=5e-4
    )


@pytest.mark.parametrize("tau2", [1e-4, 0.5, 30])
def test_derivatives(tau2):
    tables = make_tables(np.array(SMALL[:3], dtype=float).T)
    down, middle, up = (
        marginal(tables, np.full((3, 1), -1 + h), np.array([tau2])) for h in (-1e-3, 0, 1e-3)
    )
    assert_allclose((up - down)[:4] / 2e-3, middle[1:], atol=1e-4, rtol=1e-2)
