"""What a forest plot shows of one fit: its units' levels, or one effect in each of its groups."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.design import Column, Design, Labels, to_numbers
from ebglm.design.checks import refuse
from ebglm.design.later import row_column, unit_column
from ebglm.design.rank import independent_columns
from ebglm.exceptions import check_choice, warn
from ebglm.inference.covariance import critical_value
from ebglm.inference.grid import conditions
from ebglm.inference.pooling import Subgroups, with_columns
from ebglm.progress import progress

OBSERVED = ["observed", "observed_lower", "observed_upper"]
ESTIMATE = ["estimate", "lower", "upper"]
TEST = ["statistic", "df", "pvalue"]
NO_WEIGHT = 1e-50  # percent: a table without events, which has no estimate of its own


@dataclass(frozen=True)
class Review:
    """Units, and what they pool to. Results that are not a fit supply their own, as ``_review``.

    Attributes
    ----------
    units : the `OBSERVED` columns, any ``share``, ``fitted``, and the shrunken `ESTIMATE`.
    pooled : by its label, the `ESTIMATE` of the mean and then of a new unit, if there are such.
    measures : whichever measures of heterogeneity there are, and the `TEST` of no effect.
    by_unit : reads a column of the user's.
    subgroups : pools each subgroup, with a ``membership`` by unit; None if that cannot be done.
    shrinks : False if the units have one common effect.
    from_link : takes the subgroups' estimates to the units' scale.
    columns : those to show if the user names none.
    """

    estimand: str
    units: pd.DataFrame
    pooled: dict[str, Floats]
    measures: dict[str, float]
    by_unit: Callable[[Column], pd.Series]
    subgroups: Callable[[Subgroups | Column], Subgroups] | None = None
    shrinks: bool = True
    from_link: Callable[[Floats], Floats] | None = None
    columns: dict[str, object] | None = None


def unit_table(index: pd.Index, own: Any, share: Any, fitted: Any, shrunken: Any) -> pd.DataFrame:
    """The ``units`` of a `Review`, from estimates with their limits (k x 3)."""
    columns = dict(zip(OBSERVED, np.asarray(own).T, strict=True))
    columns |= {} if share is None else {"share": 100 * np.asarray(share) / np.nansum(share)}
    columns["fitted"] = np.asarray(fitted)
    return pd.DataFrame(columns | dict(zip(ESTIMATE, np.asarray(shrunken).T, strict=True)), index)


def review_of(
    res: Any, alpha: float, interval: str, se: Column, term: str | None, in_subgroups: bool
) -> Review:
    """The arguments are those of ``forest_table``."""
    if hasattr(res, "_review"):
        return res._review(alpha, interval, term)
    if (term := term or _evident_term(res)) is not None:
        return _of_effects(res, alpha, interval, term)
    return _of_levels(res, alpha, interval, se, in_subgroups)


def is_pooled(res: Any) -> bool:
    """Whether the fit is one mean of the units' true effects."""
    is_mean = getattr(res, "predicts", "") == "true effect" and bool(res.k_constant) > res.df_model
    return is_mean and not np.ptp(res._offset)


def holds_effect_sizes(design: Design) -> bool:
    """Whether the estimates are a first stage's effect sizes, with its other columns at hand."""
    columns = () if design.frame is None else design.frame.columns
    return design.endog_name == "estimate" and "raw_se" in columns and "effective_size" in columns


def _of_levels(res: Any, alpha: float, interval: str, se: Column, in_subgroups: bool) -> Review:
    """The units of ``shrunken``. Subgroups of rates give their medians, so the whole does too."""
    own, shrunken = _own_estimates(res, alpha, se), res.shrunken(alpha, interval)
    shares = res.shares() if is_pooled(res) else None
    if shares is not None:
        own[shares.abs() < NO_WEIGHT] = np.nan
    units = unit_table(shrunken.index, own, shares, shrunken["fitted"], shrunken[ESTIMATE])
    if shares is None:
        return Review(res.estimand, units, {}, {}, res.by_unit)

    which = {"which": "typical"} if res.rate_range and in_subgroups else {}
    offset = {"offset": res._offset[0]} if res.rate_range else {}
    at = res.get_prediction(res.model.exog[:1], False, **which, **offset).summary_frame(alpha)
    mean, _, *limits = at.iloc[0]
    whole, new = np.array([mean, *limits[:2]]), np.array([mean, *limits[2:]])
    measures, design = dict(res.heterogeneity()), res.model.design
    if "tau2" not in measures:  # there are several levels
        measures |= {f"tau2[{level}]": own for level, _, own in res._variances().to_numpy()}
    elif not (res.tau2 or res._theta_sizes):
        del measures["tau2"]
    studies = {t.name: t.groups.levels.to_flat_index()[t.groups.codes] for t in design.random[:1]}
    is_anonymous = res._unit_index(design) is design.index and design.index.names == [None]
    return Review(
        res.estimand,
        units.assign(fitted=mean) if which else units,
        {"Overall median" if which else "Overall mean": whole, "Prediction interval": new},
        measures if res.rate_range else measures | dict(res.summary_frame().iloc[0][TEST]),
        res.by_unit,
        partial(_subgroups, res, res._unit_of_rows, None),
        shrinks=not np.allclose(whole, new, rtol=0, atol=1e-6 * np.ptp(new)),
        from_link=(lambda eta: res.model.family.mean(eta + offset["offset"])) if offset else None,
        columns=studies if is_anonymous else None,
    )


