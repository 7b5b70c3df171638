"""One moderator's values, and the rows of the design that trace the regression along it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.design import Design, Labels, column, to_labels, to_numbers

POINTS = 61
MOST_LEVELS = 60


@dataclass(frozen=True)
class Trace:
    """``exog`` has the mean row of the design when all units are set to each value of ``grid``.

    For a factor, ``values`` and ``grid`` are positions among its ``levels``.
    """

    name: str
    values: Floats
    grid: Floats
    exog: Floats
    levels: pd.Index | None = None


def trace(design: Design, name: str | None) -> Trace:
    """Follow a variable of the formula through all its terms, or else one column of the design."""
    factors = design.coding.variables if design.coding else {}
    frame = _frame(design, factors)
    varying = np.ptp(design.exog, axis=0) > 0
    columns = [label for label, varies in zip(design.exog_names, varying, strict=True) if varies]
    if frame is None:
        choices = [label for label in columns if _stands_alone(design, label, factors)]
    else:
        choices = list(frame.columns)
    if not columns:
        raise ValueError("The model has no moderator to plot against. See forest() and funnel().")
    if name is None and len(choices) == 1:
        name = choices[0]
    if name is None or name not in choices:
        lost = frame is None and choices != columns
        why = " Any other needs the fit's own data frame, which saved results lack." * lost
        raise ValueError(f"x must name a moderator, one of {choices[:20]}; got {name!r}.{why}")
    if frame is not None:
        return _trace_variable(design, frame, name, factors)
    place = design.exog_names.index(name)
    values = design.exog[:, place]
    exog = np.tile(design.exog.mean(axis=0), (POINTS, 1))
    exog[:, place] = np.linspace(values.min(), values.max(), POINTS)
    return Trace(name, values, exog[:, place], exog)


def _frame(design: Design, factors: dict[str, list[str]]) -> pd.DataFrame | None:
    """The formula's columns in the rows fitted, if they are at hand and still give the design."""
    if design.coding is None or design.frame is None:
        return None
    known = {*design.frame.columns, *design.frame.index.names}
    used = [name for names in factors.values() for name in names if name in known]
    columns = {name: column(design.frame, name, name).array for name in used}
    frame = pd.DataFrame(columns, index=range(len(design.frame))).iloc[design.rows]
    try:
        same = np.allclose(design.new_exog(frame)[0], design.exog, rtol=1e-9, atol=1e-12)
    except ValueError:  # the formula also uses one of the caller's arrays
        return None
    return frame if same else None


def _stands_alone(design: Design, label: str, factors: dict[str, list[str]]) -> bool:
    """Whether a column of the design can change while the others stay as they are."""
    if design.coding is None:
        return True
    if label not in factors:
        return False
    sharing = {text for text, names in factors.items() if set(names) & set(factors[label]) - {"np"}}
    products = (product for term in design.coding.terms.values() for product in term)
    return sum(any(text in sharing for text, _ in product) for product in products) == 1


def _trace_variable(
    design: Design, frame: pd.DataFrame, name: str, factors: dict[str, list[str]]
) -> Trace:
    assert design.coding is not None
    as_factor = any(name in factors[text] for text in design.coding.levels)
    numeric = frame[name].dtype.kind in "fiu"
    if not numeric or (as_factor and frame[name].nunique() <= MOST_LEVELS):
        if numeric:  # which, unlike labels, may differ by mere rounding
            labels = Labels(*pd.factorize(frame[name], sort=True))
        else:
            labels = to_labels(frame[name], name).take(slice(None))  # without unused levels
        if len(labels.levels) > MOST_LEVELS:
            raise ValueError(
                f"{name!r} has {len(labels.levels):,} levels, and at most {MOST_LEVELS} can be "
                "shown. If it holds numbers or dates, fit it as a column of floats."
            )
        levels = settings = labels.levels
        values, grid = labels.codes.astype(float), np.arange(float(len(levels)))
    else:
        levels, values = None, to_numbers(frame[name], name, design.index)
        grid = np.linspace(np.nanmin(values), np.nanmax(values), POINTS)
        if as_factor:  # only the values that occur are sure to have a level
            grid = np.unique(np.nanquantile(values, np.linspace(0, 1, POINTS), method="nearest"))
        settings = pd.Index(grid)
    # With empty cells, not every row can take every level, so each level keeps to its own rows.
    own = design.coding.cells is not None and levels is not None
    exog = [
        design.new_exog(frame[values == place] if own else frame.assign(**{name: value}))[0].mean(
            axis=0
        )
        for place, value in enumerate(settings)
    ]
    return Trace(name, values, grid, np.array(exog), levels)
