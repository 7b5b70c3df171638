"""Proportions and rates of events, one row a study."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.design import Arm, Column, Frame
from ebglm.design.arms import ARMS, arm_columns
from ebglm.effects.counts import add_half_if_empty, check_events, log_share, warn_if_sparse
from ebglm.effects.studies import Studies, contrast_errors, quietly
from ebglm.exceptions import check_choice

RATE_PARTS = ("events", "exposure")
# The log of a count is too low by half its variance. If that keeps this power of its dependence on
# the count, the bias of the weights cancels it; the power is that for about seven events.
_KEPT = 0.45


class RiskScale(NamedTuple):
    """A transform of a proportion p, and its variance for one subject.

    ``counted`` is the factor of that variance which goes as that of the log of a count.
    """

    transform: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    counted: Callable[[Floats], Floats | float]


RISK_SCALES = {
    "logit": RiskScale(special.logit, lambda p: 1 / (p * (1 - p)), lambda p: 1 / (p * (1 - p))),
    "log": RiskScale(np.log, lambda p: (1 - p) / p, lambda p: 1 / p),
    "proportion": RiskScale(np.array, lambda p: p * (1 - p), lambda p: 1),
}


@quietly
def single_proportions(
    data: Frame,
    *,
    events: Column,
    total: Column,
    measure: str = "logit",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """The proportion of each study's subjects who had an event.

    A study with no events, or only events, has 1/2 added to both counts, except in the estimate of
    a plain proportion. When events are few, fit the counts themselves with ``EBGLM``.

    Parameters
    ----------
    $studies
    events, total : str or array_like
        The numbers of subjects with the event, and in all.
    measure : {"logit", "log", "proportion"}
        metafor's ``PLO``, ``PLN`` and ``PR``. Only on the first scale do all limits stay between 0
        and 1: pass ``transform=scipy.special.expit`` to the second stage's tables.
    $subset $study_gaps

    $effect_sizes

    References
    ----------
    $Viechtbauer

    Examples
    --------
    >>> import ebglm
    >>> scans = ebglm.datasets.load("scans").eval("ill = tp + fn")
    >>> logits = ebglm.single_proportions(scans, events="tp", total="ill")
    >>> logits.loc["Study 01", ["estimate", "raw_se"]].astype(float).round(2).tolist()
    [1.49, 0.37]
    """
    check_choice("measure", measure, RISK_SCALES)
    studies = Studies(data, {"events": events, "total": total}, subset, missing)
    count, size = studies.values.values()
    fault = f"exceeds {studies.names['total']!r}"
    studies.refuse("events", count > size, fault, "The total counts all the subjects.")
    check_events(studies, "events")
    cells, scale = np.array([count, size - count]), RISK_SCALES[measure]
    warn_if_sparse(studies, cells, size == 0, "EBGLM")
    corrected = add_half_if_empty(cells)
    subjects = corrected.sum(axis=0)
    risk = corrected[0] / subjects
    estimate = count / size if measure == "proportion" else scale.transform(risk)
    raw_se = np.sqrt(scale.variance(risk) / subjects)
    level = scale.variance(risk) / scale.counted(risk) ** _KEPT
    return studies.result(estimate, raw_se, {"no subjects": size == 0}, level_factor=level)


def _read_rates(studies: Studies, *prefixes: str) -> Floats:
    """The events and exposures (2 x arms x k)."""
    for prefix in prefixes:
        count, time = (studies.values[prefix + part] for part in RATE_PARTS)
        fault = f"is not 0, though {studies.names[prefix + 'exposure']!r} is,"
        studies.refuse(prefix + "events", (time == 0) & (count > 0), fault, "Correct those rows.")
    check_events(studies, *(prefix + "events" for prefix in prefixes))
    return np.array([[studies.values[prefix + part] for prefix in prefixes] for part in RATE_PARTS])


@quietly
def single_rates(
    data: Frame,
    *,
    events: Column,
    exposure: Column,
    measure: str = "log",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Each study's rate of events, which are taken as Poisson.

    A study with no events is given 1/2 of one, except in the estimate of a plain rate. When events
    are few, fit the counts themselves with ``EBGLM``.

    Parameters
    ----------
    $studies
    events, exposure : str or array_like
        The numbers of events, and the time at risk or the numbers expected.
    measure : {"log", "rate"}
        The log of the rate, or the rate itself: metafor's ``IRLN`` and ``IR``.
    $subset $study_gaps

    $effect_sizes

    References
    ----------
    $Viechtbauer

    Examples
    --------
    >>> import ebglm
    >>> abstainers = ebglm.datasets.load("coffee").query("cups == 0").set_index("study")
    >>> logs = ebglm.single_rates(abstainers, events="cases", exposure="years")
    >>> logs.loc["Cohort 01", ["estimate", "raw_se"]].astype(float).round(2).tolist()
    [-5.39, 0.09]
    """
    check_choice("measure", measure, ("log", "rate"))
    studies = Studies(data, {"events": events, "exposure": exposure}, subset, missing)
    counts, (time,) = _read_rates(studies, "")
    warn_if_sparse(studies, counts, time == 0, "EBGLM")
    corrected, faults = add_half_if_empty(counts)[0], {"no exposure": time == 0}
    rate = corrected / time
    if measure == "rate":
        return studies.result(counts[0] / time, np.sqrt(rate / time), faults, level_factor=rate)
    return studies.result(np.log(rate), corrected**-0.5, faults, level_factor=rate ** (_KEPT - 1))


