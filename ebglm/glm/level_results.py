"""The results of `EBGLM` with several groupings, correlated groups or a family's shape."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from ebglm.arrays import Floats, Ints
from ebglm.core.exact.effects import PriorNodes
from ebglm.core.exact.family import CountFamily
from ebglm.core.mixture import Mixture
from ebglm.core.multilevel.likelihood import MixedPoints
from ebglm.core.multilevel.units import Fresh
from ebglm.core.propagation.anchor import excess_at
from ebglm.core.propagation.likelihood import CountLikelihood
from ebglm.core.propagation.rates import GroupRates
from ebglm.core.theta.summaries import quantiles
from ebglm.design import Design, Labels, RandomTerm
from ebglm.design.structures import Autoregression
from ebglm.exceptions import check_alpha
from ebglm.glm.data import CountData, terms_of
from ebglm.glm.level_fitting import (
    CountErrors,
    CountFitting,
    count_problem,
    rough_start,
    with_sites,
)
from ebglm.glm.prediction import Wanted
from ebglm.glm.rate_results import EBGLMResultsWrapper
from ebglm.glm.shared import RateResults
from ebglm.inference import EBModel, Summary, Transform
from ebglm.inference.multilevel.fitting import Fitting, MixedFit
from ebglm.inference.multilevel.problem import Problem
from ebglm.inference.multilevel.results import EBMultilevelResults
from ebglm.inference.multilevel.targets import Solved
from ebglm.storage import stored


class EBGLMLevelResults(RateResults, EBMultilevelResults):
    """What ``EBGLM.fit`` returns for several groupings, correlated groups, or a family's shape.

    The scales are those of `EBGLMResults`. `shrunken` is for the first grouping, and
    `standardized_ratios` for any. A group's rate there has its own effects and those of the groups
    that hold it, and is averaged over finer and crossed ones.

    Attributes
    ----------
    $regression_attributes

    $regression_methods
    For this model
        `standardized_ratios`, `heterogeneity`, `structure_parameters`
    """

    @classmethod
    def _of(cls, model: EBModel, fitting: Fitting, fit: MixedFit) -> Any:
        """The sites are settled again at the estimate itself, as they are for a loaded fit."""
        results = super()._of(model, fitting, fit)
        del results._results._problem, results._results._likelihood
        return results

    @property
    def _counted(self) -> CountErrors:
        return self._fit.errors

    @cached_property
    def _family(self) -> CountFamily:
        """With its estimated shape."""
        if not (family := self.model.family).has_shape:
            return family
        return replace(family, excess=excess_at(self._fit.top.shapes[0, -1], self._counted.noise))

    @property
    def _terms(self) -> tuple[RandomTerm, ...]:
        return terms_of(self.model.design)

    @property
    def _known_tau2(self) -> None:
        return None

    def _grouping(self, group: str, design: Design) -> Labels:
        return next(term.groups for term in terms_of(design) if term.name == group)

    def _problem_of(self, design: Design) -> Problem:
        return count_problem(self._data_of(design), self._fit.coordinates)

    def _likelihood_of(self, problem: Problem) -> CountLikelihood:
        top, data = self._fit.top, self._data_of(problem.design)
        start = rough_start(data, problem, self._counted.noise, self.method)
        return CountLikelihood(*start, [*(root[0] for root in top.roots), *top.shapes[0]], top=top)

    def _solve(self, problem: Problem, likelihood: Any, ratio: Floats | None = None) -> Solved:
        return super()._solve(with_sites(problem, likelihood.sites), likelihood)

    def _fitting_of(self, design: Design) -> CountFitting:
        data = self._data_of(design)
        data.check_estimable()
        return CountFitting(data, self.method)

    def _highest(self, data: CountData) -> float:
        return CountFitting(data, self.method).llf

    @cached_property
    def _dispersion_option(self) -> bool | float | str:
        return self._counted.option

    @property
    def _error_variance(self) -> Floats:
        return self._fit.coordinates.unit**2 * self._likelihood.system.errors.variance

    def _factors(self, points: MixedPoints) -> Floats:
        """Those of the covariance of all the terms' effects (T x q x q)."""
        pairs = (self._matrix(points, term) for term in range(len(self._terms)))
        spreads = (self._map_factor(term) ** 0.5 for term in range(len(self._terms)))
        scaled = (
            spread * basis @ roots for spread, (roots, basis) in zip(spreads, pairs, strict=True)
        )
        parts = zip(*scaled, strict=True)
        return np.array([linalg.block_diag(*own) for own in parts])

    @property
    def _factor(self) -> Floats:
        return self._factors(self._fit.top)[0]

    def _priors(self, target: str) -> PriorNodes:
        nodes, coordinates = self._nodes, self._fit.coordinates
        root = coordinates.unit * coordinates.basis @ nodes.root
        values = nodes.tau2, nodes.weights[target], coordinates.params(nodes.params), root
        return PriorNodes(Mixture(*(each[None] for each in values)), self._factors(nodes))

    def _fitted_units(self, exog: Floats, terms: tuple[RandomTerm, ...]) -> Ints:
        return np.where(np.isin(np.arange(len(exog)), self._informed(exog, terms)), 0, -1)

    def _own_moments(self, rows: Wanted) -> tuple[Floats, Floats]:
        units = self._whole.at_rows(rows.exog, rows.terms)
        return units.estimate + rows.offset, units.std_err("plugin") ** 2

    def _own_table(self, rows: Wanted, interval: str, alpha: float, of_unit: bool) -> Floats:
        """The mean is an average over the effects of whichever groups are new."""
        units, family, top = self._whole.at_rows(rows.exog, rows.terms), self._family, self._fit.top
        known = units if of_unit else replace(units, fresh=Fresh())
        _, std_err, *limits = known.limits(alpha, interval)
        fresh = units.unit**2 * units.fresh.variance(top.roots, top.tau2, slice(None))[0]
        rates = family.average(limits + rows.offset, 0.0 if of_unit else fresh)
        return np.vstack([std_err, family.finite_link(rates)])

    def _rates(self, group: str, new: Design | None) -> GroupRates:
        data, solved = self._data_of(new), self._solved(new)
        groups, exog = self._grouping(group, data.design), data.design.exog
        counts, holding = data.by(groups), solved.holding(groups)
        counts = replace(counts, family=self._family)
        eta = exog @ self.params + counts.offset
        fitted = self._family.average(eta, np.sum((data.random @ self._factor) ** 2, axis=1))
        owners = np.repeat(np.arange(len(data.sizes)), data.sizes)
        series = {i: solved.problem.terms[i] for i in solved.series_holding(groups)}
        is_other = ~np.isin(owners, [*holding, *series])
        others = np.sum((data.random @ self._factor[:, is_other]) ** 2, axis=1)
        eta += solved.units(0 * exog, series).estimate if series else 0
        for i in holding:
            for column, way in zip(data.terms[i].exog.T, np.eye(data.sizes[i]), strict=True):
                effects = solved.by_group(groups, 0 * self.params, {i: way}).estimate
                eta += column * effects[groups.codes]
        levels = solved.averaged(groups, weights := counts.size * self._family.mean_slope(eta))
        if series:  # a row's place in its series is less sure than the group's average is
            rows = solved.units(exog, {i: solved.problem.terms[i] for i in [*holding, *series]})
            unsure = rows.std_err("plugin") ** 2 - levels.std_err("plugin")[groups.codes] ** 2
            others += np.maximum(unsure, 0)
        fitted = counts.means(fitted[:, None], counts.size)[:, 0]
        return GroupRates(
            counts, fitted, levels, eta, others, solved.noise_of_means(groups, weights)
        )

    def _unit_weights(self) -> Floats:
        return self._data.plain.total(super()._unit_weights())

    def heterogeneity(self, alpha: float = 0.05) -> pd.Series:
        """Each term's variance, and the rows' ``dispersion`` or the family's ``shape``.

        The shape comes with its posterior's limits. A row's variance has mean^2 / shape in it.

        Parameters
        ----------
        $alpha
        """
        check_alpha(alpha)
        values = {name: v for name, v in self._variance_facts().items() if name.startswith("Var(")}
        if self._family.has_shape:
            nodes, shape = self._nodes, 1 / self._family.excess
            shapes = 1 / excess_at(nodes.shapes[:, -1], self._counted.noise)
            lower, upper = np.exp(quantiles(np.log(shapes), nodes.weights["new units"], alpha))
            values |= {
                "shape": shape,
                "shape_lower": min(lower, shape),
                "shape_upper": max(upper, shape),
            }
        return pd.Series(values | self._more_measures(), name="heterogeneity")

    def _prior_facts(self) -> dict[str, object]:
        family = self._family
        shape = {"Shape": 1 / family.excess} if family.has_shape else {}
        return self._variance_facts() | {"Family": f"{family.name}, {family.link}"} | shape

    def _method_sentences(self) -> Iterator[str]:
        yield from super()._method_sentences()
        if self._family.has_shape:
            yield "The family's shape was estimated with them."
        yield "The effects were integrated out by expectation propagation."

    def _add_details(self, summary: Summary, alpha: float, transform: Transform) -> None:
        super()._add_details(summary, alpha, None)
        self._note_dispersion(summary)
        in_time = any(isinstance(term.correlation, Autoregression) for term in self._terms)
        if in_time and self._family.name == "poisson" and np.isnan(self._counted.dispersion.ratio):
            summary.add_note(
                "Any variance beyond the Poisson's is taken as part of the series, and lowers rho. "
                'family="negative-binomial" tells the two apart.'
            )


@stored("glm-level-results")
class EBGLMLevelResultsWrapper(EBGLMResultsWrapper, wraps=EBGLMLevelResults):
    """`EBGLMLevelResults` with labels on its arrays."""
