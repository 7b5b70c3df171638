"""A random level for each group: the test for one, its variance and the covariance it brings.

The variances then come from within the groups alone. Their means are normal units, and the
deviations add what they say about the coefficients, whatever tau2 is.
"""

import math

import numpy as np
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.gaussian.analysis import GaussianAnalysis
from ebglm.core.gaussian.factor import factor_sums
from ebglm.core.gaussian.sums import make_sums
from ebglm.core.variances.guard import Guard
from ebglm.core.variances.moderation import Moderation
from ebglm.core.variances.prior import Prior
from ebglm.inference import Covariance
from ebglm.inference.covariance import WeightsCovariance
from ebglm.variance.covariance import corrected, guarded_covariance
from ebglm.variance.diagnostics import Significance
from ebglm.variance.groups import Groups
from ebglm.variance.regression import Iteration, Rounding, Weighting, loglike
from ebglm.variance.rows import Rows

SATURATED = "the formula already gives each group its own level"


class Levels:
    """The model with random levels, for rows that hold the unweighted fit."""

    def __init__(self, groups: Groups, rows: Rows, moderation: Moderation, rank: int) -> None:
        self.groups = groups
        self.rows, self.moderation, self.noise = rows, moderation, moderation.noise
        self._rank = rank  # of the covariates' deviations
        self.df = len(rows.nobs) - (len(rows.params) - rank)

    @classmethod
    def of(
        cls, groups: Groups, rows: Rows, weighting: Weighting, weights: Floats | None
    ) -> "Levels | str":
        """The model, or why the data cannot support it. ``weights`` may start the iteration."""
        within = rows.within() if groups.varying else None
        rank = len(within.params) if within else 0
        if len(rows.nobs) + rank <= len(rows.params):
            return SATURATED
        if not groups.has_spread or rows.nobs.sum() <= len(rows.nobs) + rank:
            return "no group has replicates to spare"
        if within is None:
            moderation = weighting.moderate(groups.replicates.spread())
        else:
            start = within.residuals(np.ones(len(rows.nobs)))
            moderation = Iteration(within, Rounding.of(groups), weighting).run(start, weights)
        return cls(groups, rows, moderation.for_means(rows.nobs, rows.means[-1]), rank)

    def _errors(self, prior: Prior) -> tuple[Floats, Floats]:
        """The weights of the deviations, and the sampling variances of the means."""
        moderation = self.moderation
        return 1 / moderation.variances(prior), moderation.mean_variances(prior, self.rows.nobs)

    def _sensitivity(self, mean_weights: Floats) -> tuple[Floats, Floats, float]:
        """X'W^2 X, X'W^3 X and tr PP over the means, in units of their greatest weight."""
        relative = mean_weights / mean_weights.max()
        second, third = (self.rows.mean_gram(mean_weights * relative**n) for n in (1, 2))
        trace = relative @ relative - 2 * np.trace(third) + np.sum(second**2)
        return second, third, float(max(trace, self.df * relative.min() ** 2, 1e-14))

    def lack_of_fit(self) -> Significance:
        """The score test of tau2 = 0, as an F ratio with Satterthwaite's df.

        Over its group's moderated variance, whatever share of that sets its weight, each squared
        residual is a t variable's. So it is first put on the chi-square scale. With equal variances
        and counts this is the classical test of lack of fit.
        """
        rows, noise, prior = self.rows, self.noise, self.moderation.adjusted
        mean_weights = rows.nobs / noise.variances
        rows.solve(mean_weights, 1 / noise.variances)
        squares = rows.nobs * rows.means[-1] ** 2 / self.moderation.spread.moderated(prior)
        free = np.maximum(1 - mean_weights * rows.mean_reach, 1e-14)
        if prior.omega:
            df = prior.df + self.moderation.spread.df
            expected = special.psi((df + 1) / 2) - special.psi(df / 2)
            squares = free * np.log1p(squares / (free * df)) / expected
        relative = mean_weights / mean_weights.max()
        trace = float(relative @ free)
        dfs = (
            min(max(trace**2 / self._sensitivity(mean_weights)[2], 1.0), float(self.df)),
            noise.scale_df / float(noise.borrowed.mean()) ** 2,
        )
        statistic = float(relative @ squares) / trace
        return Significance(statistic, float(special.fdtrc(*dfs, statistic)), dfs)

    def analysis(self, prior: Prior, tau2: float | None) -> GaussianAnalysis:
        """The normal model of the groups' means, with ``tau2`` known if it is given."""
        rows, (weights, variances) = self.rows, self._errors(prior)
        means = self.groups.means[-1:], self.groups.mean_exog, variances[None]
        if not self._rank and (by_level := factor_sums(*means)):
            return GaussianAnalysis(*means, tau2, by_level)
        fixed = rows.condensed_deviations(weights, self._rank) if self._rank else None
        sums = make_sums(rows.means[-1:], rows.means[:-1].T, variances[None], fixed)
        return GaussianAnalysis(*means, tau2, sums.rebased(rows.params, rows.basis))

    def solve(self, prior: Prior, method: str, tau2: float | None) -> tuple[float, Floats, Floats]:
        """Solve at tau2 or its estimate. Returns it, and the weights of means and deviations."""
        if tau2 is None:
            tau2 = float(self.analysis(prior, None).fit(tau2_method(method)).tau2.item())
        weights, variances = self._errors(prior)
        self.rows.solve(1 / (variances + tau2), weights)
        return tau2, 1 / (variances + tau2), weights

    def loglike(self, mean_weights: Floats) -> float:
        """The log-likelihood at the rows' fit, taking each mean's error to be normal."""
        rows = self.rows
        means = np.log(mean_weights / (2 * np.pi * rows.nobs)) - mean_weights * rows.means[-1] ** 2
        prior, trend = self.moderation.prior, self.moderation.spread.trend
        return loglike(prior, rows.within_squares, rows.nobs - 1, trend) + means.sum() / 2

    def covariance(self, guard: Guard, known: float | None) -> tuple[Covariance, float]:
        """Kenward and Roger's terms for the REML tau2, which is returned too.

        The deviations add the terms for their weights. The means need none: their variances
        already have the excess of t, and the estimate of tau2 makes up for errors in them.
        """
        rows = self.rows
        tau2, mean_weights, weights = self.solve(self.moderation.adjusted, "reml", known)
        matrix, separate, shared = corrected(rows, self.noise, np.zeros_like(mean_weights))
        estimates: tuple[Floats, ...]
        estimates, least_df, what = (shared,), 0.0, "the groups' variances"
        if known is None:
            second, third, trace = self._sensitivity(mean_weights)
            matrix = matrix + 4 / trace * (third - second @ second)
            estimates, least_df = (shared, second / math.sqrt(trace)), float(min(3, self.df))
            what = f"tau2 and {what}"
        values, vectors = np.linalg.eigh(matrix)
        root = rows.basis @ vectors * np.sqrt(np.maximum(values, 1))
        description = f"Standard errors and degrees of freedom allow for having estimated {what}."
        model = WeightsCovariance(root, description, rows.basis, separate, estimates, least_df)
        if not guard.acts:
            return model, tau2
        return guarded_covariance(rows, model, mean_weights, weights, guard.effects_vary), tau2


def tau2_method(method: str) -> str:
    """How tau2 is estimated under each method for the prior of the variances."""
    return "ml" if method == "ml" else "reml"
