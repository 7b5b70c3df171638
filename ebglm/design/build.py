"""The two ways in: a formula with a frame, and arrays."""

import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.design.blocks import check_block_order
from ebglm.design.coding import learn
from ebglm.design.columns import align, check_finite, column, to_matrix
from ebglm.design.evaluation import Evaluator
from ebglm.design.factors import evaluate_terms
from ebglm.design.frames import as_frame, is_labelled
from ebglm.design.inputs import Column, Frame
from ebglm.design.keywords import describe
from ebglm.design.mask import RowMask, subset_mask
from ebglm.design.nesting import renumber_within
from ebglm.design.parser import parse
from ebglm.design.random import EvaluatedBar, refuse_repeats, with_correlations
from ebglm.design.rank import check_rank
from ebglm.design.record import Design
from ebglm.design.response import Response, is_pair
from ebglm.design.scope import Scope, caller_variables
from ebglm.design.size import MAX_CELLS, Limit
from ebglm.design.spread import EvaluatedSpread
from ebglm.design.suspects import warn_of_codes
from ebglm.design.terms import Parsed


def from_formula(
    formula: str,
    data: Frame,
    *,
    numbers: Mapping[str, object] | None = None,
    labels: Mapping[str, object] | None = None,
    optional: Collection[str] = (),
    subset: Column | None = None,
    missing: str = "drop",
    max_cells: float = MAX_CELLS,
    response: bool = True,
    spare: int = 1,
    within: tuple[str, str] | None = None,
    empty: bool = False,
    pair: bool = False,
    random: bool = False,
    correlation: object = None,
    neighbours: object = None,
    spread: str | None = None,
    covariance: object = None,
) -> Design:
    """Build a design from a formula, which sees the variables of the first caller outside ebglm.

    ``numbers`` and ``labels`` map keywords to extra columns: each a name, an array, a Series or
    None (not given); for labels also a list of names. A gap in one drops its row, unless its
    keyword is in ``optional``. ``response`` says whether the formula must have a left side or
    must not. ``spare`` is the number of rows needed beyond one for each coefficient.
    ``within`` is for a regression in each group: the groups' keyword, and the one term wanted.
    ``empty`` allows ``y ~ 0``, which has no coefficients, and ``pair`` a ``cbind`` response.
    ``random`` says whether the formula may have random terms, and ``correlation`` maps some of
    their groupings to known correlations. ``neighbours`` is the map of a ``car`` term, and
    ``covariance`` is that of the rows' errors, and ``spread`` a formula for their own variances.
    """
    if not isinstance(formula, str):
        raise ValueError("The formula comes first, as text such as 'y ~ x', and then the data.")
    frame = as_frame(data)
    rows = RowMask(frame.index)
    rows.add_covariance(covariance)
    given = {**(numbers or {}), **(labels or {})}
    rows.add_keywords(frame, given, labels or (), optional)
    parsed, limit = _parse(formula, frame, rows, response, empty), Limit(spare, max_cells)
    if (bars := parsed.bars) and not random:
        raise ValueError(
            f"{bars[0].written!r} is a random term, which only EBNormalRegression, EBVarianceWLS "
            "and EBGLM take, in from_formula(); EBPearson and fit_many take one (1 | g). Drop it; "
            "or, if the model takes covariates, write C(...) for a fixed effect of each level."
        )
    if (neighbours is not None) != any(bar.structure == "car" for bar in bars):
        raise ValueError("A term car(area) and neighbours= go together. Give both or neither.")

    variables, check_width = caller_variables(), functools.partial(limit.check_term, len(frame))
    left = None
    if parsed.response:
        if is_pair(parsed.response) and not pair:
            raise ValueError(
                "Only EBGLM's binomial family, without trials=, takes cbind() as its response. "
                "Use that, or make the events alone the response."
            )
        left = Response(parsed.response, scope := Scope())
        left.read(Evaluator(frame, scope, variables, check_width), rows)
    evaluator = Evaluator(frame, Scope(), variables, check_width)
    evaluated = evaluate_terms(parsed.terms, evaluator)
    rows.gaps += [(text, value.missing) for (text, _), value in evaluated.items()]
    pending = [EvaluatedBar(b, Evaluator(frame, Scope(), variables, check_width)) for b in bars]
    rows.gaps += [gap for bar in pending for gap in bar.gaps]
    spreads = None
    if spread is not None:
        spreads = EvaluatedSpread(spread, Evaluator(frame, Scope(), variables, check_width))
        rows.gaps += spreads.gaps
    check_block_order(covariance, [groups for bar in pending for groups in bar.groups.values()])

    kept = rows.settle(missing, subset_mask(frame, subset))
    renumbered = {}
    if within:
        renumbered = renumber_within(parsed, evaluated, rows.labels[within[0]], kept, within[1])
    factors, scope = evaluated | renumbered, evaluator.scope
    coding, exog, names, terms = learn(
        formula, parsed.terms, factors, scope, kept, rows.index, limit, empty_cells=not within
    )
    # Factors that were renumbered can coincide by chance, which each group's fit allows for.
    k_constant = int("Intercept" in terms) if renumbered else check_rank(exog, names)
    random_terms = [t for bar in pending for t in bar.terms(kept, rows.index, limit, neighbours)]
    refuse_repeats(random_terms)
    return Design(
        **rows.fields(kept),
        exog=exog,
        exog_names=names,
        terms=terms,
        k_constant=k_constant,
        labelled=True,
        coding=coding,
        frame=frame.copy(deep=False),
        response=left if left and left.factor[1] else None,
        keywords=describe(given, frame),
        random=with_correlations(random_terms, correlation),
        spread=spreads.coded(kept, rows.index, limit) if spreads else None,
    )


