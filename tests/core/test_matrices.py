"""The search and the nodes for covariance matrices, on likelihoods with known answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ebglm.core.theta.nodes import place_theta_nodes
from ebglm.core.theta.parameters import Matrix
from ebglm.core.theta.search import highest_theta


def balanced(scatters, df):
    """The likelihood of groups' own effects, with errors of 1, from their covariance matrices."""

    def loglike(roots):
        total = 0
        for root, scatter in zip(roots, scatters, strict=True):
            marginal = root @ root.swapaxes(1, 2) + np.eye(len(scatter))
            trace = np.einsum("tij,ij->t", np.linalg.inv(marginal), scatter)
            total -= df * (np.linalg.slogdet(marginal)[1] + trace) / 2
        return total

    return loglike


def with_eigenvalues(values):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(len(values),) * 2))[0]
    return axes * np.array(values) @ axes.T


@pytest.mark.parametrize("df", [4, 10_000])
@pytest.mark.parametrize(
    "spectra",
    [[[3]], [[0.5]], [[1e7, 2]], [[4, 0.3]], [[0.2, 0.9], [50]], [[900, 0.5, 1.2], [0.1]]],
)
def test_the_maximum_is_the_scatter_less_the_errors_cut_off_at_zero(spectra, df):
    loglike = balanced([with_eigenvalues(values) for values in spectra], df)
    peak = highest_theta(loglike, [Matrix(len(values)) for values in spectra])
    assert peak.converged
    for root, values in zip(peak.theta, spectra, strict=True):
        expected = np.maximum(np.array(values) - 1, 0)
        assert_allclose(root @ root.T, with_eigenvalues(expected), rtol=2e-5, atol=2e-5)
        assert np.linalg.matrix_rank(root) == np.count_nonzero(expected)


def test_the_higher_of_two_peaks_is_found():
    def loglike(roots):
        sd = np.arcsinh(np.abs(roots[0][:, 0, 0]))
        return np.logaddexp(-4 * sd**2, 0.01 - 9 * (sd - 2.6) ** 2)

    assert_allclose(np.abs(highest_theta(loglike, [Matrix(1)]).theta[0]), np.sinh(2.6), rtol=1e-5)


@pytest.mark.parametrize(("q", "df"), [(1, 4), (2, 5), (2, 30), (3, 12), (3, 5000)])
def test_far_from_zero_the_posterior_of_the_precision_is_wisharts(q, df):
    scatter = 1e6 * with_eigenvalues([1, 7, 30][:q])
    nodes = place_theta_nodes(balanced([scatter], df), [Matrix(q)], [np.linalg.cholesky(scatter)])
    weights, whitened = nodes.weights("new units"), np.linalg.inv(np.linalg.cholesky(scatter))
    root = whitened @ nodes.theta[0]
    precision = np.linalg.inv(root @ root.swapaxes(1, 2))
    assert_allclose(np.tensordot(weights, precision, 1), np.eye(q), atol=0.03)
    assert_allclose(weights @ (precision[:, 0, 0] - 1) ** 2, 2 / df, rtol=0.1)
