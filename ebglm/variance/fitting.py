"""From grouped data and the user's choices to the record of a fit without random levels."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from statsmodels.genmod.families.links import Link

from ebglm.arrays import Floats
from ebglm.core.variances.guard import Guard, guard_estimates
from ebglm.core.variances.likelihood import LEAST_DF
from ebglm.core.variances.moderation import Moderation
from ebglm.core.variances.prior import Prior, Spread
from ebglm.core.variances.replicates import EPS
from ebglm.inference import Covariance
from ebglm.inference.multilevel.fitting import MixedFit
from ebglm.storage import stored
from ebglm.variance import covariance as covariances
from ebglm.variance.checks import check_groups
from ebglm.variance.diagnostics import Significance
from ebglm.variance.groups import SATURATED, Groups
from ebglm.variance.lack_of_fit import lack_of_fit
from ebglm.variance.mean_intervals import own_mean_noise
from ebglm.variance.moments import LIKELIHOODS, estimate_prior
from ebglm.variance.regression import Iteration, Rounding, Weighting, loglike, own_spread
from ebglm.variance.rows import OwnMeans, Rows

ESTIMATORS = ("iterated", "two-step", "student-t", "sample-variance")
ITERATING = ("iterated", "student-t")
COV_TYPES = ("corrected", "plugin", "sandwich", "cluster")


@stored("variance-options")
@dataclass(frozen=True)
class Options:
    """The keywords of ``fit``."""

    method: str = "ml"
    estimator: str = "iterated"
    cov_type: str = "corrected"
    between: bool | str = "auto"
    link: Link | None = None
    own_spread: bool | str = True
    tau2: float | None = None
    prior_df: float | None = None

    @property
    def trusts_model(self) -> bool:
        """Whether the thesis's model is taken outright, with no check on its weights or errors."""
        return self.own_spread is True or self.estimator != "iterated"


@stored("variance-fit")
@dataclass(frozen=True)
class VarianceFit:
    """A fit. ``spread`` is None after ``remove_data``.

    ``lack_of_fit`` is the test for random levels, or the reason why there is none. A new row's
    error about the regression has the squared scale ``new_variance`` and the df ``new_df``. Files
    of formats 1 and 2 may have a ``tau2`` of random levels here, and without their data the fit
    with ``levels`` that scores new groups.
    """

    options: Options
    nobs: int
    ngroups: int
    params: Floats
    covariance: Covariance
    llf: float
    prior: Prior
    lack_of_fit: Significance | str
    new_variance: float
    new_df: float
    converged: bool
    spread: Spread | None
    guard: Guard = field(default_factory=Guard)
    tau2: float | None = None
    levels: MixedFit | None = None

    @property
    def method(self) -> str:
        return self.options.method

    @property
    def own_means(self) -> bool:
        """Whether the formula does no more than give each group its own mean."""
        return self.lack_of_fit == SATURATED and len(self.params) == self.ngroups

    @property
    def cov_type(self) -> str:
        return self.options.cov_type


