"""The complete rows of a frame, left in the engine that holds them, and sums brought back."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from ebglm.design import Column, Labels, as_frame, to_labels
from ebglm.design.checks import refuse
from ebglm.design.columns import unknown_column
from ebglm.design.frames import require_arrow
from ebglm.design.mask import subset_mask

# Numbers are clipped here, so that no engine overflows, and any that reach it are refused.
HUGE = 1e145


class LazyRows(NamedTuple):
    """A lazy ``frame`` whose columns have working names, which no engine can confuse.

    ``numbers``, ``groups`` and ``covariates`` take the user's names to those. ``factors`` has the
    levels of the categorical columns.
    """

    frame: nw.LazyFrame[Any]
    numbers: dict[str, str]
    groups: dict[str, str]
    covariates: dict[str, str]
    factors: dict[str, pd.Index]

    @classmethod
    def read(
        cls,
        data: object,
        numbers: dict[str, str],
        groups: list[str],
        covariates: list[str],
        subset: Column | None,
        missing: str,
    ) -> "LazyRows":
        labels = {name: f"c{i}" for i, name in enumerate(dict.fromkeys(groups + covariates))}
        alias = numbers | labels
        frame, factors = _factors_as_text(_select(data, alias, subset))
        for name, working in numbers.items():
            frame = _as_floats(frame, name, working)
        if missing == "raise":
            _refuse_gaps(frame, alias)
        frame = frame.filter(~_is_gap(frame, alias[name], name not in groups) for name in alias)
        frame = frame.with_columns(nw.col(*numbers.values()).clip(-HUGE, HUGE))
        keys, others = ({name: labels[name] for name in names} for names in (groups, covariates))
        return cls(frame, numbers, keys, others, factors)

    @property
    def carried(self) -> dict[str, str]:
        """The covariates that are not groups too."""
        return {name: own for name, own in self.covariates.items() if name not in self.groups}

    def collect(self, query: nw.LazyFrame[Any]) -> pd.DataFrame:
        """The rows of a query that has the groups and covariates, indexed by group and sorted."""
        sums, keys = _collect(query, self.factors), list(self.groups.values())
        codes = np.array([to_labels(sums[own], name).codes for name, own in self.groups.items()])
        within = [pd.factorize(sums[own], sort=True)[0] for own in self.carried.values()]
        order = np.lexsort([*codes, *within][::-1])
        order = order[(codes[:, order] >= 0).all(axis=0)]
        sums = sums.iloc[order].set_index(keys, drop=False).rename_axis(list(self.groups))
        if sums.empty:
            needed = list(self.numbers | self.groups | self.covariates)
            raise ValueError(f"No row has a value in every one of {needed}.")
        return sums

    def covariates_in(self, sums: pd.DataFrame) -> dict[str, pd.api.extensions.ExtensionArray]:
        return {name: sums[own].array for name, own in self.covariates.items()}


def refuse_groups(sums: pd.DataFrame, wrong: pd.Series, fault: str, remedy: str) -> None:
    """Name the groups whose sums are wrong."""
    if (wrong := np.asarray(wrong, dtype=bool)).any():
        refuse(wrong, Labels(*sums.index.factorize()), fault, remedy)


def _select(data: Any, alias: dict[str, str], subset: Column | None) -> nw.LazyFrame[Any]:
    """The subset's rows of the needed columns, under their working names."""
    if isinstance(data, Mapping):
        data = as_frame(data)
    if isinstance(data, pd.DataFrame):
        subset = subset_mask(data, subset)
        levels = [name for name in alias if name in data.index.names and name not in data.columns]
        data = data.reset_index(levels) if levels else data
    frame = nw.from_native(data, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise ValueError(
            "data must be a pandas, Polars, Arrow or Dask frame or a DuckDB relation; got "
            f"{type(data).__name__}. Open a file with one of those libraries first."
        )
    if not frame.implementation.is_pandas():
        require_arrow()
    schema = frame.collect_schema()
    needed = {subset: "wanted", **alias} if isinstance(subset, str) else alias
    for name in needed.keys() - schema.keys():
        raise unknown_column(name, pd.DataFrame(columns=schema.names()))
    frame = frame.select(nw.col(name).alias(working) for name, working in needed.items())
    if frame.implementation.is_pandas() or _defeats_arrow(frame):
        frame = nw.from_native(as_frame(frame.to_native()))
    if isinstance(subset, str) and schema[subset] == nw.Boolean:
        return frame.lazy().drop_nulls(needed[subset]).filter(nw.col(needed[subset]))
    if isinstance(subset, str) or (subset is not None and isinstance(frame, nw.LazyFrame)):
        raise ValueError("subset must name a column of True and False, or mask an eager frame.")
    if subset is not None:
        mask: Any = subset_mask(pd.DataFrame(index=range(len(frame))), subset)
        frame = frame[np.flatnonzero(mask)]
    return frame.lazy()


def _defeats_arrow(frame: Any) -> bool:
    """Arrow can neither take rows of string views nor keep a dictionary's order through a join."""
    kinds = map(str, frame.to_native().schema.types) if frame.implementation.is_pyarrow() else ()
    return any(kind.startswith(("string_view", "dictionary")) for kind in kinds)


def _factors_as_text(rows: nw.LazyFrame[Any]) -> tuple[nw.LazyFrame[Any], dict[str, pd.Index]]:
    """Decode categorical columns, noting their order of levels, which sets a formula's baseline.

    Of the engines, only pandas can both join on such columns and return them intact.
    """
    if rows.implementation.is_pandas():
        return rows, {}
    schema = rows.collect_schema()
    coded = [name for name, kind in schema.items() if kind in (nw.Categorical, nw.Enum)]
    if rows.implementation.is_dask():
        known = rows.to_native().categorize(coded, index=False)
        rows, factors = nw.from_native(known), {name: known[name].cat.categories for name in coded}
    else:
        factors = {
            name: pd.Index(kind.categories)
            for name, kind in schema.items()
            if isinstance(kind, nw.Enum)
        }
    return rows.with_columns(nw.col(name).cast(nw.String) for name in coded), factors


def _as_floats(rows: nw.LazyFrame[Any], name: str, working: str) -> nw.LazyFrame[Any]:
    kind = rows.collect_schema()[working]
    if kind.is_numeric() or kind in (nw.Boolean, nw.Object):
        with contextlib.suppress(TypeError, ValueError):
            return rows.with_columns(nw.col(working).cast(nw.Float64))
    raise ValueError(f"{name!r} must hold numbers, but its type is {kind}. Convert it first.")


def _is_gap(rows: nw.LazyFrame[Any], name: str, blanks: bool) -> nw.Expr:
    """Null, NaN or, if asked for, blank. Blank group labels are cheaper to drop from the sums."""
    kind, values = rows.collect_schema()[name], nw.col(name)
    if kind.is_float():
        return values.is_null() | values.is_nan()
    if blanks and kind in (nw.String, nw.Categorical, nw.Enum):
        return values.is_null() | (values.cast(nw.String).str.strip_chars() == "")
    return values.is_null()


def _refuse_gaps(rows: nw.LazyFrame[Any], alias: dict[str, str]) -> None:
    gaps = {name: _is_gap(rows, name, True).cast(nw.Int64).sum() for name in alias.values()}
    for name, count in zip(alias, _collect(rows.select(**gaps), {}).iloc[0], strict=True):
        if count:
            remedy = 'Fill those in, or leave them out with missing="drop".'
            raise ValueError(f"{name!r} is missing in {int(count):,} of the rows. {remedy}")


def _collect(sums: nw.LazyFrame[Any], factors: dict[str, pd.Index]) -> pd.DataFrame:
    """Run the query, and give the factors back their levels."""
    options: dict[str, Any] = {}
    if sums.implementation.is_polars():  # left alone, it holds all rows between the two passes
        options = {"comm_subplan_elim": False}
        if flags := getattr(nw.get_native_namespace(sums), "QueryOptFlags", None):  # since 1.30
            options = {"optimizations": flags(**options)}
        options["engine"] = "streaming"
    table = as_frame(sums.collect(**options).to_native())
    for name, levels in factors.items():
        codes = levels.astype(str).get_indexer(table[name])
        if (codes >= 0).all():  # Dask can misreport a Parquet file's levels; the text then stays
            table[name] = pd.Categorical.from_codes(codes, levels)
    return table
