"""Estimates for all small areas, sampled or not, and their agreement with a known total."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints
from ebglm.core.posterior import LIMITS
from ebglm.design import Column, Frame, as_frame, column, name_rows, to_numbers
from ebglm.design.checks import refuse
from ebglm.exceptions import check_choice
from ebglm.inference.covariance import critical_value
from ebglm.inference.latent import LatentResults
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform

Bounds = tuple[float, float]


def natural_range(means: Floats, nobs: Floats | float = 1, variance: Floats | float = 0) -> Bounds:
    """That of a mean: from 0 if no outcome is negative, and up to 1 if each is yes or no.

    The outcomes are given one by one, or by their groups' means, sizes and variances.
    """
    squares = variance * (nobs - 1) / nobs + means**2
    is_signed = (means < 0) | (squares > (1 + 1e-9) * nobs * means**2)
    is_yes_no = np.allclose(squares, means, rtol=1e-9, atol=0)
    return -np.inf if is_signed.any() else 0.0, 1.0 if is_yes_no else np.inf


class AreaResults(LatentResults):
    """The areas are the units of `shrunken`."""

    def area_estimates(
        self,
        areas: Frame | None = None,
        alpha: float = 0.05,
        transform: Transform = None,
        *,
        bounds: Bounds | None = None,
    ) -> pd.DataFrame:
        """The table to publish: sampled areas are shrunk, and the others are predicted.

        An unsampled area rests on the regression alone, and its limits are those of its true mean.

        Parameters
        ----------
        areas : DataFrame, optional
            Every area's covariates, on its label. The default is the model's own data, with the
            rows that it left out for having no estimate. Where an area has several rows, give
            its population's means of their covariates: a sampled area is then estimated at those,
            and not at its sample's. For `EBGLM` that is the rate at the means, not the mean rate.
        $alpha $transform
        bounds : pair of floats, optional
            The range of the true values before any transform, such as ``(0, 1)`` or
            ``(0, np.inf)``. An estimate beyond it moves to its end, and the far limit moves along.
            The default is that of `EBGLM`'s family, or of the outcome in `survey_means` or
            `EBVarianceWLS`: from 0 if it is never negative, and up to 1 if it is yes or no.

        Returns
        -------
        DataFrame
            ``estimate``, ``std_err``, ``lower`` and ``upper``; the coefficient of variation ``cv``
            in percent, on the scale shown; and whether the area was ``sampled``.

        References
        ----------
        Fay and Herriot (1979), Journal of the American Statistical Association 74, 269-277.

        Battese, Harter and Fuller (1988), the same journal 83, 28-36.
        """
        return self._areas(areas, alpha, transform, self._bounds(bounds))[0].drop(columns="slope")

    def benchmark(
        self,
        weights: Column,
        total: float,
        *,
        method: str = "variance",
        areas: Frame | None = None,
        alpha: float = 0.05,
        transform: Transform = None,
        bounds: Bounds | None = None,
    ) -> pd.DataFrame:
        """`area_estimates`, moved so that ``sum(weights * estimate)`` is ``total``.

        An area's move is added to its error, and its limits hold both its old and its new
        interval, so they stay valid if the total is itself an estimate. An area stops at the end
        of its range, and the others make up the rest.

        Parameters
        ----------
        weights : str, array_like or Series
            For every area: its population if ``total`` is a sum, or its share of that if a mean.
        total : float
            On the scale of ``transform``, if there is one.
        method : {"variance", "difference", "ratio"}
            Move each area in proportion to its weight and its squared error, which is the least
            change in standard errors; or all by one amount; or all by one factor.
        areas : DataFrame, optional
            Every area's covariates, on its label, as for `area_estimates`.
        $alpha $transform
        bounds : pair of floats, optional
            The range of the true values before any transform, with the default of `area_estimates`.

        Returns
        -------
        DataFrame
            The columns of `area_estimates`, and each area's ``move``.
        """
        check_choice("method", method, ("variance", "difference", "ratio"))
        if not (isinstance(total, int | float | np.number) and np.isfinite(total)):
            raise ValueError(f"total must be one finite number; got {total!r}.")
        bounds = self._bounds(bounds)
        table, frame = self._areas(areas, alpha, transform, bounds)
        is_own = areas is None and frame.columns.empty and isinstance(weights, str)
        weight = _read_weights(frame, self.by_unit(weights) if is_own else weights)
        estimate, std_err, lower, upper, slope = table[[*LIMITS, "slope"]].to_numpy().T
        refuse(np.isnan(estimate + std_err), table.index, "A covariate is missing", "Fill it in.")
        if method == "ratio" and (estimate < 0).any():
            raise ValueError('method="ratio" needs estimates that are not negative. Give bounds=.')
        directions = {"variance": weight * (slope * std_err) ** 2, "ratio": estimate}
        direction = directions.get(method, np.ones(len(weight)))
        ends = _ends_shown(bounds, transform, estimate)
        move = _moves(total - weight @ estimate, weight, direction, ends - estimate)
        moved, lower, upper = _moved(estimate, lower, upper, move, ends)
        std_err = np.hypot(std_err, move / slope)
        return table.drop(columns="slope").assign(
            estimate=moved,
            std_err=std_err,
            lower=lower,
            upper=upper,
            cv=_variation(moved, slope * std_err),
            move=move,
        )

    def _bounds(self, given: Bounds | None) -> Bounds:
        """The range of the true values. A table's is void if its estimates were since rescaled."""
        if given is not None:
            ends = np.asarray(given)
            if ends.shape != (2,) or ends.dtype.kind not in "fiu" or not ends[0] < ends[1]:
                raise ValueError(f"bounds must be two rising numbers, as (0, 1); got {given!r}.")
            return given
        endog, numbers = self._design.endog, self._design.numbers
        if self.rate_range or self.predicts == "row":
            summaries = (numbers[name] for name in ("nobs", "variance") if name in numbers)
            return self.rate_range or natural_range(endog, *summaries)
        least, most = (
            np.min(numbers.get("range_min", np.nan)),
            np.max(numbers.get("range_max", np.nan)),
        )
        holds = least - 1e-9 <= endog.min(), endog.max() <= most + 1e-9
        return least if holds[0] else -np.inf, most if all(holds) else np.inf

    def _areas(
        self, areas: Frame | None, alpha: float, transform: Transform, bounds: Bounds
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The table, with the ``slope`` of the transform at each estimate, and the areas' data."""
        frame, places = self._all_areas(areas)
        sampled = places >= 0
        values = self.shrunken(alpha)[list(LIMITS)].to_numpy()[places].T.copy()
        if (anew := ~sampled | (areas is not None and self._rows_differ)).any():
            values[:, anew] = self._predict_areas(frame[anew], alpha)
        if self._unit_sizes is not None:
            sampled &= self._unit_sizes[places] > 0
            if (empty := ~sampled & ~anew).any():  # their errors are then as a missing area's
                limits = self.shrunken()[["lower", "upper"]].to_numpy()[places[empty]]
                values[1, empty] = from_limits(values[0, empty], lambda _: limits, alpha)[1]
        estimate, _, lower, upper = values
        move = np.clip(estimate, *bounds) - estimate
        values[[0, 2, 3]] = _moved(estimate, lower, upper, move, bounds)
        slope = np.ones(len(frame)) if transform is None else _slope(transform, *values[:2])
        table = make_table((LIMITS, values), frame.index, transform, ["std_err"])
        cv = _variation(table["estimate"].to_numpy(), slope * values[1])
        return table.assign(cv=cv, sampled=sampled, slope=slope), frame

    @property
    def _offset(self) -> Floats:
        """What each row adds to the regression, apart from any size."""
        return np.zeros(len(self._design.endog))

    @property
    def _rows_differ(self) -> bool:
        """Whether the covariates vary within a unit."""
        design, codes = self._design, self._unit_of_rows.codes
        columns = np.column_stack(
            [design.exog, self._offset, *(term.exog for term in design.random)]
        )
        return bool((columns != columns[np.unique(codes, return_index=True)[1]][codes]).any())

    def _predict_areas(self, areas: pd.DataFrame, alpha: float) -> Floats:
        """The `LIMITS` of some areas' true values, at their covariates."""
        new = self.get_prediction(areas)
        return from_limits(new.predicted_mean, lambda level: new.conf_int(True, level), alpha)

    def _all_areas(self, areas: Frame | None) -> tuple[pd.DataFrame, Ints]:
        """A frame of the areas, and each one's place among the fitted units, or -1."""
        design, units = self._design, self._unit_index(self._design)
        if areas is not None:
            frame = as_frame(areas)
            if not (units.is_unique and frame.index.is_unique):
                raise ValueError("areas= is matched by index labels, and some of them repeat.")
            if frame.index.nlevels < units.nlevels:
                raise ValueError(f"The units are cells, so index areas= by {list(units.names)}.")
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


def from_limits(estimate: Floats, limits_at: Callable[[float], Floats], alpha: float) -> Floats:
    """The `LIMITS` of estimates whose standard error is what their 95% limits (n x 2) imply."""
    std_err = np.ptp(limits_at(0.05), axis=1) / (2 * critical_value(0.05))
    return np.array([estimate, std_err, *limits_at(alpha).T])


def _moved(
    estimate: Floats, lower: Floats, upper: Floats, move: Floats, ends: Floats | Bounds
) -> Floats:
    """The estimates after a move, and limits that hold both the old and the new interval."""
    moved = estimate + move, lower + np.minimum(move, 0), upper + np.maximum(move, 0)
    return np.clip(moved, ends[0], ends[1])


def _ends_shown(bounds: Bounds, transform: Transform, estimate: Floats) -> Floats:
    """The bounds of each area under a transform (2 x k), unless that turns round between them."""
    ends = np.outer(bounds, np.ones(len(estimate)))
    if transform:
        with np.errstate(all="ignore"):
            ends = np.sort([transform(end) for end in ends], axis=0)
    return np.where([ends[0] <= estimate, estimate <= ends[1]], ends, [[-np.inf], [np.inf]])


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


def _read_weights(frame: pd.DataFrame, weights: Column) -> Floats:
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
