"""Effect sizes from 2 x 2 tables, one row a study.

Cells are 4 x k: the treated arm's events and non-events, then the control arm's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Bools, Floats
from ebglm.core.fourfold import empirical_logit, logit_variance
from ebglm.design import Arm, Column, Frame
from ebglm.design.arms import TABLE_FORMS, arm_columns, check_not_totals, table_cells
from ebglm.design.checks import refuse
from ebglm.effects.counts import add_half_if_empty, check_events, log_share, warn_if_sparse
from ebglm.effects.studies import Studies, contrast_errors, quietly
from ebglm.exceptions import check_choice


def read_tables(
    data: Frame, treated: Arm, control: Arm, subset: Column | None, missing: str
) -> tuple[Studies, Floats, Bools]:
    """The studies, their cells, and which of them have an arm without subjects."""
    studies = Studies(data, arm_columns(treated, control, TABLE_FORMS), subset, missing)
    cells = table_cells(studies.values, studies.names, studies.index)
    check_not_totals(treated, control, cells, studies.names)
    check_events(studies, "treated events", "control events")
    return studies, cells, np.asarray((_sizes(cells) == 0).any(axis=0))


def _sizes(cells: Floats) -> Floats:
    return cells[::2] + cells[1::2]


def _risks(cells: Floats) -> Floats:
    return cells[::2] / _sizes(cells)


def _cox_variance(cells: Floats) -> Floats:
    return ((_sizes(cells) - 1) / (cells[::2] * cells[1::2])).sum(axis=0)


def _risk_ratio_variance(cells: Floats) -> Floats:
    return (cells[1::2] / _sizes(cells) / cells[::2]).sum(axis=0)


def _difference_variance(cells: Floats) -> Floats:
    sizes = _sizes(cells)
    return (cells[::2] * cells[1::2] / (sizes * sizes * sizes)).sum(axis=0)


def _probit_variance(cells: Floats) -> Floats:
    risks = _risks(cells)
    squared_density = np.exp(-(special.ndtri(risks) ** 2)) / (2 * np.pi)
    return (risks * (1 - risks) / _sizes(cells) / squared_density).sum(axis=0)


def peto_score(cells: Floats) -> tuple[Floats, Floats]:
    """The treated events less those expected under no effect, and their variance."""
    a, b, c, d = cells
    total = cells.sum(axis=0)
    margins = (a + b) * (c + d) * (a + c) * (b + d)
    return (a * d - b * c) / total, margins / (total**2 * np.maximum(total - 1, 1))


class TableMeasure(NamedTuple):
    """A measure's estimate and variance, as functions of the cells.

    ``share`` is the part of its own variance that cancels its bias, given the expected cells.
    """

    estimate: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    share: Callable[[Floats], Floats | float] = lambda cells: 0.0


MEASURES = {
    "odds-ratio": TableMeasure(
        empirical_logit, logit_variance, lambda cells: log_share(cells.min(axis=0))
    ),
    "cox": TableMeasure(lambda cells: empirical_logit(cells - 0.5), _cox_variance, lambda _: 1.0),
    "peto": TableMeasure(
        lambda cells: np.divide(*peto_score(cells)), lambda cells: 1 / peto_score(cells)[1]
    ),
    "risk-ratio": TableMeasure(
        lambda cells: np.log(np.divide(*_risks(cells))),
        _risk_ratio_variance,
        lambda cells: log_share(cells[::2].min(axis=0)) * (1 - _risks(cells).mean(axis=0)),
    ),
    "risk-difference": TableMeasure(
        lambda cells: np.subtract(*_risks(cells)), _difference_variance
    ),
    "probit": TableMeasure(
        lambda cells: np.subtract(*special.ndtri(_risks(cells))),
        _probit_variance,
        lambda cells: 4 / 3 * log_share(cells.min(axis=0)),
    ),
}


def _result(
    studies: Studies, cells: Floats, faults: dict[str, Bools], name: str, method: str = "if-empty"
) -> pd.DataFrame:
    """The frame of a measure. The first of the ``faults`` marks the tables that lack an arm."""
    warn_if_sparse(studies, cells, next(iter(faults.values())), "EBOddsRatioRegression")
    measure = MEASURES[name]
    positive = cells + 0.5 if method == "add-half" else add_half_if_empty(cells)
    estimate = measure.estimate(cells if name in ("peto", "risk-difference") else positive)
    own = measure.variance(cells if name == "peto" else positive)
    risk = (positive[0] + positive[2]) / positive.sum(axis=0)
    expected = np.repeat(_sizes(positive), 2, axis=0) * [risk, 1 - risk, risk, 1 - risk]
    null = own if name == "peto" else measure.variance(expected)
    share = 0 if method == "add-half" else measure.share(expected)  # that leaves no bias
    errors = contrast_errors(null, own, logit_variance(expected), share)
    margins = null / (1 / _sizes(positive)).sum(axis=0)
    return studies.result(estimate, np.sqrt(own), faults, **errors, margin_factor=margins)


def _no_ratio(cells: Floats, empty_arm: Bools) -> dict[str, Bools]:
    """Adding 1/2 would give a table without events a ratio made of its arms' sizes."""
    return {
        "an arm has no subjects": empty_arm,
        "no events in either arm": cells[0] + cells[2] == 0,
    }


