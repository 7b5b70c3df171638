"""Fitting `EBGLM`: with an intercept for each unit, or with several effects."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.exact.dispersion import Dispersion
from ebglm.core.exact.grouped import GroupedRegression
from ebglm.core.exact.profile import ExactProfile
from ebglm.core.exact.slopes import RULES, SlopeLikelihood
from ebglm.core.exact.survey import ExactAnalysis
from ebglm.core.mixture import Beliefs
from ebglm.core.multilevel.terms import parents
from ebglm.core.sandwich import ClusterSums
from ebglm.core.theta.search import Peak
from ebglm.design import Column, Labels
from ebglm.exceptions import ConvergenceWarning, warn
from ebglm.glm import fitting
from ebglm.glm.checks import check_slopes
from ebglm.glm.data import CountData
from ebglm.glm.fitting import ExactRecord, Wording
from ebglm.glm.volume import SizeTrend, find_size_trend
from ebglm.inference import Covariance, FixedCovariance
from ebglm.inference.cluster import cluster_sums_covariance
from ebglm.inference.covariance import RaisedCovariance, over_nodes
from ebglm.storage import stored

WORDING = Wording("units", "nearly every unit has no events, or nothing but events")


@stored("glm-slopes")
@dataclass(frozen=True)
class Slopes:
    """Factors of the effects' covariance: the estimate's, and one at each node of the beliefs.

    ``noise`` is the factor of the error in a typical unit's own effects, and ``nodes`` the size of
    the estimate's rule in each dimension.
    """

    factor: Floats
    node_factors: Floats
    noise: Floats
    nodes: int


@stored("glm-fit")
@dataclass(frozen=True)
class GLMFit(ExactRecord):
    """With ``slopes``, tau2 is the first effect's variance and ``lr`` is against no effects.

    ``has_none`` and ``has_all`` say whether some unit had no events, or nothing but events.
    """

    units: int = 0
    has_none: bool = False
    has_all: bool = False
    dispersion: Dispersion = field(default_factory=Dispersion)
    slopes: Slopes | None = None
    size_trend: SizeTrend | None = None

    @property
    def factor(self) -> Floats:
        """That of the effects' covariance (q x q)."""
        return self.slopes.factor if self.slopes else np.full((1, 1), np.sqrt(self.tau2))


def record(data: CountData, fields: dict[str, Any]) -> GLMFit:
    """The record, from the fields that an engine gave."""
    has_none, has_all = data.ends()
    return GLMFit(
        nobs=len(data.design.endog),
        units=len(data.index),
        has_none=has_none,
        has_all=has_all,
        dispersion=data.dispersion,
        **fields | {"llf": fields["llf"] + data.constant},
    )


def fit_intercepts(
    data: CountData, analysis: ExactAnalysis, method: str, cov_type: str
) -> tuple[dict[str, Any], Floats]:
    """The fields of the record, and the root of the plug-in covariance."""
    if analysis.known is None and data.totals[1].max() <= 1 / data.family.most:
        raise ValueError(
            "Each unit has a single trial, which cannot show how units differ. Name the units, as "
            "in 'y ~ x + (1 | hospital)', give trials=, or fit a plain regression with tau2=0."
        )
    fitted = fitting.estimate(analysis, method, WORDING)
    fields = fitting.describe(analysis, fitted, method, cov_type, WORDING)
    if cov_type != "plugin" and analysis.known is None:
        fields["size_trend"] = find_size_trend(data, fitted, fields["beliefs"].units, method)
    return fields, fitted.root[0, 0]


def slope_likelihood(data: CountData) -> SlopeLikelihood:
    names = [term.exog_names for term in data.terms]
    return SlopeLikelihood(data.counts, data.design.exog, data.random, names)


def slope_peak(likelihood: SlopeLikelihood, method: str, start: list[Floats] | None = None) -> Peak:
    """The estimate of the effects' covariance, if it is finite."""
    peak = likelihood.peak(method, start)
    if likelihood.spread(likelihood.factor_at(peak))[0] > ExactProfile.most_tau2 / 2:
        raise ValueError(
            "The effects' variances have no finite estimate: they would separate the events from "
            "the rest in nearly every unit. Drop a random slope."
        )
    return peak


def fit_slopes(data: CountData, method: str, cov_type: str) -> tuple[dict[str, Any], Floats]:
    """The same as `fit_intercepts`."""
    informative, q = int(np.sum(data.totals[1] > 0)), data.random.shape[1]
    check_slopes(data, informative)
    likelihood = slope_likelihood(data)
    peak = slope_peak(likelihood, method)
    factor = likelihood.factor_at(peak)
    top, none = likelihood.solve(factor), likelihood.solve(0 * factor)
    params = likelihood.basis.to_params @ top.params[0]
    posterior = likelihood.posterior(peak)
    covariance: Covariance
    if cov_type == "plugin":
        root = likelihood.observed_root(top, factor[0])
        covariance = FixedCovariance(root, fitting.LARGE_SAMPLE.format("units"))
    else:
        nodes = posterior.coefficient_nodes(top.params[0])
        covariance = over_nodes(likelihood.basis.to_params, *nodes)
    if not (converged := bool(peak.converged and top.converged[0])):
        warn("The search for the effects' covariance did not converge.", ConvergenceWarning)
    factor = likelihood.noise @ factor
    llf, rule = fitting.height(top, method), likelihood.regression.nodes or RULES[q][0]
    fields = {
        "method": method,
        "cov_type": cov_type,
        "params": params,
        "covariance": covariance,
        "llf": llf,
        "tau2": float(np.sum(factor[0, 0] ** 2)),
        "tau2_se": np.nan,
        "lr": 2 * max(llf - fitting.height(none, method), 0.0) * bool(factor.any()),
        "informative": informative,
        "beliefs": Beliefs(
            *(posterior.priors(target).mixture for target in ("units", "new units"))
        ),
        "converged": converged,
        "slopes": Slopes(factor[0], posterior.factor, likelihood.noise, rule),
    }
    return fields, likelihood.basis.to_params @ np.linalg.cholesky(top.inverse[0])


def _unit_sums(data: CountData, fit: GLMFit, root: Floats) -> ClusterSums:
    nodes = fit.slopes.nodes if fit.slopes else None
    regression = GroupedRegression(data.counts, data.design.exog, data.random, nodes)
    return regression.unit_sums(fit.params, fit.factor, root)


def raised(data: CountData, fit: GLMFit, root: Floats) -> Covariance:
    """Raised to the sandwich over the units, if their rows differ. ``root`` is the plug-in one."""
    if not len(data.counts.within(data.design.exog)):
        return fit.covariance
    units = {data.group_name: np.arange(fit.units)}
    return RaisedCovariance.of(fit.covariance, root, units, lambda _: _unit_sums(data, fit, root))


def clustered(data: CountData, fit: GLMFit, root: Floats, groups: Column | None) -> Covariance:
    """CR2 over the clusters that ``groups`` names, or else over the units."""
    codes = data.plain.codes
    clusters = (
        Labels(codes, data.index) if groups is None else data.design.grouping(groups, "groups")
    )
    if (holders := parents(codes, fit.units, clusters.codes)) is None:
        raise ValueError(
            f'cov_type="cluster" needs independent clusters, and {data.group_name!r} links rows of '
            "different ones. Use the default cov_type."
        )
    sums = _unit_sums(data, fit, root).merged(holders)
    return cluster_sums_covariance(sums, root, data.design, clusters.levels)
