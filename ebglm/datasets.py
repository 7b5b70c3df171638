"""Example data sets, each with its source, its terms and the doubts about it."""

import textwrap
import tomllib
from pathlib import Path
from typing import Any

import pandas as pd

from ebglm.exceptions import check_choice

__all__ = ["available", "describe", "load"]

# A wheel carries the files inside the package; a checkout keeps them beside it.
_PACKAGED = Path(__file__).with_name("_data")
_FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parent.with_name("datasets")


class _Text(str):
    """A string that shows its lines at a prompt, without quotes or escapes."""

    __repr__ = str.__str__


def _catalogue() -> dict[str, dict[str, Any]]:
    return tomllib.loads((_FOLDER / "catalogue.toml").read_text(encoding="utf-8"))


def _entry(name: str) -> dict[str, Any]:
    catalogue = _catalogue()
    check_choice("name", name, catalogue)
    return catalogue[name]


def load(name: str) -> pd.DataFrame:
    """Read a bundled data set.

    Parameters
    ----------
    name : str
        One of the names that `available` lists.

    Returns
    -------
    DataFrame
        A fresh copy, which the caller may change.

    Examples
    --------
    >>> import ebglm
    >>> ebglm.datasets.load("aids").loc[["France", "Italy"], ["rate", "se"]].to_numpy()
    array([[0.851, 0.017],
           [1.033, 0.03 ]])
    """
    entry = _entry(name)
    return pd.read_csv(
        _FOLDER / f"{name}.csv", index_col=entry.get("index"), parse_dates=entry.get("dates")
    )


def available() -> pd.DataFrame:
    """List the bundled data sets.

    Returns
    -------
    DataFrame
        By name, the number of ``rows`` and a ``title``.

    Examples
    --------
    >>> import ebglm
    >>> ebglm.datasets.available().loc["smoking", "title"]
    'Smoking and lung cancer in 14 case-control studies'
    """
    rows = [(name, len(load(name)), entry["title"]) for name, entry in _catalogue().items()]
    return pd.DataFrame(rows, columns=["name", "rows", "title"]).set_index("name")


def describe(name: str) -> str:
    """Say what a data set holds, where it comes from and what is doubtful about it.

    Parameters
    ----------
    name : str
        The data set's name, as for `load`.

    Returns
    -------
    str
        The title, columns, source, terms of use and doubts, ready to print.

    Examples
    --------
    >>> import ebglm
    >>> print(ebglm.datasets.describe("gear").splitlines()[0])
    Diameters of ten gears from each of ten batches, with unequal variances
    """
    entry = _entry(name)
    columns = [f"  {column}: {meaning}" for column, meaning in entry["columns"].items()]
    notes = [
        textwrap.fill(f"{field.capitalize()}: {entry[field]}", width=88)
        for field in ("source", "terms", "doubts")
    ]
    return _Text("\n\n".join([entry["title"], "\n".join(["Columns:", *columns]), *notes]))
