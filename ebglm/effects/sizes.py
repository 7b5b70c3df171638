"""Effect sizes from means and correlations, one row a study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.core.variances.likelihood import Likelihood
from ebglm.core.variances.prior import Spread
from ebglm.design.arms import ARMS, arm_columns
from ebglm.design.checks import check_counts, fractional
from ebglm.effects import weights
from ebglm.effects.studies import Studies, Usable

PARTS = ("mean", "sd", "size")


def _read_means(
    data: Any, treated: Any, control: Any, subset: Any, missing: str
) -> tuple[Studies, Floats]:
    """The studies, and their means, standard deviations and sizes (3 x 2 arms x k)."""
    studies = Studies(data, arm_columns(treated, control, [PARTS]), subset, missing)
    for arm, specs in zip(ARMS, (treated, control), strict=True):
        if not isinstance(specs, Mapping):
            _check_order(studies, arm)
    return studies, np.array([[studies.values[f"{arm} {part}"] for arm in ARMS] for part in PARTS])


def _check_order(studies: Studies, arm: str) -> None:
    """Refuse sizes that are not even a split arm's, if another column could be the sizes."""
    mean, sd, size = (studies.values[f"{arm} {part}"] for part in PARTS)
    if any(not (fractional(values) | (values < 1)).any() for values in (mean, sd)):
        remedy = (
            "A tuple holds an arm's mean, sd and size, in that order. If these are sizes, give "
            'the arm as {"mean": ..., "sd": ..., "size": ...}.'
        )
        unsplit = fractional(12 * size) & fractional(5 * size)
        studies.refuse(f"{arm} size", unsplit, "is fractional", remedy)


def mean_differences(
    data: Any, *, treated: Any, control: Any, subset: Any = None, missing: str = "drop"
) -> pd.DataFrame:
    """Differences of means, treated minus control, each arm with its own variance.

    For ``se`` the studies' variances are moderated, and they are pooled further if they go with the
    estimates, as they do when the outcome is skewed. A large study keeps its own.

    An arm is ``{"mean": ..., "sd": ..., "size": ...}``, or a tuple of columns in that order. A size
    may be fractional, as when two comparisons share a control arm. The other arguments and the
    result are those of :func:`log_odds_ratios`.
    """
    studies, (mean, sd, size) = _read_means(data, treated, control, subset, missing)
    difference = mean[0] - mean[1]
    raw_se = np.hypot(*(sd / np.sqrt(np.maximum(size, 1))))
    faults = {"an arm has no subjects": size.min(axis=0) < 1, "no spread": raw_se == 0}

    def se(rows: Usable) -> Floats:
        return _difference_errors(difference[rows], raw_se[rows], sd[:, rows], size[:, rows])

    return studies.result(difference, raw_se, faults, se)


def _difference_errors(difference: Floats, raw_se: Floats, sd: Floats, size: Floats) -> Floats:
    """Standard errors from each study's variance of one row, moderated and then pooled."""
    unit, size_factor = raw_se.max(), (1 / size).sum(axis=0)
    estimate, variance = difference / unit, (raw_se / unit) ** 2
    # Satterthwaite's df at equal variances, which owe nothing to the observed ones.
    df = size_factor**2 / (1 / (size**2 * np.maximum(size - 1, 1))).sum(axis=0)
    observed = Spread.of_variances(variance / size_factor, df)
    spread = observed.moderated(Likelihood(*observed.informative()).maximise().prior)
    own, pooled = spread * size_factor, spread.mean() * size_factor
    within = sd[0] / sd.sum(axis=0)  # skewness shows best here, where the studies' scales cancel
    return unit * np.sqrt(weights.toward_pooled(estimate, own, pooled, df, spread, within))


def hedges_g(
    data: Any, *, treated: Any, control: Any, subset: Any = None, missing: str = "drop"
) -> pd.DataFrame:
    """Differences of means over the pooled standard deviation, with Hedges' exact bias correction.

    The variance is ``1/n1 + 1/n0 + g**2 / (2 (n1 + n0))``. ``raw_se`` takes it at the study's own
    g. ``se`` takes it at the median g, unless the study clearly differs from the rest.
    The arguments and the result are those of :func:`mean_differences`.
    """
    studies, (mean, sd, size) = _read_means(data, treated, control, subset, missing)
    df = size.sum(axis=0) - 2
    with np.errstate(all="ignore"):
        pooled = np.hypot(*(sd * np.sqrt((size - 1) / df)))
        g = special.poch((df - 1) / 2, 0.5) / np.sqrt(df / 2) * (mean[0] - mean[1]) / pooled
        own = _variance_of_g(g, size)
    faults = {"too few subjects": (size.min(axis=0) < 1) | (df < 2), "no spread": pooled == 0}

    def se(rows: Usable) -> Floats:
        common = _variance_of_g(weights.typical(g[rows]), size[:, rows])
        return np.sqrt(weights.toward_own(common, own[rows], weights.departures(g[rows], common)))

    return studies.result(g, np.sqrt(own), faults, se)


def _variance_of_g(g: Floats | float, size: Floats) -> Floats:
    return (1 / size).sum(axis=0) + g**2 / (2 * size.sum(axis=0))


def fisher_z(
    data: Any, *, correlation: Any, nobs: Any, subset: Any = None, missing: str = "drop"
) -> pd.DataFrame:
    """Fisher's transform of correlations, ``arctanh(r)``, with variance ``1 / (n - 3)``.

    ``nobs`` counts the pairs. The other arguments and the result are those of
    :func:`log_odds_ratios`. Pass ``transform=np.tanh`` to the second stage to see correlations.
    """
    studies = Studies(data, {"correlation": correlation, "nobs": nobs}, subset, missing)
    r, size = studies.values.values()
    studies.refuse("correlation", np.abs(r) > 1, "is outside -1 to 1", "Give correlations.")
    check_counts(size, studies.names["nobs"], studies.index)
    with np.errstate(all="ignore"):
        estimate, se = np.arctanh(r), 1 / np.sqrt(size - 3)
    faults = {"too few subjects": size < 4, "perfect correlation": np.abs(r) == 1}
    return studies.result(estimate, se, faults)
