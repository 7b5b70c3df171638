"""Interactions with empty cells, as nested factors have: the columns that can be estimated.

A combination of the coefficients is estimable if it lies in the span of the design's rows.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg

from ebglm.arrays import Bools, Floats, Ints
from ebglm.design.rank import independent_columns
from ebglm.storage import stored

ROUNDING = 1e-8  # of a row's largest entry, with the columns scaled alike


@stored("empty-cells")
@dataclass(frozen=True)
class EmptyCells:
    """Of the columns that a formula has in full, those ``kept``. The rest they determine.

    ``aliases`` (kept x others) gives the rest, with each column over its ``size``. For each nested
    factor, ``nests`` has the codes of its parents and then its own, in each cell that has rows.
    """

    kept: Bools
    aliases: Floats
    size: Floats
    nests: list[dict[str, Ints]]

    @classmethod
    def of(cls, exog: Floats, may_go: Bools, nests: list[dict[str, Ints]]) -> "EmptyCells":
        kept, size = independent_columns(exog) | ~may_go, np.abs(exog).max(axis=0)
        size[size == 0] = 1
        aliases = linalg.lstsq(exog[:, kept] / size[kept], exog[:, ~kept] / size[~kept])[0]
        return cls(kept, aliases, size, nests)

    def _beyond(self, rows: Floats) -> Floats:
        """How far rows of the full columns lie from the span of the design's."""
        scaled = rows / self.size
        beyond = scaled[:, ~self.kept] - scaled[:, self.kept] @ self.aliases
        return beyond * (np.abs(beyond) > ROUNDING * np.abs(scaled).max(axis=1, keepdims=True))

    def reduced(self, rows: Floats) -> Floats:
        """Rows in the columns that were kept; NaN if they cannot be estimated."""
        return np.where(self._beyond(rows).any(axis=1, keepdims=True), np.nan, rows[:, self.kept])

    def estimable_part(self, contrasts: Floats) -> Floats:
        """The combinations of some contrasts that can be estimated, in the kept columns."""
        return linalg.null_space(self._beyond(contrasts).T, ROUNDING).T @ contrasts[:, self.kept]

    def shares(self, text: str, codes: Mapping[str, Ints], shape: tuple[int, int]) -> Floats:
        """In each row, equal shares for the levels of a factor that occur with the given codes."""
        occurs = np.ones(shape, dtype=bool)
        for nest in (nest for nest in self.nests if text in nest):
            matches = np.ones((shape[0], len(nest[text])), dtype=bool)
            for other in nest.keys() & codes.keys():
                matches &= codes[other][:, None] == nest[other]
            occurs &= matches @ (nest[text][:, None] == np.arange(shape[1]))
        occurs |= ~occurs.any(axis=1, keepdims=True)  # no such cell, which `reduced` will find
        return occurs / occurs.sum(axis=1, keepdims=True)


def filled_cells(terms: Sequence[Sequence[str]], codes: Mapping[str, Ints]) -> dict[str, int]:
    """For each interaction of factors that has an empty cell, the number of its other cells."""
    found = {}
    for term in terms:
        if len(factors := [text for text in term if text in codes]) > 1:
            cells = _cells(factors, codes)
            if len(cells) < cells.nunique().astype(float).prod():
                found[":".join(term)] = len(cells)
    return found


def find_nests(
    terms: Sequence[Sequence[str]], codes: Mapping[str, Ints], sparse: Collection[str]
) -> list[dict[str, Ints]]:
    """A factor is nested in those that are in all of its terms, and in more: b in a for a / b."""
    uses = {text: {":".join(term) for term in terms if text in term} for text in codes}
    outer_first = sorted(uses, key=lambda text: -len(uses[text]))
    nests = []
    for text in outer_first:
        parents = [other for other in outer_first if uses[text] < uses[other]]
        if parents and uses[text] <= set(sparse):
            nests.append({f: own.to_numpy() for f, own in _cells([*parents, text], codes).items()})
    return nests


def _cells(factors: list[str], codes: Mapping[str, Ints]) -> pd.DataFrame:
    return pd.DataFrame({text: codes[text] for text in factors}).drop_duplicates()
