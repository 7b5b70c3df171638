"""The table behind a forest plot: the units, any subgroups, and what they pool to."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ebglm.design import Array, Column, to_numbers
from ebglm.design.columns import align
from ebglm.exceptions import warn
from ebglm.inference.covariance import critical_value
from ebglm.inference.pooling import Subgroups
from ebglm.inference.studies import ESTIMATE, OBSERVED, Review, is_pooled, plain_fit, review_of
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform

VALUES = [*OBSERVED, "fitted", *ESTIMATE]
SHARES = ["common_share", "share"]
OWN_COLUMNS = ["kind", "subgroup", *OBSERVED, *SHARES, "fitted", *ESTIMATE]
AS_COMMON = {"subgroup": "common subgroup", "mean": "common"}
NOT_COMMON = (
    "common= takes True, for a model with a constant alone; or a fit of the same studies with one "
    "common effect, such as mantel_haenszel()'s."
)


@dataclass(frozen=True)
class Forest:
    """The ``table`` of ``forest_table``, and what lies behind it.

    ``headings`` has, for each of the user's columns, that of its arm (or "") and its own.
    """

    table: pd.DataFrame
    review: Review
    subgroups: Subgroups | None
    headings: dict[Hashable, tuple[Hashable, Hashable]]


def lay_out(
    res: Any,
    *,
    alpha: float = 0.05,
    interval: str = "corrected",
    transform: Transform = None,
    sort: bool = False,
    units: Array | None = None,
    columns: Sequence[Hashable] | Mapping[Any, object] | None = None,
    totals: Sequence[Hashable] | None = (),
    subgroups: Any = None,
    common: object = None,
    term: str | None = None,
    se: Column = "auto",
) -> Forest:
    """The arguments are those of ``forest_table``."""
    options = alpha, interval, se, term, subgroups is not None
    review = review_of(res, *options)
    parts = _subgroups(review, subgroups)
    headings, rows = _users_columns(review, review.columns if columns is None else columns)
    rows = rows.assign(kind="unit", **{name: own.to_numpy() for name, own in review.units.items()})
    rows["subgroup"] = None if parts is None else parts.membership.array
    pooled = _pooled_rows(review, parts, alpha)

    if common is not None and common is not False:
        beside = review_of(_common_fit(res, common), *options)
        pooled = _with_common(pooled, beside, getattr(subgroups, "membership", subgroups), alpha)
        rows["common_share"] = _common_shares(review, beside, alpha).to_numpy()

    pooled = _with_sums(pooled, rows, _totalled(headings, totals))
    rows = rows if units is None else chosen(rows, units)
    key = "estimate" if review.shrinks else "observed"
    rows = rows.sort_values(key, ascending=False, kind="stable") if sort else rows
    rows = rows.set_axis(rows.index.to_flat_index())
    table = _interleaved(rows, pooled, list(headings)) if len(pooled) else rows
    values = {name: table[name].to_numpy(float) for name in VALUES}
    table[VALUES] = make_table(values, None, transform).to_numpy()
    order = ["kind", *["subgroup"] * (parts is not None), *headings, *OWN_COLUMNS[2:]]
    return Forest(table[[name for name in order if name in table]], review, parts, headings)


def _users_columns(review: Review, columns: Any) -> tuple[dict[Any, tuple[Any, Any]], pd.DataFrame]:
    """Their headings, and their values. One under an arm is named as in "Treated Events"."""
    headings, values = {}, {}
    for outer, given in _headed(columns).items():
        arm, specs = (outer, given) if isinstance(given, Mapping) else ("", {outer: given})
        for heading, spec in specs.items():
            name = f"{arm} {heading}" if arm else heading
            headings[name], values[name] = (arm, heading), review.by_unit(spec).array
    if taken := [name for name in headings if name in OWN_COLUMNS]:
        raise ValueError(
            f"The table has its own column {taken[0]!r}. Give yours another heading, as in "
            f"columns={{'Mine': {taken[0]!r}}}."
        )
    return headings, pd.DataFrame(values, review.units.index)


def _headed(columns: Any) -> Mapping[Any, Any]:
    if isinstance(columns, Mapping):
        return columns
    names = [columns] if isinstance(columns, str) else list(() if columns is None else columns)
    return {name: name for name in names}


def _totalled(headings: dict[Any, tuple[Any, Any]], totals: Any) -> list[Any]:
    """The names of the columns that have one of some headings."""
    wanted, known = _headed(totals), {name: own for name, (_, own) in headings.items()}
    if unknown := [heading for heading in wanted if heading not in known.values()]:
        raise ValueError(f"totals must list headings of columns=; got {unknown[0]!r}.")
    return [name for name, own in known.items() if own in wanted]


def chosen(table: pd.DataFrame, units: Any) -> pd.DataFrame:
    """The rows of some units, in their order."""
    wanted = [units] if np.isscalar(units) else list(dict.fromkeys(units))
    unknown = [unit for unit in wanted if isinstance(unit, bool) or unit not in table.index]
    if unknown or not wanted:
        raise ValueError(
            f"units must list labels such as {table.index[:3].tolist()}; got {unknown[:5]}."
        )
    return table.loc[wanted]


def _subgroups(review: Review, by: Column) -> Subgroups | None:
    if by is None:
        return None
    if review.subgroups is None:
        raise ValueError(
            "subgroups= is for a regression with a constant alone, or for one of its terms. With "
            "moderators, print res.subgroups()."
        )
    return review.subgroups(by)


def _pooled_rows(review: Review, parts: Subgroups | None, alpha: float) -> pd.DataFrame:
    """A row for each subgroup, and then those for the whole."""
    whole = zip(review.pooled.items(), ["mean", "new unit"], strict=False)
    rows = [(label, kind, None, *values) for (label, values), kind in whole]
    if parts is not None:
        own = parts.summary_frame(alpha, review.from_link)[ESTIMATE]
        rows = [("Subtotal", "subgroup", *row) for row in own.itertuples()] + rows
    columns = ["label", "kind", "subgroup", *ESTIMATE]
    table = pd.DataFrame(rows, columns=columns, dtype=object).set_index("label")
    return table.astype(dict.fromkeys(ESTIMATE, float))


def _common_fit(res: Any, common: object) -> Any:
    if hasattr(common, "forest_table") and not hasattr(res, "_review"):
        return common
    if common is not True or not is_pooled(res):
        raise ValueError(NOT_COMMON)
    return plain_fit(res, res.model.design)


def _common_shares(review: Review, common: Review, alpha: float) -> pd.Series:
    """The units' weights in a common effect, which must be of the same studies and measure."""
    ours, theirs = review.units, common.units
    if len(theirs) > len(ours):  # a first stage drops the tables that give no estimate
        theirs = theirs.dropna(subset="observed")
    if len(theirs) > len(ours):
        raise ValueError(NOT_COMMON)
    theirs = align(theirs, ours.index, "common")
    std_err = (ours["observed_upper"] - ours["observed_lower"]) / 2 / critical_value(alpha)
    apart = (ours["observed"] - theirs["observed"]).abs() > std_err
    if apart.any() or {review.estimand, common.estimand} == {"log odds ratio", "log risk ratio"}:
        warn("common= has other estimates of these studies. Check its measure= and its arms.")
    return theirs["share"]


