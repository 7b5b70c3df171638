"""The posterior of linear combinations of coefficients and effects: a normal one at each node."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ebglm.arrays import Floats, Ints, blocks
from ebglm.core.mixture import Mixture
from ebglm.core.multilevel.elimination import Combinations, Elimination, Loading
from ebglm.core.multilevel.errors import relative_variances
from ebglm.core.multilevel.likelihood import BATCH, MixedPoints
from ebglm.core.multilevel.system import System
from ebglm.core.posterior import Draws, Marginals, UnitPosterior
from ebglm.progress import progress

NEARLY_NORMAL = 1e-3  # the variance, over the nodes, of a unit's relative mean square
Batch = tuple[slice, Elimination]


class Solution:
    """A system under a fitted prior: at its ``top``, and at nodes over it, found on demand."""

    def __init__(self, system: System, top: MixedPoints, nodes: Callable[[], MixedPoints]) -> None:
        self.system, self.top, self._nodes = system, top, nodes

    def of(self, system: System) -> "Solution":
        """Another system under the same prior."""
        return Solution(system, self.top, self._nodes)

    def _eliminate(self, points: MixedPoints) -> list[Batch]:
        # A map's variances take a step of Python for each area, however many nodes share it.
        cells = BATCH if self.system.field is None else 8 * BATCH
        return [
            (part, points.eliminate(self.system, part))
            for part in blocks(len(points.tau2), self.system.work + self.system.nobs, cells)
        ]

    @cached_property
    def at_top(self) -> list[Batch]:
        return self._eliminate(self.top)

    @cached_property
    def _at_nodes(self) -> list[Batch]:
        return self._eliminate(self._nodes())

    def points(self, interval: str) -> MixedPoints:
        """Those that an interval rests on."""
        return self._nodes() if interval == "corrected" else self.top

    def batches(self, interval: str) -> list[Batch]:
        return self._at_nodes if interval == "corrected" else self.at_top


@dataclass(frozen=True)
class Fresh:
    """A part of each unit that no data inform: new groups' effects, and a new row's own term.

    ``terms`` has, by term, the multipliers (n x q). ``error`` (n) is a variance, to which tau2 is
    added if the unit is a ``row``: by the `relative_variances` of any ``logs``. ``on_map`` gives a
    term's factor on its variance: that of a map is only one given the neighbours.
    """

    terms: dict[int, Floats] = field(default_factory=dict)
    error: Floats | None = None
    row: bool = False
    logs: Floats | None = None
    on_map: Callable[[int], float] = lambda term: 1.0

    def variance(
        self, roots: list[Floats], tau2: Floats, units: Ints | slice, shapes: Any = None
    ) -> Floats:
        """At each node (T x n, or T x 1)."""
        own = self.row * tau2[:, None] * relative_variances(self.logs, shapes, units)
        total = own + (0 if self.error is None else self.error[units])
        for term, rows in self.terms.items():
            total = total + self.on_map(term) * np.sum((rows[units] @ roots[term]) ** 2, axis=2)
        return total

    def at(self, top: MixedPoints) -> Any:
        """Each unit's variance at one point."""
        return self.variance(top.roots, top.tau2, slice(None), top.shapes)[0]


class NodeNormals(NamedTuple):
    """Some units at some nodes: their means (T x n), and the loadings of their errors.

    ``own`` is the variance of independent errors, one for each unit unless ``mixing`` blends them.
    """

    mean: Floats
    loadings: list[Loading]
    own: Floats
    mixing: Any = None

    @property
    def variance(self) -> Floats:
        own = self.own if self.mixing is None else (self.mixing**2 @ self.own.T).T
        return own + sum(np.einsum("twn,twn->tn", each, each) for each, _ in self.loadings)


