"""The sampling errors: known variances or standard errors, or standard errors with their df."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from ebglm.arrays import Floats
from ebglm.core.borrowing import Makeup, borrowed_factors
from ebglm.core.flexible.base import ErrorLaw
from ebglm.core.gaussian.factor import orthonormal
from ebglm.core.variances.guard import level_score
from ebglm.core.variances.moderation import t_excess
from ebglm.design import Column, Design, name_rows
from ebglm.design.checks import refuse
from ebglm.inference.nested import OTHER_ROWS
from ebglm.inference.review import SIZE

DOUBT_SCORE = 2.58  # two-sided 1%: the summary speaks only on firm evidence
ESTIMATED, APPROXIMATE = "estimated errors", "approximate errors"
MAKEUP, BORROWED = Makeup._fields[3:], "borrowed factor"
OPTIONAL = (*MAKEUP, "range_min", "range_max", SIZE)  # a first stage's columns, which may have gaps


def one_of(variance: Column | None, se: Column | None) -> dict[str, Column | None]:
    """The keyword that was given, with its value."""
    if (variance is None) == (se is None):
        raise ValueError("Give exactly one of variance= and se=, for the estimates' known error.")
    return {"variance": variance} if se is None else {"se": se}


def error_keywords(
    variance: Any, se: Any, nobs: Any, df: Any, covariance: Any, frame: Any = None
) -> dict[str, Any]:
    """The design's keywords for the sampling errors, which may have gaps if ``nobs`` is given."""
    columns = set(frame.columns) if isinstance(frame, pd.DataFrame) else set()
    has_sizes = SIZE in columns and ("raw_se" in columns or is_numeric_dtype(frame[SIZE]))
    sizes = {SIZE: SIZE} if has_sizes else {}  # so that a saved fit has them
    if covariance is not None:
        if any(other is not None for other in (variance, se, nobs, df)):
            raise ValueError("covariance= has the variances on its diagonal. Give it alone.")
        return {"covariance": covariance, "numbers": sizes, "optional": OPTIONAL}
    given = one_of(variance, se) | sizes
    if nobs is not None and df is not None:
        raise ValueError("Give nobs= for sample variances or df= for moderated ones, not both.")
    if nobs is not None:
        return {"numbers": given | {"nobs": nobs}, "optional": tuple(given)}
    if df is not None and not (np.isscalar(df) and df == np.inf):
        return {"numbers": given | {"df": df}, "optional": OPTIONAL}
    name = se if isinstance(se, str) else getattr(se, "name", None)
    if "spread_df" not in columns:
        columns.discard("spread")  # it is the user's own
    if name == "se" and "raw_se" in columns:
        given |= {part: part for part in OPTIONAL if part in columns}
    return {
        "numbers": given | (_error_tails(name, columns) if df is None else {}),
        "optional": OPTIONAL,
    }


def _error_tails(name: object, columns: set[object]) -> dict[str, str | float]:
    """What the columns of one of our first stages say about the law of the errors in ``name``.

    Errors that are not normal would pass for a prior that is not. So moderated t tests bring their
    df, and where those are not at hand the errors are marked as estimated or as approximate.
    """
    if name == "se" and columns >= {"raw_se", "df", "se_ratio"}:
        return {"df": "df", "se_ratio": "se_ratio"}
    if name == "std_err" and columns >= {"raw_se", "df", "adjusted_pvalue"}:
        return {"df": "df"}
    if "raw_se" not in columns:
        return {}
    return {ESTIMATED if "design_df" in columns else APPROXIMATE: 1.0}


def with_borrowing(design: Design, fitted: Design) -> Design:
    """The design with the factors that its variances get from the ``fitted`` rows, if any."""
    if not design.numbers.keys() & MAKEUP:
        return design
    rows = _makeup(design)
    factors = borrowed_factors(rows, _makeup(fitted) if len(fitted.endog) else rows)
    return replace(design, numbers=design.numbers | {BORROWED: factors})


