"""Ratios by category of dose, with Greenland and Longnecker's covariance."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Bools, Floats, Ints
from ebglm.core.multilevel.terms import totals
from ebglm.core.roots import solve
from ebglm.design import Labels, as_frame
from ebglm.design.checks import refuse
from ebglm.design.known import SamplingCovariance
from ebglm.design.mask import RowMask
from ebglm.effects.covariances import sampling_covariance
from ebglm.exceptions import check_choice, warn
from ebglm.network.comparisons import (
    positive_cells,
    read_counts,
    read_rows,
    refuse_repeats,
    study_totals,
)

MEASURES = ("odds-ratio", "risk-ratio", "rate-ratio")


def read_categories(
    data: object, study: object, measure: object, numbers: Mapping[str, object]
) -> tuple[pd.DataFrame, SamplingCovariance, Floats]:
    """The contrasts with the references, their covariance, and the doses on both sides."""
    frame = as_frame(data)
    if isinstance(measure, str) and measure not in frame:
        check_choice("measure", measure, MEASURES)
        measure = np.full(len(frame), measure)
    rows = read_rows(frame, {"study": study, "measure": measure}, numbers, "se")
    if rows.dropped:
        warn(f"Left out {rows.dropped:,} of the {len(frame):,} categories, for a missing value.")
    (studies, measures), dose = rows.labels.values(), rows.numbers["dose"]
    for name in measures.levels:
        check_choice("measure", name, MEASURES)
    odds, rates = (measures.levels[measures.codes] == name for name in MEASURES[::2])

    if adjusted := "se" in rows.numbers:
        base, (cases, total) = _references(rows), read_counts(rows, ~rates)
        estimate, variance = rows.numbers["estimate"], rows.numbers["se"] ** 2
        with np.errstate(all="ignore"):  # a study without cases is refused below
            events = pseudo_counts(studies, cases, total, estimate, odds)
    else:
        refuse_repeats(studies, pd.factorize(dose)[0], "A dose", "Name each cohort apart.")
        base = pd.Series(dose).groupby(studies.codes).transform("idxmin").to_numpy()
        events, total = positive_cells(rows, ~rates)
    refuse(measures.codes != measures.codes[base], studies, "The measure varies", "Give it one.")
    wrong = ~(events > 0) | (~rates & (events >= total))
    refuse(
        wrong, studies, "A category has no cases, or only cases,", "Check the counts and ratios."
    )
    own = 1 / events + np.select([odds, rates], [1 / (total - odds * events), 0], -1 / total)
    if not adjusted:
        level = np.log(events / (total - odds * events))
        estimate, variance = level - level[base], own + own[base]

    if not (kept := base != np.arange(len(base))).any():
        raise ValueError("No study has two categories to compare. Check study=.")
    columns = {"study": studies.levels.to_flat_index()[studies.codes], "dose": dose}
    columns |= {"reference": dose[base], "estimate": estimate, "se": np.sqrt(variance)}
    contrasts = pd.DataFrame(columns, rows.index)[kept]
    shared = (variance * own[base] / (own + own[base]))[kept]
    covariance = sampling_covariance(contrasts, groups="study", se="se", control_variance=shared)
    return contrasts, covariance, dose[study_totals(studies, kept) > 0]


def _references(rows: RowMask) -> Ints:
    """For each row, the place of its study's reference: the one without a standard error."""
    study, estimate = rows.labels["study"], rows.numbers["estimate"]
    is_reference = ~(rows.numbers["se"] > 0)
    wrong = (study_totals(study, is_reference) != 1) | is_reference & (estimate != 0)
    remedy = "Give it a log ratio of 0 and no standard error, and give the others both."
    refuse(wrong, study, "There is not exactly one reference category", remedy)
    return study_totals(study, is_reference * np.arange(len(estimate))).astype(np.intp)


def pseudo_counts(
    study: Labels, events: Floats, total: Floats, log_ratio: Floats, odds: Bools
) -> Floats:
    """The cases that would give the adjusted ratios, with the margins of each study's table."""
    cases = np.bincount(study.codes, events)

    def fitted(level: Floats) -> Floats:
        linear = level[study.codes] + log_ratio
        return total * np.where(odds, special.expit(linear), np.exp(linear))

    def shortfall(level: Floats) -> tuple[Floats, Floats]:
        counts = fitted(level)
        slope = totals(study.codes, len(cases), counts * (1 - odds * counts / total))
        return cases - totals(study.codes, len(cases), counts), -slope

    # This is the answer for risks and rates, and a lower bound for odds.
    start = np.log(cases / np.bincount(study.codes, total * np.exp(log_ratio)))
    return fitted(solve(shortfall, start, start - 1, start + 50))
