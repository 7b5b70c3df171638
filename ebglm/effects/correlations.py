"""Correlations and reliabilities, one row a study."""

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.design import Column, Frame
from ebglm.design.checks import check_counts
from ebglm.effects.studies import Studies, quietly
from ebglm.exceptions import check_choice


def fisher_z(
    data: Frame,
    *,
    correlation: Column,
    nobs: Column,
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Fisher's transform of correlations, ``arctanh(r)``: the default of `correlations`.

    Parameters
    ----------
    $studies
    correlation, nobs : str or array_like
        The correlations, and the numbers of subjects.
    $subset $study_gaps

    $effect_sizes

    References
    ----------
    Fisher (1921), Metron 1.

    Examples
    --------
    >>> import ebglm
    >>> pupils = ebglm.datasets.load("pupils").groupby("school")
    >>> schools = {"r": pupils.corr()["score"][:, "intake"], "n": pupils.size()}
    >>> z = ebglm.fisher_z(schools, correlation="r", nobs="n")
    >>> z.loc["School A", ["estimate", "raw_se"]].astype(float).round(2).tolist()
    [0.9, 0.12]
    """
    return correlations(data, correlation=correlation, nobs=nobs, subset=subset, missing=missing)


@quietly
def correlations(
    data: Frame,
    *,
    nobs: Column,
    correlation: Column | None = None,
    tvalue: Column | None = None,
    controls: Column | None = None,
    r2: Column | None = None,
    measure: str = "z",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Correlations, plain or partial, as reported or from a t statistic.

    Parameters
    ----------
    $studies
    nobs : str or array_like
        The numbers of subjects.
    correlation, tvalue : str or array_like
        The correlation or, where that is missing, the t statistic of the slope.
    controls : str or array_like, optional
        For a partial correlation, the number of other predictors in the regression.
    r2 : str or array_like, optional
        The R-squared of the whole regression, which a semipartial correlation needs.
    measure : {"z", "correlation", "semipartial"}
        metafor's ``ZCOR`` and ``COR``, or with ``controls`` its ``ZPCOR``, ``PCOR`` and ``SPCOR``.
        "z" is Fisher's ``arctanh(r)``, which is the nearest to normal in small studies. Pass
        ``transform=np.tanh`` to the second stage's tables to see correlations again.
    $subset $study_gaps

    $effect_sizes

    References
    ----------
    Aloe and Thompson (2013), Journal of the Society for Social Work and Research 4, 390-405.

    Examples
    --------
    >>> import numpy as np
    >>> import ebglm
    >>> pupils = ebglm.datasets.load("pupils").groupby("school")
    >>> schools = {"r": pupils.corr()["score"][:, "intake"], "n": pupils.size()}
    >>> z = ebglm.correlations(schools, correlation="r", nobs="n")
    >>> res = ebglm.EBNormalRegression.from_formula("estimate ~ 1", z, se="se").fit()
    >>> res.summary_frame(transform=np.tanh)["estimate"].round(2).tolist()
    [0.67]
    """
    check_choice("measure", measure, ("z", "correlation", "semipartial"))
    if correlation is None and tvalue is None:
        raise ValueError("Give correlation=, tvalue= or both.")
    if (r2 is None) == (measure == "semipartial"):
        raise ValueError('r2= and measure="semipartial" go together.')
    given = {"correlation": correlation, "tvalue": tvalue, "controls": controls, "r2": r2}
    columns = {keyword: spec for keyword, spec in given.items() if spec is not None}
    studies = Studies(data, {"nobs": nobs, **columns}, subset, missing, ("correlation", "tvalue"))
    size = _whole(studies, "nobs")
    df = size - 2 - (0 if controls is None else _whole(studies, "controls"))
    r = _read_correlations(studies, df)
    faults = {"too few subjects": df < 2, "perfect correlation": np.abs(r) == 1}
    if measure == "z":  # z is too far from 0 by r / 2 of its variance; weights cancel that
        level = (1 - r**2) ** (1 / 4)
        return studies.result(np.arctanh(r), 1 / np.sqrt(df - 1), faults, level_factor=level)
    if measure == "correlation":  # r is too near 0 by an eighth of the slope of its variance
        level = (1 - r**2) ** (2 * 7 / 8)
        return studies.result(r, (1 - r**2) / np.sqrt(df + 1), faults, level_factor=level)
    whole = studies.values["r2"]
    fault = "is 1 or more, or less than the square of the semipartial correlation,"
    studies.refuse(
        "r2", (whole >= 1) | (whole < r**2 - 0.01), fault, "Give R-squared, from 0 to 1."
    )
    rest = whole - r**2  # R-squared without the predictor
    raw_se = np.sqrt(((1 - whole) ** 2 + rest * (1 - rest)) / size)
    faults["a perfect fit"] = ~(raw_se > 0)
    # This variance falls as r grows, by about enough to cancel the bias of r toward 0.
    return studies.result(r, raw_se, faults)


def _whole(studies: Studies, keyword: str) -> Floats:
    return check_counts(studies.values[keyword], studies.names[keyword], studies.index)


def _read_correlations(studies: Studies, df: Floats) -> Floats:
    """The correlations as given, or from t statistics; semipartial ones if there is R-squared."""
    r, t, r2 = (studies.values.get(keyword) for keyword in ("correlation", "tvalue", "r2"))
    keyword = "tvalue" if r is None else "correlation"
    if t is not None:
        derived = t / np.hypot(t, np.sqrt(df)) if r2 is None else t * np.sqrt((1 - r2) / df)
        r = derived if r is None else np.where(np.isnan(r), derived, r)
    assert r is not None
    studies.refuse(keyword, np.abs(r) > 1, "puts the correlation outside -1 to 1", "Correct it.")
    studies.require(keyword, r if t is None else np.fmax(r, t))
    return r


@quietly
def reliabilities(
    data: Frame,
    *,
    cronbach: Column,
    items: Column,
    nobs: Column,
    measure: str = "bonett",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Cronbach's alpha of a scale in each study.

    Parameters
    ----------
    $studies
    cronbach, items, nobs : str or array_like
        The values of alpha, and the numbers of items and of subjects.
    measure : {"bonett", "hakstian-whalen", "alpha"}
        ``-log(1 - alpha)``, ``1 - (1 - alpha) ** (1 / 3)``, or alpha itself: metafor's ``ABT``,
        ``AHW`` and ``ARAW``.
    $subset $study_gaps

    $effect_sizes

    References
    ----------
    Bonett (2002), Journal of Educational and Behavioral Statistics 27, 335-340.

    Hakstian and Whalen (1976), Psychometrika 41, 219-231.

    Examples
    --------
    >>> import ebglm
    >>> scales = {"alpha": [0.82, 0.9], "n": [120, 45]}
    >>> found = ebglm.reliabilities(scales, cronbach="alpha", items=10, nobs="n")
    >>> found[["estimate", "raw_se"]].round(2)
       estimate  raw_se
    0      1.71    0.14
    1      2.30    0.23
    """
    check_choice("measure", measure, ("bonett", "hakstian-whalen", "alpha"))
    studies = Studies(data, {"cronbach": cronbach, "items": items, "nobs": nobs}, subset, missing)
    error = 1 - studies.values["cronbach"]
    studies.refuse("cronbach", error < 0, "exceeds 1", "Divide percentages by 100.")
    parts, size = _whole(studies, "items"), _whole(studies, "nobs")
    faults = {"too few items or subjects": (parts < 2) | (size < 3), "no error": error == 0}

    # The error over its true value is an F variable, and each measure is a power of the error.
    power = {"bonett": 0, "hakstian-whalen": 1 / 3, "alpha": 1}[measure]
    df = (9 * size - 11) ** 2 / (81 * (size - 1)) if measure == "hakstian-whalen" else size - 2
    log_variance = 2 * parts / ((parts - 1) * df)
    raw_se = (power or 1) * error**power * np.sqrt(log_variance)
    # The bias of this power of F over the variance of the log of F, for a scale of ten items.
    bias = 0.4 + power / 2
    estimate = 1 - error**power if power else -np.log(error)
    return studies.result(estimate, raw_se, faults, level_factor=error ** (2 * power - bias))
