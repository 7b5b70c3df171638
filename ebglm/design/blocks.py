"""A covariance given as a list of its blocks, and the rows to which each belongs."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ebglm.design.labels import Labels
from ebglm.exceptions import warn

_REMEDY = (
    "Make each block a DataFrame with its rows' labels on both axes; or, if the blocks do follow "
    "the rows, join them with scipy.linalg.block_diag(*blocks)."
)


def blocks_in(given: object) -> Sequence[object]:
    """The blocks, if the covariance is a list of them."""
    if isinstance(given, list | tuple) and any(np.ndim(block) == 2 for block in given):
        return given
    return ()


def joined_labels(labels: list[pd.Index | None]) -> pd.Index | None:
    """The labels of the whole matrix, from those of each block."""
    known = [own for own in labels if own is not None]
    if known and len(known) < len(labels):
        raise ValueError(f"Only some blocks of covariance have labels. {_REMEDY}")
    return known[0].append(known[1:]) if known else None


def check_block_order(given: object, groupings: Iterable[Labels]) -> None:
    """Blocks without labels follow the rows. If there is one for each group, the rows must too."""
    blocks = blocks_in(given)
    if not blocks or isinstance(blocks[0], pd.DataFrame):
        return
    sizes = [len(np.atleast_2d(np.asarray(block))) for block in blocks]
    places = Labels(np.repeat(np.arange(len(sizes)), sizes), pd.RangeIndex(len(sizes)))
    alike = [g for g in groupings if len(g.levels) == len(sizes) and (g.codes >= 0).all()]
    if not alike:
        return
    groups = next(filter(places.determines, alike), alike[0])
    fault = (
        "The blocks of covariance have no labels, and the rows are not sorted by "
        f"{':'.join(map(str, groups.levels.names))!r}"
    )
    if not places.determines(groups):
        raise ValueError(f"{fault}, so a block would join rows of different groups. {_REMEDY}")
    if (np.diff(groups.codes) < 0).any() and np.array_equal(np.bincount(groups.codes), sizes):
        warn(f"{fault}. They are taken in the rows' order, which is not groupby's. {_REMEDY}")
