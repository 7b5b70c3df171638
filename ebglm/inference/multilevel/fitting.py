"""The fit of a multilevel model, its record, and the covariances of its coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.multilevel.clusters import RowScores
from ebglm.core.multilevel.likelihood import MixedLikelihood, MixedPoints
from ebglm.core.multilevel.terms import Coordinates
from ebglm.core.theta.parameters import as_points
from ebglm.design import Column, Labels
from ebglm.inference.cluster import cluster_sums_covariance
from ebglm.inference.covariance import Covariance, FixedCovariance, RaisedCovariance, over_nodes
from ebglm.inference.multilevel.problem import Problem
from ebglm.storage import stored


def criterion_of(method: str) -> str:
    """The likelihood that theta maximises under each method."""
    return "ml" if method == "ml" else "reml"


def check_offered(keyword: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse a choice that only a model with one level has."""
    if value not in choices:
        raise ValueError(
            f"{keyword}={value!r} is not for a model with random terms, correlated errors, "
            f"weights= or spread=. Use {' or '.join(map(repr, choices))}."
        )


@stored("mixed-fit")
@dataclass(frozen=True)
class MixedFit:
    """A fit. ``top`` and ``nodes`` are in the working ``coordinates``.

    Attributes
    ----------
    scale_df : the df of the errors' scale; infinite if their variances are known.
    tau2 : the rows' own variance if it was not estimated.
    errors : the model's own record of the rows' errors.
    prior, choice : the prior that was asked for the rows, and what was found about it.
    nodes : over theta. With ``noise`` and ``scatter``, for the variances' limits, and
        ``in_regression``, from `Problem`, they are worked out at the latest when the data go.
    over_map : for each field on a map, its effects' mean square over the term's own variance.
    """

    method: str
    cov_type: str
    nobs: int
    params: Floats
    covariance: Covariance
    llf: float
    converged: bool
    coordinates: Coordinates
    top: MixedPoints
    counts: list[int]
    scale_df: float
    tau2: float | None
    errors: Any = None
    nodes: MixedPoints | None = None
    noise: list[Floats] | None = None
    in_regression: list[Floats] | None = None
    scatter: list[Floats] | None = None
    over_map: dict[str, float] | None = None
    prior: str = "normal"
    choice: Any = None

    @property
    def criterion(self) -> str:
        return criterion_of(self.method)


class Fitting:
    """One fit in the making. See `MixedLikelihood.nodes` for ``odds_of_none``."""

    odds_of_none = 0.0

    def __init__(self, problem: Problem, likelihood: MixedLikelihood, method: str) -> None:
        self.problem, self.likelihood, self.method = problem, likelihood, method
        self.peak = likelihood.maximise(criterion_of(method))
        self.top = likelihood.at(as_points(self.peak.theta), criterion_of(method))
        self.scale_df = np.inf if likelihood.surplus is None else float(likelihood.df_resid)
        self._basis = problem.coordinates.unit * problem.coordinates.basis

    @cached_property
    def nodes(self) -> MixedPoints:
        return self.likelihood.nodes(self.top, self.odds_of_none)

    @property
    def params(self) -> Floats:
        return self.problem.coordinates.params(self.top.params[0])

    @property
    def root(self) -> Floats:
        """That of the coefficients' plug-in covariance."""
        return self._basis @ self.top.root[0] * np.sqrt(self.top.scale[0])

    @property
    def llf(self) -> float:
        count = self.likelihood.count(criterion_of(self.method))
        return self.peak.value - count * float(np.log(self.problem.coordinates.unit))

    def plugin(self) -> Covariance:
        note = "Standard errors treat the variances as known, so are too small with few groups."
        return FixedCovariance(self.root, note)

    def corrected(self) -> Covariance:
        if not self.likelihood.parameters:
            return FixedCovariance(self.root, "The variances are taken as known.", self.scale_df)
        nodes = self.nodes
        roots = nodes.root * np.sqrt(nodes.scale)[:, None, None]
        moves, weights = nodes.params - self.top.params, nodes.weights["coefficients"]
        return over_nodes(self._basis, weights, moves, roots, self.scale_df)

    @cached_property
    def scores(self) -> RowScores:
        return RowScores(self.likelihood.system, self.problem.columns, self.top)

    def raised(self, model: Covariance) -> Covariance:
        """Raised to the sandwich over each grouping."""
        groupings = {term.subjects_name: term.subjects.codes for term in self.problem.design.random}
        if not groupings:
            return model
        return RaisedCovariance.of(model, self.root, groupings, self.scores.by_cluster)

    def top_level(self) -> Labels | None:
        """The finest clusters that are independent, if a term or the errors' blocks form them."""
        blocks, design = self.likelihood.system.errors.blocks, self.problem.design
        rows = Labels(np.arange(len(design.index)), design.index)
        own = rows if blocks is None else Labels(blocks, pd.RangeIndex(blocks.max() + 1))
        candidates = filter(None, [self.problem.coarsest, own])
        return next((each for each in candidates if self.problem.holds(each, blocks)), None)

    def clustered(self, groups: Column | None = None) -> Covariance:
        """CR2 over the clusters that ``groups`` names, or else over the top level."""
        design, blocks = self.problem.design, self.likelihood.system.errors.blocks
        clusters = self.top_level() if groups is None else design.grouping(groups, "groups")
        if clusters is None or not self.problem.holds(clusters, blocks):
            raise ValueError(
                'cov_type="cluster" needs independent clusters, and a random term or covariance= '
                "links rows of different ones. Use the default cov_type."
            )
        sums = self.scores.by_cluster(clusters.codes)
        return cluster_sums_covariance(sums, self.root, design, clusters.levels)

    def covariance(self, cov_type: str, groups: Column | None = None) -> Covariance:
        if cov_type == "cluster":
            return self.clustered(groups)
        return self.plugin() if cov_type == "plugin" else self.raised(self.corrected())

    def record(self, cov_type: str, covariance: Covariance, **own: Any) -> MixedFit:
        """``own`` has the fields that only the model knows."""
        fields: dict[str, Any] = {
            "nobs": self.likelihood.nobs,
            "params": self.params,
            "llf": self.llf,
            "converged": self.peak.converged,
            "counts": [term.count for term in self.problem.terms],
            "nodes": self.nodes if cov_type == "corrected" else None,
        }
        return MixedFit(
            self.method,
            cov_type,
            covariance=covariance,
            coordinates=self.problem.coordinates,
            top=self.top,
            scale_df=self.scale_df,
            **fields | own,
        )
