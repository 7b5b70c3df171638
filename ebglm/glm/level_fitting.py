"""Fitting `EBGLM` with several groupings, correlated groups or a family's shape."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ebglm.core.exact.dispersion import Dispersion, find_dispersion
from ebglm.core.multilevel.errors import Errors
from ebglm.core.multilevel.system import System
from ebglm.core.multilevel.terms import Coordinates
from ebglm.core.propagation import search
from ebglm.core.propagation.likelihood import MOST_VARIANCE, CountLikelihood, CountRows
from ebglm.core.propagation.sites import Sites, batches
from ebglm.core.theta.parameters import as_points
from ebglm.exceptions import warn
from ebglm.glm.data import CountData
from ebglm.glm.fitting import LARGE_SAMPLE
from ebglm.inference import Covariance, FixedCovariance
from ebglm.inference.multilevel.fitting import Fitting, MixedFit
from ebglm.inference.multilevel.problem import Problem
from ebglm.storage import stored

LEAST_EXCESS = 1e-9  # of the gamma: amounts that agree to five digits are taken to be equal


@stored("count-errors")
@dataclass(frozen=True)
class CountErrors:
    """See `GLMFit` for the first three, and `CountRows` for ``noise``.

    ``option`` is the keyword of ``fit`` that gave the dispersion.
    """

    dispersion: Dispersion
    has_none: bool
    has_all: bool
    noise: float
    option: bool | float | str


def count_problem(data: CountData, coordinates: Coordinates | None = None) -> Problem:
    """With each row's rough link as its response, in units of a typical row's error."""
    counts, design = data.counts, replace(data.design, random=data.terms)
    rough = counts.family.rough(counts.events, counts.size)[0] - counts.offset
    if coordinates:
        return Problem.of(replace(design, endog=rough), coordinates=coordinates)
    overall = counts.family.to_link(np.full(len(rough), counts.events.sum() / counts.size.sum()))
    unit = float(np.mean(counts.information(overall)) ** -0.5)
    return Problem.of(replace(design, endog=rough), unit)


def rough_start(
    data: CountData, problem: Problem, noise: float, method: str
) -> tuple[CountRows, System]:
    """The counts in the problem's coordinates, and the equations of their rough sites."""
    coordinates, counts = problem.coordinates, data.counts
    counts = replace(counts, offset=counts.offset + problem.design.exog @ coordinates.origin)
    sites = Sites.rough(counts)
    system = with_sites(problem, sites).system(Errors(1 / sites.precision))
    finest = system.tiers[0].codes if system.tiers else np.arange(system.nobs)
    return CountRows(counts, batches(finest), coordinates.unit, noise, method), system


def with_sites(problem: Problem, sites: Sites) -> Problem:
    """The normal model that stands for the counts."""
    design, coordinates = problem.design, problem.coordinates
    endog = sites.response + design.exog @ coordinates.origin
    columns = coordinates.columns(endog, design.exog)
    return replace(problem, design=replace(design, endog=endog), columns=columns)


class CountFitting(Fitting):
    """One fit in the making."""

    likelihood: CountLikelihood

    def __init__(self, data: CountData, method: str) -> None:
        if (family := data.family).has_shape:  # it starts with a part of the counts' spread
            rough = family.rough(data.plain.events, data.plain.size)[0]
            data = CountData(data.design, replace(family, excess=max(rough.var() / 4, 1e-6)))
        self.data, self.method, self.scale_df = data, method, np.inf
        problem = count_problem(data)
        self._refuse_hidden(problem)
        noise = 1 / data.counts.events.mean() if family.is_count else LEAST_EXCESS
        # A field with about a site for each row blurs the rows' own excess, as noise does.
        rivals = [t.local_variance(problem.columns) for t in problem.terms if t.rivals_errors]
        noise += family.has_shape * problem.coordinates.unit**2 * min(rivals, default=0) / 2
        start = search.first_anchor(*rough_start(data, problem, noise, method))
        self.likelihood, self.peak = search.highest(start)
        self._refuse_unbounded()
        self.problem = with_sites(problem, self.likelihood.sites)
        self.top = self.likelihood.at(as_points(self.peak.theta), method)
        self._basis = problem.coordinates.unit * problem.coordinates.basis

    def _refuse_hidden(self, problem: Problem) -> None:
        """An effect for each row shows only as more variance than the family has."""
        family, term = self.data.family, problem.absorbs_rows()
        are_single = self.data.plain.size.max() <= 1 / family.most
        if term and (family.has_shape or are_single):
            why = "the family's shape already allows for" if family.has_shape else "one trial hides"
            raise ValueError(
                f"{term.written!r} gives each row an effect of its own, by {term.name!r}, which "
                f"{why}. Leave that level out."
            )
        for written, effects in zip(
            (t.written for t in self.data.terms), problem.terms, strict=True
        ):
            if are_single and effects.has_single_rows:
                warn(
                    f"{written!r} gives each single trial an effect of its own, so the data say "
                    "little of its variance, or of the coefficients' scale. Do not trust either."
                )

    def _refuse_unbounded(self) -> None:
        spread = max(self.likelihood.family.excess, self.likelihood.rows.noise / 2)
        if not self.data.family.is_count and spread < LEAST_EXCESS:
            raise ValueError(
                f"The shape has no finite estimate: the terms fit {self.data.design.endog_name!r} "
                "exactly. Use fewer of them."
            )
        variances = self.likelihood.row_variances()[:, 0]
        if variances.max() > MOST_VARIANCE:
            term = self.data.terms[variances.argmax()]
            raise ValueError(
                f"The variance of {term.name!r} has no finite estimate: nearly all of its groups "
                f"have no events, or nothing but events. Simplify {term.written!r}."
            )

    def plugin(self) -> Covariance:
        more = self._basis @ search.drift_root(self.likelihood, self.peak.theta)
        return FixedCovariance(np.column_stack([self.root, more]), LARGE_SAMPLE.format("groups"))

    def allowing_dispersion(self, forced: bool) -> "CountFitting":
        """Again under that within the finest groups, about the other terms' fitted effects."""
        terms = self.data.terms
        finest = max(terms, key=lambda term: (len(term.groups.levels), term.name))
        random = np.column_stack([term.exog for term in terms if term.name == finest.name])
        eta = self.likelihood.rows.counts.offset + self.likelihood.posteriors.mean
        counts = replace(self.data.by(finest.groups), offset=eta)
        data = self.data.allowing(find_dispersion(counts, self.data.design.exog, random, forced))
        if data.dispersion.parameters:
            return CountFitting(data, self.method)
        self.data = data
        return self

    def recorded(self, cov_type: str, groups: Any, is_wary: bool, option: Any) -> MixedFit:
        """A fit that ``is_wary`` has its covariance raised to the sandwich."""
        data = self.data
        if cov_type == "cluster":
            covariance = self.clustered(groups)
        else:
            covariance = self.plugin() if cov_type == "plugin" else self.corrected()
            covariance = self.raised(covariance) if is_wary else covariance
        has_none, has_all = map(any, zip(*(data.ends(t.groups) for t in data.terms), strict=True))
        errors = CountErrors(data.dispersion, has_none, has_all, self.likelihood.rows.noise, option)
        llf = self.llf + data.constant
        return self.record(cov_type, covariance, tau2=0.0, errors=errors, llf=llf)