def _makeup(design: Design) -> Makeup:
    gaps = np.full(len(design.endog), np.nan)
    parts = {part: design.numbers.get(part, gaps) for part in MAKEUP}
    for part in ("level_factor", "margin_factor", "spread", "spread_df"):
        refuse(
            parts[part] <= 0, design.index, f"{part!r} is not positive", "Correct it, or drop it."
        )
    parts["spread"] = np.where(np.isnan(parts["spread_df"]), np.nan, parts["spread"])
    return Makeup(design.exog, design.endog, np.sqrt(_given_variance(design)), **parts)


def doubt_about_errors(design: Design) -> str | None:
    """Why the law of the sampling errors is not known, if it is not."""
    return next((mark for mark in (ESTIMATED, APPROXIMATE) if mark in design.numbers), None)


def to_variance(keyword: str, values: Floats, name: str, index: pd.Index) -> Floats:
    """Variances from the values (k, or k x m) of either keyword. Gaps pass through."""
    least = 1e-154 if keyword == "se" else 1e-308  # where floating point ends
    wrong = (values < least) | (values > 1 / least)
    if wrong.any():
        rows = name_rows(index, np.flatnonzero(wrong.reshape(len(index), -1).any(axis=1)))
        kind = "Standard errors" if keyword == "se" else "Variances"
        raise ValueError(
            f"{kind} must be positive and finite, and {name!r} is not in {rows}. Correct or drop "
            "those rows; with a variance of zero the likelihood has no maximum."
        )
    return values * values if keyword == "se" else values


def _given_variance(design: Design) -> Floats:
    keyword = "se" if "se" in design.numbers else "variance"
    return to_variance(keyword, design.numbers[keyword], design.sources[keyword], design.index)


def known_variance(design: Design) -> Floats:
    """The variances that the normal model takes as known, for a design without ``nobs``.

    That of a t error exceeds its squared scale. A first stage's ``se`` allows for this already.
    """
    numbers, variance = design.numbers, _given_variance(design)
    for keyword in sorted(numbers.keys() & {"df", "se_ratio"}):
        wrong = numbers[keyword] <= 0
        refuse(wrong, design.index, f"{design.sources[keyword]!r} is not positive", "Correct it.")
    if "df" in numbers and "se_ratio" not in numbers:
        return variance * (1 + t_excess(numbers["df"]))
    return variance * numbers.get(BORROWED, 1.0)


def error_law(design: Design, variance: Floats) -> ErrorLaw:
    """The law of the sampling errors, given `known_variance`."""
    if "df" not in design.numbers:
        return ErrorLaw(variance)
    scale = _given_variance(design) * design.numbers.get("se_ratio", 1.0) ** 2
    return ErrorLaw.of(scale, design.numbers["df"])


def check_same_errors(ours: Any, theirs: Any) -> None:
    """Refuse to compare two fits whose rows have other sampling errors."""
    first, second = (res._design.numbers.get("nobs", res.model.variance) for res in (ours, theirs))
    if not np.allclose(first, second, rtol=1e-12, atol=0):
        raise ValueError(OTHER_ROWS)


def borrowing_notes(design: Design) -> list[str]:
    used = ", ".join(part for part in MAKEUP if part in design.keywords)
    note = (
        f"The standard errors draw on each other, by the table's {used}, so that no study is "
        'weighted by its own luck. se="raw_se" takes the textbook ones as given.'
    )
    return [note] if used else []


def doubts(design: Design, variance: Floats, scores: Floats, cov_type: str) -> list[str]:
    """Notes on signs that the variances are not what the model takes them for.

    ``scores`` are the units' standardised residuals.
    """
    notes = borrowing_notes(design)
    if "nobs" not in design.numbers:
        score = level_score(scores, variance, orthonormal(design.exog))
        if abs(score) > DOUBT_SCORE:
            notes.append(
                f"The estimates {'rise' if score > 0 else 'fall'} with their standard errors "
                f"(z = {score:.2f}), which biases the fit toward the precise ones. If each is a "
                "mean of a few rows, give nobs=. If they are published studies, suspect "
                "small-study effects."
            )
    if cov_type != "cluster" and (repeats := design.index.duplicated()).any():
        labels = design.index[repeats].unique()
        notes.append(
            f"Index labels repeat, as in {name_rows(labels, np.arange(len(labels)))}, "
            "but the rows are taken as independent. If rows with one label share a study, add "
            f"(1 | {design.index.name or 'study'}) to the formula."
        )
    return notes
