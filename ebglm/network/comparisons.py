"""A network's data: every pair of arms in every study, from a table of pairs or of arms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.constants import SPARSE_SHARE
from ebglm.core.multilevel.errors import by_size
from ebglm.design import Labels, as_frame, column, to_labels
from ebglm.design.checks import fractional, name_units, refuse
from ebglm.design.mask import RowMask
from ebglm.exceptions import warn
from ebglm.inference.contrasts import check_pairs
from ebglm.storage import stored

EVENTS = {"odds-ratio": "log odds ratio", "risk-ratio": "log risk ratio"}
MEANS = {"difference": "mean difference", "standardized": "standardised mean difference"}


@stored("network-comparisons")
@dataclass(frozen=True)
class Comparisons:
    """Each ``estimate`` is of ``first`` less ``second``, which are places in ``treatments``.

    The first has the lower place, and the rows are in order of study, first and second.
    """

    study: Labels
    treatments: pd.Index
    first: Ints
    second: Ints
    estimate: Floats
    variance: Floats

    @classmethod
    def of(cls, study: Labels, ends: Labels, estimate: Floats, variance: Floats) -> "Comparisons":
        """From pairs in any order. ``ends`` has all the first treatments, then all the second."""
        left, right = ends.codes.reshape(2, -1)
        first, second = np.minimum(left, right), np.maximum(left, right)
        order = np.lexsort((second, first, study.codes))
        turned = (np.sign(right - left) * estimate)[order]
        return cls(
            study.take(order), ends.levels, first[order], second[order], turned, variance[order]
        )


def read_rows(
    frame: pd.DataFrame, labels: Mapping[str, object], numbers: Mapping[str, object], *optional: str
) -> RowMask:
    """The keywords' columns, in the rows that have no gap. Optional ones may also be 0."""
    rows = RowMask(frame.index)
    rows.add_keywords(frame, {**labels, **numbers}, labels, optional)
    rows.settle("drop")
    for keyword in sorted(rows.numbers.keys() & {"events", "total", "sd", "size", "se"}):
        values, may_be_zero = rows.numbers[keyword], keyword in ("events", *optional)
        wrong, fault = (values < 0, "negative") if may_be_zero else (values <= 0, "not positive")
        refuse(wrong, rows.labels["study"], f"{rows.sources[keyword]!r} is {fault}", "Correct it.")
    return rows


def refuse_repeats(study: Labels, codes: Ints, what: str, remedy: str) -> None:
    """No code may come twice in a study."""
    repeated = pd.Index(study.codes * (codes.max() + 1) + codes).duplicated()
    refuse(repeated, study, f"{what} is given twice", remedy)


def _check_size(treatments: pd.Index) -> None:
    check_pairs(len(treatments), len(treatments), "The network", "Check its treatments' column.")


def read_contrasts(
    data: object, study: object, treatments: Sequence[object], estimate: object, se: object
) -> tuple[Comparisons, int]:
    """The comparisons in a table of pairs, and the number of rows left out."""
    frame = as_frame(data)
    sides = pd.concat([column(frame, side, "treatments") for side in treatments])
    ends = to_labels(sides, "treatment")
    left, right = np.where(ends.codes < 0, np.nan, ends.codes).reshape(2, -1)
    numbers = {"estimate": estimate, "se": se, "first": left, "second": right}
    rows = read_rows(frame, {"study": study}, numbers)
    studies, (effect, error, left, right) = rows.labels["study"], rows.numbers.values()
    refuse(left == right, studies, "A treatment is compared with itself", "Merge those arms.")
    ends = Labels(np.r_[left, right].astype(np.intp), ends.levels).take(slice(None))
    _check_size(ends.levels)
    pairs = Comparisons.of(studies, ends, effect, error**2)
    _check_complete(pairs)
    return pairs, rows.dropped


