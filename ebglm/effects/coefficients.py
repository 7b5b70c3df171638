"""One coefficient from each group's own regression, ready for the second stage."""

import copy
import dataclasses

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.genmod.families import Family

from ebglm.arrays import Floats
from ebglm.core.serial import Process, Runs
from ebglm.core.variances.curves import follow
from ebglm.core.variances.guard import read_switch
from ebglm.core.variances.prior import Spread
from ebglm.core.variances.testing import moderate_robustly, share_as_levels
from ebglm.design import Column, Design, Frame, Labels, as_frame, from_formula
from ebglm.design.checks import check_counts, refuse
from ebglm.design.mask import subset_mask
from ebglm.effects.regressions import Fits, GroupedRows, LinkedFamily, fit_generalized, fit_linear
from ebglm.effects.scales import count_scales, free_scales
from ebglm.effects.units import constant_columns, find_groups, unit_frame

_COUNTS = ("Binomial", "Poisson", "NegativeBinomial")
_FAMILIES = (*_COUNTS, "Gaussian", "Gamma", "InverseGaussian", "Tweedie")


def group_coefficients(
    formula: str,
    data: Frame,
    *,
    groups: Column,
    term: str,
    family: Family | type[Family] | None = None,
    weights: Column | None = None,
    offset: Column | None = None,
    exposure: Column | None = None,
    trials: Column | None = None,
    overdispersion: bool | str = "auto",
    own_spread: bool | str = "auto",
    subset: Column | None = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Fit one regression to each group, and return one coefficient with its standard error.

    Where the family has a free scale, as the linear model does, each group's is moderated as by
    `moderate_variances`, and ``se`` is widened for what remains unknown about it, so that
    the second stage can take it as known. In the linear model it also allows for errors that are
    correlated along the term, as they are along time.

    Pass all the groups of an analysis in one call. One without an estimate keeps its row, with NaN
    and a ``reason``, and brings a warning. If many have the reason "separation", the rest are a
    biased sample: fit the counts with `EBGLM`.

    Parameters
    ----------
    formula : str
        The regression, such as ``"weight ~ week"``. It is coded once, on all the rows, so
        ``center(x)`` takes off the overall mean. A group needs only enough variation to determine
        ``term``.
    $data
    groups : str, list of str or array_like
        The group of each row.
    term : str
        The coefficient wanted: its name, or that of a term with one column.
    family : statsmodels family, optional
        Such as ``sm.families.Poisson()``, with any link. The default is least squares.
    weights : str or array_like, optional
        Inverse relative variances, like statsmodels' ``var_weights``. For a survey's weights use
        `survey_means`.
    offset, exposure : str or array_like, optional
        Added to the linear predictor: ``offset`` as it is, and the log of ``exposure``.
    trials : str or array_like, optional
        For the binomial family, when the response counts successes and is not just 0 or 1.
    $overdispersion
    own_spread : {"auto", True, False}
        Whether a group's own spread sets its ``se``. "auto" blends it with the pooled variance as
        far as spread goes with the estimates, or groups are tied. False pools the variances. True
        takes the model as it is, with independent errors.
    $subset $missing

    Returns
    -------
    DataFrame
        By group: ``estimate``, ``se``, ``raw_se`` (from the group alone, as statsmodels gives it),
        ``nobs``, ``df_resid``, the ``df`` and ``pvalue`` of the moderated t test that the
        coefficient is 0, ``se_ratio`` (that test's standard error over ``se``; not for counts),
        ``reason`` (empty unless there is no estimate), then the data's
        columns that are constant within each group. ``attrs["variances"]`` says what was found
        and done about the groups' own spread.

    Notes
    -----
    Test the groups one by one with ``pvalue``, and not ``estimate / se``; for counts it is Wald's.
    Give the whole table to `EBNormalRegression.from_formula`, which reads the errors' tails from
    ``df``, ``se_ratio`` and ``raw_se``. A carried column whose name is taken gains the suffix
    ``_data``.

    References
    ----------
    $Mariotto

    Examples
    --------
    >>> import ebglm
    >>> firms = ebglm.datasets.load("grunfeld")
    >>> trends = ebglm.group_coefficients(
    ...     "np.log(invest) ~ year", firms, groups="firm", term="year"
    ... )
    >>> trends.loc["IBM", ["estimate", "raw_se"]].astype(float).round(4).tolist()
    [0.0943, 0.0069]
    """
    frame, own_spread = as_frame(data), read_switch("own_spread", own_spread)
    overdispersion = read_switch("overdispersion", overdispersion)
    kind, family = _read_family(family)
    wanted = subset_mask(frame, subset)
    everyone = find_groups(frame, groups, wanted)
    extras = {"weights": weights, "offset": offset, "exposure": exposure, "trials": trials}
    if trials is not None and kind != "Binomial":
        raise ValueError("trials needs family=sm.families.Binomial().")
    if exposure is not None and not (family and family.logarithmic):
        raise ValueError("exposure needs a family with a log link. For other links use offset.")
    design = from_formula(
        formula,
        frame,
        numbers=extras,
        labels={"groups": groups},
        subset=wanted,
        missing=missing,
        spare=0,
        within=("groups", str(term)),
    )
    rows = _read_rows(design, Labels(everyone.codes[design.rows], everyone.levels), term, kind)
    if family and family.logarithmic and kind not in _COUNTS and rows.endog.any():
        unit = np.abs(rows.endog).mean()  # statsmodels' log link clips means below 1e-16
        rows = dataclasses.replace(rows, endog=rows.endog / unit, offset=rows.offset - np.log(unit))
    fits, resid = fit_linear(rows) if family is None else (fit_generalized(rows, family), None)

    nobs, absent = np.bincount(rows.codes, minlength=rows.groups), np.isnan(fits.estimate)
    df = np.where(absent, 0, fits.df).astype(float)
    own, squares = fits.squares / np.where(df > 0, df, np.nan), fits.estimate**2 / fits.variance
    if kind in _COUNTS:
        if overdispersion == "auto" and kind == "Binomial" and trials is None:
            overdispersion = False  # a yes or no cannot vary more than its mean allows
        scale, note = count_scales(fits.estimate, fits.squares, df, overdispersion)
        test_df = np.where((overdispersion is True) & (df > 0), df, np.inf)
        if note:
            test_df = _moderated_tests(squares, own, df, scale, rows)["df"]
        own = np.ones(len(own))
        tests = {"df": test_df, "pvalue": 2 * special.stdtr(test_df, -np.sqrt(squares / scale))}
    else:
        scale, note = free_scales(fits.estimate, fits.variance, own, df, own_spread)
        serial = 1.0 if resid is None or own_spread is True else _serial(rows, resid, fits, scale)
        tests = _moderated_tests(squares / serial, own, df, scale, rows)
        scale = scale * serial
    faults = {
        "too few rows": absent & (nobs < len(rows.columns)),
        "the fit did not converge": fits.stalled,
        "separation: the likelihood has no finite maximum": absent & fits.separated,
        "the term is constant or determined by the others": absent,
        "no group has residuals to estimate the variance from": np.isnan(scale),
    }
    columns = {
        "estimate": fits.estimate,
        "se": np.sqrt(fits.variance * scale),
        "raw_se": np.sqrt(fits.variance * own),
        "nobs": nobs,
        "df_resid": fits.df,
        **tests,
    }
    return unit_frame(columns, faults, constant_columns(frame, everyone), "group", note)


def _read_family(family: Family | type[Family] | None) -> tuple[str, LinkedFamily | None]:
    """The family's name, and None in its place if the fit is least squares."""
    if family is None:
        return "Gaussian", None
    family = family() if isinstance(family, type) else copy.copy(family)
    kind = next((cls.__name__ for cls in type(family).__mro__ if cls.__name__ in _FAMILIES), None)
    if kind is None:
        raise ValueError(
            f"family must be a statsmodels family, such as sm.families.Poisson(); got {family!r}."
        )
    if kind == "Gaussian" and getattr(family.link, "power", None) == 1:
        return kind, None
    if kind == "Binomial":
        family.n = 1  # a family that statsmodels has used remembers that fit's trials
    low, high = -np.inf if kind == "Gaussian" else 0, 1 if kind == "Binomial" else np.inf
    return kind, LinkedFamily(family, low, high)


def _find_column(design: Design, term: str) -> int:
    def parts(name: str) -> list[str]:  # so that "z : x" finds "x:z"
        return sorted("".join(str(name).split()).split(":"))

    if term in design.exog_names:
        return design.exog_names.index(term)
    named = [(name, [j]) for j, name in enumerate(design.exog_names)] + list(design.terms.items())
    found = {j for name, columns in named if parts(name) == parts(term) for j in columns}
    if len(found) == 1:
        return found.pop()
    raise ValueError(f"term must name one coefficient of {design.exog_names[:20]}; got {term!r}.")


def _read_rows(design: Design, units: Labels, term: str, kind: str) -> GroupedRows:
    """The rows that carry information, checked for the family, with the term's column last."""
    endog, name, given = design.endog, design.endog_name, design.numbers
    weights = given.get("weights", np.ones(len(endog)))
    offset = given.get("offset", np.zeros(len(endog)))
    for keyword in given.keys() & {"weights", "exposure"}:
        fault = f"{design.sources[keyword]!r} is negative"
        refuse(given[keyword] < 0, units, fault, "Correct those rows.")
    if kind in _COUNTS:
        remedy = "Give whole counts, with exposure= or trials= for rates."
        endog = check_counts(endog, name, units, remedy)
    elif kind != "Gaussian":
        wrong = endog < 0 if kind == "Tweedie" else endog <= 0
        refuse(wrong, units, f"{name!r} is not positive", f"The {kind} family does not allow it.")
    if kind == "Binomial":
        trials = given.get("trials", np.ones(len(endog)))
        trials = check_counts(trials, design.sources.get("trials", ""), units)
        remedy = "Give the number of trials with trials=."
        refuse(endog > trials, units, f"{name!r} has more successes than trials", remedy)
        endog, weights = endog / np.maximum(trials, 1), weights * trials
    if (exposure := given.get("exposure")) is not None:
        fault = f"{name!r} is not 0, though {design.sources['exposure']!r} is,"
        refuse((exposure == 0) & (endog != 0), units, fault, "Correct those rows.")
        offset = offset + np.log(np.where(exposure > 0, exposure, 1))
        weights = weights * (exposure > 0)
    for label, values in [(name, endog), *zip(design.exog_names, design.exog.T, strict=True)]:
        if (size := np.abs(values).max()) and not 1e-50 < size < 1e50:
            raise ValueError(f"{label!r} reaches {size:.3g}, too extreme to work with. Rescale it.")
    last = _find_column(design, term)
    order = [*(j for j in range(len(design.exog_names)) if j != last), last]
    rows = GroupedRows(units.codes, len(units.levels), design.exog.T[order], endog, weights, offset)
    return rows if weights.all() else rows.take(weights > 0)


def _serial(rows: GroupedRows, resid: Floats, fits: Fits, scale: Floats) -> Floats | float:
    """The factors for errors that are correlated along the term.

    They can explain no more than all of the estimates' scatter.
    """
    series = Runs.of(rows.codes, rows.groups, rows.columns[-1], resid)
    usual = fits.variance * scale
    if np.sum(used := ~np.isnan(fits.estimate + usual)) < 2 or not (process := Process.fit(series)):
        return 1.0
    most = float(np.var(fits.estimate[used], ddof=1) / np.mean(usual[used]))
    return np.clip(process.slope_ratios(series), 1, max(most, 1))


def _moderated_tests(
    squares: Floats, own: Floats, df: Floats, scale: Floats, rows: GroupedRows
) -> dict[str, Floats]:
    """The tests of ``EBVarianceWLS.fit_many``, with each group as a feature."""
    if not (own > 0).any():
        return dict.fromkeys(("df", "pvalue", "se_ratio"), np.full(len(own), np.nan))
    spread = Spread.of_variances(np.nan_to_num(own), df)
    nobs = np.bincount(rows.codes, minlength=rows.groups).astype(float)
    means = np.bincount(rows.codes, rows.endog, rows.groups) / np.maximum(nobs, 1)
    spread = spread.about(follow(spread, means, share_as_levels(means, spread, nobs)))
    found = moderate_robustly(spread, adjusted=True)
    ratio = np.sqrt(found.variances / scale)
    return {"df": found.df, "pvalue": found.pvalues(squares), "se_ratio": ratio}
