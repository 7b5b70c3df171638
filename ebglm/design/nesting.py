"""Factors in a regression that is fitted to each group alone.

A group has few of the levels of a factor that is nested in the groups. Numbering the levels afresh
in each group spans the same space there, with as many columns as the largest group needs.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ebglm.arrays import Ints
from ebglm.design.factors import Values
from ebglm.design.labels import Labels, tidy_labels
from ebglm.design.terms import Factor, Parsed

MANY_LEVELS = 50


def renumber_within(
    parsed: Parsed, evaluated: dict[Factor, Values], groups: Labels, kept: Ints | slice, wanted: str
) -> dict[Factor, Values]:
    """New values for the factors whose coding cannot affect the coefficient that is wanted."""
    factors = [factor for factor, value in evaluated.items() if value.labels is not None]
    # Without an intercept, another factor's coefficients are measured at this one's baseline.
    if wanted.strip() == "Intercept" or (() not in parsed.terms and len(factors) > 1):
        return {}
    renumbered = {}
    for factor in factors:
        value = evaluated[factor]
        assert value.labels is not None
        is_main_effect = all(term == (factor,) for term in parsed.terms if factor in term)
        is_wanted = _head(wanted) == _head(factor[0])
        is_plain = value.declared.contrasts is None and value.declared.levels is None
        if is_main_effect and is_plain and not is_wanted and len(value.labels.levels) > MANY_LEVELS:
            labels = tidy_labels(value.labels.take(kept), sort=False)
            codes = np.full(len(value.missing), -1)
            codes[kept] = _numbers_within(labels, groups)
            renumbered[factor] = replace(
                value, labels=Labels(codes, pd.RangeIndex(codes.max() + 1))
            )
    return renumbered


def _head(text: str) -> str:
    return "".join(text.split()).partition("[")[0]


def _numbers_within(labels: Labels, groups: Labels) -> Ints:
    """For each row, the rank of its level among those of its group."""
    cells, cell = np.unique(groups.codes * len(labels.levels) + labels.codes, return_inverse=True)
    owners = cells // len(labels.levels)
    ranks = np.arange(len(cells)) - np.searchsorted(owners, owners)
    # A factor needs two levels, even if it is constant in every group.
    return (ranks if ranks.any() else np.arange(len(cells)) % 2)[cell]
