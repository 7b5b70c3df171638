"""Estimates as papers report them, with a standard error, confidence limits or a p-value."""

import numpy as np
import pandas as pd
from scipy import special

from ebglm.arrays import Floats
from ebglm.design import Column, Frame, name_rows
from ebglm.effects.studies import Studies, quietly
from ebglm.exceptions import check_choice, warn

# An estimate this far from the middle of its limits, as a share of their distance, gets a warning.
_OFF_CENTRE = 0.15


@quietly
def reported_estimates(
    data: Frame,
    *,
    estimate: Column,
    measure: str,
    se: Column | None = None,
    lower: Column | None = None,
    upper: Column | None = None,
    pvalue: Column | None = None,
    df: Column | None = None,
    alpha: Column = 0.05,
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Reported estimates, each with the first that it has of ``se``, limits and ``pvalue``.

    This is the job of metafor's ``conv.wald``. An estimate far from the middle of its limits gives
    a warning. Without ``df``, the fit takes a standard error as given.

    Parameters
    ----------
    $studies
    estimate : str or array_like
        The estimates, as reported.
    measure : {"difference", "ratio"}
        What they are. Ratios, as of hazards or odds, are returned as logs; their ``se`` is that of
        the log. Use "difference" for anything else, such as a ratio that is already a log.
    se, lower, upper, pvalue : str or array_like, optional
        Standard errors, confidence limits, and two-sided p-values against no effect.
    df : str or array_like, optional
        The degrees of freedom, where limits and p-values came from Student's t. A gap means the
        normal. The variances of the studies that have df are moderated for ``se``.
    alpha : float, str or array_like
        One minus the level of the reported limits, for all studies or for each.
    $subset $study_gaps

    $effect_sizes

    References
    ----------
    $Viechtbauer

    Examples
    --------
    >>> import ebglm
    >>> trial = {"hr": [0.64], "low": [0.33], "high": [1.22]}
    >>> found = ebglm.reported_estimates(
    ...     trial, estimate="hr", lower="low", upper="high", measure="ratio"
    ... )
    >>> found[["estimate", "raw_se"]].round(3)
       estimate  raw_se
    0    -0.446   0.334
    """
    check_choice("measure", measure, ("difference", "ratio"))
    optional = {"se": se, "lower": lower, "upper": upper, "pvalue": pvalue, "df": df}
    sources = [keyword for keyword in ("se", "lower", "pvalue") if optional[keyword] is not None]
    if not sources or (lower is None) != (upper is None):
        raise ValueError("Give se=, both lower= and upper=, or pvalue=.")
    columns = {"estimate": estimate, "alpha": alpha, **optional}
    studies = Studies(data, columns, subset, missing, ["alpha", *optional])
    values = studies.values
    studies.refuse("pvalue", values["pvalue"] > 1, "exceeds 1", "Divide percentages by 100.")
    studies.refuse("df", values["df"] == 0, "is 0", "Correct it, or make it NaN.")
    if measure == "ratio":
        for keyword in ("estimate", "lower", "upper"):
            remedy = 'If these are logs of ratios, use measure="difference".'
            studies.refuse(keyword, values[keyword] < 0, "is negative", remedy)
            values[keyword] = np.log(values[keyword])

    raw_se = values["se"]
    if lower is not None:
        raw_se = np.where(np.isnan(raw_se), _from_limits(studies), raw_se)
    reported = raw_se
    if pvalue is not None:
        from_test = np.abs(values["estimate"]) / _quantile(values["pvalue"], values["df"])
        reported = np.fmax(raw_se, values["pvalue"])
        raw_se = np.where(np.isnan(raw_se), from_test, raw_se)
    studies.require(sources[0], reported)
    faults = {
        "a ratio of 0": np.isinf(values["estimate"]),
        "what is reported gives no standard error": ~(np.isfinite(raw_se) & (raw_se > 0)),
    }
    # A variance with df is an estimate, from about that many subjects.
    spreads = {"spread": raw_se * np.sqrt(values["df"] + 1), "spread_df": values["df"]}
    return studies.result(values["estimate"], raw_se, faults, **({} if df is None else spreads))


def _quantile(tails: Floats, df: Floats) -> Floats:
    """The point with this chance beyond it on both sides: Student's, or normal where df is NaN."""
    points, student = -special.ndtri(tails / 2), ~np.isnan(df)
    points[student] = -special.stdtrit(df[student], tails[student] / 2)
    return points


def _from_limits(studies: Studies) -> Floats:
    estimate, lower, upper, alpha = (
        studies.values[keyword] for keyword in ("estimate", "lower", "upper", "alpha")
    )
    remedy = "Give one less the level, as 0.05 for 95% limits."
    studies.refuse("alpha", (alpha <= 0) | (alpha >= 0.5), "is outside 0 to 0.5", remedy)
    fault = f"is not between {studies.names['lower']!r} and {studies.names['upper']!r}"
    outside = (estimate < lower) | (estimate > upper)
    studies.refuse("estimate", outside, fault, "Correct those rows.")
    used = np.isnan(studies.values["se"])
    lopsided = used & (np.abs(estimate - (lower + upper) / 2) > _OFF_CENTRE * (upper - lower))
    if lopsided.any():
        warn(
            f"The estimate is far from the middle of its limits in "
            f"{name_rows(studies.index, lopsided)}, so its standard error is in doubt. Check the "
            "numbers, and whether measure= is right."
        )
    return (upper - lower) / (2 * _quantile(alpha, studies.values["df"]))
