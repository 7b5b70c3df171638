"""The stored form of results: plain values under a format version.

A saved file is a pickle of one call, ``restore(version, value)``. The value is made of numbers,
text, containers and NumPy arrays. It names no class or module of ours: a record appears under the
tag that it was given with `stored`, so classes can move and be renamed. Tags and field names are
the format. To change one, raise `FORMAT_VERSION` and add a step to `MIGRATIONS`.
"""

import dataclasses
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import pandas as pd

FORMAT_VERSION = 1

# MIGRATIONS[n] turns a plain value of format n into one of format n + 1.
MIGRATIONS: dict[int, Callable[[Any], Any]] = {}

CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}
_Class = TypeVar("_Class", bound=type)


def stored(tag: str) -> Callable[[_Class], _Class]:
    """Register a class under the tag that stands for it in saved files.

    A dataclass is stored by its fields. Any other class defines ``_to_record()``, which returns a
    dict, and the class method ``_from_record(**that_dict)``.
    """

    def register(cls: _Class) -> _Class:
        CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def flatten(value: Any) -> Any:
    """Replace records and pandas indexes by tagged dicts, at any depth."""
    if type(value) in _TAGS:
        if hasattr(value, "_to_record"):
            fields = value._to_record()
        else:
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        return {"@": _TAGS[type(value)], **flatten(fields)}
    if isinstance(value, pd.Index):
        return {"@": "index", **_flatten_index(value)}
    if isinstance(value, dict):
        return {key: flatten(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(flatten(item) for item in value)
    if type(value).__module__.startswith("ebglm."):
        raise TypeError(f"{type(value).__name__} has no stored form.")
    return value


def _flatten_index(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.MultiIndex):
        return {"levels": [flatten(index.get_level_values(i)) for i in range(index.nlevels)]}
    if isinstance(index, pd.CategoricalIndex):
        categories = flatten(index.categories)
        return {"data": index.codes, "name": index.name, "categories": categories,
                "ordered": index.ordered}  # fmt: skip
    if isinstance(index, pd.RangeIndex):
        return {"data": range(index.start, index.stop, index.step), "name": index.name}
    text = isinstance(index.dtype, pd.StringDtype) and index.dtype != "string"
    return {"data": index.to_numpy(), "name": index.name,
            "dtype": None if text else str(index.dtype)}  # fmt: skip


def _rebuild_index(**fields: Any) -> pd.Index:
    if "levels" in fields:
        return pd.MultiIndex.from_arrays(fields["levels"])
    if "categories" in fields:
        values = pd.Categorical.from_codes(fields["data"], fields["categories"], fields["ordered"])
        return pd.CategoricalIndex(values, name=fields["name"])
    return pd.Index(**fields, tupleize_cols=False)


def _rebuild(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_rebuild(item) for item in value)
    if not isinstance(value, dict):
        return value
    fields = {key: _rebuild(item) for key, item in value.items()}
    tag = fields.pop("@", None)
    if tag is None:
        return fields
    if tag == "index":
        return _rebuild_index(**fields)
    return getattr(CLASSES[tag], "_from_record", CLASSES[tag])(**fields)


def restore(version: int, value: Any) -> Any:
    """Rebuild what `flatten` made. Saved files call this by name, so it never moves."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This file has format {version} and this ebglm reads up to {FORMAT_VERSION}. "
            "Upgrade ebglm."
        )
    for step in range(version, FORMAT_VERSION):
        value = MIGRATIONS[step](value)
    return _rebuild(value)


class Saveable:
    """``save``, ``load`` and pickling for a class registered with `stored`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (FORMAT_VERSION, flatten(self))

    def save(self, fname: str | Path | IO[bytes]) -> None:
        """Write the results to a path or an open binary file, for this and later releases."""
        content = pickle.dumps(self, protocol=4)  # first, so that a failure spoils no file
        if isinstance(fname, str | Path):
            Path(fname).write_bytes(content)
        else:
            fname.write(content)

    @classmethod
    def load(cls, fname: str | Path | IO[bytes]) -> Self:
        """Read saved results. The file is a pickle and can run code: open only files you trust."""
        content = Path(fname).read_bytes() if isinstance(fname, str | Path) else fname.read()
        return pickle.loads(content)
