"""Estimates for all small areas, sampled or not, and their agreement with a known total."""

from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.posterior import LIMITS
from ebglm.design import as_frame, column, name_rows, to_numbers
from ebglm.design.checks import refuse
from ebglm.exceptions import check_choice
from ebglm.inference.covariance import critical_value
from ebglm.inference.latent import LatentResults
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform


class AreaResults(LatentResults):
    """The areas are the units of `shrunken`."""

    def area_estimates(
        self, areas: Any = None, alpha: float = 0.05, transform: Transform = None
    ) -> pd.DataFrame:
        """The table to publish: sampled areas are shrunk, and the others are predicted.

        Parameters
        ----------
        areas : DataFrame, optional
            Every area's covariates, on its label. The default is the model's own data, with the
            rows that it left out for having no estimate. Where an area has several rows, give
            its population's means of their covariates: a sampled area is then estimated at those,
            and not at its sample's. For `EBGLM` that is the rate at the means, not the mean rate.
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
        interval, so they stay valid if the total is itself an estimate. A probability or rate of
        `EBGLM` stops at the end of its range, and the other areas make up the rest.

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
        is_own = areas is None and frame.columns.empty and isinstance(weights, str)
        weight = _read_weights(frame, self.by_unit(weights) if is_own else weights)
        estimate, std_err, lower, upper, slope = table[[*LIMITS, "slope"]].to_numpy().T
        refuse(np.isnan(estimate), table.index, "A covariate is missing", "Fill it in.")
        if method == "ratio" and not (estimate > 0).all():
            raise ValueError('method="ratio" needs estimates that are all positive.')
        directions = {"variance": weight * (slope * std_err) ** 2, "ratio": estimate}
        direction = directions.get(method, np.ones(len(weight)))
        ends = np.outer(self.rate_range or (-np.inf, np.inf), np.ones(len(weight)))
        if self.rate_range and transform:
            with np.errstate(all="ignore"):
                ends = np.sort([transform(end) for end in ends], axis=0)
        move = _moves(total - weight @ estimate, weight, direction, ends - estimate)
        moved, std_err = np.clip(estimate + move, *ends), np.hypot(std_err, move / slope)
        return table.drop(columns="slope").assign(
            estimate=moved,
            std_err=std_err,
            lower=np.clip(lower + np.minimum(move, 0), *ends),
            upper=np.clip(upper + np.maximum(move, 0), *ends),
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
        if (anew := ~sampled | (areas is not None and self._rows_differ)).any():
            values[:, anew] = self._predict_areas(frame[anew], alpha)
        if self._unit_sizes is not None:
            sampled &= self._unit_sizes[places] > 0
        slope = np.ones(len(frame)) if transform is None else _slope(transform, *values[:2])
        table = make_table((LIMITS, values), frame.index, transform, ["std_err"])
        cv = _variation(table["estimate"].to_numpy(), slope * values[1])
        return table.assign(cv=cv, sampled=sampled, slope=slope), frame

    @property
    def _rows_differ(self) -> bool:
        """Whether the covariates vary within a unit."""
        design, codes = self._design, self._unit_of_rows.codes
        offset = design.numbers.get("offset", 0 * codes)
        columns = np.column_stack([design.exog, offset, *(term.exog for term in design.random)])
        return bool((columns != columns[np.unique(codes, return_index=True)[1]][codes]).any())

    def _predict_areas(self, areas: pd.DataFrame, alpha: float) -> Floats:
        """The `LIMITS` of some areas' true values, at their covariates."""
        new = self.get_prediction(areas)
        std_err = np.ptp(new.conf_int(obs=True), axis=1) / (2 * critical_value(0.05))
        return np.array([new.predicted_mean, std_err, *new.conf_int(True, alpha).T])

    def _all_areas(self, areas: Any) -> tuple[pd.DataFrame, Ints]:
        """A frame of the areas, and each one's place among the fitted units, or -1."""
        design, units = self._design, self._unit_index(self._design)
        if areas is not None:
            frame = as_frame(areas)
            if not (units.is_unique and frame.index.is_unique):
                raise ValueError("areas= is matched by index labels, and some of them repeat.")
            if (absent := ~units.isin(frame.index)).any():
                rows = name_rows(units, absent)
                raise ValueError(f"areas lacks the fitted {rows}. Index it by the areas' labels.")
            return frame, units.get_indexer(frame.index)
        own, fitted = design.frame if units is design.index else None, np.arange(len(units))
        if not design.dropped:
            return pd.DataFrame(index=units) if own is None else own.iloc[design.rows], fitted
        if own is None or not design.coding or len(own) > len(units) + design.dropped:
            raise ValueError(
                f"The fit left out {design.dropped:,} rows, whose covariates are not at hand. Give "
                "every area's as areas=."
            )
        places = np.full(len(own), -1)
        places[design.rows] = fitted
        return own, places


def _moves(gap: float, weight: Floats, direction: Floats, room: Floats) -> Floats:
    """Moves along a direction that close a gap. Each stops at the ends of its room (2 x k)."""
    move = np.zeros(len(weight))
    while (reach := weight @ direction) > 0:
        wanted = move + direction * (gap - weight @ move) / reach
        move = np.clip(wanted, *room)
        if (free := move == wanted).all():
            return move
        direction = direction * free
    raise ValueError("No values that the areas can take give this total. Check it and the weights.")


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
