"""The quantities that a multilevel fit reports, as combinations of its coefficients and effects."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.multilevel.elimination import Combinations
from ebglm.core.multilevel.row_units import RowUnits
from ebglm.core.multilevel.terms import Effects, parents, totals
from ebglm.core.multilevel.units import Fresh, MixedUnits, Solution
from ebglm.design import Labels, RandomTerm
from ebglm.design.known import KnownCorrelation
from ebglm.design.structures import Markov
from ebglm.inference.multilevel.problem import Problem


@dataclass(frozen=True)
class Solved:
    """Fitted rows, or newly observed ones, under a fitted prior.

    ``ratio`` has, for each group of the design's "groups", how far its errors may exceed the
    working ones; None if the errors' variances are known. ``on_map`` is that of `Fresh`.
    """

    problem: Problem
    solution: Solution
    ratio: Floats | None
    on_map: Callable[[int], float]

    def units(
        self, exog: Floats, parts: dict[int, Effects], blends: Any = None, **options: Any
    ) -> MixedUnits:
        """From rows of the caller's design, and groups and working multipliers for some terms."""
        coordinates, system = self.problem.coordinates, self.solution.system
        targets = Combinations.of(system, exog @ coordinates.basis, parts, blends or {})
        prior = Fresh({term: part.exog for term, part in parts.items()}, on_map=self.on_map)
        offset = exog @ coordinates.origin
        return MixedUnits(self.solution, targets, offset, coordinates.unit, prior, **options)

    def rows(self, variance: Floats) -> RowUnits:
        """The rows' true effects, given their sampling variances."""
        design, coordinates = self.problem.design, self.problem.coordinates
        terms = {i: term.exog for i, term in enumerate(self.problem.terms)}
        return RowUnits(
            self.solution,
            Combinations.of_rows(self.solution.system),
            design.exog @ coordinates.origin,
            coordinates.unit,
            Fresh(terms, row=True, logs=self.solution.system.errors.logs, on_map=self.on_map),
            observed=design.endog,
            variance=variance,
        )

    def row_deviations(self) -> RowUnits:
        """Each row's true effect, less the regression and its groups' effects."""
        rows = self.rows(np.array(np.inf))
        return replace(rows, offset=0 * rows.offset, whole=False, target="new units")

    def holding(self, groups: Labels) -> dict[int, Ints]:
        """For each term whose groups hold these groups whole, which one holds each."""
        found = (parents(groups.codes, len(groups.levels), t.codes) for t in self.problem.terms)
        return {term: codes for term, codes in enumerate(found) if codes is not None}

    def series_holding(self, groups: Labels) -> list[int]:
        """The ``ar1`` terms in which each of these groups has several times of one series."""
        terms = enumerate(self.problem.design.random)
        return [i for i, t in terms if t.holds_in_series(groups) and i not in self.holding(groups)]

    def _ratios(self, groups: Labels) -> Floats | None:
        if self.ratio is None:
            return None
        owners = self.problem.design.labels["groups"].codes
        found = parents(groups.codes, len(groups.levels), owners)
        return None if found is None else self.ratio[found]

    def by_group(self, groups: Labels, fixed: Floats, random: dict[int, Floats]) -> MixedUnits:
        """In each group, one combination of the coefficients (p) and of some terms' effects (q)."""
        count, holding, parts = len(groups.levels), self.holding(groups), {}
        for term, multipliers in random.items():
            rows = np.tile(multipliers @ self.problem.coordinates.bases[term], (count, 1))
            parts[term] = replace(self.problem.terms[term], codes=holding[term], exog=rows)
        return self.units(np.tile(fixed, (count, 1)), parts, ratio=self._ratios(groups))

    def averaged(self, groups: Labels, weights: Floats, **options: Any) -> MixedUnits:
        """Each group's weighted mean over its rows, which leaves out finer and crossed effects.

        A series that holds the group is kept in, since a slow one cannot be told from a level.
        """
        count, terms, shares = len(groups.levels), self.problem.terms, _shares(groups, weights)

        def mean(values: Floats) -> Floats:
            return totals(groups.codes, count, values * shares[:, None])

        parts = {
            i: replace(terms[i], codes=codes, exog=mean(terms[i].exog))
            for i, codes in self.holding(groups).items()
        }
        levels, blends = {i: part.exog for i, part in parts.items()}, {}
        for i in self.series_holding(groups):
            parts[i] = Effects(np.arange(count), count, np.ones((count, 1)))
            entries = shares * terms[i].exog[:, 0], (groups.codes, terms[i].codes)
            blends[i] = sparse.csr_array(entries, (count, terms[i].count))
        square = self.solution.top.scale[0] * self.problem.coordinates.unit**2
        of_series = self.variance_of_sums(groups, shares, blends) / square
        prior = Fresh(levels, of_series, on_map=self.on_map)
        units = self.units(mean(self.problem.design.exog), parts, blends, **options)
        return replace(units, prior=prior)

    def group_means(self, groups: Labels, error: Floats) -> MixedUnits:
        """Those means, beside the observed ones. ``error`` has the rows' errors' variances."""
        design, others = self.problem.design, self.finer_or_crossed(groups)
        shares = _shares(groups, design.numbers.get("weights", np.ones(len(groups.codes))))
        observed = np.bincount(groups.codes, shares * design.endog)
        own = self.noise_of_means(groups, shares) + np.bincount(groups.codes, shares**2 * error)
        crossed = not all(self.problem.terms[i].lies_within(groups.codes) for i in others)
        options = {"ratio": self._ratios(groups), "variance": own, "crossed": crossed}
        return self.averaged(groups, shares, observed=observed, **options)

    def finer_or_crossed(self, groups: Labels) -> list[int]:
        """The terms that `averaged` leaves out."""
        kept = [*self.holding(groups), *self.series_holding(groups)]
        return [i for i in range(len(self.problem.terms)) if i not in kept]

    def noise_of_means(self, groups: Labels, weights: Floats) -> Floats:
        """What those terms add to the variance of each group's weighted mean."""
        shares = _shares(groups, weights)
        return self.variance_of_sums(groups, shares, self.finer_or_crossed(groups))

    def variance_of_sums(self, groups: Labels, weights: Floats, terms: Iterable[int]) -> Floats:
        """What some terms add to the variance of each group's weighted sum of rows."""
        top, total = self.solution.top, np.zeros(len(groups.levels))
        for i in terms:
            term = self.solution.system.terms_at(top.shapes[0])[i]
            for column in (term.exog @ top.roots[i][0]).T:
                own = replace(term, exog=(column * weights)[:, None])
                if term.field and term.lies_within(groups.codes):  # so one product serves them all
                    ones = np.ones((len(weights), 1))
                    total += np.bincount(groups.codes, own.covariance_times(np.eye(1), ones)[:, 0])
                    continue
                sums: sparse.csr_array = totals(groups.codes, len(total), own.matrix)
                spread = sums.T if term.correlation is None else term.correlation @ sums.T.toarray()
                total += np.ravel(sums.multiply(spread.T).sum(axis=1))
        return total * top.scale[0] * self.problem.coordinates.unit**2

    def reaching(self, random: tuple[RandomTerm, ...]) -> "Solved":
        """With the times and areas of some new rows among its groups, though they have no rows.

        That changes no likelihood, and their effects then have a posterior as the others do.
        """
        fitted, terms = self.problem.design, []
        for new, old in zip(random, fitted.random, strict=True):
            if isinstance(old.correlation, Markov):
                wanted = is_informed(new, old) & (new.groups.among(old.groups.levels) < 0)
                if wanted.any():
                    more = new.groups.take(np.flatnonzero(wanted)).levels
                    groups = replace(old.groups, levels=old.groups.levels.append(more))
                    old = replace(old, groups=groups)
            terms.append(old)
        if all(ours is theirs for ours, theirs in zip(terms, fitted.random, strict=True)):
            return self
        design = replace(fitted, random=tuple(terms))
        problem = Problem.of(design, coordinates=self.problem.coordinates)
        system = problem.checked(self.solution.system.with_terms(problem.terms))
        return replace(self, problem=problem, solution=self.solution.of(system))

    def at_rows(self, exog: Floats, random: tuple[RandomTerm, ...], **options: Any) -> MixedUnits:
        """The means of rows with their own labels. A group that the fit lacks has fresh effects."""
        parts, blends, fresh, solved = {}, {}, {}, self.reaching(random)
        shapes = self.solution.system.by_term(self.solution.top.shapes[0])
        for i, (new, old) in enumerate(zip(random, solved.problem.design.random, strict=True)):
            rows = new.exog @ self.problem.coordinates.bases[i]
            codes = known_groups(new, old)
            parts[i] = Effects(codes, len(old.groups.levels), rows)
            left = (codes < 0).astype(float)
            if isinstance(known := old.correlation, KnownCorrelation):
                used, codes = np.unique(codes, return_inverse=True)
                blends[i], explained = _kriging(known.at(shapes[i]), old.groups.levels, used)
                parts[i], left = Effects(codes, len(used), rows), 1 - explained[codes]
            fresh[i] = rows * np.sqrt(np.maximum(left, 0))[:, None]
        return solved.units(exog, parts, blends, fresh=Fresh(fresh, on_map=self.on_map), **options)


