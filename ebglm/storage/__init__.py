"""The stored form of results: plain values under a format version.

A saved file is a pickle of one call, ``restore(version, value)``. The value is made of numbers,
text, containers and NumPy arrays. It names no class or module of ours, of pandas or of statsmodels:
a record appears under the tag that it was given with `stored`, so classes can move and be renamed.
Tags and field names are the format. To change one, raise `FORMAT_VERSION` and write a migration.
"""

import dataclasses
import datetime
import io
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import numpy as np

from ebglm.storage import foreign
from ebglm.storage.files import replace_file

FORMAT_VERSION = 5

File = str | os.PathLike[str] | IO[bytes]
CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}
_Class = TypeVar("_Class", bound=type)
_SINGLE = (type(None), bool, int, float, str, bytes, datetime.date)


def stored(tag: str) -> Callable[[_Class], _Class]:
    """Register a class under the tag that stands for it in saved files.

    A dataclass is stored by its fields. Any other class defines ``_to_record()``, which returns a
    dict, and the class method ``_from_record(**that_dict)``.
    """

    def register(cls: _Class) -> _Class:
        CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def is_plain(value: Any) -> bool:
    """Whether a value from outside ebglm has a stored form."""
    if type(value) is dict:
        keys_fit = all(type(key) in _SINGLE and key != "@" for key in value)
        return keys_fit and is_plain(list(value.values()))
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    is_numpy = isinstance(value, np.generic) or type(value) is np.ndarray
    return is_numpy or type(value) in _SINGLE or foreign.to_record(value) is not None


def flatten(value: Any) -> Any:
    """Replace records, and other libraries' objects, by tagged dicts at any depth."""
    if type(value) in _SINGLE:
        return value
    if type(value) in _TAGS:
        if hasattr(value, "_to_record"):
            fields = value._to_record()
        else:
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        return {"@": _TAGS[type(value)], **flatten(fields)}
    if isinstance(value, dict):
        return {key: flatten(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(flatten(item) for item in value)
    if (record := foreign.to_record(value)) is not None:
        return flatten(record)
    if type(value).__module__.startswith("ebglm."):
        raise TypeError(f"{type(value).__name__} has no stored form.")
    return value


def map_records(value: Any, change: Callable[[str, dict[str, Any]], Any]) -> Any:
    """Replace each tagged dict by ``change(tag, fields)``, the innermost first."""
    if type(value) in (list, tuple):
        return type(value)(map_records(item, change) for item in value)
    if not isinstance(value, dict):
        return value
    fields = {key: map_records(item, change) for key, item in value.items()}
    return change(fields.pop("@"), fields) if "@" in fields else fields


def _rebuild(tag: str, fields: dict[str, Any]) -> Any:
    if tag in foreign.BUILDERS:
        return foreign.BUILDERS[tag](**fields)
    return getattr(CLASSES[tag], "_from_record", CLASSES[tag])(**fields)


def restore(version: int, value: Any) -> Any:
    """Rebuild what `flatten` made. Saved files call this by name, so it never moves."""
    from ebglm.storage.migration import MIGRATIONS  # which needs the rest of the package

    if version > FORMAT_VERSION:
        raise ValueError(
            f"This file has format {version} and this ebglm reads up to {FORMAT_VERSION}. "
            "Upgrade ebglm."
        )
    for step in range(version, FORMAT_VERSION):
        value = MIGRATIONS[step](value)
    return map_records(value, _rebuild)


def reduce_to_record(value: object) -> tuple[object, ...]:
    """The ``__reduce__`` of a class that is pickled in its stored form."""
    return restore, (FORMAT_VERSION, flatten(value))


def write(results: object, fname: File) -> None:
    """Save results, having made sure that they can be loaded."""
    try:
        pickle.loads(content := pickle.dumps(results, protocol=4))
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise ValueError(
            f"Nothing was saved, since it could not have been loaded: {error}. If labels are "
            "objects of your own, fit again with them as text."
        ) from error
    if isinstance(fname, str | os.PathLike):
        replace_file(Path(fname), content)
    else:
        fname.write(content)


def read(fname: File, expected: type) -> Any:
    """The results in a file, which must be of the class expected."""
    from ebglm.storage.migration import Reader

    content = Path(fname).read_bytes() if isinstance(fname, str | os.PathLike) else fname.read()
    try:
        results = Reader(io.BytesIO(content)).load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"This file is damaged, or was not written by save(): {error}.") from error
    if not isinstance(results, expected):
        found, wanted = (
            kind.__name__.removesuffix("Wrapper") for kind in (type(results), expected)
        )
        remedy = f" Open it with ebglm.{found}.load." * isinstance(results, Saveable)
        raise ValueError(f"This file holds {found}, not {wanted}.{remedy}")
    return results


class Saveable:
    """``save``, ``load`` and pickling for a class registered with `stored`."""

    def __reduce__(self) -> tuple[object, ...]:
        return reduce_to_record(self)

    def save(self, fname: File) -> None:
        """Write the results to a path or an open binary file, for this and later releases.

        Parameters
        ----------
        $fname

        $saving
        """
        write(self, fname)

    @classmethod
    def load(cls, fname: File) -> Self:
        """Read saved results. The file is a pickle and can run code: open only files you trust.

        The file of another kind of model is refused.

        Parameters
        ----------
        $fname
        """
        return read(fname, cls)