class Regression:
    """One linear fit in the making. It starts from the unweighted one, unless given ``weights``.

    With a link, ``groups`` are those of a linearised step and ``plain`` are the data's own.
    """

    def __init__(
        self,
        groups: Groups,
        options: Options,
        guard: Guard | None = None,
        weights: Floats | None = None,
        plain: Groups | None = None,
    ) -> None:
        self.groups, self.options, self._weights = groups, options, weights
        self._plain = plain or groups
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
        self.guard = guard or self._check()
        trend = self.guard.trend.at(self._plain.mean_exog) if self.guard.trend else 1.0
        fixed = None
        if options.method not in LIKELIHOODS:
            fixed = estimate_prior(self.own_spread.about(trend), options.method)
        share = 1.0 if diagonal else self.guard.share  # no weight can bias a group's own mean
        self.weighting = Weighting(options.method, fixed, share, trend, options.prior_df)

    def _check(self) -> Guard:
        """Decide how far own variances may set the weights."""
        options = self.options
        if options.trusts_model:
            return Guard()
        if isinstance(self.rows, OwnMeans):
            own = self.groups.replicates
            return guard_estimates(options.own_spread, own.mean, own.spread())
        plain = self.rows
        if self._plain is not self.groups:
            plain = Rows(self._plain)
            plain.residuals(np.ones(len(plain.nobs)))
        found = check_groups(
            self.groups, self.rows, (self._plain, plain), options.between is not False
        )
        if options.prior_df == np.inf:
            found = replace(found, trend=None)
        return found if options.own_spread else replace(found, share=0.0, trend=None)

    @cached_property
    def own_spread(self) -> Spread:
        """The spread about each group's own regression, which no weights change."""
        if isinstance(self.rows, Rows) and self.groups.varying:
            return own_spread(self.groups, self.rows)
        return self.groups.replicates.spread()

    def within_moderation(self) -> Moderation:
        """The variances of the model in which each group has a level of its own."""
        if not (isinstance(self.rows, Rows) and self.groups.varying):
            return self.weighting.moderate(self.groups.replicates.spread())
        within = self.rows.within()
        start = within.residuals(np.ones(len(within.nobs)))
        return Iteration(within, Rounding.of(self.groups), self.weighting).run(start, self._weights)

    def lack_of_fit(self) -> Significance | str:
        """The test for random levels, or the reason why there is none."""
        if isinstance(self.rows, OwnMeans):
            return SATURATED
        df = len(self.rows.nobs) + self.groups.rank - len(self.rows.params)
        return self.groups.without_levels or lack_of_fit(self.rows, self.within_moderation(), df)

    def _weigh(self) -> tuple[Moderation, Floats]:
        """The priors and the weights."""
        rows, weighting, estimator = self.rows, self.weighting, self.options.estimator
        student = estimator == "student-t"
        if isinstance(rows, Rows) and estimator in ITERATING:
            iteration = Iteration(rows, Rounding.of(self.groups), weighting, student)
            moderation = iteration.run(self._start, self._weights)
        else:
            moderation = weighting.moderate(self.own_spread)
        prior, spread = moderation.prior, moderation.spread
        if (
            student
            and not weighting.prior
            and spread.df.min() < 1e-3 * (prior.df <= LEAST_DF) + 1e-9
        ):
            raise ValueError(
                'With estimator="student-t" the likelihood has no maximum here, because the '
                "regression can pass through groups of one row. Use the default estimator."
            )
        if student:
            return moderation, 1 / prior.moderate(spread.squares, rows.nobs)
        if estimator != "sample-variance":
            return moderation, 1 / moderation.variances(prior)
        if lacking := int(np.sum((spread.df == 0) | spread.tied)):
            raise ValueError(
                'estimator="sample-variance" needs a positive variance in every group, and '
                f"{lacking:,} have no replicates or only tied ones. Use the default estimator."
            )
        return moderation, spread.df / spread.squares

    def _covariance(self, moderation: Moderation, weights: Floats) -> Covariance:
        """The rows hold the fit."""
        rows, estimator, cov_type = self.rows, self.options.estimator, self.options.cov_type
        if cov_type == "cluster":
            return covariances.clustered_covariance(rows, weights, self.groups.blame)
        if cov_type == "sandwich":
            return covariances.sandwich_covariance(rows, moderation, weights)
        if cov_type == "corrected":
            if estimator in ITERATING:
                return self._iterated_covariance(moderation)
            return covariances.fixed_weights_covariance(rows, moderation.noise, weights)
        prior = moderation.prior
        if estimator == "student-t":  # the expected information
            weights = (1 - 2 / (prior.df + rows.nobs + 2)) / prior.scale
            return covariances.plugin_covariance(rows, weights, np.zeros_like(weights))
        own = 1 / (moderation.spread.df + (0 if estimator == "sample-variance" else prior.df))
        return covariances.plugin_covariance(rows, weights, own)

    def _iterated_covariance(self, moderation: Moderation) -> Covariance:
        rows = self.rows
        if isinstance(rows, OwnMeans):
            noise = own_mean_noise(moderation, self.groups.replicates, self.guard)
            return covariances.iterated_covariance(rows, noise)
        model = covariances.iterated_covariance(rows, moderation.noise)
        if self.options.trusts_model:
            return model
        weights = 1 / moderation.noise.variances
        return covariances.raised_covariance(rows, model, weights, self.groups.name)

    def fit(self) -> VarianceFit:
        """Weigh the groups, solve, and correct."""
        rows, test, corrected = self.rows, self.lack_of_fit(), self.options.cov_type == "corrected"
        moderation, weights = self._weigh()
        squares = rows.residuals(weights)[0]
        llf, params = (
            loglike(moderation.prior, squares, rows.nobs, moderation.spread.trend),
            rows.params,
        )
        prior = moderation.adjusted if corrected else moderation.prior
        noise = prior.omega + (1 / moderation.rule.scale_df if corrected else 0)
        return VarianceFit(
            options=self.options,
            nobs=int(rows.nobs.sum()),
            ngroups=len(weights),
            params=params,
            covariance=self._covariance(moderation, weights),
            llf=float(llf),
            prior=moderation.prior,
            lack_of_fit=test,
            new_variance=prior.scale,
            new_df=1 / noise if noise else np.inf,
            converged=moderation.converged,
            spread=moderation.spread,
            guard=self.guard,
        )