def _own_estimates(res: Any, alpha: float, se: Column | None) -> Floats:
    own = res.unshrunken(alpha)[ESTIMATE].to_numpy(copy=True)
    if isinstance(se, str) and se == "auto":
        se = "raw_se" if holds_effect_sizes(res.model.design) else None
    if se is not None:
        errors = res.by_unit(se)
        half = critical_value(alpha) * to_numbers(errors, errors.name, errors.index)
        if (half < 0).any():
            raise ValueError(f"{errors.name!r} must hold standard errors, and is negative.")
        own[:, 1:] = own[:, :1] + np.outer(half, [-1, 1])
    return own


def _subgroups(res: Any, units: Labels, term: str | None, by: Column) -> Subgroups:
    """What ``res.subgroups`` returns, from that or from its argument."""
    found = by if isinstance(by, Subgroups) else res.subgroups(by, term=term)
    by_unit = row_column(res.model.design, found.membership, "subgroups").groupby(units.codes)
    split = by_unit.nunique().to_numpy() > 1
    refuse(split, units.levels, "The subgroup varies", "A unit must lie in one subgroup.")
    return replace(found, membership=by_unit.first().set_axis(units.levels))


def _evident_term(res: Any) -> str | None:
    """The effect that stands for a group whose rows are arms or outcomes, as its level does not."""
    design = res.model.design
    if not design.random or res._unit_index(design) is design.index:
        return None
    terms = [term for term in design.random if term.name == design.random[0].name]
    columns = {name: z for t in terms for name, z in zip(t.exog_names, t.exog.T, strict=True)}
    has_level = columns.pop("Intercept", None) is not None
    if has_level and any(len(np.unique(z)) > 2 for z in columns.values()):
        return None
    if len(names := [name for name in columns if name in design.exog_names]) > 1:
        raise ValueError(
            f"Each {terms[0].name!r} has several effects, so name one of {names} as term=. For a "
            "test's sensitivity and specificity, see diagnostic_accuracy()."
        )
    return next(iter(names), None)


def _of_effects(res: Any, alpha: float, interval: str, term: str) -> Review:
    """One coefficient in each group, such as the treatment's effect in each trial."""
    design = res.model.design
    if not design.random:
        raise ValueError("term= needs a model with a random term, such as '(treated | trial)'.")
    check_choice("term", term, design.exog_names)
    varying = next((each for each in design.random if term in each.exog_names), None)
    group, groups = (varying or design.random[0]).name, (varying or design.random[0]).groups
    tau2 = res.random_covariance(group).loc[term, term] if varying else 0.0

    members = pd.Series(groups.codes).groupby(groups.codes).indices.values()
    fits = [_alone(res, rows, term, alpha) for rows in progress(list(members), "Fitting each")]
    own, whole = np.array(fits), res.summary_frame(alpha).loc[term]
    if len({each.name for each in design.random}) > 1:
        own = _with_other_terms(res, own, groups, term)
    if np.isnan(own).all():
        warn(f"No {group!r} gives {term!r} by itself, or the family has no fit without effects.")
    shrunken = res.shrunken_coefficients(group, alpha=alpha, interval=interval)
    shrunken = shrunken.xs(term, level=-1)[ESTIMATE]
    weights = 1 / (own[:, 3] ** 2 + tau2)
    name = res.estimand if term == "Intercept" else f"Coefficient of {term}"
    where = conditions(design).get(term.split("[T.")[0])
    return Review(
        f"{name} at {where}" if where else name,
        unit_table(groups.levels, own[:, :3], weights, whole["estimate"], shrunken),
        {"Overall mean": whole[ESTIMATE].to_numpy()},
        {f"tau2[{group}]": tau2 if varying else np.nan, **whole[TEST]},
        lambda values: unit_column(design, groups.levels, values, "values"),
        partial(_subgroups, res, groups, term),
        shrinks=varying is not None,
    )


def _with_other_terms(res: Any, own: Floats, groups: Labels, term: str) -> Floats:
    """Each group's `_alone`, widened for the terms that vary within it, such as its clusters."""
    design, solved, roots = res.model.design, res._whole, res._error_variance**-0.5
    exog, weights = res._linearised(design.exog)[0] * roots[:, None], np.empty(len(roots))
    for rows in pd.Series(groups.codes).groupby(groups.codes).indices.values():
        weights[rows] = np.linalg.pinv(exog[rows])[design.exog_names.index(term)] * roots[rows]
    others = set(range(len(design.random))).difference(solved.holding(groups))
    estimate, std_err = own[:, :1], own[:, 3]
    growth = np.sqrt(1 + solved.variance_of_sums(groups, weights, others) / std_err**2)
    return np.column_stack([estimate + (own[:, :3] - estimate) * growth[:, None], std_err * growth])


def _alone(res: Any, rows: Ints, term: str, alpha: float) -> Floats:
    """A coefficient's `ESTIMATE` and standard error from some rows; NaN if they give none."""
    design = replace(res.model.design.take(rows), random=())
    order = np.argsort(np.array(design.exog_names) == term, kind="stable")
    kept = order[independent_columns(design.exog[:, order])]
    with suppress(ValueError):  # an arm without events, say
        if order[-1] in kept:
            names = [design.exog_names[j] for j in kept]
            fit = plain_fit(res, with_columns(design, design.exog[:, kept], names), rows)
            return fit.summary_frame(alpha).loc[term, [*ESTIMATE, "std_err"]].to_numpy()
    return np.full(4, np.nan)


def plain_fit(res: Any, design: Design, rows: Ints | slice = slice(None)) -> Any:
    """The textbook fit of the same kind to a design of some of the rows, with no random effects."""
    design, model = replace(design, random=()), res.model
    model = model._of(design, model.family) if hasattr(model, "_of") else model._from_design(design)
    if res.predicts == "row":
        return model.fit("reml", between=False, prior_df=np.inf, link=res._link)
    counts = {"dispersion": res._dispersion_of(rows)} if res.rate_range else {}
    return model.fit(cov_type="plugin", tau2=0, **counts)
