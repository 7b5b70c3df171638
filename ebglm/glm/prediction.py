"""Predicted rates: for a fitted unit, for a typical one, and averaged over units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats, Ints, square_root
from ebglm.core.exact.effects import PriorNodes
from ebglm.core.exact.family import CountFamily
from ebglm.core.posterior import toward_limit
from ebglm.design import Array, Column, Frame, RandomTerm, column, to_numbers
from ebglm.design.later import row_column
from ebglm.design.observe import find
from ebglm.exceptions import check_choice
from ebglm.glm.data import terms_of
from ebglm.inference import Prediction
from ebglm.inference.latent import LatentResults

WHICH = ("own", "average", "typical", "linear")


@dataclass(frozen=True)
class Wanted:
    """Rows to predict. ``units`` has the fitted unit of each, or -1 if the fit knows none."""

    exog: Floats
    offset: Floats
    terms: tuple[RandomTerm, ...]
    units: Ints
    index: pd.Index | None

    def take(self, rows: Ints) -> "Wanted":
        terms = tuple(term.take(rows) for term in self.terms)
        return Wanted(self.exog[rows], self.offset[rows], terms, self.units[rows], None)

    @cached_property
    def random(self) -> Floats:
        return np.column_stack([term.exog for term in self.terms])

    @property
    def complete(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.exog.sum(1) + self.offset + self.random.sum(1)))


class RatePredictions(LatentResults):
    """A part of `RateResults`. A solver supplies what comes before `_wanted`."""

    @property
    def _counted(self) -> Any:
        """The record that has the ``dispersion``, ``has_none`` and ``has_all``; see `GLMFit`."""
        return self._fit

    @property
    def _factor(self) -> Floats:
        """That of the covariance of all the effects (q x q)."""
        return self._fit.factor

    @property
    def _family(self) -> CountFamily:
        return self.model.family

    def _priors(self, target: str) -> PriorNodes:
        """The posterior of the prior for "units" or "new units"."""
        raise NotImplementedError

    def _fitted_units(self, exog: Floats, terms: tuple[RandomTerm, ...]) -> Ints:
        """See `Wanted`."""
        raise NotImplementedError

    def _own_moments(self, rows: Wanted) -> tuple[Floats, Floats]:
        """For rows of fitted units, the linear predictor's mean and variance at the estimates."""
        raise NotImplementedError

    def _own_table(self, rows: Wanted, interval: str, alpha: float, of_unit: bool) -> Floats:
        """For the same, its standard error and limits (3 x n)."""
        raise NotImplementedError

    def _wanted(
        self, data: Any, transform: bool, which: str, offset: Any, exposure: Any = None
    ) -> Wanted:
        if callable(transform):
            raise ValueError("Pass a function to summary_frame(transform=...), not here.")
        check_choice("which", which, WHICH)
        design, (exog, index) = self.model.design, self._new_rows(data, transform)
        is_frame = data is not None and transform and design.coding is not None
        terms = terms_of(design)
        if data is None:
            offset, exposure = (
                row_column(design, spec, keyword).to_numpy() if isinstance(spec, str) else spec
                for keyword, spec in {"offset": offset, "exposure": exposure}.items()
            )
            offset = design.numbers.get("offset") if offset is None else offset
        elif design.random and is_frame:
            terms = design.new_random(data)
        else:
            terms = tuple(term.ungrouped(self._columns_of(term, exog)) for term in terms)
        frame = pd.DataFrame(index=pd.RangeIndex(len(exog)) if index is None else index)
        if is_frame:
            frame = design.new_frame(data)
            offset = (
                find(design, frame, "offset")
                if offset is None and "offset" in design.sources
                else offset
            )
        offset = to_numbers(
            column(frame, 0.0 if offset is None else offset, "offset"), "offset", frame.index
        )
        if exposure is not None:
            sizes = to_numbers(column(frame, exposure, "exposure"), "exposure", frame.index)
            if self._family.link != "log" or (sizes <= 0).any():
                raise ValueError("exposure= must be positive, and is for a model with a log link.")
            offset = offset + np.log(sizes)
        units = self._fitted_units(exog, terms) if which == "own" else np.full(len(exog), -1)
        return Wanted(exog, offset, terms, units, index)

    def _columns_of(self, term: RandomTerm, exog: Floats) -> Floats:
        """A random term's columns, from those of a design matrix."""
        known = dict(zip(self.model.exog_names, exog.T, strict=True))
        if "Intercept" not in known or self.model.effect_names == ["Intercept"]:
            known["Intercept"] = np.ones(len(exog))
        if absent := [name for name in term.exog_names if name not in known]:
            raise ValueError(f"A design matrix lacks the random effects {absent}. Pass a frame.")
        return np.column_stack([known[name] for name in term.exog_names])

    def _point(self, rows: Wanted, which: str) -> Floats:
        eta = rows.exog @ self.params + rows.offset
        if which in ("linear", "typical"):
            return eta if which == "linear" else self._family.mean(eta)
        variance = np.sum((rows.random @ self._factor) ** 2, axis=1)
        if (own := np.flatnonzero(rows.units >= 0)).size:
            eta[own], variance[own] = self._own_moments(rows.take(own))
        return self._family.average(eta, variance)

    def predict(
        self,
        exog: Frame | Array | None = None,
        transform: bool = True,
        *,
        which: str = "own",
        offset: Column | None = None,
        exposure: Column | None = None,
    ) -> Floats | pd.Series:
        """The probability, or the rate per unit of exposure, at new rows or at the fitted ones.

        Parameters
        ----------
        $new_rows $which_rate
        """
        rows = self._wanted(exog, transform, which, offset, exposure)
        values = self._point(rows, which)
        name = which if which != "own" or (rows.units >= 0).any() else "average"
        return values if rows.index is None else pd.Series(values, rows.index, name=name)

    @cached_property
    def fittedvalues(self) -> Floats:
        """`predict` at each row: with its group's effects, if the rows have groups."""
        return self._point(self._wanted(None, True, "own", None), "own")

    @cached_property
    def resid(self) -> Floats:
        """Each row's events over its trials or exposure, less ``fittedvalues``; 0 with none."""
        numbers = self._design.numbers
        size = numbers.get(self._family.size_name, 1.0)
        return (numbers["events"] - size * self.fittedvalues) / np.where(size > 0, size, 1)

    def get_prediction(
        self,
        exog: Frame | Array | None = None,
        transform: bool = True,
        *,
        which: str = "own",
        offset: Column | None = None,
        exposure: Column | None = None,
    ) -> Prediction:
        """`predict` with intervals: for that value, and as ``obs`` for a new unit's true rate.

        The second is for a rate, and not for a count. For a row whose groups were all fitted, the
        two are the same.

        Parameters
        ----------
        $new_rows $which_rate

        Returns
        -------
        Prediction
        """
        return self._predicted(self._wanted(exog, transform, which, offset, exposure), which)

    def _predicted(self, rows: Wanted, which: str) -> Prediction:
        linear, family = self._prediction(rows.exog, rows.index), self._family
        linear = replace(linear, predicted_mean=linear.predicted_mean + rows.offset)
        interval = "plugin" if self.cov_type == "plugin" else "corrected"
        scale = np.asarray if which == "linear" else family.mean

        def on_link(alpha: float, of_unit: bool) -> Floats:
            """The standard error, and the lower and upper limits."""
            found = np.array([linear.se_mean, *linear.limits_with(0, alpha)])
            if of_unit or which in ("own", "average"):
                found = self._over_units(rows, linear, alpha, of_unit=True)
                if not of_unit:
                    # With few units, a remote chance of a vast variance would decide the average's.
                    unit, found = found, self._over_units(rows, linear, alpha, of_unit=False)
                    found[[0, 2]] = np.minimum(found[[0, 2]], unit[[0, 2]])
            if (own := np.intersect1d(np.flatnonzero(rows.units >= 0), rows.complete)).size:
                found[:, own] = self._own_table(rows.take(own), interval, alpha, of_unit)
            return found

        def limits(alpha: float, of_unit: bool) -> tuple[Floats, Floats]:
            lower, upper = scale(on_link(alpha, of_unit)[1:])
            if not of_unit:
                return np.minimum(lower, point), np.maximum(upper, point)
            # If some unit's rate may be 0 or 1, so may a new one's, though its end must be nearer.
            is_new = (rows.units < 0) & (which != "linear") & (interval == "corrected")
            length = (upper - lower) / 10
            return (
                toward_limit(lower, 0.0, is_new & self._counted.has_none, length),
                toward_limit(upper, family.most, is_new & self._counted.has_all, length),
            )

        point = self._point(rows, which)
        slope = 1 if which == "linear" else family.mean_slope(family.finite_link(point))
        return replace(
            linear,
            predicted_mean=point,
            se_mean=slope * on_link(0.05, False)[0],
            _new_limits=lambda alpha: limits(alpha, True),
            _mean_limits=lambda alpha: limits(alpha, False),
        )

    def _over_units(self, rows: Wanted, linear: Prediction, alpha: float, of_unit: bool) -> Floats:
        """On the link's scale, the sd and limits (3 x n) for a new unit, or for the average."""
        family, found = self._family, np.full((3, len(rows.exog)), np.nan)
        places = rows.complete[rows.units[rows.complete] < 0]
        some, priors = rows.take(places), self._priors("new units")
        if self.cov_type == "plugin":
            root = square_root(self._fit.covariance.root)
            priors = PriorNodes.at(self.params, root, self._factor)
        mixture = priors.mixture
        for part, mean, error in mixture.regression(some.exog):
            # The coefficients' own covariance may have been raised.
            error += np.maximum(
                linear.var_pred_mean[places[part]] - mixture.moments(mean, error)[1], 0
            )
            mean, spread = mean + some.offset[part], priors.spread(some.random[part])
            if of_unit:
                sd = np.sqrt(error + spread)
            else:
                sides = np.array([[-1], [1]]) * np.sqrt(error[0, :, None]) + mean[0, :, None]
                ends = [family.average(eta, own) for eta, own in zip(sides, spread, strict=True)]
                low, high = family.finite_link(np.array(ends)).swapaxes(0, 1)[:, None]
                mean, sd = (low + high) / 2, (high - low) / 2
            sd = np.maximum(sd, 1e-12)
            found[0, places[part]] = np.sqrt(mixture.moments(mean, sd**2)[1][0])
            found[1:, places[part]] = mixture.limits(mean, sd, alpha)
        return found
