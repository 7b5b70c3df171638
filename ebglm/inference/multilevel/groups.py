"""The results' part for the solver that eliminates random terms: its groups and its variances."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg

from ebglm.arrays import Floats
from ebglm.core.multilevel.clusters import variance_scatter, weights_in_mean
from ebglm.core.multilevel.likelihood import MixedLikelihood, MixedPoints
from ebglm.core.multilevel.units import MixedUnits, Solution
from ebglm.core.theta.summaries import Profile, posterior_limits, quantiles
from ebglm.design import Design, Labels
from ebglm.design.structures import Neighbours
from ebglm.exceptions import check_alpha
from ebglm.inference.latent import ROWS, LatentResults
from ebglm.inference.multilevel.fitting import MixedFit
from ebglm.inference.multilevel.problem import Problem
from ebglm.inference.multilevel.targets import Solved


class GroupResults(LatentResults):
    """A subclass says what the rows' errors are, in `_likelihood_of`."""

    _fit: MixedFit

    def _likelihood_of(self, problem: Problem) -> MixedLikelihood:
        """The likelihood of the fitted rows, or of newly observed ones."""
        raise NotImplementedError

    def _problem_of(self, design: Design) -> Problem:
        return Problem.of(design, coordinates=self._fit.coordinates)

    @cached_property
    def _problem(self) -> Problem:
        return self._problem_of(self._design)

    @cached_property
    def _likelihood(self) -> MixedLikelihood:
        return self._likelihood_of(self._problem)

    @cached_property
    def _nodes(self) -> MixedPoints:
        return self._fit.nodes or self._likelihood.nodes(self._fit.top)

    @cached_property
    def _noise(self) -> list[Floats]:
        return self._likelihood.noise(self._fit.top) if self._has_rows else self._fit.noise or []

    @cached_property
    def _scatter(self) -> list[Floats] | None:
        """For each variance of each matrix, its `variance_scatter`."""
        if not self._has_rows:
            return self._fit.scatter
        system, top = self._likelihood.system, self._fit.top
        return [
            variance_scatter(system, top, matrix, noise, self._matrix(top, matrix)[1])
            for matrix, noise in enumerate(self._noise)
        ]

    @cached_property
    def _in_regression(self) -> list[Floats]:
        return self._problem.in_regression() if self._has_rows else self._fit.in_regression or []

    @cached_property
    def _over_map(self) -> dict[str, float]:
        """A map's own variance is one given the neighbours, and says little of the whole spread."""
        if not self._has_rows:
            return self._fit.over_map or {}
        found = {}
        for name in (t.name for t in self._terms if isinstance(t.correlation, Neighbours)):
            effects = self._deviations(name, "Intercept", None)
            square = np.var(effects.estimate) + np.mean(effects.std_err("plugin") ** 2)
            found[name] = float(square / (self._random_covariance(name)[0, 0] or np.inf)) or 1.0
        return found

    def _map_factor(self, term: int) -> float:
        return self._over_map.get(self._terms[term].name, 1.0)

    def _solve(
        self, problem: Problem, likelihood: MixedLikelihood, ratio: Floats | None = None
    ) -> Solved:
        solution = Solution(likelihood.system, self._fit.top, lambda: self._nodes)
        return Solved(problem, solution, ratio, self._map_factor)

    @cached_property
    def _whole(self) -> Solved:
        return self._solve(self._problem, self._likelihood)

    def _solved(self, new: Design | None) -> Solved:
        if new is None:
            return self._whole
        problem = self._problem_of(new)
        return self._solve(problem, self._likelihood_of(problem))

    @property
    def _has_row_level(self) -> bool:
        return False

    @property
    def _places(self) -> dict[str, dict[str, tuple[int, int]]]:
        """By grouping and name, each random effect's term and its column there."""
        found: dict[str, dict[str, tuple[int, int]]] = {}
        for i, term in enumerate(self._terms):
            own = {name: (i, j) for j, name in enumerate(term.exog_names)}
            found[term.name] = found.get(term.name, {}) | own
        return found

    @property
    def _effect_names(self) -> dict[str, list[str]]:
        names = {group: list(effects) for group, effects in self._places.items()}
        return names | ({ROWS: ["Intercept"]} if self._has_row_level else {})

    @property
    def _theta_sizes(self) -> list[int]:
        return [root.shape[1] for root in self._fit.top.roots] + [1] * (self._fit.tau2 is None)

    def _grouping(self, group: str, design: Design) -> Labels:
        if group == ROWS:
            return Labels(np.arange(len(design.index)), design.index)
        return next(term.groups for term in design.random if term.name == group)

    def _group_labels(self, group: str, design: Design) -> pd.Index:
        return self._grouping(group, design).levels

    def _deviations(self, group: str, term: str, new: Design | None) -> MixedUnits:
        solved = self._solved(new)
        if group == ROWS:
            return solved.row_deviations()
        i, j = self._places[group][term]
        own = solved.problem.design.random[i]
        effect = {i: np.eye(len(own.exog_names))[j]}
        units = solved.by_group(own.groups, np.zeros(len(self.params)), effect)
        return replace(units, target="new units")

    def _own_coefficients(self, group: str, new: Design | None) -> Mapping[str, MixedUnits]:
        if group == ROWS:
            raise ValueError(
                "Own coefficients are those of a random term's groups. For the rows, see "
                'shrunken() and deviations("tau2").'
            )
        solved, names = self._solved(new), self.model.exog_names
        groups = self._grouping(group, solved.problem.design)
        random: dict[str, dict[int, Floats]] = {name: {} for name in names}
        for i in solved.holding(groups):
            mixed, own = self._in_regression[i], self._terms[i].exog_names
            for name, row in zip(names, np.nan_to_num(mixed), strict=True):
                random[name] |= {i: row} if row.any() else {}
            for j in np.flatnonzero(np.isnan(mixed[0])):
                random.setdefault(own[j], {})[i] = np.eye(len(own))[j]
        return {
            name: solved.by_group(groups, 1.0 * (np.array(names) == name), parts)
            for name, parts in random.items()
            if parts
        }

    def _unit_weights(self) -> Floats:
        return weights_in_mean(self._likelihood.system, self._fit.top)

    def _matrix(self, points: MixedPoints, matrix: int) -> tuple[Floats, Floats]:
        """The roots (T x q x q) of a term's matrix, or after those the rows', and their basis.

        The basis takes them to the caller's units, under the scale at the maximum.
        """
        coordinates = self._fit.coordinates
        roots = [*points.roots, np.sqrt(points.tau2)[:, None, None]][matrix]
        basis = [*coordinates.bases, np.eye(1)][matrix]
        return roots, coordinates.unit * np.sqrt(self._fit.top.scale[0]) * basis

    def _place(self, group: str, term: str) -> tuple[int, int]:
        return (len(self._terms), 0) if group == ROWS else self._places[group][term]

    def _random_covariance(self, group: str) -> Floats:
        matrices = dict.fromkeys(self._place(group, term)[0] for term in self._effect_names[group])
        pairs = (self._matrix(self._fit.top, matrix) for matrix in matrices)
        root = linalg.block_diag(*(basis @ roots[0] for roots, basis in pairs))
        return root @ root.T

    def _profile(self, group: str, term: str) -> Profile:
        matrix, column = self._place(group, term)
        direction = self._matrix(self._fit.top, matrix)[1][column]
        return self._likelihood.profile(self._fit.top, self._fit.criterion, matrix, direction)

    def _profile_loglike(self, tau2: Floats) -> Floats:
        if self._known_tau2 is not None:
            raise ValueError("This fit takes tau2 as known. For its profile, fit without tau2=.")
        return self._profile(*self._tau2_effect).curve(tau2)

    def _variance_limits(self, group: str, term: str, alpha: float, method: str | None) -> Floats:
        if self._known_tau2 is not None and (group, term) == self._tau2_effect:
            return np.full(2, self._known_tau2)
        if self._wants_profile(method):
            return self._profile(group, term).limits(alpha)
        (matrix, column), nodes, top = self._place(group, term), self._nodes, self._fit.top
        roots, basis = self._matrix(nodes, matrix)
        row = basis[column]
        # The scale's own error is allowed for by a node on each side of it.
        spread = np.exp(np.array([[-1], [1]]) * np.sqrt(2 / self._fit.scale_df))
        values = spread * nodes.scale / top.scale * np.sum((row @ roots) ** 2, axis=1)
        weights, noise = np.tile(nodes.weights["new units"], 2), row @ self._noise[matrix] @ row
        estimate = np.sum((row @ self._matrix(top, matrix)[0]) ** 2)
        scatter = self._scatter[matrix][column] if self._scatter else 1.0
        return posterior_limits(estimate, values.ravel(), weights, noise, len(row), alpha, scatter)

    def structure_parameters(self, alpha: float = 0.05) -> pd.DataFrame:
        """The parameters of ``ar1``, ``car`` and ``spread=``, with their posterior's limits.

        ``rho`` is the correlation across one unit of time. The group "spread" has the slopes of the
        log variance.

        Parameters
        ----------
        $alpha

        Examples
        --------
        >>> import ebglm
        >>> visits = ebglm.datasets.load("recovery")
        >>> formula = "angle ~ week + ar1(week | patient)"
        >>> res = ebglm.EBVarianceWLS.from_formula(formula, visits).fit()
        >>> res.structure_parameters()["estimate"].round(1).tolist()
        [0.9]
        """
        check_alpha(alpha)
        shapes = [
            (term.name, name, shape)
            for term in self._terms
            if term.correlation
            for name, shape in term.correlation.shapes.items()
        ]
        rows = []
        for j, (group, name, shape) in enumerate(shapes):
            found = self._shape_limits(np.eye(self._fit.top.shapes.shape[1])[j], alpha)
            rows.append((group, name, *shape.shown(found)))
        if spread := self.model.design.spread:
            pairs = zip(spread.names, spread.basis[1:], strict=True)
            rows += [("spread", name, *self._spread_limits(row, alpha)) for name, row in pairs]
        return pd.DataFrame(rows, columns=["group", "term", "estimate", "lower", "upper"])

    def _shape_limits(self, contrast: Floats, alpha: float) -> Floats:
        """The estimate of a contrast of the last shapes, and limits that hold it."""
        last, nodes = slice(-len(contrast), None), self._nodes
        top = self._fit.top.shapes[0, last] @ contrast
        limits = quantiles(nodes.shapes[:, last] @ contrast, nodes.weights["new units"], alpha)
        return np.array([top, min(limits[0], top), max(limits[1], top)])

    _spread_limits = _shape_limits  # unless a model fits those slopes outside theta

    def _with_all_kept(self, fit: MixedFit) -> MixedFit:
        """The record with all that the rows would be needed for."""
        fit = replace(fit, nodes=self._nodes, noise=self._noise, scatter=self._scatter)
        return replace(fit, in_regression=self._in_regression, over_map=self._over_map)
