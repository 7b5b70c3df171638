"""What a formula remembers from its fit, so that new rows are coded as the old ones were."""

import importlib
import pickle
import sys
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FrameType, ModuleType

import pandas as pd

from ebglm.design.bases import State
from ebglm.storage import is_plain, stored


def caller_variables() -> Mapping[str, object]:
    """The variables of the nearest caller outside ebglm, looking through ``DataFrame.pipe``."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("ebglm.", "pandas.")):
        frame = frame.f_back
    return ChainMap(frame.f_locals, frame.f_globals)


@stored("callers-object")
@dataclass(frozen=True)
class Packed:
    """A module by its name, or a pickle. It is opened on use, so results load without it."""

    module: str | None = None
    pickled: bytes = b""

    @classmethod
    def of(cls, text: str, value: object) -> object:
        """The stored form of what a part of a formula stands for."""
        if isinstance(value, Packed) or is_plain(value):
            return value
        if isinstance(value, ModuleType):
            return cls(module=value.__name__)
        if isinstance(value, pd.DataFrame):
            raise ValueError(
                f"The formula would take the whole table {text!r} into the file. Give it only "
                "the column or the number that it needs."
            )
        try:
            return cls(pickled=pickle.dumps(value, protocol=4))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ValueError(
                f"The formula uses {text!r}, which cannot be saved. Define it with def at the "
                "top level of a module, or put its values in a column."
            ) from error

    def open(self, text: str) -> object:
        try:
            if self.module:
                return importlib.import_module(self.module)
            return pickle.loads(self.pickled)
        except (ImportError, AttributeError) as error:
            raise ValueError(
                f"The formula uses {text!r}, which is not defined here ({error}). Define or "
                "import it as it was for the fit."
            ) from error


@stored("scope")
@dataclass
class Scope:
    """Each entry is under the part of the formula that it belongs to, as the term's name has it.

    Attributes
    ----------
    values : summaries such as ``x.mean()``, and the caller's constants and modules.
    functions : the caller's functions.
    transforms : the centres and knots of calls such as ``bs(x, df=4)``.
    categories : the levels of a categorical whose order a term may use, and whether it has one.
    collective : the factors that new rows cannot reproduce.
    booleans_add : false in a fit by release 0.1.0, where ``True + True`` was ``True``.
    """

    values: dict[str, object] = field(default_factory=dict)
    functions: dict[str, object] = field(default_factory=dict)
    transforms: dict[str, State] = field(default_factory=dict)
    categories: dict[str, tuple[pd.Index, bool]] = field(default_factory=dict)
    collective: list[str] = field(default_factory=list)
    booleans_add: bool = True

    def _to_record(self) -> dict[str, object]:
        values = {text: Packed.of(text, value) for text, value in self.values.items()}
        functions = {name: Packed.of(name, value) for name, value in self.functions.items()}
        return vars(self) | {"values": values, "functions": functions}


def recall(entries: Mapping[str, object], text: str) -> object:
    """One of a scope's values or functions."""
    value = entries[text]
    return value.open(text) if isinstance(value, Packed) else value
