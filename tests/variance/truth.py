"""Simulated groups, and slow dense versions of the model's formulas to check against."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats


def simulate(seed, sizes=(2, 3, 5, 1, 8) * 3, prior_df=3, offsets=0.0):
    """Shuffled rows: g is the group, x is constant within it and z is not."""
    rng = np.random.default_rng(seed)
    k = len(sizes)
    g = rng.permutation(np.arange(k).repeat(sizes))
    sd = np.sqrt(prior_df / rng.chisquare(prior_df, k))
    x, z = rng.normal(size=k)[g], rng.normal(size=len(g))
    y = 1 + 0.5 * x + offsets * rng.normal(size=k)[g] + sd[g] * rng.normal(size=len(g))
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g})


def loglike(prior_df, scale, squares, df, adjusted=False):
    """The sample variances over the scale follow Fisher's F."""
    law = (
        stats.chi2(df, scale=scale / df) if prior_df == np.inf else stats.f(df, prior_df, 0, scale)
    )
    penalty = adjusted * 0.5 * np.log(np.sum(df / (1 + (df + 2) / prior_df)))
    return law.logpdf(squares / df).sum() - penalty


def quick_loglike(logs, squares, df, adjusted=False):
    """`loglike` at the logs of a finite prior, less terms that are free of it."""
    nu, lam = np.exp(logs[0]), np.exp(logs[0] + logs[1])
    terms = -special.betaln(nu / 2, df / 2) - df / 2 * np.log(lam)
    penalty = adjusted * 0.5 * np.log(np.sum(nu * df / (nu + df + 2)))
    return np.sum(terms - (nu + df) / 2 * np.log1p(squares / lam)) - penalty


def polish(squares, df, start, adjusted=False):
    """A local maximum (prior df, scale), by a general optimiser."""
    best = optimize.minimize(
        lambda logs: -quick_loglike(logs, squares, df, adjusted),
        np.log(start),
        method="L-BFGS-B",
        jac="3-point",
        bounds=[(np.log(0.25) if adjusted else -5, 9), (-60, 60)],
        options={"ftol": 1e-15, "gtol": 1e-9},
    )
    return np.exp(best.x)


def least_squares(y, exog, g, weights):
    """Coefficients, their naive covariance, and each group's X'WX, squares and df."""
    parts = np.array([w * exog[g == i].T @ exog[g == i] for i, w in enumerate(weights)])
    phi = np.linalg.inv(parts.sum(axis=0))
    params = phi @ exog.T @ (weights[g] * y)
    df = np.bincount(g) - np.einsum("ab,iba->i", phi, parts)
    return params, phi, parts, np.bincount(g, (y - exog @ params) ** 2), df


def corrected(y, exog, g, squares, df, nu, tau):
    """The inflated covariance and each coefficient's df, at a finite adjusted prior."""
    d, borrowed = nu + df, nu * tau / (squares + nu * tau)
    _, phi, parts, _, _ = least_squares(y, exog, g, d / (squares + nu * tau))
    scale_df = np.sum(nu * df / (d + 2))
    trigamma = special.polygamma(1, nu / 2) - special.polygamma(1, d / 2)
    information = trigamma.sum() / 4 - np.sum(df / d) ** 2 / (2 * scale_df)
    r = 1 / d + (1 / d - borrowed / nu) ** 2 / (2 * information)
    k1, k2, k3 = (
        phi @ np.tensordot(factor, terms, 1) @ phi
        for factor, terms in ((r, parts), (r, parts @ phi @ parts), (borrowed, parts))
    )
    v = phi.diagonal()
    return phi + 2 * (k1 - k2), 1 / (k2.diagonal() / v + (k3.diagonal() / v) ** 2 / scale_df)
