"""Effect sizes from means: of one sample, of two arms, or of one sample measured twice."""

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Bools, Floats
from ebglm.design import Arm, Column, Frame
from ebglm.design.arms import arm_parts
from ebglm.effects.samples import Samples, read_arms, read_samples
from ebglm.effects.studies import Studies, contrast_errors, quietly
from ebglm.exceptions import check_choice


@quietly
def mean_differences(
    data: Frame,
    *,
    treated: Arm,
    control: Arm,
    symmetric: bool = False,
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Differences of means, treated minus control, each arm with its own variance.

    A fit to the table moderates the studies' variances, and pools them further if they go with the
    estimates, as they do when the outcome is skewed. A large study keeps its own.

    Parameters
    ----------
    $studies $mean_arms $symmetric $subset $study_gaps

    $effect_sizes

    References
    ----------
    $Viechtbauer

    Examples
    --------
    >>> import ebglm
    >>> heights = ebglm.datasets.load("seedlings").groupby(["feed", "soil"])["height"]
    >>> cells = heights.agg(["mean", "std", "size"])
    >>> soils = cells.loc["nitrate"].join(cells.loc["none"].add_suffix("0"))
    >>> arms = {"treated": ("mean", "std", "size"), "control": ("mean0", "std0", "size0")}
    >>> ebglm.mean_differences(soils, **arms)["estimate"].round(1).to_dict()
    {'loam': 2.2, 'sand': 5.1}
    """
    studies, arms = read_arms(data, treated, control, symmetric, subset, missing)
    return _sum_of_means(studies, arms, logarithmic=False)


@quietly
def log_response_ratios(
    data: Frame,
    *,
    treated: Arm,
    control: Arm,
    symmetric: bool = False,
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Logs of the ratios of positive means, treated over control: metafor's measure ``ROM``.

    Parameters
    ----------
    $studies $mean_arms $symmetric $subset $study_gaps

    $effect_sizes

    References
    ----------
    Hedges, Gurevitch and Curtis (1999), Ecology 80, 1150-1156.

    Examples
    --------
    >>> import ebglm
    >>> heights = ebglm.datasets.load("seedlings").groupby(["feed", "soil"])["height"]
    >>> cells = heights.agg(["mean", "std", "size"])
    >>> soils = cells.loc["nitrate"].join(cells.loc["none"].add_suffix("0"))
    >>> arms = {"treated": ("mean", "std", "size"), "control": ("mean0", "std0", "size0")}
    >>> ebglm.log_response_ratios(soils, **arms)["estimate"].round(2).to_dict()
    {'loam': 0.1, 'sand': 0.23}
    """
    studies, arms = read_arms(data, treated, control, symmetric, subset, missing)
    return _sum_of_means(studies, arms, logarithmic=True)


@quietly
def hedges_g(
    data: Frame,
    *,
    treated: Arm,
    control: Arm,
    symmetric: bool = False,
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Differences of means over the pooled standard deviation, with Hedges' exact bias correction.

    This is metafor's measure ``SMD``. The variance is ``1/n1 + 1/n0 + g**2 / (2 (n1 + n0))``.
    ``raw_se`` takes it at the study's own g. ``se`` takes it at 0 for a small study, and nearer its
    own g for a large one.

    Parameters
    ----------
    $studies $mean_arms $symmetric $subset $study_gaps

    $effect_sizes

    References
    ----------
    Hedges (1981), Journal of Educational Statistics 6, 107-128.

    Examples
    --------
    >>> import ebglm
    >>> heights = ebglm.datasets.load("seedlings").groupby(["feed", "soil"])["height"]
    >>> cells = heights.agg(["mean", "std", "size"])
    >>> soils = cells.loc["nitrate"].join(cells.loc["none"].add_suffix("0"))
    >>> arms = {"treated": ("mean", "std", "size"), "control": ("mean0", "std0", "size0")}
    >>> ebglm.hedges_g(soils, **arms)["estimate"].round(2).to_dict()
    {'loam': 1.38, 'sand': 3.58}
    """
    studies, arms = read_arms(data, treated, control, symmetric, subset, missing)
    return _standardised(studies, arms)


@quietly
def single_means(
    data: Frame,
    *,
    size: Column,
    mean: Column | None = None,
    sd: Column | None = None,
    median: Column | None = None,
    q1: Column | None = None,
    q3: Column | None = None,
    minimum: Column | None = None,
    maximum: Column | None = None,
    measure: str = "mean",
    symmetric: bool = False,
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """The mean of one sample in each study, as reported or from its quantiles.

    The table also has the standard deviation, as ``std_dev``. Quantiles cannot fix the tail of a
    skewed outcome, so the pooled mean of such samples is covered too seldom, and a warning says so.

    Parameters
    ----------
    $studies
    size, mean, sd : str or array_like
        The number of subjects, and their mean and standard deviation.
    median, q1, q3, minimum, maximum : str or array_like, optional
        A missing mean or sd is worked out from the quartiles, the range or both, if the size is 5
        or more. A mean also needs the median. ``se`` allows for the loss of precision.
    measure : {"mean", "log", "standardized"}
        The mean, its log, or the mean over the sd with Hedges' correction: metafor's ``MN``,
        ``MNLN`` and ``SMN``.
    $symmetric $subset $study_gaps

    $effect_sizes

    References
    ----------
    Luo, Wan, Liu and Tong (2018), Statistical Methods in Medical Research 27, 1785-1805.

    Wan, Wang, Liu and Tong (2014), BMC Medical Research Methodology 14, 135.

    Shi, Luo, Weng, Zeng, Lin, Chu and Tong (2020), Research Synthesis Methods 11, 641-654.

    Examples
    --------
    >>> import ebglm
    >>> schools = ebglm.datasets.load("pupils").groupby("school")["score"].describe()
    >>> found = ebglm.single_means(schools, size="count", q1="25%", median="50%", q3="75%")
    >>> found.loc["School A", ["estimate", "std_dev"]].astype(float).round(1).tolist()
    [40.4, 6.8]
    """
    check_choice("measure", measure, ("mean", "log", "standardized"))
    given = {"mean": mean, "sd": sd, "size": size, "median": median}
    given |= {"q1": q1, "q3": q3, "minimum": minimum, "maximum": maximum}
    specs = {part: spec for part, spec in given.items() if spec is not None}
    studies, sample = read_samples(data, {"": specs}, symmetric, subset, missing)
    if measure == "standardized":
        return _standardised(studies, sample, std_dev=sample.sd[0])
    return _sum_of_means(studies, sample, measure == "log", std_dev=sample.sd[0])


@quietly
def paired_changes(
    data: Frame,
    *,
    before: Arm,
    after: Arm,
    correlation: Column,
    size: Column,
    measure: str = "difference",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """The change in the mean of one sample that was measured twice, after less before.

    If studies report the mean and sd of the changes themselves, use `single_means`.

    Parameters
    ----------
    $studies
    before, after : dict or tuple
        Each occasion's columns: ``{"mean": ..., "sd": ...}``, or a tuple in that order.
    correlation, size : str or array_like
        The correlation between the two occasions, and the number of pairs.
    measure : {"difference", "log-ratio", "standardized", "change-standardized"}
        metafor's ``MC``, ``ROMC``, ``SMCR`` and ``SMCC``. The last two divide the difference by the
        sd before, and by the sd of the changes. Both have Hedges' correction.
    $subset $study_gaps

    $effect_sizes

    References
    ----------
    Becker (1988), British Journal of Mathematical and Statistical Psychology 41, 257-278.

    Gibbons, Hedeker and Davis (1993), Journal of Educational Statistics 18, 271-279.

    Examples
    --------
    >>> import ebglm
    >>> pupils = ebglm.datasets.load("pupils").groupby("school")
    >>> schools = pupils["score"].agg(["mean", "std", "size"])
    >>> schools = schools.join(pupils["intake"].agg(["mean", "std"]).add_suffix("0"))
    >>> gains = ebglm.paired_changes(
    ...     schools, before=("mean0", "std0"), after=("mean", "std"), correlation=0.7, size="size"
    ... )
    >>> gains.loc["School A", ["estimate", "raw_se"]].astype(float).round(2).tolist()
    [0.26, 0.73]
    """
    measures = ("difference", "log-ratio", "standardized", "change-standardized")
    check_choice("measure", measure, measures)
    columns = {
        f"{occasion} {part}": spec
        for occasion, specs in (("after", after), ("before", before))
        for part, spec in arm_parts(occasion, specs, [("mean", "sd")]).items()
    }
    studies = Studies(data, columns | {"correlation": correlation, "size": size}, subset, missing)
    last, last_sd, first, first_sd, r, pairs = studies.values.values()
    studies.refuse("correlation", np.abs(r) > 1, "is outside -1 to 1", "Give correlations.")
    faults, change = {}, last - first
    if measure == "log-ratio":
        faults["a mean is not positive"] = np.minimum(first, last) <= 0
        change, last_sd, first_sd = np.log(last / first), last_sd / last, first_sd / first
    sd = np.hypot(last_sd - r * first_sd, np.sqrt(1 - r**2) * first_sd)
    unshared = None
    if measure == "standardized":
        faults["perfect correlation"] = r == 1
        sd, unshared = first_sd, 2 * (1 - r)
    changes = Samples(*np.array([change, sd, pairs, pairs, np.maximum(pairs - 1, 1)])[:, None])
    if measure.endswith("standardized"):
        return _standardised(studies, changes, faults, unshared)
    return _sum_of_means(studies, changes, False, faults)


def _contrast(values: Floats) -> Floats:
    """The first of two arms less the second, or a lone sample's own values."""
    return values[0] - values[1] if len(values) == 2 else values[0]


def _sum_of_means(
    studies: Studies,
    samples: Samples,
    logarithmic: bool,
    faults: dict[str, Bools] | None = None,
    **extra: Floats,
) -> pd.DataFrame:
    """The result for a mean or a difference of two, or the same of their logs."""
    mean, sd, size, effective, df = samples
    faults = {"an arm has no subjects": size.min(axis=0) < 1, **(faults or {})}
    if logarithmic:
        faults["a mean is not positive"] = mean.min(axis=0) <= 0
        mean, sd = np.log(mean), sd / mean
    raw_se = np.hypot.reduce(sd / np.sqrt(size))
    own = raw_se if effective is size else np.hypot.reduce(sd / np.sqrt(effective))
    faults["no spread"] = raw_se == 0

    size_factor = (1 / effective).sum(axis=0)
    # Satterthwaite's df at equal variances, which owe nothing to the observed ones.
    extra["spread_df"] = size_factor**2 / (1 / effective**2 / df).sum(axis=0)
    extra["spread"] = own / np.sqrt(size_factor)
    if len(sd) == 2:  # skewness shows best within studies, where their different scales cancel
        extra["spread_share"] = sd[0] / sd.sum(axis=0)
    if logarithmic:  # a log is too low by half its variance; weights that fall with it cancel that
        extra["level_factor"] = np.exp(_contrast(mean) * _contrast(1 / effective) / size_factor / 2)
    return studies.result(_contrast(mean), raw_se, faults, se=own.copy(), **extra)


def _standardised(
    studies: Studies,
    samples: Samples,
    faults: dict[str, Bools] | None = None,
    unshared: Floats | None = None,
    **extra: Floats,
) -> pd.DataFrame:
    """The result for a mean, or a difference of two, over the pooled standard deviation.

    For pairs over the sd of one occasion, ``unshared`` is the variance of a change in its units.
    """
    mean, sd, size, effective, own_df = samples
    total = size.sum(axis=0)
    df = total - len(size)
    pooled = np.hypot.reduce(sd * np.sqrt((size - 1) / df))
    values, places = pd.factorize(df, use_na_sentinel=False)[::-1]
    correction = special.poch((values - 1) / 2, 0.5) / np.sqrt(values / 2)
    g = correction[places] * _contrast(mean) / pooled
    too_few = (size.min(axis=0) < 1) | (df < 2)
    faults = {"too few subjects": too_few, **(faults or {}), "no spread": pooled == 0}

    # The variance is the first of these, and the second times the square of g.
    factor = 1 if unshared is None else unshared
    from_means = factor * (1 / effective).sum(axis=0)
    from_sd = ((size - 1) ** 2 / own_df).sum(axis=0) / (2 * df * total)
    errors = contrast_errors(from_means, from_means + from_sd * g**2, from_means)
    if unshared is not None:  # it is an estimate too, and goes with g
        extra |= {"spread": np.sqrt(unshared), "spread_df": df}
    raw_se = np.sqrt(factor * (1 / size).sum(axis=0) + g**2 / (2 * total))
    return studies.result(g, raw_se, faults, **errors, **extra)
