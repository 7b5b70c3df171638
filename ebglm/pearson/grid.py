"""The likelihood of many curves at once, on one grid of parameter values."""

from functools import cached_property

import numpy as np
from scipy import special

from ebglm.arrays import Floats, blocks
from ebglm.pearson.curves import Curves
from ebglm.pearson.sample import Sample, weighted_quantiles

_MOST_JUMPS = 300
_GUARDS = np.array([-16, -6, -3, -2, -1, -1e-6, 0, 1, 2, 3, 6, 16])


def _nodes(sample: Sample) -> Floats:
    """Nodes that crowd about the middle of the data and reach past every row's likelihood."""
    kernel, position, error = sample.kernel, sample.position, sample.error
    ends = kernel.stable(np.array(kernel.limits))
    reach = np.clip([(position - 9 * error).min(), (position + 9 * error).max()], *ends)
    inner = np.clip(error.min(), sample.spread / 64, sample.spread / 2)
    low, high = np.arcsinh((reach - sample.middle) / inner)
    count = int(np.clip(20 * sample.size**0.25, 96, 256))
    even = sample.middle + inner * np.sinh(np.linspace(low, high, count))
    # Precise rows at the extremes decide where a bounded curve may end.
    outer = [np.argmin(position + 3 * error), np.argmax(position - 3 * error)]
    guards = position[outer, None] + error[outer, None] * _GUARDS
    clusters = weighted_quantiles(
        sample.y, sample.count, special.ndtr(np.linspace(-2.9, 2.9, count // 2))
    )
    if not kernel.smooth and len(sample.y) <= _MOST_JUMPS:  # few enough for a spike to pick one
        clusters = np.append(sample.y * (1 - 1e-6), sample.y)
    stable = kernel.unstable(np.concatenate([even, guards[:, _GUARDS != 0].ravel()]))
    nodes = np.unique(np.concatenate([stable, sample.y[outer], clusters, [sample.pooled]]))
    return nodes[np.append(np.diff(nodes) > 1e-13 * np.abs(nodes[1:]), True)]


class Grid:
    """The sample's likelihood, taken as linear between nodes.

    A curve gives each cell's mass to its two nodes so as to keep the cell's mean. The result is
    continuous in the curve even when that has spikes, and a batch costs one matrix product.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample, self.limits, self.nodes = sample, sample.kernel.limits, _nodes(sample)
        self.rows = sample.binned(self.nodes)

    @cached_property
    def _likelihood(self) -> Floats:
        kernel = self.sample.kernel
        log = kernel.on_nodes(self.rows.y, self.rows.w, np.clip(self.nodes, *kernel.interior))
        return np.exp(np.maximum(log - log.max(axis=0), -400))

    def masses(self, curves: Curves) -> Floats:
        """Curves by nodes. Mass beyond the grid, where every likelihood is tiny, is dropped."""
        beyond, moment = curves.tails(self.nodes, self.limits)
        above = self.nodes >= curves.mean[:, None]
        mass = np.maximum(np.diff(np.where(above, -beyond, beyond)) + np.diff(above), 0)
        rise = (curves.mean[:, None] - self.nodes[:-1]) * mass - np.diff(moment)
        upper = np.clip(rise / np.diff(self.nodes), 0, mass)
        shares = np.zeros_like(beyond)
        shares[:, :-1] = mass - upper
        shares[:, 1:] += upper
        return shares

    def of_masses(self, masses: Floats) -> Floats:
        """The log-likelihood of each line of masses, less a constant."""
        masses = np.maximum(masses, 1e-125)  # products that underflow are slow
        parts = blocks(len(masses), len(self.rows.y), 2**20)
        return np.concatenate([self._total(masses[part] @ self._likelihood) for part in parts])

    def _total(self, marginals: Floats) -> Floats:
        """Sum the logs. The floors must not let a curve give up a far outlier at a fixed price."""
        logs = np.log(marginals, out=marginals)
        abandoned = np.minimum(logs.min(axis=1) + 100, 0)
        return logs @ self.rows.count + abandoned * self.sample.size

    def posterior_counts(self, masses: Floats) -> Floats:
        """How many rows the posteriors under these masses put on each node."""
        masses = np.maximum(masses, 1e-125)
        return masses * (self._likelihood @ (self.rows.count / (masses @ self._likelihood)))

    def of_curves(self, curves: Curves) -> Floats:
        """The log-likelihood of each curve, less the same constant."""
        return self.of_masses(self.masses(curves))

    def of_point(self, value: float) -> float:
        """The log-likelihood of a point mass on a node, less the same constant."""
        nearest = np.arange(len(self.nodes)) == np.abs(self.nodes - value).argmin()
        return float(self.of_masses(nearest[None].astype(float))[0])