def _shares(groups: Labels, weights: Floats) -> Floats:
    """Each row's share of its group's weight; equal ones if the group has none."""
    weights = np.where(np.bincount(groups.codes, weights)[groups.codes] > 0, weights, 1)
    return weights / np.bincount(groups.codes, weights)[groups.codes]


def known_groups(new: RandomTerm, old: RandomTerm) -> Ints:
    """Each new row's place among the fitted groups, or in their correlation matrix; else -1."""
    known = old.correlation if isinstance(old.correlation, KnownCorrelation) else old.groups
    return new.groups.among(known.levels)


def is_informed(new: RandomTerm, old: RandomTerm) -> Bools:
    """For each new row, whether the fit says anything of its effects in a term."""
    if isinstance(old.correlation, Markov) and len(new.groups.levels):
        informed = old.correlation.informs(old.groups.levels, new.groups.levels)
        return np.append(informed, False)[new.groups.codes]
    return known_groups(new, old) >= 0


def _kriging(known: KnownCorrelation, groups: pd.Index, places: Ints) -> tuple[Floats, Floats]:
    """For groups of a correlation matrix, their regressions on the fitted ones, and their R^2."""
    fitted = known.places(groups)
    cross = known.matrix[np.ix_(places, fitted)] * (places >= 0)[:, None]
    own = known.matrix[np.ix_(fitted, fitted)]
    weights = linalg.cho_solve(linalg.cho_factor(own), cross.T).T
    return weights, np.sum(weights * cross, axis=1)
