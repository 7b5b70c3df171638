"""Labels as users hold them, coded as the levels of a factor or a grouping."""

import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Ints
from ebglm.design.columns import column, name_rows, named_column
from ebglm.storage import stored

# The soft hyphen, spaces of no width, marks of direction and the byte order mark.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


@stored("labels")
@dataclass(frozen=True)
class Labels:
    """A grouping: row i belongs to ``levels[codes[i]]``, and code -1 is a missing label."""

    codes: Ints
    levels: pd.Index

    def take(self, rows: Ints | slice) -> "Labels":
        """The grouping of some rows, without the levels that none of them has."""
        codes = self.codes[rows]
        used = np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if used.all():
            return Labels(codes, self.levels)
        return Labels(np.append(np.cumsum(used) - 1, -1)[codes], self.levels[used])

    def among(self, known: pd.Index) -> Ints:
        """The position of each row's label among known levels; -1 if it is new or missing."""
        if not (len(self.levels) and len(known)):
            return np.full(len(self.codes), -1)
        found = known.get_indexer(self.levels)
        for depth in range(known.nlevels) if (found < 0).any() else ():
            old, new = (levels.unique(level=depth) for levels in (known, self.levels))
            _refuse_lookalikes(old.append(new[~new.isin(old)]).rename(old.name))
        return np.append(found, -1)[self.codes]

    def determines(self, other: "Labels") -> bool:
        """Whether each of these groups lies within one of the other's."""
        parents = np.empty(len(self.levels), dtype=np.intp)
        parents[self.codes] = other.codes
        return np.array_equal(parents[self.codes], other.codes)


def _as_seen(levels: pd.Index) -> pd.Index:
    """Labels as text, without what a reader cannot see, such as how an accent is encoded."""
    texts = [str(level) for level in levels.tolist()]
    if not "".join(texts).isascii():
        texts = [unicodedata.normalize("NFC", _INVISIBLE.sub("", text)) for text in texts]
    return pd.Index([" ".join(text.split()) for text in texts], dtype=object)


def _is_text(levels: pd.Index) -> bool:
    return levels.dtype.kind in "OU" and len(levels) > 0


def code_labels(values: pd.Series | np.ndarray, name: Hashable) -> Labels:
    """Code labels quickly, in a categorical's order or as they come. A blank one is missing."""
    series = values if isinstance(values, pd.Series) else pd.Series(values)
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, levels = series.cat.codes.to_numpy(), series.cat.categories
    else:
        codes, levels = pd.factorize(series)
    codes = codes.astype(np.intp)
    if _is_text(levels):
        blank = np.array([not str(level).strip() for level in levels.tolist()])
        if blank.any():
            codes[np.append(blank, True)[codes]] = -1
    return Labels(codes, levels.rename(name))


def _refuse_lookalikes(levels: pd.Index) -> None:
    if _is_text(levels):
        seen = _as_seen(levels)
        if (alike := seen.duplicated(keep=False) & (seen != "")).any():
            pairs = zip(levels[alike].tolist(), seen[alike].tolist(), strict=True)
            changes = [(level, text) for level, text in pairs if level != text]
            raise ValueError(
                f"{levels.name!r} has labels that differ only in padding, spacing or type, or in "
                f"Unicode spelling. Make them alike, as with .replace({dict(changes[:10])!a}), "
                '.str.strip() or .str.normalize("NFC").'
            )
    elif levels.dtype.kind == "f":
        values = np.sort(levels.to_numpy(float))
        values = values[np.isfinite(values)]
        close = np.diff(values) < 1e-14 * np.abs(values[1:])
        exact = (values % 1 == 0) & (np.abs(values) < 2**53)
        if (close := np.flatnonzero(close & ~(exact[1:] & exact[:-1]))).size:
            raise ValueError(
                f"{levels.name!r} has labels that differ only by rounding, such as "
                f"{values[close[0] : close[0] + 2].tolist()}. Round them; or, if they are long "
                "identifiers, read them as text."
            )


def tidy_labels(labels: Labels, sort: bool) -> Labels:
    """Sort the levels if asked to, and refuse those that only look different."""
    levels = labels.levels
    _refuse_lookalikes(levels)
    if not sort:
        return labels
    places, ordered = pd.factorize(levels, sort=True)
    return Labels(np.append(places, -1)[labels.codes], ordered.rename(levels.name))


def recode(labels: Labels, levels: pd.Index, text: str, index: pd.Index) -> Ints:
    """The position of each row's label among given levels; any other label is refused."""
    position = {level: i for i, level in enumerate(levels.tolist())}
    found = [position.get(level, -2) for level in labels.levels.tolist()]
    codes = np.array([*found, -1])[labels.codes]
    if (unseen := codes == -2).any():
        level = labels.levels[labels.codes[unseen][:1]].tolist()[0]
        _refuse_lookalikes(pd.Index([*position, level], name=text, tupleize_cols=False))
        raise ValueError(
            f"{text!r} has the unseen level {level!r} in {name_rows(index, unseen)}. The model "
            f"knows {levels[:10].tolist()}{' and more' * (len(levels) > 10)}."
        )
    return codes


def to_labels(values: pd.Series, name: Hashable) -> Labels:
    """Code labels in sorted order, or in a categorical's own. A blank label is a missing one."""
    return tidy_labels(code_labels(values, name), not isinstance(values.dtype, pd.CategoricalDtype))


def listed_columns(frame: pd.DataFrame, spec: object) -> list[Any]:
    """The columns that a keyword gives: itself, unless it is a list of them and not of values."""
    names = [*frame.columns, *frame.index.names]
    if not (isinstance(spec, list) and 0 < len(spec) <= len(names)):
        return [spec]
    are_names = all(isinstance(part, str) and part in names for part in spec)
    return spec if are_names or len(spec) != len(frame) else [spec]


def grouping(frame: pd.DataFrame, spec: object, keyword: str) -> Labels:
    """The groups that a keyword defines: a column, or the combinations of a list of columns."""
    parts = []
    for part in listed_columns(frame, spec):
        values = named_column(frame, part) if np.isscalar(part) else column(frame, part, keyword)
        parts.append(to_labels(values, values.name))
    return combined(parts)


def combined(parts: list[Labels]) -> Labels:
    """The groups that are combinations of several groupings' levels."""
    if len(parts) == 1:
        return parts[0]
    rows = np.flatnonzero(np.all([part.codes >= 0 for part in parts], axis=0))
    shape = [len(part.levels) for part in parts]
    flat = np.ravel_multi_index([part.codes[rows] for part in parts], shape)
    codes = np.full(len(parts[0].codes), -1)
    codes[rows], cells = pd.factorize(flat, sort=True)
    picks = np.unravel_index(cells, shape)
    levels = [part.levels[pick] for part, pick in zip(parts, picks, strict=True)]
    return Labels(codes, pd.MultiIndex.from_arrays(levels))
