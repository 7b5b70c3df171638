"""What the measures made of counts share: empty cells, and the bias of a log."""

import numpy as np

from ebglm.arrays import Bools, Floats
from ebglm.core import constants
from ebglm.design import name_rows
from ebglm.design.checks import fractional
from ebglm.effects.studies import Studies
from ebglm.exceptions import warn


def check_events(studies: Studies, *keywords: str) -> None:
    """Refuse proportions in place of counts. Split arms and continuity corrections leave halves."""
    if not any((studies.values[keyword] > 1).any() for keyword in keywords):
        for keyword in keywords:
            shares = fractional(2 * studies.values[keyword])
            studies.refuse(keyword, shares, "is a proportion", "Give the numbers of events.")


def add_half_if_empty(cells: Floats) -> Floats:
    """The cells (m x k), with 1/2 added to all of a study's if one of them is 0."""
    return cells + 0.5 * (cells == 0).any(axis=0)


def warn_if_sparse(studies: Studies, cells: Floats, absent: Bools, model: str) -> None:
    """With many empty cells the estimates are not near normal, whatever their standard errors."""
    complete = ~(studies.gaps | absent)
    empty = complete & (cells == 0).any(axis=0)
    if np.count_nonzero(empty) > max(1, constants.SPARSE_SHARE * np.count_nonzero(complete)):
        warn(
            f"The counts are sparse, with an empty cell in {name_rows(studies.index, empty)}, so a "
            "second stage on these estimates may be biased. Fit the counts themselves with "
            f"{model}, which is exact."
        )


def log_share(expected: Floats) -> Floats:
    """The share of its own variance that cancels the bias of the log of a count.

    It is 1/2 for large counts, and less where the 1/2 added to an empty cell offsets the bias.
    """
    return expected / (expected + constants.FEW_EVENTS) / 2
