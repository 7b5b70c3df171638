"""The results of `EBGLM`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.exact.dispersion import find_dispersion
from ebglm.core.exact.effects import EffectPosteriors, PriorNodes, effect_posteriors
from ebglm.core.exact.grouped import GroupedRegression
from ebglm.core.exact.rates import ExactRates, RatePosterior
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.core.exact.units import LEAST_WEIGHT, ExactUnits
from ebglm.core.posterior import LIMITS
from ebglm.design import Design
from ebglm.exceptions import check_alpha, check_choice
from ebglm.glm.data import CountData, group_name
from ebglm.glm.families import FAMILIES
from ebglm.glm.fitting import estimate, height
from ebglm.glm.prediction import RatePredictions
from ebglm.glm.rate_fitting import WORDING, GLMFit
from ebglm.inference import EBResultsWrapper, Summary, Transform
from ebglm.inference.covariance import RaisedCovariance
from ebglm.inference.nested import OTHER_ROWS
from ebglm.storage import stored


class EBGLMResults(RatePredictions):
    """What ``EBGLM.fit`` returns.

    The coefficients, ``tau2`` and `deviations` are on the link's scale. `shrunken`, `posterior`
    and `predict` give probabilities, or rates per unit of exposure. A group's rate is over its own
    rows, so it reflects their covariates, and `deviations` is what compares groups fairly.

    In `shrunken`, ``estimate`` is the posterior mean and ``fitted`` the prior mean. ``weight`` is
    the share of the prior variance, on the link's scale, that a unit's own data remove.
    """

    _title = "Empirical Bayes Generalized Linear Model Results"
    _wording = WORDING

    def __init__(self, model: Any, fit: GLMFit) -> None:
        super().__init__(model, fit)
        self.rate_range = 0.0, self._family.most
        self._prior_parameters += fit.dispersion.parameters * bool(
            np.isfinite(fit.dispersion.ratio)
        )

    @cached_property
    def _data(self) -> CountData:
        return self._data_of(self._design)

    def _data_of(self, design: Design | None) -> CountData:
        """The fitted rows, or others under this fit's dispersion."""
        return (
            self._data if design is None else CountData(design, self._family, self._fit.dispersion)
        )

    @cached_property
    def _analysis(self) -> ExactAnalysis:
        return ExactAnalysis(self._data.profile(), self._known_tau2)

    @property
    def _estimand(self) -> str:
        return f"{self._family.rate_name} of {self.model.design.endog_name}"

    @property
    def _effect_names(self) -> dict[str, list[str]]:
        return {group_name(self.model.design): self.model.effect_names}

    def _unit_index(self, design: Design) -> pd.Index:
        return self._data_of(design).index

    @property
    def row_weights(self) -> Floats:
        """The weight of each row in the regression: one over its variance about it."""
        information = self._data.counts.information(self._design.exog @ self.params)
        return information / (1 + self.tau2 * information)

    @cached_property
    def _own_effects(self) -> ExactUnits:
        return self._effects_of(self._data, seen=True)

    def _effects_of(self, data: CountData, seen: bool) -> ExactUnits:
        units, exog = data.units(self.params)
        return ExactUnits(units, exog, self.tau2, self.params, self._beliefs_for_scoring, seen)

    def _effects(self, new: Design | None = None) -> ExactUnits:
        return self._own_effects if new is None else self._effects_of(self._data_of(new), False)

    def _units(self, new: Design | None = None) -> RatePosterior:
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
            data, width = self._data_of(new), len(self.params)
            priors = PriorNodes.at(self.params, np.zeros((width, width)), self._fit.factor)
            regression = GroupedRegression(
                data.counts, data.design.exog, data.random, self._nodes(interval)
            )
            priors = priors if interval == "plugin" else self._priors("units")
            kept[interval] = effect_posteriors(regression, priors)
        return kept[interval]

    def _unit_exog(self, design: Design) -> Floats:
        return self._effects(None if design is self.model.design else design).exog

    def _random_covariance(self, group: str) -> Floats:
        return self._fit.factor @ self._fit.factor.T

    def standardized_ratios(
        self, alpha: float = 0.05, interval: str = "corrected", *, data: Any = None
    ) -> pd.DataFrame:
        """Each unit's events against those that the average unit would have in its rows.

        The arguments are those of `shrunken`.

        Returns
        -------
        DataFrame
            By unit: the ``observed`` and ``expected`` counts, their raw ``ratio``, and the shrunken
            ratio as ``estimate``, with its ``std_err``, ``lower`` and ``upper``. These take the
            expected count as a fixed standard.
        """
        new = self._read(data)
        whole = self._with_fitted_rows(new)
        units, (events, size) = self._units(whole), self._data_of(whole).totals
        check_alpha(alpha)
        check_choice("interval", interval, units.intervals)
        observed, fitted, _, *shrunken = units.table(alpha, interval)
        values = np.array([events, size * fitted, observed / fitted, *(shrunken / fitted)])
        return self._unit_table(("observed", "expected", "ratio", *LIMITS), values, new, None)

    @property
    def _unit_sizes(self) -> Floats:
        return self._data.totals[1]

    def _predict_areas(self, areas: pd.DataFrame, alpha: float) -> Floats:
        named = areas.rename_axis(self._data.index.names)
        found = self._wanted(named, True, "own", None).units
        if (found != self._data.index.get_indexer(areas.index)).any():
            raise ValueError("areas= needs a formula that names a column, as '(1 | area)' does.")
        return super()._predict_areas(named, alpha)

    @cached_property
    def _dispersion_option(self) -> bool | float | str:
        """The keyword of ``fit`` that gives this fit's dispersion."""
        found, data = self._fit.dispersion, self._data
        if np.isnan(found.ratio):
            is_given = found.parameters or isinstance(self._fit.covariance, RaisedCovariance)
            return found.scale if is_given else False
        auto = find_dispersion(data.plain, data.design.exog, data.random, False)
        is_auto = np.allclose([auto.scale, auto.excess], [found.scale, found.excess])
        return "auto" if is_auto and self.cov_type != "plugin" else True

    def _fit_of(self, design: Design) -> Any:
        options = {"tau2": self._known_tau2, "dispersion": self._dispersion_option}
        return self.model._of(design, self._family).fit(self.method, self.cov_type, **options)

    def _refit(self, without: int) -> tuple[float, Floats, Floats]:
        others = self._data.without(without)
        others.check_estimable()
        return self._fit_to(others)

    def _fit_to(self, data: CountData) -> tuple[float, Floats, Floats]:
        """tau2, the coefficients and their plug-in root, under this fit's choices."""
        fitted = estimate(ExactAnalysis(data.profile(), self._known_tau2), self.method, WORDING)
        return fitted.tau2.item(), fitted.params[0, 0], fitted.root[0, 0]

    def _restricted_llf(self, restricted: Any) -> float:
        """The smaller model is fitted again, under this one's dispersion."""
        ours, theirs = self._data, self._data_of(restricted._design)
        if restricted._family != self._family:
            raise ValueError("The two fits must have the same family and link.")
        # With no variance between units, it does not matter how the rows are grouped.
        for name in ("size", "offset", "codes")[: 2 + (restricted._known_tau2 != 0)]:
            if not np.array_equal(getattr(ours.plain, name), getattr(theirs.plain, name)):
                raise ValueError(OTHER_ROWS)
        return restricted._highest(theirs) + theirs.constant

    def _highest(self, data: CountData) -> float:
        return height(ExactAnalysis(data.profile(), self._known_tau2).fit(self.method), self.method)

    def _more_measures(self) -> dict[str, float]:
        found = self._fit.dispersion
        seen = {"dispersion": found.ratio, "dispersion_pvalue": found.pvalue}
        return {} if np.isnan(found.ratio) else seen

    def _prior_facts(self) -> dict[str, Any]:
        family = f"{self._family.name}, {self._family.link}"
        return super()._prior_facts() | {"No. Units": self._fit.units, "Family": family}

    def _method_sentences(self) -> Iterator[str]:
        family, found = self._family, self._fit.dispersion
        yield f"The counts were {family.name}, with a {family.link} link."
        if found.parameters:
            growth = f"{found.scale:.3g} + {found.excess:.3g} v"
            yield f"To allow for overdispersion, a count's variance v was taken as v ({growth})."
        yield self._on_effects()
        yield "They were integrated out by quadrature."

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        self._add_variances(summary, alpha)
        found, size_name = self._fit.dispersion, self._family.size_name
        if found.parameters and np.isnan(found.ratio):
            summary.add_note(f"The counts were given {found.scale:.3g} times their usual variance.")
        elif found.parameters:
            summary.add_note(
                f"Within units the counts have {found.ratio:.3g} times the {self._family.name} "
                f"variance (p = {found.pvalue:.2g}). The fit takes a variance v to be v "
                f"({found.scale:.3g} + {found.excess:.3g} v), so its likelihood is a "
                "quasi-likelihood. dispersion=False trusts the family."
            )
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

    def _to_record(self) -> dict[str, Any]:
        family = self._results.model.family
        return super()._to_record() | {"family": family.name, "link": family.link}

    @classmethod
    def _from_record(cls, design: Design, fit: Any, family: str = "", link: str = "") -> Self:
        return cls(cls._wraps(cls._model._of(design, FAMILIES[family](link)), fit))
