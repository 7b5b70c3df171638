"""The groups when none are named: rows with the same covariates, labelled by those covariates."""

import numpy as np
import pandas as pd

from ebglm.arrays import Ints
from ebglm.design import Design, Labels


def same_covariates(design: Design) -> Labels:
    """Group the rows of a design that are equal."""
    codes, count = np.zeros(len(design.endog), dtype=np.intp), 1
    sample = np.zeros(1, dtype=np.intp)
    for values in design.exog.T:
        if count < len(codes) and (values != values[sample][codes]).any():
            own, levels = pd.factorize(values + 0.0)
            codes, cells = pd.factorize(codes * len(levels) + own)
            count, sample = len(cells), np.empty(len(cells), dtype=np.intp)
            sample[codes] = np.arange(len(codes))
    index = _labels(design, codes, sample)
    if index is None:
        order = np.lexsort(design.exog[sample].T[::-1])
        index = pd.RangeIndex(count, name="group")
    else:
        index, order = index.sort_values(return_indexer=True)
    return Labels(np.argsort(order)[codes], index)


def _labels(design: Design, codes: Ints, sample: Ints) -> pd.Index | None:
    """The variables of the formula at each group, if they tell the groups apart and no more."""
    if design.coding is None or design.frame is None or not design.frame.columns.is_unique:
        return None
    named = {name for names in design.coding.variables.values() for name in names}
    used = [name for name in design.frame.columns if name in named]
    frame = design.frame[used].iloc[design.rows]
    if len(sample) < len(codes):
        for _, values in frame.items():
            own = pd.factorize(values)[0]
            if own.min() < 0 or (own != own[sample][codes]).any():
                return None
    if not used:
        return None
    cells = frame.iloc[sample]
    index = pd.MultiIndex.from_frame(cells) if len(used) > 1 else pd.Index(cells[used[0]])
    return index if index.is_unique else None
