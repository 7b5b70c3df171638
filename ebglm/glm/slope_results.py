"""The results of `EBGLM` when a unit has random slopes."""

from collections.abc import Mapping
from functools import cache, cached_property

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.deletions import WorkingModel
from ebglm.core.derived import KnownByLimits
from ebglm.core.exact.slope_rates import SlopeRates
from ebglm.core.exact.slopes import RULES
from ebglm.core.posterior import UnitPosterior, about
from ebglm.core.theta.summaries import Profile, posterior_limits
from ebglm.design import Design
from ebglm.glm.data import CountData
from ebglm.glm.rate_fitting import GLMFit, Slopes, slope_likelihood, slope_peak
from ebglm.glm.rate_results import EBGLMResults, EBGLMResultsWrapper
from ebglm.inference import EBModel, Summary
from ebglm.inference.influence import Influence, influence
from ebglm.inference.nested import count_parameters
from ebglm.storage import stored


class EBGLMSlopeResults(EBGLMResults):
    """What ``EBGLM.fit`` returns for several effects a unit. ``tau2`` is the first one's variance.

    The scales are those of `EBGLMResults`. `shrunken_coefficients` has each unit's own intercept
    and slopes, and `random_covariance` their covariance.

    Attributes
    ----------
    $regression_attributes

    $regression_methods
    For this model
        `standardized_ratios`, `heterogeneity`
    """

    def __init__(self, model: EBModel, fit: GLMFit) -> None:
        super().__init__(model, fit)
        self._prior_parameters += count_parameters(self._theta_sizes) - 1

    @property
    def _slopes(self) -> Slopes:
        assert self._fit.slopes is not None
        return self._fit.slopes

    @property
    def _theta_sizes(self) -> list[int]:
        return [len(term.exog_names) for term in self._terms]

    def _profile_of(self, effect: int) -> Profile:
        likelihood = slope_likelihood(self._data)
        likelihood.regression.nodes = self._slopes.nodes
        return likelihood.profile(self._slopes.factor, self.method, effect)

    def _profile_loglike(self, tau2: Floats) -> Floats:
        return self._profile_of(0).curve(tau2)

    def _variance_limits(self, group: str, term: str, alpha: float, method: str | None) -> Floats:
        effect = self.model.effect_names.index(term)
        if self._wants_profile(method):
            return self._profile_of(effect).limits(alpha, self.max_tau2)
        priors, slopes = self._priors("new units"), self._slopes
        estimate, values, noise = (
            np.sum(factor[..., effect, :] ** 2, axis=-1)
            for factor in (slopes.factor, priors.factor, slopes.noise)
        )
        size = next(len(each.exog_names) for each in self._terms if term in each.exog_names)
        return posterior_limits(estimate, values, priors.mixture.weights[0], noise, size, alpha)

    def _sums(self, exog: Floats, term: str, new: Design | None) -> UnitPosterior:
        """In each unit, one effect plus a combination of the coefficients (p)."""
        random = 1.0 * (np.array(self.model.effect_names) == term)

        def limits(alpha: float, interval: str) -> Floats:
            fitted, effects = (self._posteriors(kind, new).effects for kind in ("plugin", interval))
            k, estimate = len(fitted.mean), exog @ self.params + fitted.mean[:, 0] @ random
            rows = np.arange(k), np.tile(exog, (k, 1)), np.tile(random, (k, 1))
            return about(estimate, *effects.table(*rows, alpha))

        return KnownByLimits(limits)

    def _deviations(self, group: str, term: str, new: Design | None) -> UnitPosterior:
        return self._sums(np.zeros(len(self.params)), term, new)

    def _own_coefficients(self, group: str, new: Design | None) -> Mapping[str, UnitPosterior]:
        fixed = np.array(self.model.exog_names)
        return {
            term: self._sums(1.0 * (fixed == term), term, new) for term in self.model.effect_names
        }

    def _nodes(self, interval: str) -> int:
        return self._slopes.nodes if interval == "plugin" else RULES[len(self._slopes.factor)][0]

    def _spread(self, data: CountData) -> Floats:
        """The variance of each unit's effects at the mean of its rows."""
        middle = data.counts.means(data.random, data.counts.size)
        return np.sum((middle @ self._slopes.factor) ** 2, axis=1)

    def _rates(self, group: str, new: Design | None) -> SlopeRates:
        data = self._data_of(new)
        fitted = data.unit_average(self.params, self._slopes.factor)
        under = cache(lambda interval: self._posteriors(interval, new))
        return SlopeRates(self._family, data.totals, fitted, self._spread(data), under)

    def _highest(self, data: CountData) -> float:
        return slope_peak(slope_likelihood(data), self.method).value

    def _fit_to(self, data: CountData) -> tuple[float, Floats, Floats]:
        """The first variance, the coefficients and their plug-in root, climbing from this fit."""
        likelihood = slope_likelihood(data)
        peak = slope_peak(likelihood, self.method, likelihood.theta_of(self._slopes.factor))
        factor = likelihood.factor_at(peak)
        top, to_params = likelihood.solve(factor), likelihood.basis.to_params
        root = to_params @ np.linalg.cholesky(top.inverse[0])
        return (
            float(np.sum((likelihood.noise[0] @ factor[0]) ** 2)),
            to_params @ top.params[0],
            root,
        )

    @cached_property
    def _working(self) -> WorkingModel:
        """Leverages and residuals are those of each unit's overall level."""
        units, exog = self._data.units(self.params)
        total = np.where(units.informative, units.variance + self._spread(self._data), 1e100)
        resid, root = units.centre - exog @ self.params, self._fit_to(self._data)[2]
        return WorkingModel(exog, resid, total, self.tau2, self.params, root)

    def get_influence(self) -> Influence:
        return influence(self._working, self._deletions, self._data.index, self.model.exog_names)

    def _prior_facts(self) -> dict[str, object]:
        facts = super()._prior_facts()
        facts["LR (no effects)"] = facts.pop("LR (tau2 = 0)")
        return {name: value for name, value in facts.items() if name != "tau"}

    def _add_variances(self, summary: Summary, alpha: float) -> None:
        self._add_variance_tables(summary, alpha)


@stored("glm-slope-results")
class EBGLMSlopeResultsWrapper(EBGLMResultsWrapper, wraps=EBGLMSlopeResults):
    """`EBGLMSlopeResults` with labels on its arrays."""