def _check_complete(pairs: Comparisons) -> None:
    """Only all of a study's pairs give the covariances of its contrasts."""
    study, count = pairs.study, len(pairs.treatments)
    refuse_repeats(study, pairs.first * count + pairs.second, "A comparison", "Keep one.")
    arms = np.bincount(np.unique(study.codes * count + [pairs.first, pairs.second]) // count)
    short = np.bincount(study.codes) < arms * (arms - 1) / 2
    remedy = "List every pair of a study's arms, or use from_arms."
    refuse(short[study.codes], study, "A comparison is missing", remedy)


def read_arms(
    data: object, study: object, treatment: object, numbers: Mapping[str, object], measure: str
) -> tuple[Comparisons, int]:
    """The comparisons in a table of arms, and the number of rows left out."""
    rows = read_rows(as_frame(data), {"study": study, "treatment": treatment}, numbers)
    studies, treatments = rows.labels.values()
    remedy = "Merge those arms, or name them apart."
    refuse_repeats(studies, treatments.codes, "A treatment", remedy)
    _check_size(treatments.levels)
    with np.errstate(all="ignore"):  # the studies that give no estimate are left out below
        level, variance, scale = (_from_events if measure in EVENTS else _from_means)(rows, measure)
    blocks = (
        arms.T[np.array(np.triu_indices(arms.shape[1], 1))] for arms in by_size(studies.codes)
    )
    ends = np.hstack([block.reshape(2, -1) for block in blocks])
    ends = ends[:, np.isfinite(level[ends] + variance[ends]).all(axis=0)]
    if not ends.size:
        raise ValueError("No study has two arms that can be compared. Check study=.")
    first, second = ends
    estimate = level[first] - level[second]
    variance = variance[first] + variance[second] + scale[first] * estimate**2
    pairs = Comparisons.of(studies.take(first), treatments.take(ends.ravel()), estimate, variance)
    if lost := [name for name in treatments.levels if name not in pairs.treatments]:
        warn(f"Left out the treatments {lost}: their studies have one arm, or give no estimate.")
    return pairs, rows.dropped + len(level) - len(np.unique(ends))


def study_totals(study: Labels, values: ArrayLike) -> Floats:
    """For each row, the sum of the values in its study."""
    return np.bincount(study.codes, values).astype(float)[study.codes]


def read_counts(rows: RowMask, subjects: Bools | bool) -> tuple[Floats, Floats]:
    """Events and totals. A total that is not of ``subjects`` is a time, and so is no bound."""
    study, events, total = rows.labels["study"], rows.numbers["events"], rows.numbers["total"]
    name, shares = repr(rows.sources["events"]), fractional(2 * events) & (events.max() <= 1)
    refuse(shares, study, f"{name} is a proportion", "Give the numbers of events.")
    fault = f"{name} exceeds {rows.sources['total']!r}"
    refuse(subjects & (events > total), study, fault, "A total counts all the subjects.")
    return events, total


def positive_cells(rows: RowMask, subjects: Bools | bool = True) -> tuple[Floats, Floats]:
    """The counts, with 1/2 added to each cell of a study that has an empty one."""
    study, (events, total) = rows.labels["study"], read_counts(rows, subjects)
    empty = study_totals(study, (events == 0) | subjects & (events == total)) > 0
    if len(np.unique(study.codes[empty])) > max(1, SPARSE_SHARE * len(study.levels)):
        warn(
            f"The counts are sparse, with an empty cell in {name_units(study, empty)}, so the "
            "estimates may be biased. Compare a fit to the counts themselves, by EBGLM."
        )
    return events + empty / 2, total + empty * subjects


def _from_events(rows: RowMask, measure: str) -> tuple[Floats, Floats, Floats]:
    """Each arm's level and its variance. Without events, a study has no ratio."""
    events, total = positive_cells(rows)
    risk, observed = events / total, rows.numbers["events"] / rows.numbers["total"]
    study, known_scale = rows.labels["study"], np.zeros(len(risk))
    risk[study_totals(study, observed) == 0] = np.nan
    if measure == "risk-ratio":
        return np.log(risk), 1 / events - 1 / total, known_scale
    risk[study_totals(study, 1 - observed) == 0] = np.nan
    return np.log(risk / (1 - risk)), 1 / events + 1 / (total - events), known_scale


def _from_means(rows: RowMask, measure: str) -> tuple[Floats, Floats, Floats]:
    """Each arm's level and its variance, and the relative variance of the sd that is its unit."""
    study, (mean, sd, size) = rows.labels["study"], rows.numbers.values()
    if measure == "difference":
        return mean, sd**2 / size, np.zeros(len(mean))
    pooled = np.sqrt(study_totals(study, (size - 1) * sd**2) / study_totals(study, size - 1))
    return mean / pooled, 1 / size, 1 / (2 * study_totals(study, size))
