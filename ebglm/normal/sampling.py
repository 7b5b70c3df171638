"""The known sampling variances, given as variances or as standard errors."""

from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.variances.guard import level_score
from ebglm.design import Design, name_rows

DOUBT_SCORE = 2.58  # two-sided 1%: the summary speaks only on firm evidence


def one_of(variance: Any, se: Any) -> dict[str, Any]:
    """The keyword that was given, with its value."""
    if (variance is None) == (se is None):
        raise ValueError("Give exactly one of variance= and se=, for the estimates' known error.")
    return {"variance": variance} if se is None else {"se": se}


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


def known_variance(design: Design) -> Floats:
    """The variances of a design that has one of the two keywords."""
    ((keyword, values),) = design.numbers.items()
    return to_variance(keyword, values, design.sources[keyword], design.index)


def doubts(design: Design, variance: Floats, scores: Floats, cov_type: str) -> list[str]:
    """Notes on signs that the variances are not what the model takes them for.

    ``scores`` are the units' standardised residuals.
    """
    notes = []
    if "nobs" not in design.numbers:
        score = level_score(scores, variance, np.linalg.qr(design.exog)[0])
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
            "but the rows are taken as independent. If rows with one label share a study, use "
            'fit(cov_type="cluster", groups=...).'
        )
    return notes
