"""Samples as studies describe them: a size, with a mean and sd, or with quantiles."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from ebglm.arrays import Bools, Floats
from ebglm.design import Arm, Column, Frame
from ebglm.design.arms import ARMS, arm_parts
from ebglm.design.checks import fractional
from ebglm.effects.quantiles import FIVE_NUMBERS, from_quantiles
from ebglm.effects.studies import Studies
from ebglm.exceptions import warn

PARTS = ("mean", "sd", "size")
_FEWEST_FOR_QUANTILES = 5


class Samples(NamedTuple):
    """One or two samples of each study (arms x k).

    A mean is as precise as that of ``effective`` subjects, and an sd is worth ``df``. Both are
    lower than the ``size`` gives if they were worked out from quantiles.
    """

    mean: Floats
    sd: Floats
    size: Floats
    effective: Floats
    df: Floats


def read_arms(
    data: Frame, treated: Arm, control: Arm, symmetric: bool, subset: Column | None, missing: str
) -> tuple[Studies, Samples]:
    """The two arms of each study."""
    arms = dict(zip(ARMS, (treated, control), strict=True))
    samples = {
        f"{arm} ": specs if _has_quantiles(specs) else arm_parts(arm, specs, [PARTS])
        for arm, specs in arms.items()
    }
    studies, found = read_samples(data, samples, symmetric, subset, missing)
    for arm, specs in arms.items():
        if not isinstance(specs, Mapping):
            _check_order(studies, arm)
    return studies, found


def _has_quantiles(specs: Arm) -> TypeGuard[Mapping[str, Column]]:
    return isinstance(specs, Mapping) and any(part in specs for part in FIVE_NUMBERS)


def _check_order(studies: Studies, arm: str) -> None:
    """Refuse sizes that are not even a split arm's, if another column could be the sizes."""
    mean, sd, size = (studies.values[f"{arm} {part}"] for part in PARTS)
    if not (size > np.floor(size)).any():
        return
    if any(not (fractional(values) | (values < 1)).any() for values in (mean, sd)):
        remedy = (
            "A tuple holds an arm's mean, sd and size, in that order. If these are sizes, give "
            'the arm as {"mean": ..., "sd": ..., "size": ...}.'
        )
        unsplit = fractional(12 * size) & fractional(5 * size)
        studies.refuse(f"{arm} size", unsplit, "is fractional", remedy)


def read_samples(
    data: Any, samples: Mapping[str, Mapping[str, Any]], symmetric: bool, subset: Any, missing: str
) -> tuple[Studies, Samples]:
    """``samples`` maps the prefix of each one's keywords to its columns, by part."""
    quantiles = any(map(_has_quantiles, samples.values()))
    parts = PARTS + FIVE_NUMBERS if quantiles else PARTS
    for prefix, specs in samples.items():
        _check_parts(prefix, set(specs))
    columns = {
        prefix + part: specs.get(part) for prefix, specs in samples.items() for part in parts
    }
    optional = [keyword for keyword in columns if quantiles and not keyword.endswith("size")]
    studies = Studies(data, columns, subset, missing, optional)
    mean, sd, size, *five = np.array(
        [[studies.values[prefix + part] for prefix in samples] for part in parts]
    )
    found = Samples(mean, sd, size, size, np.maximum(size - 1, 1))
    if quantiles:
        for prefix in samples:
            _check_rising(studies, prefix)
        found = _fill(found, np.array(five), symmetric)
        for arm, prefix in enumerate(samples):
            studies.require(prefix + "mean", found.mean[arm])
            studies.require(prefix + "sd", found.sd[arm])
    return studies, found


def _check_parts(prefix: str, given: set[str]) -> None:
    spreads = [pair <= given for pair in ({"q1", "q3"}, {"minimum", "maximum"})]
    halves = len(given & set(FIVE_NUMBERS) - {"median"}) != 2 * sum(spreads)
    complete = given & {"mean", "median"} if any(spreads) else {"mean", "sd"} <= given
    if halves or not complete or "size" not in given or given - {*PARTS, *FIVE_NUMBERS}:
        raise ValueError(
            f"Each {prefix}sample needs a size, with a mean and sd, or with a mean or median and "
            f"q1 and q3, minimum and maximum, or all four; got {sorted(given)}."
        )


def _check_rising(studies: Studies, prefix: str) -> None:
    highest = np.full(len(studies.index), np.nan)
    for part in FIVE_NUMBERS:
        values = studies.values[prefix + part]
        remedy = f"{', '.join(FIVE_NUMBERS)} must be in rising order."
        studies.refuse(prefix + part, values < highest, "is below a lower quantile", remedy)
        highest = np.fmax(highest, values)


def _fill(samples: Samples, five: Floats, symmetric: bool) -> Samples:
    """Fill the gaps in the means and sds from the five numbers (5 x arms x k)."""
    mean, sd, size, effective, df = (values.copy() for values in samples)
    has_spread: Bools = ~(np.isnan(five[0] + five[4]) & np.isnan(five[1] + five[3]))
    chosen = np.isnan(mean + sd) & has_spread & (size >= _FEWEST_FOR_QUANTILES)
    found = from_quantiles(five[:, chosen], size[chosen], symmetric)
    no_mean, no_sd = np.isnan(mean[chosen]), np.isnan(sd[chosen])
    if found.shape and no_mean.any() and len(mean) == 1:  # in a difference the error mostly cancels
        warn(
            "The quantiles are skewed, so the means worked out from them rest on a guess at the "
            "tail. They share that error, and the limits of their pooled mean may be too narrow. "
            "Compare them with the studies that report a mean."
        )
    mean[chosen & np.isnan(mean)] = found.mean[no_mean]
    sd[chosen & np.isnan(sd)] = found.sd[no_sd]
    effective[chosen] /= np.where(no_mean, found.inflation, 1)
    df[chosen] = np.where(no_sd, found.df, df[chosen])
    return Samples(mean, sd, size, effective, df)
