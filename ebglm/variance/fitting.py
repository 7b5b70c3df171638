"""From grouped data and the user's choices to the record of a fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ebglm.arrays import Floats
from ebglm.inference import Covariance
from ebglm.storage import stored
from ebglm.variance import covariance as covariances
from ebglm.variance.covariance import Noise
from ebglm.variance.diagnostics import Significance
from ebglm.variance.groups import EPS, Groups
from ebglm.variance.levels import SATURATED, Levels
from ebglm.variance.likelihood import LEAST_DF
from ebglm.variance.moments import LIKELIHOODS, estimate_prior
from ebglm.variance.prior import Prior, Spread
from ebglm.variance.regression import Iteration, Rounding, Solution, loglike, moderate, own_spread
from ebglm.variance.rows import OwnMeans, Rows

ESTIMATORS = ("iterated", "two-step", "student-t", "sample-variance")
ITERATING = ("iterated", "student-t")
COV_TYPES = ("corrected", "plugin", "sandwich", "cluster")
LACK_OF_FIT_LEVEL = 0.25


@stored("variance-options")
@dataclass(frozen=True)
class Options:
    """The keywords of ``fit``."""

    method: str = "ml"
    estimator: str = "iterated"
    cov_type: str = "corrected"
    between: bool | str = "auto"
    link: Any = None

    def wants_levels(self, test: Significance | str) -> bool:
        """Whether to fit random levels, given the test for them or the reason why there is none."""
        if isinstance(test, str):
            if self.between is True:
                raise ValueError(f'between=True cannot be fitted, because {test}. Use "auto".')
            return False
        if self.between == "auto":
            return self.estimator == "iterated" and test.pvalue < LACK_OF_FIT_LEVEL
        return bool(self.between)


@stored("variance-fit")
@dataclass(frozen=True)
class VarianceFit:
    """A fit. ``tau2`` is None without random levels, and ``spread`` after ``remove_data``.

    ``lack_of_fit`` is the test for random levels, or the reason why there is none. A new row's
    error about the regression has the squared scale ``new_variance`` and the df ``new_df``.
    """

    options: Options
    nobs: int
    ngroups: int
    params: Floats
    covariance: Covariance
    llf: float
    prior: Prior
    tau2: float | None
    lack_of_fit: Significance | str
    new_variance: float
    new_df: float
    converged: bool
    spread: Spread | None

    @property
    def method(self) -> str:
        return self.options.method

    @property
    def cov_type(self) -> str:
        return self.options.cov_type


class Regression:
    """One linear fit in the making. It starts from the unweighted one, unless given ``weights``."""

    def __init__(self, groups: Groups, options: Options, weights: Floats | None = None) -> None:
        self.groups, self.options, self._weights = groups, options, weights
        diagonal = groups.saturated and options.estimator != "student-t"
        self.rows = OwnMeans(groups) if diagonal else Rows(groups)
        if groups.saturated or groups.has_spread:
            groups.replicates.spread()  # which refuses data without any
        self._start = self.rows.residuals(np.ones(len(groups.lengths)))
        own = groups.replicates
        if self._start[0].sum() <= (16 * EPS) ** 2 * (own.nobs @ own.mean**2 + own.squares.sum()):
            raise ValueError(
                "The regression fits the response exactly, so every variance would be zero. Check "
                "that no covariate is computed from the response."
            )
        moments = options.method not in LIKELIHOODS
        self._fixed = estimate_prior(self.own_spread, options.method) if moments else None

    @cached_property
    def own_spread(self) -> Spread:
        """The spread about each group's own regression, which no weights change."""
        if isinstance(self.rows, Rows) and self.groups.varying:
            return own_spread(self.groups, self.rows)
        return self.groups.replicates.spread()

    def levels(self) -> Levels | str:
        """The model with random levels, or the reason why there is none."""
        if isinstance(self.rows, OwnMeans):
            return SATURATED
        return Levels.of(self.groups, self.rows, self.options.method, self._fixed, self._weights)

    def _weigh(self) -> tuple[Solution, Floats]:
        """The priors and the weights of the model without random levels."""
        rows, method, estimator = self.rows, self.options.method, self.options.estimator
        student = estimator == "student-t"
        if isinstance(rows, Rows) and estimator in ITERATING:
            iteration = Iteration(rows, Rounding.of(self.groups), method, self._fixed, student)
            solution = iteration.run(self._start, self._weights)
        else:
            solution = moderate(self.own_spread, method, self._fixed)
        prior, spread = solution.prior, solution.spread
        if student and not self._fixed and spread.df.min() < 1e-3 * (prior.df <= LEAST_DF) + 1e-9:
            raise ValueError(
                'With estimator="student-t" the likelihood has no maximum here, because the '
                "regression can pass through groups of one row. Use the default estimator."
            )
        if estimator != "sample-variance":
            return solution, 1 / prior.moderate(spread.squares, rows.nobs if student else spread.df)
        if lacking := int(np.sum((spread.df == 0) | (spread.squares < spread.filled))):
            raise ValueError(
                'estimator="sample-variance" needs a positive variance in every group, and '
                f"{lacking:,} have no replicates or only tied ones. Use the default estimator."
            )
        return solution, spread.df / spread.squares

    def _covariance(
        self, solution: Solution, mean_weights: Floats, weights: Floats, tau2: float | None
    ) -> Covariance:
        """Any covariance but the corrected one for random levels. The rows hold the fit."""
        rows, estimator, cov_type = self.rows, self.options.estimator, self.options.cov_type
        if cov_type == "cluster":
            return covariances.clustered_covariance(rows, mean_weights, weights)
        if cov_type == "sandwich":
            return covariances.sandwich_covariance(rows, solution, mean_weights, weights, tau2 or 0)
        if cov_type == "corrected":
            if estimator in ITERATING:
                return covariances.iterated_covariance(rows, Noise.of(solution))
            return covariances.fixed_weights_covariance(rows, Noise.of(solution), weights)
        prior, own = solution.prior, np.zeros_like(weights)
        if estimator == "student-t":  # the expected information
            weights = (1 - 2 / (prior.df + rows.nobs + 2)) / prior.scale
            mean_weights = rows.nobs * weights
        elif tau2 is None:
            own = 1 / (solution.spread.df + (0 if estimator == "sample-variance" else prior.df))
        return covariances.plugin_covariance(rows, mean_weights, weights, own)

    def fit(self) -> VarianceFit:
        """Test for random levels, fit the model that the options then call for, and correct."""
        options, rows, levels = self.options, self.rows, self.levels()
        test = levels if isinstance(levels, str) else levels.lack_of_fit()
        random = levels if options.wants_levels(test) and isinstance(levels, Levels) else None
        if random:
            solution = random.solution
            tau2, mean_weights, weights = random.solve(solution.prior, options.method)
            llf = random.loglike(mean_weights)
        else:
            solution, weights = self._weigh()
            tau2, mean_weights = None, rows.nobs * weights
            llf = loglike(solution.prior, rows.residuals(weights)[0], rows.nobs)
        params, corrected = rows.params, options.cov_type == "corrected"
        if random and corrected:
            covariance, new_tau2 = random.covariance()
        else:
            covariance = self._covariance(solution, mean_weights, weights, tau2)
            new_tau2 = tau2 or 0.0
        prior = solution.adjusted if corrected else solution.prior
        share = prior.scale / (prior.scale + new_tau2)
        noise = share * prior.omega
        if corrected:
            noise += share**2 / solution.likelihood.dfs(prior.omega)[0]
            noise += (1 - share) ** 2 / random.df if random else 0
        return VarianceFit(
            options, int(rows.nobs.sum()), len(weights), params, covariance, float(llf),
            solution.prior, tau2, test, prior.scale + new_tau2, 1 / noise if noise else np.inf,
            solution.converged, solution.spread,
        )  # fmt: skip
