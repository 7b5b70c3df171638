"""The variance model's data as a linear mixed model, however its levels and rows were given.

With one level for each group and no other random term, the solver needs only the groups' means.
The rows' deviations from those add the same to the likelihood whatever the levels' variance.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ebglm.arrays import Floats, Ints
from ebglm.core.multilevel.terms import Coordinates, Effects
from ebglm.core.variances.prior import Spread
from ebglm.design import Design, Labels, RandomTerm
from ebglm.inference.multilevel.problem import Problem
from ebglm.variance.data import GroupedData, group_name
from ebglm.variance.groups import Groups


def terms_of(design: Design) -> tuple[RandomTerm, ...]:
    """The formula's random terms, or else a level for each of the groups."""
    if design.random:
        return design.random
    name = group_name(design)
    groups = design.labels.get("groups") or Labels(np.empty(0, np.intp), design.index)
    ones = np.ones((len(groups.codes), 1))
    return (RandomTerm(name, groups, ones, ["Intercept"], f"(1 | {name})"),)


def has_one_level(design: Design) -> bool:
    """Whether the only random effect is an independent level for each variance's group."""
    term, *others = terms_of(design)
    if others or design.spread or term.correlation or term.exog_names != ["Intercept"]:
        return False
    return np.array_equal(term.groups.codes, design.labels["groups"].codes)


def linearised(exog: Floats, link: Any, params: Floats) -> tuple[Floats, Floats]:
    """The design of the linear model that touches the mean at ``params``, and what it lacks."""
    linear = exog @ params
    slope = link.inverse_deriv(linear)
    return exog * slope[:, None], link.inverse(linear) - slope * linear


def tangent_design(design: Design, link: Any, params: Any) -> Design:
    """That linear model's rows; without a link, the design's own."""
    if link is None:
        return design
    exog, shift = linearised(design.exog, link, params)
    return replace(design, endog=design.endog - shift, exog=exog)


@dataclass(frozen=True)
class MeansProblem(Problem):
    """The groups' means, and the rows' working deviations ``within`` (R x p + 1) their ``owners``.

    ``constant`` has the coefficients that give 1 in every row.
    """

    nobs: Floats
    within: Floats
    owners: Ints
    constant: Floats

    @classmethod
    def of_groups(
        cls, data: GroupedData, groups: Groups, coordinates: Coordinates, start: Any = None
    ) -> "MeansProblem":
        """Under a link, the ``groups`` are those of a step from the coefficients ``start``."""
        (term,), count = terms_of(data.design), len(groups.lengths)
        each, ones = Labels(np.arange(count), term.groups.levels), np.ones((count, 1))
        start = np.zeros(len(groups.columns)) if start is None else start
        design = replace(
            data.design,
            endog=groups.means[-1] + groups.mean_exog @ start,
            exog=groups.mean_exog,
            index=each.levels,
            numbers={},
            labels={"groups": each},
            random=(replace(term, groups=each, exog=ones),),
        )
        varying = groups.columns[len(groups.columns) - groups.varying :]
        turn = np.zeros((len(varying) + 1, len(start) + 1))
        turn[:-1, :-1] = coordinates.basis[varying]
        turn[:, -1] = np.append(start[varying] - coordinates.origin[varying], 1) / coordinates.unit
        return cls(
            design,
            coordinates,
            coordinates.columns(design.endog, design.exog),
            coordinates.effects([Effects(each.codes, count, ones)]),
            groups.replicates.nobs,
            groups.deviations.T @ turn,
            each.codes.repeat(groups.lengths),
            data.design.constant,
        )

    def spread_about(self, params: Floats) -> Spread:
        """The groups' spread about some working coefficients, in the response's units."""
        resid = self.coordinates.unit * self.within @ np.append(-params, 1)
        squares = np.bincount(self.owners, resid**2).astype(float)
        return Spread(squares, self.nobs - 1, squares)

    def in_regression(self) -> list[Floats]:
        return [np.where(self.constant.any(), self.constant, np.nan)[:, None]]
