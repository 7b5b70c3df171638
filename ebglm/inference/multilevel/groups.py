"""The tables of a multilevel fit's groups and variances."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from ebglm.arrays import Floats
from ebglm.core.multilevel.likelihood import MixedLikelihood, MixedPoints
from ebglm.core.multilevel.summaries import variance_limits
from ebglm.core.multilevel.units import MixedUnits, Solution
from ebglm.design import Design, Labels
from ebglm.exceptions import check_alpha, check_choice
from ebglm.inference.covariance import critical_value
from ebglm.inference.league import LeagueResults
from ebglm.inference.multilevel.fitting import MixedFit
from ebglm.inference.multilevel.problem import Problem
from ebglm.inference.multilevel.targets import Solved
from ebglm.inference.own_coefficients import LIMITS, coefficient_table
from ebglm.inference.posterior import Posterior
from ebglm.inference.shrinkage import ShrinkageResults
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform, require_meaning_for_differences

ROWS = "tau2"  # the name of the rows' own level


class GroupResults(LeagueResults, ShrinkageResults):
    """A subclass says what the rows' errors are, in `_likelihood_of` and `_ratio_of`."""

    _fit: MixedFit
    params: Floats
    bse: Floats
    df: Floats

    def _likelihood_of(self, problem: Problem) -> MixedLikelihood:
        """The likelihood of the fitted rows, or of newly observed ones."""
        raise NotImplementedError

    def _ratio_of(self, problem: Problem) -> Floats | None:
        """See `Solved`."""
        return None

    @cached_property
    def _problem(self) -> Problem:
        return Problem.of(self._design, coordinates=self._fit.coordinates)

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
    def _in_regression(self) -> list[Floats]:
        return self._problem.in_regression() if self._has_rows else self._fit.in_regression or []

    def _solve(self, problem: Problem, likelihood: MixedLikelihood) -> Solved:
        solution = Solution(likelihood.system, self._fit.top, lambda: self._nodes)
        return Solved(problem, solution, self._ratio_of(problem))

    @cached_property
    def _whole(self) -> Solved:
        return self._solve(self._problem, self._likelihood)

    def _solved(self, new: Design | None) -> Solved:
        if new is None:
            return self._whole
        problem = Problem.of(new, coordinates=self._fit.coordinates)
        return self._solve(problem, self._likelihood_of(problem))

    def _read(self, data: Any, covariance: Any = None) -> Design | None:
        if covariance is None:
            return super()._read(data)
        if data is None or self.model.design.covariance is None:
            raise ValueError("covariance= goes with data=, for a model that was given one.")
        return self.model._observe(data, covariance)

    @property
    def _levels(self) -> list[str]:
        """The groupings, and then the rows' own level if the model has one."""
        names = list(dict.fromkeys(term.name for term in self.model.design.random))
        return names + [ROWS] * self._has_row_level

    @property
    def _has_row_level(self) -> bool:
        return False

    def _level(self, group: str | None) -> str:
        check_choice("group", group, (None, *self._levels))
        return group or self._levels[0]

    def _grouping(self, group: str, design: Design) -> Labels:
        if group == ROWS:
            return Labels(np.arange(len(design.index)), design.index)
        return next(term.groups for term in design.random if term.name == group)

    def _effects(self, group: str) -> dict[str, dict[int, Floats]]:
        """For each of a grouping's effects, its term and the unit vector that picks it."""
        return {
            name: {i: np.eye(len(term.exog_names))[j]}
            for i, term in enumerate(self.model.design.random)
            for j, name in enumerate(term.exog_names)
            if term.name == group
        } or {"Intercept": {}}

    def _deviation_units(self, solved: Solved, group: str, term: str) -> MixedUnits:
        effects = self._effects(group)
        check_choice("term", term, effects)
        groups = self._grouping(group, solved.problem.design)
        units = solved.by_group(groups, np.zeros(len(self.params)), effects[term])
        return replace(units, target="deviations")

    def _coefficient_units(self, solved: Solved, group: str) -> dict[str, MixedUnits | None]:
        """By name, the groups' own coefficients; None for one that is the same in all."""
        groups, names = self._grouping(group, solved.problem.design), self.model.exog_names
        random: dict[str, dict[int, Floats]] = {name: {} for name in names}
        for i in solved.holding(groups):
            mixed, own = self._in_regression[i], self.model.design.random[i].exog_names
            for name, row in zip(names, np.nan_to_num(mixed), strict=True):
                random[name] |= {i: row} if row.any() else {}
            for j in np.flatnonzero(np.isnan(mixed[0])):
                random.setdefault(own[j], {})[i] = np.eye(len(own))[j]
        return {
            name: solved.by_group(groups, 1.0 * (np.array(names) == name), parts) if parts else None
            for name, parts in random.items()
        }

    def deviations(
        self,
        group: str | None = None,
        term: str = "Intercept",
        *,
        alpha: float = 0.05,
        interval: str = "corrected",
        transform: Transform = None,
        data: Any = None,
        covariance: Any = None,
    ) -> pd.DataFrame:
        """Each group's shrunken departure from the level above it: lme4's ``ranef``, with limits.

        Parameters
        ----------
        group, term : str, optional
            The random effect, as `variance_components` names it. The default grouping is the
            first in the formula, and "tau2" is the rows' own level.
        alpha : float
            One minus the level.
        interval : {"corrected", "blup", "plugin"}
            Allow for having estimated the variances and the coefficients; only the coefficients,
            as metafor does; or neither, as lme4's conditional variances do.
        transform : callable, optional
            ``np.exp`` gives ratios.
        data, covariance
            Newly observed rows, as for `shrunken`.

        Returns
        -------
        DataFrame
            By group: ``estimate``, ``std_err``, ``lower`` and ``upper``.
        """
        require_meaning_for_differences(transform)
        new, group = self._read(data, covariance), self._level(group)
        values = _limits(self._deviation_units(self._solved(new), group, term), alpha, interval)
        if group == ROWS:
            return self._unit_table(LIMITS, values, new, transform)
        return make_table((LIMITS, values), self._index(group, new), transform, ["std_err"])

    def _joint(self, group: str | None, term: str) -> MixedUnits:
        return self._deviation_units(self._whole, self._level(group), term)

    def _index(self, group: str, new: Design | None) -> pd.Index:
        return self._grouping(group, new or self._design).levels

    def shrunken_coefficients(
        self,
        group: str | None = None,
        *,
        alpha: float = 0.05,
        interval: str = "corrected",
        transform: Transform = None,
        data: Any = None,
        covariance: Any = None,
    ) -> pd.DataFrame:
        """Each group's own coefficients, indexed by (label, term): lme4's ``coef``, with limits.

        They hold the effects of the group and of every level that it is nested in. A coefficient
        that does not vary is repeated. The options are those of `deviations`.
        """
        check_alpha(alpha)
        new, group = self._read(data, covariance), self._level(group)
        half = critical_value(alpha, self.df) * self.bse
        common = np.array([self.params, self.bse, self.params - half, self.params + half])
        found = self._coefficient_units(self._solved(new), group)
        columns = {
            name: common[:, j, None] if units is None else _limits(units, alpha, interval)
            for j, (name, units) in enumerate(found.items())
        }
        return coefficient_table(columns, self._index(group, new), transform)

    def posterior(
        self,
        group: str | None = None,
        term: str = "Intercept",
        *,
        data: Any = None,
        covariance: Any = None,
    ) -> Posterior:
        """The joint posterior of true values, for probabilities, draws, ranks and differences.

        By default they are those of `shrunken`. Given a ``group``, they are its groups' own
        coefficients of ``term``, as in `shrunken_coefficients`.
        """
        new = self._read(data, covariance)
        if group is None and term == "Intercept":
            return Posterior(self._units(new), self._unit_index(new or self._design).copy())
        found = self._coefficient_units(self._solved(new), group := self._level(group))
        varying = {name: units for name, units in found.items() if units is not None}
        check_choice("term", term, varying)
        return Posterior(varying[term], self._index(group, new).copy())

    def _roots(self, points: MixedPoints) -> list[Floats]:
        """Each term's root (T x q x q) in the caller's units, but for the scale."""
        coordinates = self._fit.coordinates
        pairs = zip(coordinates.bases, points.roots, strict=True)
        return [coordinates.unit * basis @ root for basis, root in pairs]

    def random_covariance(self, group: str | None = None) -> pd.DataFrame:
        """The estimated covariance matrix of a grouping's effects: lme4's ``VarCorr``."""
        group, top = self._level(group), self._fit.top
        terms = zip(self.model.design.random, self._roots(top), strict=True)
        own = [root[0] @ root[0].T for term, root in terms if term.name == group]
        matrix = linalg.block_diag(*own or [top.tau2 * self._fit.coordinates.unit**2])
        names = pd.Index(list(self._effects(group)), name="term")
        return pd.DataFrame(top.scale[0] * matrix, names, names.copy())

    def variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each random variance, with its ``group``, ``term`` and limits.

        The limits allow for the error in all the other parameters. `random_covariance` has the
        covariances.
        """
        check_alpha(alpha)
        fit, nodes, rows = self._fit, self._nodes, []
        square, scale = fit.coordinates.unit**2, fit.top.scale[0]

        def add(group: str, name: str, estimate: float, values: Floats, noise: float) -> None:
            limits = variance_limits(estimate, values, scale * noise, nodes, fit.scale_df, alpha)
            rows.append((group, name, estimate, *limits))

        roots = zip(self._roots(fit.top), self._roots(nodes), strict=True)
        for i, (term, (top, each)) in enumerate(zip(self.model.design.random, roots, strict=True)):
            for j, (name, row) in enumerate(
                zip(term.exog_names, fit.coordinates.bases[i], strict=True)
            ):
                estimate, noise = scale * top[0, j] @ top[0, j], square * row @ self._noise[i] @ row
                add(term.name, name, estimate, np.sum(each[:, j] ** 2, axis=1), noise)
        if fit.tau2 is None:
            estimate, noise = square * fit.top.tau2[0], square * self._noise[-1].item()
            add(ROWS, "Intercept", estimate, square * nodes.tau2, noise)
        elif self._has_row_level:
            rows.append((ROWS, "Intercept", fit.tau2, fit.tau2, fit.tau2))
        return pd.DataFrame(rows, columns=["group", "term", "variance", "lower", "upper"])

    def _with_all_kept(self, fit: MixedFit) -> MixedFit:
        """The record with all that the rows would be needed for."""
        return replace(fit, nodes=self._nodes, noise=self._noise, in_regression=self._in_regression)


def _limits(units: MixedUnits, alpha: float, interval: str) -> Floats:
    check_alpha(alpha)
    check_choice("interval", interval, units.intervals)
    return units.table(alpha, interval)[-len(LIMITS) :]