@dataclass
class MixedUnits(UnitPosterior):
    """Units whose true values are ``offset + unit *`` some `Combinations`, plus anything `Fresh`.

    Attributes
    ----------
    prior : the units' effects as fresh ones, which gives their variance before any data.
    ratio : for each unit, by how much the error of its own data may exceed the working one.
    crossed : whether the ``variance`` of what was ``observed`` holds effects that units share.
    """

    intervals, far_tails = ("corrected", "plugin", "blup"), True

    solution: Solution
    targets: Combinations
    offset: Floats
    unit: float
    prior: Fresh
    ratio: Floats | None = None
    fresh: Fresh = field(default_factory=Fresh)
    target: str = "units"
    observed: Any = np.nan
    variance: Any = np.inf
    factor: Floats | float = 1.0
    crossed: bool = False

    def __post_init__(self) -> None:
        top, exog = self.solution.top, self.targets.rows[self.solution.system.depth : -1]
        self.fitted = self.offset + self.unit * top.params[0] @ exog
        self.observed = np.broadcast_to(self.observed, self.offset.shape)

    @cached_property
    def tau2(self) -> Floats:
        """Each unit's variance before any data."""
        top = self.solution.top
        return self.unit**2 * top.scale * self.prior.at(top)

    def _project(
        self, points: MixedPoints, batch: Batch, units: Ints, errors: bool
    ) -> tuple[Floats, list[Loading]]:
        """The posterior means of the combinations less their y, and the loadings, theirs last."""
        nodes, eliminated = batch
        left, loadings = eliminated.project(self.targets.take(units), errors)
        mean = (points.params[nodes, None] @ left[:, :-1])[:, 0] - left[:, -1]
        return mean, [*loadings, Loading(points.root[nodes].swapaxes(1, 2) @ left[:, :-1])]

    def _given(
        self, points: MixedPoints, batch: Batch, units: Ints, errors: bool = True
    ) -> NodeNormals:
        """In working units, and without the scale."""
        roots, tau2 = [root[batch[0]] for root in points.roots], points.tau2[batch[0]]
        mean, loadings = self._project(points, batch, units, errors)
        own = self.fresh.variance(roots, tau2, units, points.shapes[batch[0]])
        return NodeNormals(mean, loadings, own + 0 * mean)

    def _normals(self, interval: str, units: Ints) -> Iterator[tuple[slice, NodeNormals]]:
        """Batches of nodes, with the units' distributions there."""
        points = self.solution.points(interval)
        for batch in self.solution.batches(interval):
            found = self._given(points, batch, units)
            *effects, coefficients = found.loadings
            if interval == "corrected" and self.ratio is not None:
                effects = [Loading(each * self._stretch[units], codes) for each, codes in effects]
            yield (
                batch[0],
                found._replace(loadings=effects + [coefficients] * (interval != "plugin")),
            )

    @cached_property
    def own_share(self) -> Floats:
        """The share of each unit's prior variance that its data remove."""
        removed = np.clip(self.tau2 - self._plugin_variance, 0, self.tau2)
        return removed / np.maximum(self.tau2, 1e-300)

    @cached_property
    def _stretch(self) -> Floats:
        """The ratio, as far as a unit rests on its own data."""
        return self.factor * (1 + self.own_share * (np.asarray(self.ratio) - 1))

    def lengthened(self, factor: Floats) -> "MixedUnits":
        """The same units, with a further factor on the errors of their effects."""
        return replace(self, factor=factor, ratio=np.ones(1) if self.ratio is None else self.ratio)

    def _parts(self, interval: str) -> Iterator[Ints]:
        system, nodes = self.solution.system, len(self.solution.points(interval).tau2)
        width = nodes * len(system.rows) + system.width
        cells = max(2**18, 1024 * system.width)
        parts = list(blocks(len(self.offset), width, cells))
        return (self._order[part] for part in progress(parts, "Each unit's posterior"))

    @cached_property
    def _order(self) -> Ints:
        return np.arange(len(self.offset))

    def _components(self, interval: str) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Some units at a time, their means and variances at every node (T x n), as given."""
        scale = self.unit**2 * _scale(self.solution.points(interval), self.target)[:, None]
        for units in self._parts(interval):
            found = [(each.mean, each.variance) for _, each in self._normals(interval, units)]
            mean, variance = map(np.concatenate, zip(*found, strict=True))
            yield units, self.offset[units] + self.unit * mean, scale * variance

    @cached_property
    def estimate(self) -> Floats:
        """The best linear unbiased predictions."""
        found, (batch,) = np.empty(len(self.offset)), self.solution.at_top
        for units in self._parts("plugin"):
            found[units] = self._given(self.solution.top, batch, units, errors=False).mean[0]
        return self.offset + self.unit * found

    @cached_property
    def _plugin_variance(self) -> Floats:
        found = np.empty(len(self.offset))
        for units, _, variance in self._components("plugin"):
            found[units] = variance[0]
        return found

    def estimates(self, interval: str) -> tuple[Floats, Floats]:
        if np.all(np.isinf(self.variance)):
            return np.zeros(len(self.offset)), self.estimate
        share = self.own_share if self.crossed else self._plugin_variance / self.variance
        return np.minimum(share, 1), self.estimate

    def _weights(self, interval: str) -> Floats:
        return self.solution.points(interval).weights[self.target]

    def marginals(self, alpha: float, interval: str = "corrected") -> Iterator[Marginals]:
        found, points = np.empty((4, len(self.offset))), self.solution.points(interval)
        for units, means, variances in self._components(interval):
            found[:, units] = _summarise(_mixture(points, self.target), means, variances, alpha)
        yield Marginals(slice(None), *found)

    def moments(self) -> tuple[Floats, Floats]:
        found = np.empty((2, len(self.offset)))
        mixture = _mixture(self.solution.points("corrected"), self.target)
        for units, means, variances in self._components("corrected"):
            found[:, units] = np.concatenate(mixture.moments(means[None], variances[None]))
        return found[0], found[1]

    def std_err(self, interval: str) -> Floats:
        """The root mean squared error of each estimate."""
        return self.limits(0.05, interval)[1]

    def tails(self, threshold: Floats) -> tuple[Floats, Floats]:
        found, weights = np.empty((2, len(self.offset))), self._weights("corrected")
        threshold = np.broadcast_to(threshold, self.offset.shape)
        for units, means, variances in self._components("corrected"):
            scores = (threshold[units] - means) / np.sqrt(np.maximum(variances, 1e-300))
            found[:, units] = weights @ special.ndtr(scores), weights @ special.ndtr(-scores)
        return found[0], found[1]

    def draws(
        self, size: int, rng: np.random.Generator, units: Ints | slice = slice(None)
    ) -> Draws:
        """Draws of the node, and then of the independent normals that the errors load on."""
        points = self.solution.points("corrected")
        scale = _scale(points, self.target)
        chosen = np.arange(len(self.offset))[units]
        system = self.solution.system
        width = len(chosen) + system.width + system.nobs * (system.field is not None)
        drawn = rng.choice(len(scale), size, p=points.weights[self.target])
        for nodes, normals in self._normals("corrected", chosen):
            for node in np.intersect1d(drawn, np.arange(nodes.start, nodes.stop)):
                places, own = np.flatnonzero(drawn == node), node - nodes.start
                for part in blocks(len(places), width, 2**20):
                    errors = _draw_errors(normals, own, len(places[part]), rng)
                    values = normals.mean[own] + np.sqrt(scale[node]) * errors
                    yield places[part], self.offset[chosen] + self.unit * values


def _scale(points: MixedPoints, target: str) -> Floats:
    return points.scale * points.inflation[target]


def _mixture(points: MixedPoints, target: str) -> Mixture:
    weights = points.weights[target]
    return Mixture(points.tau2[None], weights[None], points.params[None], points.root[None])


def _summarise(mixture: Mixture, means: Floats, variances: Floats, alpha: float) -> Floats:
    """The mean, the variance and the limits (4 x n) of mixtures of normals (T x n)."""
    (mean,), (variance,) = mixture.moments(means[None], variances[None])
    half = -special.ndtri(alpha / 2) * np.sqrt(variance)
    found = np.array([mean, variance, mean - half, mean + half])
    relative = (variances + (means - mean) ** 2) / np.maximum(variance, 1e-300)
    mixed = np.flatnonzero(mixture.weights[0] @ relative**2 > 1 + NEARLY_NORMAL)
    if mixed.size:
        sd = np.sqrt(np.maximum(variances, 1e-12 * variance)[None, :, mixed])
        found[2:, mixed] = mixture.limits(means[None, :, mixed], sd, alpha)
    return found


def fresh_limits(nodes: MixedPoints, exog: Floats, fresh: Fresh, alpha: float) -> Floats:
    """Working limits (2 x n) for the regression plus what is fresh, which need no data."""
    limits, mixture = np.empty((2, len(exog))), _mixture(nodes, "new units")
    scale = _scale(nodes, "new units")[:, None]
    for part, (means,), (error,) in mixture.regression(exog):
        variances = scale * (error + fresh.variance(nodes.roots, nodes.tau2, part, nodes.shapes))
        limits[:, part] = _summarise(mixture, means, variances, alpha)[2:]
    return limits


def _draw_errors(normals: NodeNormals, node: int, size: int, rng: np.random.Generator) -> Floats:
    errors = rng.standard_normal((size, normals.own.shape[1])) * np.sqrt(normals.own[node])
    if normals.mixing is not None:
        errors = (normals.mixing @ errors.T).T
    for values, codes in normals.loadings:
        if codes is None:
            errors += rng.standard_normal((size, values.shape[1])) @ values[node]
        elif callable(codes):
            errors += codes(node, size, rng) * values[node]
        else:
            groups, places = np.unique(codes, return_inverse=True)
            for row in values[node]:
                errors += rng.standard_normal((size, len(groups)))[:, places] * row
    return errors
