"""The table behind a forest plot: the units, any subgroups, and what they pool to."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ebglm.design import Design, to_numbers
from ebglm.inference.covariance import critical_value
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform

OBSERVED = ["observed", "observed_lower", "observed_upper"]
ESTIMATE = ["estimate", "lower", "upper"]
OWN_COLUMNS = ["kind", "subgroup", *OBSERVED, "share", "fitted", *ESTIMATE]


def is_pooled(res: Any) -> bool:
    """Whether the fit is one mean of the units' true effects."""
    return getattr(res, "predicts", "") == "true effect" and bool(res.k_constant) > res.df_model


def holds_effect_sizes(design: Design) -> bool:
    """Whether the estimates are a first stage's effect sizes, with its other columns at hand."""
    columns = () if design.frame is None else design.frame.columns
    return design.endog_name == "estimate" and "raw_se" in columns and "effective_size" in columns


def unit_rows(
    res: Any, alpha: float, interval: str, transform: Transform, columns: Any, se: Any
) -> pd.DataFrame:
    """The user's columns, then each unit's own estimate, its share and its shrunken estimate."""
    own = res.unshrunken(alpha)[ESTIMATE].to_numpy().T.copy()
    shrunken = res.shrunken(alpha, interval, transform=transform)
    if isinstance(se, str) and se == "auto":
        se = "raw_se" if holds_effect_sizes(res.model.design) else None
    if se is not None:
        errors = res.by_unit(se)
        half = critical_value(alpha) * to_numbers(errors, errors.name, shrunken.index)
        if (half < 0).any():
            raise ValueError(f"{errors.name!r} must hold standard errors, and is negative.")
        own[1:] = own[0] - half, own[0] + half
    table = {name: res.by_unit(spec).array for name, spec in _headed(columns).items()}
    table |= dict(
        zip(OBSERVED, make_table((tuple(OBSERVED), own), None, transform).T.values, strict=True)
    )
    if is_pooled(res):
        table["share"] = res.shares().to_numpy()
    table |= {name: shrunken[name].to_numpy() for name in ("fitted", *ESTIMATE)}
    return pd.DataFrame(table, shrunken.index)


def _headed(columns: Any) -> Mapping[Any, Any]:
    if not isinstance(columns, Mapping):
        names = [columns] if isinstance(columns, str) else list(() if columns is None else columns)
        columns = {name: name for name in names}
    if taken := [name for name in columns if name in OWN_COLUMNS]:
        raise ValueError(
            f"The table has its own column {taken[0]!r}. Give yours another heading, as in "
            f"columns={{'Mine': {taken[0]!r}}}."
        )
    return columns


def chosen(table: pd.DataFrame, units: Any) -> pd.DataFrame:
    """The rows of some units, in their order."""
    wanted = [units] if np.isscalar(units) else list(units)
    unknown = [unit for unit in wanted if isinstance(unit, bool) or unit not in table.index]
    if unknown or not wanted:
        raise ValueError(
            f"units must list labels such as {table.index[:3].tolist()}; got {unknown[:5]}."
        )
    return table.loc[wanted]


def read_subgroups(res: Any, subgroups: Any) -> Any:
    """What ``res.subgroups`` returns, from that or from its argument."""
    if subgroups is not None and (not is_pooled(res) or res.rate_range):
        raise ValueError(
            "subgroups= is for results that have subgroups() on their units' own scale: estimates "
            "or odds ratios, with a constant alone. For others, print res.subgroups()."
        )
    is_read = subgroups is None or hasattr(subgroups, "membership")
    return subgroups if is_read else res.subgroups(subgroups)


def forest_table(
    res: Any, units: pd.DataFrame, subgroups: Any, alpha: float, transform: Transform
) -> pd.DataFrame:
    """The units' rows, with a row after each subgroup and two for the whole."""
    units = units.set_axis(units.index.to_flat_index()).assign(kind="unit")
    parts = [units]
    if subgroups is not None:
        parts, totals = [], subgroups.summary_frame(alpha, transform)[ESTIMATE]
        shares = res.shares().groupby(subgroups.membership.to_numpy()).sum()
        for place, label in enumerate(totals.index.to_flat_index()):
            total = totals[place : place + 1].set_axis(["Subtotal"])
            total = total.assign(kind="subgroup", subgroup=[label], share=shares[label])
            parts += [units[units["subgroup"].map(lambda own, label=label: own == label)], total]
    if is_pooled(res):
        at = res.get_prediction(res.model.exog[:1], transform=False).summary_frame(alpha, transform)
        mean, _, lower, upper, new_lower, new_upper = at.iloc[0]
        whole = {"estimate": mean, "lower": [lower, new_lower], "upper": [upper, new_upper]}
        whole |= {"kind": ["mean", "new unit"], "share": [100, np.nan]}
        parts.append(pd.DataFrame(whole, ["Overall mean", "Prediction interval"]))
    parts = [part for part in parts if len(part)]
    # As objects, whole numbers stay whole beside the gaps of the pooled rows.
    kept = {name: object for name in units if name not in OWN_COLUMNS and len(parts) > 1}
    table = pd.concat(
        [part.astype(kept) if part["kind"].iloc[0] == "unit" else part for part in parts]
    )
    order = [name for name in OWN_COLUMNS[:2] if name in units]
    return table[order + [name for name in units if name not in order]].rename_axis(
        units.index.name
    )
