"""What the results of every model that shrinks offer, written once on `UnitPosterior`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ebglm.arrays import Floats
from ebglm.core.derived import FirstUnits
from ebglm.core.posterior import COLUMNS, UNTRANSFORMED, UnitPosterior
from ebglm.design import Array, Column, Design, Frame
from ebglm.design.joining import with_fitted_rows
from ebglm.design.known import SamplingCovariance
from ebglm.design.later import unit_column
from ebglm.exceptions import check_alpha, check_choice
from ebglm.inference import forest
from ebglm.inference.base import FitResults
from ebglm.inference.posterior import Posterior
from ebglm.inference.tables import make_table
from ebglm.inference.transforms import Transform


class ShrinkageResults(FitResults):
    """A subclass supplies `_units`, and its model reads new data with ``_observe``."""

    def _units(self, new: Design | None = None) -> UnitPosterior:
        """The posterior of the fitted units, or of newly observed ones."""
        raise NotImplementedError

    @property
    def _estimand(self) -> str:
        """What the units' true values are, for a plot's axis."""
        return self.model.design.endog_name

    def _unit_index(self, design: Design) -> pd.Index:
        return design.index

    def _own_limits(self, alpha: float) -> tuple[Floats, Floats]:
        """Each fitted unit's interval from its own data alone; NaN if the model has none."""
        return self._units().own_limits(alpha)

    def _read(self, data: Frame | None, covariance: Any = None) -> Design | None:
        if covariance is None:
            return None if data is None else self.model._observe(data)
        if data is None or self.model.design.covariance is None:
            raise ValueError("covariance= goes with data=, for a model that was given one.")
        return self.model._observe(data, covariance)

    def _with_fitted_rows(self, new: Design | None) -> Design | None:
        return new and with_fitted_rows(new, self.model.design)

    def _scored(
        self,
        units_of: Callable[[Design | None], UnitPosterior],
        new: Design | None,
        count: int | None = None,
    ) -> UnitPosterior:
        """The posterior of the ``count`` units in some new rows, given the fitted rows too."""
        whole = self._with_fitted_rows(new)
        if new is None or whole is new:
            return units_of(new)
        return FirstUnits(units_of(whole), count or len(self._unit_index(new)))

    def _unit_table(
        self,
        names: Sequence[str],
        values: Floats,
        new: Design | None,
        transform: Transform,
        index: pd.Index | None = None,
    ) -> pd.DataFrame:
        """Label columns of the units. A new row with a gap keeps its place, with NaN."""
        index = self._unit_index(new or self._design) if index is None else index
        table = make_table(
            (tuple(names), values.reshape(len(names), -1)), index, transform, UNTRANSFORMED
        )
        if new is None or new.frame is None or not new.dropped or index is not new.index:
            return table
        positions = np.arange(len(new.frame))
        return (
            table.set_axis(positions[new.rows]).reindex(positions).set_axis(new.frame.index.copy())
        )

    def _shrunken(
        self,
        units: UnitPosterior,
        alpha: float,
        interval: str,
        transform: Transform,
        new: Design | None,
    ) -> pd.DataFrame:
        check_alpha(alpha)
        check_choice("interval", interval, units.intervals)
        table = units.table(alpha, interval)
        if units.columns != COLUMNS:
            table = table[[COLUMNS.index(name) for name in units.columns]]
        return self._unit_table(units.columns, table, new, transform)

    def shrunken(
        self,
        alpha: float = 0.05,
        interval: str = "corrected",
        transform: Transform = None,
        *,
        data: Frame | None = None,
        covariance: SamplingCovariance | Array | None = None,
    ) -> pd.DataFrame:
        """Each unit's estimate, shrunk toward the prior, with an interval for its true value.

        The units are the rows of `EBNormalRegression`, and elsewhere the first grouping's groups.

        The default limits allow for a wider prior than the fitted one, so they lean toward
        ``observed``. To compare units for the same covariates, rank `deviations` and not these.

        Parameters
        ----------
        $alpha $interval $transform $scored $scored_covariance

        Returns
        -------
        $shrunken_table
        """
        new = self._read(data, covariance)
        return self._shrunken(self._scored(self._units, new), alpha, interval, transform, new)

    def unshrunken(self, alpha: float = 0.05, transform: Transform = None) -> pd.DataFrame:
        """Each unit's estimate from its own data, and what the prior expects of it.

        Parameters
        ----------
        $alpha $transform

        Returns
        -------
        DataFrame
            By unit: its own ``estimate``, the ``std_err`` that the model gives that, and its own
            ``lower`` and ``upper`` (NaN for a Pearson prior); then the prior's mean as ``fitted``,
            and its standard deviation as ``prior_sd``.
        """
        check_alpha(alpha)
        units = self._units()
        spreads = np.sqrt(units.variance), np.sqrt(units.tau2)
        columns = units.observed, spreads[0], *self._own_limits(alpha), units.fitted, spreads[1]
        values = np.array(np.broadcast_arrays(*map(np.ravel, columns)), dtype=float)
        names = "estimate", "std_err", "lower", "upper", "fitted", "prior_sd"
        index = self._unit_index(self._design)
        return make_table((names, values), index, transform, ("std_err", "prior_sd"))

    def forest_table(self, **options: Any) -> pd.DataFrame:
        """The rows of a forest plot, unrounded.

        Parameters
        ----------
        sort : bool
            Whether to put the largest shrunken estimate first.
        units : list, optional
            The labels of the units to show, in order. The fit is still that of them all.
        columns : list or dict, optional
            Columns of the data to show, or headings with a column's name or its values. An arm's
            heading has a dict of its own: ``{"Treated": {"Events": "a", "Total": "n1"}}``.
        totals : list, optional
            The headings of the columns to add up, such as ``["Events", "Total"]``.
        subgroups : Subgroups, str or array_like, optional
            What ``subgroups()`` returns, or its ``by``. Rates are then pooled to their medians.
        common : True or results, optional
            A common effect to show too: this model's without its random effects, or another fit
            of the same studies on the same scale, such as that of `mantel_haenszel`.
        term : str, optional
            With random terms, a coefficient to show in each group, such as the treatment's in each
            trial. The default is a random slope on a covariate with two values, if the units are
            groups. A group's own estimate is the plain regression of its rows, or NaN if that has
            none; its share is approximate, from one over its variance plus the slope's.
        se : str, array_like or None
            The standard errors for the units' own limits; None for the model's. The default,
            "auto", takes the ``raw_se`` of a first stage's effect sizes, as the studies themselves
            would report.
        $alpha $transform
        interval : str
            That of the shrunken estimates, from the choices of `shrunken`.

        Returns
        -------
        DataFrame
            Each row's ``kind`` is "unit", "subgroup", "mean" or "new unit", or with ``common=``
            "common subgroup" or "common". A unit has ``observed`` with its limits, its ``share`` of
            the mean, and its shrunken ``estimate``, ``lower`` and ``upper``. The other rows, which
            need a constant alone or a ``term``, have their pooled values in those three columns.
        """
        return forest.lay_out(self, **options).table

    def by_unit(self, values: Column) -> pd.Series:
        """A column of the data, or a Series, with one value for each row of `shrunken`.

        Parameters
        ----------
        values : str, array_like or Series
            A column's name, or its values.
        """
        return unit_column(self._design, self._unit_index(self._design), values, "values")

    @property
    def estimand(self) -> str:
        """What the units' true values are, as a plot's axis names them."""
        return self._estimand

    def posterior(self, *, data: Frame | None = None) -> Posterior:
        """The joint posterior of the true values, for probabilities, draws, ranks and differences.

        Parameters
        ----------
        $scored

        Returns
        -------
        Posterior
            It leaves out any row of ``data`` that has a gap.
        """
        return self._posterior(self._read(data))

    def _posterior(self, new: Design | None) -> Posterior:
        index = self._unit_index(new or self._design).copy()
        return Posterior(self._scored(self._units, new), index)
