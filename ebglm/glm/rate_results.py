"""The results of `EBGLM`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ebglm.arrays import Floats, Ints
from ebglm.core.exact.dispersion import find_dispersion
from ebglm.core.exact.effects import EffectPosteriors, PriorNodes, effect_posteriors
from ebglm.core.exact.grouped import GroupedRegression
from ebglm.core.exact.rates import ExactRates, RatePosterior
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.core.exact.units import LEAST_WEIGHT, ExactUnits
from ebglm.core.mixture import Mixture
from ebglm.design import Design, RandomTerm
from ebglm.glm.data import CountData, group_name
from ebglm.glm.families import FAMILIES
from ebglm.glm.fitting import estimate, height
from ebglm.glm.prediction import Wanted
from ebglm.glm.rate_fitting import WORDING, GLMFit
from ebglm.glm.results import ExactResults
from ebglm.glm.shared import RateResults
from ebglm.glm.volume import SizedUnits
from ebglm.inference import EBResultsWrapper, Summary, Transform
from ebglm.inference.covariance import RaisedCovariance
from ebglm.storage import stored


class EBGLMResults(RateResults, ExactResults):
    """What ``EBGLM.fit`` returns: the regression, its prior, and the shrunken rates.

    The coefficients, ``tau2`` and `deviations` are on the link's scale. `shrunken`, `posterior` and
    `predict` give probabilities, or rates per unit of exposure. A group's rate is over its own
    rows, so it reflects their covariates, and `deviations` is what compares groups fairly.

    In `shrunken`, ``estimate`` is the posterior mean and ``fitted`` the prior mean. ``weight`` is
    the share of the prior variance, on the link's scale, that a unit's own data remove.

    Attributes
    ----------
    $regression_attributes

    $regression_methods
    For this model
        `standardized_ratios`, `heterogeneity`
    """

    _wording = WORDING
    _fit: GLMFit

    @cached_property
    def _analysis(self) -> ExactAnalysis:
        return ExactAnalysis(self._data.profile(), self._known_tau2)

    @property
    def _effect_names(self) -> dict[str, list[str]]:
        return {group_name(self.model.design): self.model.effect_names}

    @property
    def row_weights(self) -> Floats:
        """The weight of each row in the regression: one over its variance about it."""
        information = self._data.counts.information(self._design.exog @ self.params)
        return information / (1 + self.tau2 * information)

    @cached_property
    def _own_effects(self) -> ExactUnits:
        return self._effects_of(self._data, seen=True)

    def _effects_of(self, data: CountData, seen: bool | Floats) -> ExactUnits:
        kind = SizedUnits if self._fit.size_trend else ExactUnits
        data, params, factor = self._units_model(data)
        return kind(
            *data.units(params), factor.item() ** 2, params, self._beliefs_for_scoring, seen
        )

    def _units_model(self, data: CountData) -> tuple[CountData, Floats, Floats]:
        """The data, coefficients and effects' factor for the units, which may follow their size."""
        if (trend := self._fit.size_trend) is None:
            return data, self.params, self._fit.factor
        return trend.column.added_to(data), trend.params, np.full((1, 1), trend.tau2**0.5)

    def _beliefs_for_scoring(self) -> Mixture:
        trend = self._fit.size_trend
        return trend.beliefs if trend else super()._beliefs_for_scoring()

    def _own_exog(self, rows: Wanted) -> Floats:
        trend, sizes = self._fit.size_trend, self._data.totals[1]
        return trend.column.after(rows.exog, sizes[rows.units]) if trend else rows.exog

    def _effects(self, new: Design | None = None) -> ExactUnits:
        if new is None:
            return self._own_effects
        data = self._data_of(new)
        return self._effects_of(data, self._has_rows and data.shares_in(self._data))

    def _rates(self, group: str, new: Design | None) -> RatePosterior:
        data = self._data_of(new)
        fitted = data.unit_average(self.params, self._fit.factor)
        return ExactRates(self._effects(new), data.totals, fitted)

    def _priors(self, target: str) -> PriorNodes:
        beliefs, slopes = self._fit.beliefs, self._fit.slopes
        mixture = beliefs.new_units if target == "new units" else self._beliefs_for_scoring()
        factors = slopes.node_factors if slopes else np.sqrt(mixture.tau2[0, :, None, None])
        least = 100 * LEAST_WEIGHT
        return PriorNodes(mixture.above(least), factors[mixture.weights[0] > least])

    @cached_property
    def _kept_posteriors(self) -> dict[str, EffectPosteriors]:
        return {}

    def _nodes(self, interval: str) -> int | None:
        """The size of the rule for the units' effects."""
        return None

    def _posteriors(self, interval: str, new: Design | None = None) -> EffectPosteriors:
        kept = self._kept_posteriors if new is None else {}
        if interval not in kept:
            data, params, factor = self._units_model(self._data_of(new))
            priors = PriorNodes.at(params, np.zeros((len(params), len(params))), factor)
            regression = GroupedRegression(
                data.counts, data.design.exog, data.random, self._nodes(interval)
            )
            priors = priors if interval == "plugin" else self._priors("units")
            kept[interval] = effect_posteriors(regression, priors)
        return kept[interval]

    def _fitted_units(self, exog: Floats, terms: tuple[RandomTerm, ...]) -> Ints:
        term = terms[0]
        if not (term.groups.codes >= 0).any():
            return term.groups.codes
        if not self._has_rows:
            raise ValueError(
                f"remove_data() dropped the effects of each {term.name!r}. For new "
                'units, pass which="average".'
            )
        units = term.groups.among(self._data.index)
        is_new = bool(self._fit.size_trend) & (self._data.totals[1][units] == 0)
        return np.where(is_new, -1, units)

    def _own_moments(self, rows: Wanted) -> tuple[Floats, Floats]:
        effects = self._posteriors("plugin").effects
        found = effects.combinations(rows.units, self._own_exog(rows), rows.random)
        mean, variance = np.hstack([np.vstack(moments) for _, *moments in found])
        return mean + rows.offset, variance

    def _own_table(self, rows: Wanted, interval: str, alpha: float, of_unit: bool) -> Floats:
        effects = self._posteriors(interval).effects
        _, variance, *limits = effects.table(rows.units, self._own_exog(rows), rows.random, alpha)
        return np.vstack([np.sqrt(variance), limits + rows.offset])

    def _unit_exog(self, design: Design) -> Floats:
        exog = self._effects(None if design is self.model.design else design).exog
        return exog[:, : len(self.params)]

    def _random_covariance(self, group: str) -> Floats:
        return self._fit.factor @ self._fit.factor.T

    @cached_property
    def _dispersion_option(self) -> bool | float | str:
        found, data = self._fit.dispersion, self._data
        if np.isnan(found.ratio):
            is_given = found.parameters or isinstance(self._fit.covariance, RaisedCovariance)
            return found.scale if is_given else False
        auto = find_dispersion(data.plain, data.design.exog, data.random, False)
        is_auto = np.allclose([auto.scale, auto.excess], [found.scale, found.excess])
        return "auto" if is_auto and self.cov_type != "plugin" else True

    def _refit(self, without: int) -> tuple[float, Floats, Floats]:
        others = self._data.without(without)
        others.check_estimable()
        return self._fit_to(others)

    def _fit_to(self, data: CountData) -> tuple[float, Floats, Floats]:
        """tau2, the coefficients and their plug-in root, under this fit's choices."""
        fitted = estimate(ExactAnalysis(data.profile(), self._known_tau2), self.method, WORDING)
        return fitted.tau2.item(), fitted.params[0, 0], fitted.root[0, 0]

    def _highest(self, data: CountData) -> float:
        return height(ExactAnalysis(data.profile(), self._known_tau2).fit(self.method), self.method)

    def _prior_facts(self) -> dict[str, object]:
        family = f"{self._family.name}, {self._family.link}"
        return super()._prior_facts() | {"No. Units": self._fit.units, "Family": family}

    def _method_sentences(self) -> Iterator[str]:
        yield from super()._method_sentences()
        yield "They were integrated out by quadrature."
        if self._fit.size_trend:
            yield "The units' prior was blended with one whose mean follows the log of their size."

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        self._add_variances(summary, alpha)
        self._note_dispersion(summary)
        size_name = self._family.size_name
        if trend := self._fit.size_trend:
            summary.add_note(trend.describe(size_name))
        if idle := self._fit.units - self._fit.informative:
            summary.add_note(f"Units with no {size_name}, which do not affect the fit: {idle:,}.")
        if self._has_rows:
            summary.add_frame(f"Shrunken {self._estimand}", self.shrunken(alpha))
            summary.add_note(
                f"The units' {100 * (1 - alpha):g}% intervals allow for having estimated the prior."
                + " The transform applies to the coefficients alone." * (transform is not None)
            )


@stored("glm-results")
class EBGLMResultsWrapper(EBResultsWrapper, wraps=EBGLMResults):
    """`EBGLMResults` with labels on its arrays, as statsmodels returns results."""

    _model: ClassVar[Any]

    def _to_record(self) -> dict[str, object]:
        family = self._results.model.family
        return super()._to_record() | {"family": family.name, "link": family.link}

    @classmethod
    def _from_record(cls, design: Design, fit: Any, family: str = "", link: str = "") -> Self:
        return cls(cls._wraps(cls._model._of(design, FAMILIES[family](link)), fit))
