"""A regression on rows whose units have normal effects: its likelihood under any priors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.exact.newton import maximise, weighted_squares
from ebglm.core.exact.panel_posterior import PanelPosterior
from ebglm.core.exact.panels import GroupedCounts, Panel
from ebglm.core.exact.placement import intercept_nodes, product_nodes, product_size
from ebglm.core.exact.quadrature import NO_SPREAD, NODES
from ebglm.core.sandwich import ClusterSums
from ebglm.progress import progress

MOST_SCORES = 2**22  # units times nodes times columns, held at once


@dataclass
class GroupedRegression:
    """Counts with the columns ``exog`` (n x p), and ``random`` (n x q) for the effects.

    ``nodes`` is the size of the rule in each dimension. None suits an intercept alone, whose rule
    adapts to each unit. 1 maximises over the effects, and does not integrate.
    """

    counts: GroupedCounts
    exog: Floats
    random: Floats
    nodes: int | None = None

    @cached_property
    def _columns(self) -> list[Floats]:
        """For each panel, k x 1 x p+q x m."""
        both = np.column_stack([self.exog, self.random])
        return [both[panel.rows].swapaxes(1, 2)[:, None].copy() for panel in self.counts.panels]

    def posteriors(self, params: Floats, factor: Floats) -> Iterator[tuple[slice, PanelPosterior]]:
        """For each panel and some of the priors: coefficients T x p, and factors T x q x q."""
        q = self.random.shape[1]
        nodes = product_size(self.nodes, q) if self.nodes else NODES
        pairs = [
            (panel.part(some), columns[some])
            for panel, columns in zip(self.counts.panels, self._columns, strict=True)
            for some in blocks(len(columns), nodes * columns.shape[2], cells=MOST_SCORES)
        ]
        for panel, columns in progress(pairs, "Integrating each unit"):
            cells = panel.rows.size * max(nodes, columns.shape[2])
            for part in blocks(len(params), cells, cells=2**18):
                yield part, self._posterior(panel, columns, params[part], factor[part])

    def _posterior(
        self, panel: Panel, columns: Floats, params: Floats, factor: Floats
    ) -> PanelPosterior:
        q = factor.shape[1]
        factor = factor if self.nodes else np.maximum(factor, np.sqrt(NO_SPREAD))
        eta = params @ columns[:, 0, :-q] + panel.offset[:, None]
        loadings = factor.swapaxes(1, 2) @ columns[:, :, -q:]
        if self.nodes:
            rule = product_nodes(panel, eta, loadings, self.nodes)
        else:
            rule = intercept_nodes(panel, eta, factor[:, 0, 0])
        return PanelPosterior(panel, columns, eta, loadings, *rule)

    def in_coefficients(self, params: Floats, factor: Floats) -> tuple[Floats, Floats, Floats]:
        """The log-likelihood, its gradient and its information, at T coefficients and factors."""
        count, p = params.shape
        loglike, gradient, information = (np.zeros((count, *[p] * rank)) for rank in range(3))
        for part, posterior in self.posteriors(params, factor):
            own_gradient, hessian = posterior.in_coefficients()
            loglike[part] += posterior.loglike.sum(axis=0)
            gradient[part] += own_gradient
            information[part] -= hessian
        return loglike, gradient, information

    def unit_sums(self, params: Floats, factor: Floats, basis: Floats) -> ClusterSums:
        """What each unit says of the coefficients at one fit, in a ``basis`` of them (p x p)."""
        scores, parts = np.empty((self.counts.k, len(params))), []
        for _, posterior in self.posteriors(params[None], factor[None]):
            units, (left, right) = (
                np.arange(self.counts.k)[posterior.panel.units],
                posterior.information_rows(),
            )
            scores[units] = posterior.score[:, 0, : len(params), 0]
            parts.append((np.concatenate(left), np.concatenate(right), units.repeat(left.shape[1])))
        left, right, codes = map(np.concatenate, zip(*parts, strict=True))
        within = self.counts.within(self.exog) @ basis
        return ClusterSums(left @ basis, right @ basis, codes, scores @ basis, within)

    def derivatives(self, params: Floats, factor: Floats) -> "Derivatives":
        """The same, with the derivatives in the factor too."""
        (count, p), q, k = params.shape, factor.shape[1], self.counts.k
        shapes = (), (p,), (p, p), (q, q), (q * q, p), (q * q, q * q), (k, q), (k, q, q)
        found = Derivatives(*(np.zeros((count, *shape)) for shape in shapes))
        for part, posterior in self.posteriors(params, factor):
            gradient, hessian = posterior.in_coefficients()
            own = posterior.loglike.sum(axis=0), gradient, -hessian, posterior.in_covariance()
            for whole, values in zip(found, (*own, *posterior.in_factor()), strict=False):
                whole[part] += values
            for whole, values in zip(found[-2:], posterior.in_means, strict=True):
                whole[part, posterior.panel.units] = values.swapaxes(0, 1)
        return found


class Derivatives(NamedTuple):
    """Those of the marginal log-likelihood at T points.

    Attributes
    ----------
    gradient, information : in the coefficients.
    score : the gradient in the effects' covariance (T x q x q).
    cross, bend : see `PanelPosterior.in_factor`.
    pull, curvature : see `PanelPosterior.in_means`, but with T first.
    """

    loglike: Floats
    gradient: Floats
    information: Floats
    score: Floats
    cross: Floats
    bend: Floats
    pull: Floats
    curvature: Floats


def pooled_params(counts: GroupedCounts, basis: Floats) -> Floats:
    """The coefficients (1 x p) of the regression with no random effects, roughly."""
    family, events, size = counts.family, counts.events, counts.size

    def evaluate(params: Floats, _: Ints) -> tuple[Floats, ...]:
        value, slope, bend = family.loglike(events, size, params @ basis.T + counts.offset, 2)
        return value.sum(axis=1), slope @ basis, weighted_squares(basis, -bend)

    level = family.rough(events.sum(keepdims=True), size.sum(keepdims=True))[0]
    start = (level - counts.offset) @ basis
    return maximise(evaluate, start[None], basis, np.ones(1), 1e-2).params
