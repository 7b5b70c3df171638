"""Simulated data, and the normal model by brute force, sharing no code with the package."""

import numpy as np
from scipy import integrate


def simulate(seed, k, p=2, tau2=0.5, spread=1.0):
    rng = np.random.default_rng(seed)
    exog = np.column_stack([np.ones(k), rng.normal(size=(k, p - 1))])
    variance = np.exp(spread * rng.normal(size=k))
    return exog.sum(axis=1) + rng.normal(size=k) * np.sqrt(variance + tau2), exog, variance


def weighted_fit(endog, exog, variance, tau2):
    """Coefficients, their covariance, and the full and restricted log-likelihoods."""
    sd = np.sqrt(variance + tau2)
    q, r = np.linalg.qr(exog / sd[:, None])
    params, inverse = np.linalg.solve(r, q.T @ (endog / sd)), np.linalg.inv(r)
    full = -np.sum(np.log(2 * np.pi * sd**2) + ((endog - exog @ params) / sd) ** 2) / 2
    return params, inverse @ inverse.T, full, full - np.log(np.abs(np.diag(r))).sum()


def posterior_mean(endog, exog, variance, quantity, prior=lambda tau2: 1.0):
    """The mean of ``quantity(tau2, params, cov)`` over tau2, by adaptive quadrature in log tau2."""
    logs = np.linspace(-30, 45, 301)
    heights = [weighted_fit(endog, exog, variance, np.exp(x))[3] + x for x in logs]

    def integrand(x):
        params, cov, _, restricted = weighted_fit(endog, exog, variance, np.exp(x))
        density = np.exp(restricted + x - max(heights)) * prior(np.exp(x))
        return density * np.append(quantity(np.exp(x), params, cov), 1)

    points = logs[np.argmax(heights)] + np.array([-2, -0.3, 0, 0.3, 2])
    total = integrate.quad_vec(integrand, -45, 45, points=points, epsrel=1e-10)[0]
    return total[:-1] / total[-1]


def unit_moments(endog, exog, variance):
    """Each true effect's posterior mean and variance, under a flat prior on tau2."""

    def raw_moments(tau2, params, cov):
        b = variance / (variance + tau2)
        mean = endog - b * (endog - exog @ params)
        return np.r_[mean, mean**2 + tau2 * b + b**2 * np.sum((exog @ cov) * exog, axis=1)]

    first, second = posterior_mean(endog, exog, variance, raw_moments).reshape(2, -1)
    return first, second - first**2
