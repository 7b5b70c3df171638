"""From a design with random terms to the engine's arrays, and the checks of its structure."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.errors import Errors
from ebglm.core.multilevel.likelihood import FEWEST_NODES
from ebglm.core.multilevel.markov import Correlation
from ebglm.core.multilevel.means import Means
from ebglm.core.multilevel.system import System
from ebglm.core.multilevel.terms import (
    Coordinates,
    Effects,
    Structure,
    first_redundant,
    in_columns,
    parents,
)
from ebglm.design import Design, Labels, RandomTerm
from ebglm.design.structures import Markov
from ebglm.inference.nested import count_parameters
from ebglm.memory import check_memory

MOST_PARAMETERS = 56  # an unstructured covariance of ten effects, and tau2
MOST_DENSE = 5000  # effects outside the chain of nested terms
SQUARES_A_NODE = 10  # p x p matrices that the coefficients' covariance holds, at its peak


def effects_of(term: RandomTerm) -> Effects:
    levels, known = term.groups.levels, term.correlation
    plain = Effects(term.groups.codes, len(levels), term.exog, names=tuple(term.exog_names))
    if known is None:
        return plain
    if isinstance(known, Markov):
        field = known.field(levels)
        structure = Structure(list(known.shapes.values()), partial(Correlation, field), field)
        typical = structure.correlation(np.ones(1))  # at 0 it could not be told from the errors
        return replace(plain, correlation=typical, structure=structure)
    structure = Structure(list(known.shapes.values()), lambda at: known.at(at).between(levels))
    varying = structure if known.shapes else None
    return replace(plain, correlation=known.between(levels), structure=varying)


@dataclass(frozen=True)
class Problem:
    """A design in working coordinates: its columns [X y] (n x p + 1) and its random terms."""

    design: Design
    coordinates: Coordinates
    columns: Floats
    terms: list[Effects]

    @classmethod
    def of(
        cls, design: Design, unit: float | None = None, coordinates: Coordinates | None = None
    ) -> "Problem":
        """New rows take the ``coordinates`` of the fit. See `Coordinates.of` for ``unit``."""
        terms = [effects_of(term) for term in design.with_rows().random]
        coordinates = coordinates or Coordinates.of(design.endog, design.exog, terms, unit)
        columns = coordinates.columns(design.endog, design.exog)
        return cls(design, coordinates, columns, coordinates.effects(terms))

    def in_local_unit(self) -> "Problem":
        """With the unit at about an error's size, however far apart the groups' levels are."""
        variances = [term.local_variance(self.columns) for term in self.terms]
        return self.with_unit_variance(min([1.0, *(each for each in variances if each > 1e-12)]))

    def with_unit_variance(self, variance: float) -> "Problem":
        """In the unit in which a variance, now in working units, is 1."""
        columns, sd = self.columns.copy(order="K"), float(np.sqrt(variance))
        columns[:, -1] /= sd
        coordinates = replace(self.coordinates, unit=self.coordinates.unit * sd)
        return replace(self, coordinates=coordinates, columns=columns)

    def system(self, errors: Errors, means: Means | None = None) -> System:
        """The equations for errors in the response's own units, if they are not too large."""
        system = System(self.columns, self.terms, errors.scaled(self.coordinates.unit**-2), means)
        return self.checked(system)

    def checked(self, system: System) -> System:
        if system.width > MOST_DENSE:
            names = dict.fromkeys(self.design.random[term].written for term in system.border_terms)
            raise ValueError(
                f"{' and '.join(names)} make {system.width:,} effects that are correlated, or "
                f"crossed with a larger term or with covariance=. The limit is {MOST_DENSE:,}."
            )
        width = self.design.exog.shape[1]
        job = f"A multilevel model of {system.nobs:,} rows and {width:,} coefficients"
        peak = FEWEST_NODES * (system.work + SQUARES_A_NODE * width**2)
        check_memory(peak, job, "Use fewer terms or rows.")
        return system

    def absorbs_rows(self) -> RandomTerm | None:
        """Refuse terms that cannot be estimated. Returns any that holds the rows' own variance."""
        random, exog = self.design.random, self.columns[:, :-1]
        if count_parameters([1, *(term.size for term in self.terms)]) > MOST_PARAMETERS:
            widest = max(random, key=lambda term: len(term.exog_names))
            raise ValueError(
                f"The random terms have more than {MOST_PARAMETERS - 1} variances and covariances. "
                f"Give {widest.written!r} fewer effects, or make them uncorrelated with '||'."
            )
        if not random or (with_rows := first_redundant(exog, self.terms, rows=True)) is None:
            return None
        if (alone := first_redundant(exog, self.terms, rows=False)) is None:
            return random[with_rows]
        raise ValueError(
            f"The variances of {random[alone].written!r} cannot be estimated for "
            f"{random[alone].name!r}: the fixed terms or an earlier random term account for the "
            "same differences, or the groups do not show its effects apart. Drop one of the "
            "terms, or leave the correlations out with '||'."
        )

    def holds(self, clusters: Labels, blocks: Ints | None) -> bool:
        """Whether the clusters are independent of each other, given the errors' ``blocks``."""
        inner = [term.blocks for term in self.terms] + ([] if blocks is None else [blocks])
        return all(parents(own, own.max() + 1, clusters.codes) is not None for own in inner)

    @cached_property
    def coarsest(self) -> Labels | None:
        groupings = filter(None, (term.clusters for term in self.design.random))
        return min(groupings, key=lambda groups: len(groups.levels), default=None)

    def in_regression(self) -> list[Floats]:
        """For each term, the coefficients (p x q) that give its columns, or NaN if none do."""
        design, found = self.design, []
        for term in design.random:
            mixed = in_columns(design.exog, term.exog, self.coordinates.basis)
            for j, name in enumerate(term.exog_names):
                if name in design.exog_names:
                    mixed[:, j] = np.array(design.exog_names) == name
            found.append(mixed)
        return found
