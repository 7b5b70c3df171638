"""Tables of each group's own coefficients."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform, require_meaning_for_differences

LIMITS = ("estimate", "std_err", "lower", "upper")


def coefficient_table(
    columns: Mapping[str, Floats], groups: pd.Index, transform: Transform
) -> pd.DataFrame:
    """The `LIMITS` of each term (4 x k, or 4 x 1 if all groups share them), by group and term."""
    if len(columns) > 1:
        require_meaning_for_differences(transform)
    values = np.stack([np.broadcast_to(own, (4, len(groups))) for own in columns.values()], axis=2)
    labels = groups if isinstance(groups, pd.MultiIndex) else pd.MultiIndex.from_arrays([groups])
    index = pd.MultiIndex(
        [*labels.levels, list(columns)],
        [
            *(np.repeat(codes, len(columns)) for codes in labels.codes),
            np.tile(np.arange(len(columns)), len(groups)),
        ],
        names=[*labels.names, "term"],
        verify_integrity=False,
    )
    return make_table((LIMITS, values.reshape(4, -1)), index, transform, ["std_err"])


def less_regression(
    table: Floats,
    taken: Floats,
    *,
    variance: Floats,
    exog: Floats,
    params: Floats,
    root: Floats,
    z: float,
) -> Floats:
    """The `LIMITS` of each unit's true effect less ``taken @ params``, from the units' table.

    A true effect is a share of the regression plus a part that is nearly independent of it. The
    share is what the unit's error leaves of its sampling ``variance``. ``root`` is that of the
    coefficients' covariance, for limits at ``z`` standard errors.
    """
    estimate, std_err, lower, upper = table.reshape(len(table), -1)[-len(LIMITS) :]
    shared = np.maximum(1 - std_err**2 / np.ravel(variance), 0)[:, None] * exog
    before, after = (np.sum((rows @ root) ** 2, axis=1) for rows in (shared, shared - taken))
    error = np.sqrt(std_err**2 - np.minimum(before, std_err**2) + after)
    error = np.where(taken.any(axis=1), error, std_err)
    own, stretch = estimate - taken @ params, error / np.maximum(std_err, 1e-300)
    ends = np.where(std_err > 0, stretch * ([lower, upper] - estimate), [-z * error, z * error])
    return np.array([own, error, *(own + ends)])