def _with_common(pooled: pd.DataFrame, common: Review, by: Column, alpha: float) -> pd.DataFrame:
    """Put a common effect's rows before the others, and name both kinds."""
    if common.shrinks or not len(pooled):
        raise ValueError(NOT_COMMON)
    first = _pooled_rows(common, _subgroups(common, by), alpha).query("kind != 'new unit'")
    first = first.assign(kind=first["kind"].map(AS_COMMON)).rename(lambda label: f"{label}, common")
    named = pooled.index.where(pooled["kind"] == "new unit", pooled.index + ", random")
    return pd.concat([first, pooled.set_axis(named)])


def _with_sums(pooled: pd.DataFrame, units: pd.DataFrame, totalled: list[Hashable]) -> pd.DataFrame:
    """Give each pooled row its units' share, and the first of each kind their totals."""
    is_common = pooled["kind"].isin(AS_COMMON.values())
    has = dict.fromkeys(totalled, ~pooled["subgroup"].duplicated())
    has |= {"common_share": is_common, "share": ~is_common & (pooled["kind"] != "new unit")}
    within = units["subgroup"]
    members = [within.isin([label]).to_numpy() | (label is None) for label in pooled["subgroup"]]
    pooled = pooled.copy()
    for name in units.columns.intersection(list(has)):
        values = to_numbers(units[name], str(name), units.index)
        sums = np.where(has[name], [np.nansum(values[rows]) for rows in members], np.nan)
        pooled[name] = sums
    return pooled


def _interleaved(units: pd.DataFrame, pooled: pd.DataFrame, users: list[Hashable]) -> pd.DataFrame:
    """Each subgroup's units and then its pooled rows, with the rows for the whole at the end."""
    # As objects, whole numbers stay whole beside the gaps of the pooled rows.
    table = pd.concat([units.astype(dict.fromkeys([*users, "subgroup"], object)), pooled])
    labels = pd.Index(pooled["subgroup"].dropna().unique(), tupleize_cols=False)
    places = labels.get_indexer(table["subgroup"]) % (len(labels) + 1)  # none comes last
    return table.iloc[np.argsort(places, kind="stable")].rename_axis(units.index.name)