@quietly
def log_odds_ratios(
    data: Frame,
    *,
    treated: Arm,
    control: Arm,
    method: str = "add-half",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Log odds ratios of 2 x 2 tables, treated against control.

    A table with no events, or nothing but events, has no ratio. If more than one table, and more
    than a fifth of them, have an empty cell, a warning says to fit the tables themselves with
    `EBOddsRatioRegression`. Counts may be fractional, as when two comparisons share a control arm.

    Parameters
    ----------
    $studies $count_arms
    method : {"add-half", "cox", "if-empty", "peto"}
        Add 1/2 to every cell, as with metafor's ``to = "all"``; subtract it, as Cox advises for
        weighted analyses, which needs every cell to be above 1/2; add it only in tables with an
        empty cell, which is metafor's default; or take Peto's one-step estimate, which adds nothing
        but is biased unless the ratio is near 1.
    $subset $study_gaps

    $effect_sizes

    References
    ----------
    Cox (1970), Analysis of Binary Data.

    Yusuf, Peto, Lewis, Collins and Sleight (1985), Progress in Cardiovascular Diseases 27, 335-371.

    Examples
    --------
    >>> import numpy as np
    >>> import ebglm
    >>> odds = ebglm.log_odds_ratios(
    ...     ebglm.datasets.load("smoking"),
    ...     treated=("case_smokers", "case_nonsmokers"),
    ...     control=("control_smokers", "control_nonsmokers"),
    ... )
    >>> res = ebglm.EBNormalRegression.from_formula("estimate ~ 1", odds, se="se").fit()
    >>> res.summary_frame(transform=np.exp)["estimate"].round(1).tolist()
    [5.1]
    """
    check_choice("method", method, ("add-half", "cox", "if-empty", "peto"))
    studies, cells, empty_arm = read_tables(data, treated, control, subset, missing)
    faults = _no_ratio(cells, empty_arm) | {"only events in both arms": cells[1] + cells[3] == 0}
    if method == "cox":
        empty = (cells <= 0.5).any(axis=0) & ~np.any([studies.gaps, *faults.values()], axis=0)
        remedy = 'Use method="add-half", or fit the tables exactly with EBOddsRatioRegression.'
        refuse(empty, studies.index, "Cox's transform is undefined for the empty cell", remedy)
    return _result(studies, cells, faults, method if method in MEASURES else "odds-ratio", method)


@quietly
def log_risk_ratios(
    data: Frame,
    *,
    treated: Arm,
    control: Arm,
    method: str = "if-empty",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Log risk ratios of 2 x 2 tables, treated against control: metafor's measure ``RR``.

    A table with no events has no ratio. Counts may be fractional.

    Parameters
    ----------
    $studies $count_arms
    method : {"if-empty", "add-half"}
        Add 1/2 to each cell of the tables that have an empty one, or of all tables.
    $subset $study_gaps

    $effect_sizes

    References
    ----------
    $Viechtbauer

    Examples
    --------
    >>> import ebglm
    >>> ratios = ebglm.log_risk_ratios(
    ...     ebglm.datasets.load("scans"), treated=("tp", "fn"), control=("fp", "tn")
    ... )
    >>> ratios.loc["Study 01", ["estimate", "raw_se"]].astype(float).round(2).tolist()
    [2.79, 0.32]
    """
    check_choice("method", method, ("if-empty", "add-half"))
    studies, cells, empty_arm = read_tables(data, treated, control, subset, missing)
    return _result(studies, cells, _no_ratio(cells, empty_arm), "risk-ratio", method)


@quietly
def risk_differences(
    data: Frame,
    *,
    treated: Arm,
    control: Arm,
    measure: str = "risk",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Differences of risks in 2 x 2 tables, treated minus control.

    Where a cell is empty the standard errors have 1/2 added to each cell. Unlike metafor's, the
    difference of risks is left as observed. Counts may be fractional.

    Parameters
    ----------
    $studies $count_arms
    measure : {"risk", "probit"}
        metafor's ``RD`` and ``PBIT``. The second is the difference of the risks' normal scores, in
        which the estimate has the 1/2 too. That is the standardised difference of a normal outcome
        that was cut in two, and can be pooled with `hedges_g`.
    $subset $study_gaps

    $effect_sizes

    References
    ----------
    $Viechtbauer

    Examples
    --------
    >>> import ebglm
    >>> gaps = ebglm.risk_differences(
    ...     ebglm.datasets.load("scans"), treated=("tp", "fn"), control=("fp", "tn")
    ... )
    >>> gaps.loc["Study 01", ["estimate", "raw_se"]].astype(float).round(2).tolist()
    [0.77, 0.06]
    """
    check_choice("measure", measure, ("risk", "probit"))
    studies, cells, empty_arm = read_tables(data, treated, control, subset, missing)
    name = "risk-difference" if measure == "risk" else measure
    return _result(studies, cells, {"an arm has no subjects": empty_arm}, name)
