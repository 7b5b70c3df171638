"""The fit of a multilevel model, its record, and the covariances of its coefficients."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.multilevel.clusters import ClusterSums
from ebglm.core.multilevel.elimination import Elimination
from ebglm.core.multilevel.likelihood import MixedLikelihood, MixedPoints
from ebglm.core.multilevel.summaries import coefficient_errors
from ebglm.core.multilevel.terms import Coordinates
from ebglm.design import Labels
from ebglm.inference.cluster import cluster_covariance, name_lone_cluster
from ebglm.inference.covariance import Covariance, FixedCovariance, WeightsCovariance
from ebglm.inference.multilevel.problem import Problem
from ebglm.storage import stored


def check_offered(keyword: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Refuse a choice that only a model with one level has."""
    if value not in choices:
        raise ValueError(
            f"{keyword}={value!r} is not for a model with random terms or covariance=. Use "
            f"{' or '.join(map(repr, choices))}."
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
    nodes : over the variance parameters. With ``noise``, each one's typical error, and
        ``in_regression``, from `Problem`, they are worked out at the latest when the data go.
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


class Fitting:
    """One fit in the making."""

    def __init__(self, problem: Problem, likelihood: MixedLikelihood, method: str) -> None:
        self.problem, self.likelihood, self.method = problem, likelihood, method
        self.peak = likelihood.maximise(method)
        self.top = likelihood.at([root[None] for root in self.peak.roots], method)
        self.scale_df = np.inf if likelihood.surplus is None else float(likelihood.df_resid)
        self._basis = problem.coordinates.unit * problem.coordinates.basis

    @cached_property
    def nodes(self) -> MixedPoints:
        return self.likelihood.nodes(self.top)

    @property
    def root(self) -> Floats:
        """That of the coefficients' plug-in covariance."""
        return self._basis @ self.top.root[0] * np.sqrt(self.top.scale[0])

    @property
    def llf(self) -> float:
        count = self.likelihood.df_resid if self.method == "reml" else self.likelihood.system.nobs
        return self.peak.value - count * float(np.log(self.problem.coordinates.unit))

    def plugin(self) -> Covariance:
        note = "Standard errors treat the variances as known, so are too small with few groups."
        return FixedCovariance(self.root, note)

    def corrected(self) -> Covariance:
        if not self.likelihood.sizes:
            return FixedCovariance(self.root, "The variances are taken as known.", self.scale_df)
        root, basis, shared = coefficient_errors(self.nodes, self.top.params[0], self.scale_df)
        note = "Standard errors and degrees of freedom allow for having estimated the variances."
        return WeightsCovariance(
            self._basis @ root, note, self._basis @ basis, np.zeros(len(root)), tuple(shared), 1.0
        )

    def top_level(self) -> Labels | None:
        """The finest clusters that are independent, if a term or the errors' blocks form them."""
        blocks, design = self.likelihood.system.errors.blocks, self.problem.design
        rows = Labels(np.arange(len(design.index)), design.index)
        own = rows if blocks is None else Labels(blocks, pd.RangeIndex(blocks.max() + 1))
        candidates = filter(None, [self.problem.coarsest, own])
        return next((each for each in candidates if self.problem.holds(each, blocks)), None)

    def cluster_sums(self, clusters: Labels) -> ClusterSums:
        top = self.top
        eliminated = Elimination(self.likelihood.system, top.roots, top.tau2)
        return ClusterSums.of(eliminated, top.params[0], top.root[0], top.scale[0], clusters.codes)

    def clustered(self, groups: Any = None) -> Covariance:
        """CR2 over the clusters that ``groups`` names, or else over the top level."""
        design, blocks = self.problem.design, self.likelihood.system.errors.blocks
        clusters = self.top_level() if groups is None else design.grouping(groups, "groups")
        if clusters is None or not self.problem.holds(clusters, blocks):
            raise ValueError(
                'cov_type="cluster" needs independent clusters, and a random term or covariance= '
                "links rows of different ones. Use the default cov_type."
            )
        rows, codes = self.cluster_sums(clusters).pseudo_rows()
        root = self.root

        def blame(code: int, along: Floats) -> str:
            return name_lone_cluster(design, clusters.levels, code, root @ along)

        whitened = cluster_covariance(rows[:, :-1], rows[:, -1], codes, blame=blame)
        return replace(whitened, root=root @ whitened.root, basis=root @ whitened.basis)

    def covariance(self, cov_type: str, groups: Any = None) -> Covariance:
        if cov_type == "cluster":
            return self.clustered(groups)
        return self.plugin() if cov_type == "plugin" else self.corrected()

    def record(self, cov_type: str, covariance: Covariance, **own: Any) -> MixedFit:
        """``own`` has the fields that only the model knows."""
        fields: dict[str, Any] = {
            "nobs": self.likelihood.system.nobs,
            "params": self.problem.coordinates.params(self.top.params[0]),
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
