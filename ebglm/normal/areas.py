"""Estimates for all small areas, sampled or not, and their agreement with a known total."""

from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.posterior import LIMITS
from ebglm.design import as_frame, column, name_rows, to_numbers
from ebglm.design.checks import refuse
from ebglm.exceptions import check_choice
from ebglm.inference import Transform, critical_value, make_table
from ebglm.inference.one_variance import OneVarianceResults


class AreaResults(OneVarianceResults):
    """A part of `EBNormalResults`."""

    def area_estimates(
        self, areas: Any = None, alpha: float = 0.05, transform: Transform = None
    ) -> pd.DataFrame:
        """The table to publish: sampled areas are shrunk, and the others are predicted.

        Parameters
        ----------
        areas : DataFrame, optional
            Every area's covariates, on its label. The default is the model's own data, with the
            rows that it left out for having no estimate.
        alpha, transform
            As for `shrunken`.

        Returns
        -------
        DataFrame
            ``estimate``, ``std_err``, ``lower`` and ``upper``; the coefficient of variation ``cv``
            in percent, on the scale shown; and whether the area was ``sampled``.
        """
        return self._areas(areas, alpha, transform)[0].drop(columns="slope")

    def benchmark(
        self,
        weights: Any,
        total: float,
        *,
        method: str = "variance",
        areas: Any = None,
        alpha: float = 0.05,
        transform: Transform = None,
    ) -> pd.DataFrame:
        """`area_estimates`, moved so that ``sum(weights * estimate)`` is ``total``.

        An area's move is added to its error, and its limits hold both its old and its new
        interval, so they stay valid if the total is itself an estimate.

        Parameters
        ----------
        weights : str, array_like or Series
            For every area: its population if ``total`` is a sum, or its share of that if a mean.
        total : float
            On the scale of ``transform``, if there is one.
        method : {"variance", "difference", "ratio"}
            Move each area in proportion to its weight and its squared error, which is the least
            change in standard errors; or all by one amount; or all by one factor.
        areas, alpha, transform
            As for `area_estimates`.

        Returns
        -------
        DataFrame
            The columns of `area_estimates`, and each area's ``move``.
        """
        check_choice("method", method, ("variance", "difference", "ratio"))
        if not (isinstance(total, int | float | np.number) and np.isfinite(total)):
            raise ValueError(f"total must be one finite number; got {total!r}.")
        table, frame = self._areas(areas, alpha, transform)
        weight = _read_weights(frame, weights)
        estimate, std_err, lower, upper, slope = table[[*LIMITS, "slope"]].to_numpy().T
        refuse(np.isnan(estimate), table.index, "A covariate is missing", "Fill it in.")
        if method == "ratio" and not (estimate > 0).all():
            raise ValueError('method="ratio" needs estimates that are all positive.')
        directions = {"variance": weight * (slope * std_err) ** 2, "ratio": estimate}
        direction = directions.get(method, np.ones(len(weight)))
        move = direction * (total - weight @ estimate) / (weight @ direction)
        moved, std_err = estimate + move, np.hypot(std_err, move / slope)
        return table.drop(columns="slope").assign(
            estimate=moved,
            std_err=std_err,
            lower=lower + np.minimum(move, 0),
            upper=upper + np.maximum(move, 0),
            cv=_variation(moved, slope * std_err),
            move=move,
        )

    def _areas(
        self, areas: Any, alpha: float, transform: Transform
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The table, with the ``slope`` of the transform at each estimate, and the areas' data."""
        frame, places = self._all_areas(areas)
        sampled = places >= 0
        values = self.shrunken(alpha)[list(LIMITS)].to_numpy()[places].T.copy()
        if not sampled.all():
            new = self.get_prediction(frame[~sampled])
            std_err = np.ptp(new.conf_int(obs=True), axis=1) / (2 * critical_value(0.05))
            values[:, ~sampled] = new.predicted_mean, std_err, *new.conf_int(True, alpha).T
        slope = np.ones(len(frame)) if transform is None else _slope(transform, *values[:2])
        table = make_table((LIMITS, values), frame.index, transform, ["std_err"])
        cv = _variation(table["estimate"].to_numpy(), slope * values[1])
        return table.assign(cv=cv, sampled=sampled, slope=slope), frame

    def _all_areas(self, areas: Any) -> tuple[pd.DataFrame, Any]:
        """A frame of the areas, and each one's place among the fitted units, or -1."""
        design, fitted = self._design, np.arange(self.nobs)
        if areas is not None:
            frame = as_frame(areas)
            if not (design.index.is_unique and frame.index.is_unique):
                raise ValueError("areas= is matched by index labels, and some of them repeat.")
            if (absent := ~design.index.isin(frame.index)).any():
                rows = name_rows(design.index, absent)
                raise ValueError(f"areas lacks the fitted {rows}. Index it by the areas' labels.")
            return frame, design.index.get_indexer(frame.index)
        if design.frame is None and not design.dropped:
            return pd.DataFrame(index=design.index), fitted
        if design.frame is not None and not design.dropped:
            return design.frame.iloc[design.rows], fitted
        if (
            design.frame is None
            or not design.coding
            or len(design.frame) > self.nobs + design.dropped
        ):
            raise ValueError(
                f"The fit left out {design.dropped:,} rows, whose covariates are not at hand. Give "
                "every area's as areas=."
            )
        places = np.full(len(design.frame), -1)
        places[design.rows] = fitted
        return design.frame, places


def _read_weights(frame: pd.DataFrame, weights: Any) -> Floats:
    if isinstance(weights, pd.Series) and (extra := ~weights.index.isin(frame.index)).any():
        raise ValueError(
            f"weights has {name_rows(weights.index, extra)}, which the areas lack. Give every "
            "area's covariates as areas=, or leave those out of weights and total."
        )
    given = column(frame, weights, "weights")
    values = to_numbers(given, given.name, frame.index)
    wrong = ~((values >= 0) & (values < np.inf)) | (not values.any())
    refuse(wrong, frame.index, f"{given.name!r} is missing, negative or all zero", "Correct it.")
    return values


def _slope(transform: Any, estimate: Floats, std_err: Floats) -> Floats:
    step = 1e-3 * std_err
    return np.abs(transform(estimate + step) - transform(estimate - step)) / (2 * step)


def _variation(estimate: Floats, std_err: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return 100 * std_err / np.abs(estimate)