@quietly
def rate_contrasts(
    data: Frame,
    *,
    treated: Arm,
    control: Arm,
    measure: str = "log-ratio",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """The treated arm's rate of events against the control arm's. Events are taken as Poisson.

    If one arm has no events, 1/2 is added to both, except in the estimate of a difference. A study
    with no events at all has no ratio. When events are few, fit the counts with ``EBGLM``.

    Parameters
    ----------
    $studies
    treated, control : dict or tuple
        Each arm's columns: ``{"events": ..., "exposure": ...}``, or a tuple in that order.
    measure : {"log-ratio", "difference"}
        The log of the rates' ratio, or their difference: metafor's ``IRR`` and ``IRD``.
    $subset $study_gaps

    $effect_sizes

    References
    ----------
    $Viechtbauer

    Examples
    --------
    >>> import ebglm
    >>> cohorts = ebglm.datasets.load("coffee").groupby("study")
    >>> ends = cohorts.last().join(cohorts.first().add_suffix("0"))
    >>> logs = ebglm.rate_contrasts(ends, treated=("cases", "years"), control=("cases0", "years0"))
    >>> logs.loc["Cohort 01", ["estimate", "raw_se"]].astype(float).round(2).tolist()
    [-0.17, 0.17]
    """
    check_choice("measure", measure, ("log-ratio", "difference"))
    studies = Studies(data, arm_columns(treated, control, [RATE_PARTS]), subset, missing)
    counts, time = _read_rates(studies, *(f"{arm} " for arm in ARMS))
    unexposed, ratio = (time == 0).any(axis=0), measure == "log-ratio"
    faults = {"an arm has no exposure": unexposed}
    warn_if_sparse(studies, counts, unexposed, "EBGLM")
    corrected = add_half_if_empty(counts)
    log_ratio = np.log(corrected[0] / time[0]) - np.log(corrected[1] / time[1])
    if ratio:
        faults["no events in either arm"] = counts.sum(axis=0) == 0
    expected = corrected.sum(axis=0) * time / time.sum(axis=0)
    null, own = (
        (1 / each if ratio else each / time**2).sum(axis=0) for each in (expected, corrected)
    )
    share = log_share(expected.min(axis=0)) if ratio else 0
    errors = contrast_errors(null, own, (1 / expected).sum(axis=0), share)
    estimate = log_ratio if ratio else counts[0] / time[0] - counts[1] / time[1]
    margins = null / (1 / time).sum(axis=0)
    return studies.result(estimate, np.sqrt(own), faults, **errors, margin_factor=margins)
