"""A multilevel fit beside those that leave a group out."""

from collections.abc import Callable

import numpy as np

from ebglm.arrays import Floats
from ebglm.core.deletions import WorkingModel, refit_each
from ebglm.core.multilevel.likelihood import MixedPoints
from ebglm.core.multilevel.terms import Coordinates, totals
from ebglm.design import Design, Labels
from ebglm.design.rank import check_rank
from ebglm.inference.influence import Influence, influence
from ebglm.inference.multilevel.fitting import Fitting
from ebglm.inference.multilevel.targets import Solved


def _first_variance(coordinates: Coordinates, top: MixedPoints) -> float:
    own = np.sum((coordinates.bases[0][0] @ top.roots[0][0]) ** 2) if top.roots else top.tau2[0]
    return float(own * top.scale[0] * coordinates.unit**2)


def as_units(solved: Solved, groups: Labels) -> WorkingModel:
    """Each group as one unit: the mean of its rows, weighted by their errors' precisions."""
    design, coordinates = solved.problem.design, solved.problem.coordinates
    top, errors = solved.solution.top, solved.solution.system.errors
    weights = 1 / (errors.diagonal + (own := top.added(solved.solution.system)))
    weights /= np.bincount(groups.codes, weights)[groups.codes]
    params, square = coordinates.params(top.params[0]), coordinates.unit**2 * top.scale[0]
    rows = np.column_stack([design.exog, design.endog - design.exog @ params])
    means = totals(groups.codes, len(groups.levels), rows * weights[:, None])
    total = square * errors.variance_of_sums(groups.codes, weights, own)
    total += solved.variance_of_sums(groups, weights, range(len(top.roots)))
    root = np.sqrt(square) * coordinates.basis @ top.root[0]
    tau2 = _first_variance(coordinates, top)
    return WorkingModel(means[:, :-1], means[:, -1], total, tau2, params, root)


def group_influence(
    whole: WorkingModel, design: Design, groups: Labels, refit: Callable[[Design], Fitting]
) -> Influence:
    """``groups`` are those of the ``design``'s rows, whose means may be all the solver has."""

    def without(group: int) -> tuple[float, Floats, Floats]:
        rest = design.take(np.flatnonzero(groups.codes != group))
        check_rank(rest.exog, rest.exog_names)
        for term in rest.random:
            check_rank(term.exog, term.exog_names)
        fitting = refit(rest)
        tau2 = _first_variance(fitting.problem.coordinates, fitting.top)
        return tau2, fitting.params, fitting.root

    return influence(whole, refit_each(whole, without), groups.levels, design.exog_names)