def _parse(formula: str, frame: pd.DataFrame, rows: RowMask, response: bool, empty: bool) -> Parsed:
    """The formula's parts, checked. A dot leaves out the keywords' columns."""
    taken = {*rows.sources.values(), *(n for g in rows.labels.values() for n in g.levels.names)}
    free = [str(name) for name in frame.columns if name not in taken] if "." in formula else []
    parsed = parse(formula, tuple(free))
    if not (parsed.terms or empty):
        raise ValueError(f"The formula {formula!r} has no terms. For a common mean write '~ 1'.")
    if response != (parsed.response is not None):
        form = "'y ~ x', with" if response else "'~ x', without"
        raise ValueError(f"The formula {formula!r} must have the form {form} a response.")
    terms = [*parsed.terms, *(term for bar in parsed.bars for term in bar.effects)]
    if parsed.response and any(parsed.response in term for term in terms):
        raise ValueError(
            f"The response {parsed.response[0]!r} is also a term of {formula!r}. Drop the term."
        )
    return parsed


def exog_matrix(exog: Any, index: pd.Index, limit: Limit | None = None) -> tuple[Floats, list[str]]:
    """A design given as a frame or array, or None for an intercept: its matrix and names."""
    if exog is None:
        return np.ones((len(index), 1)), ["Intercept"]
    exog = align(exog, index, "exog")
    if limit and len(index) and np.ndim(exog) == 2 and np.size(exog):  # before any copy is made
        limit.check(len(index), {"exog": np.shape(exog)[1]})
    if isinstance(exog, pd.Series):
        exog = exog.to_frame("x1" if exog.name is None else exog.name)
    if isinstance(exog, pd.DataFrame):
        names = [str(name) for name in exog.columns]
        return to_matrix(exog, names, index), names
    exog = np.asanyarray(exog)
    if exog.ndim > 2 or not exog.size:
        raise ValueError(f"exog must have rows and columns; its shape is {exog.shape}.")
    exog = exog.reshape(len(index), -1)
    names = [f"x{i + 1}" for i in range(exog.shape[1])]
    matrix = to_matrix(exog, names, index)
    for i in np.flatnonzero(matrix[0] == 1):
        if (matrix[:, i] == 1).all():  # statsmodels' names
            return matrix, [*names[:i], "const", *names[i:-1]]
    return matrix, names


def from_arrays(
    endog: object,
    exog: object = None,
    *,
    numbers: Mapping[str, object] | None = None,
    labels: Mapping[str, object] | None = None,
    optional: Collection[str] = (),
    subset: Column | None = None,
    missing: str = "drop",
    max_cells: float = MAX_CELLS,
    spare: int = 1,
    empty: bool = False,
    covariance: object = None,
) -> Design:
    """Build a design from arrays; pandas objects among them are paired by label.

    The keywords are those of `from_formula`. One number stands for a constant column.
    """
    if not hasattr(endog, "__len__") or getattr(endog, "ndim", 1) == 0:
        raise ValueError("endog must be one column of values; its shape is ().")
    given = {**(numbers or {}), **(labels or {})}
    indexes = [values.index for values in (endog, exog, *given.values()) if is_labelled(values)]
    index = indexes[0] if indexes else pd.RangeIndex(len(endog))
    frame, rows, limit = pd.DataFrame(index=index), RowMask(index), Limit(spare, max_cells)
    rows.add_numbers("y", column(frame, endog, "endog", "y"), ())
    rows.add_covariance(covariance)
    for keyword, values in given.items():
        if isinstance(values, str) and values not in index.names:
            raise ValueError(f"{keyword}={values!r} names a column, which needs from_formula.")
    rows.add_keywords(frame, given, labels or (), optional)
    none = empty and getattr(exog, "shape", None) == (len(index), 0)
    matrix, names = (np.empty((len(index), 0)), []) if none else exog_matrix(exog, index, limit)
    complete = np.isfinite(matrix).all()
    if not complete:
        rows.gaps += zip(names, np.isnan(matrix.T), strict=True)

    kept = rows.settle(missing, subset_mask(frame, subset))
    matrix = np.asfortranarray(matrix[kept])
    for name, values in () if complete else zip(names, matrix.T, strict=True):
        check_finite(values, name, rows.index)
    limit.check(len(matrix), {"exog": len(names)})
    k_constant = check_rank(matrix, names)
    for name, values in zip(names, matrix.T, strict=True):
        warn_of_codes(values, name, rows.index)
    return Design(
        **rows.fields(kept),
        exog=matrix,
        exog_names=names,
        terms={name: [i] for i, name in enumerate(names)},
        k_constant=k_constant,
        labelled=bool(indexes),
        frame=None if isinstance(kept, slice) else frame,
        keywords=describe(given, frame),
    )
