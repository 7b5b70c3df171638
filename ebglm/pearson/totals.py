"""Counts in several rows a unit, as totals that carry no more information than they really do."""

import numpy as np

from ebglm.core.exact.dispersion import Dispersion, find_dispersion
from ebglm.core.exact.panels import GroupedCounts
from ebglm.design import Design, Labels
from ebglm.glm.checks import read_dispersion
from ebglm.glm.families import read_family
from ebglm.pearson.families import Family, Observations


def unit_labels(design: Design) -> Labels | None:
    """The unit of each row, unless each is its own."""
    return design.random[0].groups if design.random else design.labels.get("groups")


def _counts(design: Design, family: Family) -> GroupedCounts:
    rows, groups = family.read(design), unit_labels(design)
    codes = np.arange(len(rows.w)) if groups is None else groups.codes
    offset = np.zeros(len(codes))
    return GroupedCounts(
        read_family(family.name), rows.shown, rows.w, offset, codes, codes.max() + 1
    )


def choose_dispersion(design: Design, family: Family, asked: bool | float | str) -> Dispersion:
    """The ratio that was given, or what `EBGLM` finds in the rows of each unit."""
    if ratio := read_dispersion(asked):
        if not family.kernel.discrete:
            raise ValueError(f"dispersion= is for counts, not family={family.name!r}.")
        return Dispersion.given(ratio, _counts(design, family))
    if unit_labels(design) is None and asked is True:
        raise ValueError("dispersion=True needs several rows a unit. Give groups=, or a number.")
    if unit_labels(design) is None or asked is False:
        return Dispersion()
    constant = np.ones((len(design.endog), 1))
    return find_dispersion(_counts(design, family), constant, constant, asked is True)


def read_units(
    design: Design, family: Family, dispersion: Dispersion, pooled: bool = False
) -> Observations:
    """Each unit's rate, with its size divided by the ratio of its variance to the family's.

    That ratio is at the unit's own rate. For a table of frequencies it is at the ``pooled`` one,
    since the expected frequencies take the sizes to be unrelated to the rates.
    """
    if unit_labels(design) is None and not dispersion.parameters:
        return family.read(design)
    counts = _counts(design, family)
    size = counts.total(counts.size)
    rate = counts.total(counts.events) / size
    variance = counts.family.variance(
        np.full_like(rate, rate @ size / size.sum()) if pooled else rate
    )
    others = counts.size - 1 / counts.family.most  # one trial cannot vary more than it does
    by_row = dispersion.scale + dispersion.excess * others * variance[counts.codes]
    ratio = counts.total(counts.size * np.where(others > 0, by_row, 1)) / size
    shown = np.round(rate * size / ratio)
    # The Jacobian is that of Nelder and Pregibon's extended quasi-likelihood.
    return Observations(rate, size / ratio, shown, log_jacobian=-np.log(ratio) * (variance > 0))
