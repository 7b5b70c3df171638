"""Empirical Bayes linear models with formulas, pandas frames and statsmodels results."""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = ("exceptions", "normal", "variance", "effects", "pearson", "allocation", "reduction")


def __getattr__(name: str) -> Any:
    if name in (*_HOMES, "datasets", "plots", "storage", "arrays", "design", "inference"):
        return importlib.import_module(f"ebglm.{name}")
    for home in () if name.startswith("_") else _HOMES:
        try:
            module = importlib.import_module(f"ebglm.{home}")
        except ImportError:
            continue
        if name in getattr(module, "__all__", ()):
            return getattr(module, name)
    raise AttributeError(name)
